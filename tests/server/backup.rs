//! `tolva backup` against a server under load, and `tolva restore`.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Instant;

use serde_json::json;
use tempfile::TempDir;

use crate::support::{PATIENCE, Server, bodies, eventually, files_in, tolva};

fn back_up(server: &Server, directory: &Path, file: &str) {
    tolva(
        directory,
        &[
            "backup",
            "--url",
            &format!("http://{}", server.address()),
            file,
        ],
    )
    .exits(0, &["saved", file]);
}

fn small_archive(directory: &Path) -> Vec<u8> {
    let server = Server::start();
    server.queue(json!({})).publish_all(&["one", "two"]);
    back_up(&server, directory, "saved");
    fs::read(directory.join("saved")).unwrap()
}

/// Nothing is ever acked, so each message must be in the queue or its dead-letter queue, and not in
/// both.
#[test]
fn backup_under_load_has_each_confirmed_message_exactly_once() {
    let server = Server::start();
    let directory = TempDir::new().unwrap();
    let jobs = server.queue(json!({"partitions": 2, "maxAttempts": null}));
    let confirmed = AtomicU64::new(0);
    let replayed = AtomicU64::new(0);
    let is_over = AtomicBool::new(false);
    let started = Instant::now();
    let goes_on = || !is_over.load(SeqCst) && started.elapsed() < PATIENCE;
    let promised = thread::scope(|scope| {
        scope.spawn(|| {
            while goes_on() {
                let numbers = (confirmed.load(SeqCst)..).take(5);
                jobs.publish(
                    json!({"messages": Vec::from_iter(numbers.map(|it| json!({"body": format!("{it:400}")})))}),
                );
                confirmed.fetch_add(5, SeqCst);
            }
        });
        scope.spawn(|| {
            while goes_on() {
                jobs.settle(
                    "/nack",
                    &jobs.lease(json!({"maxMessages": 20, "waitMs": 5000})),
                    json!({"permanent": true}),
                );
            }
        });
        scope.spawn(|| {
            while goes_on() {
                let reply = jobs
                    .post("/dead-letters/replay", json!({"maxMessages": 10}))
                    .ok();
                replayed.fetch_add(reply["replayed"].as_u64().unwrap(), SeqCst);
            }
        });
        let promised = ["a", "b", "c"].map(|file| {
            let published = confirmed.load(SeqCst) + 200;
            let moved = replayed.load(SeqCst) + 20;
            eventually("more load", || {
                (confirmed.load(SeqCst) > published && replayed.load(SeqCst) > moved).then_some(())
            });
            let promised = confirmed.load(SeqCst);
            back_up(&server, directory.path(), file);
            (file, promised)
        });
        is_over.store(true, SeqCst);
        promised
    });
    for (file, promised) in promised {
        let data = directory.path().join(format!("{file}-data"));
        tolva(
            directory.path(),
            &["restore", file, "--data-dir", data.to_str().unwrap()],
        )
        .exits(0, &["restored"]);
        let broker = tolva::Broker::builder()
            .data_dir(data)
            .journal_bytes(256 << 10)
            .open()
            .unwrap();
        let mut found = BTreeSet::new();
        let queues = ["jobs", "jobs.dlq"].map(|name| broker.open_queue(name).unwrap());
        eventually("moves to finish", || {
            queues
                .iter()
                .all(|queue| queue.stats().unwrap().moving == 0)
                .then_some(())
        });
        for queue in &queues {
            let mut next = Some(tolva::Cursor::default());
            while let Some(page) = next.map(|cursor| queue.peek(cursor, 1000).unwrap()) {
                for message in &page.messages {
                    let number: u64 = str::from_utf8(message.body())
                        .unwrap()
                        .trim()
                        .parse()
                        .unwrap();
                    assert!(found.insert(number), "message {number} is there twice");
                }
                next = page.next;
            }
        }
        assert_eq!((0..promised).find(|number| !found.contains(number)), None);
    }
}

#[test]
fn client_that_goes_away_lets_go_of_what_it_pinned() {
    let server = Server::start();
    let jobs = server.queue(json!({}));
    // More than the sockets' buffers hold, so that the backup cannot finish unread.
    (0..16).for_each(|_| drop(jobs.publish(json!({"body": "x".repeat(1 << 20)}))));
    let mut client = TcpStream::connect(server.address()).unwrap();
    client
        .write_all(b"GET /v1/backup HTTP/1.1\r\nHost: tolva\r\n\r\n")
        .unwrap();
    client.read_exact(&mut [0; 1]).unwrap();
    jobs.send("DELETE", "", "").ok();
    drop(client);
    let is_segment =
        |entry: fs::DirEntry| entry.path().extension().is_some_and(|it| it == "segment");
    eventually("the segments to go", || {
        (!fs::read_dir(server.data_dir())
            .unwrap()
            .flatten()
            .any(is_segment))
        .then_some(())
    });
}

#[test]
fn restore_is_whole_or_nothing() {
    let directory = TempDir::new().unwrap();
    let archive = small_archive(directory.path());
    let path = directory.path();
    let edited = |at: usize| [&archive[..at], &[!archive[at]], &archive[at + 1..]].concat();
    for (bytes, complaint) in [
        (archive[..archive.len() - 9].to_vec(), "no end mark"),
        (archive[..archive.len() / 2].to_vec(), "it is truncated"),
        (edited(archive.len() - 1), "checksum"),
        (edited(8), "newer"),
        ([&archive[..], b"more"].concat(), "after its end mark"),
        (b"{}".to_vec(), "not a Tolva backup"),
    ] {
        fs::write(path.join("bad"), bytes).unwrap();
        tolva(path, &["restore", "bad"]).exits(1, &[complaint]);
        assert!(!path.join("tolva-data").exists());
    }
    tolva(path, &["restore", "saved", "--data-dir", "."]).exits(1, &["not empty"]);
    tolva(path, &["restore", "saved"]).exits(0, &[]);
    let restored = files_in(&path.join("tolva-data"));
    tolva(path, &["restore", "saved"]).exits(1, &["not empty"]);
    assert!(files_in(&path.join("tolva-data")) == restored);

    let server = Server::start_with(&["--data-dir", path.join("tolva-data").to_str().unwrap()]);
    assert_eq!(bodies(&server.queue(json!({})).lease_all()), ["one", "two"]);
}

#[test]
fn download_that_is_cut_short_keeps_the_older_backup() {
    let directory = TempDir::new().unwrap();
    let archive = small_archive(directory.path());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let half = archive[..archive.len() / 2].to_vec();
    let server = thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream)
            .lines()
            .find(|line| line.as_ref().unwrap().is_empty());
        stream
            .write_all(&[b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n", &half[..]].concat())
            .unwrap();
    });
    tolva(directory.path(), &["backup", "--url", &url, "saved"])
        .exits(1, &["truncated or damaged"]);
    server.join().unwrap();
    assert!(files_in(directory.path()) == [("saved".to_owned(), archive)].into());
    tolva(directory.path(), &["backup", "--url", "ftp://", "saved"])
        .exits(2, &["tolva://host:7681"]);
}
