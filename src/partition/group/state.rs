//! One group's share of a partition: its durable [`AckState`], and the schedule and offers that are
//! derived from it.
//!
//! Invariants:
//!
//! - An open message is in at most one place: waiting in the schedule, on offer, leased or moving.
//! - A message on offer is open and committed, and is on offer only once.
//! - The schedule is discarded only while no offers are out.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};

use super::ack_state::{AckState, DeliveryState, Phase};
use super::keys::{KeyHash, Waiter};
use super::recently_settled::RecentlySettled;
use super::schedule::{Schedule, ScheduleInput, SchedulePosition, due_in};
use super::tenants::TenantLimits;
use crate::model::clock::Aging;
use crate::model::config::GroupConfig;
use crate::model::ids::{GroupId, Offset};
use crate::model::receipt::Token;
use crate::model::stored::StoredMessage;
use crate::model::time::Time;
use crate::partition::collections::lazy::Lazy;
use crate::partition::collections::offset_set::OffsetSet;
use crate::partition::log::messages::MessageLog;
use crate::partition::log::read::AgeCache;
use crate::partition::record::{Eviction, Grant, MoveCause};
use crate::partition::settings::PartitionSettings;
use crate::partition::{Stall, Turn};

/// How often a group that has no memory to read further looks again.
const MEMORY_LIMITED_RETRY_MS: u64 = 100;

/// Used until the catalog's settings arrive.
static UNCONFIGURED: LazyLock<Arc<GroupConfig>> = LazyLock::new(Arc::default);

pub struct GroupState {
    id: GroupId,
    config: Arc<GroupConfig>,
    ack_state: AckState,
    /// Made when there is something to schedule, so that an idle group stays small.
    schedule: Option<Box<Schedule>>,
    /// The leases that the offers now out would become, in the order that they are claimed.
    offered: Lazy<VecDeque<Grant>>,
    tenant_limits: Option<Box<TenantLimits>>,
    /// For the oldest visible message.
    age_cache: AgeCache,
    recently_settled: RecentlySettled,
}

impl GroupState {
    pub fn new(id: GroupId, ack_state: AckState) -> Self {
        Self {
            id,
            config: UNCONFIGURED.clone(),
            ack_state,
            schedule: None,
            offered: Lazy::default(),
            tenant_limits: None,
            age_cache: AgeCache::default(),
            recently_settled: RecentlySettled::default(),
        }
    }

    #[inline]
    pub fn id(&self) -> GroupId {
        self.id
    }

    #[inline]
    pub fn config(&self) -> &Arc<GroupConfig> {
        &self.config
    }

    pub fn configure(&mut self, config: &Arc<GroupConfig>) {
        if self.config.order != config.order || self.config.max_priority != config.max_priority {
            self.discard_schedule();
        }
        let limits = |it: &GroupConfig| (it.tenant_max_in_flight, it.tenant_rate_per_sec);
        if limits(&self.config) != limits(config) {
            self.tenant_limits = TenantLimits::of(config).map(Box::new);
            if let Some(schedule) = &mut self.schedule {
                schedule.resume_all_tenants();
            }
        }
        self.config = config.clone();
    }

    /// The move that the group makes of a message that is evicted, if it dead-letters those.
    pub fn move_cause_for(&self, eviction: Eviction) -> Option<MoveCause> {
        let cause = match eviction {
            Eviction::Expired if self.config.dead_letter_expired => MoveCause::Expired,
            Eviction::Overflow if self.config.dead_letter_dropped => MoveCause::Overflow,
            Eviction::Expired | Eviction::Overflow => return None,
        };
        self.config.keeps_dead_letters().then_some(cause)
    }

    #[inline]
    pub fn ack_state(&self) -> &AckState {
        &self.ack_state
    }

    /// Only for applying a record.
    #[inline]
    pub(super) fn ack_state_mut(&mut self) -> &mut AckState {
        &mut self.ack_state
    }

    /// Takes the next lease deadline. Returns the lease if that deadline still ends it.
    pub fn pop_deadline(&mut self) -> Option<(Offset, DeliveryState)> {
        let offset = self.ack_state.pop_deadline()?;
        Some((offset, *self.ack_state.delivery(offset)?))
    }

    pub fn count_clean_close(&mut self, offset: Offset) {
        self.ack_state.count_clean_close(offset);
    }

    pub fn age_cache(&mut self) -> &mut AgeCache {
        &mut self.age_cache
    }

    // Offers.

    #[inline]
    pub fn offered(&self) -> &VecDeque<Grant> {
        &self.offered
    }

    /// How many messages are leased or on offer.
    pub fn leased_or_offered(&self) -> usize {
        self.ack_state.in_flight() + self.offered.len()
    }

    #[inline]
    pub fn add_offer(&mut self, grant: Grant) {
        self.offered.push_back(grant);
    }

    /// Takes out the oldest `count` offers.
    pub fn take_offers(&mut self, count: usize) -> Vec<Grant> {
        self.offered.drain(..count).collect()
    }

    /// Returns the offers that are still out to the schedule.
    pub fn recall_offers(&mut self, committed: Offset, now: Time) {
        while let Some(grant) = self.offered.pop_back() {
            let Some((schedule, position)) = self.schedule.as_mut().zip(grant.schedule_position)
            else {
                continue;
            };
            let delivery = self.ack_state.delivery(grant.offset);
            if delivery.is_some_and(|delivery| delivery.requeues_at_back) {
                schedule.send_to_back(grant.offset, position, committed);
            } else {
                schedule.put_back(grant.offset, position, now);
            }
        }
    }

    /// Fails if a consumer could claim the message at any moment.
    pub fn check_not_offered(&self, offset: Offset) -> Result<(), Stall> {
        if self.offered.iter().any(|grant| grant.offset == offset) {
            Err(Stall::Offered)
        } else {
            Ok(())
        }
    }

    // The schedule.

    pub fn schedule(&self) -> Option<&Schedule> {
        self.schedule.as_deref()
    }

    /// The schedule and what it reads from, unless the group has nothing open.
    #[inline]
    fn open_schedule<'a>(
        &'a mut self,
        log: &'a mut MessageLog,
        settings: &'a PartitionSettings,
    ) -> Option<(&'a mut Schedule, ScheduleInput<'a>)> {
        if self.ack_state.open().is_empty() {
            return None;
        }
        let seed = settings.boot().seed;
        let schedule = self
            .schedule
            .get_or_insert_with(|| Box::new(Schedule::new(&self.config, seed, &self.ack_state)));
        let input = ScheduleInput {
            ack_state: &mut self.ack_state,
            log,
            aging: settings.aging(),
            paging: settings.paging(),
        };
        Some((schedule, input))
    }

    /// Indexes the messages that are new to the group.
    pub fn catch_up(
        &mut self,
        log: &mut MessageLog,
        settings: &PartitionSettings,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        log.build_extents(settings, turn)?;
        match self.open_schedule(log, settings) {
            Some((schedule, mut input)) => schedule.catch_up(&mut input, turn),
            None => Ok(()),
        }
    }

    /// Makes delayed messages ready as they come due.
    pub fn promote(
        &mut self,
        log: &mut MessageLog,
        settings: &PartitionSettings,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        self.resume_tenants(turn.now);
        // The release has its own fuel, so that the group keeps up with it.
        let released = log.release_due(settings, &mut turn.clone());
        if let Some((schedule, input)) = self.open_schedule(log, settings) {
            schedule.promote(input.log, turn)?;
        }
        released
    }

    fn resume_tenants(&mut self, now: Time) {
        if let Some(limits) = &mut self.tenant_limits {
            for tenant in limits.take_candidates(&mut self.ack_state, now) {
                if let Some(schedule) = &mut self.schedule
                    && limits.allows(tenant, &self.ack_state, now)
                {
                    schedule.resume_tenant(tenant);
                }
            }
        }
    }

    /// Counts a message against its tenant's limits. Returns false if those do not allow it.
    #[inline]
    pub fn charge_tenant(&mut self, position: SchedulePosition, now: Time) -> bool {
        let Some((limits, tenant)) = self.tenant_limits.as_mut().zip(position.lane.tenant()) else {
            return true;
        };
        let is_allowed = limits.allows(tenant, &self.ack_state, now);
        if is_allowed {
            limits.charge(tenant, now);
        }
        is_allowed
    }

    /// Puts back a message that has been taken, and pauses its tenant, if that is at a limit.
    /// Returns whether it has.
    #[inline]
    pub fn pause_if_limited(
        &mut self,
        offset: Offset,
        position: SchedulePosition,
        now: Time,
    ) -> bool {
        if let Some(limits) = &mut self.tenant_limits
            && let Some(tenant) = position.lane.tenant()
            && !limits.allows(tenant, &self.ack_state, now)
        {
            let schedule = self.schedule.as_mut().expect("the message came from it");
            schedule.put_back(offset, position, now);
            schedule.pause_lane(tenant, position.lane);
            return true;
        }
        false
    }

    /// How many committed messages wait for their time, and are not being moved.
    pub fn delayed(&self, log: &MessageLog) -> u64 {
        let waiting = log.extents().waiting();
        let retries = self.schedule().map_or(0, |it| it.delayed_outside(waiting)) as u64;
        if waiting.is_empty() {
            return retries;
        }
        let open = self.ack_state.open();
        let paged = if open.len() == log.retained().len() {
            waiting.len()
        } else {
            waiting.count_common(open)
        };
        let uncommitted = waiting.iter_from(log.committed());
        let uncommitted = uncommitted.filter(|offset| open.contains(*offset));
        let moving = self.ack_state.moves().values().map(|it| it.offset);
        let moving = moving.filter(|offset| *offset < log.committed() && waiting.contains(*offset));
        let made_due = self.ack_state.made_due().iter();
        let made_due = made_due.filter(|offset| waiting.contains(**offset));
        let others = uncommitted.count() + moving.count() + made_due.count();
        retries + paged.saturating_sub(others as u64)
    }

    /// False only if [`Self::take_next`] is sure to find nothing.
    pub fn may_have_work(&mut self, log: &mut MessageLog, settings: &PartitionSettings) -> bool {
        !self.config.paused
            && self
                .open_schedule(log, settings)
                .is_some_and(|(schedule, input)| schedule.may_have_work(&input))
    }

    /// Takes the next message out of the schedule. It is in memory.
    #[inline]
    pub fn take_next(
        &mut self,
        log: &mut MessageLog,
        settings: &PartitionSettings,
        turn: &mut Turn,
    ) -> Result<Option<(Offset, SchedulePosition)>, Stall> {
        if !self.config.paused
            && let Some((schedule, mut input)) = self.open_schedule(log, settings)
        {
            schedule.take(&mut input, turn)
        } else {
            Ok(None)
        }
    }

    /// Up to `limit` messages that could follow the holder of `key` in a run.
    pub fn run_behind(
        &mut self,
        key: KeyHash,
        limit: usize,
        log: &mut MessageLog,
        settings: &PartitionSettings,
        turn: &mut Turn,
    ) -> Vec<Waiter> {
        match self.open_schedule(log, settings) {
            Some((schedule, mut input)) => schedule.run_behind(key, limit, &mut input, turn),
            None => Vec::new(),
        }
    }

    /// Tells the schedule that `grants` are about to be leased, so that the next tenant is served.
    pub fn note_leased(&mut self, grants: &[Grant]) {
        if let Some(limits) = &mut self.tenant_limits {
            limits.note_recorded();
        }
        let last = grants.iter().rfind(|grant| !grant.follows);
        if let Some(position) = last.and_then(|grant| grant.schedule_position)
            && let Some(schedule) = &mut self.schedule
        {
            schedule.note_leased(position.lane);
        }
    }

    pub fn discard_schedule(&mut self) {
        debug_assert!(self.offered.is_empty(), "offers are recalled first");
        self.schedule = None;
        self.ack_state.clear_schedule_positions();
    }

    /// Tells the schedule that a message which was delivered waits until `due`.
    pub fn reschedule(
        &mut self,
        offset: Offset,
        delivery: DeliveryState,
        due: Time,
        committed: Offset,
        now: Time,
    ) {
        let (Some(schedule), Some(schedule_position)) =
            (&mut self.schedule, delivery.schedule_position)
        else {
            return;
        };
        if delivery.requeues_at_back && due <= now && schedule.holds_key(offset, schedule_position)
        {
            schedule.send_to_back(offset, schedule_position, committed);
        } else {
            schedule.place(offset, schedule_position, due, now);
        }
    }

    /// Removes a message that was delivered before from the queue that it waits in. It keeps its
    /// key.
    #[inline]
    pub fn dequeue(&mut self, offset: Offset, delivery: &DeliveryState) {
        if let Phase::Waiting { due } = delivery.phase
            && let Some(position) = delivery.schedule_position
            && let Some(schedule) = &mut self.schedule
        {
            schedule.dequeue(offset, position, due);
        }
    }

    #[inline]
    pub fn holds_key(&self, offset: Offset, schedule_position: Option<SchedulePosition>) -> bool {
        self.schedule
            .as_ref()
            .zip(schedule_position)
            .is_none_or(|(schedule, schedule_position)| {
                schedule.holds_key(offset, schedule_position)
            })
    }

    /// Whether it is certain that no unsettled message of the same run comes before this one.
    pub fn is_first_of_key(&self, offset: Offset, delivery: DeliveryState) -> bool {
        !delivery.follows
            || (delivery.schedule_position.is_some()
                && self.holds_key(offset, delivery.schedule_position))
    }

    /// Passes a message's key to the next message. The message must have been dequeued.
    #[inline]
    pub fn release_key(
        &mut self,
        offset: Offset,
        schedule_position: Option<SchedulePosition>,
        now: Time,
    ) {
        if let (Some(schedule), Some(schedule_position)) = (&mut self.schedule, schedule_position) {
            schedule.release_key(offset, schedule_position, &self.ack_state, now);
        }
    }

    /// Takes a message that is neither held nor offered out of the schedule, whether or not that
    /// has reached it.
    pub fn unschedule(&mut self, message: &StoredMessage, aging: &Aging, now: Time) {
        let Some(schedule) = &mut self.schedule else {
            return;
        };
        schedule.forget_unread(message.offset);
        let (schedule_position, first_due) =
            schedule.schedule_position_of(message.packed(), aging.backdate(message.stored_at));
        if let Some(due) = due_in(
            self.ack_state
                .delivery(message.offset)
                .map(|delivery| delivery.phase),
            first_due,
        ) {
            schedule.dequeue(message.offset, schedule_position, due);
            schedule.release_key(message.offset, schedule_position, &self.ack_state, now);
        }
    }

    // Recently settled messages.

    /// Remembers an ack, and updates the schedule. The message must have been dequeued.
    #[inline]
    pub fn note_acked(&mut self, offset: Offset, delivery: &DeliveryState, now: Time) {
        if delivery.has_older_receipt {
            self.recently_settled.add(offset, Some(delivery.token), now);
        }
        self.release_key(offset, delivery.schedule_position, now);
    }

    /// Remembers that a message was settled without an ack, so that all its receipts are stale.
    pub fn note_given_up(&mut self, offset: Offset, now: Time) {
        self.recently_settled.add(offset, None, now);
    }

    /// After a seek, messages are delivered and settled again, so what is remembered is wrong.
    pub fn clear_recently_settled(&mut self) {
        self.recently_settled = RecentlySettled::default();
    }

    pub fn free_expired(&mut self, now: Time) {
        self.recently_settled.free_if_expired(now);
    }

    /// Whether a settled message is known to have ended under some other receipt.
    pub fn was_settled_without(&self, offset: Offset, token: Token) -> bool {
        self.recently_settled.was_settled_without(offset, token)
    }

    // Dormancy.

    /// Whether it holds no message, and is not waiting for memory.
    pub fn may_sleep(&self) -> bool {
        self.leased_or_offered() == 0
            && self.ack_state.moves().is_empty()
            && !self.schedule().is_some_and(Schedule::is_memory_limited)
    }

    /// Whether an eviction may do more to it than close a message that it has never looked at.
    pub fn must_see_evictions(&self) -> bool {
        self.ack_state.waiting() > 0
            || self.schedule().is_some_and(Schedule::has_entries)
            || self.move_cause_for(Eviction::Expired).is_some()
            || self.move_cause_for(Eviction::Overflow).is_some()
    }

    /// For evicted messages that have no entry in the schedule.
    pub fn forget_unread(&mut self, offsets: &OffsetSet) {
        if let Some(schedule) = &mut self.schedule {
            schedule.forget_all_unread(offsets);
        }
    }

    // Timers and memory.

    /// When it next has something to do even if it holds no message: a delayed message that it has
    /// indexed comes due, a tenant's rate allows a delivery, or it can free memory.
    pub fn next_timer(&self) -> Time {
        let refill = (self.tenant_limits.as_deref()).map_or(Time::NEVER, TenantLimits::next_refill);
        let due = self.schedule().map_or(Time::NEVER, Schedule::next_due);
        refill.min(due).min(self.recently_settled.expires_at())
    }

    pub fn passed_over_bytes(&self) -> usize {
        self.schedule().map_or(0, Schedule::passed_over_bytes)
    }

    /// When a lease next ends, a delayed message comes due, and the schedule tries for memory
    /// again.
    pub fn deadlines(&self, now: Time) -> [Time; 3] {
        let retry = match self.schedule() {
            Some(it) if it.is_memory_limited() => now.plus_ms(MEMORY_LIMITED_RETRY_MS),
            _ => Time::NEVER,
        };
        [self.ack_state.next_deadline(), self.next_timer(), retry]
    }

    pub fn memory_bytes(&self) -> usize {
        self.ack_state.memory_bytes()
            + self.schedule().map_or(0, Schedule::memory_bytes)
            + (self.tenant_limits.as_deref()).map_or(0, TenantLimits::memory_bytes)
    }

    pub fn shrink(&mut self) {
        self.ack_state.shrink();
        self.offered.release_if(|offered| offered.is_empty());
        self.schedule.take_if(|_| self.ack_state.open().is_empty());
        if let Some(schedule) = &mut self.schedule {
            schedule.shrink();
        }
    }

    #[cfg(test)]
    pub fn assert_invariants(&self, log: &MessageLog) {
        self.ack_state.assert_invariants();
        if let Some(schedule) = &self.schedule {
            schedule.assert_invariants(&self.ack_state);
        }
        let mut offered = std::collections::BTreeSet::new();
        for &Grant { offset, .. } in self.offered.iter() {
            assert!(offered.insert(offset), "{offset:?} is on offer twice");
            assert!(offset < log.committed(), "{offset:?} is offered too early");
            assert!(
                self.ack_state.is_idle(offset),
                "{offset:?} is on offer, though it is settled or held"
            );
        }
    }
}
