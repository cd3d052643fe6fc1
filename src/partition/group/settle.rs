//! Ends and extends leases: an ack, a nack, a release, an extension, or an expiry.
//!
//! A lease expires like this. Applying its record puts its deadline in a heap in the group's
//! `AckState`. The shard calls `Partition::tick` at that time, and [`Settler::expire_leases`]
//! treats the lease as a nack with no delay. That records a `Requeue`, and the group's dispatcher
//! can deliver the message again in the same poll. If its attempts or its retry age are used up, it
//! records a `Move` to the dead-letter queue instead, or drops the message if the group has none.
//!
//! Invariants:
//!
//! - A receipt settles its message only while it has the message's latest token.
//! - When a message of a run is requeued, the messages after it are requeued too, and use no
//!   attempt. So a key keeps its order. After a timeout, those whose leases still run keep them.

use super::ack_state::{DeliveryState, Phase};
use super::context::GroupContext;
use super::groups::GroupIndex;
use super::state::GroupState;
use crate::model::clock::{Aging, LEAP};
use crate::model::ids::Offset;
use crate::model::receipt::{Nack, Token, Verdict};
use crate::model::stored::StoredMessage;
use crate::model::time::Time;
use crate::partition::record::{MoveCause, OffsetAndSize, Record, RequeueReason, SettleOutcome};
use crate::partition::{Stall, Turn};

/// A clean close normally returns a consumer's messages without using an attempt. But many clients
/// also close cleanly when a message crashes them. So once a message has been the oldest delivery
/// at this many clean closes, each further one counts as a failed attempt.
const FREE_CLEAN_CLOSES: u8 = 20;
/// How much of a reason stays in memory with a message that is to be retried.
const KEPT_REASON_BYTES: usize = 256;

/// A consumer's verdict on one lease.
#[derive(Clone, Debug)]
pub struct Settlement {
    pub offset: Offset,
    pub token: Token,
    pub verdict: Verdict,
}

/// What has come of an operator's action on one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AdminOutcome {
    Done,
    /// It has been settled, or is on its way to another queue.
    Gone,
    Leased,
    /// A prepared transaction has its lease.
    InTransaction,
}

/// Whether `settlements` can only be applied with no offers out: one is about a message that may be
/// on offer again, or returns a message that should be delivered before those that are.
pub fn needs_recall(group: &GroupState, settlements: &[Settlement]) -> bool {
    let ack_state = group.ack_state();
    let is_plain_ack = |it: &Settlement| {
        it.verdict.is_ack()
            && (ack_state.waiting() == 0
                || ack_state
                    .delivery(it.offset)
                    .is_none_or(DeliveryState::is_leased))
    };
    !group.offered().is_empty() && !settlements.iter().all(is_plain_ack)
}

/// Ends or extends one group's leases, for the length of one command.
pub struct Settler<'a> {
    context: GroupContext<'a>,
    at: GroupIndex,
    now: Time,
    /// The acks that are not recorded yet. They share one record.
    acked: Vec<OffsetAndSize>,
}

impl<'a> Settler<'a> {
    #[inline]
    pub fn new(context: GroupContext<'a>, at: GroupIndex, now: Time) -> Self {
        Self {
            context,
            at,
            now,
            acked: Vec::new(),
        }
    }

    #[inline]
    fn group(&self) -> &GroupState {
        &self.context.groups[self.at]
    }

    #[inline]
    fn group_mut(&mut self) -> &mut GroupState {
        &mut self.context.groups[self.at]
    }

    /// Applies `settlements` in order. Returns the indexes of those that were stale.
    pub fn settle(mut self, settlements: &[Settlement]) -> Vec<u32> {
        let mut stale = Vec::new();
        self.acked.reserve_exact(settlements.len());
        for (place, settlement) in (0..).zip(settlements) {
            if !settlement.verdict.is_ack() {
                // Whatever comes after the acks must see them applied.
                self.record_acks();
            }
            if !self.settle_one(settlement) {
                stale.push(place);
            }
        }
        self.record_acks();
        stale
    }

    /// Returns whether the settlement was accepted.
    #[inline]
    fn settle_one(&mut self, settlement: &Settlement) -> bool {
        let Settlement { offset, token, .. } = *settlement;
        let group = self.group();
        let current = group.ack_state().current(offset, token);
        match (current.copied(), &settlement.verdict) {
            // Acking twice is harmless.
            (None, Verdict::Ack | Verdict::AckInTime) => {
                offset < self.context.log.end()
                    && !group.ack_state().open().contains(offset)
                    && !group.was_settled_without(offset, token)
            }
            (None, _) => false,
            // Too late, unless it repeats an ack of this batch that is not recorded yet.
            (Some(delivery), Verdict::AckInTime) if !delivery.is_leased() => {
                self.acked.iter().any(|acked| acked.offset == offset)
            }
            (Some(delivery), Verdict::Ack | Verdict::AckInTime) => {
                self.ack(offset, &delivery);
                true
            }
            (Some(delivery), Verdict::Extend { lease_ms }) => {
                self.extend(offset, &delivery, self.now.plus_ms(*lease_ms))
            }
            (Some(delivery), Verdict::Nack(nack)) => {
                self.nack(offset, &delivery, nack);
                true
            }
            (Some(delivery), Verdict::ReleaseAfter { delay_ms }) => {
                // A lease that has run out has used its attempt.
                let why = match delivery.is_leased() {
                    true => RequeueReason::Refund,
                    false => RequeueReason::Reschedule,
                };
                self.return_followers(offset, token, |_| !delivery.is_leased());
                self.requeue(offset, &delivery, self.now.plus_ms(*delay_ms), why);
                true
            }
            (Some(delivery), verdict @ (Verdict::Release | Verdict::GiveBack)) => {
                if *verdict == Verdict::GiveBack {
                    self.group_mut().ack_state_mut().note_unseen(offset);
                }
                if delivery.is_leased() {
                    self.refund(offset, &delivery);
                }
                true
            }
        }
    }

    /// Acks messages that were leased a moment ago, for a group that delivers at most once.
    pub fn ack_all(mut self, offsets: impl Iterator<Item = Offset>) {
        for offset in offsets {
            if let Some(&delivery) = self.group().ack_state().delivery(offset) {
                self.ack(offset, &delivery);
            }
        }
        self.record_acks();
    }

    #[inline]
    fn ack(&mut self, offset: Offset, delivery: &DeliveryState) {
        self.acked.push(delivery.message_at(offset));
        let group = &mut self.context.groups[self.at];
        group.dequeue(offset, delivery);
        let was_behind_its_key = !group.holds_key(offset, delivery.schedule_position);
        group.note_acked(offset, delivery, self.now);
        if was_behind_its_key {
            // Until it is recorded, the next ack could pass the key to it.
            self.record_acks();
        }
    }

    fn record_acks(&mut self) {
        let messages = std::mem::take(&mut self.acked);
        if !messages.is_empty() {
            self.context
                .finish(self.at, SettleOutcome::Acked, messages, self.now);
        }
    }

    /// Extends a lease to `until`, even if it has expired. Returns whether that is allowed.
    pub fn extend(&mut self, offset: Offset, delivery: &DeliveryState, until: Time) -> bool {
        // Leasing it again by itself would let it overtake the message that it followed.
        if !delivery.is_leased() && !self.group().is_first_of_key(offset, *delivery) {
            return false;
        }
        self.group_mut().dequeue(offset, delivery);
        self.record_extend(offset, until);
        true
    }

    fn record_extend(&mut self, offset: Offset, until: Time) {
        let record = Record::Extend {
            group: self.group().id(),
            offset,
            until,
        };
        self.context.record(record, self.now);
    }

    fn nack(&mut self, offset: Offset, delivery: &DeliveryState, nack: &Nack) {
        if !delivery.is_leased() {
            self.nack_ended_lease(offset, delivery, nack);
        } else if nack.is_clean_close && delivery.clean_closes < FREE_CLEAN_CLOSES {
            self.group_mut().count_clean_close(offset);
            self.refund(offset, delivery);
        } else {
            let now = self.now;
            self.return_followers(offset, delivery.token, |follower| {
                nack.is_timeout && follower.is_leased_after(now)
            });
            self.fail(offset, delivery, nack);
        }
    }

    /// The lease has already used its attempt, or been refunded.
    fn nack_ended_lease(&mut self, offset: Offset, delivery: &DeliveryState, nack: &Nack) {
        if nack.is_clean_close {
            return;
        }
        if nack.permanent {
            self.dead_letter_or_drop(offset, delivery, nack);
        } else if let Some(delay_ms) = nack.delay_ms {
            let due = self.now.plus_ms(delay_ms);
            self.requeue(offset, delivery, due, RequeueReason::Reschedule);
        }
    }

    /// Ends the leases whose time has run out. The attempt was counted when the lease began, and
    /// an expiry does not refund it.
    pub fn expire_leases(mut self, turn: &mut Turn) -> Result<(), Stall> {
        let now = self.now;
        while self.group().ack_state().next_deadline() <= now {
            turn.spend()?;
            if let Some((offset, delivery)) = self.group_mut().pop_deadline() {
                let expired = Nack {
                    reason: Some("the lease expired".to_owned()),
                    delay_ms: Some(0),
                    ..Nack::default()
                };
                self.return_followers(offset, delivery.token, |it| it.is_leased_after(now));
                self.fail(offset, &delivery, &expired);
            }
        }
        Ok(())
    }

    /// Ends a live lease as a failed attempt.
    fn fail(&mut self, offset: Offset, delivery: &DeliveryState, nack: &Nack) {
        let settings = self.context.settings;
        let config = self.group().config();
        let first_at = settings.aging().backdate(delivery.first_at);
        let out_of_attempts = config
            .max_attempts
            .is_some_and(|limit| delivery.attempts >= limit);
        let out_of_time = config
            .max_retry_age_ms
            .is_some_and(|limit| self.now >= first_at.plus_ms(limit));
        if nack.permanent || out_of_attempts || out_of_time {
            return self.dead_letter_or_drop(offset, delivery, nack);
        }
        self.note_failure(offset, delivery, nack);
        let settings = self.context.settings;
        let wait_ms = nack.delay_ms.unwrap_or_else(|| {
            let random = self.context.groups.next_random(settings);
            let backoff = &self.group().config().backoff;
            backoff.wait_ms(delivery.attempts, random)
        });
        self.requeue(
            offset,
            delivery,
            self.now.plus_ms(wait_ms),
            RequeueReason::Retry,
        );
    }

    fn note_failure(&mut self, offset: Offset, delivery: &DeliveryState, nack: &Nack) {
        let reason = nack.reason.as_deref().unwrap_or_default();
        if !reason.is_empty() || delivery.has_failure {
            let record = Record::NoteFailure {
                group: self.group().id(),
                offset,
                reason: reason[..reason.floor_char_boundary(KEPT_REASON_BYTES)].to_owned(),
            };
            self.context.record(record, self.now);
        }
    }

    /// Removes a message from the group for an operator, even if it is leased. Offers must have
    /// been recalled.
    pub fn cancel(mut self, message: &StoredMessage) -> AdminOutcome {
        let offset = message.offset;
        let group = &mut self.context.groups[self.at];
        if !group.ack_state().open().contains(offset) {
            return AdminOutcome::Gone;
        }
        match group.ack_state().delivery(offset).copied() {
            Some(delivery) if delivery.is_moving() => return AdminOutcome::Gone,
            Some(delivery) if delivery.is_pinned => return AdminOutcome::InTransaction,
            Some(delivery) if delivery.is_leased() => {
                group.note_given_up(offset, self.now);
                group.release_key(offset, delivery.schedule_position, self.now);
            }
            _ => group.unschedule(message, self.context.settings.aging(), self.now),
        }
        let messages = vec![OffsetAndSize::of(message)];
        (self.context).finish(self.at, SettleOutcome::Discarded, messages, self.now);
        AdminOutcome::Done
    }

    /// Ends a message's delay or backoff for an operator. Offers must have been recalled.
    pub fn make_due(mut self, message: &StoredMessage) -> AdminOutcome {
        let offset = message.offset;
        let ack_state = self.group().ack_state();
        if !ack_state.open().contains(offset) || ack_state.is_moving(offset) {
            return AdminOutcome::Gone;
        }
        let stored_at = self.context.settings.aging().backdate(message.stored_at);
        match ack_state.delivery(offset).copied() {
            Some(delivery) if delivery.is_leased() => return AdminOutcome::Leased,
            Some(delivery) => {
                self.requeue(offset, &delivery, Time::ZERO, RequeueReason::Reschedule)
            }
            None if message.attributes().due(stored_at) <= self.now => {}
            None => {
                let record = Record::MakeDue {
                    group: self.group().id(),
                    message: OffsetAndSize::of(message),
                };
                self.context.record(record, self.now);
                // A new schedule finds it among the messages that have a delivery state.
                self.group_mut().discard_schedule();
            }
        }
        AdminOutcome::Done
    }

    /// Ends a live lease and the rest of its run, and uses no attempt.
    fn refund(&mut self, offset: Offset, delivery: &DeliveryState) {
        self.return_followers(offset, delivery.token, |_| false);
        self.requeue(offset, delivery, Time::ZERO, RequeueReason::Refund);
    }

    /// Requeues the rest of a run, except for the messages that `keeps_lease` accepts.
    fn return_followers(
        &mut self,
        offset: Offset,
        token: Token,
        keeps_lease: impl Fn(&DeliveryState) -> bool,
    ) {
        for follower in self.group().ack_state().followers_of(token, offset) {
            if let Some(&delivery) = self.group().ack_state().current(follower, token)
                && !keeps_lease(&delivery)
            {
                self.requeue(follower, &delivery, Time::ZERO, RequeueReason::Refund);
            }
        }
    }

    fn requeue(&mut self, offset: Offset, delivery: &DeliveryState, due: Time, why: RequeueReason) {
        self.group_mut().dequeue(offset, delivery);
        self.record_requeue(offset, due, why);
        let committed = self.context.log.committed();
        self.context.groups[self.at].reschedule(offset, *delivery, due, committed, self.now);
    }

    fn record_requeue(&mut self, offset: Offset, due: Time, why: RequeueReason) {
        let record = Record::Requeue {
            group: self.group().id(),
            offset,
            due,
            why,
        };
        self.context.record(record, self.now);
    }

    /// Dead-letters a message, or drops it if the group keeps no dead letters.
    fn dead_letter_or_drop(&mut self, offset: Offset, delivery: &DeliveryState, nack: &Nack) {
        debug_assert!(!delivery.is_moving(), "a message is given up on twice");
        let group = &mut self.context.groups[self.at];
        group.note_given_up(offset, self.now);
        group.dequeue(offset, delivery);
        group.release_key(offset, delivery.schedule_position, self.now);
        let message = delivery.message_at(offset);
        if group.config().keeps_dead_letters() {
            self.context
                .begin_move(self.at, message, cause_of(nack), self.now);
        } else {
            self.context
                .finish(self.at, SettleOutcome::Abandoned, vec![message], self.now);
        }
    }

    /// Shortens the leases and retry delays that began before a long stop of the broker, by the
    /// downtime that `aging` counts and the current rules do not. The schedule must be discarded
    /// afterwards.
    ///
    /// A short stop is left out: its consumers may still be running, and may have extended their
    /// leases since.
    pub fn shorten_waits(mut self, aging: &Aging) {
        let settings = self.context.settings;
        let now = self.now;
        let deliveries = self.group().ack_state().sorted_deliveries().into_iter();
        for (offset, delivery) in Vec::from_iter(deliveries.map(|(offset, it)| (offset, *it))) {
            let downtime =
                settings.aging().backdate(delivery.first_at) - aging.backdate(delivery.first_at);
            let is_of_this_start = delivery.token.epoch == settings.boot().epoch;
            if downtime <= LEAP || is_of_this_start || delivery.is_pinned {
                continue;
            }
            let shortened = |deadline: Time| now + (deadline - now).saturating_sub(downtime);
            match delivery.phase {
                Phase::Leased { until } => self.record_extend(offset, shortened(until)),
                Phase::Waiting { due } if due > now => {
                    self.record_requeue(offset, shortened(due), RequeueReason::Reschedule)
                }
                Phase::Waiting { .. } | Phase::Moving { .. } => {}
            }
        }
    }
}

fn cause_of(nack: &Nack) -> MoveCause {
    let reason_or = |fallback: &str| nack.reason.as_deref().unwrap_or(fallback).to_owned();
    match nack.permanent {
        true => MoveCause::Rejected {
            reason: reason_or("nacked as a permanent failure"),
        },
        false => MoveCause::OutOfAttempts {
            reason: reason_or("nacked with no retries left"),
        },
    }
}
