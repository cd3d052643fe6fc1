//! What a shard measures as it works, and reports when it is asked.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use super::latency::{ByLatency, Distribution, Latencies, Latency, Tier};
use crate::runtime::BusyTime;

#[derive(Default)]
pub struct Meter {
    latencies: RefCell<Latencies>,
    /// The event loop's own work. Its spinning is left out, which the executor could not do.
    busy_time: Cell<BusyTime>,
    /// The sum over the shard's partitions.
    memory_bytes: Cell<usize>,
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

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes.get()
    }
}
