//! Replays the primary's records on a standby, and makes the standby the primary.

use std::rc::Rc;
use std::time::Duration;

use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::PartitionId;
use crate::partition::Boot;
use crate::shard::runtime::PartitionRuntime;
use crate::shard::{LoggedTimes, Shard, accounting, configure};
use crate::storage::read_batch;

const MEMORY_RETRY: Duration = Duration::from_millis(2);
/// How many partitions a new primary takes over before it lets others have a turn.
const PARTITIONS_PER_YIELD: usize = 32;

/// Applies the records of one committed entry. Returns false, and applies none, if the shard has
/// become the primary meanwhile.
pub async fn replay(shard: &Shard, records: &[u8]) -> Result<bool> {
    wait_for_memory(shard).await;
    if super::of(shard).primary_boot().is_some() {
        return Ok(false);
    }
    let outcome = read_batch(records, |entry| {
        let replayed = shard.partitions.with(entry.partition, |runtime| {
            let messages_before = runtime.partition.retained().len();
            runtime.partition.replay(&entry)?;
            note_change(shard, runtime, messages_before);
            Ok(())
        });
        // Its topic has been deleted.
        replayed.unwrap_or(Ok(()))
    });
    outcome.map(|()| true).map_err(|what| {
        let message =
            format!("a record from the primary is inconsistent with this node's data: {what}");
        Error::new(ErrorKind::Damaged, message)
    })
}

/// A standby cannot refuse a record, so it waits for a checkpoint to free memory.
pub(super) async fn wait_for_memory(shard: &Shard) {
    let store = shard.expect_store();
    while store.cache.are_tails_far_too_large() {
        store.checkpointer.request();
        shard.host.sleep(MEMORY_RETRY).await;
    }
}

/// Does for a replica what a poll does after a change.
pub(super) fn note_change(shard: &Shard, runtime: &mut PartitionRuntime, messages_before: u64) {
    let store = shard.expect_store();
    runtime.partition.tick_replica();
    super::of(shard).note_logged(&runtime.partition);
    accounting::update(shard, runtime);
    if store.cache.are_tails_too_large() {
        store.checkpointer.request();
    }
    if !runtime.segments.is_empty() && runtime.partition.retained().len() < messages_before {
        store.checkpointer.note_shrunk(runtime.partition.id());
    }
}

/// From now on the shard replays nothing. It must have applied every earlier primary's records.
pub fn become_primary(shard: &Shard, boot: Boot) -> LoggedTimes {
    let replication = super::of(shard);
    replication.primary_boot.set(Some(boot));
    super::discard_incoming(shard, |_| true);
    replication.logged.get()
}

/// Takes over the partitions that no client has asked for yet, since they may have timers.
pub async fn take_over_the_rest(shard: Rc<Shard>) {
    let take_over = |id: PartitionId| {
        (shard.partitions).with(id, |it| configure::take_over_if_needed(&shard, it))
    };
    for (count, id) in (1..).zip(shard.partitions.ids()) {
        take_over(id);
        if count % PARTITIONS_PER_YIELD == 0 {
            shard.host.yield_now().await;
        }
    }
}
