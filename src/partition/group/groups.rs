//! The groups of a partition. Together they decide which messages the log must keep.
//!
//! A message is needed while a group has it open, or while it is in a *backlog*. A backlog is what
//! a group had yet to read when it was converted to a stored position, as the Kafka groups of
//! format 1 are. It shrinks as that position advances.
//!
//! Invariants:
//!
//! - No two groups have the same id, and no backlog is empty.
//! - Every open message is retained by the log.
//! - Under `Retention::Acked`, a message leaves the log once it is settled and no longer needed. A
//!   topic with no groups keeps its messages for the first one.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::{Index, IndexMut, Range};

use super::ack_state::{AckState, DeliveryState};
use super::lease::LeaseWait;
use super::state::GroupState;
use crate::model::codec::{Codec, Decoded, Reader};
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

/// A group's index in [`Groups`]. It is valid until a group is removed.
#[derive(Clone, Copy)]
pub struct GroupIndex(usize);

#[derive(Default)]
pub struct Groups {
    list: Vec<GroupState>,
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
        &self.list[at.0]
    }
}

impl IndexMut<GroupIndex> for Groups {
    #[inline]
    fn index_mut(&mut self, at: GroupIndex) -> &mut GroupState {
        &mut self.list[at.0]
    }
}

impl Groups {
    // Finding a group.

    pub fn iter(&self) -> impl Iterator<Item = &GroupState> {
        self.list.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut GroupState> {
        self.list.iter_mut()
    }

    pub fn indexes(&self) -> impl Iterator<Item = GroupIndex> + use<> {
        (0..self.list.len()).map(GroupIndex)
    }

    #[inline]
    pub fn find(&self, id: GroupId) -> Option<GroupIndex> {
        self.iter().position(|it| it.id() == id).map(GroupIndex)
    }

    /// The index of a group that the caller knows to exist.
    #[inline]
    pub fn index_of(&self, id: GroupId) -> GroupIndex {
        self.find(id).expect("the shard checks that a group exists")
    }

    #[inline]
    pub fn get(&self, id: GroupId) -> &GroupState {
        &self[self.index_of(id)]
    }

    #[inline]
    pub fn get_mut(&mut self, id: GroupId) -> &mut GroupState {
        let at = self.index_of(id);
        &mut self[at]
    }

    // Who needs a message.

    /// Whether some group has the message leased, or is moving it.
    pub fn is_held(&self, offset: Offset) -> bool {
        self.iter().any(|group| {
            let delivery = group.ack_state().delivery(offset);
            delivery.is_some_and(DeliveryState::is_held)
        })
    }

    #[inline]
    fn is_open(&self, offset: Offset) -> bool {
        self.iter()
            .any(|group| group.ack_state().open().contains(offset))
    }

    #[inline]
    fn is_needed(&self, offset: Offset) -> bool {
        let in_backlog = |backlogs: &Backlogs| backlogs.values().any(|it| it.contains(&offset));
        self.is_open(offset) || self.backlogs.get().is_some_and(in_backlog)
    }

    /// The messages at or after `from` that some group has open.
    pub fn open_from(&self, from: Offset) -> OffsetSet {
        let mut open = OffsetSet::default();
        for group in self.iter() {
            open.extend_from(group.ack_state().open(), from);
        }
        open
    }

    /// Whether a topic with this retention removes what is no longer needed.
    pub fn removes_settled(&self, retention: Retention) -> bool {
        retention == Retention::Acked && !self.list.is_empty()
    }

    fn remove_settled(&self, log: &mut MessageLog) {
        if self.removes_settled(log.retention()) {
            self.remove_unneeded(log);
        }
    }

    fn remove_unneeded(&self, log: &mut MessageLog) {
        let needs_all = |group: &GroupState| group.ack_state().open().len() == log.retained().len();
        if self.iter().any(needs_all) {
            return;
        }
        let mut needed = self.open_from(Offset::ZERO);
        for backlog in self.backlogs.values() {
            let runs = log.retained().runs_in(backlog.clone());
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
                for group in &mut self.list {
                    group.ack_state_mut().evict(messages, *cause);
                }
                // A backlog does not keep a message past the topic's limits.
                log.evict(messages, |offset| self.is_open(offset));
            }
            Record::AddGroup { group, from } => {
                self.add(*group, *from, log);
                self.remove_settled(log);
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
                self.update(*group, AckState::purge);
                self.remove_settled(log);
            }
            Record::Purge { group: None } => {
                for group in &mut self.list {
                    group.ack_state_mut().purge();
                }
                self.backlogs = Lazy::default();
                self.remove_unneeded(log);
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

    /// Adds a group that has the retained messages from `from` on open.
    pub fn add(&mut self, id: GroupId, from: Offset, log: &MessageLog) {
        let open = log.retained().subset_from(from);
        self.list.push(GroupState::new(id, AckState::new(open)));
    }

    pub fn remove(&mut self, id: GroupId) {
        self.list.retain(|group| group.id() != id);
    }

    /// Opens new messages in every group, or only in their `audience`.
    #[inline]
    pub fn open(&mut self, range: Range<Offset>, audience: Option<GroupId>) {
        for group in &mut self.list {
            if audience.is_none_or(|only| only == group.id()) {
                group.ack_state_mut().add_open(range.clone());
            }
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
        self.update(id, AckState::clear);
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
        let Some(at) = self.find(id) else {
            return;
        };
        let first = self.list.remove(at.0).ack_state().open().first();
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

    /// Drops a message that no file has, whatever its state.
    pub fn drop_lost(&mut self, message: OffsetAndSize, log: &mut MessageLog) {
        for group in &mut self.list {
            group.ack_state_mut().drop_lost(message.offset);
        }
        log.evict(&[message], |_| false);
    }

    /// Ends the leases that were to last until the broker stopped.
    pub fn release_endless_leases(&mut self) {
        for group in &mut self.list {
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
        let group = &self[self.find(receipt.group)?];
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

    /// Makes room for `total` groups and no more, since most partitions have one.
    pub fn reserve(&mut self, total: usize) {
        self.list
            .reserve_exact(total.saturating_sub(self.list.len()));
    }

    // Snapshots.

    pub fn save(&self, out: &mut Vec<u8>) {
        (self.list.len() as u64).put(out);
        for group in &self.list {
            group.id().put(out);
            group.ack_state().put(out);
        }
    }

    pub fn restore(&mut self, input: &mut Reader<'_>) -> Decoded<()> {
        let saved = input.get::<Vec<_>>()?.into_iter();
        self.list = saved
            .map(|(id, state)| GroupState::new(id, state))
            .collect();
        self.list.shrink_to_fit();
        Ok(())
    }

    pub fn backlogs(&self) -> &Backlogs {
        &self.backlogs
    }

    pub fn restore_backlogs(&mut self, backlogs: Backlogs) {
        *self.backlogs = backlogs;
        self.backlogs.release_if(|backlogs| backlogs.is_empty());
    }

    /// As if `count` offers had been made.
    #[cfg(test)]
    pub fn skip_tokens(&mut self, count: u64) {
        self.serial += count;
    }

    #[cfg(test)]
    pub fn assert_invariants(&self, log: &MessageLog) {
        for (at, group) in self.iter().enumerate() {
            assert_eq!(self.index_of(group.id()).0, at, "a group is here twice");
            assert!(
                group.ack_state().open().is_subset(log.retained()),
                "an unsettled message is not retained"
            );
            group.assert_invariants(log);
        }
        assert!(!self.backlogs.values().any(Range::is_empty));
    }
}
