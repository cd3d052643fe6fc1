# shellcheck shell=bash
# The AMQP front end and the management API against RabbitMQ 4. Both brokers play the same random sequences and run the
# same tests, and must answer alike.
#
#   tests/interop/run rabbitmq                    the linters, a check of the comparison, the first few seeds, and the tests
#   tests/interop/run rabbitmq OPTION...          the comparison alone, such as --seed 100 --seeds 50 --shrink; see --help
#   tests/interop/run rabbitmq test [OPTION...]   the tests alone; the options go to pytest
#   tests/interop/run rabbitmq format             formats these tests
#
# It uses the rabbitmq-server on the PATH if that is version 4, and otherwise installs one with micromamba.

here=$PWD/tests/interop/rabbitmq
use_python "$here/requirements.txt"
# shellcheck source=tests/interop/rabbitmq/server.sh
source "$here/server.sh"

export TMPDIR=${scratch:?}
lint_or_format_python "$here" "$@"
if [ $# = 0 ]; then
    command -v shellcheck >/dev/null || apt_install shellcheck
    shellcheck --external-sources "$here"/*.sh
fi

start_rabbitmq
run_tests() {
    NO_PROXY='*' no_proxy='*' pytest --quiet -p no:cacheprovider "$here/both" "$@"
}
if [ $# = 0 ]; then
    python "$here/main.py" --self-check --seeds 1
    python "$here/main.py"
    run_tests
elif [ "$1" = test ]; then
    run_tests "${@:2}"
else
    python "$here/main.py" "$@"
fi
