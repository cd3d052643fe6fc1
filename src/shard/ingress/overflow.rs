//! Keeps a `dropOldest` topic within its capacity, though its partitions may lie on different
//! shards.
//!
//! A partition first drops what it holds beyond an even share, so a busy one does not empty a quiet
//! one. That spares its newest message, which by itself may be more than a share. If the topic is
//! still too full, the partitions give way in the order of their [`Rank`], each ringing the next.
//! So the topic's newest message is the last to go.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::model::config::Overflow;
use crate::model::ids::Offset;
use crate::model::time::Time;
use crate::partition::Excess;
use crate::shard::poll::PartitionPoll;
use crate::shard::runtime::PartitionRuntime;

/// A topic that lives in memory keeps this much of its share of the budget free.
const MARGIN_BYTES: usize = 128 << 10;
/// How soon it drops more, while a producer still waits for memory.
const AGAIN_MS: u64 = 1;

/// A partition's place in the line to drop messages. Between the two ends, it is when a message
/// last arrived.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank(u64);

impl Rank {
    const BEYOND_SHARE: Self = Self(0);
    const NOTHING_TO_DROP: Self = Self(u64::MAX);
}

/// Where a partition shows its rank to the others. It moves down the line only after what was
/// dropped is counted.
pub struct Standing(AtomicU64);

impl Default for Standing {
    fn default() -> Self {
        Self(Rank::NOTHING_TO_DROP.0.into())
    }
}

impl Standing {
    fn rank(&self) -> Rank {
        Rank(self.0.load(SeqCst))
    }

    fn show(&self, rank: Rank) {
        self.0.store(rank.0, SeqCst);
    }
}

/// When a partition was first seen to have its present end.
#[derive(Clone, Copy, Default)]
pub struct LastArrival {
    end: Offset,
    at: Time,
}

impl PartitionPoll<'_> {
    /// Consumers have had their chance at the messages below this, unless some have come back while
    /// one waited.
    ///
    /// A request that came with their return does not count, or the outcome would hang on which the
    /// shard saw first.
    pub(in crate::shard) fn served_until(
        &self,
        load_before: (u64, u64),
        was_asked: bool,
    ) -> Offset {
        let partition = &self.runtime.partition;
        let is_wanted = was_asked && partition.load_on_capacity() > load_before;
        if is_wanted {
            Offset::ZERO
        } else {
            partition.committed()
        }
    }

    /// A topic that counts only waiting messages drops none at or above `served_until` yet: a
    /// consumer may want them.
    pub(in crate::shard) fn make_room(&mut self, served_until: Offset) {
        if self.runtime.partition.config().overflow != Overflow::DropOldest {
            return;
        }
        let end = self.runtime.partition.end();
        if self.runtime.last_arrival.end != end {
            // The turn's time was read before the mailbox, so it may be earlier than an arrival
            // elsewhere that came first.
            self.runtime.last_arrival = LastArrival {
                end,
                at: self.shard.shared.now(),
            };
            // Before the arrivals are counted, or a quiet partition could see the excess first and
            // give way for it.
            if has_spare(self.runtime) {
                self.runtime.handle.standing.show(Rank::BEYOND_SHARE);
            }
        }
        self.account();
        let droppable = if self.runtime.partition.config().counts_leased {
            end
        } else {
            served_until
        };
        let keeping_newest = Offset(end.0.saturating_sub(1)).min(droppable);
        if self.drop_oldest(keeping_newest, |runtime| {
            least(topic_excess(runtime), beyond_share(runtime))
        }) {
            self.take_turn(droppable);
        }
        if memory_excess(self.runtime) != Excess::default() {
            self.drop_oldest(end, memory_excess);
            if self.runtime.handle.admission.starved_of() > 0 {
                self.wake_at = self.turn.now.plus_ms(AGAIN_MS);
            }
        }
    }

    /// Has the next poll drop what this one showed to consumers, and they left.
    pub(in crate::shard) fn come_back_for_room(&mut self, served_until: Offset) {
        let (partition, config) = (&self.runtime.partition, self.runtime.partition.config());
        let has_spared = !config.counts_leased && served_until < partition.committed();
        if has_spared
            && config.overflow == Overflow::DropOldest
            && topic_excess(self.runtime) != Excess::default()
        {
            self.shard.schedule(self.runtime);
        }
    }

    /// Gives way if the topic is still too full and this partition is next, and otherwise rings the
    /// one that is.
    fn take_turn(&mut self, droppable: Offset) {
        let (id, is_over) = (self.runtime.handle.id(), |runtime: &PartitionRuntime| {
            topic_excess(runtime) != Excess::default()
        });
        let mut rank = Rank(self.runtime.last_arrival.at.0);
        if is_over(self.runtime) {
            if self
                .runtime
                .siblings
                .iter()
                .all(|handle| handle.id() == id || rank <= handle.standing.rank())
            {
                if !self.drop_oldest(droppable, topic_excess) {
                    return;
                }
                // All that it has left is leased or being moved.
                if is_over(self.runtime) {
                    rank = Rank::NOTHING_TO_DROP;
                }
            }
        } else if has_spare(self.runtime) {
            rank = Rank::BEYOND_SHARE;
        }
        if self.runtime.usage.messages == 0 {
            rank = Rank::NOTHING_TO_DROP;
        }
        self.runtime.handle.standing.show(rank);
        if is_over(self.runtime) {
            let able = self
                .runtime
                .siblings
                .iter()
                .filter(|handle| handle.standing.rank() != Rank::NOTHING_TO_DROP);
            able.min_by_key(|handle| handle.standing.rank())
                .inspect(|handle| handle.notify());
        }
    }

    /// Drops messages below `end` to make up an excess. Returns false if it must go on in a later
    /// poll.
    fn drop_oldest(
        &mut self,
        end: Offset,
        excess_of: impl Fn(&PartitionRuntime) -> Excess,
    ) -> bool {
        let mut is_done = excess_of(self.runtime) == Excess::default();
        if !is_done {
            self.attempt(|runtime, turn| {
                runtime
                    .partition
                    .drop_oldest(excess_of(runtime), end, turn)
                    .map(|()| is_done = true)
            });
            self.account();
        }
        is_done
    }
}

/// How far the whole topic is over its capacity, counting what this partition has dropped and not
/// yet reported.
fn topic_excess(runtime: &PartitionRuntime) -> Excess {
    let (total, (messages, bytes)) = (
        runtime.handle.admission.usage(),
        runtime.partition.load_on_capacity(),
    );
    let messages = total.messages.saturating_sub(runtime.usage.messages) + messages;
    let bytes = total.bytes.saturating_sub(runtime.usage.bytes) + bytes;
    beyond(runtime, (messages, bytes), 1)
}

fn beyond_share(runtime: &PartitionRuntime) -> Excess {
    beyond(
        runtime,
        runtime.partition.load_on_capacity(),
        runtime.siblings.len() as u64,
    )
}

fn has_spare(runtime: &PartitionRuntime) -> bool {
    runtime.partition.load_on_capacity().0 > 1 && beyond_share(runtime) != Excess::default()
}

/// How far some messages are over one of so many `shares` of the capacity.
fn beyond(runtime: &PartitionRuntime, (messages, bytes): (u64, u64), shares: u64) -> Excess {
    let over = |held: u64, limit: Option<u64>| {
        limit.map_or(0, |limit| held.saturating_sub(limit / shares))
    };
    let config = runtime.partition.config();
    Excess {
        messages: over(messages, config.max_messages),
        bytes: over(bytes, config.max_bytes),
    }
}

fn least(one: Excess, other: Excess) -> Excess {
    Excess {
        messages: one.messages.min(other.messages),
        bytes: one.bytes.min(other.bytes),
    }
}

/// What a topic that lives in memory drops when the budget runs short.
fn memory_excess(runtime: &PartitionRuntime) -> Excess {
    let admission = &runtime.handle.admission;
    if runtime.partition.config().is_durable()
        || admission.has_memory_for(admission.starved_of().max(MARGIN_BYTES))
    {
        return Excess::default();
    }
    // The newest batch stays, or a topic that others have squeezed could deliver nothing.
    let spare = runtime
        .partition
        .retained_bytes()
        .saturating_sub(runtime.unconfirmed_bytes as u64);
    Excess {
        messages: 0,
        bytes: spare.min(MARGIN_BYTES as u64),
    }
}
