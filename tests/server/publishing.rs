//! What a publish carries, and what it does when there is no room.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::{RawConnection, Server, bodies, each, eventually};

#[test]
fn every_field_of_a_message_comes_back() {
    let server = Server::start();
    let queue = server.queue(json!({"partitions": 2}));
    let headers = json!({"text": "é", "int": -3, "float": 1.5, "flag": true, "none": null, "deep": [{"a": 1}]});
    let sent = json!({
        "body": "line\n\"two\" ñ", "headers": headers, "orderingKey": "k", "dedupeKey": "d", "tenant": "acme",
        "priority": 7, "timestampMs": 1234, "partition": 1,
    });
    let published = queue.publish(sent.clone());
    assert_eq!(
        published,
        json!({"id": published["id"], "partition": 1, "offset": 0, "duplicate": false})
    );
    for reply in [queue.get("/messages").ok(), queue.lease_all()] {
        let message = &reply["messages"][0];
        sent.as_object()
            .unwrap()
            .iter()
            .for_each(|(field, value)| assert_eq!(&message[field], value));
        assert_eq!(message["id"], published["id"]);
    }
}

#[test]
fn json_body_is_stored_as_its_text() {
    let server = Server::start();
    let queue = server.queue(json!({}));
    let texts = [
        r#"{"z": 1.10, "a": [ ]}"#,
        "12345678901234567890123",
        "null",
        "false",
    ];
    texts.iter().for_each(|text| {
        drop(
            queue
                .post("/messages", format!(r#"{{"body": {text}}}"#))
                .ok(),
        )
    });
    assert_eq!(bodies(&queue.lease_all()), texts);
}

#[test]
fn bytes_come_back_as_text_when_they_are_text_and_references_as_they_are() {
    let server = Server::start();
    let queue = server.queue(json!({}));
    let binary = json!({"bodyBase64": "/wA=", "orderingKeyBase64": "/w=="});
    queue.publish(json!({"messages": [binary, {"bodyBase64": "aGk="}, {"bodyRef": "s3://b/k"}, {"body": ""}]}));
    let leased = queue.lease_all();
    assert_eq!(
        bodies(&leased),
        [json!(null), json!("hi"), json!(null), json!("")]
    );
    let [binary, _, reference, _] = &leased["messages"].as_array().unwrap()[..] else {
        panic!("{leased}")
    };
    assert_eq!(
        [
            &binary["bodyBase64"],
            &binary["orderingKeyBase64"],
            &reference["bodyRef"]
        ],
        ["/wA=", "/w==", "s3://b/k"]
    );
}

#[test]
fn repeated_header_comes_back_as_a_list() {
    let server = Server::start();
    let queue = server.queue(json!({}));
    queue
        .post(
            "/messages",
            r#"{"body": "", "headers": {"via": "a", "via": "b"}}"#,
        )
        .ok();
    assert_eq!(
        queue.lease_all()["messages"][0]["headers"],
        json!({"via": ["a", "b"]})
    );
}

#[test]
fn largest_message_makes_the_round_trip() {
    let server = Server::start_with(&["--memory", "64MiB"]);
    let queue = server.queue(json!({}));
    let body = "x".repeat(16 << 20);
    queue
        .post("/messages", format!(r#"{{"body": "{body}"}}"#))
        .ok();
    assert!(bodies(&queue.lease_next()) == [body]);
}

#[test]
fn single_publishes_with_no_key_go_round_the_partitions() {
    let server = Server::start();
    let queue = server.queue(json!({"partitions": 3}));
    assert_eq!(
        [(); 3].map(|()| queue.publish(json!({"body": ""}))["partition"].clone()),
        [0, 1, 2]
    );
}

#[test]
fn repeats_return_the_first_id_even_when_the_queue_is_full() {
    let server = Server::start();
    let queue = server.queue(json!({"maxMessages": 2, "overflow": "reject"}));
    let messages = [
        json!({"body": "a", "dedupeKey": "k"}),
        json!({"body": "b", "producerId": 9, "sequence": 1}),
    ];
    let firsts = messages.clone().map(|message| queue.publish(message));
    for (message, first) in messages.into_iter().zip(firsts) {
        let repeat = queue.publish(message);
        assert_eq!(
            [&repeat["id"], &repeat["duplicate"]],
            [&first["id"], &json!(true)]
        );
    }
}

#[test]
fn full_queue_answers_429_at_once_under_reject_and_after_the_wait_under_block() {
    let server = Server::start();
    for (overflow, wait_ms, least_ms) in [("reject", 60_000, 0), ("block", 100, 100)] {
        let queue = server.create(
            &format!("/v1/queues/{overflow}"),
            json!({"maxMessages": 1, "overflow": overflow}),
        );
        queue.publish_all(&["fills it"]);
        let started = Instant::now();
        let refusal = queue.post("/messages", json!({"body": "one more", "waitMs": wait_ms}));
        refusal.fails(429, "full", &["maxMessages"]);
        assert_eq!(refusal.headers["retry-after"], "1");
        assert!(started.elapsed() >= Duration::from_millis(least_ms));
        assert_eq!(queue.stat("published"), 1);
    }
}

#[test]
fn blocked_publish_goes_in_when_an_ack_makes_room() {
    let server = Server::start();
    let queue = server.queue(json!({"maxMessages": 1}));
    queue.publish_all(&["first"]);
    let mut blocked = RawConnection::begin(
        &server,
        "POST",
        "/v1/queues/jobs/messages",
        r#"{"body": 2, "waitMs": 60000}"#,
    );
    queue.await_stat("blockedProducers", 1);
    queue.ack(&queue.lease_all());
    assert_eq!(blocked.response().ok()["offset"], 1);
}

#[test]
fn batch_stored_in_part_says_which_failed_and_lets_none_overtake() {
    let server = Server::start();
    let queue = server.queue(json!({"maxBytes": 100, "overflow": "reject"}));
    let known = json!({"body": "", "dedupeKey": "k"});
    queue.publish(known.clone());
    let large = json!({"body": "x".repeat(60)});
    let small = json!({"body": "would fit"});
    let results = &queue.publish(json!({"messages": [large, large, small, known]}))["results"];
    assert_eq!(
        each(results, "duplicate"),
        [json!(false), json!(null), json!(null), json!(true)]
    );
    assert_eq!(
        [&results[1]["error"]["code"], &results[2]["error"]["code"]],
        ["full", "full"]
    );
    queue
        .post("/messages", json!({"messages": [large, large]}))
        .fails(429, "full", &["maxBytes"]);
}

#[test]
fn drop_oldest_makes_room_and_counts_it() {
    let server = Server::start();
    let queue = server.queue(json!({"maxMessages": 2, "overflow": "dropOldest"}));
    queue.publish_all(&["a", "b", "c"]);
    queue.await_stat("dropped", 1);
    assert_eq!(bodies(&queue.lease_all()), ["b", "c"]);
}

#[test]
fn publish_rate_answers_429() {
    let server = Server::start();
    let queue = server.queue(json!({"publishRatePerSec": 0.001}));
    queue.publish_all(&["uses the burst"]);
    queue
        .post("/messages", json!({"body": "", "waitMs": 0}))
        .fails(429, "rateLimited", &["publishRatePerSec"]);
}

#[test]
fn queue_that_has_filled_its_memory_leaves_consumers_and_other_queues_working() {
    let server = Server::start_with(&["--memory", "4MiB"]);
    let flooded = server.queue(json!({"durability": "memory", "overflow": "reject"}));
    let message = json!({"body": "x".repeat(50_000)}).to_string();
    let refusal = (0..100)
        .map(|_| flooded.post("/messages", &message))
        .find(|reply| reply.status != 200);
    refusal
        .unwrap()
        .fails(429, "full", &["4 MiB memory budget"]);
    server
        .create("/v1/queues/other", json!({}))
        .publish_all(&["still goes in"]);
    assert_eq!(
        flooded.ack(&flooded.lease(json!({"maxMessages": 10}))),
        ["ok"; 10]
    );
    eventually("room", || {
        (flooded.post("/messages", &message).status == 200).then_some(())
    });
}
