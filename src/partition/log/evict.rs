//! Taking out messages that no one settled: for their age, or on request.
//!
//! A message that is leased or being moved is never evicted. Its turn comes when it is back.

use crate::model::ids::{GroupId, Offset};
use crate::model::packed::Attributes;
use crate::model::stored::StoredMessage;
use crate::model::time::Time;
use crate::partition::record::{Eviction, MoveCause, OffsetAndSize, Record};
use crate::partition::{Partition, Stall, Turn};

/// Times to live are tracked for buckets of this many offsets, so that they cost no entry each.
pub const EXPIRY_BUCKET: u64 = 1024;
/// The least time between sweeps. A lease checks expiry itself, so only the counters can lag by
/// this.
const SWEEP_GAP_MS: u64 = 10;
/// When to look again at an expired message that was leased.
const HELD_RETRY_MS: u64 = 250;
/// How many messages one turn of [`Partition::trim`] looks at.
const TRIMMING_FUEL: u32 = 1024;

#[derive(Default)]
pub struct Sweeps {
    by_age: Sweep,
    by_ttl: Sweep,
}

/// A walk over retained messages that can stop and go on.
#[derive(Clone, Copy)]
struct Sweep {
    starts_at: Time,
    from: Offset,
    /// The earliest expiry among the messages that this walk has left in place.
    earliest: Time,
}

impl Sweep {
    fn at(starts_at: Time) -> Self {
        Self {
            starts_at,
            from: Offset::ZERO,
            earliest: Time::NEVER,
        }
    }
}

impl Default for Sweep {
    fn default() -> Self {
        Self::at(Time::ZERO)
    }
}

impl Sweeps {
    pub fn look_again(&mut self) {
        *self = Self::default();
    }

    fn expect_expiry(&mut self, offset: Offset, at: Time) {
        let sweep = &mut self.by_ttl;
        sweep.starts_at = sweep.starts_at.min(at);
        // A sweep that is part of the way through this bucket is about to replace its time.
        if offset < sweep.from && offset.0 / EXPIRY_BUCKET == sweep.from.0 / EXPIRY_BUCKET {
            sweep.earliest = sweep.earliest.min(at);
        }
    }

    pub fn expect_old_age(&mut self, at: Time) {
        self.by_age.starts_at = self.by_age.starts_at.min(at);
    }

    pub fn deadlines(&self) -> [Time; 2] {
        [self.by_age.starts_at, self.by_ttl.starts_at]
    }
}

impl Partition {
    /// The earliest that a message stored at `stored_at` can be too old for the topic.
    #[inline]
    pub(in crate::partition) fn age_limit(&self, stored_at: Time) -> Time {
        self.config.max_age_ms.map_or(Time::NEVER, |age_ms| {
            self.aging.backdate(stored_at).plus_ms(age_ms)
        })
    }

    /// When a message expires, by its own time to live or by the topic's age limit. Both count from
    /// when it is due.
    #[inline]
    pub(in crate::partition) fn expiry(
        &self,
        attributes: Option<&Attributes<'_>>,
        stored_at: Time,
    ) -> Time {
        let by_age = self.age_limit(stored_at);
        attributes.map_or(by_age, |attributes| {
            let by_ttl = attributes.expiry(self.aging.backdate(stored_at));
            by_ttl.min(by_age.plus_ms(attributes.delay_ms.unwrap_or(0)))
        })
    }

    /// Has the sweep by time to live look at a message again at `expiry`.
    pub(in crate::partition) fn watch_expiry(&mut self, offset: Offset, expiry: Time) {
        let earliest = self
            .extras
            .get_or_insert_default()
            .expiries
            .entry(offset.0 / EXPIRY_BUCKET)
            .or_insert(expiry);
        *earliest = expiry.min(*earliest);
        self.sweeps.expect_expiry(offset, expiry);
    }

    /// The move that a group makes of a message that is evicted, if it dead-letters those.
    pub(in crate::partition) fn move_for(&self, at: usize, cause: Eviction) -> Option<MoveCause> {
        let config = &self.groups[at].config;
        let (is_wanted, cause) = match cause {
            Eviction::Expired => (config.dead_letter_expired, MoveCause::Expired),
            Eviction::Overflow => (config.dead_letter_dropped, MoveCause::Overflow),
        };
        (is_wanted && config.keeps_dead_letters()).then_some(cause)
    }

    pub(in crate::partition) fn sweep(&mut self, turn: &mut Turn) -> Result<(), Stall> {
        if self.aging.is_expiry_paused() {
            return Ok(());
        }
        if turn.now >= self.sweeps.by_age.starts_at {
            self.evicting(Eviction::Expired, turn, Self::sweep_by_age)?;
        }
        if turn.now >= self.sweeps.by_ttl.starts_at {
            self.evicting(Eviction::Expired, turn, Self::sweep_by_ttl)?;
        }
        Ok(())
    }

    /// Runs `walk`, and logs what it chose to evict even if it stalls.
    pub(in crate::partition) fn evicting(
        &mut self,
        cause: Eviction,
        turn: &mut Turn,
        walk: impl FnOnce(&mut Self, &mut Turn, &mut Vec<OffsetAndSize>) -> Result<(), Stall>,
    ) -> Result<(), Stall> {
        let mut messages = Vec::new();
        let outcome = walk(self, turn, &mut messages);
        if !messages.is_empty() {
            self.log(Record::Evict { cause, messages }, turn.now);
        }
        outcome
    }

    /// Passes over each message once. One that is delayed or held is left to the sweep by time to
    /// live.
    fn sweep_by_age(
        &mut self,
        turn: &mut Turn,
        evicted: &mut Vec<OffsetAndSize>,
    ) -> Result<(), Stall> {
        let mut next = Time::NEVER;
        while let Some(offset) = self
            .config
            .max_age_ms
            .and(self.retained.next_from(self.sweeps.by_age.from))
        {
            turn.spend()?;
            let message = self.message(offset)?;
            if self.age_limit(message.stored_at) > turn.now {
                next = self.age_limit(message.stored_at);
                break;
            }
            match self.expire_if_due(&message, turn.now, evicted)? {
                Time::NEVER => {}
                look_again_at => self.watch_expiry(offset, look_again_at),
            }
            self.sweeps.by_age.from = offset.next();
        }
        self.sweeps.by_age.starts_at = next.max(turn.now.plus_ms(SWEEP_GAP_MS));
        Ok(())
    }

    /// Evicts a message if it has expired. Returns when to look at it again.
    fn expire_if_due(
        &mut self,
        message: &StoredMessage,
        now: Time,
        evicted: &mut Vec<OffsetAndSize>,
    ) -> Result<Time, Stall> {
        let expiry = self.expiry(message.packed().attributes().as_ref(), message.stored_at);
        if expiry > now {
            return Ok(expiry);
        }
        let is_gone = self.evict(message, Eviction::Expired, now, evicted)?;
        Ok(if is_gone {
            Time::NEVER
        } else {
            now.plus_ms(HELD_RETRY_MS)
        })
    }

    fn sweep_by_ttl(
        &mut self,
        turn: &mut Turn,
        evicted: &mut Vec<OffsetAndSize>,
    ) -> Result<(), Stall> {
        while let Some(bucket) = self.next_due_bucket(turn.now) {
            let end = Offset((bucket + 1) * EXPIRY_BUCKET);
            let next = |this: &Self| {
                this.retained
                    .next_from(this.sweeps.by_ttl.from.max(Offset(bucket * EXPIRY_BUCKET)))
            };
            while let Some(offset) = next(self).filter(|offset| *offset < end) {
                turn.spend()?;
                let message = self.message(offset)?;
                // The sweep by age is sure to come to a message that has nothing of its own to
                // expire by.
                let is_watched =
                    offset < self.sweeps.by_age.from || message.attributes().ttl_ms.is_some();
                let expiry = if is_watched {
                    self.expire_if_due(&message, turn.now, evicted)?
                } else {
                    Time::NEVER
                };
                let sweep = &mut self.sweeps.by_ttl;
                (sweep.from, sweep.earliest) = (offset.next(), sweep.earliest.min(expiry));
            }
            let expiries = &mut self.extras.get_or_insert_default().expiries;
            match std::mem::replace(&mut self.sweeps.by_ttl.earliest, Time::NEVER) {
                Time::NEVER => expiries.remove(&bucket),
                earliest => expiries.insert(bucket, earliest),
            };
            self.sweeps.by_ttl.from = end;
        }
        let next = self
            .extras
            .iter()
            .flat_map(|extras| extras.expiries.values().copied())
            .min();
        self.sweeps.by_ttl = Sweep::at(
            next.unwrap_or(Time::NEVER)
                .max(turn.now.plus_ms(SWEEP_GAP_MS)),
        );
        Ok(())
    }

    fn next_due_bucket(&self, now: Time) -> Option<u64> {
        let mut ahead = self
            .extras
            .as_ref()?
            .expiries
            .range(self.sweeps.by_ttl.from.0 / EXPIRY_BUCKET..);
        ahead
            .find(|(_, earliest)| **earliest <= now)
            .map(|(bucket, _)| *bucket)
    }

    /// Drops the messages below `end` that are not held, whether or not they are due. Offers must
    /// have been recalled.
    pub fn trim(&mut self, end: Offset, now: Time) -> Result<(), Stall> {
        let mut turn = Turn {
            now,
            fuel: TRIMMING_FUEL,
            room: self.room,
            is_awaited: false,
        };
        self.evicting(Eviction::Overflow, &mut turn, |this, turn, evicted| {
            let mut from = Offset::ZERO;
            while let Some(offset) = this.retained.next_from(from).filter(|next| *next < end) {
                from = offset.next();
                if !this.is_held(offset) {
                    turn.spend()?;
                    let message = this.message(offset)?;
                    this.evict(&message, Eviction::Overflow, turn.now, evicted)?;
                }
            }
            Ok(())
        })
    }

    pub(in crate::partition) fn is_held(&self, offset: Offset) -> bool {
        self.groups.iter().any(|group| {
            group
                .ack_state
                .delivery(offset)
                .is_some_and(|it| it.is_held())
        })
    }

    /// Takes a message out of every schedule and adds it to `evicted`, unless it is held.
    pub(in crate::partition) fn evict(
        &mut self,
        message: &StoredMessage,
        cause: Eviction,
        now: Time,
        evicted: &mut Vec<OffsetAndSize>,
    ) -> Result<bool, Stall> {
        let (offset, size) = (message.offset, message.packed().size());
        if self.is_held(offset) {
            return Ok(false);
        }
        let mut having = self
            .groups
            .iter()
            .filter(|group| group.ack_state.open.contains(offset));
        having.try_for_each(|group| group.check_not_offered(offset))?;
        let mut is_moving = false;
        for at in 0..self.groups.len() {
            if self.groups[at].ack_state.open.contains(offset) {
                self.groups[at].unschedule(message, &self.aging, now);
                if let Some(cause) = self.move_for(at, cause) {
                    self.begin_move(at, (offset, size), cause, now);
                    is_moving = true;
                }
            }
        }
        evicted.push((offset, size));
        Ok(!is_moving)
    }

    /// Drops every message of one group, or of the whole partition. Returns how many. Offers must
    /// have been recalled.
    pub fn purge(&mut self, group: Option<GroupId>, now: Time) -> u64 {
        let count = |this: &Self| {
            group.map_or(this.retained.len(), |id| {
                this.group(id).ack_state.open.len()
            })
        };
        let before = count(self);
        self.log(Record::Purge { group }, now);
        self.groups
            .iter_mut()
            .filter(|it| group.is_none_or(|id| id == it.id))
            .for_each(|it| it.discard_schedule());
        before - count(self)
    }

    /// Drops the messages of a group that are not leased. Returns how many. Offers must have been
    /// recalled.
    pub fn clear(&mut self, group: GroupId, now: Time) -> u64 {
        let before = self.group(group).ack_state.open.len();
        self.log(Record::Clear { group }, now);
        let group = self.group_mut(group);
        group.discard_schedule();
        before - group.ack_state.open.len()
    }

    /// Has a group start over at `to`. Its receipts become stale. Offers must have been recalled.
    pub fn seek(&mut self, group: GroupId, to: Offset, now: Time) {
        self.log(Record::Seek { group, to }, now);
        let group = self.group_mut(group);
        group.discard_schedule();
        group.clear_tombstones();
    }
}
