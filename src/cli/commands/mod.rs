//! One module for each subcommand.

pub(super) mod backup;
pub(super) mod bench;
pub(super) mod check;
#[cfg(feature = "cluster")]
pub(super) mod cluster;
pub(super) mod completions;
pub(super) mod connection;
pub(super) mod definitions;
pub(super) mod dlq;
pub(super) mod doctor;
pub(super) mod exchange;
pub(super) mod group;
pub(super) mod health;
pub(super) mod man_pages;
pub(super) mod message;
pub(super) mod namespace;
pub(super) mod policy;
pub(super) mod queue;
pub(super) mod recv;
#[cfg(feature = "relay")]
pub(super) mod relay;
pub(super) mod resource;
pub(super) mod schema;
pub(super) mod send;
pub(super) mod serve;
pub(super) mod tail;
pub(super) mod task;
pub(super) mod top;
pub(super) mod topic;
mod topic_actions;
pub(super) mod transaction;
pub(super) mod transfer;
pub(super) mod user;
pub(super) mod work;
