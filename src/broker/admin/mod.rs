//! Administrative operations: stats, browsing, previews, backups and restores.

#[cfg(feature = "server")]
pub(super) mod all_stats;
pub(super) mod backup;
pub(super) mod paging;
#[cfg(feature = "server")]
pub(super) mod preview;
pub(super) mod restore;
pub(super) mod stats;
