//! Holds a partition's replies back until its records are as durable as each reply needs.
//!
//! This is what makes a confirm safe. For a publish to an `fsync` topic:
//!
//! 1. The partition appends the batch and makes a record. Consumers cannot see the messages yet.
//! 2. [`CommitQueue::hold`] puts the record in the journal, asks for a sync, and queues the reply.
//! 3. The journal's writer syncs, and has the partition polled.
//! 4. [`CommitQueue::pop_durable`] commits the messages, so that consumers see them, and gives out
//!    the reply.
//!
//! A `write` topic waits only for the write, and a `memory` topic for nothing. A crash can lose
//! messages that they have shown, so they reserve offsets ahead in a synced record. No offset is
//! then given out twice.
//!
//! In a cluster, "synced" means on a majority of the nodes, and a `write` topic waits for that too.
//!
//! Invariant: replies become due in the order that they came. Among those that are due in one poll,
//! confirms are sent last.

use std::collections::VecDeque;

use super::persistence::journal::JournalBatchId;
use super::persistence::log::Log;
use super::replies::{DurabilityWait, PendingReply};
use crate::model::config::Durability;
use crate::model::error::Error;
use crate::model::ids::Offset;
use crate::model::time::Time;
use crate::partition::Partition;

/// Its methods take the shard's log, which a broker with no data directory lacks.
#[derive(Default)]
pub struct CommitQueue {
    held: VecDeque<HeldReply>,
    /// The size of the publishes among them.
    unconfirmed_bytes: usize,
    /// The journal batch that has the partition's latest record.
    last_batch: JournalBatchId,
    /// Offsets below this are reserved in a record that is synced.
    reserved_until: Offset,
    /// The latest reservation, which may not be synced yet.
    reservation: OffsetReservation,
}

#[derive(Default)]
struct OffsetReservation {
    until: Offset,
    batch: JournalBatchId,
}

pub struct HeldReply {
    pub reply: PendingReply,
    pub needs_sync: bool,
    pub since: Time,
    /// The journal batch that it waits for.
    batch: JournalBatchId,
    /// The end of the partition's log when it began to wait.
    end: Offset,
}

impl CommitQueue {
    /// Moves the records that the partition has made into the journal's open batch.
    pub fn append_to_log(&mut self, partition: &mut Partition, log: Option<Log<'_>>) {
        for entry in partition.drain_records() {
            if let Some(log) = log {
                self.last_batch = log.append(&entry);
            }
        }
    }

    /// Writes the partition's records, and has `replies` wait for them.
    pub fn hold(
        &mut self,
        partition: &mut Partition,
        log: Option<Log<'_>>,
        replies: impl Iterator<Item = (DurabilityWait, PendingReply)>,
        now: Time,
    ) {
        let is_unreserved = log.is_some_and(|it| self.reserve_offsets(partition, it, now));
        self.append_to_log(partition, log);
        let durability = partition.config().durability;
        let batch = match durability {
            Some(Durability::Memory) if !is_unreserved => JournalBatchId::default(),
            _ => self.last_batch,
        };
        for (wait, reply) in replies {
            let needs_sync = wait == DurabilityWait::Synced
                || durability == Some(Durability::Fsync)
                || is_unreserved;
            match log {
                None => {}
                Some(log) if wait == DurabilityWait::Deferred && log.may_defer => {}
                Some(log) if needs_sync => log.request_sync(batch),
                Some(log) => log.request_write(batch),
            }
            self.held.push_back(HeldReply {
                reply,
                needs_sync,
                since: now,
                batch,
                end: partition.end(),
            });
        }
    }

    /// Takes the oldest reply if it may go out, and commits the messages that came before it.
    pub fn pop_durable(
        &mut self,
        partition: &mut Partition,
        log: Option<Log<'_>>,
    ) -> Option<HeldReply> {
        let held = self.held.pop_front_if(|it| it.is_durable(log))?;
        partition.commit(held.end);
        if let PendingReply::Appended(.., intake) = &held.reply {
            self.unconfirmed_bytes -= intake.bytes;
        }
        Some(held)
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Whether the oldest reply still waits for the journal.
    pub fn is_waiting(&self, log: Option<Log<'_>>) -> bool {
        self.held.front().is_some_and(|it| !it.is_durable(log))
    }

    /// For a publish whose reply is about to be held.
    pub fn note_appended(&mut self, bytes: usize) {
        self.unconfirmed_bytes += bytes;
    }

    pub fn unconfirmed_bytes(&self) -> usize {
        self.unconfirmed_bytes
    }

    /// Offsets below this may be shown before their messages are synced.
    pub fn reserved_until(&self) -> Offset {
        self.reserved_until
    }

    pub fn fail_all(&mut self, reason: &Error) {
        for held in self.held.drain(..) {
            held.reply.fail(reason.clone());
        }
    }

    pub fn shrink(&mut self) {
        debug_assert!(!self.is_empty() || self.unconfirmed_bytes == 0);
        self.held.shrink_to_fit();
    }

    /// Reserves offsets ahead for messages that are shown before they are synced. Returns whether
    /// the newest ones lie beyond every reservation that is synced, and so must wait for a sync
    /// after all.
    fn reserve_offsets(&mut self, partition: &mut Partition, log: Log<'_>, now: Time) -> bool {
        let config = partition.config();
        let is_always_synced = config.durability == Some(Durability::Fsync)
            || (config.is_durable() && log.is_replicated());
        if is_always_synced || !partition.has_uncommitted() {
            return false;
        }
        if log.is_synced(self.reservation.batch) {
            self.reserved_until = self.reservation.until;
        }
        if let Some(until) = partition.reserve_offsets(now) {
            self.append_to_log(partition, Some(log));
            let batch = self.last_batch;
            self.reservation = OffsetReservation { until, batch };
        }
        partition.end() > self.reserved_until
    }
}

impl HeldReply {
    fn is_durable(&self, log: Option<Log<'_>>) -> bool {
        log.is_none_or(|log| match self.needs_sync {
            true => log.is_synced(self.batch),
            false => log.is_written(self.batch),
        })
    }
}
