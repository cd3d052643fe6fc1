//! The sizes of a shard's files and caches.

use crate::shard::{Shared, Tuning};
use crate::storage::{ALIGNMENT, DiskSpace};

const MAX_JOURNAL_BYTES: u64 = 16 << 20;
const MIN_JOURNAL_BYTES: u64 = 64 << 10;
/// The most journal files that a shard fills before a checkpoint catches up, which bounds the time
/// to recover.
pub const UNCHECKPOINTED_FILES: u64 = 3;
/// How many files' worth of messages only the journal may have, where the disk is large.
const LONG_TAIL_FILES: u64 = 5;
/// A disk counts as large if it is this many times the reserve that long tails need.
const LARGE_DISK_MULTIPLE: u64 = 32;

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub journal_bytes: u64,
    pub segment_bytes: u64,
    /// How many journal files' worth of messages a checkpoint may have to move to segments.
    pub tail_files: u64,
    /// Room for that on a full disk, for the whole broker.
    pub reserve_bytes: u64,
    /// How much a shard keeps of messages that only the journal has, and the same again of those
    /// read back.
    pub ring_bytes: usize,
}

impl Sizes {
    /// Journals and the reserve together take at most an eighth of a small file system.
    pub fn fit(space: DiskSpace, shared: &Shared, shard: usize) -> Self {
        let shards = shared.shard_count() as u64;
        let fitting = (space.total_bytes / 64 / shards).clamp(MIN_JOURNAL_BYTES, MAX_JOURNAL_BYTES);
        let journal_of = |tuning: &Tuning| {
            let bytes = tuning.journal_bytes.unwrap_or(fitting);
            bytes.next_multiple_of(ALIGNMENT as u64)
        };
        let journal_bytes = journal_of(&shared.tunings[shard]);
        let all_journals_bytes: u64 = shared.tunings.iter().map(journal_of).sum();
        let reserve_bytes = |tail_files| all_journals_bytes * (tail_files + 1);
        let is_large = space.total_bytes / LARGE_DISK_MULTIPLE >= reserve_bytes(LONG_TAIL_FILES);
        let tail_files = if is_large {
            LONG_TAIL_FILES
        } else {
            UNCHECKPOINTED_FILES
        };
        Self {
            journal_bytes,
            tail_files,
            segment_bytes: journal_bytes * 4,
            reserve_bytes: reserve_bytes(tail_files),
            ring_bytes: shared.tunings[shard].ring_bytes,
        }
    }
}
