//! Rebuilds a shard's partitions from what the last generation left. It writes nothing.
//!
//! A partition with a segment that is missing or short is fenced off, and the start goes on.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::persistence::fence;
use super::runtime::{PartitionRuntime, PartitionSpec};
use super::{Shard, configure};
use crate::model::error::Result;
use crate::model::ids::Epoch;
use crate::model::limits::DEFAULT_NAMESPACE_ALIAS;
use crate::model::time::{ClockReading, Time};
use crate::partition::{Boot, Partition};
use crate::storage::{self, Dir, FileName, FreshIds, Generation, LogRecovery, SegmentFault};

/// What every shard needs to know at a start.
pub struct Recovery {
    pub boot: Boot,
    pub old: Generation,
    /// Whether a cluster's node wrote it.
    pub was_replicated: bool,
    pub detach: Option<Detach>,
    pub files: BTreeMap<FileName, u64>,
    /// Where offsets go on from, at the first start after a restore.
    pub fresh_ids: Option<FreshIds>,
    /// Where the transactions that format 1 stored in the namespace `/` belong now.
    pub slash_namespace: Arc<str>,
}

/// How a lone broker opens the files of a cluster's node, which then belong to that cluster no more.
pub struct Detach {
    pub last_epoch: Epoch,
    pub logs: Arc<dyn Fn() -> Box<dyn LogRecovery> + Send + Sync>,
}

/// What a shard's recovered partitions know of the time.
#[derive(Clone, Copy, Default)]
pub struct LoggedTimes {
    pub last_record: Time,
    /// The last change of the wall offset.
    pub last_step: ClockReading,
}

impl LoggedTimes {
    pub(super) fn including(self, partition: &Partition) -> Self {
        Self {
            last_record: self.last_record.max(partition.logged_at()),
            last_step: std::cmp::max_by_key(self.last_step, partition.clock(), |it| it.time),
        }
    }
}

impl Recovery {
    /// Gives `shard` the partitions in `specs`, with all that they had.
    pub async fn run(&self, shard: &Shard, specs: Vec<PartitionSpec>) -> Result<LoggedTimes> {
        let new_runtime = |spec| PartitionRuntime::new(spec, self.boot);
        let mut runtimes = Vec::from_iter(specs.iter().map(new_runtime));
        if let Some(dir) = shard.dir() {
            self.read_files(shard, dir, runtimes.iter_mut().map(|it| &mut **it))
                .await?;
        }
        let partitions = runtimes.iter().map(|runtime| &runtime.partition);
        let logged = partitions.fold(LoggedTimes::default(), LoggedTimes::including);
        // What this logs needs no journal, since the new generation's first checkpoint covers it.
        for (mut runtime, spec) in runtimes.into_iter().zip(specs) {
            match shard.replication() {
                None => runtime.partition.resume(),
                Some(replication) => {
                    if !self.was_replicated {
                        runtime.partition.count_unlogged_changes();
                    }
                    replication.note_logged(&runtime.partition);
                    runtime.standby_spec = Some(Box::new(spec.clone()));
                }
            }
            if let Some(fresh) = self.fresh_ids {
                runtime.partition.skip_past_unknown_end(fresh.offset());
            }
            runtime
                .partition
                .rename_namespace(DEFAULT_NAMESPACE_ALIAS, &self.slash_namespace);
            configure::apply(shard, &mut runtime, spec);
            if let Some(dir) = shard.dir() {
                self.check_segments(shard, dir, &mut runtime);
            }
            shard.partitions.insert(runtime);
        }
        Ok(logged)
    }

    /// It looks only at the listing of the directory, so a start reads no segment.
    fn check_segments(&self, shard: &Shard, dir: &Dir, runtime: &mut PartitionRuntime) {
        let id = runtime.partition.id();
        let faults = Vec::from_iter(runtime.segments.iter().filter_map(|segment| {
            let length = self.files.get(&segment.name(id)).copied();
            let error = segment.check_length(dir, id, length).err()?;
            Some(SegmentFault::of(segment, error))
        }));
        for fault in faults {
            fence::raise(shard, runtime, fault);
        }
    }

    async fn read_files(
        &self,
        shard: &Shard,
        dir: &Dir,
        runtimes: impl Iterator<Item = &mut PartitionRuntime>,
    ) -> Result<()> {
        // With as many shards as last time, every partition is where it was. A cluster places them
        // by stripe, though, and a lone broker does not.
        let is_unmoved = self.old.shards as usize == shard.shared.shard_count()
            && self.was_replicated == shard.replication().is_some();
        let old_shards =
            (0..self.old.shards).filter(|old| !is_unmoved || *old as usize == shard.index);
        let targets = runtimes.map(|runtime| (runtime.partition.id(), runtime.as_recovered()));
        let dir = dir.salted(self.old.salt);
        let mut targets = targets.collect();
        let replication = shard.replication().filter(|_| self.was_replicated);
        let detached = self.detach.as_ref().map(|it| (it.logs)());
        let logs = replication.map(|it| -> &dyn LogRecovery { &*it.logs });
        let logs = logs.or(detached.as_deref());
        storage::recover(&dir, self.old, &self.files, old_shards, &mut targets, logs).await
    }
}
