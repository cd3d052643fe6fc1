//! Collects the stats of every topic, for a metrics scrape or a sorted list.
//!
//! Asking each partition separately would cost a poll and a timer per partition. Instead, each
//! shard gets one page of the catalog at a time and reads its own partitions in that page. So the
//! time between two yields does not grow with the number of topics.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::AddAssign;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, select, try_join_all};

use crate::broker::directory::{Directory, Key, TopicState};
use crate::broker::{Broker, INTERNAL_NAMESPACE};
use crate::model::error::Result;
use crate::model::ids::GroupId;
use crate::model::stats::{GroupStats, TopicStats};
use crate::model::time::Time;
use crate::partition::Partition;
use crate::runtime::Host;
use crate::shard::Shard;
use crate::shard::operation::{self, GroupRef};
use crate::storage::GroupRecord;

/// How many topics, or groups of a partition, are read before the task yields.
const YIELD_INTERVAL: usize = 128;
/// How long one collection waits in total for the disk, to learn the age of each oldest message.
/// Partitions cache the ages, so the next collection continues where this one stopped.
const DISK_WAIT_LIMIT: Duration = Duration::from_secs(1);

/// Which topics a collection is about, among those that the caller may see.
pub struct StatsScope<'a> {
    /// It gets a namespace and a name.
    pub has_topic: &'a dyn Fn(&str, &str) -> bool,
    /// Whether it is worth waiting for the disk to learn the age of a group's oldest message.
    pub needs_ages: bool,
}

/// By the group of a dead-letter queue, how many of its messages each other group has given up.
type DeadLetterCounts = BTreeMap<GroupId, BTreeMap<GroupId, u64>>;

/// A topic and its groups, over all their partitions.
pub struct TopicReading {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub stats: TopicStats,
    pub groups: Vec<GroupReading>,
    pub is_queue: bool,
    /// When the topic last changed.
    pub changed_at: Time,
}

pub struct GroupReading {
    pub name: Arc<str>,
    pub stats: GroupStats,
    pub is_paused: bool,
    pub lost: u64,
    /// False if the oldest visible message has not been read from disk yet.
    pub is_age_known: bool,
}

/// The summed counts of some of a topic's partitions.
#[derive(Default)]
struct TopicCounts {
    topic: TopicStats,
    /// In the catalog's order.
    groups: Vec<GroupCounts>,
    changed_at: Time,
    /// The groups whose oldest message is on disk, so that its age is not known yet.
    unknown_ages: Vec<UnknownAge>,
}

#[derive(Default)]
struct GroupCounts {
    stats: GroupStats,
    lost: u64,
}

/// A group in one partition, by their indexes in the [`TopicState`].
#[derive(Clone, Copy)]
struct UnknownAge {
    partition: usize,
    group: usize,
}

/// Calls `on_topic` for each topic in `scope`. `host` must be the executor that the caller runs on.
pub(crate) async fn collect_stats(
    broker: &Broker,
    host: &dyn Host,
    scope: StatsScope<'_>,
    mut on_topic: impl FnMut(TopicReading),
) -> Result<()> {
    let directory = broker.catalog().snapshot_owned();
    let mut disk_wait_left = if scope.needs_ages {
        DISK_WAIT_LIMIT
    } else {
        Duration::ZERO
    };
    let is_wanted = |(namespace, name): &Key| {
        **namespace != *INTERNAL_NAMESPACE
            && (scope.has_topic)(namespace, name)
            && broker.access().can_see_in(namespace, name)
    };
    let mut dead_letters = DeadLetterCounts::new();
    let mut topics = directory.all().peekable();
    while topics.peek().is_some() {
        let wanted = topics
            .by_ref()
            .take(YIELD_INTERVAL)
            .filter(|(key, _)| is_wanted(key));
        let page: Arc<[_]> = wanted.map(|(_, cell)| cell.load_full()).collect();
        let mut counts = count(broker, &page).await?;
        if !disk_wait_left.is_zero() && counts.iter().any(|count| !count.unknown_ages.is_empty()) {
            let started = broker.shared().now();
            select(pin!(load_ages(&page, &counts)), host.sleep(disk_wait_left)).await;
            disk_wait_left = disk_wait_left.saturating_sub(broker.shared().now() - started);
            counts = count(broker, &page).await?;
        }
        count_dead_letters(&directory, &page, &mut dead_letters).await;
        for (state, count) in page.iter().zip(counts) {
            on_topic(count.into_reading(state, &directory, &dead_letters));
        }
        host.yield_now().await;
    }
    Ok(())
}

/// A group's dead-letter queue and the id of that queue's group, unless it is empty.
fn dead_letter_queue(
    directory: &Directory,
    state: &TopicState,
    group: &GroupRecord,
) -> Option<(Arc<TopicState>, GroupId)> {
    let name = group
        .config
        .dead_letter_queue_of(&state.record.name, &group.name)?;
    let queue = directory.get(&state.record.namespace, &name)?.load_full();
    let id = queue.queue_group()?.0.id;
    (queue.admission().messages() > 0).then_some((queue, id))
}

/// Has `counts` cover the dead-letter queues of `page`. A queue that many groups share is asked only
/// once in a collection.
async fn count_dead_letters(
    directory: &Directory,
    page: &[Arc<TopicState>],
    counts: &mut DeadLetterCounts,
) {
    counts.retain(|_, by_source| by_source.len() > 1);
    let mut calls = Vec::new();
    for state in page {
        for (group, _) in &state.groups {
            if let Some((queue, group)) = dead_letter_queue(directory, state, group)
                && let Entry::Vacant(entry) = counts.entry(group)
            {
                entry.insert(BTreeMap::new());
                let source = None;
                calls.extend(queue.handles.iter().map(|handle| {
                    let counting = handle.call(operation::CountDeadLetters { group, source });
                    counting.map(move |counted| (group, counted.unwrap_or_default()))
                }));
            }
        }
    }
    for (group, counted) in join_all(calls).await {
        let by_source = counts.entry(group).or_default();
        for (source, count) in counted {
            *by_source.entry(source).or_default() += count;
        }
    }
}

async fn count(broker: &Broker, page: &Arc<[Arc<TopicState>]>) -> Result<Vec<TopicCounts>> {
    let mut is_involved = vec![false; broker.shared().shard_count()];
    page.iter()
        .flat_map(|state| state.handles.iter())
        .for_each(|handle| is_involved[handle.shard()] = true);
    let ask = |index| {
        let page = page.clone();
        broker
            .shared()
            .run(index, move |shard| count_on(shard, index, page))
    };
    let mut sums = Vec::from_iter(page.iter().map(|_| TopicCounts::default()));
    for counts in try_join_all(
        (0..is_involved.len())
            .filter(|index| is_involved[*index])
            .map(ask),
    )
    .await?
    {
        counts.into_iter().for_each(|(at, count)| sums[at] += count);
    }
    Ok(sums)
}

/// Counts the partitions that this shard owns. Each result has its topic's index in `page`.
async fn count_on(
    shard: Rc<Shard>,
    index: usize,
    page: Arc<[Arc<TopicState>]>,
) -> Result<Vec<(usize, TopicCounts)>> {
    let mut counts = Vec::new();
    let mut work = 0;
    for (at, state) in page.iter().enumerate() {
        for handle in state
            .handles
            .iter()
            .filter(|handle| handle.shard() == index)
        {
            match (
                shard.look_at(handle.id(), |partition, now| {
                    TopicCounts::of(partition, state, now)
                }),
                counts.last_mut(),
            ) {
                (Some(count), Some((last, sum))) if *last == at => *sum += count,
                (count, _) => counts.extend(count.map(|count| (at, count))),
            }
            work += state.groups.len().max(1);
            if work > YIELD_INTERVAL {
                shard.host().yield_now().await;
                work = 0;
            }
        }
    }
    Ok(counts)
}

/// Has the partitions read their oldest messages from disk. If a read fails, the age stays unknown.
async fn load_ages(page: &[Arc<TopicState>], counts: &[TopicCounts]) {
    let mut unknown_ages = Vec::new();
    for (state, count) in page.iter().zip(counts) {
        unknown_ages.extend(count.unknown_ages.iter().map(|unknown| (state, *unknown)));
    }
    for batch in unknown_ages.chunks(YIELD_INTERVAL) {
        let calls = batch.iter().map(|(state, unknown)| {
            let group = group_ref(&state.groups[unknown.group].0);
            state.handles[unknown.partition].call(operation::GetOldestAge { group })
        });
        join_all(Vec::from_iter(calls)).await;
    }
}

fn group_ref(group: &GroupRecord) -> GroupRef {
    if group.is_position() {
        GroupRef::Position(group.id)
    } else {
        GroupRef::Ordinary(group.id)
    }
}

impl TopicCounts {
    fn of(partition: &mut Partition, state: &TopicState, now: Time) -> Self {
        let mut count = Self {
            topic: partition.topic_counts(),
            changed_at: partition.logged_at(),
            ..Self::default()
        };
        count
            .groups
            .resize_with(state.groups.len(), GroupCounts::default);
        for (at, (group, _)) in state.groups.iter().enumerate() {
            // The catalog's page may be a moment older or newer than the partition.
            if group.is_position() || partition.has_group(group.id) {
                if group.is_position() {
                    count.groups[at].stats = partition.position_counts(group.id);
                } else {
                    count.groups[at].stats = partition.group_counts(group.id);
                    count.groups[at].lost = partition.lost(group.id);
                }
                match group_ref(group).oldest_age_ms(partition, now) {
                    Ok(age_ms) => count.groups[at].stats.oldest_visible_age_ms = age_ms,
                    Err(_) => count.unknown_ages.push(UnknownAge {
                        partition: partition.id().index as usize,
                        group: at,
                    }),
                }
            }
        }
        count
    }

    fn into_reading(
        self,
        state: &TopicState,
        directory: &Directory,
        dead_letters: &DeadLetterCounts,
    ) -> TopicReading {
        let namespace = state.record.namespace.clone();
        let name = state.record.name.clone();
        let mut groups = Vec::with_capacity(state.groups.len());
        for (at, ((group, handle), counts)) in state.groups.iter().zip(self.groups).enumerate() {
            let queue =
                (!dead_letters.is_empty()).then(|| dead_letter_queue(directory, state, group));
            let arrived = queue
                .flatten()
                .and_then(|(_, id)| dead_letters.get(&id)?.get(&group.id));
            groups.push(GroupReading {
                name: group.name.clone(),
                stats: GroupStats {
                    dead_letters: counts.stats.dead_letters + arrived.unwrap_or(&0),
                    consumers: handle.consumers(),
                    ..counts.stats
                },
                lost: counts.lost,
                is_paused: group.config.paused,
                is_age_known: self.unknown_ages.iter().all(|unknown| unknown.group != at),
            });
        }
        let mut stats = state.admission().stats();
        stats.absorb(self.topic);
        TopicReading {
            namespace,
            name,
            stats,
            groups,
            is_queue: state.queue_group().is_some(),
            changed_at: self.changed_at,
        }
    }
}

impl AddAssign for TopicCounts {
    fn add_assign(&mut self, more: Self) {
        self.topic.absorb(more.topic);
        self.groups
            .resize_with(more.groups.len(), GroupCounts::default);
        for (sum, more) in self.groups.iter_mut().zip(more.groups) {
            sum.stats.absorb(more.stats);
            sum.lost += more.lost;
        }
        self.changed_at = self.changed_at.max(more.changed_at);
        self.unknown_ages.extend(more.unknown_ages);
    }
}
