# shellcheck shell=bash
# Finds or installs RabbitMQ 4, and runs one on loopback until the suite ends.

rabbitmq_version=4.2.5

# By the name of its application's folder, because `rabbitmqctl version` leaves a port mapper running.
has_rabbitmq_4() {
    local server
    server=$(command -v rabbitmq-server) || return
    server=$(realpath "$server")
    compgen -G "${server%/*}/../plugins/rabbit-4.*" >/dev/null
}

install_rabbitmq() {
    command -v micromamba >/dev/null ||
        fail "these tests need RabbitMQ 4: put its sbin folder on the PATH, or install micromamba to have it fetched"
    rm -rf "$1"
    micromamba create --quiet -y -p "$1" -c conda-forge "rabbitmq-server=$rabbitmq_version"
}

use_own_rabbitmq() {
    local home=${target:?}/rabbitmq/$rabbitmq_version
    exclusively micromamba install_once "$home" install_rabbitmq "$home"
    # Last but for its own programs, since it brings a Perl and more that should hide nothing.
    PATH=$home/lib/rabbitmq/sbin:$home/lib/erlang/bin:$PATH:$home/bin
}

# All are held until the last is chosen, so that they differ.
free_ports() {
    python3 -c 'import socket, sys
held = [socket.create_server(("127.0.0.1", 0)) for _ in range(int(sys.argv[1]))]
print(*(each.getsockname()[1] for each in held))' "$1"
}

# Its data is thrown away, so it is killed: an orderly stop takes seconds.
stop_rabbitmq() {
    kill -KILL "$rabbitmq_pid" && wait "$rabbitmq_pid"
} 2>/dev/null

epmd_is_up() {
    epmd -names &>/dev/null
}

rabbitmq_is_up() {
    kill -0 "$rabbitmq_pid" 2>/dev/null || fail "RabbitMQ did not start: $(cat "$1")"
    grep -qs 'Server startup complete' "$1" && grep -qs 'The idle port is open' "$1"
}

# Exports $RABBITMQ_PORT, $RABBITMQ_API_PORT, $RABBITMQ_IDLE_PORT for idle.erl, and the path of a script in $RABBITMQADMIN.
start_rabbitmq() {
    has_rabbitmq_4 || use_own_rabbitmq
    local home=${scratch:?}/rabbitmq epmd_port distribution_port server
    mkdir "$home"
    unset "${!RABBITMQ_@}"
    # Not from a pipe, which could be read while the ports are still held.
    read -r RABBITMQ_PORT RABBITMQ_API_PORT RABBITMQ_IDLE_PORT epmd_port distribution_port <<<"$(free_ports 5)"
    server=$(realpath "$(command -v rabbitmq-server)")
    RABBITMQADMIN=$(compgen -G "${server%/*}/../plugins/rabbitmq_management-4.*/priv/www/cli/rabbitmqadmin")
    export RABBITMQ_PORT RABBITMQ_API_PORT RABBITMQ_IDLE_PORT RABBITMQADMIN
    export ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT=$epmd_port

    # Left to itself, Erlang starts a port mapper that listens everywhere and outlives it.
    in_background epmd
    eventually epmd_is_up

    cp "${here:?}/idle.erl" "$home"
    cat >"$home/rabbitmq.conf" <<END
listeners.tcp.1 = 127.0.0.1:$RABBITMQ_PORT
distribution.listener.interface = 127.0.0.1
management.tcp.ip = 127.0.0.1
management.tcp.port = $RABBITMQ_API_PORT
collect_statistics_interval = 1000
END
    echo '[rabbitmq_management, rabbitmq_consistent_hash_exchange].' >"$home/plugins"
    local erlang_flags=(
        '-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}'
        '-syslog protocol {rfc3164,udp,[{ip,{127,0,0,1}}]}' # It opens this socket even when unused.
        '+sbwt none +sbwtdcpu none +sbwtdio none'           # No busy waiting.
        '+S 1:1 +stbt u'                                    # One scheduler, as idle.erl needs, on any core.
        "-run file eval $home/idle.erl"
    )
    # To allow input is to have the script become the Erlang process, so that there is one process to stop.
    HOME=$home RABBITMQ_CONF_ENV_FILE=$home/rabbitmq-env.conf RABBITMQ_CONFIG_FILE=$home/rabbitmq.conf \
        RABBITMQ_ENABLED_PLUGINS_FILE=$home/plugins RABBITMQ_MNESIA_BASE=$home/data \
        RABBITMQ_LOG_BASE=$home/logs RABBITMQ_LOGS=- RABBITMQ_ALLOW_INPUT=true \
        RABBITMQ_NODENAME=reference@localhost RABBITMQ_DIST_PORT=$distribution_port \
        RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="${erlang_flags[*]} -noinput" \
        rabbitmq-server &>"$home/log" &
    rabbitmq_pid=$!
    at_exit stop_rabbitmq
    eventually rabbitmq_is_up "$home/log"
}
