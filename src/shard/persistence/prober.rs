//! Tries each fenced segment again, with exponential backoff, and lifts its [`fence`] once all of
//! it can be read or none of it is needed.
//!
//! One task probes one segment at a time, so a failing disk never has more than one probe to serve.
//!
//! Invariant: each fenced segment has exactly one probe, which is waiting or under way.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::select;

use super::fence;
use crate::model::error::Result;
use crate::model::ids::PartitionId;
use crate::model::time::Time;
use crate::runtime::Signal;
use crate::shard::Shard;

const FIRST_DELAY: Duration = Duration::from_millis(50);
const MAX_DELAY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Prober {
    waiting: RefCell<BTreeMap<(Time, Target), Attempts>>,
    fenced: RefCell<BTreeSet<PartitionId>>,
    wake: Signal,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Target {
    partition: PartitionId,
    segment: Option<u64>,
}

/// What the earlier probes of a segment have left for the next.
struct Attempts {
    delay: Duration,
    /// The file has passed up to here, so a probe that fails again reads little.
    verified_bytes: u64,
}

impl Prober {
    pub fn fenced_partitions(&self) -> usize {
        self.fenced.borrow().len()
    }

    pub(super) fn watch(&self, partition: PartitionId, segment: Option<u64>, now: Time) {
        self.fenced.borrow_mut().insert(partition);
        let attempts = Attempts {
            delay: FIRST_DELAY,
            verified_bytes: 0,
        };
        self.schedule(Target { partition, segment }, attempts, now);
        self.wake.raise();
    }

    /// For a partition that has been deleted. Its probes end when they are next due.
    pub fn forget(&self, partition: PartitionId) {
        self.fenced.borrow_mut().remove(&partition);
    }

    /// The task that probes a shard's fenced segments.
    pub async fn run(shard: Rc<Shard>) {
        let this = &shard.prober;
        loop {
            let now = shard.shared.now();
            let next = this.waiting.borrow().keys().next().map(|(due, _)| *due);
            match next {
                None => this.wake.raised().await,
                Some(due) if due > now => {
                    select(this.wake.raised(), shard.host.sleep(due - now)).await;
                }
                Some(_) => this.probe_next(&shard).await,
            }
        }
    }

    fn schedule(&self, target: Target, attempts: Attempts, now: Time) {
        let due = now + attempts.delay;
        self.waiting.borrow_mut().insert((due, target), attempts);
    }

    async fn probe_next(&self, shard: &Rc<Shard>) {
        let next = self.waiting.borrow_mut().pop_first();
        let ((_, target), mut attempts) = next.expect("a probe is due");
        let id = target.partition;
        let outcome = probe(shard, target, &mut attempts.verified_bytes).await;
        if outcome.is_err() {
            attempts.delay = (attempts.delay * 2).min(MAX_DELAY);
            self.schedule(target, attempts, shard.shared.now());
        } else if shard.update_partition(id, |it| fence::lift(it, target.segment)) == Some(true) {
            self.forget(id);
            // Rewriting has waited for this.
            shard.expect_store().checkpointer.note_shrunk(id);
        }
        shard.host.yield_now().await;
    }
}

/// Succeeds if the segment's fence can be lifted.
async fn probe(shard: &Rc<Shard>, target: Target, verified_bytes: &mut u64) -> Result<()> {
    let store = shard.expect_store();
    let id = target.partition;
    if let Some(number) = target.segment {
        let segment = (shard.partitions).with(id, |it| it.live_segment(number).cloned());
        let Some(segment) = segment.flatten() else {
            return Ok(());
        };
        store.segments.verify(id, &segment, verified_bytes).await?;
        // An index that was built from the damaged file lacks some frames.
        store.segments.forget_index(id, &segment);
    }
    // Frames that pass their checksums may still not hold the message that was wanted.
    let wanted = shard.partitions.with(id, |runtime| {
        let mut offsets = runtime.fence.failed_offsets(target.segment).iter().copied();
        offsets.find(|offset| runtime.partition.retained().contains(*offset))
    });
    if let Some(offset) = wanted.flatten() {
        let blocks = store.loader.read(shard, id, offset).await;
        blocks.map_err(|fault| fault.error)?;
    }
    Ok(())
}
