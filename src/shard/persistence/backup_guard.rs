//! What a backup needs of the shards: that they keep the files it is copying, and one instant to
//! copy them as of.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::fence;
use super::store::Store;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::PartitionId;
use crate::shard::shared::Shared;
use crate::shard::{Shard, replication};
use crate::storage::{FileName, JournalPosition, Segment, SegmentFault};

/// Each backup has a few MiB of buffers, which the budget does not count.
const MAX_BACKUPS: usize = 4;

/// Keeps every shard from deleting or reusing the files that it has now, until this is narrowed or
/// dropped.
pub struct BackupGuard {
    shared: Arc<Shared>,
    id: u64,
}

/// The files that one shard keeps for backups.
#[derive(Default)]
pub struct BackupHolds {
    /// By the id of their guard.
    holds: RefCell<BTreeMap<u64, BackupHold>>,
    /// Segments that would have been deleted.
    kept: RefCell<Vec<(PartitionId, Segment)>>,
}

enum BackupHold {
    Everything { first_journal: u64 },
    Segments(Arc<BTreeSet<FileName>>),
}

impl BackupHolds {
    /// No journal file from this one on may be reused.
    pub fn first_journal(&self) -> u64 {
        let holds = self.holds.borrow();
        let firsts = holds.values().filter_map(|hold| match hold {
            BackupHold::Everything { first_journal } => Some(*first_journal),
            BackupHold::Segments(_) => None,
        });
        firsts.min().unwrap_or(u64::MAX)
    }

    /// Puts off the deletion of a segment if a backup needs it. Returns whether one does.
    pub fn keep_if_held(&self, partition: PartitionId, segment: &Segment) -> bool {
        let is_held = self.holds.borrow().values().any(|hold| match hold {
            BackupHold::Everything { .. } => true,
            BackupHold::Segments(names) => names.contains(&segment.name(partition)),
        });
        if is_held {
            self.kept.borrow_mut().push((partition, segment.clone()));
        }
        is_held
    }
}

impl BackupGuard {
    pub async fn take(shared: &Arc<Shared>) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let guard = Self {
            shared: shared.clone(),
            id,
        };
        let hold = move |store: &Store| {
            let mut holds = store.backups.holds.borrow_mut();
            if holds.len() >= MAX_BACKUPS {
                let message = format!(
                    "{MAX_BACKUPS} backups are running, which is the limit; wait for one to finish"
                );
                return Err(Error::new(ErrorKind::Full, message));
            }
            let first_journal = store.checkpointer.first_journal();
            holds.insert(id, BackupHold::Everything { first_journal });
            Ok(())
        };
        guard.on_every_shard(hold).await?;
        Ok(guard)
    }

    /// A consistent cut: where each shard's journal has been written to. Only one may be taken at a
    /// time, and it must not be cancelled.
    ///
    /// Every journal is paused before any position is read. So a record within the cut was made
    /// before the first reading. Whatever it waited for on another shard had been written by then,
    /// and is within the cut too.
    pub async fn cut(&self, shard: &Shard) -> Result<Vec<JournalPosition>> {
        if shard.replication().is_some() {
            return replication::cut(&self.shared).await;
        }
        let pause = |store: &Store| {
            store.journal.set_paused(true);
            Ok(())
        };
        let resume = |store: &Store| {
            store.journal.set_paused(false);
            Ok(store.journal.position())
        };
        self.on_every_shard(pause).await?;
        let cut = self.on_every_shard(resume).await?;
        // A stop resumes the journals early.
        if self.shared.is_stopping() {
            return Err(self.shared.stop_reason());
        }
        Ok(cut)
    }

    /// Has a partition fenced off, for a fault that the backup has found.
    pub async fn report(&self, partition: PartitionId, fault: SegmentFault) -> Result<()> {
        let owner = self.shared.shard_of(partition);
        let raising = self.shared.run(owner, async move |shard| {
            (shard.partitions).with(partition, |runtime| fence::raise(&shard, runtime, fault));
            Ok(())
        });
        raising.await
    }

    /// Releases everything but `segments`.
    pub fn narrow(&self, segments: BTreeSet<FileName>) {
        self.release_all_but(Some(Arc::new(segments)));
    }

    fn release_all_but(&self, segments: Option<Arc<BTreeSet<FileName>>>) {
        let id = self.id;
        drop(self.on_every_shard(move |store| {
            let mut holds = store.backups.holds.borrow_mut();
            if holds.remove(&id).is_some() {
                if let Some(segments) = &segments {
                    holds.insert(id, BackupHold::Segments(segments.clone()));
                }
                for (partition, segment) in store.backups.kept.take() {
                    store.checkpointer.discard(partition, [segment]);
                }
                store.checkpointer.request();
            }
            Ok(())
        }));
    }

    /// Runs `work` on every shard, in the order of the calls, whether or not the result is awaited.
    fn on_every_shard<T, W>(&self, work: W) -> impl Future<Output = Result<Vec<T>>> + use<T, W>
    where
        T: Send + 'static,
        W: Fn(&Store) -> Result<T> + Clone + Send + 'static,
    {
        (self.shared).run_on_all(move |shard| std::future::ready(work(shard.expect_store())))
    }
}

impl Drop for BackupGuard {
    fn drop(&mut self) {
        self.release_all_but(None);
    }
}
