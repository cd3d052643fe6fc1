use serde_json::{Value, json};

use crate::support::{Resource, Server};

fn setting(resource: &Resource, name: &str) -> Value {
    resource.get("").ok()[name].take()
}

#[test]
fn policy_overrides_queues_old_and_new_until_it_is_deleted() {
    let mut server = Server::start();
    let old = server.create("/v1/queues/orders.old", json!({"maxMessages": 100}));
    let other = server.queue(json!({}));
    let settings = json!({"maxMessages": 1, "overflow": "reject", "maxAttempts": 9});
    let policy = server.create(
        "/v1/policies/small",
        json!({"pattern": "orders.*", "settings": settings}),
    );
    let new = server.create("/v1/queues/orders.new", json!({}));
    for queue in [&old, &new] {
        queue.publish(json!({"body": "fits"}));
        assert_eq!(
            queue.post("/messages", json!({"body": "does not"})).status,
            429
        );
    }
    server.crash_and_restart();
    for queue in [&old, &new] {
        assert_eq!(setting(queue, "policy"), "small");
        assert_eq!(setting(queue, "maxAttempts"), 9);
        assert_eq!(
            queue.post("/messages", json!({"body": "does not"})).status,
            429
        );
    }
    assert_eq!(setting(&other, "policy"), Value::Null);
    // Saving another setting must not make the policy's values the queue's own.
    old.send("PATCH", "", json!({"leaseMs": 5000})).ok();
    policy.send("DELETE", "", "").ok();
    assert_eq!(setting(&old, "maxMessages"), 100);
    old.publish(json!({"body": "fits now"}));
}

#[test]
fn highest_priority_wins_and_dead_letter_queues_are_left_alone() {
    let server = Server::start();
    for (name, pattern, priority, most) in [("all", "*", 0, 10), ("jobs", "job*", 5, 20)] {
        let policy =
            json!({"pattern": pattern, "priority": priority, "settings": {"maxMessages": most}});
        server.create(&format!("/v1/policies/{name}"), policy);
    }
    let limits = ["jobs", "mail", "jobs.dlq"].map(|it| {
        setting(
            &server.create(&format!("/v1/queues/{it}"), json!({})),
            "maxMessages",
        )
    });
    assert_eq!(limits, [json!(20), json!(10), Value::Null]);
}

#[test]
fn policy_with_a_setting_that_cannot_change_is_refused() {
    let server = Server::start();
    for (settings, named) in [
        (json!({"partitions": 2}), "partitions"),
        (json!({"leaseMs": "soon"}), "leaseMs"),
    ] {
        let policy = json!({"pattern": "*", "settings": settings});
        server
            .send("PUT", "/v1/policies/p", policy)
            .fails(400, "invalid", &[named]);
    }
    assert_eq!(server.get("/v1/policies").ok()["policies"], json!([]));
}

#[test]
fn post_only_creates_and_patch_only_changes_what_it_names() {
    let server = Server::start();
    server
        .send("PATCH", "/v1/queues/jobs", json!({}))
        .fails(404, "notFound", &[]);
    let first = json!({"leaseMs": 1000, "backoff": {"initialMs": 7}});
    server.send("POST", "/v1/queues/jobs", first).ok();
    let patch = |settings| server.send("PATCH", "/v1/queues/jobs", settings);
    server
        .send("POST", "/v1/queues/jobs", json!({"leaseMs": 2000}))
        .fails(409, "conflict", &["queue \"jobs\" exists"]);
    assert_eq!(patch(json!({})).ok()["leaseMs"], 1000);
    let backoff = patch(json!({"backoff": {"maxMs": 99}})).ok()["backoff"].take();
    assert_eq!([&backoff["initialMs"], &backoff["maxMs"]], [7, 99]);

    server.queue(json!({"backoff": {"stepsMs": [5]}}));
    patch(json!({"backoff": {"initialMs": 8}})).fails(400, "invalid", &["stepsMs"]);
}

#[test]
fn client_configure_replaces_the_backoff_and_the_labels() {
    let mut server = Server::start();
    let queue = server.queue(json!({"backoff": {"stepsMs": [5]}, "labels": {"team": "tea"}}));
    let opened = server
        .native()
        .connect()
        .unwrap()
        .open_queue("jobs")
        .unwrap();
    opened.configure(tolva::QueueConfig::default()).unwrap();
    assert_eq!(setting(&queue, "backoff")["initialMs"], 1000);
    assert_eq!(setting(&queue, "labels"), json!({}));
}
