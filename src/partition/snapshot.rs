//! A partition's durable state at one record, for a checkpoint to keep in place of the records
//! before it.

use std::rc::Rc;
use std::sync::Arc;

use super::group::Group;
use super::log::block::Block;
use super::log::dedupe::DedupeChunk;
use super::log::evict::EXPIRY_BUCKET;
use super::log::positions::{CommittedOffset, Positions};
use super::transaction::prepared_writes::PreparedWrite;
use super::transaction::records::TransactionRecord;
use super::{Extras, Partition, TimeIndex};
use crate::model::codec::{Codec, Decoded, Malformed, Reader, cap_counts};
use crate::model::config::Durability;
use crate::model::ids::{GroupId, Offset};
use crate::model::time::{ClockReading, WallTime};

#[derive(Default)]
pub struct Snapshot {
    /// Everything that no other field has.
    pub state: Vec<u8>,
    /// `None` if the wall clock has never been set.
    pub clock: Option<ClockReading>,
    /// `None` if no message is retained.
    pub time_index: Option<TimeIndex>,
    /// `None` if there has never been a message.
    pub removed_until: Option<Offset>,
    pub positions: Option<Positions>,
    /// The retained messages that no segment holds yet.
    pub tail: Vec<Rc<Block>>,
    pub dedupe: Vec<DedupeChunk>,
    pub prepared_writes: Vec<Rc<PreparedWrite>>,
    pub transactions: Vec<Arc<TransactionRecord>>,
    /// One past the newest message.
    pub end: Offset,
}

impl Partition {
    pub fn snapshot(&self) -> Snapshot {
        let mut state = Vec::new();
        ((self.index, self.logged_at), self.reserved).put(&mut state);
        let clock = Some(self.clock).filter(|clock| *clock != ClockReading::default());
        if !self.config.is_durable() {
            return Snapshot {
                state,
                clock,
                end: self.end,
                ..Snapshot::default()
            };
        }
        (self.retention, self.end).put(&mut state);
        (self.retained_bytes, (self.published, self.evicted)).put(&mut state);
        self.retained.put(&mut state);
        self.needs_index.put(&mut state);
        (self.groups.len() as u64).put(&mut state);
        for group in &self.groups {
            group.id.put(&mut state);
            group.ack_state.put(&mut state);
        }
        self.extras.is_some().put(&mut state);
        if let Some(extras) = &self.extras {
            extras.sequences.put(&mut state);
            Vec::from_iter(extras.arrivals.clone()).put(&mut state);
            Vec::from_iter(extras.expiries.clone()).put(&mut state);
        }
        let dedupe = self
            .extras
            .as_ref()
            .map(|extras| extras.dedupe.chunks())
            .unwrap_or_default();
        let prepared_writes = self
            .extras
            .iter()
            .flat_map(|extras| extras.prepared_writes.all().cloned())
            .collect();
        let transactions = self
            .extras
            .iter()
            .flat_map(|extras| extras.transactions.all().cloned())
            .collect();
        let time_index = (!self.retained.is_empty()).then(|| self.time_index.clone());
        let removed_until = (self.end > Offset::ZERO).then_some(self.removed_until);
        let positions = self
            .extras
            .as_ref()
            .map(|extras| &extras.positions)
            .filter(|it| !it.is_empty())
            .cloned();
        Snapshot {
            state,
            clock,
            time_index,
            removed_until,
            positions,
            tail: self.ring.unstored(&self.retained),
            dedupe,
            prepared_writes,
            transactions,
            end: self.end,
        }
    }

    /// Takes on a snapshot's `state`. The partition must be new.
    pub fn restore(&mut self, state: &[u8]) -> Decoded<()> {
        let mut input = Reader(state);
        ((self.index, self.logged_at), self.reserved) = input.get()?;
        cap_counts([&mut self.index]);
        if input.is_empty() {
            return Ok(());
        }
        (self.retention, self.end) = input.get()?;
        (self.retained_bytes, (self.published, self.evicted)) = input.get()?;
        cap_counts([
            &mut self.retained_bytes,
            &mut self.published,
            &mut self.evicted,
        ]);
        (self.retained, *self.needs_index) = input.get()?;
        if !self.retained.is_empty() {
            self.time_index = TimeIndex::unindexed(WallTime(self.logged_at.0));
        }
        // Format 1 did not store this. Only a topic that is not synced skipped offsets there.
        if self.config.durability == Some(Durability::Fsync) {
            self.removed_until = self.retained.first().unwrap_or(self.end);
        }
        self.needs_index.release_if(|offsets| offsets.is_empty());
        self.groups = input
            .get::<Vec<_>>()?
            .into_iter()
            .map(|(id, ack_state)| Group::new(id, ack_state))
            .collect();
        self.groups.shrink_to_fit();
        if input.get()? {
            let (sequences, (arrivals, expiries)): (_, (Vec<_>, Vec<_>)) = input.get()?;
            if expiries
                .iter()
                .any(|(bucket, _)| *bucket > Offset::LIMIT.0 / EXPIRY_BUCKET)
            {
                return Err(Malformed("an offset is too large"));
            }
            let (arrivals, expiries) = (
                arrivals.into_iter().collect(),
                expiries.into_iter().collect(),
            );
            // Only format 1 has positions here.
            let committed_offsets: Vec<(GroupId, CommittedOffset)> = if input.is_empty() {
                Vec::new()
            } else {
                input.get()?
            };
            let mut positions = Positions::default();
            for (group, committed_offset) in committed_offsets {
                positions.set(group, Some(committed_offset.to_position(self.logged_at)));
            }
            self.extras = Some(Box::new(Extras {
                sequences,
                arrivals,
                expiries,
                positions,
                ..Extras::default()
            }));
        }
        if input.is_empty() {
            Ok(())
        } else {
            Err(Malformed("a partition's state goes on past its end"))
        }
    }

    /// Takes on one block of a snapshot's `tail`.
    pub fn restore_block(&mut self, block: Block) -> Decoded<()> {
        if !self.ring.can_append_at(block.first) || block.range().end > self.end {
            return Err(Malformed("a block lies outside its partition's tail"));
        }
        if self.retained.count_in(block.range()) > 0 {
            self.ring.append(Rc::new(block));
        }
        Ok(())
    }

    /// Takes on one chunk of a snapshot's `dedupe`.
    pub fn restore_dedupe(&mut self, chunk: &DedupeChunk) {
        let dedupe = &mut self.extras.get_or_insert_default().dedupe;
        chunk.iter().for_each(|seen| dedupe.push(*seen));
    }
}
