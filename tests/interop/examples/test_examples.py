"""Each Python and Node.js example does what it claims. Every test with a `rig` runs once for each language."""

import json
import re
import subprocess
import time

import pytest
from rig import EXAMPLES, LANGUAGES, PROTOCOLS, README, source


def test_amqp_workers_keep_each_order_in_sequence_and_never_see_the_duplicate(rig):
    rig.start_worker("amqp")
    rig.start_worker("amqp")
    rig.wait_until(lambda: rig.stats("queues/order-events")["consumers"] == 2)

    assert rig.produce("amqp").count("confirmed order-1 paid") == 2
    rig.wait_until(lambda: rig.stats("queues/order-events")["lag"] == 0)

    steps = {}
    for order, step in map(str.split, rig.interrupt_workers()):
        steps.setdefault(order, []).append(step)
    assert steps == {f"order-{number}": ["created", "paid", "shipped"] for number in [1, 2, 3]}
    assert rig.stats("queues/order-events")["acked"] == 9


def test_an_event_that_the_amqp_worker_cannot_process_is_retried_and_dead_lettered(rig):
    rig.tolva("queue", "set", "order-events", "--backoff", "1ms")
    rig.tolva("send", "order-events", "not JSON")
    rig.start_worker("amqp")

    rig.wait_until(lambda: rig.stats("queues/order-events")["lag"] == 0)
    assert rig.stats("queues/order-events")["deadLettered"] == 1
    assert rig.errors.read_text().count("failed: ") == 5


@pytest.mark.parametrize(("protocol", "queue"), [("amqp", "order-events"), ("http", "purchases")])
def test_a_producer_fails_if_its_message_is_not_stored(rig, protocol, queue):
    rig.tolva("queue", "delete", queue)

    with pytest.raises(subprocess.CalledProcessError) as failure:
        rig.produce(protocol)
    assert failure.value.output == ""


def test_the_small_sqs_tenant_does_not_wait_behind_the_large_tenant(rig):
    rig.produce("sqs")
    rig.start_worker("sqs")
    rig.wait_until(lambda: rig.stats("queues/reports")["acked"] == 22)

    tenants = [line.split()[0] for line in rig.interrupt_workers()]
    assert len(tenants) == 22
    assert tenants[:4].count("small") == 2


def test_the_kafka_worker_sees_no_record_of_the_aborted_transfer(rig):
    def committed_offset():
        if any("kafka:accounting" in line for line in rig.tolva("group", "list", "ledger")):
            reply = json.loads(rig.tolva("group", "offsets", "ledger", "kafka:accounting", "--json")[0])
            return reply["partitions"][0]["committed"]
        return None

    # The worker is fetching before the transfers begin, so it could see the records of an open transaction.
    rig.tolva("send", "ledger", "opening balance")
    rig.start_worker("kafka")
    rig.wait_until(lambda: committed_offset() == 1)

    assert rig.produce("kafka")[1] == "aborted the transfer of 500"
    # The aborted records have taken offsets too, which proves that they reached the broker.
    rig.wait_until(lambda: committed_offset() == 7)
    assert rig.interrupt_workers() == ["opening balance", "alice -10", "bob +10", "alice -20", "bob +20"]


def test_each_http_purchase_gets_one_invoice_and_the_delayed_purchase_waits(rig):
    rig.start_worker("http")
    started = time.monotonic()
    assert rig.produce("http") == ["stored purchase-1", "stored purchase-2", "duplicate purchase-2"]

    rig.wait_until(lambda: rig.output.read_text().count("invoiced") == 2)
    assert time.monotonic() - started >= 2
    assert rig.interrupt_workers() == ["invoiced purchase-2", "invoiced purchase-1"]
    assert rig.stats("queues/purchases")["lag"] == 0
    assert rig.tolva("recv", "invoices", "--all") == ["invoice for purchase-2", "invoice for purchase-1"]


def test_a_failed_http_transaction_neither_acks_nor_publishes(rig):
    rig.tolva("queue", "set", "invoices", "--max-messages", "1")
    rig.tolva("send", "invoices", "an earlier invoice")
    rig.tolva("send", "purchases", "purchase-3")
    rig.start_worker("http")

    rig.wait_until(lambda: "not invoiced purchase-3: full" in rig.errors.read_text())
    assert rig.stats("queues/purchases")["lag"] == 1
    assert rig.stats("queues/invoices")["published"] == 1


def test_the_readme_lists_every_example_and_this_suite_runs_those_in_python_and_node():
    tested = {source(each, *pair) for each in LANGUAGES for pair in pairs()}
    present = {*EXAMPLES.glob("python/*.py"), *EXAMPLES.glob("node/*.js")} - {EXAMPLES / "node/eslint.config.js"}
    listed = {EXAMPLES / path for path in re.findall(r"\]\(([\w/-]+\.(?:py|js|rs))\)", README)}
    assert present == tested
    assert listed == present | set(EXAMPLES.glob("*.rs"))


def test_each_example_has_the_default_address_that_the_readme_gives():
    rows = re.findall(r"^\| (\w+) \| `(\w+)` \| `(\S+)` \|$", README, re.MULTILINE)
    settings = {protocol.lower(): setting for protocol, *setting in rows}
    for protocol, role in pairs():
        variable, default = settings[protocol]
        assert f'os.environ.get("{variable}", "{default}")' in source("python", protocol, role).read_text()
        assert f"process.env.{variable} ?? '{default}'" in source("node", protocol, role).read_text()


def pairs():
    return [(protocol, role) for protocol in PROTOCOLS for role in ["producer", "worker"]]
