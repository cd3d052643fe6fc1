//! The hot tail of a partition's log: a ring buffer of the blocks that no segment holds yet.
//!
//! Blocks enter at the back as they are appended. They leave at the front when their messages are
//! settled in order, or when a checkpoint has written them to a segment. A block that is settled
//! out of order leaves an empty slot, so that nothing has to be shifted. Empty slots are cleared
//! out together once they are the majority.
//!
//! Invariants:
//!
//! - The blocks are in offset order, and no two overlap.
//! - The first and the last slot are not empty, and at most half of all slots are.
//! - `memory_bytes` is the sum over the blocks.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use smallvec::SmallVec;

use super::block::Block;
use crate::model::ids::Offset;

/// A buffer of up to this many slots keeps its capacity for as long as the partition is busy.
const KEPT_CAPACITY: usize = 256;

#[derive(Default)]
pub struct HotTail {
    slots: VecDeque<TailSlot>,
    empty_slots: usize,
    memory_bytes: usize,
}

/// The place of one appended block.
struct TailSlot {
    first: Offset,
    /// The block itself, or the parts that have replaced it, in offset order.
    blocks: SmallVec<[Rc<Block>; 1]>,
}

impl TailSlot {
    /// The index of the last block that starts at or before `offset`.
    #[inline]
    fn index_of(&self, offset: Offset) -> Option<usize> {
        self.blocks
            .partition_point(|block| block.first <= offset)
            .checked_sub(1)
    }
}

impl HotTail {
    pub const EMPTY: Self = Self {
        slots: VecDeque::new(),
        empty_slots: 0,
        memory_bytes: 0,
    };

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    /// One past the newest message that is here.
    pub fn end(&self) -> Offset {
        let last = self.slots.back().and_then(|slot| slot.blocks.last());
        last.map_or(Offset::ZERO, |block| block.range().end)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rc<Block>> {
        self.slots.iter().flat_map(|slot| &slot.blocks)
    }

    /// The first offsets of the blocks that start in `range`.
    pub fn firsts_in(&self, range: Range<Offset>) -> impl Iterator<Item = Offset> {
        let slots = self.slots.range(self.index_of(range.start).unwrap_or(0)..);
        let firsts = slots.flat_map(|slot| &slot.blocks).map(|block| block.first);
        firsts
            .skip_while(move |first| *first < range.start)
            .take_while(move |first| *first < range.end)
    }

    /// The index of the last slot that starts at or before `offset`.
    #[inline]
    fn index_of(&self, offset: Offset) -> Option<usize> {
        // Consumers nearly always work at the front.
        match self.slots.get(1) {
            Some(second) if second.first <= offset => {
                Some(self.slots.partition_point(|slot| slot.first <= offset) - 1)
            }
            _ => (self.slots.front()?.first <= offset).then_some(0),
        }
    }

    #[inline]
    pub fn find(&self, offset: Offset) -> Option<&Rc<Block>> {
        let slot = &self.slots[self.index_of(offset)?];
        let block = &slot.blocks[slot.index_of(offset)?];
        (offset < block.range().end).then_some(block)
    }

    /// Adds a block that starts at or after [`Self::end`].
    #[inline]
    pub fn push(&mut self, block: Rc<Block>) {
        debug_assert!(block.first >= self.end(), "blocks are pushed in order");
        self.memory_bytes += block.memory_bytes();
        self.slots.push_back(TailSlot {
            first: block.first,
            blocks: SmallVec::from_buf([block]),
        });
    }

    /// Takes out the block that starts at `first`, and puts `parts` of it in its place.
    pub fn replace(&mut self, first: Offset, parts: Vec<Rc<Block>>) {
        let Some(slot) = self.index_of(first).map(|index| &mut self.slots[index]) else {
            return;
        };
        let starts_at_first = |index: &usize| slot.blocks[*index].first == first;
        let Some(index) = slot.index_of(first).filter(starts_at_first) else {
            return;
        };
        self.memory_bytes -= slot.blocks.remove(index).memory_bytes();
        if !parts.is_empty() {
            self.memory_bytes += parts.iter().map(|part| part.memory_bytes()).sum::<usize>();
            slot.blocks.insert_many(index, parts);
        } else if slot.blocks.is_empty() {
            self.empty_slots += 1;
            self.drop_empty_slots();
        }
    }

    /// Takes out the oldest block, if it starts below `until`.
    pub fn pop_below(&mut self, until: Offset) -> Option<Rc<Block>> {
        let oldest = self.iter().next().filter(|block| block.first < until)?;
        let oldest = oldest.clone();
        self.replace(oldest.first, Vec::new());
        Some(oldest)
    }

    fn drop_empty_slots(&mut self) {
        let is_empty = |slot: &mut TailSlot| slot.blocks.is_empty();
        while self.slots.pop_front_if(is_empty).is_some()
            || self.slots.pop_back_if(is_empty).is_some()
        {
            self.empty_slots -= 1;
        }
        if self.empty_slots * 2 > self.slots.len() {
            self.slots.retain(|slot| !slot.blocks.is_empty());
            self.empty_slots = 0;
        }
        if self.slots.capacity() > KEPT_CAPACITY.max(self.slots.len() * 4) {
            self.slots.shrink_to(self.slots.len() * 2);
        }
    }

    /// Frees the spare capacity.
    pub fn shrink(&mut self) {
        // Shrinking a buffer that is mostly in use would only make the next push copy it again.
        if self.slots.len() * 2 < self.slots.capacity() {
            self.slots.shrink_to_fit();
        }
    }

    #[cfg(test)]
    pub fn assert_invariants(&self) {
        let mut end = Offset::ZERO;
        for slot in &self.slots {
            assert!(slot.first >= end, "slots overlap at {end:?}");
            end = slot.first;
            for block in &slot.blocks {
                assert!(block.first >= end, "blocks overlap at {end:?}");
                end = block.range().end;
            }
        }
        let is_empty = |slot: &TailSlot| slot.blocks.is_empty();
        let empty_slots = self.slots.iter().filter(|slot| is_empty(slot)).count();
        assert_eq!(self.empty_slots, empty_slots);
        assert!(empty_slots * 2 <= self.slots.len());
        assert!(!self.slots.front().is_some_and(is_empty));
        assert!(!self.slots.back().is_some_and(is_empty));
        let memory_bytes: usize = self.iter().map(|block| block.memory_bytes()).sum();
        assert_eq!(self.memory_bytes, memory_bytes, "the tail's size is wrong");
    }
}
