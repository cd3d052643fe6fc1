//! Checking and repairing a data directory that no broker has open.
//!
//! A [`Survey`] reads everything that recovery would, with the same readers, and the segments
//! besides. It continues past damage and changes nothing. A check reports what it found, and a
//! [`Repair`] writes that out as a new generation.

mod catalog;
mod repair;
mod salvaged;
mod segments;
mod survey;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

#[cfg(any(feature = "cli", feature = "internals", test))]
pub use repair::Repair;

use self::salvaged::SalvagedPartition;
use super::catalog::Catalog;
use super::dir::{Dir, Fault};
use super::names::FileName;
use crate::model::config::TopicConfig;
use crate::model::ids::{Offset, PartitionId};
use crate::partition::GroupSpec;

/// All that can be read of a data directory.
pub struct Survey {
    /// In the order that they were found. A valid directory has none.
    pub faults: Vec<Fault>,
    /// The names given to topics and groups whose own are lost: a topic's, and its group's if it is
    /// about one.
    pub generated_names: Vec<(Arc<str>, Option<Arc<str>>)>,
    dir: Dir,
    files: BTreeMap<FileName, u64>,
    catalog: Catalog,
    partitions: BTreeMap<PartitionId, SalvagedPartition>,
}

/// What one partition has lost.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Loss {
    /// Messages that were retained, and that no file has.
    pub gone: Vec<Range<Offset>>,
    /// Offsets that no record is left of. Any messages that had them and were not yet settled are
    /// gone.
    pub unknown: Vec<Range<Offset>>,
    /// The same holds from this offset on.
    pub unknown_from: Option<Offset>,
    /// Acks or dedupe keys may be lost, so messages may come again.
    pub may_repeat: bool,
}

impl Survey {
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Whether the directory is that of a cluster's node.
    pub fn is_of_cluster(&self) -> bool {
        self.files.contains_key(&FileName::Node) || self.catalog.applied.is_some()
    }

    pub fn topic_count(&self) -> usize {
        self.catalog.topics.len()
    }

    /// Whether records of some partition may be lost.
    pub fn may_lack_records(&self) -> bool {
        self.losses().any(|(_, _, loss)| loss.may_repeat)
    }

    pub fn has_topics_in(&self, namespace: &str, names: &[&str]) -> bool {
        let mut topics = self.catalog.topics.values();
        topics.any(|(it, _)| *it.namespace == *namespace && names.contains(&&*it.name))
    }

    /// The retained messages that are really there.
    pub fn message_count(&self) -> u64 {
        self.partitions
            .values()
            .map(SalvagedPartition::message_count)
            .sum()
    }

    /// Each loss, with its topic and its partition's index. A topic that lives in memory has
    /// nothing to lose.
    pub fn losses(&self) -> impl Iterator<Item = (&super::TopicRecord, u32, &Loss)> {
        let all = self
            .partitions
            .iter()
            .map(|(id, it)| (&self.catalog.topics[&id.topic].0, id.index, &it.loss));
        all.filter(|(topic, _, loss)| topic.config.is_durable() && **loss != Loss::default())
    }

    /// What the catalog says of a partition, or the defaults if it says nothing.
    fn settings(&self, id: PartitionId) -> (Arc<TopicConfig>, Vec<GroupSpec>) {
        let Some((topic, groups)) = self.catalog.topics.get(&id.topic) else {
            return Default::default();
        };
        (
            topic.config.clone(),
            groups
                .iter()
                .map(|group| group.spec(id.index as usize))
                .collect(),
        )
    }

    fn salvaged(&mut self, id: PartitionId) -> &mut SalvagedPartition {
        if !self.partitions.contains_key(&id) {
            let (config, groups) = self.settings(id);
            self.partitions
                .insert(id, SalvagedPartition::new(id, config, groups));
        }
        self.partitions.get_mut(&id).expect("it has just been made")
    }
}
