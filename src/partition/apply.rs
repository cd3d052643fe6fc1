//! The one place where a partition's durable state changes, but for forgetting what can no longer
//! matter.

use std::rc::Rc;

use super::Partition;
use super::collections::offset_set::OffsetSet;
use super::group::Group;
use super::group::ack_state::AckState;
use super::log::block::Block;
use super::log::positions::StoredPosition;
use super::record::{Entry, Eviction, MoveId, OffsetAndSize, Outcome, Record};
use crate::model::codec::{Decoded, Malformed};
use crate::model::config::Retention;
use crate::model::ids::{GroupId, Offset};
use crate::model::limits::RESEND_WINDOW_MS;
use crate::model::packed::HAS_ATTRIBUTES;
use crate::model::time::Time;

impl Partition {
    /// Applies a record read back from a journal, unless the snapshot already covers it.
    pub fn replay(&mut self, entry: &Entry) -> Decoded<()> {
        if entry.index <= self.index {
            return Ok(());
        }
        if entry.index != self.index + 1 {
            return Err(Malformed(
                "records of a partition are missing before this one",
            ));
        }
        if matches!(&entry.record, Record::Append { block, .. } if block.first < self.end) {
            return Err(Malformed("an offset is given out twice"));
        }
        self.index = entry.index;
        self.apply(&entry.record, entry.at);
        // Or every queue that was used since the checkpoint would have its working memory at once.
        if self.retained.is_empty() {
            self.shrink();
        }
        Ok(())
    }

    pub(super) fn apply(&mut self, record: &Record, at: Time) {
        self.logged_at = self.logged_at.max(at);
        match record {
            Record::Append {
                block,
                moved,
                numbered,
            } => {
                self.apply_append(block, *moved);
                if let Some(first) = *numbered {
                    let keep_until = block.stored_at.plus_ms(RESEND_WINDOW_MS);
                    self.extras.get_or_insert_default().sequences.remember(
                        first,
                        block.range(),
                        (at, keep_until),
                    );
                }
            }
            Record::Reserve { until } => self.reserved = *until,
            Record::Retain { retention } => {
                self.retention = *retention;
                self.release_settled();
            }
            Record::AddGroup { group, from } => {
                let mut ack_state = AckState::default();
                ack_state.open.extend_from(&self.retained, *from);
                self.groups.push(Group::new(*group, ack_state));
                self.release_settled();
            }
            Record::RemoveGroup { group } => {
                self.groups.retain(|kept| kept.id != *group);
                self.release_settled();
            }
            Record::Lease {
                group,
                until,
                grants,
            } => self.with_ack_state(*group, |it| it.lease(grants, at, *until)),
            Record::Extend {
                group,
                offset,
                until,
            } => self.with_ack_state(*group, |it| it.extend(*offset, *until)),
            Record::Requeue {
                group,
                offset,
                due,
                why,
            } => self.with_ack_state(*group, |it| it.requeue(*offset, *due, *why)),
            Record::Move {
                group,
                message,
                sequence,
                cause,
            } => {
                self.with_ack_state(*group, |it| it.begin_move(*message, *sequence, at, cause));
            }
            Record::Settle {
                group,
                outcome,
                messages,
            } => self.apply_settle(*group, *outcome, messages),
            Record::Evict { cause, messages } => self.apply_evict(*cause, messages),
            Record::Purge { group } => self.apply_purge(*group),
            Record::Clear { group } => self.apply_clear(*group),
            Record::Mark {
                group,
                committed_offset,
            } => {
                self.extras
                    .get_or_insert_default()
                    .positions
                    .set(*group, Some(committed_offset.to_position(at)));
            }
            Record::SetPosition { group, position } => {
                self.apply_set_position(*group, position.as_ref())
            }
            Record::ConvertGroup { group } => self.apply_convert_group(*group),
            Record::PrepareWrite { prepared_write } => self.apply_prepare_write(prepared_write),
            Record::CommitWrite {
                attempt,
                placement,
                remembers,
            } => self.apply_commit_write(*attempt, placement, *remembers, at),
            Record::DropWrite { attempt } => self.apply_drop_write(*attempt),
            Record::StoreTransaction { transaction } => self.apply_store_transaction(transaction),
            Record::DropTransaction { key } => self.apply_drop_transaction(key),
            Record::SetWallOffset { wall_offset } => self.apply_wall_offset(*wall_offset, at),
            Record::Seek { group, to } => {
                let mut open = OffsetSet::default();
                open.extend_from(&self.retained, *to);
                self.with_ack_state(*group, |it| it.restart(open));
                // In format 1, a position belonged to an ordinary group and moved with it.
                if let Some(position) = self.position(*group).cloned() {
                    let moved = StoredPosition {
                        offset: to.0.cast_signed(),
                        ..position
                    };
                    self.extras
                        .get_or_insert_default()
                        .positions
                        .set(*group, Some(moved));
                }
                self.release_settled();
            }
        }
    }

    pub(super) fn with_ack_state(&mut self, group: GroupId, change: impl FnOnce(&mut AckState)) {
        if let Some(at) = self.find_group(group) {
            change(&mut self.groups[at].ack_state);
        }
    }

    pub(super) fn apply_append(&mut self, block: &Rc<Block>, moved: Option<MoveId>) {
        let range = block.range();
        self.end = range.end;
        self.published += block.len();
        self.retained.insert_range(range.clone());
        self.retained_bytes += block.size();
        self.ring.append(block.clone());
        if let Some(delays) = &mut self.delays {
            delays.append(range.clone());
        }
        self.sweeps.expect_old_age(self.age_limit(block.stored_at));
        // Moved messages come in blocks of one audience.
        let audience = moved.and_then(|_| block.packed(range.start).attributes()?.audience);
        for group in self
            .groups
            .iter_mut()
            .filter(|group| audience.is_none_or(|only| only == group.id))
        {
            group.ack_state.open.insert_range(range.clone());
        }
        if let Some(MoveId { source, sequence }) = moved {
            self.extras
                .get_or_insert_default()
                .arrivals
                .insert(source, sequence);
        }
        if block.has_any(HAS_ATTRIBUTES) {
            self.index_attributes(block, moved.is_some());
        } else {
            self.time_index.add(
                range.start,
                block.wall_time(),
                block.wall_time(),
                &self.retained,
            );
        }
    }

    fn index_attributes(&mut self, block: &Block, is_moved: bool) {
        let wall_time = block.wall_time();
        for (offset, message) in block.iter() {
            let attributes = message.attributes().unwrap_or_default();
            self.time_index.add(
                offset,
                wall_time,
                attributes.event_time(wall_time),
                &self.retained,
            );
            if attributes.needs_index() {
                self.needs_index.insert_range(offset..offset.next());
            }
            if let Some(delay_ms) = attributes.delay_ms {
                self.index_delay((offset, message.size()), block.stored_at, delay_ms);
            }
            if attributes.ttl_ms.is_some() {
                self.watch_expiry(offset, attributes.expiry(block.stored_at));
            }
            if let Some(key) = attributes.dedupe_key.filter(|_| !is_moved) {
                self.extras
                    .get_or_insert_default()
                    .dedupe
                    .remember(key, offset, block.stored_at);
            }
            if let Some(sequence) = attributes.sequence {
                self.extras.get_or_insert_default().sequences.remember_one(
                    sequence,
                    offset,
                    block.stored_at,
                );
            }
        }
    }

    pub(super) fn apply_settle(
        &mut self,
        group: GroupId,
        outcome: Outcome,
        messages: &[OffsetAndSize],
    ) {
        self.with_ack_state(group, |ack_state| {
            let closed = messages
                .iter()
                .filter(|(offset, _)| ack_state.close(*offset))
                .count();
            ack_state.count(outcome, closed as u64);
        });
        if self.retention != Retention::Acked {
            return;
        }
        if self.backlogs().next().is_none() {
            self.release(messages);
        } else {
            let is_free = |(offset, _): &OffsetAndSize| {
                !self.backlogs().any(|backlog| backlog.contains(offset))
            };
            self.release(&Vec::from_iter(messages.iter().copied().filter(is_free)));
        }
    }

    fn apply_evict(&mut self, cause: Eviction, messages: &[OffsetAndSize]) {
        for Group { ack_state, .. } in &mut self.groups {
            let mut close = |offset| {
                !ack_state.delivery(offset).is_some_and(|it| it.is_moving())
                    && ack_state.close(offset)
            };
            let closed = messages.iter().filter(|(offset, _)| close(*offset)).count() as u64;
            match cause {
                Eviction::Expired => ack_state.counters.expired += closed,
                Eviction::Overflow => ack_state.counters.dropped += closed,
            }
        }
        self.evicted += self.release(messages);
    }

    fn apply_purge(&mut self, only: Option<GroupId>) {
        for Group { ack_state, .. } in self
            .groups
            .iter_mut()
            .filter(|group| only.is_none_or(|id| id == group.id))
        {
            let before = ack_state.open.len();
            ack_state.restart(OffsetSet::default());
            ack_state.counters.purged += before.saturating_sub(ack_state.open.len());
        }
        match only {
            Some(_) => self.release_settled(),
            None => {
                self.drop_backlogs();
                self.retain_only_open();
            }
        }
    }

    fn apply_clear(&mut self, group: GroupId) {
        self.with_ack_state(group, |ack_state| {
            let before = ack_state.open.len();
            ack_state.clear();
            ack_state.counters.purged += before - ack_state.open.len();
        });
        self.release_settled();
        // In a queue, the size of all that is left is known.
        if let ([only], Retention::Acked) = (&self.groups[..], self.retention)
            && self.backlogs().next().is_none()
        {
            self.retained_bytes = only.ack_state.held().1;
        }
    }

    /// Lets go of those of `messages` that no group has open. Returns how many that is.
    pub(super) fn release(&mut self, messages: &[OffsetAndSize]) -> u64 {
        let before = self.retained.len();
        for &(offset, size) in messages {
            if self
                .groups
                .iter()
                .all(|group| !group.ack_state.open.contains(offset))
                && self.retained.remove(offset)
            {
                self.retained_bytes = self.retained_bytes.saturating_sub(size.into());
                self.removed_until = self.removed_until.max(offset.next());
                self.needs_index.remove(offset);
                if let Some(delays) = &mut self.delays {
                    delays.remove((offset, size));
                }
            }
        }
        if self.retained.is_empty() {
            self.retained_bytes = 0;
        }
        self.ring
            .release(messages.iter().map(|(offset, _)| *offset), &self.retained);
        before - self.retained.len()
    }

    pub(super) fn release_settled(&mut self) {
        if self.retention == Retention::Acked && !self.groups.is_empty() {
            self.retain_only_open();
        }
    }

    fn retain_only_open(&mut self) {
        if self
            .groups
            .iter()
            .any(|group| group.ack_state.open.len() == self.retained.len())
        {
            return;
        }
        let mut open = OffsetSet::default();
        self.groups
            .iter()
            .for_each(|group| open.extend_from(&group.ack_state.open, Offset::ZERO));
        for backlog in self.backlogs() {
            self.retained
                .runs_in(backlog.clone())
                .for_each(|run| open.insert_range(run));
        }
        // The sizes of what goes are on disk, so what stays is taken to be of average size.
        let share = u128::from(self.retained_bytes) * u128::from(open.len())
            / u128::from(self.retained.len().max(1));
        self.retained_bytes = share as u64;
        let mut needs_index = OffsetSet::default();
        for run in open.runs_in(Offset::ZERO..self.end) {
            self.needs_index
                .runs_in(run)
                .for_each(|run| needs_index.insert_range(run));
        }
        let retained_until = self
            .retained
            .runs_in(Offset::ZERO..self.end)
            .last()
            .map_or(Offset::ZERO, |run| run.end);
        self.removed_until = self.removed_until.max(retained_until);
        (self.retained, *self.needs_index) = (open, needs_index);
        self.ring.release_all(&self.retained);
        if let Some(delays) = &mut self.delays {
            delays.retain(&self.retained);
        }
    }
}
