//! A shard's journal: a chain of files that take the records of all its partitions.
//!
//! A file starts with a frame that gives its length, and ends with an `End` frame if the chain goes
//! on. The next file is durable before that frame is written, so a missing file or a short one can
//! be told from a crash.

use std::collections::BTreeMap;
use std::ops::Range;

use super::dir::{Dir, File};
use super::disk::Open;
use super::frame::{ALIGNMENT, FrameBuffer, FrameKind};
use super::log::{LogReader, LogWriter, SyncedUntil};
use super::names::FileName;
use crate::model::codec::{Codec, Decoded, Reader, codec_struct};
use crate::model::error::Result;
use crate::model::ids::Epoch;
use crate::partition::Entry;

/// Where a file's first batch goes.
pub const FIRST_BATCH: u64 = ALIGNMENT as u64;
const ZEROING_BYTES: u64 = 512 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct JournalPosition {
    pub number: u64,
    pub byte: u64,
}

codec_struct!(JournalPosition { number, byte });

/// Names the chain of files that one shard writes in one generation.
#[derive(Clone, Copy, Debug)]
pub struct JournalId {
    pub epoch: Epoch,
    pub shard: u32,
}

impl JournalId {
    pub fn file_name(self, number: u64) -> FileName {
        FileName::Journal {
            epoch: self.epoch,
            shard: self.shard,
            number,
        }
    }
}

pub struct JournalFile {
    log: LogWriter,
    /// The same file, opened so that a write syncs itself. That is one trip to the kernel and not
    /// two.
    through: File,
    number: u64,
    capacity: u64,
    /// Everything before this has been written at some time.
    used_until: u64,
}

impl JournalFile {
    /// Creates a file durably. It reuses `spare` if there is one, because overwriting syncs faster
    /// than growing.
    pub async fn create(
        dir: &Dir,
        journal: JournalId,
        number: u64,
        capacity: u64,
        spare: Option<FileName>,
    ) -> Result<Self> {
        let name = journal.file_name(number);
        if let Some(spare) = spare {
            dir.rename(spare, name).await?;
        }
        let file = dir
            .open(
                name,
                if spare.is_some() {
                    Open::Write
                } else {
                    Open::Create
                },
            )
            .await?;
        file.allocate(capacity).await?;
        let mut log = LogWriter::new(file, 0);
        let mut head = FrameBuffer::default();
        capacity.put(head.out());
        log.write(FrameKind::Data, &mut head).await?;
        log.sync().await?;
        dir.sync_names().await?;
        let used_until = if spare.is_some() {
            capacity
        } else {
            FIRST_BATCH
        };
        Ok(Self {
            log,
            through: dir.open(name, Open::WriteThrough).await?,
            number,
            capacity,
            used_until,
        })
    }

    pub fn position(&self) -> JournalPosition {
        JournalPosition {
            number: self.number,
            byte: self.log.position(),
        }
    }

    pub fn is_half_full_with(&self, more_bytes: usize) -> bool {
        (self.log.position() + more_bytes as u64) * 2 >= self.capacity
    }

    /// A batch that is larger than a whole file goes into an empty one, which grows.
    pub fn has_room_for(&self, batch: &FrameBuffer) -> bool {
        let position = self.log.position();
        position == FIRST_BATCH
            || position + (batch.frame_bytes() + ALIGNMENT) as u64 <= self.capacity
    }

    pub async fn write(&mut self, batch: &mut FrameBuffer) -> Result<()> {
        self.write_batch(batch, false).await
    }

    /// Writes a batch and syncs it, when all before it [is synced](Self::is_synced).
    pub async fn write_through(&mut self, batch: &mut FrameBuffer) -> Result<()> {
        self.write_batch(batch, true).await
    }

    /// The first sync of a disk block also commits the file system's own journal, and takes twice
    /// as long. So a small batch is padded with zeros, which the next few batches overwrite.
    async fn write_batch(&mut self, batch: &mut FrameBuffer, syncs: bool) -> Result<()> {
        let length = batch.frame_bytes() as u64;
        let step = (self.capacity / 4).min(ZEROING_BYTES);
        let mut end = self.log.position() + length;
        if end > self.used_until && length <= step / 4 {
            end = (end + step)
                .next_multiple_of(ALIGNMENT as u64)
                .min(self.capacity);
        }
        self.log
            .write_padded(batch, end, syncs.then_some(&self.through))
            .await?;
        self.used_until = self.used_until.max(end);
        Ok(())
    }

    pub fn is_synced(&self) -> bool {
        self.log.is_synced()
    }

    pub async fn sync(&mut self) -> Result<()> {
        self.log.sync().await
    }

    pub fn start_sync(&self) -> impl Future<Output = Result<SyncedUntil>> + use<> {
        self.log.start_sync()
    }

    pub fn finish_sync(&mut self, synced: SyncedUntil) {
        self.log.finish_sync(synced);
    }

    pub async fn seal(&mut self) -> Result<()> {
        self.log.seal().await
    }

    /// Says that the chain continues in the next file, and syncs.
    pub async fn end(&mut self) -> Result<()> {
        self.log
            .write(FrameKind::End, &mut FrameBuffer::default())
            .await?;
        self.log.sync().await
    }
}

/// The numbers of a shard's journal files, in order.
pub fn numbers(files: &BTreeMap<FileName, u64>, journal: JournalId) -> Vec<u64> {
    let name = |number| journal.file_name(number);
    let number = |(name, _): (&FileName, _)| {
        if let FileName::Journal { number, .. } = name {
            Some(*number)
        } else {
            None
        }
    };
    files
        .range(name(0)..name(u64::MAX))
        .filter_map(number)
        .collect()
}

/// Reads the batches of a shard's journal from `from` to its end.
pub async fn replay(
    dir: &Dir,
    journal: JournalId,
    mut from: JournalPosition,
    files: &BTreeMap<FileName, u64>,
    mut apply: impl FnMut(&[u8]) -> Decoded<()>,
) -> Result<()> {
    let name = |number| journal.file_name(number);
    let numbers = numbers(files, journal);
    loop {
        let later = numbers.iter().copied().find(|number| *number > from.number);
        let next = match dir.find(name(from.number)).await? {
            Some(file) => {
                let is_whole = if let Some(later) = later {
                    has_batches(dir, name(later)).await?
                } else {
                    false
                };
                let goes_on =
                    replay_file(&file, from.byte, is_whole, &mut apply).await? || is_whole;
                from.number.checked_add(1).filter(|_| goes_on)
            }
            None => later,
        };
        let Some(number) = next else { return Ok(()) };
        from = JournalPosition {
            number,
            byte: FIRST_BATCH,
        };
    }
}

/// Reads one file, which `is_whole` if a later one has been written to. Returns whether it has its
/// `End` frame.
pub async fn replay_file(
    file: &File,
    from: u64,
    is_whole: bool,
    mut apply: impl FnMut(&[u8]) -> Decoded<()>,
) -> Result<bool> {
    let length = file.length().await?;
    let mut head = LogReader::new(file, 0, FIRST_BATCH);
    let capacity = head
        .next()
        .await?
        .and_then(|frame| Reader(frame.payload).get::<u64>().ok());
    let is_short = length < capacity.unwrap_or(FIRST_BATCH).max(from);
    let mut reader = LogReader::new(file, from, length);
    let has_ended = loop {
        match reader.next().await? {
            Some(frame) if frame.kind == FrameKind::End => break true,
            Some(frame) => {
                apply(frame.payload).or_else(|what| file.report(frame.position, what))?;
            }
            None => {
                let has_more = match is_whole && !is_short {
                    true => reader.report_damage().await?,
                    false => reader.check_tail().await?,
                };
                if !has_more {
                    break false;
                }
            }
        }
    };
    // These are reported last, because they only affect what came after the records that were read.
    if is_short {
        file.report(length, "the file is truncated")?;
    } else if capacity.is_none() {
        file.report(
            0,
            "the frame that gives the file's length fails its checksum",
        )?;
    }
    Ok(has_ended)
}

/// Reads partitions' records. An error in applying one does not stop the others.
pub fn read_batch(payload: &[u8], mut apply: impl FnMut(Entry) -> Decoded<()>) -> Decoded<()> {
    let mut input = Reader(payload);
    let mut applied = Ok(());
    while !input.is_empty() {
        match input.get() {
            Ok(entry) => applied = applied.and(apply(entry)),
            Err(what) => return applied.and(Err(what)),
        }
    }
    applied
}

/// Reads back the batches that have been written in `span` of a file.
pub async fn read_span(
    dir: &Dir,
    name: FileName,
    span: Range<u64>,
    mut read: impl FnMut(&[u8]) -> Decoded<()>,
) -> Result<()> {
    let file = dir.open(name, Open::Read).await?;
    let mut reader = LogReader::new(&file, span.start, span.end);
    while reader.position() < span.end {
        let frame = reader.expect().await?;
        read(frame.payload).map_err(|what| file.damaged(frame.position, what))?;
    }
    Ok(())
}

pub async fn has_batches(dir: &Dir, name: FileName) -> Result<bool> {
    let file = dir.open(name, Open::Read).await?;
    LogReader::new(&file, 0, file.length().await?)
        .skip_damage()
        .await
}
