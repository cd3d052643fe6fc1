//! Clusters of real processes on loopback.

mod failover;
mod operations;
mod recovery;
mod refusals;
#[cfg(feature = "schemas")]
mod registry;
mod standbys;
mod stored;

use tolva::client::Queue;
use tolva::{LeaseOptions, Message};

use crate::support::Client;
use crate::support::nodes::{Node, Nodes, loopback_hosts};

/// A debug build beside other tests needs more time than the default gives it.
const FLAGS: &[&str] = &["--election-timeout", "1s", "--journal-size", "256KiB"];

fn stopped_nodes(count: usize, flags: &[&str]) -> Nodes {
    Nodes::new(loopback_hosts(count), &[FLAGS, flags].concat())
}

/// Also returns the primary's place.
fn three_nodes() -> (Nodes, usize) {
    let mut cluster = stopped_nodes(3, &[]);
    cluster.init(&["--stripes", "2"]);
    let primary = cluster.start_all();
    (cluster, primary)
}

fn http(node: &Node) -> Client {
    Client::new(node.http())
}

fn publish(queue: &Queue, numbers: std::ops::Range<u64>) {
    let producer = queue.producer();
    let send = |number: u64| {
        producer
            .send(Message::new(format!("{number:0500}")))
            .unwrap()
    };
    for confirm in Vec::from_iter(numbers.map(send)) {
        confirm.wait().unwrap();
    }
}

/// Takes and acks all that the queue has.
fn drain(queue: &Queue) -> Vec<u64> {
    let consumer = queue.consumer().unwrap();
    let mut numbers = Vec::new();
    while let deliveries = consumer.try_lease(LeaseOptions::new(1000)).unwrap()
        && !deliveries.is_empty()
    {
        let number =
            |it: &tolva::client::Delivery| str::from_utf8(it.body()).unwrap().parse::<u64>();
        numbers.extend(deliveries.iter().map(|it| number(it).unwrap()));
        let acks = Vec::from_iter(deliveries.into_iter().map(|it| it.ack().unwrap()));
        acks.iter().for_each(|ack| ack.wait().unwrap());
    }
    numbers
}
