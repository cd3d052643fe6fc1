# shellcheck shell=bash
# What deploy/ has. No container engine is needed.
#
#   tests/interop/run deploy            the linters, and that the package builds
#   tests/interop/run deploy --install  also installs it in a fresh Debian under systemd, and runs in_container.sh there

: "${scratch:?}"
here=$PWD/tests/interop/deploy
use_python "$here/requirements.txt"
if ! command -v dh >/dev/null || ! command -v lintian >/dev/null; then
    apt_install debhelper lintian
fi

yamllint --strict --config-data '{extends: default, rules: {document-start: disable, line-length: {max: 120}}}' deploy
kubernetes-validate --strict --quiet deploy/kubernetes/*.yaml

# Compressing a debug binary takes longer than all the rest.
[ "${1:-}" = --install ] || export DPKG_DEB_COMPRESSOR_LEVEL=0
first=$(CARGO_TARGET_DIR=$scratch deploy/build-deb 2>"$scratch/log") || fail "$(cat "$scratch/log")"
lintian --fail-on error --display-level '=error' "$first"
[ "${1:-}" = --install ] || exit 0

if ! command -v mmdebstrap >/dev/null || ! command -v systemd-nspawn >/dev/null; then
    apt_install mmdebstrap systemd-container
fi
root=$scratch/root
remove_root() {
    as_root rm -rf --one-file-system "$root"
}
at_exit remove_root

second=$(REVISION=2 CARGO_TARGET_DIR=$scratch deploy/build-deb 2>"$scratch/log") || fail "$(cat "$scratch/log")"
# shellcheck source=/dev/null
release=$(source /etc/os-release && echo "$VERSION_CODENAME")
as_root mmdebstrap --quiet --variant=essential --include=adduser,libgcc-s1,openssl,systemd "$release" "$root"
as_root cp "$first" "$root/root/first.deb"
as_root cp "$second" "$root/root/second.deb"
as_root cp "$here/in_container.sh" "$root/root/"
as_root tee "$root/etc/systemd/system/check.service" >/dev/null <<END
[Unit]
SuccessAction=exit
FailureAction=exit
[Service]
ExecStart=bash /root/in_container.sh
StandardOutput=file:/root/log
END
# The container has no network. Its exit code is that of the script.
status=0
as_root timeout 300 systemd-nspawn --quiet --boot --register=no --keep-unit --private-network --console=pipe \
    --directory="$root" systemd.unit=check.service </dev/null >/dev/null || status=$?
as_root cat "$root/root/log"
[ "$status" = 0 ] || fail "the package's test has ended with $status"
