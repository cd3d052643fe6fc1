//! The only module that names openraft. It gives that a runtime, a log, a state machine and a
//! network, and gives the rest of the cluster a [`RaftGroup`].
//!
//! | Module | Job |
//! |---|---|
//! | `group` | one running group: proposing, leadership, membership, and answering other nodes |
//! | `log` | the logs of a shard's groups, in its journal |
//! | `storage` | that log and a [`Replica`], as openraft's storage traits |
//! | `rpc`, `network` | what groups say to each other, and sending it through [`Peers`] |
//! | `runtime`, `channels` | openraft's tasks, timers and channels, on a shard's executor |
//! | `types` | openraft's types, and their encoding |

mod channels;
#[cfg(test)]
mod conformance;
mod group;
mod log;
mod network;
mod rpc;
mod runtime;
mod storage;
mod types;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;

pub use self::group::{Lag, RaftGroup, WantedMembers};
#[cfg(feature = "server")]
pub use self::log::DetachedLogs;
pub use self::log::{GroupLogs, Stamp};
pub use self::rpc::{RaftAnswer, RaftCall, TrafficClass};
pub use self::runtime::seed_elections;
pub use self::types::Applied;
use super::proposal::Proposal;
use crate::model::cluster::NodeId;
use crate::model::codec::codec_struct;
use crate::model::error::Result;

/// The state that a group replicates. An error in `apply` or `install` stops the node.
pub trait Replica {
    /// Called for each committed entry, in order. It has no `proposal` if it is Raft's own, or has
    /// been fenced off. `applied` counts it already.
    fn apply<'a>(
        &'a self,
        proposal: Option<&'a Proposal>,
        applied: &'a Applied,
    ) -> LocalBoxFuture<'a, Result<()>>;

    /// On the leader: makes a snapshot for a node that needs entries which the log no longer has.
    fn export(&self, to: NodeId) -> LocalBoxFuture<'_, Result<Snapshot>>;

    /// On that node, before Raft hears of the snapshot. After an error, the leader tries again.
    fn prepare_install<'a>(&'a self, snapshot: &'a Snapshot) -> LocalBoxFuture<'a, Result<()>>;

    /// When it returns, the replica's state is durable and has all that the snapshot stands for.
    fn install<'a>(&'a self, snapshot: &'a Snapshot) -> LocalBoxFuture<'a, Result<()>>;
}

#[derive(Clone, Default)]
pub struct Snapshot {
    pub applied: Applied,
    pub content: Bytes,
}

codec_struct!(Snapshot { applied, content });

/// The other nodes, as one shard reaches them.
pub trait Peers {
    fn call(
        &self,
        to: NodeId,
        lane: TrafficClass,
        call: RaftCall,
    ) -> LocalBoxFuture<'_, Result<RaftAnswer>>;

    /// Another node has seen this one write more than its data directory has. No call may be made
    /// or answered from now on.
    fn note_outdated(&self);

    /// Waits until every node that can be reached has had the chance to say that. This one takes no
    /// part in an election before then.
    fn wait_until_probed(&self) -> LocalBoxFuture<'_, ()>;
}
