//! The types that programs and front ends hold.

pub(super) mod broker;
pub(super) mod confirm;
pub(super) mod consumer;
pub(super) mod delivery;
pub(super) mod exchange;
pub(super) mod group;
pub(super) mod producer;
pub(super) mod queue;
pub(super) mod topic;
pub(super) mod transactional_producer;
