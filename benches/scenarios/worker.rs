//! What the worker costs with a handler that does nothing, beside a plain `recv` loop.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use tolva::client::Client;
use tolva::{Broker, Durability, QueueConfig, Result};

use crate::measure::{body, median, scratch_dir};
use crate::network::Server;

const MESSAGES: u64 = 500_000;
const ROUNDS: usize = 5;

/// The embedded API and the client have the same methods, so one macro serves both. Each round
/// fills the queue and drains it, once each way. The time runs until the last ack is confirmed.
macro_rules! compare {
    ($place:expr, $queue:expr) => {{
        let queue = $queue;
        let fill = || {
            let producer = queue.producer();
            let message = body(100);
            (1..MESSAGES).try_for_each(|_| producer.send(&message).map(drop))?;
            producer.publish(&message).map(|_| Instant::now())
        };
        let rate = |started: Instant| MESSAGES as f64 / started.elapsed().as_secs_f64();
        let mut by_loop = Vec::new();
        let mut by_worker = Vec::new();
        for _ in 0..ROUNDS {
            let started = fill()?;
            let consumer = queue.consumer()?;
            (1..MESSAGES).try_for_each(|_| consumer.recv()?.ack().map(drop))?;
            consumer.recv()?.ack()?.wait()?;
            by_loop.push(rate(started));
            drop(consumer);

            let started = fill()?;
            let worker = queue.worker();
            let handled = AtomicU64::new(0);
            worker.run(|_| {
                if handled.fetch_add(1, Relaxed) + 1 == MESSAGES {
                    worker.stop();
                }
                Ok(())
            })?;
            by_worker.push(rate(started));
        }
        let by_loop = median(by_loop);
        let by_worker = median(by_worker);
        println!(
            "  {}: a recv loop {by_loop:.0} msg/s, the worker {by_worker:.0} ({:.2})",
            $place,
            by_worker / by_loop
        );
    }};
}

pub fn worker() -> Result<()> {
    for (name, durability) in [("memory", Durability::Memory), ("fsync", Durability::Fsync)] {
        let config = || QueueConfig::default().durability(durability);
        let data = scratch_dir();
        let broker = Broker::builder().data_dir(data.path()).open()?;
        compare!(format!("embedded, {name}"), broker.queue("q", config())?);
        broker.close()?;

        let server = Server::start("");
        let client = Client::connect(&server.address)?;
        compare!(
            format!("over a socket, {name}"),
            client.queue("q", config())?
        );
    }
    Ok(())
}
