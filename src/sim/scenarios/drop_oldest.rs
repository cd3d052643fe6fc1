//! A `dropOldest` queue that gets more messages than it has room for.
//!
//! It drops exactly the excess and counts it. What a partition drops is older than all that it
//! keeps, except that a leased message is never dropped. No partition drops below an even share.

use std::collections::BTreeSet;
use std::time::Duration;

use super::numbered::{message, new_numbers, publish_all};
use super::{Round, Scenario, queue_config};
use crate::sim::client::Client;
use crate::sim::executor::Sim;
use crate::sim::workloads::reading::peek_all;
use crate::{LeaseOptions, Overflow, Queue, QueueConfig, Result, StoredMessage};

const QUEUE: &str = "drop-oldest";
/// Longer than any round.
const LONG_LEASE: Duration = Duration::from_secs(600);

pub struct DropOldest {
    config: QueueConfig,
    limit: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Location {
    partition: u32,
    offset: u64,
}

impl Location {
    fn of(message: &StoredMessage) -> Self {
        Self {
            partition: message.partition(),
            offset: message.offset(),
        }
    }
}

impl DropOldest {
    pub fn new(sim: &Sim) -> Self {
        let limit = sim.pick(&[2, 5, 12]);
        Self {
            config: queue_config(sim.pick(&[1, 3]))
                .max_messages(limit)
                .overflow(Overflow::DropOldest),
            limit,
        }
    }

    /// This holds only with no lease out, since other partitions drop in place of a leased message.
    fn check_shares(&self, dropped: &[Location], kept: &BTreeSet<Location>) {
        let share = self.limit / u64::from(self.config.topic.partitions);
        for partition in dropped.iter().map(|location| location.partition) {
            let left = kept.iter().filter(|it| it.partition == partition).count() as u64;
            assert!(
                left >= share,
                "partition {partition} dropped below its share"
            );
        }
    }

    /// Returns what the queue holds once it is within its limit. With several partitions, that can
    /// be a moment after the confirms.
    async fn wait_for_drops(&self, client: &Client, queue: &Queue) -> Result<BTreeSet<Location>> {
        let is_within_limit =
            async || Ok(queue.topic().stats_async().await?.messages <= self.limit);
        let failure = "a dropOldest queue stays over its limit";
        client.eventually(failure, is_within_limit).await?;
        Ok(peek_all(queue).await?.iter().map(Location::of).collect())
    }
}

impl Scenario for DropOldest {
    fn round<'a>(&'a self, client: &'a Client) -> Round<'a> {
        Box::pin(async move {
            let config = self.config.clone();
            let queue = client.broker.queue_async(QUEUE, config).await?;
            // A crash has left a long lease behind.
            if queue.stats_async().await?.in_flight > 0 {
                queue.purge_async().await?;
            }
            let mut stored = self.wait_for_drops(client, &queue).await?;
            let dropped_before = queue.stats_async().await?.dropped;
            let mut leased = None;
            if client.sim.one_in(2) {
                let options = LeaseOptions::new(1).lease(LONG_LEASE);
                leased = queue.consumer()?.try_lease_async(options).await?.pop();
            }

            let count = client.sim.rng().u64(1..=2 * self.limit);
            let messages = Vec::from_iter(new_numbers(client, count).into_iter().map(message));
            for published in publish_all(client, QUEUE, &messages).await? {
                stored.insert(Location {
                    partition: published.partition,
                    offset: published.offset,
                });
            }
            let mut kept = self.wait_for_drops(client, &queue).await?;
            let dropped = Vec::from_iter(stored.difference(&kept).copied());
            let excess = (stored.len() as u64).saturating_sub(self.limit);
            assert_eq!(
                dropped.len() as u64,
                excess,
                "not just the excess was dropped"
            );
            let counted = queue.stats_async().await?.dropped - dropped_before;
            assert_eq!(counted, excess, "the count of dropped messages is wrong");
            if let Some(delivery) = leased {
                let was_kept = kept.remove(&Location::of(&delivery));
                assert!(was_kept, "a leased message was dropped");
                delivery.ack()?.await?;
            } else {
                self.check_shares(&dropped, &kept);
            }
            for location in dropped {
                let is_older =
                    |it: &&Location| it.partition == location.partition && **it < location;
                let older = kept.iter().find(is_older);
                assert_eq!(
                    older, None,
                    "{location:?} was dropped before an older message"
                );
                client.sim.record("a message dropped for room");
            }
            Ok(())
        })
    }
}
