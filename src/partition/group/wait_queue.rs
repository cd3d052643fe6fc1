//! The messages that wait behind the holder of one key, in offset order.
//!
//! A message has an entry, unless its key is *dense*: so common in that part of the log that a bit
//! for each offset is smaller. So the backlog of a hot key takes as little as the set of open
//! messages does. A bit has no due time or lane, so only due messages of one lane can have one.
//!
//! Invariant: the queue is the merge of `entries` and `dense`, and no message is in both.

use std::collections::VecDeque;

use super::keys::Waiter;
use crate::model::ids::Offset;
use crate::model::time::Time;
use crate::partition::collections::offset_set::{OffsetSet, PAGE};
use crate::partition::lane::Lane;
use crate::partition::paging::Paging;

/// What a queue and its allocations take beyond their contents.
const OVERHEAD_BYTES: usize = 72;

#[derive(Default)]
pub struct WaitQueue {
    entries: VecDeque<Waiter>,
    dense: Option<Box<DenseWaiters>>,
}

/// It is never empty.
struct DenseWaiters {
    lane: Lane,
    offsets: OffsetSet,
    first: Offset,
    /// The end of the last page of `offsets`. Up to there, a bit costs nothing.
    allocated_until: Offset,
}

impl DenseWaiters {
    fn waiter(&self, offset: Offset) -> Waiter {
        Waiter {
            due: Time::ZERO,
            offset,
            lane: self.lane,
        }
    }
}

impl WaitQueue {
    pub fn len(&self) -> usize {
        let dense = self.dense.as_ref().map_or(0, |it| it.offsets.len());
        self.entries.len() + dense as usize
    }

    /// How many of the messages have an entry.
    pub fn entries(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub fn memory_bytes(&self) -> usize {
        let entries = match self.entries.capacity() {
            0 => 0,
            capacity => capacity * size_of::<Waiter>() + OVERHEAD_BYTES,
        };
        let dense = self.dense.as_ref();
        entries + dense.map_or(0, |it| it.offsets.max_memory_bytes() + OVERHEAD_BYTES)
    }

    pub fn iter(&self) -> impl Iterator<Item = Waiter> {
        let mut entries = self.entries.iter().copied().peekable();
        let dense = self.dense.iter();
        let mut dense = dense
            .flat_map(|it| it.offsets.iter_from(it.first).map(|at| it.waiter(at)))
            .peekable();
        std::iter::from_fn(move || {
            let next_dense = dense.peek().map_or(Offset::LIMIT, |it| it.offset);
            let entry = entries.next_if(|entry| entry.offset < next_dense);
            entry.or_else(|| dense.next())
        })
    }

    /// Adds a message that is newer than the others.
    #[inline]
    pub fn push(&mut self, waiter: Waiter, now: Time, paging: &Paging) {
        if waiter.due <= now && self.is_dense_at(waiter, paging) {
            let offset = waiter.offset;
            let dense = self.dense.get_or_insert_with(|| {
                Box::new(DenseWaiters {
                    lane: waiter.lane,
                    offsets: OffsetSet::default(),
                    first: offset,
                    allocated_until: offset,
                })
            });
            dense.offsets.insert_range(offset..offset.next());
            dense.allocated_until = Offset(offset.next().0.next_multiple_of(PAGE));
        } else {
            if self.entries.len() == self.entries.capacity() {
                self.entries.reserve_exact(self.slack());
            }
            self.entries.push_back(waiter);
        }
    }

    /// Whether enough of the last page's worth of offsets are in the queue for a page to pay.
    #[inline]
    fn is_dense_at(&self, waiter: Waiter, paging: &Paging) -> bool {
        let recent = Offset(waiter.offset.0.saturating_sub(PAGE))..waiter.offset;
        let has_many_entries = || {
            let at = self.entries.len().checked_sub(paging.dense_waiters);
            at.is_some_and(|at| self.entries[at].offset >= recent.start)
        };
        match &self.dense {
            None => has_many_entries(),
            Some(dense) if dense.lane != waiter.lane => false,
            Some(dense) => {
                waiter.offset < dense.allocated_until
                    || has_many_entries()
                    || dense.offsets.count_in(recent.clone()) >= paging.dense_waiters as u64
            }
        }
    }

    /// Takes out the first message, if there is one and it passes `test`.
    #[inline]
    pub fn pop_if(&mut self, test: impl FnOnce(Offset) -> bool) -> Option<Waiter> {
        let first_entry = self.entries.front().map_or(Offset::LIMIT, |it| it.offset);
        let Some(dense) = self.dense.as_mut().filter(|it| it.first < first_entry) else {
            return self.entries.pop_front_if(|entry| test(entry.offset));
        };
        let first = Some(dense.waiter(dense.first)).filter(|it| test(it.offset))?;
        dense.offsets.remove(first.offset);
        match dense.offsets.next_from(first.offset.next()) {
            Some(next) => dense.first = next,
            None => self.dense = None,
        }
        Some(first)
    }

    /// Frees the capacity that is well beyond what the entries need.
    #[inline]
    pub fn shrink(&mut self) {
        let count = self.entries.len();
        if count == 0 {
            self.entries.shrink_to_fit();
        } else if self.entries.capacity() > count + 3 * self.slack() {
            self.entries.shrink_to(count + self.slack());
        }
    }

    /// The spare slots that a queue gets when it grows. If queues doubled, keys that fill evenly
    /// would all double at once, and overshoot the memory budget.
    fn slack(&self) -> usize {
        (self.entries.len() / 8).max(4)
    }
}
