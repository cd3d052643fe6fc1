//! Replication: several nodes that each have all the data, and one of which serves.
//!
//! The catalog is one Raft group, and the partitions are spread over a fixed number of others,
//! called *stripes*. The catalog's leader takes over as the *primary*, and runs the engine as a
//! lone broker does, with the stripes as its log. The others are *standbys*, and replay that log.
//! docs/reference/architecture.md follows one message through it.
//!
//! | Module | Job |
//! |---|---|
//! | `node` | the handle that the server holds, and what a node's shards share |
//! | `start` | from a data directory to running Raft groups |
//! | `node_shard` | one shard's groups, and what it does for them in the background |
//! | `replica` | applying the entries of the catalog and the stripes, and their snapshots |
//! | `primary` | taking over, proposing, changing the members, and handing over |
//! | `proposal` | what an entry carries, and which entries are fenced off |
//! | `raft` | openraft, and its log in the journal |
//! | `peer` | connections between nodes |
//! | `forwarding` | pauses a standby's forwarded requests during a handover |
//! | `formats` | which format nodes of different releases use |
//! | `view`, `status` | what a node knows of the others, and how it learns that |
//!
//! Invariants:
//!
//! - A reply shows nothing that has not committed.
//! - A node serves only after its epoch has begun in every group.
//! - A primary never becomes a standby again. Its epoch ends, the engine stops, and a new one
//!   recovers from the disk.

mod formats;
mod forwarding;
#[cfg(feature = "server")]
mod init;
#[cfg(feature = "server")]
mod key;
mod node;
mod node_shard;
pub mod peer;
mod primary;
mod proposal;
mod raft;
mod replica;
mod start;
mod status;
mod timing;
mod view;

pub use self::formats::Formats;
#[cfg(feature = "server")]
pub use self::init::{Survivor, init};
#[cfg(feature = "server")]
pub use self::key::ClusterKey;
pub use self::node::{Node, NodeConfig, Route};
pub use self::primary::{remove, start_handover};
#[cfg(test)]
pub use self::start::found;
pub use self::start::start;
pub use self::timing::Timing;
#[cfg(test)]
pub use self::timing::within;
pub use self::view::Profile;

pub const DEFAULT_STRIPES: u32 = 16;

/// For reading a node's journal with no node.
#[cfg(test)]
pub fn blank_logs() -> impl crate::storage::LogRecovery {
    raft::GroupLogs::new(proposal::RaftGroupId::all(DEFAULT_STRIPES), 0)
}
