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
use crate::model::gather::Gather;
use crate::model::ids::{Epoch, Offset, PartitionId};
use crate::model::time::ClockReading;
use crate::partition::{
    Block, CompactionProgress, DedupeChunk, MovedOffsets, OpenTransactions, PreparedWrite,
    SavedPositions, Snapshot, TimeIndex, TransactionRecord,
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
const RAFT_GROUP: u8 = 11;
const MOVED: u8 = 12;
const OPEN_TRANSACTIONS: u8 = 13;
const COMPACTION: u8 = 14;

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
    Moved(MovedOffsets),
    OpenTransactions(OpenTransactions),
    Compaction(CompactionProgress),
    Extents(&'a [u8]),
    /// In a cluster: the state of one Raft group. It belongs to no partition.
    RaftGroup(&'a [u8]),
}

/// Writes one part, with its tag.
type PutPart<'a> = Box<dyn FnOnce(&mut Gather) + 'a>;

fn tagged<'a>(tag: u8, parts: &'a [impl Codec]) -> impl Iterator<Item = PutPart<'a>> {
    parts.iter().map(move |part| -> PutPart<'a> {
        Box::new(move |out| {
            out.own().push(tag);
            part.gather(out);
        })
    })
}

impl Image {
    /// Its parts in the order that [`read_parts`] must meet them.
    pub fn parts(&self) -> impl Iterator<Item = PutPart<'_>> {
        let snapshot = &self.snapshot;
        let first: PutPart<'_> = Box::new(|out| {
            let out = out.own();
            out.push(PARTITION);
            (self.partition, self.stored_until).put(out);
            self.segments.put(out);
            put_bytes(&snapshot.state, out);
        });
        std::iter::once(first)
            .chain(tagged(CLOCK, snapshot.clock.as_slice()))
            .chain(tagged(TIME_INDEX, snapshot.time_index.as_slice()))
            .chain(tagged(REMOVED_UNTIL, snapshot.removed_until.as_slice()))
            .chain(tagged(POSITIONS, snapshot.positions.as_slice()))
            .chain(tagged(MOVED, snapshot.moved.as_slice()))
            .chain(tagged(
                OPEN_TRANSACTIONS,
                snapshot.open_transactions.as_slice(),
            ))
            .chain(tagged(COMPACTION, snapshot.compaction.as_slice()))
            .chain(tagged(EXTENTS, snapshot.extents.as_slice()))
            .chain(tagged(BLOCK, &snapshot.tail))
            .chain(tagged(DEDUPE, &snapshot.dedupe))
            .chain(tagged(PREPARED_WRITE, &snapshot.prepared_writes))
            .chain(tagged(TRANSACTION, &snapshot.transactions))
    }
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
        for put_part in image.parts() {
            put_part(self.out().await?);
        }
        Ok(())
    }

    pub async fn add_raft_group(&mut self, state: &[u8]) -> Result<()> {
        let out = self.out().await?.own();
        out.push(RAFT_GROUP);
        put_bytes(state, out);
        Ok(())
    }

    /// Where the next part goes.
    async fn out(&mut self) -> Result<&mut Gather> {
        if self.frame.payload_bytes() >= IO_BYTES / 4 {
            self.flush(FrameKind::Data).await?;
        }
        Ok(self.frame.gather())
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
            MOVED => Part::Moved(input.get()?),
            OPEN_TRANSACTIONS => Part::OpenTransactions(input.get()?),
            COMPACTION => Part::Compaction(input.get()?),
            POSITIONS => Part::Positions(input.get()?),
            EXTENTS => Part::Extents(input.bytes()?),
            RAFT_GROUP => Part::RaftGroup(input.bytes()?),
            _ => return Err(Malformed("unknown kind of checkpoint part")),
        })?;
    }
    Ok(())
}
