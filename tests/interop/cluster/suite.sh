# shellcheck shell=bash
# Three real nodes in network namespaces, under load, with kills, pauses, partitions, wiped disks and a damaged file.
#
#   tests/interop/run cluster                   each fault once, at 500 msg/s
#   tests/interop/run cluster SECONDS RATE      faults for that long, with release builds

if ! command -v ip >/dev/null || ! command -v nft >/dev/null; then
    apt_install iproute2 nftables
fi

profile=()
[ $# = 0 ] || profile=(--release)
test_binary=$(cargo test --locked "${profile[@]}" --test cluster --no-run 2>&1 | tee /dev/stderr | sed -n 's/.*Executable.*(\(.*\))/\1/p')
# The test has namespaces of its own too, so nothing that it makes outlives it or touches this machine's network.
as_root unshare --net --mount --pid --fork --kill-child --mount-proc \
    env FAULT_SECONDS="${1:-0}" FAULT_RATE="${2:-500}" "$test_binary" --nocapture
