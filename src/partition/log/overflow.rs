//! Dropping the oldest messages of a full partition, where a message's age counts from when it is
//! due.
//!
//! A message that is not yet due takes no room under `dropOldest` and is never dropped. Once due,
//! it ranks among the others by its due time. Plain messages are already in that order, so only
//! delayed ones need an index. The index is not durable: it is rebuilt by reading them.

use std::ops::Range;

use crate::model::ids::Offset;
use crate::model::time::Time;
use crate::partition::collections::offset_set::OffsetSet;
use crate::partition::collections::sorted_set::SortedSet;
use crate::partition::record::{Eviction, OffsetAndSize};
use crate::partition::{Partition, Stall, Turn};

/// A delayed message takes room this long after it is due, so a waiting consumer gets all that fall
/// due together.
pub const DUE_GRACE_MS: u64 = 100;
/// The index is compacted once most of its entries, and at least this many, are of messages that
/// have gone.
const LEAST_STALE_ENTRIES: u64 = 256;

/// How far a partition is over what it may hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Excess {
    pub messages: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Delayed {
    due: Time,
    offset: Offset,
    size: u32,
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
    fn new(retained: &OffsetSet, unread: Range<Offset>) -> Box<Self> {
        Box::new(Self {
            plain: retained.clone(),
            waiting: SortedSet::default(),
            due: SortedSet::default(),
            waiting_offsets: OffsetSet::default(),
            waiting_bytes: 0,
            unread,
        })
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

    fn add(&mut self, delayed: Delayed) {
        self.plain.remove(delayed.offset);
        self.waiting.insert(delayed);
        self.waiting_offsets
            .insert_range(delayed.offset..delayed.offset.next());
        self.waiting_bytes += u64::from(delayed.size);
    }

    pub fn remove(&mut self, (offset, size): OffsetAndSize) {
        if !self.plain.remove(offset) && self.waiting_offsets.remove(offset) {
            // A repair estimates the sizes of the messages that it writes off.
            self.waiting_bytes = self.waiting_bytes.saturating_sub(size.into());
        }
    }

    /// Forgets every message that is not `retained`.
    pub fn retain(&mut self, retained: &OffsetSet) {
        let mut old = std::mem::replace(self, *Self::new(retained, self.unread.clone()));
        while let Some(delayed) = pop_first(&mut old.waiting) {
            if retained.contains(delayed.offset) {
                self.add(delayed);
            }
        }
        while let Some(delayed) = pop_first(&mut old.due) {
            if self.plain.remove(delayed.offset) {
                self.due.insert(delayed);
            }
        }
    }

    /// Has the messages whose grace is over take room.
    fn advance(&mut self, retained: &OffsetSet, turn: &mut Turn) -> Result<(), Stall> {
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
        if stale > 0 && (live == 0 || stale > live.max(LEAST_STALE_ENTRIES)) {
            self.retain(retained);
        }
        Ok(())
    }
}

fn pop_first(set: &mut SortedSet<Delayed>) -> Option<Delayed> {
    set.first().inspect(|first| _ = set.remove(*first))
}

impl Partition {
    /// The messages that count towards the topic's capacity, and their size.
    pub fn load_on_capacity(&self) -> (u64, u64) {
        let held = self
            .groups
            .iter()
            .filter(|_| !self.config.counts_leased)
            .map(|group| group.ack_state.held())
            .max();
        let (mut messages, mut bytes) = held.unwrap_or_default();
        match &self.delays {
            // Until it is known what is due, no partition of the topic may drop anything on this
            // one's account.
            Some(delays) if !delays.unread.is_empty() => return (0, 0),
            Some(delays) => {
                messages += delays.waiting_offsets.len();
                bytes += delays.waiting_bytes;
            }
            None => {}
        }
        (
            self.retained.len().saturating_sub(messages),
            self.retained_bytes.saturating_sub(bytes),
        )
    }

    /// Starts to build the index of delayed messages again, if the topic needs one.
    pub(in crate::partition) fn reset_delay_index(&mut self) {
        let is_needed = self.config.drops_for_room() && !self.needs_index.is_empty();
        self.delays = is_needed.then(|| DelayIndex::new(&self.retained, Offset::ZERO..self.end));
    }

    pub(in crate::partition) fn index_delay(
        &mut self,
        (offset, size): OffsetAndSize,
        stored_at: Time,
        delay_ms: u64,
    ) {
        if self.config.drops_for_room() {
            let due = self.aging.backdate(stored_at).plus_ms(delay_ms);
            let delays = self
                .delays
                .get_or_insert_with(|| DelayIndex::new(&self.retained, Range::default()));
            delays.add(Delayed { due, offset, size });
        }
    }

    /// Goes on with a rebuild, and counts the messages that have come due.
    pub(in crate::partition) fn update_delay_index(
        &mut self,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        let Some(delays) = &mut self.delays else {
            return Ok(());
        };
        while let Some(offset) = self
            .needs_index
            .next_from(delays.unread.start)
            .filter(|it| *it < delays.unread.end)
        {
            turn.spend()?;
            let block = self.ring.block(offset)?;
            let message = block.packed(offset);
            if let Some(delay_ms) = message
                .attributes()
                .and_then(|attributes| attributes.delay_ms)
            {
                let due = self.aging.backdate(block.stored_at).plus_ms(delay_ms);
                delays.add(Delayed {
                    due,
                    offset,
                    size: message.size(),
                });
            }
            delays.unread.start = offset.next();
        }
        delays.unread = Range::default();
        delays.advance(&self.retained, turn)
    }

    pub(in crate::partition) fn shrink_delay_index(&mut self) {
        self.delays.take_if(|delays| {
            delays.unread.is_empty() && delays.plain.len() == self.retained.len()
        });
    }

    /// Drops the oldest messages below `end` until `excess` is made up.
    pub fn drop_oldest(
        &mut self,
        mut excess: Excess,
        end: Offset,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        self.update_delay_index(turn)?;
        self.evicting(Eviction::Overflow, turn, |this, turn, evicted| {
            let mut cursor = DropCursor {
                end,
                ..DropCursor::default()
            };
            while excess != Excess::default()
                && let Some(offset) = this.next_to_drop(&mut cursor)?
            {
                turn.spend()?;
                let message = this.message(offset)?;
                this.evict(&message, Eviction::Overflow, turn.now, evicted)?;
                excess.messages = excess.messages.saturating_sub(1);
                excess.bytes = excess.bytes.saturating_sub(message.packed().size().into());
            }
            Ok(())
        })
    }

    /// Merges the plain messages with the delayed ones that are due, and passes over those that are
    /// held.
    fn next_to_drop(&mut self, cursor: &mut DropCursor) -> Result<Option<Offset>, Stall> {
        let plain = self
            .delays
            .as_ref()
            .map_or(&self.retained, |delays| &delays.plain);
        let plain = plain
            .iter_from(cursor.plain)
            .take_while(|it| *it < cursor.end)
            .find(|it| !self.is_held(*it));
        let delayed = self.delays.as_ref().and_then(|delays| {
            let after = |last: &Delayed| delays.due.next_from(last.successor());
            let may_drop = |offset| {
                offset < cursor.end && self.retained.contains(offset) && !self.is_held(offset)
            };
            std::iter::successors(delays.due.next_from(cursor.delayed), after)
                .find(|it| may_drop(it.offset))
        });
        cursor.plain = plain.unwrap_or(cursor.end);
        if let Some(delayed) = delayed {
            let is_older = match plain {
                Some(plain) => {
                    (delayed.due, delayed.offset)
                        < (
                            self.aging.backdate(self.ring.block(plain)?.stored_at),
                            plain,
                        )
                }
                None => true,
            };
            cursor.delayed = if is_older {
                delayed.successor()
            } else {
                delayed
            };
            if is_older {
                return Ok(Some(delayed.offset));
            }
        }
        cursor.plain = plain.map_or(cursor.end, Offset::next);
        Ok(plain)
    }
}

impl Delayed {
    fn successor(self) -> Self {
        Self {
            due: self.due,
            offset: self.offset.next(),
            size: 0,
        }
    }
}

/// How far a drop has got in each of the two orders.
#[derive(Default)]
struct DropCursor {
    plain: Offset,
    delayed: Delayed,
    end: Offset,
}
