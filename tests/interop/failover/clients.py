"""Each client publishes numbers and consumes them, and recovers as its own documentation says to."""

import itertools
import json
import os
import subprocess
import threading
import time

import boto3
import celery_tasks
import confluent_kafka
import kombu.exceptions
import pika
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from nodes import HOSTS, PORTS

PAUSE_SECS = 0.05


class Client:
    """A subclass has `publish(number)`, which returns whether that was confirmed, and `consume()`."""

    def __init__(self):
        self.confirmed = set()
        self.received = set()
        self.is_publishing = True
        self.threads = [threading.Thread(target=work, daemon=True) for work in (self.publish_all, self.consume_all)]
        for thread in self.threads:
            thread.start()

    def publish_all(self):
        for number in itertools.takewhile(lambda _: self.is_publishing, itertools.count()):
            if self.publish(number):
                self.confirmed.add(number)
            time.sleep(PAUSE_SECS)

    def consume_all(self):
        while True:
            self.consume()
            time.sleep(PAUSE_SECS)

    def newest_that_went_through(self):
        assert all(thread.is_alive() for thread in self.threads), f"{type(self).__name__} has failed"
        return max(self.confirmed & self.received, default=-1)

    def stop_publishing(self):
        self.is_publishing = False
        self.threads[0].join()


class Pika(Client):
    channel = None

    def connect(self):
        channel = pika.BlockingConnection([pika.ConnectionParameters(host) for host in HOSTS]).channel()
        channel.queue_declare("pika", durable=True)
        channel.confirm_delivery()
        return channel

    def publish(self, number):
        try:
            self.channel = self.channel or self.connect()
            self.channel.basic_publish("", "pika", str(number), pika.BasicProperties(delivery_mode=2))
        except pika.exceptions.AMQPError:
            self.channel = None
        return self.channel is not None

    def consume(self):
        try:
            channel = self.connect()
            for delivery, _, body in channel.consume("pika"):
                self.received.add(int(body))
                channel.basic_ack(delivery.delivery_tag)
        except pika.exceptions.AMQPError:
            pass


class Celery(Client):
    def __init__(self):
        command = ["celery", "--app", "celery_tasks", "worker", "--pool", "solo", "--without-mingle"]
        with open("celery.log", "w") as log, open("celery.done", "w"):
            subprocess.Popen(command, stdout=log, stderr=log)
        super().__init__()

    def publish(self, number):
        try:
            celery_tasks.app.send_task("note", [number], ignore_result=True)
        except kombu.exceptions.OperationalError:
            return False
        return True

    def consume(self):
        with open("celery.done") as file:
            self.received = {int(line) for line in file if line.endswith("\n")}


class Boto3(Client):
    """boto3 takes one endpoint, so this does what a load balancer would: it goes round the nodes."""

    def __init__(self):
        settings = {"aws_access_key_id": "any", "aws_secret_access_key": "any", "region_name": "us-east-1"}
        config = Config(retries={"total_max_attempts": 1})
        urls = [f"http://{host}:{PORTS['sqs']}" for host in HOSTS]
        self.nodes = itertools.cycle([boto3.client("sqs", endpoint_url=url, config=config, **settings) for url in urls])
        self.url = next(self.nodes).create_queue(QueueName="boto3", Attributes={"VisibilityTimeout": "2"})["QueueUrl"]
        super().__init__()

    def call(self, action, **parameters):
        try:
            return getattr(next(self.nodes), action)(QueueUrl=self.url, **parameters)
        except BotoCoreError:
            return None
        except ClientError as error:
            assert error.response["ResponseMetadata"]["HTTPStatusCode"] == 503, error
            return None

    def publish(self, number):
        return self.call("send_message", MessageBody=str(number)) is not None

    def consume(self):
        reply = self.call("receive_message", MaxNumberOfMessages=10, WaitTimeSeconds=1) or {}
        for message in reply.get("Messages", []):
            self.received.add(int(message["Body"]))
            self.call("delete_message", ReceiptHandle=message["ReceiptHandle"])


class Kafka(Client):
    """Its producer is idempotent, so it must see no error, and the log must have each number once and in order."""

    def __init__(self):
        common = {"bootstrap.servers": ",".join(f"{host}:{PORTS['kafka']}" for host in HOSTS), "log_level": 0}
        self.producer = confluent_kafka.Producer(common | {"enable.idempotence": True})
        self.publish(-1)
        self.consumer = confluent_kafka.Consumer(common | {"group.id": "readers", "auto.offset.reset": "earliest"})
        self.consumer.subscribe(["kafka"])
        super().__init__()

    def publish(self, number):
        errors = []
        self.producer.produce("kafka", str(number), partition=0, on_delivery=lambda error, _: errors.append(error))
        self.producer.flush()
        assert errors == [None], errors
        return True

    def consume(self):
        for message in self.consumer.consume(100, 0.2):
            assert not message.error(), message.error()
            assert int(message.value()) == message.offset() - 1, "a record is missing or repeated"
            self.received.add(int(message.value()))


class Rust(Client):
    """`tolva send` and `tolva recv` each keep one Rust client for the whole run. Neither may see an error."""

    def __init__(self):
        def run(*words, **pipes):
            url = f"tolva://{','.join(HOSTS)}"
            return subprocess.Popen([os.environ["TOLVA"], *words, "--url", url], text=True, bufsize=1, **pipes)

        assert run("queue", "create", "rust", "--lease", "2s", stdout=subprocess.DEVNULL).wait() == 0
        self.sender = run("send", "rust", "--json", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.receiver = run("recv", "rust", "--follow", stdout=subprocess.PIPE)
        super().__init__()

    def publish(self, number):
        print(number, file=self.sender.stdin)
        assert json.loads(self.sender.stdout.readline())["offset"] == number, "a message is missing or repeated"
        return True

    def consume(self):
        for line in self.receiver.stdout:
            self.received.add(int(line))
        raise AssertionError("the consumer has ended")
