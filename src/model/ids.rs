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

/// The widths of an id's parts in a UUID of version 8, which has 122 bits to choose.
const UUID_PARTITION_BITS: u32 = 10;
const UUID_OFFSET_BITS: u32 = 59;
/// The bits that come after the variant, and between that and the version.
const UUID_LOW_BITS: u32 = 62;
const UUID_MIDDLE_BITS: u32 = 12;

fn low_bits(value: u128, count: u32) -> u128 {
    value & ((1 << count) - 1)
}

impl MessageId {
    /// The same id as a UUID, which [`FromStr`] takes too. An id that is too large for one keeps its
    /// usual form. Only an import, or a topic made after the year 2255, can have such an id.
    #[cfg(any(feature = "server", test))]
    pub(crate) fn to_uuid(self) -> String {
        let place = u128::from(self.partition.topic.0) << UUID_PARTITION_BITS
            | u128::from(self.partition.index);
        let bits = place << UUID_OFFSET_BITS | u128::from(self.offset.0);
        let high = bits >> (UUID_LOW_BITS + UUID_MIDDLE_BITS);
        let middle = low_bits(bits >> UUID_LOW_BITS, UUID_MIDDLE_BITS);
        let spread = high << 80 | middle << 64 | low_bits(bits, UUID_LOW_BITS);
        let uuid = uuid::Builder::from_custom_bytes(spread.to_be_bytes()).into_uuid();
        match Self::from_uuid(uuid) == Some(self) {
            true => uuid.to_string(),
            false => self.to_string(),
        }
    }

    fn from_uuid(uuid: uuid::Uuid) -> Option<Self> {
        let spread = uuid.as_u128();
        let upper = spread >> 80 << UUID_MIDDLE_BITS | low_bits(spread >> 64, UUID_MIDDLE_BITS);
        let bits = upper << UUID_LOW_BITS | low_bits(spread, UUID_LOW_BITS);
        let place = bits >> UUID_OFFSET_BITS;
        (uuid.get_version_num() == 8).then_some(Self {
            partition: PartitionId {
                topic: TopicId((place >> UUID_PARTITION_BITS) as u64),
                index: low_bits(place, UUID_PARTITION_BITS) as u32,
            },
            offset: Offset(low_bits(bits, UUID_OFFSET_BITS) as u64),
        })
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
        let parse_uuid = || Self::from_uuid(text.parse().ok()?);
        parse().or_else(parse_uuid).ok_or_else(|| {
            Error::invalid(format!(
                "\"{text:.80}\" is not a message id; use an id exactly as it was returned"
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn id_is_read_back_from_its_uuid() {
        for (text, is_uuid) in [
            ("66411a9ffa853-0-0", true),
            ("1fffffffffffff-1023-576460752303423487", true),
            ("20000000000000-0-0", false),
            ("1-1024-0", false),
            ("1-0-576460752303423488", false),
        ] {
            let id: MessageId = text.parse().unwrap();
            assert_eq!(id.to_uuid().parse::<MessageId>().unwrap(), id);
            assert_eq!(id.to_uuid().len() == 36, is_uuid, "{text}");
        }
        assert!(
            "0f8fad5b-d9cb-469f-a165-70867728950e"
                .parse::<MessageId>()
                .is_err()
        );
    }
}
