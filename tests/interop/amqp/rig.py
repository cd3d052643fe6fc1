"""What the tests of every client share."""

import json
from collections import namedtuple
from contextlib import suppress
from urllib.parse import quote
from urllib.request import Request, urlopen

import boto3
import pika
import pytest
from botocore.config import Config
from pika.exceptions import AMQPError, ChannelClosedByBroker
from server import Server, eventually

ACCESS_REFUSED, NOT_FOUND, RESOURCE_LOCKED, PRECONDITION_FAILED = 403, 404, 405, 406

Delivery = namedtuple("Delivery", "method properties body")


class Broker(Server):
    def __init__(self, directory):
        super().__init__(directory, "amqp", "sqs", "rabbitmq-api")
        self.connections = []

    def url(self, user="guest", secret="guest", vhost="/"):
        return f"amqp://{user}:{quote(secret, safe='')}@{self.addresses['amqp']}/{quote(vhost, safe='')}"

    def connect(self, *login, vhost="/", **options):
        """A pika connection, which is closed when the test ends."""
        parameters = pika.URLParameters(self.url(*login, vhost=vhost))
        for name, value in options.items():
            setattr(parameters, name, value)
        self.connections.append(pika.BlockingConnection(parameters))
        return self.connections[-1]

    def channel(self, *login, **options):
        """A channel in confirm mode on a new connection: when a publish returns, the message is in its queues."""
        channel = self.connect(*login, **options).channel()
        channel.confirm_delivery()
        return channel

    def http(self, method, path, **fields):
        body = json.dumps(fields).encode() if fields else None
        with urlopen(Request(f"http://{self.addresses['http']}/v1/{path}", body, method=method)) as reply:
            return json.load(reply)

    def sqs(self):
        # With retries, an error from the server could pass unseen.
        config = Config(region_name="us-east-1", retries={"total_max_attempts": 1})
        keys = {"aws_access_key_id": "any", "aws_secret_access_key": "any"}
        return boto3.client("sqs", endpoint_url=f"http://{self.addresses['sqs']}", config=config, **keys)

    def stop(self):
        self.kill()
        for connection in self.connections:
            with suppress(AMQPError):
                connection.close()


class Consumer:
    """Keeps what is delivered to it until a test takes it."""

    def __init__(self, channel, queue, **options):
        self.channel, self.arrived = channel, []
        self.tag = channel.basic_consume(queue, lambda _, *parts: self.arrived.append(Delivery(*parts)), **options)

    def take(self, count=1):
        listen_until(self.channel.connection, lambda: len(self.arrived) >= count)
        taken, self.arrived = self.arrived[:count], self.arrived[count:]
        return taken

    def ack(self, delivery):
        self.channel.basic_ack(delivery.method.delivery_tag)

    def reject(self, delivery, *, requeue):
        self.channel.basic_reject(delivery.method.delivery_tag, requeue)


def listen_until(connection, probe):
    """Lets pika read, run its callbacks and send its heartbeats until `probe` gives a true value."""
    return eventually(lambda: connection.process_data_events() or probe())


def arguments(**named):
    """`message_ttl=1` gives `{"x-message-ttl": 1}`."""
    return {"x-" + name.replace("_", "-"): value for name, value in named.items()}


def declare(channel, queue, **named):
    channel.queue_declare(queue, durable=True, arguments=arguments(**named))


def subscribe(channel, exchange, *keys, **options):
    """Binds a new exclusive queue, and returns the name that the server gave it."""
    queue = channel.queue_declare("", exclusive=True).method.queue
    for key in keys or [""]:
        channel.queue_bind(queue, exchange, key, **options)
    return queue


def publish(channel, key, *texts, exchange="", mandatory=False, **properties):
    for text in texts:
        channel.basic_publish(exchange, key, text, pika.BasicProperties(**properties), mandatory)


def bodies(deliveries):
    return [delivery.body.decode() for delivery in deliveries]


def drain(channel, queue):
    """Takes all that is ready, and gives the bodies."""
    deliveries = iter(lambda: Delivery(*channel.basic_get(queue, auto_ack=True)), (None, None, None))
    return bodies(deliveries)


def depth(channel, queue):
    return channel.queue_declare(queue, passive=True).method.message_count


def refusal(action, *positional, **named):
    """The reply code with which the call must close its channel."""
    with pytest.raises(ChannelClosedByBroker) as caught:
        action(*positional, **named)
    return caught.value.reply_code


def exists(connection, queue):
    try:
        with connection.channel() as channel:
            depth(channel, queue)
    except ChannelClosedByBroker as error:
        assert error.reply_code in (NOT_FOUND, RESOURCE_LOCKED)
        return error.reply_code != NOT_FOUND
    return True
