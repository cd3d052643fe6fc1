//! A shard's write-ahead log, with group commit: records gather in batches while the
//! [`JournalWriter`] writes and syncs the batch before. Full batches are written during that sync.
//!
//! No timer waits to fill a batch. A batch is synced at once if a reply needs that, and otherwise
//! soon after. A batch that has only *deferred* records, which no one is waiting for, is not even
//! written at once. It waits a few milliseconds for a record that is, and shares that one's sync.
//!
//! Invariant: `synced <= written <= newest`, and `pending` has the batches after `written` that the
//! writer has not taken.

mod large;
mod quiet;
mod shares;
mod writer;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

pub use self::shares::{Append, Deferral, JournalRoom, JournalShares};
pub use self::writer::JournalWriter;
use crate::model::codec::Codec;
use crate::runtime::Signal;
use crate::storage::{FileName, FrameBuffer, JournalPosition};

/// Publishes wait while this many batches are not yet written. Quiet ones wait at twice as many.
pub const MAX_PENDING_BATCHES: usize = 8;
const MAX_BATCH_BYTES: usize = 512 << 10;
/// How many emptied buffers are kept for reuse, and how many obsolete files.
const MAX_SPARES: usize = 2;

/// The number of a batch. The default is below every batch, and so counts as synced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct JournalBatchId(u64);

#[derive(Default)]
pub struct Journal {
    /// Records go into the last of these.
    pending: RefCell<VecDeque<FrameBuffer>>,
    spare_buffers: RefCell<Vec<FrameBuffer>>,
    batch_bytes: usize,
    newest: Cell<JournalBatchId>,
    written: Cell<JournalBatchId>,
    synced: Cell<JournalBatchId>,
    /// The newest batch that has a record which is not deferred.
    write_requested: Cell<JournalBatchId>,
    /// The newest batch that a reply needs synced.
    sync_requested: Cell<JournalBatchId>,

    /// Where the next batch will go.
    position: Cell<JournalPosition>,
    /// Publishes wait while the journal is at or beyond the file with this number. One large
    /// message can fill that file, so quiet publishes go on into the next, up to `reserve_bytes`.
    file_limit: Cell<u64>,
    reserve_bytes: u64,
    /// Files that no checkpoint needs any more.
    spare_files: RefCell<Vec<FileName>>,
    /// How many of those are kept beyond [`MAX_SPARES`].
    extra_spares: Cell<usize>,

    is_paused: Cell<bool>,
    is_closing: Cell<bool>,
    wake_writer: Signal,
    closed: Signal,
}

impl JournalBatchId {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl Journal {
    pub fn new(file_bytes: u64) -> Self {
        Self {
            batch_bytes: MAX_BATCH_BYTES.min(file_bytes as usize / 8),
            file_limit: Cell::new(u64::MAX),
            // The next file is made when this one is half full.
            reserve_bytes: file_bytes / 4,
            ..Self::default()
        }
    }

    /// Returns the batch that has the record.
    #[inline]
    pub fn append(&self, record: &impl Codec) -> JournalBatchId {
        let batch = self.append_deferred(record);
        self.request_write(batch);
        batch
    }

    /// The same, for a record that may wait for the next write.
    #[inline]
    pub fn append_deferred(&self, record: &impl Codec) -> JournalBatchId {
        let mut pending = self.pending.borrow_mut();
        if pending
            .back()
            .is_none_or(|open| open.payload_bytes() >= self.batch_bytes)
        {
            pending.push_back(self.spare_buffers.borrow_mut().pop().unwrap_or_default());
            self.newest.update(JournalBatchId::next);
            self.wake_writer.raise();
        }
        record.gather(pending.back_mut().expect("a batch is open").gather());
        self.newest.get()
    }

    #[inline]
    pub fn request_write(&self, batch: JournalBatchId) {
        debug_assert!(batch <= self.newest.get());
        if batch > self.write_requested.get() {
            self.write_requested.set(batch);
            self.wake_writer.raise();
        }
    }

    pub fn request_sync(&self, batch: JournalBatchId) {
        self.request_write(batch);
        if batch > self.sync_requested.get() {
            self.sync_requested.set(batch);
            self.wake_writer.raise();
        }
    }

    pub fn is_written(&self, batch: JournalBatchId) -> bool {
        batch <= self.written.get()
    }

    pub fn is_synced(&self, batch: JournalBatchId) -> bool {
        batch <= self.synced.get()
    }

    pub fn newest(&self) -> JournalBatchId {
        self.newest.get()
    }

    pub fn written(&self) -> JournalBatchId {
        self.written.get()
    }

    pub fn synced(&self) -> JournalBatchId {
        self.synced.get()
    }

    /// The size at which a batch is closed.
    pub fn batch_bytes(&self) -> usize {
        self.batch_bytes
    }

    pub fn room(&self) -> JournalRoom {
        let pending = self.pending.borrow().len();
        let JournalPosition { number, byte } = self.position.get();
        let limit = self.file_limit.get();
        if pending < MAX_PENDING_BATCHES && number < limit {
            JournalRoom::All
        } else if pending < 2 * MAX_PENDING_BATCHES
            && (number, byte) < (limit.saturating_add(1), self.reserve_bytes)
        {
            JournalRoom::Quiet
        } else {
            JournalRoom::None
        }
    }

    pub fn position(&self) -> JournalPosition {
        self.position.get()
    }

    pub fn set_file_limit(&self, number: u64) {
        self.file_limit.set(number);
    }

    /// Takes files that a checkpoint has made obsolete, to write them again.
    pub fn recycle(&self, files: impl Iterator<Item = FileName>) {
        self.spare_files.borrow_mut().extend(files);
    }

    pub fn set_extra_spares(&self, count: usize) {
        self.extra_spares.set(count);
    }

    /// Takes out the obsolete files beyond those worth keeping.
    pub fn take_surplus_files(&self) -> Vec<FileName> {
        let mut spare_files = self.spare_files.borrow_mut();
        let kept = spare_files.len().min(MAX_SPARES + self.extra_spares.get());
        spare_files.split_off(kept)
    }

    /// No further batch is written while it is paused.
    pub fn set_paused(&self, is_paused: bool) {
        self.is_paused.set(is_paused);
        self.wake_writer.raise();
    }

    /// Waits until all that was appended is synced.
    pub async fn close(&self) {
        self.is_closing.set(true);
        self.wake_writer.raise();
        self.closed.raised().await;
    }
}
