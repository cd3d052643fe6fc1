//! What a broker takes when it is flooded, and when it is left alone.

use std::time::Duration;

use tolva::{Broker, Durability, QueueConfig, Result};

use crate::measure::{
    MIB, alongside, body, consuming, cpu_percent_over, flooding, peak_mib, probe_publishes,
    scratch_dir,
};

/// Four producers flood a queue that no one consumes, while another queue is in use.
pub fn flood() -> Result<()> {
    let dir = scratch_dir();
    let budget_mib = 128;
    let broker = Broker::builder()
        .data_dir(dir.path())
        .memory_bytes(budget_mib * MIB)
        .open()?;
    for durability in [Durability::Fsync, Durability::Memory] {
        let config = QueueConfig::default().durability(durability);
        let flooded = broker.queue("flooded", config.clone())?;
        let other = broker.queue("other", config)?;
        let flood = flooding(&flooded);
        let consume = consuming(&other)?;
        let latencies = alongside(&[&flood, &flood, &flood, &flood, &consume], || {
            probe_publishes(&other, Duration::from_secs(5))
        })?;
        println!(
            "  {durability:?}: {} messages queued, peak RSS {} MiB on a {budget_mib} MiB budget",
            flooded.stats()?.lag,
            peak_mib()
        );
        println!(
            "  {durability:?}: the other queue took {} publishes: {latencies}",
            other.stats()?.topic.published
        );
        flooded.delete().and(other.delete())?;
    }
    Ok(())
}

/// A broker that has been used, with a consumer waiting.
pub fn idle() -> Result<()> {
    let dir = scratch_dir();
    let queue = Broker::builder()
        .data_dir(dir.path())
        .open()?
        .queue("jobs", QueueConfig::default())?;
    let consumer = queue.consumer()?;
    queue.producer().publish(body(100))?;
    consumer.recv()?.ack()?;
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| consumer.recv_timeout(Duration::from_secs(6)));
        println!(
            "  {:.3}% of a core",
            cpu_percent_over(Duration::from_secs(5))
        );
        waiting
            .join()
            .expect("the consumer does not panic")
            .map(drop)
    })
}
