//! A group's durable state: its unsettled (*open*) offsets, and the attempts and leases of those
//! that have been delivered. It changes only when a record is applied.
//!
//! A message that was never delivered costs nothing beyond its bit in `open`.
//!
//! Invariants:
//!
//! - Only an open message has a [`DeliveryState`].
//! - The counts and indexes in [`DeliveryStates`] agree with its map. `take` and `enter` keep them
//!   so.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::ops::Range;

use foldhash::fast::FixedState;

pub use super::counters::Counters;
pub use super::delivery_state::{DeliveryState, Phase, Seen};
use super::schedule::SchedulePosition;
use crate::model::codec::{Codec, Decoded, Malformed, Reader, codec_struct};
use crate::model::ids::{ConnectionId, Offset};
use crate::model::receipt::Token;
use crate::model::time::Time;
use crate::partition::HashMap;
use crate::partition::collections::lazy::{Blank, Lazy};
use crate::partition::collections::offset_set::OffsetSet;
use crate::partition::lane::TenantHash;
use crate::partition::move_sequence::MoveSequence;
use crate::partition::record::{
    Eviction, Grant, MoveCause, OffsetAndSize, RequeueReason, SettleOutcome,
};

/// A pending move's memory, with room for a typical reason.
const MOVE_BYTES: usize = 192;
/// What an entry of `failures` takes, apart from its reason.
const FAILURE_BYTES: usize = 64;

#[derive(Default)]
pub struct AckState {
    open: OffsetSet,
    counters: Counters,
    deliveries: Lazy<DeliveryStates>,
}

/// Every [`DeliveryState`], and the indexes over them.
#[derive(Default)]
struct DeliveryStates {
    by_offset: HashMap<Offset, DeliveryState>,
    /// No offset at or above this has a `DeliveryState`, so a new message needs no look-up.
    delivered_until: Offset,
    in_flight: usize,
    /// The size of the messages that are leased or moving.
    held_bytes: u64,
    /// A min-heap of lease deadlines. Entries of leases that have ended or been extended are not
    /// removed at once, and are ignored when they come up.
    deadlines: BinaryHeap<Reverse<(Time, Offset)>>,
    /// The leased messages that follow another in a run.
    followers: BTreeSet<(Token, Offset)>,
    moves: BTreeMap<MoveSequence, PendingMove>,
    /// How many of those moves make a dead letter.
    dead_letter_moves: usize,
    failures: BTreeMap<Offset, Failure>,
    failures_bytes: usize,
    /// The messages that were made due, unless they are moving.
    made_due: BTreeSet<Offset>,
    /// It covers the leases that have a schedule position.
    leased_by_tenant: BTreeMap<TenantHash, u32>,
    /// The tenants whose leases have ended since this was last taken, if that is known.
    freed_tenants: Option<Vec<TenantHash>>,
}

/// A message's last failed attempt.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub reason: String,
    pub at: Time,
}

impl Blank for DeliveryStates {
    const BLANK: &'static Self = &Self {
        by_offset: HashMap::with_hasher(FixedState::with_seed(0)),
        delivered_until: Offset::ZERO,
        in_flight: 0,
        held_bytes: 0,
        deadlines: BinaryHeap::new(),
        followers: BTreeSet::new(),
        moves: BTreeMap::new(),
        dead_letter_moves: 0,
        failures: BTreeMap::new(),
        failures_bytes: 0,
        made_due: BTreeSet::new(),
        leased_by_tenant: BTreeMap::new(),
        freed_tenants: None,
    };
}

#[derive(Clone, Debug, PartialEq)]
pub struct PendingMove {
    pub offset: Offset,
    pub at: Time,
    pub cause: MoveCause,
}

impl AckState {
    pub fn new(open: OffsetSet) -> Self {
        Self {
            open,
            ..Self::default()
        }
    }

    #[inline]
    pub fn open(&self) -> &OffsetSet {
        &self.open
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    #[inline]
    pub fn add_open(&mut self, range: Range<Offset>) {
        self.open.insert_range(range);
    }

    /// Opens and closes messages that have no [`DeliveryState`].
    pub fn change_undelivered(&mut self, change: impl FnOnce(&mut OffsetSet, &mut Counters)) {
        change(&mut self.open, &mut self.counters);
    }

    /// Whether a message is open, and neither leased nor moving.
    pub fn is_idle(&self, offset: Offset) -> bool {
        self.open.contains(offset) && !self.delivery(offset).is_some_and(DeliveryState::is_held)
    }

    pub fn is_moving(&self, offset: Offset) -> bool {
        self.delivery(offset).is_some_and(DeliveryState::is_moving)
    }

    /// How many open messages below `end` are not being moved.
    pub fn count_staying_below(&self, end: Offset) -> u64 {
        let moving = self.moves().values().filter(|it| it.offset < end);
        self.open.count_in(Offset::ZERO..end) - moving.count() as u64
    }

    #[inline]
    pub fn delivery(&self, offset: Offset) -> Option<&DeliveryState> {
        if offset < self.deliveries.delivered_until {
            self.deliveries.by_offset.get(&offset)
        } else {
            None
        }
    }

    /// The message's history, if `token` may still settle it.
    #[inline]
    pub fn current(&self, offset: Offset, token: Token) -> Option<&DeliveryState> {
        self.delivery(offset).filter(|delivery| {
            delivery.token == token && !delivery.is_moving() && !delivery.is_pinned
        })
    }

    pub fn in_flight(&self) -> usize {
        self.deliveries.in_flight
    }

    /// How many messages are leased or moving, and their size.
    pub fn leased_or_moving(&self) -> (u64, u64) {
        (
            (self.deliveries.in_flight + self.deliveries.moves.len()) as u64,
            self.deliveries.held_bytes,
        )
    }

    /// How many messages have been delivered and have come back.
    pub fn waiting(&self) -> usize {
        self.deliveries.by_offset.len() - self.deliveries.in_flight - self.deliveries.moves.len()
    }

    /// Counts every delivery again, and compares that with the counts and indexes that are kept.
    #[cfg(test)]
    pub fn assert_invariants(&self) {
        let kept = &*self.deliveries;
        let mut leased = 0;
        let mut followers = 0;
        let mut moving = 0;
        let mut held_bytes = 0;
        for (offset, delivery) in self.deliveries() {
            assert!(
                self.open.contains(*offset),
                "{offset:?} is settled, and still has a delivery"
            );
            assert!(
                *offset < kept.delivered_until,
                "the delivery of {offset:?} cannot be found"
            );
            held_bytes += delivery.held_bytes();
            match delivery.phase {
                Phase::Leased { .. } => {
                    leased += 1;
                    followers += usize::from(delivery.follows);
                }
                Phase::Moving { sequence } => {
                    moving += 1;
                    assert_eq!(
                        kept.moves.get(&sequence).map(|pending| pending.offset),
                        Some(*offset)
                    );
                }
                Phase::Waiting { .. } => {}
            }
        }
        assert_eq!(kept.in_flight, leased, "the count of leases has drifted");
        assert_eq!(
            kept.followers.len(),
            followers,
            "the index of runs has drifted"
        );
        assert_eq!(kept.moves.len(), moving, "a move has no message");
        let count = |keep: fn(&DeliveryState) -> bool| {
            kept.by_offset.values().filter(|it| keep(it)).count()
        };
        assert_eq!(kept.failures.len(), count(|it| it.has_failure));
        assert_eq!(
            kept.made_due.len(),
            count(|it| it.was_made_due && !it.is_moving())
        );
        let of_tenants: u32 = kept.leased_by_tenant.values().sum();
        assert_eq!(
            of_tenants as usize,
            count(|it| it.leased_tenant().is_some())
        );
        assert_eq!(
            kept.held_bytes, held_bytes,
            "the size of what is held has drifted"
        );
    }

    pub fn moves(&self) -> &BTreeMap<MoveSequence, PendingMove> {
        &self.deliveries.moves
    }

    /// How many messages are on their way to becoming dead letters.
    pub fn dead_letter_moves(&self) -> usize {
        self.deliveries.dead_letter_moves
    }

    pub fn failure(&self, offset: Offset) -> Option<&Failure> {
        self.deliveries.failures.get(&offset)
    }

    pub fn made_due(&self) -> &BTreeSet<Offset> {
        &self.deliveries.made_due
    }

    pub fn leased_of(&self, tenant: TenantHash) -> u32 {
        let counts = &self.deliveries.leased_by_tenant;
        counts.get(&tenant).copied().unwrap_or(0)
    }

    /// The tenants whose leases have ended since the last call. With `None`, any may have.
    pub fn take_freed_tenants(&mut self) -> Option<Vec<TenantHash>> {
        self.deliveries.freed_tenants.replace(Vec::new())
    }

    /// The connection of each lease that has one.
    pub fn holders(&self) -> impl Iterator<Item = Option<ConnectionId>> {
        (self.deliveries()).map(|(_, it)| it.holder.filter(|_| it.is_leased()))
    }

    pub fn memory_bytes(&self) -> usize {
        self.deliveries.by_offset.allocation_size()
            + self.deliveries.deadlines.capacity() * size_of::<(Time, Offset)>()
            + self.deliveries.moves.len() * MOVE_BYTES
            + self.deliveries.failures_bytes
    }

    /// The leased messages after `offset` in the run that shares `token`.
    pub fn followers_of(&self, token: Token, offset: Offset) -> Vec<Offset> {
        self.deliveries
            .followers
            .range((token, offset.next())..(token, Offset::LIMIT))
            .map(|(_, follower)| *follower)
            .collect()
    }

    /// No lease ends before this.
    pub fn next_deadline(&self) -> Time {
        self.deliveries
            .deadlines
            .peek()
            .map_or(Time::NEVER, |Reverse((until, _))| *until)
    }

    /// Takes the next deadline. Returns the message's offset if its lease still ends then and is
    /// not pinned.
    pub fn pop_deadline(&mut self) -> Option<Offset> {
        let Reverse((until, offset)) = self.deliveries.deadlines.pop()?;
        self.delivery(offset)
            .filter(|delivery| delivery.phase == Phase::Leased { until } && !delivery.is_pinned)
            .map(|_| offset)
    }

    pub fn set_pinned(&mut self, offset: Offset, token: Token, is_pinned: bool) {
        // Entering it again restores a deadline that was popped while the lease was pinned.
        if self
            .delivery(offset)
            .is_some_and(|delivery| delivery.token == token && delivery.is_leased())
            && let Some(delivery) = self.take(offset)
        {
            self.enter(
                offset,
                DeliveryState {
                    is_pinned,
                    ..delivery
                },
            );
        }
    }

    pub fn set_schedule_position(&mut self, offset: Offset, schedule_position: SchedulePosition) {
        let deliveries = &mut *self.deliveries;
        if let Some(delivery) = deliveries.by_offset.get_mut(&offset) {
            let old = *delivery;
            delivery.schedule_position = Some(schedule_position);
            let new = *delivery;
            deliveries.uncount_tenant(&old);
            deliveries.count_tenant(&new);
        }
    }

    pub fn count_clean_close(&mut self, offset: Offset) {
        if let Some(delivery) = self.deliveries.by_offset.get_mut(&offset) {
            delivery.clean_closes += 1;
        }
    }

    pub fn clear_schedule_positions(&mut self) {
        self.deliveries
            .by_offset
            .values_mut()
            .for_each(|delivery| delivery.schedule_position = None);
        self.deliveries.leased_by_tenant.clear();
        self.deliveries.freed_tenants = None;
    }

    /// The messages that have been delivered, and are neither settled nor moving.
    pub fn delivered_newest_first(&self) -> Vec<Offset> {
        let staying = self.deliveries().filter(|(_, it)| !it.is_moving());
        let mut offsets = Vec::from_iter(staying.map(|(offset, _)| *offset));
        offsets.sort_unstable_by_key(|offset| Reverse(*offset));
        offsets
    }

    /// Removes a `DeliveryState` along with its place in every index.
    #[inline]
    fn take(&mut self, offset: Offset) -> Option<DeliveryState> {
        let delivery = if offset < self.deliveries.delivered_until {
            self.deliveries.by_offset.remove(&offset)?
        } else {
            return None;
        };
        self.deliveries.held_bytes -= delivery.held_bytes();
        self.deliveries.uncount_tenant(&delivery);
        if delivery.was_made_due {
            self.deliveries.made_due.remove(&offset);
        }
        match delivery.phase {
            Phase::Leased { .. } => {
                self.deliveries.in_flight -= 1;
                if delivery.follows {
                    self.deliveries.followers.remove(&(delivery.token, offset));
                }
            }
            Phase::Moving { sequence } => self.deliveries.remove_move(sequence),
            Phase::Waiting { .. } => {}
        }
        Some(delivery)
    }

    #[inline]
    fn enter(&mut self, offset: Offset, delivery: DeliveryState) {
        if let Phase::Leased { until } = delivery.phase {
            self.deliveries.in_flight += 1;
            if until != Time::NEVER {
                self.deliveries.deadlines.push(Reverse((until, offset)));
            }
            if delivery.follows {
                self.deliveries.followers.insert((delivery.token, offset));
            }
        }
        self.deliveries.count_tenant(&delivery);
        if delivery.was_made_due && !delivery.is_moving() {
            self.deliveries.made_due.insert(offset);
        }
        self.deliveries.held_bytes += delivery.held_bytes();
        self.deliveries.delivered_until = self.deliveries.delivered_until.max(offset.next());
        self.deliveries.by_offset.insert(offset, delivery);
    }

    pub fn lease(&mut self, grants: &[Grant], at: Time, until: Time) {
        self.deliveries.prune_deadlines();
        for grant in grants {
            if !self.open.contains(grant.offset) {
                continue;
            }
            let earlier = self.take(grant.offset);
            let counted = earlier.filter(|earlier| earlier.attempts > 0);
            let delivery = DeliveryState {
                phase: Phase::Leased { until },
                attempts: counted.map_or(1, |it| it.attempts.saturating_add(1)),
                first_at: counted.map_or(at, |it| it.first_at),
                token: grant.token,
                size: grant.size,
                follows: grant.follows,
                has_older_receipt: earlier.is_some(),
                is_pinned: false,
                schedule_position: grant.schedule_position,
                requeues_at_back: grant.requeues_at_back,
                clean_closes: earlier.map_or(0, |it| it.clean_closes),
                seen: match earlier.map(|it| it.seen) {
                    None | Some(Seen::Never) => Seen::UnderLastLease,
                    Some(_) => Seen::Earlier,
                },
                holder: grant.holder,
                has_failure: earlier.is_some_and(|it| it.has_failure),
                was_made_due: earlier.is_some_and(|it| it.was_made_due),
            };
            self.enter(grant.offset, delivery);
        }
    }

    /// Notes that the message's last lease reached no consumer.
    pub fn note_unseen(&mut self, offset: Offset) {
        if let Some(delivery) = self.deliveries.by_offset.get_mut(&offset)
            && delivery.seen == Seen::UnderLastLease
        {
            delivery.seen = Seen::Never;
        }
    }

    pub fn extend(&mut self, offset: Offset, until: Time) {
        self.deliveries.prune_deadlines();
        if let Some(delivery) = self.take(offset) {
            self.enter(
                offset,
                DeliveryState {
                    phase: Phase::Leased { until },
                    ..delivery
                },
            );
        }
    }

    /// Requeues the messages whose leases were to last until the broker stopped. They use no
    /// attempt.
    pub fn release_endless_leases(&mut self) {
        for offset in Vec::from_iter(self.endless_leases()) {
            self.requeue(offset, Time::ZERO, RequeueReason::Refund);
        }
    }

    pub fn endless_leases(&self) -> impl Iterator<Item = Offset> {
        self.deliveries()
            .filter(|(_, delivery)| delivery.phase == Phase::Leased { until: Time::NEVER })
            .map(|(offset, _)| *offset)
    }

    fn deliveries(&self) -> impl Iterator<Item = (&Offset, &DeliveryState)> {
        self.deliveries.by_offset.iter()
    }

    pub fn sorted_deliveries(&self) -> Vec<(Offset, &DeliveryState)> {
        let mut deliveries = Vec::from_iter(
            self.deliveries()
                .map(|(offset, delivery)| (*offset, delivery)),
        );
        deliveries.sort_unstable_by_key(|(offset, _)| *offset);
        deliveries
    }

    pub fn requeue(&mut self, offset: Offset, due: Time, why: RequeueReason) {
        if let Some(delivery) = self.take(offset) {
            // A refunded lease can be extended and refunded again, with no attempt left to return.
            let attempts = delivery
                .attempts
                .saturating_sub(u32::from(why == RequeueReason::Refund));
            self.counters.retries += u64::from(why == RequeueReason::Retry);
            self.enter(
                offset,
                DeliveryState {
                    phase: Phase::Waiting { due },
                    attempts,
                    ..delivery
                },
            );
        }
    }

    /// An empty `reason` only clears the one before.
    pub fn note_failure(&mut self, offset: Offset, reason: &str, at: Time) {
        let deliveries = &mut *self.deliveries;
        let Some(delivery) = deliveries.by_offset.get_mut(&offset) else {
            return;
        };
        delivery.has_failure = !reason.is_empty();
        deliveries.remove_failure(offset);
        if !reason.is_empty() {
            let reason = reason.to_owned();
            deliveries.add_failure(offset, Failure { reason, at });
        }
    }

    pub fn make_due(&mut self, message: OffsetAndSize) {
        if self.open.contains(message.offset) && self.delivery(message.offset).is_none() {
            let delivery = DeliveryState {
                was_made_due: true,
                seen: Seen::Never,
                ..DeliveryState::undelivered(message.size)
            };
            self.enter(message.offset, delivery);
        }
    }

    /// Counts dead letters that their exchange has led to no queue.
    pub fn count_unrouted(&mut self, count: u64) {
        self.counters.lost += count;
    }

    pub fn begin_move(
        &mut self,
        message: OffsetAndSize,
        sequence: MoveSequence,
        at: Time,
        cause: &MoveCause,
    ) {
        let OffsetAndSize { offset, size } = message;
        if self.open.contains(offset) {
            let delivery = self
                .take(offset)
                .unwrap_or(DeliveryState::undelivered(size));
            self.enter(
                offset,
                DeliveryState {
                    phase: Phase::Moving { sequence },
                    schedule_position: None,
                    ..delivery
                },
            );
            self.deliveries.add_move(
                sequence,
                PendingMove {
                    offset,
                    at,
                    cause: cause.clone(),
                },
            );
            match cause {
                MoveCause::OutOfAttempts { .. } | MoveCause::Rejected { .. } => {
                    self.counters.dead_lettered += 1
                }
                MoveCause::Overflow => self.counters.dropped += 1,
                MoveCause::Expired => self.counters.expired += 1,
                MoveCause::Replay | MoveCause::Transfer { .. } => {}
            }
        }
    }

    /// Returns whether the message was open.
    #[inline]
    fn close(&mut self, offset: Offset) -> bool {
        if self.take(offset).is_some_and(|it| it.has_failure) {
            self.deliveries.remove_failure(offset);
        }
        self.open.remove(offset)
    }

    /// Closes and counts those of `messages` that are open.
    #[inline]
    pub fn settle(&mut self, messages: &[OffsetAndSize], outcome: SettleOutcome) {
        let closed = messages.iter().filter(|it| self.close(it.offset)).count() as u64;
        match outcome {
            SettleOutcome::Acked => self.counters.acked += closed,
            SettleOutcome::Expired => self.counters.count_evicted(closed, Eviction::Expired),
            SettleOutcome::Abandoned => self.counters.dead_lettered += closed,
            SettleOutcome::Discarded => self.counters.purged += closed,
            SettleOutcome::Moved | SettleOutcome::Skipped => {}
        }
    }

    /// Closes and counts those of `messages` that are open and not moving.
    pub fn evict(&mut self, messages: &[OffsetAndSize], cause: Eviction) {
        let mut close = |offset| !self.is_moving(offset) && self.close(offset);
        let closed = messages.iter().filter(|it| close(it.offset)).count() as u64;
        self.counters.count_evicted(closed, cause);
    }

    /// Closes messages that have never been visible. They count as nothing.
    pub fn withdraw(&mut self, offsets: &OffsetSet) {
        self.open.subtract(offsets);
    }

    /// Closes a message that no file has, whatever its state.
    pub fn drop_lost(&mut self, offset: Offset) {
        let closed = u64::from(self.close(offset));
        self.counters.count_evicted(closed, Eviction::Overflow);
    }

    /// Closes every message below `end` that is not moving.
    pub fn purge(&mut self, end: Offset) {
        let before = self.open.len();
        self.restart(self.open.subset_from(end));
        self.counters.purged += before - self.open.len();
    }

    /// Restarts with `open` and no leases. Moves continue, since their target may already have the
    /// message.
    pub fn restart(&mut self, open: OffsetSet) {
        self.open = open;
        self.deliveries
            .by_offset
            .retain(|_, delivery| delivery.is_moving());
        self.deliveries.moves.values().for_each(|pending| {
            self.open
                .insert_range(pending.offset..pending.offset.next())
        });
        self.deliveries.in_flight = 0;
        self.deliveries.held_bytes = self
            .deliveries()
            .map(|(_, delivery)| delivery.held_bytes())
            .sum();
        self.deliveries.deadlines.clear();
        self.deliveries.followers.clear();
        self.deliveries.leased_by_tenant.clear();
        self.deliveries.freed_tenants = None;
        self.deliveries.forget_closed();
    }

    /// Closes every message below `end` that is neither leased nor moving.
    pub fn clear(&mut self, end: Offset) {
        let before = self.open.len();
        self.open = self.open.subset_from(end);
        self.deliveries
            .by_offset
            .retain(|_, delivery| delivery.is_held());
        self.deliveries.forget_closed();
        self.deliveries
            .by_offset
            .keys()
            .for_each(|offset| self.open.insert_range(*offset..offset.next()));
        self.counters.purged += before - self.open.len();
    }

    pub fn shrink(&mut self) {
        self.open.shrink();
        self.deliveries.release_if(|deliveries| {
            deliveries.prune_deadlines();
            deliveries.deadlines.shrink_to_fit();
            deliveries.by_offset.shrink_to_fit();
            deliveries.by_offset.is_empty()
        });
    }
}

impl DeliveryStates {
    fn add_move(&mut self, sequence: MoveSequence, pending: PendingMove) {
        self.remove_move(sequence);
        self.dead_letter_moves += usize::from(pending.cause.makes_dead_letter());
        self.moves.insert(sequence, pending);
    }

    fn remove_move(&mut self, sequence: MoveSequence) {
        if let Some(pending) = self.moves.remove(&sequence) {
            self.dead_letter_moves -= usize::from(pending.cause.makes_dead_letter());
        }
    }

    fn add_failure(&mut self, offset: Offset, failure: Failure) {
        self.failures_bytes += FAILURE_BYTES + failure.reason.len();
        self.failures.insert(offset, failure);
    }

    fn remove_failure(&mut self, offset: Offset) {
        if let Some(failure) = self.failures.remove(&offset) {
            self.failures_bytes -= FAILURE_BYTES + failure.reason.len();
        }
    }

    /// Called after messages have been removed from `by_offset` in bulk.
    fn forget_closed(&mut self) {
        let by_offset = &self.by_offset;
        self.made_due.retain(|it| by_offset.contains_key(it));
        let closed = (self.failures.keys()).filter(|it| !by_offset.contains_key(*it));
        for offset in Vec::from_iter(closed.copied()) {
            self.remove_failure(offset);
        }
    }

    #[inline]
    fn count_tenant(&mut self, delivery: &DeliveryState) {
        if let Some(tenant) = delivery.leased_tenant() {
            *self.leased_by_tenant.entry(tenant).or_default() += 1;
        }
    }

    #[inline]
    fn uncount_tenant(&mut self, delivery: &DeliveryState) {
        if let Some(tenant) = delivery.leased_tenant() {
            let count = self.leased_by_tenant.get_mut(&tenant);
            let count = count.expect("its lease was counted");
            *count -= 1;
            if *count == 0 {
                self.leased_by_tenant.remove(&tenant);
            }
            const MAX_FREED: usize = 1024;
            self.freed_tenants.take_if(|it| it.len() >= MAX_FREED);
            self.freed_tenants.iter_mut().for_each(|it| it.push(tenant));
        }
    }

    /// An ack leaves its deadline in the heap. Removing those in bulk is cheaper than finding each.
    fn prune_deadlines(&mut self) {
        if self.in_flight == 0 {
            self.deadlines.clear();
        } else if self.deadlines.len() > 2 * self.in_flight + 256 {
            let is_on = |until, offset: &Offset| {
                self.by_offset
                    .get(offset)
                    .is_some_and(|it| it.phase == Phase::Leased { until })
            };
            self.deadlines
                .retain(|Reverse((until, offset))| is_on(*until, offset));
            // Extends to the same time leave equal entries, which would otherwise never go.
            if self.deadlines.len() > self.in_flight {
                let mut deadlines = std::mem::take(&mut self.deadlines).into_sorted_vec();
                deadlines.dedup();
                self.deadlines = deadlines.into();
            }
        }
    }
}

codec_struct!(PendingMove { offset, at, cause });
codec_struct!(Failure { reason, at });
impl AckState {
    /// Stores it with another open set and other counters.
    pub fn put_with(&self, open: &OffsetSet, counters: Counters, out: &mut Vec<u8>) {
        open.put(out);
        counters.put(out);
        // Sorted, so that equal states give equal bytes.
        let deliveries = self.sorted_deliveries();
        (deliveries.len() as u64).put(out);
        for (offset, delivery) in deliveries {
            offset.put(out);
            delivery.put(out);
            if let Phase::Moving { sequence } = delivery.phase {
                self.deliveries.moves[&sequence].put(out);
            }
            if delivery.has_failure {
                self.deliveries.failures[&offset].put(out);
            }
        }
    }
}

impl Codec for AckState {
    fn put(&self, out: &mut Vec<u8>) {
        self.put_with(&self.open, self.counters, out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        let mut ack_state = Self {
            open: input.get()?,
            counters: input.get()?,
            ..Self::default()
        };
        for _ in 0..input.get::<u64>()? {
            let offset = input.get()?;
            let delivery: DeliveryState = input.get()?;
            if offset < ack_state.deliveries.delivered_until || !ack_state.open.contains(offset) {
                return Err(Malformed(
                    "a delivery attempt is out of order, or belongs to a settled message",
                ));
            }
            if let Phase::Moving { sequence } = delivery.phase {
                let pending: PendingMove = input.get()?;
                if pending.offset != offset {
                    return Err(Malformed("a move is stored with another message"));
                }
                ack_state.deliveries.add_move(sequence, pending);
            }
            if delivery.has_failure {
                ack_state.deliveries.add_failure(offset, input.get()?);
            }
            ack_state.enter(offset, delivery);
        }
        Ok(ack_state)
    }
}
