//! An operator's commands, and the metrics.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tolva::QueueConfig;

use super::{drain, http, publish, stopped_nodes, three_nodes};
use crate::support::nodes::{Nodes, wait_for};
use crate::support::{assert_mentions, tolva};

/// Runs `tolva cluster` against a node, and checks its exit code and what it says.
#[track_caller]
fn command(cluster: &Nodes, place: usize, words: &[&str], code: i32, parts: &[&str]) {
    let url = format!("http://{}", cluster.nodes[place].http());
    let words = [&["cluster"], words, &["--url", &url]].concat();
    tolva(cluster.path(), &words).exits(code, parts);
}

#[test]
fn cluster_grows_from_one_node_to_five_and_shrinks_again_under_load() {
    let mut cluster = stopped_nodes(5, &[]);
    cluster.init(&["--stripes", "1"]);
    cluster.nodes[0].start();
    cluster.wait_until_whole();
    command(&cluster, 0, &["handover"], 1, &["no node can take over"]);
    let client = cluster.client();
    let queue = client.queue("jobs", QueueConfig::default()).unwrap();
    let is_over = AtomicBool::new(false);
    let publishing = || {
        let mut sent = 0;
        while !is_over.load(Relaxed) {
            publish(&queue, sent..sent + 1);
            sent += 1;
        }
        sent
    };
    let changing = || {
        for added in [1..3, 3..5] {
            cluster.nodes[added].iter_mut().for_each(|it| it.start());
            cluster.wait_until_whole();
        }
        let last = cluster.nodes[4].peer();
        if cluster.primary() != Some(4) {
            command(&cluster, 1, &["handover", &last], 0, &[&last]);
        }
        assert_eq!(cluster.wait_until_whole(), 4);
        command(&cluster, 1, &["remove", &last], 1, &["is the primary"]);
        command(&cluster, 1, &["remove", "box:1"], 3, &["no node has"]);

        cluster.nodes[0].kill();
        for place in 0..4 {
            let peer = cluster.nodes[place].peer();
            command(&cluster, 4, &["remove", &peer], 0, &["removed"]);
            if place > 0 {
                assert_eq!(cluster.nodes[place].exit_code(), Some(1));
                assert_mentions(&cluster.nodes[place].log(), &["removed or replaced"]);
            }
        }
    };
    let sent = std::thread::scope(|scope| {
        let publishing = scope.spawn(publishing);
        let changed = scope.spawn(changing).join();
        is_over.store(true, Relaxed);
        changed.and(publishing.join()).unwrap()
    });
    let report = cluster.nodes[4].get("/v1/cluster").unwrap();
    assert_eq!(report["nodes"].as_array().unwrap().len(), 1);
    assert!(drain(&queue).into_iter().eq(0..sent));
}

#[test]
fn lost_node_shows_in_status_and_metrics_and_protects_the_others_from_removal() {
    let (mut cluster, primary) = three_nodes();
    let [lost, other] = [1, 2].map(|step| (primary + step) % 3);
    cluster.nodes[lost].kill();
    let server = http(&cluster.nodes[primary]);
    let unreachable = "tolva_cluster_nodes{role=\"unreachable\"} 1\n";
    let scrape = wait_for("the metrics to show it", || {
        Some(server.scrape("").0).filter(|text| text.contains(unreachable))
    });
    let peer = cluster.nodes[other].peer();
    let lag = format!("tolva_cluster_lag_bytes{{peer=\"{peer}\"}}");
    assert_mentions(&scrape, &["tolva_cluster_is_primary 1\n", &lag]);
    command(&cluster, primary, &["status"], 0, &[&peer, "unreachable"]);
    command(&cluster, primary, &["remove", &peer], 1, &["no majority"]);

    cluster.nodes[primary].kill();
    let survivor = http(&cluster.nodes[other]);
    wait_for("it to miss its primary", || {
        let text = survivor.scrape("").0;
        text.contains("tolva_cluster_has_primary 0\n").then_some(())
    });
    command(&cluster, other, &["status"], 0, &["standby", "unreachable"]);
}
