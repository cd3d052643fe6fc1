"""Committed offsets, which are only stored positions, and searches by time."""

import os
import subprocess
import time

import pytest
from clients import CLIENTS, Record
from confluent_kafka import KafkaError, TopicPartition
from rig import GROUP, TOPIC, next_error, numbered, result, send, take, texts, values

STRICT = {"auto.offset.reset": "error"}


def commit(broker, offset):
    broker.consumer().commit(offsets=[TopicPartition(TOPIC, 0, offset)], asynchronous=False)


def test_a_consumer_starts_where_an_operator_has_put_its_group(broker):
    broker.create()
    broker.produce(numbered(range(10)))
    group = f"topics/{TOPIC}/groups/kafka:{GROUP}"
    broker.http("PUT", group, start="latest")
    assert broker.committed() == {0: 10}
    broker.http("POST", f"{group}/seek", to={"offset": 7})
    consumer = broker.consumer(STRICT)
    consumer.subscribe([TOPIC])
    assert [message.offset() for message in take(consumer, 3)] == [7, 8, 9]


def test_the_first_commit_keeps_an_operators_offsets_in_the_other_partitions(broker):
    broker.create(partitions=2)
    producer = broker.producer()
    for partition in 0, 1, 1, 1:
        send(producer, b"old", partition=partition)
    broker.http("PUT", f"topics/{TOPIC}/groups/kafka:{GROUP}", start="latest")
    for partition in 0, 1:
        send(producer, b"new", partition=partition)
    commit(broker, 2)
    assert broker.committed() == {0: 2, 1: 3}
    broker.crash_and_restart()
    assert broker.committed() == {0: 2, 1: 3}


def test_a_commit_deletes_nothing_and_retains_nothing(broker):
    broker.http("PUT", f"topics/{TOPIC}", retention="acked")
    broker.produce(numbered(range(100)))
    commit(broker, 100)
    assert len(take(broker.reader(group="other"), 100)) == 100

    commit(broker, 40)
    assert broker.lag() == 60
    workers = f"topics/{TOPIC}/groups/workers"
    broker.http("PUT", workers, order="none")
    leased = broker.http("POST", f"{workers}/lease", maxMessages=100)["messages"]
    broker.http("POST", f"{workers}/ack", receipts=[message["receipt"] for message in leased])
    assert broker.http("GET", f"topics/{TOPIC}")["stats"]["messages"] == 0
    assert (broker.committed(), broker.lag()) == ({0: 40}, 0)


@pytest.mark.parametrize("settings", [{"retention": "limits"}, {"retention": "acked"}, {"durability": "write"}])
def test_a_commit_outside_the_log_reads_back_and_a_fetch_from_it_is_out_of_range(broker, settings):
    broker.http("PUT", f"topics/{TOPIC}", **settings)
    broker.produce(numbered(range(10)))
    commit(broker, 2)
    result(broker.admin.delete_records([TopicPartition(TOPIC, 0, 7)]))
    for offset in (2, 2**40):
        assert broker.committed() == {0: offset}
        assert next_error(broker.reader(offset, STRICT)).code() == KafkaError._AUTO_OFFSET_RESET
        commit(broker, 2**40)


@pytest.mark.parametrize(("offset", "expected"), [(-2, ["0", "1", "2"]), (1000, ["0", "1", "2"]), (2, ["2"])])
def test_kafkajs_goes_on_from_any_commit(broker, offset, expected):
    broker.produce(numbered(range(3)))
    kafkajs = CLIENTS["kafkajs"]
    subprocess.run(kafkajs.command("commit", broker.options(group=GROUP, offset=offset)), check=True)
    assert values(broker.member(kafkajs).take(len(expected))) == expected


def test_a_group_of_offsets_hands_out_nothing(broker):
    broker.produce(numbered([0]))
    commit(broker, 0)
    with pytest.raises(OSError, match="400"):
        broker.http("POST", f"topics/{TOPIC}/groups/kafka:{GROUP}/lease", maxMessages=1)


def test_a_consumer_crosses_the_offsets_that_a_restore_skips(broker, client):
    def tolva(*words):
        subprocess.run([os.environ["TOLVA"], *words], cwd=broker.directory, env={}, check=True)

    broker.produce(numbered(range(3)))
    commit(broker, 2)
    tolva("backup", "backup", "--url", f"http://{broker.addresses['http']}")
    broker.kill()
    tolva("restore", "backup", "--data-dir", "restored")
    broker.flags["data-dir"] = "restored"
    broker.start()

    member = broker.member(client)
    assert values(member.take(1)) == ["2"]
    # This reader had got further than the backup has.
    reader = broker.reader(500, STRICT)
    assert reader.consume(1, 0.5) == []
    broker.produce(numbered([3]))
    assert (values(member.take(2)), texts(take(reader, 1))) == (["2", "3"], ["3"])


@pytest.mark.parametrize("ahead_ms", [500, 86_400_000, -86_400_000])
def test_a_search_by_time_goes_by_the_timestamps_that_producers_gave(broker, ahead_ms):
    first_ms = int(time.time() * 1000) + ahead_ms
    times = [first_ms + 10 * offset for offset in range(40)]
    times[20], times[30] = times[30], times[20]
    broker.produce([Record("key", "value", (), time_ms) for time_ms in times])
    consumer = broker.consumer()

    def offset_at(time_ms):
        return consumer.offsets_for_times([TopicPartition(TOPIC, 0, time_ms)])[0].offset

    assert [offset_at(times[offset]) for offset in (0, 10, 25, 35)] == [0, 10, 20, 35]
    assert offset_at(times[-1] + 1) < 0
