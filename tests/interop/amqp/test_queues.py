"""Queues, their arguments and their consumers, through pika."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from pika.exceptions import ConnectionClosedByBroker, NackError, UnroutableError
from rig import (
    NOT_FOUND,
    RESOURCE_LOCKED,
    Consumer,
    arguments,
    bodies,
    declare,
    depth,
    drain,
    exists,
    listen_until,
    publish,
    refusal,
)
from server import eventually

# Queues that are created in a row go round the shards, so one of these is not on a given connection's.
ON_EVERY_SHARD = ("one", "other")


def dead_letters_to(queue):
    return {"dead_letter_exchange": "", "dead_letter_routing_key": queue}


def deaths(delivery):
    return [(death["queue"], death["reason"], death["count"]) for death in delivery.properties.headers["x-death"]]


def test_a_requeued_message_keeps_its_place_however_often(channel, jobs):
    publish(channel, jobs, "a", "b")
    for attempt in range(25):
        method, _, body = channel.basic_get(jobs)
        assert (body, method.redelivered, method.message_count) == (b"a", attempt > 0, 1)
        channel.basic_nack(method.delivery_tag)
    assert drain(channel, jobs) == ["a", "b"]


def test_a_retry_loop_of_ttl_and_dead_letters_is_counted_in_x_death(channel):
    declare(channel, "work", **dead_letters_to("wait"))
    declare(channel, "wait", message_ttl=100, **dead_letters_to("work"))
    channel.queue_bind("work", "amq.direct", "order")
    publish(channel, "order", "stubborn", exchange="amq.direct", headers={"own": 1}, message_id="1")
    worker = Consumer(channel, "work")
    [job] = worker.take()
    for count in (1, 2, 3):
        rejected_at = time.monotonic()
        worker.reject(job, requeue=False)
        [job] = worker.take()
        assert time.monotonic() - rejected_at > 0.09
        assert deaths(job) == [("wait", "expired", count), ("work", "rejected", count)]

    assert (job.method.exchange, job.method.routing_key, job.method.redelivered) == ("", "work", False)
    assert (job.body, job.properties.message_id) == (b"stubborn", "1")
    _, first = job.properties.headers.pop("x-death")
    assert (first["exchange"], first["routing-keys"], type(first["time"])) == ("amq.direct", ["order"], datetime)
    assert job.properties.headers == {
        "own": 1,
        **arguments(first_death_queue="work", first_death_reason="rejected", first_death_exchange="amq.direct"),
        **arguments(last_death_queue="wait", last_death_reason="expired", last_death_exchange=""),
    }


def test_a_message_expires_by_its_own_property(channel, jobs):
    declare(channel, "wait", **dead_letters_to(jobs))
    publish(channel, "wait", "brief", expiration="50")
    publish(channel, "wait", "lasting")
    [dead] = Consumer(channel, jobs).take()
    assert (dead.properties.expiration, dead.properties.headers["x-death"][0]["original-expiration"]) == (None, "50")
    assert drain(channel, "wait") == ["lasting"]


def test_a_message_past_the_delivery_limit_is_dead_lettered(channel, jobs):
    declare(channel, "work", queue_type="quorum", delivery_limit=2, **dead_letters_to(jobs))
    publish(channel, "work", "poison")
    worker = Consumer(channel, "work")
    for earlier in range(3):
        [job] = worker.take()
        assert (job.properties.headers or {}).get("x-delivery-count", 0) == earlier
        worker.reject(job, requeue=True)
    [dead] = Consumer(channel, jobs).take()
    assert (deaths(dead), worker.arrived) == ([("work", "delivery_limit", 1)], [])


def test_priorities_count_only_up_to_the_queues_maximum(channel, jobs):
    declare(channel, "ranked", max_priority=5)
    for queue in ("ranked", jobs):
        for priority in (None, 1, 5, 9, 3):
            publish(channel, queue, str(priority), priority=priority)
    assert drain(channel, "ranked") == ["5", "9", "3", "1", "None"]
    assert drain(channel, jobs) == ["None", "1", "5", "9", "3"]


def test_a_single_active_consumer_hands_over_when_it_goes(broker, channel):
    declare(channel, "work", single_active_consumer=True)
    active, standby = Consumer(broker.channel(), "work"), Consumer(broker.channel(), "work")
    publish(channel, "work", *"abcd")
    taken = active.take(4)
    assert bodies(taken) == list("abcd")
    active.ack(taken[0])
    active.channel.close()
    assert bodies(standby.take(3)) == list("bcd")


def test_a_consumer_gets_messages_only_while_those_of_higher_priority_are_at_their_prefetch(broker, channel, jobs):
    low = Consumer(broker.channel(), jobs)
    own = broker.channel()
    own.basic_qos(prefetch_count=3)
    high = Consumer(own, jobs, arguments=arguments(priority=5))
    publish(channel, jobs, *"abcde")
    taken = high.take(3)
    assert (bodies(taken), bodies(low.take(2))) == (list("abc"), list("de"))

    for delivery in taken:
        high.ack(delivery)
    own.queue_declare(jobs, passive=True)
    publish(channel, jobs, *"fg")
    assert bodies(high.take(2)) == list("fg")
    own.close()
    assert bodies(low.take(2)) == list("fg")


def test_a_get_finds_what_another_connection_has_just_given_back(broker, channel):
    other = broker.connect()
    for queue in ON_EVERY_SHARD:
        declare(channel, queue)
        publish(channel, queue, "m")
        for _ in range(100):
            for connection in (other, channel.connection):
                getter = connection.channel()
                waiting = (channel.connection if connection is other else other).channel()
                assert getter.basic_get(queue)[2] == b"m"
                assert waiting.basic_get(queue)[0] is None
                getter.close()
                assert waiting.basic_get(queue)[2] == b"m"
                waiting.close()


def test_a_blocked_publish_is_refused_once_it_can_never_fit(broker):
    for queue in ON_EVERY_SHARD:
        broker.http("PUT", f"queues/{queue}", maxBytes=1000, overflow="block")
    channel = broker.channel()
    for queue in ON_EVERY_SHARD:
        publish(channel, queue, "x" * 600)
        with ThreadPoolExecutor() as pool:
            blocked = pool.submit(publish, channel, queue, "x" * 600)
            eventually(lambda queue=queue: broker.http("GET", f"queues/{queue}")["stats"]["blockedProducers"])
            broker.http("PUT", f"queues/{queue}", maxBytes=300)
            with pytest.raises(NackError):
                blocked.result(timeout=10)


def test_the_standby_with_the_highest_priority_takes_over(broker, channel):
    declare(channel, "work", single_active_consumer=True)
    active, _, urgent = (Consumer(broker.channel(), "work", arguments=arguments(priority=it)) for it in (0, 1, 2))
    publish(channel, "work", "a")
    assert bodies(active.take()) == ["a"]
    active.channel.close()
    assert bodies(urgent.take()) == ["a"]


def test_an_operator_closes_the_connection_of_an_exclusive_consumer(broker, channel, jobs):
    stuck = Consumer(broker.channel(), jobs, exclusive=True, arguments=arguments(priority=3))
    publish(channel, jobs, "a")
    stuck.take()
    [listed] = broker.http("GET", f"queues/{jobs}/consumers")["consumers"]
    assert (listed["protocol"], listed["exclusive"], listed["priority"]) == ("amqp", True, 3)

    assert broker.http("POST", f"queues/{jobs}/disconnect", connection=listed["connection"])["disconnected"]
    with pytest.raises(ConnectionClosedByBroker, match="an operator has closed"):
        stuck.take()
    assert bodies(Consumer(channel, jobs).take()) == ["a"]


def test_a_stream_is_read_from_any_offset_and_keeps_what_is_acked(broker, channel):
    def reader(offset):
        own = broker.channel()
        own.basic_qos(prefetch_count=10)
        return Consumer(own, "log", arguments=arguments(stream_offset=offset))

    declare(channel, "log", queue_type="stream")
    publish(channel, "log", *"abc")
    earlier = reader("first")
    for delivery in earlier.take(3):
        earlier.ack(delivery)
    earlier.channel.close()

    readers = {0: reader("first"), 2: reader(2), 3: reader("next")}
    publish(channel, "log", "d")
    for start, it in readers.items():
        read = [(each.properties.headers["x-stream-offset"], each.body.decode()) for each in it.take(4 - start)]
        assert read == list(enumerate("abcd"))[start:]


def test_a_queue_expires_unless_it_has_a_consumer(channel):
    declare(channel, "used", expires=1000)
    Consumer(channel, "used")
    declare(channel, "unused", expires=1100)
    # A passive declare would count as a use, and a publish does not.
    with pytest.raises((UnroutableError, NackError)):
        eventually(lambda: publish(channel, "unused", "still there?", mandatory=True))
    eventually(lambda: not exists(channel.connection, "unused"))
    assert exists(channel.connection, "used")


def test_an_exclusive_queue_goes_with_its_connection(broker, channel):
    owner = broker.channel()
    owner.queue_declare("own", exclusive=True)
    assert refusal(depth, broker.channel(), "own") == RESOURCE_LOCKED
    owner.connection.close()
    eventually(lambda: not exists(channel.connection, "own"))


def test_an_auto_delete_queue_goes_with_its_last_consumer(channel):
    channel.queue_declare("shared", durable=True, auto_delete=True)
    for consumer in [Consumer(channel, "shared"), Consumer(channel, "shared")]:
        assert depth(channel, "shared") == 0
        channel.basic_cancel(consumer.tag)
    assert refusal(depth, channel, "shared") == NOT_FOUND


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_a_consumer_is_told_when_its_queue_is_deleted(broker, channel, kind):
    declare(channel, "doomed", queue_type=kind)
    consumer, cancelled = Consumer(channel, "doomed"), []
    channel.add_on_cancel_callback(lambda frame: cancelled.append(frame.method.consumer_tag))
    broker.channel().queue_delete("doomed")
    assert listen_until(channel.connection, lambda: cancelled) == [consumer.tag]
    assert channel.is_open


def test_a_requeue_that_overfills_a_queue_serves_a_waiting_consumer_before_it_drops(channel):
    declare(channel, "short", max_length=1)
    worker = Consumer(channel, "short")
    for body in "abc":
        publish(channel, "short", body)
        [last] = worker.take()
    assert depth(channel, "short") == 0
    channel.basic_nack(last.method.delivery_tag, multiple=True)
    assert bodies(worker.take(3)) == list("abc")


def test_a_policy_with_a_dead_letter_exchange_gets_what_expires(broker):
    settings = {"deadLetterExchange": {"name": "", "routingKey": "due"}}
    broker.http("PUT", "policies/delays", pattern="wait*", settings=settings)
    channel = broker.channel()
    declare(channel, "due")
    for _ in range(2):
        declare(channel, "waiting", message_ttl=1)
    publish(channel, "waiting", "task")
    assert bodies(Consumer(channel, "due").take()) == ["task"]
