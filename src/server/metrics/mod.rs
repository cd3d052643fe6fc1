//! Metrics in Prometheus's text format.
//!
//! The format requires each family's samples to be together, so the values are collected first,
//! within a topic limit and the memory budget. The text is many times larger, so it is generated in
//! chunks as the scraper reads it.

#[cfg(feature = "cluster")]
mod cluster;
mod families;
mod text;
mod top_topics;

use std::rc::Rc;

use bytes::Bytes;
use futures_util::{Stream, stream};

use self::families::{Family, GROUP_FAMILIES, TOPIC_FAMILIES};
use self::text::MetricsText;
use self::top_topics::{Row, TopTopics};
use super::memory::Pool;
use super::supervisor::Supervisor;
use crate::broker::{Broker, StatsScope, collect_latencies, collect_stats, transactions};
use crate::model::error::Result;

/// How many samples are written before yielding to the shard's other tasks.
const CHUNK_ROWS: usize = 256;

/// Shows the topics whose names start with `prefix`, and at most `limit` of them.
pub async fn scrape(
    supervisor: &Supervisor,
    broker: &Broker,
    prefix: &str,
    limit: usize,
) -> Result<impl Stream<Item = Bytes> + use<>> {
    let context = &supervisor.context;
    let mut top_topics = TopTopics::new(limit, supervisor.account.charge(Pool::Work));
    // Only the primary knows the state of topics, transactions and delayed exchanges.
    let has_topics = !context.is_standby();
    if has_topics {
        let offer = |topic| top_topics.offer(topic);
        let scope = StatsScope {
            has_topic: &|_, name| name.starts_with(prefix),
            needs_ages: true,
        };
        collect_stats(broker, &*context.host, scope, offer).await?;
    }

    let mut head = MetricsText::default();
    families::write_broker(&mut head, &broker.stats_async().await?);
    if let Some(space) = context.disk_space().await {
        families::write_disk_space(&mut head, space);
    }
    families::write_certificates(&mut head, &context.listeners.certificates);
    let counts = &context.connection_policy.counts;
    families::write_connections(&mut head, counts, context.pools.total_bytes());
    if has_topics {
        families::write_transactions(&mut head, transactions::count_prepared(broker).await?);
        let held = super::amqp::held_totals(broker).await?;
        let limit_bytes = context.connection_policy.amqp_delayed_bytes;
        families::write_amqp(&mut head, &held, limit_bytes);
    }
    #[cfg(feature = "cluster")]
    if let Some(cluster) = &context.cluster {
        cluster::write(&mut head, &cluster.node);
    }
    families::write_latencies(&mut head, &collect_latencies(broker.shared()).await?);
    families::write_coverage(&mut head, top_topics.coverage());

    let (topics, groups, charge) = top_topics.into_rows(&*context.host).await;
    let chunks = [head.into()]
        .into_iter()
        .chain(chunks(TOPIC_FAMILIES, topics))
        .chain(chunks(GROUP_FAMILIES, groups));
    // The charge lives for as long as the rows do.
    let state = (chunks, context.host.clone(), charge);
    Ok(stream::unfold(state, async |(mut chunks, host, charge)| {
        host.yield_now().await;
        Some((chunks.next()?, (chunks, host, charge)))
    }))
}

fn chunks<T>(families: &'static [Family<T>], rows: Vec<Row<T>>) -> impl Iterator<Item = Bytes> {
    let rows = Rc::new(rows);
    families.iter().flat_map(move |family| {
        let rows = rows.clone();
        (0..rows.len()).step_by(CHUNK_ROWS).map(move |start| {
            let mut text = MetricsText::default();
            if start == 0 {
                text.describe(family.name, family.help);
            }
            family.write(&mut text, rows[start..].iter().take(CHUNK_ROWS));
            text.into()
        })
    })
}
