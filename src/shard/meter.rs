//! What a shard measures as it works, and reports when it is asked.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use super::latency::{ByLatency, Distribution, Latencies, Latency, Tier};
use crate::model::time::Time;
use crate::runtime::BusyTime;

/// The least time between two warnings that an index is short of memory.
const SHORTAGE_WARNING_GAP_MS: u64 = 60_000;

#[derive(Default)]
pub struct Meter {
    latencies: RefCell<Latencies>,
    /// The event loop's own work. Its spinning is left out, which the executor could not do.
    busy_time: Cell<BusyTime>,
    /// The sum over the shard's partitions.
    memory_bytes: Cell<usize>,
    index_shortages: Cell<u64>,
    next_shortage_warning: Cell<Time>,
}

impl Meter {
    pub fn record(&self, tier: Tier, latency: Latency, span: Duration, count: u64) {
        self.latencies
            .borrow_mut()
            .record(tier, latency, span, count);
    }

    pub fn latencies(&self) -> Vec<ByLatency<Distribution>> {
        self.latencies.borrow().distributions()
    }

    pub fn add_step(&self, span: Duration) {
        self.busy_time.update(|time| time + BusyTime::of_step(span));
    }

    pub fn busy_time(&self) -> BusyTime {
        self.busy_time.get()
    }

    pub fn replace_memory(&self, old_bytes: usize, new_bytes: usize) {
        self.memory_bytes
            .update(|bytes| bytes + new_bytes - old_bytes);
    }

    /// Counts a search that had no memory to go further. Returns whether a warning is due.
    pub fn count_index_shortage(&self, now: Time) -> bool {
        self.index_shortages.update(|count| count + 1);
        let is_due = now >= self.next_shortage_warning.get();
        if is_due {
            self.next_shortage_warning
                .set(now.plus_ms(SHORTAGE_WARNING_GAP_MS));
        }
        is_due
    }

    pub fn index_shortages(&self) -> u64 {
        self.index_shortages.get()
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes.get()
    }
}
