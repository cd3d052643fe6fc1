//! Losing, stopping and replacing nodes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::process::Signal;
use serde_json::json;
use tolva::client::Client;
use tolva::{ErrorKind, QueueConfig};

use super::{drain, http, publish, stopped_nodes, three_nodes};
use crate::support::assert_mentions;
use crate::support::nodes::wait_for;

#[test]
fn client_goes_through_a_kill_a_pause_and_a_handover_with_no_error_and_no_duplicate() {
    let (mut cluster, mut primary) = three_nodes();
    let client = cluster.client();
    let queue = client.queue("jobs", QueueConfig::default()).unwrap();
    let is_over = AtomicBool::new(false);
    let sent = std::thread::scope(|scope| {
        let publishing = scope.spawn(|| {
            let mut sent = 0;
            while !is_over.load(Relaxed) {
                publish(&queue, sent..sent + 5);
                sent += 5;
            }
            sent
        });
        for signal in [Signal::KILL, Signal::STOP, Signal::TERM] {
            let others = [1, 2].map(|step| (primary + step) % 3);
            cluster.nodes[primary].signal(signal);
            let is_primary = |it: &usize| cluster.nodes[*it].role().as_deref() == Some("primary");
            wait_for("a new primary", || others.into_iter().find(is_primary));
            let node = &mut cluster.nodes[primary];
            if signal == Signal::STOP {
                node.signal(Signal::CONT);
                let has_recovered = || node.log().contains("to continue as a standby");
                wait_for("it to step down", || has_recovered().then_some(()));
            } else {
                assert_eq!(node.exit_code(), (signal == Signal::TERM).then_some(0));
                node.start();
            }
            primary = cluster.wait_until_whole();
        }
        is_over.store(true, Relaxed);
        publishing.join().unwrap()
    });
    assert!(drain(&queue).into_iter().eq(0..sent));
    assert!(
        cluster
            .nodes
            .iter()
            .any(|it| it.log().contains("has handed over"))
    );
}

#[test]
fn lone_brokers_data_becomes_the_clusters_and_outlives_its_first_node() {
    let mut cluster = stopped_nodes(3, &[]);
    let first = &mut cluster.nodes[0];
    first.spawn(first.command());
    let client = wait_for("the broker", || Client::connect(&first.host).ok());
    let queue = client.queue("jobs", QueueConfig::default()).unwrap();
    publish(&queue, 0..100);
    assert_eq!(drain(&queue).len(), 100);
    publish(&queue, 100..5000);
    client.close().unwrap();
    first.signal(Signal::TERM);
    assert_eq!(first.exit_code(), Some(0));

    cluster.init(&[]);
    cluster.start_all();
    let old_id = |cluster: &crate::support::nodes::Nodes| {
        cluster.nodes[1].get("/v1/cluster").unwrap()["nodes"][0]["id"].clone()
    };
    let id = old_id(&cluster);
    cluster.nodes[0].wipe();
    cluster.nodes[0].start();
    cluster.wait_until_whole();
    assert_ne!(old_id(&cluster), id);
    cluster.nodes[1].kill();
    cluster.wait_until_whole();
    let queue = cluster.client().open_queue("jobs").unwrap();
    assert!(drain(&queue).into_iter().eq(100..5000));
}

#[test]
fn nodes_on_epoll_and_on_the_default_back_end_take_over_from_each_other() {
    let mut cluster = stopped_nodes(3, &[]);
    cluster.init(&["--stripes", "2"]);
    cluster.nodes[0].flags.push("--io=epoll".to_owned());
    assert_eq!(cluster.start_all(), 0);
    let queue = cluster
        .client()
        .queue("jobs", QueueConfig::default())
        .unwrap();
    publish(&queue, 0..1000);
    cluster.nodes[0].kill();
    publish(&queue, 1000..2000);
    cluster.nodes[0].start();
    let primary = cluster.wait_until_whole();
    // From now on, nothing commits without the node on epoll.
    cluster.nodes[primary].kill();
    assert!(drain(&queue).into_iter().eq(0..2000));
}

#[test]
fn node_that_missed_more_than_the_journal_keeps_catches_up() {
    let (mut cluster, primary) = three_nodes();
    let [away, other] = [1, 2].map(|step| (primary + step) % 3);
    let queue = cluster
        .client()
        .queue("jobs", QueueConfig::default())
        .unwrap();
    publish(&queue, 0..1000);
    cluster.nodes[away].kill();
    publish(&queue, 1000..15_000);
    cluster.nodes[away].start();
    cluster.wait_until_whole();
    // Only the node that was away now has the data.
    cluster.nodes[other].wipe();
    cluster.nodes[other].start();
    cluster.wait_until_whole();
    cluster.nodes[primary].kill();
    assert!(drain(&queue).into_iter().eq(0..15_000));
}

#[test]
fn without_a_majority_clients_are_told_so_and_nothing_is_confirmed() {
    let (mut cluster, primary) = three_nodes();
    let survivor = http(&cluster.nodes[primary]);
    survivor.send("PUT", "/v1/queues/jobs", json!({})).ok();
    for step in [1, 2] {
        cluster.nodes[(primary + step) % 3].kill();
    }
    let publish = || survivor.try_send("POST", "/v1/queues/jobs/messages", r#"{"body": "x"}"#);
    wait_for("the error to name the cause", || {
        let response = publish().ok()?;
        assert_eq!(response.status, 503, "{response:?}");
        let error = &response.json["error"];
        let names_cause = error["message"]
            .as_str()?
            .contains("1 of the cluster's 3 voters");
        (error["code"] == "notPrimary" && names_cause).then_some(())
    });
    survivor
        .get("/readyz")
        .fails(503, "notPrimary", &["not a majority"]);
    survivor.get("/healthz").ok();
    let error = Client::connect(&cluster.url()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotPrimary);
    assert_mentions(&error.to_string(), &["not a majority"]);
    let report = survivor.get("/v1/cluster").ok();
    let nodes = report["nodes"].as_array().unwrap().iter();
    assert_eq!(nodes.filter(|it| it["role"] == "unreachable").count(), 2);

    cluster.nodes[(primary + 1) % 3].start();
    cluster.wait_until_whole();
    publish().unwrap().ok();
}
