//! One running Raft group, as the rest of the cluster sees it.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use openraft::raft::{AppendEntriesRequest, AppendError, ClientWriteResult};
use openraft::{ChangeMembers, Config, Instant, LogIdOptionExt, Raft, RaftMetrics, SnapshotPolicy};
use tokio::sync::{Mutex, watch};

use super::log::GroupLogs;
use super::network::Network;
use super::rpc::{RaftAnswer, RaftCall, Reply, Request};
use super::storage::Storage;
use super::types::{Callback, Types, Vote};
use super::{Peers, Replica, Snapshot};
use crate::cluster::proposal::{Proposal, RaftGroupId};
use crate::cluster::timing::{Timing, within};
use crate::model::cluster::NodeId;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::Epoch;
use crate::shard::Shard;

pub struct RaftGroup {
    raft: Raft<Types, Storage>,
    network: Network,
    metrics: watch::Receiver<RaftMetrics<Types>>,
    timing: Timing,
    is_changing_members: Cell<bool>,
    /// Keeps the calls that wait for room in order.
    append_turn: Mutex<()>,
}

/// How far a node is behind the leader.
#[derive(Clone, Copy)]
pub struct Lag {
    /// Of the entries that the log has.
    pub bytes: u64,
    pub needs_snapshot: bool,
}

#[derive(PartialEq, Eq)]
pub struct WantedMembers {
    pub voters: BTreeSet<NodeId>,
    /// The voters and the learners.
    pub nodes: BTreeSet<NodeId>,
}

fn config(timing: Timing) -> Config {
    let ms = |span: Duration| span.as_millis() as u64;
    Config {
        election_timeout_min: ms(timing.election * 3 / 4),
        election_timeout_max: ms(timing.election),
        heartbeat_interval: ms(timing.tick()),
        // The shard sends all its groups' heartbeats together.
        enable_tick: false,
        backoff: Some(format!("{}ms", ms(timing.tick() / 2))),
        enable_pre_vote: Some(true),
        // A primary that has restarted must not disturb its successor.
        enable_leader_restore: Some(false),
        // A node that has lost entries stops itself. Its leader must not panic meanwhile.
        allow_log_reversion: Some(true),
        // The log is purged by the size of the journal.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX / 2,
        ..Config::default()
    }
}

fn failed(cause: impl Display) -> Error {
    Error::new(ErrorKind::Unreachable, cause.to_string())
}

impl RaftGroup {
    pub async fn start(
        shard: &Rc<Shard>,
        group: RaftGroupId,
        node: NodeId,
        timing: Timing,
        replica: Rc<dyn Replica>,
        peers: Rc<dyn Peers>,
    ) -> Result<Rc<Self>> {
        let storage = Storage {
            group,
            shard: shard.clone(),
            logs: GroupLogs::of(shard),
            replica,
        };
        let network = Network {
            storage: storage.clone(),
            peers,
            purge_until: Rc::default(),
        };
        let config = Arc::new(config(timing).validate().map_err(failed)?);
        let raft = Raft::new(node, config, network.clone(), storage.clone(), storage).await;
        let raft = raft.map_err(|error| {
            let message = format!("cannot start the Raft group of {group}: {error}");
            Error::new(ErrorKind::Failed, message)
        })?;
        Ok(Rc::new(Self {
            metrics: raft.metrics(),
            raft,
            network,
            timing,
            is_changing_members: Cell::new(false),
            append_turn: Mutex::new(()),
        }))
    }

    pub fn id(&self) -> RaftGroupId {
        self.storage().group
    }

    fn storage(&self) -> &Storage {
        &self.network.storage
    }

    /// The latest epoch that this node has seen begin in the group.
    pub fn epoch(&self) -> Epoch {
        self.storage().log().applied().epoch()
    }

    /// Why openraft has stopped, if it has.
    pub fn failure(&self) -> Option<Error> {
        let cause = self.metrics.borrow().running_state.clone().err()?;
        let message = format!("the Raft group of {} has stopped: {cause}", self.id());
        Some(Error::new(ErrorKind::Failed, message))
    }

    /// Waits until `condition` holds. It is checked whenever the group's state changes.
    pub async fn wait_until(&self, condition: impl Fn(&Self) -> bool) {
        let mut metrics = self.metrics.clone();
        while !condition(self) {
            if metrics.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }
}

/// Leadership.
impl RaftGroup {
    pub fn leader(&self) -> Option<NodeId> {
        self.metrics.borrow().current_leader
    }

    pub fn is_leader(&self) -> bool {
        self.metrics.borrow().state.is_leader()
    }

    pub fn is_voter(&self, node: NodeId) -> bool {
        let metrics = self.metrics.borrow();
        let mut voter_sets = metrics
            .committed_membership_config
            .get_joint_config()
            .iter();
        voter_sets.len() > 0 && voter_sets.all(|voters| voters.contains(&node))
    }

    /// Whether `node` is a voter or a learner in what the group has committed.
    pub fn has_member(&self, node: NodeId) -> bool {
        let metrics = self.metrics.borrow();
        let mut nodes = metrics.committed_membership_config.nodes();
        nodes.any(|(it, ())| *it == node)
    }

    pub fn voters(&self) -> Vec<NodeId> {
        let membership = self.metrics.borrow().committed_membership_config.clone();
        (membership.voter_ids().filter(|it| self.is_voter(*it))).collect()
    }

    pub fn is_only_voter(&self) -> bool {
        let metrics = self.metrics.borrow();
        metrics.membership_config.voter_ids().eq([metrics.id])
    }

    /// How long ago a majority last acknowledged this node as the leader.
    pub fn time_without_majority(&self) -> Duration {
        if self.is_only_voter() {
            return Duration::ZERO;
        }
        let acked = self.metrics.borrow().last_quorum_acked;
        acked.map_or(Duration::MAX, |at| at.elapsed())
    }

    /// Whether openraft would take a proposal, with a margin for it to arrive.
    pub fn has_lease(&self) -> bool {
        self.is_leader() && self.time_without_majority() < self.timing.election * 7 / 8
    }

    /// Asks every other member whether this node's data is outdated.
    pub async fn probe_members(&self) {
        let metrics = self.metrics.borrow().clone();
        let members = metrics.membership_config.nodes().map(|(node, ())| *node);
        let others = members.filter(|it| *it != metrics.id);
        join_all(others.map(|it| self.network.probe(it))).await;
    }

    /// A group whose queue of commands is full leaves this one out.
    pub fn send_heartbeat(&self) {
        if self.is_leader() {
            self.raft.trigger().heartbeat().now_or_never();
        }
    }

    /// Starts an election, unless the others still have a leader.
    pub async fn campaign(&self) {
        self.raft.trigger().elect(true).await.ok();
    }

    pub async fn transfer_to(&self, node: NodeId) {
        self.raft.trigger().transfer_leader(node).await.ok();
    }

    /// `None` unless this is the leader, and `node` a member.
    pub fn lag_of(&self, node: NodeId) -> Option<Lag> {
        let matched = *self.metrics.borrow().replication.as_ref()?.get(&node)?;
        let log = self.storage().log();
        Some(Lag {
            bytes: log.bytes_between(matched.next_index(), u64::MAX),
            needs_snapshot: matched < log.purged(),
        })
    }

    /// On the leader: waits until `copies` voters have synced all the entries that it has now.
    pub async fn wait_for_copies(&self, copies: usize) {
        let last = self.metrics.borrow().last_log_index;
        let has_enough = |this: &Self| {
            let metrics = this.metrics.borrow();
            let voters = metrics.membership_config.voter_ids();
            let matched = voters.filter_map(|it| metrics.replication.as_ref()?.get(&it));
            matched.filter(|it| it.index() >= last).count() >= copies
        };
        self.wait_until(has_enough).await;
    }

    /// Whether `node` is a voter that has every entry.
    pub fn can_transfer_to(&self, node: NodeId) -> bool {
        let has_all = |lag: Lag| lag.bytes == 0 && !lag.needs_snapshot;
        self.is_voter(node) && self.lag_of(node).is_some_and(has_all)
    }
}

/// Changing the log.
impl RaftGroup {
    /// Does not wait for the commit. It calls `on_failure` unless the proposal commits and is
    /// accepted.
    pub async fn propose(&self, proposal: Proposal, on_failure: impl FnOnce() + 'static) {
        let check = move |result: ClientWriteResult<Types>| {
            if !result.is_ok_and(|response| response.data) {
                on_failure();
            }
        };
        let callback = Some(Callback(Box::new(check)));
        self.raft.client_write_ff(proposal, callback).await.ok();
    }

    /// Returns whether the proposal has been accepted and applied. If not, it may yet be.
    pub async fn commit(&self, proposal: Proposal) -> bool {
        let result = self.raft.client_write(proposal).await;
        result.is_ok_and(|response| response.data)
    }

    /// Commits a blank entry. Returns true once every entry of earlier leaders has been applied.
    pub async fn catch_up(&self) -> bool {
        self.raft.write_blank().await.is_ok()
    }

    /// Starts the next change towards `wanted`, unless one is under way. One that fails is made
    /// again by a later call.
    pub fn reconcile(self: &Rc<Self>, wanted: &WantedMembers) {
        let current = self.metrics.borrow().membership_config.clone();
        let nodes = BTreeSet::from_iter(current.nodes().map(|(node, ())| *node));
        let missing = BTreeMap::from_iter(wanted.nodes.difference(&nodes).map(|it| (*it, ())));
        let change = if current.get_joint_config().len() > 1 {
            // It finishes the change that an earlier leader began.
            ChangeMembers::AddVoterIds(BTreeSet::new())
        } else if !missing.is_empty() {
            ChangeMembers::AddNodes(missing)
        } else if !current.voter_ids().eq(wanted.voters.iter().copied()) {
            ChangeMembers::ReplaceAllVoters(wanted.voters.clone())
        } else if nodes != wanted.nodes {
            ChangeMembers::RemoveNodes(&nodes - &wanted.nodes)
        } else {
            return;
        };
        if self.is_changing_members.replace(true) {
            return;
        }
        let this = self.clone();
        self.storage().shard.host().spawn(Box::pin(async move {
            if let Err(error) = this.raft.change_membership(change, true).await {
                tracing::debug!(%error, "a membership change failed, and will be retried");
            }
            this.is_changing_members.set(false);
        }));
    }

    /// Whether one of `nodes` lacks an entry that is more than `files` files behind in the journal.
    pub fn is_any_behind(&self, nodes: &[NodeId], files: u64) -> bool {
        let last = self.storage().logs.purge_point(self.id(), files);
        let metrics = self.metrics.borrow();
        let mut progress = metrics.replication.iter().flatten();
        progress.any(|(node, matched)| nodes.contains(node) && matched.index() < last)
    }

    /// Purges the applied entries that are more than `files` files behind in the journal.
    pub async fn purge(&self, files: u64) {
        let purge_until = &self.network.purge_until;
        let due = self.storage().logs.purge_point(self.id(), files);
        purge_until.update(|until| until.max(due.map_or(0, |last| last + 1)));
        // A purge that has begun must end, even if `files` has grown: its entries are not sent.
        if self.storage().log().first_index() >= purge_until.get() {
            return;
        }
        let last = purge_until.get() - 1;
        // openraft purges only what a snapshot covers, so this may take two calls.
        self.raft.trigger().snapshot().await.ok();
        self.raft.trigger().purge_log(last).await.ok();
    }
}

/// Answering other nodes.
impl RaftGroup {
    pub async fn answer(&self, sender: NodeId, call: RaftCall) -> Result<RaftAnswer> {
        self.network.accept_stamp(sender, call.stamp)?;
        let patience = match call.request {
            Request::Install { .. } => Duration::MAX,
            _ => self.timing.hung_disk(),
        };
        let host = &**self.storage().shard.host();
        let reply = within(host, patience, self.reply_to(call.request)).await;
        let reply = reply.ok_or_else(|| failed("the node is too busy to respond"))??;
        let stamp = self.storage().log().stamp_for(sender);
        Ok(RaftAnswer { stamp, reply })
    }

    async fn reply_to(&self, request: Request) -> Result<Reply> {
        let voted = |response| Reply::Voted { response };
        if matches!(request, Request::Vote { .. } | Request::PreVote { .. }) {
            self.network.peers.wait_until_probed().await;
        }
        match request {
            Request::Probe => Ok(Reply::Done),
            Request::Append { rpc } => self.append(rpc).await,
            Request::Vote { rpc } => self.raft.vote(rpc).await.map(voted).map_err(failed),
            Request::PreVote { rpc } => self.raft.pre_vote(rpc).await.map(voted).map_err(failed),
            Request::TransferLeader { rpc } => {
                let outcome = self.raft.handle_transfer_leader(rpc).await;
                outcome.map_err(failed)?.map_err(failed)?;
                Ok(Reply::Done)
            }
            Request::Install { vote, snapshot } => self.install(vote, snapshot).await,
        }
    }

    async fn append(&self, rpc: AppendEntriesRequest<Types>) -> Result<Reply> {
        if !rpc.entries.is_empty() {
            let _turn = self.append_turn.lock().await;
            let Storage { logs, shard, .. } = self.storage();
            let committed_until = self.metrics.borrow().local_committed.next_index();
            logs.wait_for_room(shard, self.id(), committed_until).await;
        }
        Ok(match self.raft.append_entries(rpc).await.map_err(failed)? {
            Ok(last) => Reply::Appended { last },
            Err(AppendError::Conflict { log_id, hint }) => Reply::Conflict {
                log_id,
                hint: hint.map(|it| it.log_ids),
            },
            Err(AppendError::HigherVote(vote)) => Reply::HigherVote { vote },
        })
    }

    async fn install(&self, vote: Vote, snapshot: Snapshot) -> Result<Reply> {
        self.storage().replica.prepare_install(&snapshot).await?;
        let meta = snapshot.applied.meta();
        let snapshot = openraft::Snapshot { meta, snapshot };
        let response = self.raft.install_full_snapshot(vote, snapshot).await;
        let vote = response.map_err(failed)?.vote;
        Ok(Reply::Installed { vote })
    }
}
