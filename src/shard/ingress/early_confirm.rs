//! Confirms a blocking publish to a `memory` topic before its shard has run.
//!
//! Putting a thread to sleep and waking it costs ten times as much as storing its message. So at
//! the end of a poll, a partition tells its empty mailbox which offsets come next. A library thread
//! that adds a message then knows its offset, and returns. Any other use of the mailbox withdraws
//! the offsets, and publishes wait for the shard until the mailbox is empty again.
//!
//! Invariants:
//!
//! - Only the mailbox's oldest batch has messages that were confirmed early, and then it has no
//!   others.
//! - That batch is appended before anything else is, and before the partition answers any request
//!   that came after the confirm.

use std::ops::Range;

use crate::model::config::Durability;
use crate::model::ids::Offset;
use crate::model::outcome::Appended;
use crate::model::time::Time;
use crate::shard::runtime::PartitionRuntime;
use crate::shard::{Shard, accounting};

/// How many messages may be confirmed ahead of the shard. It bounds how far producers can run
/// before consumers get their turn.
const MAX_AHEAD: u32 = 64;

/// A mailbox's part.
#[derive(Default)]
pub(super) struct EarlyConfirms {
    /// The offsets that the next messages are sure to get.
    offsets: Range<Offset>,
    /// The first offset and the count of the confirmed messages in the oldest batch.
    waiting: Option<(Offset, u32)>,
    /// Whether a poll has yet to show a confirmed message to the groups.
    is_unserved: bool,
}

impl EarlyConfirms {
    pub fn can_confirm(&self) -> bool {
        !self.offsets.is_empty() && self.waiting.is_none_or(|(_, count)| count < MAX_AHEAD)
    }

    /// Returns the offset of a message that has just been added to the only batch.
    pub fn confirm(&mut self) -> Offset {
        debug_assert!(self.can_confirm());
        let offset = self.offsets.start;
        self.offsets.start = offset.next();
        self.waiting.get_or_insert((offset, 0)).1 += 1;
        self.is_unserved = true;
        offset
    }

    pub fn withdraw(&mut self) {
        self.offsets = Range::default();
    }

    pub fn has_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    /// For when the oldest batch is taken. Returns the offset at which it must be appended.
    pub fn take_waiting(&mut self) -> Option<Offset> {
        self.waiting.take().map(|(first, _)| first)
    }

    pub fn is_unserved(&self) -> bool {
        self.is_unserved
    }

    /// For the end of a poll. `offsets` follow all that the partition has appended.
    pub fn renew(&mut self, offsets: Range<Offset>, is_mailbox_empty: bool) {
        self.is_unserved = self.has_waiting();
        if is_mailbox_empty || offsets.is_empty() {
            self.offsets = offsets;
        }
    }
}

/// Tells the mailbox which offsets come next, or that they are not certain.
pub(in crate::shard) fn renew(shard: &Shard, runtime: &mut PartitionRuntime) {
    let offsets = certain_offsets(shard, runtime);
    if runtime.confirms_early || !offsets.is_empty() {
        runtime.confirms_early = runtime.handle.renew_early_confirms(offsets);
    }
}

fn certain_offsets(shard: &Shard, runtime: &PartitionRuntime) -> Range<Offset> {
    let partition = &runtime.partition;
    let config = partition.config();
    // With several partitions, a group's scheduler would not know of the message yet. With
    // priorities or tenants, it might have to go ahead of what is on offer. `dropOldest` must see
    // the consumers and the new messages in the same poll.
    let is_certain = config.durability == Some(Durability::Memory)
        && config.partitions == 1
        && !config.drops_for_room()
        && !partition.has_scheduled_messages()
        && !partition.has_uncommitted()
        && runtime.commits.is_empty()
        && shard.replication().is_none();
    match (is_certain, shard.log()) {
        (false, _) => Range::default(),
        (true, None) => partition.end()..Offset(u64::MAX),
        // An offset that is not reserved could be given out again after a crash.
        (true, Some(_)) => partition.end()..runtime.commits.reserved_until(),
    }
}

/// Withdraws the offsets and appends what has been confirmed. Whatever reads or changes a partition
/// for a caller, other than by delivering from it, calls this first.
#[inline]
pub(in crate::shard) fn catch_up(shard: &Shard, runtime: &mut PartitionRuntime, now: Time) {
    if !runtime.confirms_early || !runtime.handle.withdraw_early_confirms() {
        return;
    }
    let taken = runtime.take_batch(&mut Vec::new());
    let taken = taken.expect("the confirmed messages are in the mailbox");
    shard.meter.replace_memory(0, taken.batch.memory_bytes);
    let now = now.max(runtime.partition.logged_at());
    let partition = &mut runtime.partition;
    partition.set_clock(shard.shared.clock.reading_at(now));
    let appended = partition.append(taken.messages, None, None, now);
    assert_offsets_were_kept(taken.confirmed_from, &appended);
    partition.commit(partition.end());
    runtime.append_to_log(shard.log());
    accounting::update(shard, runtime);
    taken.batch.resolver.resolve(Ok(appended));
    shard.run_queue.schedule(runtime);
    shard.wake();
}

#[inline]
pub(in crate::shard) fn assert_offsets_were_kept(first: Option<Offset>, appended: &Appended) {
    assert!(
        first.is_none_or(|first| first == appended.first && appended.repeats.is_empty()),
        "a message was stored at another offset than its confirm gave"
    );
}
