"""Every version that is offered, against kafka-python's copy of Kafka's own protocol definitions."""

import json
import re
import socket
import struct
from pathlib import Path

import kafka
import pytest
import zstandard
from kafka.record.util import calc_crc32c
from rig import GROUP, TOPIC, numbered, send

DEFINITIONS = Path(kafka.__file__).parent / "protocol/schemas/resources"
NUMBERS = {"bool": "?", "int8": "b", "int16": "h", "int32": "i", "int64": "q", "uuid": "16s"}
# The value of each field that has one of these names. Any other is zero or empty, and a list has one item.
FIELDS = dict.fromkeys(["Name", "Topic", "TopicNames", "ResourceName"], TOPIC) | {
    "Acks": 1,
    "ResourceType": 2,
    "GroupId": GROUP,
    "Groups": GROUP,
    "GenerationIdOrMemberEpoch": -1,
    "MaxBytes": 1 << 20,
    "PartitionMaxBytes": 1 << 20,
    "EndpointType": 1,
    "validateOnly": True,
    "ValidateOnly": True,
}


def definitions(kind):
    texts = (re.sub(r"(?m)^\s*//.*$", "", it.read_text()) for it in DEFINITIONS.glob(f"*{kind}.json"))
    return {it["apiKey"]: it for it in map(json.loads, texts)}


REQUESTS, RESPONSES = definitions("Request"), definitions("Response")


def has(versions, version):
    low, _, high = versions.replace("+", "-999").partition("-")
    return versions != "none" and int(low) <= version <= int(high or low)


class Layout:
    """One version of one message."""

    def __init__(self, definition, version):
        self.definition, self.version, self.rest = definition, version, b""
        self.is_flexible = has(definition["flexibleVersions"], version)
        self.tags = b"\0" * self.is_flexible

    def members(self, parent):
        common = {it["name"]: it for it in self.definition.get("commonStructs", [])}
        for field in parent["fields"]:
            if has(field["versions"], self.version) and "tag" not in field:
                kind = field["type"].removeprefix("[]")
                yield field["name"], kind, kind != field["type"], common.get(kind, field)

    def write_length(self, length, code):
        if not self.is_flexible:
            return struct.pack(f">{code}", length)
        return bytes([length + 1]) if length < 127 else bytes([(length + 1) & 127 | 128, (length + 1) >> 7])

    def write(self, parent, values):
        out = b""
        for name, kind, is_list, field in self.members(parent):
            out += self.write_length(1, "i") * is_list
            if kind in NUMBERS:
                out += struct.pack(f">{NUMBERS[kind]}", values.get(name, b"" if kind == "uuid" else 0))
            elif kind in ("string", "bytes", "records"):
                value = values.get(name, "")
                value = value.encode() if isinstance(value, str) else value
                out += self.write_length(len(value), "h" if kind == "string" else "i") + value
            else:
                out += self.write(field, values)
        return out + self.tags

    def take(self, count):
        assert count <= len(self.rest)
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def read_number(self, code):
        return struct.unpack(f">{code}", self.take(struct.calcsize(f">{code}")))[0]

    def read_varint(self):
        byte = self.take(1)[0]
        return byte if byte < 128 else byte - 128 + (self.read_varint() << 7)

    def read_length(self, code):
        return max(0, self.read_varint() - 1 if self.is_flexible else self.read_number(code))

    def read_value(self, kind, field):
        if kind in NUMBERS:
            return self.read_number(NUMBERS[kind])
        if kind in ("string", "bytes", "records"):
            return self.take(self.read_length("h" if kind == "string" else "i"))
        return self.read(field)

    def read(self, parent):
        found = {}
        for name, kind, is_list, field in self.members(parent):
            items = [self.read_value(kind, field) for _ in range(self.read_length("i") if is_list else 1)]
            found[name] = items if is_list else items[0]
        assert self.take(len(self.tags)) == self.tags
        return found


def call(broker, key, version, **values):
    request, response = Layout(REQUESTS[key], version), Layout(RESPONSES[key], version)
    frame = struct.pack(">hhih", key, version, 7, -1) + request.tags + request.write(REQUESTS[key], FIELDS | values)
    host, port = broker.addresses["kafka"].split(":")
    with socket.create_connection((host, int(port))) as link, link.makefile("rb") as replies:
        link.sendall(struct.pack(">i", len(frame)) + frame)
        response.rest = replies.read(struct.unpack(">i", replies.read(4))[0])
    assert response.read_number("i") == 7
    # The header of ApiVersions has no tags.
    response.take(0 if key == 18 else len(response.tags))
    fields = response.read(RESPONSES[key])
    assert response.rest == b"", (key, version)
    return fields


def fetch(broker, version=11, **values):
    return call(broker, 1, version, **values)["Responses"][0]["Partitions"][0]


def test_each_response_has_the_layout_of_its_version(broker):
    broker.produce(numbered([1]))
    offered = {it["ApiKey"]: range(it["MinVersion"], it["MaxVersion"] + 1) for it in call(broker, 18, 0)["ApiKeys"]}
    # Share groups and ACLs.
    assert offered.keys().isdisjoint([29, 30, 31, 76, 77, 78, 79])
    # kafka-python has no definitions of the consumer protocol. DeleteTopics comes last.
    assert offered.keys() - REQUESTS.keys() == {68, 69}
    for key in sorted(offered.keys() & REQUESTS.keys(), key=lambda it: it == 20):
        for version in offered[key]:
            call(broker, key, version)


def test_a_topic_is_fetched_and_deleted_by_its_id(broker):
    broker.produce(numbered([1]))
    topic_id = call(broker, 3, 12)["Topics"][0]["TopicId"]
    assert b"key-1" in fetch(broker, 13, TopicId=topic_id)["Records"]
    call(broker, 20, 5)
    broker.produce(numbered([2]))
    assert fetch(broker, 13, TopicId=topic_id)["ErrorCode"] == 100


@pytest.mark.parametrize("codec", ["none", "lz4"])
def test_only_the_first_record_of_a_fetch_may_pass_the_limit(broker, codec):
    producer = broker.producer({"compression.type": codec})
    for value in "small", bytes(it * it % 251 ^ it >> 9 & 255 for it in range(900_000)):
        send(producer, value)
    assert 0 < len(fetch(broker, PartitionMaxBytes=4000)["Records"]) < 100
    assert len(fetch(broker, PartitionMaxBytes=4000, FetchOffset=1)["Records"]) > 4000


def test_a_produce_tells_the_start_of_the_log(broker):
    broker.produce(numbered([1]))
    batch = fetch(broker)["Records"]
    call(broker, 0, 8, Records=batch)
    call(broker, 21, 0, Offset=1)
    stored = call(broker, 0, 8, Records=batch)["Responses"][0]["PartitionResponses"][0]
    assert (stored["BaseOffset"], stored["LogStartOffset"]) == (2, 1)


def test_an_offset_keeps_its_leader_epoch_under_a_long_group_id_until_it_is_deleted(broker):
    broker.create()
    group = {"GroupId": "g" * 300}

    def position():
        found = call(broker, 9, 7, **group)["Topics"][0]["Partitions"][0]
        return found["CommittedOffset"], found["CommittedLeaderEpoch"]

    call(broker, 8, 8, CommittedOffset=5, CommittedLeaderEpoch=3, **group)
    broker.crash_and_restart()
    assert position() == (5, 3)
    listed = [call(broker, 16, 4, StatesFilter=state)["Groups"] for state in ("empty", "Stable")]
    assert [[it["GroupId"] for it in groups] for groups in listed] == [[b"g" * 300], []]
    assert call(broker, 47, 0, **group)["Topics"][0]["Partitions"][0]["ErrorCode"] == 0
    assert (position(), call(broker, 47, 0, **group)["ErrorCode"]) == ((-1, -1), 69)


def test_an_offset_that_an_operator_has_set_can_be_deleted(broker):
    broker.create(partitions=2)
    producer = broker.producer()
    for partition in 0, 1, 1:
        send(producer, b"old", partition=partition)
    broker.http("PUT", f"topics/{TOPIC}/groups/kafka:{GROUP}", start="latest")
    assert broker.committed() == {0: 1, 1: 2}
    assert call(broker, 47, 0)["Topics"][0]["Partitions"][0]["ErrorCode"] == 0
    assert broker.committed() == {1: 2}


def test_the_latest_timestamp_and_the_size_of_a_log_are_found(broker):
    producer = broker.producer()
    for time_ms in 5, 9000, 9000, 7:
        send(producer, "a" * 1000, timestamp=time_ms)
    found = call(broker, 2, 7, Timestamp=-3)["Topics"][0]["Partitions"][0]
    assert (found["Offset"], found["Timestamp"]) == (1, 9000)
    assert 4000 < call(broker, 35, 2)["Results"][0]["Topics"][0]["Partitions"][0]["PartitionSize"] < 4200


def test_a_batch_of_the_highest_zstd_level_is_read(broker):
    broker.produce(numbered([1]))
    plain = fetch(broker)["Records"]
    # As a stream, its frame declares the level's whole window.
    compressor = zstandard.ZstdCompressor(level=22).compressobj()
    checked = b"\0\4" + plain[23:61] + compressor.compress(plain[61:]) + compressor.flush()
    batch = struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, calc_crc32c(checked)) + checked
    assert call(broker, 0, 8, Records=batch)["Responses"][0]["PartitionResponses"][0]["ErrorCode"] == 0
    # A client that is too old for zstd gets the records uncompressed.
    assert [fetch(broker, version, FetchOffset=1)["Records"][22] for version in (9, 10)] == [0, 4]
