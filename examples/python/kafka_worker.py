"""Reads the records of kafka_producer.py with confluent-kafka, until you press Ctrl-C.

It sees both records of each committed transfer, and no record of the aborted transfer.
"""

import contextlib
import os

from confluent_kafka import Consumer, KafkaException

BROKERS = os.environ.get("KAFKA_BROKERS", "127.0.0.1:9092")


def main() -> None:
    consumer = Consumer(
        {
            "bootstrap.servers": BROKERS,
            "group.id": "accounting",
            "isolation.level": "read_committed",
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
        }
    )
    with contextlib.closing(consumer):
        consumer.subscribe(["ledger"])
        while True:
            record = consumer.poll(0.5)
            if record is None:
                continue
            if error := record.error():
                raise KafkaException(error)
            print((record.value() or b"").decode())
            # Commit after the work. If the worker fails before this call, it reads the record again.
            consumer.commit(message=record, asynchronous=False)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
