# shellcheck shell=bash
# Finds or fetches PgBouncer. Each test that needs one starts its own.

# Installing Debian's package would start a service, so it is only unpacked, into the directory given.
unpack_pgbouncer() {
    local download=${scratch:?}/pgbouncer
    mkdir -p "$download" "$1"
    exclusively apt as_root apt-get update -qq
    (cd "$download" && exclusively apt apt-get download -qq -o APT::Sandbox::User=root pgbouncer)
    exclusively apt as_root env DEBIAN_FRONTEND=noninteractive apt-get satisfy -qq -y --no-install-recommends \
        "$(dpkg-deb --field "$download"/*.deb Depends)"
    dpkg-deb --extract "$download"/*.deb "$1"
}

# Exports PGBOUNCER, the program's path.
use_pgbouncer() {
    local home
    home=${target:?}/pgbouncer
    PGBOUNCER=$(PATH=$PATH:/usr/sbin command -v pgbouncer) || PGBOUNCER=$home/usr/sbin/pgbouncer
    "$PGBOUNCER" --version >/dev/null 2>&1 || unpack_pgbouncer "$home"
    export PGBOUNCER
}
