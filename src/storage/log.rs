//! A file of frames, written and read from front to back.

use std::rc::Rc;

use bytes::Bytes;

use super::dir::{File, IO_BYTES};
use super::frame::{
    ALIGNMENT, FORMAT_VERSION, FrameBuffer, FrameHeader, FrameKind, HEADER_BYTES, claimed_version,
    has_damaged_version,
};
use crate::model::error::{Error, Result};

pub const BROKEN_FRAME: &str = "a frame that was synced fails its checksum, or is truncated";

/// Proof that a file is synced up to a position.
pub struct SyncedUntil(u64);

pub struct LogWriter {
    file: Rc<File>,
    position: u64,
    synced: u64,
}

impl LogWriter {
    /// Writes from `position`. What lies before it is synced.
    pub fn new(file: File, position: u64) -> Self {
        Self {
            file: file.into(),
            position,
            synced: position,
        }
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// After a failure, the same frame or another can be written in its place.
    pub async fn write(&mut self, kind: FrameKind, frame: &mut FrameBuffer) -> Result<()> {
        let bytes = frame.finish(kind, self.file.identity(), self.position, self.synced);
        let parts = Vec::from_iter(bytes.parts());
        self.file.write_parts(self.position, &parts).await?;
        if kind != FrameKind::Seal {
            self.position += bytes.total_bytes() as u64;
        }
        Ok(())
    }

    /// Writes a frame with zeros after it up to `padded_end`. Given a handle that writes `through`,
    /// it syncs as well.
    pub async fn write_padded(
        &mut self,
        frame: &mut FrameBuffer,
        padded_end: u64,
        through: Option<&File>,
    ) -> Result<()> {
        debug_assert!(
            through.is_none() || self.is_synced(),
            "writing through syncs nothing that came before"
        );
        let bytes = frame.finish(
            FrameKind::Data,
            self.file.identity(),
            self.position,
            self.synced,
        );
        let end = self.position + bytes.total_bytes() as u64;
        let file = through.unwrap_or(&self.file);
        let zeros = (end..padded_end).step_by(ALIGNMENT);
        let parts = Vec::from_iter(bytes.parts().chain(zeros.map(|_| &[0; ALIGNMENT][..])));
        file.write_parts(self.position, &parts).await?;
        self.position = end;
        if through.is_some() {
            self.synced = end;
        }
        Ok(())
    }

    pub fn is_synced(&self) -> bool {
        self.synced == self.position
    }

    pub async fn sync(&mut self) -> Result<()> {
        let synced = self.start_sync().await?;
        self.finish_sync(synced);
        Ok(())
    }

    /// A sync of what has been written so far, during which more may be written. Its result goes to
    /// [`Self::finish_sync`].
    pub fn start_sync(&self) -> impl Future<Output = Result<SyncedUntil>> + use<> {
        let file = self.file.clone();
        let position = self.position;
        async move { file.sync().await.map(|()| SyncedUntil(position)) }
    }

    pub fn finish_sync(&mut self, SyncedUntil(position): SyncedUntil) {
        debug_assert!((self.synced..=self.position).contains(&position));
        self.synced = position;
    }

    /// Writes a marker that the last frame was synced, so that damage to that frame is not mistaken
    /// for a torn write.
    pub async fn seal(&mut self) -> Result<()> {
        self.write(FrameKind::Seal, &mut FrameBuffer::default())
            .await
    }
}

pub struct Frame<'a> {
    pub kind: FrameKind,
    pub position: u64,
    pub payload: &'a [u8],
    /// The frame as it is on disk, without its padding.
    pub bytes: &'a [u8],
    /// What was read from the file, with the frame in it.
    pub buffer: &'a Bytes,
}

pub struct LogReader<'a> {
    file: &'a File,
    position: u64,
    limit: u64,
    /// The file's bytes from `buffer_start` on.
    buffer: Bytes,
    buffer_start: u64,
    tolerates_bad_sectors: bool,
    /// The last error that it has tolerated.
    read_error: Option<Error>,
}

impl<'a> LogReader<'a> {
    /// Reads the frames that are between `position` and `limit`.
    pub fn new(file: &'a File, position: u64, limit: u64) -> Self {
        Self {
            file,
            position,
            limit,
            buffer: Bytes::new(),
            buffer_start: position,
            tolerates_bad_sectors: false,
            read_error: None,
        }
    }

    /// Has it take a page that the disk fails to read for damage, and not fail.
    pub fn tolerating_bad_sectors(self) -> Self {
        Self {
            tolerates_bad_sectors: true,
            ..self
        }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// Why [`Self::next`] found no frame at `position`, in a file that was synced whole.
    pub fn fault_at(&self, position: u64) -> Error {
        let read_error = self.read_error.clone();
        read_error.unwrap_or_else(|| self.file.damaged(position, BROKEN_FRAME))
    }

    /// At least `length` bytes from `position`, if there are that many before the limit.
    async fn bytes_at(&mut self, position: u64, length: usize) -> Result<&[u8]> {
        let within = position
            .checked_sub(self.buffer_start)
            .map(|at| at as usize);
        if within.is_none_or(|at| at + length > self.buffer.len()) {
            let wanted = self
                .limit
                .saturating_sub(position)
                .min(length.max(IO_BYTES) as u64) as usize;
            let wanted = wanted.next_multiple_of(ALIGNMENT);
            let read = match self.file.read(position, wanted).await {
                Err(_) if self.tolerates_bad_sectors => {
                    let failure = &mut self.read_error;
                    self.file
                        .read_around_errors(position, wanted, failure)
                        .await
                }
                bytes => bytes?,
            };
            self.buffer = read.into();
            self.buffer_start = position;
        }
        Ok(&self.buffer[(position - self.buffer_start) as usize..])
    }

    async fn header_at(&mut self, position: u64) -> Result<Option<FrameHeader>> {
        let file = self.file;
        let bytes = self.bytes_at(position, ALIGNMENT).await?;
        match claimed_version(bytes) {
            Some(version)
                if position == 0
                    && version > FORMAT_VERSION
                    && !has_damaged_version(bytes, file.identity()) =>
            {
                Err(file.dir().too_new(file.name(), version))
            }
            _ => Ok(FrameHeader::parse(bytes, file.identity(), position)),
        }
    }

    /// The next frame, or `None` if no whole one starts here.
    pub async fn next(&mut self) -> Result<Option<Frame<'_>>> {
        let position = self.position;
        let Some(header) = self
            .header_at(position)
            .await?
            .filter(|header| header.kind != FrameKind::Seal)
        else {
            return Ok(None);
        };
        self.bytes_at(position, header.frame_bytes()).await?;
        let bytes = &self.buffer[(position - self.buffer_start) as usize..];
        let Some(payload) = header.payload(bytes) else {
            return Ok(None);
        };
        self.position += header.frame_bytes() as u64;
        Ok(Some(Frame {
            kind: header.kind,
            position,
            payload,
            bytes: &bytes[..HEADER_BYTES + payload.len()],
            buffer: &self.buffer,
        }))
    }

    /// The next frame of a file that was synced whole, where anything else is damage.
    pub async fn expect(&mut self) -> Result<Frame<'_>> {
        let file = self.file;
        let position = self.position;
        self.next()
            .await?
            .ok_or_else(|| file.damaged(position, BROKEN_FRAME))
    }

    /// Reports that [`Self::next`] found no frame where one was synced, and moves on as
    /// [`Self::skip_damage`] does.
    pub async fn report_damage(&mut self) -> Result<bool> {
        self.file.report(self.position, BROKEN_FRAME)?;
        self.skip_damage().await
    }

    /// Moves on to the next frame that has a valid header. Returns whether there is one.
    pub async fn skip_damage(&mut self) -> Result<bool> {
        for position in (self.position..self.limit).step_by(ALIGNMENT).skip(1) {
            if self.header_at(position).await?.is_some() {
                self.position = position;
                return Ok(true);
            }
        }
        self.position = self.limit;
        Ok(false)
    }

    /// Decides why [`Self::next`] found no frame. Returns whether there is more to read, beyond
    /// damage.
    ///
    /// | From here on | Meaning |
    /// |---|---|
    /// | no frame, or only a seal | the end of the log |
    /// | frames, none written after this position was synced | a torn write: cut off and logged |
    /// | a frame written after this position was synced | damage: reported |
    pub async fn check_tail(&mut self) -> Result<bool> {
        let end = self.position;
        let mut is_torn = self
            .header_at(end)
            .await?
            .is_some_and(|header| header.kind != FrameKind::Seal);
        while self.skip_damage().await? {
            is_torn = true;
            if self
                .header_at(self.position)
                .await?
                .is_some_and(|header| header.synced > end)
            {
                self.position = end;
                return self.report_damage().await;
            }
        }
        if is_torn {
            tracing::warn!(
                file = %self.file.name(),
                position = end,
                "discarded an incomplete write that was never synced"
            );
        }
        Ok(false)
    }
}
