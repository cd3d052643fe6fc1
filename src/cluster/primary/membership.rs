//! Adds, promotes, replaces and removes members, and has the primary respect their limits.
//!
//! The catalog records the wanted members, and each group is brought there step by step. So a
//! successor finishes what a primary has begun.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::proposer::CatalogProposer;
use crate::broker::CatalogLog;
use crate::cluster::node::Node;
use crate::cluster::node_shard::NodeShard;
use crate::cluster::proposal::RaftGroupId;
use crate::cluster::raft::{Lag, WantedMembers};
use crate::cluster::view::View;
use crate::model::cluster::{Member, MemberStage, Members, NodeId};
use crate::storage::CatalogRecord;

/// A learner has caught up with a group when it lacks no more than this.
const MAX_VOTER_LAG_BYTES: u64 = 4 << 20;
const MAX_REMOVED: usize = 16;

/// How a member stands in some groups.
#[derive(Clone, Copy)]
struct Progress {
    lag_bytes: u64,
    has_caught_up: bool,
    is_stripe_voter: bool,
    has_left: bool,
}

impl Progress {
    const COMPLETE: Self = Self {
        lag_bytes: 0,
        has_caught_up: true,
        is_stripe_voter: true,
        has_left: true,
    };

    fn and(self, other: Self) -> Self {
        Self {
            lag_bytes: self.lag_bytes + other.lag_bytes,
            has_caught_up: self.has_caught_up && other.has_caught_up,
            is_stripe_voter: self.is_stripe_voter && other.is_stripe_voter,
            has_left: self.has_left && other.has_left,
        }
    }
}

/// Runs on the primary's first shard.
pub async fn manage(first: &Rc<NodeShard>, log: &CatalogProposer) {
    let node = &first.node;
    let mut withheld_bytes = 0;
    loop {
        respect_limits(node, &mut withheld_bytes);
        let members = node.view().members.clone();
        let current = members.clone();
        let Ok(of_shards) = node.ask_all(async move |it| reconcile(&it, &current)).await else {
            return;
        };
        let in_all = |place: usize| of_shards.iter().map(move |it: &Vec<Progress>| it[place]);
        let progress =
            BTreeMap::from_iter(
                members.current.iter().enumerate().map(|(place, it)| {
                    (it.id, in_all(place).fold(Progress::COMPLETE, Progress::and))
                }),
            );
        let lag_bytes = progress.iter().map(|(id, it)| (*id, it.lag_bytes));
        (node.view()).note_lag(lag_bytes.collect(), node.uptime(), node.timing());

        let mut wanted = next_members(&node.view(), &progress);
        raise_format(node, &mut wanted);
        if wanted == members {
            first.next_tick().await;
        } else if log.commit(&[CatalogRecord::Members(wanted)]).await.is_err() {
            return;
        }
    }
}

/// A standby cannot refuse what the primary has admitted. So the primary refuses publishes while a
/// voter's disk is full, and leaves unused the memory that the smallest voter lacks.
fn respect_limits(node: &Node, withheld_bytes: &mut usize) {
    let view = node.view();
    let budget = &node.shared.budget;
    (node.shared).set_replica_disk_full(view.reachable_voters().any(|it| it.is_disk_full));
    let least = view.reachable_voters().map(|it| it.memory_bytes).min();
    let surplus = least.map_or(0, |it| budget.total().saturating_sub(it as usize));
    if surplus != *withheld_bytes {
        budget.charge(0, surplus);
        budget.release(0, std::mem::replace(withheld_bytes, surplus));
    }
}

/// Moves a shard's groups towards `members`, and returns how each of those stands in them.
fn reconcile(this: &NodeShard, members: &Members) -> Vec<Progress> {
    for group in this.groups().filter(|_| !this.node.is_leaving()) {
        let voting_stage = match group.id() {
            RaftGroupId::Catalog => MemberStage::Voter,
            RaftGroupId::Stripe(_) => MemberStage::StripeVoter,
        };
        group.reconcile(&WantedMembers {
            voters: members.ids_from(voting_stage).collect(),
            nodes: members.ids_from(MemberStage::Learner).collect(),
        });
    }
    let progress_of = |member: &Member| {
        let in_groups = this.groups().map(|group| {
            let lag = group
                .lag_of(member.id)
                .filter(|_| member.id != this.node.id);
            let is_small = |lag: Lag| !lag.needs_snapshot && lag.bytes <= MAX_VOTER_LAG_BYTES;
            let snapshot_bytes = match (group.id(), lag) {
                (RaftGroupId::Stripe(stripe), Some(lag)) if lag.needs_snapshot => {
                    this.sender.missing_bytes(member.id, stripe)
                }
                _ => 0,
            };
            Progress {
                lag_bytes: lag.map_or(0, |it| it.bytes).max(snapshot_bytes),
                has_caught_up: lag.is_some_and(is_small),
                is_stripe_voter: group.id() == RaftGroupId::Catalog || group.is_voter(member.id),
                has_left: !group.has_member(member.id),
            }
        });
        in_groups.fold(Progress::COMPLETE, Progress::and)
    };
    members.current.iter().map(progress_of).collect()
}

fn next_members(view: &View, progress: &BTreeMap<NodeId, Progress>) -> Members {
    let mut members = view.members.clone();
    for status in view.reachable() {
        let Some(member) = members.current.iter_mut().find(|it| it.id == status.node) else {
            if !members.removed.contains(&status.node) {
                admit(&mut members, status.node, &status.peer);
            }
            continue;
        };
        let Some(progress) = progress.get(&member.id).filter(|it| it.has_caught_up) else {
            continue;
        };
        if member.stage == MemberStage::Learner {
            member.stage = MemberStage::StripeVoter;
        } else if member.stage == MemberStage::StripeVoter && progress.is_stripe_voter {
            member.stage = MemberStage::Voter;
            tracing::info!(
                "the node at {} has caught up, and is now a voter",
                member.peer
            );
        }
    }
    retire(&mut members, |it| {
        it.stage == MemberStage::Leaving && progress.get(&it.id).is_some_and(|it| it.has_left)
    });
    let mut current = members.current.iter_mut();
    if let Some(member) = current.find(|it| Some(it.id) == view.removal) {
        member.stage = MemberStage::Leaving;
    }
    members
}

/// Every member must answer, since one that is away may have an older release.
fn raise_format(node: &Node, members: &mut Members) {
    let view = node.view();
    let newest_of = |member: &Member| match member.id == node.id {
        true => Some(node.config.formats.newest),
        false => Some(
            view.reachable()
                .find(|it| it.node == member.id)?
                .newest_format,
        ),
    };
    let common = members.current.iter().map(newest_of).min().flatten();
    if common > members.format {
        members.format = common;
        tracing::info!(
            format = common,
            "the cluster is upgrading to a newer format"
        );
    }
}

/// From now on, the other nodes refuse them.
fn retire(members: &mut Members, is_gone: impl Fn(&Member) -> bool) {
    let gone = members.current.extract_if(.., |it| is_gone(it));
    members.removed.extend(gone.map(|it| it.id));
    (members.removed).drain(..members.removed.len().saturating_sub(MAX_REMOVED));
}

/// The member that had the address has lost its data directory, or it would still have its id.
fn admit(members: &mut Members, id: NodeId, peer: &str) {
    retire(members, |it| it.peer == peer);
    members.current.push(Member {
        id,
        peer: peer.to_owned(),
        stage: MemberStage::Learner,
    });
    tracing::info!(node = %id, "the node at {peer} is joining as a learner");
}
