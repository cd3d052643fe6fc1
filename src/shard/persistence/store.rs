//! A shard's storage as a whole: its sizes, its counts, and what it does when the disk is full.
//!
//! A reserve file holds back space. The first write that finds the disk full deletes it and has
//! publishes refused, so that leases, acks and the checkpoints that free space can go on.
//! Publishing resumes once the reserve fits again.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::backup_guard::Pins;
use super::journal_share::Shares;
use super::journal_writer::Journal;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::{Epoch, GroupId, Offset, PartitionId};
use crate::runtime::Signal;
use crate::shard::Shard;
use crate::shard::maintenance::account;
use crate::shard::runtime::{PartitionRuntime, Resident};
use crate::storage::{ALIGNMENT, Dir, DiskSpace, FileName, Generation, Open, Segment, Segments};

const MAX_JOURNAL_BYTES: u64 = 16 << 20;
const MIN_JOURNAL_BYTES: u64 = 64 << 10;
/// The most journal files that a shard fills before a checkpoint catches up, which bounds the time
/// to recover.
pub const UNCHECKPOINTED_FILES: u64 = 3;
const RETRY: Duration = Duration::from_millis(100);
/// How many times a write is tried while the broker starts or closes, when no one can wait for
/// space.
const IMPATIENT_TRIES: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub journal_bytes: u64,
    pub segment_bytes: u64,
    /// For the whole broker.
    pub reserve_bytes: u64,
    /// How much a shard keeps of messages that only the journal has, and the same again of those
    /// read back.
    pub ring_bytes: usize,
}

impl Sizes {
    /// Journals and the reserve together take at most an eighth of a small file system.
    pub fn fit(space: DiskSpace, shared: &crate::shard::Shared, shard: usize) -> Self {
        let shards = shared.shard_count() as u64;
        let fitting = (space.total_bytes / 64 / shards).clamp(MIN_JOURNAL_BYTES, MAX_JOURNAL_BYTES);
        let journal_of = |tuning: &crate::shard::Tuning| {
            tuning
                .journal_bytes
                .unwrap_or(fitting)
                .next_multiple_of(ALIGNMENT as u64)
        };
        let journal_bytes = journal_of(&shared.tunings[shard]);
        Self {
            journal_bytes,
            segment_bytes: journal_bytes * 4,
            reserve_bytes: shared.tunings.iter().map(journal_of).sum::<u64>()
                * (UNCHECKPOINTED_FILES + 1),
            ring_bytes: shared.tunings[shard].ring_bytes,
        }
    }
}

pub struct Store {
    pub(in crate::shard) dir: Dir,
    pub(in crate::shard) epoch: Epoch,
    pub(in crate::shard) shard: u32,
    pub(in crate::shard) sizes: Sizes,
    pub(in crate::shard) journal: Journal,
    pub(in crate::shard) shares: Shares,
    pub(in crate::shard) segments: Segments,
    pub(in crate::shard) resident: Cell<Resident>,
    /// Ranges of messages that can be let go from memory, oldest first.
    pub(in crate::shard) cached: RefCell<VecDeque<(PartitionId, Range<Offset>)>>,
    /// Loads that wait for their turn, the tasks that run them, and the segments that those are
    /// reading.
    pub(in crate::shard) queued_loads: RefCell<VecDeque<(PartitionId, Offset)>>,
    pub(in crate::shard) loaders: Cell<usize>,
    pub(in crate::shard) being_read: RefCell<Vec<u64>>,
    /// Segments to delete after the next checkpoint, which will not name them.
    pub(in crate::shard) garbage: RefCell<Vec<(PartitionId, Segment)>>,
    pub(in crate::shard) pins: Pins,
    /// Partitions with segments that have lost messages since they were last looked at.
    pub(in crate::shard) untidy: RefCell<BTreeSet<PartitionId>>,
    /// The first journal file that recovery would read, and the first that calls for a new
    /// checkpoint.
    pub(in crate::shard) first_journal: Cell<u64>,
    pub(in crate::shard) checkpoint_at_file: Cell<u64>,
    pub(in crate::shard) wants_checkpoint: Cell<bool>,
    pub(in crate::shard) chores: Signal,
}

pub fn disk_full() -> Error {
    let message = "the data directory's file system is full; consume or purge messages, or make space, and publishing resumes";
    Error::new(ErrorKind::DiskFull, message)
}

impl Store {
    pub(in crate::shard) fn new(dir: Dir, epoch: Epoch, shard: usize, sizes: Sizes) -> Self {
        Self {
            segments: Segments::new(dir.clone(), epoch, sizes.segment_bytes),
            journal: Journal::new(sizes.journal_bytes),
            dir,
            epoch,
            shard: shard as u32,
            sizes,
            shares: Shares::default(),
            resident: Cell::default(),
            cached: RefCell::default(),
            queued_loads: RefCell::default(),
            loaders: Cell::new(0),
            being_read: RefCell::default(),
            garbage: RefCell::default(),
            pins: Pins::default(),
            untidy: RefCell::default(),
            first_journal: Cell::new(0),
            checkpoint_at_file: Cell::new(1),
            wants_checkpoint: Cell::new(false),
            chores: Signal::default(),
        }
    }

    pub(in crate::shard) fn account(&self, old: Resident, new: Resident) {
        self.resident.update(|total| Resident {
            tail_bytes: total.tail_bytes + new.tail_bytes - old.tail_bytes,
            cached_bytes: total.cached_bytes + new.cached_bytes - old.cached_bytes,
        });
    }

    pub(in crate::shard) fn request_checkpoint(&self) {
        self.wants_checkpoint.set(true);
        self.chores.raise();
    }

    pub(in crate::shard) fn note_journal_growth(&self) {
        if self.journal.position().number >= self.checkpoint_at_file.get() {
            self.request_checkpoint();
        }
    }

    pub(in crate::shard) fn discard(&self, partition: PartitionId, segments: Vec<Segment>) {
        if !segments.is_empty() {
            self.garbage
                .borrow_mut()
                .extend(segments.into_iter().map(|segment| (partition, segment)));
            self.chores.raise();
        }
    }
}

impl Shard {
    /// For the tasks that run only where there is a store.
    pub(in crate::shard) fn expect_store(&self) -> &Store {
        self.store().expect("the shard has a data directory")
    }

    /// Opens the new generation's journal and writes its first checkpoint. Returns the files that
    /// are now in use.
    pub async fn start_storage(
        self: &Rc<Self>,
        generation: Generation,
        sizes: Sizes,
        group_exists: impl Fn(GroupId) -> bool,
    ) -> Result<Vec<FileName>> {
        let dir = self
            .dir()
            .expect("the shard has a data directory")
            .salted(generation.salt);
        let store = self
            .store
            .get_or_init(|| Store::new(dir, generation.epoch, self.index, sizes));
        self.forget_sources(group_exists);
        self.runtimes
            .borrow_mut()
            .values_mut()
            .for_each(|runtime| account(self, runtime));
        self.start_journalling(self.create_journal(store, 0).await?);
        self.retry_when_disk_full(async || self.checkpoint().await)
            .await?;
        let names = |(id, runtime): (&PartitionId, &PartitionRuntime)| -> Vec<_> {
            runtime
                .segments
                .iter()
                .flat_map(|segment| [segment.name(*id), segment.index_name(*id)])
                .collect()
        };
        Ok(self
            .runtimes
            .borrow()
            .iter()
            .flat_map(|(id, runtime)| names((id, runtime)))
            .collect())
    }

    pub(in crate::shard) async fn stop_storage(&self) {
        if let Some(store) = self.store().filter(|_| self.run_queue.borrow().is_serving) {
            for runtime in self.runtimes.borrow_mut().values_mut() {
                runtime.partition.close(self.shared.now());
                self.journal_records(runtime);
            }
            store.journal.close().await;
        }
    }

    /// Notes after a poll what the partition needs of storage.
    pub(in crate::shard) fn tend_storage(
        self: &Rc<Self>,
        runtime: &mut PartitionRuntime,
        had_messages: u64,
    ) {
        let Some(store) = self.store() else { return };
        self.read_ahead(runtime);
        if runtime.is_starved_by_its_tail()
            || store.resident.get().tail_bytes > store.sizes.ring_bytes
        {
            store.request_checkpoint();
        }
        let has_shrunk =
            !runtime.segments.is_empty() && runtime.partition.retained().len() < had_messages;
        if has_shrunk && store.untidy.borrow_mut().insert(runtime.partition.id()) {
            store.chores.raise();
        }
    }

    /// Runs `write` until the disk has room for it and the process has a descriptor.
    pub async fn retry_when_disk_full<T>(
        self: &Rc<Self>,
        mut write: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        for tries in 1.. {
            let error = match write().await {
                Err(error) if matches!(error.kind(), ErrorKind::DiskFull | ErrorKind::Full) => {
                    error
                }
                outcome => return outcome,
            };
            if tries >= IMPATIENT_TRIES
                && (!self.run_queue.borrow().is_serving || self.shared.is_stopping())
            {
                return Err(error);
            }
            if !(error.kind() == ErrorKind::DiskFull && self.release_reserve(&error).await?) {
                self.sleep(RETRY).await;
            }
        }
        unreachable!("the tries do not run out")
    }

    /// Has publishes refused, and frees the reserve. Returns false if that had been done already.
    pub async fn release_reserve(self: &Rc<Self>, cause: &Error) -> Result<bool> {
        if self.shared.is_disk_full.swap(true, Ordering::SeqCst) {
            return Ok(false);
        }
        tracing::warn!(%cause, "the disk is full: publishes are refused until there is room");
        self.expect_store().dir.remove(FileName::Reserve).await?;
        let shard = self.clone();
        self.host.spawn(Box::pin(async move {
            shard.sleep(RETRY * 5).await;
            while !shard.run_queue.borrow().is_serving || shard.take_reserve(true).await.is_err() {
                shard.sleep(RETRY * 5).await;
            }
            shard.shared.is_disk_full.store(false, Ordering::SeqCst);
            tracing::info!("the disk has room again: publishing resumes");
        }));
        Ok(true)
    }

    /// Makes the reserve file. With `needs_margin`, it also wants room for some publishing beyond
    /// it.
    pub async fn take_reserve(&self, needs_margin: bool) -> Result<()> {
        let Store { dir, sizes, .. } = self.expect_store();
        if needs_margin
            && dir.space().await?.free_bytes < sizes.reserve_bytes + sizes.reserve_bytes / 4
        {
            return Err(disk_full());
        }
        let allocated = dir
            .open(FileName::Reserve, Open::Create)
            .await?
            .allocate(sizes.reserve_bytes)
            .await;
        if allocated.is_err() {
            dir.remove(FileName::Reserve).await?;
        }
        allocated
    }
}
