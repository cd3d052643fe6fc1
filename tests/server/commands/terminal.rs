//! Whatever a name, header, body or reason holds, none of it reaches a terminal as a control code.

use serde_json::json;

use super::Shell;
use crate::support::eventually;

/// It clears the screen, sets the title, overwrites the line, and turns the text around.
const HOSTILE: &str = "\x1b[2J\x1b]0;owned\x07\u{9b}31m\r\x08\u{202e}";
/// A name cannot hold a control code, but it can hold the rest.
const NAME: &str = "gpj\u{202e}exe";
const NAME_IN_PATH: &str = "gpj%E2%80%AEexe";

#[track_caller]
fn assert_spelled_out(shown: &str) {
    let is_raw = |it: char| it == '\u{202e}' || it.is_control() && it != '\n';
    assert!(
        !shown.contains(is_raw) && shown.contains("202e"),
        "{shown:?}"
    );
}

#[test]
fn messages_and_names_are_spelled_out() {
    let shell = Shell::new();
    let path = format!("/v1/queues/{NAME_IN_PATH}");
    let post = |route: &str, body| {
        shell
            .server
            .send("POST", &format!("{path}/{route}"), body)
            .ok()
    };
    shell.server.create(&path, json!({"tier": NAME}));
    let message = json!({"body": HOSTILE, "headers": {HOSTILE: HOSTILE}, "orderingKey": HOSTILE});
    post("messages", json!({"messages": [message, message, message]}));
    let receipt = post("lease", json!({}))["messages"][0]["receipt"].take();
    post(
        "nack",
        json!({"receipts": [receipt], "reason": HOSTILE, "permanent": true}),
    );
    let letters = || shell.server.get(&format!("{path}/dead-letters")).ok()["messages"].take();
    eventually("the dead letter arrives", || letters().get(0).map(drop));

    for line in [
        "queue list",
        "top -n 1 -i 50ms",
        "queue show @",
        "queue peek @",
        "dlq list @",
        "recv @",
        "recv @x",
    ] {
        for format in ["", " --json"] {
            assert_spelled_out(&shell.on_terminal(&(line.replace('@', NAME) + format), ""));
        }
    }
}

#[test]
fn file_names_are_spelled_out() {
    let shell = Shell::new();
    assert_spelled_out(&shell.on_terminal(&format!("backup '{HOSTILE}'"), ""));
    assert_spelled_out(
        &shell.on_terminal(&format!("restore '{HOSTILE}' --data-dir 'to{HOSTILE}'"), ""),
    );
}

#[test]
fn the_log_spells_out_names() {
    let shell = Shell::new();
    for partitions in [1, 2] {
        shell.server.create(
            &format!("/v1/queues/{NAME_IN_PATH}"),
            json!({"partitions": partitions}),
        );
    }
    assert_spelled_out(&shell.server.process.log());
}

#[test]
fn a_backup_is_not_written_to_a_terminal() {
    let shown = Shell::new().on_terminal("backup -", "");
    assert_eq!(
        shown,
        "error: a backup is binary data; send it to a file or a pipe, not a terminal\n"
    );
}
