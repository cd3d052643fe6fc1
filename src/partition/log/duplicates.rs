//! Recognises a message that was published before, by its dedupe key or by its producer's sequence
//! number.
//!
//! Invariant: it remembers only what an applied record stored. Forgetting needs no record, because
//! a key or a producer that is past its time is ignored whether or not it is still here.

use std::collections::BTreeMap;

use super::block::Block;
use super::dedupe::{Dedupe, DedupeChunk};
use super::sequences::Sequences;
use crate::model::error::Result;
use crate::model::ids::Offset;
use crate::model::limits::RESEND_WINDOW_MS;
use crate::model::message::{EpochSequence, Sequence};
use crate::model::time::Time;
use crate::partition::settings::PartitionSettings;
use crate::partition::{Stall, Turn};

/// The indexes in a batch of the messages that were published before, each with the offset that it
/// got then, if that is still known.
pub type Repeats = Vec<(u32, Option<Offset>)>;

#[derive(Default)]
pub struct DuplicateFilter {
    keys: Dedupe,
    sequences: Sequences,
}

impl DuplicateFilter {
    pub const EMPTY: Self = Self {
        keys: Dedupe::EMPTY,
        sequences: Sequences::EMPTY,
    };

    /// Finds the repeats in a batch that is about to be stored. `numbered` is the first message's
    /// number, if its producer numbered them all consecutively.
    #[inline]
    pub fn repeats_in(
        &self,
        batch: &Block,
        numbered: Option<Sequence>,
        settings: &PartitionSettings,
    ) -> Repeats {
        let is_resend = |first| self.sequences.duplicate_of(first).is_some();
        if batch.may_have_repeats() || numbered.is_some_and(is_resend) {
            self.check_each_message(batch, numbered, settings)
        } else {
            Vec::new()
        }
    }

    fn check_each_message(
        &self,
        batch: &Block,
        numbered: Option<Sequence>,
        settings: &PartitionSettings,
    ) -> Repeats {
        // The keys and numbers seen earlier in this batch, which are not applied yet.
        let mut new_keys = BTreeMap::new();
        let mut new_sequences = Sequences::default();
        let mut repeats = Vec::new();
        let mut next = batch.first;
        for (place, (_, message)) in (0..).zip(batch.iter()) {
            let attributes = message.attributes().unwrap_or_default();
            let by_place =
                numbered.and_then(|first| self.sequences.duplicate_of(first.plus(place.into())));
            let by_sequence = attributes.sequence.and_then(|sequence| {
                let stored = self.sequences.duplicate_of(sequence);
                stored.or_else(|| new_sequences.duplicate_of(sequence))
            });
            let by_key = attributes.active_dedupe_key().and_then(|key| {
                let in_batch = new_keys.get(key).copied();
                in_batch.or_else(|| self.first_with(key, settings, batch.stored_at))
            });
            let known = by_place.flatten().or(by_sequence.flatten()).or(by_key);
            if known.is_some() || by_place.is_some() || by_sequence.is_some() {
                repeats.push((place, known));
                continue;
            }
            if let Some(key) = attributes.active_dedupe_key()
                && settings.config().dedupe_window_ms > 0
            {
                new_keys.insert(key, next);
            }
            if let Some(sequence) = attributes.sequence {
                new_sequences.remember_one(sequence, next, batch.stored_at);
            }
            next = next.next();
        }
        repeats
    }

    /// The offset of the message that had one of `sequences`, or else `dedupe_key`.
    pub fn find(
        &self,
        dedupe_key: Option<&[u8]>,
        sequences: &[Sequence],
        settings: &PartitionSettings,
        now: Time,
    ) -> Option<Offset> {
        sequences
            .iter()
            .find_map(|sequence| self.sequences.duplicate_of(*sequence)?)
            .or_else(|| self.first_with(dedupe_key?, settings, now))
    }

    /// The offset of the message that used this dedupe key within the window.
    fn first_with(
        &self,
        dedupe_key: &[u8],
        settings: &PartitionSettings,
        now: Time,
    ) -> Option<Offset> {
        let (offset, stored_at) = self.keys.find(dedupe_key)?;
        let stored_at = settings.aging().backdate(stored_at);
        (now < stored_at.plus_ms(settings.config().dedupe_window_ms)).then_some(offset)
    }

    pub fn number_for(&self, sequence: EpochSequence, count: u64) -> Result<Sequence> {
        self.sequences.number_for(sequence, count)
    }

    /// Notes a block whose messages are numbered consecutively from `first`.
    pub fn remember_block(&mut self, block: &Block, first: Sequence, now: Time) {
        let keep_until = block.stored_at.plus_ms(RESEND_WINDOW_MS);
        self.sequences
            .remember(first, block.range(), now, keep_until);
    }

    pub fn remember_sequence(&mut self, sequence: Sequence, offset: Offset, stored_at: Time) {
        self.sequences.remember_one(sequence, offset, stored_at);
    }

    pub fn remember_key(&mut self, key: &[u8], offset: Offset, stored_at: Time) {
        self.keys.remember(key, offset, stored_at);
    }

    /// Forgets idle producers and expired keys.
    pub fn forget_old(
        &mut self,
        settings: &PartitionSettings,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        self.sequences.forget_idle(turn.now);
        self.forget_old_keys(settings, turn)
    }

    pub fn forget_old_keys(
        &mut self,
        settings: &PartitionSettings,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        self.keys
            .forget_older_than(settings.config().dedupe_window_ms, turn)
    }

    pub fn deadlines(&self, settings: &PartitionSettings) -> [Time; 2] {
        [
            self.keys.next_deadline(settings.config().dedupe_window_ms),
            self.sequences.next_deadline(),
        ]
    }

    pub fn memory_bytes(&self) -> usize {
        self.keys.memory_bytes() + self.sequences.memory_bytes()
    }

    pub fn sequences(&self) -> &Sequences {
        &self.sequences
    }

    pub fn restore_sequences(&mut self, sequences: Sequences) {
        self.sequences = sequences;
    }

    pub fn key_chunks(&self) -> Vec<DedupeChunk> {
        self.keys.chunks()
    }

    pub fn restore_key_chunk(&mut self, chunk: &DedupeChunk) {
        chunk.iter().for_each(|seen| self.keys.push(*seen));
    }
}
