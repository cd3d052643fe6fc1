//! Where a shard's partitions put their records, and how they learn that those are durable.
//!
//! A lone broker's log is its [`Journal`]. A cluster's primary gathers [`Proposals`] instead, and a
//! batch of them is durable once it has committed on a majority of the nodes.

use std::cell::RefCell;

use super::journal::{Append, Deferral, Journal, JournalBatchId, JournalRoom, JournalShares};
use crate::model::ids::PartitionId;
use crate::model::time::Time;
use crate::partition::{Entry, Record};
use crate::shard::replication::Proposals;

#[derive(Clone, Copy)]
pub struct Log<'a> {
    pub(in crate::shard) journal: &'a Journal,
    pub(in crate::shard) proposals: Option<&'a Proposals>,
    pub(in crate::shard) shares: &'a RefCell<JournalShares>,
    /// Whether leases and settlements wait for the next write, unless a reply needs them.
    pub(in crate::shard) may_defer: bool,
}

impl Log<'_> {
    /// If so, a batch counts as written only when it counts as synced.
    #[inline]
    pub fn is_replicated(self) -> bool {
        self.proposals.is_some()
    }

    /// Returns the batch that has the record.
    #[inline]
    pub fn append(self, entry: &Entry) -> JournalBatchId {
        let is_delivery = matches!(entry.record, Record::Lease { .. } | Record::Settle { .. });
        match self.proposals {
            None if self.may_defer && is_delivery => self.journal.append_deferred(entry),
            None => self.journal.append(entry),
            Some(proposals) => proposals.append(entry, self.journal.batch_bytes()),
        }
    }

    #[inline]
    pub fn request_write(self, batch: JournalBatchId) {
        if !self.is_replicated() {
            self.journal.request_write(batch);
        }
    }

    #[inline]
    pub fn request_sync(self, batch: JournalBatchId) {
        if !self.is_replicated() {
            self.journal.request_sync(batch);
        }
    }

    #[inline]
    pub fn is_written(self, batch: JournalBatchId) -> bool {
        batch <= self.written()
    }

    #[inline]
    pub fn is_synced(self, batch: JournalBatchId) -> bool {
        match self.proposals {
            None => self.journal.is_synced(batch),
            Some(proposals) => batch <= proposals.committed(),
        }
    }

    /// Backpressure: whether a partition may append a batch of messages. Other records, such as
    /// acks, are always taken.
    pub fn admit(self, append: Append, now: Time) -> Result<(), Deferral> {
        self.shares.borrow_mut().admit(append, self.room(), now)
    }

    /// Called once the batch's records are in the log.
    pub fn charge(self, append: Append, now: Time) {
        let newest = (self.proposals).map_or_else(|| self.journal.newest(), Proposals::newest);
        // A batch of repeats makes no record.
        if !self.is_written(newest) {
            self.shares.borrow_mut().charge(append, newest, now);
        }
    }

    /// Whether any partition waits for its publisher's turn.
    #[inline]
    pub fn has_queued(self) -> bool {
        self.shares.borrow().has_queued()
    }

    /// The next of those that may append one batch. With a full disk that batch will be refused, so
    /// it needs no room.
    pub fn next_turn(self, is_disk_full: bool, now: Time) -> Option<PartitionId> {
        let mut shares = self.shares.borrow_mut();
        match self.room() {
            _ if is_disk_full => shares.next_in_line(),
            JournalRoom::All => shares.next_turn(now),
            JournalRoom::Quiet | JournalRoom::None => None,
        }
    }

    /// When [`Self::next_turn`] must be asked again, if the journal makes no progress before.
    pub fn next_turn_at(self) -> Time {
        match self.has_queued() && self.room() == JournalRoom::All {
            true => self.shares.borrow().next_turn_at(),
            false => Time::NEVER,
        }
    }

    /// Gives back the shares of what has been written.
    pub fn release_shares(self, now: impl FnOnce() -> Time) {
        let synced = (self.proposals).map_or_else(|| self.journal.synced(), Proposals::committed);
        let mut shares = self.shares.borrow_mut();
        shares.release(self.written());
        shares.note_synced(synced, now);
    }

    #[inline]
    fn written(self) -> JournalBatchId {
        (self.proposals).map_or_else(|| self.journal.written(), Proposals::committed)
    }

    fn room(self) -> JournalRoom {
        let of_proposals = self.proposals.map_or(JournalRoom::All, Proposals::room);
        self.journal.room().max(of_proposals)
    }
}
