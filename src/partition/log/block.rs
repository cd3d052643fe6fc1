//! A run of messages with consecutive offsets, stored at one time in one allocation.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;

use crate::model::codec::{Codec, Decoded, Malformed, Reader, put_bytes};
use crate::model::gather::{Gather, LARGE_BYTES};
use crate::model::ids::{GroupId, Offset, PartitionId};
use crate::model::packed::{FRAMING_BYTES, Packed};
use crate::model::stored::StoredMessage;
use crate::model::time::{ClockReading, Time, WallOffset, WallTime};
use crate::records::CompressedRecords;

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
    /// Whether any message has a dedupe key or a sequence number of its own.
    may_have_repeats: bool,
    /// The same messages as their producer compressed them. That form is stored in their place.
    compressed: Option<Arc<CompressedRecords>>,
}

impl Block {
    /// Indexes one or more packed messages.
    pub fn new(first: Offset, stored: ClockReading, bytes: Bytes) -> Decoded<Self> {
        let mut input = Reader(&bytes);
        let mut ends = SmallVec::new();
        let mut flags = 0;
        let mut may_have_repeats = false;
        loop {
            let message = Packed::parse_with(&mut input, |attributes| {
                may_have_repeats |=
                    attributes.dedupe_key.is_some() || attributes.sequence.is_some();
            })?;
            flags |= message.flags();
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
            may_have_repeats,
            compressed: None,
        })
    }

    /// `compressed` must expand to its messages.
    pub fn with_compressed(self, compressed: Option<Arc<CompressedRecords>>) -> Self {
        debug_assert!(
            compressed
                .as_ref()
                .is_none_or(|it| it.expand().as_ref() == Ok(&self.bytes))
        );
        Self { compressed, ..self }
    }

    pub fn compressed(&self) -> Option<&Arc<CompressedRecords>> {
        self.compressed.as_ref()
    }

    /// Whether it takes less room on disk whole than `count` of its messages would by themselves.
    pub fn is_smaller_than_part(&self, count: u64) -> bool {
        let part_bytes = self.bytes.len() as u64 * count / self.len();
        (self.compressed.as_ref()).is_some_and(|it| it.bytes.len() as u64 <= part_bytes)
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

    pub fn may_have_repeats(&self) -> bool {
        self.may_have_repeats
    }

    /// The sum of the messages' sizes.
    pub fn size(&self) -> u64 {
        (self.bytes.len() - self.ends.len() * FRAMING_BYTES) as u64
    }

    pub fn memory_bytes(&self) -> usize {
        let compressed = self.compressed.as_ref();
        let compressed_bytes = compressed.map_or(0, |it| it.bytes.len() + OVERHEAD_BYTES);
        self.bytes.len() + self.ends.len() * size_of::<u32>() + OVERHEAD_BYTES + compressed_bytes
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

    /// Like [`Self::copy_range`], but it makes no new block if `run` is the whole of this one.
    pub fn part(self: &Rc<Self>, run: Range<Offset>) -> Rc<Self> {
        if run == self.range() {
            self.clone()
        } else {
            Rc::new(self.copy_range(run))
        }
    }

    /// A block of the messages in `run` alone. If they have neighbours it is a copy, so that it
    /// does not keep those in memory.
    pub fn copy_range(&self, run: Range<Offset>) -> Self {
        let is_whole = run == self.range();
        let bytes = match is_whole {
            true => self.bytes.clone(),
            false => Bytes::copy_from_slice(&self.bytes[self.span(run.clone())]),
        };
        let copy = Self::new(run.start, self.stored(), bytes);
        Self {
            compressed: self.compressed.clone().filter(|_| is_whole),
            ..copy.expect("a run of sound messages is sound")
        }
    }
}

/// A block is never empty, so empty bytes can mark that a wall offset follows. Without the mark,
/// the offset is zero. A second mark says that the messages are compressed.
impl Block {
    /// Writes all but the packed messages. Returns those, unless they were written compressed.
    fn put_head(&self, out: &mut Vec<u8>) -> &[u8] {
        (self.first, self.stored_at).put(out);
        if self.wall_offset != WallOffset::default() || self.compressed.is_some() {
            put_bytes(&[], out);
            self.wall_offset.put(out);
        }
        if let Some(compressed) = &self.compressed {
            put_bytes(&[], out);
            CompressedRecords::put(compressed, out);
            return &[];
        }
        (self.bytes.len() as u64).put(out);
        &self.bytes
    }

    /// Reads a block from `input`, which lies within `buffer`. A large block that is nearly all of
    /// the buffer keeps it, and is not copied.
    pub fn get_within(input: &mut Reader<'_>, buffer: &Bytes) -> Decoded<Self> {
        Self::get_with(input, |bytes| {
            match bytes.len() >= LARGE_BYTES.max(buffer.len() / 32 * 31) {
                true => buffer.slice_ref(bytes),
                false => Bytes::copy_from_slice(bytes),
            }
        })
    }

    fn get_with(input: &mut Reader<'_>, keep: impl FnOnce(&[u8]) -> Bytes) -> Decoded<Self> {
        let first = input.get()?;
        let time = input.get()?;
        let (wall_offset, bytes) = match input.bytes()? {
            [] => (input.get()?, input.bytes()?),
            bytes => (WallOffset::default(), bytes),
        };
        let stored = ClockReading { time, wall_offset };
        if !bytes.is_empty() {
            return Self::new(first, stored, keep(bytes));
        }
        let compressed: CompressedRecords = input.get()?;
        let block = Self::new(first, stored, compressed.expand()?)?;
        let compressed = Some(Arc::new(compressed));
        Ok(Self {
            compressed,
            ..block
        })
    }
}

impl Codec for Block {
    fn put(&self, out: &mut Vec<u8>) {
        let messages = self.put_head(out);
        out.extend_from_slice(messages);
    }

    fn gather(&self, out: &mut Gather) {
        if !self.put_head(out.own()).is_empty() {
            out.add(&self.bytes, &self.bytes);
        }
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        Self::get_with(input, Bytes::copy_from_slice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::message::Message;
    use crate::model::packed::Packing;
    use crate::partition::record::Record;

    #[test]
    fn large_block_is_neither_copied_into_a_record_nor_out_of_its_own_frame() {
        let message = Message::new(vec![7; LARGE_BYTES]);
        let mut packed = Vec::new();
        let packing = Packing::of(&message, WallTime::default).unwrap();
        packing.write_to(&mut packed);
        let stored = ClockReading {
            time: Time::ZERO,
            wall_offset: WallOffset::default(),
        };
        let block = Block::new(Offset::ZERO, stored, packed.into()).unwrap();

        let is_kept_from_frame_of = |blocks| {
            let mut frame = Vec::new();
            (0..blocks).for_each(|_| block.put(&mut frame));
            let frame = Bytes::from(frame);
            let loaded = Block::get_within(&mut Reader(&frame), &frame).unwrap();
            assert!(loaded == block);
            frame.as_ptr_range().contains(&loaded.bytes.as_ptr())
        };
        assert_eq!([1, 2].map(is_kept_from_frame_of), [true, false]);

        let record = Record::publish(block, None);
        let mut copied = Vec::new();
        let mut gathered = Gather::default();
        record.put(&mut copied);
        record.gather(&mut gathered);
        assert!(gathered.own().len() < 100 && gathered.to_vec() == copied);
    }
}
