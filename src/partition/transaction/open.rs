//! The open transactions of transactional producers, in one partition that they write to.
//!
//! 1. `BeginTransaction` admits a producer's epoch. A batch of any other epoch is refused, which is
//!    how a producer is fenced off.
//! 2. Its batches are appended as any others are, and `StagePosition` keeps what it has consumed.
//!    Groups see nothing from the first message of any open transaction on.
//! 3. `EndTransaction` stores the positions, or on an abort removes the messages. So the log needs
//!    no markers, and a reader no list of aborted transactions.
//!
//! Invariants: `firsts` has the first offset of each transaction that has a message, and
//! `staged_bytes` is the sum over the positions.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::codec::{Codec, Decoded, Reader, cap_counts, codec_struct};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::{GroupId, Offset};
use crate::model::message::ProducerEpoch;
use crate::partition::{Block, OffsetSet, StoredPosition};

/// What a transaction takes in memory beyond its positions.
const OVERHEAD_BYTES: usize = 768;

#[derive(Clone, Default)]
pub struct OpenTransaction {
    epoch: u16,
    pub offsets: OffsetSet,
    /// The size of those messages.
    pub bytes: u64,
    pub positions: BTreeMap<GroupId, StoredPosition>,
}

#[derive(Clone, Default)]
pub struct OpenTransactions {
    by_producer: BTreeMap<u64, OpenTransaction>,
    firsts: BTreeSet<Offset>,
    staged_bytes: usize,
}

impl OpenTransaction {
    fn staged_bytes(&self) -> usize {
        self.positions
            .values()
            .map(StoredPosition::memory_bytes)
            .sum()
    }
}

impl OpenTransactions {
    pub const EMPTY: Self = Self {
        by_producer: BTreeMap::new(),
        firsts: BTreeSet::new(),
        staged_bytes: 0,
    };

    pub fn is_empty(&self) -> bool {
        self.by_producer.is_empty()
    }

    pub fn contains(&self, producer: u64) -> bool {
        self.by_producer.contains_key(&producer)
    }

    pub fn producers(&self) -> impl Iterator<Item = u64> {
        self.by_producer.keys().copied()
    }

    pub fn first_offset(&self) -> Option<Offset> {
        self.firsts.first().copied()
    }

    pub fn is_staged(&self, group: GroupId) -> bool {
        (self.by_producer.values()).any(|it| it.positions.contains_key(&group))
    }

    pub fn memory_bytes(&self) -> usize {
        self.by_producer.len() * OVERHEAD_BYTES + self.staged_bytes
    }

    /// Fails unless this epoch of the producer has a transaction open.
    pub fn check(&self, producer: ProducerEpoch) -> Result<()> {
        match self.by_producer.get(&producer.id) {
            Some(open) if open.epoch == producer.epoch => Ok(()),
            _ => Err(Error::new(
                ErrorKind::Stale,
                "the transaction is not open in this partition; it has timed out, or a newer \
                 producer has the same transactional id",
            )),
        }
    }

    pub fn begin(&mut self, producer: ProducerEpoch) {
        self.by_producer.entry(producer.id).or_default().epoch = producer.epoch;
    }

    /// Adds a block to its producer's transaction, if one is open.
    pub fn add(&mut self, producer: u64, block: &Block) {
        if let Some(open) = self.by_producer.get_mut(&producer) {
            if open.offsets.is_empty() {
                self.firsts.insert(block.first);
            }
            open.offsets.insert_range(block.range());
            open.bytes += block.size();
        }
    }

    /// With `None`, the transaction leaves the group's position as it is.
    pub fn stage(&mut self, producer: u64, group: GroupId, position: Option<StoredPosition>) {
        let Some(open) = self.by_producer.get_mut(&producer) else {
            return;
        };
        self.staged_bytes += position.as_ref().map_or(0, StoredPosition::memory_bytes);
        let old = match position {
            Some(position) => open.positions.insert(group, position),
            None => open.positions.remove(&group),
        };
        self.staged_bytes -= old.as_ref().map_or(0, StoredPosition::memory_bytes);
    }

    pub fn end(&mut self, producer: u64) -> Option<OpenTransaction> {
        let ended = self.by_producer.remove(&producer)?;
        if let Some(first) = ended.offsets.first() {
            self.firsts.remove(&first);
        }
        self.staged_bytes -= ended.staged_bytes();
        Some(ended)
    }

    fn of(by_producer: BTreeMap<u64, OpenTransaction>) -> Self {
        Self {
            firsts: by_producer
                .values()
                .filter_map(|it| it.offsets.first())
                .collect(),
            staged_bytes: by_producer
                .values()
                .map(OpenTransaction::staged_bytes)
                .sum(),
            by_producer,
        }
    }

    #[cfg(test)]
    pub fn assert_invariants(&self) {
        let rebuilt = Self::of(self.by_producer.clone());
        assert_eq!(self.firsts, rebuilt.firsts);
        assert_eq!(self.staged_bytes, rebuilt.staged_bytes);
    }
}

codec_struct!(ProducerEpoch { id, epoch });
codec_struct!(OpenTransaction {
    epoch,
    offsets,
    bytes,
    positions
});

impl Codec for OpenTransactions {
    fn put(&self, out: &mut Vec<u8>) {
        self.by_producer.put(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        let mut by_producer: BTreeMap<u64, OpenTransaction> = input.get()?;
        for open in by_producer.values_mut() {
            cap_counts([&mut open.bytes]);
        }
        Ok(Self::of(by_producer))
    }
}
