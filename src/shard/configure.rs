//! Gives a partition the catalog's settings and groups. This happens between polls.

use super::ingress::early_confirm;
use super::runtime::{PartitionRuntime, PartitionSpec};
use super::{Shard, accounting};
use crate::model::clock::Aging;
use crate::model::ids::Offset;

pub fn apply(shard: &Shard, runtime: &mut PartitionRuntime, spec: PartitionSpec) {
    let id = runtime.partition.id();
    let now = shard.shared.now().max(runtime.partition.logged_at());
    early_confirm::catch_up(shard, runtime, now);
    if runtime.standby_spec.is_none() {
        runtime.recall_offers(now);
    }
    let served = spec.groups.iter().filter(|(group, _)| !group.is_position);
    let served = served.map(|(_, handle)| handle).collect();
    runtime.dispatchers.set_groups(served, id.index);
    runtime.tier = shard.shared.tiers.find_or_add(&spec.config.tier);
    if let Some(replication) = shard.replication() {
        let Some(boot) = replication.primary_boot() else {
            return apply_on_standby(shard, runtime, spec);
        };
        if runtime.standby_spec.take().is_some() {
            runtime.partition.take_over(boot, now);
        }
    }

    let messages_before = runtime.partition.retained().len();
    let groups = Vec::from_iter(spec.groups.into_iter().map(|(group, _)| group));
    if runtime.partition.end() == Offset::ZERO {
        runtime.partition.start_at(spec.first_offset, now);
    }
    runtime.partition.set_aging(&shard.aging.borrow());
    runtime.partition.configure(spec.config, &groups, now);
    runtime.append_to_log(shard.log());
    // A group that is still dormant has not changed.
    for group in runtime.partition.awake_groups() {
        runtime.dispatchers.of(group).configure(&runtime.partition);
    }
    if let Some(overflow) = &mut runtime.overflow {
        overflow.is_report_due = true;
    }
    // A change of groups or retention can release messages, and no poll would notice that.
    if let Some(store) = shard.store()
        && runtime.partition.retained().len() < messages_before
    {
        store.checkpointer.note_shrunk(id);
    }

    update_limits(shard, runtime);
    if shard.run_queue.is_closing() {
        runtime.close();
    }
    shard.run_queue.schedule(runtime);
    shard.wake();
}

/// It keeps the topic's capacity and rate up to date, which a new primary needs before it has
/// visited the partition.
fn apply_on_standby(shard: &Shard, runtime: &mut PartitionRuntime, spec: PartitionSpec) {
    runtime.partition.configure_replica(spec.config.clone());
    runtime.partition.tick_replica();
    runtime.standby_spec = Some(Box::new(spec));
    update_limits(shard, runtime);
}

/// It sends the topic's home shard no command, since that may not have the topic yet.
fn update_limits(shard: &Shard, runtime: &mut PartitionRuntime) {
    let load = accounting::load_on_capacity(runtime);
    let admission = runtime.handle.admission();
    admission.replace_load_now(std::mem::replace(&mut runtime.load, load), load);
    if runtime.partition.id().index == 0 {
        admission.configure(runtime.partition.config());
    }
    accounting::update(shard, runtime);
}

/// A new primary takes a partition over when it first has work for it.
#[inline]
pub fn take_over_if_needed(shard: &Shard, runtime: &mut PartitionRuntime) {
    if let Some(spec) = &runtime.standby_spec
        && super::replication::of(shard).primary_boot().is_some()
    {
        apply(shard, runtime, PartitionSpec::clone(spec));
    }
}

pub fn apply_aging(shard: &Shard, runtime: &mut PartitionRuntime, aging: &Aging) {
    if shard.run_queue.is_serving() {
        take_over_if_needed(shard, runtime);
        let now = shard.shared.now();
        runtime.recall_offers(now);
        runtime.partition.change_aging(aging, now);
        runtime.append_to_log(shard.log());
    } else {
        runtime.partition.set_aging(aging);
    }
    shard.run_queue.schedule(runtime);
}
