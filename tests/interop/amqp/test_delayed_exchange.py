"""The exchange type x-delayed-message, as RabbitMQ's plugin has it."""

import pytest
from pika.exceptions import UnroutableError
from rig import Consumer, arguments, bodies, declare, depth, drain, publish
from server import eventually


def declare_exchange(channel, kind="direct"):
    channel.exchange_declare("timed", "x-delayed-message", durable=True, arguments=arguments(delayed_type=kind))


def publish_delayed(channel, key, *texts, delay_ms=1000, headers=None, **properties):
    publish(channel, key, *texts, exchange="timed", headers=arguments(delay=delay_ms) | (headers or {}), **properties)


@pytest.mark.parametrize("limit", [{"message_ttl": 1000}, {"max_length": 2}])
def test_a_waiting_consumer_gets_every_message_whatever_the_limits_of_its_queue(channel, limit):
    declare_exchange(channel)
    declare(channel, "jobs", **limit)
    channel.queue_bind("jobs", "timed", "key")
    consumer = Consumer(channel, "jobs")
    publish_delayed(channel, "key", *"12345", delay_ms=2000)
    assert bodies(consumer.take(5)) == list("12345")


def test_a_message_is_routed_by_the_bindings_that_there_are_when_it_is_due(broker, channel):
    declare_exchange(channel)
    for queue in ("early", "late", "copy"):
        declare(channel, queue)
    channel.queue_bind("early", "timed", "key")
    publish_delayed(channel, "key", "job", delay_ms=3000, headers={"BCC": ["blind"]})
    channel.queue_unbind("early", "timed", "key")
    channel.queue_bind("late", "timed", "key")
    channel.queue_bind("copy", "timed", "blind")

    broker.crash_and_restart()
    channel = broker.channel()
    for queue in ("late", "copy"):
        assert bodies(Consumer(channel, queue).take()) == ["job"]
    assert depth(channel, "early") == 0


def test_a_delivery_is_the_publish_with_its_delay_negated(channel, jobs):
    declare_exchange(channel)
    channel.queue_bind(jobs, "timed", "key")
    publish_delayed(channel, "key", "job", delay_ms="50", headers={"trace": 7}, message_id="m", expiration="60000")
    ((method, properties, body),) = Consumer(channel, jobs).take()
    assert (method.exchange, method.routing_key, method.redelivered, body) == ("timed", "key", False, b"job")
    assert (properties.message_id, properties.expiration) == ("m", "60000")
    assert properties.headers == {"trace": 7, "x-delay": -50}


def test_a_mandatory_message_with_no_route_comes_back_at_once(channel):
    declare_exchange(channel)
    with pytest.raises(UnroutableError):
        publish_delayed(channel, "nowhere", "job", mandatory=True)


def test_a_full_queue_gets_its_message_later_and_holds_up_no_other(channel):
    declare_exchange(channel, "fanout")
    declare(channel, "full", max_length=1, overflow="reject-publish")
    declare(channel, "free")
    for queue in ("full", "free"):
        channel.queue_bind(queue, "timed")
    publish(channel, "full", "first")
    publish_delayed(channel, "", "job", delay_ms=10)
    eventually(lambda: depth(channel, "free"))
    assert channel.basic_get("full", auto_ack=True)[2] == b"first"
    assert bodies(Consumer(channel, "full").take()) == ["job"]
    assert drain(channel, "free") == ["job"]


def test_a_message_held_for_a_full_queue_does_not_go_to_a_new_one_of_that_name(channel):
    declare_exchange(channel, "fanout")
    declare(channel, "full", max_length=1, overflow="reject-publish")
    declare(channel, "free")
    for queue in ("full", "free"):
        channel.queue_bind(queue, "timed")
    publish(channel, "full", "first")
    publish_delayed(channel, "", "old", delay_ms=10)
    eventually(lambda: depth(channel, "free"))
    channel.queue_delete("full")
    declare(channel, "full")
    channel.queue_bind("full", "timed")
    publish_delayed(channel, "", "new", delay_ms=4000)
    assert bodies(Consumer(channel, "full").take()) == ["new"]


def test_a_later_binding_takes_a_message_whose_user_may_publish_only_to_the_exchange(unstarted_broker):
    broker = unstarted_broker
    owner = broker.add_user("owner", "--publish", "*", "--consume", "*", "--admin", "*")
    sender = broker.add_user("sender", "--publish", "timed")
    broker.start()
    channel = broker.channel("owner", owner)
    declare_exchange(channel, "fanout")
    publish_delayed(broker.channel("sender", sender), "", "job", delay_ms=2000)
    declare(channel, "jobs")
    channel.queue_bind("jobs", "timed")
    assert bodies(Consumer(channel, "jobs").take()) == ["job"]
