"""Processes the events of amqp_producer.py with pika, until you press Ctrl-C.

Start several workers. They share the events, and the events of each order are still processed in order.
"""

import contextlib
import json
import os
import sys
import time

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.spec import Basic, BasicProperties

URL = os.environ.get("AMQP_URL", "amqp://127.0.0.1:5672")


def handle(body: bytes) -> None:
    event = json.loads(body)
    if event["step"] == "created":
        time.sleep(0.3)  # A slow step. Without an ordering key, "paid" would overtake it on another worker.
    print(event["order"], event["step"])


def on_message(channel: BlockingChannel, method: Basic.Deliver, _properties: BasicProperties, body: bytes) -> None:
    assert method.delivery_tag is not None
    try:
        handle(body)
    except (ValueError, KeyError) as error:
        print(f"failed: {error!r}", file=sys.stderr)
        # Tolva retries after the queue's backoff, and dead-letters the message after its last attempt.
        channel.basic_nack(method.delivery_tag, requeue=True)
    else:
        channel.basic_ack(method.delivery_tag)


def main() -> None:
    with pika.BlockingConnection(pika.URLParameters(URL)) as connection:
        channel = connection.channel()
        channel.basic_qos(prefetch_count=10)
        channel.basic_consume("order-events", on_message)
        channel.start_consuming()


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
