# shellcheck shell=bash
# reader.py sources this file in each shell that runs the commands of a page. $logs is a directory for its own files.

set -e -o pipefail

# The suite has installed everything already, so the install commands only check what they name.
cargo() {
    [ "$1" = install ]
}

pip() {
    [ "$1" = install ]
    shift
    local package
    for package in "$@"; do
        python3 -c 'import importlib.metadata, sys; importlib.metadata.version(sys.argv[1])' "${package%%[<>=]*}"
    done
}

npm() {
    [ "$1" = install ]
    shift
    local package
    for package in "$@"; do
        ls -d "node_modules/$package" >/dev/null
    done
}

# An HTTP error fails the command. A placeholder such as <the receipt> stands for the receipt in the previous reply.
curl() {
    local reply=${logs:?}/reply argument arguments=() placeholder='<[^<>]*receipt[^<>]*>'
    for argument in "$@"; do
        if [[ $argument =~ $placeholder ]]; then
            argument=${argument/"${BASH_REMATCH[0]}"/$(grep -oP -m1 '"receipt": ?"\K[^"]+' "$reply")}
        fi
        arguments+=("$argument")
    done
    command curl --silent --show-error --fail-with-body "${arguments[@]}" | tee "$reply"
    echo
}
