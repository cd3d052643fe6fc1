//! A shard's disk work. [`store::Store`] holds these components:
//!
//! - The [`journal`] takes every record of the shard's partitions, and syncs them in batches.
//! - The [`checkpointer`] decides when a [`checkpoint`] moves what is still needed from the journal
//!   into segments. It may wait for consumers, by the rules of [`postponement`].
//! - The [`loader`] reads messages back from segments, and the [`cache`] bounds the memory that
//!   they take.
//! - A [`fence`] keeps a faulty segment's errors within its partition, until the [`prober`] finds
//!   that it can be read again.
//! - A [`backup_guard`] keeps files from being deleted while a backup copies them.
//!
//! [`disk_shares`] holds back the largest topics when the disk is nearly full, and [`disk_space`]
//! says what happens when it is full all the same.

pub(super) mod backup_guard;
pub(super) mod cache;
mod checkpoint;
pub(super) mod checkpointer;
pub(super) mod disk_shares;
pub mod disk_space;
pub(super) mod fence;
pub(super) mod journal;
pub(super) mod loader;
pub(super) mod log;
pub(super) mod postponement;
pub(super) mod prober;
pub(super) mod sizes;
pub(super) mod store;
