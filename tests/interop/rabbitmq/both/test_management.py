"""The management HTTP API, as tools use it."""

import json
import time
from urllib.parse import quote_plus

import pytest
from pika.exceptions import ConnectionClosedByBroker
from rig import consume, declare, drain, listen_until, pick, publish, segment
from server import eventually

COUNTS = "messages", "messages_ready", "messages_unacknowledged"


def listed(broker, kind, *fields):
    records = json.loads(broker.rabbitmqadmin("list", kind))
    return sorted(pick(record, *fields) for record in records if record.get("vhost") == broker.vhost)


def declare_shop(broker):
    broker.rabbitmqadmin("declare", "exchange", "name=orders", "type=topic")
    broker.rabbitmqadmin("declare", "queue", "name=paid", 'arguments={"x-max-length": 5}')
    broker.rabbitmqadmin("declare", "binding", "source=orders", "destination=paid", "routing_key=*.paid")
    broker.rabbitmqadmin("declare", "policy", "name=ttl", "pattern=^pa", 'definition={"message-ttl": 600000}')


def shop(broker):
    return [
        listed(broker, "queues", "name", "durable", "auto_delete", "type"),
        [each for each in listed(broker, "exchanges", "name", "type") if not each[0].startswith("amq.")],
        listed(broker, "bindings", "source", "destination", "destination_type", "routing_key"),
        listed(broker, "policies", "name", "pattern", "apply-to", "priority", "definition"),
    ]


SHOP = [
    [["paid", True, False, "classic"]],
    [["", "direct"], ["orders", "topic"]],
    [["", "paid", "queue", "paid"], ["orders", "paid", "queue", "*.paid"]],
    [["ttl", "^pa", "all", 0, {"message-ttl": 600000}]],
]


def test_rabbitmqadmin_declares_and_lists(broker):
    declare_shop(broker)
    assert shop(broker) == SHOP
    assert broker.vhost in [each["name"] for each in json.loads(broker.rabbitmqadmin("list", "vhosts"))]
    assert "rabbitmq_version" in broker.rabbitmqadmin("show", "overview")


def test_rabbitmqadmin_publishes_gets_and_purges(broker):
    declare_shop(broker)
    properties = {"headers": {"tries": 2}, "content_type": "text/plain"}
    words = "publish", "exchange=orders", "payload=é", f"properties={json.dumps(properties)}"
    assert "NOT routed" in broker.rabbitmqadmin(*words, "routing_key=eu.new")
    assert broker.rabbitmqadmin(*words, "routing_key=eu.paid") == "Message published\n"
    for is_redelivered in False, True:
        [message] = json.loads(broker.rabbitmqadmin("get", "queue=paid", "count=3"))
        assert message == {
            "exchange": "orders",
            "routing_key": "eu.paid",
            "properties": properties,
            "payload": "é",
            "payload_bytes": 2,
            "payload_encoding": "string",
            "redelivered": is_redelivered,
            "message_count": 0,
        }
    broker.rabbitmqadmin("purge", "queue", "name=paid")
    assert json.loads(broker.rabbitmqadmin("get", "queue=paid")) == []


def test_rabbitmqadmin_exports_and_imports(broker, tmp_path):
    declare_shop(broker)
    file = str(tmp_path / "export.json")
    broker.rabbitmqadmin("export", file)
    for kind, name in ("queue", "paid"), ("exchange", "orders"), ("policy", "ttl"):
        broker.rabbitmqadmin("delete", kind, f"name={name}")
    assert shop(broker) == [[], [["", "direct"]], [], []]
    broker.rabbitmqadmin("import", file)
    assert shop(broker) == SHOP
    assert broker.api("GET", "queues/{}/paid")["arguments"]["x-max-length"] == 5


def test_keda_reads_the_depth_of_a_queue_or_of_several(broker, channel):
    for queue in "jobs a", "jobs/b", "other":
        declare(channel, queue)
        publish(channel, queue, *"abcde")
    channel.basic_qos(prefetch_count=2)
    arrived = consume(channel, "jobs a")
    listen_until(channel.connection, lambda: len(arrived) == 2)
    eventually(lambda: pick(broker.api("GET", "queues/{}/" + quote_plus("jobs/b")), *COUNTS) == [5, 5, 0])

    def page(size):
        query = f"page=1&use_regex=true&pagination=false&name={quote_plus('^jobs[ /].$')}&page_size={size}"
        return broker.api("GET", "queues/{}?" + query)

    expected = [["jobs a", 5, 3, 2], ["jobs/b", 5, 5, 0]]
    eventually(lambda: [pick(each, "name", *COUNTS) for each in page(100)["items"]] == expected)
    assert [page(size)["page_count"] for size in (100, 1)] == [1, 2]


def test_keda_reads_the_rates_of_a_queue(broker, channel):
    declare(channel, "jobs")
    consume(channel, "jobs", auto_ack=True)
    started, sent = time.monotonic(), 0

    def has_rates_near_100():
        nonlocal sent
        due = int((time.monotonic() - started) * 100)
        publish(channel, "jobs", *["a"] * (due - sent))
        sent = due
        stats = broker.api("GET", "queues/{}/jobs").get("message_stats", {})
        rates = [stats.get(f"{name}_details", {}).get("rate", 0) for name in ("publish", "deliver_get")]
        return all(70 < rate < 130 for rate in rates)

    listen_until(channel.connection, has_rates_near_100)


def test_connections_channels_and_consumers_are_listed_and_closed(broker, channel):
    declare(channel, "jobs")
    channel.basic_qos(prefetch_count=7)
    consume(channel, "jobs", consumer_tag="worker")
    [consumer] = eventually(lambda: broker.api("GET", "consumers/{}"))
    assert pick(consumer, "consumer_tag", "prefetch_count", "ack_required", "exclusive") == ["worker", 7, True, False]
    assert consumer["queue"] == {"name": "jobs", "vhost": broker.vhost}
    fields = "number", "user", "confirm", "consumer_count"
    eventually(lambda: [pick(it, *fields) for it in broker.api("GET", "vhosts/{}/channels")] == [[1, "guest", True, 1]])
    [connection] = eventually(lambda: broker.api("GET", "vhosts/{}/connections"))
    assert pick(connection, "user", "protocol", "peer_host") == ["guest", "AMQP 0-9-1", "127.0.0.1"]
    broker.api("DELETE", "connections/" + segment(connection["name"]))
    with pytest.raises(ConnectionClosedByBroker, match="320"):
        listen_until(channel.connection, lambda: False)


def test_a_binding_is_deleted_by_its_key(broker, channel):
    declare(channel, "jobs")
    path = "bindings/{}/e/amq.match/q/jobs"
    for size in 1, 2:
        broker.api("POST", path, {"arguments": {"x-match": "all", "size": size}})
    [small] = [each for each in broker.api("GET", path) if each["arguments"]["size"] == 1]
    broker.api("DELETE", f"{path}/{segment(small['properties_key'])}")
    for size in 1, 2:
        publish(channel, "", str(size), exchange="amq.match", headers={"size": size})
    assert drain(channel, "jobs") == ["2"]


def test_a_policy_gives_way_to_a_lower_limit_and_ends_when_it_is_deleted(broker, channel):
    declare(channel, "plain")
    declare(channel, "short", max_length=1)
    broker.api("PUT", "policies/{}/cap", {"pattern": ".", "apply-to": "queues", "definition": {"max-length": 2}})
    fields = "policy", "effective_policy_definition"
    eventually(lambda: pick(broker.api("GET", "queues/{}/plain"), *fields) == ["cap", {"max-length": 2}])

    def kept(queue):
        publish(channel, queue, *"abc")
        return drain(channel, queue)

    assert [kept("plain"), kept("short")] == [["b", "c"], ["c"]]
    broker.api("DELETE", "policies/{}/cap")
    eventually(lambda: kept("plain") == ["a", "b", "c"])


def test_statuses(broker, channel):
    declare(channel, "full")
    publish(channel, "full", "a")
    queue = {"durable": True}
    for method, path, fields, status in [
        ("GET", "health/checks/alarms", None, 200),
        ("GET", "health/checks/virtual-hosts", None, 200),
        ("GET", "queues/{}/missing", None, 404),
        ("GET", "exchanges/{}/missing", None, 404),
        ("GET", "exchanges/{}/amq.default", None, 200),
        ("GET", "policies/{}/missing", None, 404),
        ("GET", "vhosts/missing", None, 404),
        ("PUT", "queues/{}/jobs", queue, 201),
        ("PUT", "queues/{}/jobs", queue, 204),
        ("PUT", "queues/{}/jobs", queue | {"arguments": {"x-max-length": 1}}, 400),
        ("PUT", "exchanges/{}/odd", {"type": "sideways"}, 400),
        ("PUT", "policies/{}/odd", {"pattern": "(", "definition": {"max-length": 1}}, 400),
        ("PUT", "policies/{}/odd", {"pattern": ".", "definition": {"max-length": "one"}}, 400),
        ("POST", "bindings/{}/e/missing/q/jobs", {}, 404),
        ("POST", "exchanges/{}/amq.direct/publish", {"routing_key": "a"}, 400),
        ("DELETE", "queues/{}/full?if-empty=true", None, 400),
        ("DELETE", "queues/{}/full", None, 204),
        ("DELETE", "queues/{}/full", None, 404),
    ]:
        assert (method, path, broker.request(method, path, fields)[0]) == (method, path, status)
