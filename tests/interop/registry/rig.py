"""What the tests share."""

import json
from contextlib import closing
from urllib.request import Request, urlopen

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.serialization import MessageField, SerializationContext
from server import PATIENCE_SECS, Server, eventually

TOPIC, SUBJECT = "orders", "orders-value"
KEY, VALUE = SerializationContext(TOPIC, MessageField.KEY), SerializationContext(TOPIC, MessageField.VALUE)


class Broker(Server):
    def __init__(self, directory):
        super().__init__(directory, "kafka", "schema-registry")

    def client(self, settings=None, scheme="http"):
        """A new one, which has nothing in its cache."""
        return SchemaRegistryClient({"url": f"{scheme}://{self.addresses['schema-registry']}"} | (settings or {}))

    def create_checked_topic(self, *parts):
        labels = {f"kafka:confluent.{part}.schema.validation": "true" for part in parts}
        body = json.dumps({"retention": "limits", "labels": labels}).encode()
        urlopen(Request(f"http://{self.addresses['http']}/v1/topics/{TOPIC}", body, method="PUT")).close()

    def produce(self, value, key=None):
        """Returns the error, if there is one."""
        errors, producer = [], Producer({"bootstrap.servers": self.addresses["kafka"], "retries": 0})
        producer.produce(TOPIC, value, key, on_delivery=lambda error, _: errors.append(error))
        assert producer.flush(PATIENCE_SECS) == 0
        return errors[0]

    def round_trip(self, value):
        """Sends a value through a topic that checks it."""
        self.create_checked_topic("value")
        assert self.produce(value) is None
        settings = {"bootstrap.servers": self.addresses["kafka"], "group.id": "g", "fetch.wait.max.ms": 50}
        with closing(Consumer(settings)) as consumer:
            consumer.assign([TopicPartition(TOPIC, 0, 0)])
            return eventually(lambda: consumer.consume(1, 0.05))[0].value()


def error_code(action, *positional, **named):
    """The code with which the call must fail."""
    with pytest.raises(SchemaRegistryError) as caught:
        action(*positional, **named)
    return caught.value.error_code
