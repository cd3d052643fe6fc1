//! Decides whether a checkpoint that is due by the journal's length can wait.
//!
//! A checkpoint writes every unacked message a second time. With large messages, those that are
//! only on their way through a consumer can be as much as a journal file. So while consumers keep
//! up, checkpoints are spaced out until those messages are a small part of what the disk writes.
//!
//! Invariant: the tails never exceed [`UNCHECKPOINTED_FILES`] journal files by more than they would
//! without this, so the reserve still has room for them.

use super::cache::Resident;
use super::sizes::{Sizes, UNCHECKPOINTED_FILES};
use crate::storage::DiskSpace;

/// A checkpoint can wait until the journal has this many times the bytes that it would copy.
const JOURNAL_MULTIPLE: u64 = 16;
/// These bound what it adds to the time to recover.
const MAX_FILES: u64 = 12;
const MAX_BYTES: u64 = 192 << 20;
/// The disk must have this many times the reserve free.
const RESERVE_MULTIPLE: u64 = 16;

/// The most that a partition holds while its consumers count as keeping up, and the most that the
/// tails hold while a checkpoint waits.
pub fn in_transit_limit_bytes(sizes: &Sizes) -> u64 {
    (UNCHECKPOINTED_FILES - 1) * sizes.journal_bytes
}

/// Whether the disk has room for a longer journal.
pub fn is_affordable(space: DiskSpace, sizes: &Sizes) -> bool {
    space.free_bytes / RESERVE_MULTIPLE >= sizes.reserve_bytes
}

/// `files` is how many the journal has filled since the last checkpoint.
pub fn is_worthwhile(files: u64, resident: Resident, sizes: &Sizes) -> bool {
    let journal_bytes = files * sizes.journal_bytes;
    files < MAX_FILES
        && journal_bytes < MAX_BYTES
        && resident.tail_bytes as u64 <= in_transit_limit_bytes(sizes)
        && resident.in_transit_bytes as u64 * JOURNAL_MULTIPLE > journal_bytes
}

/// How many more files publishers may fill before a checkpoint has taken the tails.
pub fn files_left(resident: Resident, sizes: &Sizes) -> u64 {
    let taken = (resident.tail_bytes as u64).div_ceil(sizes.journal_bytes);
    UNCHECKPOINTED_FILES.saturating_sub(taken)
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
        assert_eq!(files_until_checkpoint(16, 32 * MIB, 32 * MIB), 12);
    }

    #[test]
    fn checkpoint_does_not_wait_for_a_backlog_or_with_a_long_journal() {
        assert_eq!(files_until_checkpoint(16, 16 * MIB, 0), 1);
        assert_eq!(files_until_checkpoint(16, 33 * MIB, 16 * MIB), 1);
        assert_eq!(files_until_checkpoint(256, 32 * MIB, 32 * MIB), 1);
    }
}
