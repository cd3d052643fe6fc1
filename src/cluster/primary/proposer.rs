//! Proposes what the primary's engine has applied, and ends the epoch if that cannot commit.
//!
//! A proposal is never made twice. If one fails, those after it depend on a record that no other
//! node may have, so the only way on is a new epoch.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use futures_util::lock::Mutex;

use crate::broker::{CatalogLog, FileWork};
use crate::cluster::node_shard::NodeShard;
use crate::cluster::proposal::{Proposal, RaftGroupId};
use crate::cluster::raft::RaftGroup;
use crate::cluster::replica::CatalogReplica;
use crate::cluster::timing::within;
use crate::model::error::Result;
use crate::model::ids::Epoch;
use crate::shard::replication;
use crate::storage::CatalogRecord;

/// Starts a shard's tasks for the epoch.
pub fn start(this: &Rc<NodeShard>, epoch: Epoch) {
    this.spawn(propose_records(this.clone(), epoch));
    this.spawn(watch_progress(this.clone()));
    for group in this.groups() {
        let group = group.clone();
        let node = this.node.clone();
        this.spawn(async move {
            group.wait_until(|it| !it.is_leader()).await;
            node.step_down(&format!(
                "it is no longer the Raft leader of {}",
                group.id()
            ));
        });
    }
}

/// openraft refuses a proposal while its lease has lapsed, and a short lapse need not end the epoch.
async fn wait_until_ready(this: &NodeShard, group: &RaftGroup) {
    group.wait_until(RaftGroup::has_lease).await;
    if this.node.is_leaving() {
        std::future::pending().await
    }
}

async fn propose_records(this: Rc<NodeShard>, epoch: Epoch) {
    let proposals = &replication::of(&this.shard).proposals;
    let mut sequences = BTreeMap::<u32, u64>::new();
    // The callbacks share it, so that they do not all write the node's reference count.
    let node = Rc::new(this.node.clone());
    loop {
        for (stripe, records) in proposals.take().await {
            let group = this.group(RaftGroupId::Stripe(stripe));
            let group = group.expect("a partition is on the shard of its stripe");
            wait_until_ready(&this, group).await;
            let sequence = sequences.entry(stripe).or_default();
            *sequence += 1;
            let proposal = Proposal {
                epoch,
                sequence: *sequence,
                catalog_index: node.catalog.committed(),
                records,
            };
            let node = node.clone();
            let on_failure =
                move || node.step_down("a majority of the nodes did not accept its records");
            #[cfg(test)]
            if (this.node.refuses_a_proposal).swap(false, std::sync::atomic::Ordering::Relaxed) {
                let delay = this.host().sleep(this.node.timing().retry() * 2);
                this.spawn(futures_util::FutureExt::map(delay, move |()| on_failure()));
                continue;
            }
            group.propose(proposal, on_failure).await;
        }
    }
}

/// Commits can stall although a majority answers. For example, a node that it needs may wait for a
/// snapshot, which a primary sends only once its own records have committed.
async fn watch_progress(this: Rc<NodeShard>) {
    let node = &this.node;
    let timing = node.timing();
    let proposals = &replication::of(&this.shard).proposals;
    let mut committed = proposals.committed();
    let mut progress_at = node.uptime();
    loop {
        this.next_tick().await;
        if proposals.committed() > committed || proposals.committed() == proposals.newest() {
            committed = proposals.committed();
            progress_at = node.uptime();
        }
        let stalled_for = node.uptime() - progress_at;
        if (this.groups()).any(|it| it.time_without_majority() > timing.lost_majority()) {
            node.step_down("it cannot reach a majority of the nodes");
        } else if stalled_for > timing.stalled_commit()
            || stalled_for > timing.blocked_commit() && does_a_voter_need_a_snapshot(&this)
        {
            node.step_down("a majority of the nodes did not commit its records in time");
        }
    }
}

fn does_a_voter_need_a_snapshot(this: &NodeShard) -> bool {
    this.node.view().reachable().any(|status| {
        let mut groups = this.groups().filter(|it| it.is_voter(status.node));
        groups.any(|it| it.lag_of(status.node).is_some_and(|lag| lag.needs_snapshot))
    })
}

pub struct CatalogProposer {
    first: Rc<NodeShard>,
    replica: Rc<CatalogReplica>,
    epoch: Epoch,
    sequence: Cell<u64>,
    /// The catalog's writer and changes of the members take turns.
    turn: Mutex<()>,
}

impl CatalogProposer {
    pub fn new(first: &Rc<NodeShard>, replica: &Rc<CatalogReplica>, epoch: Epoch) -> Self {
        Self {
            first: first.clone(),
            replica: replica.clone(),
            epoch,
            sequence: Cell::new(0),
            turn: Mutex::new(()),
        }
    }

    async fn try_commit(&self, records: &[CatalogRecord]) -> bool {
        let _turn = self.turn.lock().await;
        let group = self.first.catalog_group();
        wait_until_ready(&self.first, group).await;
        let mut lines = Vec::new();
        records.iter().for_each(|record| record.encode(&mut lines));
        self.sequence.update(|sequence| sequence + 1);
        let proposal = Proposal {
            sequence: self.sequence.get(),
            records: lines.into(),
            ..Proposal::begin(self.epoch)
        };
        group.commit(proposal).await
    }
}

impl CatalogLog for CatalogProposer {
    fn hold_file<'a>(&'a self, work: FileWork<'a>) -> LocalBoxFuture<'a, ()> {
        Box::pin(self.replica.hold_file(work))
    }

    fn commit<'a>(&'a self, records: &'a [CatalogRecord]) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let node = &self.first.node;
            let patience = node.timing().stalled_commit();
            if within(self.first.host(), patience, self.try_commit(records)).await == Some(true) {
                return Ok(());
            }
            node.step_down("a majority of the nodes did not accept a change to the catalog");
            node.shared.stopping().await;
            Err(node.shared.stop_reason())
        })
    }
}
