use serde_json::{Value, json};

use super::{HOUR_MS, fail_permanently, text};
use crate::support::{Resource, Server, assert_same_export, bodies, each, eventually};

fn path(task: &Value) -> String {
    format!("/v1/tasks/{}", text(&task["id"]))
}

fn await_end(server: &Server, task: &Value) -> Value {
    eventually("the task to end", || {
        Some(server.get(&path(task)).ok()).filter(|it| it["state"] != "running")
    })
}

fn publish_numbers(queue: &Resource, count: usize) -> Vec<Value> {
    let numbers = Vec::from_iter((0..count).map(|it| it.to_string()));
    queue.publish_all(&Vec::from_iter(numbers.iter().map(String::as_str)));
    numbers.into_iter().map(Value::from).collect()
}

#[test]
fn move_keeps_every_attribute() {
    let server = Server::start();
    let source = server.queue(json!({}));
    let target = server.create("/v1/queues/target", json!({}));
    source.publish(json!({"body": "a", "orderingKey": "k", "headers": {"n": 1.5}, "tenant": "t", "priority": 3}));
    source.publish(json!({"bodyBase64": "/wA=", "delayMs": HOUR_MS, "ttlMs": 2 * HOUR_MS}));
    let before = source.get("/export").ok();
    let task = await_end(&server, &source.post("/move", json!({"to": "target"})).ok());
    assert_eq!(
        [&task["state"], &task["done"]],
        [&json!("finished"), &json!(2)]
    );
    assert_same_export(&target.get("/export").ok()["messages"], &before["messages"]);
    assert_eq!([source.stat("lag"), target.stat("delayed")], [0, 1]);
}

#[test]
fn move_to_a_compacted_topic_removes_the_time_to_live_of_a_message_with_a_key() {
    let server = Server::start();
    let source = server.queue(json!({}));
    let target = server.create("/v1/topics/target", json!({"retention": "compacted"}));
    source.publish(json!({"body": "a", "orderingKey": "k", "ttlMs": HOUR_MS}));
    source.publish(json!({"body": "b", "ttlMs": HOUR_MS}));
    await_end(&server, &source.post("/move", json!({"to": "target"})).ok());
    let exported = target.get("/export").ok();
    let moved = exported["messages"].as_array().unwrap();
    let expires = Vec::from_iter(moved.iter().map(|it| it["expiresAtMs"].is_u64()));
    assert_eq!(expires, [false, true]);
}

#[test]
fn move_goes_on_after_a_crash_and_moves_each_message_once() {
    let mut server = Server::start();
    let source = server.queue(json!({}));
    let target = server.create("/v1/queues/target", json!({}));
    let sent = publish_numbers(&source, 300);
    let task = source
        .post("/move", json!({"to": "target", "ratePerSec": 200}))
        .ok();
    source.publish(json!({"body": "published later"}));
    eventually("progress", || (target.stat("lag") > 0).then_some(()));
    server.crash_and_restart();
    let task = await_end(&server, &task);
    assert_eq!(
        [&task["state"], &task["done"], &task["total"]],
        [&json!("finished"), &json!(300), &json!(300)]
    );
    assert_eq!(bodies(&target.lease_all()), sent);
    assert_eq!(bodies(&source.lease_all()), ["published later"]);
}

#[test]
fn stopped_replay_stays_stopped() {
    let mut server = Server::start();
    let queue = server.queue(json!({}));
    fail_permanently(&queue, &["x"; 500]);
    let task = queue
        .post("/dead-letters/start-replay", json!({"ratePerSec": 2}))
        .ok();
    let stopped = server.send("DELETE", &path(&task), "").ok();
    assert_eq!(stopped["state"], "stopped");
    let done = stopped["done"].as_u64().unwrap();
    server.crash_and_restart();
    assert_eq!(server.get("/v1/tasks").ok()["tasks"], json!([stopped]));
    queue.await_stat("lag", done);
    queue.await_stat("deadLetters", 500 - done);
}

#[test]
fn task_fails_when_its_destination_is_deleted_and_the_rest_stay() {
    let server = Server::start();
    let source = server.queue(json!({}));
    let target = server.create("/v1/queues/target", json!({}));
    publish_numbers(&source, 500);
    let task = source
        .post("/move", json!({"to": "target", "ratePerSec": 10}))
        .ok();
    target.send("DELETE", "", "").ok();
    let task = await_end(&server, &task);
    assert_eq!(task["state"], "failed");
    source.await_stat("moving", 0);
    assert!(source.stat("visible") >= 500 - task["done"].as_u64().unwrap());
}

#[test]
fn letters_that_went_through_an_exchange_are_replayed() {
    let server = Server::start();
    let exchange = server.create("/v1/exchanges/dlx", json!({"type": "fanout"}));
    let parked = server.create("/v1/queues/parked", json!({}));
    exchange.post("/bindings", json!({"queue": "parked"})).ok();
    let queue = server.queue(json!({"deadLetterExchange": {"name": "dlx"}}));
    parked.publish(json!({"body": "unrelated"}));
    fail_permanently(&queue, &["a", "b"]);
    parked.await_stat("lag", 3);
    let task = await_end(
        &server,
        &queue.post("/dead-letters/start-replay", json!({})).ok(),
    );
    assert_eq!(task["done"], 2);
    assert_eq!(bodies(&queue.lease_all()), ["a", "b"]);
    assert_eq!(bodies(&parked.lease_all()), ["unrelated"]);
}

#[test]
fn queues_that_share_a_dead_letter_queue_count_their_own_letters() {
    let mut server = Server::start();
    let queues = ["a", "b", "c"].map(|name| {
        server.create(
            &format!("/v1/queues/{name}"),
            json!({"deadLetter": "shared"}),
        )
    });
    fail_permanently(&queues[0], &["x"; 7]);
    fail_permanently(&queues[1], &["x"; 2]);
    queues[0]
        .send("DELETE", "/dead-letters", json!({"maxMessages": 1}))
        .ok();
    for _ in 0..3 {
        assert_eq!(
            queues.each_ref().map(|it| it.stat("deadLetters")),
            [6, 2, 0]
        );
        let listed = server
            .get("/v1/queues?sort=deadLetters&minDeadLetters=1")
            .ok();
        assert_eq!(each(&listed["queues"], "name"), ["a", "b"]);
        server.crash_and_restart();
    }
}

#[test]
fn message_that_expires_into_an_exchange_is_not_counted_as_lost() {
    let server = Server::start();
    let exchange = server.create("/v1/exchanges/due", json!({"type": "fanout"}));
    let work = server.create("/v1/queues/work", json!({}));
    exchange.post("/bindings", json!({"queue": "work"})).ok();
    let waiting = json!({"deadLetterExchange": {"name": "due"}, "deadLetterExpired": true});
    for (name, settings) in [("waiting", waiting), ("plain", json!({}))] {
        let queue = server.create(&format!("/v1/queues/{name}"), settings);
        queue.publish(json!({"body": "task", "ttlMs": 1}));
        queue.await_stat("expired", 1);
    }
    work.await_stat("lag", 1);
    let scrape = server.scrape("");
    let lost = |name| {
        scrape.value(&format!(
            r#"tolva_group_lost_total{{topic="{name}",group="default"}}"#
        ))
    };
    assert_eq!([lost("waiting"), lost("plain")], [0.0, 1.0]);
}

#[test]
fn stopped_move_leaves_in_the_source_what_a_full_destination_did_not_take() {
    let server = Server::start();
    let source = server.queue(json!({}));
    let target = server.create("/v1/queues/target", json!({"maxMessages": 3}));
    let sent = publish_numbers(&source, 10);
    let task = source.post("/move", json!({"to": "target"})).ok();
    target.await_stat("lag", 3);
    assert_eq!(server.send("DELETE", &path(&task), "").ok()["done"], 3);
    assert_eq!(source.stat("moving"), 0);
    assert_eq!(
        [bodies(&target.lease_all()), bodies(&source.lease_all())].concat(),
        sent
    );
}

#[test]
fn move_that_waits_for_room_still_waits_after_a_crash() {
    let mut server = Server::start();
    let source = server.queue(json!({}));
    let target = server.create("/v1/queues/target", json!({"maxMessages": 3}));
    publish_numbers(&source, 10);
    let task = source.post("/move", json!({"to": "target"})).ok();
    target.await_stat("lag", 3);
    server.crash_and_restart();
    let stopped = server.send("DELETE", &path(&task), "").ok();
    assert_eq!(
        [&stopped["state"], &stopped["done"]],
        [&json!("stopped"), &json!(3)]
    );
    assert_eq!(source.stat("visible"), 7);
}
