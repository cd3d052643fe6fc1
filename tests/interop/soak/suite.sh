# shellcheck shell=bash
# One server under all five front ends at once, with failing consumers, names made and deleted, SIGSTOP and kill -9.
#
#   tests/interop/run soak                                            the linters, and short runs with every fault
#   TOLVA=target/release/tolva tests/interop/run soak --minutes 30    the real thing; see --help, and --nodes 3
#   tests/interop/run soak format                                     formats these tests

here=$PWD/tests/interop/soak
use_python "$here/requirements.txt"

export PYTHONPATH=$here/..
lint_or_format_python "$here" "$@"

if [ $# = 0 ]; then
    # A minute is long enough to show a leak of file descriptors.
    python "$here/main.py" "${scratch:?}" --minutes 1
    python "$here/main.py" "$scratch" --nodes 3
else
    python "$here/main.py" "$scratch" "$@"
fi
