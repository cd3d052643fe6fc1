"""Writes three transfers with confluent-kafka, each as a transaction of two records, and aborts the second transfer.

Create the topic first: tolva topic create ledger --retention limits
"""

import os

from confluent_kafka import Producer

BROKERS = os.environ.get("KAFKA_BROKERS", "127.0.0.1:9092")
TIMEOUT_SECS = 30
LIMIT = 100


def main() -> None:
    producer = Producer(
        {
            "bootstrap.servers": BROKERS,
            "transactional.id": "transfers",
            # Chooses the same partition for a key as Tolva's other protocols do.
            "partitioner": "murmur2_random",
        }
    )
    producer.init_transactions(TIMEOUT_SECS)

    for amount in [10, 500, 20]:
        producer.begin_transaction()
        producer.produce("ledger", key="alice", value=f"alice -{amount}")
        producer.produce("ledger", key="bob", value=f"bob +{amount}")
        # Only for the demonstration: the records reach the broker before the transaction is decided.
        producer.flush(TIMEOUT_SECS)
        if amount > LIMIT:
            producer.abort_transaction(TIMEOUT_SECS)
            print(f"aborted the transfer of {amount}")
        else:
            # This raises an exception unless every record of the transaction is stored.
            producer.commit_transaction(TIMEOUT_SECS)
            print(f"committed the transfer of {amount}")


if __name__ == "__main__":
    main()
