//! Applies a record to the components that it changes. Commands and recovery both come through
//! here, or through [`Groups::apply`](super::group::groups::Groups::apply) for a record about
//! groups.
//!
//! Applying a record cannot fail, and makes no further record. A record about something that no
//! longer exists does nothing, because a repair applies records after others have been lost.

use std::rc::Rc;

use super::log::block::Block;
use super::record::{MoveId, OffsetAndSize, Record};
use super::transaction::prepared_writes::{Placement, PreparedWrite, TransactionAttemptId};
use super::{Partition, StoredPosition};
use crate::model::ids::GroupId;
use crate::model::packed::HAS_ATTRIBUTES;
use crate::model::time::{ClockReading, Time};

impl Partition {
    pub(super) fn apply(&mut self, record: &Record, at: Time) {
        match record {
            Record::Append {
                block,
                moved,
                numbered,
            } => {
                self.apply_append(block, *moved);
                if let Some(first) = *numbered {
                    self.extras.duplicates.remember_block(block, first, at);
                    self.add_to_transaction(first.producer, block);
                }
            }
            Record::Reserve { until } => self.log.reserve(*until),
            Record::Resume => self.resume(),
            Record::SetWallOffset { wall_offset } => self.settings.set_clock(ClockReading {
                time: at,
                wall_offset: *wall_offset,
            }),

            Record::AddGroup { .. }
            | Record::RemoveGroup { .. }
            | Record::ConvertGroup { .. }
            | Record::Retain { .. }
            | Record::Lease { .. }
            | Record::Extend { .. }
            | Record::Requeue { .. }
            | Record::NoteFailure { .. }
            | Record::MakeDue { .. }
            | Record::Settle { .. }
            | Record::Move { .. }
            | Record::Evict { .. }
            | Record::Purge { .. }
            | Record::Clear { .. } => self.groups.apply(record, &mut self.log, at),
            Record::Seek { group, to } => {
                self.groups.apply(record, &mut self.log, at);
                // In format 1, a position belonged to an ordinary group and moved with it.
                if let Some(extras) = self.extras.get_mut() {
                    extras.positions.move_to(*group, *to);
                }
            }

            Record::SetPosition { group, position } => {
                self.apply_position(*group, position.clone())
            }
            Record::Mark {
                group,
                committed_offset,
            } => {
                let position = committed_offset.to_position(at);
                self.extras.positions.set(*group, Some(position));
            }

            Record::PrepareWrite { prepared_write } => self.apply_prepare_write(prepared_write),
            Record::CommitWrite {
                attempt,
                placement,
                keeps_placement,
            } => self.apply_commit_write(*attempt, placement, *keeps_placement, at),
            Record::DropWrite { attempt } => {
                if let Some(write) = self.extras.prepared_writes.remove(*attempt) {
                    self.groups.set_pinned(write.acks(), false);
                }
            }
            Record::StoreTransaction { transaction } => {
                self.extras.transactions.insert(transaction.clone());
            }
            Record::DropTransaction { key } => self.extras.transactions.remove(key),

            Record::BeginTransaction { producer } => self.extras.open_transactions.begin(*producer),
            Record::StagePosition {
                producer,
                group,
                position,
            } => {
                let open = &mut self.extras.open_transactions;
                open.stage(*producer, *group, position.clone());
            }
            Record::EndTransaction { producer, commits } => self.apply_end(*producer, *commits),

            Record::Compact { offsets, bytes } => {
                // After a repair, a group may have lost the records that settled them.
                let mut offsets = offsets.clone();
                self.groups.keep_only_settled(&mut offsets);
                self.log.discard(&offsets, *bytes);
            }
            Record::FinishCompaction { progress } => {
                self.extras.compaction.set_progress(progress.clone());
            }
        }
    }

    fn apply_position(&mut self, group: GroupId, position: Option<StoredPosition>) {
        (self.groups).advance_backlog(group, position.as_ref(), &mut self.log);
        self.extras.positions.set(group, position);
    }

    #[inline]
    fn add_to_transaction(&mut self, producer: u64, block: &Block) {
        let open = &mut self.extras.open_transactions;
        if !open.is_empty() {
            open.add(producer, block);
            self.log.set_undecided_from(open.first_offset());
        }
    }

    fn apply_end(&mut self, producer: u64, commits: bool) {
        let Some(ended) = self.extras.open_transactions.end(producer) else {
            return;
        };
        if commits {
            for (group, position) in ended.positions {
                self.apply_position(group, Some(position));
            }
        } else {
            self.groups.withdraw(&ended.offsets);
            self.log.discard(&ended.offsets, ended.bytes);
        }
        let first = self.extras.open_transactions.first_offset();
        self.log.set_undecided_from(first);
    }

    pub(super) fn apply_append(&mut self, block: &Rc<Block>, moved: Option<MoveId>) {
        self.log.append(block);
        self.expiry
            .watch_age(self.settings.age_limit(block.stored_at));
        // All the messages of a moved block have the same audience.
        let audience = moved.and_then(|_| block.audience_of(block.first));
        self.groups.open(block.range(), audience);
        if let Some(id) = moved {
            self.extras.arrivals.add(id);
        }
        if block.has_any(HAS_ATTRIBUTES) {
            self.index_attributes(block);
        }
    }

    fn index_attributes(&mut self, block: &Block) {
        let stored_at = block.stored_at;
        for (offset, packed) in block.iter() {
            let attributes = packed.attributes().unwrap_or_default();
            let size = packed.size();
            let message = OffsetAndSize { offset, size };
            self.log
                .index_message(block, message, &attributes, &self.settings);
            if attributes.origin.is_some() || attributes.dead_letter.is_some() {
                let moved = &mut self.extras.moved;
                moved.add(offset, &attributes, self.log.retained());
            }
            if attributes.ttl_ms.is_some() {
                self.expiry.watch(offset, attributes.expiry(stored_at));
            }
            if let Some(key) = attributes.active_dedupe_key() {
                self.extras.duplicates.remember_key(key, offset, stored_at);
            }
            if let Some(sequence) = attributes.sequence {
                let duplicates = &mut self.extras.duplicates;
                duplicates.remember_sequence(sequence, offset, stored_at);
            }
        }
    }

    pub(super) fn apply_prepare_write(&mut self, write: &Rc<PreparedWrite>) {
        self.groups.set_pinned(write.acks(), true);
        self.extras.prepared_writes.insert(write.clone());
    }

    fn apply_commit_write(
        &mut self,
        attempt: TransactionAttemptId,
        placement: &Placement,
        keeps_placement: bool,
        at: Time,
    ) {
        let Some(write) = self.extras.prepared_writes.remove(attempt) else {
            return;
        };
        // A repair may have found the messages in a segment already.
        if placement.first() >= self.log.end()
            && let Some(batch) = write.messages_at(placement.first(), self.settings.stamp(at))
        {
            for block in placement.blocks_of(&batch) {
                self.apply_append(&Rc::new(block), None);
            }
        }
        self.groups.ack_pinned(write.acks(), &mut self.log);
        if keeps_placement {
            let committed = PreparedWrite::committed(attempt, placement.clone());
            self.extras.prepared_writes.insert(Rc::new(committed));
        }
    }
}
