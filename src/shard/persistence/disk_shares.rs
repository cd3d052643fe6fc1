//! Shares the last of the disk's space, so that one topic cannot fill it for all.
//!
//! It is a dynamic threshold, as switches use for a shared buffer: a topic may hold a fixed
//! multiple of the space that is still spare. As the disk fills, that limit falls and meets the
//! largest topics first. Their publishes are refused, and the topics that hold less go on.
//!
//! A topic that drops its oldest messages is exempt if the spare space covers all that it can still
//! grow. It would not fill the disk, and refusing its publishes would never make it smaller.
//!
//! Only a checkpoint makes the data directory grow for good. So a shard measures the disk after
//! each of its own, and on a timer only while it holds a topic back.
//!
//! Invariant: a topic that is held back is in the list of the one shard that will release it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};

use super::postponement;
use super::sizes::Sizes;
use crate::model::config::TopicConfig;
use crate::model::ids::PartitionId;
use crate::model::packed::FRAMING_BYTES;
use crate::shard::{Shard, TopicAdmission};
use crate::storage::DiskSpace;

/// A topic may hold this many times the spare space. So one that is alone can use 16/17 of it.
const SPARE_MULTIPLE: u64 = 16;
/// With this much spare, no topic is held back, however large it is.
const AMPLE_BYTES: u64 = 8 << 30;
const MEASURE_INTERVAL: Duration = Duration::from_millis(250);
const PARTITIONS_PER_YIELD: usize = 1024;

/// What each topic may take of a disk that is short of space.
#[derive(Clone, Copy)]
struct Share {
    limit_bytes: u64,
    spare_bytes: u64,
}

struct HeldBack {
    topic: Arc<TopicAdmission>,
    /// One of its partitions on this shard.
    partition: PartitionId,
}

/// The task that holds back the topics of a shard's partitions, and releases them.
pub async fn run(shard: Rc<Shard>) {
    let store = shard.expect_store();
    let mut held_back = Vec::new();
    let mut has_grown = true;
    loop {
        // A disk that cannot be measured is left to `disk_space`, which acts when a write fails.
        let space = store.dir.space().await.ok();
        let share = space.and_then(|space| Share::of(space, &store.sizes));
        let is_affordable = space.is_some_and(|it| postponement::is_affordable(it, &store.sizes));
        store.postponement.set_allowed(store, is_affordable);
        held_back.retain(|topic| !release_if_within(&shard, topic, share));
        if let Some(share) = share.filter(|_| has_grown) {
            hold_back_over(&shard, share, &mut held_back).await;
        }
        let checkpoint = store.checkpointer.finished.raised();
        has_grown = if held_back.is_empty() {
            checkpoint.await;
            true
        } else {
            let woken = select(checkpoint, shard.host.sleep(MEASURE_INTERVAL)).await;
            matches!(woken, Either::Left(_))
        };
    }
}

impl Share {
    fn of(space: DiskSpace, sizes: &Sizes) -> Option<Self> {
        // Journal files that are yet to be made take up to the size of the reserve. So do the
        // messages in them, which reach their segments after a topic has been held back.
        let spare_bytes = space.free_bytes.saturating_sub(2 * sizes.reserve_bytes);
        // Some network file systems report no size at all.
        let is_short = spare_bytes < AMPLE_BYTES && space.total_bytes > 0;
        is_short.then(|| Self {
            limit_bytes: (spare_bytes * SPARE_MULTIPLE).max(sizes.journal_bytes),
            spare_bytes,
        })
    }

    fn is_exceeded_by(self, topic: &TopicAdmission, config: &TopicConfig) -> bool {
        let disk_bytes = topic.disk_bytes();
        disk_bytes > self.limit_bytes
            && growth_left_bytes(config, topic.messages(), disk_bytes)
                .is_none_or(|growth| growth > self.spare_bytes)
    }
}

/// How much more a topic takes before it drops a message for each new one, if it ever does. Within
/// a 64th of its capacity, it counts as full.
fn growth_left_bytes(config: &TopicConfig, messages: u64, disk_bytes: u64) -> Option<u64> {
    let left = |limit: u64, used: u64| (limit - limit / 64).saturating_sub(used);
    let message_bytes = disk_bytes.saturating_sub(messages * FRAMING_BYTES as u64);
    let by_size = config.max_bytes.map(|limit| left(limit, message_bytes));
    let average_bytes = disk_bytes / messages.max(1);
    let by_count = (config.max_messages).map(|it| left(it, messages).saturating_mul(average_bytes));
    let growth = by_size.into_iter().chain(by_count).min();
    growth.filter(|_| config.drops_for_room())
}

async fn hold_back_over(shard: &Shard, share: Share, held_back: &mut Vec<HeldBack>) {
    for (count, id) in (1..).zip(shard.partitions.ids()) {
        shard.partitions.with(id, |runtime| {
            let topic = runtime.handle.admission();
            if share.is_exceeded_by(topic, runtime.partition.config())
                && topic.set_disk_limited(true)
            {
                tracing::warn!(
                    topic = %topic.name,
                    namespace = %topic.namespace,
                    bytes = topic.disk_bytes(),
                    "the disk is nearly full: publishes to one of the largest topics are refused"
                );
                held_back.push(HeldBack {
                    topic: topic.clone(),
                    partition: id,
                });
            }
        });
        if count % PARTITIONS_PER_YIELD == 0 {
            shard.host.yield_now().await;
        }
    }
}

/// Returns whether it has released the topic. That takes an eighth less than the limit, so that a
/// topic at the limit is not held back and released over and over.
fn release_if_within(shard: &Shard, held: &HeldBack, share: Option<Share>) -> bool {
    let topic = &held.topic;
    let is_within = share.is_none_or(|share| {
        let share = Share {
            limit_bytes: share.limit_bytes - share.limit_bytes / 8,
            ..share
        };
        let is_over = (shard.partitions).with(held.partition, |runtime| {
            share.is_exceeded_by(topic, runtime.partition.config())
        });
        is_over != Some(true)
    });
    if is_within {
        let has_changed = topic.set_disk_limited(false);
        assert!(has_changed, "two shards held back one topic");
        tracing::info!(
            topic = %topic.name,
            namespace = %topic.namespace,
            "a topic is within its share of the disk again: publishing resumes"
        );
    }
    is_within
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn limit_with(total_bytes: u64, free_bytes: u64) -> Option<u64> {
        let sizes = Sizes {
            journal_bytes: 16 * MIB,
            segment_bytes: 64 * MIB,
            reserve_bytes: 64 * MIB,
            tail_files: 3,
            ring_bytes: 0,
        };
        let space = DiskSpace {
            total_bytes,
            free_bytes,
        };
        Share::of(space, &sizes).map(|share| share.limit_bytes)
    }

    #[test]
    fn only_a_disk_that_is_known_to_be_short_limits_topics() {
        assert_eq!(limit_with(u64::MAX, 9 << 30), None);
        assert_eq!(limit_with(0, 0), None);
        assert_eq!(limit_with(u64::MAX, 138 * MIB), Some(160 * MIB));
        assert_eq!(limit_with(u64::MAX, 0), Some(16 * MIB));
    }
}
