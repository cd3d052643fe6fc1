//! `queue`, `topic`, `group`, `dlq` and `top`, and what all commands share: URLs, errors and exit
//! codes.

use serde_json::json;

use super::Shell;

#[test]
fn queue_is_changed_paused_purged_and_deleted() {
    let shell = Shell::new();
    let flags = "--lease 2min --max-bytes 1.5GiB --max-attempts none --overflow drop-oldest --backoff 1s..1m --rate 1k/s";
    let queue = shell.run(&format!("queue set jobs {flags} --json")).json();
    assert_eq!(
        json!([
            queue["leaseMs"],
            queue["maxBytes"],
            queue["maxAttempts"],
            queue["overflow"],
            queue["ratePerSec"]
        ]),
        json!([120_000, 3_u64 << 29, null, "dropOldest", 1000.0])
    );
    shell.run("queue show jobs").exits(
        0,
        &[
            "lease                 2m",
            "1.50 GiB",
            "initial 1s",
            "max 1m",
        ],
    );
    shell
        .run("queue set jobs --partitions 2")
        .exits(0, &["warning: adding partitions"]);
    shell.run("queue create jobs").exits(0, &["already exists"]);
    shell.pipe("a\nb\n", "send jobs").exits(0, &[]);
    shell.run("queue pause jobs").exits(0, &["paused"]);
    shell.run("recv jobs").exits(6, &[]);
    shell
        .run("queue list")
        .exits(0, &["VISIBLE", "jobs        2", "yes"]);
    shell.run("queue resume jobs").exits(0, &["resumed"]);
    shell.run("recv jobs").exits(0, &[]);
    shell
        .run("queue purge jobs")
        .exits(0, &["purged 1 message from"]);
    shell.run("queue delete jobs").exits(0, &["deleted"]);
    assert_eq!(shell.run("queue --json list").json(), json!({"queues": []}));
}

#[test]
fn groups_read_a_stream_from_where_they_are_put() {
    let shell = Shell::new();
    shell
        .run("topic create a/b --retention limits")
        .exits(0, &[]);
    shell.pipe("a\nb\nc\n", "send a/b").exits(0, &[]);
    shell
        .run("group create a/b audit --start 2")
        .exits(0, &["created group"]);
    assert_eq!(shell.output("recv a/b -g audit --all"), "c\n");
    shell
        .run("group seek a/b audit earliest")
        .exits(0, &["LAG"]);
    assert_eq!(
        shell.run("group peek a/b audit -n 2 --json").json()["messages"][1]["body"],
        "b"
    );
    let busiest = &shell.run("top -i 0 --json").json()["rows"][0];
    assert_eq!(
        json!([
            busiest["name"],
            busiest["stats"]["lag"],
            busiest["ackedPerSec"]
        ]),
        json!(["a/b/audit", 3, 0])
    );
    shell.run("group list a/b").exits(0, &["audit"]);
    shell.run("group delete a/b audit").exits(0, &[]);
    shell.run("topic list").exits(0, &["a/b", "limits", "jobs"]);
}

#[test]
fn dead_letters_are_shown_safely_and_go_only_when_chosen() {
    let shell = Shell::new();
    let id = shell.output("send jobs \x1b[2Jfirst");
    shell.pipe("second\nthird\n", "send jobs").exits(0, &[]);
    let queue = shell.server.queue(json!({}));
    queue.settle(
        "/nack",
        &queue.lease_all(),
        json!({"permanent": true, "reason": "bad\x07"}),
    );
    queue.await_stat("moving", 0);
    shell
        .run("dlq list jobs")
        .exits(0, &["\\u{1b}[2Jfirst", "bad\\u{7}", "third"]);
    shell.run("dlq discard jobs").exits(2, &["--all"]);
    shell
        .run(&format!("dlq discard jobs {}", id.trim()))
        .exits(0, &["discarded 1 dead letter "]);
    assert_eq!(
        shell.run("dlq replay jobs --all --json").json(),
        json!({"replayed": 2})
    );
    assert_eq!(shell.output("recv jobs -n 2 --wait 30s"), "second\nthird\n");
}

#[test]
fn errors_name_the_fix_and_have_codes_of_their_own() {
    let shell = Shell::new();
    for line in [
        "send it's x",
        "recv it's",
        "work it's -- true",
        "dlq list it's",
        "queue set it's --lease 1s",
    ] {
        shell
            .run(line)
            .exits(3, &[r"`tolva queue create 'it'\''s'`"]);
    }
    for line in ["queue create ", "recv ", "recv jobs -g "] {
        shell.run(line).exits(2, &["the name is empty"]);
    }
    shell
        .run("tail events")
        .exits(3, &["`tolva topic create events`"]);
    shell.run("topic create events").exits(0, &[]);
    shell.run("recv events").exits(2, &["--group"]);
    shell
        .run("recv events -g audit")
        .exits(3, &["`tolva group create events audit`"]);
    shell
        .run("queue set jobs --lease 30")
        .exits(2, &["30s or 30ms"]);
    shell
        .run("queue list --url unix:missing.sock")
        .exits(4, &["tolva serve"]);
}

#[test]
fn any_url_of_the_server_serves_every_command() {
    let shell = Shell::new();
    let unix = format!(
        "unix:{}",
        shell.server.data_dir().with_file_name("t.sock").display()
    );
    for url in [
        shell.url.clone(),
        format!("http://{}/", shell.server.address()),
        unix,
    ] {
        shell.run(&format!("send jobs x --url {url}")).exits(0, &[]);
        shell
            .run(&format!("backup saved --url {url}"))
            .exits(0, &["saved"]);
    }
    assert_eq!(shell.stats()["visible"], 3);
}

#[test]
fn name_space_holds_its_own_queues_and_reaches_a_workers_command() {
    let shell = Shell::new();
    shell
        .run("send jobs m --namespace shop")
        .exits(3, &["jobs"]);
    shell
        .run("queue create jobs --namespace shop")
        .exits(0, &["created"]);
    shell.run("send jobs m --namespace shop").exits(0, &[]);
    assert_eq!(shell.stats()["published"], 0);
    assert_eq!(
        shell.output("work jobs --namespace shop --until-idle 500ms -- printenv TOLVA_NAMESPACE"),
        "shop\n"
    );
}
