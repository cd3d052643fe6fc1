"""Publishes order events with pika, with an ordering key and a dedupe key.

Create the queue first: tolva queue create order-events
"""

import json
import os

import pika

URL = os.environ.get("AMQP_URL", "amqp://127.0.0.1:5672")


def main() -> None:
    with pika.BlockingConnection(pika.URLParameters(URL)) as connection:
        channel = connection.channel()
        # From here on, basic_publish waits until the message is on disk, and raises an exception if it is refused.
        channel.confirm_delivery()

        def publish(order: str, step: str) -> None:
            channel.basic_publish(
                exchange="",
                routing_key="order-events",
                body=json.dumps({"order": order, "step": step}),
                properties=pika.BasicProperties(headers={"x-ordering-key": order, "x-dedupe-key": f"{order}/{step}"}),
                mandatory=True,  # Without this flag, a message for a missing queue is dropped silently.
            )
            print(f"confirmed {order} {step}")

        for order in ["order-1", "order-2", "order-3"]:
            for step in ["created", "paid", "shipped"]:
                publish(order, step)

        # A producer that has lost a confirm sends the message again. Tolva confirms it, but does not store it twice.
        publish("order-1", "paid")


if __name__ == "__main__":
    main()
