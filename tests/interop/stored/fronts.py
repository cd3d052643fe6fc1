"""The ways to reach a server. Fixtures name the methods of `Fronts`, so those keep their names and arguments."""

import json
import os
import re
import subprocess
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import kafka_wire
import pika
from comparing import abridged
from server import PATIENCE_SECS

PROTOCOLS = "amqp", "kafka", "sqs", "schema-registry"

UUID = re.compile(r"(\w{8})-(\w{4})-8(\w{3})-(\w{4})-(\w{12})")


def plain_id(uuid):
    """Fixtures have a message's id in its usual form, and not as the UUID that SQS gives."""
    upper, lower = int("".join(uuid.groups()[:3]), 16), int("".join(uuid.groups()[3:]), 16)
    place, offset = divmod(upper << 62 | lower % (1 << 62), 1 << 59)
    return f"{place >> 10:x}-{place % 1024}-{offset}"


def tolva(directory, *arguments):
    command = [os.environ["TOLVA"], *arguments]
    return subprocess.check_output(command, cwd=directory, env={}, text=True, stderr=subprocess.STDOUT)


def fetch(request):
    try:
        reply = urlopen(request, timeout=PATIENCE_SECS)
    except HTTPError as refusal:
        reply = refusal
    with reply:
        return json.load(reply)


class Fronts:
    def __init__(self, addresses):
        self.addresses, self.channels = addresses, {}

    def ask(self, method, *arguments):
        return abridged(getattr(self, method)(*arguments))

    def http(self, method, path, fields=None):
        body = json.dumps(fields).encode() if fields else None
        return fetch(Request(f"http://{self.addresses['http']}/v1/{path}", body, method=method))

    def registry(self, method, path, fields=None):
        body = json.dumps(fields).encode() if fields else None
        return fetch(Request(f"http://{self.addresses['schema-registry']}/{path}", body, method=method))

    def sqs(self, action, fields):
        headers = {"Content-Type": "application/x-amz-json-1.0", "X-Amz-Target": f"AmazonSQS.{action}"}
        reply = fetch(Request(f"http://{self.addresses['sqs']}/", json.dumps(fields).encode(), headers))
        return json.loads(UUID.sub(plain_id, json.dumps(reply)))

    def kafka(self, call, *arguments):
        return getattr(kafka_wire, call)(self.addresses["kafka"], *arguments)

    def channel(self, virtual_host):
        """It stays open until the server is killed."""
        if virtual_host not in self.channels:
            host, port = self.addresses["amqp"].split(":")
            connection = pika.BlockingConnection(pika.ConnectionParameters(host, int(port), virtual_host, heartbeat=0))
            self.channels[virtual_host] = connection.channel()
            self.channels[virtual_host].confirm_delivery()
        return self.channels[virtual_host]

    def amqp_take_all(self, virtual_host, queue):
        """Acks none of them."""
        taken = []
        while (got := self.channel(virtual_host).basic_get(queue))[0]:
            method, properties, body = got
            route = {"exchange": method.exchange, "routingKey": method.routing_key}
            taken.append(route | vars(properties) | {"body": body})
        # JSON has no bytes, decimals or times.
        return json.loads(json.dumps(taken, default=lambda value: f"{type(value).__name__} {value}"))
