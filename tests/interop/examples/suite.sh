# shellcheck shell=bash
# Runs and lints the programs of examples/python, examples/node and docs/guides/python-and-node.md.
#
#   tests/interop/run examples              the guide, the linters, and the examples
#   tests/interop/run examples OPTION...    the examples alone; the options go to pytest, such as -k kafka
#   tests/interop/run examples format       formats the examples and these tests
#
# It needs Node.js 20.19 or newer.

# shellcheck source=tests/interop/tutorial/use.sh
source tests/interop/tutorial/use.sh
use_examples

ruff=(--no-cache --quiet --config tests/interop/ruff.toml examples/python tests/interop/examples)
prettier=(prettier --config tests/interop/console/prettier.json --log-level warn examples/node/*.js)
guide=${scratch:?}/guide

# Following the guide has left its programs in $guide.
lint() {
    ruff format --diff "${ruff[@]}" "$guide"/*.py
    ruff check "${ruff[@]}" "$guide"/*.py
    mypy --strict --no-error-summary --cache-dir "${target:?}/mypy" examples/python "$guide"/*.py
    "${prettier[@]}" --check "$guide"/*.mjs
    # eslint and tsc look only below their configuration, so one directory gets all the JavaScript.
    cp examples/node/*.js examples/node/{package,tsconfig}.json "$guide"
    (cd "$guide" && eslint ./*.js ./*.mjs)
    tsc --project "$guide" --checkJs --strict
}

run_examples() {
    isolated pytest --quiet -p no:cacheprovider tests/interop/examples "$@"
}

if [ "${1:-}" = format ]; then
    ruff format "${ruff[@]}"
    "${prettier[@]}" --write
elif [ $# != 0 ]; then
    run_examples "$@"
else
    follow docs/guides/python-and-node.md "$guide"
    # The examples spend much of their time waiting, so the linters run beside them.
    in_background lint
    linters=$!
    run_examples
    wait "$linters"
fi
