//! Publishing: giving offsets to new messages, and telling repeats from them.

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;

use super::block::Block;
use super::sequences::Sequences;
use crate::model::error::Result;
use crate::model::ids::Offset;
use crate::model::message::{EpochSequence, Numbering, Sequence};
use crate::model::outcome::Appended;
use crate::model::packed::{Attributes, HAS_ATTRIBUTES, KEYED, Packed};
use crate::model::time::Time;
use crate::partition::Partition;
use crate::partition::record::Record;

/// How many offsets are reserved at a time for messages that can be seen before they are synced.
const RESERVATION: u64 = 1 << 20;

impl Partition {
    /// Stores a batch of packed messages. They stay hidden until [`Self::commit`].
    ///
    /// `numbered` is the first one's number, if their producer numbered them in a row. That makes a
    /// resend harmless at no cost for each message.
    pub fn append(&mut self, packed: Bytes, numbered: Option<Sequence>, now: Time) -> Appended {
        let batch =
            Block::new(self.end, self.stamp(now), packed).expect("producers pack sound messages");
        let (first, repeats) = (self.end, self.look_over(&batch, numbered));
        if repeats.is_empty() {
            self.log(
                Record::Append {
                    block: Rc::new(batch),
                    moved: None,
                    numbered,
                },
                now,
            );
        } else {
            // A record for each run between repeats, so that numbers and offsets stay in step.
            for run in batch.runs_between(&repeats) {
                let (numbered, mut block) = (
                    numbered.map(|number| number.plus(run.start - first)),
                    batch.excerpt(run),
                );
                block.first = self.end;
                self.log(
                    Record::Append {
                        block: Rc::new(block),
                        moved: None,
                        numbered,
                    },
                    now,
                );
            }
        }
        Appended {
            partition: self.id,
            first,
            repeats,
        }
    }

    /// The number that a batch starts with, if its producer numbers them. It fails if that is out
    /// of turn.
    pub fn number_for(&self, numbering: Numbering, packed: &[u8]) -> Result<Option<Sequence>> {
        match numbering {
            Numbering::Open | Numbering::Whole => Ok(None),
            Numbering::From(first) => Ok(Some(first)),
            Numbering::EpochSequence(turn) => self
                .number_turn(turn, Packed::split(packed).count() as u64)
                .map(Some),
        }
    }

    pub fn number_turn(&self, turn: EpochSequence, count: u64) -> Result<Sequence> {
        self.extras
            .as_ref()
            .map_or(&Sequences::default(), |extras| &extras.sequences)
            .number_for(turn, count)
    }

    /// Counts the keys of a batch that is about to be stored, and finds its repeats.
    pub(in crate::partition) fn look_over(
        &mut self,
        batch: &Block,
        numbered: Option<Sequence>,
    ) -> Vec<(u32, Option<Offset>)> {
        if batch.has_any(KEYED) {
            let hot_keys = &mut self.extras.get_or_insert_default().hot_keys;
            hot_keys.observe(
                batch.iter().filter_map(|(_, message)| message.key()),
                batch.stored_at,
            );
        }
        let may_repeat = batch.has_any(HAS_ATTRIBUTES)
            || numbered.is_some_and(|first| self.sent_before(first).is_some());
        if may_repeat {
            self.repeats_in(batch, numbered)
        } else {
            Vec::new()
        }
    }

    fn repeats_in(&self, batch: &Block, numbered: Option<Sequence>) -> Vec<(u32, Option<Offset>)> {
        // What the batch itself has brought so far, since none of it is applied yet.
        let (mut keys, mut sequences) = (BTreeMap::new(), Sequences::default());
        let (mut repeats, mut next) = (Vec::new(), batch.first);
        for (place, (_, message)) in (0..).zip(batch.iter()) {
            let Attributes {
                dedupe_key,
                sequence,
                ..
            } = message.attributes().unwrap_or_default();
            let by_place = numbered.and_then(|first| self.sent_before(first.plus(place.into())));
            let by_sequence =
                sequence.and_then(|it| self.sent_before(it).or_else(|| sequences.repeat_of(it)));
            let by_key = dedupe_key.and_then(|key| {
                keys.get(key)
                    .copied()
                    .or(self.first_with(key, batch.stored_at))
            });
            let known = by_place.flatten().or(by_sequence.flatten()).or(by_key);
            if known.is_some() || by_place.is_some() || by_sequence.is_some() {
                repeats.push((place, known));
                continue;
            }
            keys.extend(
                dedupe_key
                    .filter(|_| self.config.dedupe_window_ms > 0)
                    .map(|key| (key, next)),
            );
            sequence.inspect(|sequence| sequences.remember_one(*sequence, next, batch.stored_at));
            next = next.next();
        }
        repeats
    }

    /// `Some` if the number is not new, with its message's offset if that is still known.
    fn sent_before(&self, sequence: Sequence) -> Option<Option<Offset>> {
        self.extras.as_ref()?.sequences.repeat_of(sequence)
    }

    /// The offset of the message that used this dedupe key within the window.
    fn first_with(&self, dedupe_key: &[u8], now: Time) -> Option<Offset> {
        let (offset, stored_at) = self.extras.as_ref()?.dedupe.find(dedupe_key)?;
        (now < self
            .aging
            .backdate(stored_at)
            .plus_ms(self.config.dedupe_window_ms))
        .then_some(offset)
    }

    /// What the publish of a message so identified would return, if it is a repeat. This needs no
    /// room in the topic.
    pub fn repeat_of(
        &self,
        dedupe_key: Option<&[u8]>,
        sequences: &[Sequence],
        now: Time,
    ) -> Option<Appended> {
        let by_sequence = sequences
            .iter()
            .find_map(|sequence| self.sent_before(*sequence)?);
        Some(Appended::repeat(
            self.id,
            by_sequence.or_else(|| self.first_with(dedupe_key?, now))?,
        ))
    }

    pub fn has_uncommitted(&self) -> bool {
        self.committed < self.end
    }

    /// Keeps a reservation ahead of the end. Returns a new one, below which offsets are safe to
    /// show once it is synced.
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

    /// Ends recovery: skips the offsets that a reader may have seen and a crash erased, and shows
    /// what survived. Leases that were tied to the last start end.
    pub fn resume(&mut self) {
        self.end = self.end.max(self.reserved);
        self.committed = self.end;
        self.groups
            .iter_mut()
            .for_each(|group| group.ack_state.expire_session_leases());
        self.reset_delay_index();
    }
}
