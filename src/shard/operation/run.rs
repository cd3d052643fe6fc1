//! Carries out each operation on a partition.

use super::{
    AwaitMoves, CountSkipped, GetGroupStats, GroupRef, LockOutcome, LockTransaction, Operation,
    Reply, Seek, Trim, Trimmed,
};
use crate::model::ids::{GroupId, Offset};
use crate::model::stats::{GroupOffsets, GroupStats};
use crate::model::time::Time;
use crate::partition::{Partition, Stall};

impl Operation {
    /// What a request for stats can still answer when the messages that it would look at cannot be
    /// read. `None` for any other operation.
    pub fn count(&self, partition: &mut Partition, now: Time) -> Option<Reply> {
        match self {
            Self::GetGroupStats(it) => {
                let counts = match it.group {
                    GroupRef::Ordinary(group) => partition.group_counts(group),
                    GroupRef::Position(group) => partition.position_counts(group),
                };
                let topic = partition.topic_stats(now);
                Some(Reply::GetGroupStats(GroupStats { topic, ..counts }))
            }
            Self::CountVisible(it) => {
                let visible = partition.group_counts(it.group).visible;
                Some(Reply::CountVisible(visible))
            }
            _ => None,
        }
    }

    pub fn run(&mut self, partition: &mut Partition, now: Time) -> Result<Reply, Stall> {
        Ok(match self {
            Self::Barrier(_) => Reply::Barrier(()),

            Self::GetTopicStats(_) => Reply::GetTopicStats(partition.topic_stats(now)),
            Self::GetOffsets(_) => Reply::GetOffsets(partition.offsets()),
            Self::Locate(it) => Reply::Locate(partition.locate(&mut it.search)?),
            Self::FindEventTime(it) => {
                Reply::FindEventTime(partition.find_time(&mut it.search, it.time)?)
            }
            Self::FindLastOffset(it) => {
                Reply::FindLastOffset(partition.retained().last_below(it.end))
            }
            Self::Read(it) => Reply::Read(partition.read(it.group, it.from, it.max_messages)?),
            Self::GetBounds(_) => Reply::GetBounds(partition.bounds()),
            Self::Fetch(it) => Reply::Fetch(partition.fetch(it.from, it.options)?),
            Self::AwaitFetch(it) => {
                wait_unless(partition.bounds().end_under(it.isolation) > it.from)?;
                Reply::AwaitFetch(())
            }
            Self::AwaitMessages(it) => {
                wait_unless(partition.has_messages_from(it.from))?;
                Reply::AwaitMessages(())
            }
            Self::NumberBatch(it) => {
                Reply::NumberBatch(partition.number_batch(it.sequence, it.count).ok())
            }
            Self::FindDuplicate(it) => Reply::FindDuplicate(partition.duplicate_of(
                it.dedupe_key.as_deref(),
                &it.sequences,
                now,
            )),
            Self::Trim(it) => Reply::Trim(it.run(partition, now)?),
            Self::PurgeTopic(_) => Reply::PurgeTopic(partition.purge(None, now)),
            Self::CountKept(it) => {
                let start = partition.locate(&mut it.start)?;
                let kept = partition.count_kept(start, it.retention);
                Reply::CountKept((partition.topic_counts(), kept))
            }

            Self::GetGroupStats(it) => Reply::GetGroupStats(it.run(partition, now)?),
            Self::CountVisible(it) => {
                index_delays(partition, it.group, &mut it.indexing_turns, now)?;
                Reply::CountVisible(partition.group_counts(it.group).visible)
            }
            Self::GetOldestAge(it) => Reply::GetOldestAge(it.group.oldest_age_ms(partition, now)?),
            Self::GetGroupOffsets(it) => Reply::GetGroupOffsets(it.group.offsets(partition)),
            Self::PurgeGroup(it) => Reply::PurgeGroup(it.group.purge(partition, now)),
            Self::PurgeWaiting(it) => Reply::PurgeWaiting(partition.clear(it.group, now)),
            Self::Seek(it) => Reply::Seek(it.run(partition, now)?),
            Self::CountSkipped(it) => Reply::CountSkipped(it.run(partition)?),

            Self::GetPosition(it) => Reply::GetPosition(partition.find_position(it.group)),
            Self::SetPosition(it) => {
                Reply::SetPosition(partition.set_position(it.group, it.position.clone(), now))
            }
            Self::ForgetPosition(it) => {
                partition.forget_position(it.group, now);
                Reply::ForgetPosition(())
            }
            Self::ForgetStalePosition(it) => Reply::ForgetStalePosition(
                partition.forget_stale_position(it.group, it.age_ms, now),
            ),

            Self::GetStatuses(it) => {
                let status = |message| partition.status_of(it.group, message, now);
                Reply::GetStatuses(it.messages.iter().map(status).collect())
            }
            Self::CountLeases(it) => Reply::CountLeases(partition.count_leases(it.group)),
            Self::FindTimedLease(it) => {
                Reply::FindTimedLease(partition.timed_lease(it.group, it.offset))
            }
            Self::FindMoved(it) => Reply::FindMoved(partition.next_moved(it.group, it.from)),
            Self::CancelMessage(it) => {
                Reply::CancelMessage(partition.cancel(it.group, &it.message, now))
            }
            Self::MakeMessageDue(it) => {
                Reply::MakeMessageDue(partition.make_due(it.group, &it.message, now))
            }

            Self::GetPendingMoves(it) => Reply::GetPendingMoves(partition.pending_moves(it.group)?),
            Self::GetLastArrival(it) => Reply::GetLastArrival(partition.last_arrival(it.source)),
            Self::AcceptMoves(it) => {
                partition.accept_moves(it.last, it.packed.clone(), now);
                Reply::AcceptMoves(())
            }
            Self::FinishMoves(it) => {
                partition.finish_moves(it.group, &it.sequences, it.are_unrouted, now);
                Reply::FinishMoves(())
            }
            Self::CancelMoves(it) => {
                partition.cancel_moves(it.group, &it.sequences, now);
                Reply::CancelMoves(())
            }
            Self::AwaitMoves(it) => {
                it.run(partition)?;
                Reply::AwaitMoves(())
            }
            Self::CountDeadLetters(it) => {
                Reply::CountDeadLetters(partition.count_dead_letters(it.group, it.source))
            }
            Self::BeginMoves(it) => {
                Reply::BeginMoves(partition.begin_moves(it.group, &it.messages, &it.cause, now)?)
            }
            Self::DiscardDeadLetters(it) => {
                Reply::DiscardDeadLetters(partition.discard(it.group, &it.letters, now)?)
            }

            Self::PrepareWrite(it) => Reply::PrepareWrite(partition.prepare_write(
                it.attempt,
                it.packed.clone(),
                &it.acks,
                now,
            )?),
            Self::CommitWrite(it) => {
                Reply::CommitWrite(partition.commit_write(it.attempt, it.keeps_placement, now))
            }
            Self::DropWrite(it) => {
                partition.drop_write(it.attempt, now);
                Reply::DropWrite(())
            }
            Self::CountPreparedMessages(_) => {
                Reply::CountPreparedMessages(partition.prepared_usage().messages)
            }

            Self::BeginTransaction(it) => {
                partition.begin_transaction(it.producer, now);
                Reply::BeginTransaction(())
            }
            Self::StagePosition(it) => {
                let position = it.position.clone();
                Reply::StagePosition(partition.stage_position(it.producer, it.group, position, now))
            }
            Self::SyncTransaction(_) => Reply::SyncTransaction(()),
            Self::EndTransaction(it) => {
                partition.end_transaction(it.producer, it.commits, now);
                Reply::EndTransaction(())
            }

            Self::LockTransaction(it) => Reply::LockTransaction(it.run(partition)?),
            Self::UnlockTransaction(it) => {
                partition.unlock_transaction(&it.key);
                Reply::UnlockTransaction(())
            }
            Self::StoreTransaction(it) => {
                partition.store_transaction(it.record.clone(), now);
                Reply::StoreTransaction(())
            }
            Self::DropTransaction(it) => {
                partition.drop_transaction(it.key.clone(), now);
                Reply::DropTransaction(())
            }
            Self::ListOpenTransactions(it) => Reply::ListOpenTransactions(
                partition
                    .open_transactions(&it.first)
                    .take(it.limit)
                    .collect(),
            ),
            Self::ListChecks(it) => Reply::ListChecks(partition.checks().take(it.limit).collect()),
            Self::CountPreparedTransactions(_) => {
                Reply::CountPreparedTransactions(partition.prepared())
            }
        })
    }
}

/// Stalls until the partition has changed, unless `is_done`.
fn wait_unless(is_done: bool) -> Result<(), Stall> {
    if is_done {
        Ok(())
    } else {
        Err(Stall::AwaitingChange)
    }
}

/// Gives the group one more turn to index its delays, if any of `turns` are left.
fn index_delays(
    partition: &mut Partition,
    group: GroupId,
    turns: &mut u32,
    now: Time,
) -> Result<(), Stall> {
    if *turns == 0 {
        return Ok(());
    }
    *turns -= 1;
    partition.count_delays(group, now)
}

impl GroupRef {
    pub fn oldest_age_ms(self, partition: &mut Partition, now: Time) -> Result<u64, Stall> {
        match self {
            Self::Ordinary(group) => partition.oldest_visible_age_ms(group, now),
            Self::Position(group) => partition.position_age_ms(group, now),
        }
    }

    fn offsets(self, partition: &mut Partition) -> GroupOffsets {
        match self {
            Self::Ordinary(group) => partition.group_offsets(group),
            Self::Position(group) => partition.position_offsets(group),
        }
    }

    fn purge(self, partition: &mut Partition, now: Time) -> u64 {
        match self {
            Self::Ordinary(group) => partition.purge(Some(group), now),
            Self::Position(group) => {
                let lag = partition.position_offsets(group).lag;
                partition.seek_position(group, partition.committed(), now);
                lag
            }
        }
    }
}

impl Trim {
    fn run(&mut self, partition: &mut Partition, now: Time) -> Result<Trimmed, Stall> {
        let before = *self
            .retained_before
            .get_or_insert(partition.retained().len());
        partition.trim(self.end, now)?;
        Ok(Trimmed {
            start: Offset(partition.offsets().start),
            // Messages may have been published during a stall.
            dropped: before.saturating_sub(partition.retained().len()),
        })
    }
}

impl GetGroupStats {
    fn run(&mut self, partition: &mut Partition, now: Time) -> Result<GroupStats, Stall> {
        match self.group {
            GroupRef::Ordinary(group) => {
                index_delays(partition, group, &mut self.indexing_turns, now)?;
                partition.group_stats(group, now)
            }
            GroupRef::Position(group) => Ok(GroupStats {
                oldest_visible_age_ms: partition.position_age_ms(group, now)?,
                topic: partition.topic_stats(now),
                ..partition.position_counts(group)
            }),
        }
    }
}

impl Seek {
    fn run(&mut self, partition: &mut Partition, now: Time) -> Result<u64, Stall> {
        let offset = partition.locate(&mut self.to)?;
        match self.group {
            GroupRef::Ordinary(group) => partition.seek(group, offset, now),
            GroupRef::Position(group) => partition.seek_position(group, offset, now),
        }
        Ok(self.group.offsets(partition).lag)
    }
}

impl CountSkipped {
    fn run(&mut self, partition: &mut Partition) -> Result<u64, Stall> {
        let end = partition.locate(&mut self.to)?;
        Ok(match self.group {
            GroupRef::Ordinary(group) => partition.count_skipped(group, end),
            GroupRef::Position(group) => partition.count_skipped_by_position(group, end),
        })
    }
}

impl AwaitMoves {
    fn run(&mut self, partition: &Partition) -> Result<(), Stall> {
        let last = *self
            .last
            .get_or_insert_with(|| partition.last_move(self.group));
        wait_unless(partition.has_moved_through(self.group, last))
    }
}

impl LockTransaction {
    fn run(&self, partition: &mut Partition) -> Result<LockOutcome, Stall> {
        let current = Vec::from_iter(partition.transactions_with_id(&self.id).cloned());
        if current != self.expected {
            return Ok(LockOutcome::Changed(current));
        }
        let record = match &self.key {
            Some(key) => partition.lock_transaction(key)?,
            None => None,
        };
        Ok(LockOutcome::Locked(record))
    }
}
