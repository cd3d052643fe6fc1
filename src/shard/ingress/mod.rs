//! How publishes reach a partition, and the limits that they must pass.

pub(super) mod admission;
pub(super) mod batch;
pub(super) mod capacity;
pub(super) mod early_confirm;
pub(super) mod handle;
pub(super) mod large_message;
pub(super) mod loan;
pub(super) mod reservation;
pub(super) mod waiter;
