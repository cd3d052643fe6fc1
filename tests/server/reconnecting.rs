//! The client while its server dies, hangs and comes back.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::Signal;
use tolva::client::{Client, ClientBuilder};
use tolva::{
    Durability, ErrorKind, GroupConfig, LeaseOptions, Message, Position, QueueConfig, TopicConfig,
};

use crate::support::{Server, eventually};

/// On a Unix socket, which stays where it is through a restart.
fn server() -> (Server, ClientBuilder) {
    let server = Server::start_with(&["--unix", "t.sock"]);
    let client = Client::builder(&format!(
        "unix:{}",
        server.data_dir().with_file_name("t.sock").display()
    ));
    (server, client)
}

fn number_in(body: &[u8]) -> u64 {
    u64::from_le_bytes(*body.first_chunk().unwrap())
}

#[test]
fn restarts_under_a_producer_and_a_consumer_lose_nothing_and_store_nothing_twice() {
    for durability in [Durability::Fsync, Durability::Write] {
        let (mut server, clients) = server();
        let topic = clients
            .clone()
            .connect()
            .unwrap()
            .topic(
                "t",
                TopicConfig::stream().partitions(3).durability(durability),
            )
            .unwrap();
        let config = GroupConfig::default()
            .lease(Duration::from_millis(500))
            .max_attempts(None);
        let group = clients
            .connect()
            .unwrap()
            .open_topic("t")
            .unwrap()
            .group("g", config)
            .unwrap();
        let is_over = AtomicBool::new(false);
        let handled = Mutex::new(BTreeSet::new());

        let offsets = std::thread::scope(|scope| {
            let producing = scope.spawn(|| {
                let producer = topic.producer();
                let mut confirms = Vec::new();
                for number in (0_u64..).take_while(|_| !is_over.load(SeqCst)) {
                    confirms.push(
                        producer
                            .send(Message::new(number.to_le_bytes()).ordering_key([number as u8]))
                            .unwrap(),
                    );
                    confirms
                        .len()
                        .checked_sub(2000)
                        .inspect(|oldest| _ = confirms[*oldest].wait().unwrap());
                }
                let published = Vec::from_iter(confirms.iter().map(|it| it.wait().unwrap()));
                assert!(
                    published.iter().all(|it| !it.duplicate),
                    "a resend is no duplicate to its producer"
                );
                Vec::from_iter(published.iter().map(|it| (it.partition, it.offset)))
            });
            let consume = || {
                let delivery = group
                    .consumer()
                    .unwrap()
                    .recv_timeout(Duration::from_millis(50))
                    .unwrap()?;
                handled.lock().unwrap().insert(number_in(delivery.body()));
                delivery.ack().ok()
            };
            for signal in [Signal::KILL, Signal::TERM, Signal::KILL, Signal::KILL] {
                (0..1000).for_each(|_| drop(eventually("a message", consume)));
                server.process.signal(signal);
                server.restart();
            }
            is_over.store(true, SeqCst);
            let offsets = producing.join().unwrap();
            while handled.lock().unwrap().len() < offsets.len() {
                eventually("a message", consume);
            }
            offsets
        });

        let mut stored = 0;
        for partition in 0..3 {
            let mut from = Position::Earliest;
            while let page = topic.read(partition, from, 1000).unwrap()
                && !page.messages.is_empty()
            {
                page.messages.iter().for_each(|it| {
                    assert_eq!(
                        offsets[number_in(it.body()) as usize],
                        (partition, it.offset())
                    )
                });
                stored += page.messages.len();
                from = Position::Offset(page.next_offset);
            }
        }
        assert_eq!(stored, offsets.len());
    }
}

#[test]
fn server_that_hangs_is_noticed_by_its_heartbeats_and_a_resend_is_known_for_one() {
    let (server, clients) = server();
    let clients = clients.heartbeat(Duration::from_millis(500));
    let queue = clients
        .connect()
        .unwrap()
        .queue("jobs", QueueConfig::default())
        .unwrap();
    queue.producer().publish(Message::null()).unwrap();
    server.process.freeze();
    let confirm = queue.producer().send(Message::null()).unwrap();
    assert_eq!(queue.purge().unwrap_err().kind(), ErrorKind::Unreachable);
    server.process.signal(Signal::CONT);
    assert_eq!(
        (
            confirm.wait().unwrap().offset,
            queue.stats().unwrap().topic.published
        ),
        (1, 2)
    );
}

#[test]
fn lease_runs_on_through_a_graceful_restart() {
    let (mut server, clients) = server();
    let queue = clients
        .connect()
        .unwrap()
        .queue("jobs", QueueConfig::default())
        .unwrap();
    queue.producer().publish(Message::null()).unwrap();
    let consumer = queue.consumer().unwrap();
    let held = consumer.lease(LeaseOptions::new(1)).unwrap().remove(0);
    server.process.signal(Signal::TERM);
    server.restart();
    assert!(consumer.try_lease(LeaseOptions::new(1)).unwrap().is_empty());
    held.ack().unwrap().wait().unwrap();
}

#[test]
fn calls_fail_once_patience_runs_out_and_work_again_when_the_server_is_back() {
    let (mut server, clients) = server();
    let queue = clients
        .patience(Duration::from_millis(50))
        .connect()
        .unwrap()
        .queue("jobs", QueueConfig::default())
        .unwrap();
    server.process.signal(Signal::KILL);
    server.process.exit_code();
    assert_eq!(
        queue
            .producer()
            .publish(Message::null())
            .unwrap_err()
            .kind(),
        ErrorKind::Unreachable
    );
    assert_eq!(queue.stats().unwrap_err().kind(), ErrorKind::Unreachable);
    server.restart();
    assert_eq!(
        eventually("the connection", || queue
            .producer()
            .publish(Message::null())
            .ok())
        .offset,
        0
    );
}

#[test]
fn kills_under_a_producer_and_a_worker_lose_nothing_and_store_nothing_twice() {
    let (mut server, clients) = server();
    let config = QueueConfig::default()
        .lease(Duration::from_secs(1))
        .max_attempts(None);
    let queue = clients
        .clone()
        .connect()
        .unwrap()
        .queue("jobs", config)
        .unwrap();
    // With no patience, each outage reaches the worker as an error.
    let worker = clients
        .patience(Duration::ZERO)
        .connect()
        .unwrap()
        .open_queue("jobs")
        .unwrap()
        .worker();
    let worker = worker.concurrency(4);
    let handled = Arc::new(Mutex::new(BTreeSet::new()));
    let working = std::thread::spawn({
        let worker = worker.clone();
        let handled = handled.clone();
        move || {
            worker.run(|job| {
                handled.lock().unwrap().insert(number_in(job.body()));
                Ok(())
            })
        }
    });
    let producing = std::thread::spawn({
        let producer = queue.producer();
        move || {
            (0..900_u64).try_for_each(|number| {
                producer
                    .publish(Message::new(number.to_le_bytes()))
                    .map(drop)
            })
        }
    });
    for count in [100, 300, 500] {
        eventually("progress", || {
            (handled.lock().unwrap().len() >= count).then_some(())
        });
        server.crash_and_restart();
    }
    producing.join().unwrap().unwrap();
    let stats = eventually("the last ack", || {
        queue.stats().ok().filter(|stats| stats.lag == 0)
    });
    worker.stop();
    working.join().unwrap().unwrap();
    assert_eq!(
        (
            handled.lock().unwrap().len(),
            stats.acked,
            stats.topic.published
        ),
        (900, 900, 900)
    );
}
