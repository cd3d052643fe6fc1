//! A shard's journal: a chain of files that take the records of all its partitions.
//!
//! A file starts with a frame that gives its length, and ends with an `End` frame if the chain goes on. The next file
//! is durable before that frame is written, so a missing file or a short one can be told from a crash.

use super::dir::Dir;
use super::disk::Open;
use super::frame::{ALIGNMENT, FrameBuffer, Kind};
use super::log::{LogReader, LogWriter};
use super::names::FileName;
use crate::model::codec::{Codec, Decoded, Reader, codec_struct};
use crate::model::error::Result;
use crate::model::ids::Epoch;
use crate::partition::Entry;

/// Where a file's first batch goes.
const FIRST_BATCH: u64 = ALIGNMENT as u64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct JournalPosition {
    pub number: u64,
    pub byte: u64,
}

codec_struct!(JournalPosition { number, byte });

pub struct JournalFile {
    log: LogWriter,
    number: u64,
    capacity: u64,
}

impl JournalFile {
    /// Makes a file durably, out of `spare` if there is one, since overwriting syncs faster than growing.
    pub async fn create(
        dir: &Dir,
        (epoch, shard, number): (Epoch, u32, u64),
        capacity: u64,
        spare: Option<FileName>,
    ) -> Result<Self> {
        let name = FileName::Journal { epoch, shard, number };
        if let Some(spare) = spare {
            dir.rename(spare, name).await?;
        }
        let file = dir.open(name, if spare.is_some() { Open::Write } else { Open::Create }).await?;
        file.allocate(capacity).await?;
        let (mut log, mut head) = (LogWriter::new(file, 0), FrameBuffer::default());
        capacity.put(head.out());
        log.write(Kind::Data, &mut head).await?;
        log.sync().await?;
        dir.sync_names().await?;
        Ok(Self { log, number, capacity })
    }

    pub fn position(&self) -> JournalPosition {
        JournalPosition { number: self.number, byte: self.log.position() }
    }

    pub fn is_half_full(&self) -> bool {
        self.log.position() * 2 >= self.capacity
    }

    /// A batch that is larger than a whole file goes into an empty one, which grows.
    pub fn has_room_for(&self, batch: &FrameBuffer) -> bool {
        let position = self.log.position();
        position == FIRST_BATCH || position + (batch.frame_bytes() + ALIGNMENT) as u64 <= self.capacity
    }

    pub async fn write(&mut self, batch: &mut FrameBuffer) -> Result<()> {
        self.log.write(Kind::Data, batch).await
    }

    pub async fn sync(&mut self) -> Result<()> {
        self.log.sync().await
    }

    pub async fn seal(&mut self) -> Result<()> {
        self.log.seal().await
    }

    /// Says that the chain goes on in the next file, and syncs.
    pub async fn end(&mut self) -> Result<()> {
        self.log.write(Kind::End, &mut FrameBuffer::default()).await?;
        self.log.sync().await
    }
}

/// Reads a shard's journal from `from` to its end.
pub async fn replay(
    dir: &Dir,
    (epoch, shard): (Epoch, u32),
    mut from: JournalPosition,
    exists: impl Fn(FileName) -> bool,
    mut apply: impl FnMut(Entry) -> Decoded<()>,
) -> Result<()> {
    let name = |number| FileName::Journal { epoch, shard, number };
    'files: loop {
        let file = dir.open(name(from.number), Open::Read).await?;
        let length = file.length().await?;
        let capacity = Reader(LogReader::new(&file, 0, FIRST_BATCH).expect().await?.payload).get::<u64>();
        if !capacity.is_ok_and(|capacity| length >= capacity.max(from.byte)) {
            return Err(file.damaged(length, "the file is cut short"));
        }
        let mut reader = LogReader::new(&file, from.byte, length);
        while let Some(frame) = reader.next().await? {
            if frame.kind == Kind::End {
                from = JournalPosition { number: from.number + 1, byte: FIRST_BATCH };
                continue 'files;
            }
            read_batch(frame.payload, &mut apply).map_err(|what| file.damaged(frame.position, what))?;
        }
        let end = reader.position();
        if exists(name(from.number + 1)) && has_batches(dir, name(from.number + 1)).await? {
            return Err(file.damaged(end, "the journal breaks off here, and yet goes on in the next file"));
        }
        return reader.check_tail().await;
    }
}

pub fn read_batch(payload: &[u8], mut apply: impl FnMut(Entry) -> Decoded<()>) -> Decoded<()> {
    let mut input = Reader(payload);
    while !input.is_empty() {
        apply(input.get()?)?;
    }
    Ok(())
}

async fn has_batches(dir: &Dir, name: FileName) -> Result<bool> {
    let file = dir.open(name, Open::Read).await?;
    LogReader::new(&file, 0, file.length().await?).skip_damage().await
}
