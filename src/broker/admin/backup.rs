//! Backs up a running broker.
//!
//! A task on the first shard keeps the files from being deleted, chooses a consistent point across
//! all shards (the cut), and reads a few chunks ahead. When the reader goes away, the task ends and
//! releases the files.

use std::pin::pin;
use std::time::Duration;
use std::{fmt, io};

use bytes::{Buf, Bytes};
use futures_util::future::{Either, select};

use crate::broker::Broker;
use crate::model::error::{Error, ErrorKind, Result};
use crate::shard::{BackupGuard, Shard};
use crate::storage::{
    BackupFiles, BackupPoint, Dir, FileName, Omission, Open, Progress, SegmentFault,
};

const CHUNKS_AHEAD: usize = 2;

/// What the task sends to the reader.
enum Update {
    Chunk(Vec<u8>, Progress),
    Omission(Omission),
    End(Result<()>),
}

/// An archive of a broker's state at one point in time. Read the archive to its end to save it, and
/// pass it to [`restore`](crate::restore) to restore it.
///
/// The broker keeps the files that the archive needs until the archive has been read or dropped.
/// The backup does not fail if the broker cannot read a segment, so check
/// [`omissions`](Self::omissions) before you replace an earlier backup with this one.
///
/// ```no_run
/// # let broker = tolva::Broker::builder().data_dir("data").open()?;
/// let mut file = std::fs::File::create("monday.backup")?;
/// let mut backup = broker.backup()?;
/// std::io::copy(&mut backup, &mut file)?;
/// file.sync_all()?;
/// assert_eq!(backup.omissions(), []);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct Backup {
    broker: Broker,
    updates: flume::Receiver<Update>,
    unread: Bytes,
    progress: Progress,
    omissions: Vec<Omission>,
    end: Option<Result<()>>,
}

impl Backup {
    /// Starts a backup that is abandoned if its reader reads nothing for `read_timeout`.
    pub(crate) async fn start(broker: &Broker, read_timeout: Duration) -> Result<Self> {
        broker.access().require_everything()?;
        let (sender, updates) = flume::bounded(CHUNKS_AHEAD);
        let source = broker.for_shard_tasks();
        drop(broker.shared().run(0, move |shard| async move {
            let send = async |update: Update| {
                let timeout = shard.host().sleep(read_timeout);
                match select(pin!(sender.send_async(update)), timeout).await {
                    Either::Left((Ok(()), _)) => Ok(()),
                    _ => Err(Error::new(
                        ErrorKind::Timeout,
                        "the client has disconnected, or has stopped reading the backup",
                    )),
                }
            };
            let outcome = copy_files(&source, &shard, &send).await;
            if let Err(error) = &outcome {
                tracing::warn!(%error, "a backup did not complete");
            }
            send(Update::End(outcome)).await
        }));
        let mut backup = Self {
            broker: broker.clone(),
            updates,
            unread: Bytes::new(),
            progress: Progress::default(),
            omissions: Vec::new(),
            end: None,
        };
        backup.fill().await?;
        Ok(backup)
    }

    /// Returns the next part of the archive, or `None` at the end. After an error, the archive is
    /// unusable.
    pub async fn chunk_async(&mut self) -> Result<Option<Bytes>> {
        self.fill().await?;
        Ok(Some(std::mem::take(&mut self.unread)).filter(|chunk| !chunk.is_empty()))
    }

    /// How much of the archive has been read so far.
    pub fn progress(&self) -> Progress {
        self.progress
    }

    /// Returns the segments that are not completely included in the archive, because they are
    /// missing, damaged or unreadable. The list is complete only after the archive has been read to
    /// its end.
    pub fn omissions(&self) -> &[Omission] {
        &self.omissions
    }

    async fn fill(&mut self) -> Result<()> {
        while self.unread.is_empty() && self.end.is_none() {
            match self.updates.recv_async().await {
                Ok(Update::Chunk(bytes, progress)) => {
                    self.unread = bytes.into();
                    self.progress = progress;
                }
                Ok(Update::Omission(omission)) => self.omissions.push(omission),
                Ok(Update::End(outcome)) => self.end = Some(outcome),
                Err(_) => self.end = Some(Err(self.broker.shared().stop_reason())),
            }
        }
        self.end.clone().unwrap_or(Ok(()))
    }
}

/// The blocking form of [`chunk_async`](Self::chunk_async). Each I/O error that it returns wraps an
/// [`Error`].
impl io::Read for Backup {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        crate::blocking::block_on(self.fill()).map_err(io::Error::other)?;
        let count = buffer.len().min(self.unread.len());
        self.unread.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}

impl fmt::Debug for Backup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backup")
            .field("progress", &self.progress)
            .finish_non_exhaustive()
    }
}

async fn copy_files(
    broker: &Broker,
    shard: &Shard,
    send: &impl AsyncFn(Update) -> Result<()>,
) -> Result<()> {
    let Some(dir) = shard.dir() else {
        let message = "this broker has no data directory, so it has nothing to back up";
        return Err(Error::new(ErrorKind::Conflict, message));
    };
    let guard = BackupGuard::take(broker.shared()).await?;
    let (dir, cut) = take_cut(broker, shard, dir, &guard).await?;
    let mut sources = BackupFiles::of(&dir, cut).await?;
    let send_chunk = async |(bytes, progress)| send(Update::Chunk(bytes, progress)).await;
    // Copy the journals first. Until they are released, the broker cannot reuse them.
    sources.copy_logs(&send_chunk).await?;
    guard.narrow(sources.segment_names());
    let report = async |partition, fault: SegmentFault, omission: Omission| {
        let error = &fault.error;
        tracing::error!(
            %error,
            bytes = omission.bytes,
            "the backup omits a part of a segment that cannot be read"
        );
        guard.report(partition, fault).await?;
        send(Update::Omission(omission)).await
    };
    sources.copy_segments(&send_chunk, report).await
}

/// Chooses the point that the backup restores to. Also returns `dir` with the salt that its
/// checksums use.
async fn take_cut(
    broker: &Broker,
    shard: &Shard,
    dir: &Dir,
    guard: &BackupGuard,
) -> Result<(Dir, BackupPoint)> {
    let paused = broker.catalog().pause().await?;
    let dir = dir.salted(paused.generation.salt);
    let epoch = paused.generation.epoch;
    let catalog_file = dir.open(FileName::Catalog, Open::Read).await?;
    // Open the checkpoints before the cut. A later checkpoint could hold the end of a move whose
    // start is missing from another shard's journal.
    let mut checkpoints = Vec::new();
    for shard in 0..paused.generation.shards {
        let name = FileName::Checkpoint { epoch, shard };
        checkpoints.push(dir.open(name, Open::Read).await?);
    }
    let cut = BackupPoint {
        epoch,
        catalog: (catalog_file, paused.file_bytes),
        shards: checkpoints
            .into_iter()
            .zip(guard.cut(shard).await?)
            .collect(),
        topics: broker.catalog().snapshot().topic_ids().collect(),
    };
    Ok((dir, cut))
}
