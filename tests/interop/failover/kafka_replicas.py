"""What Kafka's clients are told of the nodes, and `min.insync.replicas`."""

import signal
import socket
import struct

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from nodes import HOSTS, PORTS
from server import eventually


def settings(host):
    return {"bootstrap.servers": f"{host}:{PORTS['kafka']}", "log_level": 0}


def describe(host, topic):
    """The brokers' hosts, and those of partition 0's leader and in-sync replicas, and its number of replicas."""
    metadata = AdminClient(settings(host)).list_topics(topic, timeout=10)
    hosts = {number: broker.host for number, broker in metadata.brokers.items()}
    partition = metadata.topics[topic].partitions[0]
    in_sync = sorted(hosts[number] for number in partition.isrs)
    return sorted(hosts.values()), hosts[partition.leader], in_sync, len(partition.replicas)


def leader_epoch(host, topic):
    """librdkafka does not show it, so this sends Metadata version 7."""
    request = struct.pack(f">hhihih{len(topic)}s?", 3, 7, 0, 0, 1, len(topic), topic.encode(), False)
    with socket.create_connection((host, PORTS["kafka"])) as connection, connection.makefile("rb") as reader:
        connection.sendall(struct.pack(">i", len(request)) + request)
        response = reader.read(int.from_bytes(reader.read(4)))
    _internal, _count, _error, _index, _leader, epoch = struct.unpack_from(">?ihiii", response.split(topic.encode())[1])
    return epoch


def create(admin, name, replicas, config=None):
    try:
        admin.create_topics([NewTopic(name, 1, replicas, config=config or {})])[name].result()
    except KafkaException as error:
        return error.args[0].code()
    return None


def produce(host, topic, acks):
    codes = []
    producer = Producer(settings(host) | {"acks": acks, "retries": 0})
    producer.produce(topic, "x", on_delivery=lambda error, _: codes.append(error and error.code()))
    producer.flush()
    return codes[0]


def check(nodes):
    primary = nodes.wait_until_whole()
    standby, lost = (host for host in HOSTS if host != primary)
    admin = AdminClient(settings(standby))
    assert create(admin, "four", 4) == KafkaError.INVALID_REPLICATION_FACTOR
    assert create(admin, "four", 3, {"min.insync.replicas": "4"}) == KafkaError.INVALID_CONFIG
    for name, least in {"two": "2", "three": "3"}.items():
        assert create(admin, name, 3, {"min.insync.replicas": least}) is None
    eventually(lambda: describe(standby, "three") == (HOSTS, primary, HOSTS, 3))
    assert leader_epoch(standby, "three") == nodes.report(primary)["epoch"]
    assert produce(standby, "three", "all") is None
    consumer = Consumer(settings(standby) | {"group.id": "once"})
    consumer.commit(offsets=[TopicPartition("three", 0, 1)], asynchronous=False)
    consumer.close()
    assert [group.group_id for group in admin.list_consumer_groups().result().valid] == ["once"]

    # Until it is found to be unreachable, only its missing acknowledgement can hold back the answer.
    nodes.processes[lost].send_signal(signal.SIGSTOP)
    too_few = (KafkaError.NOT_ENOUGH_REPLICAS_AFTER_APPEND, KafkaError.NOT_ENOUGH_REPLICAS)
    assert produce(primary, "three", "all") in too_few
    nodes.stop(lost, signal.SIGKILL)
    left = sorted([primary, standby])
    eventually(lambda: describe(standby, "three") == (left, primary, left, 3))
    assert produce(standby, "three", "all") == KafkaError.NOT_ENOUGH_REPLICAS
    assert produce(standby, "three", "1") is None
    assert produce(standby, "two", "all") is None

    nodes.start(lost)
    nodes.wait_until_whole()
    eventually(lambda: describe(standby, "three") == (HOSTS, primary, HOSTS, 3))
    assert produce(standby, "three", "all") is None
