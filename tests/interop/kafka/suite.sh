# shellcheck shell=bash
# The Kafka front end against confluent-kafka, kafka-python, aiokafka, kafkajs, kcat and Java's client.
#
#   tests/interop/run kafka              the linters, and then all of those
#   tests/interop/run kafka OPTION...    the tests alone; the options go to pytest, such as -k kafkajs
#   tests/interop/run kafka format       formats these tests
#
# It needs Node.js 20.19 or newer.

here=$PWD/tests/interop/kafka
use_python "$here/requirements.txt"
use_node "$here"
# shellcheck source=tests/interop/java/use.sh
source tests/interop/java/use.sh
use_java
cd "$here" || exit
lint_or_format "$@"

command -v kcat >/dev/null || apt_install kcat
command -v openssl >/dev/null || apt_install openssl

# No client may find the caller's own settings or proxy.
export KCAT_CONFIG=/dev/null NO_PROXY='*' no_proxy='*' TMPDIR=${scratch:?}

pytest --quiet -p no:cacheprovider "$@"
