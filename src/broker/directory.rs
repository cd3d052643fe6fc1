//! The catalog in memory: snapshots that any thread reads without a lock, and that only the
//! catalog's writer replaces.

use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use arc_swap::ArcSwap;

use crate::model::config::{DEFAULT_GROUP, Retention};
use crate::model::ids::{GroupId, Offset, PartitionId, TopicId};
use crate::router::Router;
use crate::shard::{DeliveryQueue, PartitionHandle, PartitionSpec, Shared, TopicAdmission};
use crate::storage::{CatalogRecord, GroupRecord, TopicRecord};

/// A namespace and a name.
pub type Key = (Arc<str>, Arc<str>);

/// Where a topic's handles find its current state.
pub type TopicCell = Arc<ArcSwap<TopicState>>;

/// Persistent maps, so a change copies one path of them, however many topics and bindings there
/// are.
#[derive(Clone)]
pub struct Directory {
    topics: rpds::RedBlackTreeMapSync<Key, TopicCell>,
    pub router: Router,
    pub version: u64,
}

/// A topic's settings and groups, and the edges of its partitions.
pub struct TopicState {
    pub record: TopicRecord,
    pub handles: Arc<[Arc<PartitionHandle>]>,
    pub groups: Box<[(GroupRecord, Arc<DeliveryQueue>)]>,
    /// Where the next producer starts its round of the partitions.
    pub first_turn: AtomicU32,
}

impl Directory {
    pub fn new(router: Router) -> Self {
        Self {
            topics: Default::default(),
            router,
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

    pub fn get(&self, namespace: &Arc<str>, name: &str) -> Option<&TopicCell> {
        self.topics.get(&(namespace.clone(), name.into()))
    }

    pub fn after(&self, namespace: &Arc<str>, name: &str) -> impl Iterator<Item = &TopicCell> {
        let rest = self.topics.range::<Key, _>((
            Bound::Excluded((namespace.clone(), name.into())),
            Bound::Unbounded,
        ));
        rest.take_while(move |((space, _), _)| space == namespace)
            .map(|(_, cell)| cell)
    }

    /// Every namespace's topics, in order.
    pub fn all(&self) -> impl Iterator<Item = (&Key, &TopicCell)> {
        self.topics.iter()
    }

    /// Adds a topic, or shows its handles its new state.
    pub fn put(&mut self, state: TopicState) -> TopicCell {
        let key = (state.record.namespace.clone(), state.record.name.clone());
        if let Some(cell) = self.topics.get(&key) {
            cell.store(Arc::new(state));
            return cell.clone();
        }
        let cell = Arc::new(ArcSwap::from_pointee(state));
        self.topics.insert_mut(key, cell.clone());
        cell
    }

    pub fn remove(&mut self, key: &Key) {
        self.topics.remove_mut(key);
        self.router.forget_topic(&key.0, &key.1);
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
            let state = cell.load();
            let groups = state
                .groups
                .iter()
                .map(|(group, _)| CatalogRecord::Group(group.clone()));
            Vec::from_iter(state.record.records().chain(groups))
        });
        topics.chain(self.router.records().map(CatalogRecord::Exchange))
    }
}

impl TopicState {
    /// The state that the records describe. It keeps the edges of the `current` one, and makes
    /// those that are new.
    pub fn new(
        shared: &Arc<Shared>,
        current: Option<&Self>,
        record: TopicRecord,
        groups: Vec<GroupRecord>,
    ) -> Self {
        let admission = current.map_or_else(
            || {
                TopicAdmission::new(
                    shared.clone(),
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
        let with_queue = |group: GroupRecord| {
            let queue = current
                .and_then(|current| current.group_by_id(group.id))
                .map(|(_, queue)| queue.clone());
            let queue = queue.unwrap_or_else(|| {
                DeliveryQueue::new(group.id, group.name.clone(), admission.clone())
            });
            (group, queue)
        };
        let (handles, groups) = (
            (0..record.config.partitions).map(handle).collect(),
            groups.into_iter().map(with_queue).collect(),
        );
        record.schemas.compile();
        Self {
            record,
            handles,
            groups,
            first_turn: AtomicU32::new(0),
        }
    }

    pub fn admission(&self) -> &Arc<TopicAdmission> {
        &self.handles[0].admission
    }

    pub fn group(&self, name: &str) -> Option<&(GroupRecord, Arc<DeliveryQueue>)> {
        self.groups.iter().find(|(group, _)| *group.name == *name)
    }

    pub fn group_by_id(&self, id: GroupId) -> Option<&(GroupRecord, Arc<DeliveryQueue>)> {
        self.groups.iter().find(|(group, _)| group.id == id)
    }

    /// The group that makes this topic a queue, if it is one.
    pub fn queue_group(&self) -> Option<&(GroupRecord, Arc<DeliveryQueue>)> {
        self.group(DEFAULT_GROUP)
            .filter(|_| self.record.config.retention == Retention::Acked)
    }

    pub fn configure_edges(&self) {
        self.admission().configure(&self.record.config);
        self.groups
            .iter()
            .for_each(|(group, queue)| queue.configure(&group.config, &self.handles));
    }

    /// What each partition's shard needs to know.
    pub fn specs(&self) -> impl Iterator<Item = PartitionSpec> {
        self.handles.iter().enumerate().map(|(index, handle)| {
            let spec = |(group, queue): &(GroupRecord, Arc<DeliveryQueue>)| {
                (group.spec(index), queue.clone())
            };
            let (config, groups) = (
                self.record.config.clone(),
                self.groups.iter().map(spec).collect(),
            );
            let first_offset =
                Offset(self.record.first_offset_of_new_partitions).min(Offset::LIMIT);
            PartitionSpec {
                handle: handle.clone(),
                siblings: self.handles.clone(),
                config,
                first_offset,
                groups,
            }
        })
    }
}
