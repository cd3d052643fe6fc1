"""A read-process-write loop on librdkafka: `doubler.py ADDRESSES INPUT OUTPUT ID`. It ends on any error."""

import sys

from confluent_kafka import Consumer, Producer, TopicPartition

RECORDS_PER_TRANSACTION = 10

addresses, source, target, transactional_id = sys.argv[1:]
common = {"bootstrap.servers": addresses, "log_level": 0, "reconnect.backoff.max.ms": 500}
# With its default strategy, librdkafka can wait for ever for a coordinator whose connection it has discarded.
producer = Producer(common | {"transactional.id": transactional_id, "metadata.recovery.strategy": "none"})
producer.init_transactions()
timers = {"session.timeout.ms": 3000, "heartbeat.interval.ms": 300}
consumer = Consumer(
    common | timers | {"group.id": source, "auto.offset.reset": "earliest", "enable.auto.commit": False}
)
batch = []
# After a rebalance, reading goes on from the committed offsets.
consumer.subscribe([source], on_revoke=lambda *_: batch.clear())
while True:
    if (message := consumer.poll(0.1)) is not None and not message.error():
        batch.append(message)
        if len(batch) < RECORDS_PER_TRANSACTION:
            continue
    if not batch:
        continue
    producer.begin_transaction()
    for message in batch:
        doubled = str(2 * int(message.value()))
        producer.produce(target, doubled, doubled)
    ends = {message.partition(): message.offset() + 1 for message in batch}
    offsets = [TopicPartition(source, partition, end) for partition, end in ends.items()]
    producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
    producer.commit_transaction()
    batch.clear()
