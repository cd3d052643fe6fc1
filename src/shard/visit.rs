//! One visit to one partition: a bounded amount of each kind of work, in the order that keeps answers truthful.
//!
//! Consumers' settlements come first, so that they never wait behind publishes. Answers go out last, so that whoever
//! hears of a publish or an ack finds the delivery queue already showing its effect.

use std::rc::Rc;

use super::Shard;
use super::feed::{Feed, Scratch};
use super::journaller::Ticket;
use super::latency::Latency;
use super::port::{BATCH_MESSAGES, Errand};
use super::slot::{Awaiting, Due, Intake, Need, Outbox, Slot};
use super::store::{Store, disk_full};
use super::upkeep::account;
use crate::model::config::Durability;
use crate::model::error::{Error, ErrorKind};
use crate::model::time::Time;
use crate::partition::{Stall, Turn};

/// How many messages each kind of work may look at in one visit. It is more than a batch holds, so that delivery keeps
/// up with intake.
const FUEL: u32 = 2 * BATCH_MESSAGES;
/// A batch under this size, with none before or behind it, is a quiet partition's.
const QUIET_BATCH_BYTES: usize = 8 << 10;
/// A partition gives back its spare capacity after this long without a visit.
const QUIET_MS: u64 = 250;

/// What one visit carries from step to step.
pub(super) struct Visit<'a> {
    pub shard: &'a Rc<Shard>,
    pub slot: &'a mut Slot,
    pub turn: Turn,
    outbox: Outbox,
    pub wake_at: Time,
}

impl Shard {
    pub(super) fn visit(self: &Rc<Self>, slot: &mut Slot, scratch: &mut Scratch, now: Time) {
        let (now, had_messages) = (now.max(slot.partition.logged_at()), slot.partition.retained().len());
        slot.partition.set_clock(self.shared.clock.reading_at(now));
        let turn = Turn { now, fuel: FUEL, room: slot.port.gate.room_for_entries(), is_awaited: false };
        let outbox = std::mem::take(&mut scratch.outbox);
        let mut visit = Visit { shard: self, slot, turn, outbox, wake_at: Time::NEVER };
        let (is_idle_visit, load) = (now >= visit.slot.shrink_at, visit.slot.partition.load_on_capacity());
        let was_asked = visit.slot.feeds.iter().any(Feed::is_asked);

        visit.collect(scratch);
        let served_until = visit.served_until(load, was_asked);
        // Before intake, or the batch whose confirm makes room would leave the mailbox waiting on an idle journal.
        visit.commit();
        visit.take_in(scratch);
        visit.attempt(|slot, turn| slot.partition.tick(turn));
        visit.make_room(served_until);
        visit.file_answers();
        visit.commit();
        visit.run_errands();
        visit.file_answers();
        visit.commit();
        visit.serve(scratch);
        visit.file_answers();
        visit.start_movers();

        if is_idle_visit {
            visit.slot.shrink();
        }
        visit.slot.shrink_at = if is_idle_visit { Time::NEVER } else { now.plus_ms(QUIET_MS) };
        visit.account();
        visit.come_back_for_room(served_until);
        visit.send_answers();
        self.tend_storage(visit.slot, had_messages);
        visit.set_timer();
        scratch.outbox = visit.outbox;
    }
}

impl Visit<'_> {
    pub fn account(&mut self) {
        account(self.shard, self.slot);
    }

    fn collect(&mut self, scratch: &mut Scratch) {
        for at in 0..self.slot.feeds.len() {
            self.slot.feeds[at].collect(&mut self.slot.partition, scratch, &mut self.outbox, self.turn.now);
            self.shard.record_leases(self.slot);
        }
    }

    /// Appends one batch from the mailbox.
    fn take_in(&mut self, scratch: &mut Scratch) {
        let (id, now) = (self.slot.partition.id(), self.turn.now);
        let store = self.shard.store().filter(|_| self.slot.partition.config().is_durable());
        let is_disk_full = store.is_some() && self.shard.shared.is_disk_full();
        let is_backed_up = |store: &Store| {
            store.journal.is_backed_up() || self.slot.unconfirmed_bytes >= store.shares.bytes_for(id, now)
        };
        if store.is_some_and(is_backed_up) && !is_disk_full {
            if !self.slot.port.is_empty() {
                self.shard.await_journal(self.slot);
            }
            return;
        }
        let Some((batch, messages, has_more)) = self.slot.port.take(&mut scratch.batch) else { return };
        self.slot.usage += batch.usage;
        self.shard.memory_bytes.update(|bytes| bytes + batch.usage.memory);
        if has_more {
            self.shard.schedule(self.slot);
        }
        let numbered = match self.slot.partition.number_for(batch.numbering, &messages) {
            _ if is_disk_full => return batch.resolver.resolve(Err(disk_full())),
            Err(error) => return batch.resolver.resolve(Err(error)),
            Ok(numbered) => numbered,
        };
        let bytes = messages.len();
        match store {
            Some(store) if has_more => store.shares.forget(id),
            Some(store) if self.slot.unconfirmed_bytes == 0 && bytes < QUIET_BATCH_BYTES => {
                store.shares.note_quiet(id, now)
            }
            _ => {}
        }
        let appended = self.slot.partition.append(messages, numbered, now);
        self.slot.unconfirmed_bytes += bytes;
        let intake = Intake { bytes, messages: self.slot.partition.end() - appended.first, begun_at: batch.begun_at };
        self.outbox.push(Need::Promised, Due::Appended(batch.resolver, appended, intake));
    }

    /// Runs `work`, recalling offers if they are in its way, and arranges for it to go on if it stalls.
    pub fn attempt(&mut self, mut work: impl FnMut(&mut Slot, &mut Turn) -> Result<(), Stall>) {
        let mut turn = self.turn;
        let mut outcome = work(self.slot, &mut turn);
        if outcome == Err(Stall::Offered) {
            self.slot.recall_offers(turn.now);
            outcome = work(self.slot, &mut turn);
        }
        if let Err(stall) = outcome {
            self.mend(stall);
        }
    }

    fn mend(&mut self, stall: Stall) {
        match stall {
            Stall::Absent(offset) => self.shard.load(self.slot, offset),
            Stall::Busy | Stall::Offered => self.shard.schedule(self.slot),
            Stall::Ahead => {}
        }
    }

    fn run_errands(&mut self) {
        for mut errand in std::mem::take(&mut self.slot.errands) {
            let Errand { call, work, has_stalled } = &mut errand;
            let is_missing = call.group.is_some_and(|group| !self.slot.partition.has_group(group));
            if call.recalls {
                self.slot.recall_offers(self.turn.now);
            }
            // Only once, or a call that itself needs a damaged message would read it for ever.
            if call.recalls && !*has_stalled {
                self.slot.reading.iter_mut().for_each(|reading| reading.faults.clear());
                self.slot.feeds.iter().for_each(|feed| feed.queue.clear_fault());
            }
            let mut outcome = match is_missing {
                true => work(Err(Error::new(ErrorKind::NotFound, "the group has been deleted"))),
                false => work(Ok((&mut self.slot.partition, self.turn.now))),
            };
            if let Err(Stall::Absent(offset)) = outcome
                && let Some(fault) = Slot::fault_at(self.slot.reading.as_deref(), offset)
            {
                outcome = work(Err(fault));
            }
            match outcome {
                Ok(answer) => self.outbox.push(call.need, Due::Answer(answer)),
                Err(stall) => {
                    // Offers are made again while it waits.
                    call.recalls |= stall == Stall::Offered;
                    *has_stalled = true;
                    self.mend(stall);
                    self.slot.errands.push(errand);
                }
            }
        }
    }

    fn serve(&mut self, scratch: &mut Scratch) {
        for at in 0..self.slot.feeds.len() {
            let Slot { feeds, partition, reading, .. } = &mut *self.slot;
            let fault = |stall| {
                if let Stall::Absent(offset) = stall { Slot::fault_at(reading.as_deref(), offset) } else { None }
            };
            let served = feeds[at].serve(partition, scratch, &mut self.outbox, self.turn, fault);
            self.wake_at = self.wake_at.min(served.wake_at);
            self.shard.record_leases(self.slot);
            if let Some(stall) = served.stall {
                self.mend(stall);
            }
        }
    }

    /// Journals the records made so far, and lines up the answers that must wait for them.
    fn file_answers(&mut self) {
        let is_unreserved = self.reserve_offsets();
        let Self { shard, slot, turn, .. } = self;
        shard.journal_records(slot);
        let (durability, end) = (slot.partition.config().durability, slot.partition.end());
        for (need, due) in self.outbox.0.extract_if(.., |(need, _)| *need != Need::Nothing) {
            let needs_sync = need == Need::Synced || durability == Some(Durability::Fsync) || is_unreserved;
            let is_free = durability == Some(Durability::Memory) && !is_unreserved;
            let ticket = if is_free { Ticket::default() } else { slot.ticket };
            if let Some(store) = shard.store().filter(|_| needs_sync) {
                store.journal.want_synced(ticket);
            }
            slot.awaiting.push_back(Awaiting { ticket, needs_sync, since: turn.now, end, due });
        }
    }

    /// Reserves offsets ahead for messages that are shown before they are synced. Returns whether the newest ones lie
    /// beyond every reservation that is synced, and so must wait for a sync after all.
    fn reserve_offsets(&mut self) -> bool {
        let Self { shard, slot, .. } = self;
        let is_shown_early = slot.partition.config().durability != Some(Durability::Fsync);
        let Some(store) = shard.store().filter(|_| is_shown_early && slot.partition.has_uncommitted()) else {
            return false;
        };
        if store.journal.has_reached(slot.reservation.1, true) {
            slot.safe_until = slot.reservation.0;
        }
        if let Some(until) = slot.partition.reserve_offsets(self.turn.now) {
            shard.journal_records(slot);
            slot.reservation = (until, slot.ticket);
        }
        slot.partition.end() > slot.safe_until
    }

    /// Shows the messages that have become as durable as promised.
    fn commit(&mut self) {
        while let Some(awaiting) = self.slot.awaiting.pop_front_if(|first| self.shard.has_matured(first)) {
            self.slot.partition.commit(awaiting.end);
            if let Due::Appended(.., intake) = awaiting.due {
                self.slot.unconfirmed_bytes -= intake.bytes;
            }
            // An answer whose records were synced already has not waited.
            if awaiting.needs_sync && self.shard.store().is_some() && self.turn.now > awaiting.since {
                self.shard.record(self.slot, Latency::Sync, self.turn.now - awaiting.since, 1);
            }
            self.outbox.push(Need::Nothing, awaiting.due);
        }
    }

    fn send_answers(&mut self) {
        // A consumer that waits for a message hears before its producer does.
        self.outbox.0.sort_by_key(|(_, due)| !matches!(due, Due::Answer(_)));
        for (_, due) in self.outbox.0.drain(..) {
            match due {
                Due::Appended(resolver, appended, Intake { messages, begun_at, .. }) => {
                    resolver.resolve(Ok(appended));
                    self.shard.record(self.slot, Latency::Publish, self.shard.shared.now() - begun_at, messages);
                }
                Due::Settled(resolver, stale) => resolver.resolve(Ok(stale)),
                Due::Answer(answer) => answer(),
            }
        }
        match self.slot.awaiting.front() {
            Some(first) if self.shard.has_matured(first) => self.shard.schedule(self.slot),
            Some(_) => self.shard.await_journal(self.slot),
            None => {}
        }
    }

    fn start_movers(&mut self) {
        let id = self.slot.partition.id();
        for feed in self.slot.feeds.iter_mut().filter(|feed| !feed.is_moving) {
            let group = feed.group();
            if let Some(mover) = self.shard.mover.get().filter(|_| self.slot.partition.has_moves(group))
                && !self.shard.shared.is_stopping()
            {
                feed.is_moving = true;
                let (shard, moving) = (self.shard.clone(), mover(self.slot.port.clone(), group));
                self.shard.host.spawn(Box::pin(async move {
                    moving.await;
                    shard.touch(id, |slot| {
                        slot.feeds.iter_mut().filter(|it| it.group() == group).for_each(|it| it.is_moving = false)
                    });
                }));
            }
        }
    }

    /// A timer that is already set for sooner is left, since an early visit does no harm and moving it has a cost.
    fn set_timer(&mut self) {
        let Self { slot, turn, .. } = self;
        let deadline = slot.partition.next_deadline(turn.now);
        let wake_at = deadline.min(self.wake_at).min(slot.shrink_at);
        if wake_at < slot.timer {
            let (timers, id) = (&mut self.shard.agenda.borrow_mut().timers, slot.partition.id());
            timers.remove(&(slot.timer, id));
            timers.insert((wake_at, id));
            slot.timer = wake_at;
        }
    }
}
