//! Listing, replaying and discarding dead letters.

use serde_json::json;

use crate::support::{Resource, Server, bodies, each};

fn fail_for_good(it: &Resource, messages: &[&str]) {
    it.publish_all(messages);
    it.settle("/nack", &it.lease_all(), json!({"permanent": true}));
}

#[test]
fn last_attempt_makes_a_dead_letter_with_its_id_and_reason() {
    let server = Server::start();
    for it in server.queue_and_group(json!({"maxAttempts": 2, "backoff": {"stepsMs": [0]}})) {
        let published = it.publish(json!({"body": "poison"}));
        for reason in ["first failure", "last failure"] {
            it.settle("/nack", &it.lease_next(), json!({"reason": reason}));
        }
        it.await_stat("moving", 0);
        let letter = &it.get("/dead-letters").ok()["messages"][0];
        assert_eq!(
            [&letter["id"], &letter["body"]],
            [&published["id"], &json!("poison")]
        );
        assert_eq!(
            [
                &letter["deadLetter"]["reason"],
                &letter["deadLetter"]["attempts"]
            ],
            [&json!("last failure"), &json!(2)]
        );
        assert_eq!(it.stat("deadLetters"), 1);
    }
}

#[test]
fn chosen_dead_letters_are_replayed_or_discarded_and_the_rest_stay() {
    let server = Server::start();
    for it in server.queue_and_group(json!({})) {
        fail_for_good(&it, &["a", "b", "c", "d"]);
        it.await_stat("moving", 0);
        let ids = each(&it.get("/dead-letters").ok()["messages"], "id");
        assert_eq!(
            it.post("/dead-letters/replay", json!({"ids": [ids[1]]}))
                .ok(),
            json!({"replayed": 1})
        );
        let replayed = &it.lease_next()["messages"][0];
        assert_eq!(
            [&replayed["id"], &replayed["attempt"]],
            [&ids[1], &json!(1)]
        );

        assert_eq!(
            it.send("DELETE", "/dead-letters", json!({"maxMessages": 1}))
                .ok(),
            json!({"discarded": 1})
        );
        assert_eq!(bodies(&it.get("/dead-letters").ok()), ["c", "d"]);
        assert_eq!(
            it.post("/dead-letters/replay", json!({"ratePerSec": 1000}))
                .ok(),
            json!({"replayed": 2})
        );
        assert_eq!(
            it.send("DELETE", "/dead-letters", "").ok(),
            json!({"discarded": 0})
        );
    }
}

#[test]
fn replay_reaches_only_the_group_that_failed() {
    let server = Server::start();
    server.create("/v1/topics/t", json!({}));
    let [failing, other] = ["failing", "other"]
        .map(|it| server.create(&format!("/v1/topics/t/groups/{it}"), json!({})));
    fail_for_good(&failing, &["a"]);
    other.ack(&other.lease_all());
    failing.await_stat("moving", 0);
    failing.post("/dead-letters/replay", "").ok();
    assert_eq!(
        (bodies(&failing.lease_next()), other.stat("lag")),
        (vec![json!("a")], 0)
    );
}

#[test]
fn discard_with_its_ids_in_the_wrong_place_discards_nothing() {
    let server = Server::start();
    let queue = server.queue(json!({}));
    fail_for_good(&queue, &["a"]);
    queue
        .send("DELETE", "/dead-letters?ids=1-0-0", "")
        .fails(400, "invalid", &["JSON body"]);
    queue.await_stat("deadLetters", 1);
}

#[test]
fn dead_letter_is_counted_as_lost_if_it_is_too_large_for_every_target() {
    let server = Server::start();
    let exchange = server.create("/v1/exchanges/failed", json!({"type": "fanout"}));
    let bound = |name: &str, settings| {
        let queue = server.create(&format!("/v1/queues/{name}"), settings);
        exchange.post("/bindings", json!({"queue": name})).ok();
        queue
    };
    let jobs = server.queue(json!({"deadLetterExchange": {"name": "failed"}}));
    let lost_after = |body: &str| {
        fail_for_good(&jobs, &[body]);
        jobs.await_stat("lag", 0);
        let series = r#"tolva_group_lost_total{topic="jobs",group="default"}"#;
        server.scrape("").value(series)
    };
    let large = "large".repeat(1000);
    let small = bound("small", json!({"maxBytes": 2000}));
    assert_eq!([lost_after(&large), lost_after("fits")], [1.0, 1.0]);
    let roomy = bound("roomy", json!({}));
    assert_eq!(lost_after(&large), 1.0);
    assert_eq!([small.stat("lag"), roomy.stat("lag")], [1, 1]);
}
