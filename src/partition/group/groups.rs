//! The groups of a partition. Together they decide which messages the log must keep.
//!
//! A message is needed while a group has it open, or while it is in a *backlog*. A backlog is what
//! a group had yet to read when it was converted to a stored position, as the Kafka groups of
//! format 1 are. It shrinks as that position advances.
//!
//! A group is *awake* or [dormant](super::dormant). Whatever changes a group wakes it first, and the
//! shard lets it sleep again once it has no consumer.
//!
//! Invariants:
//!
//! - If there is any group, one is awake. Serving it does the work that all of them share.
//! - No two groups have the same id, and no backlog is empty.
//! - Every open message is retained by the log.
//! - Under `Retention::Acked`, a message leaves the log once it is settled and no longer needed. A
//!   topic with no groups keeps its messages for the first one.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::{Index, IndexMut, Range};

use super::ack_state::{AckState, DeliveryState};
use super::awake::AwakeGroups;
use super::dormant::DormantGroups;
use super::lease::LeaseWait;
use super::state::GroupState;
use crate::model::codec::{Codec, Decoded, Malformed, Reader};
use crate::model::config::Retention;
use crate::model::ids::{Epoch, GroupId, Offset};
use crate::model::receipt::{Receipt, Token};
use crate::model::time::Time;
use crate::partition::collections::lazy::Lazy;
use crate::partition::collections::offset_set::OffsetSet;
use crate::partition::log::messages::MessageLog;
use crate::partition::log::positions::StoredPosition;
use crate::partition::move_sequence::MoveSequence;
use crate::partition::record::{OffsetAndSize, Record, SettleOutcome};
use crate::partition::settings::PartitionSettings;

pub type Backlogs = BTreeMap<GroupId, Range<Offset>>;

/// An awake group's index in [`Groups`]. It is valid until a group is removed or goes to sleep.
#[derive(Clone, Copy)]
pub struct GroupIndex(usize);

#[derive(Default)]
pub struct Groups {
    awake: AwakeGroups,
    /// `None` while there are none.
    dormant: Option<Box<DormantGroups>>,
    backlogs: Lazy<Backlogs>,

    // The fields from here on are not durable.
    /// Numbers this start's leases and random draws.
    serial: u64,
    /// Numbers this start's moves.
    move_serial: u64,
    lease_wait: LeaseWait,
}

impl Index<GroupIndex> for Groups {
    type Output = GroupState;

    #[inline]
    fn index(&self, at: GroupIndex) -> &GroupState {
        &self.awake[at.0]
    }
}

impl IndexMut<GroupIndex> for Groups {
    #[inline]
    fn index_mut(&mut self, at: GroupIndex) -> &mut GroupState {
        &mut self.awake[at.0]
    }
}

impl Groups {
    // Finding a group.

    pub fn awake(&self) -> &[GroupState] {
        &self.awake
    }

    /// The groups that are awake now.
    pub fn indexes(&self) -> impl Iterator<Item = GroupIndex> + use<> {
        (0..self.awake.len()).map(GroupIndex)
    }

    pub fn len(&self) -> usize {
        self.awake.len() + self.dormant.as_ref().map_or(0, |dormant| dormant.len())
    }

    pub fn ids(&self) -> impl Iterator<Item = GroupId> {
        let dormant = self.dormant.iter().flat_map(|dormant| dormant.ids());
        self.awake.iter().map(GroupState::id).chain(dormant)
    }

    /// Looks at a group without waking it. If it is dormant, its open set and its counters may be
    /// out of date.
    #[inline]
    pub fn peek(&self, id: GroupId) -> Option<&GroupState> {
        match self.awake.find(id) {
            Some(at) => Some(&self.awake[at]),
            None => self.dormant.as_ref()?.get(id),
        }
    }

    /// The same, for a group that the caller knows to exist.
    #[inline]
    pub fn get(&self, id: GroupId) -> &GroupState {
        self.peek(id).expect("the shard checks that a group exists")
    }

    /// Brings a group up to date without waking it, to be read.
    pub fn refreshed(&mut self, id: GroupId) -> &mut GroupState {
        let group = match self.awake.find(id) {
            Some(at) => Some(&mut self.awake[at]),
            None => (self.dormant.as_mut()).and_then(|dormant| dormant.refreshed(id)),
        };
        group.expect("the shard checks that a group exists")
    }

    /// Wakes the group if it is dormant.
    #[inline]
    pub fn find(&mut self, id: GroupId) -> Option<GroupIndex> {
        let at = self.awake.find(id).or_else(|| self.wake(id));
        at.map(GroupIndex)
    }

    /// The index of a group that the caller knows to exist.
    #[inline]
    pub fn index_of(&mut self, id: GroupId) -> GroupIndex {
        self.find(id).expect("the shard checks that a group exists")
    }

    #[inline]
    pub fn get_mut(&mut self, id: GroupId) -> &mut GroupState {
        let at = self.index_of(id);
        &mut self[at]
    }

    // Waking and sleeping.

    pub fn is_awake(&self, id: GroupId) -> bool {
        self.awake.find(id).is_some()
    }

    #[cold]
    fn wake(&mut self, id: GroupId) -> Option<usize> {
        let group = self.dormant.as_mut()?.remove(id)?;
        self.dormant.take_if(|dormant| dormant.is_empty());
        Some(self.awake.push(group))
    }

    /// Wakes the groups that `next` names, until it names none.
    #[inline]
    fn wake_each(&mut self, next: impl Fn(&DormantGroups) -> Option<GroupId>) {
        while let Some(id) = self.dormant.as_deref().and_then(&next) {
            self.wake(id);
        }
    }

    pub fn wake_all(&mut self) -> &mut [GroupState] {
        self.wake_each(|dormant| dormant.ids().next());
        &mut self.awake
    }

    /// Wakes the groups whose timers are due.
    #[inline]
    pub fn wake_due(&mut self, now: Time) {
        self.wake_each(|dormant| {
            let due = dormant.next_timer().filter(|(at, _)| *at <= now);
            due.map(|(_, id)| id)
        });
    }

    #[inline]
    pub fn wake_for_eviction(&mut self) {
        self.wake_each(DormantGroups::first_watcher);
    }

    #[inline]
    pub fn may_sleep(&self, id: GroupId) -> bool {
        self.awake.len() > 1 && (self.awake.find(id)).is_some_and(|at| self.awake[at].may_sleep())
    }

    /// The group must be one that [may](Self::may_sleep).
    pub fn sleep(&mut self, id: GroupId, log: &MessageLog) {
        let at = self.awake.find(id).expect("it is awake");
        let group = self.awake.remove(at);
        self.dormant
            .get_or_insert_default()
            .insert(group, log.end());
    }

    /// For recovery, which wakes every group when it ends.
    pub fn sleep_all(&mut self, log: &MessageLog) {
        for at in (0..self.awake.len()).rev() {
            if self.awake.len() > 1 && self.awake[at].may_sleep() {
                self.sleep(self.awake[at].id(), log);
            }
        }
    }

    // Who needs a message.

    /// Whether some group has the message leased, or is moving it.
    pub fn is_held(&self, offset: Offset) -> bool {
        self.awake.iter().any(|group| {
            let delivery = group.ack_state().delivery(offset);
            delivery.is_some_and(DeliveryState::is_held)
        })
    }

    #[inline]
    fn is_open(&self, offset: Offset) -> bool {
        self.awake.has_open(offset) || (self.dormant.as_ref()).is_some_and(|it| it.has_open(offset))
    }

    #[inline]
    pub fn is_needed(&self, offset: Offset) -> bool {
        let in_backlog = |backlogs: &Backlogs| backlogs.values().any(|it| it.contains(&offset));
        self.is_open(offset) || self.backlogs.get().is_some_and(in_backlog)
    }

    /// The messages at or after `from` that some group has open.
    pub fn open_from(&self, from: Offset) -> OffsetSet {
        let mut open = OffsetSet::default();
        for group in self.awake.iter() {
            open.extend_from(group.ack_state().open(), from);
        }
        for (_, its_open, _) in self.dormant.iter().flat_map(|it| it.iter_current()) {
            open.extend_from(&its_open, from);
        }
        open
    }

    /// Takes those that some group has open out of `offsets`.
    pub fn keep_only_settled(&self, offsets: &mut OffsetSet) {
        for group in self.awake.iter() {
            offsets.subtract(&offsets.intersection(group.ack_state().open()));
        }
        for (_, open, _) in self.dormant.iter().flat_map(|it| it.iter_current()) {
            offsets.subtract(&offsets.intersection(&open));
        }
    }

    /// How many messages below `end` some group has open.
    pub fn count_open_below(&self, end: Offset) -> u64 {
        self.open_from(Offset::ZERO).count_in(Offset::ZERO..end)
    }

    /// Whether a topic with this retention removes what is no longer needed.
    pub fn removes_settled(&self, retention: Retention) -> bool {
        retention == Retention::Acked && !self.awake.is_empty()
    }

    fn remove_settled(&self, log: &mut MessageLog) {
        if self.removes_settled(log.retention()) {
            self.remove_unneeded(log, Offset::LIMIT);
        }
    }

    /// It leaves the messages from `end` on.
    fn remove_unneeded(&self, log: &mut MessageLog, end: Offset) {
        let needs_all = |group: &GroupState| group.ack_state().open().len() == log.retained().len();
        if self.awake.iter().any(needs_all) {
            return;
        }
        let mut needed = self.open_from(Offset::ZERO);
        for kept in self
            .backlogs
            .values()
            .cloned()
            .chain([end..log.end().max(end)])
        {
            let runs = log.retained().runs_in(kept);
            runs.for_each(|run| needed.insert_range(run));
        }
        log.retain_only(needed);
    }

    // Applying records.

    /// Applies a record that is about groups. One that names a group which is gone is harmless.
    pub fn apply(&mut self, record: &Record, log: &mut MessageLog, at: Time) {
        match record {
            Record::Lease {
                group,
                until,
                grants,
            } => self.update(*group, |it| it.lease(grants, at, *until)),
            Record::Extend {
                group,
                offset,
                until,
            } => self.update(*group, |it| it.extend(*offset, *until)),
            Record::Requeue {
                group,
                offset,
                due,
                why,
            } => self.update(*group, |it| it.requeue(*offset, *due, *why)),
            Record::NoteFailure {
                group,
                offset,
                reason,
            } => self.update(*group, |it| it.note_failure(*offset, reason, at)),
            Record::MakeDue { group, message } => self.update(*group, |it| it.make_due(*message)),
            Record::Move {
                group,
                message,
                sequence,
                cause,
            } => self.update(*group, |it| it.begin_move(*message, *sequence, at, cause)),
            Record::Settle {
                group,
                outcome,
                messages,
            } => self.settle(*group, *outcome, messages, log),
            Record::Evict { cause, messages } => {
                self.wake_for_eviction();
                for group in self.awake.iter_mut() {
                    group.ack_state_mut().evict(messages, *cause);
                }
                if let Some(dormant) = &mut self.dormant {
                    dormant.evict(messages, *cause);
                }
                // A backlog does not keep a message past the topic's limits.
                log.evict(messages, |offset| self.is_open(offset));
            }
            Record::AddGroup { group, from } => {
                self.add(*group, *from, log);
                // Only the first group can leave a message that no one needs.
                if self.len() == 1 {
                    self.remove_settled(log);
                }
            }
            Record::RemoveGroup { group } => {
                self.remove(*group);
                self.remove_settled(log);
            }
            Record::ConvertGroup { group } => self.convert(*group, log),
            Record::Retain { retention } => {
                log.set_retention(*retention);
                self.remove_settled(log);
            }
            Record::Seek { group, to } => {
                self.update(*group, |it| it.restart(log.retained().subset_from(*to)));
                self.remove_settled(log);
            }
            Record::Purge { group: Some(group) } => {
                self.update(*group, |it| it.purge(log.undecided_from()));
                self.remove_settled(log);
            }
            Record::Purge { group: None } => {
                for group in self.wake_all() {
                    group.ack_state_mut().purge(log.undecided_from());
                }
                self.backlogs = Lazy::default();
                // A transaction that lost some of its messages could still commit.
                self.remove_unneeded(log, log.undecided_from());
                self.remove_settled(log);
            }
            Record::Clear { group } => self.clear(*group, log),
            _ => unreachable!("the partition applies the other records itself"),
        }
    }

    #[inline]
    fn update(&mut self, id: GroupId, change: impl FnOnce(&mut AckState)) {
        if let Some(at) = self.find(id) {
            change(self[at].ack_state_mut());
        }
    }

    /// Adds a group that has the retained messages from `from` on open. In a repair, it replaces
    /// the one that was assumed.
    pub fn add(&mut self, id: GroupId, from: Offset, log: &MessageLog) {
        let open = log.retained().subset_from(from);
        self.remove(id);
        self.awake.push(GroupState::new(id, AckState::new(open)));
    }

    pub fn remove(&mut self, id: GroupId) -> Option<GroupState> {
        let at = self.find(id)?;
        let group = self.awake.remove(at.0);
        if self.awake.is_empty()
            && let Some(other) = { self.ids().next() }
        {
            self.wake(other);
        }
        Some(group)
    }

    /// Opens new messages in every group, or only in their `audience`.
    #[inline]
    pub fn open(&mut self, range: Range<Offset>, audience: Option<GroupId>) {
        if let Some(only) = audience {
            return self.update(only, |ack_state| ack_state.add_open(range));
        }
        for group in self.awake.iter_mut() {
            group.ack_state_mut().add_open(range.clone());
        }
        if let Some(dormant) = &mut self.dormant {
            dormant.open(range);
        }
    }

    fn settle(
        &mut self,
        id: GroupId,
        outcome: SettleOutcome,
        messages: &[OffsetAndSize],
        log: &mut MessageLog,
    ) {
        self.update(id, |ack_state| ack_state.settle(messages, outcome));
        if log.retention() == Retention::Acked {
            log.remove(messages, |offset| self.is_needed(offset));
        }
    }

    fn clear(&mut self, id: GroupId, log: &mut MessageLog) {
        self.update(id, |it| it.clear(log.undecided_from()));
        self.remove_settled(log);
        // The group is left with held messages alone, whose sizes are known.
        if let Some(at) = self.find(id) {
            let (messages, bytes) = self[at].ack_state().leased_or_moving();
            if messages == log.retained().len() {
                log.correct_retained_bytes(bytes);
            }
        }
    }

    /// Replaces a group with a backlog.
    fn convert(&mut self, id: GroupId, log: &mut MessageLog) {
        let Some(group) = self.remove(id) else {
            return;
        };
        let first = group.ack_state().open().first();
        if let Some(first) = first.filter(|first| *first < log.end()) {
            self.backlogs.insert(id, first..log.end());
        }
        self.remove_settled(log);
    }

    /// Shortens a group's backlog, if it has one, to what its new position has not passed.
    pub fn advance_backlog(
        &mut self,
        id: GroupId,
        position: Option<&StoredPosition>,
        log: &mut MessageLog,
    ) {
        let Some(mut backlog) = self.backlogs.get_mut().and_then(|it| it.remove(&id)) else {
            return;
        };
        let read_until = position.map_or(backlog.end, |it| it.log_offset().unwrap_or_default());
        backlog.start = backlog.start.max(read_until);
        if !backlog.is_empty() {
            self.backlogs.insert(id, backlog);
        }
        self.backlogs.release_if(|backlogs| backlogs.is_empty());
        self.remove_settled(log);
    }

    /// Takes the messages of an aborted transaction out of every group. None has seen them.
    pub fn withdraw(&mut self, offsets: &OffsetSet) {
        if !offsets.is_empty() {
            for group in self.wake_all() {
                group.ack_state_mut().withdraw(offsets);
            }
        }
    }

    /// Drops a message that no file has, whatever its state.
    pub fn drop_lost(&mut self, message: OffsetAndSize, log: &mut MessageLog) {
        for group in self.wake_all() {
            group.ack_state_mut().drop_lost(message.offset);
        }
        log.evict(&[message], |_| false);
    }

    /// Ends the leases that were to last until the broker stopped.
    pub fn release_endless_leases(&mut self) {
        for group in self.wake_all() {
            group.ack_state_mut().release_endless_leases();
        }
    }

    // The leases that a prepared write holds.

    pub fn set_pinned(&mut self, receipts: &[Receipt], is_pinned: bool) {
        for receipt in receipts {
            self.update(receipt.group, |ack_state| {
                ack_state.set_pinned(receipt.offset, receipt.token, is_pinned)
            });
        }
    }

    /// `None` if a purge or a seek has taken the message since it was pinned.
    pub fn pinned(&self, receipt: &Receipt) -> Option<DeliveryState> {
        let group = self.peek(receipt.group)?;
        let delivery = group.ack_state().delivery(receipt.offset)?;
        (delivery.is_pinned && delivery.token == receipt.token).then_some(*delivery)
    }

    pub fn ack_pinned(&mut self, receipts: &[Receipt], log: &mut MessageLog) {
        for receipt in receipts {
            if let Some(delivery) = self.pinned(receipt) {
                let message = delivery.message_at(receipt.offset);
                self.settle(receipt.group, SettleOutcome::Acked, &[message], log);
            }
        }
    }

    // What all groups share.

    /// A token's serial wraps after 2^32 offers. That is safe, because a receipt also names its
    /// message: two leases of one message have the same token with a chance of one in 2^32.
    #[inline]
    pub fn next_token(&mut self, epoch: Epoch) -> Token {
        self.serial += 1;
        Token {
            epoch,
            serial: self.serial as u32,
        }
    }

    pub fn next_move_sequence(&mut self, epoch: Epoch) -> MoveSequence {
        self.move_serial += 1;
        MoveSequence::new(epoch, self.move_serial)
    }

    /// A seeded draw from 0..1.
    pub fn next_random(&mut self, settings: &PartitionSettings) -> f64 {
        self.serial += 1;
        let bits = foldhash::quality::FixedState::with_seed(settings.boot().seed)
            .hash_one((settings.id(), self.serial));
        (bits >> 11) as f64 / (1_u64 << 53) as f64
    }

    pub fn lease_wait(&mut self) -> &mut LeaseWait {
        &mut self.lease_wait
    }

    /// When a lease ends, or a group has something else to do.
    pub fn deadlines(&self, now: Time) -> impl Iterator<Item = Time> {
        let dormant = self.dormant.as_ref().and_then(|it| it.next_timer());
        let awake = self.awake.iter().flat_map(move |it| it.deadlines(now));
        awake.chain(dormant.map(|(at, _)| at))
    }

    pub fn memory_bytes(&self) -> usize {
        let dormant = self
            .dormant
            .as_ref()
            .map_or(0, |it| it.totals().memory_bytes);
        dormant
            + self
                .awake
                .iter()
                .map(GroupState::memory_bytes)
                .sum::<usize>()
    }

    pub fn passed_over_bytes(&self) -> usize {
        let dormant = (self.dormant.as_ref()).map_or(0, |it| it.totals().passed_over_bytes);
        dormant
            + self
                .awake
                .iter()
                .map(GroupState::passed_over_bytes)
                .sum::<usize>()
    }

    pub fn shrink(&mut self) {
        self.awake.shrink();
    }

    // Snapshots.

    /// In order of id, so that equal states give equal bytes.
    pub fn save(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        let mut awake = Vec::from_iter(self.awake.iter());
        awake.sort_unstable_by_key(|group| group.id());
        let mut awake = awake.into_iter().peekable();
        let put = |group: &GroupState, out: &mut Vec<u8>| {
            group.id().put(out);
            group.ack_state().put(out);
        };
        for (group, open, counters) in self.dormant.iter().flat_map(|it| it.iter_current()) {
            while let Some(earlier) = awake.next_if(|it| it.id() < group.id()) {
                put(earlier, out);
            }
            group.id().put(out);
            group.ack_state().put_with(&open, counters, out);
        }
        awake.for_each(|group| put(group, out));
    }

    pub fn restore(&mut self, input: &mut Reader<'_>) -> Decoded<()> {
        self.awake = AwakeGroups::default();
        self.dormant = None;
        for _ in 0..input.get::<u64>()? {
            let (id, ack_state) = input.get()?;
            if self.is_awake(id) {
                return Err(Malformed("a partition contains the same group twice"));
            }
            self.awake.push(GroupState::new(id, ack_state));
        }
        Ok(())
    }

    pub fn backlogs(&self) -> &Backlogs {
        &self.backlogs
    }

    pub fn restore_backlogs(&mut self, backlogs: Backlogs) {
        *self.backlogs = backlogs;
        self.backlogs.release_if(|backlogs| backlogs.is_empty());
    }

    /// What a group has open, with no effect on whether it is up to date.
    #[cfg(test)]
    pub fn current_open(&self, id: GroupId) -> OffsetSet {
        let mut dormant = self.dormant.iter().flat_map(|it| it.iter_current());
        match dormant.find(|(group, ..)| group.id() == id) {
            Some((_, open, _)) => open,
            None => self.get(id).ack_state().open().clone(),
        }
    }

    /// As if `count` offers had been made.
    #[cfg(test)]
    pub fn skip_tokens(&mut self, count: u64) {
        self.serial += count;
    }

    #[cfg(test)]
    pub fn assert_invariants(&self, log: &MessageLog) {
        assert!(!self.awake.is_empty() || self.dormant.is_none());
        for (at, group) in self.awake.iter().enumerate() {
            assert_eq!(
                self.awake.find(group.id()),
                Some(at),
                "a group is here twice"
            );
            assert!(
                group.ack_state().open().is_subset(log.retained()),
                "an unsettled message is not retained"
            );
            group.assert_invariants(log);
        }
        for (group, open, _) in self.dormant.iter().flat_map(|it| it.iter_current()) {
            assert!(!self.is_awake(group.id()) && group.may_sleep());
            assert!(
                open.is_subset(log.retained()),
                "a dormant group has lost a message"
            );
        }
        assert!(!self.backlogs.values().any(Range::is_empty));
    }
}
