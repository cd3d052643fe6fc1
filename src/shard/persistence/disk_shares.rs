//! Shares the last of the disk's space, so that one topic cannot fill it for all.
//!
//! It is a dynamic threshold, as switches use for a shared buffer: a topic may hold a fixed
//! multiple of the space that is still spare. As the disk fills, that limit falls and meets the
//! largest topics first. Their publishes are refused, and the topics that hold less go on.
//!
//! Only a checkpoint makes the data directory grow for good. So a shard measures the disk after
//! each of its own, and on a timer only while it holds a topic back.
//!
//! Invariant: a topic that is held back is in the list of the one shard that will release it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};

use super::sizes::Sizes;
use crate::shard::{Shard, TopicAdmission};
use crate::storage::DiskSpace;

/// A topic may hold this many times the spare space. So one that is alone can use 16/17 of it.
const SPARE_MULTIPLE: u64 = 16;
/// With this much spare, no topic is held back, however large it is.
const AMPLE_BYTES: u64 = 8 << 30;
const MEASURE_INTERVAL: Duration = Duration::from_millis(250);
const PARTITIONS_PER_YIELD: usize = 1024;

/// The task that holds back the topics of a shard's partitions, and releases them.
pub async fn run(shard: Rc<Shard>) {
    let store = shard.expect_store();
    let mut held_back = Vec::new();
    let mut has_grown = true;
    loop {
        // A disk that cannot be measured is left to `disk_space`, which acts when a write fails.
        let space = store.dir.space().await.ok();
        let limit = space.and_then(|space| limit_bytes(space, &store.sizes));
        held_back.retain(|topic: &Arc<TopicAdmission>| !release_if_within(topic, limit));
        if let Some(limit) = limit.filter(|_| has_grown) {
            hold_back_over(&shard, limit, &mut held_back).await;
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

/// The most that one topic may hold, if there is a limit.
fn limit_bytes(space: DiskSpace, sizes: &Sizes) -> Option<u64> {
    // Journal files that are yet to be made take up to the size of the reserve. So do the messages
    // in them, which reach their segments after a topic has been held back.
    let spare_bytes = space.free_bytes.saturating_sub(2 * sizes.reserve_bytes);
    // Some network file systems report no size at all.
    let is_short = spare_bytes < AMPLE_BYTES && space.total_bytes > 0;
    is_short.then(|| (spare_bytes * SPARE_MULTIPLE).max(sizes.journal_bytes))
}

async fn hold_back_over(shard: &Shard, limit: u64, held_back: &mut Vec<Arc<TopicAdmission>>) {
    for (count, id) in (1..).zip(shard.partitions.ids()) {
        shard.partitions.with(id, |runtime| {
            let topic = runtime.handle.admission();
            if topic.disk_bytes() > limit && topic.set_disk_limited(true) {
                tracing::warn!(
                    topic = %topic.name,
                    namespace = %topic.namespace,
                    bytes = topic.disk_bytes(),
                    "the disk is nearly full: publishes to one of the largest topics are refused"
                );
                held_back.push(topic.clone());
            }
        });
        if count % PARTITIONS_PER_YIELD == 0 {
            shard.host.yield_now().await;
        }
    }
}

/// Returns whether it has released the topic. That takes an eighth less than the limit, so that a
/// topic at the limit is not held back and released over and over. A deleted topic holds nothing.
fn release_if_within(topic: &TopicAdmission, limit: Option<u64>) -> bool {
    let is_within = limit.is_none_or(|limit| topic.disk_bytes() <= limit - limit / 8);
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
            ring_bytes: 0,
        };
        let space = DiskSpace {
            total_bytes,
            free_bytes,
        };
        limit_bytes(space, &sizes)
    }

    #[test]
    fn only_a_disk_that_is_known_to_be_short_limits_topics() {
        assert_eq!(limit_with(u64::MAX, 9 << 30), None);
        assert_eq!(limit_with(0, 0), None);
        assert_eq!(limit_with(u64::MAX, 138 * MIB), Some(160 * MIB));
        assert_eq!(limit_with(u64::MAX, 0), Some(16 * MIB));
    }
}
