//! The topics and groups that a seed runs with.

use std::time::Duration;

use super::executor::Sim;
use crate::{Backoff, Durability, GroupConfig, Retention, TopicConfig};

pub const LEASE: Duration = Duration::from_millis(100);
/// Longer than any run, and than the clock's small jumps together. Only a leap that is believed
/// could use it up.
const MONTH: Duration = Duration::from_secs(30 * 86_400);

#[derive(Debug)]
pub struct TopicPlan {
    pub name: String,
    pub config: TopicConfig,
    pub groups: Vec<GroupConfig>,
    /// Whether its messages get delays, priorities and tenants.
    pub has_options: bool,
    pub largest_body: usize,
}

impl TopicPlan {
    pub fn durability(&self) -> Durability {
        self.config.durability.expect("every plan sets one")
    }

    pub fn is_stream(&self) -> bool {
        self.config.retention == Retention::Limits
    }

    /// Dead-lettering and replay change a key's order and a message's attempts, so neither is
    /// checked where it happens.
    pub fn dead_letters(&self, group: usize) -> bool {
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
    let group = |_| {
        GroupConfig::default()
            .lease(LEASE)
            .backoff(Backoff::steps([Duration::from_millis(
                sim.pick(&[0, 5, 40]),
            )]))
            .max_attempts(sim.pick(&[None, None, Some(1), Some(3)]))
            .max_in_flight(sim.pick(&[None, None, None, Some(4)]))
    };
    let groups = (0..sim.pick(&[1, 1, 2])).map(group).collect();
    let (has_options, largest_body) = (sim.one_in(3), sim.pick(&[50, 2000, 2000, 40_000]));
    TopicPlan {
        name: format!("topic-{number}"),
        config,
        groups,
        has_options,
        largest_body,
    }
}
