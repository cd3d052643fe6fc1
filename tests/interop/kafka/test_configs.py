"""Topic configs: how they read back, and what they change."""

import time

import pytest
from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME, KafkaError
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ConfigSource
from rig import TOPIC, numbered, read_to_end, refusal, result, send, values
from server import eventually

COMPACTED = {"cleanup.policy": "compact", "segment.ms": "100"}


def described(broker):
    return result(broker.admin.describe_configs([ConfigResource("topic", TOPIC)]))


def dynamic(broker):
    return {
        name: it.value for name, it in described(broker).items() if it.source == ConfigSource.DYNAMIC_TOPIC_CONFIG.value
    }


def alter(broker, name, value, operation=AlterConfigOpType.SET):
    entry = ConfigEntry(name, value, incremental_operation=operation)
    result(broker.admin.incremental_alter_configs([ConfigResource("topic", TOPIC, incremental_configs=[entry])]))


def settings(broker, *names):
    topic = broker.http("GET", f"topics/{TOPIC}")
    return [topic[name] for name in names]


def test_every_config_can_be_set_to_its_default_and_is_then_dynamic(broker):
    broker.create()
    assert dynamic(broker) == {}
    defaults = {name: entry.value for name, entry in described(broker).items()}
    assert len(defaults) == 40
    result(broker.admin.delete_topics([TOPIC]))
    broker.create(config=defaults)
    broker.crash_and_restart()
    assert dynamic(broker) == defaults


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("cleanup.policy", "shred"),
        ("compression.type", "zip"),
        ("min.cleanable.dirty.ratio", "1.5"),
        ("preallocate", "maybe"),
        ("retention.mss", "1"),
        ("segment.bytes", "1GB"),
    ],
)
def test_a_bad_config_is_refused_by_name(broker, name, value):
    error = refusal(broker.create, config={name: value})
    assert (error.code(), name in error.str()) == (KafkaError.INVALID_CONFIG, True)


def test_limits_hold_only_while_the_policy_has_delete(broker):
    broker.create(config={"cleanup.policy": "compact", "retention.ms": "60000"})
    assert settings(broker, "retention", "maxAgeMs") == ["compacted", None]
    alter(broker, "cleanup.policy", "delete", AlterConfigOpType.APPEND)
    assert settings(broker, "retention", "maxAgeMs") == ["compacted", 60_000]
    alter(broker, "cleanup.policy", "compact", AlterConfigOpType.SUBTRACT)
    assert settings(broker, "retention", "maxAgeMs") == ["limits", 60_000]
    broker.http("PUT", f"topics/{TOPIC}", maxAgeMs=5000)
    assert dynamic(broker) == {"cleanup.policy": "delete", "retention.ms": "5000"}


@pytest.mark.parametrize("codec", [None, "gzip"])
def test_every_client_reads_a_compacted_topic(broker, client, codec):
    broker.create(config=COMPACTED)
    options = {"codec": codec} if codec else {}
    broker.produce(numbered(range(10), "old ") + numbered(range(0, 10, 2), "new "), **options)
    eventually(lambda: broker.http("GET", f"topics/{TOPIC}")["stats"]["messages"] == 10)
    assert values(broker.member(client).take(10)) == values(
        numbered(range(1, 10, 2), "old ") + numbered(range(0, 10, 2), "new ")
    )


def test_a_reader_from_before_the_compacted_start_is_not_reset(broker):
    broker.create(config=COMPACTED | {"delete.retention.ms": "100"})
    producer = broker.producer()
    for key, value in ("a", "1"), ("b", "1"), ("b", "2"), ("a", None):
        send(producer, value, key)
    eventually(lambda: [(it.offset(), it.value()) for it in read_to_end(broker)] == [(2, b"2")])
    assert send(producer, "no key").code() == KafkaError.INVALID_RECORD


@pytest.mark.parametrize("codec", ["none", "lz4"])
def test_log_append_time_replaces_the_producers_timestamp(broker, codec):
    broker.create(config={"message.timestamp.type": "LogAppendTime"})
    before = int(time.time() * 1000)
    sent = send(broker.producer({"compression.type": codec}), "a" * 1000, timestamp=5)
    [read] = read_to_end(broker)
    assert read.timestamp() == sent.timestamp()
    assert read.timestamp()[0] == TIMESTAMP_LOG_APPEND_TIME and read.timestamp()[1] >= before - 1000


def test_a_topic_limits_sizes_and_timestamps(broker):
    broker.create(config={"max.message.bytes": "1000", "message.timestamp.before.max.ms": "60000"})
    producer = broker.producer()
    assert send(producer, "a" * 1000).code() == KafkaError.MSG_SIZE_TOO_LARGE
    assert send(producer, "a", timestamp=5).code() == KafkaError.INVALID_TIMESTAMP
    assert send(producer, "a" * 900).offset() == 0


def test_a_record_may_be_larger_than_retention_bytes(broker):
    broker.create(config={"retention.bytes": "10000"})
    send(broker.producer(), "a" * 50_000)
    assert [len(it.value()) for it in read_to_end(broker)] == [50_000]


def test_topics_get_the_default_count_of_partitions(unstarted_broker):
    broker = unstarted_broker
    broker.flags["kafka-partitions"] = 3
    broker.start()
    broker.produce(numbered([1]))
    assert settings(broker, "partitions") == [3]
