//! Handing messages to groups, and the timers that take them back.

use std::time::Duration;

use crate::model::error::Result;
use crate::model::ids::GroupId;
use crate::model::receipt::LeaseOptions;
use crate::model::time::Time;
use crate::partition::group::context::GroupContext;
use crate::partition::group::lease::Leaser;
use crate::partition::group::schedule::Schedule;
use crate::partition::group::settle;
use crate::partition::group::settle::Settler;
use crate::partition::group::state::GroupState;
use crate::partition::log::delay_index::DelayIndex;
use crate::partition::{Extras, Offer, Partition, Settlement, Stall, Turn};

impl Partition {
    // Dormant groups. `group::dormant` explains them.

    /// The groups that a poll must serve are numbered from zero. One that wakes gets the next
    /// number, and one that goes to sleep gives its number to the last.
    #[inline]
    pub fn awake_group(&self, number: usize) -> GroupId {
        self.groups.awake()[number].id()
    }

    #[inline]
    pub fn awake_group_count(&self) -> usize {
        self.groups.awake().len()
    }

    #[inline]
    pub fn awake_groups(&self) -> impl Iterator<Item = GroupId> {
        self.groups.awake().iter().map(GroupState::id)
    }

    /// It does nothing if there is no such group.
    #[inline]
    pub fn wake_group(&mut self, group: GroupId) {
        self.groups.find(group);
    }

    pub fn wake_all_groups(&mut self) {
        self.groups.wake_all();
    }

    /// Whether a group may become dormant, if it has caught up and has no consumer.
    #[inline]
    pub fn may_sleep(&self, group: GroupId) -> bool {
        self.groups.may_sleep(group)
    }

    pub fn sleep(&mut self, group: GroupId) {
        self.groups.sleep(group, &self.log);
    }

    // Delivering.

    /// Indexes the messages that are new to a group. Nothing may be offered or leased until this
    /// succeeds.
    pub fn catch_up(&mut self, group: GroupId, turn: &mut Turn) -> Result<(), Stall> {
        let group = self.groups.get_mut(group);
        group.catch_up(&mut self.log, &self.settings, turn)
    }

    /// Makes a group's delayed messages ready as they come due.
    pub fn promote(&mut self, group: GroupId, turn: &mut Turn) -> Result<(), Stall> {
        let group = self.groups.get_mut(group);
        group.promote(&mut self.log, &self.settings, turn)
    }

    /// False only if a lease is sure to find nothing.
    pub fn may_have_work(&mut self, group: GroupId) -> bool {
        let group = self.groups.get_mut(group);
        group.may_have_work(&mut self.log, &self.settings)
    }

    /// Whether priorities or tenants are in use, so that the next message may not be the oldest.
    pub fn is_ranked(&self, group: GroupId) -> bool {
        let schedule = self.groups.get(group).schedule();
        schedule.is_some_and(|schedule| schedule.ready().is_ranked())
    }

    /// A number that changes whenever a message may have become ready for a group.
    pub fn arrivals(&self, group: GroupId) -> u64 {
        let schedule = self.groups.get(group).schedule();
        self.log.committed().0 + schedule.map_or(0, Schedule::arrivals)
    }

    pub fn has_offers(&self, group: GroupId) -> bool {
        !self.groups.get(group).offered().is_empty()
    }

    pub fn leased(&self, group: GroupId) -> usize {
        self.groups.get(group).ack_state().in_flight()
    }

    /// How many of a group's messages are leased or on offer.
    pub fn leased_or_offered(&self, group: GroupId) -> usize {
        self.groups.get(group).leased_or_offered()
    }

    /// Adds up to `limit` offers to `out`, stopping at `max_bytes`. The offers that it added are
    /// valid even if it then stalls.
    pub fn offer(
        &mut self,
        group: GroupId,
        limit: usize,
        max_bytes: usize,
        turn: &mut Turn,
        out: &mut Vec<Offer>,
    ) -> Result<(), Stall> {
        Leaser::new(self.context(), group).offer(limit, max_bytes, turn, out)
    }

    /// Starts the leases of the oldest `count` offers, which consumers have claimed.
    pub fn claim(&mut self, group: GroupId, count: usize, now: Time) {
        if count > 0 {
            Leaser::new(self.context(), group).claim(count, now);
        }
    }

    /// Takes back the offers that have not been claimed.
    pub fn recall(&mut self, group: GroupId, now: Time) {
        let group = self.groups.get_mut(group);
        group.recall_offers(self.log.committed(), now);
    }

    /// Leases messages into `out`, which must be empty. The leases that it added are valid even if
    /// it then stalls.
    pub fn lease(
        &mut self,
        group: GroupId,
        options: LeaseOptions,
        turn: &mut Turn,
        out: &mut Vec<Offer>,
    ) -> Result<(), Stall> {
        Leaser::new(self.context(), group).lease(options, turn, out)
    }

    /// See [`LeaseWait`](group::lease::LeaseWait).
    pub fn take_lease_wait(&mut self) -> Option<(Duration, u64)> {
        self.groups.lease_wait().take()
    }

    /// Whether the group's offers must be recalled before `settlements` are applied.
    pub fn needs_recall(&self, group: GroupId, settlements: &[Settlement]) -> bool {
        settle::needs_recall(self.groups.get(group), settlements)
    }

    /// Applies `settlements` in order. Returns the indexes of those that were stale.
    pub fn settle(&mut self, group: GroupId, settlements: &[Settlement], now: Time) -> Vec<u32> {
        let at = self.groups.index_of(group);
        Settler::new(self.context(), at, now).settle(settlements)
    }

    // Timers.

    /// Does what has come due: ends leases, expires messages, and forgets old dedupe keys,
    /// producers and transactions.
    pub fn tick(&mut self, turn: &mut Turn) -> Result<(), Stall> {
        self.room = turn.room;
        self.groups.wake_due(turn.now);
        for at in self.groups.indexes() {
            self.groups[at].free_expired(turn.now);
            Settler::new(self.context(), at, turn.now).expire_leases(turn)?;
        }
        self.log.repack_if_due(turn.now);
        if let Some(extras) = self.extras.get_mut() {
            extras.duplicates.forget_old(&self.settings, turn)?;
            extras.transactions.forget_old(turn)?;
        }
        self.log.update_delay_index(self.settings.aging(), turn)?;
        let mut context = GroupContext::new(
            &self.settings,
            &mut self.log,
            &mut self.groups,
            &mut self.recorder,
        );
        self.expiry.sweep(&mut context, turn)
    }

    /// When [`Self::tick`] or [`Self::promote`] next has something to do. Work that is already due
    /// is left out: it has stalled, and continues when the stall is resolved.
    pub fn next_deadline(&self, now: Time) -> Time {
        let of_extras = |extras: &Extras| {
            let [keys, producers] = extras.duplicates.deadlines(&self.settings);
            [keys, producers, extras.transactions.next_deadline()]
        };
        (self.groups.deadlines(now))
            .chain(self.extras.get().into_iter().flat_map(of_extras))
            .chain(self.expiry.deadlines())
            .chain([self.log.extents().next_due()])
            .chain(self.log.delays().map(DelayIndex::next_deadline))
            .filter(|deadline| *deadline > now)
            .fold(self.log.repack_at(), Time::min)
    }
}
