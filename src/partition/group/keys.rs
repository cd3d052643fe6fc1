//! Order per key: which message holds each key, and which wait behind it.
//!
//! Keys are identified by a seeded 64-bit hash. A collision only makes two keys share one queue,
//! which still keeps the order of each.
//!
//! Invariant: a key has an entry exactly while some message holds it.

use std::collections::VecDeque;
use std::num::NonZeroU64;

use hashbrown::hash_map::Entry;

use crate::model::ids::Offset;
use crate::model::time::Time;
use crate::partition::HashMap;
use crate::partition::lane::Lane;

pub type KeyHash = NonZeroU64;

/// A message that waits for its time or for its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Waiter {
    pub due: Time,
    pub offset: Offset,
    pub lane: Lane,
}

struct KeyQueue {
    holder: Offset,
    #[expect(
        clippy::box_collection,
        reason = "most keys have no one waiting, and this keeps their entry small"
    )]
    behind: Option<Box<VecDeque<Waiter>>>,
}

#[derive(Default)]
pub struct Keys {
    queues: HashMap<KeyHash, KeyQueue>,
    waiting: usize,
    waiting_bytes: usize,
}

fn queue_bytes(queue: &VecDeque<Waiter>) -> usize {
    if queue.capacity() == 0 {
        0
    } else {
        queue.capacity() * size_of::<Waiter>() + 64
    }
}

/// The spare slots that a queue gets when it grows. If queues doubled, keys that fill evenly would
/// all double at once, and overshoot the memory budget.
fn slack(queue: &VecDeque<Waiter>) -> usize {
    (queue.len() / 8).max(4)
}

impl Keys {
    /// How many messages wait behind a holder.
    pub fn waiting(&self) -> usize {
        self.waiting
    }

    pub fn memory_bytes(&self) -> usize {
        self.queues.allocation_size() + self.waiting_bytes
    }

    pub fn waiting_bytes(&self) -> usize {
        self.waiting_bytes
    }

    pub fn holder(&self, key: KeyHash) -> Option<Offset> {
        self.queues.get(&key).map(|chain| chain.holder)
    }

    /// The messages behind the holder, in order. Some may have been settled since they were queued.
    pub fn behind(&self, key: KeyHash) -> impl ExactSizeIterator<Item = &Waiter> {
        self.queues
            .get(&key)
            .and_then(|chain| chain.behind.as_deref())
            .map(VecDeque::iter)
            .unwrap_or_default()
    }

    /// Adds a message to the end of its key's queue. Returns whether it holds the key.
    #[inline]
    pub fn join(&mut self, key: KeyHash, waiter: Waiter) -> bool {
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
                self.waiting_bytes -= queue_bytes(queue);
                if queue.len() == queue.capacity() {
                    queue.reserve_exact(slack(queue));
                }
                queue.push_back(waiter);
                self.waiting_bytes += queue_bytes(queue);
                self.waiting += 1;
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
        let mut next_holder = None;
        if let Some(queue) = behind {
            let count = queue.len();
            let bytes = queue_bytes(queue);
            while queue
                .pop_front_if(|next| next.offset == offset || !is_pending(next.offset))
                .is_some()
            {}
            next_holder = queue.pop_front_if(|_| held);
            if queue.is_empty() {
                queue.shrink_to_fit();
            } else if queue.capacity() > queue.len() + 3 * slack(queue) {
                queue.shrink_to(queue.len() + slack(queue));
            }
            self.waiting -= count - queue.len();
            self.waiting_bytes -= bytes - queue_bytes(queue);
        }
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
