//! Stats of the broker as a whole.

use std::sync::Arc;

use futures_util::future::try_join_all;

use crate::blocking::blocking_twins;
use crate::broker::Broker;
use crate::model::error::Result;
use crate::model::stats::{BrokerStats, MemoryStats};
use crate::shard::{ByLatency, Distribution};

impl Broker {
    /// The broker's stats. They cost the same with any number of topics.
    pub async fn stats_async(&self) -> Result<BrokerStats> {
        let shared = self.shared();
        let ask = |index| {
            shared.run(index, |shard| async move {
                Ok((shard.stats(), shard.cached_bytes()))
            })
        };
        let (shards, caches): (Vec<_>, Vec<_>) = try_join_all((0..shared.shard_count()).map(ask))
            .await?
            .into_iter()
            .unzip();
        let used_bytes = shared.budget.used() + caches.into_iter().sum::<usize>();
        Ok(BrokerStats {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            uptime_ms: shared.clock.uptime().as_millis() as u64,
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
    pub(crate) async fn latencies(&self) -> Result<Vec<(Arc<str>, ByLatency<Distribution>)>> {
        let shared = self.shared();
        let mut tiers = Vec::from_iter(
            shared
                .tiers
                .names()
                .into_iter()
                .map(|name| (name, ByLatency::<Distribution>::default())),
        );
        let ask = |index| shared.run(index, |shard| async move { Ok(shard.latencies()) });
        for of_shard in try_join_all((0..shared.shard_count()).map(ask)).await? {
            let sums = tiers.iter_mut().flat_map(|(_, sums)| sums);
            sums.zip(of_shard.into_iter().flatten())
                .for_each(|(sum, more)| *sum += more);
        }
        Ok(tiers)
    }
}

blocking_twins!(Broker {
    stats = stats_async() -> Result<BrokerStats>;
});
