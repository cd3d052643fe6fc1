//! The steps between a producer and a partition's mailbox: schemas, routing and admission.

pub(super) mod admission;
#[cfg(feature = "server")]
pub(super) mod packed_batch;
pub(super) mod registry_check;
pub(super) mod route;
pub(super) mod schemas;
pub mod whole_batch;
