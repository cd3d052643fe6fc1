//! A topic on a server: its settings, its groups, and reading it without a group.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Client, Group, Producer, path, read, read_config, unexpected};
use crate::blocking::{block_on, blocking_forms};
use crate::model::config::{GroupConfig, Position, TopicConfig};
use crate::model::error::Result;
use crate::model::limits::MAX_WAIT_MS;
use crate::model::page::{MessagePage, ReadPage};
use crate::model::stats::{PartitionOffsets, TopicStats};
use crate::model::time::to_ms;
use crate::wire::{self, BrowseTarget, Reply, Request};

/// A topic is a named set of partitions. Each group of the topic receives every message.
///
/// A handle refers to the topic by name, so it keeps working if the topic is deleted and created
/// again.
#[derive(Clone, Debug)]
pub struct Topic {
    pub(super) client: Client,
    name: Arc<str>,
    /// The count when the topic was opened. A producer's channel gets updates from the server.
    partitions: u32,
}

impl Topic {
    pub(super) fn described(client: &Client, name: &str, described: &Value) -> Result<Self> {
        Ok(Self {
            client: client.clone(),
            name: name.into(),
            partitions: read::<u32>(&described["partitions"])?.max(1),
        })
    }

    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Creates a producer that publishes to this topic.
    pub fn producer(&self) -> Producer {
        Producer::new(self.client.clone(), &self.name, self.partitions)
    }

    /// The topic's current settings.
    pub async fn config_async(&self) -> Result<TopicConfig> {
        read_config(&self.client.get(&self.path("")).await?)
    }

    /// Replaces all of the topic's settings while it is in use. To change only some settings, start
    /// from the value that [`config`](Self::config) returns.
    pub async fn configure_async(&self, config: TopicConfig) -> Result<()> {
        self.client.reconfigure(&self.path(""), &config).await
    }

    /// Creates a group with `config`. If the group already exists, opens it without changing its
    /// settings.
    pub async fn group_async(&self, name: &str, config: GroupConfig) -> Result<Group> {
        let group = Group::new(self.clone(), name);
        self.client
            .get_or_create(&group.path(""), &config)
            .await
            .map(|_| group)
    }

    /// Opens an existing group.
    pub async fn open_group_async(&self, name: &str) -> Result<Group> {
        let group = Group::new(self.clone(), name);
        self.client.get(&group.path("")).await.map(|_| group)
    }

    /// Lists all of the topic's groups in name order.
    pub async fn groups_async(&self) -> Result<Vec<Group>> {
        self.client
            .list(&self.path("/groups"), "", usize::MAX, |_, name, _| {
                Ok(Group::new(self.clone(), name))
            })
            .await
    }

    /// The topic's stats.
    pub async fn stats_async(&self) -> Result<TopicStats> {
        read(&self.client.get(&self.path("")).await?["stats"])
    }

    /// Returns the range of offsets that each partition contains.
    pub async fn offsets_async(&self) -> Result<Vec<PartitionOffsets>> {
        read(&self.client.get(&self.path("/offsets")).await?["partitions"])
    }

    /// Reads up to `max_messages` from a partition, starting at `from`. It needs no group, and
    /// changes nothing.
    pub async fn read_async(
        &self,
        partition: u32,
        from: Position,
        max_messages: usize,
    ) -> Result<ReadPage> {
        self.read_within(partition, from, max_messages, Duration::ZERO)
            .await
    }

    /// Like [`read_async`](Self::read_async), but waits until there is at least one message.
    pub async fn tail_async(
        &self,
        partition: u32,
        from: Position,
        max_messages: usize,
    ) -> Result<ReadPage> {
        self.read_within(partition, from, max_messages, Duration::MAX)
            .await
    }

    /// Like [`tail`](Self::tail), but returns an empty page if no message arrives within `timeout`.
    pub fn tail_timeout(
        &self,
        partition: u32,
        from: Position,
        max_messages: usize,
        timeout: Duration,
    ) -> Result<ReadPage> {
        block_on(self.read_within(partition, from, max_messages, timeout))
    }

    /// The first read does not wait. It resolves `from` to an offset, so that a reconnect cannot
    /// change the starting point.
    async fn read_within(
        &self,
        partition: u32,
        mut from: Position,
        most: usize,
        timeout: Duration,
    ) -> Result<ReadPage> {
        let started = Instant::now();
        let mut wait_ms = 0;
        loop {
            let MessagePage { messages, next } = self
                .browse(
                    BrowseTarget::Partition {
                        partition,
                        from,
                        wait_ms,
                    },
                    most,
                )
                .await?;
            let next_offset = next
                .ok_or_else(|| unexpected("a page of messages has no next offset"))?
                .offset
                .0;
            wait_ms = to_ms(timeout.saturating_sub(started.elapsed())).min(MAX_WAIT_MS);
            if !messages.is_empty() || wait_ms == 0 {
                return Ok(ReadPage {
                    messages,
                    next_offset,
                });
            }
            from = Position::Offset(next_offset);
        }
    }

    /// Removes every message for every group, including leased messages. Returns the number of
    /// messages removed.
    pub async fn purge_async(&self) -> Result<u64> {
        read(
            &self
                .client
                .call_async("POST", &self.path("/purge"), &Value::Null)
                .await?["purged"],
        )
    }

    /// Deletes the topic, its groups and its messages.
    pub async fn delete_async(&self) -> Result<()> {
        self.client
            .call_async("DELETE", &self.path(""), &Value::Null)
            .await
            .map(drop)
    }

    pub(super) fn path(&self, route: &str) -> String {
        path("topics", &self.name) + route
    }

    pub(super) async fn browse(
        &self,
        source: BrowseTarget,
        max_messages: usize,
    ) -> Result<MessagePage> {
        let max_messages = max_messages.try_into().unwrap_or(u32::MAX);
        let request = Request::Browse {
            topic: self.name.to_string(),
            source,
            max_messages,
        };
        let (Reply::Page { topic, next }, rest) =
            self.client.link().call(&request, &[], true).await?
        else {
            return Err(unexpected("it is not a page of messages"));
        };
        Ok(MessagePage {
            messages: wire::read_stored(topic, &rest).map_err(unexpected)?,
            next,
        })
    }
}

blocking_forms!(Topic {
    config = config_async() -> Result<TopicConfig>;
    configure = configure_async(config: TopicConfig) -> Result<()>;
    group = group_async(name: &str, config: GroupConfig) -> Result<Group>;
    open_group = open_group_async(name: &str) -> Result<Group>;
    groups = groups_async() -> Result<Vec<Group>>;
    stats = stats_async() -> Result<TopicStats>;
    offsets = offsets_async() -> Result<Vec<PartitionOffsets>>;
    read = read_async(partition: u32, from: Position, max_messages: usize) -> Result<ReadPage>;
    tail = tail_async(partition: u32, from: Position, max_messages: usize) -> Result<ReadPage>;
    purge = purge_async() -> Result<u64>;
    delete = delete_async() -> Result<()>;
});
