# shellcheck shell=bash
# The schema registry against confluent-kafka's client, and its Avro, JSON and Protobuf serializers.
#
#   tests/interop/run registry              the linter, and then the tests
#   tests/interop/run registry OPTION...    the tests alone; the options go to pytest, such as -k protobuf
#   tests/interop/run registry format       formats these tests

here=$PWD/tests/interop/registry
use_python "$here/requirements.txt"
cd "$here" || exit
lint_or_format_python . "$@"

command -v openssl >/dev/null || apt_install openssl

# No client may find the caller's proxy.
export NO_PROXY='*' no_proxy='*' TMPDIR=${scratch:?}

pytest --quiet -p no:cacheprovider "$@"
