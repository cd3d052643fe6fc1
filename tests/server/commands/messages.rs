//! `send`, `recv` and `tail`.

use std::io::{self, BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::json;

use super::Shell;
use crate::support::{eventually, finish};

#[test]
fn message_arrives_with_its_options() {
    let shell = Shell::new();
    let id =
        shell.output("send jobs hello -k user-7 -H trace=a=1 --tenant acme --priority 3 --ttl 1h");
    shell.run("send jobs later --delay 1h").exits(0, &[]);
    let got = shell.run("recv jobs --json").json();
    assert_eq!(
        json!([
            got["id"],
            got["body"],
            got["orderingKey"],
            got["headers"],
            got["tenant"],
            got["priority"],
            got["attempt"]
        ]),
        json!([id.trim(), "hello", "user-7", {"trace": "a=1"}, "acme", 3, 1])
    );
    shell.run("recv jobs").exits(6, &["no message"]);
    assert_eq!(
        json!([shell.stats()["acked"], shell.stats()["delayed"]]),
        json!([1, 1])
    );
}

#[test]
fn lines_are_cleaned_and_can_be_sent_again_without_duplicates() {
    let shell = Shell::new();
    shell
        .pipe(
            "\u{feff}one\r\n\r\ntwo\r\n",
            "send jobs -k k --dedupe-key batch",
        )
        .exits(0, &["sent 2 messages"]);
    shell.write("more", "one\ntwo\nthree");
    shell
        .run("send jobs -k k --dedupe-key batch --lines more")
        .exits(0, &["sent 3", "2 duplicates"]);
    assert_eq!(shell.output("recv jobs --all"), "one\ntwo\nthree\n");
}

#[test]
fn file_goes_through_byte_for_byte() {
    let shell = Shell::new();
    let body = b"\xff\0\x1b[2J\r\n\n";
    shell.pipe(body, "send jobs --file -").exits(0, &[]);
    shell.run("queue peek jobs").exits(0, &["<9 bytes>"]);
    assert_eq!(
        shell.command("recv jobs --raw").output().unwrap().stdout,
        body
    );
    shell
        .run("send jobs --file missing")
        .exits(1, &["cannot read missing"]);
}

#[test]
fn full_queue_says_which_lines_were_stored() {
    let shell = Shell::new();
    shell
        .run("queue set jobs --max-messages 2 --overflow reject")
        .exits(0, &[]);
    shell
        .pipe("a\n\nb\nc\n", "send jobs")
        .exits(5, &["line 4:", "sent 2 messages; 1 failed"]);
    let ran = shell.pipe("d\n", "send jobs --json");
    assert_eq!(
        json!([ran.json()["line"], ran.json()["error"]["code"]]),
        json!([1, "full"])
    );
}

#[test]
fn closed_pipe_is_no_error_and_costs_no_message() {
    let shell = Shell::new();
    shell.pipe("a\nb\n", "send jobs -k k").exits(0, &[]);
    for line in [
        "recv jobs --follow",
        "tail jobs --from earliest",
        "queue list",
        "completions bash",
        "send jobs c",
    ] {
        let mut command = shell.command(line);
        command.stdout(io::pipe().unwrap().1);
        let ran = finish(command);
        assert_eq!((ran.code, &*ran.stderr), (Some(0), ""), "{line}");
    }
    assert_eq!(
        json!([shell.stats()["visible"], shell.stats()["retries"]]),
        json!([3, 0])
    );
}

#[test]
fn tail_follows_every_partition_and_send_follows_a_live_pipe() {
    let shell = Shell::new();
    shell
        .run("topic create events --retention limits --partitions 2")
        .exits(0, &[]);
    shell.run("send events old --partition 0").exits(0, &[]);
    let mut tail = shell
        .command("tail events --from 0 -n 2")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(tail.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "old");
    let mut send = shell
        .command("send events --partition 1")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    send.stdin.as_ref().unwrap().write_all(b"n\n").unwrap();
    assert_eq!(Vec::from_iter(lines), ["n"]);
    assert!(tail.wait().unwrap().success() && send.wait().unwrap().success());
    assert_eq!(shell.output("tail events --no-follow --partition 1"), "n\n");
}

#[test]
fn dash_is_not_sent_in_place_of_standard_input() {
    Shell::new()
        .pipe("a\n", "send jobs -")
        .exits(2, &["--file -"]);
}

#[test]
fn refusal_ends_send_while_its_pipe_is_quiet() {
    let shell = Shell::new();
    shell
        .run("queue set jobs --max-messages 1 --overflow reject")
        .exits(0, &[]);
    let mut send = shell
        .command("send jobs")
        .stdin(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    send.stdin
        .as_ref()
        .unwrap()
        .write_all(b"a\nb\nunfinished")
        .unwrap();
    assert_eq!(
        eventually("send to exit", || send.try_wait().unwrap()).code(),
        Some(5)
    );
}

#[test]
fn slow_reader_costs_recv_no_lease() {
    let shell = Shell::new();
    shell
        .run("queue set jobs --lease 1s --max-attempts 1")
        .exits(0, &[]);
    let lines = ("x".repeat(100_000) + "\n").repeat(3);
    shell.pipe(&lines, "send jobs").exits(0, &[]);
    let recv = shell
        .command("recv jobs --all")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    eventually("the leases", || {
        (shell.stats()["inFlight"] == 3).then_some(())
    });
    shell.run("send jobs clock --delay 1500ms").exits(0, &[]);
    eventually("a lease's time to pass", || {
        (shell.stats()["delayed"] == 0).then_some(())
    });
    assert!(
        recv.wait_with_output()
            .unwrap()
            .stdout
            .starts_with(lines.as_bytes())
    );
    assert_eq!(
        json!([shell.stats()["acked"], shell.stats()["deadLetters"]]),
        json!([4, 0])
    );
}

#[test]
fn tail_follows_a_partition_that_is_added() {
    let shell = Shell::new();
    shell.run("send jobs old").exits(0, &[]);
    let mut tail = shell
        .command("tail jobs --from 0 -n 2")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(tail.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "old");
    shell.run("queue set jobs --partitions 2").exits(0, &[]);
    shell.run("send jobs new --partition 1").exits(0, &[]);
    assert!(eventually("tail to exit", || tail.try_wait().unwrap()).success());
    assert_eq!(Vec::from_iter(lines), ["new"]);
}
