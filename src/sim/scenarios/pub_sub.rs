//! A topic whose groups, or subscriptions, are created and deleted while it is published to.
//!
//! Each group gets every message from where it starts, whatever the others ack. The topic keeps a
//! message exactly as long as some group has not settled it.

use std::cell::Cell;
use std::collections::BTreeSet;

use futures_util::future::join;

use super::expected::Expected;
use super::numbered::publish_some;
use super::{Round, Scenario, group_config};
use crate::sim::client::Client;
use crate::sim::executor::Sim;
use crate::sim::plan::group_name;
use crate::{Position, Result, Topic, TopicConfig};

const TOPIC: &str = "news";

pub struct PubSub {
    config: TopicConfig,
    /// The first is never deleted, since a topic with no group keeps everything.
    subscriptions: [Subscription; 3],
}

#[derive(Default)]
struct Subscription {
    /// `None` while a change is unconfirmed.
    exists: Cell<Option<bool>>,
    expected: Expected,
}

impl PubSub {
    pub fn new(sim: &Sim) -> Self {
        Self {
            config: TopicConfig::default().partitions(sim.pick(&[1, 3])),
            subscriptions: Default::default(),
        }
    }

    /// Checks every group, and returns the messages that the topic retains for them.
    async fn check(&self, topic: &Topic) -> Result<BTreeSet<u64>> {
        let groups = topic.groups();
        let mut retained = BTreeSet::new();
        for (index, subscription) in self.subscriptions.iter().enumerate() {
            let group = groups.iter().find(|it| it.name() == group_name(index));
            assert!(
                subscription.exists.get() != Some(group.is_none()),
                "a confirmed change to group {index} was undone"
            );
            if let Some(group) = group {
                retained.extend(subscription.expected.check(group).await?);
            }
        }
        assert_eq!(
            topic.stats_async().await?.messages,
            retained.len() as u64,
            "the topic does not hold just what its groups need"
        );
        Ok(retained)
    }

    /// Deletes the group if it exists, and otherwise creates it.
    async fn toggle(
        &self,
        client: &Client,
        topic: &Topic,
        index: usize,
        retained: BTreeSet<u64>,
    ) -> Result<()> {
        let subscription = &self.subscriptions[index];
        subscription.exists.set(None);
        subscription.expected.forget_all();
        if let Ok(group) = topic.open_group(&group_name(index)) {
            group.delete_async().await?;
            subscription.exists.set(Some(false));
            client.sim.record("a deleted subscription");
            return Ok(());
        }
        let start = client.sim.pick(&[Position::Earliest, Position::Latest]);
        let config = group_config().start(start);
        topic.group_async(&group_name(index), config).await?;
        subscription.exists.set(Some(true));
        let has_old_messages = start == Position::Earliest;
        subscription.expected.set(retained, has_old_messages);
        client.sim.record(match has_old_messages {
            true => "a subscription from the earliest message",
            false => "a subscription from the latest message",
        });
        Ok(())
    }
}

impl Scenario for PubSub {
    fn round<'a>(&'a self, client: &'a Client) -> Round<'a> {
        Box::pin(async move {
            let config = self.config.clone();
            let topic = client.broker.topic_async(TOPIC, config).await?;
            topic.group_async(&group_name(0), group_config()).await?;
            let retained = self.check(&topic).await?;

            // The group that changes may or may not get what is published meanwhile.
            let changing = client.sim.one_in(2).then(|| client.sim.pick(&[1, 2]));
            let change = async {
                match changing {
                    Some(index) => self.toggle(client, &topic, index, retained).await,
                    None => Ok(()),
                }
            };
            let (changed, published) = join(change, publish_some(client, TOPIC, 6)).await;
            let numbers = changed.and(published)?;
            for (index, subscription) in self.subscriptions.iter().enumerate() {
                let Ok(group) = topic.open_group(&group_name(index)) else {
                    continue;
                };
                if changing != Some(index) {
                    subscription.expected.set(numbers.iter().copied(), true);
                }
                let max_messages = client.sim.pick(&[1, 4, 20]);
                subscription
                    .expected
                    .lease_and_ack(&group, max_messages)
                    .await?;
            }
            self.check(&topic).await.map(drop)
        })
    }
}
