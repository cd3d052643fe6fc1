//! The commands for connections, single messages, moves, exports and topology.

use serde_json::{Value, json};

use super::Shell;
use crate::support::{assert_mentions, assert_same_export, each};

fn exported(shell: &Shell, queue: &str) -> Value {
    let lines = shell.output(&format!("export {queue}"));
    lines
        .lines()
        .map(|it| serde_json::from_str::<Value>(it).unwrap())
        .collect()
}

#[test]
fn export_imports_as_the_same_messages_however_it_was_saved() {
    let shell = Shell::new();
    let headers =
        json!({"null": null, "float": 0.1, "whole": 2.0, "list": [1, "é"], "table": {"a": true}});
    let messages = json!([
        {"body": "line\nbreak \u{202e}", "orderingKey": "k", "headers": headers, "tenant": "t", "priority": 2},
        {"bodyBase64": "/wA=", "orderingKeyBase64": "/g==", "delayMs": 3_600_000, "ttlMs": 7_200_000},
        {"bodyRef": "s3://bucket/object", "timestampMs": 5},
        {"body": ""},
    ]);
    shell
        .server
        .send(
            "POST",
            "/v1/queues/jobs/messages",
            json!({"messages": messages}),
        )
        .ok();
    shell
        .run("export jobs --output saved.jsonl")
        .exits(0, &["exported 4 messages"]);
    shell
        .run("export jobs --output saved.jsonl")
        .exits(1, &["exists"]);
    let clean = shell.read("saved.jsonl").unwrap();
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n"));
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    for (number, file) in [clean.trim_end().as_bytes(), windows.as_bytes(), &utf16]
        .iter()
        .enumerate()
    {
        shell.output(&format!("queue create copy{number}"));
        shell
            .pipe(file, &format!("import copy{number}"))
            .exits(0, &["imported 4 messages"]);
        assert_same_export(
            &exported(&shell, &format!("copy{number}")),
            &exported(&shell, "jobs"),
        );
    }
}

#[test]
fn largest_binary_message_is_exported_and_imported() {
    let shell = Shell::new();
    let client = tolva::client::Client::connect(&shell.url).unwrap();
    let message = tolva::Message::new(vec![0; tolva::limits::MAX_BODY_BYTES]);
    client
        .open_queue("jobs")
        .unwrap()
        .producer()
        .publish(message)
        .unwrap();
    shell.output("queue create copy");
    shell.output("export jobs -o large.jsonl");
    shell.output("import copy large.jsonl");
    let copy = client
        .open_queue("copy")
        .unwrap()
        .consumer()
        .unwrap()
        .recv()
        .unwrap();
    assert!(copy.body() == vec![0; tolva::limits::MAX_BODY_BYTES]);
}

#[test]
fn wrong_import_names_its_line_and_stores_nothing() {
    let shell = Shell::new();
    for (line, cause) in [
        (r#"{"bdy": "b"}"#, "bdy"),
        (r#"{"body": "b""#, "JSON"),
        (r#"{"bodyBase64": "!"}"#, "bodyBase64"),
    ] {
        shell.write("in.jsonl", format!("{{\"body\": \"a\"}}\r\n\r\n{line}\r\n"));
        shell
            .run("import jobs in.jsonl")
            .exits(2, &["in.jsonl, line 3", cause]);
    }
    assert_eq!(shell.stats()["lag"], 0);
    shell
        .pipe(
            "{\"body\": \"a\"}\n{\"body\": \"b\"}",
            "import jobs --from-line 2 --rate 100",
        )
        .exits(0, &["1 message"]);
    assert_eq!(shell.output("recv jobs"), "b\n");
}

#[test]
fn message_is_found_shown_moved_and_cancelled() {
    let shell = Shell::new();
    shell.output("queue create later");
    shell.output("send jobs other");
    shell.output("send jobs wanted --key k --delay 1h");
    let found = shell.run("message search jobs --key k --json").json()["messages"].take();
    assert_eq!(each(&found, "body"), ["wanted"]);
    let id = found[0]["id"].as_str().unwrap();
    assert_mentions(
        &shell.output("queue peek jobs"),
        &["STATE", "delayed", "ready"],
    );

    shell
        .run("move jobs later")
        .exits(2, &["no messages were selected"]);
    shell
        .run(&format!("move jobs later {id}"))
        .exits(0, &["moved 1 message"]);
    assert_mentions(&shell.output("task list"), &["move", "finished", "later"]);
    shell
        .run(&format!("message show later {id}"))
        .exits(0, &["delayed", "wanted"]);
    shell.output(&format!("message make-due later {id}"));
    shell
        .run(&format!("message show later {id}"))
        .exits(0, &["ready"]);
    shell.output(&format!("message cancel later {id}"));
    shell
        .run(&format!("message show later {id}"))
        .exits(3, &[id]);
}

#[test]
fn move_in_the_background_is_stopped() {
    let shell = Shell::new();
    shell.output("queue create later");
    shell.pipe("x\n".repeat(100), "send jobs").exits(0, &[]);
    let task = shell
        .run("move jobs later --all --rate 1 --background --json")
        .json();
    let id = task["id"].as_str().unwrap();
    shell
        .run(&format!("task stop {id}"))
        .exits(0, &["has stopped"]);
    shell
        .run(&format!("task watch {id}"))
        .exits(1, &["has stopped"]);
}

#[test]
fn connection_is_listed_and_closed() {
    let shell = Shell::new();
    let _client = tolva::client::Client::builder(&shell.url)
        .name("mailer")
        .connect()
        .unwrap();
    assert_mentions(
        &shell.output("connection list"),
        &["mailer", "tolva command line"],
    );
    let id = shell.run("connection list mailer --json").json()["connections"][0]["id"].take();
    shell
        .run(&format!("connection close {}", id.as_str().unwrap()))
        .exits(0, &["closed"]);
}

#[test]
fn definitions_and_policies_cover_every_namespace() {
    let shell = Shell::new();
    shell.output("queue create orders --namespace shop --tenant-max-in-flight 2");
    shell.output("policy set cap job* --max-messages 5");
    assert_mentions(
        &shell.output("policy list"),
        &["cap", "job*", "max-messages 5"],
    );
    assert_eq!(shell.output("namespace list"), "(default)\nshop\n");
    assert_mentions(
        &shell.output("top -A -i 50ms"),
        &["NAMESPACE", "shop", "orders", "jobs"],
    );
    assert_mentions(
        &shell.output("queue list rder -A --sort depth"),
        &["shop", "orders"],
    );

    let file = shell.output("definitions export --omit-defaults");
    shell
        .pipe(&file, "definitions apply -")
        .exits(0, &["nothing to change"]);
    shell.output("queue set orders --namespace shop --tenant-max-in-flight 3");
    shell.output("policy delete cap");
    shell.write(
        "topology.json",
        format!("\u{feff}{}", file.replace('\n', "\r\n")),
    );
    let changes = [
        "create policy \"cap\"",
        "tenantMaxInFlight: 3 -> 2",
        "would make 2 changes",
    ];
    shell
        .run("definitions apply topology.json --dry-run")
        .exits(0, &changes);
    shell
        .run("definitions apply topology.json")
        .exits(0, &["made 2 changes"]);
    assert_eq!(shell.output("definitions export --omit-defaults"), file);
}
