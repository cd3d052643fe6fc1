//! Publishing: giving offsets to new messages, and telling repeats from them.

use std::rc::Rc;

use bytes::Bytes;

use super::Partition;
use super::block::Block;
use super::record::Record;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::{Offset, PartitionId};
use crate::model::packed::{Attributes, HAS_ATTRIBUTES, KEYED};
use crate::model::stored::Published;
use crate::model::time::Time;

/// How many offsets are reserved at a time for messages that can be seen before they are synced.
const RESERVATION: u64 = 1 << 20;

/// What became of a batch.
#[derive(Debug)]
pub struct Appended {
    partition: PartitionId,
    first: Offset,
    /// The batch's repeats by their place in it, each with the first message's offset if that is still known.
    repeats: Vec<(u32, Option<Offset>)>,
}

impl Appended {
    /// A batch of one message, which repeated the one at `first`.
    fn repeat(partition: PartitionId, first: Offset) -> Self {
        Self { partition, first, repeats: vec![(0, Some(first))] }
    }

    /// The outcome for the message at `place` in the batch.
    #[inline]
    pub fn published(&self, place: u32) -> Result<Published> {
        match self.repeats.binary_search_by_key(&place, |(place, _)| *place) {
            Err(earlier) => Ok(Published::new(self.partition, self.first + (u64::from(place) - earlier as u64), false)),
            Ok(at) => self.repeats[at].1.map(|first| Published::new(self.partition, first, true)).ok_or_else(|| {
                let advice = "the sequence number is below this producer's latest, and is not one of its recent ones; \
                              the message was not stored";
                Error::new(ErrorKind::Conflict, advice)
            }),
        }
    }
}

impl Partition {
    /// Stores a batch of packed messages. They stay hidden until [`Self::commit`].
    pub fn append(&mut self, packed: Bytes, now: Time) -> Appended {
        let batch = Block::new(self.end, now, packed).expect("producers pack sound messages");
        let mut appended = Appended { partition: self.id, first: self.end, repeats: Vec::new() };
        if batch.has_any(KEYED) {
            let hot_keys = &mut self.extras.get_or_insert_default().hot_keys;
            hot_keys.observe(batch.iter().filter_map(|(_, message)| message.key()), now);
        }
        let kept = if batch.has_any(HAS_ATTRIBUTES) { self.without_repeats(batch, &mut appended) } else { Some(batch) };
        if let Some(block) = kept {
            self.log(Record::Append { block: Rc::new(block), moved: None }, now);
        }
        appended
    }

    fn without_repeats(&self, batch: Block, appended: &mut Appended) -> Option<Block> {
        // What the batch itself has brought so far, since none of it is applied yet.
        let mut keys = std::collections::BTreeMap::new();
        let mut numbered = super::sequences::Sequences::default();
        let mut next = batch.first;
        for (place, (_, message)) in (0..).zip(batch.iter()) {
            let Attributes { dedupe_key, sequence, .. } = message.attributes().unwrap_or_default();
            let by_sequence = sequence.and_then(|sequence| {
                let stored = self.extras.as_ref().and_then(|extras| extras.sequences.repeat_of(sequence));
                stored.or_else(|| numbered.repeat_of(sequence))
            });
            let by_key = dedupe_key.and_then(|key| keys.get(key).copied().or(self.first_with(key, batch.stored_at)));
            if let Some(first) = by_sequence.flatten().or(by_key).map(Some).or(by_sequence) {
                appended.repeats.push((place, first));
                continue;
            }
            keys.extend(dedupe_key.filter(|_| self.config.dedupe_window_ms > 0).map(|key| (key, next)));
            sequence.inspect(|sequence| numbered.remember(*sequence, next, batch.stored_at));
            next = next.next();
        }
        if appended.repeats.is_empty() {
            return Some(batch);
        }
        let is_new = |place: &u32| appended.repeats.binary_search_by_key(place, |(place, _)| *place).is_err();
        let kept =
            (0..batch.len() as u32).filter(is_new).map(|place| batch.packed(batch.first + place.into()).as_bytes());
        Block::new(batch.first, batch.stored_at, kept.collect::<Vec<_>>().concat().into()).ok()
    }

    /// The offset of the message that used this dedupe key within the window.
    fn first_with(&self, dedupe_key: &[u8], now: Time) -> Option<Offset> {
        let (offset, stored_at) = self.extras.as_ref()?.dedupe.find(dedupe_key)?;
        (now < stored_at.plus_ms(self.config.dedupe_window_ms)).then_some(offset)
    }

    /// What a publish of `message` would return, if it is a repeat. This needs no room in the topic.
    pub fn repeat_of(&self, message: &Attributes<'_>, now: Time) -> Option<Appended> {
        let by_sequence = message.sequence.and_then(|sequence| self.extras.as_ref()?.sequences.repeat_of(sequence)?);
        let first = by_sequence.or_else(|| self.first_with(message.dedupe_key?, now))?;
        Some(Appended::repeat(self.id, first))
    }

    pub fn has_uncommitted(&self) -> bool {
        self.committed < self.end
    }

    /// Keeps a reservation ahead of the end. Returns a new one, below which offsets are safe to show once it is synced.
    pub fn reserve_offsets(&mut self, now: Time) -> Option<Offset> {
        let until = (self.end + RESERVATION / 2 > self.reserved).then(|| self.end + RESERVATION)?;
        self.log(Record::Reserve { until }, now);
        Some(until)
    }

    /// Gives up the reservation at a clean stop, so that the next start leaves no gap.
    pub fn close(&mut self, now: Time) {
        if self.reserved > self.end {
            self.log(Record::Reserve { until: self.end }, now);
        }
    }

    /// Ends recovery: skips the offsets that a reader may have seen and a crash erased, and shows what survived.
    pub fn resume(&mut self) {
        self.end = self.end.max(self.reserved);
        self.committed = self.end;
    }
}
