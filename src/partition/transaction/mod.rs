//! A partition's two roles in two-phase commit: participant and coordinator.

pub(super) mod prepared_writes;
pub(super) mod records;
