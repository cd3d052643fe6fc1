# shellcheck shell=bash
# PostgreSQL clusters in the scratch directory, on loopback, with TLS and a password.

cluster=${scratch:?}/postgres
no_cluster_conf=/etc/postgresql-common/createcluster.d/tolva-interop.conf

find_postgres() {
    local initdb
    initdb=$(printf '%s\n' /usr/lib/postgresql/*/bin/initdb | sort --version-sort | tail -n 1)
    postgres_bin=$(dirname "$initdb")
    [ -x "$initdb" ]
}

allow_clusters_again() {
    as_root rm -f "$no_cluster_conf"
}

# Debian's package creates and starts a cluster of its own unless it is told not to.
install_postgres() {
    at_exit allow_clusters_again
    as_root mkdir -p "$(dirname "$no_cluster_conf")"
    echo 'create_main_cluster = false' | as_root tee "$no_cluster_conf" >/dev/null
    apt_install postgresql
    find_postgres
}

# PostgreSQL refuses to run as root.
as_owner() (
    cd "$cluster" || exit
    if [ "$(id -u)" = 0 ]; then setpriv --reuid postgres --regid postgres --clear-groups "$@"; else "$@"; fi
)

# Takes a name, and more options for `openssl req`.
make_certificate() {
    local log
    log=$(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj "/CN=$1" \
        -keyout "$cluster/$1.key" -out "$cluster/$1.crt" "${@:2}" 2>&1) || fail "$log"
}

# Takes a name and an issuer. The certificate is of X.509 version 1, like the server's in PostgreSQL's manual.
make_version_1_certificate() {
    local log sign=(x509 -req)
    # From 3.2 on, OpenSSL makes version 3 unless it is told otherwise.
    [[ $(openssl req -help 2>&1) != *-x509v1* ]] || sign=(req -x509v1 -config /dev/null)
    log=$({
        openssl req -new -nodes -subj /CN=localhost -keyout "$cluster/$1.key" -out "$cluster/$1.csr" &&
            openssl "${sign[@]}" -in "$cluster/$1.csr" -days 2 -CA "$cluster/$2.crt" -CAkey "$cluster/$2.key" \
                -set_serial 1 -out "$cluster/$1.crt" &&
            openssl x509 -in "$cluster/$1.crt" -noout -text
    } 2>&1) || fail "$log"
    [[ $log == *'Version: 1 '* ]] || fail "$1.crt is not of version 1: $log"
}

stop_postgres() {
    local data
    for data in data spare; do
        [ -f "$cluster/$data/postmaster.pid" ] || continue
        as_owner "$postgres_bin/pg_ctl" stop --silent -D "$data" --mode immediate
    done
}

# Takes a data directory, and the variable to export its URL in.
start_cluster() {
    local port
    # It cannot choose a free port itself. These lie below the ones that the kernel hands out.
    for port in $(shuf -i 20000-32000 -n 5); do
        if as_owner "$postgres_bin/pg_ctl" start --silent -D "$1" --log "$1.log" --options "-p $port"; then
            export "$2=postgres://tolva:$(<"$cluster/password")@127.0.0.1:$port/postgres"
            return
        fi
    done
    fail "PostgreSQL did not start: $(cat "$cluster/$1.log")"
}

# Takes lines for postgresql.conf. Exports DATABASE_URL; SPARE_DATABASE_URL, for a second cluster whose settings a test
# may change; and CERTIFICATES, the directory of the certificates.
start_postgres() {
    find_postgres || install_postgres
    command -v openssl >/dev/null || apt_install openssl
    mkdir -m 700 "$cluster"
    openssl rand -hex 12 >"$cluster/password"
    make_certificate ca
    make_certificate stranger
    make_certificate localhost -CA "$cluster/ca.crt" -CAkey "$cluster/ca.key" \
        -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost
    make_certificate intermediate -CA "$cluster/ca.crt" -CAkey "$cluster/ca.key"
    make_version_1_certificate version-1 ca
    make_version_1_certificate version-1-chain intermediate
    cat "$cluster/intermediate.crt" >>"$cluster/version-1-chain.crt"
    if [ "$(id -u)" = 0 ]; then
        chmod 711 "$scratch"
        chown -R postgres: "$cluster"
    fi
    as_owner "$postgres_bin/initdb" -D data --username tolva --pwfile password --auth scram-sha-256 \
        --encoding UTF8 --locale C --no-sync >/dev/null
    printf '%s\n' "listen_addresses = '127.0.0.1'" "unix_socket_directories = ''" "ssl = on" \
        "ssl_cert_file = '../localhost.crt'" "ssl_key_file = '../localhost.key'" "$@" >>"$cluster/data/postgresql.conf"
    # SCRAM is slow in a debug build, so only TLS connections go through it.
    printf '%s\n' "hostssl all all 127.0.0.1/32 scram-sha-256" "hostnossl all all 127.0.0.1/32 password" \
        >"$cluster/data/pg_hba.conf"
    as_owner cp -a data spare

    at_exit stop_postgres
    start_cluster data DATABASE_URL
    start_cluster spare SPARE_DATABASE_URL
    export CERTIFICATES=$cluster
}
