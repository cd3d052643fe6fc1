//! The changes to a partition that outlive a restart.
//!
//! A record holds everything that applying it needs. Replay never reads a message body or a
//! setting, so it gives the same state whatever has been reconfigured or compacted since.

use std::rc::Rc;
use std::sync::Arc;

use super::collections::offset_set::OffsetSet;
use super::compaction::CompactionProgress;
use super::group::schedule::SchedulePosition;
use super::log::block::Block;
use super::log::positions::{CommittedOffset, StoredPosition};
use super::move_sequence::MoveSequence;
use super::transaction::prepared_writes::{Placement, PreparedWrite, TransactionAttemptId};
use super::transaction::records::{TransactionKeyRef, TransactionRecord};
use crate::model::codec::{Codec, Decoded, Reader, codec_enum, codec_struct};
use crate::model::config::Retention;
use crate::model::ids::{ConnectionId, Epoch, GroupId, Offset, PartitionId};
use crate::model::message::{ProducerEpoch, Sequence};
use crate::model::receipt::Token;
use crate::model::stored::StoredMessage;
use crate::model::time::{Time, WallOffset};

/// A record in its place in a partition's log.
#[derive(Debug, PartialEq)]
pub struct Entry {
    pub partition: PartitionId,
    /// Rises by one with each of the partition's records.
    pub index: u64,
    pub epoch: Epoch,
    pub at: Time,
    pub record: Record,
}

#[derive(Debug, PartialEq)]
pub enum Record {
    /// New messages. For moved messages, `moved` is the last move among them, so that a repeat is
    /// recognised.
    Append {
        block: Rc<Block>,
        moved: Option<MoveId>,
        /// The first message's number, if a producer numbered them all consecutively.
        numbered: Option<Sequence>,
    },
    /// Offsets below `until` may be seen before they are synced, so recovery must not give them out
    /// again.
    Reserve {
        until: Offset,
    },
    Retain {
        retention: Retention,
    },
    AddGroup {
        group: GroupId,
        from: Offset,
    },
    RemoveGroup {
        group: GroupId,
    },
    Lease {
        group: GroupId,
        until: Time,
        grants: Vec<Grant>,
    },
    Extend {
        group: GroupId,
        offset: Offset,
        until: Time,
    },
    /// A message may be delivered again at `due`.
    Requeue {
        group: GroupId,
        offset: Offset,
        due: Time,
        why: RequeueReason,
    },
    /// A group is done with messages.
    Settle {
        group: GroupId,
        outcome: SettleOutcome,
        messages: Vec<OffsetAndSize>,
    },
    /// A group is to hand a message to another partition. A `Settle` follows once that has it.
    Move {
        group: GroupId,
        message: OffsetAndSize,
        sequence: MoveSequence,
        cause: MoveCause,
    },
    /// Messages leave every group and the log, unsettled.
    Evict {
        cause: Eviction,
        messages: Vec<OffsetAndSize>,
    },
    /// A group, or with `None` the whole partition, drops all its messages.
    Purge {
        group: Option<GroupId>,
    },
    /// A group drops the messages that are not leased.
    Clear {
        group: GroupId,
    },
    /// A group starts over with the retained messages at or above `to`.
    Seek {
        group: GroupId,
        to: Offset,
    },
    /// Sets a Kafka group's position. Only format 1 wrote this.
    Mark {
        group: GroupId,
        committed_offset: CommittedOffset,
    },
    /// The partition promises to make a transaction's write. `CommitWrite` or `DropWrite` follows.
    PrepareWrite {
        prepared_write: Rc<PreparedWrite>,
    },
    CommitWrite {
        attempt: TransactionAttemptId,
        placement: Placement,
        keeps_placement: bool,
    },
    DropWrite {
        attempt: TransactionAttemptId,
    },
    /// A transaction that this partition coordinates has reached a new stage.
    StoreTransaction {
        transaction: Arc<TransactionRecord>,
    },
    DropTransaction {
        key: TransactionKeyRef,
    },
    /// The wall clock has been set, and messages are stamped by the new offset from now on.
    SetWallOffset {
        wall_offset: WallOffset,
    },
    /// An ordinary group becomes a stored position, and what it has open becomes that position's
    /// backlog.
    ConvertGroup {
        group: GroupId,
    },
    /// With `None`, the position is forgotten.
    SetPosition {
        group: GroupId,
        position: Option<StoredPosition>,
    },
    /// A new primary has taken over. It has the effect that a start has on a lone broker.
    Resume,
    /// Why a message's attempt has failed. A `Requeue` follows.
    NoteFailure {
        group: GroupId,
        offset: Offset,
        reason: String,
    },
    /// A message that has never been delivered is due for this group, in spite of its delay.
    MakeDue {
        group: GroupId,
        message: OffsetAndSize,
    },
    /// From now on, this producer's batches belong to its transaction.
    BeginTransaction {
        producer: ProducerEpoch,
    },
    /// A position that is stored if the producer's transaction commits.
    StagePosition {
        producer: u64,
        group: GroupId,
        position: Option<StoredPosition>,
    },
    EndTransaction {
        producer: u64,
        commits: bool,
    },
    /// Superseded messages, which no group has open, leave the log.
    Compact {
        offsets: OffsetSet,
        bytes: u64,
    },
    FinishCompaction {
        progress: CompactionProgress,
    },
}

impl Record {
    /// The append of messages that come from a producer.
    pub(super) fn publish(block: Block, numbered: Option<Sequence>) -> Self {
        Self::Append {
            block: Rc::new(block),
            moved: None,
            numbered,
        }
    }
}

/// A record carries a message's size, so that applying it does not have to read the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffsetAndSize {
    pub offset: Offset,
    pub size: u32,
}

impl OffsetAndSize {
    pub fn of(message: &StoredMessage) -> Self {
        Self {
            offset: message.offset,
            size: message.packed().size(),
        }
    }
}

/// One message of a lease.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grant {
    pub offset: Offset,
    pub size: u32,
    pub token: Token,
    /// It comes after another message of its key in a run. A run shares one token.
    pub follows: bool,
    /// Not stored: the schedule that it belongs to is rebuilt after a restart.
    pub schedule_position: Option<SchedulePosition>,
    /// Not stored either, because it only affects that schedule.
    pub requeues_at_back: bool,
    /// Nor is this, since no connection outlives the broker.
    pub holder: Option<ConnectionId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequeueReason {
    /// The attempt failed.
    Retry,
    /// The attempt does not count.
    Refund,
    /// No attempt was under way.
    Reschedule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettleOutcome {
    Acked,
    Expired,
    /// It failed for the last time, and the group keeps no dead letters.
    Abandoned,
    Moved,
    Discarded,
    /// A replay that belongs to another group.
    Skipped,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MoveCause {
    /// It ran out of attempts, or of time for them.
    OutOfAttempts {
        reason: String,
    },
    Rejected {
        reason: String,
    },
    Expired,
    Overflow,
    Replay,
    /// An operator moves it to `topic`. The count of partitions is fixed here, so that a move which
    /// is sent again goes to the same one.
    Transfer {
        topic: String,
        partitions: u32,
    },
}

impl MoveCause {
    pub fn makes_dead_letter(&self) -> bool {
        !matches!(self, Self::Replay | Self::Transfer { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eviction {
    Expired,
    Overflow,
}

/// Names a move. A source hands over its moves in the order of their sequences.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MoveId {
    pub source: MoveSource,
    pub sequence: MoveSequence,
}

/// A group, and the index of the partition that it moves messages out of.
pub type MoveSource = (GroupId, u32);

codec_struct!(Entry {
    partition,
    index,
    epoch,
    at,
    record
});
codec_struct!(OffsetAndSize { offset, size });
codec_struct!(MoveId { source, sequence });
codec_enum!(Record {
    1 => Append { block, moved, numbered },
    2 => Reserve { until },
    3 => Retain { retention },
    4 => AddGroup { group, from },
    5 => RemoveGroup { group },
    6 => Lease { group, until, grants },
    7 => Extend { group, offset, until },
    8 => Requeue { group, offset, due, why },
    9 => Settle { group, outcome, messages },
    10 => Move { group, message, sequence, cause },
    11 => Evict { cause, messages },
    12 => Purge { group },
    13 => Seek { group, to },
    14 => PrepareWrite { prepared_write },
    15 => CommitWrite { attempt, placement, keeps_placement },
    16 => DropWrite { attempt },
    17 => StoreTransaction { transaction },
    18 => DropTransaction { key },
    19 => Clear { group },
    20 => Mark { group, committed_offset },
    21 => SetWallOffset { wall_offset },
    22 => SetPosition { group, position },
    23 => ConvertGroup { group },
    24 => Resume,
    25 => NoteFailure { group, offset, reason },
    26 => MakeDue { group, message },
    27 => BeginTransaction { producer },
    28 => StagePosition { producer, group, position },
    29 => EndTransaction { producer, commits },
    30 => Compact { offsets, bytes },
    31 => FinishCompaction { progress },
});
codec_enum!(Retention { 0 => Acked, 1 => Limits, 2 => Compacted });
codec_enum!(RequeueReason { 0 => Retry, 1 => Refund, 2 => Reschedule });
codec_enum!(SettleOutcome {
    0 => Acked,
    1 => Expired,
    2 => Abandoned,
    3 => Moved,
    4 => Discarded,
    5 => Skipped,
});
codec_enum!(MoveCause {
    0 => OutOfAttempts { reason },
    1 => Expired,
    2 => Replay,
    3 => Rejected { reason },
    4 => Overflow,
    5 => Transfer { topic, partitions },
});
codec_enum!(Eviction { 0 => Expired, 1 => Overflow });

impl Codec for Grant {
    fn put(&self, out: &mut Vec<u8>) {
        self.offset.put(out);
        self.size.put(out);
        self.token.put(out);
        self.follows.put(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        Ok(Self {
            offset: input.get()?,
            size: input.get()?,
            token: input.get()?,
            follows: input.get()?,
            schedule_position: None,
            requeues_at_back: false,
            holder: None,
        })
    }
}
