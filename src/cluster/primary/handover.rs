//! A planned handover, which needs no election timeout.
//!
//! The primary lets its records commit, stops proposing, and transfers the catalog. The stripes
//! follow, as after any election. It goes on acknowledging entries until its successor serves.

use std::rc::Rc;

use futures_util::future::join_all;

use crate::cluster::node_shard::NodeShard;
use crate::cluster::timing::within;
use crate::model::cluster::NodeId;
use crate::shard::replication;

/// The node must stop afterwards, whether or not another has taken over.
pub async fn hand_over(first: &Rc<NodeShard>) {
    let node = &first.node;
    let timing = node.timing();
    let is_primary = node.view().epoch.is_some();
    node.stop_serving().await;
    let commits = node.ask_all(async |this| {
        let replication = replication::of(&this.shard);
        replication.wait_for_commit(&this.node.shared).await.ok();
    });
    within(first.host(), timing.election, commits).await;
    node.start_leaving();
    node.set_serving(false);
    let mut successors = node.view().successors();
    let wanted = node.view().wanted_successor;
    if let Some(wanted) = wanted.filter(|it| successors.contains(it)) {
        successors = vec![wanted];
    }
    if is_primary && !successors.is_empty() {
        let transfer = transfer(first, &successors);
        match within(first.host(), timing.takeover(), transfer).await {
            Some(()) => tracing::info!("this node has handed over the primary role"),
            None => tracing::warn!(
                "no node took over as the primary in time; the other nodes will elect a primary"
            ),
        }
    }
}

async fn transfer(first: &NodeShard, successors: &[NodeId]) {
    let node = &first.node;
    let timing = node.timing();
    let catalog = first.catalog_group();
    // openraft lets a node take the lead only if it has synced an entry since its own start.
    let blanks = node.ask_all(async |this| {
        join_all(this.groups().map(|group| group.catch_up())).await;
    });
    within(first.host(), timing.retry(), blanks).await;
    let ready = || (successors.iter().copied()).find(|it| catalog.can_transfer_to(*it));
    catalog.wait_until(|_| ready().is_some()).await;
    let successor = ready().expect("nothing has run meanwhile");
    catalog.transfer_to(successor).await;
    // A stripe that came before the catalog would be sent back. If this node's disk hangs, it may
    // never see the catalog go.
    let has_moved = catalog.wait_until(|it| !it.is_leader());
    within(first.host(), timing.retry(), has_moved).await;
    node.update(|view| view.successor = Some(successor));

    let address = node.view().address_of(successor).unwrap_or_default();
    while !(first.links.ask_for_status(&address).await).is_ok_and(|it| it.primary.is_some()) {
        first.host().sleep(timing.retry() / 4).await;
    }
}
