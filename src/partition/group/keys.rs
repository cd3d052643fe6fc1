//! Order per key: which message holds each key, and which wait behind it.
//!
//! Keys are identified by a seeded 64-bit hash. A collision only makes two keys share one queue,
//! which still keeps the order of each.
//!
//! Invariant: a key has an entry exactly while some message holds it.

use std::hash::BuildHasher;
use std::num::NonZeroU64;

use foldhash::quality::FixedState;
use hashbrown::hash_map::Entry;

use super::wait_queue::WaitQueue;
use crate::model::config::Order;
use crate::model::ids::Offset;
use crate::model::packed::Packed;
use crate::model::time::Time;
use crate::partition::HashMap;
use crate::partition::lane::Lane;
use crate::partition::paging::Paging;

pub type KeyHash = NonZeroU64;

/// The key that every message has under total order.
const TOTAL_ORDER_KEY: KeyHash = KeyHash::MIN;
/// What a key takes on average in the table.
const KEY_BYTES: usize = 40;

/// A message that waits for its time or for its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Waiter {
    pub due: Time,
    pub offset: Offset,
    pub lane: Lane,
}

struct KeyQueue {
    holder: Offset,
    /// Most keys have no one waiting, and the box keeps their entry small.
    behind: Option<Box<WaitQueue>>,
}

pub struct Keys {
    order: Order,
    hasher: FixedState,
    queues: HashMap<KeyHash, KeyQueue>,
    totals: Totals,
}

/// Sums over the queues.
#[derive(Default)]
struct Totals {
    waiting: usize,
    entries: usize,
    bytes: usize,
}

impl Totals {
    /// Every change to a queue goes through this.
    #[inline]
    fn update<T>(&mut self, queue: &mut WaitQueue, change: impl FnOnce(&mut WaitQueue) -> T) -> T {
        self.waiting -= queue.len();
        self.entries -= queue.entries();
        self.bytes -= queue.memory_bytes();
        let outcome = change(queue);
        self.waiting += queue.len();
        self.entries += queue.entries();
        self.bytes += queue.memory_bytes();
        outcome
    }
}

impl Keys {
    pub fn new(order: Order, seed: u64) -> Self {
        Self {
            order,
            hasher: FixedState::with_seed(seed),
            queues: HashMap::default(),
            totals: Totals::default(),
        }
    }

    /// The key that orders a message in this group, if any does.
    #[inline]
    pub fn key_of(&self, message: Packed<'_>) -> Option<KeyHash> {
        match self.order {
            Order::Key => message
                .key()
                .map(|key| KeyHash::new(self.hasher.hash_one(key)).unwrap_or(KeyHash::MAX)),
            Order::Total => Some(TOTAL_ORDER_KEY),
            Order::None => None,
        }
    }

    /// Whether every further message would be blocked, as under total order.
    #[inline]
    pub fn blocks_everything(&self) -> bool {
        self.order == Order::Total && !self.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    /// How many keys are held.
    pub fn len(&self) -> usize {
        self.queues.len()
    }

    /// How many messages wait behind a holder.
    pub fn waiting(&self) -> usize {
        self.totals.waiting
    }

    /// How many of those have an entry, and not just a bit.
    pub fn entries(&self) -> usize {
        self.totals.entries
    }

    pub fn memory_bytes(&self) -> usize {
        self.queues.allocation_size() + self.totals.bytes
    }

    pub fn waiting_bytes(&self) -> usize {
        self.totals.bytes
    }

    /// Like [`Self::memory_bytes`], but it leaves out spare capacity, and so falls as keys leave.
    pub fn used_bytes(&self) -> usize {
        self.queues.len() * KEY_BYTES + self.totals.bytes
    }

    /// True also for a message with no key.
    #[inline]
    pub fn is_held_by(&self, key: Option<KeyHash>, offset: Offset) -> bool {
        key.is_none_or(|key| self.holder(key) == Some(offset))
    }

    pub fn holder(&self, key: KeyHash) -> Option<Offset> {
        self.queues.get(&key).map(|chain| chain.holder)
    }

    /// The messages behind the holder, in order. Some may have been settled since they were queued.
    pub fn behind(&self, key: KeyHash) -> impl Iterator<Item = Waiter> {
        self.queue_of(key).into_iter().flat_map(WaitQueue::iter)
    }

    pub fn count_behind(&self, key: KeyHash) -> usize {
        self.queue_of(key).map_or(0, WaitQueue::len)
    }

    fn queue_of(&self, key: KeyHash) -> Option<&WaitQueue> {
        self.queues.get(&key)?.behind.as_deref()
    }

    /// Adds a message to the end of its key's queue. Returns whether it holds the key.
    #[inline]
    pub fn join(&mut self, key: KeyHash, waiter: Waiter, now: Time, paging: &Paging) -> bool {
        match self.queues.entry(key) {
            Entry::Vacant(free) => {
                free.insert(KeyQueue {
                    holder: waiter.offset,
                    behind: None,
                });
                true
            }
            Entry::Occupied(held) => {
                let queue = held.into_mut().behind.get_or_insert_default();
                self.totals
                    .update(queue, |queue| queue.push(waiter, now, paging));
                false
            }
        }
    }

    /// Removes `offset` from its key's queue. If it held the key, returns the new holder: the next
    /// message that `is_pending`.
    #[inline]
    pub fn leave(
        &mut self,
        key: KeyHash,
        offset: Offset,
        is_pending: impl Fn(Offset) -> bool,
    ) -> Option<Waiter> {
        let Entry::Occupied(mut entry) = self.queues.entry(key) else {
            return None;
        };
        let KeyQueue { holder, behind } = entry.get_mut();
        let held = *holder == offset;
        let next_holder = behind.as_mut().and_then(|queue| {
            self.totals.update(queue, |queue| {
                while queue
                    .pop_if(|next| next == offset || !is_pending(next))
                    .is_some()
                {}
                let next_holder = queue.pop_if(|_| held);
                queue.shrink();
                next_holder
            })
        });
        match next_holder {
            Some(next_holder) => *holder = next_holder.offset,
            None if held => drop(entry.remove()),
            None => {}
        }
        next_holder
    }

    pub fn shrink(&mut self) {
        self.queues.shrink_to(self.queues.len() * 2);
    }
}
