//! A shard's disk work: the journal, checkpoints, and reading messages back.

pub(super) mod backup_guard;
pub(super) mod checkpointer;
pub(super) mod journal_share;
pub(super) mod journal_writer;
pub(super) mod loader;
pub(super) mod store;
