"""One interface to both brokers, so that a test's expected values are checked against RabbitMQ too."""

import base64
import json
import os
import subprocess
import sys
import uuid
from contextlib import suppress
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

import pika
from pika.exceptions import AMQPError
from server import Server, eventually

GUEST = "guest", "guest"


def segment(name):
    return quote(name, safe="")


class Broker:
    """Works in a virtual host of its own."""

    def __init__(self, amqp_port, api_port):
        self.amqp_port, self.api_port, self.connections = amqp_port, api_port, []
        self.vhost = f"test-{uuid.uuid4().hex[:8]}"

    def connect(self, login=GUEST, vhost=None):
        parameters = pika.ConnectionParameters(
            "127.0.0.1", self.amqp_port, vhost or self.vhost, pika.PlainCredentials(*login)
        )
        self.connections.append(pika.BlockingConnection(parameters))
        return self.connections[-1]

    def channel(self, *login, **options):
        channel = self.connect(*login, **options).channel()
        channel.confirm_delivery()
        return channel

    def request(self, method, path, fields=None, login=GUEST):
        """Gives the status and the JSON. `{}` in the path stands for the virtual host."""
        url = f"http://127.0.0.1:{self.api_port}/api/{path.replace('{}', self.vhost)}"
        secret = base64.b64encode(":".join(login).encode()).decode()
        headers = {"Authorization": f"Basic {secret}", "Content-Type": "application/json"}
        body = None if fields is None else json.dumps(fields).encode()
        try:
            reply = urlopen(Request(url, body, headers, method=method))
        except HTTPError as error:
            reply = error
        with reply:
            return reply.status, json.loads(reply.read() or "null")

    def api(self, method, path, fields=None):
        status, reply = self.request(method, path, fields)
        assert status < 300, reply
        return reply

    def rabbitmqadmin(self, *words):
        where = [f"--port={self.api_port}", "--host=127.0.0.1", f"--vhost={self.vhost}", "--format=raw_json"]
        command = [sys.executable, os.environ["RABBITMQADMIN"], *where, *words]
        return subprocess.check_output(command, env={"HOME": os.environ["TMPDIR"]}, text=True)

    def hang_up(self):
        for connection in self.connections:
            with suppress(AMQPError):
                connection.close()


def rabbitmq():
    return Broker(int(os.environ["RABBITMQ_PORT"]), int(os.environ["RABBITMQ_API_PORT"]))


class Tolva(Server):
    def __init__(self, directory):
        super().__init__(directory, "amqp", "rabbitmq-api")

    def broker(self):
        return Broker(*(int(self.addresses[name].split(":")[1]) for name in ("amqp", "rabbitmq-api")))


def declare(channel, queue, **named):
    arguments = {"x-" + name.replace("_", "-"): value for name, value in named.items()}
    channel.queue_declare(queue, durable=True, arguments=arguments)


def publish(channel, key, *texts, exchange="", **properties):
    for text in texts:
        channel.basic_publish(exchange, key, text, pika.BasicProperties(**properties))


def drain(channel, queue):
    """Takes all that is ready, and gives the bodies."""
    return [body.decode() for body in iter(lambda: channel.basic_get(queue, auto_ack=True)[2], None)]


def consume(channel, queue, **options):
    """Gives a list that each delivery's method and body are added to."""
    arrived = []
    channel.basic_consume(queue, lambda _, method, __, body: arrived.append((method, body.decode())), **options)
    return arrived


def listen_until(connection, probe):
    return eventually(lambda: connection.process_data_events() or probe())


def pick(record, *fields):
    return [record.get(field) for field in fields]
