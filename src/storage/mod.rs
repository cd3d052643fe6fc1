//! What lies on disk, and how it is written and read back. `docs/storage.md` gives the format.
//!
//! Everything here goes through the [`Disk`] trait, and decides nothing about when to write: that is the shard's job.

mod catalog;
mod checkpoint;
mod commons;
mod dir;
mod disk;
mod frame;
mod index;
mod journal;
mod log;
mod names;
mod recovery;
mod segment;

pub use catalog::{Catalog, CatalogFile, CatalogRecord, Generation, GroupRecord, TopicRecord};
pub use checkpoint::{CheckpointWriter, Image};
pub use commons::Commons;
pub use dir::Dir;
pub use disk::{Disk, DiskFile, DiskSpace, Io, Open};
pub use frame::{ALIGNMENT, FrameBuffer};
pub use journal::{JournalFile, JournalPosition};
pub use names::FileName;
pub use recovery::{Recovered, recover};
pub use segment::{Segment, Segments};
