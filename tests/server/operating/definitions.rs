use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Process, Response, Server, assert_mentions, serve};

const FILE: &str = r#"{
  "queues": [
    {"name": "jobs", "maxAttempts": 3, "deadLetterExchange": {"name": "failed"}},
    {"name": "parked"},
    {"name": "jobs", "namespace": "shop", "leaseMs": 1000}
  ],

  "topics": [{"name": "events", "retention": "limits", "groups": [{"name": "audit"}]}],
  "exchanges": [{"name": "failed", "type": "topic"}],
  "bindings": [{"source": "failed", "queue": "parked", "key": "a.*"}],
  "policies": [{"name": "cap", "pattern": "p*", "settings": {"maxMessages": 50}}]
}
"#;

fn apply(server: &Server, file: impl Into<Value>, mut options: Value) -> Response {
    options["definitions"] = file.into();
    server.send("POST", "/v1/definitions", options)
}

fn export(server: &Server) -> Value {
    server.get("/v1/definitions?allNamespaces=true").ok()
}

#[test]
fn export_applied_elsewhere_gives_the_same_export_and_again_changes_nothing() {
    let source = Server::start();
    let planned = apply(&source, FILE, json!({"dryRun": true})).ok();
    assert_eq!(source.get("/v1/queues").ok()["queues"], json!([]));
    assert_eq!(apply(&source, FILE, json!({})).ok(), planned);
    assert_eq!(
        apply(&source, FILE, json!({"delete": true})).ok()["changes"],
        json!([])
    );
    assert_eq!(source.get("/v1/queues/parked").ok()["maxMessages"], 50);
    #[cfg(feature = "schemas")]
    source
        .send(
            "POST",
            "/v1/topics/events/schemas",
            json!({"format": "jsonSchema", "schema": {"type": "object"}}),
        )
        .ok();

    for query in ["", "&omitDefaults=true"] {
        let file = source
            .get(&format!("/v1/definitions?allNamespaces=true{query}"))
            .ok();
        let mut target = Server::start();
        apply(&target, file.clone(), json!({})).ok();
        target.crash_and_restart();
        assert_eq!(export(&target), export(&source));
        assert_eq!(
            apply(&target, file, json!({"delete": true})).ok()["changes"],
            json!([])
        );
    }
}

#[test]
fn wrong_file_names_its_line_and_changes_nothing() {
    let server = Server::start();
    let empty = export(&server);
    for (right, wrong, line, cause) in [
        ("\"maxAttempts\"", "\"maxAtempts\"", 3, "maxAttempts"),
        ("1000}", "1000},", 6, "JSON"),
        ("1000", "0", 5, "leaseMs"),
        ("\"parked\"}", "\"jobs\"}", 4, "twice"),
        (
            "\"queue\": \"parked\"",
            "\"queue\": \"missing\"",
            10,
            "missing",
        ),
        ("\"type\": \"topic\"", "\"type\": \"round\"", 9, "round"),
        ("50", "\"many\"", 11, "maxMessages"),
    ] {
        let file = format!(
            "\u{feff}{}",
            FILE.replace(right, wrong).replace('\n', "\r\n")
        );
        let reply = apply(&server, file, json!({}));
        let message = reply.json["error"]["message"].to_string();
        assert_mentions(&message, &[&format!("line {line}:"), cause]);
        assert_eq!(export(&server), empty, "{message}");
    }
}

#[test]
fn only_a_request_to_delete_removes_what_the_file_lacks() {
    let server = Server::start();
    apply(&server, FILE, json!({})).ok();
    let wanted = export(&server);
    let extra = server.create("/v1/queues/extra", json!({"deadLetter": null}));
    extra.publish(json!({"body": "x"}));
    server.create(
        "/v1/topics/events/groups/extra",
        json!({"deadLetter": null}),
    );
    server
        .send(
            "POST",
            "/v1/exchanges/failed/bindings",
            json!({"queue": "parked", "key": "b"}),
        )
        .ok();
    assert_eq!(apply(&server, FILE, json!({})).ok()["total"], 0);

    let planned = apply(&server, FILE, json!({"delete": true, "dryRun": true})).ok();
    let changes = planned["changes"].as_array().unwrap();
    assert_eq!(changes.len(), 3, "{planned}");
    assert_eq!(
        changes.iter().find(|it| it["kind"] == "queue").unwrap()["messages"],
        1
    );
    assert_eq!(extra.stat("lag"), 1);
    apply(&server, FILE, json!({"delete": true})).ok();
    assert_eq!(export(&server), wanted);
}

#[test]
fn server_applies_its_file_before_it_serves_and_refuses_a_wrong_one() {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("topology.json");
    std::fs::write(&file, FILE).unwrap();
    let flags = ["--definitions", file.to_str().unwrap()];
    let server = Server::start_with(&flags);
    assert_eq!(
        server.get("/v1/queues/jobs?namespace=shop").ok()["leaseMs"],
        1000
    );

    std::fs::write(
        &file,
        FILE.replace("\"parked\"}", "\"parked\", \"colour\": 1}"),
    )
    .unwrap();
    let mut refused = Process::spawn(
        serve(directory.path())
            .args(flags)
            .args(["--http", "127.0.0.1:0"]),
    );
    assert_eq!(refused.exit_code(), Some(2));
    assert_mentions(&refused.log(), &["topology.json", "line 4", "colour"]);
}

#[test]
fn deleting_spares_whatever_the_rest_leads_to() {
    let server = Server::start();
    apply(&server, FILE, json!({})).ok();
    server.create("/v1/queues/parked.dlq", json!({}));
    let file = json!({"queues": [{"name": "jobs"}]});
    let planned = apply(&server, file, json!({"delete": true, "dryRun": true})).ok();
    assert_eq!(
        crate::support::each(&planned["changes"], "name"),
        ["events", "cap"]
    );
}
