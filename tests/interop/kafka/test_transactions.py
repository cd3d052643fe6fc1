"""Transactional producers, and what each kind of reader sees of them."""

import asyncio
from contextlib import closing

import kafka
import pytest
from aiokafka import AIOKafkaProducer
from confluent_kafka import KafkaError, TopicPartition
from rig import TOPIC, numbered, read_to_end, refusal, send, take, texts, values
from server import eventually

UNCOMMITTED = {"isolation.level": "read_uncommitted"}


def begun(broker, **settings):
    producer = broker.producer({"transactional.id": "transfer"} | settings)
    producer.init_transactions()
    producer.begin_transaction()
    return producer


def leased(broker):
    messages = broker.http("POST", f"topics/{TOPIC}/groups/native/lease", maxMessages=10, waitMs=0)["messages"]
    return [it["body"] for it in messages]


def test_only_an_uncommitted_reader_sees_an_open_transaction(broker):
    broker.create()
    broker.http("PUT", f"topics/{TOPIC}/groups/native")
    producer = begun(broker)
    send(producer, "aborted")
    send(broker.producer(), "plain")
    assert texts(read_to_end(broker, UNCOMMITTED)) == ["aborted", "plain"]
    assert (read_to_end(broker), leased(broker)) == ([], [])

    producer.abort_transaction()
    producer.begin_transaction()
    send(producer, "committed")
    producer.commit_transaction()
    assert texts(read_to_end(broker)) == leased(broker) == ["plain", "committed"]


def test_every_client_reads_past_an_abort(broker, client):
    broker.create()
    producer = begun(broker)
    for number, end in enumerate([producer.abort_transaction, producer.commit_transaction] * 2):
        send(producer, str(number))
        end()
        producer.begin_transaction()
    member = broker.member(client)
    assert values(member.take(2)) == ["1", "3"]
    send(producer, "aborted last")
    producer.abort_transaction()
    broker.produce(numbered([4]))
    eventually(lambda: member.values()[-1] == "4")


def test_an_open_transaction_commits_after_a_crash_with_its_offsets(broker):
    broker.create()
    consumer, producer = broker.reader(), begun(broker)
    send(producer, "before")
    producer.send_offsets_to_transaction([TopicPartition(TOPIC, 0, 7)], consumer.consumer_group_metadata())
    for _ in range(2):
        broker.crash_and_restart()
    assert broker.committed() == {}
    unstable = refusal(consumer.committed, [TopicPartition(TOPIC, 0)], 1)
    assert unstable.code() == KafkaError._TIMED_OUT
    send(producer, "after")
    producer.commit_transaction()
    assert (texts(read_to_end(broker)), broker.committed()) == (["before", "after"], {0: 7})


def test_an_abort_drops_the_offsets(broker):
    broker.create()
    consumer, producer = broker.reader(), begun(broker)
    producer.send_offsets_to_transaction([TopicPartition(TOPIC, 0, 7)], consumer.consumer_group_metadata())
    producer.abort_transaction()
    assert consumer.committed([TopicPartition(TOPIC, 0)])[0].offset < 0


def test_a_member_that_has_left_cannot_commit_offsets(broker):
    broker.produce(numbered([1]))
    member = broker.consumer({"enable.auto.commit": False})
    member.subscribe([TOPIC])
    take(member, 1)
    identity = member.consumer_group_metadata()
    member.unsubscribe()
    eventually(lambda: member.poll(0.05) or not broker.group().members)
    error = refusal(begun(broker).send_offsets_to_transaction, [TopicPartition(TOPIC, 0, 1)], identity)
    assert error.txn_requires_abort()


def test_a_successor_fences_off_a_producer(broker):
    broker.create()
    old = begun(broker)
    send(old, "old")
    new = begun(broker)
    send(new, "new")
    assert refusal(old.commit_transaction).code() == KafkaError._FENCED
    new.commit_transaction()
    assert texts(read_to_end(broker)) == ["new"]


def test_a_transaction_times_out(broker):
    broker.create()
    producer = begun(broker, **{"transaction.timeout.ms": 2000, "message.timeout.ms": 2000})
    send(producer, "slow")
    send(broker.producer(), "plain")
    assert texts(take(broker.reader(), 1)) == ["plain"]
    assert refusal(producer.commit_transaction).code() == KafkaError._FENCED


def test_a_timeout_over_the_limit_is_refused(broker):
    error = refusal(begun, broker, **{"transaction.timeout.ms": 900_001})
    assert error.code() == KafkaError.INVALID_TRANSACTION_TIMEOUT


def transact_with_kafka_python(address):
    with closing(kafka.KafkaProducer(bootstrap_servers=address, transactional_id="transfer")) as producer:
        producer.init_transactions()
        for value, end in (b"aborted", producer.abort_transaction), (b"committed", producer.commit_transaction):
            producer.begin_transaction()
            producer.send(TOPIC, value).get()
            end()


def transact_with_aiokafka(address):
    async def main():
        async with AIOKafkaProducer(bootstrap_servers=address, transactional_id="transfer") as producer:
            for value, end in (b"aborted", producer.abort_transaction), (b"committed", producer.commit_transaction):
                await producer.begin_transaction()
                await producer.send_and_wait(TOPIC, value)
                await end()

    asyncio.run(main())


@pytest.mark.parametrize("transact", [transact_with_kafka_python, transact_with_aiokafka])
def test_other_clients_commit_and_abort(broker, transact):
    broker.create()
    transact(broker.addresses["kafka"])
    assert texts(read_to_end(broker)) == ["committed"]
