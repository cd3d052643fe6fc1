//! Administrative operations: stats, browsing, previews, backups and restores.

#[cfg(feature = "server")]
pub(super) mod all_stats;
pub(super) mod backup;
#[cfg(feature = "server")]
pub(super) mod dry_run;
pub(super) mod messages;
#[cfg(feature = "server")]
mod namespaces;
pub(super) mod paging;
#[cfg(feature = "server")]
mod policies;
#[cfg(feature = "server")]
pub(super) mod preview;
pub(super) mod restore;
pub(super) mod stats;
