//! The sizes at which a backlog changes from an entry for each message to a smaller form.

/// They trade memory against work, and never change what is delivered.
pub struct Paging {
    /// An extent ends after this many offsets or bytes, which bounds the cost of reading one.
    pub extent_offsets: u64,
    pub extent_bytes: u64,
    /// The most lanes that an extent names.
    pub extent_lanes: usize,
    /// The fewest messages that an extent takes, due times that it lists, and entries that a lane
    /// pages in.
    pub min_entries: usize,
    /// An extent also lists the due times that are this near, up to `spare_due_times` for the whole
    /// partition.
    pub near_ms: u64,
    pub spare_due_times: usize,
    /// Until a group has this many ready entries, it indexes every due message that it reads.
    pub spare_ready: usize,
    /// A key is dense where this many of its messages wait within one page of a bitmap.
    pub dense_waiters: usize,
    /// The most keys in one pass of compaction, if memory allows.
    pub compaction_keys: usize,
}

impl Paging {
    pub const DEFAULT: Self = Self {
        extent_offsets: 1024,
        extent_bytes: 256 << 10,
        extent_lanes: 32,
        min_entries: 16,
        near_ms: 2000,
        spare_due_times: 32 << 10,
        spare_ready: 2048,
        dense_waiters: 32,
        compaction_keys: usize::MAX,
    };

    /// With these, a few dozen messages reach every limit.
    #[cfg(test)]
    pub const TINY: Self = Self {
        extent_offsets: 8,
        extent_bytes: 4 << 10,
        extent_lanes: 3,
        min_entries: 1,
        near_ms: 15,
        spare_due_times: 2,
        spare_ready: 2,
        dense_waiters: 1,
        compaction_keys: 3,
    };
}
