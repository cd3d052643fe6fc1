//! Runs the rounds of log compaction that a shard's partitions ask for, one at a time.
//!
//! It reads segments for itself, so that it does not push readers' blocks out of the cache. While
//! the shard takes publishes, it rests for most of the time.
//!
//! Invariant: its keys take no more than it has charged to the memory budget.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use super::Shard;
use super::configure::take_over_if_needed;
use super::persistence::fence;
use super::runtime::PartitionRuntime;
use crate::model::ids::{Offset, PartitionId};
use crate::partition::{Block, Round, Stall};

/// All shards' keys together may take the memory budget divided by this.
const BUDGET_SHARE: usize = 4;
/// However short memory is, a round may have its share divided by this. With less, it would read
/// the log very many times.
const GUARANTEED_SHARE: usize = 8;
/// A round starts with this much.
const MIN_KEY_BYTES: usize = 64 << 10;
/// Beside publishes, it works for this long, and then rests for a multiple of that.
const WORK_SLICE: Duration = Duration::from_micros(500);
const REST_MULTIPLE: u32 = 13;

#[derive(Default)]
pub struct Compactor {
    /// The first is being compacted.
    queue: RefCell<VecDeque<PartitionId>>,
    has_seen_publish: Cell<bool>,
}

impl Compactor {
    #[inline]
    pub fn note_publish(&self) {
        self.has_seen_publish.set(true);
    }

    pub fn request(shard: &Rc<Shard>, id: PartitionId) {
        let mut queue = shard.compactor.queue.borrow_mut();
        queue.push_back(id);
        if queue.len() == 1 {
            shard.host.spawn(Box::pin(Self::run(shard.clone())));
        }
    }

    async fn run(shard: Rc<Shard>) {
        let queue = &shard.compactor.queue;
        while let Some(id) = { queue.borrow().front().copied() } {
            compact(&shard, id).await;
            shard.update_partition(id, |it| it.partition.end_compaction(shard.shared.now()));
            queue.borrow_mut().pop_front();
        }
    }
}

/// One round. `None` if it was given up, because the partition has gone or cannot be read.
async fn compact(shard: &Rc<Shard>, id: PartitionId) -> Option<()> {
    let begin = |it: &mut PartitionRuntime| it.partition.begin_compaction(shard.shared.now());
    let mut round = shard.partitions.with(id, begin)?;
    let mut memory = KeyMemory::new(shard);
    let mut loaded = Vec::new();
    let mut worked = Duration::ZERO;
    while !shard.shared.is_stopping() {
        memory.grow_for(&round);
        let started = shard.shared.now();
        let outcome = shard.update_partition(id, |runtime| {
            take_over_if_needed(shard, runtime);
            let now = started.max(runtime.partition.logged_at());
            let outcome = (runtime.partition).compact(&mut round, &loaded, memory.bytes, now);
            runtime.append_to_log(shard.log());
            outcome
        });
        worked += shard.shared.now() - started;
        match outcome? {
            Ok(false) => break,
            Err(Stall::OnDisk(offset)) => {
                loaded.clear();
                loaded = load(shard, id, offset).await?;
            }
            _ if worked < WORK_SLICE => shard.host.yield_now().await,
            _ => match shard.compactor.has_seen_publish.take() {
                true => {
                    shard
                        .host
                        .sleep(std::mem::take(&mut worked) * REST_MULTIPLE)
                        .await
                }
                false => {
                    worked = Duration::ZERO;
                    shard.host.yield_now().await;
                }
            },
        }
    }
    if let Some(store) = shard.store() {
        store.checkpointer.note_shrunk(id);
    }
    Some(())
}

/// The blocks of the one frame that has `offset`.
async fn load(shard: &Rc<Shard>, id: PartitionId, offset: Offset) -> Option<Vec<Block>> {
    let loader = &shard.expect_store().loader;
    let fault = match loader.read_with_retries(shard, id, offset, 1).await {
        Ok(blocks) => return Some(blocks),
        Err(fault) => fault,
    };
    shard.partitions.with(id, |runtime| {
        // Otherwise it was removed meanwhile, and its segment was deleted.
        if runtime.partition.retained().contains(offset) {
            fence::raise(shard, runtime, fault);
            return None;
        }
        Some(Vec::new())
    })?
}

/// What a round has charged for its keys.
struct KeyMemory<'a> {
    shard: &'a Shard,
    bytes: usize,
}

impl<'a> KeyMemory<'a> {
    fn new(shard: &'a Shard) -> Self {
        shard.shared.budget.charge(shard.index, MIN_KEY_BYTES);
        Self {
            shard,
            bytes: MIN_KEY_BYTES,
        }
    }

    /// Keeps room for the keys to double, as far as the budget has any to spare.
    fn grow_for(&mut self, round: &Round) {
        let shared = &self.shard.shared;
        let share = shared.budget.total() / BUDGET_SHARE / shared.shard_count();
        let wanted = (2 * round.memory_bytes() + MIN_KEY_BYTES).min(share);
        let more = wanted.saturating_sub(self.bytes);
        if wanted <= share / GUARANTEED_SHARE {
            shared.budget.charge(self.shard.index, more);
            self.bytes += more;
        } else if more > 0
            && shared
                .budget
                .try_charge(self.shard.index, || usize::MAX, more)
        {
            self.bytes += more;
        }
    }
}

impl Drop for KeyMemory<'_> {
    fn drop(&mut self) {
        self.shard
            .shared
            .budget
            .release(self.shard.index, self.bytes);
    }
}
