//! The part of a partition's log that is in memory: the [`HotTail`], and the [`BlockCache`] of what
//! is also on disk. This finds a message in either, and frees blocks as their messages are removed.
//!
//! Invariants: the cache has the blocks below `stored_until`, which a segment has too. The tail has
//! those at or above it, and is their only copy outside the journal.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use super::block::Block;
use super::cache::BlockCache;
use super::tail::HotTail;
use crate::model::ids::Offset;
use crate::partition::Stall;
use crate::partition::collections::lazy::Blank;
use crate::partition::collections::offset_set::OffsetSet;

#[derive(Default)]
pub struct ResidentBlocks {
    tail: HotTail,
    cache: BlockCache,
    stored_until: Offset,
    /// The block last looked at. Nearly every look-up is for it again.
    recent: Option<Rc<Block>>,
    /// Blocks that have lost some of their messages, but not all.
    partially_acked: BTreeSet<Offset>,
}

impl Blank for ResidentBlocks {
    const BLANK: &'static Self = &Self {
        tail: HotTail::EMPTY,
        cache: BlockCache::EMPTY,
        stored_until: Offset::ZERO,
        recent: None,
        partially_acked: BTreeSet::new(),
    };
}

impl ResidentBlocks {
    /// Segments hold every retained message below this.
    pub fn stored_until(&self) -> Offset {
        self.stored_until
    }

    /// Memory that only a checkpoint can free.
    pub fn tail_bytes(&self) -> usize {
        self.tail.memory_bytes()
    }

    /// Memory that [`Self::forget`] can free.
    pub fn cached_bytes(&self) -> usize {
        self.cache.memory_bytes()
    }

    /// Where reading last was.
    pub fn last_read(&self) -> Option<Offset> {
        self.recent.as_ref().map(|block| block.first)
    }

    pub fn find(&self, offset: Offset) -> Option<&Rc<Block>> {
        self.tail.find(offset).or_else(|| self.cache.find(offset))
    }

    /// Whether `offset` is in the block last looked at, and so cheap to get.
    #[inline]
    pub fn is_at(&self, offset: Offset) -> bool {
        self.recent
            .as_ref()
            .is_some_and(|block| block.range().contains(&offset))
    }

    #[inline]
    pub fn block(&mut self, offset: Offset) -> Result<&Block, Stall> {
        if !self.is_at(offset) {
            self.recent = self.find(offset).cloned();
        }
        self.recent.as_deref().ok_or(Stall::OnDisk(offset))
    }

    /// Whether a block that starts at `first` would be the newest of the tail.
    #[inline]
    pub fn can_append_at(&self, first: Offset) -> bool {
        first >= self.stored_until && first >= self.tail.end()
    }

    /// Adds the newest block. Only a damaged checkpoint can have put later offsets here before it,
    /// and then it goes to the cache, which takes blocks in any order.
    #[inline]
    pub fn append(&mut self, block: Rc<Block>) {
        if self.can_append_at(block.first) {
            self.tail.push(block);
        } else {
            self.cache.insert(block);
        }
    }

    /// Caches a block read back from a segment, as far as it is retained and not already here.
    pub fn load(&mut self, block: Block, retained: &OffsetSet) {
        let range = block.range();
        if self.cache.overlaps(range.clone()) || self.tail.find(range.start).is_some() {
            for run in retained.runs_in(range) {
                if self.find(run.start).is_none() {
                    self.cache.insert(Rc::new(block.copy_range(run)));
                }
            }
        } else if retained.count_in(range) > 0 {
            self.cache.insert(Rc::new(block));
        }
    }

    /// Takes out the block that starts at `first`, and puts `parts` of it in its place.
    fn replace(&mut self, first: Offset, parts: Vec<Rc<Block>>) {
        self.recent.take_if(|recent| recent.first == first);
        self.partially_acked.remove(&first);
        if self.tail.find(first).is_some() {
            self.tail.replace(first, parts);
        } else {
            self.cache.replace(first, parts);
        }
    }

    /// Frees the blocks of `offsets` that hold no retained message any more.
    pub fn release(&mut self, offsets: impl Iterator<Item = Offset>, retained: &OffsetSet) {
        let mut checked = Offset::ZERO..Offset::ZERO;
        for offset in offsets {
            if checked.contains(&offset) {
                continue;
            }
            let Some(block) = self.find(offset) else {
                continue;
            };
            checked = block.range();
            if retained.count_in(checked.clone()) == 0 {
                self.replace(checked.start, Vec::new());
            } else {
                self.partially_acked.insert(checked.start);
            }
        }
    }

    /// Frees every block that holds no retained message any more.
    pub fn release_all(&mut self, retained: &OffsetSet) {
        let blocks = self.cache.iter().chain(self.tail.iter());
        let firsts = Vec::from_iter(blocks.map(|block| block.first));
        self.release(firsts.into_iter(), retained);
    }

    /// The same for the blocks that overlap `range`.
    pub fn release_range(&mut self, range: Range<Offset>, retained: &OffsetSet) {
        let cached = self.cache.firsts_in(range.clone());
        let in_tail = self.tail.firsts_in(range.clone());
        let firsts = Vec::from_iter([range.start].into_iter().chain(cached).chain(in_tail));
        self.release(firsts.into_iter(), retained);
    }

    pub fn has_partially_acked(&self) -> bool {
        !self.partially_acked.is_empty()
    }

    /// Copies the remaining messages out of mostly settled blocks, so that one stuck message does
    /// not keep its whole block in memory.
    pub fn repack(&mut self, retained: &OffsetSet) {
        for first in std::mem::take(&mut self.partially_acked) {
            if let Some(block) = self.find(first)
                && retained.count_in(block.range()) * 4 <= block.len()
            {
                let runs = retained.runs_in(block.range());
                let parts = runs.map(|run| Rc::new(block.copy_range(run))).collect();
                self.replace(block.first, parts);
            }
        }
    }

    /// The retained messages that no segment holds yet.
    pub fn unstored(&self, retained: &OffsetSet) -> Vec<Rc<Block>> {
        let mut unstored = Vec::new();
        for block in self.tail.iter() {
            let runs = retained.runs_in(block.range());
            unstored.extend(runs.map(|run| block.part(run)));
        }
        unstored
    }

    /// Notes that segments now hold everything below `until`, which is a block boundary. Those
    /// blocks pass from the tail to the cache.
    pub fn mark_stored(&mut self, until: Offset) {
        self.stored_until = self.stored_until.max(until);
        while let Some(block) = self.tail.pop_below(until) {
            self.cache.insert(block);
        }
    }

    /// Drops the cached blocks that start in `range`.
    pub fn forget(&mut self, range: Range<Offset>) {
        let range = range.start..range.end.min(self.stored_until);
        while let Some(first) = { self.cache.firsts_in(range.clone()).next() } {
            self.replace(first, Vec::new());
        }
    }

    /// Frees spare capacity. Returns whether that leaves it blank.
    pub fn shrink(&mut self) -> bool {
        self.tail.shrink();
        self.cache.shrink();
        if self.partially_acked.is_empty() {
            // An emptied tree keeps its root node.
            self.partially_acked = BTreeSet::new();
        }
        self.tail.is_empty() && self.cache.is_empty() && self.stored_until == Offset::ZERO
    }

    #[cfg(test)]
    pub fn assert_invariants(&self) {
        self.tail.assert_invariants();
        self.cache.assert_invariants();
        let is_stored = |block: &Rc<Block>| block.first < self.stored_until;
        assert!(
            !self.tail.iter().any(is_stored),
            "the tail has a stored block"
        );
        assert!(
            self.cache.iter().all(is_stored),
            "a cached block is not stored"
        );
    }
}
