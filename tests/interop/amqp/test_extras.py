"""What Tolva adds to AMQP, by headers and arguments."""

import time

import pytest
from rig import PRECONDITION_FAILED, Consumer, arguments, bodies, declare, depth, drain, publish, refusal
from server import eventually

HOUR_MS = 3_600_000


@pytest.mark.parametrize(("kind", "named"), [("direct", {}), ("x-delayed-message", {"delayed_type": "direct"})])
def test_a_delayed_message_waits_and_holds_up_no_other(channel, jobs, kind, named):
    channel.exchange_declare("timed", kind, arguments=arguments(**named))
    channel.queue_bind(jobs, "timed", "key")
    started = time.monotonic()
    publish(channel, "key", "late", exchange="timed", headers=arguments(delay=HOUR_MS))
    publish(channel, "key", "now", exchange="timed")
    publish(channel, "key", "soon", exchange="timed", headers=arguments(delay=200))
    assert bodies(Consumer(channel, jobs).take(2)) == ["now", "soon"]
    assert time.monotonic() - started > 0.19


def test_messages_with_one_ordering_key_go_out_one_at_a_time(channel, jobs):
    for text in ("a1", "a2", "b1"):
        publish(channel, jobs, text, headers=arguments(ordering_key=text[0]))
    worker = Consumer(channel, jobs)
    first, other = worker.take(2)
    assert bodies([first, other]) == ["a1", "b1"]
    worker.ack(first)
    assert bodies(worker.take()) == ["a2"]


def test_a_duplicate_is_confirmed_and_dropped_within_the_window(channel, jobs):
    declare(channel, "forgetful", dedupe_window=100)
    once = arguments(dedupe_key="order 1")
    publish(channel, jobs, "first", "again", headers=once)
    eventually(lambda: publish(channel, "forgetful", "again", headers=once) or depth(channel, "forgetful") == 2)
    assert drain(channel, jobs) == ["first"]


def test_a_consumer_may_publish_what_it_was_given_again(channel, jobs):
    publish(channel, jobs, "first", headers=arguments(dedupe_key="order 1", tenant="mine"))
    _, properties, _ = channel.basic_get(jobs, auto_ack=True)
    assert properties.headers == {"x-tenant": "mine"}
    publish(channel, jobs, "retry", headers=properties.headers)
    assert drain(channel, jobs) == ["retry"]


def test_tenants_take_turns(channel, jobs):
    for tenant in "aaaabb":
        publish(channel, jobs, tenant, headers=arguments(tolva_tenant=tenant))
    assert sorted(drain(channel, jobs)[:4]) == list("aabb")


@pytest.mark.parametrize(("backoff", "waits_ms"), [(150, [150, 150]), ([50, 250], [50, 250])])
def test_a_requeued_message_backs_off(channel, backoff, waits_ms):
    declare(channel, "work", backoff=backoff)
    publish(channel, "work", "flaky")
    worker = Consumer(channel, "work")
    [job] = worker.take()
    for wait_ms in waits_ms:
        rejected_at = time.monotonic()
        worker.reject(job, requeue=True)
        [job] = worker.take()
        assert (time.monotonic() - rejected_at) * 1000 > wait_ms - 10


def test_an_unknown_argument_is_kept_and_need_not_be_repeated(broker, channel):
    declare(channel, "work", owner="billing")
    declare(channel, "work", owner="shipping")
    declare(channel, "work")
    assert broker.http("GET", "queues/work")["labels"]["amqp:unused:x-owner"] == "billing"
    channel.exchange_declare("events", arguments={"x-owner": "billing"})
    channel.basic_consume("work", print, arguments={"x-owner": "billing"})


@pytest.mark.parametrize(
    ("settings", "same", "other"),
    [
        ({"deadLetterExchange": {"name": "dlx"}}, {"dead_letter_exchange": "dlx"}, {"dead_letter_exchange": "other"}),
        ({"maxAgeMs": 5000}, {"message_ttl": 5000}, {"message_ttl": 6000}),
        ({"maxMessages": 5}, {"max_length": 5}, {"max_length": 6}),
        ({"maxBytes": 5000}, {"max_length_bytes": 5000}, {"max_length_bytes": 6000}),
        ({"maxPriority": 5}, {"max_priority": 5}, {"max_priority": 6}),
        ({"maxAttempts": 4}, {"delivery_limit": 3}, {"delivery_limit": 4}),
    ],
)
def test_a_queue_made_another_way_fits_the_arguments_for_its_settings(broker, channel, settings, same, other):
    broker.http("PUT", "queues/work", **settings)
    declare(channel, "work", **same)
    assert refusal(declare, channel, "work", **other) == PRECONDITION_FAILED
