//! Segments: a partition's own files of messages, in offset order.
//!
//! A segment only grows, and only the length that a checkpoint records counts. Its messages are
//! never changed: a rewrite copies the retained ones into a new segment.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use super::dir::{CUT_SHORT, Dir, File, MISSING};
use super::disk::Open;
use super::frame::{FrameBuffer, FrameKind};
use super::index::SegmentIndex;
use super::log::{LogReader, LogWriter};
use super::names::FileName;
use crate::model::codec::{Codec, Decoded, Reader, codec_struct};
use crate::model::config::Retention;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::gather::LARGE_BYTES;
use crate::model::ids::{Epoch, Offset, PartitionId};
use crate::partition::{Block, OffsetSet};

/// A segment has at least this many frames when it is full, and a frame is no larger than
/// `MAX_FRAME_BYTES`.
const MIN_FRAMES: u64 = 16;
const MAX_FRAME_BYTES: u64 = 256 << 10;
const CACHED_INDEXES: usize = 256;
/// A segment is rewritten once no more than one in this many of its messages is retained.
const SPARSE_RATIO: u64 = 8;
/// The same under `Retention::Compacted`, where the rest of a segment may stay for ever.
const COMPACTED_SPARSE_RATIO: u64 = 4;
/// Compressed messages in one frame expand to no more than about this many times a frame's size.
const MAX_EXPANSION: u64 = 4;
/// This many adjacent small segments are merged.
const MERGE_THRESHOLD: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub number: u64,
    /// From its first message to one past its last. There may be gaps.
    pub range: Range<Offset>,
    pub messages: u64,
    pub length: u64,
}

codec_struct!(Segment {
    number,
    range,
    messages,
    length
});

impl Segment {
    pub fn name(&self, partition: PartitionId) -> FileName {
        FileName::Segment {
            partition,
            number: self.number,
        }
    }

    pub fn index_name(&self, partition: PartitionId) -> FileName {
        FileName::Index {
            partition,
            number: self.number,
        }
    }

    pub fn is_dead(&self, retained: &OffsetSet) -> bool {
        retained
            .next_from(self.range.start)
            .is_none_or(|offset| offset >= self.range.end)
    }

    /// Fails if its file, of which `length` is known, is missing or short.
    pub fn check_length(
        &self,
        dir: &Dir,
        partition: PartitionId,
        length: Option<u64>,
    ) -> Result<()> {
        let name = self.name(partition);
        match length {
            None => Err(dir.damaged(name, 0, MISSING)),
            Some(length) if length < self.length => Err(dir.damaged(name, length, CUT_SHORT)),
            Some(_) => Ok(()),
        }
    }
}

/// A segment that could not be read or appended to.
pub struct SegmentFault {
    /// `None` if no segment holds `offset`.
    pub number: Option<u64>,
    /// The message that was wanted, if any was.
    pub offset: Option<Offset>,
    pub error: Error,
}

impl SegmentFault {
    pub fn of(segment: &Segment, error: Error) -> Self {
        Self {
            number: Some(segment.number),
            offset: None,
            error,
        }
    }

    pub fn at(segment: &Segment, offset: Offset, error: Error) -> Self {
        Self {
            offset: Some(offset),
            ..Self::of(segment, error)
        }
    }

    /// Whether an error from a segment concerns that file alone, unlike a full disk or a failed
    /// sync.
    pub fn is_about_file(error: &Error) -> bool {
        matches!(
            error.kind(),
            ErrorKind::Damaged | ErrorKind::Io | ErrorKind::Unsupported
        )
    }
}

pub enum RewriteError {
    Read(SegmentFault),
    Write(Error),
}

/// Numbers new segments. The high half of a number is the epoch, so a start never overwrites a file
/// of an earlier one.
struct SegmentNumbers {
    epoch: Epoch,
    next_serial: Cell<u32>,
}

impl SegmentNumbers {
    fn new(epoch: Epoch) -> Self {
        Self {
            epoch,
            next_serial: Cell::new(0),
        }
    }

    fn take(&self) -> Result<u64> {
        let serial = self.next_serial.get();
        let Some(next) = serial.checked_add(1) else {
            let message = "a shard has run out of segment numbers; restart the broker";
            return Err(Error::new(ErrorKind::Failed, message));
        };
        self.next_serial.set(next);
        Ok(u64::from(self.epoch.0) << 32 | u64::from(serial))
    }
}

/// Reads and writes the segments of one shard's partitions.
pub struct Segments {
    dir: Dir,
    full_bytes: u64,
    numbers: SegmentNumbers,
    /// The most recently used is last.
    indexes: RefCell<VecDeque<(FileName, SegmentIndex)>>,
}

impl Segments {
    pub fn new(dir: Dir, epoch: Epoch, full_bytes: u64) -> Self {
        Self {
            dir,
            full_bytes,
            numbers: SegmentNumbers::new(epoch),
            indexes: RefCell::default(),
        }
    }

    fn frame_bytes(&self) -> u64 {
        (self.full_bytes / MIN_FRAMES).min(MAX_FRAME_BYTES)
    }

    fn take_index(&self, name: FileName) -> Option<SegmentIndex> {
        let mut indexes = self.indexes.borrow_mut();
        let at = indexes.iter().rposition(|(cached, _)| *cached == name)?;
        indexes.remove(at).map(|(_, index)| index)
    }

    fn keep_index(&self, name: FileName, index: SegmentIndex) {
        self.take_index(name);
        let mut indexes = self.indexes.borrow_mut();
        if indexes.len() == CACHED_INDEXES {
            indexes.pop_front();
        }
        indexes.push_back((name, index));
    }

    /// Adds `blocks` to the last of `segments` and to new ones, and syncs them. New files' names
    /// are not yet synced. After a failure, `segments` still lists every file that was made.
    pub async fn append(
        &self,
        partition: PartitionId,
        segments: &mut Vec<Segment>,
        mut blocks: &[Rc<Block>],
    ) -> Result<()> {
        while let Some(next) = blocks.first() {
            if segments
                .last()
                .is_none_or(|last| last.length >= self.full_bytes)
            {
                let number = self.numbers.take()?;
                segments.push(Segment {
                    number,
                    range: next.first..next.first,
                    messages: 0,
                    length: 0,
                });
            }
            let last = segments.len() - 1;
            segments[last] = self
                .fill(partition, segments[last].clone(), &mut blocks)
                .await?;
        }
        Ok(())
    }

    async fn fill(
        &self,
        partition: PartitionId,
        mut segment: Segment,
        blocks: &mut &[Rc<Block>],
    ) -> Result<Segment> {
        let file = match segment.length {
            0 => self.dir.open(segment.name(partition), Open::Create).await?,
            // Appending to a short file would hide the gap, and a good copy could then not be put
            // back without losing the new messages.
            _ => self.open_whole(partition, &segment, Open::Write).await?,
        };
        let mut log = LogWriter::new(file, segment.length);
        let mut frame = FrameBuffer::default();
        let mut written = Vec::new();
        while let Some(first) = blocks
            .first()
            .filter(|_| segment.length < self.full_bytes)
            .map(|block| block.first)
        {
            frame.clear();
            let mut expanded_bytes = 0;
            // A large block has a frame to itself, so that a load need not copy it out.
            while (frame.payload_bytes() as u64) < self.frame_bytes()
                && expanded_bytes < MAX_EXPANSION * self.frame_bytes()
                && let Some((block, rest)) = blocks.split_first()
                && (frame.payload_bytes() == 0 || block.size() < LARGE_BYTES as u64)
            {
                *blocks = rest;
                expanded_bytes += block.size();
                block.gather(frame.gather());
                segment.range.end = block.range().end;
                segment.messages += block.len();
            }
            log.write(FrameKind::Data, &mut frame).await?;
            written.push((first, segment.length..log.position()));
            segment.length = log.position();
        }
        log.sync().await?;
        let name = segment.index_name(partition);
        let mut index = self.take_index(name).unwrap_or_default();
        if written
            .first()
            .is_some_and(|(_, frame)| frame.start == index.covered)
        {
            written
                .into_iter()
                .for_each(|(first, frame)| index.push(first, frame));
            self.keep_index(name, index.clone());
            if segment.length >= self.full_bytes {
                index.write(&self.dir, name).await;
            }
        }
        Ok(segment)
    }

    async fn open_whole(
        &self,
        partition: PartitionId,
        segment: &Segment,
        how: Open,
    ) -> Result<File> {
        let file = self.dir.open(segment.name(partition), how).await?;
        segment.check_length(&self.dir, partition, Some(file.length().await?))?;
        Ok(file)
    }

    /// Checks each frame from `position` on, and leaves `position` at the first that fails.
    pub async fn verify(
        &self,
        partition: PartitionId,
        segment: &Segment,
        position: &mut u64,
    ) -> Result<()> {
        let file = self.open_whole(partition, segment, Open::Read).await?;
        let mut reader = LogReader::new(&file, *position, segment.length);
        while *position < segment.length {
            reader.expect().await?;
            *position = reader.position();
        }
        Ok(())
    }

    /// The blocks from the one that holds `offset` on, for about `bytes`.
    pub async fn read(
        &self,
        partition: PartitionId,
        segment: &Segment,
        offset: Offset,
        bytes: u64,
    ) -> Result<Vec<Block>> {
        let file = self.dir.open(segment.name(partition), Open::Read).await?;
        let name = segment.index_name(partition);
        let cached = self
            .take_index(name)
            .inspect(|index| self.keep_index(name, index.clone()));
        let hint = match cached {
            Some(index) => index,
            None => SegmentIndex::read(&self.dir, name, segment.length).await,
        };
        let may_be_stale = hint.is_from_file;
        match self
            .read_by(hint, &file, segment, name, offset, bytes)
            .await
        {
            Err(error) if error.kind() == ErrorKind::Damaged && may_be_stale => {
                self.read_by(SegmentIndex::default(), &file, segment, name, offset, bytes)
                    .await
            }
            outcome => outcome,
        }
    }

    async fn read_by(
        &self,
        mut index: SegmentIndex,
        file: &File,
        segment: &Segment,
        index_name: FileName,
        offset: Offset,
        bytes: u64,
    ) -> Result<Vec<Block>> {
        let unindexed = segment.length.saturating_sub(index.covered);
        if unindexed > 0 {
            index.extend(file, segment.length).await?;
        }
        let span = index.span(offset, bytes);
        if unindexed > self.full_bytes / MIN_FRAMES {
            index.write(&self.dir, index_name).await;
        }
        self.keep_index(index_name, index);
        let mut reader = LogReader::new(file, span.start, span.end);
        let mut blocks = Vec::new();
        let has_offset =
            |blocks: &[Block]| blocks.iter().any(|block| block.range().contains(&offset));
        // A span is longer than `bytes` where the index was built while frames were damaged.
        let mut end = span.end;
        while reader.position() < end {
            if !has_offset(&blocks) {
                blocks.clear();
            } else if blocks.iter().map(Block::size).sum::<u64>() > 2 * bytes {
                // They were compressed.
                break;
            } else if end == span.end {
                end = end.min(reader.position() + bytes);
            }
            match next_blocks(&mut reader, file).await {
                Ok(more) => blocks.extend(more),
                // Damage in a later frame is reported by the read that needs that frame.
                Err(error) if error.kind() == ErrorKind::Damaged && has_offset(&blocks) => break,
                Err(error) => return Err(error),
            }
        }
        if has_offset(&blocks) {
            Ok(blocks)
        } else {
            Err(file.damaged(span.start, format!("offset {} is missing", offset.0)))
        }
    }

    /// The first run of `segments` that is worth rewriting as one: each is small or mostly settled.
    pub fn plan_rewrite(
        &self,
        segments: &[Segment],
        retained: &OffsetSet,
        retention: Retention,
    ) -> Option<Range<usize>> {
        let sparse_ratio = match retention {
            Retention::Compacted => COMPACTED_SPARSE_RATIO,
            _ => SPARSE_RATIO,
        };
        let small_bytes = self.full_bytes / MIN_FRAMES;
        let mut start = 0;
        let mut kept_bytes = 0;
        let mut reclaims = false;
        for (at, segment) in segments.iter().enumerate() {
            let kept = retained.count_in(segment.range.clone());
            let is_small = segment.length <= small_bytes;
            let is_sparse = !is_small && kept * sparse_ratio <= segment.messages;
            kept_bytes += segment.length * kept / segment.messages.max(1);
            if (is_small || is_sparse) && kept_bytes <= self.full_bytes / 4 {
                reclaims |= is_sparse;
            } else if reclaims || at - start >= MERGE_THRESHOLD {
                return Some(start..at);
            } else {
                start = at + 1;
                kept_bytes = 0;
            }
        }
        (reclaims || segments.len() - start >= MERGE_THRESHOLD).then_some(start..segments.len())
    }

    /// Copies what is retained of `run` into `rewritten`, as [`Self::append`] does.
    pub async fn rewrite(
        &self,
        partition: PartitionId,
        run: &[Segment],
        retained: &OffsetSet,
        rewritten: &mut Vec<Segment>,
    ) -> Result<(), RewriteError> {
        let mut append = async |blocks: Vec<Rc<Block>>| {
            let outcome = self.append(partition, rewritten, &blocks).await;
            outcome.map_err(RewriteError::Write)
        };
        let mut kept = Vec::new();
        let mut kept_bytes = 0;
        for segment in run {
            let mut from = segment.range.start;
            while let Some(offset) = retained
                .next_from(from)
                .filter(|offset| *offset < segment.range.end)
            {
                let blocks = self.read(partition, segment, offset, self.frame_bytes());
                let unreadable = |it| RewriteError::Read(SegmentFault::at(segment, offset, it));
                for block in blocks.await.map_err(unreadable)? {
                    let unread = block.first.max(from)..block.range().end;
                    from = from.max(block.range().end);
                    let parts = if unread == block.range()
                        && block.is_smaller_than_part(retained.count_in(unread.clone()))
                    {
                        vec![block]
                    } else {
                        Vec::from_iter(retained.runs_in(unread).map(|it| block.copy_range(it)))
                    };
                    for part in parts {
                        kept_bytes += part.memory_bytes() as u64;
                        kept.push(Rc::new(part));
                    }
                }
                if kept_bytes >= self.frame_bytes() * 8 {
                    append(std::mem::take(&mut kept)).await?;
                    kept_bytes = 0;
                }
            }
        }
        append(kept).await?;
        // What a compressed block has kept of removed messages must not make it look sparse again.
        for segment in rewritten {
            segment.messages = retained.count_in(segment.range.clone());
        }
        Ok(())
    }

    /// For a segment whose last append is to be written over, or whose file has been replaced.
    pub fn forget_index(&self, partition: PartitionId, segment: &Segment) {
        self.take_index(segment.index_name(partition));
    }

    pub async fn remove(&self, partition: PartitionId, segment: &Segment) {
        self.forget_index(partition, segment);
        self.dir.remove_or_warn(segment.name(partition)).await;
        self.dir.remove_or_warn(segment.index_name(partition)).await;
    }
}

pub async fn next_blocks(reader: &mut LogReader<'_>, file: &File) -> Result<Vec<Block>> {
    let frame = reader.expect().await?;
    read_each(frame.payload, |input| {
        Block::get_within(input, frame.buffer)
    })
    .map_err(|what| file.damaged(frame.position, what))
}

pub fn read_blocks(payload: &[u8]) -> Decoded<Vec<Block>> {
    read_each(payload, Block::get)
}

fn read_each(
    payload: &[u8],
    get: impl Fn(&mut Reader<'_>) -> Decoded<Block>,
) -> Decoded<Vec<Block>> {
    let mut input = Reader(payload);
    std::iter::from_fn(|| (!input.is_empty()).then(|| get(&mut input))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segment_numbers_never_reach_those_of_the_next_start() {
        let numbers = SegmentNumbers::new(Epoch(3));
        numbers.next_serial.set(u32::MAX - 1);
        assert!(numbers.take().unwrap() < SegmentNumbers::new(Epoch(4)).take().unwrap());
        assert_eq!(numbers.take().unwrap_err().kind(), ErrorKind::Failed);
    }
}
