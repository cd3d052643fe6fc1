//! Becoming the primary, being it, and ceasing to be it.
//!
//! | Module | Job |
//! |---|---|
//! | `takeover` | from leading the catalog to serving |
//! | `proposer` | proposes the engine's records, and ends the epoch if they cannot commit |
//! | `membership` | adds, promotes and replaces members |
//! | `handover` | passes the lead on without waiting for an election |
//! | `requests` | what an operator asks for |

mod handover;
mod membership;
mod proposer;
mod requests;
mod takeover;

use std::rc::Rc;

use futures_util::future::select;

pub use self::handover::hand_over;
pub use self::requests::{remove, start_handover};
use super::node_shard::NodeShard;
use super::replica::CatalogReplica;

/// Runs on the first shard, for as long as the node does.
pub async fn run(first: Rc<NodeShard>, catalog: Rc<CatalogReplica>) {
    let node = &first.node;
    let log = match takeover::run(&first, &catalog).await {
        Ok(log) => log,
        Err(error) => return node.shared.fail(&error),
    };
    let managing = Box::pin(membership::manage(&first, &log));
    select(managing, Box::pin(step_aside_if_unfit(&first))).await;
}

async fn step_aside_if_unfit(first: &Rc<NodeShard>) {
    let node = &first.node;
    loop {
        first.next_tick().await;
        if let Some(reason) = node.reason_not_to_lead()
            && !node.view().successors().is_empty()
        {
            tracing::warn!("this node is handing over the primary role, because {reason}");
            hand_over(first).await;
            return node.shared.end_epoch(reason);
        }
    }
}
