//! Keeping a partition runtime in step with the catalog, the journal and the budget, within a poll
//! or outside one.

use super::Shard;
use super::delivery::dispatcher::Dispatcher;
use super::ingress::admission::Usage;
use super::runtime::{Awaiting, PartitionRuntime, PartitionSpec, Resident};
use crate::model::clock::Aging;
use crate::model::config::Overflow;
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
        self.wake.raise();
    }

    /// Gives a partition runtime the catalog's settings and groups.
    pub(super) fn configure(&self, runtime: &mut PartitionRuntime, spec: PartitionSpec) {
        let now = self.shared.now().max(runtime.partition.logged_at());
        runtime.recall_offers(now);
        let source = runtime.partition.id().index;
        let (groups, mut queues): (Vec<_>, Vec<_>) = spec.groups.into_iter().unzip();
        let mut is_position = groups.iter().map(|group| group.is_position);
        queues.retain(|_| is_position.next() == Some(false));
        for gone in runtime.dispatchers.extract_if(.., |dispatcher| {
            queues.iter().all(|queue| queue.group != dispatcher.group())
        }) {
            gone.queue.close();
            gone.queue.abandon(source);
        }
        runtime
            .dispatchers
            .reserve_exact(queues.len() - runtime.dispatchers.len());
        for queue in queues {
            if runtime
                .dispatchers
                .iter()
                .all(|dispatcher| dispatcher.group() != queue.group)
            {
                runtime.dispatchers.push(Dispatcher::new(queue));
            }
        }
        runtime.siblings = spec.siblings;
        runtime.tier = self.shared.tiers.find_or_add(&spec.config.tier);
        let had_messages = runtime.partition.retained().len();
        if runtime.partition.end() == Offset::ZERO {
            runtime.partition.start_at(spec.first_offset, now);
        }
        runtime.partition.set_aging(&self.aging.borrow());
        runtime.partition.configure(spec.config, &groups, now);
        self.note_garbage(runtime, had_messages);
        self.journal_records(runtime);
        account(self, runtime);
        if self.run_queue.borrow().is_closing {
            runtime.close_edges();
        }
        self.schedule(runtime);
        self.wake.raise();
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
        self.wake.raise();
    }
}

/// Brings the counts of admission control and the store up to date.
pub fn account(shard: &Shard, runtime: &mut PartitionRuntime) {
    let partition = &runtime.partition;
    // Prepared messages keep their room, but none is dropped for them until they are stored.
    let prepared_usage = Some(partition.prepared_usage())
        .filter(|_| partition.config().overflow != Overflow::DropOldest)
        .unwrap_or_default();
    let (messages, bytes) = partition.load_on_capacity();
    let usage = Usage {
        messages: messages + prepared_usage.messages,
        bytes: bytes + prepared_usage.bytes,
        memory: partition.memory_bytes(),
        passed_over: partition.passed_over_bytes(),
    };
    shard
        .memory_bytes
        .update(|bytes| bytes + usage.memory - runtime.usage.memory);
    runtime
        .handle
        .admission
        .replace(std::mem::replace(&mut runtime.usage, usage), usage);
    if let Some(store) = shard.store().filter(|_| partition.config().is_durable()) {
        let resident = Resident {
            tail_bytes: partition.ring().tail_bytes(),
            cached_bytes: partition.ring().cached_bytes(),
        };
        store.account(std::mem::replace(&mut runtime.resident, resident), resident);
    }
}
