//! Topics: several groups, reading with no group, offsets and seeking.

use std::time::UNIX_EPOCH;

use serde_json::json;

use crate::support::{Client, RawConnection, Resource, Server, bodies, each, eventually};

fn stream(client: &Client, partitions: u32) -> Resource {
    client.create(
        "/v1/topics/log",
        json!({"retention": "limits", "partitions": partitions}),
    )
}

#[test]
fn each_group_gets_every_message_from_where_it_starts() {
    let server = Server::start();
    let log = stream(&server, 1);
    log.publish_all(&["a", "b"]);
    let starts = [
        ("all", json!("earliest")),
        ("some", json!({"offset": 1})),
        ("new", json!("latest")),
    ];
    let groups = starts.map(|(name, start)| {
        server.create(
            &format!("{}/groups/{name}", log.path),
            json!({"start": start}),
        )
    });
    log.publish_all(&["c"]);
    assert_eq!(
        groups.map(|group| bodies(&group.lease_all())),
        [&["a", "b", "c"][..], &["b", "c"], &["c"]]
    );
}

#[test]
fn partition_is_read_from_an_offset_or_a_time() {
    let server = Server::start();
    let log = stream(&server, 2);
    let publish = |body| log.publish(json!({"body": body, "partition": 1}));
    publish("a");
    let stored_ms = log.get("/messages?partition=1").ok()["messages"][0]["publishedAtMs"]
        .as_u64()
        .unwrap();
    eventually("the clock to move on", || {
        (UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 > stored_ms + 2).then_some(())
    });
    publish("b");
    publish("c");

    let page = log.get("/messages?partition=1&offset=1&maxMessages=1").ok();
    assert_eq!(
        (bodies(&page), &page["nextOffset"]),
        (vec![json!("b")], &json!(2))
    );
    assert_eq!(
        bodies(
            &log.get(&format!("/messages?partition=1&timeMs={}", stored_ms + 1))
                .ok()
        ),
        ["b", "c"]
    );
    assert_eq!(
        log.get("/messages?partition=1&from=latest").ok(),
        json!({"messages": [], "nextOffset": 3})
    );
    assert_eq!(each(&log.get("/offsets").ok()["partitions"], "end"), [0, 3]);
    log.get("/messages?partition=2")
        .fails(400, "invalid", &["0 to 1"]);
    log.get("/messages?offset=1&timeMs=1")
        .fails(400, "invalid", &["only one"]);
}

#[test]
fn read_waits_for_the_next_message() {
    let server = Server::start();
    let log = stream(&server, 1);
    assert_eq!(
        log.get("/messages?waitMs=1").ok(),
        json!({"messages": [], "nextOffset": 0})
    );
    let mut tail = RawConnection::begin(
        &server,
        "GET",
        "/v1/topics/log/messages?offset=0&waitMs=60000",
        "",
    );
    log.publish_all(&["a"]);
    assert_eq!(bodies(&tail.response().ok()), ["a"]);
}

#[test]
fn group_seeks_back_over_what_it_has_acked() {
    let server = Server::start();
    stream(&server, 1).publish_all(&["a", "b", "c"]);
    let group = server.create("/v1/topics/log/groups/g", json!({}));
    group.ack(&group.lease_all());
    let offsets = |committed, lag| json!({"partitions": [{"partition": 0, "committed": committed, "end": 3, "lag": lag}]});
    assert_eq!(group.get("/offsets").ok(), offsets(3, 0));
    assert_eq!(
        group
            .post("/seek", json!({"to": {"offset": 1}, "partition": 0}))
            .ok(),
        offsets(1, 2)
    );
    assert_eq!(bodies(&group.lease_all()), ["b", "c"]);
}

#[test]
fn queue_seeks_past_its_backlog() {
    let server = Server::start();
    let queue = server.queue(json!({}));
    queue.publish_all(&["a", "b"]);
    queue.post("/seek", json!({"to": "latest"})).ok();
    assert_eq!(
        each(&queue.get("/offsets").ok()["partitions"], "committed"),
        [2]
    );
    assert!(bodies(&queue.lease_all()).is_empty());
}

#[test]
fn change_to_compaction_is_previewed_and_then_keys_cannot_have_a_time_to_live() {
    let mut server = Server::start();
    let topic = server.create("/v1/topics/t", json!({"retention": "limits"}));
    topic.publish_all(&["a", "b"]);
    let compacted = json!({"retention": "compacted"});
    let preview = || topic.post("/preview/settings", &compacted).ok()["compactableMessages"].take();
    assert_eq!(preview(), 2);
    topic.send("PATCH", "", &compacted).ok();
    assert_eq!(preview(), 0);

    let client = server.native().connect().unwrap();
    let producer = client.open_topic("t").unwrap().producer();
    let expiring = tolva::Message::new("c").ttl(std::time::Duration::from_secs(3600));
    let refusal = producer.publish(expiring.clone().ordering_key("k"));
    assert_eq!(refusal.unwrap_err().kind(), tolva::ErrorKind::Invalid);
    producer.publish(expiring).unwrap();
}
