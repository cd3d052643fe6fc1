//! A file system that is really full, or nearly so.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Client, Process, Resource, Response, each, eventually};

const BODY_BYTES: usize = 20_000;

/// A server whose data directory is a 24 MiB file system that only it has mounted.
struct SmallDisk {
    process: Process,
    client: Client,
    mount_point: TempDir,
}

impl SmallDisk {
    fn start() -> Self {
        let mount_point = TempDir::new().unwrap();
        let script = r#"mount -t tmpfs -o size=24m tmpfs "$1" && exec "$0" serve --data-dir "$1" --http 127.0.0.1:0 --native 127.0.0.1:0 --memory 8MiB"#;
        let mut command = Command::new("unshare");
        command
            .args(["--map-root-user", "--mount", "sh", "-c", script])
            .arg(env!("CARGO_BIN_EXE_tolva"))
            .arg(mount_point.path());
        let mut process = Process::spawn(&mut command);
        Self {
            client: Client::new(process.address("http")),
            process,
            mount_point,
        }
    }

    /// Takes all the free space, as another program might. Returns the file that has it.
    fn fill(&self) -> PathBuf {
        let root = format!("/proc/{}/root", self.process.id());
        let directory = PathBuf::from(format!("{root}{}", self.mount_point.path().display()));
        assert!(directory.join("catalog").exists(), "it is not the mount");
        let path = directory.join("ballast");
        let mut file = fs::File::create(&path).unwrap();
        while file.write_all(&[1; 4096]).is_ok() {}
        path
    }
}

fn publish(queue: &Resource) -> Response {
    let message = json!({"body": "x".repeat(BODY_BYTES), "waitMs": 20_000});
    queue.post("/messages", message)
}

/// Returns the message's id.
fn publish_once_there_is_room(queue: &Resource) -> Value {
    let reply = eventually("room", || {
        Some(publish(queue)).filter(|it| it.status == 200)
    });
    reply.ok()["id"].clone()
}

fn publish_until_refused(queue: &Resource, confirmed: &mut Vec<Value>) -> Response {
    loop {
        match publish(queue) {
            reply if reply.status == 200 => confirmed.push(reply.ok()["id"].clone()),
            refusal => return refusal,
        }
    }
}

fn assert_drains(queue: &Resource, confirmed: &[Value]) {
    let mut received = Vec::new();
    while received.len() < confirmed.len() {
        let leased = queue.lease(json!({"maxMessages": 50, "waitMs": 10_000}));
        assert!(queue.ack(&leased).iter().all(|status| status == "ok"));
        received.extend(each(&leased["messages"], "id"));
    }
    received.sort_by_key(Value::to_string);
    let mut confirmed = confirmed.to_vec();
    confirmed.sort_by_key(Value::to_string);
    assert_eq!((received, queue.stat("lag")), (confirmed, 0));
}

#[test]
#[ignore = "it mounts a small file system, which needs `unshare` and user name spaces"]
fn queues_with_no_consumers_are_held_back_while_a_small_one_goes_on() {
    let disk = SmallDisk::start();
    let client = &disk.client;
    let first = client.create("/v1/queues/first", json!({"partitions": 2}));
    let second = client.create("/v1/queues/second", json!({}));
    let small = client.queue(json!({}));
    let is_limited = |name: &str| {
        let series = format!(r#"tolva_topic_disk_limited{{topic="{name}"}}"#);
        client.scrape("").value(&series) == 1.0
    };

    let mut confirmed = Vec::new();
    let refusal = publish_until_refused(&first, &mut confirmed);
    refusal.fails(507, "diskFull", &["nearly full", "\"first\" uses", "purge"]);
    let count = confirmed.len();
    assert!(count * BODY_BYTES > 12 << 20, "only {count} fitted");
    let refusal = publish_until_refused(&second, &mut Vec::new());
    refusal.fails(507, "diskFull", &["\"second\" uses"]);

    // More passes through it than the disk has left.
    for _ in 0..100 {
        let confirmed = [(); 3].map(|()| publish(&small).ok()["id"].clone());
        assert_drains(&small, &confirmed);
    }
    assert!(is_limited("first") && is_limited("second") && !is_limited("jobs"));
    assert_eq!(client.scrape("").value("tolva_disk_full"), 0.0);

    assert_drains(&first, &confirmed);
    publish_once_there_is_room(&first);
    publish_once_there_is_room(&second);
    assert!(!is_limited("first") && !is_limited("second"));
}

#[test]
#[ignore = "it mounts a small file system, which needs `unshare` and user name spaces"]
fn a_queue_that_drops_its_oldest_is_not_held_back_once_it_has_stopped_growing() {
    let disk = SmallDisk::start();
    let capped = json!({"maxBytes": 10 << 20, "overflow": "dropOldest"});
    let capped = disk.client.create("/v1/queues/capped", capped);
    let publish_a_full_turn = || {
        for _ in 0..(10 << 20) / BODY_BYTES {
            publish(&capped).ok();
        }
    };
    publish_a_full_turn();
    let growing = disk.client.create("/v1/queues/growing", json!({}));
    let refusal = publish_until_refused(&growing, &mut Vec::new());
    refusal.fails(507, "diskFull", &["\"growing\" uses"]);
    publish_a_full_turn();
}

#[test]
#[ignore = "it mounts a small file system, which needs `unshare` and user name spaces"]
fn full_disk_refuses_publishes_lets_consumers_drain_and_recovers_by_itself() {
    let disk = SmallDisk::start();
    let queue = disk.client.queue(json!({}));
    for _ in 0..2 {
        let mut confirmed = vec![publish_once_there_is_room(&queue)];
        let ballast = disk.fill();
        let refusal = publish_until_refused(&queue, &mut confirmed);
        refusal.fails(
            507,
            "diskFull",
            &["file system is full", "consume or purge"],
        );
        assert_drains(&queue, &confirmed);
        fs::remove_file(ballast).unwrap();
    }
}
