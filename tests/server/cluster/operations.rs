//! An operator's commands, and the metrics.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::process::Signal;
use serde_json::json;
use tolva::QueueConfig;

use super::{drain, http, publish, stopped_nodes, three_nodes};
use crate::support::nodes::{Nodes, wait_for};
use crate::support::{Ran, assert_mentions, tolva};

/// Runs `tolva cluster` against a node.
fn run(cluster: &Nodes, place: usize, words: &[&str]) -> Ran {
    let url = format!("http://{}", cluster.nodes[place].http());
    let words = [&["cluster"], words, &["--url", &url]].concat();
    tolva(cluster.path(), &words)
}

/// Also checks the command's exit code and what it says.
#[track_caller]
fn command(cluster: &Nodes, place: usize, words: &[&str], code: i32, parts: &[&str]) {
    run(cluster, place, words).exits(code, parts);
}

/// On a busy machine, a handover can time out, and then any node may be elected.
fn hand_over_to(cluster: &Nodes, place: usize) {
    let peer = cluster.nodes[place].peer();
    for _ in 0..3 {
        if cluster.wait_until_whole() == place {
            return;
        }
        let ran = run(cluster, place, &["handover", &peer]);
        match ran.code {
            Some(0) => assert_eq!(ran.stdout, format!("{peer} is the primary\n")),
            _ => assert_mentions(&ran.stderr, &["check `tolva cluster status`"]),
        }
    }
    assert_eq!(cluster.wait_until_whole(), place);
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
        hand_over_to(&cluster, 4);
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
    command(
        &cluster,
        primary,
        &["remove", &peer],
        1,
        &["not a majority"],
    );

    cluster.nodes[primary].kill();
    let survivor = http(&cluster.nodes[other]);
    wait_for("it to miss its primary", || {
        let text = survivor.scrape("").0;
        text.contains("tolva_cluster_has_primary 0\n").then_some(())
    });
    command(&cluster, other, &["status"], 0, &["standby", "unreachable"]);
    let native = cluster.nodes[other].http().replace(":7680", ":7681");
    let status = tolva(cluster.path(), &["cluster", "status", "--url", &native]);
    status.exits(1, &["there is no primary", "--url http://"]);
}

/// One client is the Rust client. The other speaks HTTP, to a node that is not being restarted.
#[test]
fn rolling_restart_fails_no_publish() {
    let (mut cluster, _) = three_nodes();
    let client = cluster.client();
    let [native, web] =
        ["native", "web"].map(|it| client.queue(it, QueueConfig::default()).unwrap());
    let mut sent = 0;
    for place in 0..3 {
        hand_over_to(&cluster, place);
        let standby = http(&cluster.nodes[(place + 1) % 3]);
        let is_over = AtomicBool::new(false);
        let count_while_running = |publish: &dyn Fn(u64)| {
            let numbers = (sent..).take_while(|_| !is_over.load(Relaxed));
            numbers.map(publish).count() as u64
        };
        let by_http = |number: u64| {
            let message = json!({"body": number.to_string()});
            standby
                .send("POST", "/v1/queues/web/messages", message)
                .ok();
        };
        let counts = std::thread::scope(|scope| {
            let publishers = [
                scope.spawn(|| count_while_running(&|it| publish(&native, it..it + 1))),
                scope.spawn(|| count_while_running(&by_http)),
            ];
            let restarting = scope.spawn(|| {
                wait_for("a publish", || (web.stats().ok()?.lag > 0).then_some(()));
                let node = &mut cluster.nodes[place];
                node.signal(Signal::TERM);
                assert_eq!(node.exit_code(), Some(0));
                node.start();
                cluster.wait_until_whole();
            });
            let restarted = restarting.join();
            is_over.store(true, Relaxed);
            restarted.unwrap();
            publishers.map(|it| it.join().unwrap())
        });
        for (queue, count) in [&native, &web].into_iter().zip(counts) {
            assert!(drain(queue).into_iter().eq(sent..sent + count));
        }
        sent += counts[0].max(counts[1]);
    }
}

#[test]
fn nodes_whose_users_differ_are_reported_until_they_agree() {
    let mut cluster = stopped_nodes(2, &[]);
    cluster.init(&["--stripes", "1"]);
    let user = |name: &str| format!("[[user]]\nname = '{name}'\nsecret = '{name}'\nadmin = '*'\n");
    let files = ["one", "two"].map(|name| cluster.path().join(name));
    std::fs::write(&files[0], user("a") + &user("b")).unwrap();
    std::fs::write(&files[1], user("a")).unwrap();
    for (node, file) in cluster.nodes.iter_mut().zip(&files) {
        node.flags.push(format!("--users={}", file.display()));
        node.start();
    }
    let first = http(&cluster.nodes[0]).with("Authorization", "Bearer a");
    let wait_for_report = |expected: bool| {
        wait_for("the report", || {
            let report = first.try_send("GET", "/v1/cluster", "").ok()?.json;
            let mut nodes = report["nodes"].as_array()?.iter();
            let other = nodes.find(|it| it["peer"] == cluster.nodes[1].peer())?;
            (other["version"].is_string() && other["usersDiffer"] == expected).then_some(())
        });
    };
    wait_for_report(true);
    assert_mentions(&cluster.nodes[0].log(), &["has different users"]);
    assert_mentions(
        &first.scrape("").0,
        &["tolva_cluster_nodes_with_other_users 1\n"],
    );

    std::fs::write(&files[1], format!("# A copy\r\n{}{}", user("b"), user("a"))).unwrap();
    cluster.nodes[1].signal(Signal::HUP);
    wait_for_report(false);
}

#[test]
fn doctor_finds_a_node_that_is_away_and_a_wrong_key() {
    let mut cluster = stopped_nodes(3, &[]);
    cluster.init(&["--stripes", "1"]);
    cluster.nodes[0].start();
    cluster.wait_until_whole();
    let check = |cluster: &Nodes, key: &str, name: &str| {
        let own = &cluster.nodes[2];
        let flags = [
            "--peer",
            &own.peer(),
            "--join",
            &own.join,
            "--cluster-key",
            key,
        ];
        let words = [
            &["doctor", "--json", "--election-timeout", "60s"],
            &flags[..],
        ]
        .concat();
        let report = tolva(cluster.path(), &words).stdout;
        let report: serde_json::Value = serde_json::from_str(&report).unwrap();
        let checks = report["checks"].as_array().unwrap().iter();
        let named = checks.filter(|it| it["check"] == name);
        Vec::from_iter(named.map(|it| format!("{} {} {}", it["status"], it["found"], it["advice"])))
    };
    let peers = check(&cluster, "key", "peer").join("\n");
    assert_mentions(
        &peers,
        &["\"ok\"", "answers in", "\"warn\"", "does not answer"],
    );
    std::fs::write(cluster.path().join("other"), "x".repeat(40)).unwrap();
    let peers = check(&cluster, "other", "peer").join("\n");
    assert_mentions(&peers, &["\"fail\"", "a different cluster key"]);
}
