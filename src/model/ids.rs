//! Ids and offsets. They name topics and partitions, never shards, so they outlive a change of
//! cores.

use std::fmt;
use std::num::NonZeroU64;
use std::ops::{Add, Sub};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::error::Error;

/// Never reused: a topic made again under the same name has a new id.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct TopicId(pub u64);

/// Unique among all groups of all topics, and never reused.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct GroupId(pub u64);

/// Names a client's connection. It is random, so that shards need no shared counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub NonZeroU64);

impl fmt::Display for ConnectionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Counts the broker's starts, or in a cluster its changes of primary.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Epoch(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: u32,
}

#[cfg(feature = "engine")]
impl PartitionId {
    pub fn first_of(topic: TopicId) -> Self {
        Self { topic, index: 0 }
    }

    /// The Raft group that replicates it, in a cluster that has so many `stripes`.
    pub fn stripe(self, stripes: u32) -> u32 {
        (self.topic.0.wrapping_add(self.index.into()) % u64::from(stripes)) as u32
    }
}

/// A message's place in its partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Offset(pub u64);

impl Offset {
    pub const ZERO: Self = Self(0);
    /// Above every real offset, and far enough from overflow that stored offsets need no checked
    /// arithmetic.
    pub const LIMIT: Self = Self(1 << 62);

    pub fn next(self) -> Self {
        self + 1
    }
}

impl Add<u64> for Offset {
    type Output = Self;

    fn add(self, count: u64) -> Self {
        Self(self.0 + count)
    }
}

impl Sub for Offset {
    type Output = u64;

    fn sub(self, earlier: Self) -> u64 {
        self.0 - earlier.0
    }
}

/// A message's identity. It never changes, through retries, dead-lettering and replay.
///
/// It displays as, and parses from, an opaque string.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId {
    pub(crate) partition: PartitionId,
    pub(crate) offset: Offset,
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:x}-{}-{}",
            self.partition.topic.0, self.partition.index, self.offset.0
        )
    }
}

impl fmt::Debug for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for MessageId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (topic, rest) = text.split_once('-')?;
            let (index, offset) = rest.split_once('-')?;
            let topic = TopicId(u64::from_str_radix(topic, 16).ok()?);
            let partition = PartitionId {
                topic,
                index: index.parse().ok()?,
            };
            Some(Self {
                partition,
                offset: Offset(offset.parse().ok()?),
            })
        };
        parse().ok_or_else(|| {
            Error::invalid(format!(
                "\"{text:.80}\" is not a message id; use one exactly as returned"
            ))
        })
    }
}

impl Serialize for MessageId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for MessageId {
    fn deserialize<D: serde::Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        String::deserialize(source)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}
