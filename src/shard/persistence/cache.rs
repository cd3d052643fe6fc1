//! Bounds the memory that a shard's durable messages take.
//!
//! The blocks themselves lie in their partitions. This counts them, and evicts those that segments
//! also have, first in, first out. Blocks that only the journal has (the *tail*) cannot be evicted
//! before a checkpoint. Those that will soon be acked may use the room that the cache leaves free,
//! which saves writing them a second time.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;

use crate::model::ids::{Offset, PartitionId};
use crate::shard::{Shard, accounting};

const MAX_RANGES: usize = 4096;

/// The size of the durable messages that are in memory.
#[derive(Clone, Copy, Default)]
pub struct Resident {
    pub tail_bytes: usize,
    /// The part of the tails that is in partitions with no backlog, and so will soon be acked.
    pub in_transit_bytes: usize,
    pub cached_bytes: usize,
}

pub struct CacheLimiter {
    /// It applies to the tails, and again to the cached blocks.
    limit_bytes: usize,
    /// The sum over the shard's partitions.
    resident: Cell<Resident>,
    /// What can be evicted, oldest first.
    ranges: RefCell<VecDeque<(PartitionId, Range<Offset>)>>,
}

impl CacheLimiter {
    pub fn new(limit_bytes: usize) -> Self {
        Self {
            limit_bytes,
            resident: Cell::default(),
            ranges: RefCell::default(),
        }
    }

    pub fn resident(&self) -> Resident {
        self.resident.get()
    }

    pub fn cached_bytes(&self) -> usize {
        self.resident.get().cached_bytes
    }

    /// If so, a checkpoint is needed.
    pub fn are_tails_too_large(&self) -> bool {
        self.counted_tail_bytes() > self.limit_bytes
    }

    /// If so, a standby must stop until there has been one.
    pub fn are_tails_far_too_large(&self) -> bool {
        self.counted_tail_bytes() > 2 * self.limit_bytes
    }

    /// The tails, less what they have borrowed from the cache.
    fn counted_tail_bytes(&self) -> usize {
        let resident = self.resident.get();
        let free_bytes = self.limit_bytes.saturating_sub(resident.cached_bytes);
        resident.tail_bytes - resident.in_transit_bytes.min(free_bytes)
    }

    pub fn replace_resident(&self, old: Resident, new: Resident) {
        self.resident.update(|total| Resident {
            tail_bytes: total.tail_bytes + new.tail_bytes - old.tail_bytes,
            in_transit_bytes: total.in_transit_bytes + new.in_transit_bytes - old.in_transit_bytes,
            cached_bytes: total.cached_bytes + new.cached_bytes - old.cached_bytes,
        });
    }

    /// Notes that a partition holds these messages, and that its segments have them too.
    pub fn add(&self, partition: PartitionId, range: Range<Offset>) {
        self.ranges.borrow_mut().push_back((partition, range));
    }

    /// Evicts until the cache is within its limits.
    pub fn evict(&self, shard: &Shard) {
        let mut ranges = self.ranges.borrow_mut();
        while (self.cached_bytes() > self.limit_bytes || ranges.len() > MAX_RANGES)
            && let Some((id, range)) = ranges.pop_front()
        {
            shard.partitions.with(id, |runtime| {
                runtime.partition.forget(range);
                accounting::update(shard, runtime);
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn needs_checkpoint(tail_bytes: usize, in_transit_bytes: usize, cached_bytes: usize) -> bool {
        let limiter = CacheLimiter::new(100);
        let resident = Resident {
            tail_bytes,
            in_transit_bytes,
            cached_bytes,
        };
        limiter.replace_resident(Resident::default(), resident);
        limiter.are_tails_too_large()
    }

    #[test]
    fn only_messages_in_transit_use_the_room_that_the_cache_leaves() {
        assert!(!needs_checkpoint(200, 200, 0));
        assert!(needs_checkpoint(201, 201, 0));
        assert!(needs_checkpoint(150, 150, 51));
        assert!(needs_checkpoint(101, 0, 0));
    }
}
