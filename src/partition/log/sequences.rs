//! The sequence numbers that each idempotent producer has recently stored, by which a resend is
//! recognised.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Range;

use crate::model::codec::{Codec, Decoded, Malformed, Reader, codec_struct};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::Offset;
use crate::model::message::{EpochSequence, ProducerEpoch, Sequence};
use crate::model::time::Time;

/// How many runs of consecutive numbers are remembered for each producer.
const RUNS: usize = 256;
/// A producer whose messages carry their own numbers is forgotten once it has stored nothing for a
/// day.
const IDLE_PRODUCER_MS: u64 = 24 * 3_600_000;
/// The minimum time between two scans for idle producers.
const CLEANUP_INTERVAL_MS: u64 = 60_000;
const SEQUENCES: u64 = 1 << 31;
const EPOCH_SHIFT: u32 = 47;

#[derive(Default)]
pub struct Sequences {
    producers: BTreeMap<u64, ProducerHistory>,
    runs: usize,
    forget_at: Option<Time>,
}

struct ProducerHistory {
    keep_until: Time,
    /// In rising order, and never empty.
    runs: Vec<SequenceRange>,
}

/// Consecutive numbers that were given consecutive offsets.
#[derive(Clone, Copy)]
struct SequenceRange {
    first: u64,
    last: u64,
    offset: Offset,
}

impl Sequences {
    pub const EMPTY: Self = Self {
        producers: BTreeMap::new(),
        runs: 0,
        forget_at: None,
    };

    pub fn memory_bytes(&self) -> usize {
        self.producers.len() * 128 + self.runs * 2 * size_of::<SequenceRange>()
    }

    /// `Some` if the number is not new, with its message's offset if that is still known.
    pub fn duplicate_of(&self, Sequence { producer, number }: Sequence) -> Option<Option<Offset>> {
        let runs = &self.producers.get(&producer)?.runs;
        let run = runs.get(runs.partition_point(|run| run.last < number))?;
        Some(
            number
                .checked_sub(run.first)
                .map(|within| run.offset + within),
        )
    }

    /// The number that a batch of `count` starts with, if it is the producer's next or one that it
    /// has sent before.
    ///
    /// A number has the epoch in its high bits, and below them a sequence that does not wrap. A
    /// producer that is not known may start anywhere, since it may have been forgotten.
    pub fn number_for(
        &self,
        EpochSequence {
            producer,
            epoch,
            sequence,
            ..
        }: EpochSequence,
        count: u64,
    ) -> Result<Sequence> {
        let epoch = u64::from(epoch);
        let sequence = u64::from(sequence);
        let from = |number| Ok(Sequence { producer, number });
        let Some(last) = self
            .producers
            .get(&producer)
            .and_then(|known| known.runs.last())
        else {
            return from(epoch << EPOCH_SHIFT | sequence);
        };
        let next = last.last.saturating_add(1);
        let behind = next.wrapping_sub(sequence) % SEQUENCES;
        let is_repeat =
            (count..SEQUENCES / 2).contains(&behind) && behind <= next % (1 << EPOCH_SHIFT);
        match epoch.cmp(&(last.last >> EPOCH_SHIFT)) {
            Ordering::Less => Err(Error::new(
                ErrorKind::Stale,
                "the producer's epoch is outdated: a later epoch has already been used",
            )),
            Ordering::Greater if sequence == 0 => from(epoch << EPOCH_SHIFT),
            Ordering::Equal if behind == 0 || is_repeat => from(next - behind),
            _ => Err(Error::new(
                ErrorKind::Conflict,
                format!("sequence {sequence} is not the producer's next sequence number"),
            )),
        }
    }

    /// The next number of a producer that does not number its batches.
    pub fn next_of(&self, producer: ProducerEpoch) -> Sequence {
        let last = self
            .producers
            .get(&producer.id)
            .and_then(|it| it.runs.last());
        let next = last.map_or(0, |run| run.last.saturating_add(1));
        Sequence {
            producer: producer.id,
            number: next.max(u64::from(producer.epoch) << EPOCH_SHIFT),
        }
    }

    /// For a message that carries its own number.
    pub fn remember_one(&mut self, sequence: Sequence, offset: Offset, now: Time) {
        self.remember(
            sequence,
            offset..offset.next(),
            now,
            now.plus_ms(IDLE_PRODUCER_MS),
        );
    }

    /// Notes that the numbers from `first` on were given `offsets`.
    pub fn remember(
        &mut self,
        first: Sequence,
        offsets: Range<Offset>,
        now: Time,
        keep_until: Time,
    ) {
        self.forget_at = Some(
            self.next_deadline()
                .min(keep_until.plus_ms(CLEANUP_INTERVAL_MS)),
        );
        let known = self
            .producers
            .entry(first.producer)
            .or_insert(ProducerHistory {
                keep_until,
                runs: Vec::new(),
            });
        self.runs -= known.runs.len();
        // Forgetting leaves no record, so recovery must come to the same state without it.
        if known.keep_until <= now {
            known.runs.clear();
        }
        known.keep_until = keep_until.max(known.keep_until);
        let new = SequenceRange {
            first: first.number,
            last: first.plus(offsets.end - offsets.start - 1).number,
            offset: offsets.start,
        };
        match known.runs.last_mut() {
            Some(run)
                if run.last.checked_add(1) == Some(new.first)
                    && run.offset + (new.first - run.first) == new.offset =>
            {
                run.last = new.last;
            }
            _ => known.runs.push(new),
        }
        if known.runs.len() == 2 * RUNS {
            known.runs.drain(..RUNS);
        }
        self.runs += known.runs.len();
    }

    pub fn next_deadline(&self) -> Time {
        self.forget_at.unwrap_or(Time::NEVER)
    }

    pub fn forget_idle(&mut self, now: Time) {
        if now >= self.next_deadline() {
            self.producers.retain(|_, known| now < known.keep_until);
            *self = Self::of(std::mem::take(&mut self.producers));
        }
    }

    fn of(producers: BTreeMap<u64, ProducerHistory>) -> Self {
        let forget_at = producers
            .values()
            .map(|known| known.keep_until.plus_ms(CLEANUP_INTERVAL_MS))
            .min();
        Self {
            runs: producers.values().map(|known| known.runs.len()).sum(),
            forget_at,
            producers,
        }
    }
}

codec_struct!(ProducerHistory { keep_until, runs });
codec_struct!(SequenceRange {
    first,
    last,
    offset
});

impl Codec for Sequences {
    fn put(&self, out: &mut Vec<u8>) {
        self.producers.put(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        let producers: BTreeMap<u64, ProducerHistory> = input.get()?;
        let mut runs = producers.values().flat_map(|known| &known.runs);
        if runs.any(|run| {
            run.last
                .checked_sub(run.first)
                .is_none_or(|span| span > Offset::LIMIT.0)
        }) {
            return Err(Malformed("a run of sequence numbers is out of range"));
        }
        Ok(Self::of(producers))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_producers_are_forgotten_without_a_new_publish() {
        let mut known = Sequences::default();
        let sequence = |producer| Sequence {
            producer,
            number: 5,
        };
        known.remember_one(sequence(1), Offset(0), Time::ZERO);
        known.remember_one(sequence(2), Offset(1), Time::from_ms(IDLE_PRODUCER_MS / 2));
        known.forget_idle(known.next_deadline());
        assert_eq!(
            [1, 2].map(|producer| known.duplicate_of(sequence(producer))),
            [None, Some(Some(Offset(1)))]
        );
        known.forget_idle(known.next_deadline());
        assert_eq!(
            (known.memory_bytes(), known.next_deadline()),
            (0, Time::NEVER)
        );
    }

    #[test]
    fn sequences_continue_across_a_wrap_and_refuse_gaps_overlaps_and_old_epochs() {
        let mut known = Sequences::default();
        let top = i32::MAX as u32;
        let turn = |epoch, sequence| EpochSequence {
            is_transactional: false,
            producer: 7,
            epoch,
            sequence,
        };
        let first = known.number_for(turn(1, top - 1), 5).unwrap();
        known.remember(first, Offset(10)..Offset(15), Time::ZERO, Time::NEVER);
        let place = |turn, count| {
            known
                .number_for(turn, count)
                .map(|it| known.duplicate_of(it))
                .map_err(|it| it.kind())
        };
        assert_eq!(place(turn(1, 3), 1), Ok(None));
        assert_eq!(place(turn(1, top - 1), 5), Ok(Some(Some(Offset(10)))));
        assert_eq!(place(turn(2, 0), 1), Ok(None));
        assert_eq!(place(turn(0, 3), 1), Err(ErrorKind::Stale));
        for (turn, count) in [(turn(1, 4), 1), (turn(1, 2), 2), (turn(2, 3), 1)] {
            assert_eq!(place(turn, count), Err(ErrorKind::Conflict));
        }
    }
}
