//! What a shard measures as it works, and reports when it is asked.

use std::time::Duration;

use super::Shard;
use super::latency::{ByLatency, Distribution, Latency};
use super::runtime::PartitionRuntime;
use crate::model::ids::PartitionId;
use crate::model::stats::ShardStats;
use crate::model::time::Time;
use crate::partition::Partition;

impl Shard {
    pub(super) fn record(
        &self,
        runtime: &PartitionRuntime,
        latency: Latency,
        span: Duration,
        count: u64,
    ) {
        self.latencies
            .borrow_mut()
            .record(runtime.tier, latency, span, count);
    }

    /// To be called after each group's turn, so that one group's wait does not stand for another's.
    pub(super) fn record_leases(&self, runtime: &mut PartitionRuntime) {
        if let Some((wait, messages)) = runtime.partition.take_lease_wait() {
            self.record(runtime, Latency::Lease, wait, messages);
        }
    }

    pub fn stats(&self) -> ShardStats {
        let load = self.busy_time.get() + self.host.busy_time();
        ShardStats {
            shard: self.index as u32,
            core: self.shared.tunings[self.index].core as u32,
            partitions: self.runtimes.borrow().len() as u64,
            busy_us: load.busy.as_micros() as u64,
            stalls: load.stalls,
            memory_bytes: (self.memory_bytes.get() + self.cached_bytes()) as u64,
        }
    }

    /// By the place of their tier.
    pub fn latencies(&self) -> Vec<ByLatency<Distribution>> {
        self.latencies.borrow().distributions()
    }

    /// Reads a partition without a poll, so `read` must log nothing. `None` if it has been deleted.
    pub fn look_at<T>(
        &self,
        id: PartitionId,
        read: impl FnOnce(&mut Partition, Time) -> T,
    ) -> Option<T> {
        self.runtimes
            .borrow_mut()
            .get_mut(&id)
            .map(|runtime| read(&mut runtime.partition, self.shared.now()))
    }

    /// What it holds of messages read back from disk, for which the budget has room set aside.
    pub fn cached_bytes(&self) -> usize {
        self.store()
            .map_or(0, |store| store.resident.get().cached_bytes)
    }
}
