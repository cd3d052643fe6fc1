"""The admin calls."""

import subprocess
from contextlib import closing

import kafka
from clients import CLIENTS
from confluent_kafka import (
    ConsumerGroupState,
    ConsumerGroupTopicPartitions,
    KafkaError,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions, NewTopic
from rig import GROUP, TOPIC, numbered, refusal, result, take, texts


def configs(broker):
    described = result(broker.admin.describe_configs([ConfigResource("topic", TOPIC)]))
    return {name: entry.value for name, entry in described.items()}


def alter(broker, name, value):
    entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
    result(broker.admin.incremental_alter_configs([ConfigResource("topic", TOPIC, incremental_configs=[entry])]))


def test_a_topic_is_created_grown_and_deleted(broker):
    def grow(count):
        result(broker.admin.create_partitions([NewPartitions(TOPIC, count)]))

    def describe():
        return result(broker.admin.describe_topics(TopicCollection([TOPIC])))

    result(broker.admin.create_topics([NewTopic(TOPIC, 2)], validate_only=True))
    assert broker.admin.list_topics().topics == {}
    broker.create(partitions=2)
    assert refusal(broker.create).code() == KafkaError.TOPIC_ALREADY_EXISTS
    grow(3)
    assert refusal(grow, 2).code() == KafkaError.INVALID_PARTITIONS
    assert [partition.id for partition in describe().partitions] == [0, 1, 2]

    result(broker.admin.delete_topics([TOPIC]))
    assert refusal(describe).code() == KafkaError.UNKNOWN_TOPIC_OR_PART
    assert refusal(result, broker.admin.delete_topics([TOPIC])).code() == KafkaError.UNKNOWN_TOPIC_OR_PART


def test_producing_creates_a_stream_of_one_partition(broker):
    broker.produce(numbered([1]))
    topic = broker.http("GET", f"topics/{TOPIC}")
    assert (topic["partitions"], topic["retention"]) == (1, "limits")


def test_creating_by_producing_can_be_turned_off(unstarted_broker):
    broker = unstarted_broker
    broker.flags["kafka-auto-create"] = "false"
    broker.start()
    assert broker.admin.list_topics(TOPIC).topics[TOPIC].error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART
    broker.create()
    broker.produce(numbered([1]))


def test_retention_configs_are_the_topics_limits(broker):
    broker.create(config={"retention.ms": "60000"})
    assert configs(broker).items() >= {"retention.ms": "60000", "retention.bytes": "-1"}.items()
    alter(broker, "retention.bytes", "1000000")
    topic = broker.http("GET", f"topics/{TOPIC}")
    assert (topic["maxAgeMs"], topic["maxBytes"]) == (60_000, 1_000_000)
    alter(broker, "retention.ms", "-1")
    assert configs(broker).items() >= {"retention.ms": "-1", "retention.bytes": "1000000"}.items()


def test_deleted_records_stay_deleted(broker):
    def delete_before(offset):
        return result(broker.admin.delete_records([TopicPartition(TOPIC, 0, offset)])).low_watermark

    broker.produce(numbered(range(10)))
    assert delete_before(4) == 4
    assert refusal(delete_before, 11).code() == KafkaError.OFFSET_OUT_OF_RANGE
    broker.crash_and_restart()
    assert broker.consumer().get_watermark_offsets(TopicPartition(TOPIC, 0)) == (4, 10)


def test_a_group_is_listed_described_rewound_and_deleted(broker):
    def listed():
        return [group.group_id for group in broker.admin.list_consumer_groups().result().valid]

    def delete():
        result(broker.admin.delete_consumer_groups([GROUP]))

    def rewind(offset):
        request = ConsumerGroupTopicPartitions(GROUP, [TopicPartition(TOPIC, 0, offset)])
        return result(broker.admin.alter_consumer_group_offsets([request])).topic_partitions[0].error

    broker.produce(numbered(range(10)))
    consumer = broker.consumer({"client.id": "till"})
    consumer.subscribe([TOPIC])
    take(consumer, 10)
    group = broker.group()
    (member,) = group.members
    assert (listed(), group.state, group.partition_assignor) == ([GROUP], ConsumerGroupState.STABLE, "range")
    assert (member.client_id, member.assignment.topic_partitions) == ("till", [TopicPartition(TOPIC, 0)])
    assert refusal(delete).code() == KafkaError.NON_EMPTY_GROUP
    assert rewind(0).code() == KafkaError.UNKNOWN_MEMBER_ID

    consumer.close()
    broker.crash_and_restart()
    assert (listed(), broker.group().state, broker.committed()) == ([GROUP], ConsumerGroupState.EMPTY, {0: 10})
    assert rewind(8) is None
    consumer = broker.consumer()
    consumer.subscribe([TOPIC])
    assert texts(take(consumer, 2)) == ["8", "9"]
    consumer.close()

    delete()
    assert (listed(), broker.committed(), broker.lag()) == ([], {}, None)
    assert refusal(delete).code() == KafkaError.GROUP_ID_NOT_FOUND


def test_the_admin_client_of_kafka_python(broker):
    partition, resource = kafka.TopicPartition(TOPIC, 0), kafka.admin.ConfigResource
    with closing(kafka.KafkaAdminClient(bootstrap_servers=broker.addresses["kafka"])) as admin:
        admin.create_topics([TOPIC])
        broker.produce(numbered(range(10)))
        admin.create_partitions({TOPIC: 2})
        assert len(admin.describe_topics([TOPIC])[0]["partitions"]) == 2
        admin.alter_configs([resource("TOPIC", TOPIC, {"retention.ms": "60000"})])
        assert admin.describe_configs([resource("TOPIC", TOPIC)])["topic"][TOPIC]["retention.ms"]["value"] == "60000"
        assert admin.delete_records({partition: 4})[partition]["low_watermark"] == 4

        admin.alter_group_offsets(GROUP, {partition: kafka.OffsetAndMetadata(7, "", -1)})
        assert admin.list_group_offsets(GROUP)[GROUP][partition].offset == 7
        assert [group["group_id"] for group in admin.list_groups()] == [GROUP]
        assert admin.describe_groups([GROUP])[GROUP]["group_state"] == "Empty"
        assert admin.delete_groups([GROUP]) == {GROUP: "OK"}
        admin.delete_topics([TOPIC])
        assert admin.list_topics() == []


def test_the_admin_client_of_kafkajs(broker):
    subprocess.run(CLIENTS["kafkajs"].command("manage", broker.options(group=GROUP)), check=True)
