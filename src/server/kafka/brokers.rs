//! The cluster in Kafka's terms: brokers, replicas and the in-sync replicas.
//!
//! The primary leads every partition and coordinates every group, and every other node is a replica
//! of every durable partition. A lone broker is a cluster of one. A standby relays whoever connects
//! to it, so a client with old metadata is still served.

use std::net::SocketAddr;

use super::wire::fields::ResponseWriter;
use crate::model::config::{Durability, TopicConfig};
use crate::model::error::{Error, Result};
use crate::model::limits::{self, MAX_PARTITIONS};
use crate::server::context::ShardContext;
use crate::server::supervisor::Supervisor;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The advertised host and port. The default is the address that the client connected to.
    pub advertised: Option<String>,
    pub creates_topics: bool,
    /// For a topic that is made with no count of its own.
    pub partitions: u32,
}

pub struct Brokers {
    /// The leader comes first.
    nodes: Vec<BrokerNode>,
    /// With -1, clients do not check for log truncation.
    pub leader_epoch: i32,
}

pub struct BrokerNode {
    pub id: i32,
    /// With none, the client is given the address that it has reached.
    address: Option<String>,
    pub state: ReplicaState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "cluster"), expect(dead_code))]
pub enum ReplicaState {
    InSync,
    Behind,
    Offline,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            advertised: None,
            creates_topics: true,
            partitions: 1,
        }
    }
}

fn split(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    Some((host.trim_matches(['[', ']']), port.parse().ok()?))
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        let partitions = self.partitions.into();
        limits::check_range(
            "Kafka's default partitions",
            partitions,
            1,
            MAX_PARTITIONS.into(),
        )?;
        let is_usable = |(host, port): (&str, u16)| {
            !host.is_empty() && !host.contains(['/', ' ', ',']) && port != 0
        };
        match &self.advertised {
            Some(address) if !split(address).is_some_and(is_usable) => {
                Err(Error::invalid(format!(
                    "Kafka's advertised address is {address:?}; give a host and a port, as in broker:9092"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Where other nodes send Kafka's clients. A listener on every interface is reached by the host
    /// of `peer`.
    #[cfg(feature = "cluster")]
    pub fn address_of_node(
        &self,
        listeners: &[crate::server::Listener],
        peer: &str,
    ) -> Option<String> {
        let is_kafka =
            |it: &&crate::server::Listener| it.front_end() == crate::server::FrontEnd::Kafka;
        let bound = listeners
            .iter()
            .filter(is_kafka)
            .find_map(|it| it.address())?;
        match (&self.advertised, bound.ip().is_unspecified()) {
            (Some(advertised), _) => Some(advertised.clone()),
            (None, true) => Some(format!("{}:{}", peer.rsplit_once(':')?.0, bound.port())),
            (None, false) => Some(bound.to_string()),
        }
    }
}

impl Brokers {
    pub fn seen_by(supervisor: &Supervisor) -> Self {
        let mut brokers = Self::of(&supervisor.context);
        // The address that has worked for this client is better than any guess.
        if !supervisor.peer.is_relayed() {
            let settings = &supervisor.context.connection_policy.kafka;
            brokers.nodes[0].address = settings.advertised.clone();
        }
        let reached = supervisor
            .peer
            .addresses()
            .map(|(own, _)| SocketAddr::new(own.ip().to_canonical(), own.port()).to_string());
        for node in brokers.nodes.iter_mut().filter(|it| it.address.is_none()) {
            node.address = reached.clone();
        }
        brokers
    }

    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub fn of(context: &ShardContext) -> Self {
        #[cfg(feature = "cluster")]
        if let Some(cluster) = &context.cluster {
            return Self::of_cluster(&cluster.node);
        }
        let only = BrokerNode {
            id: 1,
            address: None,
            state: ReplicaState::InSync,
        };
        Self {
            nodes: vec![only],
            leader_epoch: -1,
        }
    }

    #[cfg(feature = "cluster")]
    fn of_cluster(node: &crate::cluster::Node) -> Self {
        use crate::model::cluster::Role;

        const MAX_IN_SYNC_LAG_BYTES: u64 = 64 << 20;
        let report = node.report();
        let mut members = Vec::from_iter((1..).zip(report.nodes));
        members.sort_by_key(|(_, member)| member.peer != node.peer());
        let nodes = members.into_iter().map(|(id, member)| BrokerNode {
            id,
            address: member.kafka,
            state: match member.role {
                Role::Unreachable => ReplicaState::Offline,
                Role::Learner => ReplicaState::Behind,
                _ if member.is_stalled || member.lag_bytes > MAX_IN_SYNC_LAG_BYTES => {
                    ReplicaState::Behind
                }
                Role::Primary | Role::Standby => ReplicaState::InSync,
            },
        });
        Self {
            nodes: nodes.collect(),
            leader_epoch: report.epoch.map_or(-1, u32::cast_signed),
        }
    }

    pub fn leader(&self) -> &BrokerNode {
        &self.nodes[0]
    }

    pub fn all(&self) -> &[BrokerNode] {
        &self.nodes
    }

    /// Those that a client is told of. It forgets all others, so a primary that is cut off must
    /// still name the nodes that will replace it.
    pub fn listed(&self) -> Vec<&BrokerNode> {
        let is_cut_off = ids_in(ReplicaState::Offline, &self.nodes).len() * 2 >= self.nodes.len();
        let is_listed = |node: &&BrokerNode| is_cut_off || node.state != ReplicaState::Offline;
        self.nodes.iter().filter(is_listed).collect()
    }

    /// Whether the client has certainly meant to reach another broker than the leader.
    pub fn is_asking_a_follower(supervisor: &Supervisor) -> bool {
        let brokers = Self::seen_by(supervisor);
        let (leader, followers) = brokers.nodes.split_first().expect("it has this node");
        supervisor.peer.is_relayed() && followers.iter().all(|it| it.address != leader.address)
    }

    /// Only the primary has a `memory` topic's messages.
    pub fn replicas_of(&self, config: &TopicConfig) -> &[BrokerNode] {
        match config.durability {
            Some(Durability::Memory) => &self.nodes[..1],
            _ => &self.nodes,
        }
    }
}

pub fn ids_in(state: ReplicaState, nodes: &[BrokerNode]) -> Vec<i32> {
    let chosen = nodes.iter().filter(|it| it.state == state);
    chosen.map(|it| it.id).collect()
}

impl BrokerNode {
    pub fn put<'a>(&self, out: &'a mut ResponseWriter) -> &'a mut ResponseWriter {
        let (host, port) = self.address.as_deref().and_then(split).unwrap_or_default();
        out.i32(self.id).text(host).i32(port.into())
    }
}
