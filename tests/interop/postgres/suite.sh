# shellcheck shell=bash
# `tolva relay` against a real PostgreSQL, and through a real PgBouncer.
#
#   tests/interop/run postgres                       the tests, and the outbox example
#   tests/interop/run postgres FILTER...             some of the tests
#   tests/interop/run postgres rate [ROWS [KEYS]]    the rows a second at which $TOLVA empties an outbox

# shellcheck source=tests/interop/postgres/cluster.sh
source tests/interop/postgres/cluster.sh
# shellcheck source=tests/interop/postgres/pgbouncer.sh
source tests/interop/postgres/pgbouncer.sh

sql() {
    "$postgres_bin/psql" --no-psqlrc --quiet --set ON_ERROR_STOP=1 "$DATABASE_URL" "$@"
}

measure_rate() {
    local rows=${1:-200000} keys=${2:-10000} home=${scratch:?} started elapsed_ms
    export TOLVA_URL=unix:$home/tolva.sock
    in_background "$TOLVA" serve --data-dir "$home/tolva" --unix "$home/tolva.sock" \
        --http 127.0.0.1:0 --native 127.0.0.1:0 2>"$home/tolva.log"
    eventually grep -qs 'listening on' "$home/tolva.log"
    "$TOLVA" queue create events >/dev/null
    "$TOLVA" relay --ddl | sql
    sql --command "INSERT INTO outbox (topic, ordering_key, body)
                   SELECT 'events', floor(random() * $keys), repeat('x', 100) FROM generate_series(1, $rows)"

    started=$(date +%s%3N)
    in_background "$TOLVA" relay "$DATABASE_URL" >/dev/null
    # Asking for the highest id costs little while there is one, and each commit lets the deleted rows be pruned.
    PGOPTIONS='-c statement_timeout=10min' sql --command "DO \$\$ BEGIN
        WHILE (SELECT max(id) FROM outbox) IS NOT NULL LOOP COMMIT; PERFORM pg_sleep(0.02); END LOOP; END \$\$"
    elapsed_ms=$(($(date +%s%3N) - started))

    [[ $("$TOLVA" queue show events --json) =~ \"visible\":${rows}[,}] ]] || fail "the queue does not hold every row"
    echo "$rows rows of 100 bytes over $keys keys in $elapsed_ms ms: $((rows * 1000 / elapsed_ms)) rows/s"
}

if [ "${1:-}" = rate ]; then
    start_postgres
    measure_rate "${@:2}"
else
    # No test crashes the database.
    start_postgres "fsync = off"
    use_pgbouncer
    cargo test --locked --test postgres -- "$@"
    [ $# != 0 ] || cargo run --locked --quiet --example outbox
fi
