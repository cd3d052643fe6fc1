//! Stored positions: where readers of the log have said that they will continue from. Kafka's
//! committed offsets are these.
//!
//! A position is only a number that is kept for its reader. It neither retains nor releases a
//! message, a publish does nothing for it, and it reads back as it was given, even if that is
//! outside the log.
//!
//! Invariant: `metadata_bytes` is the sum over the positions.

use std::collections::BTreeMap;

use super::messages::MessageLog;
use super::read::AgeCache;
use crate::model::clock::Aging;
use crate::model::codec::codec_struct;
use crate::model::ids::{GroupId, Offset};
use crate::model::time::Time;

/// What a position takes in memory beyond its metadata.
const OVERHEAD_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredPosition {
    /// Some Kafka clients store a negative one, which stands for the earliest or the latest offset.
    pub offset: i64,
    pub metadata: String,
    /// What Kafka's clients store beside an offset.
    pub leader_epoch: Option<u32>,
    pub stored_at: Time,
}

/// What a partition knows of one group's position.
pub struct FoundPosition {
    pub stored: Option<StoredPosition>,
    /// Whether an open transaction will change it if that commits.
    pub is_staged: bool,
}

impl StoredPosition {
    /// The partition sets its time when it stores it.
    pub fn new(offset: i64, metadata: &str) -> Self {
        Self {
            offset,
            metadata: metadata.to_owned(),
            leader_epoch: None,
            stored_at: Time::ZERO,
        }
    }

    pub fn memory_bytes(&self) -> usize {
        OVERHEAD_BYTES + self.metadata.len()
    }

    /// `None` if it is negative.
    pub fn log_offset(&self) -> Option<Offset> {
        self.offset.try_into().ok().map(Offset)
    }

    /// Whether it has not been stored for `age_ms`, and no reader could continue from it.
    pub fn is_stale(&self, age_ms: u64, log: &MessageLog, aging: &Aging, now: Time) -> bool {
        let is_old =
            now >= aging.backdate(self.stored_at).plus_ms(age_ms) && !aging.is_expiry_paused();
        is_old
            && !self
                .log_offset()
                .is_some_and(|from| log.can_read_from(from))
    }
}

/// A position as format 1 stored it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommittedOffset {
    offset: Offset,
    metadata: String,
}

impl CommittedOffset {
    pub fn to_position(&self, stored_at: Time) -> StoredPosition {
        StoredPosition {
            stored_at,
            ..StoredPosition::new(self.offset.0.cast_signed(), &self.metadata)
        }
    }
}

#[derive(Default)]
pub struct Positions {
    by_group: BTreeMap<GroupId, StoredPosition>,
    metadata_bytes: usize,
    /// Not durable.
    ages: BTreeMap<GroupId, AgeCache>,
}

impl Positions {
    pub const EMPTY: Self = Self {
        by_group: BTreeMap::new(),
        metadata_bytes: 0,
        ages: BTreeMap::new(),
    };

    pub fn get(&self, group: GroupId) -> Option<&StoredPosition> {
        self.by_group.get(&group)
    }

    pub fn iter(&self) -> impl Iterator<Item = (GroupId, &StoredPosition)> {
        self.by_group
            .iter()
            .map(|(group, position)| (*group, position))
    }

    /// With `None`, the position is forgotten.
    pub fn set(&mut self, group: GroupId, position: Option<StoredPosition>) {
        let metadata_bytes =
            |position: &Option<StoredPosition>| position.as_ref().map_or(0, |it| it.metadata.len());
        self.metadata_bytes += metadata_bytes(&position);
        let old = match position {
            Some(position) => self.by_group.insert(group, position),
            None => self.by_group.remove(&group),
        };
        self.metadata_bytes -= metadata_bytes(&old);
        self.ages.remove(&group);
    }

    /// Changes only the offset of a position that exists.
    pub fn move_to(&mut self, group: GroupId, to: Offset) {
        if let Some(position) = self.by_group.get_mut(&group) {
            position.offset = to.0.cast_signed();
        }
    }

    /// Where a group would read next. With no position, or a negative one, that is the start.
    pub fn next_offset(&self, group: GroupId, log: &MessageLog) -> Offset {
        let stored = self.get(group).and_then(StoredPosition::log_offset);
        stored.unwrap_or_else(|| log.start())
    }

    pub fn age_cache(&mut self, group: GroupId) -> &mut AgeCache {
        self.ages.entry(group).or_default()
    }

    pub fn clear_cached_ages(&mut self) {
        self.ages.clear();
    }

    pub fn memory_bytes(&self) -> usize {
        self.by_group.len() * OVERHEAD_BYTES + self.metadata_bytes
    }

    #[cfg(test)]
    pub fn assert_invariants(&self) {
        let metadata_bytes: usize = self.iter().map(|(_, it)| it.metadata.len()).sum();
        assert_eq!(self.metadata_bytes, metadata_bytes);
    }
}

codec_struct!(StoredPosition {
    offset,
    metadata,
    leader_epoch,
    stored_at
});
codec_struct!(CommittedOffset { offset, metadata });
