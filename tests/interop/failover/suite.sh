# shellcheck shell=bash
# pika, Celery, boto3, confluent-kafka, Java's Kafka client and the Rust client against three nodes, through failovers
# and a partition.
#
#   tests/interop/run failover                   the linters, and two failovers
#   tests/interop/run failover --failovers 10    that many
#   tests/interop/run failover format            formats these tests

here=$PWD/tests/interop/failover
use_python "$here/requirements.txt"
lint_or_format_python "$here" "$@"
# shellcheck source=tests/interop/java/use.sh
source tests/interop/java/use.sh
use_java
if ! command -v ip >/dev/null || ! command -v nft >/dev/null; then
    apt_install iproute2 nftables
fi

remove_data() {
    as_root rm -rf "${scratch:?}"
}
at_exit remove_data

# It has namespaces of its own, so no client can reach beyond loopback, and no process or rule outlives it.
as_root unshare --net --pid --fork --kill-child --mount-proc \
    env -i PATH="$PATH:/usr/sbin" TOLVA="$TOLVA" PYTHONPATH="$here/..:$here" CLASSPATH="$CLASSPATH" \
    PYTHONPYCACHEPREFIX="$scratch/bytecode" AWS_EC2_METADATA_DISABLED=true \
    python "$here/main.py" "${scratch:?}" "$@"
