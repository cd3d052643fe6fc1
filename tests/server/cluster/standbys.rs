//! What clients get from a node that is not the primary.

use serde_json::json;
use tolva::QueueConfig;
use tolva::client::Client;

use super::{drain, http, publish, stopped_nodes, three_nodes};
use crate::support::nodes::wait_for;
use crate::support::{assert_mentions, tolva};

#[test]
fn standby_forwards_http_and_keeps_its_connections_through_a_failover() {
    let (mut cluster, primary) = three_nodes();
    let standby = http(&cluster.nodes[(primary + 1) % 3]);
    standby.send("PUT", "/v1/queues/jobs", json!({})).ok();
    let large = "x".repeat(3 << 20);
    (standby.send("POST", "/v1/queues/jobs/messages", json!({"body": large}))).ok();
    standby.get("/v1/queues/none").fails(404, "notFound", &[]);
    let foreign = standby.with("Origin", "https://elsewhere.example");
    foreign
        .get("/v1/queues")
        .fails(403, "forbidden", &["elsewhere"]);
    let rebound = standby.with("Host", "elsewhere.example");
    rebound
        .get("/v1/queues")
        .fails(403, "forbidden", &["elsewhere"]);
    assert_eq!(standby.get("/v1/cluster").ok()["role"], "standby");
    standby.scrape("");

    cluster.nodes[primary].kill();
    cluster.wait_until_whole();
    let leased = standby
        .send("POST", "/v1/queues/jobs/lease", json!({}))
        .ok();
    assert!(leased["messages"][0]["body"] == large);
}

#[test]
fn standby_relays_a_client_with_one_address_and_the_primary_sees_where_it_is() {
    let (mut cluster, primary) = three_nodes();
    let standby = &cluster.nodes[(primary + 1) % 3];
    let client = Client::connect(&standby.host).unwrap();
    let queue = client.queue("jobs", QueueConfig::default()).unwrap();
    publish(&queue, 0..100);
    assert_eq!(drain(&queue).len(), 100);
    let listed = http(standby).get("/v1/queues/jobs/consumers").ok();
    let address = listed["consumers"][0]["address"].as_str().unwrap();
    assert!(is_connected(address, &standby.host), "{listed}");
    let url = format!("http://{}", standby.http());
    tolva(cluster.path(), &["queue", "list", "--url", &url]).exits(0, &["jobs"]);

    cluster.nodes[primary].kill();
    publish(&queue, 100..200);
    assert!(drain(&queue).into_iter().eq(100..200));
}

/// Whether the kernel has a connection from `address` to the native port of `host`.
fn is_connected(address: &str, host: &str) -> bool {
    let in_table = |address: &str| {
        let address: std::net::SocketAddrV4 = address.parse().unwrap();
        let ip = u32::from_ne_bytes(address.ip().octets());
        format!("{ip:08X}:{:04X}", address.port())
    };
    let row = format!(
        "{} {}",
        in_table(address),
        in_table(&format!("{host}:7681"))
    );
    std::fs::read_to_string("/proc/net/tcp")
        .unwrap()
        .contains(&row)
}

#[test]
fn node_with_users_lets_nobody_through_to_a_primary_that_has_none() {
    let mut cluster = stopped_nodes(2, &[]);
    cluster.init(&["--stripes", "1"]);
    let added = tolva(
        cluster.path(),
        &["user", "add", "me", "--users", "users.toml", "--admin", "*"],
    );
    added.exits(0, &[]);
    let users = cluster.path().join("users.toml").display().to_string();
    cluster.nodes[1].flags.extend(["--users".to_owned(), users]);
    cluster.nodes.iter_mut().for_each(|it| it.start());
    wait_for("it to join", || cluster.nodes[1].get("/readyz"));
    assert_eq!(http(&cluster.nodes[1]).get("/v1/queues").status, 503);
    assert_mentions(&cluster.nodes[0].log(), &["the same --users"]);
}

#[test]
fn lone_broker_says_that_it_is_in_no_cluster() {
    let server = crate::support::Server::start();
    let report = server.get("/v1/cluster").ok();
    assert_eq!(report, json!({"role": "primary", "nodes": []}));
}

#[test]
fn tasks_policies_and_cancellations_outlast_a_failover() {
    let (mut cluster, primary) = three_nodes();
    let standby = http(&cluster.nodes[(primary + 1) % 3]);
    standby.create(
        "/v1/policies/all",
        json!({"pattern": "*", "settings": {"maxAttempts": 9}}),
    );
    let source = standby.queue(json!({}));
    let target = standby.create("/v1/queues/target", json!({}));
    let cancelled = source.publish(json!({"body": "cancelled"}))["id"].take();
    source
        .send(
            "DELETE",
            &format!("/messages/{}", cancelled.as_str().unwrap()),
            "",
        )
        .ok();
    source.publish_all(&["x"; 300]);
    source
        .post("/move", json!({"to": "target", "ratePerSec": 100}))
        .ok();
    let connections = standby.get("/v1/connections").ok();
    assert!(connections["total"].as_u64() >= Some(1), "{connections}");

    cluster.nodes[primary].kill();
    cluster.wait_until_whole();
    wait_for("the task to finish", || {
        (standby.get("/v1/tasks").ok()["tasks"][0]["state"] == "finished").then_some(())
    });
    assert_eq!([source.stat("lag"), target.stat("lag")], [0, 300]);
    assert_eq!(target.get("").ok()["maxAttempts"], 9);
}
