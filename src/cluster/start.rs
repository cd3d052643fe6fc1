//! Starts a node: from its data directory to running Raft groups.
//!
//! Nothing in the directory changes until the settings, the data and the other nodes have been
//! checked. A directory that has lost its data never gets its old node id back, since other nodes
//! rely on the votes and entries of that id.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::node::{Node, NodeConfig};
use super::node_shard::NodeShard;
use super::peer::{self, CallError, Caller, Refusal, Welcome};
use super::proposal::RaftGroupId;
use super::raft::{Applied, GroupLogs, seed_elections};
use super::replica::CatalogReplica;
use super::{primary, status};
use crate::broker::{Broker, RecoveredNode};
use crate::model::cluster::{ClusterId, Member, MemberStage, Members, NodeId};
use crate::model::codec::Reader;
use crate::model::error::{Error, ErrorKind, Result};
use crate::shard::{Shard, Shared, replication};
use crate::storage::{Catalog, Dir, FileName, NodeFile};

/// Brings up a node on shards that are running. `seed` is its only source of randomness.
///
/// A node with an empty directory waits here until it reaches the cluster.
pub fn start(
    shared: &Arc<Shared>,
    config: NodeConfig,
    seed: u64,
) -> impl Future<Output = Result<(Arc<Node>, Broker)>> + use<> {
    shared.run(0, async move |shard| {
        let mut start = Start {
            dir: shard.dir().expect("a node has a data directory").clone(),
            rng: SmallRng::seed_from_u64(seed),
            shard,
            config,
        };
        start.run().await
    })
}

/// Makes a lone broker's directory that of a new cluster's first node.
///
/// The ids are chosen again when it first serves, so that two copies of the directory become two
/// clusters, which refuse each other.
pub async fn found(dir: &Dir, stripes: u32, key_fingerprint: u64) -> Result<()> {
    let file = NodeFile {
        cluster: ClusterId::default(),
        node: NodeId::default(),
        stripes,
        key_fingerprint,
        is_founder: true,
        peer: None,
        is_outdated: false,
    };
    file.write(dir).await
}

struct Start {
    shard: Rc<Shard>,
    dir: Dir,
    config: NodeConfig,
    rng: SmallRng,
}

impl Start {
    async fn run(&mut self) -> Result<(Arc<Node>, Broker)> {
        let shared = self.shard.shared().clone();
        self.dir.mark_as_member();
        let mut file = match self.read_node_file().await? {
            Some(file) => file,
            None => self.join().await?,
        };
        self.enable_replication(file.stripes).await?;
        let mut recovered = RecoveredNode::read(&self.shard, self.rng.next_u64()).await?;
        self.prepare_groups(&mut file, recovered.catalog()).await?;
        let (standby, catalog, catalog_file) = recovered.open(&self.shard).await?;
        // From here on, a catalog that is not a cluster's can only be an old copy.
        if std::mem::take(&mut file.is_founder) {
            file.write(&self.dir).await?;
        }

        let broker = standby.broker().clone();
        let channels = (0..shared.shard_count()).map(|_| flume::unbounded());
        let (senders, mut jobs): (Vec<_>, Vec<_>) = channels.unzip();
        let members = catalog.members.clone();
        let node = Node::new(&shared, &file, self.config.clone(), members, senders);
        let catalog = CatalogReplica::new(&node, &self.shard, standby, catalog, catalog_file);
        let start_other = |(index, jobs)| {
            let node = node.clone();
            shared.run(index, async |shard| {
                NodeShard::start(node, shard, jobs, None).await.map(drop)
            })
        };
        try_join_all((1..).zip(jobs.drain(1..)).map(start_other)).await?;
        let jobs = jobs.remove(0);
        let first = NodeShard::start(
            node.clone(),
            self.shard.clone(),
            jobs,
            Some(catalog.clone()),
        );
        let first = first.await?;
        peer::accept(&first)?;
        status::start(&first);
        first.spawn(probe_members(node.clone()));
        first.spawn(primary::run(first.clone(), catalog));
        first.spawn(stop_if_outdated(node.clone(), self.dir.clone(), file));
        Ok((node, broker))
    }

    fn refuse(&self, kind: ErrorKind, what: &str) -> Error {
        Error::new(kind, format!("{} {what}", self.dir.path().display()))
    }

    /// `None` if the directory has no data, and so must join as a new node.
    async fn read_node_file(&self) -> Result<Option<NodeFile>> {
        let files = self.dir.list().await?;
        let has_data = !files.keys().all(FileName::precedes_catalog);
        if !files.contains_key(&FileName::Node) {
            let what = "contains data, but does not belong to a cluster; run `tolva cluster init` \
                        to start a cluster with that data, or use an empty directory to join a \
                        cluster";
            return match has_data {
                true => Err(self.refuse(ErrorKind::Conflict, what)),
                false => Ok(None),
            };
        }
        if !has_data {
            return Ok(None);
        }
        let file = NodeFile::read(&self.dir).await?;
        if file.key_fingerprint != self.config.key_fingerprint {
            let what = "belongs to a cluster with a different key; set --cluster-key to a copy of \
                        the key file that `tolva cluster init` used";
            return Err(self.refuse(ErrorKind::Invalid, what));
        }
        if let Some(peer) = file.peer.as_ref().filter(|it| **it != self.config.peer) {
            let what = format!(
                "belongs to the node at {peer}, and two nodes must not use copies of the same \
                 directory; use --peer {peer}, or use an empty directory to join as a new node"
            );
            return Err(self.refuse(ErrorKind::Conflict, &what));
        }
        match file.is_outdated {
            true => Err(outdated(&self.dir)),
            false => Ok(Some(file)),
        }
    }

    /// Greets every other address of `--join`.
    async fn greet_all(&self, caller: Caller) -> Vec<(&str, Result<Welcome, CallError>)> {
        let config = &self.config;
        let others = config.join.iter().filter(|it| **it != config.peer);
        let greet = async |address| {
            let greeting = peer::greet(config, self.shard.host(), address, caller);
            (address, greeting.await)
        };
        join_all(others.map(String::as_str).map(greet)).await
    }

    /// Waits until a node of the cluster answers.
    async fn join(&mut self) -> Result<NodeFile> {
        let mut is_first_try = true;
        let welcome = loop {
            let mut welcomes = Vec::new();
            let mut refusal = None;
            for (address, outcome) in self.greet_all(Caller::default()).await {
                match outcome {
                    Ok(welcome) => welcomes.push((address, welcome)),
                    Err(CallError::Unreachable(_)) => {}
                    Err(error) => refusal = Some(error.at(address)),
                }
            }
            if let Some((address, first)) = welcomes.first() {
                let stranger = welcomes.iter().find(|(_, it)| it.cluster != first.cluster);
                let Some((other, _)) = stranger else {
                    break *first;
                };
                return Err(Error::invalid(format!(
                    "{address} and {other} are nodes of different clusters; list the nodes of only \
                     one cluster in --join"
                )));
            }
            refusal.map_or(Ok(()), Err)?;
            if std::mem::take(&mut is_first_try) {
                tracing::info!(
                    "the data directory is empty, so this node is waiting to contact one of the \
                     nodes in --join; to start a new cluster, run `tolva cluster init` on one node"
                );
            }
            let pause = self.config.timing.retry() * 2;
            self.shard.host().sleep(pause).await;
        };
        let file = NodeFile {
            cluster: welcome.cluster,
            node: NodeId(self.rng.next_u64()),
            stripes: welcome.stripes,
            key_fingerprint: self.config.key_fingerprint,
            is_founder: false,
            peer: Some(self.config.peer.clone()),
            is_outdated: false,
        };
        file.write(&self.dir).await?;
        Ok(file)
    }

    async fn enable_replication(&mut self, stripes: u32) -> Result<()> {
        let shared = self.shard.shared();
        shared.set_stripes(stripes);
        let shards = shared.shard_count();
        let enable = |index| {
            let seed = self.rng.next_u64();
            shared.run(index, async move |shard| {
                let cache_bytes = shard.shared().tunings[index].ring_bytes / 4;
                shard.shared().budget.charge(index, cache_bytes);
                let groups = RaftGroupId::all(stripes).filter(|it| it.shard(shards) == index);
                let logs = GroupLogs::new(groups, cache_bytes);
                replication::enable(&shard, stripes, Rc::new(logs));
                seed_elections(seed);
                Ok(())
            })
        };
        try_join_all((0..shards).map(enable)).await.map(drop)
    }

    /// After recovery: settles the node's ids, and where each group's log begins.
    async fn prepare_groups(&mut self, file: &mut NodeFile, catalog: &mut Catalog) -> Result<()> {
        if let Some(applied) = &catalog.applied {
            let damaged = |what: &str| self.dir.damaged(FileName::Catalog, 0, what);
            let applied = Reader(applied).get().map_err(|it| damaged(it.0))?;
            if !GroupLogs::of(&self.shard).adopt_catalog(applied) {
                return Err(damaged("it is older than the other files"));
            }
            self.config.formats.check(catalog.members.format)?;
            self.check_segments(file.node, &catalog.members).await?;
            return self.check_peers(file, &catalog.members).await;
        }

        file.node = NodeId(self.rng.next_u64());
        file.peer = Some(self.config.peer.clone());
        let mut applied = Applied::default();
        if file.is_founder {
            file.cluster = ClusterId(self.rng.next_u64());
            self.check_peers(file, &Members::default()).await?;
            applied = self.found_groups(file.node, catalog).await?;
        } else if catalog.generation.epoch.0 > 1 {
            let what = "it was written before the directory joined the cluster";
            return Err(self.dir.damaged(FileName::Catalog, 0, what));
        }
        catalog.applied = Some(applied.to_bytes());
        file.write(&self.dir).await
    }

    async fn found_groups(&self, founder: NodeId, catalog: &mut Catalog) -> Result<Applied> {
        let epoch = catalog.generation.epoch;
        let shared = self.shard.shared();
        let bootstrapping = shared.run_on_all(async move |shard| {
            GroupLogs::of(&shard).found(&Applied::of_founder(founder, epoch));
            Ok(())
        });
        bootstrapping.await?;
        catalog.members.format = Some(self.config.formats.newest);
        catalog.members.current.push(Member {
            id: founder,
            peer: self.config.peer.clone(),
            stage: MemberStage::Voter,
        });
        Ok(Applied::of_founder(founder, epoch))
    }

    /// A node that lacks a segment must not vote, unless no other node could replace it.
    async fn check_segments(&self, own_id: NodeId, members: &Members) -> Result<()> {
        if members.ids_from(MemberStage::Voter).all(|it| it == own_id) {
            return Ok(());
        }
        let shared = self.shard.shared();
        let checking =
            shared.run_on_all(async |shard| replication::of(&shard).damage().map_or(Ok(()), Err));
        checking.await.map(drop)
    }

    /// Refuses to start if `--join` leads only to strangers. A stranger that has taken a member's
    /// address is at fault itself, and so does not count.
    async fn check_peers(&self, file: &NodeFile, members: &Members) -> Result<()> {
        let is_member = |address: &str| members.current.iter().any(|it| it.peer == address);
        if self.config.join.iter().all(|it| is_member(it)) {
            return Ok(());
        }
        let caller = Caller {
            cluster: Some(file.cluster),
            node: file.node,
            format: members.format,
        };
        let mut outcomes = self.greet_all(caller).await;
        // Two founders that start together do not answer each other yet. So the one with the
        // greater address asks again, and is refused before it has changed anything.
        let is_silent = |(address, outcome): &(&str, _)| {
            **address < *self.config.peer && matches!(outcome, Err(CallError::Unreachable(_)))
        };
        if members.current.is_empty() && outcomes.iter().any(is_silent) {
            outcomes = self.greet_all(caller).await;
        }
        if outcomes.iter().any(|(_, outcome)| outcome.is_ok()) {
            return Ok(());
        }
        for (address, outcome) in outcomes {
            match outcome {
                Ok(_) | Err(CallError::Unreachable(_)) => {}
                Err(CallError::Refused(Refusal::Removed)) => return Err(status::replaced()),
                Err(_) if is_member(address) => {}
                Err(error) => return Err(error.at(address)),
            }
        }
        Ok(())
    }
}

/// An outdated node and one that lags could elect each other before a third has spoken up.
async fn probe_members(node: Arc<Node>) {
    let probes = node.ask_all(async |this| {
        join_all(this.groups().map(|group| group.probe_members())).await;
    });
    if probes.await.is_ok() {
        node.note_probed();
    }
}

/// Marks the directory first, so that the next start refuses it before it talks to anyone.
async fn stop_if_outdated(node: Arc<Node>, dir: Dir, mut file: NodeFile) {
    node.wait_until(|| node.is_outdated()).await;
    file.is_outdated = true;
    if let Err(error) = file.write(&dir).await {
        tracing::error!(%error, "the data directory cannot be marked as outdated");
    }
    node.shared.fail(&outdated(&dir));
}

fn outdated(dir: &Dir) -> Error {
    let message = format!(
        "{} is missing writes that this node has acknowledged, so it may be an old copy; if the \
         cluster's other nodes are healthy, empty the directory and restart this node",
        dir.path().display()
    );
    Error::new(ErrorKind::Damaged, message)
}
