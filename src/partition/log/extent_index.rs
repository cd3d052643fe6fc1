//! A sparse index of the messages that have a delay, a priority or a tenant.
//!
//! These messages are *paged*: the log itself is their dense index, and they have no entry in
//! memory until they are about to be delivered. For each [`Extent`] of about a thousand, this keeps
//! which lanes occur and when the next message comes due, as a zone map does. All groups share it,
//! and it is saved in each snapshot, so a start reads no message to rebuild it.
//!
//! A delayed message is *waiting* until it is *released*. A release makes no record: recovery
//! finds the message waiting, and releases it again.
//!
//! Invariants:
//!
//! - Extents do not overlap. Each has a paged message, and each paged message is in one.
//! - Only a paged message is in `keyed`.
//! - Only a paged message waits, and its extent is in `by_due`.
//! - Releases are numbered, and an extent is in `by_release` under its last one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::block::Block;
use super::due_times::DueTimes;
use super::extent::Extent;
use super::resident::ResidentBlocks;
use crate::model::clock::Aging;
use crate::model::codec::{Codec, Decoded, Malformed, Reader};
use crate::model::ids::Offset;
use crate::model::packed::Attributes;
use crate::model::time::Time;
use crate::partition::collections::lazy::Blank;
use crate::partition::collections::offset_set::OffsetSet;
use crate::partition::lane::Lane;
use crate::partition::paging::Paging;
use crate::partition::settings::PartitionSettings;
use crate::partition::{Stall, Turn};

#[derive(Default)]
pub struct ExtentIndex {
    paged: OffsetSet,
    waiting: OffsetSet,
    /// The paged messages that have an ordering key.
    keyed: OffsetSet,
    /// By their first offsets.
    extents: BTreeMap<Offset, Extent>,
    /// Messages that were restored without an index, and are yet to be read into this one.
    unindexed: Range<Offset>,

    // The fields from here on are not durable.
    totals: Totals,
    by_release: BTreeMap<u64, Offset>,
    releases: u64,
}

/// What is derived from all the extents.
#[derive(Default)]
struct Totals {
    by_due: BTreeSet<(Time, Offset)>,
    due_time_capacity: usize,
    memory_bytes: usize,
}

impl Totals {
    fn add(&mut self, extent: &Extent) {
        self.move_due(extent, Time::NEVER, extent.next_due());
        self.due_time_capacity += extent.due_time_capacity();
        self.memory_bytes += extent.memory_bytes();
    }

    fn remove(&mut self, extent: &Extent) {
        self.move_due(extent, extent.next_due(), Time::NEVER);
        self.due_time_capacity -= extent.due_time_capacity();
        self.memory_bytes -= extent.memory_bytes();
    }

    /// Every change to an extent's lanes or times goes through this.
    #[inline]
    fn update<T>(&mut self, extent: &mut Extent, change: impl FnOnce(&mut Extent) -> T) -> T {
        let old_due = extent.next_due();
        self.due_time_capacity -= extent.due_time_capacity();
        self.memory_bytes -= extent.memory_bytes();
        let outcome = change(extent);
        self.due_time_capacity += extent.due_time_capacity();
        self.memory_bytes += extent.memory_bytes();
        self.move_due(extent, old_due, extent.next_due());
        outcome
    }

    #[inline]
    fn move_due(&mut self, extent: &Extent, old: Time, new: Time) {
        if old != new {
            self.by_due.remove(&(old, extent.range.start));
            if new != Time::NEVER {
                self.by_due.insert((new, extent.range.start));
            }
        }
    }
}

impl Blank for ExtentIndex {
    const BLANK: &'static Self = &Self {
        paged: OffsetSet::EMPTY,
        waiting: OffsetSet::EMPTY,
        keyed: OffsetSet::EMPTY,
        extents: BTreeMap::new(),
        unindexed: Offset::ZERO..Offset::ZERO,
        totals: Totals {
            by_due: BTreeSet::new(),
            due_time_capacity: 0,
            memory_bytes: 0,
        },
        by_release: BTreeMap::new(),
        releases: 0,
    };
}

impl ExtentIndex {
    /// An index that has yet to read the messages in `unindexed`.
    pub fn to_build(unindexed: Range<Offset>) -> Self {
        Self {
            unindexed,
            ..Self::default()
        }
    }

    #[inline]
    pub fn paged(&self) -> &OffsetSet {
        &self.paged
    }

    #[inline]
    pub fn waiting(&self) -> &OffsetSet {
        &self.waiting
    }

    #[inline]
    pub fn keyed(&self) -> &OffsetSet {
        &self.keyed
    }

    pub fn extent_count(&self) -> usize {
        self.extents.len()
    }

    pub fn is_unused(&self) -> bool {
        self.paged.is_empty() && self.unindexed.is_empty()
    }

    pub fn memory_bytes(&self) -> usize {
        let sets = [&self.paged, &self.waiting, &self.keyed];
        self.totals.memory_bytes + sets.map(OffsetSet::max_memory_bytes).iter().sum::<usize>()
    }

    pub fn extent_of(&self, offset: Offset) -> Option<&Extent> {
        let (_, extent) = self.extents.range(..=offset).next_back()?;
        extent.range.contains(&offset).then_some(extent)
    }

    /// No waiting message is due before this.
    pub fn next_due(&self) -> Time {
        let first = self.totals.by_due.first();
        first.map_or(Time::NEVER, |(due, _)| *due)
    }

    /// The number of the last release.
    pub fn releases(&self) -> u64 {
        self.releases
    }

    /// The extent whose last release is the first after the one numbered `release`.
    pub fn released_after(&self, release: u64) -> Option<&Extent> {
        let (_, first) = self.by_release.range(release + 1..).next()?;
        Some(&self.extents[first])
    }

    // Adding and removing messages.

    /// Adds a message of `block`. It must be newer than the others of its extent.
    pub fn add(
        &mut self,
        block: &Block,
        offset: Offset,
        attributes: &Attributes<'_>,
        settings: &PartitionSettings,
        now: Time,
    ) {
        let paging = settings.paging();
        let lane = Lane::of(attributes);
        // An extent must not grow over messages that are yet to be read.
        let gap_end = self.unindexed.end;
        let can_grow = |last: &Extent| {
            last.can_grow_to(offset, paging) && (offset < gap_end || last.range.start >= gap_end)
        };
        let extent = match self.extents.range_mut(..=offset).next_back() {
            Some((_, last)) if can_grow(last) => last,
            last => {
                if let Some((&first, _)) = last {
                    self.trim(first, now, paging);
                }
                let extent = Extent::new(offset, lane);
                self.totals.add(&extent);
                self.extents.entry(offset).or_insert(extent)
            }
        };
        let message = block.packed(offset);
        extent.count_bytes(message.size().into());
        self.paged.insert_range(offset..offset.next());
        if message.key().is_some() {
            self.keyed.insert_range(offset..offset.next());
        }
        self.totals.update(extent, |extent| {
            extent.add(offset, lane, paging);
            if let Some(delay_ms) = attributes.delay_ms
                && attributes.due(settings.aging().backdate(block.stored_at)) > now
            {
                self.waiting.insert_range(offset..offset.next());
                let times = extent.due_times.get_or_insert_with(DueTimes::new);
                times.add(offset, block.stored_at, delay_ms, settings.aging());
            }
        });
    }

    /// Counts appended messages that are not paged, since a read of an extent reads them too.
    pub fn count_other_bytes(&mut self, bytes: u64) {
        if let Some(mut last) = self.extents.last_entry() {
            last.get_mut().count_bytes(bytes);
        }
    }

    /// Drops the due times that an extent need not list.
    fn trim(&mut self, first: Offset, now: Time, paging: &Paging) {
        let allowance = paging.spare_due_times + paging.min_entries * self.extents.len();
        let keep_until = if self.totals.due_time_capacity <= allowance {
            now.plus_ms(paging.near_ms)
        } else {
            Time::ZERO
        };
        let extent = self.extents.get_mut(&first).expect("the caller found it");
        self.totals.update(extent, |extent| {
            if let Some(times) = &mut extent.due_times {
                times.trim(paging.min_entries, keep_until);
            }
        });
    }

    /// Forgets those of `offsets` that are no longer `retained`.
    pub fn remove(&mut self, offsets: impl Iterator<Item = Offset>, retained: &OffsetSet) {
        let mut touched = Offset::ZERO..Offset::ZERO;
        for offset in offsets {
            if retained.contains(offset) || !self.paged.remove(offset) {
                continue;
            }
            self.waiting.remove(offset);
            self.keyed.remove(offset);
            if !touched.contains(&offset) {
                self.drop_if_empty(touched);
                touched = self.extent_of(offset).expect("it was paged").range.clone();
            }
        }
        self.drop_if_empty(touched);
    }

    /// Forgets every message that is not `retained`.
    pub fn retain(&mut self, retained: &OffsetSet) {
        self.paged = self.paged.intersection(retained);
        self.waiting = self.waiting.intersection(retained);
        self.keyed = self.keyed.intersection(retained);
        for range in Vec::from_iter(self.extents.values().map(|it| it.range.clone())) {
            self.drop_if_empty(range);
        }
    }

    fn drop_if_empty(&mut self, range: Range<Offset>) {
        let next = self.paged.next_from(range.start);
        if !range.is_empty()
            && next.is_none_or(|offset| offset >= range.end)
            && let Some(extent) = self.extents.remove(&range.start)
        {
            self.totals.remove(&extent);
            self.by_release.remove(&extent.last_release);
        }
    }

    // Work that reads messages.

    /// Continues to read the `candidates` that were restored without an index.
    pub fn build(
        &mut self,
        candidates: &OffsetSet,
        blocks: &mut ResidentBlocks,
        settings: &PartitionSettings,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        while !self.unindexed.is_empty()
            && let Some(offset) = candidates.next_from(self.unindexed.start)
            && offset < self.unindexed.end
        {
            turn.spend()?;
            let block = blocks.block(offset)?;
            if let Some(attributes) = block.packed(offset).attributes() {
                self.add(block, offset, &attributes, settings, turn.now);
            }
            self.unindexed.start = offset.next();
        }
        self.unindexed = Range::default();
        Ok(())
    }

    /// Releases the messages that have come due.
    pub fn release_due(
        &mut self,
        blocks: &mut ResidentBlocks,
        settings: &PartitionSettings,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        while let Some(&(due, first)) = self.totals.by_due.first()
            && due <= turn.now
        {
            let extent = self.extents.get_mut(&first).expect("it is in `by_due`");
            let waited = self.waiting.len();
            let has_listed = self.totals.update(extent, |extent| {
                extent.release_due(&mut self.waiting, blocks, settings.aging(), turn)
            });
            if self.waiting.len() < waited {
                self.releases += 1;
                self.by_release.remove(&extent.last_release);
                self.by_release.insert(self.releases, first);
                extent.last_release = self.releases;
            }
            if has_listed? {
                self.trim(first, turn.now, settings.paging());
            }
            turn.spend_on_jump()?;
        }
        Ok(())
    }

    pub fn change_aging(&mut self, old: &Aging, new: &Aging) {
        for extent in self.extents.values_mut() {
            self.totals.update(extent, |extent| {
                if let Some(times) = &mut extent.due_times {
                    times.change_aging(old, new);
                }
            });
        }
    }

    // Snapshots.

    pub fn save(&self, aging: &Aging, out: &mut Vec<u8>) {
        self.unindexed.put(out);
        self.paged.put(out);
        self.waiting.put(out);
        self.keyed.put(out);
        (self.extents.len() as u64).put(out);
        for extent in self.extents.values() {
            extent.save(aging, out);
        }
    }

    /// Reads the index of a log that ends at `end`, in which `candidates` need an index.
    pub fn restore(
        input: &mut Reader<'_>,
        candidates: &OffsetSet,
        end: Offset,
        aging: &Aging,
    ) -> Decoded<Self> {
        let mut index = Self {
            unindexed: input.get()?,
            paged: input.get()?,
            waiting: input.get()?,
            keyed: input.get()?,
            ..Self::default()
        };
        for _ in 0..input.get::<u64>()? {
            let extent = Extent::restore(input, aging)?;
            index.totals.add(&extent);
            if index.extents.insert(extent.range.start, extent).is_some() {
                return Err(Malformed("an extent is stored twice"));
            }
        }
        index.check(candidates, end)?;
        Ok(index)
    }

    /// Checks the invariants of what is durable.
    pub fn check(&self, candidates: &OffsetSet, end: Offset) -> Decoded<()> {
        let mut last_end = Offset::ZERO;
        let mut paged = 0;
        let mut waiting = 0;
        for extent in self.extents.values() {
            let range = &extent.range;
            let count = self.paged.count_in(range.clone());
            let is_unindexed = range.start < self.unindexed.end && self.unindexed.start < range.end;
            if range.start < last_end || count == 0 || is_unindexed {
                return Err(Malformed("an extent is empty or out of place"));
            }
            last_end = range.end;
            paged += count;
            if extent.next_due() != Time::NEVER {
                waiting += self.waiting.count_in(range.clone());
            }
        }
        let is_complete = last_end.max(self.unindexed.end) <= end
            && [paged, self.paged.count_common(candidates)] == [self.paged.len(); 2]
            && [waiting, self.waiting.count_common(&self.paged)] == [self.waiting.len(); 2]
            && self.keyed.count_common(&self.paged) == self.keyed.len();
        is_complete
            .then_some(())
            .ok_or(Malformed("the extents do not match their messages"))
    }
}
