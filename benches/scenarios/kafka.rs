//! The real server under librdkafka: one producer and one member of a group, on one synced
//! partition.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use tolva::client::Client;
use tolva::{Durability, Result, TopicConfig};

use crate::network::Server;
use crate::rdkafka::{self, CONFIRMED, Consumer, Producer};

/// Beyond 100,000 unread messages, librdkafka's consumer stops fetching for a second.
const MOST_AHEAD: u64 = 90_000;
const WARM_UP: Duration = Duration::from_secs(2);
const MEASURED: Duration = Duration::from_secs(5);

pub fn kafka() -> Result<()> {
    let server = Server::start("--kafka 127.0.0.1:0");
    Client::connect(&server.address)?
        .topic("t", TopicConfig::stream().durability(Durability::Fsync))?;
    let consumed = AtomicU64::new(0);
    let is_over = AtomicBool::new(false);
    let broker = ("bootstrap.servers", &*server.kafka);
    let produce = || {
        let producer = Producer::new(
            c"t",
            &[broker, ("acks", "all"), ("enable.idempotence", "true")],
        );
        let mut value = [0; 100];
        for number in (0_u64..).take_while(|_| !is_over.load(Relaxed)) {
            value[..8].copy_from_slice(&number.to_le_bytes());
            while !is_over.load(Relaxed)
                && (number > consumed.load(Relaxed) + MOST_AHEAD || !producer.produce(&value))
            {
                producer.poll(1);
            }
            if number % 1000 == 0 {
                producer.poll(0);
            }
        }
    };
    let consume = || {
        let consumer = Consumer::new(
            c"t",
            &[broker, ("group.id", "g"), ("auto.offset.reset", "earliest")],
        );
        let mut next = 0_u64;
        while !is_over.load(Relaxed) {
            consumer.consume(100, |value| {
                assert_eq!(
                    (value.len(), &value[..8]),
                    (100, &next.to_le_bytes()[..]),
                    "lost, repeated or out of order"
                );
                next += 1;
            });
            consumed.store(next, Relaxed);
        }
    };
    thread::scope(|scope| {
        let _clients = (scope.spawn(produce), scope.spawn(consume));
        let read = || {
            (
                Instant::now(),
                consumed.load(Relaxed).min(CONFIRMED.load(Relaxed)),
                server.cpu_time(),
            )
        };
        let [start, end] = [WARM_UP, MEASURED].map(|span| (thread::sleep(span), read()).1);
        is_over.store(true, Relaxed);
        let messages = (end.1 - start.1) as f64;
        let rate = messages / (end.0 - start.0).as_secs_f64();
        let cpu_us = (end.2 - start.2).as_secs_f64() * 1e6 / messages;
        println!(
            "  librdkafka {}: {rate:.0} msg/s, and {cpu_us:.2} µs of the broker's CPU for each",
            rdkafka::version()
        );
    });
    Ok(())
}
