//! Numbers a partition's records, and holds them until the shard takes them for the journal.
//!
//! Invariants: the index rises by one with each record that goes to the journal, so recovery can
//! tell when one is missing. `logged_at` never goes back.

use super::record::{Entry, Record};
use super::settings::PartitionSettings;
use crate::model::codec::{Codec, Decoded, Reader, cap_counts};
use crate::model::time::Time;

#[derive(Default)]
pub struct Recorder {
    /// The index of the last record applied.
    index: u64,
    /// The time of the last record applied.
    logged_at: Time,
    unwritten: Vec<Entry>,
}

impl Recorder {
    pub fn index(&self) -> u64 {
        self.index
    }

    pub fn logged_at(&self) -> Time {
        self.logged_at
    }

    /// Queues a record that has just been applied. A topic that lives in memory writes only what
    /// its next start must know.
    #[inline]
    pub fn push(&mut self, record: Record, settings: &PartitionSettings, now: Time) {
        self.advance_time(now);
        let is_always_written = matches!(
            record,
            Record::Reserve { .. } | Record::SetWallOffset { .. }
        );
        if settings.config().is_durable() || is_always_written {
            self.index += 1;
            self.unwritten.push(Entry {
                partition: settings.id(),
                index: self.index,
                epoch: settings.boot().epoch,
                at: now,
                record,
            });
        }
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Entry> {
        self.unwritten.drain(..)
    }

    /// Counts a record that was read back from a journal.
    pub fn advance_index(&mut self, index: u64) {
        debug_assert!(index > self.index, "a record is applied twice");
        self.index = index;
    }

    #[inline]
    pub fn advance_time(&mut self, at: Time) {
        self.logged_at = self.logged_at.max(at);
    }

    pub fn shrink(&mut self) {
        self.unwritten.shrink_to_fit();
    }

    pub fn save(&self, out: &mut Vec<u8>) {
        self.index.put(out);
        self.logged_at.put(out);
    }

    pub fn restore(&mut self, input: &mut Reader<'_>) -> Decoded<()> {
        self.index = input.get()?;
        self.logged_at = input.get()?;
        cap_counts([&mut self.index]);
        Ok(())
    }
}
