//! Copying a running broker's files into an archive, as a crash at one instant would have left
//! them.
//!
//! Only the frames that recovery would read are copied, and each is checked on the way. Damage to
//! the catalog, a checkpoint or a journal fails the backup, and not the restore. Of a segment,
//! every frame that can be read is copied, and the archive says how much was left out.

use std::collections::BTreeSet;
use std::ops::Range;

use super::archive::{ArchiveRecord, ArchiveWriter, Omission, Progress};
use super::checkpoint::{self, Part};
use super::dir::{Dir, File, IO_BYTES};
use super::disk::Open;
use super::frame::FrameKind;
use super::journal::{FIRST_BATCH, JournalId, JournalPosition};
use super::log::{Frame, LogReader};
use super::names::FileName;
use super::segment::{Segment, SegmentFault};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::{Epoch, PartitionId, TopicId};

const CHUNK_BYTES: usize = 256 << 10;

/// The moment that a backup copies. The files that a broker replaces by renaming are held open, so
/// their contents do not change.
pub struct BackupPoint {
    pub epoch: Epoch,
    pub catalog: (File, u64),
    pub topics: BTreeSet<TopicId>,
    /// Each shard's checkpoint, from before the instant, and the end of its journal.
    pub shards: Vec<(File, JournalPosition)>,
}

struct BackupFile {
    file: File,
    length: u64,
    /// Where its frames lie. An `End` frame comes before the end of the last range.
    frames: Vec<Range<u64>>,
}

/// All that a backup is to copy.
pub struct BackupFiles {
    dir: Dir,
    logs: Vec<BackupFile>,
    /// Opened one at a time, since there may be very many.
    segments: Vec<(PartitionId, Segment)>,
    archive: ArchiveWriter,
}

/// What the copy of one segment has come to.
#[derive(Default)]
struct SegmentCopy {
    copied_bytes: u64,
    first_fault: Option<Error>,
}

impl BackupFile {
    fn up_to(file: File, length: u64) -> Self {
        Self {
            file,
            length,
            frames: Vec::from_iter(Some(0..length)),
        }
    }
}

impl BackupFiles {
    pub async fn of(dir: &Dir, point: BackupPoint) -> Result<Self> {
        let BackupPoint {
            epoch,
            catalog,
            topics,
            shards,
        } = point;
        let mut logs = vec![BackupFile::up_to(catalog.0, catalog.1)];
        let mut segments = Vec::new();
        for (shard, (checkpoint, until)) in (0..).zip(shards) {
            let from = checkpoint::read(&checkpoint, |part| {
                // A topic that was deleted since the checkpoint may have lost its segments already.
                if let Part::Partition {
                    id, segments: own, ..
                } = part
                    && topics.contains(&id.topic)
                {
                    segments.extend(own.into_iter().map(|segment| (id, segment)));
                }
                Ok(())
            });
            let from = from
                .await?
                .expect("damage is an error unless a directory is lenient");
            let length = checkpoint.length().await?;
            logs.push(BackupFile::up_to(checkpoint, length));
            for number in from.number..=until.number {
                let file = dir
                    .open(JournalId { epoch, shard }.file_name(number), Open::Read)
                    .await?;
                let length = file.length().await?;
                let start = if number == from.number {
                    from.byte
                } else {
                    FIRST_BATCH
                };
                let end = if number == until.number {
                    until.byte
                } else {
                    length
                };
                logs.push(BackupFile {
                    file,
                    length: length.max(end),
                    frames: vec![0..FIRST_BATCH, start..end],
                });
            }
        }
        let mut archive = ArchiveWriter::default();
        let total_bytes = logs
            .iter()
            .map(|log| log.length)
            .chain(segments.iter().map(|(_, segment)| segment.length))
            .sum();
        archive.add(ArchiveRecord::Begin { total_bytes });
        Ok(Self {
            dir: dir.clone(),
            logs,
            segments,
            archive,
        })
    }

    pub fn segment_names(&self) -> BTreeSet<FileName> {
        self.segments
            .iter()
            .map(|(id, segment)| segment.name(*id))
            .collect()
    }

    /// Sends the start of the archive: the catalog, the checkpoints and the journals.
    pub async fn copy_logs(
        &mut self,
        send: &impl AsyncFn((Vec<u8>, Progress)) -> Result<()>,
    ) -> Result<()> {
        for source in std::mem::take(&mut self.logs) {
            self.copy(source, send).await?;
        }
        Ok(())
    }

    /// Sends the rest of the archive, and `report`s each segment that is not in it whole.
    pub async fn copy_segments(
        mut self,
        send: &impl AsyncFn((Vec<u8>, Progress)) -> Result<()>,
        report: impl AsyncFn(PartitionId, SegmentFault, Omission) -> Result<()>,
    ) -> Result<()> {
        for (id, segment) in std::mem::take(&mut self.segments) {
            let mut copy = SegmentCopy::default();
            match self.copy_segment(id, &segment, &mut copy, send).await {
                Err(error) if SegmentFault::is_about_file(&error) => copy.first_fault = Some(error),
                outcome => outcome?,
            }
            if let Some(error) = copy.first_fault {
                let name = segment.name(id);
                let bytes = segment.length.saturating_sub(copy.copied_bytes);
                self.archive.add(ArchiveRecord::Omission { name, bytes });
                let fault = SegmentFault::of(&segment, error);
                report(id, fault, Omission::of(name, bytes)).await?;
            }
        }
        self.archive.add(ArchiveRecord::End);
        send(self.archive.take()).await
    }

    async fn copy_segment(
        &mut self,
        id: PartitionId,
        segment: &Segment,
        copy: &mut SegmentCopy,
        send: &impl AsyncFn((Vec<u8>, Progress)) -> Result<()>,
    ) -> Result<()> {
        let name = segment.name(id);
        let open = async || {
            let file = self.dir.open(name, Open::Read).await?;
            let length = file.length().await?.min(segment.length);
            Ok::<_, Error>((file, length))
        };
        let (file, length) = match open().await {
            Err(error) if error.kind() == ErrorKind::Io => open().await?,
            opened => opened?,
        };
        copy.first_fault = segment.check_length(&self.dir, id, Some(length)).err();
        self.archive.add(ArchiveRecord::File { name, length });
        let mut reader = LogReader::new(&file, 0, length).tolerating_bad_sectors();
        while reader.position() < length {
            let start = reader.position();
            // The file may have been put back since it was measured, so a frame may reach further.
            let fits = |frame: &Frame<'_>| start + frame.bytes.len() as u64 <= length;
            if let Some(frame) = reader.next().await?.filter(fits) {
                self.add_frame(&frame, send).await?;
                copy.copied_bytes += reader.position() - start;
            } else {
                (copy.first_fault).get_or_insert_with(|| reader.fault_at(start));
                reader.skip_damage().await?;
            }
        }
        Ok(())
    }

    async fn copy(
        &mut self,
        source: BackupFile,
        send: &impl AsyncFn((Vec<u8>, Progress)) -> Result<()>,
    ) -> Result<()> {
        self.archive.add(ArchiveRecord::File {
            name: source.file.name(),
            length: source.length,
        });
        for range in source.frames {
            let mut reader = LogReader::new(&source.file, range.start, range.end);
            let mut has_ended = false;
            while !has_ended && reader.position() < range.end {
                let frame = reader.expect().await?;
                has_ended = frame.kind == FrameKind::End;
                self.add_frame(&frame, send).await?;
            }
        }
        Ok(())
    }

    async fn add_frame(
        &mut self,
        frame: &Frame<'_>,
        send: &impl AsyncFn((Vec<u8>, Progress)) -> Result<()>,
    ) -> Result<()> {
        let positions = (frame.position..).step_by(IO_BYTES);
        for (position, bytes) in positions.zip(frame.bytes.chunks(IO_BYTES)) {
            self.archive.add(ArchiveRecord::Data { position, bytes });
            if self.archive.pending_bytes() >= CHUNK_BYTES {
                send(self.archive.take()).await?;
            }
        }
        Ok(())
    }
}
