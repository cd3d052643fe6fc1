# shellcheck shell=bash
# Stateful stream processors on the Kafka front end: Quix Streams and Faust.
#
#   tests/interop/run streams              the linters, and then both
#   tests/interop/run streams OPTION...    the tests alone; the options go to pytest
#   tests/interop/run streams format       formats these tests

here=$PWD/tests/interop/streams
use_python "$here/requirements.txt"
lint_or_format_python "$here" "$@"
cd "$here" || exit
NO_PROXY='*' no_proxy='*' TMPDIR=${scratch:?} pytest --quiet -p no:cacheprovider "$@"
