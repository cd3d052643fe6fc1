//! How publishes and operations reach a partition, and the limits that they must pass.

pub(super) mod admission;
pub(super) mod handle;
pub(super) mod overflow;
pub(super) mod rate;
