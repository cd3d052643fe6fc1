//! A compacted stream with few keys, and a group that settles some of its messages.
//!
//! At any moment, and after any crash, each key's last message is the one that was confirmed last,
//! and nothing that the group has yet to settle is missing. A key whose tombstone has gone has no
//! message at all. Once all is settled, each key soon has one message at most.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;

use super::{Round, Scenario, group_config};
use crate::sim::client::Client;
use crate::sim::executor::Sim;
use crate::sim::workloads::reading::read_all;
use crate::{Group, Message, MessageId, Result, Topic, TopicConfig};

const STREAM: &str = "compacted";
const KEYS: u8 = 8;

pub struct Compaction {
    config: TopicConfig,
    /// A key is left out while the outcome of a write to it is unknown.
    latest: RefCell<BTreeMap<u8, Write>>,
    unsettled: RefCell<BTreeSet<MessageId>>,
}

#[derive(Clone, Copy)]
struct Write {
    id: MessageId,
    is_tombstone: bool,
}

impl Compaction {
    pub fn new(sim: &Sim) -> Self {
        Self {
            config: TopicConfig::compacted()
                .partitions(sim.pick(&[1, 2]))
                .compaction_lag(Duration::ZERO)
                .tombstone_age(Duration::from_millis(sim.pick(&[0, 50]))),
            latest: RefCell::default(),
            unsettled: RefCell::default(),
        }
    }

    async fn write_some(&self, client: &Client, topic: &Topic) -> Result<()> {
        let producer = topic.producer();
        let count = client.sim.rng().u32(1..20);
        let mut writes = Vec::new();
        for _ in 0..count {
            let key = client.sim.rng().u8(..KEYS);
            let is_tombstone = client.sim.rng().u8(..5) == 0;
            let message = match is_tombstone {
                true => Message::null(),
                false => Message::new(vec![key; client.sim.pick(&[1, 600])]),
            };
            self.latest.borrow_mut().remove(&key);
            let confirm = producer.send_async(message.ordering_key([key])).await;
            writes.push(async move { Ok((key, is_tombstone, confirm?.await?.id)) });
        }
        let written: Result<Vec<_>> = join_all(writes).await.into_iter().collect();
        for (key, is_tombstone, id) in written? {
            self.latest
                .borrow_mut()
                .insert(key, Write { id, is_tombstone });
            self.unsettled.borrow_mut().insert(id);
        }
        Ok(())
    }

    /// Returns whether every key has one message at most.
    async fn check(&self, client: &Client, topic: &Topic) -> Result<bool> {
        let mut by_key = BTreeMap::<u8, Vec<MessageId>>::new();
        for partition in 0..self.config.partitions {
            for message in read_all(topic, partition).await? {
                let key = message.ordering_key().expect("it has a key")[0];
                by_key.entry(key).or_default().push(message.id());
            }
        }
        let present = BTreeSet::from_iter(by_key.values().flatten().copied());
        assert!(
            self.unsettled.borrow().is_subset(&present),
            "an unsettled message was compacted"
        );
        Ok(self.check_latest(client, topic, &by_key).await?
            && by_key.values().all(|it| it.len() == 1))
    }

    /// A read takes several pages, and may have seen a key's old value before that and then its
    /// tombstone went. So only what is still there at a second look counts.
    async fn check_latest(
        &self,
        client: &Client,
        topic: &Topic,
        by_key: &BTreeMap<u8, Vec<MessageId>>,
    ) -> Result<bool> {
        let latest = self.latest.borrow().clone();
        for (key, write) in latest {
            match by_key.get(&key).and_then(|it| it.last()) {
                Some(last) if *last == write.id => {}
                None if write.is_tombstone => client.sim.record("a tombstone that has gone"),
                None => panic!("the latest message of key {key} is lost"),
                Some(older) => {
                    assert!(
                        write.is_tombstone,
                        "the latest message of key {key} is lost"
                    );
                    for partition in 0..self.config.partitions {
                        let again = read_all(topic, partition).await?;
                        assert!(
                            again.iter().all(|it| it.id() != *older),
                            "key {key} is undeleted"
                        );
                    }
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    async fn settle_some(&self, group: &Group) -> Result<()> {
        let consumer = group.consumer()?;
        for _ in 0..4 {
            if let Some(delivery) = consumer.try_recv_async().await? {
                self.unsettled.borrow_mut().remove(&delivery.id());
                // Its lease may have run out.
                delivery.ack()?.await.ok();
            }
        }
        Ok(())
    }
}

impl Scenario for Compaction {
    fn round<'a>(&'a self, client: &'a Client) -> Round<'a> {
        Box::pin(async move {
            let topic = client
                .broker
                .topic_async(STREAM, self.config.clone())
                .await?;
            let group = topic.group_async("reader", group_config()).await?;
            self.check(client, &topic).await?;
            self.write_some(client, &topic).await?;
            self.settle_some(&group).await?;
            if client.sim.rng().u8(..3) > 0 {
                return self.check(client, &topic).await.map(drop);
            }
            self.unsettled.take();
            group.purge_async().await?;
            let is_compacted = async || self.check(client, &topic).await;
            client
                .eventually("a settled stream is not compacted", is_compacted)
                .await?;
            client.sim.record("a compacted key");
            Ok(())
        })
    }
}
