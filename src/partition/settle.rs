//! The end of a lease: an ack, a nack, a release, an extension, or its time running out.

use super::ledger::{Phase, Try};
use super::record::{MoveCause, Outcome, Record, Return, Weighed};
use super::{Partition, Stall, Turn};
use crate::model::ids::{GroupId, Offset};
use crate::model::receipt::{Nack, Token, Verdict};
use crate::model::time::Time;

/// How often a message may be the oldest delivery of a consumer that closes cleanly, before that uses its attempts.
/// Many clients close cleanly while an exception unwinds, so a message that crashes them looks like this.
const FREE_CLEAN_CLOSES: u8 = 20;

/// A consumer's word on one lease.
#[derive(Clone, Debug)]
pub struct Settlement {
    pub offset: Offset,
    pub token: Token,
    pub verdict: Verdict,
}

impl Partition {
    /// Whether `settlements` can only be applied with no offers out: one is about a message that may be on offer
    /// again, or returns a message that should go out before those that are.
    pub fn needs_recall(&self, group: GroupId, settlements: &[Settlement]) -> bool {
        let group = self.group(group);
        let is_plain_ack = |it: &Settlement| {
            it.verdict.is_ack()
                && (group.ledger.waiting() == 0 || group.ledger.tried(it.offset).is_none_or(Try::is_leased))
        };
        !group.offered.is_empty() && !settlements.iter().all(is_plain_ack)
    }

    /// Applies `settlements` in order. Returns the places of those that were stale.
    pub fn settle(&mut self, group: GroupId, settlements: &[Settlement], now: Time) -> Vec<u32> {
        let at = self.group_at(group);
        let (mut stale, mut acked) = (Vec::new(), Vec::with_capacity(settlements.len()));
        for (place, Settlement { offset, token, verdict }) in (0..).zip(settlements) {
            if !verdict.is_ack() {
                // Acks are logged together, and whatever comes after them must see them applied.
                self.log_acks(at, std::mem::take(&mut acked), now);
            }
            let group = &self.groups[at];
            let current = group.ledger.current(*offset, *token);
            let accepted = match (current.copied(), verdict) {
                (None, Verdict::Ack | Verdict::AckInTime) => {
                    *offset < self.end
                        && !group.ledger.open.contains(*offset)
                        && !group.was_settled_without(*offset, *token)
                }
                (None, _) => false,
                // Too late, unless it repeats an ack of this batch that is not logged yet.
                (Some(tried), Verdict::AckInTime) if !tried.is_leased() => acked.iter().any(|(it, _)| it == offset),
                (Some(tried), Verdict::Ack | Verdict::AckInTime) => {
                    self.ack(at, *offset, tried, &mut acked, now);
                    true
                }
                (Some(tried), verdict) => self.send_back_or_extend(at, *offset, tried, verdict, now),
            };
            if !accepted {
                stale.push(place);
            }
        }
        self.log_acks(at, acked, now);
        stale
    }

    /// Acks messages that were leased a moment ago, for a group that delivers at most once.
    pub(super) fn ack_all(&mut self, at: usize, offsets: impl Iterator<Item = Offset>, now: Time) {
        let mut acked = Vec::new();
        for offset in offsets {
            if let Some(&tried) = self.groups[at].ledger.tried(offset) {
                self.ack(at, offset, tried, &mut acked, now);
            }
        }
        self.log_acks(at, acked, now);
    }

    #[inline]
    fn ack(&mut self, at: usize, offset: Offset, tried: Try, acked: &mut Vec<Weighed>, now: Time) {
        let group = &mut self.groups[at];
        if tried.is_contested {
            group.bury(offset, Some(tried.token));
        }
        acked.push((offset, tried.size));
        group.lift(offset, tried.seat, tried.phase);
        let stood_in_line = !group.holds_key(offset, tried.seat);
        group.retire(offset, tried.seat, now);
        if stood_in_line {
            // Until it is logged, the next ack could pass the key to it.
            self.log_acks(at, std::mem::take(acked), now);
        }
    }

    fn log_acks(&mut self, at: usize, messages: Vec<Weighed>, now: Time) {
        if !messages.is_empty() {
            self.log(Record::Settle { group: self.groups[at].id, outcome: Outcome::Acked, messages }, now);
        }
    }

    /// Returns whether the verdict was accepted.
    fn send_back_or_extend(&mut self, at: usize, offset: Offset, tried: Try, verdict: &Verdict, now: Time) -> bool {
        match (verdict, tried.is_leased()) {
            (Verdict::Nack(nack), true) if nack.is_clean_close && tried.clean_closes < FREE_CLEAN_CLOSES => {
                self.groups[at].ledger.count_clean_close(offset);
                self.refund(at, offset, tried, now);
            }
            (Verdict::Nack(nack), true) => self.fail(at, offset, tried, nack, now),
            (Verdict::Release, true) => self.refund(at, offset, tried, now),
            (Verdict::Nack(nack), false) if nack.is_clean_close => {}
            // The lease has already ended, and has used its attempt or been refunded.
            (Verdict::Nack(nack), false) if nack.permanent => self.give_up(at, offset, tried, nack, now),
            (Verdict::Nack(nack), false) if nack.delay_ms.is_some() => {
                self.requeue(at, offset, tried, now.plus_ms(nack.delay_ms.unwrap_or(0)), Return::Reschedule, now);
            }
            // Leasing it again by itself would let it overtake the message that it followed.
            (Verdict::Extend { .. }, false) if !self.groups[at].is_first_of_key(offset, tried) => return false,
            (Verdict::Extend { lease_ms }, _) => {
                self.groups[at].lift(offset, tried.seat, tried.phase);
                self.log(Record::Extend { group: self.groups[at].id, offset, until: now.plus_ms(*lease_ms) }, now);
            }
            (Verdict::Ack | Verdict::AckInTime | Verdict::Nack(_) | Verdict::Release, _) => {}
        }
        true
    }

    pub(super) fn expire_leases(&mut self, at: usize, turn: &mut Turn) -> Result<(), Stall> {
        while self.groups[at].ledger.next_deadline() <= turn.now {
            turn.spend()?;
            let ledger = &mut self.groups[at].ledger;
            if let Some((offset, tried)) = ledger.pop_deadline().and_then(|it| Some((it, *ledger.tried(it)?))) {
                let expired = Nack {
                    reason: Some("the lease expired".to_owned()),
                    delay_ms: Some(0),
                    is_timeout: true,
                    ..Nack::default()
                };
                self.fail(at, offset, tried, &expired, turn.now);
            }
        }
        Ok(())
    }

    /// Ends a live lease as a failed attempt.
    fn fail(&mut self, at: usize, offset: Offset, tried: Try, nack: &Nack, now: Time) {
        // After a checkpoint and a restart, outlasting this lease is the only sign of an extension.
        let own_end = match tried.phase {
            Phase::Leased { until } => until,
            Phase::Waiting { .. } | Phase::Moving { .. } => now,
        };
        let is_spared = |follower: &Try| match follower.phase {
            Phase::Leased { until } => nack.is_timeout && until > now && (follower.is_extended || until > own_end),
            Phase::Waiting { .. } | Phase::Moving { .. } => false,
        };
        self.return_followers(at, offset, tried, is_spared, now);
        let config = self.groups[at].config.clone();
        let out_of_attempts = config.max_attempts.is_some_and(|most| tried.attempts >= most);
        let out_of_time =
            config.max_retry_age_ms.is_some_and(|most| now >= self.aging.backdate(tried.first_at).plus_ms(most));
        if nack.permanent || out_of_attempts || out_of_time {
            return self.give_up(at, offset, tried, nack, now);
        }
        let wait_ms = nack.delay_ms.unwrap_or_else(|| config.backoff.wait_ms(tried.attempts, self.chance()));
        self.requeue(at, offset, tried, now.plus_ms(wait_ms), Return::Retry, now);
    }

    /// Ends a live lease and the rest of its run, and uses no attempt.
    fn refund(&mut self, at: usize, offset: Offset, tried: Try, now: Time) {
        self.return_followers(at, offset, tried, |_| false, now);
        self.requeue(at, offset, tried, Time::ZERO, Return::Refund, now);
    }

    /// Returns the rest of a run, except for the messages that `is_spared` accepts.
    fn return_followers(&mut self, at: usize, offset: Offset, tried: Try, is_spared: impl Fn(&Try) -> bool, now: Time) {
        for follower in self.groups[at].ledger.followers_of(tried.token, offset) {
            if let Some(&tried) = self.groups[at].ledger.current(follower, tried.token)
                && !is_spared(&tried)
            {
                self.requeue(at, follower, tried, Time::ZERO, Return::Refund, now);
            }
        }
    }

    fn requeue(&mut self, at: usize, offset: Offset, tried: Try, due: Time, why: Return, now: Time) {
        self.groups[at].lift(offset, tried.seat, tried.phase);
        self.log(Record::Requeue { group: self.groups[at].id, offset, due, why }, now);
        self.groups[at].reschedule(offset, tried, due, self.committed, now);
    }

    fn give_up(&mut self, at: usize, offset: Offset, tried: Try, nack: &Nack, now: Time) {
        debug_assert!(!matches!(tried.phase, Phase::Moving { .. }));
        let group = &mut self.groups[at];
        group.bury(offset, None);
        group.lift(offset, tried.seat, tried.phase);
        group.retire(offset, tried.seat, now);
        if group.config.keeps_dead_letters() {
            self.begin_move(at, (offset, tried.size), cause_of(nack), now);
        } else {
            let record =
                Record::Settle { group: group.id, outcome: Outcome::Abandoned, messages: vec![(offset, tried.size)] };
            self.log(record, now);
        }
    }
}

fn cause_of(nack: &Nack) -> MoveCause {
    let reason_or = |fallback: &str| nack.reason.as_deref().unwrap_or(fallback).to_owned();
    match nack.permanent {
        true => MoveCause::Rejected { reason: reason_or("nacked as a permanent failure") },
        false => MoveCause::OutOfAttempts { reason: reason_or("nacked with no retries left") },
    }
}
