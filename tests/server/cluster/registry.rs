//! The schema registry on three nodes.

use serde_json::json;

use super::{http, stopped_nodes};
use crate::support::Client;
use crate::support::nodes::{Node, wait_for};

fn address(node: &Node) -> String {
    format!("{}:8081", node.host)
}

#[test]
fn standby_forwards_to_the_registry_and_has_all_of_it_after_a_failover() {
    let mut cluster = stopped_nodes(3, &[]);
    cluster.init(&["--stripes", "2"]);
    for node in &mut cluster.nodes {
        let flag = format!("--schema-registry={}", address(node));
        node.flags.push(flag);
    }
    let primary = cluster.start_all();
    let others = [1, 2].map(|step| (primary + step) % 3);
    let registry = Client::new(address(&cluster.nodes[others[0]]));
    let register = |kind: &str| {
        let schema = json!({"schema": json!(kind).to_string()});
        registry.send("POST", "/subjects/jobs-value/versions", schema)
    };
    let labels = json!({"labels": {"kafka:confluent.value.schema.validation": "true"}});
    let jobs = http(&cluster.nodes[others[0]]).create("/v1/queues/jobs", labels);
    assert_eq!(register("int").ok()["id"], 1);

    cluster.nodes[primary].kill();
    let is_primary = |it: &usize| cluster.nodes[*it].role().as_deref() == Some("primary");
    wait_for("a new primary", || others.into_iter().find(is_primary));
    let first = wait_for("an answer", || {
        Some(registry.get("/schemas/ids/1")).filter(|it| it.status == 200)
    });
    assert_eq!(first.json["schema"], "\"int\"");
    assert_eq!(register("long").ok(), json!({"id": 2, "version": 2}));
    assert_eq!(register("string").status, 409);
    jobs.publish(json!({"body": "\0\0\0\0\u{1}\u{2}"}));
    let unknown = jobs.post("/messages", json!({"body": "\0\0\0\0\u{3}\u{2}"}));
    unknown.fails(400, "invalid", &["schema id 3"]);
}
