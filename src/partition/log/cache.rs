//! The blocks of a partition that are in memory and also in a segment, and so may be dropped at any
//! time. The shard decides when.
//!
//! Readers can be anywhere in the log, so blocks come and go in any order.
//!
//! Invariants: no two blocks overlap, and `memory_bytes` is the sum over the blocks.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::block::Block;
use crate::model::ids::Offset;

#[derive(Default)]
pub struct BlockCache {
    by_first: BTreeMap<Offset, Rc<Block>>,
    memory_bytes: usize,
}

impl BlockCache {
    pub const EMPTY: Self = Self {
        by_first: BTreeMap::new(),
        memory_bytes: 0,
    };

    pub fn is_empty(&self) -> bool {
        self.by_first.is_empty()
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rc<Block>> {
        self.by_first.values()
    }

    pub fn find(&self, offset: Offset) -> Option<&Rc<Block>> {
        let (_, block) = self.by_first.range(..=offset).next_back()?;
        (offset < block.range().end).then_some(block)
    }

    pub fn overlaps(&self, range: Range<Offset>) -> bool {
        let last = self.by_first.range(..range.end).next_back();
        last.is_some_and(|(_, block)| block.range().end > range.start)
    }

    /// The first offsets of the blocks that start in `range`.
    pub fn firsts_in(&self, range: Range<Offset>) -> impl Iterator<Item = Offset> {
        let firsts = self.by_first.range(range.start..).map(|(first, _)| *first);
        firsts.take_while(move |first| *first < range.end)
    }

    pub fn insert(&mut self, block: Rc<Block>) {
        self.memory_bytes += block.memory_bytes();
        if let Some(replaced) = self.by_first.insert(block.first, block) {
            self.memory_bytes -= replaced.memory_bytes();
        }
    }

    /// Takes out the block that starts at `first`, and puts `parts` of it in its place.
    pub fn replace(&mut self, first: Offset, parts: Vec<Rc<Block>>) {
        if let Some(block) = self.by_first.remove(&first) {
            self.memory_bytes -= block.memory_bytes();
            parts.into_iter().for_each(|part| self.insert(part));
        }
    }

    pub fn shrink(&mut self) {
        // An emptied tree keeps its root node.
        if self.is_empty() {
            *self = Self::EMPTY;
        }
    }

    #[cfg(test)]
    pub fn assert_invariants(&self) {
        let mut end = Offset::ZERO;
        for block in self.iter() {
            assert!(block.first >= end, "cached blocks overlap at {end:?}");
            end = block.range().end;
        }
        let memory_bytes: usize = self.iter().map(|block| block.memory_bytes()).sum();
        assert_eq!(self.memory_bytes, memory_bytes, "the cache's size is wrong");
    }
}
