"""The Protobuf serializer, which sends descriptors, beside clients that send and read text."""

import base64
import importlib
import subprocess
import sys
from pathlib import Path

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.type import date_pb2
from rig import SUBJECT, VALUE, error_code

PROTOS = Path(__file__).parent / "protos"


def protoc(folder, *arguments):
    google = Path(date_pb2.__file__).parents[2]
    command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{folder}", f"-I{PROTOS}", f"-I{google}", *arguments]
    subprocess.check_call(command)


@pytest.fixture(scope="session")
def modules(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    protoc(PROTOS, f"--python_out={folder}", *(path.name for path in PROTOS.iterdir()))
    sys.path.append(str(folder))
    return {name: importlib.import_module(f"{name}_pb2") for name in ("order", "legacy")}


@pytest.fixture
def messages(modules):
    order, legacy = modules["order"], modules["legacy"]
    price = {"cents": 250, "currency": "EUR"}
    return {
        "first": order.Order(id=7, lines=[{"price": price}], fees={"tip": price}, note="", due={"year": 2030}),
        "second": order.Refund(codes={1: "late"}),
        "nested": order.Order.Line(item_name="tea"),
        "after a map": order.Refund.Reason(weight=0.5),
        "proto2": legacy.Legacy(name="n", steps=[-1, 2], part=[{"size": "SMALL"}]),
    }


def register_text(client):
    """As a build tool or the Java serializer does."""
    references = []
    for name, subject in ("currency.proto",) * 2, ("money.proto",) * 2, ("order.proto", SUBJECT):
        schema_id = client.register_schema(subject, Schema((PROTOS / name).read_text(), "PROTOBUF", references))
        references = [SchemaReference(name, subject, 1)]
    return schema_id


def read(broker, message, data):
    return ProtobufDeserializer(type(message), schema_registry_client=broker.client())(data, VALUE)


@pytest.mark.parametrize("which", ["first", "second", "nested", "after a map", "proto2"])
def test_any_message_of_a_file_goes_through_a_checked_topic(broker, client, messages, which):
    message = messages[which]
    data = broker.round_trip(ProtobufSerializer(type(message), client)(message, VALUE))
    broker.crash_and_restart()
    assert read(broker, message, data) == message
    assert broker.produce(data + b"\x0a\x7f") is not None


def test_well_known_types_may_be_registered_too(broker, client, messages):
    message = messages["first"]
    data = ProtobufSerializer(type(message), client, {"skip.known.types": False})(message, VALUE)
    assert "google/protobuf/timestamp.proto" in client.get_subjects()
    assert read(broker, message, broker.round_trip(data)) == message


@pytest.mark.parametrize("settings", [{}, {"use.latest.version": True}])
def test_serializer_finds_a_schema_that_was_registered_as_text(broker, client, messages, settings):
    schema_id, message = register_text(client), messages["first"]
    serializer = ProtobufSerializer(type(message), broker.client(), {"auto.register.schemas": False} | settings)
    data = serializer(message, VALUE)
    assert int.from_bytes(data[1:5], "big") == schema_id
    assert read(broker, message, broker.round_trip(data)) == message


def test_text_finds_a_schema_that_was_registered_as_a_descriptor(broker, client, messages):
    data = ProtobufSerializer(type(messages["first"]), client)(messages["first"], VALUE)
    assert register_text(broker.client()) == int.from_bytes(data[1:5], "big")
    assert client.get_versions(SUBJECT) == [1]


def test_text_that_is_printed_from_a_descriptor_compiles_to_the_same(broker, client, messages, tmp_path):
    order = FileDescriptorProto.FromString(messages["first"].DESCRIPTOR.file.serialized_pb)
    # Its entry would be printed as a message, which Java's parser takes and protoc does not.
    del order.message_type[1].field[1], order.message_type[1].nested_type[1]
    legacy = FileDescriptorProto.FromString(messages["proto2"].DESCRIPTOR.file.serialized_pb)
    register_text(client)
    for file, references in (order, [SchemaReference("money.proto", "money.proto", 1)]), (legacy, []):
        file.name = "printed.proto"
        file.message_type.add(name="Added")
        encoded = base64.b64encode(file.SerializeToString()).decode()
        schema_id = client.register_schema(file.package, Schema(encoded, "PROTOBUF", references))
        (tmp_path / "printed.proto").write_text(broker.client().get_schema(schema_id).schema_str)
        protoc(tmp_path, f"-o{tmp_path}/out", file.name)
        again = FileDescriptorSet.FromString((tmp_path / "out").read_bytes()).file[0]
        for it in file, again:
            drop_json_names(it.message_type, it.extension)
        assert str(again) == str(file)


def drop_json_names(messages, fields):
    """protoc fills them in for a descriptor set, and not for generated code."""
    for field in fields:
        field.ClearField("json_name")
    for message in messages:
        drop_json_names(message.nested_type, message.field)


def test_map_as_the_java_serializer_writes_it_is_the_same_map(broker, client):
    plain = 'syntax = "proto3"; message M { map<string, int32> a = 1; }'
    spelt_out = """syntax = "proto3"; message M { repeated .M.AEntry a = 1;
        message AEntry { option map_entry = true; string key = 1; int32 value = 2; } }"""
    client.set_compatibility(level="FULL")
    for text in plain, spelt_out:
        schema_id = client.register_schema(SUBJECT, Schema(text, "PROTOBUF"))
        served = broker.client().get_schema(schema_id, fmt="serialized").schema_str
        assert FileDescriptorProto.FromString(base64.b64decode(served)).message_type[0].nested_type[0].options.map_entry
    retyped = Schema(plain.replace("int32", "string"), "PROTOBUF")
    assert error_code(client.register_schema, SUBJECT, retyped) == 409


@pytest.mark.parametrize("folder", ["google/type", "confluent/type"])
def test_types_that_the_client_does_not_register_are_built_in(client, folder):
    package = {"google/type": "google.type", "confluent/type": "confluent_kafka.schema_registry.confluent.type"}[folder]
    names = [path.stem for path in Path(next(iter(importlib.import_module(package).__path__))).glob("*_pb2.py")]
    assert len(names) > 1
    for name in names:
        file = importlib.import_module(f"{package}.{name}").DESCRIPTOR
        (kind, *_) = *file.message_types_by_name.values(), *file.enum_types_by_name.values()
        text = f'syntax = "proto3"; import "{file.name}"; message M {{ {kind.full_name} it = 1; }}'
        assert client.register_schema(name, Schema(text, "PROTOBUF")) > 0
