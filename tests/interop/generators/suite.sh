# shellcheck shell=bash
# Generates a Python client and a TypeScript client from the server's OpenAPI document, type-checks a program against
# each client, and runs both programs. docs/guides/generated-clients.md shows the same commands.
#
#   tests/interop/run generators           the linters, and then both clients
#   tests/interop/run generators format    formats these tests
#
# It needs Node.js 20.19 or newer.

here=$PWD/tests/interop/generators
use_python "$here/requirements.txt"
use_node "$here"
cd "$here" || exit
# lint_or_format covers JavaScript, but not TypeScript.
format_typescript=(prettier --config ../console/prettier.json --log-level warn job.ts)
[ "${1:-}" != format ] || "${format_typescript[@]}" --write
lint_or_format "$@"
"${format_typescript[@]}" --check
eslint job.ts

cp job.py job.ts mypy.ini package.json tsconfig.json "${scratch:?}"
ln -s "$here/node_modules" "$scratch"
cd "$scratch" || exit

SECRET=$("$TOLVA" user add tester --publish '*' --consume '*' --admin '*')
in_background "$TOLVA" serve --data-dir data --users users.toml --http 127.0.0.1:0 --native 127.0.0.1:0 2>log
eventually grep -qs 'listening on tolva' log
URL=$(grep -o 'http://.*' log)
export URL SECRET NO_PROXY='*' no_proxy='*'

openapi-python-client generate --url "$URL/openapi.json" --meta none --output-path tolva_client --fail-on-warning
PYTHONPATH=$scratch python "$here/complete.py"
mypy job.py tolva_client
python job.py

openapi-typescript "$URL/openapi.json" --output tolva.ts
tsc
node job.js
