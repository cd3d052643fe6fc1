//! The messages of a partition: storing, finding and removing them.

pub(super) mod append;
pub(super) mod block;
pub(super) mod browse;
mod cache;
pub(super) mod dedupe;
pub(super) mod evict;
pub(super) mod fetch;
pub(super) mod overflow;
pub(super) mod positions;
pub(super) mod resident;
pub(super) mod sequences;
mod tail;
pub(super) mod time_index;
