# shellcheck shell=bash
# The package's whole life, as root in a fresh Debian that has booted systemd.
set -euo pipefail
cd /root
echo '127.0.0.1 localhost' >/etc/hosts
trap 'echo "line $LINENO has failed"; journalctl --no-pager --lines 30 --unit tolva' ERR

wait_until_ready() {
    for _ in $(seq 300); do
        ! tolva health 2>/dev/null || return 0
        sleep 0.1
    done
    tolva health
}

main_process() {
    systemctl show --value --property MainPID tolva
}

echo "A service with a dynamic user, as the first release had, has data."
dpkg --extract first.deb /opt/old
systemd-run --quiet --unit old --property DynamicUser=yes --property StateDirectory=tolva \
    /opt/old/usr/bin/tolva serve --data-dir /var/lib/tolva
PATH=/opt/old/usr/bin:$PATH wait_until_ready
/opt/old/usr/bin/tolva queue create jobs
systemctl stop old

echo "It installs, and runs as its own user, on that data."
dpkg --install first.deb >/dev/null
wait_until_ready
[ "$(stat --format %U "/proc/$(main_process)/task")" = tolva ]
seq 1000 | tolva send jobs
[ -f /usr/share/man/man1/tolva-serve.1.gz ]
[ -f /usr/share/bash-completion/completions/tolva ]

echo "It reads the users file and the key that root writes."
TOLVA_SECRET=$(tolva user add app --users /etc/tolva/users.toml --publish '*' --consume '*' --admin '*')
openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=localhost -addext subjectAltName=DNS:localhost \
    -addext basicConstraints=CA:FALSE -keyout key.pem -out cert.pem 2>/dev/null
install -m 640 -g tolva cert.pem key.pem /etc/tolva/
sed -i -E 's/^# (users|tls_cert|tls_key) =/\1 =/' /etc/tolva/tolva.toml
systemctl restart tolva
wait_until_ready
export TOLVA_URL=tolvas://localhost TOLVA_CA_FILE=cert.pem TOLVA_USER=app TOLVA_SECRET
[ "$(tolva recv jobs)" = 1 ]
if TOLVA_SECRET=wrong tolva queue list 2>/dev/null; then false; fi
if setpriv --reuid nobody --regid nogroup --clear-groups cat /etc/tolva/users.toml 2>/dev/null; then false; fi

echo "It reloads them."
TOLVA_SECRET=$(tolva user rotate app --users /etc/tolva/users.toml)
systemctl reload tolva
until tolva queue list >/dev/null 2>&1; do sleep 0.1; done

echo "An upgrade restarts it, and keeps its settings."
before=$(main_process)
dpkg --install second.deb >/dev/null
wait_until_ready
[ "$(main_process)" != "$before" ]
[ "$(tolva recv jobs)" = 2 ]

echo "It opens what root has repaired, and what root has restored."
tolva backup saved
systemctl stop tolva
checkpoints=(/var/lib/tolva/*.checkpoint)
# These bytes include the checksum of the first frame. Later ones may be only padding.
printf damage | dd of="${checkpoints[0]}" bs=1 seek=26 conv=notrunc status=none
mkdir elsewhere
for link in lock:/root/elsewhere/lock damaged:/root/elsewhere; do
    ln --symbolic --force "${link#*:}" "/var/lib/tolva/${link%:*}"
    if tolva repair --data-dir /var/lib/tolva >/dev/null 2>&1; then false; fi
    rm "/var/lib/tolva/${link%:*}"
done
rmdir elsewhere
tolva repair --data-dir /var/lib/tolva >/dev/null
[ -z "$(find /var/lib/tolva ! -user tolva)" ]
systemctl start tolva
wait_until_ready
systemctl stop tolva
find /var/lib/tolva -mindepth 1 -delete
tolva restore saved --data-dir /var/lib/tolva

echo "It runs as a cluster's node, with a key that root has written."
tolva cluster init --data-dir /var/lib/tolva --cluster-key /etc/tolva/key
printf '%s\n' 'peer = "localhost:7690"' 'join = ["localhost:7690"]' 'cluster_key = "/etc/tolva/key"' >>/etc/tolva/tolva.toml
systemctl start tolva
wait_until_ready
[ "$(tolva recv jobs)" = 3 ]
cp /etc/tolva/tolva.toml .

echo "Purging it stops it, and leaves the data."
dpkg --purge tolva >/dev/null 2>&1
if systemctl is-active --quiet tolva; then false; fi
dpkg --install second.deb >/dev/null 2>&1 || true
cp tolva.toml /etc/tolva/
systemctl restart tolva
wait_until_ready
[ "$(tolva recv jobs)" = 4 ]
echo "All has passed."
