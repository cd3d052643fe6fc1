//! A shard's checkpoint: a snapshot of each of its partitions, and where in the journal to continue
//! from.
//!
//! It is written under another name and renamed, so it takes effect whole or not at all. It is the
//! only record of which segments exist and how long they are.

use std::rc::Rc;
use std::sync::Arc;

use super::dir::{Dir, File, IO_BYTES};
use super::disk::Open;
use super::frame::{FrameBuffer, FrameKind};
use super::journal::JournalPosition;
use super::log::{LogReader, LogWriter};
use super::names::FileName;
use super::segment::Segment;
use crate::model::codec::{Codec, Decoded, Malformed, Reader, put_bytes};
use crate::model::error::Result;
use crate::model::ids::{Epoch, Offset, PartitionId};
use crate::model::time::ClockReading;
use crate::partition::{
    Block, DedupeChunk, PreparedWrite, SavedPositions, Snapshot, TimeIndex, TransactionRecord,
};

const PARTITION: u8 = 1;
const BLOCK: u8 = 2;
const DEDUPE: u8 = 3;
const PREPARED_WRITE: u8 = 4;
const TRANSACTION: u8 = 5;
const CLOCK: u8 = 6;
const TIME_INDEX: u8 = 7;
const REMOVED_UNTIL: u8 = 8;
const POSITIONS: u8 = 9;
const EXTENTS: u8 = 10;

/// All that a checkpoint keeps of one partition.
pub struct Image {
    pub partition: PartitionId,
    /// Its tail is whatever was too small to be worth a segment.
    pub snapshot: Snapshot,
    pub segments: Vec<Segment>,
    pub stored_until: Offset,
}

/// A piece of an [`Image`]. The others belong to the partition before them.
pub enum Part<'a> {
    Partition {
        id: PartitionId,
        state: &'a [u8],
        segments: Vec<Segment>,
        stored_until: Offset,
    },
    Block(Block),
    Dedupe(DedupeChunk),
    PreparedWrite(Rc<PreparedWrite>),
    TransactionRecord(Arc<TransactionRecord>),
    Clock(ClockReading),
    TimeIndex(TimeIndex),
    RemovedUntil(Offset),
    Positions(SavedPositions),
    Extents(&'a [u8]),
}

pub struct CheckpointWriter {
    log: LogWriter,
    frame: FrameBuffer,
}

impl CheckpointWriter {
    pub async fn create(dir: &Dir, epoch: Epoch, shard: u32) -> Result<Self> {
        let file = dir
            .open(FileName::NewCheckpoint { epoch, shard }, Open::Create)
            .await?;
        Ok(Self {
            log: LogWriter::new(file, 0),
            frame: FrameBuffer::default(),
        })
    }

    pub async fn add(&mut self, image: &Image) -> Result<()> {
        let out = self.begin(PARTITION).await?;
        (image.partition, image.stored_until).put(out);
        image.segments.put(out);
        put_bytes(&image.snapshot.state, out);
        if let Some(clock) = &image.snapshot.clock {
            clock.put(self.begin(CLOCK).await?);
        }
        if let Some(time_index) = &image.snapshot.time_index {
            time_index.put(self.begin(TIME_INDEX).await?);
        }
        if let Some(removed_until) = &image.snapshot.removed_until {
            removed_until.put(self.begin(REMOVED_UNTIL).await?);
        }
        if let Some(positions) = &image.snapshot.positions {
            positions.put(self.begin(POSITIONS).await?);
        }
        if let Some(extents) = &image.snapshot.extents {
            put_bytes(extents, self.begin(EXTENTS).await?);
        }
        for block in &image.snapshot.tail {
            block.put(self.begin(BLOCK).await?);
        }
        for chunk in &image.snapshot.dedupe {
            chunk.put(self.begin(DEDUPE).await?);
        }
        for prepared_write in &image.snapshot.prepared_writes {
            self.begin(PREPARED_WRITE).await?;
            prepared_write.gather(self.frame.gather());
        }
        for transaction in &image.snapshot.transactions {
            transaction.put(self.begin(TRANSACTION).await?);
        }
        Ok(())
    }

    async fn begin(&mut self, tag: u8) -> Result<&mut Vec<u8>> {
        if self.frame.payload_bytes() >= IO_BYTES / 4 {
            self.flush(FrameKind::Data).await?;
        }
        self.frame.out().push(tag);
        Ok(self.frame.out())
    }

    async fn flush(&mut self, kind: FrameKind) -> Result<()> {
        self.log.write(kind, &mut self.frame).await?;
        self.frame.clear();
        Ok(())
    }

    /// Puts the checkpoint in place, durably. Returns its length.
    pub async fn commit(mut self, replay_from: JournalPosition) -> Result<u64> {
        self.flush(FrameKind::Data).await?;
        replay_from.put(self.frame.out());
        self.flush(FrameKind::End).await?;
        self.log.sync().await?;
        let dir = self.log.file().dir();
        let name = self.log.file().name();
        // New segments must not be able to vanish once the checkpoint names them.
        dir.sync_names().await?;
        dir.rename(name, name.finished()).await?;
        dir.sync_names().await?;
        Ok(self.log.position())
    }
}

/// Reads a shard's checkpoint. Returns where its journal goes on, unless that was reported as lost.
pub async fn read(
    file: &File,
    mut restore: impl FnMut(Part<'_>) -> Decoded<()>,
) -> Result<Option<JournalPosition>> {
    let mut reader = LogReader::new(file, 0, file.length().await?);
    loop {
        let Some(frame) = reader.next().await? else {
            if reader.report_damage().await? {
                continue;
            }
            return Ok(None);
        };
        let outcome = match frame.kind {
            FrameKind::End => Reader(frame.payload).get().map(Some),
            _ => read_parts(frame.payload, &mut restore).map(|()| None),
        };
        match outcome {
            Ok(None) => {}
            Ok(replay_from) => return Ok(replay_from),
            Err(what) => file.report(frame.position, what)?,
        }
    }
}

pub fn read_parts(payload: &[u8], mut restore: impl FnMut(Part<'_>) -> Decoded<()>) -> Decoded<()> {
    let mut input = Reader(payload);
    while !input.is_empty() {
        restore(match input.get()? {
            PARTITION => Part::Partition {
                id: input.get()?,
                stored_until: input.get()?,
                segments: input.get()?,
                state: input.bytes()?,
            },
            BLOCK => Part::Block(input.get()?),
            DEDUPE => Part::Dedupe(input.get()?),
            PREPARED_WRITE => Part::PreparedWrite(input.get()?),
            TRANSACTION => Part::TransactionRecord(input.get()?),
            CLOCK => Part::Clock(input.get()?),
            TIME_INDEX => Part::TimeIndex(input.get()?),
            REMOVED_UNTIL => Part::RemovedUntil(input.get()?),
            POSITIONS => Part::Positions(input.get()?),
            EXTENTS => Part::Extents(input.bytes()?),
            _ => return Err(Malformed("unknown kind of checkpoint part")),
        })?;
    }
    Ok(())
}
