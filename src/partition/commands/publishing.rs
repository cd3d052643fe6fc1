//! Appending messages, and committing them once they are durable.

use std::sync::Arc;

use bytes::Bytes;

use crate::model::error::Result;
use crate::model::ids::Offset;
use crate::model::message::{EpochSequence, Numbering, ProducerEpoch, Sequence};
use crate::model::outcome::Appended;
use crate::model::packed::{KEYED, Packed};
use crate::model::time::Time;
use crate::partition::log::duplicates::Repeats;
use crate::partition::{Block, Partition, Record};
use crate::records::CompressedRecords;

impl Partition {
    /// Stores a batch of packed messages, except for those that were published before. They stay
    /// hidden until [`Self::commit`].
    ///
    /// `numbered` is the first message's sequence number, if the producer numbered the whole batch.
    /// Then a resend is recognised with no work for each message.
    ///
    /// If the messages came `compressed`, they are stored in that form.
    pub fn append(
        &mut self,
        packed: Bytes,
        compressed: Option<Arc<CompressedRecords>>,
        numbered: Option<Sequence>,
        now: Time,
    ) -> Appended {
        let first = self.log.end();
        let batch = Block::new(first, self.settings.stamp(now), packed)
            .expect("producers pack valid messages")
            .with_compressed(compressed);
        let repeats = self.inspect_batch(&batch, numbered);
        if repeats.is_empty() {
            self.record(Record::publish(batch, numbered), now);
        } else {
            // A record for each range between repeats, so that numbers and offsets rise together.
            for range in batch.ranges_between(&repeats) {
                let numbered = numbered.map(|number| number.plus(range.start - first));
                let mut block = batch.copy_range(range);
                block.first = self.log.end();
                self.record(Record::publish(block, numbered), now);
            }
        }
        Appended {
            partition: self.id(),
            first,
            repeats,
            log_start: Some(self.log.start()),
        }
    }

    /// Counts the ordering keys of a batch that is about to be stored, and finds its repeats.
    pub(super) fn inspect_batch(&mut self, batch: &Block, numbered: Option<Sequence>) -> Repeats {
        if batch.has_any(KEYED) {
            let keys = batch.iter().filter_map(|(_, message)| message.key());
            self.extras.hot_keys.observe(keys, batch.stored_at);
        }
        let duplicates = &self.extras.duplicates;
        duplicates.repeats_in(batch, numbered, &self.settings)
    }

    /// Makes the messages below `until` visible, now that they are as durable as the topic
    /// promises.
    pub fn commit(&mut self, until: Offset) {
        self.log.commit(until);
    }

    pub fn has_uncommitted(&self) -> bool {
        self.log.durable() < self.log.end()
    }

    /// Whether any retained message has a delay, a priority or a tenant.
    pub fn has_scheduled_messages(&self) -> bool {
        !self.log.needs_index().is_empty()
    }

    /// The sequence number that a batch starts with, if its producer numbers them. Fails if the
    /// batch is out of order.
    pub fn number_for(&self, numbering: Numbering, packed: &[u8]) -> Result<Option<Sequence>> {
        match numbering {
            Numbering::Open | Numbering::Whole => Ok(None),
            Numbering::From(first) => Ok(Some(first)),
            Numbering::EpochSequence(sequence) => {
                let count = Packed::split(packed).count() as u64;
                self.number_batch(sequence, count).map(Some)
            }
            Numbering::InTransaction(producer) => {
                self.extras.open_transactions.check(producer)?;
                Ok(Some(self.extras.duplicates.sequences().next_of(producer)))
            }
        }
    }

    /// Like [`Self::number_for`], for a Kafka batch of `count` records.
    pub fn number_batch(&self, sequence: EpochSequence, count: u64) -> Result<Sequence> {
        if sequence.is_transactional {
            self.extras.open_transactions.check(ProducerEpoch {
                id: sequence.producer,
                epoch: sequence.epoch,
            })?;
        }
        self.extras.duplicates.number_for(sequence, count)
    }

    /// What a publish with this dedupe key or these sequence numbers would return, if it is a
    /// repeat. This needs no room in the topic.
    pub fn duplicate_of(
        &self,
        dedupe_key: Option<&[u8]>,
        sequences: &[Sequence],
        now: Time,
    ) -> Option<Appended> {
        let duplicates = &self.extras.duplicates;
        let offset = duplicates.find(dedupe_key, sequences, &self.settings, now)?;
        Some(Appended {
            log_start: Some(self.log.start()),
            ..Appended::repeat(self.id(), offset)
        })
    }

    /// Keeps a reservation of offsets ahead of the end. If it makes a new one, it returns the
    /// offset below which messages are safe to show once that record is synced.
    pub fn reserve_offsets(&mut self, now: Time) -> Option<Offset> {
        let until = self.log.next_reservation()?;
        self.record(Record::Reserve { until }, now);
        Some(until)
    }

    /// Cancels the reservation at a clean stop, so that the next start leaves no gap.
    pub fn close(&mut self, now: Time) {
        let until = self.log.end();
        if self.log.reserved() > until {
            self.record(Record::Reserve { until }, now);
        }
    }
}
