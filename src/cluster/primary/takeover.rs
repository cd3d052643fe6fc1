//! How the catalog's leader becomes the primary.
//!
//! 1. It commits the next epoch in the catalog.
//! 2. The other nodes transfer to it the stripes that they have won.
//! 3. It commits the epoch's beginning in every stripe. It has then applied all that an earlier
//!    primary can have confirmed, and nothing more of that primary's is accepted.
//! 4. It does the second half of a start, and serves.
//!
//! Until step 4 it is still a standby, and can give up and let another node try.

use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{Either, join_all, select};

use super::proposer::{self, CatalogProposer};
use crate::broker::Takeover;
use crate::cluster::node_shard::NodeShard;
use crate::cluster::proposal::Proposal;
use crate::cluster::raft::RaftGroup;
use crate::cluster::replica::CatalogReplica;
use crate::cluster::timing::within;
use crate::model::error::Result;
use crate::model::ids::Epoch;

/// Returns once this node serves.
pub async fn run(
    first: &Rc<NodeShard>,
    catalog: &Rc<CatalogReplica>,
) -> Result<Rc<CatalogProposer>> {
    let node = &first.node;
    let group = first.catalog_group();
    let mut failures = 0;
    let (epoch, handover) = loop {
        group.wait_until(RaftGroup::is_leader).await;
        let is_fit = node.reason_not_to_lead().is_none() || node.view().successors().is_empty();
        if is_fit
            && let Some(epoch) = try_to_begin(first).await
            && !node.is_leaving()
            && let Some(handover) = catalog.become_primary(epoch).await
        {
            break (epoch, handover);
        }
        transfer_catalog_leadership(first, failures).await;
        failures += 1;
    };

    node.ask_all(async move |this| proposer::start(&this, epoch))
        .await?;
    let log = Rc::new(CatalogProposer::new(first, catalog, epoch));
    let takeover = Takeover {
        epoch,
        generation: handover.generation,
        clock: handover.clock,
        log: log.clone(),
        time: node.view().primary_time(node.uptime()),
    };
    handover.standby.take_over(&first.shard, takeover).await?;
    node.set_serving(!node.is_leaving() && !node.shared.is_stopping());
    tracing::info!(epoch = epoch.0, "this node is the primary");
    Ok(log)
}

/// Steps 1 to 3. It gives up on losing the catalog, or if it does not get all stripes in time.
async fn try_to_begin(first: &NodeShard) -> Option<Epoch> {
    let node = &first.node;
    let group = first.catalog_group();
    let begin = async {
        let campaigns = node.ask_all(async |this| {
            for (_, stripe) in this.stripes().filter(|(_, it)| !it.is_leader()) {
                stripe.campaign().await;
            }
        });
        campaigns.await.ok()?;
        group.catch_up().await.then_some(())?;
        let epoch = Epoch(group.epoch().0 + 1);
        group.commit(Proposal::begin(epoch)).await.then_some(())?;
        let begun = node.ask_all(async move |this| {
            let stripes = this.stripes().map(|(_, it)| begin_stripe(&this, it, epoch));
            !join_all(stripes).await.contains(&false)
        });
        (!begun.await.ok()?.contains(&false)).then_some(epoch)
    };
    let give_up = async {
        while group.is_leader() {
            let is_deposed = group.wait_until(|it| !it.is_leader());
            within(first.host(), node.timing().takeover(), is_deposed).await;
            let leads_all = node.ask_all(async |this| this.groups().all(|it| it.has_lease()));
            if !leads_all.await.is_ok_and(|it| !it.contains(&false)) {
                return;
            }
        }
    };
    match select(pin!(begin), pin!(give_up)).await {
        Either::Left((epoch, _)) => epoch,
        Either::Right(_) => None,
    }
}

/// Returns false if a later epoch has begun.
async fn begin_stripe(this: &NodeShard, stripe: &RaftGroup, epoch: Epoch) -> bool {
    while stripe.epoch() < epoch {
        stripe.wait_until(RaftGroup::has_lease).await;
        if !stripe.commit(Proposal::begin(epoch)).await {
            this.host().sleep(this.node.timing().retry()).await;
        }
    }
    stripe.epoch() == epoch
}

/// Each failure tries the next of the nodes that could take over.
async fn transfer_catalog_leadership(first: &NodeShard, failures: usize) {
    let node = &first.node;
    let group = first.catalog_group();
    let mut successors = node.view().successors();
    successors.retain(|it| group.can_transfer_to(*it));
    let mut pause = node.timing().retry();
    if !successors.is_empty() {
        (group.transfer_to(successors[failures % successors.len()])).await;
        pause = node.timing().election;
    }
    within(first.host(), pause, group.wait_until(|it| !it.is_leader())).await;
}
