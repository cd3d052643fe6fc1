//! Creating, changing, listing and deleting queues, topics and groups.

use serde_json::json;

use crate::support::{RawConnection, Server, assert_mentions, bodies, each};

#[test]
fn put_with_no_body_makes_a_queue_with_the_defaults() {
    let server = Server::start();
    let queue = server.send("PUT", "/v1/queues/jobs", "").ok();
    let expected =
        json!({"name": "jobs", "durability": "fsync", "leaseMs": 30000, "deadLetter": "jobs.dlq"});
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(field, value)| assert_eq!(&queue[field], value));
    assert_eq!(server.get("/v1/queues/jobs").ok(), queue);
}

#[test]
fn put_changes_only_the_settings_that_it_names() {
    let server = Server::start();
    for it in server.queue_and_group(json!({"leaseMs": 1234, "maxAttempts": 2})) {
        let changed = it
            .send("PUT", "", json!({"maxAttempts": null, "deadLetter": null}))
            .ok();
        assert_eq!(
            [&changed["leaseMs"], &changed["maxAttempts"]],
            [&json!(1234), &json!(null)]
        );
        assert_eq!(it.send("PUT", "", "").ok()["deadLetter"], json!(null));
    }
}

#[test]
fn stream_has_defaults_of_its_own() {
    let server = Server::start();
    let stream = server
        .create("/v1/topics/log", json!({"retention": "limits"}))
        .get("")
        .ok();
    assert_eq!(
        [&stream["overflow"], &stream["maxAgeMs"]],
        [&json!("dropOldest"), &json!(7 * 24 * 3_600_000)]
    );
}

#[test]
fn adding_partitions_warns_and_removing_them_is_a_conflict() {
    let server = Server::start();
    for it in [
        server.queue(json!({})),
        server.create("/v1/topics/t", json!({})),
    ] {
        assert_mentions(
            &it.send("PUT", "", json!({"partitions": 3})).ok()["warnings"].to_string(),
            &["moves keys"],
        );
        it.send("PUT", "", json!({"partitions": 2}))
            .fails(409, "conflict", &["3 partitions"]);
    }
}

#[test]
fn topic_is_not_a_queue() {
    let server = Server::start();
    server.create("/v1/topics/t", json!({}));
    for method in ["PUT", "DELETE"] {
        server
            .send(method, "/v1/queues/t", "")
            .fails(409, "conflict", &["is a topic"]);
    }
    assert_eq!(server.get("/v1/queues").ok()["queues"], json!([]));
}

#[test]
fn lists_are_paged_by_name() {
    let server = Server::start();
    for (list, field) in [
        ("/v1/topics", "topics"),
        ("/v1/queues", "queues"),
        ("/v1/topics/topics-a/groups", "groups"),
    ] {
        let [a, b, c] = ["a", "b", "c"].map(|letter| format!("{field}-{letter}"));
        for name in [&c, &a, &b] {
            server.create(&format!("{list}/{name}"), json!({}));
        }
        let first = server.get(&format!("{list}?limit=2")).ok();
        assert_eq!(each(&first[field], "name"), [a, b]);
        let last = server
            .get(&format!(
                "{list}?limit=1&after={}",
                first["next"].as_str().unwrap()
            ))
            .ok();
        assert_eq!(
            (each(&last[field], "name"), &last["next"]),
            (vec![json!(c)], &json!(null))
        );
    }
}

#[test]
fn any_name_can_be_percent_encoded() {
    let server = Server::start();
    let queue = server.create("/v1/queues/a%2Fb%20%C3%B1", json!({}));
    assert_eq!(queue.get("").ok()["name"], "a/b ñ");
}

#[test]
fn purge_drops_and_counts_every_message() {
    let server = Server::start();
    for it in server.queue_and_group(json!({})) {
        it.publish_all(&["leased", "waiting"]);
        it.lease_next();
        assert_eq!(it.post("/purge", "").ok(), json!({"purged": 2}));
        assert_eq!((it.stat("lag"), it.stat("purged")), (0, 2));
    }
    let topic = server.create("/v1/topics/unread", json!({}));
    topic.publish_all(&["a"]);
    assert_eq!(topic.post("/purge", "").ok(), json!({"purged": 1}));
    assert!(bodies(&topic.get("/messages").ok()).is_empty());
    assert_mentions(&server.process.log(), &["tolva::audit", "purge"]);
}

#[test]
fn deleting_ends_long_polls_with_not_found() {
    let server = Server::start();
    for it in server.queue_and_group(json!({})) {
        let mut poll = RawConnection::begin(
            &server,
            "POST",
            &format!("{}/lease", it.path),
            r#"{"waitMs": 60000}"#,
        );
        assert_eq!(it.send("DELETE", "", "").ok(), json!({"deleted": true}));
        poll.response().fails(404, "notFound", &[]);
        it.get("").fails(404, "notFound", &[]);
    }
    server.send("DELETE", "/v1/topics/events", "").ok();
    assert_eq!(server.get("/v1/topics").ok()["topics"], json!([]));
}
