//! How the server ends, and what is there when it starts again.

use std::collections::BTreeSet;
use std::thread;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Client, RawConnection, Server, assert_mentions, bodies, each, eventually};

#[test]
fn exactly_the_unacked_half_is_there_after_kill_9() {
    let mut server = Server::start();
    let queue = server.queue(json!({}));
    let lines = Vec::from_iter(include_str!("../../LICENSE").lines());
    queue.publish_all(&lines);
    let (first_half, second_half) = lines.split_at(lines.len() / 2);
    let leased = queue.lease(json!({"maxMessages": first_half.len()}));
    assert_eq!(bodies(&leased), first_half);
    queue.ack(&leased);
    server.crash_and_restart();
    assert_eq!(bodies(&queue.lease_all()), second_half);
}

#[test]
fn settings_receipts_dedupe_keys_and_dead_letters_survive_kill_9() {
    let mut server = Server::start();
    let queue = server.queue(json!({"maxAttempts": 1, "leaseMs": 3_600_000}));
    let held = json!({"body": "held", "dedupeKey": "k"});
    queue.publish(json!({"messages": [held, {"body": "failed"}]}));
    let leased = queue.lease_next();
    queue.settle("/nack", &queue.lease_next(), json!({}));
    server.crash_and_restart();
    assert_eq!(queue.get("").ok()["maxAttempts"], 1);
    assert_eq!(
        (queue.stat("inFlight"), queue.ack(&leased)),
        (1, vec![json!("ok")])
    );
    assert_eq!(queue.publish(held)["duplicate"], true);
    queue.await_stat("moving", 0);
    assert_eq!(bodies(&queue.get("/dead-letters").ok()), ["failed"]);
}

/// Publishes until the server has gone, and returns the ids that were confirmed.
fn publish_until_refused(client: &Client) -> Vec<String> {
    let publish = || {
        client
            .try_send("POST", "/v1/queues/jobs/messages", r#"{"body": "load"}"#)
            .ok()
    };
    std::iter::from_fn(publish)
        .map(|reply| reply.ok()["id"].to_string())
        .collect()
}

#[test]
fn no_confirmed_publish_is_lost_however_the_server_ends_under_load() {
    for (signal, exit_code) in [(Signal::KILL, None), (Signal::TERM, Some(0))] {
        let mut server = Server::start();
        let queue = server.queue(json!({"partitions": 2}));
        let confirmed = thread::scope(|scope| {
            let producers = [(); 4].map(|()| scope.spawn(|| publish_until_refused(&server)));
            eventually("some load", || {
                (queue.stat("published") > 100).then_some(())
            });
            server.process.signal(signal);
            BTreeSet::from_iter(
                producers
                    .into_iter()
                    .flat_map(|producer| producer.join().unwrap()),
            )
        });
        assert_eq!(server.process.exit_code(), exit_code);
        server.restart();
        let leases = std::iter::repeat_with(|| each(&queue.lease_all()["messages"], "id"));
        let stored = BTreeSet::from_iter(
            leases
                .take_while(|ids| !ids.is_empty())
                .flatten()
                .map(|id| id.to_string()),
        );
        assert!(stored.is_superset(&confirmed));
        // A clean stop answers all that it has stored.
        assert!(signal == Signal::KILL || stored == confirmed);
    }
}

#[test]
fn signal_ends_long_polls_and_idle_connections_and_finishes_requests_under_way() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut server = Server::start();
        server.queue(json!({}));
        server.create("/v1/queues/empty", json!({}));
        let _idle = RawConnection::open(&server);
        let mut poll = RawConnection::begin(
            &server,
            "POST",
            "/v1/queues/empty/lease",
            r#"{"waitMs": 60000}"#,
        );
        let mut upload = RawConnection::open(&server);
        upload.write("POST /v1/queues/jobs/messages HTTP/1.1\r\ncontent-length: 10\r\nexpect: 100-continue\r\n\r\n");
        assert_eq!(upload.response().status, 100);

        server.process.signal(signal);
        assert_eq!(poll.response().ok(), json!({"messages": []}));
        upload.write(r#"{"body":1}"#);
        assert_eq!(upload.response().ok()["offset"], 0);
        assert_eq!(server.process.exit_code(), Some(0));
        assert!(!server.process.log().contains("were aborted"));
    }
}

#[test]
fn fault_stops_the_server_with_a_failing_exit_code() {
    let mut server = Server::start();
    server.queue(json!({}));
    std::fs::rename(
        server.data_dir(),
        server.data_dir().with_file_name("moved away"),
    )
    .unwrap();
    // The next checkpoint finds that it has nowhere to go.
    let message = json!({"body": "x".repeat(100_000)}).to_string();
    let is_stored = || {
        server
            .try_send("POST", "/v1/queues/jobs/messages", &message)
            .is_ok_and(|it| it.status == 200)
    };
    eventually("publishes to fail", || (!is_stored()).then_some(()));
    assert_eq!(server.process.exit_code(), Some(1));
    assert_mentions(
        &server.process.log(),
        &["error: the broker has stopped", "tolva-data"],
    );
}
