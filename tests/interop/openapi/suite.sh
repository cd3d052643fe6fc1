# shellcheck shell=bash
# Schemathesis against the server's own OpenAPI document, with every check on.
#
#   tests/interop/run openapi              the valid boundary values of each field, and random valid and invalid requests
#   tests/interop/run openapi OPTION...    the invalid boundary values too, which take most of the time; the options go
#                                          to `schemathesis run`, such as --seed 2 --max-examples 200

here=$PWD/tests/interop/openapi
use_python "$here/requirements.txt"
lint_or_format_python "$here"

export SECRET=a-secret-for-this-suite-alone
printf '[[user]]\nname = "tester"\nsecret = "%s"\npublish = ["*"]\nconsume = ["*"]\nadmin = ["*"]\n' "$SECRET" |
    install -m 600 /dev/stdin "${scratch:?}/users.toml"
in_background "$TOLVA" serve --data-dir "$scratch/data" --users "$scratch/users.toml" \
    --http 127.0.0.1:0 --native 127.0.0.1:0 2>"$scratch/log"
eventually grep -qs 'listening on tolva' "$scratch/log"
URL=$(grep -o 'http://.*' "$scratch/log")
export URL

# It keeps examples in the working directory, and would replay them in place of what the seed gives.
cd "$scratch" || exit
export PYTHONPATH=$here PYTHONHASHSEED=0 NO_PROXY='*'
cp "$here/schemathesis.toml" .
[ $# != 0 ] || printf '[phases.coverage.generation]\nmode = "positive"\n' >>schemathesis.toml
schemathesis --config-file schemathesis.toml run "$URL/openapi.json" "$@"
[ $# != 0 ] || python "$here/reached.py"
