//! The cluster's nodes and their roles.

use crate::model::cluster::{ClusterReport, Role};
use crate::model::error::Result;
use crate::server::admin::call::Call;
use crate::server::admin::input::NoInput;

#[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
pub async fn report(call: &Call<'_>, _: NoInput) -> Result<ClusterReport> {
    #[cfg(feature = "cluster")]
    if let Some(cluster) = &call.context.cluster {
        return Ok(cluster.node.report());
    }
    Ok(ClusterReport {
        role: Role::Primary,
        nodes: Vec::new(),
    })
}
