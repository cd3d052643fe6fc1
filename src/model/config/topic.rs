//! How a topic keeps its messages.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::error::{Error, Result};
use crate::model::limits::{self, MAX_PARTITIONS};

/// When a publish is confirmed, and so what it survives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Durability {
    /// Confirmed once in memory. Lost when the broker stops.
    Memory,
    /// Confirmed once written, and synced within 100 ms. Survives a killed process.
    Write,
    /// Confirmed once synced. Survives a power loss.
    Fsync,
}

/// How long a topic keeps a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Retention {
    /// Until every group has settled it. While there is no group, it is kept.
    #[default]
    Acked,
    /// By age and size alone, so that it can be read again.
    Limits,
    /// As `limits`, and an older message is also removed once a later one has the same ordering key.
    Compacted,
}

/// What a publish to a full topic does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Overflow {
    /// Waits for room.
    #[default]
    Block,
    /// Fails at once.
    Reject,
    /// Drops the oldest message that is due and not in flight, and counts it. Messages that are not
    /// yet due take no room.
    DropOldest,
}

/// The settings of a topic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[non_exhaustive]
#[must_use]
pub struct TopicConfig {
    /// How many partitions share the topic's messages. It can grow, which moves keys, and cannot
    /// shrink.
    #[cfg_attr(feature = "server", schemars(range(min = 1, max = MAX_PARTITIONS)))]
    pub partitions: u32,
    /// `None` takes the broker's default: fsync with a data directory, and memory without.
    pub durability: Option<Durability>,
    /// How long a message is kept.
    pub retention: Retention,
    /// Messages expire this long after they are due, which is when they are stored unless they have
    /// a delay.
    #[cfg_attr(feature = "server", schemars(range(min = 1)))]
    pub max_age_ms: Option<u64>,
    /// The most messages retained, over all partitions. With 0, a message is kept only if a
    /// consumer is waiting for it; that needs `countsLeased` to be false, and an `overflow` that
    /// does not block.
    pub max_messages: Option<u64>,
    /// The most bytes retained, over all partitions.
    #[cfg_attr(feature = "server", schemars(range(min = 1)))]
    pub max_bytes: Option<u64>,
    /// Whether messages that are leased, or on their way to another queue, count towards those two.
    pub counts_leased: bool,
    /// What a publish does when the topic is full.
    pub overflow: Overflow,
    /// A label that groups latency metrics.
    #[cfg_attr(feature = "server", schemars(with = "crate::model::json_schema::Name"))]
    pub tier: String,
    /// How long a dedupe key is remembered.
    pub dedupe_window_ms: u64,
    /// The most messages accepted in a second, from all producers.
    #[cfg_attr(feature = "server", schemars(extend("exclusiveMinimum" = 0)))]
    pub publish_rate_per_sec: Option<f64>,
    /// Under retention `compacted`, no message is removed for its key until it is this old.
    pub compaction_lag_ms: u64,
    /// Compaction starts once this share of a partition's messages is new to it, from 0 to 1.
    #[cfg_attr(feature = "server", schemars(range(min = 0, max = 1)))]
    pub min_dirty_ratio: f64,
    /// It starts with a smaller share too, once that has waited this long.
    pub max_compaction_lag_ms: Option<u64>,
    /// How long a message with a null body stays after compaction has removed the older ones with
    /// its key.
    pub tombstone_age_ms: u64,
    /// Notes that are kept with the topic, and that the engine does not act on. SQS has them as
    /// tags.
    pub labels: BTreeMap<String, String>,
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self {
            partitions: 1,
            durability: None,
            retention: Retention::Acked,
            max_age_ms: None,
            max_messages: None,
            max_bytes: None,
            counts_leased: true,
            overflow: Overflow::Block,
            tier: "default".to_owned(),
            dedupe_window_ms: 5 * 60_000,
            publish_rate_per_sec: None,
            compaction_lag_ms: 60_000,
            min_dirty_ratio: 0.5,
            max_compaction_lag_ms: None,
            tombstone_age_ms: 24 * 3_600_000,
            labels: BTreeMap::new(),
        }
    }
}

impl TopicConfig {
    /// The defaults of a stream: messages are kept for 7 days whether acked or not, and the oldest
    /// make room.
    pub fn stream() -> Self {
        Self {
            retention: Retention::Limits,
            max_age_ms: Some(7 * 24 * 3_600_000),
            overflow: Overflow::DropOldest,
            ..Self::default()
        }
    }

    /// The defaults of a stream that keeps the latest message of each ordering key for ever.
    pub fn compacted() -> Self {
        Self {
            retention: Retention::Compacted,
            max_age_ms: None,
            ..Self::stream()
        }
    }

    /// The defaults of a new topic with this retention.
    #[cfg(feature = "server")]
    pub(crate) fn with_defaults_of(retention: Retention) -> Self {
        match retention {
            Retention::Acked => Self::default(),
            Retention::Limits => Self::stream(),
            Retention::Compacted => Self::compacted(),
        }
    }

    /// Whether it takes a message that is larger than `max_bytes`, and keeps that until the next.
    #[cfg(feature = "engine")]
    pub(crate) fn keeps_oversized(&self) -> bool {
        self.retention != Retention::Acked && self.overflow == Overflow::DropOldest
    }

    pub(crate) fn is_durable(&self) -> bool {
        self.durability != Some(Durability::Memory)
    }

    /// Whether a message can be dropped to make room, under a capacity or for want of memory.
    #[cfg(feature = "engine")]
    pub(crate) fn drops_for_room(&self) -> bool {
        self.overflow == Overflow::DropOldest
            && (self.max_messages.or(self.max_bytes).is_some() || !self.is_durable())
    }

    /// A topic that blocks, or that counts leased messages, could do nothing with a capacity of 0.
    pub(crate) fn check_empty_capacity(&self) -> Result<()> {
        let least = self.counts_leased || self.overflow == Overflow::Block;
        let most = self.max_messages.unwrap_or(1);
        limits::check_range("maxMessages", most, least.into(), u64::MAX)
    }

    pub(crate) fn check(&self) -> Result<()> {
        limits::check_range(
            "partitions",
            self.partitions.into(),
            1,
            MAX_PARTITIONS.into(),
        )?;
        self.check_empty_capacity()?;
        for (name, limit) in [("maxAgeMs", self.max_age_ms), ("maxBytes", self.max_bytes)] {
            limits::check_range(name, limit.unwrap_or(1), 1, u64::MAX)?;
        }
        if !(0.0..=1.0).contains(&self.min_dirty_ratio) {
            let ratio = self.min_dirty_ratio;
            return Err(Error::invalid(format!(
                "minDirtyRatio is {ratio}; it must be from 0 to 1"
            )));
        }
        limits::check_labels(&self.labels)?;
        limits::check_name("tier", &self.tier)?;
        limits::check_rate("publishRatePerSec", self.publish_rate_per_sec)
    }
}
