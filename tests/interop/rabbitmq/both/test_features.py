"""Parts of AMQP that the random sequences do not reach."""

from collections import Counter

import pytest
from pika.exceptions import ChannelClosedByBroker, NackError
from rig import consume, declare, drain, listen_until, publish

KEYS = [f"customer-{number}" for number in range(400)]


def hash_ring(channel, weights, **arguments):
    channel.exchange_declare("ring", "x-consistent-hash", arguments=arguments)
    for queue, weight in weights.items():
        declare(channel, queue)
        channel.queue_bind(queue, "ring", str(weight))


def spread(channel, queues):
    for key in KEYS:
        publish(channel, key, key, exchange="ring")
    return {key: queue for queue in queues for key in drain(channel, queue)}


def test_a_consistent_hash_exchange_gives_each_key_one_queue_by_weight(channel):
    weights = {"small": 10, "large": 30}
    hash_ring(channel, weights)
    first = spread(channel, weights)
    assert sorted(first) == sorted(KEYS)
    assert 60 < Counter(first.values())["small"] < 140
    assert spread(channel, weights) == first

    declare(channel, "new")
    channel.queue_bind("new", "ring", "10")
    moved = [queue for key, queue in spread(channel, [*weights, "new"]).items() if queue != first[key]]
    assert set(moved) == {"new"}


def test_a_consistent_hash_exchange_can_hash_a_header(channel):
    weights = dict.fromkeys("abcd", 1)
    hash_ring(channel, weights, **{"hash-header": "customer"})
    for key in KEYS[:20]:
        publish(channel, key, key, exchange="ring", headers={"customer": "ada"})
    assert sorted(len(drain(channel, queue)) for queue in weights) == [0, 0, 0, 20]


def test_a_weight_is_a_number(channel):
    hash_ring(channel, {"jobs": 1})
    with pytest.raises(ChannelClosedByBroker, match="406"):
        channel.queue_bind("jobs", "ring", "heavy")


def test_a_queue_of_length_0_serves_only_consumers_that_are_waiting(broker, channel):
    declare(channel, "missed")
    declare(channel, "live", max_length=0, dead_letter_exchange="", dead_letter_routing_key="missed")
    publish(channel, "live", "early")
    assert listen_until(channel.connection, lambda: drain(channel, "missed")) == ["early"]
    listener = broker.channel()
    arrived = consume(listener, "live", auto_ack=True)
    burst = [str(number) for number in range(50)]
    publish(channel, "live", *burst)
    listen_until(listener.connection, lambda: len(arrived) == len(burst))
    assert [body for _, body in arrived] == burst


@pytest.mark.parametrize("max_length", [0, 3])
def test_a_short_queue_drops_nothing_of_a_burst_that_its_consumers_have_room_for(broker, channel, max_length):
    declare(channel, "live", max_length=max_length)
    listener = broker.channel()
    first, second = (consume(listener, "live", auto_ack=True) for _ in range(2))
    burst = [f"{number:03}" for number in range(100)]
    # With no confirms to wait for, the messages reach the queue many at a time.
    publish(broker.connect().channel(), "live", *burst)
    listen_until(listener.connection, lambda: len(first + second) == len(burst))
    assert sorted(body for _, body in first + second) == burst


def test_a_queue_of_length_0_can_refuse(channel):
    declare(channel, "live", max_length=0, overflow="reject-publish")
    with pytest.raises(NackError):
        publish(channel, "live", "early")


def test_a_consumer_with_a_higher_priority_is_served_until_its_prefetch_is_full(channel):
    declare(channel, "jobs")
    channel.basic_qos(prefetch_count=2)
    low = consume(channel, "jobs")
    high = consume(channel, "jobs", arguments={"x-priority": 5})
    for count, text in enumerate("abc", start=1):
        publish(channel, "jobs", text)
        listen_until(channel.connection, lambda count=count: len(low + high) == count)
    assert [[body for _, body in each] for each in (high, low)] == [["a", "b"], ["c"]]


def test_a_stack_trace_fits_in_a_header(channel):
    declare(channel, "errors")
    headers = {"x-exception-stacktrace": "at com.example.Shop.pay(Shop.java:1)\n" * 3000}
    publish(channel, "errors", "a", headers=headers)
    assert channel.basic_get("errors")[1].headers == headers


def test_a_stream_consumer_can_filter(channel):
    declare(channel, "sales", queue_type="stream")
    for text, region in ("a", "east"), ("b", "west"), ("c", None), ("d", "east"):
        publish(channel, "sales", text, headers={"x-stream-filter-value": region} if region else None)
    channel.basic_qos(prefetch_count=10)
    arrived = consume(channel, "sales", arguments={"x-stream-offset": "first", "x-stream-filter": "east"})
    listen_until(channel.connection, lambda: len(arrived) >= 2)
    assert [body for _, body in arrived] == ["a", "d"]
