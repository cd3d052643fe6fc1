//! Decides whether a checkpoint that is due by the journal's length can wait.
//!
//! A checkpoint writes every unacked message a second time. With large messages, those that are
//! only on their way through a consumer can be as much as a journal file. So while consumers keep
//! up, checkpoints are spaced out until those messages are a small part of what the disk writes.
//!
//! Invariant: publishers wait before the tails outgrow [`Sizes::tail_files`], so the reserve still
//! has room for them.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::cache::Resident;
use super::sizes::{Sizes, UNCHECKPOINTED_FILES};
use super::store::Store;
use crate::runtime::Signal;
use crate::shard::Shard;
use crate::storage::{DiskSpace, JournalPosition};

/// A checkpoint can wait until the journal has this many times the bytes that it would copy.
const JOURNAL_MULTIPLE: u64 = 16;
/// These bound what it adds to the time to recover.
const MAX_FILES: u64 = 12;
const MAX_BYTES: u64 = 192 << 20;
/// The disk must have this many times the reserve free.
const RESERVE_MULTIPLE: u64 = 16;
/// A journal that takes longer than this to fill a file gains nothing from being long.
const SHORTEN_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Postponement {
    /// The number of the journal file in which the last checkpoint began.
    last_start: Cell<u64>,
    /// Whether the disk had room for a longer journal when it was last measured.
    is_allowed: Cell<bool>,
    /// Whether a checkpoint is being put off.
    is_active: Cell<bool>,
    has_postponed: Signal,
}

impl Postponement {
    /// Called when the journal's length calls for a checkpoint. Returns whether that can wait.
    pub(super) fn try_postpone(&self, store: &Store) -> bool {
        let number = store.journal.position().number;
        let resident = store.cache.resident();
        let files = number - self.last_start.get();
        let waits = self.is_allowed.get() && is_worthwhile(files, resident, &store.sizes);
        if waits || self.is_active.get() {
            let limit = number + files_left(resident, &store.sizes);
            store.journal.set_file_limit(limit);
        }
        if waits {
            self.is_active.set(true);
            self.has_postponed.raise();
        }
        waits
    }

    /// With `false`, a checkpoint that has been put off runs now, and so frees the journal's files.
    pub(super) fn set_allowed(&self, store: &Store, is_allowed: bool) {
        self.is_allowed.set(is_allowed);
        if !is_allowed && self.is_active.get() {
            store.checkpointer.request();
        }
    }

    /// The next checkpoint is likely to be put off for as long as this one was, so the journal keeps
    /// that many files for reuse.
    pub(super) fn on_checkpoint(&self, store: &Store, start: JournalPosition) {
        let files = start.number - self.last_start.replace(start.number);
        let was_postponed = self.is_active.take() && self.is_allowed.get();
        let extra_spares = if was_postponed { files as usize } else { 0 };
        store.journal.set_extra_spares(extra_spares);
    }

    /// The task that gives back the disk space of a long journal, once it has little traffic. That is
    /// so on a full disk too, where no checkpoint may succeed.
    pub async fn shorten_quiet_journal(shard: Rc<Shard>) {
        let store = shard.expect_store();
        let this = &store.postponement;
        loop {
            this.has_postponed.raised().await;
            let mut number = None;
            while number != Some(store.journal.position().number) {
                number = Some(store.journal.position().number);
                shard.host.sleep(SHORTEN_AFTER).await;
            }
            if this.is_active.take() {
                store.checkpointer.request();
            }
            store.journal.set_extra_spares(0);
            for surplus in store.journal.take_surplus_files() {
                store.dir.remove_or_warn(surplus).await;
            }
        }
    }
}

/// The most that a partition holds while its consumers count as keeping up, and the most that the
/// tails hold while a checkpoint waits.
pub fn in_transit_limit_bytes(sizes: &Sizes) -> u64 {
    (sizes.tail_files - 1) * sizes.journal_bytes
}

/// Whether the disk has room for a longer journal.
pub fn is_affordable(space: DiskSpace, sizes: &Sizes) -> bool {
    space.free_bytes / RESERVE_MULTIPLE >= sizes.reserve_bytes
}

/// `files` is how many the journal has filled since the last checkpoint.
fn is_worthwhile(files: u64, resident: Resident, sizes: &Sizes) -> bool {
    let journal_bytes = files * sizes.journal_bytes;
    files < MAX_FILES
        && journal_bytes < MAX_BYTES
        && resident.tail_bytes as u64 <= in_transit_limit_bytes(sizes)
        && resident.in_transit_bytes as u64 * JOURNAL_MULTIPLE > journal_bytes
}

/// How many more files publishers may fill before a checkpoint has taken the tails.
fn files_left(resident: Resident, sizes: &Sizes) -> u64 {
    let taken = (resident.tail_bytes as u64).div_ceil(sizes.journal_bytes);
    UNCHECKPOINTED_FILES.min(sizes.tail_files.saturating_sub(taken))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn files_until_checkpoint(journal_mib: u64, tail_bytes: usize, in_transit_bytes: usize) -> u64 {
        let sizes = Sizes {
            journal_bytes: journal_mib << 20,
            segment_bytes: journal_mib << 22,
            reserve_bytes: journal_mib << 22,
            tail_files: 5,
            ring_bytes: 32 * MIB,
        };
        let resident = Resident {
            tail_bytes,
            in_transit_bytes,
            cached_bytes: 0,
        };
        let waits = |files: &u64| is_worthwhile(*files, resident, &sizes);
        assert!(!waits(&1) || files_left(resident, &sizes) > 0);
        1 + (1..).take_while(waits).count() as u64
    }

    #[test]
    fn checkpoints_are_spaced_by_what_is_in_transit() {
        assert_eq!(files_until_checkpoint(16, 200 << 10, 200 << 10), 1);
        assert_eq!(files_until_checkpoint(16, 4 * MIB, 4 * MIB), 4);
        assert_eq!(files_until_checkpoint(16, 64 * MIB, 64 * MIB), 12);
    }

    #[test]
    fn checkpoint_does_not_wait_for_a_backlog_or_with_a_long_journal() {
        assert_eq!(files_until_checkpoint(16, 16 * MIB, 0), 1);
        assert_eq!(files_until_checkpoint(16, 65 * MIB, 16 * MIB), 1);
        assert_eq!(files_until_checkpoint(256, 32 * MIB, 32 * MIB), 1);
    }
}
