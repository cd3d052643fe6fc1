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
    /// Messages that are due and not leased, those waiting behind their key included.
    pub visible: u64,
    /// Messages under a lease.
    pub in_flight: u64,
    /// Messages waiting out a delay or a backoff.
    pub delayed: u64,
    /// Messages on their way to another queue. It stays above 0 while a dead-letter queue is full.
    pub moving: u64,
    /// Every message that the group has yet to settle: the sum of the four above.
    pub lag: u64,
    /// How long the oldest visible message has been due, or 0 if there is none.
    pub oldest_visible_age_ms: u64,
    /// The group's own messages that are now in its dead-letter queue, or on their way there.
    pub dead_letters: u64,
    /// The consumers that receive from it: subscriptions, connections that poll, and the library's
    /// `Consumer` handles.
    #[serde(default)]
    pub consumers: u64,
    /// Counts messages acked.
    pub acked: u64,
    /// Counts failed attempts that were given another.
    pub retries: u64,
    /// Counts messages given up on, whether they were moved to a dead-letter queue or dropped for
    /// want of one.
    pub dead_lettered: u64,
    /// Counts messages that ran out of time before they were settled.
    pub expired: u64,
    /// Counts messages dropped by `dropOldest` before they were settled.
    pub dropped: u64,
    /// Counts messages purged or discarded.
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
    /// The size of their keys, attributes and bodies.
    pub bytes: u64,
    /// What the topic now takes of the memory budget.
    pub memory_bytes: u64,
    /// Counts messages stored.
    pub published: u64,
    /// Counts messages removed for their age or for room, and not by being settled.
    pub evicted: u64,
    /// Producers now waiting for room.
    pub blocked_producers: u64,
    /// Partitions that are fenced off, because some of their stored messages cannot be read.
    #[serde(default)]
    pub fenced_partitions: u64,
    /// Whether publishes are refused because the disk is nearly full, and this topic is among those
    /// that hold most of it.
    #[serde(default)]
    pub disk_limited: bool,
    /// The ordering keys published to most in the last few minutes, busiest first.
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
    /// A lower bound on its recent messages. It halves every minute.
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

/// How far a group has come in a partition.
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
    /// The messages that the group has yet to settle.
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
    /// Whether publishes to durable topics are refused for want of disk space.
    pub disk_full: bool,
    /// How far the wall clock has leapt forward, for as long as that pauses expiry. Otherwise 0.
    pub clock_leap_ms: u64,
    /// One for each core.
    pub shards: Vec<ShardStats>,
}

/// The memory budget, and its use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MemoryStats {
    /// What messages, indexes and requests take now.
    pub used_bytes: u64,
    /// The most that they may take.
    pub budget_bytes: u64,
}

/// The state of one shard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ShardStats {
    /// Its number, from 0.
    pub shard: u32,
    /// The core that it runs on.
    pub core: u32,
    /// The partitions that it owns.
    pub partitions: u64,
    /// Those of them that are fenced off, because some of their stored messages cannot be read.
    #[serde(default)]
    pub fenced_partitions: u64,
    /// Counts the time spent on partitions, connections and the disk, and not on looking or waiting
    /// for work.
    pub busy_us: u64,
    /// Counts steps of work that kept the core for 10 ms or more.
    pub stalls: u64,
    /// What its partitions take of the memory budget.
    pub memory_bytes: u64,
    /// Counts searches for a group's next message that stopped for lack of memory to index more.
    #[serde(default)]
    pub index_shortages: u64,
}
