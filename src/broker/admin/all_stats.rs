//! Collects the stats of every topic, for a metrics scrape.
//!
//! Asking each partition separately would cost a poll and a timer per partition. Instead, each
//! shard gets one page of the catalog at a time and reads its own partitions in that page. So the
//! time between two yields does not grow with the number of topics.

use std::ops::AddAssign;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, select, try_join_all};

use crate::broker::directory::{Directory, Key, TopicState};
use crate::broker::{Broker, INTERNAL_NAMESPACE};
use crate::model::error::Result;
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

/// A topic and its groups, over all their partitions.
pub struct TopicReading {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub stats: TopicStats,
    pub groups: Vec<GroupReading>,
    /// When the topic last changed.
    pub changed_at: Time,
}

pub struct GroupReading {
    pub name: Arc<str>,
    pub stats: GroupStats,
    pub is_paused: bool,
    /// False if the oldest visible message has not been read from disk yet.
    pub is_age_known: bool,
}

/// The summed counts of some of a topic's partitions.
#[derive(Default)]
struct TopicCounts {
    topic: TopicStats,
    /// In the catalog's order.
    groups: Vec<GroupStats>,
    changed_at: Time,
    /// The groups whose oldest message is on disk, so that its age is not known yet.
    unknown_ages: Vec<UnknownAge>,
}

/// A group in one partition, by their indexes in the [`TopicState`].
#[derive(Clone, Copy)]
struct UnknownAge {
    partition: usize,
    group: usize,
}

/// Calls `on_topic` for each topic, in any namespace, that the caller may see and whose name
/// starts with `prefix`. `host` must be the executor that the caller runs on.
pub(crate) async fn collect_stats(
    broker: &Broker,
    host: &dyn Host,
    prefix: &str,
    mut on_topic: impl FnMut(TopicReading),
) -> Result<()> {
    let directory = broker.catalog().snapshot_owned();
    let mut disk_wait_left = DISK_WAIT_LIMIT;
    let is_wanted = |(namespace, name): &Key| {
        **namespace != *INTERNAL_NAMESPACE
            && name.starts_with(prefix)
            && broker.within(namespace).access().can_see(name)
    };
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
        page.iter()
            .zip(counts)
            .for_each(|(state, count)| on_topic(count.into_reading(state, &directory)));
        host.yield_now().await;
    }
    Ok(())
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
            .resize_with(state.groups.len(), GroupStats::default);
        for (at, (group, _)) in state.groups.iter().enumerate() {
            // The catalog's page may be a moment older or newer than the partition.
            if group.is_position() || partition.has_group(group.id) {
                count.groups[at] = match group.is_position() {
                    true => partition.position_counts(group.id),
                    false => partition.group_counts(group.id),
                };
                match group_ref(group).oldest_age_ms(partition, now) {
                    Ok(age_ms) => count.groups[at].oldest_visible_age_ms = age_ms,
                    Err(_) => count.unknown_ages.push(UnknownAge {
                        partition: partition.id().index as usize,
                        group: at,
                    }),
                }
            }
        }
        count
    }

    fn into_reading(self, state: &TopicState, directory: &Directory) -> TopicReading {
        let namespace = state.record.namespace.clone();
        let name = state.record.name.clone();
        let groups =
            state
                .groups
                .iter()
                .zip(self.groups)
                .enumerate()
                .map(|(at, ((group, _), stats))| {
                    let target = group.config.dead_letter_queue_of(&name, &group.name);
                    let target = target.and_then(|target| directory.get(&namespace, &target));
                    let dead_letters =
                        stats.moving + target.map_or(0, |cell| cell.load().admission().messages());
                    GroupReading {
                        name: group.name.clone(),
                        stats: GroupStats {
                            dead_letters,
                            ..stats
                        },
                        is_paused: group.config.paused,
                        is_age_known: self.unknown_ages.iter().all(|unknown| unknown.group != at),
                    }
                });
        let groups = groups.collect();
        let mut stats = state.admission().stats();
        stats.absorb(self.topic);
        TopicReading {
            namespace,
            name,
            stats,
            groups,
            changed_at: self.changed_at,
        }
    }
}

impl AddAssign for TopicCounts {
    fn add_assign(&mut self, more: Self) {
        self.topic.absorb(more.topic);
        self.groups
            .resize_with(more.groups.len(), GroupStats::default);
        self.groups
            .iter_mut()
            .zip(more.groups)
            .for_each(|(sum, more)| sum.absorb(more));
        self.changed_at = self.changed_at.max(more.changed_at);
        self.unknown_ages.extend(more.unknown_ages);
    }
}
