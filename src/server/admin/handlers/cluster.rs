//! The cluster's nodes and their roles, and changing those.
#![cfg_attr(not(feature = "cluster"), expect(unused_variables))]

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::cluster::{ClusterReport, Role};
use crate::model::error::{Error, ErrorKind, Result};
use crate::server::admin::call::Call;
use crate::server::admin::input::NoInput;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HandoverRequest {
    /// The id or peer address of the node that should become the primary. The default is the
    /// standby with the least lag.
    to: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct HandoverStarted {
    started: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoveNodeRequest {
    /// The node's id or peer address.
    node: String,
}

#[derive(Serialize, JsonSchema)]
pub struct NodeRemoved {
    removed: bool,
}

pub async fn report(call: &Call<'_>, _: NoInput) -> Result<ClusterReport> {
    #[cfg(feature = "cluster")]
    if let Some(cluster) = &call.context.cluster {
        return Ok(cluster.node.report());
    }
    Ok(ClusterReport {
        role: Role::Primary,
        nodes: Vec::new(),
        epoch: None,
        format: None,
    })
}

pub async fn hand_over(call: &Call<'_>, request: HandoverRequest) -> Result<HandoverStarted> {
    call.broker.access().require_everything()?;
    #[cfg(feature = "cluster")]
    if let Some(cluster) = &call.context.cluster {
        crate::cluster::start_handover(&cluster.node, request.to.as_deref())?;
        audit(call, "handover", request.to.as_deref());
        return Ok(HandoverStarted { started: true });
    }
    Err(not_a_cluster())
}

pub async fn remove(call: &Call<'_>, request: RemoveNodeRequest) -> Result<NodeRemoved> {
    call.broker.access().require_everything()?;
    #[cfg(feature = "cluster")]
    if let Some(cluster) = &call.context.cluster {
        crate::cluster::remove(&cluster.node, &request.node).await?;
        audit(call, "remove", Some(&request.node));
        return Ok(NodeRemoved { removed: true });
    }
    Err(not_a_cluster())
}

#[cfg(feature = "cluster")]
fn audit(call: &Call<'_>, action: &str, node: Option<&str>) {
    let user = call.broker.access().user();
    tracing::info!(target: "tolva::audit", action, node, user);
}

fn not_a_cluster() -> Error {
    let message = "this server is a standalone broker, not a node of a cluster";
    Error::new(ErrorKind::Conflict, message)
}
