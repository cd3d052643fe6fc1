use serde_json::{Value, json};

use super::{HOUR_MS, text};
use crate::support::{Resource, Server, bodies, each};

fn route(published: &Value) -> String {
    format!("/messages/{}", text(&published["id"]))
}

fn peeked(queue: &Resource, query: &str) -> Vec<Value> {
    bodies(&queue.get(&format!("/messages?{query}")).ok())
}

#[test]
fn each_state_is_shown_alone_and_in_a_peek() {
    let mut server = Server::start();
    let owners = server.queue_and_group(json!({"leaseMs": HOUR_MS}));
    for it in &owners {
        it.publish(json!({"body": "failed"}));
        it.settle(
            "/nack",
            &it.lease_all(),
            json!({"reason": "no stock", "delayMs": HOUR_MS}),
        );
        it.publish(json!({"body": "leased", "orderingKey": "k"}));
        it.lease_all();
        it.publish(json!({"body": "blocked", "orderingKey": "k"}));
        it.publish(json!({"body": "delayed", "delayMs": HOUR_MS}));
        it.publish(json!({"body": "ready"}));
    }
    // The second start reads what the first has put in a checkpoint.
    for _ in 0..3 {
        for it in &owners {
            let messages = it.get("/messages").ok()["messages"].take();
            assert_eq!(
                each(&messages, "state"),
                ["delayed", "leased", "blocked", "delayed", "ready"]
            );
            assert_eq!(each(&messages, "attempts"), [1, 1, 0, 0, 0]);
            assert_eq!(messages[0]["lastFailure"]["reason"], "no stock");
            let wait = messages[3]["dueAtMs"].as_u64().unwrap()
                - messages[3]["publishedAtMs"].as_u64().unwrap();
            assert!(wait.abs_diff(HOUR_MS) < 10_000, "{wait}");
            for message in messages.as_array().unwrap() {
                assert_eq!(it.get(&route(message)).ok()["state"], message["state"]);
            }
        }
        server.crash_and_restart();
    }
}

#[test]
fn cancelled_message_stays_gone_whatever_its_state() {
    let mut server = Server::start();
    let [queue, group] = server.queue_and_group(json!({"leaseMs": HOUR_MS}));
    let other = server.create("/v1/topics/events/groups/other", json!({}));
    for it in [&queue, &group] {
        let leased = it.publish(json!({"body": "leased", "orderingKey": "k"}));
        let lease = it.lease_all();
        let blocked = it.publish(json!({"body": "blocked", "orderingKey": "k"}));
        it.publish(json!({"body": "kept", "orderingKey": "k"}));
        let delayed = it.publish(json!({"body": "delayed", "delayMs": HOUR_MS}));
        let ready = it.publish(json!({"body": "ready"}));
        for message in [&blocked, &leased, &delayed, &ready] {
            it.send("DELETE", &route(message), "").ok();
            it.get(&route(message)).fails(404, "notFound", &[]);
            it.send("DELETE", &route(message), "")
                .fails(404, "notFound", &[]);
        }
        assert_ne!(it.settle("/nack", &lease, json!({})), ["ok"]);
        assert_eq!(
            [it.stat("lag"), it.stat("delayed"), it.stat("inFlight")],
            [1, 0, 0]
        );
    }
    server.crash_and_restart();
    for it in [&queue, &group] {
        assert_eq!(it.stat("lag"), 1);
        assert_eq!(bodies(&it.lease_all()), ["kept"]);
    }
    assert_eq!(other.stat("lag"), 5);
}

#[test]
fn delay_and_backoff_can_be_ended() {
    let mut server = Server::start();
    let queue = server.queue(json!({}));
    let failed = queue.publish(json!({"body": "failed"}));
    queue.settle("/nack", &queue.lease_all(), json!({"delayMs": HOUR_MS}));
    let delayed = queue.publish(json!({"body": "delayed", "delayMs": HOUR_MS}));
    queue.publish(json!({"body": "later", "delayMs": HOUR_MS}));
    for message in [&failed, &delayed] {
        queue.post(&format!("{}/make-due", route(message)), "").ok();
    }
    server.crash_and_restart();
    queue.await_stat("visible", 2);
    let leased = queue.lease_all();
    assert_eq!(bodies(&leased), ["failed", "delayed"]);
    assert_eq!(each(&leased["messages"], "attempt"), [2, 1]);
    assert_eq!(queue.stat("delayed"), 1);
}

#[test]
fn search_finds_messages_by_key_and_by_header() {
    let server = Server::start();
    let queue = server.queue(json!({"partitions": 3}));
    queue.publish(json!({"body": "a", "orderingKey": "k1", "headers": {"order": 7}}));
    queue.publish(json!({"body": "b", "orderingKey": "k2", "headers": {"order": "x"}}));
    queue.publish(json!({"body": "c", "orderingKey": "k1"}));
    assert_eq!(peeked(&queue, "orderingKey=k1"), ["a", "c"]);
    assert_eq!(peeked(&queue, "header=order").len(), 2);
    assert_eq!(peeked(&queue, "header=order&headerValue=7"), ["a"]);
    assert_eq!(
        peeked(&queue, "header=order&headerValue=x&orderingKey=k1"),
        [""; 0]
    );
    queue
        .get("/messages?headerValue=7")
        .fails(400, "invalid", &["header"]);
}

#[test]
fn release_with_a_delay_uses_no_attempt() {
    let server = Server::start();
    let queue = server.queue(json!({"maxAttempts": 1}));
    let published = queue.publish(json!({"body": "throttled"}));
    for delay_ms in [1, 1, HOUR_MS] {
        let leased = queue.lease_next();
        assert_eq!(leased["messages"][0]["attempt"], 1);
        assert_eq!(
            queue.settle("/release", &leased, json!({"delayMs": delay_ms})),
            ["ok"]
        );
    }
    let message = queue.get(&route(&published)).ok();
    assert_eq!(
        [&message["state"], &message["attempts"]],
        [&json!("delayed"), &json!(0)]
    );
}

#[test]
fn client_cancels_a_message_and_makes_one_due() {
    let mut server = Server::start();
    let client = server.native().connect().unwrap();
    let queue = client.queue("jobs", tolva::QueueConfig::default()).unwrap();
    let [cancelled, wanted] = ["cancelled", "wanted"].map(|body| {
        let message = tolva::Message::new(body).delay(std::time::Duration::from_millis(HOUR_MS));
        queue.producer().publish(message).unwrap().id
    });
    queue.cancel(cancelled).unwrap();
    assert_eq!(
        queue.cancel(cancelled).unwrap_err().kind(),
        tolva::ErrorKind::NotFound
    );
    queue.make_due(wanted).unwrap();
    let delivery = queue.consumer().unwrap().recv().unwrap();
    assert_eq!(delivery.id(), wanted);
    assert_eq!(queue.stats().unwrap().delayed, 0);
}

#[test]
fn wrong_route_gets_no_far_fetched_suggestion() {
    let server = Server::start();
    let queue = server.queue(json!({}));
    let hint = |method, route| queue.send(method, route, "").json["error"]["message"].take();
    assert!(text(&hint("POST", "/leese")).contains("/lease"));
    for (method, route) in [("DELETE", "/things/1"), ("POST", "/flush")] {
        assert!(
            !text(&hint(method, route)).contains("did you mean"),
            "{route}"
        );
    }
    let reply = queue.send("PUT", "", json!({"colour": 1}));
    assert!(!text(&reply.json["error"]["message"]).contains("did you mean"));
}

#[test]
fn import_refuses_what_no_export_has() {
    let server = Server::start();
    let queue = server.queue(json!({}));
    for (field, value) in [
        ("id", format!("1-0-{}", u64::MAX)),
        ("amqpEnvelopeBase64", "gA==".to_owned()),
    ] {
        let request = json!({"messages": [{"body": "x", field: value}]});
        queue
            .post("/import", request)
            .fails(400, "invalid", &["messages[0]", field]);
    }
    assert_eq!(queue.stat("lag"), 0);
}

#[test]
fn id_that_an_import_has_repeated_cancels_neither_message() {
    let server = Server::start();
    let queue = server.queue(json!({}));
    let own = queue.publish(json!({"body": "own"}));
    queue
        .post(
            "/import",
            json!({"messages": [{"id": own["id"], "body": "imported"}]}),
        )
        .ok();
    queue
        .send("DELETE", &route(&own), "")
        .fails(409, "conflict", &["two messages"]);
    assert_eq!(queue.stat("lag"), 2);
}
