"""What happens to a message between its publisher and its queues, through pika."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pika.exceptions import NackError, UnroutableError
from rig import NOT_FOUND, PRECONDITION_FAILED, Consumer, bodies, declare, depth, drain, publish, refusal, subscribe
from server import eventually

DIRECT_REPLY_TO = "amq.rabbitmq.reply-to"
PROPERTIES = {
    "content_type": "application/octet-stream",
    "content_encoding": "identity",
    "delivery_mode": 2,
    "priority": 7,
    "correlation_id": "call 1",
    "reply_to": "inbox",
    "expiration": "600000",
    "message_id": "message 1",
    "timestamp": 1_700_000_000,
    "type": "order",
    "user_id": "guest",
    "app_id": "shop",
    "cluster_id": "west",
    "headers": {
        "text": "naïve €",
        "empty": "",
        "bytes": b"\x00\xff",
        "flag": True,
        "int": -5,
        "long": 2**40,
        "decimal": Decimal("-3.14"),
        "time": datetime(2024, 2, 29, 12, tzinfo=UTC),
        "nothing": None,
        "list": [1, "two", [Decimal("0.3")]],
        "table": {"inner": {"flag": False}},
    },
}


def test_every_property_comes_back_whole_even_after_a_crash(broker, channel, jobs):
    body = bytes(range(256)) * 2000  # Four frames.
    publish(channel, jobs, body, **PROPERTIES)
    before = channel.basic_get(jobs)
    broker.crash_and_restart()
    for method, properties, received in (before, broker.channel().basic_get(jobs)):
        assert (method.exchange, method.routing_key) == ("", jobs)
        assert vars(properties) == PROPERTIES
        assert received == body


def test_a_bare_message_gains_nothing(channel, jobs):
    publish(channel, jobs, "")
    [delivery] = Consumer(channel, jobs).take()
    assert (vars(delivery.properties), delivery.body) == (dict.fromkeys(PROPERTIES), b"")


def test_a_mandatory_message_with_no_route_is_returned(channel):
    publish(channel, "nowhere", "dropped")
    with pytest.raises(UnroutableError) as caught:
        publish(channel, "nowhere", "returned", mandatory=True, **PROPERTIES)
    [returned] = caught.value.messages
    assert (returned.method.reply_code, returned.method.routing_key) == (312, "nowhere")
    assert (vars(returned.properties), returned.body) == (PROPERTIES, b"returned")
    assert refusal(publish, channel, "", "lost", exchange="absent") == NOT_FOUND


def test_a_full_queue_nacks_or_drops_its_oldest(channel):
    declare(channel, "strict", max_length=2, overflow="reject-publish")
    declare(channel, "newest", max_length=2)
    with pytest.raises(NackError):
        publish(channel, "strict", *"abc")
    publish(channel, "newest", *"abc")
    assert (drain(channel, "strict"), drain(channel, "newest")) == (["a", "b"], ["b", "c"])


def test_an_alternate_exchange_takes_what_has_no_route(channel):
    channel.exchange_declare("strays", "fanout")
    channel.exchange_declare("parcels", "direct", arguments={"alternate-exchange": "strays"})
    by_air, strays = subscribe(channel, "parcels", "air"), subscribe(channel, "strays")
    for key in ("air", "road"):
        publish(channel, key, key, exchange="parcels", mandatory=True)
    assert (drain(channel, by_air), drain(channel, strays)) == (["air"], ["road"])


def test_a_headers_exchange_matches_all_or_any(channel):
    wanted = {"format": "pdf", "pages": 2}
    every, some = (subscribe(channel, "amq.headers", arguments=wanted | {"x-match": it}) for it in ("all", "any"))
    for body, headers in {"both": wanted, "one": {"pages": 2}, "neither": {"pages": "2"}}.items():
        publish(channel, "", body, exchange="amq.headers", headers=headers)
    assert (drain(channel, every), drain(channel, some)) == (["both"], ["both", "one"])


def test_a_transaction_holds_publishes_and_acks_until_it_commits(broker, channel, jobs):
    declare(channel, "done")
    publish(channel, jobs, "a", "b")
    worker = Consumer(broker.connect().channel(), jobs)
    worker.channel.tx_select()
    for job, end in zip(worker.take(2), (worker.channel.tx_rollback, worker.channel.tx_commit), strict=True):
        publish(worker.channel, "done", job.body)
        worker.ack(job)
        assert depth(worker.channel, "done") == 0
        end()
    assert (drain(channel, "done"), depth(channel, jobs)) == (["b"], 0)

    worker.channel.close()
    assert eventually(lambda: drain(channel, jobs)) == ["a"]
    assert refusal(channel.tx_select) == PRECONDITION_FAILED


def test_direct_reply_to_needs_no_queue(broker, channel, jobs):
    clients = [Consumer(broker.channel(), DIRECT_REPLY_TO, auto_ack=True) for _ in range(2)]
    for client, text in zip(clients, ("one", "two"), strict=True):
        publish(client.channel, jobs, text, reply_to=DIRECT_REPLY_TO)
    for request in Consumer(channel, jobs, auto_ack=True).take(2):
        publish(channel, request.properties.reply_to, request.body.upper())
    assert [bodies(client.take()) for client in clients] == [["ONE"], ["TWO"]]
    assert refusal(publish, channel, jobs, "deaf", reply_to=DIRECT_REPLY_TO) == PRECONDITION_FAILED


@pytest.mark.parametrize("mode", ["confirms", "transaction"])
def test_a_route_through_many_near_matches_reaches_its_queues_in_order(broker, mode):
    channel = broker.connect().channel()
    channel.exchange_declare("events", "topic")
    near = subscribe(channel, "events", *(f"#.a.#.a.#.{'*.' * (n % 9)}miss{n}" for n in range(40)))
    near_too = subscribe(channel, "events", *(f"{'#.a.' * n}#.miss" for n in range(1, 30)))
    hit = subscribe(channel, "events", "#.end")
    if mode == "confirms":
        channel.confirm_delivery()
    else:
        channel.tx_select()
    for text, key in [("1", "end"), ("2", "a." * 100 + "end"), ("3", "end")]:
        publish(channel, key, text, exchange="events")
    if mode == "transaction":
        assert depth(channel, hit) == 0
        channel.tx_commit()
    assert drain(channel, hit) == ["1", "2", "3"]
    assert (depth(channel, near), depth(channel, near_too)) == (0, 0)
