//! A segment's sparse index: the first offset of each frame.
//!
//! An index is only a hint. It is never synced, and what is missing or wrong in it is rebuilt from
//! the segment.

use std::ops::Range;

use super::dir::{Dir, File};
use super::disk::Open;
use super::frame::{ALIGNMENT, FrameBuffer, FrameKind};
use super::log::{LogReader, LogWriter};
use super::names::FileName;
use crate::model::codec::{Codec, Decoded, Malformed, Reader};
use crate::model::error::Result;
use crate::model::ids::Offset;

#[derive(Clone, Debug, Default)]
pub struct SegmentIndex {
    /// Each frame's first offset and its position, both rising.
    frames: Vec<(Offset, u64)>,
    /// How much of the segment those frames are.
    pub covered: u64,
    /// Whether it was read from its file, which may be about frames that were since written over.
    pub is_from_file: bool,
    /// Whether damaged frames were left out. It is then not saved, as the segment may be put back.
    has_gaps: bool,
}

impl SegmentIndex {
    pub fn push(&mut self, first: Offset, frame: Range<u64>) {
        self.frames.push((first, frame.start));
        self.covered = frame.end;
    }

    /// The frame that would hold `offset`, and those that start within `bytes` of it.
    pub fn span(&self, offset: Offset, bytes: u64) -> Range<u64> {
        let after = self.frames.partition_point(|(first, _)| *first <= offset);
        let start = self.frames[..after].last().map_or(0, |(_, start)| *start);
        let beyond = self
            .frames
            .partition_point(|(_, position)| *position < start + bytes.max(1));
        start
            ..self
                .frames
                .get(beyond)
                .map_or(self.covered, |(_, position)| *position)
    }

    /// Reads the segment from where the index stops up to `length`. A damaged frame gets no entry,
    /// so only the reads that need it fail.
    pub async fn extend(&mut self, segment: &File, length: u64) -> Result<()> {
        let present = segment.length().await?.min(length);
        self.has_gaps |= present < length;
        let mut reader = LogReader::new(segment, self.covered, present);
        while reader.position() < present {
            let start = reader.position();
            match reader
                .next()
                .await?
                .and_then(|frame| Reader(frame.payload).get().ok())
            {
                Some(first) => self.push(first, start..reader.position()),
                None => {
                    self.has_gaps = true;
                    reader.skip_damage().await?;
                }
            }
        }
        self.covered = length;
        Ok(())
    }

    /// What the index file holds, or an empty index if it is missing, damaged or about a longer
    /// segment.
    pub async fn read(dir: &Dir, name: FileName, segment_length: u64) -> Self {
        let read = async {
            let file = dir.open(name, Open::Read).await.ok()?;
            let mut reader = LogReader::new(&file, 0, file.length().await.ok()?);
            Reader(reader.next().await.ok()??.payload)
                .get::<Self>()
                .ok()
        };
        read.await
            .filter(|index| index.covered <= segment_length)
            .unwrap_or_default()
    }

    pub async fn write(&self, dir: &Dir, name: FileName) {
        if self.has_gaps {
            return;
        }
        let mut frame = FrameBuffer::default();
        self.put(frame.out());
        let write = async {
            LogWriter::new(dir.open(name, Open::Create).await?, 0)
                .write(FrameKind::Data, &mut frame)
                .await
        };
        if let Err(error) = write.await {
            tracing::debug!(%error, "an index was not saved, and will be rebuilt when it is needed");
        }
    }
}

impl Codec for SegmentIndex {
    fn put(&self, out: &mut Vec<u8>) {
        self.frames.put(out);
        self.covered.put(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        let index = Self {
            frames: input.get()?,
            covered: input.get()?,
            is_from_file: true,
            has_gaps: false,
        };
        let positions = || {
            index
                .frames
                .iter()
                .map(|(_, position)| *position)
                .chain([index.covered])
        };
        let is_valid =
            positions().is_sorted() && positions().all(|position| position % ALIGNMENT as u64 == 0);
        if is_valid {
            Ok(index)
        } else {
            Err(Malformed("an index is out of order"))
        }
    }
}
