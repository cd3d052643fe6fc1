//! One round of compaction. It reads the log backwards, and removes each message whose key it has
//! already seen.
//!
//! Once its set of keys is full, a pass goes on with the keys that it has. The next pass starts
//! where that happened. So any number of keys fits, and most rounds read each message once.
//!
//! Invariant: a message that a group has yet to settle, or that is younger than `compactionLagMs`,
//! is never removed.

use super::keys::KeySet;
use super::{CompactionProgress, expiry_of};
use crate::model::ids::Offset;
use crate::model::packed::Packed;
use crate::model::time::Time;
use crate::partition::group::groups::Groups;
use crate::partition::log::messages::MessageLog;
use crate::partition::record::Record;
use crate::partition::settings::PartitionSettings;
use crate::partition::{Block, OffsetSet, Stall};

/// How many messages one step looks at.
const STEP_MESSAGES: u64 = 2048;

pub struct Round {
    /// Its `unique_until` stays that of the last round until this one ends.
    progress: CompactionProgress,
    /// The messages below this are still to be read in this pass.
    cursor: Offset,
    next_pass: Option<Offset>,
    keys: KeySet,
    max_keys: usize,
    /// The tombstones below this may go.
    expired_until: Offset,
    lowest_spared: Offset,
    /// The lowest tombstone that stays and that no mark covers.
    lowest_unmarked: Offset,
    /// Whether a tombstone stays past its age, for the lag or for a group.
    pub(super) has_overdue_tombstone: bool,
}

/// What a step reads, and how much memory its keys may take.
pub struct StepInput<'a> {
    pub log: &'a MessageLog,
    pub groups: &'a Groups,
    pub settings: &'a PartitionSettings,
    /// Blocks that are not in the log's cache, in order.
    pub loaded: &'a [Block],
    pub limit_bytes: usize,
    pub now: Time,
}

impl Round {
    pub(super) fn new(
        mut progress: CompactionProgress,
        end: Offset,
        settings: &PartitionSettings,
        now: Time,
    ) -> Self {
        let expired = (progress.marks).partition_point(|(_, it)| expiry_of(*it, settings) <= now);
        let expired_until = progress.marks.drain(..expired).next_back();
        Self {
            progress: CompactionProgress {
                scanned_until: end,
                young: 0,
                unsettled: 0,
                ..progress
            },
            cursor: end,
            next_pass: None,
            keys: KeySet::new(settings.boot().seed),
            max_keys: settings.paging().compaction_keys,
            expired_until: expired_until.map_or(Offset::ZERO, |(until, _)| until),
            lowest_spared: Offset::LIMIT,
            lowest_unmarked: Offset::LIMIT,
            has_overdue_tombstone: false,
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.keys.memory_bytes()
    }

    fn next_offset(&mut self, retained: &OffsetSet) -> Option<Offset> {
        loop {
            if let Some(offset) = retained.last_below(self.cursor) {
                return Some(offset);
            }
            self.cursor = self.next_pass.take()?;
            self.keys.clear();
        }
    }

    /// Looks at some messages, and returns the record to apply. That is `FinishCompaction` at the
    /// end. It stalls only if it has done nothing.
    pub(in crate::partition) fn step(&mut self, input: &StepInput<'_>) -> Result<Record, Stall> {
        let retained = input.log.retained();
        let mut offsets = OffsetSet::default();
        let mut bytes = 0;
        let mut fuel = STEP_MESSAGES;
        while fuel > 0 {
            let Some(last) = self.next_offset(retained) else {
                if fuel == STEP_MESSAGES {
                    let progress = self.finish(input);
                    return Ok(Record::FinishCompaction { progress });
                }
                break;
            };
            let block = match input.block_of(last) {
                Some(block) => block,
                None if fuel == STEP_MESSAGES => return Err(Stall::OnDisk(last)),
                None => break,
            };
            let count = (last - block.first + 1).min(fuel);
            fuel -= count;
            self.cursor = Offset(last.0 + 1 - count);
            let stored_at = input.settings.aging().backdate(block.stored_at);
            let is_young = input.now < stored_at.plus_ms(input.settings.config().compaction_lag_ms);
            for offset in (self.cursor.0..=last.0).rev().map(Offset) {
                if retained.contains(offset)
                    && self.removes(offset, block.packed(offset), is_young, input)
                {
                    offsets.insert_range(offset..offset.next());
                    bytes += u64::from(block.packed(offset).size());
                }
            }
            // The next pass must not meet what this step removes.
            if retained.last_below(self.cursor).is_none() {
                break;
            }
        }
        Ok(Record::Compact { offsets, bytes })
    }

    #[inline]
    fn removes(
        &mut self,
        offset: Offset,
        message: Packed<'_>,
        is_young: bool,
        input: &StepInput<'_>,
    ) -> bool {
        let Some(key) = message.key() else {
            return false;
        };
        let key = self.keys.fingerprint(key);
        if self.keys.contains(&key) {
            if is_young {
                self.progress.young += 1;
            } else if input.groups.is_needed(offset) {
                self.note_unsettled(input.groups);
            } else {
                return true;
            }
            self.lowest_spared = self.lowest_spared.min(offset);
            return false;
        }
        // Readers of the log never see a dead letter that was sent back, so it supersedes nothing.
        if offset >= self.progress.unique_until
            && self.next_pass.is_none()
            && message.attributes().is_none_or(|it| it.audience.is_none())
            && !(self.keys.len() < self.max_keys && self.keys.insert(key, input.limit_bytes))
        {
            self.next_pass = Some(offset.next());
        }
        if !message.is_tombstone() {
            return false;
        }
        if offset < self.expired_until {
            if !is_young && !input.groups.is_needed(offset) {
                return true;
            }
            self.has_overdue_tombstone = true;
        }
        if self
            .progress
            .marks
            .last()
            .is_none_or(|(until, _)| offset >= *until)
        {
            self.lowest_unmarked = self.lowest_unmarked.min(offset);
        }
        false
    }

    /// The open messages are counted at the first one that is spared. A count at the end alone
    /// would miss those settled in between, and no later round would be started for them.
    fn note_unsettled(&mut self, groups: &Groups) {
        if self.progress.unsettled == 0 {
            self.progress.open = groups.count_open_below(self.progress.scanned_until);
        }
        self.progress.unsettled += 1;
    }

    fn finish(&mut self, input: &StepInput<'_>) -> CompactionProgress {
        let mut progress = std::mem::take(&mut self.progress);
        let unique_until = self.lowest_spared.min(progress.scanned_until);
        progress.unique_until = progress.unique_until.max(unique_until);
        if progress.unsettled > 0 {
            // A group that was created or has sought back during the round adds to them.
            let open = input.groups.count_open_below(progress.scanned_until);
            progress.open = progress.open.max(open);
        }
        if self.lowest_unmarked < progress.unique_until {
            progress.add_mark(input.now, input.settings.config().tombstone_age_ms);
        }
        progress
    }
}

impl StepInput<'_> {
    fn block_of(&self, offset: Offset) -> Option<&Block> {
        let at = self.loaded.partition_point(|it| it.range().end <= offset);
        let loaded = self.loaded.get(at).filter(|it| it.first <= offset);
        loaded.or_else(|| self.log.blocks().find(offset).map(|it| &**it))
    }
}
