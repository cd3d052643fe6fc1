//! Starting a new cluster from a backup, and from the last surviving node.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use tolva::client::Client;
use tolva::{Message, QueueConfig, Transaction};

use super::{drain, publish, stopped_nodes, three_nodes};
use crate::support::nodes::wait_for;
use crate::support::tolva;

/// Their ids follow each other, so they are in different stripes.
const HALVES: [&str; 2] = ["left", "right"];

fn transact(client: &Client, number: u64) {
    let publish = |it: Transaction, name| it.publish(name, Message::new(number.to_string()));
    let transaction = HALVES.into_iter().fold(Transaction::new(), publish);
    client.transact(transaction).unwrap();
}

#[test]
fn backup_under_load_becomes_a_new_cluster_with_all_that_was_confirmed() {
    let (cluster, primary) = three_nodes();
    let client = cluster.client();
    let [jobs, ..] =
        ["jobs", HALVES[0], HALVES[1]].map(|it| client.queue(it, QueueConfig::default()).unwrap());
    publish(&jobs, 0..100);
    drain(&jobs);
    publish(&jobs, 100..3000);
    let next = AtomicU64::new(0);
    let is_over = AtomicBool::new(false);
    let url = format!("http://{}", cluster.nodes[(primary + 1) % 3].http());
    let (confirmed, backed_up) = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                transact(&client, next.load(Relaxed));
                next.fetch_add(1, Relaxed);
            }
        });
        let confirmed = wait_for("transactions", || {
            Some(next.load(Relaxed)).filter(|it| *it > 5)
        });
        let backed_up = tolva(cluster.path(), &["backup", "saved", "--url", &url]);
        is_over.store(true, Relaxed);
        (confirmed, backed_up)
    });
    backed_up.exits(0, &[]);

    let mut new = stopped_nodes(2, &[]);
    let data_dir = new.nodes[0].data_dir.to_str().unwrap();
    let restore = ["restore", "saved", "--data-dir", data_dir];
    tolva(cluster.path(), &restore).exits(0, &["tolva cluster init"]);
    crate::support::finish(new.nodes[0].command()).exits(1, &["tolva cluster init"]);
    new.init(&["--stripes", "3"]);
    new.start_all();
    let client = new.client();
    let drained = |name| drain(&client.open_queue(name).unwrap());
    assert!(drained("jobs").into_iter().eq(100..3000));
    let [left, right] = HALVES.map(|name| BTreeSet::from_iter(drained(name)));
    assert_eq!(left, right);
    assert!((0..confirmed).all(|it| left.contains(&it)));
}

#[test]
fn last_survivor_becomes_a_new_cluster_with_every_entry_that_it_has() {
    let (mut cluster, primary) = three_nodes();
    let [survivor, other] = [1, 2].map(|step| (primary + step) % 3);
    let client = cluster.client();
    let queue = client.queue("jobs", QueueConfig::default()).unwrap();
    // The rest commit only through the survivor, which may not learn that the last one has.
    cluster.nodes[other].wipe();
    publish(&queue, 0..2000);
    let last = queue.producer().publish(Message::new("2000")).unwrap();
    cluster.nodes[primary].wipe();
    let data_dir = cluster.nodes[survivor].data_dir.clone();
    let recover = [
        "cluster",
        "recover",
        "--data-dir",
        data_dir.to_str().unwrap(),
    ];
    let confirmed = [&recover[..], &["--accept-data-loss"]].concat();
    tolva(cluster.path(), &confirmed).exits(1, &["locked"]);
    cluster.nodes[survivor].kill();

    let peer = cluster.nodes[primary].peer();
    tolva(cluster.path(), &recover).exits(2, &[&peer, "may be lost", "--accept-data-loss"]);
    tolva(cluster.path(), &confirmed).exits(0, &["new cluster"]);
    cluster.start_all();
    assert!(drain(&queue).into_iter().eq(0..=2000));
    let next = queue.producer().publish(Message::new("")).unwrap();
    assert!(
        next.offset > last.offset + (1 << 30),
        "lost offsets may be used again"
    );
}
