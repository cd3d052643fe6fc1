//! Tells the owners of shared limits what a partition holds now.
//!
//! The partition's runtime remembers what it last reported, and each report is the difference.

use super::Shard;
use super::ingress::admission::Usage;
use super::ingress::capacity::{Credit, Load};
use super::persistence::cache::Resident;
use super::persistence::postponement;
use super::runtime::PartitionRuntime;
use crate::model::packed::FRAMING_BYTES;
use crate::partition::Partition;

/// Updates the memory budget, the topic's capacity and share of the disk, and the block cache.
pub fn update(shard: &Shard, runtime: &mut PartitionRuntime) {
    let load = load_on_capacity(runtime);
    let partition = &runtime.partition;
    let usage = Usage {
        messages: Load::of(partition).messages,
        memory_bytes: partition.memory_bytes(),
        passed_over_bytes: partition.passed_over_bytes(),
        disk_bytes: disk_bytes(partition),
    };
    let old_usage = std::mem::replace(&mut runtime.usage, usage);
    shard
        .meter
        .replace_memory(old_usage.memory_bytes, usage.memory_bytes);
    let admission = runtime.handle.admission();
    admission.replace_usage(shard.index, old_usage, usage);
    admission.replace_load(std::mem::replace(&mut runtime.load, load), load);
    if let Some(store) = shard.store().filter(|_| partition.config().is_durable()) {
        let tail_bytes = partition.blocks().tail_bytes();
        let has_backlog = usage.disk_bytes > postponement::in_transit_limit_bytes(&store.sizes);
        let resident = Resident {
            tail_bytes,
            in_transit_bytes: if has_backlog { 0 } else { tail_bytes },
            cached_bytes: partition.blocks().cached_bytes(),
        };
        let old_resident = std::mem::replace(&mut runtime.resident, resident);
        store.cache.replace_resident(old_resident, resident);
    }
}

fn disk_bytes(partition: &Partition) -> u64 {
    if !partition.config().is_durable() {
        return 0;
    }
    let counts = partition.topic_counts();
    counts.bytes + counts.messages * FRAMING_BYTES as u64
}

/// What a partition takes of its topic's capacity. Prepared messages keep their room.
pub fn load_on_capacity(runtime: &PartitionRuntime) -> Load {
    let mut load = Load::of(&runtime.partition);
    let prepared = runtime.partition.prepared_usage();
    load.messages += prepared.messages;
    load.bytes += prepared.bytes;
    Credit::to_store(runtime.partition.config(), load).load()
}
