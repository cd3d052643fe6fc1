//! What a broker, topic or group reports about itself. The counters of a topic or group run from
//! its creation and survive restarts; the broker's run from its start.

use serde::{Deserialize, Serialize};

use super::io::IoChoice;

/// The state of a group, or of a queue, over all its partitions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct GroupStats {
    /// Messages that are due and not leased, including those that are blocked behind their ordering
    /// key.
    pub visible: u64,
    /// Messages that are leased.
    pub in_flight: u64,
    /// Messages that are waiting for a delay or a backoff to end.
    pub delayed: u64,
    /// Messages that are being moved to another queue. The number stays above 0 while a dead-letter
    /// queue is full.
    pub moving: u64,
    /// All messages that the group has not yet settled: the sum of the visible, in-flight, delayed
    /// and moving messages.
    pub lag: u64,
    /// How long the oldest visible message has been due, or 0 if there is none.
    pub oldest_visible_age_ms: u64,
    /// Messages from this group that are now in its dead-letter queue, or are being moved there.
    pub dead_letters: u64,
    /// The number of consumers: subscriptions, polling connections, and the library's `Consumer`
    /// handles.
    #[serde(default)]
    pub consumers: u64,
    /// The total number of messages acked.
    pub acked: u64,
    /// The total number of failed attempts that led to a retry.
    pub retries: u64,
    /// The total number of messages dead-lettered, including those that were dropped because the
    /// group has no dead-letter queue.
    pub dead_lettered: u64,
    /// The total number of messages that expired before they were settled.
    pub expired: u64,
    /// The total number of messages that `dropOldest` dropped before they were settled.
    pub dropped: u64,
    /// The total number of messages purged or discarded.
    pub purged: u64,
    /// The state of the topic that the group reads.
    #[serde(skip)]
    pub topic: TopicStats,
}

impl GroupStats {
    /// Takes in another partition's.
    pub(crate) fn absorb(&mut self, more: Self) {
        self.visible += more.visible;
        self.in_flight += more.in_flight;
        self.delayed += more.delayed;
        self.moving += more.moving;
        self.lag += more.lag;
        self.oldest_visible_age_ms = self.oldest_visible_age_ms.max(more.oldest_visible_age_ms);
        self.dead_letters += more.dead_letters;
        self.acked += more.acked;
        self.retries += more.retries;
        self.dead_lettered += more.dead_lettered;
        self.expired += more.expired;
        self.dropped += more.dropped;
        self.purged += more.purged;
        self.topic.absorb(more.topic);
    }
}

/// The state of a topic over all its partitions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TopicStats {
    /// Messages retained.
    pub messages: u64,
    /// The size of the keys, attributes and bodies of the retained messages.
    pub bytes: u64,
    /// The part of the memory budget that the topic is using.
    pub memory_bytes: u64,
    /// The total number of messages stored.
    pub published: u64,
    /// The total number of messages that were removed by an age or size limit, rather than by being
    /// settled.
    pub evicted: u64,
    /// Producers that are waiting for space.
    pub blocked_producers: u64,
    /// Partitions that are fenced off, because some of their stored messages cannot be read.
    #[serde(default)]
    pub fenced_partitions: u64,
    /// Whether publishes are refused because the disk is nearly full and this topic is among its
    /// largest users.
    #[serde(default)]
    pub disk_limited: bool,
    /// The ordering keys with the most publishes in the last few minutes, busiest first.
    pub hottest_keys: Vec<HotKey>,
}

impl TopicStats {
    /// Takes in another partition's. Their hottest keys are listed one after the other.
    pub(crate) fn absorb(&mut self, more: Self) {
        self.messages += more.messages;
        self.bytes += more.bytes;
        self.memory_bytes += more.memory_bytes;
        self.published += more.published;
        self.evicted += more.evicted;
        self.blocked_producers += more.blocked_producers;
        self.fenced_partitions += more.fenced_partitions;
        self.disk_limited |= more.disk_limited;
        self.hottest_keys.extend(more.hottest_keys);
    }
}

/// A busy ordering key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct HotKey {
    /// The key, with any bytes that are not UTF-8 replaced.
    pub key: String,
    /// A lower bound on the number of recent messages with this key. The count is halved every
    /// minute.
    pub messages: u64,
}

/// The offsets that a partition holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct PartitionOffsets {
    /// The partition.
    pub partition: u32,
    /// The oldest retained message's offset, or `end` if there is none.
    pub start: u64,
    /// One past the newest confirmed message's offset.
    pub end: u64,
}

/// A group's progress in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct GroupOffsets {
    /// The partition.
    pub partition: u32,
    /// The group has settled every message below this offset.
    pub committed: u64,
    /// One past the newest confirmed message's offset.
    pub end: u64,
    /// The number of messages that the group has not yet settled.
    pub lag: u64,
}

/// The state of a broker as a whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BrokerStats {
    /// Tolva's version.
    pub version: String,
    /// How long ago the broker started.
    pub uptime_ms: u64,
    /// How the shards do their I/O.
    #[serde(default)]
    pub io: IoChoice,
    /// The memory budget, and its use.
    pub memory: MemoryStats,
    /// Whether publishes to durable topics are refused because the disk is full.
    pub disk_full: bool,
    /// While a forward jump of the system clock has paused expiry, the size of the jump.
    /// Otherwise 0.
    pub clock_leap_ms: u64,
    /// The state of each shard. There is one shard for each core.
    pub shards: Vec<ShardStats>,
}

/// The memory budget, and its use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MemoryStats {
    /// The memory that messages, indexes and requests are using.
    pub used_bytes: u64,
    /// The maximum memory that messages, indexes and requests may use.
    pub budget_bytes: u64,
}

/// The state of one shard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ShardStats {
    /// The shard's number, starting at 0.
    pub shard: u32,
    /// The core that the shard runs on.
    pub core: u32,
    /// The number of partitions that the shard owns.
    pub partitions: u64,
    /// The number of the shard's partitions that are fenced off, because some of their stored
    /// messages cannot be read.
    #[serde(default)]
    pub fenced_partitions: u64,
    /// The total time spent working on partitions, connections and the disk. Time spent polling or
    /// waiting for work is not included.
    pub busy_us: u64,
    /// The total number of steps of work that occupied the core for 10 ms or more.
    pub stalls: u64,
    /// The part of the memory budget that the shard's partitions are using.
    pub memory_bytes: u64,
    /// The total number of searches for a group's next message that stopped because there was no
    /// memory to index more messages.
    #[serde(default)]
    pub index_shortages: u64,
}
