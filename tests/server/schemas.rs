//! Schemas over HTTP and through the Rust client.

use serde_json::json;
use tolva::{Compatibility, ErrorKind, Message, QueueConfig, Schema};

use crate::support::{Server, assert_mentions, each, tolva};

#[test]
fn routes_add_show_and_delete_versions() {
    let server = Server::start();
    for owner in [
        server.queue(json!({})),
        server.create("/v1/topics/events", json!({})),
    ] {
        let of =
            |kind| json!({"type": "record", "name": "R", "fields": [{"name": "id", "type": kind}]});
        let add = |schema, compatibility: Option<&str>| {
            owner.post(
                "/schemas",
                json!({"format": "avro", "schema": schema, "compatibility": compatibility}),
            )
        };
        assert_eq!(add(of("int"), None).ok(), json!({"version": 1}));
        add(of("long"), Some("full")).fails(409, "conflict", &["not forward compatible", "at /id"]);
        assert_eq!(
            add(of("long").to_string().into(), None).ok(),
            json!({"version": 2})
        );
        assert_eq!(
            add("string".into(), Some("none")).ok(),
            json!({"version": 3})
        );
        add(of("itn"), None).fails(400, "invalid", &["cannot be used as Avro", "itn"]);
        add(of("int"), Some("backwards")).fails(400, "invalid", &["compatibility", "backward"]);
        owner
            .post("/schemas", json!({"format": "xml", "schema": ""}))
            .fails(400, "invalid", &["format"]);

        let first = json!({"version": 1, "format": "avro", "schema": of("int").to_string(), "compatibility": "backward"});
        assert_eq!(owner.get("/schemas/1").ok(), first);
        owner
            .get("/schemas/x")
            .fails(400, "invalid", &["give its number"]);
        assert_eq!(
            owner.send("DELETE", "/schemas/2", "").ok(),
            json!({"deleted": true})
        );
        owner
            .get("/schemas/2")
            .fails(404, "notFound", &["the newest version is 3"]);
        assert_eq!(
            each(&owner.get("/schemas").ok()["schemas"], "version"),
            [1, 3]
        );
        owner.send("DELETE", "/schemas", "").ok();
        assert_eq!(owner.get("/schemas").ok(), json!({"schemas": []}));
    }
}

#[test]
fn publish_is_checked_through_a_crash_and_a_repair() {
    let mut server = Server::start();
    let queue = server.queue(json!({}));
    queue
        .post(
            "/schemas",
            json!({"format": "jsonSchema", "schema": {"required": ["id"]}}),
        )
        .ok();
    queue.publish(json!({"body": {"id": 1}}));
    server.crash_and_restart();
    server.process.signal(rustix::process::Signal::TERM);
    server.process.exit_code();

    let data = server.data_dir();
    let mut files = std::fs::read_dir(&data)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    std::fs::remove_file(
        files
            .find(|path| path.to_string_lossy().contains("journal"))
            .unwrap(),
    )
    .unwrap();
    tolva(data.parent().unwrap(), &["check"]).exits(3, &[]);
    tolva(data.parent().unwrap(), &["repair"]).exits(0, &[]);
    server.restart();

    let batch = json!({"messages": [{"body": {"id": 2}}, {"body": {}}]});
    queue.post("/messages", batch).fails(
        400,
        "invalid",
        &["messages[1]", "at /id: this property is required"],
    );
    queue
        .post("/messages", json!({"body": {"id": 2}, "schemaVersion": 7}))
        .fails(400, "invalid", &["version 7"]);
    let deep = json!({"body": "[".repeat(100_000)});
    queue
        .post("/messages", deep)
        .fails(413, "tooLarge", &["limit of 64 levels"]);
    assert_eq!(each(&queue.lease_all()["messages"], "schemaVersion"), [1]);
}

#[test]
fn client_has_each_message_of_a_batch_judged_alone() {
    let mut server = Server::start();
    let queue = server
        .native()
        .connect()
        .unwrap()
        .queue("jobs", QueueConfig::default())
        .unwrap();
    let topic = queue.topic();
    let producer = queue.producer();
    let forged = producer
        .publish(Message::new("x").schema_version(1))
        .unwrap_err();
    assert_mentions(&forged.to_string(), &["it has no schema"]);

    let schema = Schema::protobuf("message A {} message B { required string s = 1; }").message("B");
    assert_eq!(topic.add_schema(schema.clone()), Ok(1));
    let body = |at: u8| {
        if at % 7 == 3 {
            vec![0x0a, 1, 0xff]
        } else {
            vec![0x0a, 1, at]
        }
    };
    let confirms =
        Vec::from_iter((0..100).map(|at| (at, producer.send(Message::new(body(at))).unwrap())));
    let consumer = queue.consumer().unwrap();
    for (at, confirm) in confirms {
        if at % 7 == 3 {
            let error = confirm.wait().unwrap_err();
            assert!(
                error.kind() == ErrorKind::Invalid && error.to_string().contains("at /s"),
                "{error}"
            );
            continue;
        }
        let published = confirm.wait().unwrap();
        let delivery = consumer.recv().unwrap();
        assert_eq!(
            (delivery.id(), delivery.body(), delivery.schema_version()),
            (published.id, &*body(at), Some(1))
        );
        delivery.ack().unwrap();
    }

    let other = Schema::json_schema("true");
    assert_eq!(
        topic.add_schema(other.clone()).unwrap_err().kind(),
        ErrorKind::Conflict
    );
    assert_eq!(
        topic.add_schema(other.compatibility(Compatibility::None)),
        Ok(2)
    );
    assert_eq!(
        (
            topic.schema(1).unwrap().schema,
            topic.schemas().unwrap().len()
        ),
        (schema, 2)
    );
    assert!(
        producer
            .publish(Message::new(body(0)).schema_version(2))
            .is_err()
    );
    topic.delete_schema(2).unwrap();
    producer.publish(Message::new(body(0))).unwrap();
    topic.delete_schemas().unwrap();
    producer.publish(Message::new("anything")).unwrap();
}

#[test]
fn references_pass_through_http_the_client_definitions_and_a_restart() {
    let source = Server::start();
    let jobs = source.create("/v1/queues/jobs", json!({}));
    let references = json!([{"name": "id.json", "schema": {"type": "integer"}}]);
    let text = r#"{"items": {"$ref": "id.json"}}"#;
    let given = json!({"format": "jsonSchema", "schema": text, "references": references});
    assert_eq!(jobs.post("/schemas", given).ok()["version"], 1);
    let schema = Schema::json_schema(text).reference("id.json", r#"{"type":"integer"}"#);

    let file = source.get("/v1/definitions").ok();
    let mut target = Server::start();
    let apply = |server: &Server| {
        server
            .send("POST", "/v1/definitions", json!({"definitions": file}))
            .ok()
    };
    apply(&target);
    target.crash_and_restart();
    assert_eq!(apply(&target)["changes"], json!([]));

    let queue = target
        .native()
        .connect()
        .unwrap()
        .queue("jobs", QueueConfig::default())
        .unwrap();
    assert_eq!(queue.topic().schema(1).unwrap().schema, schema);
    assert_eq!(queue.topic().add_schema(schema), Ok(1));
    queue.producer().publish(Message::new("[1]")).unwrap();
    let misfit = queue.producer().publish(Message::new("[0.5]")).unwrap_err();
    assert_mentions(&misfit.to_string(), &["at /0"]);

    let narrower = Schema::json_schema(text).reference("id.json", "false");
    assert_eq!(
        queue.topic().add_schema(narrower).unwrap_err().kind(),
        ErrorKind::Conflict
    );
}
