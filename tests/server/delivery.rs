//! Leasing and settling, and which message goes out when.

use std::time::{Duration, Instant, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::support::{RawConnection, Server, bodies, each};

const HOUR_MS: u64 = 3_600_000;

fn attempts(leased: &Value) -> Vec<Value> {
    each(&leased["messages"], "attempt")
}

#[test]
fn acked_message_is_gone_and_acking_twice_is_harmless() {
    let server = Server::start();
    for it in server.queue_and_group(json!({})) {
        it.publish_all(&["a", "b"]);
        let leased = it.lease(json!({}));
        assert_eq!(
            (bodies(&leased), it.stat("inFlight"), it.stat("visible")),
            (vec![json!("a")], 1, 1)
        );
        assert_eq!([it.ack(&leased), it.ack(&leased)], [["ok"], ["ok"]]);
        assert_eq!(
            (bodies(&it.lease_all()), it.stat("acked")),
            (vec![json!("b")], 1)
        );
    }
}

#[test]
fn peeking_is_paged_and_consumes_nothing() {
    let server = Server::start();
    for it in server.queue_and_group(json!({})) {
        it.publish_all(&["a", "b", "c"]);
        let first = it.get("/messages?maxMessages=2").ok();
        let last = it
            .get(&format!(
                "/messages?after={}",
                first["next"].as_str().unwrap()
            ))
            .ok();
        assert_eq!([bodies(&first), bodies(&last)].concat(), ["a", "b", "c"]);
        assert_eq!(last["next"], json!(null));
        assert_eq!(attempts(&it.lease_all()), [1, 1, 1]);
    }
}

#[test]
fn nack_uses_an_attempt_and_release_does_not() {
    let server = Server::start();
    for it in server.queue_and_group(json!({"backoff": {"stepsMs": [HOUR_MS]}})) {
        it.publish_all(&["a"]);
        assert_eq!(it.settle("/release", &it.lease_all(), json!({})), ["ok"]);
        let first = it.lease_all();
        assert_eq!(it.settle("/nack", &first, json!({"delayMs": 1})), ["ok"]);
        let second = it.lease_next();
        assert_eq!([attempts(&first), attempts(&second)], [[1], [2]]);
        it.settle("/nack", &second, json!({}));
        assert_eq!((it.stat("delayed"), bodies(&it.lease_all())), (1, vec![]));
    }
}

#[test]
fn expired_lease_is_redelivered_and_its_receipt_goes_stale() {
    let server = Server::start();
    let queue = server.queue(json!({}));
    queue.publish_all(&["a"]);
    let expired = queue.lease(json!({"leaseMs": 1}));
    let current = queue.lease_next();
    assert_eq!(attempts(&current), [2]);
    for route in ["/ack", "/nack", "/release", "/extend"] {
        assert_eq!(queue.settle(route, &expired, json!({})), ["stale"]);
    }
    assert_eq!((queue.stat("inFlight"), queue.stat("acked")), (1, 0));
}

#[test]
fn extend_sets_when_the_lease_ends() {
    let server = Server::start();
    for it in server.queue_and_group(json!({"leaseMs": HOUR_MS})) {
        it.publish_all(&["a"]);
        assert_eq!(
            it.settle("/extend", &it.lease_all(), json!({"leaseMs": 1})),
            ["ok"]
        );
        assert_eq!(attempts(&it.lease_next()), [2]);
    }
}

#[test]
fn long_poll_is_answered_by_a_publish_or_else_empty_at_its_end() {
    let server = Server::start();
    let queue = server.queue(json!({}));
    let started = Instant::now();
    assert_eq!(queue.lease(json!({"waitMs": 100})), json!({"messages": []}));
    assert!(started.elapsed() >= Duration::from_millis(100));

    let mut poll = RawConnection::begin(
        &server,
        "POST",
        "/v1/queues/jobs/lease",
        r#"{"waitMs": 60000}"#,
    );
    queue.publish_all(&["a"]);
    assert_eq!(bodies(&poll.response().ok()), ["a"]);
}

#[test]
fn client_that_leaves_a_long_poll_loses_nothing_and_uses_no_attempt() {
    let server = Server::start();
    let queue = server.queue(json!({"leaseMs": HOUR_MS}));
    // Bytes after the body, as some clients send, keep hyper from noticing the close.
    for trailer in ["", "\r\n"].repeat(10) {
        let mut poll = RawConnection::begin(
            &server,
            "POST",
            "/v1/queues/jobs/lease",
            r#"{"waitMs": 60000}"#,
        );
        poll.write(trailer);
        poll.hang_up();
        queue.publish_all(&["a"]);
        let leased = queue.lease_next();
        assert_eq!(attempts(&leased), [1]);
        queue.ack(&leased);
    }
}

#[test]
fn key_holds_back_its_own_messages_and_no_others() {
    let server = Server::start();
    let queue = server.queue(json!({}));
    let messages =
        ["a1", "a2", "a3", "b1"].map(|body| json!({"body": body, "orderingKey": &body[..1]}));
    queue.publish(json!({"messages": messages}));
    let heads = queue.lease_all();
    assert_eq!(
        (bodies(&heads), bodies(&queue.lease_all())),
        (vec![json!("a1"), json!("b1")], vec![])
    );
    queue.ack(&heads);
    assert_eq!(
        bodies(&queue.lease(json!({"maxMessages": 10, "perKey": 5}))),
        ["a2", "a3"]
    );
}

#[test]
fn higher_priority_goes_first_and_then_tenants_take_turns() {
    let server = Server::start();
    let queue = server.queue(json!({}));
    let mut messages =
        Vec::from(["a1", "a2", "a3", "b1"].map(|body| json!({"body": body, "tenant": &body[..1]})));
    messages.push(json!({"body": "urgent", "priority": 9}));
    queue.publish(json!({"messages": messages}));
    let mut leased = bodies(&queue.lease_all());
    // Which tenant has the first turn differs from one start to the next.
    leased[1..3].sort_by_key(ToString::to_string);
    assert_eq!(leased, ["urgent", "a1", "b1", "a2", "a3"]);
}

#[test]
fn delayed_and_scheduled_messages_are_never_early() {
    let server = Server::start();
    let queue = server.queue(json!({}));
    let started = Instant::now();
    let next_hour = UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 + HOUR_MS;
    queue.publish(json!({"messages": [{"body": "later", "deliverAtMs": next_hour}, {"body": "soon", "delayMs": 100}]}));
    assert_eq!(bodies(&queue.lease_next()), ["soon"]);
    assert!(started.elapsed() >= Duration::from_millis(100));
    assert_eq!(queue.stat("delayed"), 1);
}

#[test]
fn expired_message_is_counted_and_not_delivered() {
    let server = Server::start();
    let queue = server.queue(json!({}));
    queue.publish(json!({"messages": [{"body": "brief", "ttlMs": 1}, {"body": "lasting"}]}));
    queue.await_stat("expired", 1);
    assert_eq!(bodies(&queue.lease_all()), ["lasting"]);
}

#[test]
fn paused_group_hands_out_nothing_until_it_is_resumed() {
    let server = Server::start();
    for it in server.queue_and_group(json!({})) {
        it.publish_all(&["a"]);
        assert_eq!(it.post("/pause", "").ok(), json!({"paused": true}));
        assert!(bodies(&it.lease_all()).is_empty());
        assert_eq!(it.post("/resume", "").ok(), json!({"paused": false}));
        assert_eq!(bodies(&it.lease_all()), ["a"]);
    }
}

#[test]
fn max_in_flight_limits_what_is_leased() {
    let server = Server::start();
    let queue = server.queue(json!({"maxInFlight": 2}));
    queue.publish_all(&["a", "b", "c"]);
    let leased = queue.lease_all();
    assert_eq!(
        (bodies(&leased).len(), bodies(&queue.lease_all()).len()),
        (2, 0)
    );
    queue.ack(&leased);
    assert_eq!(bodies(&queue.lease_all()), ["c"]);
}

#[test]
fn at_most_once_settles_a_message_as_it_goes_out() {
    let server = Server::start();
    let queue = server.queue(json!({"delivery": "atMostOnce"}));
    queue.publish_all(&["a"]);
    assert_eq!(
        (bodies(&queue.lease_all()), queue.stat("lag")),
        (vec![json!("a")], 0)
    );
}
