//! The summary of one extent: a short range of offsets that has paged messages.
//!
//! Invariant: unless the extent is *mixed*, it names the lane of each of its paged messages.

use std::ops::Range;

use smallvec::SmallVec;

use super::due_times::DueTimes;
use super::resident::ResidentBlocks;
use crate::model::clock::Aging;
use crate::model::codec::{Codec, Decoded, Reader};
use crate::model::ids::Offset;
use crate::model::time::Time;
use crate::partition::collections::offset_set::OffsetSet;
use crate::partition::lane::Lane;
use crate::partition::paging::Paging;
use crate::partition::{Stall, Turn};

/// What an extent takes apart from its lists, with its entries in the index's maps.
const BASE_BYTES: usize = 352;

pub struct Extent {
    pub range: Range<Offset>,
    /// Empty if it is mixed: it has too many lanes to name.
    lanes: SmallVec<[Lane; 2]>,
    /// `None` once no message in it waits for its time.
    pub due_times: Option<DueTimes>,

    // The fields from here on are not durable.
    /// The size of all that has been appended since its first message.
    bytes: u64,
    /// How many paged messages have been added.
    messages: usize,
    /// The number of the last release that made some of its messages due.
    pub last_release: u64,
}

impl Extent {
    pub fn new(first: Offset, lane: Lane) -> Self {
        Self {
            range: first..first,
            lanes: SmallVec::from_slice(&[lane]),
            due_times: None,
            bytes: 0,
            messages: 0,
            last_release: 0,
        }
    }

    /// `None` if it is mixed.
    pub fn lanes(&self) -> Option<&[Lane]> {
        (!self.lanes.is_empty()).then_some(&self.lanes)
    }

    /// It takes a few messages however far apart they are, so that rare ones share its cost.
    pub fn can_grow_to(&self, offset: Offset, paging: &Paging) -> bool {
        let is_short = offset - self.range.start < paging.extent_offsets;
        self.messages < paging.min_entries || (is_short && self.bytes < paging.extent_bytes)
    }

    pub fn count_bytes(&mut self, bytes: u64) {
        self.bytes = self.bytes.saturating_add(bytes);
    }

    pub fn add(&mut self, offset: Offset, lane: Lane, paging: &Paging) {
        self.range.end = offset.next();
        self.messages += 1;
        if self.lanes.is_empty() || self.lanes.contains(&lane) {
            return;
        }
        if self.lanes.len() < paging.extent_lanes {
            self.lanes.push(lane);
        } else {
            self.lanes = SmallVec::new();
        }
    }

    pub fn next_due(&self) -> Time {
        self.due_times.as_ref().map_or(Time::NEVER, DueTimes::next)
    }

    pub fn due_time_capacity(&self) -> usize {
        self.due_times.as_ref().map_or(0, DueTimes::capacity)
    }

    pub fn memory_bytes(&self) -> usize {
        BASE_BYTES
            + self.lanes.capacity() * size_of::<Lane>()
            + self.due_time_capacity() * size_of::<(Time, Offset)>()
    }

    /// Takes messages that have come due out of `waiting`. Returns whether it has listed the due
    /// times anew, which it does only when the list has run out.
    pub fn release_due(
        &mut self,
        waiting: &mut OffsetSet,
        blocks: &mut ResidentBlocks,
        aging: &Aging,
        turn: &mut Turn,
    ) -> Result<bool, Stall> {
        let Some(times) = &mut self.due_times else {
            return Ok(false);
        };
        if times.are_all_due(aging, turn.now) || waiting.count_in(self.range.clone()) == 0 {
            waiting.remove_range(self.range.clone());
            self.due_times = None;
            return Ok(false);
        }
        while times.first_listed() <= turn.now {
            turn.spend()?;
            waiting.remove(times.pop_listed().expect("it has a first"));
        }
        if times.next() > turn.now {
            return Ok(false);
        }
        while let Some(offset) = waiting.next_from(times.scan_position(self.range.start))
            && offset < self.range.end
        {
            turn.spend()?;
            let block = blocks.block(offset)?;
            let attributes = block.packed(offset).attributes().unwrap_or_default();
            match attributes.due(aging.backdate(block.stored_at)) {
                due if due <= turn.now => _ = waiting.remove(offset),
                due => times.list(offset, due),
            }
            times.advance_scan(offset.next());
        }
        times.finish_scan();
        Ok(true)
    }

    pub fn save(&self, aging: &Aging, out: &mut Vec<u8>) {
        self.range.put(out);
        (self.lanes.len() as u64).put(out);
        self.lanes.iter().for_each(|lane| lane.put(out));
        let due_times = self.due_times.as_ref();
        let due_times = due_times.filter(|times| times.next() != Time::NEVER);
        due_times.is_some().put(out);
        if let Some(times) = due_times {
            times.save(aging, out);
        }
    }

    /// A restored extent does not grow.
    pub fn restore(input: &mut Reader<'_>, aging: &Aging) -> Decoded<Self> {
        let range = input.get()?;
        let lanes: Vec<Lane> = input.get()?;
        let has_due_times: bool = input.get()?;
        let due_times = has_due_times.then(|| DueTimes::restore(input, aging));
        Ok(Self {
            range,
            lanes: SmallVec::from_slice(&lanes),
            due_times: due_times.transpose()?,
            bytes: u64::MAX,
            messages: usize::MAX,
            last_release: 0,
        })
    }
}
