//! Applies a stripe's entries.
//!
//! A standby replays their records. The primary has applied those already, and learns from an entry
//! only that its replies may go out.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;

use super::refuse_foreign_entry;
use super::transfer::{self, Sender};
use crate::cluster::node::Node;
use crate::cluster::node_shard::NodeShard;
use crate::cluster::proposal::Proposal;
use crate::cluster::raft::{Applied, Replica, Snapshot};
use crate::model::cluster::NodeId;
use crate::model::error::Result;
use crate::shard::{Shard, replication};

pub struct StripeReplica {
    stripe: u32,
    node: Arc<Node>,
    shard: Rc<Shard>,
    sender: Rc<Sender>,
}

impl StripeReplica {
    pub fn new(owner: &NodeShard, stripe: u32) -> Self {
        Self {
            stripe,
            node: owner.node.clone(),
            shard: owner.shard.clone(),
            sender: owner.sender.clone(),
        }
    }

    async fn apply_proposal(&self, proposal: &Proposal) -> Result<()> {
        match replication::of(&self.shard).primary_boot() {
            Some(boot) if boot.epoch == proposal.epoch => {
                replication::note_committed(&self.shard, self.stripe);
            }
            Some(_) => refuse_foreign_entry(&self.node).await,
            None if proposal.is_begin() => {}
            None => {
                (self
                    .node
                    .catalog
                    .wait_until_installed(proposal.catalog_index))
                .await;
                if !replication::replay(&self.shard, &proposal.records).await? {
                    refuse_foreign_entry::<()>(&self.node).await;
                }
            }
        }
        Ok(())
    }
}

impl Replica for StripeReplica {
    fn apply<'a>(
        &'a self,
        proposal: Option<&'a Proposal>,
        _: &'a Applied,
    ) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(async move {
            match proposal {
                Some(proposal) => self.apply_proposal(proposal).await,
                None => Ok(()),
            }
        })
    }

    fn export(&self, to: NodeId) -> LocalBoxFuture<'_, Result<Snapshot>> {
        Box::pin(self.sender.send(self.stripe, to))
    }

    fn prepare_install<'a>(&'a self, snapshot: &'a Snapshot) -> LocalBoxFuture<'a, Result<()>> {
        let content = &snapshot.content;
        Box::pin(transfer::finish(
            &self.node,
            &self.shard,
            self.stripe,
            content,
        ))
    }

    /// The partitions have been replaced one by one, and checkpointed.
    fn install<'a>(&'a self, _: &'a Snapshot) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(async { Ok(()) })
    }
}
