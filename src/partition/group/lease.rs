//! Handing messages out: as offers that become leases when they are claimed, or as leases at once.
//!
//! An offer makes no record, so it can be taken back for free. A message that has expired, or that
//! is a replay for another group, is never delivered: it is settled when its turn comes.

use std::time::Duration;

use super::ack_state::Seen;
use super::context::GroupContext;
use super::groups::GroupIndex;
use super::schedule::SchedulePosition;
use super::settle::Settler;
use super::state::GroupState;
use crate::model::config::DeliveryMode;
use crate::model::ids::{GroupId, Offset};
use crate::model::receipt::{LeaseOptions, Token};
use crate::model::stored::StoredMessage;
use crate::model::time::{Time, WallTime};
use crate::partition::record::{Eviction, Grant, OffsetAndSize, Record, SettleOutcome};
use crate::partition::{Stall, Turn};

/// The most offers that a lease allocates for in advance. Keys or the byte limit may end it early.
const RESERVED_OFFERS: usize = 512;

/// A message on its way to a consumer, with the lease that it has or will have.
#[derive(Clone, Debug)]
pub struct Offer {
    pub message: StoredMessage,
    pub attempt: u32,
    /// Whether it has been delivered before, which may have used no attempt.
    pub is_redelivery: bool,
    /// When the first attempt began, which for that one is when it was offered.
    pub first_at: WallTime,
    pub token: Token,
}

impl Offer {
    #[inline]
    pub fn size(&self) -> usize {
        self.message.bytes.len()
    }

    fn grant(&self, schedule_position: SchedulePosition, follows: bool) -> Grant {
        let Self { message, token, .. } = self;
        Grant {
            offset: message.offset,
            size: message.packed().size(),
            token: *token,
            follows,
            schedule_position: Some(schedule_position),
            requeues_at_back: false,
            holder: None,
        }
    }
}

/// The messages that have had their first lease since the shard last asked, and the longest that
/// one had been due.
#[derive(Default)]
pub struct LeaseWait {
    wait_us: u64,
    messages: u64,
}

impl LeaseWait {
    fn add(&mut self, wait: Duration, messages: usize) {
        self.wait_us = self.wait_us.max(wait.as_micros() as u64);
        self.messages += messages as u64;
    }

    pub fn take(&mut self) -> Option<(Duration, u64)> {
        let Self { wait_us, messages } = std::mem::take(self);
        (messages > 0).then(|| (Duration::from_micros(wait_us), messages))
    }
}

/// Hands out one group's messages, for the length of one command.
pub struct Leaser<'a> {
    context: GroupContext<'a>,
    at: GroupIndex,
}

impl<'a> Leaser<'a> {
    #[inline]
    pub fn new(context: GroupContext<'a>, group: GroupId) -> Self {
        let at = context.groups.index_of(group);
        Self { context, at }
    }

    #[inline]
    fn group(&self) -> &GroupState {
        &self.context.groups[self.at]
    }

    #[inline]
    fn group_mut(&mut self) -> &mut GroupState {
        &mut self.context.groups[self.at]
    }

    /// Adds up to `limit` offers to `out`, stopping at `max_bytes`.
    pub fn offer(
        &mut self,
        limit: usize,
        max_bytes: usize,
        turn: &mut Turn,
        out: &mut Vec<Offer>,
    ) -> Result<(), Stall> {
        let mut bytes = 0;
        for _ in 0..limit {
            let Some((offer, position)) = self.take(turn)? else {
                break;
            };
            self.group_mut().add_offer(offer.grant(position, false));
            bytes += offer.size();
            out.push(offer);
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(())
    }

    /// Starts the leases of the oldest `count` offers.
    pub fn claim(&mut self, count: usize, now: Time) {
        let until = now.plus_ms(self.group().config().lease_ms);
        let grants = self.group_mut().take_offers(count);
        self.record_lease(grants, until, now);
    }

    /// Leases what it can of `options` into `out`.
    pub fn lease(
        &mut self,
        options: LeaseOptions,
        turn: &mut Turn,
        out: &mut Vec<Offer>,
    ) -> Result<(), Stall> {
        debug_assert!(out.is_empty(), "all of `out` is taken to be leased here");
        let open = self.group().ack_state().open().len() as usize;
        let waiting = open - self.group().leased_or_offered();
        let expected = options.max_messages.min(waiting).min(RESERVED_OFFERS);
        let mut grants = Vec::with_capacity(expected);
        out.reserve_exact(expected);
        let outcome = self.fill(&options, turn, &mut grants, out);
        if !grants.is_empty() {
            let lease_ms = options.lease_ms.unwrap_or(self.group().config().lease_ms);
            let until = if options.is_endless {
                Time::NEVER
            } else {
                turn.now.plus_ms(lease_ms)
            };
            self.record_lease(grants, until, turn.now);
        }
        if self.group().config().delivery == DeliveryMode::AtMostOnce {
            Settler::new(self.context.reborrow(), self.at, turn.now)
                .ack_all(out.iter().map(|offer| offer.message.offset));
        }
        outcome
    }

    /// Chooses the messages of a lease, and adds each to both `grants` and `out`.
    fn fill(
        &mut self,
        options: &LeaseOptions,
        turn: &mut Turn,
        grants: &mut Vec<Grant>,
        out: &mut Vec<Offer>,
    ) -> Result<(), Stall> {
        let mut bytes = 0;
        while out.len() < options.max_messages
            && bytes < options.enough_bytes
            && let Some((head, position)) = self.take(turn)?
        {
            let room = options.per_key.min(options.max_messages - out.len()) - 1;
            let followers = self.followers(head.token, position, room, turn);
            let run = [(head, position)].into_iter().chain(followers);
            for (place, (offer, position)) in run.enumerate() {
                if bytes >= options.enough_bytes
                    || !self.group_mut().charge_tenant(position, turn.now)
                {
                    debug_assert!(
                        place > 0,
                        "the first of a run has been taken from the schedule"
                    );
                    break;
                }
                bytes += offer.size();
                grants.push(Grant {
                    requeues_at_back: options.requeues_at_back,
                    holder: options.holder,
                    ..offer.grant(position, place > 0)
                });
                out.push(offer);
            }
        }
        Ok(())
    }

    fn record_lease(&mut self, grants: Vec<Grant>, until: Time, now: Time) {
        self.group_mut().note_leased(&grants);
        self.measure_wait(&grants, now);
        let record = Record::Lease {
            group: self.group().id(),
            until,
            grants,
        };
        self.context.record(record, now);
    }

    /// Measures only the first message of a batch. A redelivery is not measured, because its age
    /// includes earlier attempts.
    fn measure_wait(&mut self, grants: &[Grant], now: Time) {
        let aging = self.context.settings.aging();
        if let Some(first) = grants.first()
            && self.group().ack_state().delivery(first.offset).is_none()
            && let Some(due) = self.context.log.first_due(first.offset, aging)
        {
            let lease_wait = self.context.groups.lease_wait();
            lease_wait.add(now - due, grants.len());
        }
    }

    /// The next message that the group should get. Those that it must not get are settled on the
    /// way.
    #[inline(always)]
    fn take(&mut self, turn: &mut Turn) -> Result<Option<(Offer, SchedulePosition)>, Stall> {
        let settings = self.context.settings;
        while let Some((offset, position)) =
            self.context.groups[self.at].take_next(self.context.log, settings, turn)?
        {
            if self
                .group_mut()
                .pause_if_limited(offset, position, turn.now)
            {
                turn.spend()?;
                continue;
            }
            let token = self.context.groups.next_token(settings.boot().epoch);
            let offer = self
                .offer_of(offset, token, turn.now)
                .expect("a schedule hands out only what is in memory");
            let Some(outcome) = self.reason_to_skip(&offer.message, turn.now) else {
                return Ok(Some((offer, position)));
            };
            self.group_mut()
                .release_key(offset, Some(position), turn.now);
            self.skip(OffsetAndSize::of(&offer.message), outcome, turn.now);
            turn.spend()?;
        }
        Ok(None)
    }

    #[inline(always)]
    fn offer_of(&mut self, offset: Offset, token: Token, now: Time) -> Result<Offer, Stall> {
        let delivery = self.group().ack_state().delivery(offset);
        let is_redelivery = delivery.is_some_and(|it| it.seen != Seen::Never);
        let earlier = delivery.filter(|delivery| delivery.attempts > 0);
        let attempts = earlier.map_or(0, |delivery| delivery.attempts);
        let first_at = earlier.map_or(now, |delivery| delivery.first_at);
        Ok(Offer {
            message: self.context.message(offset)?,
            attempt: attempts.saturating_add(1),
            is_redelivery,
            first_at: self.context.settings.wall_time(first_at),
            token,
        })
    }

    /// Why the group must not get a message, if it must not.
    #[inline]
    fn reason_to_skip(&self, message: &StoredMessage, now: Time) -> Option<SettleOutcome> {
        let attributes = message.packed().attributes();
        if attributes.is_some_and(|it| it.audience.is_some_and(|only| only != self.group().id())) {
            return Some(SettleOutcome::Skipped);
        }
        let settings = self.context.settings;
        let is_expired = now >= settings.expiry(attributes.as_ref(), message.stored_at)
            && !settings.aging().is_expiry_paused();
        is_expired.then_some(SettleOutcome::Expired)
    }

    fn skip(&mut self, message: OffsetAndSize, outcome: SettleOutcome, now: Time) {
        if outcome == SettleOutcome::Expired
            && let Some(cause) = self.group().move_cause_for(Eviction::Expired)
        {
            self.context.begin_move(self.at, message, cause, now);
        } else {
            self.context.finish(self.at, outcome, vec![message], now);
        }
    }

    /// Up to `limit` messages that can be delivered in a run behind the one at `head`. They share
    /// its token.
    fn followers(
        &mut self,
        token: Token,
        head: SchedulePosition,
        limit: usize,
        turn: &mut Turn,
    ) -> Vec<(Offer, SchedulePosition)> {
        let Some(key) = head.key.filter(|_| limit > 0) else {
            return Vec::new();
        };
        let context = &mut self.context;
        let run =
            context.groups[self.at].run_behind(key, limit, context.log, context.settings, turn);
        let followers = run.into_iter().map_while(|waiter| {
            let offer = self.offer_of(waiter.offset, token, turn.now).ok()?;
            let lane = waiter.lane;
            self.reason_to_skip(&offer.message, turn.now)
                .is_none()
                .then_some((offer, SchedulePosition { lane, ..head }))
        });
        followers.collect()
    }
}
