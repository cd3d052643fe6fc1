//! Purges of a topic with two groups, or of one of those groups.
//!
//! A purge removes and counts all that its groups had, leased messages too, and they stay removed
//! after a nack or a crash. It removes nothing from another group.

use std::collections::BTreeSet;

use super::expected::Expected;
use super::numbered::publish_some;
use super::{Round, Scenario, group_config};
use crate::sim::client::Client;
use crate::sim::executor::Sim;
use crate::sim::plan::group_name;
use crate::{ErrorKind, TopicConfig};

const TOPIC: &str = "purged";

pub struct Purge {
    config: TopicConfig,
    by_group: [Expected; 2],
}

impl Purge {
    pub fn new(sim: &Sim) -> Self {
        Self {
            config: TopicConfig::default().partitions(sim.pick(&[1, 3])),
            by_group: Default::default(),
        }
    }
}

impl Scenario for Purge {
    fn round<'a>(&'a self, client: &'a Client) -> Round<'a> {
        Box::pin(async move {
            let sim = &client.sim;
            let config = self.config.clone();
            let topic = client.broker.topic_async(TOPIC, config).await?;
            let mut groups = Vec::new();
            for name in [0, 1].map(group_name) {
                groups.push(topic.group_async(&name, group_config()).await?);
            }
            let numbers = publish_some(client, TOPIC, 10).await?;
            let mut unsettled = Vec::new();
            for (group, expected) in groups.iter().zip(&self.by_group) {
                expected.set(numbers.iter().copied(), true);
                unsettled.push(expected.check(group).await?);
            }

            let targets: &[usize] = sim.pick(&[&[0], &[1], &[0, 1]]);
            // For a library thread, this also has the partition make offers that the purge must
            // take back.
            let leased = groups[targets[0]].consumer()?.try_recv_async().await?;
            let mut to_remove = BTreeSet::new();
            for &index in targets {
                to_remove.extend(&unsettled[index]);
                unsettled[index]
                    .iter()
                    .for_each(|it| self.by_group[index].forget(*it));
            }
            let purged = match targets {
                [index] => groups[*index].purge_async().await?,
                _ => topic.purge_async().await?,
            };
            assert_eq!(purged, to_remove.len() as u64, "a purge's count is wrong");
            for &index in targets {
                self.by_group[index].set(to_remove.iter().copied(), false);
            }

            if let Some(delivery) = leased {
                let error = delivery.nack()?.await.expect_err("a purge ends leases");
                if error.kind() != ErrorKind::Stale {
                    return Err(error);
                }
            }
            for &index in targets {
                let delivery = groups[index].consumer()?.try_recv_async().await?;
                assert!(delivery.is_none(), "{delivery:?} came after a purge");
            }
            for (group, expected) in groups.iter().zip(&self.by_group) {
                expected.check(group).await?;
            }
            sim.record(match targets {
                [_] => "a purge of a group",
                _ => "a purge of a topic",
            });
            Ok(())
        })
    }
}
