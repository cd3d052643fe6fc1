//! What each operation needs before it runs, and before its reply goes out.

use super::{GroupRef, Operation};
use crate::model::ids::GroupId;
use crate::shard::replies::DurabilityWait;

#[derive(Clone, Copy, Default)]
pub struct Requirements {
    /// A group that must exist.
    pub group: Option<GroupId>,
    /// Whether offers that no consumer has claimed must be taken back first.
    pub recalls: bool,
    /// How durable the partition's records must be before the reply goes out.
    pub durability: DurabilityWait,
    /// Whether it can unblock a step or an operation that has already run in the same poll.
    pub needs_another_poll: bool,
}

impl Requirements {
    fn of_group(group: impl Into<Option<GroupId>>) -> Self {
        Self {
            group: group.into(),
            ..Self::default()
        }
    }

    fn durable(self) -> Self {
        Self {
            durability: DurabilityWait::TopicDurability,
            ..self
        }
    }

    fn synced(self) -> Self {
        Self {
            durability: DurabilityWait::Synced,
            ..self
        }
    }

    /// For an operation that changes which messages there are to deliver.
    fn changing_messages(self) -> Self {
        Self {
            recalls: true,
            ..self.durable()
        }
    }
}

impl GroupRef {
    /// A partition does not know which positions exist, so their callers ask the catalog.
    fn to_read(self) -> Requirements {
        match self {
            Self::Ordinary(group) => Requirements::of_group(group),
            Self::Position(_) => Requirements::default(),
        }
    }

    fn to_change(self) -> Requirements {
        match self {
            Self::Ordinary(group) => Requirements::of_group(group).changing_messages(),
            Self::Position(_) => Requirements::default().durable(),
        }
    }
}

impl Operation {
    pub fn requirements(&self) -> Requirements {
        let none = Requirements::default();
        match self {
            Self::Barrier(_)
            | Self::GetTopicStats(_)
            | Self::GetOffsets(_)
            | Self::Locate(_)
            | Self::FindEventTime(_)
            | Self::FindLastOffset(_)
            | Self::GetBounds(_)
            | Self::Fetch(_)
            | Self::AwaitFetch(_)
            | Self::AwaitMessages(_)
            | Self::NumberBatch(_)
            | Self::CountKept(_)
            | Self::GetPosition(_) => none,
            Self::Read(request) => Requirements::of_group(request.group),
            // The earlier publish may not be durable yet, and this reply confirms it.
            Self::FindDuplicate(_) => none.durable(),
            Self::Trim(_) | Self::PurgeTopic(_) => none.changing_messages(),

            Self::GetGroupStats(request) => request.group.to_read(),
            Self::GetOldestAge(request) => request.group.to_read(),
            Self::GetGroupOffsets(request) => request.group.to_read(),
            Self::CountSkipped(request) => request.group.to_read(),
            Self::CountVisible(request) => Requirements::of_group(request.group),
            Self::PurgeGroup(request) => request.group.to_change(),
            Self::Seek(request) => request.group.to_change(),
            Self::PurgeWaiting(request) => {
                Requirements::of_group(request.group).changing_messages()
            }
            Self::GetStatuses(request) => Requirements::of_group(request.group),
            Self::CountLeases(request) => Requirements::of_group(request.group),
            Self::FindTimedLease(request) => Requirements::of_group(request.group),
            Self::FindMoved(request) => Requirements::of_group(request.group),
            Self::CancelMessage(request) => {
                Requirements::of_group(request.group).changing_messages()
            }
            Self::MakeMessageDue(request) => {
                Requirements::of_group(request.group).changing_messages()
            }
            Self::SetPosition(_) | Self::ForgetPosition(_) | Self::ForgetStalePosition(_) => {
                none.durable()
            }

            // Each side of a move acts only on what the other cannot lose in a crash.
            Self::GetPendingMoves(request) => Requirements::of_group(request.group).synced(),
            Self::GetLastArrival(_) => none.synced(),
            Self::AcceptMoves(request) => Requirements::of_group(request.audience).synced(),
            Self::FinishMoves(request) => Requirements::of_group(request.group),
            Self::AwaitMoves(request) => Requirements::of_group(request.group),
            Self::CountDeadLetters(request) => Requirements::of_group(request.group),
            Self::CancelMoves(request) => Requirements::of_group(request.group).changing_messages(),
            Self::BeginMoves(request) => Requirements::of_group(request.group).changing_messages(),
            Self::DiscardDeadLetters(request) => {
                Requirements::of_group(request.group).changing_messages()
            }

            // Its coordinator has stored it, and begins it again after a crash.
            Self::BeginTransaction(_) => none,
            Self::StagePosition(_) | Self::SyncTransaction(_) => none.synced(),
            // Fetches and evictions may be waiting for it.
            Self::EndTransaction(_) => Requirements {
                needs_another_poll: true,
                ..none.synced()
            },

            // The three syncs of two-phase commit.
            Self::PrepareWrite(_) | Self::CommitWrite(_) => none.synced(),
            Self::StoreTransaction(request) if request.needs_sync => none.synced(),
            // A start does again whatever a crash loses of the rest.
            Self::StoreTransaction(_) | Self::DropTransaction(_) => none,
            // The first may unpin leases that are overdue, and another caller may wait for the
            // lock.
            Self::DropWrite(_) | Self::UnlockTransaction(_) => Requirements {
                needs_another_poll: true,
                ..none
            },
            Self::CountPreparedMessages(_)
            | Self::LockTransaction(_)
            | Self::ListOpenTransactions(_)
            | Self::ListChecks(_)
            | Self::CountPreparedTransactions(_) => none,
        }
    }
}
