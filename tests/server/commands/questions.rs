//! On a terminal, each destructive command first says all that it would remove.

use serde_json::{Value, json};

use super::Shell;

impl Shell {
    /// Runs `line` on a terminal, declines its question, and returns what it said before the
    /// question.
    #[track_caller]
    fn decline(&self, line: &str) -> String {
        let shown = self.on_terminal(line, "n\n");
        let (before, _) = shown
            .split_once("? [y/N]")
            .unwrap_or_else(|| panic!("`{line}` did not ask: {shown}"));
        assert!(shown.contains("cancelled; nothing was changed"), "{shown}");
        // The terminal echoes the answer, which is typed ahead.
        before.trim_start_matches("n\n").to_owned()
    }

    #[track_caller]
    fn assert_does_not_ask(&self, line: &str) {
        let shown = self.on_terminal(line, "");
        assert!(
            !shown.contains("[y/N]") && !shown.contains("error"),
            "{shown}"
        );
    }

    fn send_many(&self, topic: &str, count: usize) {
        self.pipe("0123456789\n".repeat(count), &format!("send {topic}"))
            .exits(0, &[]);
    }

    fn stat_of(&self, path: &str, name: &str) -> Value {
        self.server.get(path).ok()["stats"][name].take()
    }

    fn dead_letter(&self, queue: &str, count: usize) {
        self.send_many(queue, count);
        let queue = self
            .server
            .create(&format!("/v1/queues/{queue}"), json!({}));
        queue.settle("/nack", &queue.lease_all(), json!({"permanent": true}));
        queue.await_stat("moving", 0);
    }
}

#[test]
fn deleting_a_queue_counts_the_messages_of_its_other_groups() {
    let shell = Shell::new();
    shell.run("group create jobs audit").exits(0, &[]);
    shell.send_many("jobs", 200);
    shell.run("recv jobs -n 195").exits(0, &[]);
    let groups = "Group \"audit\" loses 200 unsettled messages.\nGroup \"default\" loses 5 unsettled messages.";
    for kind in ["queue", "topic"] {
        let expected =
            format!("This removes 200 messages, 2 groups.\n{groups}\nDelete {kind} \"jobs\"");
        assert_eq!(shell.decline(&format!("{kind} delete jobs")), expected);
    }
    assert_eq!(
        shell.decline("topic purge jobs"),
        format!("This removes 200 messages.\n{groups}\nPurge topic \"jobs\"")
    );
    assert_eq!(
        shell.decline("queue purge jobs"),
        "This removes 5 messages.\nPurge queue \"jobs\""
    );
    for action in ["purge", "delete"] {
        assert!(
            shell
                .decline(&format!("group {action} jobs audit"))
                .starts_with("This removes 200 messages.\n")
        );
    }
    let busiest = &shell.run("top -i 0 --json").json()["rows"][0];
    assert_eq!(
        json!([busiest["name"], busiest["stats"]["lag"]]),
        json!(["jobs/audit", 200])
    );
    assert!(
        shell
            .on_terminal("queue delete jobs", "y\n")
            .contains("deleted queue")
    );
}

#[test]
fn deleting_counts_all_else_that_goes_too() {
    let shell = Shell::new();
    shell.dead_letter("jobs", 2);
    shell.run("send jobs later --delay 1h").exits(0, &[]);
    let publishes =
        json!({"publishes": [{"queue": "jobs", "messages": vec![json!({"body": "x"}); 3]}]});
    shell
        .server
        .send("PUT", "/v1/transactions/t", publishes)
        .ok();
    shell
        .server
        .create("/v1/exchanges/inner", json!({"autoDelete": true}));
    for line in [
        "create outer",
        "bind inner jobs a",
        "bind inner jobs b",
        "bind outer inner --to-exchange",
    ] {
        shell.run(&format!("exchange {line}")).exits(0, &[]);
    }
    assert_eq!(
        shell.decline("queue delete jobs"),
        "This removes 1 message, 3 prepared messages, 3 bindings, 1 auto-delete exchange.\n\
         2 dead letters will stay in the dead-letter queue, but can no longer be replayed.\nDelete queue \"jobs\""
    );
    assert_eq!(
        shell.decline("exchange delete inner"),
        "This removes 3 bindings.\nDelete exchange \"inner\""
    );
    assert_eq!(
        shell.decline("transaction rollback t"),
        "Roll back transaction \"t\" and drop its 3 messages"
    );
    shell.run("transaction commit t").exits(0, &["3 messages"]);
    shell.assert_does_not_ask("transaction rollback unknown");
}

#[cfg(feature = "schemas")]
#[test]
fn schema_versions_are_counted() {
    let shell = Shell::new();
    for schema in [json!({"type": "object"}), json!({})] {
        shell
            .server
            .send(
                "POST",
                "/v1/queues/jobs/schemas",
                json!({"format": "jsonSchema", "schema": schema}),
            )
            .ok();
    }
    assert!(
        shell
            .decline("queue delete jobs")
            .starts_with("This removes 0 messages, 2 schema versions.")
    );
    assert!(
        shell
            .decline("schema delete jobs --all")
            .contains("2 schema versions")
    );
}

#[test]
fn discarding_counts_only_the_chosen_letters_in_a_shared_dead_letter_queue() {
    let shell = Shell::new();
    shell
        .run("queue create mail --dead-letter jobs.dlq")
        .exits(0, &[]);
    shell.dead_letter("mail", 4);
    shell.dead_letter("jobs", 3);
    let first_id =
        |queue| shell.run(&format!("dlq list {queue} --json")).json()["messages"][0]["id"].take();
    let ids = ["jobs", "mail"]
        .map(|queue| first_id(queue).as_str().unwrap().to_owned())
        .join(" ");
    for (choice, count) in [
        ("--all", "3 dead letters"),
        ("-n 2", "2 dead letters"),
        (&ids, "1 dead letter"),
    ] {
        assert!(
            shell
                .decline(&format!("dlq discard jobs {choice}"))
                .starts_with(&format!("This removes {count}."))
        );
    }
    assert!(
        shell
            .on_terminal("dlq discard jobs --all", "y\n")
            .contains("discarded 3 dead letters")
    );
    assert!(
        shell
            .on_terminal("dlq discard jobs --all", "")
            .contains("discarded 0 dead letters")
    );
    assert_eq!(shell.stat_of("/v1/queues/jobs.dlq", "lag"), 4);
}

#[test]
fn seeking_asks_only_if_it_skips_messages() {
    let shell = Shell::new();
    shell.run("queue set jobs --partitions 2").exits(0, &[]);
    shell.send_many("jobs --partition 0", 10);
    shell.run("recv jobs -n 3").exits(0, &[]);
    shell.send_many("jobs --partition 1", 10);
    for (target, count) in [("latest", 17), ("5", 7), ("5 --partition 1", 5)] {
        let shown = shell.decline(&format!("group seek jobs default {target}"));
        assert!(
            shown.starts_with(&format!("This removes {count} messages.")),
            "{shown}"
        );
    }
    shell.assert_does_not_ask("group seek jobs default earliest");
    assert_eq!(shell.stats()["lag"], 17);
    shell.assert_does_not_ask("group seek jobs default 5 --yes");
    assert_eq!(shell.stats()["lag"], 10);
}

#[test]
fn settings_ask_only_if_they_remove_messages() {
    let shell = Shell::new();
    shell
        .run("topic create log --retention limits")
        .exits(0, &[]);
    shell.send_many("log", 100);
    shell.run("group create log reader").exits(0, &[]);
    shell.run("recv log -g reader -n 40").exits(0, &[]);
    let half = shell.stat_of("/v1/topics/log", "bytes").as_u64().unwrap() / 2;
    for (line, count) in [
        ("set log --max-age 1ms", 100),
        ("set log --max-messages 30", 70),
        (&format!("create log --max-bytes {half}"), 50),
        ("set log --retention acked", 40),
    ] {
        let shown = shell.decline(&format!("topic {line}"));
        assert!(
            shown.starts_with(&format!("This removes about {count} messages.")),
            "{line}: {shown}"
        );
    }
    for line in [
        "set log --max-age 1h",
        "set log --max-messages 30 --overflow reject",
        "create new --max-age 1ms",
    ] {
        shell.assert_does_not_ask(&format!("topic {line}"));
    }
    assert_eq!(shell.stat_of("/v1/topics/log", "messages"), 100);

    shell.send_many("jobs", 8);
    let shown = shell.decline("queue set jobs --max-messages 5 --overflow drop-oldest");
    assert!(
        shown.starts_with("This removes about 3 messages."),
        "{shown}"
    );
}

#[test]
fn first_group_asks_if_it_starts_after_messages_that_nothing_else_keeps() {
    let shell = Shell::new();
    shell.run("topic create events").exits(0, &[]);
    shell.send_many("events", 10);
    assert!(
        shell
            .decline("group create events late --start 4")
            .starts_with("This removes 4 messages.")
    );
    shell.assert_does_not_ask("group create events early");
    shell.assert_does_not_ask("group create events late --start latest");
    assert_eq!(shell.stat_of("/v1/topics/events", "messages"), 10);
}
