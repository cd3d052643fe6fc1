//! What an earlier release's cluster has stored must open whole.
//!
//! For a new format, run this test with `TOLVA_WRITE_FIXTURE=tests/fixtures/format-N`.

use std::io::Write;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use tolva::QueueConfig;

use super::{drain, publish};
use crate::support::frames::amqp;
use crate::support::nodes::Nodes;

const ARCHIVE: &str = "cluster.tar.gz";
/// A directory belongs to one address.
const HOSTS: [&str; 2] = ["127.76.0.1", "127.76.0.2"];

/// The journal is long enough for no checkpoint to cover the records of the takeover.
fn stopped_nodes() -> Nodes {
    let flags = ["--election-timeout", "1s", "--journal-size", "4MiB"];
    Nodes::new(HOSTS.map(String::from).into(), &flags)
}

fn tar(mode: &str, archive: &Path, cluster: &Nodes) {
    let mut command = Command::new("tar");
    command.arg(mode).arg(archive).arg("-C").arg(cluster.path());
    assert!(command.arg("key").args(HOSTS).status().unwrap().success());
}

/// Both nodes are killed, with records of a takeover and a snapshot in their journals.
fn write(archive: &Path) {
    let mut cluster = stopped_nodes();
    cluster.init(&["--stripes", "2"]);
    let flag = format!("--amqp={}:5672", HOSTS[0]);
    cluster.nodes[0].flags.push(flag);
    cluster.nodes[0].start();
    cluster.wait_until_whole();
    let client = cluster.client();
    let jobs = client.queue("jobs", QueueConfig::default()).unwrap();
    publish(&jobs, 0..100);
    drain(&jobs);
    publish(&jobs, 100..2000);
    let held = client.queue("held", QueueConfig::default()).unwrap();
    publish(&held, 0..1);
    let mut consumer = TcpStream::connect((HOSTS[0], 5672)).unwrap();
    let requests = [amqp::login("a"), amqp::consume("held", 1)].concat();
    consumer.write_all(&requests).unwrap();
    amqp::await_method(&mut consumer, amqp::DELIVER).unwrap();
    // Its confirm shows that the lease before it has committed.
    publish(&held, 1..2);

    cluster.nodes[0].kill();
    cluster.start_all();
    // A record counts as committed once a later one says so.
    for number in 2000..2003 {
        publish(&jobs, number..number + 1);
        publish(&held, number..number + 1);
    }
    client.close().unwrap();
    cluster.nodes.iter_mut().for_each(|it| it.kill());
    tar("-czf", archive, &cluster);
}

fn check(archive: &Path) {
    let mut cluster = stopped_nodes();
    tar("-xzf", archive, &cluster);
    cluster.start_all();
    let client = cluster.client();
    let jobs = drain(&client.open_queue("jobs").unwrap());
    assert!(jobs.into_iter().eq(100..2003));
    let held = drain(&client.open_queue("held").unwrap());
    assert_eq!(held, [0, 1, 2000, 2001, 2002]);
}

#[test]
fn every_stored_cluster_opens_whole() {
    if let Some(folder) = std::env::var_os("TOLVA_WRITE_FIXTURE") {
        let archive = Path::new(&folder).join(ARCHIVE);
        assert!(!archive.exists(), "a fixture is never written again");
        write(&archive);
    }
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    for folder in std::fs::read_dir(fixtures).unwrap() {
        let folder = folder.unwrap().path();
        if !folder.ends_with("format-1") {
            check(&folder.join(ARCHIVE));
        }
    }
}
