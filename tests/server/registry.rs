//! The Schema Registry's API, and the topics that check messages against it.

use std::ops::Deref;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use tolva::{ErrorKind, Message};

use crate::support::{Client, Resource, Response, Server, assert_mentions, each, tolva};

const VALUE_CHECK: &str = "kafka:confluent.value.schema.validation";
const KEY_CHECK: &str = "kafka:confluent.key.schema.validation";

/// A client of the registry's port.
struct Registry(Client);

fn start(flags: &[&str]) -> (Server, Registry) {
    let mut server = Server::start_with(&[&["--schema-registry=127.0.0.1:0"], flags].concat());
    let registry = Registry::of(&mut server);
    (server, registry)
}

impl Registry {
    fn of(server: &mut Server) -> Self {
        Self(Client::new(server.process.address("schema-registry+http")))
    }

    fn register(&self, subject: &str, schema: &Value) -> Response {
        self.send("POST", &format!("/subjects/{subject}/versions"), schema)
    }

    #[track_caller]
    fn id(&self, subject: &str, schema: &Value) -> u32 {
        self.register(subject, schema).ok()["id"].as_u64().unwrap() as u32
    }

    fn delete(&self, path: &str) -> Response {
        self.send("DELETE", path, "")
    }

    fn set_level(&self, path: &str, level: &str) -> Response {
        self.send("PUT", path, json!({"compatibility": level}))
    }

    fn set_mode(&self, path: &str, mode: &str) -> Response {
        self.send("PUT", path, json!({"mode": mode}))
    }
}

impl Deref for Registry {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.0
    }
}

impl Response {
    #[track_caller]
    fn has_code(&self, code: u16, parts: &[&str]) {
        let status = if code < 1000 { code } else { code / 100 };
        let found = (self.status, &self.json["error_code"]);
        assert_eq!(found, (status, &json!(code)), "{}", self.json);
        assert_mentions(self.json["message"].as_str().unwrap(), parts);
    }
}

fn avro(schema: Value) -> Value {
    json!({"schema": schema.to_string()})
}

fn record(name: &str, fields: Value) -> Value {
    avro(json!({"type": "record", "name": name, "fields": fields}))
}

fn order(id_type: &str) -> Value {
    record("shop.Order", json!([{"name": "id", "type": id_type}]))
}

fn proto(text: &str) -> Value {
    json!({"schemaType": "PROTOBUF", "schema": format!("syntax = 'proto3'; {text}")})
}

fn with(mut schema: Value, field: &str, value: Value) -> Value {
    schema[field] = value;
    schema
}

fn referring(schema: Value, name: &str, subject: &str) -> Value {
    let reference = json!({"name": name, "subject": subject, "version": 1});
    with(schema, "references", json!([reference]))
}

fn framed(id: u32, payload: &[u8]) -> Vec<u8> {
    [&[0][..], &id.to_be_bytes(), payload].concat()
}

fn publish(topic: &Resource, body: &[u8]) -> Response {
    let message = json!({"bodyBase64": BASE64_STANDARD.encode(body)});
    topic.post("/messages", message)
}

#[test]
fn schema_has_one_id_under_every_subject_however_it_is_spelt() {
    let (_server, registry) = start(&[]);
    let first = registry.register("a", &order("int"));
    let content_type = &first.headers["content-type"];
    assert_eq!(content_type, "application/vnd.schemaregistry.v1+json");
    assert_eq!(first.ok(), json!({"id": 1, "version": 1}));
    assert_eq!(registry.id("a", &order("long")), 2);
    let respelt = r#"{"fields": [{"type": {"type": "int"}, "name": "id"}],
        "namespace": "shop", "name": "Order", "type": "record"}"#;
    let respelt = json!({"schema": respelt});
    assert_eq!(registry.id("b%2Fc", &respelt), 1);
    assert_eq!(registry.register("a", &respelt).ok()["version"], 1);

    let get = |path: &str| registry.get(path).ok();
    assert_eq!(get("/subjects"), json!(["a", "b/c"]));
    assert_eq!(get("/subjects?subjectPrefix=b"), json!(["b/c"]));
    assert_eq!(get("/subjects/a/versions"), json!([1, 2]));
    assert_eq!(get("/subjects/a/versions/-1")["id"], 2);
    assert_eq!(get("/subjects/a/versions/1/schema")["name"], "shop.Order");
    assert_eq!(get("/schemas/ids/2"), order("long"));
    assert_eq!(get("/schemas/ids/1/subjects"), json!(["a", "b/c"]));
    let second_use = json!([{"subject": "b/c", "version": 1}]);
    assert_eq!(get("/schemas/ids/1/versions?offset=1"), second_use);
    assert_eq!(each(&get("/schemas"), "id"), [1, 2, 1]);
    assert_eq!(each(&get("/schemas?offset=1&limit=1"), "id"), [2]);
    assert_eq!(each(&get("/schemas?latestOnly=true"), "id"), [2, 1]);
    let found = registry.send("POST", "/subjects/a", order("long")).ok();
    assert_eq!(found, get("/subjects/a/versions/latest"));
}

#[test]
fn bad_requests_get_the_codes_that_clients_know() {
    let (_server, registry) = start(&[]);
    registry.id("a", &order("int"));
    for (path, code, part) in [
        ("/subjects/b/versions", 40401, "no subject \"b\""),
        ("/subjects/a/versions/2", 40402, "its latest is 1"),
        ("/subjects/a/versions/0", 42202, "not a version"),
        ("/schemas/ids/9", 40403, "no schema 9"),
        ("/config/a", 40408, "of its own"),
        ("/mode/a", 40409, "of its own"),
        ("/subjects/:.other:a/versions", 42208, "context"),
        ("/subjects?limit=x", 400, "limit"),
        ("/associations", 404, "does not support"),
    ] {
        registry.get(path).has_code(code, &[part]);
    }
    let descriptor = |bytes: &[u8]| with(proto(""), "schema", json!(BASE64_STANDARD.encode(bytes)));
    let too_long = json!({"schema": " ".repeat(300_000)});
    let with_rules = with(order("int"), "ruleSet", json!({"domainRules": []}));
    for (schema, part) in [
        (json!({}), "no \"schema\""),
        (order("itn"), "itn"),
        (proto("message {"), "Protobuf"),
        (descriptor(b"\x22\xff\xff\xff\xff\x0f"), "neither"),
        (too_long, "limit"),
        (with(order("int"), "schemaType", json!("XML")), "PROTOBUF"),
        (with_rules, "data contracts"),
        (referring(order("int"), "x", "gone"), "no subject \"gone\""),
        (referring(proto(""), "x", "a"), "not a registered Protobuf"),
    ] {
        registry.register("b", &schema).has_code(42201, &[part]);
    }
    let absent = registry.send("POST", "/subjects/a", order("long"));
    absent.has_code(40403, &["has this schema"]);
    (registry.send("POST", "/subjects/a", "{")).has_code(400, &["not valid JSON"]);
    (registry.set_level("/config", "SIDEWAYS")).has_code(42203, &["FULL_TRANSITIVE"]);
    (registry.set_mode("/mode", "WRITEONLY")).has_code(42204, &["IMPORT"]);
    (registry.send("PUT", "/config", json!({"alias": "x"}))).has_code(400, &["alias"]);
    assert_eq!(registry.get("/subjects").ok(), json!(["a"]));
}

#[test]
fn each_level_compares_with_its_versions_in_its_directions() {
    let (_server, registry) = start(&[]);
    registry.set_level("/config/a", "none").ok();
    for kind in ["string", "long"] {
        registry.id("a", &order(kind));
    }
    let test = |kind, version: &str| {
        let path = format!("/compatibility/subjects/a/versions/{version}?verbose=True");
        registry.send("POST", &path, order(kind)).ok()
    };
    for (level, expected) in [
        ("NONE", [true, true, true]),
        ("BACKWARD", [false, true, true]),
        ("FORWARD", [true, true, false]),
        ("FULL", [false, true, false]),
        ("BACKWARD_TRANSITIVE", [false; 3]),
        ("FORWARD_TRANSITIVE", [false; 3]),
        ("FULL_TRANSITIVE", [false; 3]),
    ] {
        registry.set_level("/config/a", level).ok();
        let verdicts = ["int", "long", "double"].map(|it| test(it, "")["is_compatible"] == true);
        assert_eq!(verdicts, expected, "{level}");
    }
    assert_eq!(test("long", "latest")["is_compatible"], true);
    let reason = &test("long", "1")["messages"][0];
    assert_mentions(reason.as_str().unwrap(), &["version 1", "at /id"]);

    let deleted = registry.delete("/config/a").ok();
    assert_eq!(deleted["compatibilityLevel"], "FULL_TRANSITIVE");
    (registry.register("a", &order("int"))).has_code(409, &["not backward compatible"]);
    registry.set_level("/config", "FORWARD").ok();
    let inherited = registry.get("/config/a?defaultToGlobal=true").ok();
    assert_eq!(inherited, json!({"compatibilityLevel": "FORWARD"}));
    assert_eq!(registry.id("a", &order("int")), 3);
}

#[test]
fn protobuf_file_is_compared_message_by_message_and_normalized_on_request() {
    let (_server, registry) = start(&[]);
    let first = "message A { int32 x = 1; B y = 2; } message B { string z = 1; }";
    assert_eq!(registry.id("p", &proto(first)), 1);
    assert_eq!(registry.id("p", &proto(&format!("/* new */ {first}"))), 1);
    let reordered = proto("message A { .B y = 2; int32 x = 1; } message B { string z = 1; }");
    (registry.send("POST", "/subjects/p", &reordered)).has_code(40403, &[]);
    let normalized = |schema| registry.send("POST", "/subjects/p?normalize=true", schema);
    assert_eq!(normalized(reordered).ok()["id"], 1);
    normalized(proto(&format!("option go_package = 'p'; {first}"))).has_code(40403, &[]);

    let retyped = proto(&first.replace("string", "double"));
    registry.register("p", &retyped).has_code(409, &["/z"]);
    let shorter = proto("message A { int32 x = 1; }");
    (registry.register("p", &shorter)).has_code(409, &["the message B"]);
    assert_eq!(
        registry.id("p", &proto(&format!("message C {{}} {first}"))),
        2
    );
    assert_eq!(registry.id("enums", &proto("enum E { NONE = 0; }")), 3);
}

#[test]
fn version_is_hidden_before_it_is_removed_and_its_id_is_never_given_again() {
    let (_server, registry) = start(&[]);
    registry.id("order", &order("int"));
    let batch = record("Batch", json!([{"name": "first", "type": "shop.Order"}]));
    assert_eq!(registry.id("batch", &referring(batch, "o", "order")), 2);
    let referrers = registry.get("/subjects/order/versions/1/referencedby");
    assert_eq!(referrers.ok(), json!([2]));
    (registry.delete("/subjects/order")).has_code(42206, &["schema 2"]);

    let version = "/subjects/batch/versions/1";
    let for_good = format!("{version}?permanent=true");
    registry.delete(&for_good).has_code(40407, &[]);
    assert_eq!(registry.delete(version).ok(), 1);
    registry.delete(version).has_code(40406, &[]);
    registry.get(version).has_code(40401, &[]);
    assert_eq!(
        registry.get(&format!("{version}?deleted=true")).ok()["id"],
        2
    );
    assert_eq!(
        registry.get("/subjects?deletedOnly=true").ok(),
        json!(["batch"])
    );
    registry.get("/schemas/ids/2").ok();

    let remove_order = || registry.delete("/subjects/order?permanent=true");
    remove_order().has_code(40405, &[]);
    assert_eq!(registry.delete("/subjects/order").ok(), json!([1]));
    registry.delete("/subjects/order").has_code(40404, &[]);
    remove_order().has_code(42206, &["schema 2"]);
    registry.delete(&for_good).ok();
    remove_order().ok();
    registry.get("/schemas/ids/1").has_code(40403, &[]);
    let again = registry.register("order", &order("int")).ok();
    assert_eq!(again, json!({"id": 3, "version": 1}));
}

#[test]
fn import_keeps_ids_and_versions_and_read_only_changes_nothing() {
    let (_server, registry) = start(&[]);
    let placed = |kind, id: u32, version: u32| {
        with(
            with(order(kind), "id", json!(id)),
            "version",
            json!(version),
        )
    };
    (registry.register("a", &placed("int", 70, 5))).has_code(42205, &["import mode"]);
    registry.set_mode("/mode", "IMPORT").ok();
    for _ in 0..2 {
        assert_eq!(registry.id("a", &placed("int", 70, 5)), 70);
    }
    assert_eq!(registry.id("a", &placed("string", 8, 2)), 8);
    (registry.register("b", &placed("long", 70, 1))).has_code(42205, &["id 70"]);
    (registry.register("a", &placed("long", 71, 5))).has_code(42205, &["version 5"]);
    (registry.register("a", &order("long"))).has_code(42205, &["must include an id"]);

    registry.set_mode("/mode", "READONLY").ok();
    assert_eq!(registry.id("a", &order("int")), 70);
    (registry.register("a", &order("long"))).has_code(42205, &["read-only"]);
    registry.delete("/subjects/a").has_code(42205, &[]);
    registry.set_level("/config/a", "NONE").has_code(42205, &[]);
    (registry.set_mode("/mode", "IMPORT")).has_code(42205, &["force=true"]);
    registry.set_mode("/mode/a", "READWRITE").ok();
    let next = registry.register("a", &order("long")).ok();
    assert_eq!(next, json!({"id": 71, "version": 6}));
    registry.set_mode("/mode", "READONLY_OVERRIDE").ok();
    registry
        .register("a", &order("double"))
        .has_code(42205, &[]);
}

#[test]
fn concurrent_registrations_each_get_their_own_id() {
    let (_server, registry) = start(&[]);
    let register = |n| registry.id(&format!("s{n}"), &record(&format!("R{n}"), json!([])));
    let mut ids = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..16).map(|n| scope.spawn(move || register(n))));
        Vec::from_iter(threads.into_iter().map(|it| it.join().unwrap()))
    });
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter(1..=16));
}

#[test]
fn registry_outlasts_kills_a_repair_and_a_restore() {
    let (mut server, registry) = start(&[]);
    registry.id("money", &proto("message Money { int64 cents = 1; }"));
    let sale = proto("import 'money.proto'; message Sale { Money total = 1; }");
    let sale = referring(sale, "money.proto", "money");
    let id = registry.id("sales-value", &sale);
    for (subject, kind) in [("hidden", "int"), ("gone", "long")] {
        registry.id(subject, &order(kind));
        registry.delete(&format!("/subjects/{subject}")).ok();
    }
    registry.delete("/subjects/gone?permanent=true").ok();
    registry.set_level("/config/money", "FULL").ok();
    registry.set_mode("/mode/money", "READONLY").ok();
    let sales = server.create("/v1/topics/sales", json!({"labels": {VALUE_CHECK: "true"}}));
    let paths = [
        "/schemas?deleted=true",
        "/subjects",
        "/config/money",
        "/mode/money",
    ];
    let survey = |registry: &Registry| paths.map(|path| registry.get(path).ok());
    let before = survey(&registry);
    let directory = TempDir::new().unwrap();
    let url = format!("http://{}", server.address());
    tolva(directory.path(), &["backup", "--url", &url, "saved"]).exits(0, &[]);

    // The second start reads the catalog that the first has rewritten.
    server.crash_and_restart();
    server.process.signal(Signal::KILL);
    server.process.exit_code();
    tolva(server.data_dir().parent().unwrap(), &["repair"]).exits(0, &[]);
    server.restart();
    let registry = Registry::of(&mut server);
    assert_eq!(survey(&registry), before);
    publish(&sales, &framed(id, b"\0\x0a\x02\x08\x07")).ok();
    publish(&sales, &framed(id, b"\0\x08\x07")).fails(400, "invalid", &["/total"]);
    assert_eq!(registry.id("sales-value", &sale), id);
    assert_eq!(registry.id("new", &order("long")), 5);

    tolva(
        directory.path(),
        &["restore", "saved", "--data-dir", "copy"],
    )
    .exits(0, &[]);
    let (_copy, registry) = start(&[
        "--data-dir",
        directory.path().join("copy").to_str().unwrap(),
    ]);
    assert_eq!(survey(&registry), before);
    assert_eq!(registry.id("new", &order("double")), 100_005);
}

#[test]
fn registry_stops_growing_at_its_share_of_the_memory_budget() {
    let (_server, registry) = start(&["--memory", "64MiB"]);
    let large = |n: u32| {
        let name = format!("R{n}");
        avro(json!({"type": "fixed", "name": name, "size": 1, "doc": "x".repeat(200_000)}))
    };
    let mut replies = (0..40).map(|n| registry.register(&format!("s{n}"), &large(n)));
    let refusal = replies.find(|it| it.status != 200).unwrap();
    refusal.has_code(429, &["memory budget"]);
    registry.delete("/subjects/s0").ok();
    registry.delete("/subjects/s0?permanent=true").ok();
    registry.id("last", &large(99));
}

#[test]
fn subject_has_the_rights_of_its_topic() {
    let directory = TempDir::new().unwrap();
    let logins = [
        "root --admin *",
        "writer --publish orders",
        "reader --consume orders",
        "owner --admin orders",
        "stranger --admin orders-value",
    ]
    .map(|words| {
        let words = Vec::from_iter(["user", "add"].into_iter().chain(words.split(' ')));
        let secret = tolva(directory.path(), &words).stdout;
        BASE64_STANDARD.encode(format!("{}:{}", words[2], secret.trim()))
    });
    let users = directory.path().join("users.toml");
    let (_server, nobody) = start(&["--users", users.to_str().unwrap()]);
    let [root, writer, reader, owner, stranger] =
        logins.map(|it| Registry(nobody.with("authorization", format!("Basic {it}"))));
    let unknown = nobody.get("/subjects");
    unknown.has_code(401, &[]);
    assert!(unknown.headers.contains_key("www-authenticate"));

    let secret_id = root.id("payroll-value", &order("string"));
    root.id("shared", &order("int"));
    let batch = record("Batch", json!([{"name": "first", "type": "shop.Order"}]));
    let batch = referring(batch, "o", "shared");
    (writer.register("orders-value", &batch)).has_code(40301, &["\"shared\""]);
    reader
        .get("/subjects/shared/versions/1")
        .has_code(40301, &[]);
    let id = root.id("orders-value", &batch);
    // A readable schema now needs that version, and no other.
    reader.get("/subjects/shared/versions/1").ok();
    reader
        .get("/subjects/shared/versions/latest")
        .has_code(40301, &[]);
    assert_eq!(writer.id("orders-value", &batch), id);

    assert_eq!(writer.id("orders-key", &order("int")), 2);
    assert_eq!(
        reader.get("/schemas/ids/2/subjects").ok(),
        json!(["orders-key"])
    );
    assert_eq!(
        reader.get("/subjects").ok(),
        json!(["orders-key", "orders-value"])
    );
    assert_eq!(each(&reader.get("/schemas").ok(), "id"), [2, id]);
    (reader.get(&format!("/schemas/ids/{secret_id}"))).has_code(40403, &[]);
    assert_eq!(stranger.get("/subjects").ok(), json!([]));
    for refused in [
        reader.register("orders-key", &order("long")),
        stranger.get("/subjects/orders-value/versions"),
        reader.get("/subjects/absent/versions"),
        reader.get("/config/payroll-value"),
        reader.send("POST", "/subjects/payroll-value", order("string")),
        reader.send(
            "POST",
            "/compatibility/subjects/payroll-value/versions",
            order("int"),
        ),
        writer.delete("/subjects/orders-key"),
        writer.delete("/subjects/orders-key/versions/1"),
        writer.set_level("/config/orders-key", "NONE"),
        writer.set_mode("/mode/orders-key", "READONLY"),
        owner.set_level("/config", "NONE"),
        owner.register("orders-key", &with(order("long"), "id", json!(99))),
    ] {
        refused.has_code(40301, &[]);
    }
    owner.set_level("/config/orders-key", "NONE").ok();
    owner.delete("/subjects/orders-key").ok();
}

#[test]
fn topic_takes_only_bodies_that_fit_a_schema_of_its_subject() {
    let (mut server, registry) = start(&[]);
    let topic = server.create("/v1/topics/t", json!({"labels": {VALUE_CHECK: "true"}}));
    publish(&topic, &framed(1, b"\x02")).fails(400, "invalid", &["id 1", "the topic's subject"]);
    registry.set_level("/config", "NONE").ok();
    let avro_id = registry.id("t-value", &order("string"));
    let json = json!({"schemaType": "JSON", "schema": r#"{"required": ["id"]}"#});
    let json_id = registry.id("t-value", &json);
    let file = "message A { map<string, bool> m = 1; message B { string s = 1; } }";
    let proto_id = registry.id("t-value", &proto(file));
    let bytes_id = registry.id("t-value", &avro(json!("bytes")));
    let foreign_id = registry.id("other-value", &order("int"));
    for body in [
        framed(avro_id, b"\x02a"),
        framed(json_id, br#"{"id": 1}"#),
        framed(proto_id, b"\0"),
        framed(proto_id, b"\x04\0\0\x0a\x01\x7f"),
        framed(bytes_id, b"any"),
    ] {
        publish(&topic, &body).ok();
    }
    for (body, part) in [
        (b"plain text".to_vec(), "header"),
        (vec![0, 0, 0], "header"),
        (framed(foreign_id, b"\x02"), "not registered"),
        (framed(avro_id, b"\xfe\xff\xff\xff\x0f"), "at /id"),
        (framed(json_id, b"{}"), "id"),
        (framed(proto_id, b""), "missing"),
        (framed(proto_id, b"\x02\x02"), "index 1"),
        (framed(proto_id, b"\x02\x01"), "negative"),
        (framed(proto_id, b"\xfe\xff\xff\xff\x0f"), "the limit is 64"),
        (framed(proto_id, b"\x04\0\0\x0a\x01\xff"), "UTF-8"),
    ] {
        publish(&topic, &body).fails(400, "invalid", &["\"t\" rejects", part]);
    }
    let by_reference = topic.post("/messages", json!({"bodyRef": "s3://x"}));
    by_reference.fails(400, "invalid", &["bodyRef"]);

    let native = server.native().connect().unwrap().open_topic("t").unwrap();
    let producer = native.producer();
    let send = |body: Vec<u8>| producer.send(Message::new(body))?.wait();
    send(framed(avro_id, b"\0")).unwrap();
    registry.delete("/subjects/t-value/versions/1").ok();
    let refusal = send(framed(avro_id, b"\0")).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Invalid, "{refusal}");
    server.create("/v1/topics/t", json!({"labels": {VALUE_CHECK: "false"}}));
    publish(&topic, b"plain text").ok();
}

#[test]
fn keys_are_checked_too_and_a_label_picks_the_subject() {
    let (server, registry) = start(&[]);
    let by = |strategy: &str| {
        let class = format!("io.confluent.kafka.serializers.subject.{strategy}");
        let labels = json!({KEY_CHECK: "true", "kafka:confluent.key.subject.name.strategy": class});
        server.create("/v1/topics/t", json!({"labels": labels}))
    };
    let subjects = ["t-key", "shop.Order", "t-shop.Order"];
    let ids = [("int", 0), ("long", 1), ("string", 2)];
    let ids = ids.map(|(kind, at)| registry.id(subjects[at], &order(kind)));
    let strategies = [
        "TopicNameStrategy",
        "RecordNameStrategy",
        "TopicRecordNameStrategy",
    ];
    for (strategy, right_id) in strategies.into_iter().zip(ids) {
        let topic = by(strategy);
        publish(&topic, b"no key").ok();
        for id in ids {
            let key = BASE64_STANDARD.encode(framed(id, b"\0"));
            let reply = topic.post("/messages", json!({"body": "", "orderingKeyBase64": key}));
            match id == right_id {
                true => drop(reply.ok()),
                false => reply.fails(400, "invalid", &["the key", "not registered"]),
            }
        }
    }
    publish(&by("Own"), b"").fails(400, "invalid", &["\"Own\"", "TopicNameStrategy"]);
}
