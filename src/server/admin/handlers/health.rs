//! Liveness, readiness and server stats.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::error::{Error, ErrorKind, Result};
use crate::model::stats::BrokerStats;
use crate::server::admin::call::Call;
use crate::server::admin::input::NoInput;
use crate::server::context::ShardContext;

/// Some probes add a query string to bypass caches, so this is the only input that allows unknown
/// fields.
#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Probe {}

#[derive(Serialize, JsonSchema)]
pub struct Health {
    status: &'static str,
}

pub async fn alive(_: &Call<'_>, _: Probe) -> Result<Health> {
    Ok(Health { status: "ok" })
}

/// The server is ready if every shard answers, and its cluster has a primary. A full disk does not
/// make it unready, because consumers must still connect to free the space.
pub async fn check_ready(context: &ShardContext) -> Result<()> {
    if context.is_stopping() {
        return Err(Error::new(ErrorKind::Closed, "the server is shutting down"));
    }
    #[cfg(feature = "cluster")]
    if let Some(cluster) = &context.cluster {
        cluster.node.route()?;
    }
    let shared = context.broker.shared();
    for shard in 0..shared.shard_count() {
        shared.run(shard, |_| async { Ok(()) }).await?;
    }
    Ok(())
}

pub async fn ready(call: &Call<'_>, _: Probe) -> Result<Health> {
    check_ready(call.context).await?;
    Ok(Health { status: "ok" })
}

pub async fn stats(call: &Call<'_>, _: NoInput) -> Result<BrokerStats> {
    call.broker.stats_async().await
}
