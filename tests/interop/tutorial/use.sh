# shellcheck shell=bash
# What the tutorial and examples suites share: the packages of the examples, and a way to follow a page.

use_examples() {
    # One file, so that a change to either list gives a new environment.
    cat examples/python/requirements.txt tests/interop/examples/requirements.txt >"${scratch:?}/requirements.txt"
    use_python "$scratch/requirements.txt"
    use_node "$PWD/examples/node"
    if ! command -v ip >/dev/null || ! command -v curl >/dev/null; then
        apt_install iproute2 curl
    fi
    mkdir "$scratch/bin"
    ln -s "$TOLVA" "$scratch/bin/tolva"
    at_exit remove_data
}

remove_data() {
    as_root rm -rf "${scratch:?}"
}

# Runs a command in namespaces of its own, so it can use the default ports, no client can reach beyond loopback, and
# no process outlives it.
isolated() {
    as_root unshare --net --pid --fork --kill-child --mount-proc \
        env -i PATH="$scratch/bin:$PATH:/usr/sbin" TOLVA="$TOLVA" HOME="$scratch" TMPDIR="$scratch" \
        PYTHONPATH="$PWD/tests/interop" PYTHONPYCACHEPREFIX="$scratch/bytecode" PYTHONUNBUFFERED=1 \
        AWS_EC2_METADATA_DISABLED=true \
        sh -c 'ip link set lo up && exec "$@"' sh "$@"
}

# follow PAGE DIRECTORY [--quick-start]: see reader.py. The programs of the page stay in the directory.
follow() {
    mkdir "$2"
    ln -s "$PWD/examples/node/node_modules" "$2/"
    isolated python tests/interop/tutorial/reader.py "$@"
}
