//! One node of a cluster: the handle that the server holds, and what the node's shards share.
//!
//! On the path of a message they only read it. The [`View`] is locked a few times a second.

use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use event_listener::Event;
use futures_channel::oneshot;
use futures_util::future::{Either, select};

use super::formats::Formats;
use super::forwarding::{self, Forwarding};
use super::node_shard::NodeShard;
use super::peer::{Caller, Network, Tunnel};
use super::primary;
use super::proposal::RaftGroupId;
use super::timing::{Timing, within};
use super::view::{PrimaryStatus, Profile, Status, View};
use crate::blocking::{LockGuard, lock};
use crate::model::cluster::{ClusterId, ClusterReport, Members, NodeId};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::PartitionId;
use crate::shard::Shared;
use crate::storage::NodeFile;

#[derive(Clone)]
pub struct NodeConfig {
    /// Where the other nodes reach this one.
    pub peer: String,
    pub join: Vec<String>,
    pub timing: Timing,
    pub formats: Formats,
    pub key_fingerprint: u64,
    pub network: Arc<dyn Network>,
}

pub(super) type Job = Box<dyn FnOnce(&Rc<NodeShard>) + Send>;

pub struct Node {
    pub(super) id: NodeId,
    pub(super) cluster: ClusterId,
    pub(super) stripes: u32,
    pub(super) config: NodeConfig,
    pub(super) shared: Arc<Shared>,
    pub(super) catalog: CatalogProgress,
    pub forwarding: Forwarding,
    view: Mutex<View>,
    /// As [`View::settled_voters`] last gave it.
    voters: AtomicUsize,
    is_serving: AtomicBool,
    /// It is handing over or stopping, so it proposes nothing more and does not take over.
    is_leaving: AtomicBool,
    is_outdated: AtomicBool,
    /// It has asked the other nodes whether it is outdated.
    has_probed: AtomicBool,
    /// Notified when one of those flags changes, or the leader, the successor or who is reachable.
    changed: Event,
    /// By shard.
    jobs: Vec<flume::Sender<Job>>,
    tunnels: flume::Sender<Tunnel>,
    accepted_tunnels: flume::Receiver<Tunnel>,
    /// A fault for the simulator: openraft refuses one proposal, and takes the next ones. A real
    /// lease seldom lapses at just that moment.
    #[cfg(test)]
    pub refuses_a_proposal: AtomicBool,
}

/// Indexes in the catalog's log.
#[derive(Default)]
pub(super) struct CatalogProgress {
    /// Any shard may show the changes up to here.
    committed: AtomicU64,
    /// Every shard shows the changes up to here.
    installed: AtomicU64,
    advanced: Event,
}

/// Who serves a client of this node.
pub enum Route {
    Local,
    Primary(NodeId),
}

impl CatalogProgress {
    pub fn committed(&self) -> u64 {
        self.committed.load(Acquire)
    }

    pub fn note_committed(&self, index: u64) {
        self.committed.store(index, Release);
    }

    pub fn note_installed(&self, index: u64) {
        self.installed.store(index, Release);
        self.advanced.notify(usize::MAX);
    }

    pub async fn wait_until_installed(&self, index: u64) {
        wait_for(&self.advanced, || self.installed.load(Acquire) >= index).await;
    }
}

async fn wait_for(event: &Event, condition: impl Fn() -> bool) {
    while !condition() {
        let listener = event.listen();
        if !condition() {
            listener.await;
        }
    }
}

/// What the server asks of it.
impl Node {
    #[inline]
    pub fn is_serving(&self) -> bool {
        self.is_serving.load(Acquire)
    }

    pub async fn wait_until_serving(&self) {
        self.wait_until(|| self.is_serving()).await;
    }

    pub fn cluster_id(&self) -> ClusterId {
        self.cluster
    }

    pub fn timing(&self) -> Timing {
        self.config.timing
    }

    pub fn report(&self) -> ClusterReport {
        let wall = self.shared.clock.wall_time();
        self.view().report(self.is_serving(), wall, self.uptime())
    }

    pub fn peer(&self) -> &str {
        &self.config.peer
    }

    pub fn set_profile(&self, profile: Profile) {
        self.view().profile = Some(profile);
    }

    /// At least this many nodes have whatever has been confirmed.
    pub fn majority(&self) -> usize {
        self.voters.load(Acquire) / 2 + 1
    }

    /// On the primary: returns whether `copies` nodes soon have all that `partition` has confirmed.
    pub async fn wait_for_copies(&self, partition: PartitionId, copies: usize) -> bool {
        let id = RaftGroupId::Stripe(partition.stripe(self.stripes));
        let copied = self.ask(id.shard(self.jobs.len()), async move |this| {
            let group = this.group(id).expect("this is the stripe's shard");
            let patience = this.node.timing().hung_disk();
            within(this.host(), patience, group.wait_for_copies(copies)).await
        });
        matches!(copied.await, Ok(Some(())))
    }

    /// Client connections that other nodes pass on to this one.
    pub fn tunnels(&self) -> flume::Receiver<Tunnel> {
        self.accepted_tunnels.clone()
    }

    /// Who would serve a client now. The error says why nobody would.
    pub fn route(&self) -> Result<Route> {
        if self.is_serving() {
            return Ok(Route::Local);
        }
        let view = self.view();
        let is_reachable = |leader: &NodeId| view.reachable().any(|it| it.node == *leader);
        match view.wanted_leader().filter(is_reachable) {
            Some(leader) => Ok(Route::Primary(leader)),
            None => Err(no_primary(&view)),
        }
    }

    pub fn no_primary(&self) -> Error {
        no_primary(&self.view())
    }

    /// Waits until clients should no longer be passed on to `primary`.
    pub async fn wait_until_deposed(&self, primary: NodeId) {
        let is_current = || matches!(self.route(), Ok(Route::Primary(it)) if it == primary);
        self.wait_until(|| !is_current()).await;
    }

    /// Has other nodes hold back their clients, before the server stops.
    pub async fn stop_serving(&self) {
        if self.is_serving() {
            let pausing = self.ask(0, async |first| forwarding::pause_standbys(&first).await);
            pausing.await.ok();
        }
        self.set_serving(false);
    }

    /// A node that has just started has not heard from the others yet.
    pub fn lacks_majority(&self) -> bool {
        let view = self.view();
        self.uptime() > self.timing().silence() && !has_majority(&view)
    }

    /// Stops the engine. A primary first hands over, if another node can take over.
    pub async fn leave(self: &Arc<Self>) {
        let leaving = self.ask(0, async |first| primary::hand_over(&first).await);
        leaving.await.ok();
        self.shared.end_epoch("it is shutting down");
    }
}

fn unreachable(node: NodeId) -> Error {
    Error::new(
        ErrorKind::Unreachable,
        format!("node {node} is unreachable"),
    )
}

fn has_majority(view: &View) -> bool {
    view.voters_in_reach() > view.voters().count() / 2
}

fn no_primary(view: &View) -> Error {
    let voters = view.voters().count();
    let cause = if voters == 0 {
        "this node has not joined the cluster yet".to_owned()
    } else if has_majority(view) {
        "the cluster is electing a primary".to_owned()
    } else {
        format!(
            "this node can reach only {} of the cluster's {voters} voters, which is not a majority",
            view.voters_in_reach()
        )
    };
    let message = format!("there is no primary, because {cause}");
    Error::new(ErrorKind::NotPrimary, message)
}

/// What its own tasks ask of it.
impl Node {
    pub(super) fn new(
        shared: &Arc<Shared>,
        file: &NodeFile,
        config: NodeConfig,
        members: Members,
        jobs: Vec<flume::Sender<Job>>,
    ) -> Arc<Self> {
        let (tunnels, accepted_tunnels) = flume::unbounded();
        Arc::new(Self {
            id: file.node,
            cluster: file.cluster,
            stripes: file.stripes,
            voters: 0.into(),
            view: View::new(file.node, config.peer.clone(), members).into(),
            config,
            shared: shared.clone(),
            catalog: CatalogProgress::default(),
            forwarding: Forwarding::default(),
            is_serving: false.into(),
            is_leaving: false.into(),
            is_outdated: false.into(),
            has_probed: false.into(),
            changed: Event::new(),
            jobs,
            tunnels,
            accepted_tunnels,
            #[cfg(test)]
            refuses_a_proposal: false.into(),
        })
    }

    pub(super) fn uptime(&self) -> Duration {
        self.shared.clock.uptime()
    }

    /// All periodic work waits for the same moments, so that an idle shard wakes once for it, and
    /// its messages to a node share a write.
    pub(super) fn time_to_next_tick(&self) -> Duration {
        let tick = self.timing().tick();
        tick - Duration::from_nanos_u128(self.uptime().as_nanos() % tick.as_nanos())
    }

    pub(super) fn view(&self) -> LockGuard<'_, View> {
        lock(&self.view)
    }

    /// For a change that a task may be waiting for.
    pub(super) fn update(&self, change: impl FnOnce(&mut View)) {
        let mut view = self.view();
        change(&mut view);
        self.voters.store(view.settled_voters(), Release);
        drop(view);
        self.changed.notify(usize::MAX);
    }

    pub(super) async fn wait_until(&self, condition: impl Fn() -> bool) {
        wait_for(&self.changed, condition).await;
    }

    fn set_flag(&self, flag: &AtomicBool, value: bool) {
        flag.store(value, Release);
        self.changed.notify(usize::MAX);
    }

    pub(super) fn set_serving(&self, is_serving: bool) {
        self.set_flag(&self.is_serving, is_serving);
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.is_leaving.load(Acquire)
    }

    pub(super) fn start_leaving(&self) {
        self.set_flag(&self.is_leaving, true);
    }

    pub(super) fn is_outdated(&self) -> bool {
        self.is_outdated.load(Acquire)
    }

    /// A node whose data is outdated must take no part in Raft.
    pub(super) fn check_current(&self) -> Result<()> {
        match self.is_outdated() {
            true => Err(Error::new(
                ErrorKind::Damaged,
                "the node's data is outdated",
            )),
            false => Ok(()),
        }
    }

    pub(super) fn as_caller(&self) -> Caller {
        Caller {
            cluster: Some(self.cluster),
            node: self.id,
            format: self.view().members.format,
        }
    }

    pub(super) fn address_of(&self, node: NodeId) -> Result<String> {
        self.view()
            .address_of(node)
            .ok_or_else(|| unreachable(node))
    }

    /// Called before a snapshot is made, since Raft asks again and again for a node that is away.
    pub(super) fn check_reachable(&self, node: NodeId) -> Result<()> {
        let is_reachable = self.view().reachable().any(|it| it.node == node);
        is_reachable.then_some(()).ok_or_else(|| unreachable(node))
    }

    pub(super) fn has_probed(&self) -> bool {
        self.has_probed.load(Acquire)
    }

    pub(super) fn note_probed(&self) {
        self.set_flag(&self.has_probed, true);
    }

    pub(super) fn note_outdated(&self) {
        self.set_flag(&self.is_outdated, true);
    }

    /// Ends this node's epoch, unless it is handing over and so expects to lose the lead.
    pub(super) fn step_down(&self, cause: &str) {
        if !self.is_leaving() && !self.shared.is_stopping() {
            tracing::warn!("this node is stepping down as the primary, because {cause}");
            self.set_serving(false);
            self.shared.end_epoch(cause);
        }
    }

    pub(super) fn reason_not_to_lead(&self) -> Option<&'static str> {
        let wall = self.shared.clock.wall_time();
        (self.view()).reason_not_to_lead(wall, self.uptime(), self.timing())
    }

    pub(super) fn status(&self) -> Status {
        let can_lead = !self.is_leaving() && self.reason_not_to_lead().is_none();
        let view = self.view();
        let primary_status = |epoch| PrimaryStatus {
            epoch,
            time: self.shared.now(),
            lag_bytes: view.lag_bytes.clone(),
        };
        Status {
            node: self.id,
            peer: self.config.peer.clone(),
            wall: self.shared.clock.wall_time(),
            memory_bytes: self.shared.budget.total() as u64,
            is_disk_full: self.shared.is_own_disk_full(),
            can_lead,
            newest_format: self.config.formats.newest,
            profile: view.profile.clone(),
            primary: view.epoch.filter(|_| self.is_serving()).map(primary_status),
        }
    }

    pub(super) fn accept_tunnel(&self, tunnel: Tunnel) {
        self.tunnels.send(tunnel).ok();
    }

    pub(super) fn run_on(&self, shard: usize, job: impl FnOnce(&Rc<NodeShard>) + Send + 'static) {
        self.jobs[shard].send(Box::new(job)).ok();
    }

    /// Runs a task on a shard. The task is dropped if the caller stops waiting for it.
    pub(super) async fn ask<T: Send + 'static>(
        &self,
        shard: usize,
        task: impl AsyncFnOnce(Rc<NodeShard>) -> T + Send + 'static,
    ) -> Result<T> {
        let (mut reply, result) = oneshot::channel();
        self.run_on(shard, |this| {
            let owned = this.clone();
            this.spawn(async move {
                let output = match select(pin!(task(owned)), reply.cancellation()).await {
                    Either::Left((output, _)) => output,
                    Either::Right(_) => return,
                };
                reply.send(output).ok();
            });
        });
        match select(result, pin!(self.shared.stopping())).await {
            Either::Left((Ok(output), _)) => Ok(output),
            _ => Err(self.shared.stop_reason()),
        }
    }

    /// Runs a task on every shard, and gives the results in order.
    pub(super) async fn ask_all<T: Send + 'static>(
        &self,
        task: impl AsyncFnOnce(Rc<NodeShard>) -> T + Clone + Send + 'static,
    ) -> Result<Vec<T>> {
        let asks = (0..self.jobs.len()).map(|shard| self.ask(shard, task.clone()));
        futures_util::future::try_join_all(asks).await
    }
}

/// What the simulator asks of it.
#[cfg(test)]
impl Node {
    pub fn id(&self) -> NodeId {
        self.id
    }

    pub fn is_fit_to_lead(&self) -> bool {
        self.reason_not_to_lead().is_none()
    }

    /// Whether every group has committed that.
    pub async fn has_exactly_these_voters(&self, nodes: Vec<NodeId>) -> bool {
        let members = self.view().members.clone();
        let are_members = members.current.len() == nodes.len();
        let answers = self.ask_all(async move |this| {
            let is_voter = |node: &NodeId| this.groups().all(|group| group.is_voter(*node));
            nodes.iter().all(is_voter)
        });
        are_members && answers.await.is_ok_and(|it| !it.contains(&false))
    }
}
