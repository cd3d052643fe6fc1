//! Decides when to write a [`checkpoint`], and deletes the files that it makes obsolete.
//!
//! One runs when the journal moves to a new file, when messages that only the journal has take too
//! much memory, and soon after segments have become mostly garbage. The first of those may be put
//! off: see [`postponement`](super::postponement).
//!
//! A checkpoint that cannot be written is tried again, since the journal still has every record.
//! Only a failed sync stops the broker.
//!
//! Invariant: a segment is deleted only after a checkpoint that does not name it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::select;
use futures_util::lock::{Mutex, MutexGuard};

use super::sizes::UNCHECKPOINTED_FILES;
use super::store::Store;
use super::{checkpoint, disk_space};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::PartitionId;
use crate::runtime::Signal;
use crate::shard::Shard;
use crate::shard::runtime::PartitionRuntime;
use crate::storage::{FileName, JournalPosition, Segment};

/// How long garbage may gather before a checkpoint is run only to collect it.
const COLLECT_AFTER: Duration = Duration::from_millis(500);
/// The longest that a checkpoint leaves the disk to a large batch. The disk may be full, and that
/// batch waiting for the room which the checkpoint frees.
const LARGE_BATCH_WAIT: Duration = Duration::from_millis(250);
const RECHECK_INTERVAL: Duration = Duration::from_millis(1);
const FIRST_WRITE_RETRY: Duration = Duration::from_millis(50);
const MAX_WRITE_RETRY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Checkpointer {
    is_requested: Cell<bool>,
    /// The number of the first journal file that recovery would read.
    first_journal: Cell<u64>,
    /// The next checkpoint is due once the journal is beyond the file with this number.
    due_after_journal: Cell<u64>,
    /// Segments to delete after the next checkpoint.
    garbage: RefCell<Vec<(PartitionId, Segment)>>,
    /// Partitions whose segments have lost messages since they were last looked at.
    shrunk: RefCell<BTreeSet<PartitionId>>,
    wake: Signal,
    /// Held while a checkpoint is under way.
    busy: Mutex<()>,
    /// How many have begun, and the number of the last that took effect.
    begun: Cell<u64>,
    last_finished: Cell<u64>,
    /// Raised when a checkpoint has been written, and its garbage deleted.
    pub(super) finished: Signal,
}

impl Checkpointer {
    pub fn request(&self) {
        self.is_requested.set(true);
        self.wake.raise();
    }

    /// Requests a checkpoint if the journal has grown enough for one.
    pub fn note_journal_position(&self, store: &Store) {
        let number = store.journal.position().number;
        if number <= self.due_after_journal.get() || self.is_requested.get() {
            return;
        }
        if !store.postponement.try_postpone(store) {
            self.request();
        }
    }

    pub fn note_shrunk(&self, partition: PartitionId) {
        if self.shrunk.borrow_mut().insert(partition) {
            self.wake.raise();
        }
    }

    /// Has `segments` deleted after the next checkpoint.
    pub fn discard(&self, partition: PartitionId, segments: impl IntoIterator<Item = Segment>) {
        for segment in segments {
            self.garbage.borrow_mut().push((partition, segment));
            self.wake.raise();
        }
    }

    pub fn first_journal(&self) -> u64 {
        self.first_journal.get()
    }

    /// Waits until no checkpoint is under way, and keeps the next from beginning.
    pub async fn pause(&self) -> MutexGuard<'_, ()> {
        self.busy.lock().await
    }

    /// Returns once a checkpoint that began after the call has taken effect.
    pub async fn checkpoint_now(&self, shard: &Rc<Shard>) -> Result<()> {
        let begun = self.begun.get();
        let _paused = self.pause().await;
        if self.last_finished.get() > begun {
            return Ok(());
        }
        self.checkpoint_with_retries(shard).await
    }

    /// The task that writes a shard's checkpoints.
    pub async fn run(shard: Rc<Shard>) {
        let this = &shard.expect_store().checkpointer;
        let mut collect_at = None;
        loop {
            let now = shard.shared.now();
            let has_garbage = !this.shrunk.borrow().is_empty() || !this.garbage.borrow().is_empty();
            collect_at = has_garbage.then(|| collect_at.unwrap_or(now + COLLECT_AFTER));
            if this.is_requested.get()
                || (collect_at.take_if(|at| *at <= now).is_some() && this.can_free_space(&shard))
            {
                wait_for_large_batch(&shard).await;
                if let Err(error) = this.checkpoint_now(&shard).await {
                    return give_up(&shard, &error);
                }
                collect_at = None;
            } else if let Some(at) = collect_at {
                select(this.wake.raised(), shard.host.sleep(at - now)).await;
            } else if this.shrunk.borrow().is_empty() {
                this.wake.raised().await;
            }
        }
    }

    /// Called when a checkpoint of `bytes` is durable. Recovery now reads the journal from `start`.
    pub(super) fn on_checkpoint(&self, shard: &Shard, start: JournalPosition, bytes: u64) {
        let store = shard.expect_store();
        let for_raft = (shard.replication()).map_or(u64::MAX, |it| it.logs.on_checkpoint());
        let first_needed = (store.backups.first_journal().min(for_raft)).min(start.number);
        let obsolete = self.first_journal.replace(first_needed)..first_needed;
        let names = obsolete.map(|number| FileName::Journal {
            epoch: store.epoch,
            shard: shard.index as u32,
            number,
        });
        store.postponement.on_checkpoint(store, start);
        store.journal.recycle(names);

        // The larger a checkpoint is, the more journal must pass before the next. That bounds the
        // share of the disk's bandwidth that checkpoints take.
        let due_after = start.number + bytes / store.sizes.journal_bytes;
        self.due_after_journal.set(due_after);
        store
            .journal
            .set_file_limit(due_after + UNCHECKPOINTED_FILES);

        // A partition that ran out of memory after its own snapshot may not be polled again.
        let is_any_starved = shard
            .partitions
            .any(PartitionRuntime::is_starved_by_its_tail);
        self.is_requested
            .set(is_any_starved || store.cache.are_tails_too_large());
        self.note_journal_position(store);
        shard.on_journal_progress();
    }

    /// Whether a checkpoint would delete or rewrite a segment.
    fn can_free_space(&self, shard: &Shard) -> bool {
        let store = shard.expect_store();
        let has_garbage = |runtime: &mut PartitionRuntime| {
            let retained = runtime.partition.retained();
            runtime.segments.iter().any(|it| it.is_dead(retained))
                || store.plan_rewrite(runtime).is_some()
        };
        let mut shrunk = self.shrunk.take().into_iter();
        !self.garbage.borrow().is_empty()
            || shrunk.any(|id| shard.partitions.with(id, has_garbage) == Some(true))
    }

    async fn checkpoint_with_retries(&self, shard: &Rc<Shard>) -> Result<()> {
        let mut delay = FIRST_WRITE_RETRY;
        loop {
            let round = async || self.checkpoint_and_delete(shard).await;
            match disk_space::retry_when_full(shard, round).await {
                Err(error) if error.kind() == ErrorKind::Io && !shard.shared.is_stopping() => {
                    tracing::error!(
                        %error,
                        "a checkpoint failed, and publishers may be blocked until the next \
                         attempt; check the disk"
                    );
                }
                outcome => return outcome,
            }
            select(shard.host.sleep(delay), pin!(shard.shared.stopping())).await;
            delay = (delay * 2).min(MAX_WRITE_RETRY);
        }
    }

    async fn checkpoint_and_delete(&self, shard: &Rc<Shard>) -> Result<()> {
        let store = shard.expect_store();
        self.begun.update(|count| count + 1);
        checkpoint::write(shard).await?;
        self.last_finished.set(self.begun.get());
        for surplus in store.journal.take_surplus_files() {
            store.dir.remove(surplus).await?;
        }
        while let Some((partition, segment)) = { self.garbage.borrow_mut().pop() } {
            if store.backups.keep_if_held(partition, &segment) {
                continue;
            }
            while store.loader.is_reading(&segment) {
                shard.host.sleep(RECHECK_INTERVAL).await;
            }
            store.segments.remove(partition, &segment).await;
        }
        self.finished.raise();
        store.dir.sync_names().await
    }
}

/// Sharing the disk with a large batch would double the wait of the confirms behind it.
async fn wait_for_large_batch(shard: &Shard) {
    let shares = &shard.expect_store().shares;
    let deadline = shard.shared.now() + LARGE_BATCH_WAIT;
    while shares.borrow().has_unsynced_large_batch() && shard.shared.now() < deadline {
        shard.host.sleep(RECHECK_INTERVAL).await;
    }
}

fn give_up(shard: &Shard, error: &Error) {
    let was_retried = disk_space::is_lack_of_room(error) || error.kind() == ErrorKind::Io;
    if !(shard.shared.is_stopping() && was_retried) {
        return shard.shared.fail(error);
    }
    // Every record is still in the journal, so a close loses nothing. But the publishes that are
    // left must not wait for a checkpoint.
    shard.expect_store().journal.set_file_limit(u64::MAX);
    shard.on_journal_progress();
}
