//! Paces the batches that are larger than any share of the journal, while a quiet neighbour is
//! publishing.
//!
//! Such a batch is one large message, which cannot be split, so every confirm behind it waits until
//! all of it is synced. They go one at a time, and after each the journal is left to the others for
//! as long as that one took. So a neighbour's publish, lease and ack do not each wait for one. A
//! checkpoint, which writes the message again, begins in that pause.
//!
//! Invariant: a partition is in `line` at most once.

use std::collections::VecDeque;
use std::time::Duration;

use super::JournalBatchId;
use crate::model::ids::PartitionId;
use crate::model::time::Time;

/// A write that took longer has met a stall of the disk, which says nothing about the next.
const MAX_PAUSE: Duration = Duration::from_millis(250);

pub struct LargeBatches {
    line: VecDeque<PartitionId>,
    /// The newest that is not synced yet.
    unsynced: Option<UnsyncedBatch>,
    pause_ends: Time,
}

struct UnsyncedBatch {
    batch: JournalBatchId,
    appended_at: Time,
}

impl Default for LargeBatches {
    fn default() -> Self {
        Self {
            line: VecDeque::new(),
            unsynced: None,
            pause_ends: Time::ZERO,
        }
    }
}

impl LargeBatches {
    pub fn enqueue(&mut self, partition: PartitionId) {
        debug_assert!(!self.line.contains(&partition));
        self.line.push_back(partition);
    }

    pub fn has_line(&self) -> bool {
        !self.line.is_empty()
    }

    pub fn has_unsynced(&self) -> bool {
        self.unsynced.is_some()
    }

    /// When the first in line may append. It is never while an earlier batch is not synced.
    pub fn next_turn_at(&self) -> Time {
        match self.has_line() && self.unsynced.is_none() {
            true => self.pause_ends,
            false => Time::NEVER,
        }
    }

    pub fn next_in_line(&mut self) -> Option<PartitionId> {
        self.line.pop_front()
    }

    pub fn charge(&mut self, batch: JournalBatchId, appended_at: Time) {
        self.unsynced = Some(UnsyncedBatch { batch, appended_at });
    }

    pub fn release(&mut self, synced: JournalBatchId, now: impl FnOnce() -> Time) {
        if let Some(done) = self.unsynced.take_if(|it| it.batch <= synced) {
            let now = now();
            self.pause_ends = now + (now - done.appended_at).min(MAX_PAUSE);
        }
    }
}
