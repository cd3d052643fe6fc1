//! The end of a lease: an ack, a nack, a release, an extension, or its time running out.

use super::ack_state::{DeliveryState, Phase};
use crate::model::ids::{GroupId, Offset};
use crate::model::receipt::{Nack, Token, Verdict};
use crate::model::time::Time;
use crate::partition::record::{MoveCause, OffsetAndSize, Outcome, Record, Return};
use crate::partition::{Partition, Stall, Turn};

/// How often a message may be the oldest delivery of a consumer that closes cleanly, before that
/// uses its attempts. Many clients close cleanly while an exception unwinds, so a message that
/// crashes them looks like this.
const FREE_CLEAN_CLOSES: u8 = 20;

/// A consumer's word on one lease.
#[derive(Clone, Debug)]
pub struct Settlement {
    pub offset: Offset,
    pub token: Token,
    pub verdict: Verdict,
}

impl Partition {
    /// Whether `settlements` can only be applied with no offers out: one is about a message that
    /// may be on offer again, or returns a message that should go out before those that are.
    pub fn needs_recall(&self, group: GroupId, settlements: &[Settlement]) -> bool {
        let group = self.group(group);
        let is_plain_ack = |it: &Settlement| {
            it.verdict.is_ack()
                && (group.ack_state.waiting() == 0
                    || group
                        .ack_state
                        .delivery(it.offset)
                        .is_none_or(DeliveryState::is_leased))
        };
        !group.offered.is_empty() && !settlements.iter().all(is_plain_ack)
    }

    /// Applies `settlements` in order. Returns the places of those that were stale.
    pub fn settle(&mut self, group: GroupId, settlements: &[Settlement], now: Time) -> Vec<u32> {
        let at = self.group_at(group);
        let (mut stale, mut acked) = (Vec::new(), Vec::with_capacity(settlements.len()));
        for (
            place,
            Settlement {
                offset,
                token,
                verdict,
            },
        ) in (0..).zip(settlements)
        {
            if !verdict.is_ack() {
                // Acks are logged together, and whatever comes after them must see them applied.
                self.log_acks(at, std::mem::take(&mut acked), now);
            }
            let group = &self.groups[at];
            let current = group.ack_state.current(*offset, *token);
            let accepted = match (current.copied(), verdict) {
                (None, Verdict::Ack | Verdict::AckInTime) => {
                    *offset < self.end
                        && !group.ack_state.open.contains(*offset)
                        && !group.was_settled_without(*offset, *token)
                }
                (None, _) => false,
                // Too late, unless it repeats an ack of this batch that is not logged yet.
                (Some(delivery), Verdict::AckInTime) if !delivery.is_leased() => {
                    acked.iter().any(|(it, _)| it == offset)
                }
                (Some(delivery), Verdict::Ack | Verdict::AckInTime) => {
                    self.ack(at, *offset, delivery, &mut acked, now);
                    true
                }
                (Some(delivery), verdict) => {
                    self.send_back_or_extend(at, *offset, delivery, verdict, now)
                }
            };
            if !accepted {
                stale.push(place);
            }
        }
        self.log_acks(at, acked, now);
        stale
    }

    /// Acks messages that were leased a moment ago, for a group that delivers at most once.
    pub(in crate::partition) fn ack_all(
        &mut self,
        at: usize,
        offsets: impl Iterator<Item = Offset>,
        now: Time,
    ) {
        let mut acked = Vec::new();
        for offset in offsets {
            if let Some(&delivery) = self.groups[at].ack_state.delivery(offset) {
                self.ack(at, offset, delivery, &mut acked, now);
            }
        }
        self.log_acks(at, acked, now);
    }

    #[inline]
    fn ack(
        &mut self,
        at: usize,
        offset: Offset,
        delivery: DeliveryState,
        acked: &mut Vec<OffsetAndSize>,
        now: Time,
    ) {
        let group = &mut self.groups[at];
        if delivery.is_contested {
            group.add_tombstone(offset, Some(delivery.token));
        }
        acked.push((offset, delivery.size));
        group.lift(offset, delivery.schedule_position, delivery.phase);
        let stood_in_line = !group.holds_key(offset, delivery.schedule_position);
        group.retire(offset, delivery.schedule_position, now);
        if stood_in_line {
            // Until it is logged, the next ack could pass the key to it.
            self.log_acks(at, std::mem::take(acked), now);
        }
    }

    fn log_acks(&mut self, at: usize, messages: Vec<OffsetAndSize>, now: Time) {
        if !messages.is_empty() {
            self.log(
                Record::Settle {
                    group: self.groups[at].id,
                    outcome: Outcome::Acked,
                    messages,
                },
                now,
            );
        }
    }

    /// Returns whether the verdict was accepted.
    fn send_back_or_extend(
        &mut self,
        at: usize,
        offset: Offset,
        delivery: DeliveryState,
        verdict: &Verdict,
        now: Time,
    ) -> bool {
        match (verdict, delivery.is_leased()) {
            (Verdict::Nack(nack), true)
                if nack.is_clean_close && delivery.clean_closes < FREE_CLEAN_CLOSES =>
            {
                self.groups[at].ack_state.count_clean_close(offset);
                self.refund(at, offset, delivery, now);
            }
            (Verdict::Nack(nack), true) => self.fail(at, offset, delivery, nack, now),
            (Verdict::Release, true) => self.refund(at, offset, delivery, now),
            (Verdict::Nack(nack), false) if nack.is_clean_close => {}
            // The lease has already ended, and has used its attempt or been refunded.
            (Verdict::Nack(nack), false) if nack.permanent => {
                self.give_up(at, offset, delivery, nack, now)
            }
            (Verdict::Nack(nack), false) if nack.delay_ms.is_some() => {
                self.requeue(
                    at,
                    offset,
                    delivery,
                    now.plus_ms(nack.delay_ms.unwrap_or(0)),
                    Return::Reschedule,
                    now,
                );
            }
            // Leasing it again by itself would let it overtake the message that it followed.
            (Verdict::Extend { .. }, false)
                if !self.groups[at].is_first_of_key(offset, delivery) =>
            {
                return false;
            }
            (Verdict::Extend { lease_ms }, _) => {
                self.groups[at].lift(offset, delivery.schedule_position, delivery.phase);
                self.log(
                    Record::Extend {
                        group: self.groups[at].id,
                        offset,
                        until: now.plus_ms(*lease_ms),
                    },
                    now,
                );
            }
            (Verdict::Ack | Verdict::AckInTime | Verdict::Nack(_) | Verdict::Release, _) => {}
        }
        true
    }

    pub(in crate::partition) fn expire_leases(
        &mut self,
        at: usize,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        while self.groups[at].ack_state.next_deadline() <= turn.now {
            turn.spend()?;
            let ack_state = &mut self.groups[at].ack_state;
            if let Some((offset, delivery)) = ack_state
                .pop_deadline()
                .and_then(|it| Some((it, *ack_state.delivery(it)?)))
            {
                let expired = Nack {
                    reason: Some("the lease expired".to_owned()),
                    delay_ms: Some(0),
                    is_timeout: true,
                    ..Nack::default()
                };
                self.fail(at, offset, delivery, &expired, turn.now);
            }
        }
        Ok(())
    }

    /// Ends a live lease as a failed attempt.
    fn fail(&mut self, at: usize, offset: Offset, delivery: DeliveryState, nack: &Nack, now: Time) {
        // After a checkpoint and a restart, outlasting this lease is the only sign of an extension.
        let own_end = match delivery.phase {
            Phase::Leased { until } => until,
            Phase::Waiting { .. } | Phase::Moving { .. } => now,
        };
        let is_spared = |follower: &DeliveryState| match follower.phase {
            Phase::Leased { until } => {
                nack.is_timeout && until > now && (follower.is_extended || until > own_end)
            }
            Phase::Waiting { .. } | Phase::Moving { .. } => false,
        };
        self.return_followers(at, offset, delivery, is_spared, now);
        let config = self.groups[at].config.clone();
        let out_of_attempts = config
            .max_attempts
            .is_some_and(|most| delivery.attempts >= most);
        let out_of_time = config
            .max_retry_age_ms
            .is_some_and(|most| now >= self.aging.backdate(delivery.first_at).plus_ms(most));
        if nack.permanent || out_of_attempts || out_of_time {
            return self.give_up(at, offset, delivery, nack, now);
        }
        let wait_ms = nack
            .delay_ms
            .unwrap_or_else(|| config.backoff.wait_ms(delivery.attempts, self.chance()));
        self.requeue(
            at,
            offset,
            delivery,
            now.plus_ms(wait_ms),
            Return::Retry,
            now,
        );
    }

    /// Ends a live lease and the rest of its run, and uses no attempt.
    fn refund(&mut self, at: usize, offset: Offset, delivery: DeliveryState, now: Time) {
        self.return_followers(at, offset, delivery, |_| false, now);
        self.requeue(at, offset, delivery, Time::ZERO, Return::Refund, now);
    }

    /// Returns the rest of a run, except for the messages that `is_spared` accepts.
    fn return_followers(
        &mut self,
        at: usize,
        offset: Offset,
        delivery: DeliveryState,
        is_spared: impl Fn(&DeliveryState) -> bool,
        now: Time,
    ) {
        for follower in self.groups[at]
            .ack_state
            .followers_of(delivery.token, offset)
        {
            if let Some(&delivery) = self.groups[at].ack_state.current(follower, delivery.token)
                && !is_spared(&delivery)
            {
                self.requeue(at, follower, delivery, Time::ZERO, Return::Refund, now);
            }
        }
    }

    fn requeue(
        &mut self,
        at: usize,
        offset: Offset,
        delivery: DeliveryState,
        due: Time,
        why: Return,
        now: Time,
    ) {
        self.groups[at].lift(offset, delivery.schedule_position, delivery.phase);
        self.log(
            Record::Requeue {
                group: self.groups[at].id,
                offset,
                due,
                why,
            },
            now,
        );
        self.groups[at].reschedule(offset, delivery, due, self.committed, now);
    }

    fn give_up(
        &mut self,
        at: usize,
        offset: Offset,
        delivery: DeliveryState,
        nack: &Nack,
        now: Time,
    ) {
        debug_assert!(!matches!(delivery.phase, Phase::Moving { .. }));
        let group = &mut self.groups[at];
        group.add_tombstone(offset, None);
        group.lift(offset, delivery.schedule_position, delivery.phase);
        group.retire(offset, delivery.schedule_position, now);
        if group.config.keeps_dead_letters() {
            self.begin_move(at, (offset, delivery.size), cause_of(nack), now);
        } else {
            let record = Record::Settle {
                group: group.id,
                outcome: Outcome::Abandoned,
                messages: vec![(offset, delivery.size)],
            };
            self.log(record, now);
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
