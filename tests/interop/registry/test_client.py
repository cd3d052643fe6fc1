"""The calls of SchemaRegistryClient."""

from confluent_kafka.schema_registry import ConfigCompatibilityLevel, Schema, SchemaReference, ServerConfig
from rig import SUBJECT, error_code

INT, LONG, STRING = (Schema(f'"{kind}"') for kind in ("int", "long", "string"))


def test_register_and_read(broker, client):
    assert [client.register_schema(*it) for it in ((SUBJECT, INT), (SUBJECT, LONG), ("a/b c", INT))] == [1, 2, 1]
    client = broker.client()
    assert client.get_schema(2) == LONG
    assert client.get_subjects() == ["a/b c", SUBJECT]
    assert client.get_subjects(subject_prefix="ord") == client.get_subjects(offset=1, limit=1) == [SUBJECT]
    assert client.get_versions(SUBJECT) == [1, 2]
    assert (client.get_latest_version(SUBJECT).version, client.get_version(SUBJECT, 1).schema) == (2, INT)
    assert broker.client().lookup_schema(SUBJECT, LONG, normalize_schemas=True).schema_id == 2
    assert client.get_subjects_by_schema_id(1) == ["a/b c", SUBJECT]
    assert [(it.subject, it.version) for it in client.get_schema_versions(2)] == [(SUBJECT, 2)]
    assert sorted(client.get_schema_types()) == ["AVRO", "JSON", "PROTOBUF"]
    assert client.get_contexts() == ["."]
    assert error_code(client.get_latest_version, "absent") == 40401
    assert error_code(client.get_version, SUBJECT, 3) == 40402
    assert error_code(client.get_schema, 9) == error_code(client.lookup_schema, SUBJECT, STRING) == 40403
    assert error_code(client.register_schema, SUBJECT, Schema("{")) == 42201


def test_references_and_deletes(broker, client):
    client.register_schema("id", Schema('{"type": "fixed", "name": "Id", "size": 4}'))
    references = [SchemaReference("Id", "id", 1)]
    schema_id = client.register_schema(SUBJECT, Schema('["null", "Id"]', "AVRO", references))
    assert broker.client().get_schema(schema_id).references == references
    assert client.get_referenced_by("id") == [schema_id]
    assert error_code(client.delete_subject, "id") == 42206
    assert client.delete_version(SUBJECT, 1) == 1
    assert client.get_subjects(deleted_only=True) == [SUBJECT]
    assert client.get_versions(SUBJECT, deleted=True) == [1]
    assert client.delete_version(SUBJECT, 1, permanent=True) == 1
    assert client.delete_subject("id") == client.delete_subject("id", permanent=True) == [1]
    assert client.get_subjects(deleted=True) == []


def test_compatibility_and_config(client):
    client.register_schema(SUBJECT, INT)
    assert client.get_compatibility() == "BACKWARD"
    assert client.test_compatibility(SUBJECT, LONG) and not client.test_compatibility(SUBJECT, STRING, 1, verbose=True)
    assert client.set_compatibility(SUBJECT, "full_transitive") == {"compatibility": "FULL_TRANSITIVE"}
    assert not client.test_compatibility_all_versions(SUBJECT, LONG)
    assert client.delete_config(SUBJECT).compatibility_level == ConfigCompatibilityLevel.FULL_TRANSITIVE
    client.set_config(config=ServerConfig(compatibility=ConfigCompatibilityLevel.NONE))
    assert client.get_config().compatibility_level == ConfigCompatibilityLevel.NONE
    assert client.register_schema(SUBJECT, STRING) == 2


def test_modes(client):
    assert client.get_global_mode() == "READWRITE"
    assert client.update_mode(SUBJECT, "READONLY") == client.get_mode(SUBJECT) == "READONLY"
    assert error_code(client.register_schema, SUBJECT, INT) == 42205
    assert client.delete_mode(SUBJECT) == "READONLY"
    client.register_schema(SUBJECT, INT)
    assert error_code(client.update_global_mode, "IMPORT") == 42205
    assert client.update_global_mode("IMPORT", force=True) == "IMPORT"


def test_logins_over_tls(unstarted_broker):
    broker = unstarted_broker
    secret = broker.add_user("reader", "--consume", "orders")
    broker.add_user_with_certificate("writer", "--publish", "orders")
    broker.start()

    def client(settings):
        return broker.client({"ssl.ca.location": str(broker.directory / "cert.pem")} | settings, "https")

    files = {"ssl.certificate.location": "client.pem", "ssl.key.location": "client.key"}
    writer = client({name: str(broker.directory / file) for name, file in files.items()})
    schema_id = writer.register_schema(SUBJECT, INT)
    reader = client({"basic.auth.user.info": f"reader:{secret}"})
    assert reader.get_schema(schema_id) == INT
    assert error_code(reader.register_schema, SUBJECT, LONG) == 40301
    assert error_code(client({"basic.auth.user.info": "reader:wrong"}).get_subjects) == 401
