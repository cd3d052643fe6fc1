"""Compressed batches are stored and fetched as they came, and a group still leases each record."""

import json
import random
import signal

import pytest
from rig import TOPIC, read_to_end, take, texts
from server import eventually


def orders(count):
    dice = random.Random(1)
    cities = "Lisbon", "Madrid", "Oslo"
    order = {"currency": "EUR", "state": "paid", "carrier": "standard ground shipping", "gift": False}
    return [json.dumps(order | {"id": it, "city": dice.choice(cities), "total": dice.random()}) for it in range(count)]


class Traffic:
    """Counts a client's bytes, from its own statistics."""

    def __init__(self):
        self.latest = {"txmsgs": 0, "rxmsgs": 0}
        self.settings = {"statistics.interval.ms": 50, "stats_cb": lambda text: self.latest.update(json.loads(text))}

    def bytes_after(self, client, direction, count):
        def has_counted_all():
            client.poll(0.05)
            return self.latest[f"{direction}msgs"] >= count

        eventually(has_counted_all)
        return self.latest[f"{direction}_bytes"]


def produce(broker, sent, codec, **settings):
    traffic = Traffic()
    producer = broker.producer(traffic.settings | {"compression.type": codec, "linger.ms": 100} | settings)
    for value in sent:
        producer.produce(TOPIC, value)
    assert producer.flush() == 0
    return traffic.bytes_after(producer, "tx", len(sent))


def fetch(broker, sent):
    traffic = Traffic()
    reader = broker.reader(settings=traffic.settings)
    assert texts(take(reader, len(sent))) == sent
    return traffic.bytes_after(reader, "rx", len(sent))


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_bytes_on_disk_and_fetched_are_near_the_bytes_sent(broker, codec):
    broker.create()
    sent = orders(20_000)
    sent_bytes = produce(broker, sent, codec, **{"batch.size": 100_000})
    assert sent_bytes < len("".join(sent)) / 2
    # The first start reads them from the journal, and the second from a segment.
    for _ in range(2):
        broker.crash_and_restart()
        assert fetch(broker, sent) < 1.3 * sent_bytes
    broker.process.send_signal(signal.SIGTERM)
    broker.process.wait()
    assert 0 < sum(it.stat().st_size for it in broker.directory.rglob("*.segment")) < 1.3 * sent_bytes


def test_a_group_leases_each_record_of_a_compressed_batch(broker):
    broker.create()
    sent = orders(100)
    produce(broker, sent, "zstd")
    for _ in range(2):
        broker.crash_and_restart()
    group = f"topics/{TOPIC}/groups/native"
    broker.http("PUT", group, start="earliest")
    assert [broker.http("POST", f"{group}/lease", waitMs=5000)["messages"][0]["body"] for _ in range(3)] == sent[:3]
    assert texts(read_to_end(broker, offset=97)) == sent[97:]


def test_a_topic_can_choose_the_codec(broker):
    sent = orders(2000)
    broker.create(config={"compression.type": "zstd"})
    assert produce(broker, sent, "none") > 3 * fetch(broker, sent)


def test_a_topic_can_keep_its_records_uncompressed(broker):
    sent = orders(2000)
    broker.create(config={"compression.type": "uncompressed"})
    assert 3 * produce(broker, sent, "zstd") < fetch(broker, sent)
