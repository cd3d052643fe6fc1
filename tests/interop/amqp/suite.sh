# shellcheck shell=bash
# The AMQP front end against pika, aio-pika, py-amqp, Celery, Flower, amqplib and rascal.
#
#   tests/interop/run amqp              the linters, and then all of those
#   tests/interop/run amqp OPTION...    the tests alone; the options go to pytest, such as -k celery
#   tests/interop/run amqp format       formats these tests
#
# It needs Node.js 20.19 or newer.

here=$PWD/tests/interop/amqp
use_python "$here/requirements.txt"
use_node "$here"
cd "$here" || exit
lint_or_format "$@"

command -v openssl >/dev/null || apt_install openssl
command -v curl >/dev/null || apt_install curl

# No client may find the caller's own account or broker, or reach beyond loopback.
unset "${!AWS_@}" "${!CELERY_@}"
export AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null AWS_EC2_METADATA_DISABLED=true
export NO_PROXY='*' no_proxy='*' TMPDIR=${scratch:?}

pytest --quiet -p no:cacheprovider "$@"
