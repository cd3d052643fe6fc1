//! One group's log in memory: its vote, where each entry is in the journal, and the newest entries
//! themselves. It does no I/O.
//!
//! Invariants: the slots have consecutive indexes. An entry that has not been applied, or that the
//! journal does not have, is in memory.

use std::collections::VecDeque;

use openraft::LogIdOptionExt;

use super::record::{Change, LogRecord, SavedGroup, Seen};
use crate::cluster::proposal::{Proposal, RaftGroupId};
use crate::cluster::raft::types::{Applied, Entry, LogId, Vote, entry_bytes};
use crate::model::cluster::NodeId;
use crate::model::codec::{Decoded, Malformed, codec_struct};
use crate::shard::JournalBatchId;

#[derive(Default)]
pub struct GroupLog {
    vote: Option<Vote>,
    applied: Applied,
    purged: Option<LogId>,
    slots: VecDeque<Slot>,
    /// Below this index, only the entries that the journal does not have are in memory.
    evicted_until: u64,
    /// How many records it has made, and how many of those are synced.
    records: u64,
    synced_records: u64,
    seen: Seen,
}

pub struct Slot {
    pub log_id: LogId,
    /// `None` if it cannot be read back from the journal.
    pub batch: Option<JournalBatchId>,
    pub entry: Option<Box<Entry>>,
    /// A running total of the entries' sizes, before this one and with it.
    start_bytes: u64,
    end_bytes: u64,
}

/// Goes with every call and answer, so that a node finds out if its data directory has been put
/// back to an earlier state. It has then forgotten votes or entries that others rely on.
#[derive(Clone, Copy)]
pub struct Stamp {
    /// How many records the sender has synced.
    own_records: u64,
    /// The most that it has heard the receiver claim.
    receiver_records: u64,
}

codec_struct!(Stamp {
    own_records,
    receiver_records
});

impl GroupLog {
    pub fn of_founder(applied: Applied) -> Self {
        let founder = applied.log_id.map(|it| it.leader_id);
        Self {
            vote: founder.map(|it| Vote::new(it.term, it.node_id)),
            purged: applied.log_id,
            applied,
            ..Self::default()
        }
    }

    pub fn vote(&self) -> Option<Vote> {
        self.vote
    }

    pub fn applied(&self) -> &Applied {
        &self.applied
    }

    pub fn purged(&self) -> Option<LogId> {
        self.purged
    }

    pub fn last_log_id(&self) -> Option<LogId> {
        self.slots.back().map(|it| it.log_id).or(self.purged)
    }

    pub fn first_index(&self) -> u64 {
        let first = self.slots.front();
        first.map_or(self.purged.next_index(), |it| it.log_id.index)
    }

    pub fn end_index(&self) -> u64 {
        self.last_log_id().next_index()
    }

    pub fn applied_until(&self) -> u64 {
        self.applied.log_id.next_index()
    }

    pub fn slot(&self, index: u64) -> Option<&Slot> {
        let place = index.checked_sub(self.first_index())?;
        self.slots.get(place as usize)
    }

    /// The size of the entries that it has from the index `start` up to `end`.
    pub fn bytes_between(&self, start: u64, end: u64) -> u64 {
        let start = start.max(self.first_index());
        let end = end.min(self.end_index());
        let first = self.slot(start).filter(|_| start < end);
        let bytes = |first: &Slot| Some(self.slot(end - 1)?.end_bytes - first.start_bytes);
        first.and_then(bytes).unwrap_or(0)
    }

    /// The batch of the oldest entry that may have to be read back.
    pub fn first_batch(&self) -> Option<JournalBatchId> {
        self.slots.iter().find_map(|slot| slot.batch)
    }

    /// Entries that have not been applied are in memory and in each checkpoint. They may wait for
    /// long, so they keep no journal file from being reused unless an earlier entry does.
    pub fn release_unapplied(&mut self) {
        let first = self.slots.iter().find(|slot| slot.batch.is_some());
        if first.is_some_and(|slot| slot.log_id.index >= self.applied_until()) {
            self.slots.iter_mut().for_each(|slot| slot.batch = None);
        }
    }

    /// The last entry that has been applied and is in no batch from `batch` on.
    pub fn last_applied_before(&self, batch: JournalBatchId) -> Option<u64> {
        let count = self.slots.partition_point(|it| it.batch < Some(batch)) as u64;
        let end = (self.first_index() + count).min(self.applied_until());
        (end > self.first_index()).then(|| end - 1)
    }

    /// Numbers `change`. The caller writes the record, and then passes it to [`Self::change`].
    pub fn record(&mut self, group: RaftGroupId, change: Change) -> LogRecord {
        self.records += 1;
        LogRecord {
            group,
            number: self.records,
            applied_until: self.applied_until(),
            seen: self.seen.clone(),
            change,
        }
    }

    pub fn note_synced(&mut self, number: u64) {
        self.synced_records = number;
    }

    pub fn change(&mut self, change: Change, batch: Option<JournalBatchId>) {
        match change {
            Change::Append { entry } => self.push(entry, batch),
            Change::Vote { vote } => self.vote = Some(vote),
            Change::Truncate { index } => self.truncate(index),
            Change::Install { applied } => self.install(applied),
        }
    }

    fn push(&mut self, entry: Entry, batch: Option<JournalBatchId>) {
        assert!(self.slots.is_empty() || entry.log_id.index == self.end_index());
        let start_bytes = self.slots.back().map_or(0, |it| it.end_bytes);
        self.slots.push_back(Slot {
            log_id: entry.log_id,
            batch,
            start_bytes,
            end_bytes: start_bytes + entry_bytes(&entry) as u64,
            entry: Some(entry.into()),
        });
    }

    fn truncate(&mut self, index: u64) {
        let kept = index.saturating_sub(self.first_index());
        self.slots.truncate(kept as usize);
        self.evicted_until = self.evicted_until.min(index);
    }

    /// Skips ahead to `applied`. The entries after it stay only if they follow on from it.
    pub fn install(&mut self, applied: Applied) {
        if let Some(last) = applied.log_id {
            if self.slot(last.index).is_some_and(|it| it.log_id != last) {
                self.slots.clear();
            }
            self.purge(last);
        }
        self.set_applied(applied);
    }

    pub fn set_applied(&mut self, applied: Applied) {
        if applied.membership.log_id() != self.applied.membership.log_id() {
            (self.seen).retain(|node, _| applied.membership.get_node(node).is_some());
        }
        self.applied = applied;
    }

    /// Forgets the entries up to `last`. Nothing is written, since a start forgets all that have
    /// been applied.
    pub fn purge(&mut self, last: LogId) {
        let count = self
            .slots
            .partition_point(|it| it.log_id.index <= last.index);
        self.slots.drain(..count);
        self.purged = self.purged.max(Some(last));
        if self.slots.len() < self.slots.capacity() / 4 {
            self.slots.shrink_to_fit();
        }
    }

    /// The size of the applied entries that are in memory.
    pub fn cached_bytes(&self) -> u64 {
        self.bytes_between(self.evicted_until, self.applied_until())
    }

    /// Drops the oldest of those from memory. Returns false if there is none that is `written`.
    pub fn evict(&mut self, written: JournalBatchId) -> bool {
        let index = self.evicted_until.max(self.first_index());
        let is_applied = index < self.applied_until();
        let place = (index - self.first_index()) as usize;
        let slot = self.slots.get_mut(place);
        let Some(slot) = slot.filter(|it| is_applied && it.batch <= Some(written)) else {
            return false;
        };
        slot.entry.take_if(|_| slot.batch.is_some());
        self.evicted_until = index + 1;
        true
    }

    pub fn stamp_for(&self, receiver: NodeId) -> Stamp {
        Stamp {
            own_records: self.synced_records,
            receiver_records: self.seen.get(&receiver).copied().unwrap_or(0),
        }
    }

    /// Returns false if this node has lost records that it had told `sender` of.
    pub fn accept_stamp(&mut self, sender: NodeId, stamp: Stamp) -> bool {
        let seen = self.seen.entry(sender).or_default();
        *seen = stamp.own_records.max(*seen);
        stamp.receiver_records <= self.records
    }
}

/// Checkpoints and recovery.
impl GroupLog {
    pub fn save(&self, group: RaftGroupId) -> SavedGroup {
        let unapplied = (self.applied_until()..self.end_index()).filter_map(|it| self.slot(it));
        let in_memory = |slot: &Slot| *slot.entry.clone().expect("it has not been applied");
        SavedGroup {
            group,
            number: self.records,
            seen: self.seen.clone(),
            vote: self.vote,
            applied: self.applied.clone(),
            entries: unapplied.map(in_memory).collect(),
        }
    }

    pub fn restore(saved: SavedGroup) -> Decoded<Self> {
        let mut log = Self {
            vote: saved.vote,
            purged: saved.applied.log_id,
            applied: saved.applied,
            records: saved.number,
            synced_records: saved.number,
            seen: saved.seen,
            ..Self::default()
        };
        for entry in saved.entries {
            log.check_follows(&entry)?;
            log.push(entry, None);
        }
        Ok(log)
    }

    /// Takes a record of the journal. It passes `apply` the proposals that the record shows to have
    /// committed.
    pub fn replay(
        &mut self,
        record: LogRecord,
        mut apply: impl FnMut(&Proposal) -> Decoded<()>,
    ) -> Decoded<()> {
        if record.number <= self.records {
            return Ok(());
        }
        if record.number != self.records + 1 {
            return Err(Malformed(
                "records of a Raft log are missing before this one",
            ));
        }
        while self.applied_until() < record.applied_until {
            let entry = self.slots.pop_front().and_then(|slot| slot.entry);
            let entry = entry.ok_or(Malformed("an entry that was applied is missing"))?;
            self.purged = Some(entry.log_id);
            self.applied.advance(&entry).map_or(Ok(()), &mut apply)?;
        }
        if let Change::Append { entry } = &record.change {
            self.check_follows(entry)?;
        }
        self.records = record.number;
        self.synced_records = record.number;
        self.seen = record.seen;
        self.change(record.change, None);
        Ok(())
    }

    fn check_follows(&self, entry: &Entry) -> Decoded<()> {
        match entry.log_id.index == self.end_index() {
            true => Ok(()),
            false => Err(Malformed("an entry does not follow the one before it")),
        }
    }
}
