//! Group commit: records gather in batches while the one before is written and synced.
//!
//! No timer waits to fill a batch. A batch is synced at once if an answer needs that, and otherwise
//! soon after.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{Either, select};

use super::store::Store;
use crate::model::codec::Codec;
use crate::model::error::{ErrorKind, Result};
use crate::model::time::Time;
use crate::partition::Entry;
use crate::runtime::Signal;
use crate::shard::Shard;
use crate::storage::{FileName, FrameBuffer, JournalFile, JournalPosition};

/// `write` durability promises a sync within 100 ms. Half of that is left for the sync itself.
const LAZY_SYNC_MS: u64 = 50;
const SEAL_AFTER: Duration = Duration::from_millis(20);
/// Publishes wait while this many batches are not yet written.
const MAX_PENDING_BATCHES: usize = 8;
const MAX_BATCH_BYTES: usize = 512 << 10;

/// The number of a batch. The default is below every batch, and so always reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct BatchSequence(u64);

#[derive(Default)]
pub struct Journal {
    pending: RefCell<VecDeque<FrameBuffer>>,
    spare: RefCell<Vec<FrameBuffer>>,
    batch_bytes: usize,
    /// The newest batch, and the newest that is written, that is synced, and that an answer wants
    /// synced.
    newest: Cell<BatchSequence>,
    written: Cell<BatchSequence>,
    synced: Cell<BatchSequence>,
    wanted: Cell<BatchSequence>,
    /// Where the next batch will go.
    position: Cell<JournalPosition>,
    /// Publishes wait while the journal is at or beyond this file, until a checkpoint has caught
    /// up.
    stop_at_file: Cell<u64>,
    /// Files that no checkpoint needs any more.
    recyclable: RefCell<Vec<FileName>>,
    /// No further batch is written meanwhile.
    is_held: Cell<bool>,
    is_closing: Cell<bool>,
    work: Signal,
    closed: Signal,
}

impl Journal {
    pub fn new(file_bytes: u64) -> Self {
        Self {
            batch_bytes: MAX_BATCH_BYTES.min(file_bytes as usize / 8),
            stop_at_file: Cell::new(u64::MAX),
            ..Self::default()
        }
    }

    pub fn append(&self, entry: &Entry) -> BatchSequence {
        let mut pending = self.pending.borrow_mut();
        if pending
            .back()
            .is_none_or(|open| open.payload_bytes() >= self.batch_bytes)
        {
            pending.push_back(self.spare.borrow_mut().pop().unwrap_or_default());
            self.newest.set(BatchSequence(self.newest.get().0 + 1));
            self.work.raise();
        }
        entry.put(pending.back_mut().expect("a batch is open").out());
        self.newest.get()
    }

    pub fn want_synced(&self, batch_sequence: BatchSequence) {
        if batch_sequence > self.wanted.get() {
            self.wanted.set(batch_sequence);
            self.work.raise();
        }
    }

    pub fn has_reached(&self, batch_sequence: BatchSequence, needs_sync: bool) -> bool {
        batch_sequence
            <= if needs_sync {
                self.synced.get()
            } else {
                self.written.get()
            }
    }

    pub fn is_backed_up(&self) -> bool {
        self.pending.borrow().len() >= MAX_PENDING_BATCHES
            || self.position.get().number >= self.stop_at_file.get()
    }

    pub fn position(&self) -> JournalPosition {
        self.position.get()
    }

    /// A checkpoint has made `files` needless, and lets publishes go on up to the file numbered
    /// `stop_at_file`.
    pub fn checkpointed(&self, files: Vec<FileName>, stop_at_file: u64) {
        self.recyclable.borrow_mut().extend(files);
        self.stop_at_file.set(stop_at_file);
    }

    /// Takes the recyclable files beyond those worth keeping.
    pub fn take_surplus(&self) -> Vec<FileName> {
        let mut recyclable = self.recyclable.borrow_mut();
        let kept = recyclable.len().min(2);
        recyclable.split_off(kept)
    }

    pub fn set_held(&self, is_held: bool) {
        self.is_held.set(is_held);
        self.work.raise();
    }

    /// Waits until all that was appended is synced.
    pub async fn close(&self) {
        self.is_closing.set(true);
        self.work.raise();
        self.closed.raised().await;
    }
}

/// The task that writes a shard's journal.
struct Writer<'a> {
    shard: &'a Rc<Shard>,
    store: &'a Store,
    file: JournalFile,
    /// The next file, which is made ready while this one fills.
    next: Option<flume::Receiver<Result<JournalFile>>>,
    /// When the oldest batch that is not synced must be.
    sync_by: Time,
    is_sealed: bool,
}

impl Shard {
    pub(in crate::shard) async fn create_journal(
        self: &Rc<Self>,
        store: &Store,
        number: u64,
    ) -> Result<JournalFile> {
        let create = async || {
            let spare = store.journal.recyclable.borrow_mut().pop();
            JournalFile::create(
                &store.dir,
                (store.epoch, store.shard, number),
                store.sizes.journal_bytes,
                spare,
            )
            .await
        };
        self.retry_when_disk_full(create).await
    }

    pub(in crate::shard) fn start_journalling(self: &Rc<Self>, file: JournalFile) {
        let shard = self.clone();
        self.expect_store().journal.position.set(file.position());
        self.host.spawn(Box::pin(async move {
            let store = shard.expect_store();
            let writer = Writer {
                shard: &shard,
                store,
                file,
                next: None,
                sync_by: Time::NEVER,
                is_sealed: true,
            };
            if let Err(error) = writer.run().await {
                shard.shared.fail(&error);
            }
            store.journal.closed.raise();
        }));
    }
}

impl Writer<'_> {
    async fn run(mut self) -> Result<()> {
        let journal = &self.store.journal;
        loop {
            // Batches that arrive meanwhile wait for the next round, or a steady flow would put off
            // the sync for ever.
            let round = journal.pending.borrow().len();
            for _ in 0..round {
                self.write_oldest().await?;
            }
            let is_due = journal.wanted.get() > journal.synced.get()
                || self.shard.shared.now() >= self.sync_by;
            if journal.written.get() > journal.synced.get() && (is_due || journal.is_closing.get())
            {
                self.sync().await?;
            } else if round == 0 && journal.is_closing.get() {
                return self.seal().await;
            } else if round == 0 {
                self.rest().await?;
            }
        }
    }

    async fn sync(&mut self) -> Result<()> {
        if self.sync_by != Time::NEVER {
            self.file.sync().await?;
            self.note_synced();
        }
        Ok(())
    }

    fn note_synced(&mut self) {
        self.store
            .journal
            .synced
            .set(self.store.journal.written.get());
        self.sync_by = Time::NEVER;
        self.shard.journal_progressed();
    }

    async fn rest(&mut self) -> Result<()> {
        let work = self.store.journal.work.raised();
        if self.sync_by != Time::NEVER {
            select(
                work,
                self.shard.sleep(self.sync_by - self.shard.shared.now()),
            )
            .await;
        } else if self.is_sealed {
            work.await;
        } else if let Either::Right(_) = select(work, self.shard.sleep(SEAL_AFTER)).await {
            self.seal().await?;
        }
        Ok(())
    }

    async fn seal(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.is_sealed, true) {
            self.shard
                .retry_when_disk_full(async || self.file.seal().await)
                .await?;
        }
        Ok(())
    }

    async fn write_oldest(&mut self) -> Result<()> {
        let journal = &self.store.journal;
        // Whoever holds it may end before this shard does, and could then never let go.
        while journal.is_held.get() && !self.shard.shared.is_stopping() {
            journal.work.raised().await;
        }
        let mut batch = journal
            .pending
            .borrow_mut()
            .pop_front()
            .expect("only this task takes batches");
        if !self.file.has_room_for(&batch) {
            self.move_to_next_file().await?;
        }
        let is_awaited = journal.wanted.get() > journal.written.get();
        let is_last = journal.pending.borrow().is_empty();
        self.write(&mut batch, is_awaited && is_last).await?;
        self.sync_by = self
            .sync_by
            .min(self.shard.shared.now().plus_ms(LAZY_SYNC_MS));
        self.is_sealed = false;
        journal
            .written
            .set(BatchSequence(journal.written.get().0 + 1));
        journal.position.set(self.file.position());
        if self.file.is_synced() {
            self.note_synced();
        } else {
            self.shard.journal_progressed();
        }
        if batch.payload_bytes() <= 2 * MAX_BATCH_BYTES && journal.spare.borrow().len() < 2 {
            batch.clear();
            journal.spare.borrow_mut().push(batch);
        }
        if self.file.is_half_full() && self.next.is_none() {
            self.next = Some(self.prepare_next_file());
        }
        Ok(())
    }

    async fn write(&mut self, batch: &mut FrameBuffer, sync_follows: bool) -> Result<()> {
        if sync_follows && self.file.is_synced() {
            match self.file.write_through(batch).await {
                Err(error) if error.kind() == ErrorKind::DiskFull => {}
                // Any other failure may be that of the sync, which is never tried again.
                outcome => return outcome,
            }
        } else if self.file.write(batch).await.is_ok() {
            return Ok(());
        }
        // What was confirmed as written must not wait for its sync until the disk has room.
        self.sync().await?;
        self.shard
            .retry_when_disk_full(async || self.file.write(batch).await)
            .await
    }

    fn prepare_next_file(&self) -> flume::Receiver<Result<JournalFile>> {
        let (shard, number) = (self.shard.clone(), self.file.position().number + 1);
        let (done, next) = flume::bounded(1);
        self.shard.host.spawn(Box::pin(async move {
            drop(done.send(shard.create_journal(shard.expect_store(), number).await))
        }));
        next
    }

    async fn move_to_next_file(&mut self) -> Result<()> {
        let next = self.next.take().unwrap_or_else(|| self.prepare_next_file());
        if next.is_empty() {
            self.sync().await?;
        }
        let next = next
            .recv_async()
            .await
            .map_err(|_| self.shard.shared.stop_reason())??;
        self.shard
            .retry_when_disk_full(async || self.file.end().await)
            .await?;
        self.file = next;
        self.store.journal.position.set(self.file.position());
        self.note_synced();
        self.store.note_journal_growth();
        Ok(())
    }
}
