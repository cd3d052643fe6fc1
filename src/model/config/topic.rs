//! How a topic keeps its messages.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::error::{Error, Result};
use crate::model::limits::{self, MAX_PARTITIONS};

/// When a publish is confirmed, which decides the failures that the message survives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Durability {
    /// Confirmed when the message is in memory. The message is lost when the broker stops.
    Memory,
    /// Confirmed when the message is written, and synced within 100 ms. The message survives a
    /// process crash.
    Write,
    /// Confirmed when the message is synced to disk. The message survives a power loss.
    Fsync,
}

/// How long a topic keeps a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Retention {
    /// A message is kept until every group has settled it. While the topic has no groups, messages
    /// are kept.
    #[default]
    Acked,
    /// Messages are removed only by the age and size limits, so they can be read again.
    Limits,
    /// Like `limits`, but a message is also removed when a later message has the same ordering key.
    Compacted,
}

/// What happens when a message is published to a full topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Overflow {
    /// The publish waits for space.
    #[default]
    Block,
    /// The publish fails immediately.
    Reject,
    /// The oldest message that is due and not in flight is dropped and counted. Messages that are
    /// not yet due do not count towards the limit.
    DropOldest,
}

/// The settings of a topic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[non_exhaustive]
#[must_use]
pub struct TopicConfig {
    /// The number of partitions. It can be increased but not decreased. Increasing it moves
    /// ordering keys to other partitions.
    #[cfg_attr(feature = "server", schemars(range(min = 1, max = MAX_PARTITIONS)))]
    pub partitions: u32,
    /// `None` selects the broker's default: `fsync` if the broker has a data directory, and
    /// `memory` otherwise.
    pub durability: Option<Durability>,
    /// How long a message is kept. When the HTTP API creates a topic, `limits` and `compacted`
    /// change the default `overflow` to `dropOldest`, and `limits` changes the default `maxAgeMs` to
    /// 7 days.
    pub retention: Retention,
    /// Messages expire this long after they become due. A message without a delay is due when it is
    /// stored.
    #[cfg_attr(feature = "server", schemars(range(min = 1)))]
    pub max_age_ms: Option<u64>,
    /// The maximum number of retained messages, over all partitions. With 0, a message is kept only
    /// if a consumer is waiting for it. A value of 0 requires `countsLeased` to be false and
    /// `overflow` not to be `block`.
    pub max_messages: Option<u64>,
    /// The maximum number of retained bytes, over all partitions.
    #[cfg_attr(feature = "server", schemars(range(min = 1)))]
    pub max_bytes: Option<u64>,
    /// Whether messages that are leased, or are being moved to another queue, count towards
    /// `maxMessages` and `maxBytes`.
    pub counts_leased: bool,
    /// What a publish does when the topic is full.
    pub overflow: Overflow,
    /// A label that groups latency metrics.
    #[cfg_attr(feature = "server", schemars(with = "crate::model::json_schema::Name"))]
    pub tier: String,
    /// How long a dedupe key is remembered.
    pub dedupe_window_ms: u64,
    /// The maximum number of messages accepted per second, from all producers together.
    #[cfg_attr(feature = "server", schemars(extend("exclusiveMinimum" = 0)))]
    pub publish_rate_per_sec: Option<f64>,
    /// With retention `compacted`, compaction does not remove a message until the message is this
    /// old.
    pub compaction_lag_ms: u64,
    /// Compaction starts when this fraction of a partition's messages, from 0 to 1, has not yet
    /// been compacted.
    #[cfg_attr(feature = "server", schemars(range(min = 0, max = 1)))]
    pub min_dirty_ratio: f64,
    /// Compaction also starts below `minDirtyRatio` when uncompacted messages have waited this
    /// long.
    pub max_compaction_lag_ms: Option<u64>,
    /// How long a tombstone (a message with a null body) is kept after compaction has removed the
    /// older messages with its key.
    pub tombstone_age_ms: u64,
    /// Metadata that is stored with the topic. The engine does not act on it. SQS clients see
    /// labels as tags.
    #[cfg_attr(feature = "server", schemars(title = "Labels"))]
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
    /// The defaults of a stream. Messages are kept for 7 days whether or not they are acked, and
    /// the oldest messages are dropped when the topic is full.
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

    /// Whether it drops messages under a capacity that counts only those waiting for a consumer. A
    /// message that a consumer takes in time then causes no drop.
    #[cfg(feature = "engine")]
    pub(crate) fn drops_only_waiting(&self) -> bool {
        self.overflow == Overflow::DropOldest
            && !self.counts_leased
            && self.max_messages.or(self.max_bytes).is_some()
    }

    /// On a compacted topic, if a key's latest message expired before compaction had run, an older
    /// value would become the latest again.
    #[cfg(feature = "engine")]
    pub(crate) fn allows_ttl_with_key(&self) -> bool {
        self.retention != Retention::Compacted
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
