//! What a backup needs of the shards: that they keep the files it is copying, and one instant to
//! copy them as of.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::future::try_join_all;

use super::store::Store;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::PartitionId;
use crate::shard::shared::Shared;
use crate::storage::{FileName, JournalPosition, Segment};

/// Each backup has a few MiB of buffers, which the budget does not count.
const MAX_PINS: usize = 4;

/// Keeps every shard from deleting or reusing the files that it has now, until this is narrowed or
/// dropped.
pub struct BackupGuard {
    shared: Arc<Shared>,
    id: u64,
}

enum Kept {
    Everything { first_journal: u64 },
    Segments(Arc<BTreeSet<FileName>>),
}

/// One shard's side of all pins.
#[derive(Default)]
pub(in crate::shard) struct Pins {
    kept: RefCell<BTreeMap<u64, Kept>>,
    /// Garbage that waits for a pin to go.
    spared: RefCell<Vec<(PartitionId, Segment)>>,
}

impl Pins {
    /// No journal file from this one on may be reused.
    pub fn first_journal(&self) -> u64 {
        let first = |kept: &Kept| {
            if let Kept::Everything { first_journal } = kept {
                *first_journal
            } else {
                u64::MAX
            }
        };
        self.kept
            .borrow()
            .values()
            .map(first)
            .min()
            .unwrap_or(u64::MAX)
    }

    /// Takes charge of a segment that is due to be deleted, if it is pinned. Returns whether it is.
    pub fn spare(&self, partition: PartitionId, segment: &Segment) -> bool {
        let is_pinned = self.kept.borrow().values().any(|kept| match kept {
            Kept::Everything { .. } => true,
            Kept::Segments(names) => names.contains(&segment.name(partition)),
        });
        self.spared
            .borrow_mut()
            .extend(is_pinned.then(|| (partition, segment.clone())));
        is_pinned
    }
}

impl BackupGuard {
    pub async fn take(shared: &Arc<Shared>) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let pin @ Self { id, .. } = Self {
            shared: shared.clone(),
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
        };
        pin.everywhere(move |store| {
            let mut kept = store.pins.kept.borrow_mut();
            if kept.len() >= MAX_PINS {
                let message = format!(
                    "{MAX_PINS} backups are under way, which is the limit; wait for one to end"
                );
                return Err(Error::new(ErrorKind::Full, message));
            }
            kept.insert(
                id,
                Kept::Everything {
                    first_journal: store.first_journal.get(),
                },
            );
            Ok(())
        })
        .await?;
        Ok(pin)
    }

    /// Where each shard's journal has been written to. One cut may be taken at a time, and is
    /// awaited to its end.
    ///
    /// Every journal is held before any is measured. So a record within the cut was made before the
    /// first measure, and whatever it waited for on another shard had been written by then, and is
    /// within the cut too.
    pub async fn cut(&self) -> Result<Vec<JournalPosition>> {
        self.everywhere(|store| {
            store.journal.set_held(true);
            Ok(())
        })
        .await?;
        let measured = self.everywhere(|store| {
            store.journal.set_held(false);
            Ok(store.journal.position())
        });
        // A stop lets the journals go early.
        measured.await.and_then(|cut| {
            if self.shared.is_stopping() {
                Err(self.shared.stop_reason())
            } else {
                Ok(cut)
            }
        })
    }

    /// Lets go of everything but `segments`.
    pub fn narrow(&self, segments: BTreeSet<FileName>) {
        self.loosen(Some(Arc::new(segments)));
    }

    fn loosen(&self, segments: Option<Arc<BTreeSet<FileName>>>) {
        let id = self.id;
        drop(self.everywhere(move |store| {
            let mut kept = store.pins.kept.borrow_mut();
            if kept.remove(&id).is_some() {
                kept.extend(
                    segments
                        .clone()
                        .map(|segments| (id, Kept::Segments(segments))),
                );
                store.garbage.borrow_mut().extend(store.pins.spared.take());
                store.request_checkpoint();
            }
            Ok(())
        }));
    }

    /// Runs `work` on every shard, in the order of the calls, whether or not the result is awaited.
    fn everywhere<T, W>(&self, work: W) -> impl Future<Output = Result<Vec<T>>> + use<T, W>
    where
        T: Send + 'static,
        W: Fn(&Store) -> Result<T> + Clone + Send + 'static,
    {
        try_join_all((0..self.shared.shard_count()).map(|index| {
            let work = work.clone();
            self.shared.run(index, move |shard| {
                std::future::ready(work(shard.expect_store()))
            })
        }))
    }
}

impl Drop for BackupGuard {
    fn drop(&mut self) {
        self.loosen(None);
    }
}
