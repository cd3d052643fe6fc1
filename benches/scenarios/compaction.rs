//! What compaction costs: the same 20 million messages over a million keys, published to a plain
//! stream and to a compacted one, on a server with a budget of 128 MiB.

use std::thread;
use std::time::{Duration, Instant};

use tolva::client::Client;
use tolva::{Message, Result, TopicConfig};

use crate::measure::median;
use crate::network::Server;

const MESSAGES: u64 = 20_000_000;
const KEYS: u64 = 1_000_000;
/// It has no factor in common with `KEYS`, so each million messages have every key once, out of order.
const KEY_STRIDE: u64 = 618_031;
const PAIRS: usize = 3;
/// With the default of a minute, the first round would start after the last publish.
const LAG: Duration = Duration::from_secs(1);

pub fn compaction() -> Result<()> {
    let compacted = TopicConfig::compacted()
        .compaction_lag(LAG)
        .max_compaction_lag(LAG);
    let mut ratios = Vec::new();
    for _ in 0..PAIRS {
        let plain = publish(TopicConfig::stream(), MESSAGES)?;
        ratios.push(publish(compacted.clone(), KEYS)? / plain);
    }
    println!(
        "  compaction slows publishing by {:.0}%",
        100.0 * (1.0 - median(ratios))
    );
    Ok(())
}

/// Waits until only `kept` messages are left. Returns the rate of publishing.
fn publish(config: TopicConfig, kept: u64) -> Result<f64> {
    let server = Server::start("--memory 128MiB");
    let retention = config.retention;
    let topic = Client::connect(&server.address)?.topic("t", config)?;
    let producer = topic.producer();
    let message = Message::new(vec![7; 100]);
    let started = Instant::now();
    let mut last = None;
    for number in 0..MESSAGES {
        let key = number * KEY_STRIDE % KEYS;
        last = Some(producer.send(message.clone().ordering_key(key.to_le_bytes()))?);
    }
    last.map_or(Ok(()), |confirm| confirm.wait().map(drop))?;
    let published = started.elapsed();
    let left_at_first = topic.stats()?.messages;
    while topic.stats()?.messages != kept {
        thread::sleep(Duration::from_millis(50));
    }
    let caught_up = started.elapsed() - published;
    // A checkpoint follows half a second after the last removal.
    thread::sleep(Duration::from_secs(3));
    let files = std::fs::read_dir(server.data.path())
        .expect("it is there")
        .flatten();
    let segments = files.filter(|it| it.path().extension().is_some_and(|it| it == "segment"));
    let disk_bytes: u64 = segments
        .filter_map(|it| Some(it.metadata().ok()?.len()))
        .sum();
    let rate = MESSAGES as f64 / published.as_secs_f64();
    println!(
        "  {retention:?}: {rate:.0} msg/s; {left_at_first} left at the last publish, and {kept} after \
         {caught_up:.1?}; {} MiB of segments; at most {} MiB resident",
        disk_bytes >> 20,
        server.peak_mib()
    );
    Ok(rate)
}
