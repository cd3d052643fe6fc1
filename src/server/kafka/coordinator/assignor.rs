//! Works out which member should have each partition, under the consumer protocol.
//!
//! Invariant: each partition of a topic that some member subscribes to goes to exactly one of those
//! members.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::ids::TopicId;
use crate::server::kafka::error::{ErrorCode, KafkaResult};

pub type Partitions = BTreeSet<(TopicId, i32)>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Assignor {
    /// Balances the members, and moves as few partitions as it can.
    #[default]
    Uniform,
    /// Gives each member a range of each topic, so that partitions with one number stay together.
    Range,
}

/// A topic's number of partitions, and the members that subscribe to it, in order.
#[derive(Default)]
pub struct Demand {
    pub partitions: i32,
    pub members: Vec<usize>,
}

impl Assignor {
    pub fn named(name: &str) -> KafkaResult<Self> {
        let found = [Self::Uniform, Self::Range]
            .into_iter()
            .find(|it| it.name() == name);
        found.ok_or_else(|| {
            ErrorCode::UnsupportedAssignor.with_message("the assignor must be uniform or range")
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// Replaces each member's target.
    pub fn assign(self, topics: &BTreeMap<TopicId, Demand>, targets: &mut [Partitions]) {
        match self {
            Self::Uniform => assign_uniformly(topics, targets),
            Self::Range => assign_ranges(topics, targets),
        }
    }
}

fn assign_ranges(topics: &BTreeMap<TopicId, Demand>, targets: &mut [Partitions]) {
    targets.iter_mut().for_each(Partitions::clear);
    for (
        id,
        Demand {
            partitions,
            members,
        },
    ) in topics
    {
        for index in 0..*partitions {
            let member = members[index as usize * members.len() / *partitions as usize];
            targets[member].insert((*id, index));
        }
    }
}

fn assign_uniformly(topics: &BTreeMap<TopicId, Demand>, targets: &mut [Partitions]) {
    let mut owners = BTreeMap::new();
    for (member, target) in targets.iter_mut().enumerate() {
        target.retain(|(id, index)| {
            let is_valid =
                |it: &Demand| *index < it.partitions && it.members.binary_search(&member).is_ok();
            topics.get(id).is_some_and(is_valid)
                && *owners.entry((*id, *index)).or_insert(member) == member
        });
    }
    // Each move lowers the sum of the squares of the loads, so this ends.
    let mut has_moved = true;
    while std::mem::take(&mut has_moved) {
        for (id, demand) in topics {
            let loads = demand.members.iter().map(|it| (targets[*it].len(), *it));
            let mut by_load = BTreeSet::from_iter(loads);
            // Those with no owner come first, so that no other moves needlessly.
            let (owned, free): (Vec<_>, Vec<_>) = (0..demand.partitions)
                .map(|it| (*id, it))
                .partition(|it| owners.contains_key(it));
            for partition in free.into_iter().chain(owned) {
                let (least, taker) = *by_load.first().expect("a topic has a subscriber");
                if let Some(&owner) = owners.get(&partition) {
                    let load = targets[owner].len();
                    if load <= least + 1 {
                        continue;
                    }
                    targets[owner].remove(&partition);
                    by_load.remove(&(load, owner));
                    by_load.insert((load - 1, owner));
                }
                targets[taker].insert(partition);
                by_load.remove(&(least, taker));
                by_load.insert((least + 1, taker));
                owners.insert(partition, taker);
                has_moved = true;
            }
        }
    }
}
