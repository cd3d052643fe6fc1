//! One poll of one partition: a bounded amount of each kind of work, in a fixed order.
//!
//! Consumers' settlements come first, so that they never wait behind publishes. Replies go out
//! last, so that whoever gets the confirm of a publish or an ack finds its effect already visible.

use std::rc::Rc;

use super::compactor::Compactor;
use super::ingress::batch::BATCH_MESSAGES;
use super::ingress::capacity::Load;
use super::ingress::early_confirm;
use super::latency::Latency;
use super::operation::{PendingOperation, Reply};
use super::overflow::{Arrivals, PollStart};
use super::persistence::disk_space::disk_full;
use super::persistence::journal::{Append, Deferral};
use super::persistence::loader::Loader;
use super::persistence::log::Log;
use super::replies::{AppendStats, DurabilityWait, PendingReply};
use super::run_queue::JournalAdmission;
use super::runtime::{PartitionRuntime, Scratch};
use super::{Shard, accounting, configure};
use crate::model::error::{Error, ErrorKind};
use crate::model::time::Time;
use crate::partition::{Stall, Turn};

/// How many messages each kind of work may look at in one poll. It is more than a batch holds, so
/// that delivery keeps up with publishing.
const MESSAGES_PER_STEP: u32 = 2 * BATCH_MESSAGES;
/// A partition frees its spare capacity after this long without a poll.
const SHRINK_AFTER_MS: u64 = 250;

/// What one poll carries from step to step.
pub(super) struct PartitionPoll<'a> {
    pub shard: &'a Rc<Shard>,
    pub runtime: &'a mut PartitionRuntime,
    /// The time, and how much work each step may do.
    pub turn: Turn,
    scratch: &'a mut Scratch,
    /// When a step wants the next poll.
    pub wake_at: Time,
}

pub fn poll_partition(
    shard: &Rc<Shard>,
    runtime: &mut PartitionRuntime,
    scratch: &mut Scratch,
    now: Time,
) {
    configure::take_over_if_needed(shard, runtime);
    let now = now.max(runtime.partition.logged_at());
    runtime
        .partition
        .set_clock(shard.shared.clock.reading_at(now));
    #[cfg(test)]
    if shard.host.is_simulated() {
        runtime.partition.use_tiny_extents();
    }
    let admission = runtime.handle.admission();
    let turn = Turn {
        now,
        fuel: MESSAGES_PER_STEP,
        room: admission.room_for_entries(shard.index, runtime.partition.config().partitions),
        is_awaited: false,
        ran_out_of_room: false,
    };
    let mut poll = PartitionPoll {
        shard,
        runtime,
        turn,
        scratch,
        wake_at: Time::NEVER,
    };
    poll.run();
}

impl PartitionPoll<'_> {
    fn run(&mut self) {
        let messages_before = self.runtime.partition.retained().len();
        let start = PollStart {
            load: self.waiting_load(),
            committed: self.runtime.partition.committed(),
            has_request: (self.runtime.partition.awake_groups())
                .any(|group| self.runtime.dispatchers.of(group).is_asked()),
        };

        self.apply_claims_and_settlements();
        let was_requeued = self.waiting_load().messages > start.load.messages;
        // This frees the partition's share of the journal, which the next batch may be waiting for.
        self.commit_durable();
        self.append_batch();
        let load_before_tick = self.waiting_load();
        // Leases that have run out end here, and messages that are too old expire.
        self.run_step(|runtime, turn| runtime.partition.tick(turn));
        let arrivals = if was_requeued {
            Arrivals::Requeued
        } else if self.waiting_load().messages > load_before_tick.messages {
            Arrivals::TimedOut
        } else {
            Arrivals::None
        };
        let droppable_end = self.droppable_end(start, arrivals);
        self.drop_overflow(droppable_end);
        self.log_and_hold_replies();
        // A `memory` topic waits for no write, so this commits at once, and this poll delivers.
        self.commit_durable();

        self.run_operations();
        self.log_and_hold_replies();
        self.commit_durable();

        self.deliver(self.runtime.partition.committed() > start.committed);
        self.log_and_hold_replies();
        self.start_movers();
        #[cfg(test)]
        if self.shard.host.is_simulated() {
            self.runtime.partition.assert_invariants();
        }

        self.shrink_if_idle();
        self.update_accounts();
        self.finish_overflow(droppable_end);
        // A producer that is woken by its confirm may publish again at once.
        early_confirm::renew(self.shard, self.runtime);
        self.send_replies();
        self.start_disk_work(messages_before);
        self.start_compaction_if_due();
        self.schedule_next_poll();
    }

    /// Only a `dropOldest` topic that counts only waiting messages needs this. Others report zero.
    fn waiting_load(&self) -> Load {
        let partition = &self.runtime.partition;
        match partition.config().drops_only_waiting() {
            true => Load::of(partition),
            false => Load::default(),
        }
    }

    pub fn update_accounts(&mut self) {
        accounting::update(self.shard, self.runtime);
    }

    /// Has the partition polled again after the others that are ready.
    pub fn poll_again(&mut self) {
        self.shard.run_queue.schedule(self.runtime);
    }

    /// Runs `step`. If offers are in its way, it recalls them and runs it again. If it still
    /// stalls, a later poll goes on with it.
    pub fn run_step(
        &mut self,
        mut step: impl FnMut(&mut PartitionRuntime, &mut Turn) -> Result<(), Stall>,
    ) {
        let mut turn = self.turn;
        let mut outcome = step(self.runtime, &mut turn);
        if outcome == Err(Stall::Offered) {
            self.runtime.recall_offers(turn.now);
            outcome = step(self.runtime, &mut turn);
        }
        if let Err(stall) = outcome {
            self.resolve_stall(stall);
        }
    }

    fn resolve_stall(&mut self, stall: Stall) {
        match stall {
            Stall::OnDisk(offset) => Loader::request(self.shard, self.runtime, offset),
            Stall::OutOfFuel | Stall::Offered => self.poll_again(),
            // It waits for a change, and every change brings a poll.
            Stall::AwaitingChange => {}
        }
    }

    fn apply_claims_and_settlements(&mut self) {
        for number in 0..self.runtime.partition.awake_group_count() {
            let partition = &mut self.runtime.partition;
            let dispatcher = self.runtime.dispatchers.of(partition.awake_group(number));
            dispatcher.collect(partition, self.scratch, self.turn.now);
            self.record_lease_latency();
        }
    }

    /// Appends one batch from the mailbox to the log. Its confirm waits in the commit queue.
    fn append_batch(&mut self) {
        let id = self.runtime.partition.id();
        let now = self.turn.now;
        let is_durable = self.runtime.partition.config().is_durable();
        let shard = self.shard;
        let log = shard.log().filter(|_| is_durable);
        let is_disk_full = log.is_some() && self.shard.shared.is_disk_full();
        let has_turn = self.runtime.run_state.turn == JournalAdmission::Granted;
        if has_turn {
            self.runtime.run_state.turn = JournalAdmission::NotQueued;
        } else if log.is_some_and(|it| !is_disk_full && !self.is_admitted_to(it)) {
            return;
        }

        let Some(taken) = self.runtime.take_batch(&mut self.scratch.batch) else {
            return;
        };
        let mut batch = taken.batch;
        self.shard.meter.replace_memory(0, batch.memory_bytes);
        if taken.has_more {
            self.shard.run_queue.schedule(self.runtime);
        }
        if is_disk_full {
            return batch.resolver.resolve(Err(disk_full()));
        }
        let partition = &mut self.runtime.partition;
        let sequence = match partition.number_for(batch.numbering, &taken.messages) {
            Ok(sequence) => sequence,
            Err(error) => return batch.resolver.resolve(Err(error)),
        };
        let bytes = taken.messages.len();
        let compressed = batch.compressed.take();
        let appended = partition.append(taken.messages, compressed, sequence, now);
        self.shard.compactor.note_publish();
        early_confirm::assert_offsets_were_kept(taken.confirmed_from, &appended);
        let messages = partition.end() - appended.first;
        if let Some(log) = log {
            self.runtime.append_to_log(Some(log));
            let append = Append {
                partition: id,
                publisher: batch.publisher,
                bytes,
                unconfirmed_bytes: self.runtime.commits.unconfirmed_bytes(),
                has_more: taken.has_more,
            };
            log.charge(append, now);
        }
        self.runtime.commits.note_appended(bytes);
        let intake = AppendStats {
            bytes,
            messages,
            begun_at: batch.begun_at,
        };
        let confirm = PendingReply::Appended(batch.resolver, appended, intake);
        self.scratch
            .replies
            .push(DurabilityWait::TopicDurability, confirm);
    }

    /// Whether there is a batch, and the journal has room for it. If it has none, the partition is
    /// polled again when it has.
    fn is_admitted_to(&mut self, log: Log<'_>) -> bool {
        let runtime = &mut *self.runtime;
        if runtime.run_state.turn == JournalAdmission::Waiting {
            return false;
        }
        let Some(oldest) = runtime.handle.peek() else {
            return false;
        };
        let append = Append {
            partition: runtime.partition.id(),
            publisher: oldest.publisher,
            bytes: oldest.bytes,
            unconfirmed_bytes: runtime.commits.unconfirmed_bytes(),
            has_more: oldest.has_more,
        };
        match log.admit(append, self.turn.now) {
            Ok(()) => return true,
            Err(Deferral::OwnShare) => self.shard.run_queue.wait_for_journal(runtime),
            Err(Deferral::Queued) => runtime.run_state.turn = JournalAdmission::Waiting,
        }
        false
    }

    /// Puts the records made so far in the journal. The replies that depend on them go to the
    /// commit queue.
    fn log_and_hold_replies(&mut self) {
        self.runtime.commits.hold(
            &mut self.runtime.partition,
            self.shard.log(),
            self.scratch.replies.take_waiting(),
            self.turn.now,
        );
    }

    /// Commits what the journal has made durable. Those replies go out at the end of the poll.
    fn commit_durable(&mut self) {
        let log = self.shard.log();
        let runtime = &mut *self.runtime;
        while let Some(held) = runtime.commits.pop_durable(&mut runtime.partition, log) {
            // A reply whose records were synced already has not waited.
            if held.needs_sync && log.is_some() && self.turn.now > held.since {
                let wait = self.turn.now - held.since;
                self.shard
                    .meter
                    .record(runtime.tier, Latency::Sync, wait, 1);
            }
            self.scratch
                .replies
                .push(DurabilityWait::Nothing, held.reply);
        }
    }

    fn run_operations(&mut self) {
        if !self.runtime.operations.is_empty() {
            early_confirm::catch_up(self.shard, self.runtime, self.turn.now);
        }
        for mut pending in std::mem::take(&mut self.runtime.operations) {
            match self.try_operation(&mut pending) {
                Ok(outcome) => {
                    let requirements = pending.operation.requirements();
                    if requirements.needs_another_poll {
                        self.poll_again();
                    }
                    let reply = PendingReply::Operation(Box::new(pending.finish(outcome)));
                    // A record that has not committed may be undone, so no reply may show it.
                    let wait = match self.shard.replication() {
                        Some(_) => DurabilityWait::Synced,
                        None => requirements.durability,
                    };
                    self.scratch.replies.push(wait, reply);
                }
                // It only waits for a change, and its caller has left.
                Err(Stall::AwaitingChange) if pending.is_cancelled() => {}
                Err(stall) => {
                    pending.has_met_offer |= stall == Stall::Offered;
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
        if requirements
            .group
            .is_some_and(|group| !runtime.partition.has_group(group))
        {
            return Ok(Err(Error::new(
                ErrorKind::NotFound,
                "the group has been deleted",
            )));
        }
        match pending.operation.run(&mut runtime.partition, self.turn.now) {
            Ok(reply) => Ok(Ok(reply)),
            Err(stall) => {
                let fault = runtime.fence.fault_behind(stall).ok_or(stall)?;
                let counts = pending
                    .operation
                    .count(&mut runtime.partition, self.turn.now);
                Ok(counts.ok_or(fault))
            }
        }
    }

    /// Answers each awake group's requests for leases, and tops up its offers. A group with no
    /// consumer then becomes dormant.
    fn deliver(&mut self, is_publishing: bool) {
        for number in (0..self.runtime.partition.awake_group_count()).rev() {
            let runtime = &mut *self.runtime;
            let fault = |stall| runtime.fence.fault_behind(stall);
            let partition = &mut runtime.partition;
            let group = partition.awake_group(number);
            let dispatcher = runtime.dispatchers.of(group);
            let served =
                dispatcher.serve(partition, self.scratch, self.turn, &runtime.reads, fault);
            if served.stalls == [None, None]
                && partition.may_sleep(group)
                && dispatcher.try_sleep(partition, is_publishing, self.turn.now)
            {
                partition.sleep(group);
            }
            self.wake_at = self.wake_at.min(served.wake_at);
            self.record_lease_latency();
            if served.ran_out_of_room {
                self.report_index_shortage();
            }
            for stall in served.stalls.into_iter().flatten() {
                self.resolve_stall(stall);
            }
        }
    }

    #[cold]
    fn report_index_shortage(&self) {
        if self.shard.meter.count_index_shortage(self.turn.now) {
            tracing::warn!(
                topic = %self.runtime.handle.admission().name,
                "there is not enough memory to index more of a backlog, so later messages may be \
                 delivered late; drain the topics that use the most memory, or raise the memory \
                 budget"
            );
        }
    }

    /// It is called for each group, so that one group's wait does not stand for another's.
    fn record_lease_latency(&mut self) {
        if let Some((wait, messages)) = self.runtime.partition.take_lease_wait() {
            let meter = &self.shard.meter;
            meter.record(self.runtime.tier, Latency::Lease, wait, messages);
        }
    }

    /// Starts a task for each group that has dead letters to move, unless it has one.
    fn start_movers(&mut self) {
        let id = self.runtime.partition.id();
        for group in self.runtime.partition.awake_groups() {
            let dispatcher = self.runtime.dispatchers.of(group);
            if !dispatcher.is_moving
                && self.runtime.partition.has_moves(group)
                && !self.shard.shared.is_stopping()
                && let Some(mover) = self.shard.mover.get()
            {
                dispatcher.is_moving = true;
                let moving = mover(self.runtime.handle.clone(), group);
                let shard = self.shard.clone();
                self.shard.host.spawn(Box::pin(async move {
                    moving.await;
                    shard.update_partition(id, |runtime| {
                        if let Some(dispatcher) = runtime.dispatchers.get(group) {
                            dispatcher.is_moving = false;
                        }
                    });
                }));
            }
        }
    }

    fn shrink_if_idle(&mut self) {
        if self.turn.now >= self.runtime.shrink_at {
            self.runtime.shrink();
            self.runtime.shrink_at = Time::NEVER;
        } else {
            self.runtime.shrink_at = self.turn.now.plus_ms(SHRINK_AFTER_MS);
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
                let wait = self.shard.shared.now() - intake.begun_at;
                let meter = &self.shard.meter;
                meter.record(self.runtime.tier, Latency::Publish, wait, intake.messages);
            }
        }
    }

    /// Starts a read-ahead or asks for a checkpoint, if this poll has made one worthwhile.
    fn start_disk_work(&mut self, messages_before: u64) {
        let Some(store) = self.shard.store() else {
            return;
        };
        let runtime = &mut *self.runtime;
        Loader::read_ahead(self.shard, runtime);
        if runtime.is_starved_by_its_tail() || store.cache.are_tails_too_large() {
            store.checkpointer.request();
        }
        if !runtime.segments.is_empty() && runtime.partition.retained().len() < messages_before {
            store.checkpointer.note_shrunk(runtime.partition.id());
        }
    }

    /// A fence that lifts brings a poll.
    fn start_compaction_if_due(&mut self) {
        if self.runtime.fence.is_raised() || self.shard.shared.is_stopping() {
            return;
        }
        match self.runtime.partition.schedule_compaction(self.turn.now) {
            Ok(()) => Compactor::request(self.shard, self.runtime.partition.id()),
            Err(due) => self.wake_at = self.wake_at.min(due),
        }
    }

    fn schedule_next_poll(&mut self) {
        let run_queue = &self.shard.run_queue;
        if self.runtime.commits.is_waiting(self.shard.log()) {
            run_queue.wait_for_journal(self.runtime);
        } else if !self.runtime.commits.is_empty() {
            run_queue.schedule(self.runtime);
        }
        // For example, when the next lease runs out.
        let deadline = self.runtime.partition.next_deadline(self.turn.now);
        let wake_at = deadline.min(self.wake_at).min(self.runtime.shrink_at);
        run_queue.schedule_by(self.runtime, wake_at);
    }
}
