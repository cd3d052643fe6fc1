//! What a partition takes of memory, and which of its blocks are cached.

use std::ops::Range;

use crate::model::ids::Offset;
use crate::partition::log::resident::ResidentBlocks;
use crate::partition::{Block, Partition};

impl Partition {
    /// What the partition takes of the memory budget. Blocks that can be read back from disk are
    /// not counted.
    pub fn memory_bytes(&self) -> usize {
        let extras = self.extras.get().map_or(0, |extras| {
            extras.duplicates.memory_bytes()
                + extras.moved.memory_bytes()
                + extras.positions.memory_bytes()
                + extras.prepared_writes.usage().memory
                + extras.open_transactions.memory_bytes()
                + extras.transactions.memory_bytes()
        });
        self.log.memory_bytes() + self.groups.memory_bytes() + extras
    }

    /// The part of [`Self::memory_bytes`] that indexes messages which a search for others skipped.
    pub fn passed_over_bytes(&self) -> usize {
        self.groups.passed_over_bytes()
    }

    /// Frees the spare capacity that a busy period left behind.
    pub fn shrink(&mut self) {
        self.groups.shrink();
        self.log.shrink();
        self.expiry.shrink();
        if !self.extras.moved.is_empty() && self.log.retained().is_empty() {
            self.extras.moved.prune(self.log.retained());
        }
        self.recorder.shrink();
    }

    /// The blocks that are in memory.
    pub fn blocks(&self) -> &ResidentBlocks {
        self.log.blocks()
    }

    /// Caches blocks that were read back from disk.
    pub fn load(&mut self, blocks: Vec<Block>) {
        blocks.into_iter().for_each(|block| self.log.load(block));
    }

    /// Notes that segments hold every retained message below `until`.
    pub fn mark_stored(&mut self, until: Offset) {
        self.log.mark_stored(until);
    }

    /// Frees the cached blocks in `range`.
    pub fn forget(&mut self, range: Range<Offset>) {
        self.log.forget(range);
    }

    /// Pages by [`Paging::TINY`](crate::partition::paging::Paging::TINY) from now on.
    #[cfg(test)]
    pub fn use_tiny_extents(&mut self) {
        self.settings.has_tiny_extents = true;
    }

    /// Checks every component's invariants, going through every message.
    ///
    /// The simulator and the model tests call this between commands. A real broker does not: state
    /// that it reads from a damaged file may break them, and must not cause a panic.
    #[cfg(test)]
    pub fn assert_invariants(&self) {
        self.log.assert_invariants();
        self.groups.assert_invariants(&self.log);
        self.extras.positions.assert_invariants();
        self.extras.prepared_writes.assert_invariants();
        self.extras.open_transactions.assert_invariants();
        self.extras.transactions.assert_invariants();
    }
}
