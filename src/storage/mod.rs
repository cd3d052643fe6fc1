//! The files on disk, and how they are written and read back.
//! `docs/reference/storage-format.md` gives the format.
//!
//! Everything here goes through the [`Disk`] trait, and decides nothing about when to write: that
//! is the shard's job.

mod archive;
mod backup;
mod catalog;
mod checkpoint;
mod dir;
mod disk;
#[cfg(all(test, feature = "cluster"))]
mod fixtures;
mod frame;
mod fresh_ids;
mod index;
mod interner;
mod journal;
mod log;
mod migration;
mod names;
mod node;
mod recovery;
mod restore;
#[cfg_attr(
    not(feature = "cli"),
    allow(dead_code, reason = "the library only checks what it restores")
)]
pub mod salvage;
mod segment;

#[cfg(any(feature = "cli", feature = "internals", test))]
pub use archive::ArchiveReader;
pub use archive::{Omission, Progress};
pub use backup::{BackupFiles, BackupPoint};
pub use catalog::{Catalog, CatalogFile, CatalogRecord, Generation, GroupRecord, TopicRecord};
pub use checkpoint::{CheckpointWriter, Image, read_parts};
pub use dir::Dir;
pub use disk::{Disk, DiskFile, DiskSpace, Io, Open};
pub use frame::{ALIGNMENT, FORMAT_VERSION, FrameBuffer};
pub use fresh_ids::FreshIds;
pub use interner::ConfigInterner;
pub use journal::{JournalFile, JournalId, JournalPosition, read_batch, read_span};
pub use names::FileName;
pub use node::{MAX_STRIPES, NodeFile};
pub use recovery::{LogRecovery, Recovered, recover};
pub use restore::restore;
pub use segment::{RewriteError, Segment, SegmentFault, Segments};

/// What the fuzz targets need to get past checksums.
#[cfg(any(feature = "internals", test))]
pub mod parsers {
    pub use super::archive::ArchiveWriter;
    pub use super::frame::{FrameHeader, FrameKind, Identity};
}
