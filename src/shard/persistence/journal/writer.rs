//! The task that writes and syncs a shard's journal, and moves it from file to file.
//!
//! A sync that fails stops the broker. It is never tried again, since the kernel may have dropped
//! the data and would report the second sync as a success.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{Either, select, try_join};

use super::{Journal, JournalBatchId, MAX_BATCH_BYTES, MAX_SPARES};
use crate::model::error::{ErrorKind, Result};
use crate::model::time::Time;
use crate::shard::Shard;
use crate::shard::persistence::disk_space::retry_when_full;
use crate::storage::{FrameBuffer, JournalFile, JournalId, JournalPosition};

/// `write` durability promises a sync within 100 ms. Half of that is left for the sync itself.
const LAZY_SYNC_MS: u64 = 50;
/// The longest that deferred records wait for others.
const DEFER_MS: u64 = 10;
/// An idle journal is sealed after this long. A seal tells recovery that all before it was synced,
/// so that damage there is not taken for a torn write.
const SEAL_AFTER: Duration = Duration::from_millis(20);

pub struct JournalWriter<'a> {
    shard: &'a Rc<Shard>,
    journal: &'a Journal,
    file: JournalFile,
    /// The next file, which is created while this one fills.
    next_file: Option<flume::Receiver<Result<JournalFile>>>,
    /// When the oldest batch that is not synced must be.
    sync_by: Time,
    /// When the only pending batch must be written, if all its records are deferred.
    write_by: Time,
    is_sealed: bool,
}

impl JournalWriter<'_> {
    /// Creates the first file, and starts the task.
    pub async fn start(shard: &Rc<Shard>) -> Result<()> {
        let file = create_file(shard, 0).await?;
        shard.expect_store().journal.position.set(file.position());
        let host = shard.host.clone();
        let shard = shard.clone();
        host.spawn(Box::pin(async move {
            let journal = &shard.expect_store().journal;
            let writer = JournalWriter {
                shard: &shard,
                journal,
                file,
                next_file: None,
                sync_by: Time::NEVER,
                write_by: Time::NEVER,
                is_sealed: true,
            };
            if let Err(error) = writer.run().await {
                shard.shared.fail(&error);
            }
            journal.closed.raise();
        }));
        Ok(())
    }

    async fn run(mut self) -> Result<()> {
        let journal = self.journal;
        loop {
            // Batches that arrive meanwhile wait for the next round, or a steady flow would put off
            // the sync forever.
            let batches = self.count_due_batches();
            for _ in 0..batches {
                self.write_oldest_batch().await?;
            }
            let is_sync_due = !journal.is_synced(journal.sync_requested.get())
                || self.shard.shared.now() >= self.sync_by
                || journal.is_closing.get();
            if is_sync_due && !journal.is_synced(journal.written.get()) {
                self.sync_while_writing().await?;
            } else if batches == 0 && journal.is_closing.get() {
                return self.seal().await;
            } else if batches == 0 {
                self.wait_for_work().await?;
            }
        }
    }

    fn count_due_batches(&mut self) -> usize {
        let journal = self.journal;
        let pending = journal.pending.borrow().len();
        let is_deferred = pending == 1
            && journal.is_written(journal.write_requested.get())
            && !journal.is_closing.get();
        if is_deferred {
            let now = self.shard.shared.now();
            self.write_by = self.write_by.min(now.plus_ms(DEFER_MS));
            if now < self.write_by {
                return 0;
            }
            journal.request_sync(journal.newest());
        }
        self.write_by = Time::NEVER;
        pending
    }

    async fn sync(&mut self) -> Result<()> {
        if self.sync_by != Time::NEVER {
            self.file.sync().await?;
            self.on_synced();
        }
        Ok(())
    }

    /// Syncs what has been written, and meanwhile writes the batches that fill up. Only one sync is
    /// ever under way, since the kernel reports a failure to just one of several.
    async fn sync_while_writing(&mut self) -> Result<()> {
        let shard = self.shard;
        let journal = self.journal;
        let covered = journal.written.get();
        let sync = self.file.start_sync();
        self.sync_by = Time::NEVER;
        let syncing = async {
            let synced = sync.await?;
            mark_synced(shard, covered);
            journal.wake_writer.raise();
            Ok(synced)
        };
        let writing = async {
            while !journal.is_synced(covered) {
                if !self.write_full_batch().await {
                    journal.wake_writer.raised().await;
                }
            }
            Ok(())
        };
        let (synced, ()) = try_join(syncing, writing).await?;
        self.file.finish_sync(synced);
        Ok(())
    }

    /// Returns whether it has written one. Anything unusual is left for after the sync.
    async fn write_full_batch(&mut self) -> bool {
        let journal = self.journal;
        let is_full = journal.pending.borrow().len() > 1;
        let can_write = |batch: &mut FrameBuffer| {
            is_full && !journal.is_paused.get() && self.file.has_room_for(batch)
        };
        let Some(mut batch) = journal.pending.borrow_mut().pop_front_if(can_write) else {
            return false;
        };
        let start = self.file.position();
        let is_written = self.file.write(&mut batch).await.is_ok();
        match is_written {
            true => self.on_written(batch, start),
            false => journal.pending.borrow_mut().push_front(batch),
        }
        is_written
    }

    /// Called when all that has been written is synced.
    fn on_synced(&mut self) {
        self.sync_by = Time::NEVER;
        mark_synced(self.shard, self.journal.written.get());
    }

    async fn wait_for_work(&mut self) -> Result<()> {
        let host = &self.shard.host;
        let work = self.journal.wake_writer.raised();
        let deadline = self.sync_by.min(self.write_by);
        if deadline != Time::NEVER {
            select(work, host.sleep(deadline - self.shard.shared.now())).await;
        } else if self.is_sealed {
            work.await;
        } else if let Either::Right(_) = select(work, host.sleep(SEAL_AFTER)).await {
            self.seal().await?;
        }
        Ok(())
    }

    async fn seal(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.is_sealed, true) {
            retry_when_full(self.shard, async || self.file.seal().await).await?;
        }
        Ok(())
    }

    async fn write_oldest_batch(&mut self) -> Result<()> {
        let journal = self.journal;
        // The backup that paused it may end before this shard does, and could then never resume it.
        while journal.is_paused.get() && !self.shard.shared.is_stopping() {
            journal.wake_writer.raised().await;
        }
        let oldest = journal.pending.borrow_mut().pop_front();
        let mut batch = oldest.expect("only this task takes batches");
        if !self.file.has_room_for(&batch) {
            self.move_to_next_file().await?;
        }
        // The batches behind a large one would otherwise wait for their file to be made.
        if self.file.is_half_full_with(batch.frame_bytes()) && self.next_file.is_none() {
            self.next_file = Some(self.start_next_file());
        }
        let sync_follows = !journal.is_written(journal.sync_requested.get())
            && journal.pending.borrow().is_empty();
        let start = self.file.position();
        self.write(&mut batch, sync_follows).await?;
        self.on_written(batch, start);
        Ok(())
    }

    fn on_written(&mut self, mut batch: FrameBuffer, start: JournalPosition) {
        let journal = self.journal;
        let lazy_sync_at = self.shard.shared.now().plus_ms(LAZY_SYNC_MS);
        self.sync_by = self.sync_by.min(lazy_sync_at);
        self.is_sealed = false;
        journal.written.update(JournalBatchId::next);
        debug_assert!(journal.written.get() <= journal.newest.get());
        journal.position.set(self.file.position());
        if let Some(replication) = self.shard.replication() {
            let span = start..self.file.position();
            replication.logs.on_written(journal.written.get(), span);
        }
        if self.file.is_synced() {
            self.on_synced();
        } else {
            self.shard.on_journal_progress();
        }

        let mut spare_buffers = journal.spare_buffers.borrow_mut();
        if batch.payload_bytes() <= 2 * MAX_BATCH_BYTES && spare_buffers.len() < MAX_SPARES {
            batch.clear();
            spare_buffers.push(batch);
        }
        if self.file.is_half_full_with(0) && self.next_file.is_none() {
            self.next_file = Some(self.start_next_file());
        }
    }

    /// If a sync follows and nothing else needs one, one system call both writes and syncs.
    async fn write(&mut self, batch: &mut FrameBuffer, sync_follows: bool) -> Result<()> {
        if sync_follows && self.file.is_synced() {
            match self.file.write_through(batch).await {
                Err(error) if error.kind() == ErrorKind::DiskFull => {}
                // Any other failure may be that of the sync.
                outcome => return outcome,
            }
        } else if self.file.write(batch).await.is_ok() {
            return Ok(());
        }
        // What was confirmed as written must not wait for its sync until the disk has room.
        self.sync().await?;
        retry_when_full(self.shard, async || self.file.write(batch).await).await
    }

    fn start_next_file(&self) -> flume::Receiver<Result<JournalFile>> {
        let shard = self.shard.clone();
        let number = self.file.position().number + 1;
        let (created, next_file) = flume::bounded(1);
        self.shard.host.spawn(Box::pin(async move {
            created.send(create_file(&shard, number).await).ok();
        }));
        next_file
    }

    async fn move_to_next_file(&mut self) -> Result<()> {
        let next_file = (self.next_file.take()).unwrap_or_else(|| self.start_next_file());
        // Creating it may take long, as on a full disk.
        if next_file.is_empty() {
            self.sync().await?;
        }
        let created = next_file.recv_async().await;
        let next_file = created.map_err(|_| self.shard.shared.stop_reason())??;
        retry_when_full(self.shard, async || self.file.end().await).await?;
        self.file = next_file;
        self.journal.position.set(self.file.position());
        let store = self.shard.expect_store();
        store.checkpointer.note_journal_position(store);
        self.on_synced();
        Ok(())
    }
}

/// This is the moment at which the replies that wait for a sync may go out.
fn mark_synced(shard: &Shard, batch: JournalBatchId) {
    shard.expect_store().journal.synced.set(batch);
    shard.on_journal_progress();
}

async fn create_file(shard: &Rc<Shard>, number: u64) -> Result<JournalFile> {
    let store = shard.expect_store();
    let create = async || {
        let spare = store.journal.spare_files.borrow_mut().pop();
        JournalFile::create(
            &store.dir,
            JournalId {
                epoch: store.epoch,
                shard: shard.index as u32,
            },
            number,
            store.sizes.journal_bytes,
            spare,
        )
        .await
    };
    retry_when_full(shard, create).await
}
