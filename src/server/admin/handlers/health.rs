//! What a supervisor, a load balancer or a console asks about the server as a whole.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::error::{Error, ErrorKind, Result};
use crate::model::stats::BrokerStats;
use crate::server::admin::call::Call;
use crate::server::admin::input::NoInput;

/// Some probes add a query to get past caches, so this alone of all inputs allows unknown fields.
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

/// Ready means that every shard answers. A full disk does not count against it, since consumers are
/// what fixes that.
pub async fn ready(call: &Call<'_>, _: Probe) -> Result<Health> {
    if call.context.is_stopping() {
        return Err(Error::new(ErrorKind::Closed, "the server is shutting down"));
    }
    let shared = call.broker.shared();
    for shard in 0..shared.shard_count() {
        shared.run(shard, |_| async { Ok(()) }).await?;
    }
    Ok(Health { status: "ok" })
}

pub async fn stats(call: &Call<'_>, _: NoInput) -> Result<BrokerStats> {
    call.broker.stats_async().await
}
