//! The randomly configured topics and groups that a seed's producers and consumers use.

use std::time::Duration;

use super::executor::Sim;
use crate::{Backoff, Durability, GroupConfig, Retention, TopicConfig};

pub const LEASE: Duration = Duration::from_millis(100);
/// Longer than any simulation, with all its small clock jumps. A message can only get this old if
/// the broker wrongly trusts a leap of the clock.
const MONTH: Duration = Duration::from_secs(30 * 86_400);

#[derive(Debug)]
pub struct TopicPlan {
    pub name: String,
    pub config: TopicConfig,
    pub groups: Vec<GroupConfig>,
    /// Whether its messages get delays, priorities and tenants.
    pub has_options: bool,
    pub max_body_bytes: usize,
}

/// A group, by its topic's index among the plans and its own index in that plan.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct GroupIndex {
    pub topic: usize,
    pub group: usize,
}

impl TopicPlan {
    pub fn durability(&self) -> Durability {
        self.config.durability.expect("every plan sets one")
    }

    pub fn is_stream(&self) -> bool {
        self.config.retention == Retention::Limits
    }

    /// Dead-lettering and replay change a key's order and a message's attempts, so neither is
    /// checked in such a group.
    pub fn has_dead_letters(&self, group: usize) -> bool {
        self.groups[group].max_attempts.is_some()
    }
}

pub fn group_name(group: usize) -> String {
    format!("group-{group}")
}

pub fn choose(sim: &Sim) -> Vec<TopicPlan> {
    (0..sim.pick(&[1, 2, 3]))
        .map(|number| choose_topic(sim, number))
        .collect()
}

fn choose_topic(sim: &Sim, number: usize) -> TopicPlan {
    use Durability::{Fsync, Memory, Write};
    let durability = sim.pick(&[Fsync, Fsync, Fsync, Write, Write, Memory]);
    let mut config = TopicConfig::default()
        .partitions(sim.pick(&[1, 1, 2, 3]))
        .durability(durability)
        .dedupe_window(MONTH);
    config.max_age_ms = sim.one_in(2).then_some(MONTH.as_millis() as u64);
    if durability != Memory && sim.one_in(4) {
        config.retention = Retention::Limits;
    } else if sim.one_in(4) {
        config = config.max_messages(sim.pick(&[5, 200]));
    }
    let groups = (0..sim.pick(&[1, 1, 2])).map(|_| choose_group(sim));
    TopicPlan {
        name: format!("topic-{number}"),
        config,
        groups: groups.collect(),
        has_options: sim.one_in(3),
        max_body_bytes: sim.pick(&[50, 2000, 2000, 40_000]),
    }
}

fn choose_group(sim: &Sim) -> GroupConfig {
    let backoff = Duration::from_millis(sim.pick(&[0, 5, 40]));
    GroupConfig::default()
        .lease(LEASE)
        .backoff(Backoff::steps([backoff]))
        .max_attempts(sim.pick(&[None, None, Some(1), Some(3)]))
        .max_in_flight(sim.pick(&[None, None, None, Some(4)]))
}
