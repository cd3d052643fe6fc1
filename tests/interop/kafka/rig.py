"""What the tests share. Where the client does not matter, it is confluent-kafka."""

import json
import re
import subprocess
import threading
from contextlib import ExitStack, closing
from functools import cached_property
from urllib.request import Request, urlopen

import pytest
from clients import CLIENTS, Record, librdkafka_settings
from confluent_kafka import (
    Consumer,
    ConsumerGroupState,
    ConsumerGroupTopicPartitions,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic
from server import Server, eventually

TOPIC, GROUP = "orders", "billing"


class Broker(Server):
    def __init__(self, directory):
        super().__init__(directory, "kafka")
        self.cleanups = ExitStack()

    def options(self, **options):
        return {"address": self.addresses["kafka"], "topic": TOPIC} | options

    def produce(self, records, client=CLIENTS["confluent"], **options):
        client.produce(self.options(**options), records)

    def member(self, client, **options):
        """A process that consumes in the group, and is killed when the test ends."""
        member = Member(client, self.options(group=GROUP, start="earliest", **options))
        self.cleanups.callback(member.kill)
        return member

    def producer(self, settings=None, **options):
        return Producer(librdkafka_settings(self.options(**options)) | (settings or {}))

    def consumer(self, settings=None, **options):
        """One in this process, which is closed when the test ends."""
        options = self.options(**{"group": GROUP, "start": "earliest"} | options)
        # Closing waits for the fetch that is under way.
        settings = librdkafka_settings(options) | {"fetch.wait.max.ms": 50} | (settings or {})
        return self.cleanups.enter_context(closing(Consumer(settings)))

    def reader(self, offset=0, settings=None, **options):
        """A consumer of partition 0, which joins no group and commits nothing by itself."""
        consumer = self.consumer({"enable.auto.commit": False, "check.crcs": True} | (settings or {}), **options)
        consumer.assign([TopicPartition(TOPIC, 0, offset)])
        return consumer

    @cached_property
    def admin(self):
        return AdminClient(librdkafka_settings(self.options()))

    def create(self, partitions=1, **fields):
        result(self.admin.create_topics([NewTopic(TOPIC, partitions, **fields)]))

    def group(self):
        return result(self.admin.describe_consumer_groups([GROUP]))

    def is_stable_with(self, members):
        group = self.group()
        return group.state == ConsumerGroupState.STABLE and len(group.members) == members

    def committed(self):
        offsets = result(self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(GROUP)]))
        return {it.partition: it.offset for it in offsets.topic_partitions}

    def http(self, method, path, **fields):
        body = json.dumps(fields).encode() if fields else None
        with urlopen(Request(f"http://{self.addresses['http']}/v1/{path}", body, method=method)) as reply:
            return json.load(reply)

    def stored(self):
        return sum(it["end"] for it in self.http("GET", f"topics/{TOPIC}/offsets")["partitions"])

    def lag(self):
        with urlopen(f"http://{self.addresses['http']}/metrics") as reply:
            metrics = reply.read().decode()
        found = re.search(rf'\ntolva_group_lag_messages{{.*group="kafka:{GROUP}".* (\S+)', metrics)
        return found and float(found[1])

    def kill(self):
        # An admin client that outlives its server can wait for ever for a group's coordinator.
        vars(self).pop("admin", None)
        super().kill()

    def stop(self):
        try:
            self.cleanups.close()
        finally:
            self.kill()


class Member:
    def __init__(self, client, options):
        self.process, self.records = subprocess.Popen(client.member(options), stdout=subprocess.PIPE), []

        def collect():
            with self.process.stdout as lines:
                for line in lines:
                    self.records.append(client.parse(line))

        threading.Thread(target=collect, daemon=True).start()

    def values(self):
        assert self.process.poll() in (None, -9), "the member has ended by itself"
        return [record.value for record in self.records]

    def take(self, count):
        eventually(lambda: len(self.values()) >= count)
        return self.records

    def kill(self):
        self.process.kill()
        self.process.wait()


def numbered(numbers, prefix=""):
    return [Record(f"key-{number}", f"{prefix}{number}") for number in numbers]


def values(records):
    return [record.value for record in records]


def take(consumer, count):
    messages = []
    eventually(lambda: messages.extend(consumer.consume(count - len(messages), 0.05)) or len(messages) == count)
    assert not any(message.error() for message in messages), [message.error() for message in messages]
    return messages


def send(producer, value, key=None, **fields):
    """Returns the stored message, or else the error."""
    outcomes = []
    producer.produce(TOPIC, value, key, on_delivery=lambda *outcome: outcomes.append(outcome), **fields)
    producer.flush()
    return outcomes[0][0] or outcomes[0][1]


def read_to_end(broker, settings=None, offset=0):
    reader = broker.reader(offset, {"enable.partition.eof": True, "auto.offset.reset": "error"} | (settings or {}))
    messages = []
    while not (message := eventually(lambda: reader.consume(1, 0.05))[0]).error():
        messages.append(message)
    assert message.error().name() == "_PARTITION_EOF", message.error()
    return messages


def texts(messages):
    return [message.value().decode() for message in messages]


def next_error(consumer):
    """The error that must be the next thing that the consumer gives."""
    return eventually(lambda: consumer.consume(1, 0.05))[0].error()


def result(futures):
    """The outcome of an admin call that names one thing."""
    (future,) = futures.values()
    return future.result()


def refusal(action, *positional, **named):
    """The error with which the call must fail."""
    with pytest.raises(KafkaException) as caught:
        action(*positional, **named)
    return caught.value.args[0]
