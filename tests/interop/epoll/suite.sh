# shellcheck shell=bash
# Other tests again, where io_uring is forbidden and the epoll back end takes its place.
#
#   tests/interop/run epoll                      the linters, the library's tests, the kill tests and the short soak
#   tests/interop/run epoll cargo test           any command; another is tests/interop/run
#   tests/interop/run epoll format               formats these tests

here=$PWD/tests/interop/epoll
own_path=$PATH
use_python "$here/requirements.txt"
lint_or_format_python "$here" "$@"

confined() {
    python "$here/without_io_uring.py" env PATH="$own_path" "$@"
}

report=$(confined "$TOLVA" doctor --data-dir "${scratch:?}") || true
grep -q 'epoll is in use' <<<"$report" || fail "the filter has no effect: $report"
if [ $# = 0 ]; then
    confined cargo test --quiet --test library
    confined cargo test --quiet --test server -- crashes:: tls::
    confined tests/interop/run soak --nodes 1
else
    confined "$@"
fi
