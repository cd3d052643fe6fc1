//! Stored positions: where readers of the log have said that they will go on from. Kafka's
//! committed offsets are these.
//!
//! A position is only a number that is kept for its reader. It neither retains nor releases a
//! message, a publish does nothing for it, and it reads back as it was given, even if that is
//! outside the log.
//!
//! The one exception is a group that was an ordinary one before, as Kafka's groups were in
//! format 1. What it had yet to read then is its backlog, which is retained until its position has
//! passed it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::model::codec::{Codec, Decoded, Reader, codec_struct};
use crate::model::ids::{GroupId, Offset};
use crate::model::stats::{GroupOffsets, GroupStats};
use crate::model::time::Time;
use crate::partition::record::Record;
use crate::partition::{GroupSpec, Partition, Stall};

/// What a position takes in memory beyond its metadata.
const OVERHEAD_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredPosition {
    /// Some Kafka clients store a negative one, which stands for the earliest or the latest offset.
    pub offset: i64,
    pub metadata: String,
    pub stored_at: Time,
}

/// A position as format 1 stored it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommittedOffset {
    offset: Offset,
    metadata: String,
}

impl CommittedOffset {
    pub(in crate::partition) fn to_position(&self, stored_at: Time) -> StoredPosition {
        StoredPosition {
            offset: self.offset.0.cast_signed(),
            metadata: self.metadata.clone(),
            stored_at,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Positions {
    by_group: BTreeMap<GroupId, StoredPosition>,
    metadata_bytes: usize,
    /// None is empty.
    backlogs: BTreeMap<GroupId, Range<Offset>>,
    /// Each group's next message when stats last looked, and when it was due. Not durable.
    oldest: BTreeMap<GroupId, (Offset, Time)>,
}

impl Positions {
    pub(in crate::partition) fn is_empty(&self) -> bool {
        self.by_group.is_empty() && self.backlogs.is_empty()
    }

    pub(in crate::partition) fn memory_bytes(&self) -> usize {
        self.by_group.len() * OVERHEAD_BYTES + self.metadata_bytes
    }

    pub(in crate::partition) fn set(&mut self, group: GroupId, position: Option<StoredPosition>) {
        let metadata_bytes =
            |position: &Option<StoredPosition>| position.as_ref().map_or(0, |it| it.metadata.len());
        self.metadata_bytes += metadata_bytes(&position);
        let old = match position {
            Some(position) => self.by_group.insert(group, position),
            None => self.by_group.remove(&group),
        };
        self.metadata_bytes -= metadata_bytes(&old);
        self.oldest.remove(&group);
    }
}

impl Partition {
    /// The ranges whose messages are retained although no group may have them open.
    #[inline]
    pub(in crate::partition) fn backlogs(&self) -> impl Iterator<Item = &Range<Offset>> {
        self.extras
            .iter()
            .flat_map(|extras| extras.positions.backlogs.values())
    }

    pub(in crate::partition) fn drop_backlogs(&mut self) {
        if let Some(extras) = &mut self.extras {
            extras.positions.backlogs.clear();
        }
    }

    pub(in crate::partition) fn apply_convert_group(&mut self, group: GroupId) {
        let Some(at) = self.find_group(group) else {
            return;
        };
        if let Some(first) = self.groups.remove(at).ack_state.open.first() {
            self.extras
                .get_or_insert_default()
                .positions
                .backlogs
                .insert(group, first..self.end);
        }
        self.release_settled();
    }

    pub(in crate::partition) fn apply_set_position(
        &mut self,
        group: GroupId,
        position: Option<&StoredPosition>,
    ) {
        let positions = &mut self.extras.get_or_insert_default().positions;
        positions.set(group, position.cloned());
        let Some(mut backlog) = positions.backlogs.remove(&group) else {
            return;
        };
        let read_until =
            position.map_or(backlog.end, |it| Offset(it.offset.try_into().unwrap_or(0)));
        backlog.start = backlog.start.max(read_until);
        if !backlog.is_empty() {
            positions.backlogs.insert(group, backlog);
        }
        self.release_settled();
    }

    pub fn position(&self, group: GroupId) -> Option<&StoredPosition> {
        self.extras.as_ref()?.positions.by_group.get(&group)
    }

    /// Returns whether the group had no position here before.
    pub fn set_position(&mut self, group: GroupId, offset: i64, metadata: &str, now: Time) -> bool {
        let is_new = self.position(group).is_none();
        let position = StoredPosition {
            offset,
            metadata: metadata.to_owned(),
            stored_at: now,
        };
        self.log(
            Record::SetPosition {
                group,
                position: Some(position),
            },
            now,
        );
        is_new
    }

    /// Moves a position, and keeps its metadata.
    pub fn seek_position(&mut self, group: GroupId, to: Offset, now: Time) {
        let metadata = self
            .position(group)
            .map(|position| position.metadata.clone())
            .unwrap_or_default();
        self.set_position(group, to.0.cast_signed(), &metadata, now);
    }

    /// Forgets a position that has not been stored for `age_ms`, unless a reader could still go on
    /// from it. Returns whether the group is left with none here.
    pub fn forget_stale_position(&mut self, group: GroupId, age_ms: u64, now: Time) -> bool {
        let Some(position) = self.position(group) else {
            return true;
        };
        let is_old = now >= self.aging.backdate(position.stored_at).plus_ms(age_ms)
            && !self.aging.is_expiry_paused();
        let is_in_log =
            u64::try_from(position.offset).is_ok_and(|offset| self.can_read_from(Offset(offset)));
        if is_old && !is_in_log {
            self.log(
                Record::SetPosition {
                    group,
                    position: None,
                },
                now,
            );
        }
        is_old && !is_in_log
    }

    /// Drops the positions of groups that the catalog no longer has.
    pub(in crate::partition) fn drop_other_positions(&mut self, groups: &[GroupSpec], now: Time) {
        let Some(extras) = &mut self.extras else {
            return;
        };
        extras.positions.oldest.clear();
        let is_gone = |id: &GroupId| groups.iter().all(|spec| spec.id != *id);
        let Positions {
            by_group, backlogs, ..
        } = &extras.positions;
        for group in BTreeSet::from_iter(
            by_group
                .keys()
                .chain(backlogs.keys())
                .copied()
                .filter(is_gone),
        ) {
            self.log(
                Record::SetPosition {
                    group,
                    position: None,
                },
                now,
            );
        }
    }

    /// Takes on a snapshot's `positions`.
    pub fn restore_positions(&mut self, positions: Positions) {
        self.extras.get_or_insert_default().positions = positions;
    }

    /// With no position, or a negative one, every retained message is still ahead of the group.
    pub fn position_offsets(&self, group: GroupId) -> GroupOffsets {
        let stored = self
            .position(group)
            .and_then(|position| u64::try_from(position.offset).ok());
        let committed = stored.unwrap_or(self.start().0);
        let lag = self
            .retained
            .count_in(Offset(committed).min(self.committed)..self.committed);
        GroupOffsets {
            partition: self.id.index,
            committed,
            end: self.committed.0,
            lag,
        }
    }

    /// The stats that need no message to be read.
    pub fn position_counts(&self, group: GroupId) -> GroupStats {
        let lag = self.position_offsets(group).lag;
        GroupStats {
            visible: lag,
            lag,
            ..GroupStats::default()
        }
    }

    /// How long the first message at or after a position has been due.
    pub fn position_age_ms(&mut self, group: GroupId, now: Time) -> Result<u64, Stall> {
        let from = Offset(self.position_offsets(group).committed);
        let Some(offset) = self
            .retained
            .next_from(from)
            .filter(|offset| *offset < self.committed)
        else {
            return Ok(0);
        };
        let remembered = self
            .extras
            .as_ref()
            .and_then(|extras| extras.positions.oldest.get(&group));
        let remembered = remembered
            .filter(|(oldest, _)| *oldest == offset)
            .map(|(_, due)| *due);
        let due = remembered
            .or_else(|| self.first_due(offset))
            .ok_or(Stall::Absent(offset))?;
        self.extras
            .get_or_insert_default()
            .positions
            .oldest
            .insert(group, (offset, due));
        Ok((now - due).as_millis() as u64)
    }
}

codec_struct!(StoredPosition {
    offset,
    metadata,
    stored_at
});
codec_struct!(CommittedOffset { offset, metadata });

impl Codec for Positions {
    fn put(&self, out: &mut Vec<u8>) {
        Vec::from_iter(self.by_group.clone()).put(out);
        Vec::from_iter(
            self.backlogs
                .iter()
                .map(|(group, range)| (*group, (range.start, range.end))),
        )
        .put(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        let mut positions = Self::default();
        for (group, position) in input.get::<Vec<_>>()? {
            positions.set(group, Some(position));
        }
        let backlogs: Vec<(GroupId, (Offset, Offset))> = input.get()?;
        positions.backlogs.extend(
            backlogs
                .into_iter()
                .map(|(group, (start, end))| (group, start..end)),
        );
        Ok(positions)
    }
}
