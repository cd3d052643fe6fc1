//! Chooses which topics a scrape shows when there are too many.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::text::Labels;
use crate::broker::{GroupReading, TopicReading};
use crate::model::stats::TopicStats;
use crate::model::time::Time;
use crate::runtime::Host;
use crate::server::memory::Charge;

/// The memory charged for a topic or a group, not counting its labels.
const ROW_BYTES: usize = 2 * size_of::<Row<GroupReading>>();

/// A reading, and the labels of its samples.
pub type Row<T> = (Labels, T);

/// A topic's rank. The fields are compared in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Urgency {
    /// Producers are held back, dead letters are waiting to be moved, or a partition is fenced off.
    is_blocked: bool,
    has_backlog: bool,
    oldest_visible_age_ms: u64,
    changed_at: Time,
}

/// How many topics were seen, and how many were left out.
#[derive(Clone, Copy, Default)]
pub struct Coverage {
    pub topics: u64,
    pub omitted_empty: u64,
    pub omitted_with_backlog: u64,
}

pub struct TopTopics {
    /// Of topics with equal rank, the first one offered is kept. So every scrape shows the same
    /// idle topics.
    kept: BTreeMap<(Urgency, Reverse<u64>), TopicReading>,
    limit: usize,
    bytes: usize,
    charge: Charge,
    coverage: Coverage,
}

impl TopTopics {
    pub fn new(limit: usize, charge: Charge) -> Self {
        Self {
            kept: BTreeMap::new(),
            limit,
            bytes: 0,
            charge,
            coverage: Coverage::default(),
        }
    }

    /// Adds a topic, and evicts the lowest ranks if needed. A full memory budget shortens the list
    /// instead of failing the scrape, because that is when metrics are needed most.
    pub fn offer(&mut self, topic: TopicReading) {
        self.coverage.topics += 1;
        self.bytes += memory_bytes(&topic);
        self.kept
            .insert((Urgency::of(&topic), Reverse(self.coverage.topics)), topic);
        while (self.kept.len() > self.limit || !self.charge.try_cover(self.bytes))
            && let Some(((urgency, _), least)) = self.kept.pop_first()
        {
            self.bytes -= memory_bytes(&least);
            match urgency.has_backlog {
                true => self.coverage.omitted_with_backlog += 1,
                false => self.coverage.omitted_empty += 1,
            }
        }
    }

    pub fn coverage(&self) -> Coverage {
        self.coverage
    }

    /// The most urgent come first. The charge covers the rows.
    pub async fn into_rows(
        self,
        host: &dyn Host,
    ) -> (Vec<Row<TopicStats>>, Vec<Row<GroupReading>>, Charge) {
        let mut topics = Vec::with_capacity(self.kept.len());
        let mut groups =
            Vec::with_capacity(self.kept.values().map(|topic| topic.groups.len()).sum());
        for topic in self.kept.into_values().rev() {
            let labels = Labels::default()
                .with("namespace", &topic.namespace)
                .with("topic", &topic.name);
            groups.extend(
                topic
                    .groups
                    .into_iter()
                    .map(|group| (labels.clone().with("group", &group.name), group)),
            );
            topics.push((labels, topic.stats));
            if topics.len() % super::CHUNK_ROWS == 0 {
                host.yield_now().await;
            }
        }
        (topics, groups, self.charge)
    }
}

impl Urgency {
    fn of(topic: &TopicReading) -> Self {
        let groups = || topic.groups.iter().map(|group| &group.stats);
        let is_blocked = topic.stats.blocked_producers > 0
            || topic.stats.disk_limited
            || topic.stats.fenced_partitions > 0
            || groups().any(|stats| stats.moving > 0);
        Self {
            is_blocked,
            has_backlog: is_blocked
                || groups().any(|stats| stats.lag > 0 || stats.dead_letters > 0),
            oldest_visible_age_ms: groups()
                .map(|stats| stats.oldest_visible_age_ms)
                .max()
                .unwrap_or(0),
            changed_at: topic.changed_at,
        }
    }
}

/// Names count twice, which leaves room for escapes.
fn memory_bytes(topic: &TopicReading) -> usize {
    let row_bytes = ROW_BYTES + 2 * (topic.namespace.len() + topic.name.len());
    row_bytes
        + topic
            .groups
            .iter()
            .map(|group| row_bytes + 2 * group.name.len())
            .sum::<usize>()
}
