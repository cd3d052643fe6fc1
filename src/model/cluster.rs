//! Who belongs to a cluster.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::codec::codec_struct;

/// Random, and chosen by `tolva cluster init`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterId(pub u64);

/// Random, and never reused: a node that has lost its data directory comes back with another.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct NodeId(pub u64);

/// The nodes that the cluster is meant to have. The primary brings each Raft group there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Members {
    pub current: Vec<Member>,
    /// The last few that have been removed or replaced.
    pub removed: Vec<NodeId>,
    /// The format that they all use. A node that has just joined does not know it yet.
    pub format: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: NodeId,
    /// Where other nodes reach it.
    pub peer: String,
    pub stage: MemberStage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum MemberStage {
    /// It is being removed. The groups may need it until they have taken its vote away.
    Leaving,
    /// It receives everything, and has no vote.
    Learner,
    /// It votes in the stripes. The catalog comes last, since its leader must be able to lead all.
    StripeVoter,
    Voter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Primary,
    Standby,
    Learner,
    Unreachable,
}

/// The cluster as one node sees it.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
pub struct ClusterReport {
    /// The role of the node that answered the request.
    pub role: Role,
    /// The nodes of the cluster. The list is empty for a standalone broker.
    pub nodes: Vec<NodeReport>,
    /// A number that increases whenever a node becomes the primary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epoch: Option<u32>,
    /// The format version that the nodes have agreed to use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<u32>,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct NodeReport {
    pub id: String,
    /// The address at which the other nodes connect to this node.
    pub peer: String,
    pub role: Role,
    /// Approximately how far this node is behind the primary, as last measured by the primary.
    pub lag_bytes: u64,
    /// Whether it lags and makes no progress. Only the primary knows.
    #[serde(skip)]
    pub is_stalled: bool,
    /// The version of Tolva that this node last reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// How far this node's clock is ahead of the answering node's clock. It is omitted if this node
    /// is unreachable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clock_offset_ms: Option<i64>,
    /// Whether this node's users, secrets or rights differ from those of the answering node.
    pub users_differ: bool,
    /// The address that is advertised to Kafka clients for this node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kafka: Option<String>,
}

impl Members {
    pub fn get(&self, id: NodeId) -> Option<&Member> {
        self.current.iter().find(|member| member.id == id)
    }

    /// The members that have reached `stage`.
    pub fn ids_from(&self, stage: MemberStage) -> impl Iterator<Item = NodeId> {
        let members = self.current.iter().filter(move |it| it.stage >= stage);
        members.map(|member| member.id)
    }
}

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl From<u64> for NodeId {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

codec_struct!(ClusterId { 0 });
codec_struct!(NodeId { 0 });
