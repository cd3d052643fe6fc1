//! The order in which `dropOldest` drops messages when some have a delay: by when they are due.
//!
//! Messages with no delay are already in that order, so only delayed ones need entries. The index
//! is not durable: it is rebuilt by reading the messages.
//!
//! Invariant: each retained message is in exactly one of `plain`, `waiting_offsets` and `due`.

use std::ops::Range;

use super::resident::ResidentBlocks;
use crate::model::clock::Aging;
use crate::model::ids::Offset;
use crate::model::time::Time;
use crate::partition::collections::offset_set::OffsetSet;
use crate::partition::collections::sorted_set::SortedSet;
use crate::partition::record::OffsetAndSize;
use crate::partition::{Stall, Turn};

/// A delayed message starts to count towards the capacity this long after it is due. That gives a
/// waiting consumer time to take all the messages that become due together.
pub const DUE_GRACE_MS: u64 = 100;
/// The index is compacted once most of its entries, and at least this many, are of messages that
/// have gone.
const MIN_STALE_ENTRIES: u64 = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Delayed {
    pub due: Time,
    pub offset: Offset,
    size: u32,
}

impl Delayed {
    /// The lowest value that sorts after this message.
    pub fn successor(self) -> Self {
        Self {
            due: self.due,
            offset: self.offset.next(),
            size: 0,
        }
    }
}

/// The retained messages of a partition that has delayed ones, in the order that they are dropped.
pub struct DelayIndex {
    /// The retained messages that have no delay, and those that are still `unread`.
    plain: OffsetSet,
    /// The delayed messages that take no room yet. This set and the next may have entries for
    /// messages that have gone.
    waiting: SortedSet<Delayed>,
    due: SortedSet<Delayed>,
    /// The retained ones among `waiting`, and their size.
    waiting_offsets: OffsetSet,
    waiting_bytes: u64,
    /// What a rebuild has yet to look through.
    unread: Range<Offset>,
}

impl DelayIndex {
    pub fn new(retained: &OffsetSet, unread: Range<Offset>) -> Box<Self> {
        Box::new(Self {
            plain: retained.clone(),
            waiting: SortedSet::default(),
            due: SortedSet::default(),
            waiting_offsets: OffsetSet::default(),
            waiting_bytes: 0,
            unread,
        })
    }

    pub fn is_rebuilding(&self) -> bool {
        !self.unread.is_empty()
    }

    /// Whether no retained message has a delay.
    pub fn is_unused(&self, retained: &OffsetSet) -> bool {
        !self.is_rebuilding() && self.plain.len() == retained.len()
    }

    pub fn plain(&self) -> &OffsetSet {
        &self.plain
    }

    /// The delayed messages that take room, from `first` on. Some may no longer be retained.
    pub fn due_from(&self, first: Delayed) -> impl Iterator<Item = Delayed> {
        let after = |last: &Delayed| self.due.next_from(last.successor());
        std::iter::successors(self.due.next_from(first), after)
    }

    pub fn waiting_messages(&self) -> u64 {
        self.waiting_offsets.len()
    }

    pub fn waiting_bytes(&self) -> u64 {
        self.waiting_bytes
    }

    pub fn memory_bytes(&self) -> usize {
        self.waiting.memory_bytes() + self.due.memory_bytes()
    }

    pub fn next_deadline(&self) -> Time {
        self.waiting
            .first()
            .map_or(Time::NEVER, |first| first.due.plus_ms(DUE_GRACE_MS))
    }

    /// Notes new messages. Any that have a delay are then added one by one.
    pub fn append(&mut self, range: Range<Offset>) {
        self.plain.insert_range(range);
    }

    pub fn add(&mut self, message: OffsetAndSize, due: Time) {
        let OffsetAndSize { offset, size } = message;
        self.add_waiting(Delayed { due, offset, size });
    }

    fn add_waiting(&mut self, delayed: Delayed) {
        self.plain.remove(delayed.offset);
        self.waiting.insert(delayed);
        self.waiting_offsets
            .insert_range(delayed.offset..delayed.offset.next());
        self.waiting_bytes += u64::from(delayed.size);
    }

    pub fn remove(&mut self, message: OffsetAndSize) {
        let OffsetAndSize { offset, size } = message;
        if !self.plain.remove(offset) && self.waiting_offsets.remove(offset) {
            // A repair estimates the sizes of the messages that it writes off.
            self.waiting_bytes = self.waiting_bytes.saturating_sub(size.into());
        }
    }

    /// Forgets messages whose sizes are not known, which takes a rebuild only if one is waiting.
    pub fn discard(&mut self, offsets: &OffsetSet, retained: &OffsetSet) {
        if offsets.intersection(&self.waiting_offsets).is_empty() {
            self.plain.subtract(offsets);
        } else {
            self.retain(retained);
        }
    }

    /// Forgets every message that is not `retained`.
    pub fn retain(&mut self, retained: &OffsetSet) {
        let mut old = std::mem::replace(self, *Self::new(retained, self.unread.clone()));
        while let Some(delayed) = pop_first(&mut old.waiting) {
            if retained.contains(delayed.offset) {
                self.add_waiting(delayed);
            }
        }
        while let Some(delayed) = pop_first(&mut old.due) {
            if self.plain.remove(delayed.offset) {
                self.due.insert(delayed);
            }
        }
    }

    /// Continues a rebuild, by reading those of the `candidates` that it has not read yet.
    pub fn rebuild(
        &mut self,
        candidates: &OffsetSet,
        blocks: &mut ResidentBlocks,
        aging: &Aging,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        while let Some(offset) = candidates.next_from(self.unread.start)
            && offset < self.unread.end
        {
            turn.spend()?;
            let block = blocks.block(offset)?;
            let message = block.packed(offset);
            if let Some(delay_ms) = message.attributes().and_then(|it| it.delay_ms) {
                let due = aging.backdate(block.stored_at).plus_ms(delay_ms);
                let size = message.size();
                self.add_waiting(Delayed { due, offset, size });
            }
            self.unread.start = offset.next();
        }
        self.unread = Range::default();
        Ok(())
    }

    /// Moves the messages whose grace period is over from `waiting` to `due`.
    pub fn advance(&mut self, retained: &OffsetSet, turn: &mut Turn) -> Result<(), Stall> {
        while let Some(delayed) = self
            .waiting
            .first()
            .filter(|_| self.next_deadline() <= turn.now)
        {
            turn.spend()?;
            self.waiting.remove(delayed);
            if self.waiting_offsets.remove(delayed.offset) {
                self.waiting_bytes -= u64::from(delayed.size);
                self.due.insert(delayed);
            }
        }
        while let Some(gone) = self
            .due
            .first()
            .filter(|first| !retained.contains(first.offset))
        {
            self.due.remove(gone);
        }
        let live = retained.len() - self.plain.len();
        let stale = (self.waiting.len() + self.due.len()) as u64 - live;
        if stale > 0 && (live == 0 || stale > live.max(MIN_STALE_ENTRIES)) {
            self.retain(retained);
        }
        Ok(())
    }

    #[cfg(test)]
    pub fn assert_invariants(&self, retained: &OffsetSet) {
        assert!(self.plain.is_subset(retained) && self.waiting_offsets.is_subset(retained));
        let due = self.due_from(Delayed::default());
        let due = due.filter(|it| retained.contains(it.offset)).count() as u64;
        assert_eq!(
            self.plain.len() + self.waiting_offsets.len() + due,
            retained.len(),
            "the delay index has lost a message, or has one twice"
        );
    }
}

fn pop_first(set: &mut SortedSet<Delayed>) -> Option<Delayed> {
    set.first().inspect(|first| _ = set.remove(*first))
}
