"""The Avro and JSON serializers, through a topic that checks what they write."""

import json

from confluent_kafka.schema_registry import Schema, SchemaReference, record_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from rig import KEY, SUBJECT, VALUE, error_code

ORDER = {"id": 7, "total": {"cents": 250}}


def record(name, **fields):
    fields = [{"name": name} | (kind if isinstance(kind, dict) else {"type": kind}) for name, kind in fields.items()]
    return json.dumps({"type": "record", "name": name, "namespace": "shop", "fields": fields})


def test_avro_with_a_reference(broker, client):
    client.register_schema("money", Schema(record("Money", cents="long")))
    references = [SchemaReference("shop.Money", "money", 1)]
    schema = Schema(record("Order", id="long", total="shop.Money"), "AVRO", references)
    data = broker.round_trip(AvroSerializer(client, schema)(ORDER, VALUE))
    broker.crash_and_restart()
    assert AvroDeserializer(broker.client())(data, VALUE) == ORDER
    assert broker.produce(data[:-1]) is not None


def test_json_with_a_reference(broker, client):
    money = {"type": "object", "properties": {"cents": {"type": "integer"}}}
    client.register_schema("money", Schema(json.dumps(money), "JSON"))
    order = {"title": "Order", "type": "object", "properties": {"total": {"$ref": "money.json"}}}
    schema = Schema(json.dumps(order), "JSON", [SchemaReference("money.json", "money", 1)])
    data = broker.round_trip(JSONSerializer(schema, client)(ORDER, VALUE))
    assert JSONDeserializer(None, schema_registry_client=broker.client())(data, VALUE) == ORDER
    assert broker.produce(data.replace(b"250", b'"250"')) is not None


def test_newer_avro_reader_reads_an_older_record_and_a_breaking_writer_is_refused(broker, client):
    old = AvroSerializer(client, record("Order", id="int"))({"id": 1}, VALUE)
    newer = record("Order", id="long", note={"type": "string", "default": "none"})
    AvroSerializer(client, newer)({"id": 2, "note": ""}, VALUE)
    assert AvroDeserializer(broker.client(), newer)(old, VALUE) == {"id": 1, "note": "none"}
    assert error_code(AvroSerializer(client, record("Order", id="string")), {"id": ""}, VALUE) == 409
    assert client.get_versions(SUBJECT) == [1, 2]


def test_checked_topic_takes_tombstones_and_refuses_what_has_no_header_or_another_subject(broker, client):
    broker.create_checked_topic("key", "value")
    key = AvroSerializer(client, '"string"')("user-7", KEY)
    value = AvroSerializer(client, '"bytes"')(b"raw", VALUE)
    by_name = {"subject.name.strategy": record_subject_name_strategy}
    foreign = AvroSerializer(client, record("Other", id="int"), conf=by_name)({"id": 1}, VALUE)
    for taken in (value, key), (None, key), (value, None):
        assert broker.produce(*taken) is None
    for refused in (b"plain", key), (value, b"plain"), (foreign, key), (key, value):
        assert broker.produce(*refused) is not None
