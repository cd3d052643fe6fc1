//! A queue with an age limit, some of whose messages have a shorter time to live.
//!
//! A message stays until it expires, is not delivered after that, and is soon removed and counted.

use std::time::Duration;

use super::numbered::{message, new_numbers, number_of, publish_all};
use super::{Round, Scenario, queue_config};
use crate::runtime::Host;
use crate::sim::client::Client;
use crate::sim::executor::Sim;
use crate::sim::workloads::reading::peek_all;
use crate::{LeaseOptions, QueueConfig, Result};

const QUEUE: &str = "expiring";
const MAX_AGE: Duration = Duration::from_millis(60);
const SHORT_TTL: Duration = Duration::from_millis(20);
/// The sweep that removes expired messages runs at intervals, and may have to read from disk.
const SWEEP_TOLERANCE: Duration = Duration::from_millis(50);

pub struct Expiry {
    config: QueueConfig,
}

/// A message was stored between its send and its confirm, so its expiry is known within these.
struct ExpiryBounds {
    number: u64,
    earliest: Duration,
    latest: Duration,
}

impl Expiry {
    pub fn new(sim: &Sim) -> Self {
        Self {
            config: queue_config(sim.pick(&[1, 2])).max_age(MAX_AGE),
        }
    }
}

impl Scenario for Expiry {
    fn round<'a>(&'a self, client: &'a Client) -> Round<'a> {
        Box::pin(async move {
            let sim = &client.sim;
            let config = self.config.clone();
            let queue = client.broker.queue_async(QUEUE, config).await?;
            let was_paused = is_expiry_paused(client);
            let published = publish(client).await?;
            sim.sleep_up_to(150_000).await;

            let peek_start = sim.now();
            let queued = Vec::from_iter(peek_all(&queue).await?.iter().map(number_of));
            let peek_end = sim.now();
            let options = LeaseOptions::new(50);
            let deliveries = queue.consumer()?.try_lease_async(options).await?;
            let mut overdue = None;
            for bounds in published {
                let number = bounds.number;
                let is_queued = queued.contains(&number);
                let is_delivered = deliveries.iter().any(|it| number_of(it) == number);
                assert!(
                    is_queued || peek_end >= bounds.earliest,
                    "message {number} expired early"
                );
                if (is_queued && peek_start > bounds.latest + SWEEP_TOLERANCE)
                    || (is_delivered && peek_end > bounds.latest)
                {
                    overdue = Some(number);
                }
                sim.record(match is_queued {
                    true => "a message kept until its expiry",
                    false => "an expired message",
                });
            }
            for delivery in deliveries {
                delivery.ack()?.await?;
            }
            if let Some(number) = overdue.filter(|_| !was_paused) {
                // The broker reports a pause a moment after its shards have begun it.
                sim.sleep(Duration::from_millis(10)).await;
                assert!(is_expiry_paused(client), "message {number} did not expire");
            }
            let stats = queue.stats_async().await?;
            assert_eq!(
                stats.acked + stats.expired + stats.lag,
                stats.topic.published,
                "the count of expired messages is wrong"
            );
            Ok(())
        })
    }
}

/// A leap of the wall clock pauses expiry for ten minutes.
fn is_expiry_paused(client: &Client) -> bool {
    client.broker.shared().clock.leap_ms() > 0
}

async fn publish(client: &Client) -> Result<Vec<ExpiryBounds>> {
    let numbers = new_numbers(client, 4);
    let mut messages = Vec::new();
    let mut lifetimes = Vec::new();
    for &number in &numbers {
        let ttl = client
            .sim
            .pick(&[None, Some(SHORT_TTL), Some(10 * MAX_AGE)]);
        messages.push(ttl.map_or(message(number), |ttl| message(number).ttl(ttl)));
        lifetimes.push(ttl.map_or(MAX_AGE, |ttl| ttl.min(MAX_AGE)));
    }
    let sent_at = client.sim.now();
    publish_all(client, QUEUE, &messages).await?;
    let confirmed_at = client.sim.now();
    let mut bounds = Vec::new();
    for (number, lifetime) in numbers.into_iter().zip(lifetimes) {
        bounds.push(ExpiryBounds {
            number,
            earliest: sent_at + lifetime,
            latest: confirmed_at + lifetime,
        });
    }
    Ok(bounds)
}
