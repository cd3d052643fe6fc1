# shellcheck shell=bash
# What an earlier version has stored must open whole: each folder of tests/fixtures is served, and compared. So is
# a copy on which the first start was killed at each of its steps.
#
#   tests/interop/run stored                    the linters, and every fixture
#   tests/interop/run stored check FOLDER...    those fixtures
#   tests/interop/run stored write FOLDER       makes a new one, which needs faketime and cores 0 and 1
#   tests/interop/run stored format             formats these tests

here=$PWD/tests/interop/stored
use_python "$here/requirements.txt"

command -v strace >/dev/null || apt_install strace

export PYTHONPATH=$here/..
lint_or_format_python "$here" "$@"
[ $# != 0 ] || set -- check tests/fixtures/*/

python "$here/main.py" "${scratch:?}" "$@"
