//! Removing or changing messages that no consumer has settled.

use std::collections::BTreeMap;

use crate::model::config::Retention;
use crate::model::error::Result;
use crate::model::ids::{ConnectionId, GroupId, Offset};
use crate::model::receipt::Token;
use crate::model::stored::StoredMessage;
use crate::model::time::Time;
use crate::partition::eviction::overflow;
use crate::partition::group::settle::Settler;
use crate::partition::group::state::GroupState;
use crate::partition::group::status;
use crate::partition::{
    AdminOutcome, BACKGROUND_FUEL, Excess, FoundStatus, Partition, Record, Stall, Turn,
};

impl Partition {
    // Removing unsettled messages.

    /// The messages that count towards the topic's capacity, and their size.
    pub fn load_on_capacity(&self) -> (u64, u64) {
        overflow::load_on_capacity(&self.log, &self.groups, &self.settings)
    }

    /// Drops the oldest messages below `end` until `excess` is gone.
    pub fn drop_oldest(
        &mut self,
        excess: Excess,
        end: Offset,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        overflow::drop_oldest(&mut self.context(), excess, end, turn)
    }

    /// Drops the messages below `end` that are neither leased nor moving. Offers must have been
    /// recalled.
    pub fn trim(&mut self, end: Offset, now: Time) -> Result<(), Stall> {
        let mut turn = Turn::background(now, BACKGROUND_FUEL, self.room);
        overflow::trim(&mut self.context(), end, &mut turn)
    }

    /// Drops every message of one group, or of the whole partition. Returns how many. Offers must
    /// have been recalled.
    pub fn purge(&mut self, group: Option<GroupId>, now: Time) -> u64 {
        let count = |partition: &mut Self| match group {
            Some(id) => partition.groups.get_mut(id).ack_state().open().len(),
            None => partition.log.retained().len(),
        };
        let before = count(self);
        self.record(Record::Purge { group }, now);
        match group {
            Some(id) => self.groups.get_mut(id).discard_schedule(),
            None => self
                .groups
                .wake_all()
                .iter_mut()
                .for_each(GroupState::discard_schedule),
        }
        before - count(self)
    }

    /// Drops the messages of a group that are not leased. Returns how many. Offers must have been
    /// recalled.
    pub fn clear(&mut self, group: GroupId, now: Time) -> u64 {
        let before = self.groups.get_mut(group).ack_state().open().len();
        self.record(Record::Clear { group }, now);
        let group = self.groups.get_mut(group);
        group.discard_schedule();
        before - group.ack_state().open().len()
    }

    /// Restarts a group at `to`. Its receipts become stale. Offers must have been recalled.
    pub fn seek(&mut self, group: GroupId, to: Offset, now: Time) {
        self.record(Record::Seek { group, to }, now);
        let group = self.groups.get_mut(group);
        group.discard_schedule();
        group.clear_recently_settled();
    }

    /// How many of a group's messages a seek to `end` would skip.
    pub fn count_skipped(&mut self, group: GroupId, end: Offset) -> u64 {
        self.groups
            .refreshed(group)
            .ack_state()
            .count_staying_below(end)
    }

    /// The same for a group that is only a stored position.
    pub fn count_skipped_by_position(&self, group: GroupId, end: Offset) -> u64 {
        let next = self.extras.positions.next_offset(group, &self.log);
        self.log.count_visible(next, end)
    }

    /// How many messages would remain if those before `start` were removed, and `retention` applied
    /// to the rest.
    pub fn count_kept(&self, start: Offset, retention: Retention) -> u64 {
        if self.groups.removes_settled(retention) {
            self.groups.open_from(start).len()
        } else {
            self.log.retained().count_in(start..self.log.end())
        }
    }

    // One message, for an operator.

    /// See [`status::status_of`].
    pub fn status_of(
        &mut self,
        group: GroupId,
        message: &StoredMessage,
        now: Time,
    ) -> Option<FoundStatus> {
        status::status_of(self.groups.refreshed(group), message, &self.settings, now)
    }

    /// See [`status::timed_lease`].
    pub fn timed_lease(&mut self, group: GroupId, offset: Offset) -> Option<Token> {
        status::timed_lease(self.groups.refreshed(group), offset)
    }

    /// How many of a group's messages each connection has leased.
    pub fn count_leases(&mut self, group: GroupId) -> BTreeMap<ConnectionId, u64> {
        status::count_leases(self.groups.refreshed(group))
    }

    /// See [`Settler::cancel`].
    pub fn cancel(&mut self, group: GroupId, message: &StoredMessage, now: Time) -> AdminOutcome {
        let at = self.groups.index_of(group);
        Settler::new(self.context(), at, now).cancel(message)
    }

    /// See [`Settler::make_due`].
    pub fn make_due(&mut self, group: GroupId, message: &StoredMessage, now: Time) -> AdminOutcome {
        let at = self.groups.index_of(group);
        Settler::new(self.context(), at, now).make_due(message)
    }
}
