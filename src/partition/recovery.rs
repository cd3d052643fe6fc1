//! Saves a partition as a snapshot, and rebuilds it from a snapshot and the records after it.
//!
//! A start calls `restore` and the `restore_*` methods with the parts of the checkpoint, `replay`
//! with each record of the journal, and then `resume`. A check, a repair and a restore from a
//! backup also use the salvage methods at the end, which continue after data has been lost.
//!
//! Invariant: a snapshot and the records after it give the same durable state as all the records.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::group::groups::Backlogs;
use super::log::block::Block;
use super::log::dedupe::DedupeChunk;
use super::log::positions::{CommittedOffset, StoredPosition};
use super::record::{Entry, OffsetAndSize, Record};
use super::transaction::prepared_writes::PreparedWrite;
use super::transaction::records::TransactionRecord;
use super::{
    CompactionProgress, GroupSpec, MovedOffsets, OpenTransactions, Partition, Room, TimeIndex, Turn,
};
use crate::model::codec::{Codec, Decoded, Malformed, Reader, codec_struct};
use crate::model::config::Retention;
use crate::model::ids::{GroupId, Offset};
use crate::model::time::{ClockReading, Time};

/// The fewest offsets that are skipped when the end of the log is unknown. It is about three days
/// of publishing at the highest rate.
const MIN_SKIP: u64 = 1 << 40;
/// Recovery lets idle groups sleep this often, so that they cost the records after that nothing.
const SLEEP_INTERVAL_RECORDS: u64 = 64;

/// A partition's durable state at one record. A checkpoint keeps it in place of the records up to
/// that one.
#[derive(Default)]
pub struct Snapshot {
    /// Everything that no other field has.
    pub state: Vec<u8>,
    /// `None` if the wall clock has never been set.
    pub clock: Option<ClockReading>,
    /// `None` if no message is retained.
    pub time_index: Option<TimeIndex>,
    /// The index of paged messages. `None` if no message needs an index.
    pub extents: Option<Bytes>,
    /// `None` if there has never been a message.
    pub removed_until: Option<Offset>,
    pub positions: Option<SavedPositions>,
    /// `None` if no message has ever been moved here.
    pub moved: Option<MovedOffsets>,
    /// `None` if there is none.
    pub open_transactions: Option<OpenTransactions>,
    /// `None` if it has never been compacted.
    pub compaction: Option<CompactionProgress>,
    /// The retained messages that no segment holds yet.
    pub tail: Vec<Rc<Block>>,
    pub dedupe: Vec<DedupeChunk>,
    pub prepared_writes: Vec<Rc<PreparedWrite>>,
    pub transactions: Vec<Arc<TransactionRecord>>,
    /// One past the newest message.
    pub end: Offset,
}

/// The stored positions in a snapshot, and the backlogs that they keep.
pub struct SavedPositions {
    positions: Vec<(GroupId, StoredPosition)>,
    backlogs: Backlogs,
}

codec_struct!(SavedPositions {
    positions,
    backlogs
});

impl Partition {
    pub fn snapshot(&self) -> Snapshot {
        let mut state = Vec::new();
        self.recorder.save(&mut state);
        self.log.reserved().put(&mut state);
        let clock = Some(self.clock()).filter(|clock| *clock != ClockReading::default());
        let end = self.log.end();
        if !self.config().is_durable() {
            return Snapshot {
                state,
                clock,
                end,
                ..Snapshot::default()
            };
        }
        self.log.save(&mut state);
        self.groups.save(&mut state);
        let has_optional_part = self.extras.get().is_some() || !self.expiry.is_empty();
        has_optional_part.put(&mut state);
        if has_optional_part {
            self.extras.duplicates.sequences().put(&mut state);
            self.extras.arrivals.put(&mut state);
            self.expiry.save(&mut state);
        }
        let retained = self.log.retained();
        Snapshot {
            state,
            clock,
            time_index: (!retained.is_empty()).then(|| self.log.time_index().clone()),
            extents: (self.log.save_extents(self.settings.aging())).map(Bytes::from),
            removed_until: (end > Offset::ZERO).then(|| self.log.removed_until()),
            positions: self.save_positions(),
            moved: self.save_moved(),
            open_transactions: Some(&self.extras.open_transactions)
                .filter(|it| !it.is_empty())
                .cloned(),
            compaction: self.extras.compaction.save(),
            tail: self.log.blocks().unstored(retained),
            dedupe: self.extras.duplicates.key_chunks(),
            prepared_writes: self.extras.prepared_writes.all().cloned().collect(),
            transactions: self.extras.transactions.all().cloned().collect(),
            end,
        }
    }

    fn save_moved(&self) -> Option<MovedOffsets> {
        let saved = self.extras.moved.save(self.log.retained());
        let has_arrivals = self.extras.arrivals.sources().next().is_some();
        (has_arrivals || !saved.is_empty()).then_some(saved)
    }

    fn save_positions(&self) -> Option<SavedPositions> {
        let positions = self.extras.positions.iter();
        let saved = SavedPositions {
            positions: positions.map(|(id, it)| (id, it.clone())).collect(),
            backlogs: self.groups.backlogs().clone(),
        };
        (!saved.positions.is_empty() || !saved.backlogs.is_empty()).then_some(saved)
    }

    /// Restores a snapshot's `state`. The partition must be new.
    pub fn restore(&mut self, state: &[u8]) -> Decoded<()> {
        let mut input = Reader(state);
        self.recorder.restore(&mut input)?;
        self.log.reserve(input.get()?);
        // A topic that lives in memory saves nothing more.
        if input.is_empty() {
            return Ok(());
        }
        let saved_at = self.logged_at();
        self.log.restore(&mut input, &self.settings, saved_at)?;
        self.groups.restore(&mut input)?;
        let has_optional_part: bool = input.get()?;
        if has_optional_part {
            self.extras.duplicates.restore_sequences(input.get()?);
            self.extras.arrivals = input.get()?;
            // This stands only in format 1, which has no index to restore next.
            if self.extras.arrivals.sources().next().is_some() {
                self.extras.moved.set_unindexed_until(self.log.end());
            }
            self.expiry.restore(&mut input)?;
            // Only format 1 has positions here.
            if !input.is_empty() {
                for (group, offset) in input.get::<Vec<(GroupId, CommittedOffset)>>()? {
                    let position = offset.to_position(saved_at);
                    self.extras.positions.set(group, Some(position));
                }
            }
        }
        if input.is_empty() {
            Ok(())
        } else {
            Err(Malformed(
                "there is unexpected data after a partition's state",
            ))
        }
    }

    pub fn restore_clock(&mut self, clock: ClockReading) {
        self.settings.set_clock(clock);
    }

    pub fn restore_time_index(&mut self, index: TimeIndex) {
        self.log.restore_time_index(index);
    }

    pub fn restore_extents(&mut self, saved: &[u8]) -> Decoded<()> {
        self.log.restore_extents(saved, self.settings.aging())
    }

    pub fn restore_removed_until(&mut self, offset: Offset) {
        self.log.restore_removed_until(offset);
    }

    pub fn restore_positions(&mut self, saved: SavedPositions) {
        for (group, position) in saved.positions {
            self.extras.positions.set(group, Some(position));
        }
        self.groups.restore_backlogs(saved.backlogs);
    }

    pub fn restore_moved(&mut self, saved: MovedOffsets) {
        self.extras.moved.restore(saved);
    }

    pub fn restore_open_transactions(&mut self, open: OpenTransactions) {
        self.log.set_undecided_from(open.first_offset());
        self.extras.open_transactions = open;
    }

    pub fn restore_compaction(&mut self, progress: CompactionProgress) {
        self.extras.compaction.set_progress(progress);
    }

    pub fn restore_block(&mut self, block: Rc<Block>) -> Decoded<()> {
        self.log.restore_block(block)
    }

    pub fn restore_dedupe(&mut self, chunk: &DedupeChunk) {
        self.extras.duplicates.restore_key_chunk(chunk);
    }

    pub fn restore_prepared_write(&mut self, write: &Rc<PreparedWrite>) {
        self.apply_prepare_write(write);
    }

    pub fn restore_transaction(&mut self, transaction: Arc<TransactionRecord>) {
        self.extras.transactions.insert(transaction);
    }

    /// Applies a record read back from a journal, unless the snapshot already covers it.
    pub fn replay(&mut self, entry: &Entry) -> Decoded<()> {
        if entry.index <= self.recorder.index() {
            return Ok(());
        }
        if self.has_gap_before(entry) {
            return Err(Malformed(
                "records of a partition are missing before this one",
            ));
        }
        if matches!(&entry.record, Record::Append { block, .. } if block.first < self.log.end()) {
            return Err(Malformed("an offset is assigned twice"));
        }
        self.recorder.advance_index(entry.index);
        self.recorder.advance_time(entry.at);
        self.apply(&entry.record, entry.at);
        if entry.index.is_multiple_of(SLEEP_INTERVAL_RECORDS) {
            self.groups.sleep_all(&self.log);
        }
        // Otherwise recovery would hold the buffers of every queue used since the checkpoint.
        if self.log.retained().is_empty() {
            self.shrink();
        }
        Ok(())
    }

    /// Ends recovery. It skips the offsets that a reader may have seen before a crash erased them,
    /// makes every message visible, and ends the leases that were to last until the broker stopped.
    pub fn resume(&mut self) {
        self.log.resume(&self.settings);
        self.groups.release_endless_leases();
    }

    /// Makes a partition that has just been created begin at `offset`.
    pub fn start_at(&mut self, offset: Offset, now: Time) {
        if offset > self.log.end() {
            self.record(Record::Reserve { until: offset }, now);
            self.resume();
        }
    }

    /// Moves the transactions of one namespace to another. It makes no record, so it may be called
    /// only during a start, before the first checkpoint.
    pub fn rename_namespace(&mut self, from: &str, to: &str) {
        if let Some(extras) = self.extras.get_mut() {
            extras.transactions.rename_namespace(from, to);
        }
    }

    // Salvage. When in doubt, these keep a message and deliver it again.

    pub fn group_ids(&self) -> impl Iterator<Item = GroupId> {
        self.groups.ids()
    }

    pub fn retention(&self) -> Retention {
        self.log.retention()
    }

    /// Whether records are missing between the last that was applied and `entry`.
    pub fn has_gap_before(&self, entry: &Entry) -> bool {
        entry.index > self.recorder.index() + 1
    }

    /// Assumes that the lost records added each of `groups`, and switched to keeping settled
    /// messages. The partition keeps every message until it is next configured.
    pub fn assume_lost_records(&mut self, groups: &[GroupSpec]) {
        self.log.set_retention(Retention::Limits);
        for spec in groups {
            if !spec.is_position && !self.has_group(spec.id) {
                self.groups.add(spec.id, spec.from, &self.log);
            }
        }
    }

    /// Applies as much of a record as is safe after [`Self::assume_lost_records`]. `is_ahead` says
    /// that the partition has adopted messages that may be newer than the record.
    pub fn salvage(&mut self, entry: &Entry, is_ahead: bool) {
        // An index above the limit is damage, and counting on from it could overflow.
        if entry.index <= self.recorder.index() || entry.index > Offset::LIMIT.0 {
            return;
        }
        self.recorder.advance_index(entry.index);
        match &entry.record {
            Record::Append { block, .. } if block.first < self.log.end() => return,
            Record::Purge { .. } if is_ahead => return,
            Record::Retain { .. } => return,
            _ => {}
        }
        self.recorder.advance_time(entry.at);
        self.apply(&entry.record, entry.at);
    }

    /// Adds messages found in a segment that no snapshot lists. They start at or after the end.
    pub fn adopt(&mut self, block: Block) {
        let range = block.range();
        let now = block.stored_at;
        self.recorder.advance_time(now);
        self.apply_append(&Rc::new(block), None);
        self.log.mark_stored(range.end);
        self.log.forget(range);
        if let Some(extras) = self.extras.get_mut() {
            let mut turn = Turn::background(now, u32::MAX, Room::None);
            let duplicates = &mut extras.duplicates;
            duplicates.forget_old_keys(&self.settings, &mut turn).ok();
        }
    }

    /// Drops retained messages that no file has, and counts them as dropped.
    pub fn drop_lost(&mut self, lost: Range<Offset>) {
        let average = self.log.retained_bytes() / self.log.retained().len().max(1);
        let size = average.try_into().unwrap_or(u32::MAX);
        for offset in (lost.start.0..lost.end.0).map(Offset) {
            let message = OffsetAndSize { offset, size };
            self.groups.drop_lost(message, &mut self.log);
        }
    }

    /// Continues from `fresh`, since offsets beyond the end may have been given out. Every message
    /// must be committed.
    pub fn skip_past_unknown_end(&mut self, fresh: Offset) {
        let end = self.log.end();
        let next = if fresh > end {
            fresh
        } else {
            // An earlier skip, made when the clock was ahead, has passed `fresh`. The distance
            // still depends on the time, so that two restores of one backup differ.
            (end + (MIN_SKIP + fresh.0 % MIN_SKIP)).min(Offset::LIMIT)
        };
        self.log.reserve(self.log.reserved().max(next));
        self.resume();
    }
}
