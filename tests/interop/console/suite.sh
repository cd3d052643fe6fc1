# shellcheck shell=bash
# The web console: its format, types and lints, and then the real binary in headless Chromium.
#
#   tests/interop/run console            all of that
#   tests/interop/run console PATTERN    only the tests whose names match
#   tests/interop/run console format     formats the console and these tests
#
# It needs Node.js 20.19 or newer. $CHROMIUM names a browser that is not on the PATH as `chromium`.

here=tests/interop/console
use_node "$PWD/$here"

format() {
    prettier --config "$here/prettier.json" --log-level warn "$1" console/*.{js,css} "$here"/*.js
}

if [ "${1:-}" = format ]; then
    format --write
    exit
elif [ $# = 0 ]; then
    format --check
    tsc --project "$here"
    eslint --config "$here/eslint.config.js" console "$here"/*.js
fi

[ -n "${CHROMIUM:-}" ] || command -v chromium >/dev/null || apt_install chromium fonts-dejavu-core
CHROMIUM=${CHROMIUM:-$(command -v chromium)} TMPDIR=${scratch:?} \
    node --test-reporter spec --test-name-pattern "${1:-.}" "$here/main.js"
