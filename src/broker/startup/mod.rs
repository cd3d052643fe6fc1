//! Configuring a broker and starting its shards.

pub(super) mod boot;
pub(super) mod builder;
pub(super) mod standby;
pub(super) mod threads;
pub(super) mod tuning;
