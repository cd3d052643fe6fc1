# shellcheck shell=bash
# promtool's verdict on a live scrape, the alert rules and the dashboard's queries.

# Installing Debian's package would start a Prometheus server, so it is only unpacked.
unpack_promtool() {
    exclusively apt as_root apt-get update -qq
    (cd "${scratch:?}" && exclusively apt apt-get download -qq -o APT::Sandbox::User="$(id -un)" prometheus)
    dpkg-deb --fsys-tarfile "$scratch"/prometheus_*.deb | tar -x -C "$scratch" ./usr/bin/promtool
    PATH=$scratch/usr/bin:$PATH
}

# Gives every family a sample, with names that need escaping.
make_traffic() {
    local queue='a "quoted" \ naïve name'
    "$TOLVA" queue create "$queue" --tier 'the "gold" tier'
    seq 2 | "$TOLVA" send "$queue"
    "$TOLVA" recv "$queue"
    "$TOLVA" topic create events --partitions 4
    "$TOLVA" group create events audit
}

# As recording rules, which promtool can parse.
dashboard_queries() {
    echo 'groups: [{name: dashboard, rules: ['
    grep -o '"expr": ".*"' tuning/grafana.json | sed 's/[$]__rate_interval/5m/g' |
        awk '{ print "  {record: \"query:" NR "\", " $0 "}," }'
    echo '  ]}]'
}

command -v promtool >/dev/null || unpack_promtool
command -v curl >/dev/null || apt_install curl

in_background "$TOLVA" serve --data-dir "$scratch/data" --http 127.0.0.1:0 --native 127.0.0.1:0 2>"$scratch/log"
eventually grep -qs 'listening on tolva' "$scratch/log"
TOLVA_URL=$(grep -o 'http://.*' "$scratch/log")
export TOLVA_URL
make_traffic >/dev/null
curl --fail --silent --show-error --noproxy '*' --output "$scratch/scrape" "$TOLVA_URL/metrics"
grep -q '^tolva_group_acked_total{.*quoted.*} 1$' "$scratch/scrape" || fail "the scrape does not show the traffic"
promtool check metrics <"$scratch/scrape"

promtool check rules tuning/alerts.yml
promtool test rules tests/interop/prometheus/alerts.test.yml
dashboard_queries >"$scratch/dashboard.yml"
promtool check rules "$scratch/dashboard.yml"
