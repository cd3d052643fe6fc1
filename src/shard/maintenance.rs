//! Keeping a partition runtime in step with the catalog, the journal and the budget, within a poll
//! or outside one.

use super::Shard;
use super::delivery::dispatcher::Dispatcher;
use super::ingress::admission::Usage;
use super::ingress::capacity::{Credit, Load};
use super::replies::Awaiting;
use super::runtime::{PartitionRuntime, PartitionSpec, Resident};
use crate::model::clock::Aging;
use crate::model::ids::{GroupId, Offset};

impl Shard {
    /// A partition remembers the last dead letter that it has had from each group, for as long as
    /// that group exists.
    pub fn forget_sources(&self, group_exists: impl Fn(GroupId) -> bool) {
        self.runtimes
            .borrow_mut()
            .values_mut()
            .for_each(|runtime| runtime.partition.forget_sources(&group_exists));
    }

    /// Changes how every partition measures ages.
    pub fn set_aging(&self, aging: Aging) {
        let is_serving = self.run_queue.borrow().is_serving;
        for runtime in self.runtimes.borrow_mut().values_mut() {
            if is_serving {
                let now = self.shared.now();
                runtime.recall_offers(now);
                runtime.partition.change_aging(&aging, now);
                self.journal_records(runtime);
            } else {
                runtime.partition.set_aging(&aging);
            }
            self.schedule(runtime);
        }
        self.aging.replace(aging);
        self.local.wake.raise();
    }

    /// Gives a partition runtime the catalog's settings and groups.
    pub(super) fn configure(&self, runtime: &mut PartitionRuntime, spec: PartitionSpec) {
        let now = self.shared.now().max(runtime.partition.logged_at());
        runtime.recall_offers(now);
        let index = runtime.partition.id().index;
        let served = || spec.groups.iter().filter(|(group, _)| !group.is_position);
        runtime
            .dispatchers
            .retain(|dispatcher| served().any(|(_, handle)| handle.id() == dispatcher.group()));
        runtime
            .dispatchers
            .reserve_exact(served().count() - runtime.dispatchers.len());
        for (_, handle) in served() {
            let is_known = |dispatcher: &Dispatcher| dispatcher.group() == handle.id();
            if !runtime.dispatchers.iter().any(is_known) {
                let dispatcher = Dispatcher::new(handle.clone(), index);
                runtime.dispatchers.push(dispatcher);
            }
        }
        let groups = Vec::from_iter(spec.groups.into_iter().map(|(group, _)| group));
        runtime.tier = self.shared.tiers.find_or_add(&spec.config.tier);
        let had_messages = runtime.partition.retained().len();
        if runtime.partition.end() == Offset::ZERO {
            runtime.partition.start_at(spec.first_offset, now);
        }
        runtime.partition.set_aging(&self.aging.borrow());
        runtime.partition.configure(spec.config, &groups, now);
        for dispatcher in &mut runtime.dispatchers {
            dispatcher.configure(&runtime.partition);
        }
        if let Some(overflow) = &mut runtime.overflow {
            overflow.is_report_due = true;
        }
        self.note_garbage(runtime, had_messages);
        self.journal_records(runtime);
        let load = load_on_capacity(runtime);
        let admission = runtime.handle.admission();
        admission.replace_load_now(std::mem::replace(&mut runtime.load, load), load);
        if index == 0 {
            admission.configure(runtime.partition.config());
        }
        account(self, runtime);
        if self.run_queue.borrow().is_closing {
            runtime.close();
        }
        self.schedule(runtime);
        self.local.wake.raise();
    }

    /// A change of groups or retention lets messages go outside any poll, so no poll would notice.
    fn note_garbage(&self, runtime: &PartitionRuntime, had_messages: u64) {
        if let Some(store) = self
            .store()
            .filter(|_| runtime.partition.retained().len() < had_messages)
        {
            store.untidy.borrow_mut().insert(runtime.partition.id());
            store.chores.raise();
        }
    }

    pub(super) fn journal_records(&self, runtime: &mut PartitionRuntime) {
        for entry in runtime.partition.drain_records() {
            if let Some(store) = self.store() {
                runtime.batch_sequence = store.journal.append(&entry);
            }
        }
    }

    /// Has a partition runtime polled when the journal next gets on.
    pub(super) fn await_journal(&self, runtime: &mut PartitionRuntime) {
        if !std::mem::replace(&mut runtime.is_on_journal, true) {
            self.run_queue
                .borrow_mut()
                .on_journal
                .push(runtime.partition.id());
        }
    }

    pub(super) fn has_matured(&self, awaiting: &Awaiting) -> bool {
        self.store().is_none_or(|store| {
            store
                .journal
                .has_reached(awaiting.batch_sequence, awaiting.needs_sync)
        })
    }

    /// Schedules the partition runtimes that the journal's progress lets go on.
    pub(super) fn journal_progressed(&self) {
        let waiting = std::mem::take(&mut self.run_queue.borrow_mut().on_journal);
        let mut runtimes = self.runtimes.borrow_mut();
        for id in waiting {
            let Some(runtime) = runtimes.get_mut(&id) else {
                continue;
            };
            runtime.is_on_journal = false;
            if runtime
                .awaiting
                .front()
                .is_none_or(|first| self.has_matured(first))
            {
                self.schedule(runtime);
            } else {
                self.await_journal(runtime);
            }
        }
        self.local.wake.raise();
    }
}

/// What a partition takes of its topic's capacity. Prepared messages keep their room.
fn load_on_capacity(runtime: &PartitionRuntime) -> Load {
    let mut load = Load::of(&runtime.partition);
    let prepared = runtime.partition.prepared_usage();
    load.messages += prepared.messages;
    load.bytes += prepared.bytes;
    Credit::to_store(runtime.partition.config(), load).load()
}

/// Brings the counts of admission control and the store up to date.
pub fn account(shard: &Shard, runtime: &mut PartitionRuntime) {
    let load = load_on_capacity(runtime);
    let partition = &runtime.partition;
    let usage = Usage {
        messages: Load::of(partition).messages,
        memory_bytes: partition.memory_bytes(),
        passed_over_bytes: partition.passed_over_bytes(),
    };
    let old_usage = std::mem::replace(&mut runtime.usage, usage);
    shard
        .memory_bytes
        .update(|bytes| bytes + usage.memory_bytes - old_usage.memory_bytes);
    let admission = runtime.handle.admission();
    admission.replace_usage(shard.index, old_usage, usage);
    admission.replace_load(std::mem::replace(&mut runtime.load, load), load);
    if let Some(store) = shard.store().filter(|_| partition.config().is_durable()) {
        let resident = Resident {
            tail_bytes: partition.ring().tail_bytes(),
            cached_bytes: partition.ring().cached_bytes(),
        };
        store.account(std::mem::replace(&mut runtime.resident, resident), resident);
    }
}
