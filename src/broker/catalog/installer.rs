//! Puts durable changes of the catalog into effect: in the directory that every thread reads, and
//! on the shards.

use std::collections::BTreeSet;
use std::sync::Arc;

use arc_swap::ArcSwap;

use super::memory::CatalogMemory;
use super::{CatalogHandle, CatalogRequest};
use crate::broker::directory::{Directory, TopicCell, TopicState};
use crate::model::policy::Policies;
use crate::partition::Boot;
use crate::shard::{Command, Shared, yield_if_due};
use crate::storage::{CatalogRecord, ConfigInterner, GroupRecord, TopicRecord};

/// A sweep looks at every partition, so it waits for this many topics and groups to be deleted.
const DELETIONS_PER_SWEEP: usize = 1024;

pub struct Installer {
    shared: Arc<Shared>,
    pub(super) catalog: Arc<CatalogHandle>,
    pub(super) requests: flume::Receiver<CatalogRequest>,
    pub(super) memory: CatalogMemory,
    /// What new partitions are made with.
    pub boot: Boot,
    interner: ConfigInterner,
    deletions_since_sweep: usize,
}

impl Installer {
    pub fn new(shared: &Arc<Shared>, directory: Directory, boot: Boot) -> Self {
        let (sender, requests) = flume::unbounded();
        let memory = CatalogMemory::new(shared, directory.memory_bytes());
        let catalog = CatalogHandle {
            shared: shared.clone(),
            directory: ArcSwap::from_pointee(directory),
            requests: sender,
        };
        Self {
            shared: shared.clone(),
            catalog: Arc::new(catalog),
            requests,
            memory,
            boot,
            interner: ConfigInterner::default(),
            deletions_since_sweep: 0,
        }
    }

    pub fn handle(&self) -> Arc<CatalogHandle> {
        self.catalog.clone()
    }

    /// Makes `directory` the one that every thread reads.
    pub(super) fn publish(&mut self, directory: Directory) {
        self.memory.update(directory.memory_bytes());
        self.catalog.directory.store(Arc::new(directory));
    }

    /// Has a record share its settings with others that have the same.
    pub fn intern(&mut self, record: &mut CatalogRecord) {
        match record {
            CatalogRecord::Topic(topic) => self.interner.share_topic(topic),
            CatalogRecord::Group(group) => self.interner.share_group(group),
            _ => {}
        }
    }

    /// Adds a topic to `directory` or changes it there, and tells its shards.
    pub(super) fn put_topic(
        &mut self,
        directory: &mut Directory,
        mut topic: TopicRecord,
        mut groups: Vec<GroupRecord>,
    ) -> Arc<TopicCell> {
        self.interner.share_topic(&mut topic);
        for group in &mut groups {
            self.interner.share_group(group);
        }
        let state = TopicState::new(&self.shared, directory, &mut self.interner, topic, groups);
        let boot = self.boot;
        for spec in state.specs() {
            let index = spec.handle.shard();
            let install = Command::Run(Box::new(move |shard| shard.install(spec, boot)));
            self.shared.send(index, install);
        }
        let admission = state.admission().clone();
        let cell = directory.put(state);
        // Blocked producers try again, and now see the new capacity.
        admission.wake();
        cell
    }

    /// Gives `directory` other policies, and changes the topics that they affect. Returns those.
    pub(super) async fn set_policies(
        &mut self,
        directory: &mut Directory,
        policies: Policies,
    ) -> Vec<Arc<TopicCell>> {
        let before = directory.clone();
        directory.policies = policies.clone();
        let mut changed = Vec::new();
        for namespace in policies.differences(&before.policies) {
            for cell in before.after(namespace, "") {
                let state = cell.load_full();
                let old = state.overridden.as_ref().map(|it| (&it.name, &it.policy));
                let is_queue = state.queue_group().is_some();
                if old != policies.find(namespace, &cell.name, &state.record.config, is_queue) {
                    let (topic, groups) = state.own_records();
                    changed.push(self.put_topic(directory, topic, groups));
                }
                yield_if_due().await;
            }
        }
        changed
    }

    pub(super) fn remove_topic(&self, directory: &mut Directory, state: &TopicState) {
        for handle in state.handles.iter() {
            let id = handle.id();
            let remove = Command::Run(Box::new(move |shard| shard.remove(id)));
            self.shared.send(handle.shard(), remove);
        }
        directory.remove(&(state.record.namespace.clone(), state.record.name.clone()));
    }

    /// Has the shards forget the groups that have been deleted, once enough have. No group is
    /// created meanwhile.
    pub(super) async fn note_deletions(&mut self, records: &[CatalogRecord]) {
        let deletions = records.iter().filter(|record| {
            matches!(
                record,
                CatalogRecord::DeleteTopic { .. } | CatalogRecord::DeleteGroup { .. }
            )
        });
        self.deletions_since_sweep += deletions.count();
        if self.deletions_since_sweep < DELETIONS_PER_SWEEP {
            return;
        }
        self.deletions_since_sweep = 0;
        let existing = Arc::new(BTreeSet::from_iter(self.catalog.snapshot().group_ids()));
        let sweeping = self.shared.run_on_all(async move |shard| {
            shard.forget_sources(|group| existing.contains(&group));
            Ok(())
        });
        // It fails only if the broker is stopping.
        sweeping.await.ok();
    }
}
