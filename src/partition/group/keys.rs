//! Order per key: which message holds each key, and which wait behind it.
//!
//! Keys are known by a seeded 64-bit hash. A collision only makes two keys share an order, which
//! breaks no promise.

use std::collections::VecDeque;
use std::num::NonZeroU64;

use hashbrown::hash_map::Entry;

use super::lanes::Lane;
use crate::model::ids::Offset;
use crate::model::time::Time;
use crate::partition::HashMap;

pub type KeyHash = NonZeroU64;

/// A message that waits for its time or for its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Waiter {
    pub due: Time,
    pub offset: Offset,
    pub lane: Lane,
}

struct Chain {
    holder: Offset,
    #[expect(
        clippy::box_collection,
        reason = "most keys have no one waiting, and this keeps their entry small"
    )]
    behind: Option<Box<VecDeque<Waiter>>>,
}

#[derive(Default)]
pub struct Keys {
    chains: HashMap<KeyHash, Chain>,
    waiting: usize,
    waiting_bytes: usize,
}

fn line_bytes(line: &VecDeque<Waiter>) -> usize {
    if line.capacity() == 0 {
        0
    } else {
        line.capacity() * size_of::<Waiter>() + 64
    }
}

/// The spare slots that a line is given. Were lines to double, keys that fill evenly would all do
/// so at once, and leap past the memory budget.
fn slack(line: &VecDeque<Waiter>) -> usize {
    (line.len() / 8).max(4)
}

impl Keys {
    /// How many messages wait behind a holder.
    pub fn waiting(&self) -> usize {
        self.waiting
    }

    pub fn memory_bytes(&self) -> usize {
        self.chains.allocation_size() + self.waiting_bytes
    }

    pub fn waiting_bytes(&self) -> usize {
        self.waiting_bytes
    }

    pub fn holder(&self, key: KeyHash) -> Option<Offset> {
        self.chains.get(&key).map(|chain| chain.holder)
    }

    /// Those behind the holder, in order. Some may have been settled since they joined.
    pub fn behind(&self, key: KeyHash) -> impl ExactSizeIterator<Item = &Waiter> {
        self.chains
            .get(&key)
            .and_then(|chain| chain.behind.as_deref())
            .map(VecDeque::iter)
            .unwrap_or_default()
    }

    /// Puts a message last in line. Returns whether it holds the key.
    #[inline]
    pub fn join(&mut self, key: KeyHash, waiter: Waiter) -> bool {
        match self.chains.entry(key) {
            Entry::Vacant(free) => {
                free.insert(Chain {
                    holder: waiter.offset,
                    behind: None,
                });
                true
            }
            Entry::Occupied(held) => {
                let line = held.into_mut().behind.get_or_insert_default();
                self.waiting_bytes -= line_bytes(line);
                if line.len() == line.capacity() {
                    line.reserve_exact(slack(line));
                }
                line.push_back(waiter);
                self.waiting_bytes += line_bytes(line);
                self.waiting += 1;
                false
            }
        }
    }

    /// Takes `offset` out of line. If it held the key, returns the next message that `is_pending`,
    /// which now does.
    #[inline]
    pub fn leave(
        &mut self,
        key: KeyHash,
        offset: Offset,
        is_pending: impl Fn(Offset) -> bool,
    ) -> Option<Waiter> {
        let Entry::Occupied(mut entry) = self.chains.entry(key) else {
            return None;
        };
        let Chain { holder, behind } = entry.get_mut();
        let held = *holder == offset;
        let mut heir = None;
        if let Some(line) = behind {
            let (count, bytes) = (line.len(), line_bytes(line));
            while line
                .pop_front_if(|next| next.offset == offset || !is_pending(next.offset))
                .is_some()
            {}
            heir = line.pop_front_if(|_| held);
            if line.is_empty() {
                line.shrink_to_fit();
            } else if line.capacity() > line.len() + 3 * slack(line) {
                line.shrink_to(line.len() + slack(line));
            }
            self.waiting -= count - line.len();
            self.waiting_bytes -= bytes - line_bytes(line);
        }
        match heir {
            Some(heir) => *holder = heir.offset,
            None if held => drop(entry.remove()),
            None => {}
        }
        heir
    }

    pub fn shrink(&mut self) {
        self.chains.shrink_to(self.chains.len() * 2);
    }
}
