//! What an operator sees of a damaged segment: errors, metrics, an incomplete backup and a repair.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::thread;

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::support::frames::{amqp, sized};
use crate::support::{PATIENCE, Resource, Server, bodies, eventually, tolva};

const FENCED: &str = r#"tolva_topic_fenced_partitions{topic="jobs"}"#;

/// Leaves the messages of `jobs` in one segment, and in no cache.
fn store_jobs(server: &mut Server, partitions: u32) -> PathBuf {
    let jobs = server.queue(json!({"partitions": partitions}));
    store_in_segment(server, &jobs)
}

fn store_in_segment(server: &mut Server, topic: &Resource) -> PathBuf {
    for _ in 0..20 {
        topic.publish(json!({"body": "x".repeat(10_000), "partition": 0}));
    }
    for _ in 0..2 {
        server.process.signal(Signal::TERM);
        server.restart();
    }
    let entries = fs::read_dir(server.data_dir()).unwrap();
    let mut paths = entries.map(|entry| entry.unwrap().path());
    let segment = paths.find(|path| path.extension().is_some_and(|it| it == "segment"));
    segment.unwrap()
}

#[test]
fn missing_segment_shows_in_the_log_the_metrics_and_the_errors_of_its_queue_alone() {
    let mut server = Server::start();
    let segment = store_jobs(&mut server, 2);
    let name = segment.file_name().unwrap().to_str().unwrap();
    let good_copy = fs::read(&segment).unwrap();
    fs::remove_file(&segment).unwrap();
    server.crash_and_restart();
    assert!(server.process.log().contains(name));
    let fenced_on_shards = || {
        let stats = server.get("/v1/server").ok();
        let shards = stats["shards"].as_array().unwrap().iter();
        shards
            .map(|it| it["fencedPartitions"].as_u64().unwrap())
            .sum::<u64>()
    };
    assert_eq!(server.scrape("").value(FENCED), 1.0);
    assert_eq!(fenced_on_shards(), 1);

    let jobs = server.queue(json!({}));
    let refusal = jobs.post("/lease", json!({}));
    refusal.fails(500, "damaged", &["fenced off", name, "tolva repair"]);
    // A long poll waits for the other partition, and a listing has every queue.
    assert!(bodies(&jobs.lease(json!({"waitMs": 1}))).is_empty());
    server.get("/v1/queues").ok();

    fs::write(&segment, good_copy).unwrap();
    jobs.await_stat("fencedPartitions", 0);
    assert_eq!(server.scrape("").value(FENCED), 0.0);
    assert_eq!(fenced_on_shards(), 0);
    assert_eq!(bodies(&jobs.lease_all()).len(), 20);
}

/// A server whose queue `jobs` is fenced off, and the way to lift the fence.
fn fenced_server() -> (Server, impl FnOnce(&Server)) {
    let mut server = Server::start_with(&["--amqp", "127.0.0.1:0"]);
    let segment = store_jobs(&mut server, 1);
    let good_copy = fs::read(&segment).unwrap();
    fs::remove_file(&segment).unwrap();
    server.crash_and_restart();
    let lift = move |server: &Server| {
        let consumers = || server.get("/v1/queues/jobs/consumers").ok()["consumers"].clone();
        eventually("the consumer", || consumers().get(0).map(drop));
        // Its lease is ahead of this one.
        let refusal = server.send("POST", "/v1/queues/jobs/lease", json!({"waitMs": 5000}));
        refusal.fails(500, "damaged", &["fenced off"]);
        fs::write(segment, good_copy).unwrap();
    };
    (server, lift)
}

fn connect_by_amqp(server: &mut Server, frames: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(server.process.address("amqp")).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(&amqp::login("a")).unwrap();
    stream.write_all(frames).unwrap();
    stream
}

#[test]
fn amqp_consumer_goes_on_once_the_fence_lifts() {
    let (mut server, lift) = fenced_server();
    let mut consumer = connect_by_amqp(&mut server, &amqp::consume("jobs", 20));
    lift(&server);
    for _ in 0..20 {
        amqp::await_method(&mut consumer, amqp::DELIVER).unwrap();
    }
}

#[test]
fn amqp_stream_consumer_reads_other_partitions_until_the_fence_lifts() {
    let mut server = Server::start_with(&["--amqp", "127.0.0.1:0"]);
    let open = |server: &Server| server.create("/v1/topics/log", json!({"partitions": 2}));
    let topic = open(&server);
    let segment = store_in_segment(&mut server, &topic);
    let good_copy = fs::read(&segment).unwrap();
    fs::remove_file(&segment).unwrap();
    server.crash_and_restart();
    open(&server).publish(json!({"body": "other", "partition": 1}));

    let qos = [0, 60, 0, 10, 0, 0, 0, 0, 0, 100, 0];
    let arguments = sized(b"\x0fx-stream-offsetS\0\0\0\x05first");
    let consume = [b"\0\x3c\0\x14\0\0\x03log\0\0", &arguments[..]].concat();
    let mut consumer = connect_by_amqp(&mut server, &amqp::frame(1, 1, &qos));
    consumer.write_all(&amqp::frame(1, 1, &consume)).unwrap();
    amqp::await_method(&mut consumer, amqp::DELIVER).unwrap();
    fs::write(segment, good_copy).unwrap();
    for _ in 0..20 {
        amqp::await_method(&mut consumer, amqp::DELIVER).unwrap();
    }
}

#[test]
fn native_consumer_goes_on_once_the_fence_lifts() {
    let (mut server, lift) = fenced_server();
    let client = server.native().connect().unwrap();
    let consumer = client.open_queue("jobs").unwrap().consumer().unwrap();
    thread::scope(|scope| {
        let receiving = scope.spawn(|| consumer.recv_timeout(PATIENCE));
        lift(&server);
        assert!(receiving.join().unwrap().unwrap().is_some());
    });
}

#[test]
fn worker_goes_on_once_the_fence_lifts() {
    let (mut server, lift) = fenced_server();
    let client = server.native().connect().unwrap();
    let worker = client.open_queue("jobs").unwrap().worker();
    let running = thread::spawn(move || {
        worker.run(|_| {
            worker.stop();
            Ok(())
        })
    });
    lift(&server);
    running.join().unwrap().unwrap();
}

#[test]
fn incomplete_backup_over_http_ends_as_a_broken_transfer() {
    let mut server = Server::start();
    let segment = store_jobs(&mut server, 1);
    let has_last_chunk = || {
        let mut stream = TcpStream::connect(server.address()).unwrap();
        let request = b"GET /v1/backup HTTP/1.1\r\nconnection: close\r\n\r\n";
        stream.write_all(request).unwrap();
        let mut response = Vec::new();
        stream.read_to_end(&mut response).unwrap();
        assert!(response.starts_with(b"HTTP/1.1 200"));
        response.ends_with(b"\r\n0\r\n\r\n")
    };
    assert!(has_last_chunk());
    fs::write(segment, "").unwrap();
    assert!(!has_last_chunk());
}

#[test]
fn incomplete_backup_spares_the_earlier_one_and_can_be_restored_and_repaired() {
    let mut server = Server::start();
    let segment = store_jobs(&mut server, 1);
    let name = segment.file_name().unwrap().to_str().unwrap();
    let directory = TempDir::new().unwrap();
    let path = directory.path();
    let url = format!("http://{}", server.address());
    let back_up = || tolva(path, &["backup", "--url", &url, "saved"]);
    back_up().exits(0, &[]);
    let earlier = fs::read(path.join("saved")).unwrap();

    let mut bytes = fs::read(&segment).unwrap();
    bytes[100] ^= 1;
    fs::write(&segment, bytes).unwrap();
    back_up().exits(9, &["saved.incomplete", "left out", name]);
    assert!(fs::read(path.join("saved")).unwrap() == earlier);
    assert_eq!(server.scrape("").value(FENCED), 1.0);

    tolva(path, &["restore", "saved.incomplete"]).exits(9, &[name, "tolva repair"]);
    tolva(path, &["check"]).exits(3, &[name]);
    let kept = tolva(path, &["repair", "--json"]).json()["messages"].clone();
    // The broker's own directory has nothing that the backup lacks.
    server.process.signal(Signal::TERM);
    server.process.exit_code();
    let check = tolva(&server.data_dir(), &["check", "--json", "--data-dir", "."]);
    assert_eq!(check.json()["messages"], kept);
    assert!((10..20).contains(&kept.as_u64().unwrap()), "{kept}");
}
