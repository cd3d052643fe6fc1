//! The message log: which offsets have been given out, which of their messages are retained, and
//! the indexes over those.
//!
//! Invariants:
//!
//! - Every retained offset is below `end`, and `committed` is at most `durable`, which is at most `end`.
//! - Only messages below `committed` may be shown to a group. Those up to `durable` are at or after
//!   the first message of an open transaction, and only a reader that asks for them sees them.
//! - An index has only retained messages.
//! - `retained_bytes` is zero if nothing is retained. Otherwise it is exact until messages are
//!   removed in bulk, which makes it an estimate.

use std::ops::Range;
use std::rc::Rc;

use super::block::Block;
use super::delay_index::DelayIndex;
use super::extent_index::ExtentIndex;
use super::resident::ResidentBlocks;
use super::time_index::TimeIndex;
use crate::model::clock::Aging;
use crate::model::codec::{Codec, Decoded, Malformed, Reader, cap_counts};
use crate::model::config::{Durability, Retention};
use crate::model::ids::{Offset, PartitionId};
use crate::model::packed::{Attributes, HAS_ATTRIBUTES};
use crate::model::stats::TopicStats;
use crate::model::stored::StoredMessage;
use crate::model::time::{Time, WallTime};
use crate::partition::collections::lazy::Lazy;
use crate::partition::collections::offset_set::OffsetSet;
use crate::partition::record::OffsetAndSize;
use crate::partition::settings::PartitionSettings;
use crate::partition::{Stall, Turn};

/// How long a mostly settled block may stay whole in memory.
const REPACK_AFTER_MS: u64 = 50;
/// How many offsets are reserved at a time for messages that can be seen before they are synced.
const RESERVATION: u64 = 1 << 20;

pub struct MessageLog {
    retention: Retention,
    /// The next offset to give out.
    end: Offset,
    /// Offsets below this may have been seen, so a start after a crash continues from here.
    reserved: Offset,
    retained: OffsetSet,
    retained_bytes: u64,
    /// No message at or above this has been removed, other than by compaction or an abort.
    removed_until: Offset,
    /// The retained messages that have a delay, a priority or a tenant.
    needs_index: Lazy<OffsetSet>,
    /// Describes them.
    extents: Lazy<ExtentIndex>,
    time_index: TimeIndex,
    published: u64,
    evicted: u64,

    // The fields from here on are not durable.
    /// Messages below this are as durable as the topic promises. Kafka calls it the high watermark.
    durable: Offset,
    /// The first message of any open transaction, or `Offset::LIMIT`.
    undecided_from: Offset,
    /// The lower of those two, which Kafka calls the last stable offset.
    committed: Offset,
    blocks: Lazy<ResidentBlocks>,
    delays: Option<Box<DelayIndex>>,
    repack_at: Time,
}

impl MessageLog {
    pub fn new() -> Self {
        Self {
            retention: Retention::Acked,
            end: Offset::ZERO,
            reserved: Offset::ZERO,
            retained: OffsetSet::default(),
            retained_bytes: 0,
            removed_until: Offset::ZERO,
            needs_index: Lazy::default(),
            extents: Lazy::default(),
            time_index: TimeIndex::default(),
            published: 0,
            evicted: 0,
            durable: Offset::ZERO,
            undecided_from: Offset::LIMIT,
            committed: Offset::ZERO,
            blocks: Lazy::default(),
            delays: None,
            repack_at: Time::NEVER,
        }
    }

    // Offsets.

    /// The first offset that a reader can see, or `committed` if there is none.
    pub fn start(&self) -> Offset {
        self.next_visible(Offset::ZERO).unwrap_or(self.committed)
    }

    #[inline]
    pub fn committed(&self) -> Offset {
        self.committed
    }

    #[inline]
    pub fn end(&self) -> Offset {
        self.end
    }

    #[inline]
    pub fn durable(&self) -> Offset {
        self.durable
    }

    /// Nothing from here on is evicted, since that could make a dead letter of an aborted message.
    #[inline]
    pub fn undecided_from(&self) -> Offset {
        self.undecided_from
    }

    pub fn set_undecided_from(&mut self, first: Option<Offset>) {
        self.undecided_from = first.unwrap_or(Offset::LIMIT);
        self.commit(self.durable);
    }

    pub fn reserved(&self) -> Offset {
        self.reserved
    }

    pub fn removed_until(&self) -> Offset {
        self.removed_until
    }

    /// The first retained and committed message at or after `from`.
    pub fn next_visible(&self, from: Offset) -> Option<Offset> {
        let next = self.retained.next_from(from);
        next.filter(|offset| *offset < self.committed)
    }

    /// How many retained and committed messages there are from `from` up to `end`.
    pub fn count_visible(&self, from: Offset, end: Offset) -> u64 {
        let end = end.min(self.committed);
        self.retained.count_in(from.min(end)..end)
    }

    /// Whether a reader can continue from an offset and miss nothing before the start.
    ///
    /// That holds below the start too, if the offsets in between were only skipped after a crash or
    /// a restore, or were compacted or aborted.
    pub fn can_read_from(&self, from: Offset) -> bool {
        (self.start().min(self.removed_until)..=self.durable).contains(&from)
    }

    pub fn commit(&mut self, until: Offset) {
        debug_assert!(until <= self.end, "only what is appended is committed");
        self.durable = self.durable.max(until);
        self.committed = self.durable.min(self.undecided_from);
    }

    /// The reservation to make, if half of the present one is used.
    pub fn next_reservation(&self) -> Option<Offset> {
        (self.end + RESERVATION / 2 > self.reserved).then(|| self.end + RESERVATION)
    }

    pub fn reserve(&mut self, until: Offset) {
        self.reserved = until;
    }

    /// Skips the reserved offsets, and commits everything.
    pub fn resume(&mut self, settings: &PartitionSettings) {
        self.end = self.end.max(self.reserved);
        self.commit(self.end);
        self.reset_delay_index(settings);
    }

    // What is retained.

    #[inline]
    pub fn retention(&self) -> Retention {
        self.retention
    }

    pub fn set_retention(&mut self, retention: Retention) {
        self.retention = retention;
    }

    #[inline]
    pub fn retained(&self) -> &OffsetSet {
        &self.retained
    }

    pub fn retained_bytes(&self) -> u64 {
        self.retained_bytes
    }

    #[inline]
    pub fn needs_index(&self) -> &OffsetSet {
        &self.needs_index
    }

    #[inline]
    pub fn extents(&self) -> &ExtentIndex {
        &self.extents
    }

    pub fn time_index(&self) -> &TimeIndex {
        &self.time_index
    }

    pub fn counts(&self) -> TopicStats {
        TopicStats {
            messages: self.retained.len(),
            bytes: self.retained_bytes,
            published: self.published,
            evicted: self.evicted,
            ..TopicStats::default()
        }
    }

    /// Adds a block at or after the end. If it has any attributes, each of its messages must then
    /// be given to [`Self::index_message`].
    #[inline]
    pub fn append(&mut self, block: &Rc<Block>) {
        let range = block.range();
        debug_assert!(range.start >= self.end, "an offset is given out twice");
        self.end = range.end;
        self.published += block.len();
        self.retained.insert_range(range.clone());
        self.retained_bytes += block.size();
        self.blocks.append(block.clone());
        if !block.has_any(HAS_ATTRIBUTES) {
            let time = block.wall_time();
            self.time_index.add(range.start, time, time, &self.retained);
            if let Some(extents) = self.extents.get_mut() {
                extents.count_other_bytes(block.size());
            }
        }
        if let Some(delays) = &mut self.delays {
            delays.append(range);
        }
    }

    /// Enters a message of the block that was just appended in the indexes.
    #[inline]
    pub fn index_message(
        &mut self,
        block: &Block,
        message: OffsetAndSize,
        attributes: &Attributes<'_>,
        settings: &PartitionSettings,
    ) {
        let offset = message.offset;
        let stored = block.wall_time();
        let event = attributes.event_time(stored);
        self.time_index.add(offset, stored, event, &self.retained);
        if attributes.needs_index() {
            self.needs_index.insert_range(offset..offset.next());
            self.extents
                .add(block, offset, attributes, settings, block.stored_at);
        } else if let Some(extents) = self.extents.get_mut() {
            extents.count_other_bytes(message.size.into());
        }
        if let Some(delay_ms) = attributes.delay_ms
            && settings.config().drops_for_room()
        {
            let due = settings.aging().backdate(block.stored_at).plus_ms(delay_ms);
            self.delays
                .get_or_insert_with(|| DelayIndex::new(&self.retained, Range::default()))
                .add(message, due);
        }
    }

    /// Removes `messages`, except for those that `is_needed`.
    #[inline]
    pub fn remove(&mut self, messages: &[OffsetAndSize], is_needed: impl Fn(Offset) -> bool) {
        for &message in messages {
            let OffsetAndSize { offset, size } = message;
            if !is_needed(offset) && self.retained.remove(offset) {
                // The sum may be an estimate.
                self.retained_bytes = self.retained_bytes.saturating_sub(size.into());
                self.removed_until = self.removed_until.max(offset.next());
                self.needs_index.remove(offset);
                if let Some(delays) = &mut self.delays {
                    delays.remove(message);
                }
            }
        }
        if self.retained.is_empty() {
            self.retained_bytes = 0;
        }
        let offsets = messages.iter().map(|message| message.offset);
        if let Some(extents) = self.extents.get_mut() {
            extents.remove(offsets.clone(), &self.retained);
        }
        self.blocks.release(offsets, &self.retained);
    }

    /// Like [`Self::remove`], and counts the messages as evicted.
    pub fn evict(&mut self, messages: &[OffsetAndSize], is_needed: impl Fn(Offset) -> bool) {
        let before = self.retained.len();
        self.remove(messages, is_needed);
        self.evicted += before - self.retained.len();
    }

    /// Removes messages that no reader misses, because they were aborted or superseded. `bytes` is
    /// the size of them all, whether or not they are still retained.
    pub fn discard(&mut self, offsets: &OffsetSet, bytes: u64) {
        let count = self.retained.subtract(offsets);
        let share = u128::from(bytes) * u128::from(count) / u128::from(offsets.len().max(1));
        self.retained_bytes = match self.retained.is_empty() {
            true => 0,
            false => self.retained_bytes.saturating_sub(share as u64),
        };
        if let Some(needs_index) = self.needs_index.get_mut() {
            needs_index.subtract(offsets);
        }
        if let Some(extents) = self.extents.get_mut() {
            extents.remove(offsets.iter_from(Offset::ZERO), &self.retained);
        }
        if let Some(delays) = &mut self.delays {
            delays.discard(offsets, &self.retained);
        }
        if let Some((first, last)) = offsets.first().zip(offsets.last_below(Offset::LIMIT)) {
            self.blocks
                .release_range(first..last.next(), &self.retained);
        }
    }

    /// Removes every message that is not in `kept`.
    pub fn retain_only(&mut self, kept: OffsetSet) {
        // The sizes of the removed messages are only on disk, so assume that all have the average
        // size.
        let share = u128::from(self.retained_bytes) * u128::from(kept.len())
            / u128::from(self.retained.len().max(1));
        self.retained_bytes = share as u64;
        let everything = Offset::ZERO..self.end;
        let needs_index = self.needs_index.intersection(&kept);
        if let Some(last_run) = self.retained.runs_in(everything).last() {
            self.removed_until = self.removed_until.max(last_run.end);
        }
        self.retained = kept;
        *self.needs_index = needs_index;
        if let Some(extents) = self.extents.get_mut() {
            extents.retain(&self.retained);
        }
        self.blocks.release_all(&self.retained);
        if let Some(delays) = &mut self.delays {
            delays.retain(&self.retained);
        }
    }

    /// Replaces an estimate with the true size of what is retained.
    pub fn correct_retained_bytes(&mut self, bytes: u64) {
        self.retained_bytes = bytes;
    }

    // The messages that are in memory.

    #[inline]
    pub fn blocks(&self) -> &ResidentBlocks {
        &self.blocks
    }

    /// The block that holds `offset`.
    #[inline]
    pub fn block(&mut self, offset: Offset) -> Result<&Block, Stall> {
        self.blocks.block(offset)
    }

    #[inline(always)]
    pub fn message(&mut self, id: PartitionId, offset: Offset) -> Result<StoredMessage, Stall> {
        Ok(self.block(offset)?.message(id, offset))
    }

    /// When a message could first be delivered, if it is in memory.
    pub fn first_due(&self, offset: Offset, aging: &Aging) -> Option<Time> {
        let block = self.blocks.find(offset)?;
        let stored_at = aging.backdate(block.stored_at);
        let attributes = block.packed(offset).attributes();
        let delayed_until = attributes.map(|attributes| attributes.due(stored_at));
        Some(delayed_until.unwrap_or_default().max(stored_at))
    }

    pub fn load(&mut self, block: Block) {
        self.blocks.load(block, &self.retained);
    }

    pub fn mark_stored(&mut self, until: Offset) {
        if until > self.blocks.stored_until() {
            self.blocks.mark_stored(until);
        }
    }

    pub fn forget(&mut self, range: Range<Offset>) {
        self.blocks.forget(range);
    }

    /// Repacks the blocks that have been partly settled for a while.
    pub fn repack_if_due(&mut self, now: Time) {
        if now >= self.repack_at {
            self.repack_at = Time::NEVER;
            self.blocks.repack(&self.retained);
        } else if self.repack_at == Time::NEVER && self.blocks.has_partially_acked() {
            self.repack_at = now.plus_ms(REPACK_AFTER_MS);
        }
    }

    pub fn repack_at(&self) -> Time {
        self.repack_at
    }

    pub fn memory_bytes(&self) -> usize {
        self.blocks.tail_bytes()
            + self.extents.memory_bytes()
            + self.delays().map_or(0, DelayIndex::memory_bytes)
    }

    pub fn shrink(&mut self) {
        self.retained.shrink();
        self.needs_index.release_if(|offsets| offsets.is_empty());
        self.extents.release_if(|extents| extents.is_unused());
        self.delays
            .take_if(|delays| delays.is_unused(&self.retained));
        self.time_index.shrink(&self.retained);
        self.blocks.release_if(ResidentBlocks::shrink);
    }

    // The index of paged messages.

    /// Continues to index the messages that were restored without their extents.
    #[inline]
    pub fn build_extents(
        &mut self,
        settings: &PartitionSettings,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        match self.extents.get_mut() {
            Some(extents) => extents.build(&self.needs_index, &mut self.blocks, settings, turn),
            None => Ok(()),
        }
    }

    /// Releases the paged messages that have come due.
    #[inline]
    pub fn release_due(
        &mut self,
        settings: &PartitionSettings,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        match self.extents.get_mut() {
            Some(extents) => extents.release_due(&mut self.blocks, settings, turn),
            None => Ok(()),
        }
    }

    pub fn change_aging(&mut self, old: &Aging, new: &Aging) {
        if let Some(extents) = self.extents.get_mut() {
            extents.change_aging(old, new);
        }
    }

    // The index of delayed messages, which only a topic under `dropOldest` has.

    pub fn delays(&self) -> Option<&DelayIndex> {
        self.delays.as_deref()
    }

    /// Starts to build the index again, if the topic needs one.
    pub fn reset_delay_index(&mut self, settings: &PartitionSettings) {
        let is_needed = settings.config().drops_for_room() && !self.needs_index.is_empty();
        self.delays = is_needed.then(|| DelayIndex::new(&self.retained, Offset::ZERO..self.end));
    }

    pub fn drop_delay_index(&mut self) {
        self.delays = None;
    }

    /// Continues a rebuild, and counts the messages that have come due.
    pub fn update_delay_index(&mut self, aging: &Aging, turn: &mut Turn) -> Result<(), Stall> {
        let Some(delays) = &mut self.delays else {
            return Ok(());
        };
        delays.rebuild(&self.needs_index, &mut self.blocks, aging, turn)?;
        delays.advance(&self.retained, turn)
    }

    // Snapshots.

    /// Writes the durable state that has no field of its own in a snapshot, apart from `reserved`.
    pub fn save(&self, out: &mut Vec<u8>) {
        self.retention.put(out);
        self.end.put(out);
        self.retained_bytes.put(out);
        self.published.put(out);
        self.evicted.put(out);
        self.retained.put(out);
        self.needs_index.put(out);
    }

    /// Reads what [`Self::save`] wrote at `saved_at`.
    pub fn restore(
        &mut self,
        input: &mut Reader<'_>,
        settings: &PartitionSettings,
        saved_at: Time,
    ) -> Decoded<()> {
        self.retention = input.get()?;
        self.end = input.get()?;
        self.retained_bytes = input.get()?;
        self.published = input.get()?;
        self.evicted = input.get()?;
        cap_counts([
            &mut self.retained_bytes,
            &mut self.published,
            &mut self.evicted,
        ]);
        self.retained = input.get()?;
        *self.needs_index = input.get()?;
        self.needs_index.release_if(|offsets| offsets.is_empty());
        // Format 1 stored none of the next three. Format 2 replaces them afterwards.
        if !self.needs_index.is_empty() {
            *self.extents = ExtentIndex::to_build(Offset::ZERO..self.end);
        }
        if !self.retained.is_empty() {
            self.time_index = TimeIndex::unindexed(WallTime(saved_at.0));
        }
        // In format 1, only a topic that is not synced skipped offsets.
        if settings.config().durability == Some(Durability::Fsync) {
            self.removed_until = self.retained.first().unwrap_or(self.end);
        }
        Ok(())
    }

    pub fn restore_block(&mut self, block: Rc<Block>) -> Decoded<()> {
        if !self.blocks.can_append_at(block.first) || block.range().end > self.end {
            return Err(Malformed("a block lies outside its partition's tail"));
        }
        if self.retained.count_in(block.range()) > 0 {
            self.blocks.append(block);
        }
        Ok(())
    }

    /// `None` if no message needs an index.
    pub fn save_extents(&self, aging: &Aging) -> Option<Vec<u8>> {
        (!self.needs_index.is_empty()).then(|| {
            let mut out = Vec::new();
            self.extents.save(aging, &mut out);
            out
        })
    }

    pub fn restore_extents(&mut self, saved: &[u8], aging: &Aging) -> Decoded<()> {
        let mut input = Reader(saved);
        *self.extents = ExtentIndex::restore(&mut input, &self.needs_index, self.end, aging)?;
        Ok(())
    }

    pub fn restore_time_index(&mut self, index: TimeIndex) {
        self.time_index = index;
    }

    pub fn restore_removed_until(&mut self, offset: Offset) {
        self.removed_until = offset;
    }

    #[cfg(test)]
    pub fn assert_invariants(&self) {
        assert!(
            self.committed <= self.durable && self.durable <= self.end,
            "a message is committed before it is appended"
        );
        assert!(
            self.retained.next_from(self.end).is_none(),
            "a retained offset has not been given out"
        );
        assert!(
            !self.retained.is_empty() || self.retained_bytes == 0,
            "an empty partition counts bytes"
        );
        assert!(
            self.needs_index.is_subset(&self.retained),
            "a removed message is still to be indexed"
        );
        assert_eq!(self.extents.check(&self.needs_index, self.end), Ok(()));
        self.blocks.assert_invariants();
        if let Some(delays) = &self.delays {
            delays.assert_invariants(&self.retained);
        }
    }
}
