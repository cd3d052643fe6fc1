//! A shard's disk work. [`store::Store`] holds these components:
//!
//! - The [`journal`] takes every record of the shard's partitions, and syncs them in batches.
//! - The [`checkpointer`] decides when a [`checkpoint`] moves what is still needed from the journal
//!   into segments.
//! - The [`loader`] reads messages back from segments, and the [`cache`] bounds the memory that
//!   they take.
//! - A [`backup_guard`] keeps files from being deleted while a backup copies them.
//!
//! [`disk_space`] says what happens when the disk is full.

pub(super) mod backup_guard;
pub(super) mod cache;
mod checkpoint;
pub(super) mod checkpointer;
pub mod disk_space;
pub(super) mod journal;
pub(super) mod loader;
pub(super) mod sizes;
pub(super) mod store;
