//! Stats of the broker as a whole.

use std::sync::Arc;

use crate::model::error::Result;
use crate::model::stats::{BrokerStats, MemoryStats};
use crate::shard::{ByLatency, Distribution, Shared};

pub async fn of_broker(shared: &Arc<Shared>) -> Result<BrokerStats> {
    let asking = shared.run_on_all(async |it| Ok((it.stats(), it.cached_bytes())));
    let answers = asking.await?;
    let (shards, caches): (Vec<_>, Vec<_>) = answers.into_iter().unzip();
    let used_bytes = shared.budget.used() + caches.into_iter().sum::<usize>();
    Ok(BrokerStats {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        uptime_ms: shared.clock.uptime().as_millis() as u64,
        io: shared.io.get().cloned().unwrap_or_default(),
        memory: MemoryStats {
            used_bytes: used_bytes as u64,
            budget_bytes: shared.budget.total() as u64,
        },
        disk_full: shared.is_disk_full(),
        clock_leap_ms: shared.clock.leap_ms(),
        shards,
    })
}

/// Each tier's name and latencies, over all shards.
pub async fn collect_latencies(
    shared: &Arc<Shared>,
) -> Result<Vec<(Arc<str>, ByLatency<Distribution>)>> {
    let names = shared.tiers.names().into_iter();
    let mut tiers = Vec::from_iter(names.map(|name| (name, ByLatency::<Distribution>::default())));
    for of_shard in shared.run_on_all(async |it| Ok(it.latencies())).await? {
        let sums = tiers.iter_mut().flat_map(|(_, sums)| sums);
        for (sum, more) in sums.zip(of_shard.into_iter().flatten()) {
            *sum += more;
        }
    }
    Ok(tiers)
}
