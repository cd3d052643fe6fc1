"""A few of Kafka's requests, on partition 0. No client library will send a batch again under a producer id of old."""

import gzip
import socket
import struct

from server import PATIENCE_SECS

# Each API's key, and the version that is spoken.
PRODUCE, METADATA, OFFSET_COMMIT, OFFSET_FETCH = (0, 3), (3, 0), (8, 2), (9, 1)
INIT_PRODUCER, ADD_PARTITIONS, END_TRANSACTION, STAGE_OFFSET = (22, 0), (24, 0), (26, 0), (28, 0)
GZIP, TRANSACTIONAL = 1, 0x10
ONE_ITEM = struct.pack(">i", 1)
NULL_TEXT = struct.pack(">h", -1)
TIMESTAMP_MS = 1_700_000_000_000


def create(address, topic):
    call(address, METADATA, ONE_ITEM + text(topic))


def produce(address, topic, producer, epoch, sequence, records, attributes=0):
    """Each record is a key and a value, and either may be `None`."""
    packed = b"".join(record(index, *fields) for index, fields in enumerate(records))
    packed = gzip.compress(packed) if attributes & GZIP else packed
    count = len(records)
    checked = struct.pack(
        ">hiqqqhii", attributes, count - 1, TIMESTAMP_MS, TIMESTAMP_MS, producer, epoch, sequence, count
    )
    batch = struct.pack(">q", 0) + sized(struct.pack(">ibI", -1, 2, crc32c(checked + packed)) + checked + packed)
    head = NULL_TEXT + struct.pack(">hi", -1, PATIENCE_SECS * 1000)
    error, offset = struct.unpack_from(">hq", call_on_partition(address, PRODUCE, head, topic, sized(batch)))
    return {"error": error, "offset": offset}


def commit(address, topic, group, offset, metadata):
    head = text(group) + struct.pack(">i", -1) + text("") + struct.pack(">q", -1)
    reply = call_on_partition(address, OFFSET_COMMIT, head, topic, struct.pack(">q", offset) + text(metadata))
    return {"error": struct.unpack(">h", reply)[0]}


def committed(address, topic, group):
    reply = call_on_partition(address, OFFSET_FETCH, text(group), topic, b"")
    offset, metadata, error = struct.unpack(f">q2x{len(reply) - 12}sh", reply)
    return {"error": error, "offset": offset, "metadata": metadata.decode()}


def begin(address, topic, name, group, offset):
    """Opens a transaction that will commit this offset. Returns the producer's id and epoch."""
    producer = call(address, INIT_PRODUCER, text(name) + struct.pack(">i", 900_000))[6:]
    call(address, ADD_PARTITIONS, text(name) + producer + ONE_ITEM + text(topic) + ONE_ITEM + bytes(4))
    partition = ONE_ITEM + text(topic) + ONE_ITEM + struct.pack(">iq", 0, offset) + NULL_TEXT
    assert call(address, STAGE_OFFSET, text(name) + text(group) + producer + partition).endswith(bytes(2))
    return struct.unpack(">qh", producer)


def end(address, name, producer, epoch, commits):
    reply = call(address, END_TRANSACTION, text(name) + struct.pack(">qh?", producer, epoch, commits))
    return {"error": struct.unpack(">4xh", reply)[0]}


def call_on_partition(address, api, head, topic, fields):
    """Returns what the reply says of the partition, which it names as the request does."""
    partition = ONE_ITEM + text(topic) + ONE_ITEM + struct.pack(">i", 0)
    reply = call(address, api, head + partition + fields)
    assert reply.startswith(partition), reply
    return reply.removeprefix(partition)


def call(address, api, body):
    host, port = address.split(":")
    with socket.create_connection((host, int(port)), PATIENCE_SECS) as link, link.makefile("rb") as replies:
        link.sendall(sized(struct.pack(">hhi", *api, 0) + NULL_TEXT + body))
        length, _correlation = struct.unpack(">ii", replies.read(8))
        return replies.read(length - 4)


def record(index, key, value):
    headers = varint(1) + short_field("place") + short_field(str(index))
    fields = b"\0" + varint(index) + varint(index) + short_field(key) + short_field(value) + headers
    return varint(len(fields)) + fields


def short_field(value):
    return varint(-1) if value is None else varint(len(value.encode())) + value.encode()


def varint(number):
    assert -64 <= number < 64, "only one byte is written"
    return bytes([(number << 1) ^ (number >> 63)])


def text(value):
    return struct.pack(">h", len(value.encode())) + value.encode()


def sized(data):
    return struct.pack(">i", len(data)) + data


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF
