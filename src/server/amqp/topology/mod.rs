//! Queues, exchanges and bindings: declaring them, and when they end.

pub(super) mod arguments;
pub(super) mod exchanges;
pub(super) mod lifetimes;
pub(super) mod queues;
