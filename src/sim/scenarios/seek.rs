//! A group that seeks back and forward in a stream.
//!
//! After a seek, and after any crash that follows, the group has exactly the messages from that
//! position on. Their attempts start again, and earlier receipts are stale.

use super::expected::Expected;
use super::numbered::{number_of, publish_some};
use super::{Round, Scenario, group_config};
use crate::sim::client::Client;
use crate::sim::executor::Sim;
use crate::sim::workloads::reading::read_all;
use crate::{ErrorKind, Group, Position, Result, StoredMessage, TopicConfig};

const STREAM: &str = "seekable";

pub struct Seek {
    config: TopicConfig,
    expected: Expected,
}

/// Where to seek, in one partition or in all.
#[derive(Clone, Copy)]
struct Target {
    partition: Option<u32>,
    position: Position,
}

impl Target {
    fn choose(sim: &Sim, stream: &[StoredMessage]) -> Self {
        let message = &stream[sim.rng().usize(..stream.len())];
        let at_message = Position::Offset(message.offset());
        Self {
            partition: sim.pick(&[None, Some(message.partition())]),
            position: sim.pick(&[at_message, at_message, Position::Earliest, Position::Latest]),
        }
    }

    /// Whether the group has the message after the seek. `None` if the seek does not affect it.
    fn includes(self, message: &StoredMessage) -> Option<bool> {
        if self.partition.is_some_and(|it| it != message.partition()) {
            return None;
        }
        Some(match self.position {
            Position::Offset(offset) => message.offset() >= offset,
            position => position == Position::Earliest,
        })
    }
}

impl Seek {
    pub fn new(sim: &Sim) -> Self {
        Self {
            config: TopicConfig::stream()
                .max_age(None)
                .partitions(sim.pick(&[1, 2])),
            expected: Expected::default(),
        }
    }

    async fn seek(&self, group: &Group, target: Target, stream: &[StoredMessage]) -> Result<()> {
        for message in stream.iter().filter(|it| target.includes(it).is_some()) {
            self.expected.forget(number_of(message));
        }
        match target.partition {
            Some(index) => group.seek_partition_async(index, target.position).await?,
            None => group.seek_async(target.position).await?,
        }
        for message in stream {
            if let Some(is_present) = target.includes(message) {
                self.expected.set([number_of(message)], is_present);
            }
        }
        Ok(())
    }
}

impl Scenario for Seek {
    fn round<'a>(&'a self, client: &'a Client) -> Round<'a> {
        Box::pin(async move {
            let config = self.config.clone();
            let topic = client.broker.topic_async(STREAM, config).await?;
            let group = topic.group_async("reader", group_config()).await?;
            let expected = &self.expected;
            expected.set(publish_some(client, STREAM, 4).await?, true);
            let before = expected.check(&group).await?;
            let mut stream = Vec::new();
            for partition in 0..self.config.partitions {
                stream.extend(read_all(&topic, partition).await?);
            }
            let leased = expected.lease(&group, 1).await?.pop();

            let target = Target::choose(&client.sim, &stream);
            self.seek(&group, target, &stream).await?;
            let is_included = |message: &StoredMessage| target.includes(message) == Some(true);
            if let Some(delivery) = leased.filter(|it| is_included(it)) {
                let error = delivery.ack()?.await.expect_err("a seek ends leases");
                if error.kind() != ErrorKind::Stale {
                    return Err(error);
                }
            }
            let after = expected.check(&group).await?;
            if !after.is_subset(&before) {
                client.sim.record("a seek back");
            }
            if !before.is_subset(&after) {
                client.sim.record("a seek forward");
            }

            let deliveries = expected.lease(&group, 8).await?;
            assert!(
                !deliveries.is_empty() || !stream.iter().any(is_included),
                "nothing is delivered after a seek"
            );
            for delivery in deliveries.iter().filter(|it| is_included(it)) {
                assert_eq!(delivery.attempt(), 1, "attempts start again after a seek");
            }
            expected.ack(deliveries).await
        })
    }
}
