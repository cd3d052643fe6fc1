//! A run of messages with consecutive offsets, stored at one time in one allocation.

use std::ops::Range;

use bytes::Bytes;
use smallvec::SmallVec;

use crate::model::codec::{Codec, Decoded, Malformed, Reader, put_bytes};
use crate::model::ids::{GroupId, Offset, PartitionId};
use crate::model::packed::{FRAMING_BYTES, Packed};
use crate::model::stored::StoredMessage;
use crate::model::time::{ClockReading, Time, WallOffset, WallTime};

/// What a resident block costs beyond its messages: its own fields, its slot in the tail and
/// allocator headers.
const OVERHEAD_BYTES: usize = 224;

#[derive(Debug, PartialEq, Eq)]
pub struct Block {
    pub first: Offset,
    pub stored_at: Time,
    wall_offset: WallOffset,
    bytes: Bytes,
    /// Where each message ends in `bytes`. Never empty.
    ends: SmallVec<[u32; 4]>,
    /// The union of the messages' flags, so that a block of plain messages need not be scanned.
    flags: u8,
}

impl Block {
    /// Indexes one or more packed messages.
    pub fn new(first: Offset, stored: ClockReading, bytes: Bytes) -> Decoded<Self> {
        let mut input = Reader(&bytes);
        let mut ends = SmallVec::new();
        let mut flags = 0;
        loop {
            flags |= Packed::parse(&mut input)?.flags();
            ends.push((bytes.len() - input.0.len()) as u32);
            if input.is_empty() {
                break;
            }
        }
        if first + ends.len() as u64 > Offset::LIMIT {
            return Err(Malformed("an offset is too large"));
        }
        Ok(Self {
            first,
            stored_at: stored.time,
            wall_offset: stored.wall_offset,
            bytes,
            ends,
            flags,
        })
    }

    pub fn stored(&self) -> ClockReading {
        ClockReading {
            time: self.stored_at,
            wall_offset: self.wall_offset,
        }
    }

    /// What the wall clock said when it was stored.
    #[inline]
    pub fn wall_time(&self) -> WallTime {
        self.stored_at + self.wall_offset
    }

    pub fn len(&self) -> u64 {
        self.ends.len() as u64
    }

    pub fn range(&self) -> Range<Offset> {
        self.first..self.first + self.len()
    }

    pub fn has_any(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// The sum of the messages' sizes.
    pub fn size(&self) -> u64 {
        (self.bytes.len() - self.ends.len() * FRAMING_BYTES) as u64
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.len() + self.ends.len() * size_of::<u32>() + OVERHEAD_BYTES
    }

    /// Where the messages of `run`, which is not empty, are in `bytes`.
    #[inline]
    fn span(&self, run: Range<Offset>) -> Range<usize> {
        let start = ((run.start - self.first) as usize)
            .checked_sub(1)
            .map_or(0, |before| self.ends[before]);
        start as usize..self.ends[(run.end - self.first) as usize - 1] as usize
    }

    #[inline]
    pub fn packed(&self, offset: Offset) -> Packed<'_> {
        Packed::trusted(&self.bytes[self.span(offset..offset.next())])
    }

    /// The only group that gets a message, if it is a dead letter that was sent back.
    pub fn audience_of(&self, offset: Offset) -> Option<GroupId> {
        self.packed(offset).attributes()?.audience
    }

    pub fn iter(&self) -> impl Iterator<Item = (Offset, Packed<'_>)> {
        (0..self.len()).map(|index| (self.first + index, self.packed(self.first + index)))
    }

    #[inline]
    pub fn message(&self, partition: PartitionId, offset: Offset) -> StoredMessage {
        let bytes = self.bytes.slice(self.span(offset..offset.next()));
        StoredMessage {
            bytes,
            partition,
            offset,
            stored_at: self.stored_at,
            wall_time: self.wall_time(),
        }
    }

    pub fn bytes_of(&self, run: Range<Offset>) -> Bytes {
        self.bytes.slice(self.span(run))
    }

    /// The same messages at other offsets, unless those are too large.
    pub fn moved_to(&self, first: Offset, stored: ClockReading) -> Option<Self> {
        Self::new(first, stored, self.bytes.clone()).ok()
    }

    /// The ranges that remain when the messages at the indexes in `repeats` are taken out.
    pub fn ranges_between(
        &self,
        repeats: &[(u32, Option<Offset>)],
    ) -> impl Iterator<Item = Range<Offset>> {
        let ends = repeats
            .iter()
            .map(|(place, _)| u64::from(*place).min(self.len()))
            .chain([self.len()]);
        let runs = ends.scan(0, |start, end| {
            Some(self.first + std::mem::replace(start, (end + 1).max(*start))..self.first + end)
        });
        runs.filter(|run| !run.is_empty())
    }

    /// Splits a range into chunks that are one message, or no longer than `max_bytes`.
    pub fn chunks_of(
        &self,
        mut run: Range<Offset>,
        max_bytes: usize,
    ) -> impl Iterator<Item = Range<Offset>> {
        std::iter::from_fn(move || {
            let mut end = Some(run.start.next()).filter(|_| !run.is_empty())?;
            while end < run.end && self.span(run.start..end.next()).len() <= max_bytes {
                end = end.next();
            }
            Some(std::mem::replace(&mut run.start, end)..end)
        })
    }

    /// A block of the messages in `run` alone. It is a copy, so that it does not keep their
    /// neighbours in memory.
    pub fn copy_range(&self, run: Range<Offset>) -> Self {
        let bytes = Bytes::copy_from_slice(&self.bytes[self.span(run.clone())]);
        Self::new(run.start, self.stored(), bytes).expect("a run of sound messages is sound")
    }
}

/// A block is never empty, so empty bytes can mark that a wall offset follows. Without the mark,
/// the offset is zero.
impl Codec for Block {
    fn put(&self, out: &mut Vec<u8>) {
        (self.first, self.stored_at).put(out);
        if self.wall_offset != WallOffset::default() {
            put_bytes(&[], out);
            self.wall_offset.put(out);
        }
        put_bytes(&self.bytes, out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        let first = input.get()?;
        let time = input.get()?;
        let (wall_offset, bytes) = match input.bytes()? {
            [] => (input.get()?, input.bytes()?),
            bytes => (WallOffset::default(), bytes),
        };
        Self::new(
            first,
            ClockReading { time, wall_offset },
            Bytes::copy_from_slice(bytes),
        )
    }
}
