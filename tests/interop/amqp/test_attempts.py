"""What the end of a consumer costs the messages that it had not settled."""

import socket

import pytest
from rig import PRECONDITION_FAILED, Consumer, bodies, declare, drain, listen_until, publish, refusal
from server import eventually

MESSAGES = [str(number) for number in range(200)]


@pytest.fixture
def prefetch(broker, channel):
    """Starts a consumer that is sent all that a queue with the default five attempts holds."""
    broker.http("PUT", "queues/jobs", leaseMs=30_000)
    publish(channel, "jobs", *MESSAGES)

    def start():
        eventually(lambda: stats(broker)["inFlight"] == 0)
        consumer = Consumer(broker.channel(), "jobs")
        return consumer.channel, consumer.take(stats(broker)["lag"] - stats(broker)["moving"])

    return start


def stats(broker):
    return broker.http("GET", "queues/jobs")["stats"]


@pytest.mark.parametrize("end", ["channel", "connection", "server"])
def test_a_clean_close_or_a_crash_of_the_server_uses_no_attempt(broker, prefetch, end):
    for restart in range(7):
        channel, deliveries = prefetch()
        assert bodies(deliveries) == MESSAGES
        assert {delivery.method.redelivered for delivery in deliveries} == {restart > 0}
        {"channel": channel.close, "connection": channel.connection.close, "server": broker.crash_and_restart}[end]()
    assert (stats(broker)["retries"], stats(broker)["deadLettered"]) == (0, 0)


def test_a_message_whose_consumers_close_cleanly_as_they_crash_becomes_a_dead_letter(broker, prefetch):
    for _ in range(20 + 5):
        channel, deliveries = prefetch()
        assert bodies(deliveries) == MESSAGES
        channel.connection.close()
    eventually(lambda: stats(broker)["visible"] == len(MESSAGES) - 1 and stats(broker)["moving"] == 0)
    assert [it["body"] for it in broker.http("GET", "queues/jobs/dead-letters")["messages"]] == ["0"]


def test_a_setting_given_with_a_dead_letter_exchange_is_kept(broker, channel):
    declare(channel, "jobs")
    config = broker.http("PUT", "queues/jobs", deadLetterExchange={"name": "dlx"}, deadLetterExpired=False)
    assert (config["deadLetterExpired"], config["deadLetterDropped"]) == (False, True)


def test_a_lost_connection_costs_only_the_oldest_delivery_an_attempt(broker, prefetch):
    for _ in range(5):
        channel, deliveries = prefetch()
        assert bodies(deliveries) == MESSAGES
        channel.connection._impl._transport._sock.shutdown(socket.SHUT_RDWR)
    eventually(lambda: stats(broker)["visible"] == len(MESSAGES) - 1)
    assert [it["body"] for it in broker.http("GET", "queues/jobs/dead-letters")["messages"]] == ["0"]


def test_a_dead_letter_exchange_that_is_set_later_gets_what_expires_or_is_dropped(broker, channel):
    declare(channel, "jobs", max_length=1)
    declare(channel, "dead")
    channel.exchange_declare("dlx", "fanout")
    channel.queue_bind("dead", "dlx")
    broker.http("PUT", "queues/jobs", deadLetterExchange={"name": "dlx"}, maxAgeMs=2000)
    publish(channel, "jobs", "dropped", "expired")
    letters = Consumer(channel, "dead").take(2)
    assert [it.properties.headers["x-first-death-reason"] for it in letters] == ["maxlen", "expired"]


@pytest.mark.parametrize("place", ["queue", "consumer"])
def test_a_consumer_that_does_not_ack_in_time_loses_its_channel(broker, channel, place):
    timeout = {"x-consumer-timeout": 200}
    channel.queue_declare("jobs", durable=True, arguments=timeout if place == "queue" else {})
    publish(channel, "jobs", "a", "b")
    slow = broker.channel()
    worker = Consumer(slow, "jobs", arguments=timeout if place == "consumer" else {})
    worker.ack(worker.take(2)[0])
    assert refusal(listen_until, slow.connection, lambda: False) == PRECONDITION_FAILED
    assert eventually(lambda: drain(channel, "jobs")) == ["b"]


def test_a_dead_letter_is_in_its_queue_after_a_round_trip(channel):
    declare(channel, "dead")
    declare(channel, "jobs", dead_letter_exchange="", dead_letter_routing_key="dead")
    for text in map(str, range(50)):
        publish(channel, "jobs", text)
        channel.basic_reject(channel.basic_get("jobs")[0].delivery_tag, requeue=False)
        assert drain(channel, "dead") == [text]
