//! The real server under librdkafka: one producer and one member of a group, on synced
//! partitions.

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

/// Records go round the partitions in runs of this many, about as a sticky partitioner sends them.
const RUN: u64 = 100;

pub fn kafka() -> Result<()> {
    println!("  librdkafka {}", rdkafka::version());
    measure(1, None)?;
    measure(100, None)?;
    measure(1, Some(10_000))?;
    measure(1, Some(10))
}

/// With `per_transaction`, the producer commits after so many records.
fn measure(partitions: u32, per_transaction: Option<u64>) -> Result<()> {
    let server = Server::start("--kafka 127.0.0.1:0");
    Client::connect(&server.address)?.topic(
        "t",
        TopicConfig::stream()
            .partitions(partitions)
            .durability(Durability::Fsync),
    )?;
    let consumed = AtomicU64::new(0);
    CONFIRMED.store(0, Relaxed);
    let is_over = AtomicBool::new(false);
    let broker = ("bootstrap.servers", &*server.kafka);
    let produce = || {
        let mut settings = vec![broker, ("acks", "all"), ("enable.idempotence", "true")];
        settings.extend(per_transaction.map(|_| ("transactional.id", "bench")));
        let producer = Producer::new(c"t", &settings);
        let mut value = [0; 100];
        for number in (0_u64..).take_while(|_| !is_over.load(Relaxed)) {
            if per_transaction.is_some_and(|it| number % it == 0) {
                producer.next_transaction(number == 0);
            }
            let partition = (number / RUN % u64::from(partitions)) as i32;
            value[..8].copy_from_slice(&number.to_le_bytes());
            while !is_over.load(Relaxed)
                && (number > consumed.load(Relaxed) + MOST_AHEAD
                    || !producer.produce(partition, &value))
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
        let mut counts = vec![0; partitions as usize];
        while !is_over.load(Relaxed) {
            consumer.consume(100, |partition, value| {
                let count = &mut counts[partition as usize];
                let next =
                    (*count / RUN * u64::from(partitions) + partition as u64) * RUN + *count % RUN;
                assert_eq!(
                    (value.len(), &value[..8]),
                    (100, &next.to_le_bytes()[..]),
                    "lost, repeated or out of order"
                );
                *count += 1;
            });
            consumed.store(counts.iter().sum(), Relaxed);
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
        let transactions =
            per_transaction.map_or(String::new(), |it| format!(", transactions of {it}"));
        println!(
            "  {partitions} partitions{transactions}: {rate:.0} msg/s, and {cpu_us:.2} µs of the broker's CPU for each"
        );
    });
    Ok(())
}
