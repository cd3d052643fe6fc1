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
}

impl SegmentIndex {
    pub fn push(&mut self, first: Offset, frame: Range<u64>) {
        self.frames.push((first, frame.start));
        self.covered = frame.end;
    }

    /// The frame that would hold `offset`, and those that start within `bytes` of it.
    pub fn span(&self, offset: Offset, bytes: u64) -> Range<u64> {
        let at = self
            .frames
            .partition_point(|(first, _)| *first <= offset)
            .saturating_sub(1);
        let start = self.frames.get(at).map_or(0, |(_, position)| *position);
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
        let mut reader = LogReader::new(segment, self.covered, length);
        while reader.position() < length {
            let start = reader.position();
            match reader
                .next()
                .await?
                .and_then(|frame| Reader(frame.payload).get().ok())
            {
                Some(first) => self.push(first, start..reader.position()),
                None => drop(reader.skip_damage().await?),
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
