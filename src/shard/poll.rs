//! One poll of one partition: a bounded amount of each kind of work, in the order that keeps
//! answers truthful.
//!
//! Consumers' settlements come first, so that they never wait behind publishes. Answers go out
//! last, so that whoever hears of a publish or an ack finds the delivery queue already showing its
//! effect.

use std::rc::Rc;

use super::Shard;
use super::delivery::dispatcher::Dispatcher;
use super::ingress::batch::BATCH_MESSAGES;
use super::ingress::capacity::Load;
use super::ingress::handle::TakenBatch;
use super::latency::Latency;
use super::maintenance::account;
use super::operation::{PendingOperation, Reply};
use super::persistence::journal_writer::BatchSequence;
use super::persistence::store::{Store, disk_full};
use super::replies::{Awaiting, DurabilityWait, Intake, PendingReply};
use super::runtime::{PartitionRuntime, Scratch};
use crate::model::config::Durability;
use crate::model::error::{Error, ErrorKind};
use crate::model::time::Time;
use crate::partition::{Stall, Turn};

/// How many messages each kind of work may look at in one poll. It is more than a batch holds, so
/// that delivery keeps up with intake.
const FUEL: u32 = 2 * BATCH_MESSAGES;
/// A batch under this size, with none before or behind it, is a quiet partition's.
const QUIET_BATCH_BYTES: usize = 8 << 10;
/// A partition gives back its spare capacity after this long without a poll.
const QUIET_MS: u64 = 250;

/// What one poll carries from step to step.
pub(super) struct PartitionPoll<'a> {
    pub shard: &'a Rc<Shard>,
    pub runtime: &'a mut PartitionRuntime,
    pub turn: Turn,
    scratch: &'a mut Scratch,
    pub wake_at: Time,
}

impl Shard {
    pub(super) fn poll(
        self: &Rc<Self>,
        runtime: &mut PartitionRuntime,
        scratch: &mut Scratch,
        now: Time,
    ) {
        let now = now.max(runtime.partition.logged_at());
        let had_messages = runtime.partition.retained().len();
        runtime
            .partition
            .set_clock(self.shared.clock.reading_at(now));
        let admission = runtime.handle.admission();
        let turn = Turn {
            now,
            fuel: FUEL,
            room: admission.room_for_entries(self.index, runtime.partition.config().partitions),
            is_awaited: false,
        };
        let is_idle_poll = now >= runtime.shrink_at;
        let load = Load::of(&runtime.partition);
        let was_asked = runtime.dispatchers.iter().any(Dispatcher::is_asked);
        let mut poll = PartitionPoll {
            shard: self,
            runtime,
            turn,
            scratch,
            wake_at: Time::NEVER,
        };

        poll.collect();
        let served_until = poll.served_until(load, was_asked);
        // Before intake, or the batch whose confirm makes room would leave the mailbox waiting on
        // an idle journal.
        poll.commit();
        poll.take_in();
        poll.attempt(|runtime, turn| runtime.partition.tick(turn));
        poll.make_room(served_until);
        poll.file_replies();
        poll.commit();
        poll.run_operations();
        poll.file_replies();
        poll.commit();
        poll.serve();
        poll.file_replies();
        poll.start_movers();
        #[cfg(test)]
        if self.host.is_simulated() {
            poll.runtime.partition.assert_indexes();
        }

        if is_idle_poll {
            poll.runtime.shrink();
        }
        poll.runtime.shrink_at = if is_idle_poll {
            Time::NEVER
        } else {
            now.plus_ms(QUIET_MS)
        };
        poll.account();
        poll.come_back_for_room(served_until);
        poll.send_replies();
        self.tend_storage(poll.runtime, had_messages);
        poll.set_timer();
    }
}

impl PartitionPoll<'_> {
    pub fn account(&mut self) {
        account(self.shard, self.runtime);
    }

    fn collect(&mut self) {
        for at in 0..self.runtime.dispatchers.len() {
            let partition = &mut self.runtime.partition;
            self.runtime.dispatchers[at].collect(partition, self.scratch, self.turn.now);
            self.shard.record_leases(self.runtime);
        }
    }

    /// Appends one batch from the mailbox.
    fn take_in(&mut self) {
        let id = self.runtime.partition.id();
        let now = self.turn.now;
        let store = self
            .shard
            .store()
            .filter(|_| self.runtime.partition.config().is_durable());
        let is_disk_full = store.is_some() && self.shard.shared.is_disk_full();
        let is_backed_up = |store: &Store| {
            store.journal.is_backed_up()
                || self.runtime.unconfirmed_bytes >= store.shares.bytes_for(id, now)
        };
        if store.is_some_and(is_backed_up) && !is_disk_full {
            if !self.runtime.handle.is_empty() {
                self.shard.await_journal(self.runtime);
            }
            return;
        }
        let Some(taken) = self.runtime.take_batch(&mut self.scratch.batch) else {
            return;
        };
        let TakenBatch {
            batch,
            messages,
            has_more,
        } = taken;
        self.shard
            .memory_bytes
            .update(|bytes| bytes + batch.memory_bytes);
        if has_more {
            self.shard.schedule(self.runtime);
        }
        let numbered = match self
            .runtime
            .partition
            .number_for(batch.numbering, &messages)
        {
            _ if is_disk_full => return batch.resolver.resolve(Err(disk_full())),
            Err(error) => return batch.resolver.resolve(Err(error)),
            Ok(numbered) => numbered,
        };
        let bytes = messages.len();
        match store {
            Some(store) if has_more => store.shares.forget(id),
            Some(store) if self.runtime.unconfirmed_bytes == 0 && bytes < QUIET_BATCH_BYTES => {
                store.shares.note_quiet(id, now)
            }
            _ => {}
        }
        let appended = self.runtime.partition.append(messages, numbered, now);
        self.runtime.unconfirmed_bytes += bytes;
        let intake = Intake {
            bytes,
            messages: self.runtime.partition.end() - appended.first,
            begun_at: batch.begun_at,
        };
        self.scratch.replies.push(
            DurabilityWait::Promised,
            PendingReply::Appended(batch.resolver, appended, intake),
        );
    }

    /// Runs `work`, recalling offers if they are in its way, and arranges for it to go on if it
    /// stalls.
    pub fn attempt(
        &mut self,
        mut work: impl FnMut(&mut PartitionRuntime, &mut Turn) -> Result<(), Stall>,
    ) {
        let mut turn = self.turn;
        let mut outcome = work(self.runtime, &mut turn);
        if outcome == Err(Stall::Offered) {
            self.runtime.recall_offers(turn.now);
            outcome = work(self.runtime, &mut turn);
        }
        if let Err(stall) = outcome {
            self.resolve_stall(stall);
        }
    }

    fn resolve_stall(&mut self, stall: Stall) {
        match stall {
            Stall::Absent(offset) => self.shard.load(self.runtime, offset),
            Stall::Busy | Stall::Offered => self.shard.schedule(self.runtime),
            Stall::Ahead => {}
        }
    }

    fn run_operations(&mut self) {
        for mut pending in std::mem::take(&mut self.runtime.operations) {
            match self.try_operation(&mut pending) {
                Ok(outcome) => {
                    let durability = pending.operation.requirements().durability;
                    let reply = PendingReply::Operation(Box::new(pending.finish(outcome)));
                    self.scratch.replies.push(durability, reply);
                }
                // It only waits for a change, and its caller no longer does.
                Err(Stall::Ahead) if pending.is_cancelled() => {}
                Err(stall) => {
                    pending.has_met_offer |= stall == Stall::Offered;
                    pending.has_stalled = true;
                    self.resolve_stall(stall);
                    self.runtime.operations.push(pending);
                }
            }
        }
    }

    /// Returns what to reply, unless the operation has stalled.
    fn try_operation(
        &mut self,
        pending: &mut PendingOperation,
    ) -> Result<Result<Reply, Error>, Stall> {
        let requirements = pending.operation.requirements();
        let runtime = &mut *self.runtime;
        if requirements.recalls || pending.has_met_offer {
            runtime.recall_offers(self.turn.now);
        }
        // Only once, or an operation that itself needs a damaged message would read it for ever.
        if requirements.recalls
            && !pending.has_stalled
            && let Some(reading) = &mut runtime.reading
        {
            reading.faults.clear();
        }
        if requirements
            .group
            .is_some_and(|group| !runtime.partition.has_group(group))
        {
            return Ok(Err(Error::new(
                ErrorKind::NotFound,
                "the group has been deleted",
            )));
        }
        let outcome = pending.operation.run(&mut runtime.partition, self.turn.now);
        if let Err(Stall::Absent(offset)) = outcome
            && let Some(fault) = PartitionRuntime::fault_at(runtime.reading.as_deref(), offset)
        {
            return Ok(Err(fault));
        }
        outcome.map(Ok)
    }

    fn serve(&mut self) {
        for at in 0..self.runtime.dispatchers.len() {
            let PartitionRuntime {
                dispatchers,
                partition,
                reading,
                ..
            } = &mut *self.runtime;
            let fault = |stall| {
                if let Stall::Absent(offset) = stall {
                    PartitionRuntime::fault_at(reading.as_deref(), offset)
                } else {
                    None
                }
            };
            let served = dispatchers[at].serve(partition, self.scratch, self.turn, fault);
            self.wake_at = self.wake_at.min(served.wake_at);
            self.shard.record_leases(self.runtime);
            if let Some(stall) = served.stall {
                self.resolve_stall(stall);
            }
        }
    }

    /// Journals the records made so far, and lines up the answers that must wait for them.
    fn file_replies(&mut self) {
        let is_unreserved = self.reserve_offsets();
        let Self {
            shard,
            runtime,
            turn,
            ..
        } = self;
        shard.journal_records(runtime);
        let durability = runtime.partition.config().durability;
        let end = runtime.partition.end();
        for (wait, reply) in self.scratch.replies.take_waiting() {
            let needs_sync = wait == DurabilityWait::Synced
                || durability == Some(Durability::Fsync)
                || is_unreserved;
            let is_free = durability == Some(Durability::Memory) && !is_unreserved;
            let batch_sequence = if is_free {
                BatchSequence::default()
            } else {
                runtime.batch_sequence
            };
            if let Some(store) = shard.store().filter(|_| needs_sync) {
                store.journal.want_synced(batch_sequence);
            }
            runtime.awaiting.push_back(Awaiting {
                batch_sequence,
                needs_sync,
                since: turn.now,
                end,
                reply,
            });
        }
    }

    /// Reserves offsets ahead for messages that are shown before they are synced. Returns whether
    /// the newest ones lie beyond every reservation that is synced, and so must wait for a sync
    /// after all.
    fn reserve_offsets(&mut self) -> bool {
        let Self { shard, runtime, .. } = self;
        let is_shown_early = runtime.partition.config().durability != Some(Durability::Fsync);
        let Some(store) = shard
            .store()
            .filter(|_| is_shown_early && runtime.partition.has_uncommitted())
        else {
            return false;
        };
        if store.journal.has_reached(runtime.reservation.1, true) {
            runtime.safe_until = runtime.reservation.0;
        }
        if let Some(until) = runtime.partition.reserve_offsets(self.turn.now) {
            shard.journal_records(runtime);
            runtime.reservation = (until, runtime.batch_sequence);
        }
        runtime.partition.end() > runtime.safe_until
    }

    /// Shows the messages that have become as durable as promised.
    fn commit(&mut self) {
        while let Some(awaiting) = self
            .runtime
            .awaiting
            .pop_front_if(|first| self.shard.has_matured(first))
        {
            self.runtime.partition.commit(awaiting.end);
            if let PendingReply::Appended(.., intake) = awaiting.reply {
                self.runtime.unconfirmed_bytes -= intake.bytes;
            }
            // An answer whose records were synced already has not waited.
            if awaiting.needs_sync && self.shard.store().is_some() && self.turn.now > awaiting.since
            {
                self.shard.record(
                    self.runtime,
                    Latency::Sync,
                    self.turn.now - awaiting.since,
                    1,
                );
            }
            self.scratch
                .replies
                .push(DurabilityWait::Nothing, awaiting.reply);
        }
    }

    fn send_replies(&mut self) {
        for reply in self.scratch.replies.take_all() {
            let intake = match &reply {
                PendingReply::Appended(.., intake) => Some(*intake),
                _ => None,
            };
            reply.send();
            if let Some(intake) = intake {
                let latency = self.shard.shared.now() - intake.begun_at;
                self.shard
                    .record(self.runtime, Latency::Publish, latency, intake.messages);
            }
        }
        match self.runtime.awaiting.front() {
            Some(first) if self.shard.has_matured(first) => self.shard.schedule(self.runtime),
            Some(_) => self.shard.await_journal(self.runtime),
            None => {}
        }
    }

    fn start_movers(&mut self) {
        let id = self.runtime.partition.id();
        for dispatcher in self
            .runtime
            .dispatchers
            .iter_mut()
            .filter(|dispatcher| !dispatcher.is_moving)
        {
            let group = dispatcher.group();
            if let Some(mover) = self
                .shard
                .mover
                .get()
                .filter(|_| self.runtime.partition.has_moves(group))
                && !self.shard.shared.is_stopping()
            {
                dispatcher.is_moving = true;
                let (shard, moving) = (
                    self.shard.clone(),
                    mover(self.runtime.handle.clone(), group),
                );
                self.shard.host.spawn(Box::pin(async move {
                    moving.await;
                    shard.touch(id, |runtime| {
                        runtime
                            .dispatchers
                            .iter_mut()
                            .filter(|it| it.group() == group)
                            .for_each(|it| it.is_moving = false)
                    });
                }));
            }
        }
    }

    /// A timer that is already set for sooner is left, since an early poll does no harm and moving
    /// it has a cost.
    fn set_timer(&mut self) {
        let Self { runtime, turn, .. } = self;
        let deadline = runtime.partition.next_deadline(turn.now);
        let wake_at = deadline.min(self.wake_at).min(runtime.shrink_at);
        if wake_at < runtime.timer {
            let (timers, id) = (
                &mut self.shard.run_queue.borrow_mut().timers,
                runtime.partition.id(),
            );
            timers.remove(&(runtime.timer, id));
            timers.insert((wake_at, id));
            runtime.timer = wake_at;
        }
    }
}
