//! The part of a partition's log that is in memory: its hot tail, and whatever has been read back
//! from disk.
//!
//! Blocks below `stored_until` are also in a segment and may be let go. Those above are the only
//! copy outside the journal. No two blocks overlap.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use super::block::Block;
use crate::model::ids::Offset;
use crate::partition::Stall;
use crate::partition::collections::lazy::Blank;
use crate::partition::collections::offset_set::OffsetSet;

#[derive(Default)]
pub struct Ring {
    blocks: BTreeMap<Offset, Rc<Block>>,
    /// The block last looked at. Nearly every look-up is for it again.
    recent: Option<Rc<Block>>,
    /// Blocks that have lost some of their messages, but not all.
    partially_acked: BTreeSet<Offset>,
    stored_until: Offset,
    tail_bytes: usize,
    cached_bytes: usize,
}

impl Ring {
    pub fn stored_until(&self) -> Offset {
        self.stored_until
    }

    /// Memory that only a checkpoint can free.
    pub fn tail_bytes(&self) -> usize {
        self.tail_bytes
    }

    /// Memory that [`Self::forget`] can free.
    pub fn cached_bytes(&self) -> usize {
        self.cached_bytes
    }

    /// Where reading last was.
    pub fn last_read(&self) -> Option<Offset> {
        self.recent.as_ref().map(|block| block.first)
    }

    pub fn find(&self, offset: Offset) -> Option<&Rc<Block>> {
        self.blocks
            .range(..=offset)
            .next_back()
            .map(|(_, block)| block)
            .filter(|block| offset < block.range().end)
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
        self.recent.as_deref().ok_or(Stall::Absent(offset))
    }

    fn account(&mut self, block: &Block) -> &mut usize {
        if block.first < self.stored_until {
            &mut self.cached_bytes
        } else {
            &mut self.tail_bytes
        }
    }

    pub fn insert(&mut self, block: Rc<Block>) {
        *self.account(&block) += block.memory_bytes();
        self.blocks.insert(block.first, block);
    }

    fn remove(&mut self, first: Offset) -> Option<Rc<Block>> {
        let block = self.blocks.remove(&first)?;
        *self.account(&block) -= block.memory_bytes();
        self.recent.take_if(|recent| recent.first == first);
        self.partially_acked.remove(&first);
        Some(block)
    }

    /// Takes in a block read back from disk, as far as it is still wanted and not already here.
    pub fn load(&mut self, block: Block, retained: &OffsetSet) {
        let range = block.range();
        let overlaps = self
            .blocks
            .range(..range.end)
            .next_back()
            .is_some_and(|(_, last)| last.range().end > range.start);
        if overlaps {
            for run in retained.runs_in(range) {
                if self.find(run.start).is_none() {
                    self.insert(Rc::new(block.excerpt(run)));
                }
            }
        } else if retained.count_in(range) > 0 {
            self.insert(Rc::new(block));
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
                self.remove(checked.start);
            } else {
                self.partially_acked.insert(checked.start);
            }
        }
    }

    pub fn release_all(&mut self, retained: &OffsetSet) {
        let firsts: Vec<Offset> = self.blocks.keys().copied().collect();
        self.release(firsts.into_iter(), retained);
    }

    pub fn has_partially_acked(&self) -> bool {
        !self.partially_acked.is_empty()
    }

    /// Copies stragglers out of mostly settled blocks, so that one stuck message does not pin its
    /// neighbours.
    pub fn repack(&mut self, retained: &OffsetSet) {
        for first in std::mem::take(&mut self.partially_acked) {
            let is_sparse = |block: &Rc<Block>| retained.count_in(block.range()) * 4 <= block.len();
            if self.blocks.get(&first).is_some_and(is_sparse)
                && let Some(block) = self.remove(first)
            {
                retained
                    .runs_in(block.range())
                    .for_each(|run| self.insert(Rc::new(block.excerpt(run))));
            }
        }
    }

    /// The retained messages that no segment holds yet.
    pub fn tail(&self, retained: &OffsetSet) -> Vec<Rc<Block>> {
        let mut tail = Vec::new();
        for (_, block) in self.blocks.range(self.stored_until..) {
            let whole_or_part = |run| {
                if run == block.range() {
                    block.clone()
                } else {
                    Rc::new(block.excerpt(run))
                }
            };
            tail.extend(retained.runs_in(block.range()).map(whole_or_part));
        }
        tail
    }

    /// Notes that segments now hold everything below `until`, which is a block boundary.
    pub fn mark_stored(&mut self, until: Offset) {
        let bytes: usize = self
            .blocks
            .range(self.stored_until..until)
            .map(|(_, block)| block.memory_bytes())
            .sum();
        self.tail_bytes -= bytes;
        self.cached_bytes += bytes;
        self.stored_until = until;
    }

    /// Lets go of the blocks that start in `range` and can be read back.
    pub fn forget(&mut self, range: Range<Offset>) {
        let end = range.end.min(self.stored_until).max(range.start);
        while let Some((&first, _)) = self.blocks.range(range.start..end).next() {
            self.remove(first);
        }
    }

    /// Returns whether that leaves it blank.
    pub fn shrink(&mut self) -> bool {
        // An emptied tree keeps its root node.
        if self.blocks.is_empty() {
            *self = Self {
                stored_until: self.stored_until,
                ..Self::default()
            };
        }
        self.blocks.is_empty() && self.stored_until == Offset::ZERO
    }
}

impl Blank for Ring {
    const BLANK: &'static Self = &Self {
        blocks: BTreeMap::new(),
        recent: None,
        partially_acked: BTreeSet::new(),
        stored_until: Offset::ZERO,
        tail_bytes: 0,
        cached_bytes: 0,
    };
}
