//! The catalog in memory: snapshots that any thread reads without a lock, and that only the
//! catalog's writer replaces.

use std::ops::Bound;
use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};

use super::catalog::{Overridden, apply_policy, topic_bytes};
use super::publish::registry_check::RegistryCheck;
use crate::model::config::{DEFAULT_GROUP, Retention};
use crate::model::error::Result;
use crate::model::ids::{GroupId, Offset, PartitionId, TopicId};
use crate::model::policy::Policies;
use crate::model::routing;
use crate::model::task::Tasks;
use crate::router::Router;
use crate::schema::registry::SharedRegistry;
use crate::shard::{GroupHandle, PartitionHandle, PartitionSpec, Shared, TopicAdmission};
use crate::storage::{Catalog, CatalogRecord, ConfigInterner, GroupRecord, TopicRecord};

/// A namespace and a name.
pub type Key = (Arc<str>, Arc<str>);

/// A group's settings, and the handle that leads to its partitions.
pub type GroupEntry = (GroupRecord, Arc<GroupHandle>);

/// Where a topic's handles find its current state.
pub struct TopicCell {
    pub name: Arc<str>,
    state: ArcSwap<TopicState>,
}

/// Persistent maps, so a change copies one path of them, however many topics and bindings there
/// are.
#[derive(Clone)]
pub struct Directory {
    topics: rpds::RedBlackTreeMapSync<Key, Arc<TopicCell>>,
    names: rpds::RedBlackTreeMapSync<TopicId, Arc<str>>,
    /// The sum of their [`TopicState::memory_bytes`].
    topics_bytes: usize,
    pub router: Router,
    pub policies: Policies,
    /// Every snapshot shares it, as it does a [`TopicCell`].
    pub registry: Arc<SharedRegistry>,
    pub tasks: Tasks,
    pub version: u64,
}

/// A topic's settings and groups as they are in effect, and the handles that lead to its partitions.
pub struct TopicState {
    pub record: TopicRecord,
    pub handles: Arc<[Arc<PartitionHandle>]>,
    /// In order of id.
    pub groups: Box<[GroupEntry]>,
    /// Their indexes in order of name, if there are many.
    by_name: Box<[u32]>,
    pub overridden: Option<Box<Overridden>>,
    pub registry_check: Option<Box<RegistryCheck>>,
}

impl TopicCell {
    /// A brief look, which writes no shared count. It must not be held across an await.
    #[inline]
    pub fn load(&self) -> Guard<Arc<TopicState>> {
        self.state.load()
    }

    pub fn load_full(&self) -> Arc<TopicState> {
        self.state.load_full()
    }
}

impl Directory {
    /// It has all that `catalog` has, except the topics.
    pub fn new(catalog: &Catalog) -> Self {
        Self {
            topics: Default::default(),
            names: Default::default(),
            topics_bytes: 0,
            router: catalog.router.clone(),
            policies: catalog.policies.clone(),
            registry: Arc::new(SharedRegistry::new(catalog.registry.clone())),
            tasks: catalog.tasks.clone(),
            version: 0,
        }
    }

    /// A copy to make changes in.
    pub fn successor(&self) -> Self {
        Self {
            version: self.version + 1,
            ..self.clone()
        }
    }

    pub fn get(&self, namespace: &Arc<str>, name: &str) -> Option<&Arc<TopicCell>> {
        self.topics.get(&(namespace.clone(), name.into()))
    }

    pub fn name_of(&self, id: TopicId) -> Option<&Arc<str>> {
        self.names.get(&id)
    }

    pub fn after(&self, namespace: &Arc<str>, name: &str) -> impl Iterator<Item = &Arc<TopicCell>> {
        let rest = self.topics.range::<Key, _>((
            Bound::Excluded((namespace.clone(), name.into())),
            Bound::Unbounded,
        ));
        rest.take_while(move |((space, _), _)| space == namespace)
            .map(|(_, cell)| cell)
    }

    /// Every namespace's topics, in order.
    pub fn all(&self) -> impl Iterator<Item = (&Key, &Arc<TopicCell>)> {
        self.topics.iter()
    }

    /// Likewise, from the first that comes after `key`.
    pub fn all_after(&self, key: Key) -> impl Iterator<Item = (&Key, &Arc<TopicCell>)> {
        (self.topics).range::<Key, _>((Bound::Excluded(key), Bound::Unbounded))
    }

    /// The namespaces that have a topic, in order.
    pub fn topic_namespaces(&self) -> impl Iterator<Item = &Arc<str>> {
        let first = self.topics.first().map(|((namespace, _), _)| namespace);
        std::iter::successors(first, |namespace| {
            let next = (format!("{namespace}\0").into(), "".into());
            self.all_after(next).next().map(|((next, _), _)| next)
        })
    }

    /// Adds a topic, or shows its handles its new state.
    pub fn put(&mut self, state: TopicState) -> Arc<TopicCell> {
        let key = (state.record.namespace.clone(), state.record.name.clone());
        self.topics_bytes += state.memory_bytes();
        if let Some(cell) = self.topics.get(&key) {
            self.topics_bytes -= cell.load().memory_bytes();
            cell.state.store(Arc::new(state));
            return cell.clone();
        }
        self.names.insert_mut(state.record.id, key.1.clone());
        let cell = Arc::new(TopicCell {
            name: key.1.clone(),
            state: ArcSwap::from_pointee(state),
        });
        self.topics.insert_mut(key, cell.clone());
        cell
    }

    pub fn remove(&mut self, key: &Key) {
        if let Some(cell) = self.topics.get(key) {
            self.topics_bytes -= cell.load().memory_bytes();
            self.names.remove_mut(&cell.load().record.id);
        }
        self.topics.remove_mut(key);
        self.router.forget_topic(&key.0, &key.1);
    }

    /// What counts against the catalog's share of the memory budget.
    pub fn memory_bytes(&self) -> usize {
        self.topics_bytes + self.router.memory_bytes() + self.registry.load().memory_bytes()
    }

    pub fn topic_ids(&self) -> impl Iterator<Item = TopicId> {
        self.topics.values().map(|cell| cell.load().record.id)
    }

    pub fn group_ids(&self) -> impl Iterator<Item = GroupId> {
        self.topics
            .values()
            .flat_map(|cell| Vec::from_iter(cell.load().groups.iter().map(|(group, _)| group.id)))
    }

    /// Everything, as the catalog file holds it.
    pub fn records(&self) -> impl Iterator<Item = CatalogRecord> {
        let topics = self.topics.values().flat_map(|cell| {
            let (topic, groups) = cell.load().own_records();
            Vec::from_iter(
                topic
                    .records()
                    .chain(groups.into_iter().map(CatalogRecord::Group)),
            )
        });
        let registry = Vec::from_iter(self.registry.load().records());
        topics
            .chain(self.router.records().map(CatalogRecord::Exchange))
            .chain(self.policies.records().map(CatalogRecord::Policy))
            .chain(registry.into_iter().map(CatalogRecord::Registry))
            .chain(self.tasks.all().cloned().map(CatalogRecord::Task))
    }
}

impl TopicState {
    /// The state that the records describe, under the policies of `directory`. It keeps the handles
    /// that the topic has there, and makes those that are new.
    pub fn new(
        shared: &Arc<Shared>,
        directory: &Directory,
        interner: &mut ConfigInterner,
        mut record: TopicRecord,
        mut groups: Vec<GroupRecord>,
    ) -> Self {
        let current = directory.get(&record.namespace, &record.name);
        let current = current.map(|cell| cell.load_full());
        let current = current.as_deref();
        let overridden = apply_policy(&directory.policies, &mut record, &mut groups);
        if overridden.is_some() {
            interner.share_topic(&mut record);
            groups.iter_mut().for_each(|it| interner.share_group(it));
        }
        let admission = current.map_or_else(
            || {
                TopicAdmission::new(
                    shared.clone(),
                    record.id,
                    record.namespace.clone(),
                    record.name.clone(),
                )
            },
            |it| it.admission().clone(),
        );
        let handle = |index| match current.and_then(|current| current.handles.get(index as usize)) {
            Some(handle) => handle.clone(),
            None => PartitionHandle::new(
                PartitionId {
                    topic: record.id,
                    index,
                },
                admission.clone(),
            ),
        };
        let handles: Arc<[_]> = (0..record.config.partitions).map(handle).collect();
        if handles.len() > 1 {
            admission.count_by_shard();
        }
        let with_handle = |group: GroupRecord| {
            let handle = match current.and_then(|current| current.group_by_id(group.id)) {
                Some((_, handle)) => handle.clone(),
                None => GroupHandle::new(
                    group.id,
                    group.name.clone(),
                    group.config.clone(),
                    handles[0].clone(),
                ),
            };
            handle.configure(&group.config, &handles);
            (group, handle)
        };
        groups.sort_by_key(|group| group.id);
        let by_name = index_by_name(&groups, current);
        let groups = groups.into_iter().map(with_handle).collect();
        record.schemas.compile();
        Self {
            registry_check: RegistryCheck::of(&record, &directory.registry),
            record,
            handles,
            groups,
            by_name,
            overridden: overridden.map(Box::new),
        }
    }

    /// The topic and its groups as the catalog has them, with no policy applied.
    pub fn own_records(&self) -> (TopicRecord, Vec<GroupRecord>) {
        let mut topic = self.record.clone();
        let mut groups = Vec::from_iter(self.groups.iter().map(|(group, _)| group.clone()));
        if let Some(overridden) = &self.overridden {
            overridden.restore(&mut topic, &mut groups);
        }
        (topic, groups)
    }

    pub fn memory_bytes(&self) -> usize {
        topic_bytes(&self.record, self.groups.iter().map(|(group, _)| group))
    }

    pub fn admission(&self) -> &Arc<TopicAdmission> {
        self.handles[0].admission()
    }

    pub fn handle(&self, partition: u32) -> Result<&Arc<PartitionHandle>> {
        let partitions = self.handles.len() as u32;
        self.handles
            .get(partition as usize)
            .ok_or_else(|| routing::no_such_partition(partition, partitions))
    }

    pub fn group(&self, name: &str) -> Option<&GroupEntry> {
        if self.by_name.is_empty() {
            return self.groups.iter().find(|(group, _)| *group.name == *name);
        }
        let entry = |index: &u32| &self.groups[*index as usize];
        let at = self
            .by_name
            .binary_search_by_key(&name, |index| &entry(index).0.name);
        at.ok().map(|at| entry(&self.by_name[at]))
    }

    pub fn group_by_id(&self, id: GroupId) -> Option<&GroupEntry> {
        let at = self.groups.binary_search_by_key(&id, |(group, _)| group.id);
        at.ok().map(|at| &self.groups[at])
    }

    /// The group that makes this topic a queue, if it is one.
    pub fn queue_group(&self) -> Option<&GroupEntry> {
        self.group(DEFAULT_GROUP)
            .filter(|_| self.record.config.retention == Retention::Acked)
    }

    /// What each partition's shard needs to know.
    pub fn specs(&self) -> impl Iterator<Item = PartitionSpec> {
        self.handles.iter().enumerate().map(|(index, handle)| {
            let spec = |(group, handle): &GroupEntry| (group.spec(index), handle.clone());
            let first_offset =
                Offset(self.record.first_offset_of_new_partitions).min(Offset::LIMIT);
            PartitionSpec {
                handle: handle.clone(),
                config: self.record.config.clone(),
                first_offset,
                groups: self.groups.iter().map(spec).collect(),
            }
        })
    }
}

/// It starts from the `current` order, which a change leaves nearly right.
fn index_by_name(groups: &[GroupRecord], current: Option<&TopicState>) -> Box<[u32]> {
    /// So few are searched from the start.
    const FEW_GROUPS: usize = 8;
    if groups.len() <= FEW_GROUPS {
        return Box::default();
    }
    let known = current.map_or(&[][..], |current| &current.by_name);
    let count = groups.len() as u32;
    let kept = known.iter().copied().filter(|index| *index < count);
    let mut indexes = Vec::from_iter(kept.chain(known.len() as u32..count));
    indexes.sort_by_key(|index| &groups[*index as usize].name);
    indexes.into()
}
