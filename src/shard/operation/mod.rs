//! Everything that can be asked of a partition, apart from publishing and consuming.
//!
//! An operation is plain data. This file lists each one with its reply, `requirements` says what
//! each needs first and how durable it must be before its reply goes out, and `run` carries it out.
//!
//! An operation that stalls is run again once the stall is resolved. So it must change nothing
//! before its last stall, or else keep its progress in its own fields.

mod pending;
mod requirements;
mod run;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

pub(super) use self::pending::{FinishedOperation, PendingOperation};
use crate::model::config::Retention;
use crate::model::error::Result;
use crate::model::ids::{ConnectionId, GroupId, Offset};
use crate::model::message::{EpochSequence, ProducerEpoch, Sequence};
use crate::model::outcome::Appended;
use crate::model::receipt::{Receipt, Token};
use crate::model::stats::{GroupOffsets, GroupStats, PartitionOffsets, TopicStats};
use crate::model::stored::StoredMessage;
use crate::model::time::{Time, WallTime};
use crate::partition::{
    AdminOutcome, FetchOptions, FetchResult, FoundPosition, FoundStatus, Isolation, LogBounds,
    Move, MoveCause, MoveId, MoveSequence, MoveSource, Page, Search, StoredPosition,
    TransactionAttemptId, TransactionKeyRef, TransactionRecord,
};

/// One kind of [`Operation`], which ties it to the type of its reply.
pub trait Request: Into<Operation> {
    type Reply: Send + 'static;

    /// Panics if `reply` belongs to another kind of operation.
    fn unwrap_reply(reply: Reply) -> Self::Reply;
}

/// Declares a struct for each operation, and the enums [`Operation`] and [`Reply`] over them all.
macro_rules! operations {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* $(,)? } -> $reply:ty;)+) => {
        $(
            $(#[$doc])*
            #[derive(Clone)]
            pub struct $name {
                $(pub $field: $type),*
            }

            impl From<$name> for Operation {
                fn from(request: $name) -> Self {
                    Self::$name(request)
                }
            }

            impl Request for $name {
                type Reply = $reply;

                fn unwrap_reply(reply: Reply) -> $reply {
                    match reply {
                        Reply::$name(reply) => reply,
                        _ => unreachable!("{} got another operation's reply", stringify!($name)),
                    }
                }
            }
        )+

        pub enum Operation {
            $($name($name)),+
        }

        pub enum Reply {
            $($name($reply)),+
        }
    };
}

operations! {
    /// Does nothing. Its reply shows that the shard has handled all that was sent before it.
    Barrier {} -> ();

    // The log.

    GetTopicStats {} -> TopicStats;
    GetOffsets {} -> PartitionOffsets;
    /// The offset that a position stands for.
    Locate { search: Search } -> Offset;
    /// The first message whose producer's timestamp is at or after `time`, and that timestamp.
    FindEventTime { search: Search, time: WallTime } -> Option<(Offset, WallTime)>;
    /// The newest retained message below `end`.
    FindLastOffset { end: Offset } -> Option<Offset>;
    /// A page of what a group has yet to settle, or with no group, of what is retained.
    Read { group: Option<GroupId>, from: Offset, max_messages: usize } -> Page;
    GetBounds {} -> LogBounds;
    /// Messages in their packed or compressed form.
    Fetch { from: Offset, options: FetchOptions } -> FetchResult;
    /// Replies once a fetch would get past `from`.
    AwaitFetch { from: Offset, isolation: Isolation } -> ();
    /// Replies once there is a message at or after `from`.
    AwaitMessages { from: Offset } -> ();
    /// The sequence number that a Kafka batch of `count` records would have, if it is acceptable.
    NumberBatch { sequence: EpochSequence, count: u64 } -> Option<Sequence>;
    /// What an earlier publish with this dedupe key or these sequence numbers was answered.
    FindDuplicate { dedupe_key: Option<Vec<u8>>, sequences: Vec<Sequence> } -> Option<Appended>;
    /// Drops the messages below `end` that are not leased. `retained_before` starts as `None`.
    Trim { end: Offset, retained_before: Option<u64> } -> Trimmed;
    /// Drops every message. Replies with how many.
    PurgeTopic {} -> u64;
    /// What the partition holds, and how many of those it would keep from `start` on.
    CountKept { start: Search, retention: Retention } -> (TopicStats, u64);

    // Groups.

    /// It waits for delays to be indexed for at most `indexing_turns` turns.
    GetGroupStats { group: GroupRef, indexing_turns: u32 } -> GroupStats;
    /// Likewise, for the one stat that needs no message to be read.
    CountVisible { group: GroupId, indexing_turns: u32 } -> u64;
    /// How long the next message has been due, in milliseconds.
    GetOldestAge { group: GroupRef } -> u64;
    GetGroupOffsets { group: GroupRef } -> GroupOffsets;
    /// Drops all that the group has yet to settle. Replies with how many.
    PurgeGroup { group: GroupRef } -> u64;
    /// Likewise, but it spares what is leased.
    PurgeWaiting { group: GroupId } -> u64;
    /// Replies with the lag afterwards.
    Seek { group: GroupRef, to: Search } -> u64;
    /// How many unsettled messages such a seek would skip.
    CountSkipped { group: GroupRef, to: Search } -> u64;

    // Single messages.

    /// One for each of `messages`, unless that has been settled.
    GetStatuses { group: GroupId, messages: Vec<StoredMessage> } -> Vec<Option<FoundStatus>>;
    /// How many messages each connection has leased.
    CountLeases { group: GroupId } -> BTreeMap<ConnectionId, u64>;
    /// The token of a message's latest lease, unless that never runs out.
    FindTimedLease { group: GroupId, offset: Offset } -> Option<Token>;
    /// The first unsettled message from `from` on that may have come from another queue.
    FindMoved { group: GroupId, from: Offset } -> Option<Offset>;
    CancelMessage { group: GroupId, message: StoredMessage } -> AdminOutcome;
    MakeMessageDue { group: GroupId, message: StoredMessage } -> AdminOutcome;

    // Stored positions.

    GetPosition { group: GroupId } -> FoundPosition;
    /// Replies with whether the group had no position here before.
    SetPosition { group: GroupId, position: StoredPosition } -> bool;
    ForgetPosition { group: GroupId } -> ();
    /// Replies with whether the group is left with no position here.
    ForgetStalePosition { group: GroupId, age_ms: u64 } -> bool;

    // Moves to and from dead-letter queues.

    /// The oldest messages that the group has undertaken to hand over.
    GetPendingMoves { group: GroupId } -> Vec<Move>;
    /// The sequence number of the last move that came from `source`.
    GetLastArrival { source: MoveSource } -> MoveSequence;
    /// Stores moved messages. With an `audience`, they are for that group alone.
    AcceptMoves { audience: Option<GroupId>, last: MoveId, packed: Bytes } -> ();
    FinishMoves { group: GroupId, sequences: Vec<MoveSequence>, are_unrouted: bool } -> ();
    CancelMoves { group: GroupId, sequences: Vec<MoveSequence> } -> ();
    /// Replies once the moves that were pending at first have finished. `last` starts as `None`.
    AwaitMoves { group: GroupId, last: Option<MoveSequence> } -> ();
    /// How many unsettled messages are each other group's dead letters, or only those of `source`.
    CountDeadLetters { group: GroupId, source: Option<GroupId> } -> BTreeMap<GroupId, u64>;
    /// Starts to replay or transfer messages. Replies with how many.
    BeginMoves { group: GroupId, messages: Vec<StoredMessage>, cause: MoveCause } -> u64;
    /// Replies with how many.
    DiscardDeadLetters { group: GroupId, letters: Vec<StoredMessage> } -> u64;

    // A participant in a transaction.

    /// The first phase. If a receipt is stale, it prepares nothing, and replies with that receipt.
    PrepareWrite { attempt: TransactionAttemptId, packed: Bytes, acks: Vec<Receipt> } -> Option<Receipt>;
    /// The second phase. With `keeps_placement`, a repeat gets the same reply until the write is
    /// dropped.
    CommitWrite { attempt: TransactionAttemptId, keeps_placement: bool } -> Option<Appended>;
    DropWrite { attempt: TransactionAttemptId } -> ();
    CountPreparedMessages {} -> u64;

    // A participant in a transactional producer's transaction.

    BeginTransaction { producer: ProducerEpoch } -> ();
    /// Replies with whether the group has no position here yet.
    StagePosition { producer: ProducerEpoch, group: GroupId, position: Option<StoredPosition> } -> Result<bool>;
    /// Replies once all that the partition has stored is synced.
    SyncTransaction {} -> ();
    EndTransaction { producer: u64, commits: bool } -> ();

    // The coordinator of a transaction.

    /// Takes the sole right to work on `key`, provided that all users' records with the id of `id`
    /// are the `expected` ones. With no `key`, it only checks that.
    LockTransaction {
        id: TransactionKeyRef,
        expected: Vec<Arc<TransactionRecord>>,
        key: Option<TransactionKeyRef>,
    } -> LockOutcome;
    UnlockTransaction { key: TransactionKeyRef } -> ();
    StoreTransaction { record: Arc<TransactionRecord>, needs_sync: bool } -> ();
    DropTransaction { key: TransactionKeyRef } -> ();
    /// The records that are not closed, in order of key.
    ListOpenTransactions { first: TransactionKeyRef, limit: usize } -> Vec<Arc<TransactionRecord>>;
    /// The prepared transactions, by when they are to be checked back on.
    ListChecks { limit: usize } -> Vec<(Time, TransactionKeyRef)>;
    /// How many transactions are prepared, and since when the oldest has been.
    CountPreparedTransactions {} -> (u64, Time);
}

/// A group of either kind.
#[derive(Clone, Copy)]
pub enum GroupRef {
    /// It is handed messages, and settles them.
    Ordinary(GroupId),
    /// It is only a stored position.
    Position(GroupId),
}

pub struct Trimmed {
    /// Where the partition starts now.
    pub start: Offset,
    pub dropped: u64,
}

pub enum LockOutcome {
    /// With the key's record, if it has one.
    Locked(Option<Arc<TransactionRecord>>),
    /// Nothing was locked, because these are the records with that id.
    Changed(Vec<Arc<TransactionRecord>>),
}
