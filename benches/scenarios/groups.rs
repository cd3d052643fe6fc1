//! What a topic's groups cost, with consumers and without.

use std::path::Path;
use std::time::{Duration, Instant};

use tolva::{Broker, GroupConfig, Result, Topic, TopicConfig};

use crate::measure::{MIB, body, child_task, die, peak_mib, probe, run_child, scratch_dir};

const BACKLOG: u64 = 2_000_000;
/// How many messages every group consumes.
const CONSUMED: u64 = 100;

fn open(dir: &Path) -> Result<Topic> {
    let builder = Broker::builder().data_dir(dir).memory_bytes(128 * MIB);
    builder.open()?.topic("events", TopicConfig::default())
}

/// No cost may grow with the number of groups.
pub fn groups() -> Result<()> {
    if let Some((dir, groups)) = child_task() {
        return fill_and_die(&dir, groups);
    }
    for groups in [10, 500, 5000] {
        println!("  {groups} groups, on a 128 MiB budget");
        let dir = scratch_dir();
        run_child(dir.path(), groups);
        for after in ["a crash", "a clean stop"] {
            let started = Instant::now();
            let topic = open(dir.path())?;
            topic.open_group("g7")?.consumer()?.recv()?.ack()?;
            let took_ms = started.elapsed().as_millis();
            println!(
                "    after {after}: serves in {took_ms} ms; peak RSS {} MiB",
                peak_mib()
            );
        }
    }
    Ok(())
}

fn fill_and_die(dir: &Path, groups: u64) -> Result<()> {
    let topic = open(dir)?;
    let started = Instant::now();
    for index in 0..groups {
        topic.group(&format!("g{index}"), GroupConfig::default())?;
    }
    let each_us = started.elapsed().as_micros() / u128::from(groups);
    println!("    creating one: {each_us} µs");

    consume_in_every_group(&topic)?;

    let producer = topic.producer();
    let message = body(100);
    let started = Instant::now();
    let latencies = probe(
        || started.elapsed() < Duration::from_secs(1),
        || producer.publish(&message).map(drop),
    )?;
    println!("    with no consumer, a publish: {latencies}");
    let started = Instant::now();
    for _ in 0..BACKLOG {
        producer.send(&message)?;
    }
    producer.publish(&message)?;
    let rate = BACKLOG as f64 / started.elapsed().as_secs_f64();
    println!(
        "    with no consumer, flat out: {rate:.0} msg/s; peak RSS {} MiB",
        peak_mib()
    );
    die()
}

fn consume_in_every_group(topic: &Topic) -> Result<()> {
    let groups = topic.groups();
    let consumers = groups.iter().map(|group| group.consumer());
    let consumers = consumers.collect::<Result<Vec<_>>>()?;
    let started = Instant::now();
    for _ in 0..CONSUMED {
        topic.producer().send(body(100))?;
    }
    let mut acks = Vec::new();
    for consumer in &consumers {
        for _ in 1..CONSUMED {
            consumer.recv()?.ack()?;
        }
        acks.push(consumer.recv()?.ack()?);
    }
    acks.iter().try_for_each(|ack| ack.wait())?;
    let each_us = started.elapsed().as_secs_f64() * 1e6 / (CONSUMED * groups.len() as u64) as f64;
    assert_eq!(topic.stats()?.messages, 0);
    println!("    with a consumer in each, a delivery: {each_us:.2} µs");
    Ok(())
}
