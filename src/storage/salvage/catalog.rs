//! Reconstructs what a damaged catalog has lost: its generation, and the records of topics and
//! groups.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Survey;
use crate::model::config::{DEFAULT_GROUP, Durability, Retention, TopicConfig};
use crate::model::error::Result;
use crate::model::ids::{GroupId, PartitionId, TopicId};
use crate::storage::catalog::{CatalogRecord, Generation, GroupRecord, MAX_SHARDS, TopicRecord};
use crate::storage::dir::Dir;
use crate::storage::disk::Open;
use crate::storage::frame::{ALIGNMENT, recover_salt};
use crate::storage::journal::has_batches;
use crate::storage::names::FileName;

/// How many files are read to recover the salt. The most common result wins.
const SALT_SAMPLE_FILES: usize = 64;

/// Works out the salt, the epoch and the number of shards from the other files.
pub async fn infer_generation(
    dir: &Dir,
    files: &BTreeMap<FileName, u64>,
    known: Generation,
) -> Result<Generation> {
    let names = || files.keys().copied();
    let mut votes = BTreeMap::<u64, usize>::new();
    for name in names()
        .filter(|name| name.epoch().is_some() || matches!(name, FileName::Segment { .. }))
        .take(SALT_SAMPLE_FILES)
    {
        if let Some(salt) = recover_salt(
            &dir.open(name, Open::Read).await?.read(0, ALIGNMENT).await?,
            name,
        ) {
            *votes.entry(salt).or_default() += 1;
        }
    }
    let salt = votes
        .into_iter()
        .max_by_key(|(_, votes)| *votes)
        .map_or(known.salt, |(salt, _)| salt);

    // A newer generation whose journals are empty may never have been committed.
    let mut epoch = names()
        .filter_map(FileName::epoch)
        .min()
        .unwrap_or_default();
    for name in names() {
        if let FileName::Journal { epoch: newer, .. } = name
            && newer > epoch
            && has_batches(&dir.salted(salt), name).await?
        {
            epoch = newer;
        }
    }
    let shards = names()
        .filter(|name| name.epoch() == Some(epoch))
        .filter_map(|name| match name {
            FileName::Journal { shard, .. } | FileName::Checkpoint { shard, .. }
                if shard < MAX_SHARDS =>
            {
                Some(shard + 1)
            }
            _ => None,
        });
    Ok(Generation {
        epoch,
        shards: shards.max().unwrap_or(0),
        salt,
        ..known
    })
}

fn recovered_name(id: u64) -> Arc<str> {
    format!("recovered-{id:x}").into()
}

impl Survey {
    /// Gives a record to every topic, partition and group that the other files have and the catalog
    /// lacks.
    pub(super) fn complete_catalog(&mut self) {
        for topic in BTreeSet::from_iter(self.partitions.keys().map(|id| id.topic)) {
            self.complete_topic(topic);
        }
        self.partitions
            .retain(|id, _| self.catalog.topics.contains_key(&id.topic));
        // Where a deletion is lost, two records have one name. It belongs to the newer.
        let mut topic_names = BTreeSet::new();
        for (topic, groups) in self.catalog.topics.values_mut().rev() {
            if !topic_names.insert((topic.namespace.clone(), topic.name.clone())) {
                topic.name = recovered_name(topic.id.0);
                self.generated_names.push((topic.name.clone(), None));
            }
            groups.sort_by_key(|group| group.id);
            let mut group_names = BTreeSet::new();
            for group in groups
                .iter_mut()
                .rev()
                .filter(|group| !group_names.insert(group.name.clone()))
            {
                group.name = recovered_name(group.id.0);
                self.generated_names
                    .push((topic.name.clone(), Some(group.name.clone())));
            }
        }
        // Remove bindings to lost topics, or they would apply to a new topic with the same name.
        for (namespace, name) in self.catalog.router.bound_topics().difference(&topic_names) {
            self.catalog.router.forget_topic(namespace, name);
        }
    }

    fn complete_topic(&mut self, id: TopicId) {
        let at = |index| PartitionId { topic: id, index };
        let partitions = || {
            self.partitions
                .range(at(0)..at(u32::MAX))
                .map(|(_, salvaged)| salvaged)
        };
        let (known, known_groups) = self.catalog.topics.get(&id).cloned().unzip();
        let mut groups = BTreeSet::from_iter(partitions().flat_map(|it| it.partition.group_ids()));
        let mut topic = match known.clone() {
            Some(topic) => topic,
            None if partitions().all(|it| it.partition.retained().is_empty()) => return,
            None => {
                let is_stream = partitions().any(|it| it.retention() != Retention::Acked);
                let retention = if is_stream {
                    Retention::Limits
                } else {
                    Retention::Acked
                };
                let config = Arc::new(TopicConfig {
                    retention,
                    ..TopicConfig::default().durability(Durability::Fsync)
                });
                self.generated_names.push((recovered_name(id.0), None));
                groups.extend(
                    (groups.is_empty() && !is_stream).then_some(self.catalog.generation.next_group),
                );
                TopicRecord {
                    id,
                    namespace: "".into(),
                    name: recovered_name(id.0),
                    created_at_ms: 0,
                    first_offset_of_new_partitions: 0,
                    config,
                    schemas: Default::default(),
                }
            }
        };
        let count = partitions()
            .map(|it| it.partition.id().index + 1)
            .fold(topic.config.partitions, u32::max);
        Arc::make_mut(&mut topic.config).partitions = count;
        self.catalog.apply(CatalogRecord::Topic(topic.clone()));

        let is_queue =
            known.is_none() && groups.len() == 1 && topic.config.retention == Retention::Acked;
        let is_lost = |group: &GroupId| {
            known_groups
                .iter()
                .flatten()
                .all(|known| known.id != *group)
        };
        for group in groups.into_iter().filter(is_lost) {
            let name = if is_queue {
                DEFAULT_GROUP.into()
            } else {
                recovered_name(group.0)
            };
            self.generated_names
                .extend((!is_queue).then(|| (topic.name.clone(), Some(name.clone()))));
            let record = GroupRecord {
                is_position: Some(false),
                topic: id,
                id: group,
                name,
                config: Arc::default(),
                from: Vec::new(),
            };
            self.catalog.apply(CatalogRecord::Group(record));
        }
    }
}
