//! The participant's side of two-phase commit: the writes that a partition has promised to make.
//!
//! Invariants: a write has either messages and acks, or a placement. `usage` is the sum over the
//! writes.

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;

use crate::model::codec::codec_struct;
use crate::model::ids::{Epoch, Offset, PartitionId};
use crate::model::outcome::Appended;
use crate::model::receipt::Receipt;
use crate::model::time::ClockReading;
use crate::partition::log::block::Block;
use crate::partition::log::duplicates::Repeats;

/// What a prepared write costs beyond its messages and receipts.
const OVERHEAD_BYTES: usize = 192;
/// A prepared write's messages are stored in blocks of about this size, as other publishes are.
const BLOCK_BYTES: usize = 64 << 10;

/// One attempt at a transaction. It is never given out twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TransactionAttemptId {
    pub epoch: Epoch,
    pub serial: u64,
}

#[derive(Debug, PartialEq)]
pub struct PreparedWrite {
    attempt: TransactionAttemptId,
    /// The block's offsets and time are placeholders, which the commit replaces.
    messages: Option<Block>,
    acks: Vec<Receipt>,
    /// Set once it has committed, for a coordinator that asks again after a crash.
    placement: Option<Placement>,
}

impl PreparedWrite {
    pub(in crate::partition) fn new(
        attempt: TransactionAttemptId,
        packed: Bytes,
        stamp: ClockReading,
        acks: &[Receipt],
    ) -> Self {
        let messages = (!packed.is_empty()).then(|| {
            Block::new(Offset::ZERO, stamp, packed).expect("transactions pack valid messages")
        });
        Self {
            attempt,
            messages,
            acks: acks.to_vec(),
            placement: None,
        }
    }

    /// What is left of a write after its commit.
    pub(in crate::partition) fn committed(
        attempt: TransactionAttemptId,
        placement: Placement,
    ) -> Self {
        Self {
            attempt,
            messages: None,
            acks: Vec::new(),
            placement: Some(placement),
        }
    }

    pub fn acks(&self) -> &[Receipt] {
        &self.acks
    }

    pub fn placement(&self) -> Option<&Placement> {
        self.placement.as_ref()
    }

    /// Its messages, if it has any, with offsets from `first` on.
    pub fn messages_at(&self, first: Offset, stamp: ClockReading) -> Option<Block> {
        self.messages.as_ref()?.moved_to(first, stamp)
    }

    fn usage(&self) -> PreparedUsage {
        let block = self.messages.as_ref();
        PreparedUsage {
            messages: block.map_or(0, Block::len),
            bytes: block.map_or(0, Block::size),
            memory: block.map_or(0, Block::memory_bytes)
                + size_of_val(&*self.acks)
                + OVERHEAD_BYTES,
        }
    }
}

/// The offsets that a commit gives to a write's messages.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    first: Offset,
    /// The messages that were published before, and so are not stored.
    repeats: Repeats,
}

impl Placement {
    pub fn new(first: Offset, repeats: Repeats) -> Self {
        Self { first, repeats }
    }

    pub fn first(&self) -> Offset {
        self.first
    }

    /// The blocks to append for `batch`: its messages without the repeats, at consecutive offsets.
    pub fn blocks_of(&self, batch: &Block) -> impl Iterator<Item = Block> {
        let mut next = self.first;
        let ranges = batch.ranges_between(&self.repeats);
        let chunks = ranges.flat_map(|range| batch.chunks_of(range, BLOCK_BYTES));
        chunks.map(move |chunk| {
            let mut block = batch.copy_range(chunk);
            block.first = next;
            next = block.range().end;
            block
        })
    }

    pub fn into_appended(self, partition: PartitionId) -> Appended {
        Appended {
            partition,
            first: self.first,
            repeats: self.repeats,
            log_start: None,
        }
    }
}

/// What prepared writes take of their topic's capacity, and of the memory budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PreparedUsage {
    pub messages: u64,
    pub bytes: u64,
    pub memory: usize,
}

impl PreparedUsage {
    fn add(&mut self, other: Self) {
        self.messages += other.messages;
        self.bytes += other.bytes;
        self.memory += other.memory;
    }

    fn subtract(&mut self, other: Self) {
        self.messages -= other.messages;
        self.bytes -= other.bytes;
        self.memory -= other.memory;
    }
}

#[derive(Default)]
pub struct PreparedWrites {
    by_attempt: BTreeMap<TransactionAttemptId, Rc<PreparedWrite>>,
    usage: PreparedUsage,
}

impl PreparedWrites {
    pub const EMPTY: Self = Self {
        by_attempt: BTreeMap::new(),
        usage: PreparedUsage {
            messages: 0,
            bytes: 0,
            memory: 0,
        },
    };

    pub fn get(&self, attempt: TransactionAttemptId) -> Option<&Rc<PreparedWrite>> {
        self.by_attempt.get(&attempt)
    }

    pub fn all(&self) -> impl Iterator<Item = &Rc<PreparedWrite>> {
        self.by_attempt.values()
    }

    pub fn attempts(&self) -> impl Iterator<Item = TransactionAttemptId> {
        self.by_attempt.keys().copied()
    }

    pub fn usage(&self) -> PreparedUsage {
        self.usage
    }

    pub fn insert(&mut self, write: Rc<PreparedWrite>) {
        self.remove(write.attempt);
        self.usage.add(write.usage());
        self.by_attempt.insert(write.attempt, write);
    }

    pub fn remove(&mut self, attempt: TransactionAttemptId) -> Option<Rc<PreparedWrite>> {
        let write = self.by_attempt.remove(&attempt)?;
        self.usage.subtract(write.usage());
        Some(write)
    }

    #[cfg(test)]
    pub fn assert_invariants(&self) {
        let mut usage = PreparedUsage::default();
        for write in self.all() {
            usage.add(write.usage());
            let is_pending = write.messages.is_some() || !write.acks.is_empty();
            assert!(
                !is_pending || write.placement.is_none(),
                "a committed write still has work to do"
            );
        }
        assert_eq!(self.usage, usage, "the usage of prepared writes is wrong");
    }
}

codec_struct!(TransactionAttemptId { epoch, serial });
codec_struct!(Placement { first, repeats });
codec_struct!(PreparedWrite {
    attempt,
    messages,
    acks,
    placement
});
