"""What is stored of what each client sends."""

import itertools
import socket
import threading
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

from clients import Record
from confluent_kafka import Producer
from rig import TOPIC, numbered, take, texts, values


def test_records_come_back_as_they_were_sent(broker, client):
    headers = (("via", "a"), ("via", "b"), ("via", "a"), ("city", "Tromsø"))
    sent = [
        Record("key", "value", headers, 1_700_000_000_000),
        Record(None, "no key, and an earlier time", headers, 1_600_000_000_000),
        Record("no value", None, headers, 1_700_000_000_001),
        Record("k" * 1000, "v" * 100_000, headers, 4_000_000_000_000),
    ]
    broker.produce(sent, client)
    received = broker.member(client).take(len(sent))
    fields = 4 if client.sets_timestamps else 3
    assert [record[:fields] for record in received] == [record[:fields] for record in sent]


def test_empty_null_and_binary_stay_distinct(broker):
    kinds = [b"", None, b"\xff\x00"]
    headers = [("b", b""), ("a", None), ("b", b"\xff\x00")]
    sent = [(key, value, headers) for key in kinds for value in kinds]
    producer = Producer({"bootstrap.servers": broker.addresses["kafka"]})
    for key, value, _ in sent:
        producer.produce(TOPIC, value, key, headers=headers)
    producer.flush()
    broker.crash_and_restart()
    assert [(it.key(), it.value(), it.headers()) for it in take(broker.reader(), len(sent))] == sent


def test_every_codec_is_read(broker, client):
    # Long and repetitive, since a client sends as it is what does not shrink.
    batches = {codec: numbered(range(50), codec * 500) for codec in client.codecs}
    for codec, records in batches.items():
        broker.produce(records, client, codec=codec)
    sent = values(itertools.chain(*batches.values()))
    assert [
        it["body"] for it in broker.http("GET", f"topics/{TOPIC}/messages?offset=0&maxMessages=1000")["messages"]
    ] == sent


def test_records_that_ask_for_no_ack_are_stored(broker, client):
    sent = numbered(range(100))
    broker.produce(sent, client, acks=0)
    assert texts(take(broker.reader(), len(sent))) == values(sent)


class Relay(ThreadingTCPServer):
    """Stands before the broker. In place of passing on the reply to the second Produce, it crashes the broker."""

    daemon_threads = True

    def __init__(self, broker):
        super().__init__(("127.0.0.1", 0), self.Connection)
        self.broker, self.produces, self.crashed = broker, itertools.count(1), False
        self.address = "{}:{}".format(*self.server_address)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        broker.cleanups.enter_context(self)
        broker.cleanups.callback(self.shutdown)

    class Connection(StreamRequestHandler):
        def handle(self):
            relay, broker = self.server, self.server.broker
            with suppress(OSError), socket.create_connection(broker.addresses["kafka"].split(":")) as upstream:
                replies = upstream.makefile("rb")
                while request := read_frame(self.rfile):
                    upstream.sendall(request)
                    if not (reply := read_frame(replies)):
                        return
                    if request[4:6] == b"\0\0" and next(relay.produces) == 2:
                        relay.crashed = True
                        return broker.crash_and_restart()
                    self.wfile.write(reply)


def read_frame(stream):
    length = stream.read(4)
    return length + stream.read(int.from_bytes(length, "big"))


def test_an_idempotent_producer_leaves_no_duplicate_or_gap_across_a_crash(unstarted_broker, client):
    broker, relay = unstarted_broker, Relay(unstarted_broker)
    broker.flags["kafka-advertise"] = relay.address
    broker.start()
    # More than any client puts in one request.
    sent = numbered(range(1100), "." * 1000)
    broker.produce(sent, client, address=relay.address, idempotent=True)
    assert relay.crashed
    assert broker.stored() == len(sent)
    assert texts(take(broker.reader(), len(sent))) == values(sent)
