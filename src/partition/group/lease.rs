//! Handing messages out: as offers that become leases when they are claimed, or as leases at once.

use std::time::Duration;

use super::schedule::{Schedule, ScheduleInput, SchedulePosition};
use crate::model::config::{DeliveryMode, GroupConfig};
use crate::model::ids::{GroupId, Offset};
use crate::model::receipt::{LeaseOptions, Token};
use crate::model::stored::StoredMessage;
use crate::model::time::{Time, WallTime};
use crate::partition::record::{Eviction, Grant, Outcome, Record};
use crate::partition::{Partition, Stall, Turn};

/// The most that a lease makes room for ahead, since keys or its size in bytes may cut it short.
const RESERVED_OFFERS: usize = 512;

/// A message on its way to a consumer, with the lease that it has or will have.
#[derive(Clone, Debug)]
pub struct Offer {
    pub message: StoredMessage,
    pub attempt: u32,
    /// Whether it has been handed out before, which may have used no attempt.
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

impl Partition {
    /// A group's schedule and what it reads from, unless the group has nothing open.
    #[inline]
    fn schedule(&mut self, at: usize) -> Option<(&mut Schedule, ScheduleInput<'_>)> {
        let group = &mut self.groups[at];
        if group.ack_state.open.is_empty() {
            return None;
        }
        let schedule = group.schedule.get_or_insert_with(|| {
            Box::new(Schedule::new(
                &group.config,
                self.boot.seed,
                &group.ack_state,
            ))
        });
        let Self {
            ring,
            needs_index,
            committed,
            aging,
            ..
        } = self;
        Some((
            schedule,
            ScheduleInput {
                ack_state: &mut group.ack_state,
                ring,
                needs_index,
                aging,
                committed: *committed,
            },
        ))
    }

    /// Indexes what is new to a group. Nothing may be offered or leased until this succeeds.
    pub fn catch_up(&mut self, group: GroupId, turn: &mut Turn) -> Result<(), Stall> {
        self.schedule(self.group_at(group))
            .map_or(Ok(()), |(schedule, mut source)| {
                schedule.catch_up(&mut source, turn)
            })
    }

    /// Makes a group's delayed messages ready as they come due.
    pub fn promote(&mut self, group: GroupId, turn: &mut Turn) -> Result<(), Stall> {
        self.schedule(self.group_at(group))
            .map_or(Ok(()), |(schedule, _)| schedule.promote(turn))
    }

    /// False only if a lease is sure to find nothing.
    pub fn may_have_work(&mut self, group: GroupId) -> bool {
        let at = self.group_at(group);
        !self.groups[at].config.paused
            && self
                .schedule(at)
                .is_some_and(|(it, source)| it.may_have_work(&source))
    }

    /// Whether priorities or tenants are in play, so that the next message may not be the oldest.
    pub fn is_ranked(&self, group: GroupId) -> bool {
        self.group(group)
            .schedule
            .as_ref()
            .is_some_and(|schedule| schedule.ready().is_ranked())
    }

    /// Changes whenever a message may have become ready for a group.
    pub fn arrivals(&self, group: GroupId) -> u64 {
        self.committed.0
            + self
                .group(group)
                .schedule
                .as_ref()
                .map_or(0, |schedule| schedule.arrivals())
    }

    pub fn group_config(&self, group: GroupId) -> &GroupConfig {
        &self.group(group).config
    }

    pub fn has_offers(&self, group: GroupId) -> bool {
        !self.group(group).offered.is_empty()
    }

    pub fn leased(&self, group: GroupId) -> usize {
        self.group(group).ack_state.in_flight()
    }

    /// How many of a group's messages are leased or on offer.
    pub fn held(&self, group: GroupId) -> usize {
        let group = self.group(group);
        group.ack_state.in_flight() + group.offered.len()
    }

    /// Adds up to `most` offers to `out`, stopping at `most_bytes`. What it added stands even if it
    /// then stalls.
    pub fn offer(
        &mut self,
        group: GroupId,
        (most, most_bytes): (usize, usize),
        turn: &mut Turn,
        out: &mut Vec<Offer>,
    ) -> Result<(), Stall> {
        let (at, mut bytes) = (self.group_at(group), 0);
        for _ in 0..most {
            let Some((offer, schedule_position)) = self.take(at, turn)? else {
                break;
            };
            self.groups[at]
                .offered
                .push_back(offer.grant(schedule_position, false));
            bytes += offer.message.bytes.len();
            out.push(offer);
            if bytes >= most_bytes {
                break;
            }
        }
        Ok(())
    }

    /// The oldest `count` offers were claimed, which starts their leases.
    pub fn claim(&mut self, group: GroupId, count: usize, now: Time) {
        if count > 0 {
            let claimed = self.group_mut(group);
            let (until, grants) = (
                now.plus_ms(claimed.config.lease_ms),
                claimed.offered.drain(..count).collect(),
            );
            self.log_lease(group, until, grants, now);
        }
    }

    fn log_lease(&mut self, group: GroupId, until: Time, grants: Vec<Grant>, now: Time) {
        let last = grants
            .iter()
            .rfind(|grant| !grant.follows)
            .and_then(|grant| grant.schedule_position);
        if let Some((schedule, schedule_position)) =
            self.group_mut(group).schedule.as_mut().zip(last)
        {
            schedule.note_leased(schedule_position.lane);
        }
        self.time_lease(group, &grants, now);
        self.log(
            Record::Lease {
                group,
                until,
                grants,
            },
            now,
        );
    }

    /// The first message stands for its batch. One that has been out before has waited for more
    /// than a consumer.
    fn time_lease(&mut self, group: GroupId, grants: &[Grant], now: Time) {
        let first = grants
            .first()
            .filter(|first| self.group(group).ack_state.delivery(first.offset).is_none());
        if let Some(due) = first.and_then(|first| self.first_due(first.offset)) {
            let LeaseWait { wait_us, messages } = &mut self.lease_wait;
            *wait_us = (*wait_us).max((now - due).as_micros() as u64);
            *messages += grants.len() as u64;
        }
    }

    pub fn take_lease_wait(&mut self) -> Option<(Duration, u64)> {
        let LeaseWait { wait_us, messages } = std::mem::take(&mut self.lease_wait);
        (messages > 0).then(|| (Duration::from_micros(wait_us), messages))
    }

    /// When a message could first go out, if it is in memory.
    pub(in crate::partition) fn first_due(&self, offset: Offset) -> Option<Time> {
        let block = self.ring.find(offset)?;
        let stored_at = self.aging.backdate(block.stored_at);
        let delayed_until = block
            .packed(offset)
            .attributes()
            .map(|attributes| attributes.due(stored_at));
        Some(delayed_until.unwrap_or_default().max(stored_at))
    }

    /// The offers that are still out were withdrawn unclaimed.
    pub fn recall(&mut self, group: GroupId, now: Time) {
        let offered_until = self.committed;
        let group = self.group_mut(group);
        while let Some(Grant {
            offset,
            schedule_position,
            ..
        }) = group.offered.pop_back()
        {
            let (Some(schedule), Some(schedule_position)) =
                (&mut group.schedule, schedule_position)
            else {
                continue;
            };
            if group
                .ack_state
                .delivery(offset)
                .is_some_and(|delivery| delivery.requeues_at_back)
            {
                schedule.send_to_back(offset, schedule_position, offered_until);
            } else {
                schedule.put_back(offset, schedule_position, now);
            }
        }
    }

    /// Leases what it can of `options` into `out`, which starts empty. What it added stands even if
    /// it then stalls.
    pub fn lease(
        &mut self,
        group: GroupId,
        options: LeaseOptions,
        turn: &mut Turn,
        out: &mut Vec<Offer>,
    ) -> Result<(), Stall> {
        let at = self.group_at(group);
        let config = self.groups[at].config.clone();
        let waiting =
            (self.groups[at].ack_state.open.len() as usize).saturating_sub(self.held(group));
        let expected = options.max_messages.min(waiting).min(RESERVED_OFFERS);
        let (mut grants, mut bytes, mut outcome) = (Vec::with_capacity(expected), 0, Ok(()));
        out.reserve_exact(expected);
        while out.len() < options.max_messages && bytes < options.enough_bytes {
            let next = self
                .take(at, turn)
                .inspect_err(|stall| outcome = Err(*stall));
            let Ok(Some((head, schedule_position))) = next else {
                break;
            };
            let room = options.per_key.min(options.max_messages - out.len()) - 1;
            let followers = self.followers(at, &head, schedule_position, room, turn);
            for (place, (offer, schedule_position)) in [(head, schedule_position)]
                .into_iter()
                .chain(followers)
                .enumerate()
            {
                if bytes < options.enough_bytes {
                    bytes += offer.message.bytes.len();
                    grants.push(Grant {
                        requeues_at_back: options.requeues_at_back,
                        ..offer.grant(schedule_position, place > 0)
                    });
                    out.push(offer);
                }
            }
        }
        if !grants.is_empty() {
            let until = if options.is_endless {
                Time::NEVER
            } else {
                turn.now
                    .plus_ms(options.lease_ms.unwrap_or(config.lease_ms))
            };
            self.log_lease(group, until, grants, turn.now);
        }
        if config.delivery == DeliveryMode::AtMostOnce {
            self.ack_all(at, out.iter().map(|offer| offer.message.offset), turn.now);
        }
        outcome
    }

    /// The next message that a group should get. Those that it must not get are disposed of on the
    /// way.
    #[inline]
    fn take(
        &mut self,
        at: usize,
        turn: &mut Turn,
    ) -> Result<Option<(Offer, SchedulePosition)>, Stall> {
        while !self.groups[at].config.paused
            && let Some((schedule, mut source)) = self.schedule(at)
            && let Some((offset, schedule_position)) = schedule.take(&mut source, turn)?
        {
            let token = Token {
                epoch: self.boot.epoch,
                serial: self.next_serial() as u32,
            };
            let offer = self
                .offer_of(at, offset, token, turn.now)
                .expect("a schedule hands out only what is in the ring");
            let Some(outcome) = self.bars(at, &offer.message, turn.now) else {
                return Ok(Some((offer, schedule_position)));
            };
            let (group, message) = (
                &mut self.groups[at],
                (offset, offer.message.packed().size()),
            );
            group.retire(offset, Some(schedule_position), turn.now);
            if let Some(cause) = self
                .move_for(at, Eviction::Expired)
                .filter(|_| outcome == Outcome::Expired)
            {
                self.begin_move(at, message, cause, turn.now);
            } else {
                self.log(
                    Record::Settle {
                        group: self.groups[at].id,
                        outcome,
                        messages: vec![message],
                    },
                    turn.now,
                );
            }
            turn.spend()?;
        }
        Ok(None)
    }

    #[inline]
    fn offer_of(
        &mut self,
        at: usize,
        offset: Offset,
        token: Token,
        now: Time,
    ) -> Result<Offer, Stall> {
        let delivery = self.groups[at].ack_state.delivery(offset);
        let is_redelivery = delivery.is_some();
        let earlier = delivery.filter(|delivery| delivery.attempts > 0);
        let (attempts, first_at) =
            earlier.map_or((0, now), |delivery| (delivery.attempts, delivery.first_at));
        Ok(Offer {
            message: self.message(offset)?,
            attempt: attempts.saturating_add(1),
            is_redelivery,
            first_at: self.wall_time(first_at),
            token,
        })
    }

    /// Why a group must not get a message, if it must not.
    #[inline]
    fn bars(&self, at: usize, message: &StoredMessage, now: Time) -> Option<Outcome> {
        let attributes = message.packed().attributes();
        if attributes.is_some_and(|it| it.audience.is_some_and(|only| only != self.groups[at].id)) {
            return Some(Outcome::Skipped);
        }
        let is_expired = now >= self.expiry(attributes.as_ref(), message.stored_at)
            && !self.aging.is_expiry_paused();
        is_expired.then_some(Outcome::Expired)
    }

    /// Up to `most` messages that can go out in a run behind `head`.
    fn followers(
        &mut self,
        at: usize,
        head: &Offer,
        schedule_position: SchedulePosition,
        most: usize,
        turn: &mut Turn,
    ) -> Vec<(Offer, SchedulePosition)> {
        let (Some(key), 1.., Some((schedule, mut source))) =
            (schedule_position.key, most, self.schedule(at))
        else {
            return Vec::new();
        };
        let run = schedule.run_behind(key, most, &mut source, turn);
        let follower = |waiter: super::keys::Waiter| {
            let offer = self
                .offer_of(at, waiter.offset, head.token, turn.now)
                .ok()?;
            self.bars(at, &offer.message, turn.now)
                .is_none()
                .then_some((
                    offer,
                    SchedulePosition {
                        lane: waiter.lane,
                        ..schedule_position
                    },
                ))
        };
        run.into_iter().map_while(follower).collect()
    }

    #[inline]
    pub(in crate::partition) fn message(&mut self, offset: Offset) -> Result<StoredMessage, Stall> {
        Ok(self.ring.block(offset)?.message(self.id, offset))
    }
}
