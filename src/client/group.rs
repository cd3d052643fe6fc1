//! A group on a server, and a queue, which is a topic and its one group.

use std::ops::Deref;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Client, Config, Consumer, Producer, Topic, escape, path, read, read_config};
use crate::blocking::blocking_forms;
use crate::model::config::{DEFAULT_GROUP, GroupConfig, Position, QueueConfig};
use crate::model::error::Result;
use crate::model::ids::MessageId;
use crate::model::page::{Cursor, MessagePage};
use crate::model::selection::Selection;
use crate::model::stats::{GroupOffsets, GroupStats};
use crate::wire::BrowseTarget;
use crate::worker::LeaseRules;

/// A consumer group. The group receives every message of its topic, and delivers each message to
/// one consumer at a time.
#[derive(Clone, Debug)]
pub struct Group {
    topic: Topic,
    name: Arc<str>,
}

impl Group {
    pub(super) fn new(topic: Topic, name: &str) -> Self {
        Self {
            topic,
            name: name.into(),
        }
    }

    /// The group's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The topic that the group reads.
    pub fn topic(&self) -> &Topic {
        &self.topic
    }

    /// Creates a consumer that receives this group's messages.
    pub fn consumer(&self) -> Result<Consumer> {
        self.client().link().state().check_usable()?;
        Ok(Consumer::new(
            self.client().clone(),
            self.topic.name(),
            &self.name,
        ))
    }

    /// The group's current settings.
    pub async fn config_async(&self) -> Result<GroupConfig> {
        read_config(&self.client().get(&self.path("")).await?)
    }

    /// Reads only these settings, because a newer server may have values for others that this
    /// version cannot parse.
    pub(crate) async fn lease_rules(&self) -> Result<LeaseRules> {
        let config = self.client().get(&self.path("")).await?;
        Ok(LeaseRules {
            time: std::time::Duration::from_millis(read(&config["leaseMs"])?),
            max_attempts: read(&config["maxAttempts"])?,
        })
    }

    /// Replaces all of the group's settings while it is in use. To change only some settings, start
    /// from the value that [`config`](Self::config) returns.
    pub async fn configure_async(&self, config: GroupConfig) -> Result<()> {
        self.client().reconfigure(&self.path(""), &config).await
    }

    /// Stops deliveries until you call [`resume`](Self::resume). Clients keep the messages that
    /// they have already prefetched.
    pub async fn pause_async(&self) -> Result<()> {
        self.post("/pause", Value::Null).await.map(drop)
    }

    /// Resumes deliveries after a pause.
    pub async fn resume_async(&self) -> Result<()> {
        self.post("/resume", Value::Null).await.map(drop)
    }

    /// The group's stats.
    pub async fn stats_async(&self) -> Result<GroupStats> {
        let stats = read(&self.client().get(&self.path("")).await?["stats"])?;
        Ok(GroupStats {
            topic: self.topic.stats_async().await?,
            ..stats
        })
    }

    /// The group's progress in each partition.
    pub async fn offsets_async(&self) -> Result<Vec<GroupOffsets>> {
        read(&self.client().get(&self.path("/offsets")).await?["partitions"])
    }

    /// Lists up to `max_messages` unsettled messages, including leased and delayed messages. The
    /// call changes nothing.
    pub async fn peek_async(&self, from: Cursor, max_messages: usize) -> Result<MessagePage> {
        self.topic
            .browse(
                BrowseTarget::Unsettled {
                    group: self.name.to_string(),
                    from,
                },
                max_messages,
            )
            .await
    }

    /// Removes one message from this group. If a consumer is processing the message, the consumer
    /// is not interrupted, but its receipt becomes stale.
    pub async fn cancel_async(&self, id: MessageId) -> Result<()> {
        let path = self.path(&format!("/messages/{id}"));
        self.client()
            .call_async("DELETE", &path, &Value::Null)
            .await
            .map(drop)
    }

    /// Ends a message's delay or backoff early, for this group only.
    pub async fn make_due_async(&self, id: MessageId) -> Result<()> {
        self.post(&format!("/messages/{id}/make-due"), Value::Null)
            .await
            .map(drop)
    }

    /// Removes all of the group's unsettled messages, including leased messages. Returns the number
    /// of messages removed.
    pub async fn purge_async(&self) -> Result<u64> {
        read(&self.post("/purge", Value::Null).await?["purged"])
    }

    /// Moves the group to `to` in every partition, backward or forward.
    pub async fn seek_async(&self, to: Position) -> Result<()> {
        self.post("/seek", json!({"to": to})).await.map(drop)
    }

    /// Moves the group to the position `to` in one partition only.
    pub async fn seek_partition_async(&self, partition: u32, to: Position) -> Result<()> {
        self.post("/seek", json!({"to": to, "partition": partition}))
            .await
            .map(drop)
    }

    /// Lists up to `max_messages` of this group's dead letters. It changes nothing.
    pub async fn dead_letters_async(
        &self,
        from: Cursor,
        max_messages: usize,
    ) -> Result<MessagePage> {
        self.topic
            .browse(
                BrowseTarget::DeadLetters {
                    group: self.name.to_string(),
                    from,
                },
                max_messages,
            )
            .await
    }

    /// Sends dead letters back to this group only, and resets their attempt counts. Returns the
    /// number of messages replayed.
    pub async fn replay_async(&self, selection: Selection) -> Result<u64> {
        read(
            &self
                .post("/dead-letters/replay", json_of(selection))
                .await?["replayed"],
        )
    }

    /// Deletes dead letters permanently. Returns the number of messages deleted.
    pub async fn discard_dead_letters_async(&self, selection: Selection) -> Result<u64> {
        read(
            &self
                .client()
                .call_async("DELETE", &self.path("/dead-letters"), &json_of(selection))
                .await?["discarded"],
        )
    }

    /// Deletes the group.
    pub async fn delete_async(&self) -> Result<()> {
        self.client()
            .call_async("DELETE", &self.path(""), &Value::Null)
            .await
            .map(drop)
    }

    fn client(&self) -> &Client {
        &self.topic.client
    }

    pub(super) fn path(&self, route: &str) -> String {
        self.topic
            .path(&format!("/groups/{}{route}", escape(&self.name)))
    }

    async fn post(&self, route: &str, body: Value) -> Result<Value> {
        self.client()
            .call_async("POST", &self.path(route), &body)
            .await
    }
}

fn json_of(
    Selection {
        ids,
        max_messages,
        rate_per_sec,
        queue,
    }: Selection,
) -> Value {
    // JSON would turn infinity or NaN into `null`, which means no limit. Send 0, which the server
    // rejects with the right error.
    let rate_per_sec = rate_per_sec.map(|rate| if rate.is_finite() { rate } else { 0.0 });
    json!({"ids": ids, "maxMessages": max_messages, "ratePerSec": rate_per_sec, "from": queue})
}

blocking_forms!(Group {
    config = config_async() -> Result<GroupConfig>;
    configure = configure_async(config: GroupConfig) -> Result<()>;
    pause = pause_async() -> Result<()>;
    resume = resume_async() -> Result<()>;
    stats = stats_async() -> Result<GroupStats>;
    offsets = offsets_async() -> Result<Vec<GroupOffsets>>;
    peek = peek_async(from: Cursor, max_messages: usize) -> Result<MessagePage>;
    cancel = cancel_async(id: MessageId) -> Result<()>;
    make_due = make_due_async(id: MessageId) -> Result<()>;
    purge = purge_async() -> Result<u64>;
    seek = seek_async(to: Position) -> Result<()>;
    seek_partition = seek_partition_async(partition: u32, to: Position) -> Result<()>;
    dead_letters = dead_letters_async(from: Cursor, max_messages: usize) -> Result<MessagePage>;
    replay = replay_async(selection: Selection) -> Result<u64>;
    discard_dead_letters = discard_dead_letters_async(selection: Selection) -> Result<u64>;
    delete = delete_async() -> Result<()>;
});

/// A work queue. It dereferences to its single [`Group`], so you can call
/// [`consumer`](Group::consumer) and the other group methods on it.
#[derive(Clone, Debug)]
pub struct Queue(Group);

impl Queue {
    pub(super) fn described(client: &Client, name: &str, described: &Value) -> Result<Self> {
        Ok(Self(Group::new(
            Topic::described(client, name, described)?,
            DEFAULT_GROUP,
        )))
    }

    /// The queue's name.
    pub fn name(&self) -> &str {
        self.topic.name()
    }

    /// Creates a producer that publishes to this queue.
    pub fn producer(&self) -> Producer {
        self.topic.producer()
    }

    /// The queue's current settings.
    pub async fn config_async(&self) -> Result<QueueConfig> {
        QueueConfig::from_json(&self.client().get(&path("queues", self.name())).await?)
    }

    /// Replaces all of the queue's settings while it is in use. To change only some settings, start
    /// from the value that [`config`](Self::config) returns.
    pub async fn configure_async(&self, config: QueueConfig) -> Result<()> {
        self.client()
            .reconfigure(&path("queues", self.name()), &config)
            .await
    }

    /// Deletes the queue and its messages. Its dead-letter queue is not deleted.
    pub async fn delete_async(&self) -> Result<()> {
        self.topic.delete_async().await
    }
}

blocking_forms!(Queue {
    config = config_async() -> Result<QueueConfig>;
    configure = configure_async(config: QueueConfig) -> Result<()>;
    delete = delete_async() -> Result<()>;
});

impl Deref for Queue {
    type Target = Group;

    fn deref(&self) -> &Group {
        &self.0
    }
}
