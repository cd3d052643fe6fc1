//! Every metric: its name, its help, and where its value comes from.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::text::{Labels, MetricsText};
use super::top_topics::{Coverage, Row};
use crate::broker::GroupReading;
use crate::broker::transactions::PreparedCount;
use crate::model::stats::{BrokerStats, ShardStats, TopicStats};
use crate::server::amqp::HeldTotals;
use crate::server::connection_policy::Counts;
use crate::shard::{ByLatency, Distribution, Latency};

/// A metric with a sample for each `T`.
pub struct Family<T> {
    pub name: &'static str,
    pub help: &'static str,
    /// `None` if the value is not known.
    read: fn(&T) -> Option<f64>,
}

impl<T: 'static> Family<T> {
    pub fn write<'a>(&self, text: &mut MetricsText, rows: impl IntoIterator<Item = &'a Row<T>>) {
        for (labels, reading) in rows {
            if let Some(value) = (self.read)(reading) {
                text.sample(self.name, labels, value);
            }
        }
    }
}

fn integer(number: u64) -> Option<f64> {
    Some(number as f64)
}

macro_rules! families {
    ($($name:literal, $help:literal, $read:expr;)+) => {
        &[$(Family { name: $name, help: $help, read: $read }),+]
    };
}

pub const TOPIC_FAMILIES: &[Family<TopicStats>] = families! {
    "tolva_topic_messages", "Messages retained.", |it| integer(it.messages);
    "tolva_topic_bytes", "The size of the messages retained.", |it| integer(it.bytes);
    "tolva_topic_memory_bytes", "What the topic takes of the memory budget.", |it| integer(it.memory_bytes);
    "tolva_topic_blocked_producers", "Producers waiting for room.", |it| integer(it.blocked_producers);
    "tolva_topic_disk_limited", "1 while publishes are refused because it has its share of the disk.", |it| integer(it.disk_limited.into());
    "tolva_topic_fenced_partitions", "Partitions with a segment that cannot be read.", |it| integer(it.fenced_partitions);
    "tolva_topic_published_total", "Messages stored.", |it| integer(it.published);
    "tolva_topic_evicted_total", "Messages removed for their age or for room.", |it| integer(it.evicted);
};

pub const GROUP_FAMILIES: &[Family<GroupReading>] = families! {
    "tolva_group_visible_messages", "Messages that are due and not leased.", |it| integer(it.stats.visible);
    "tolva_group_in_flight_messages", "Messages under a lease.", |it| integer(it.stats.in_flight);
    "tolva_group_delayed_messages", "Messages waiting out a delay or a backoff.", |it| integer(it.stats.delayed);
    "tolva_group_moving_messages", "Messages on their way to another queue.", |it| integer(it.stats.moving);
    "tolva_group_lag_messages", "Messages that the group has yet to settle.", |it| integer(it.stats.lag);
    "tolva_group_oldest_visible_age_seconds", "How long the oldest visible message has been due.",
        |it| it.is_age_known.then(|| it.stats.oldest_visible_age_ms as f64 / 1e3);
    "tolva_group_dead_letters", "The group's messages in its dead-letter queue.", |it| integer(it.stats.dead_letters);
    "tolva_group_consumers", "Subscriptions and polling connections that receive from it.", |it| integer(it.stats.consumers);
    "tolva_group_paused", "1 while the group is paused.", |it| integer(it.is_paused.into());
    "tolva_group_acked_total", "Messages acked.", |it| integer(it.stats.acked);
    "tolva_group_retries_total", "Failed attempts that were given another.", |it| integer(it.stats.retries);
    "tolva_group_dead_lettered_total", "Messages given up on.", |it| integer(it.stats.dead_lettered);
    "tolva_group_expired_total", "Messages that ran out of time unsettled.", |it| integer(it.stats.expired);
    "tolva_group_dropped_total", "Messages dropped unsettled to make room.", |it| integer(it.stats.dropped);
    "tolva_group_lost_total", "Messages that expired, overflowed or found no route, and that no queue took.", |it| integer(it.lost);
    "tolva_group_purged_total", "Messages purged or discarded.", |it| integer(it.stats.purged);
};

const SHARD_FAMILIES: &[Family<ShardStats>] = families! {
    "tolva_shard_partitions", "Partitions that the shard owns.", |it| integer(it.partitions);
    "tolva_shard_fenced_partitions", "Those with a segment that cannot be read.", |it| integer(it.fenced_partitions);
    "tolva_shard_memory_bytes", "What the shard's partitions take of the memory budget.", |it| integer(it.memory_bytes);
    "tolva_shard_busy_seconds_total", "Time spent on work, and not on looking or waiting for it.",
        |it| Some(it.busy_us as f64 / 1e6);
    "tolva_shard_stalls_total", "Steps of work that kept the core for 10 ms or more.", |it| integer(it.stalls);
    "tolva_shard_index_shortages_total", "Searches for a message that had no memory to index more.",
        |it| integer(it.index_shortages);
};

const LATENCY_FAMILIES: ByLatency<(Latency, &str, &str)> = [
    (
        Latency::Publish,
        "tolva_publish_latency_seconds",
        "From a message's admission to its confirm.",
    ),
    (
        Latency::Lease,
        "tolva_lease_latency_seconds",
        "From a message being due to its first lease.",
    ),
    (
        Latency::Sync,
        "tolva_sync_latency_seconds",
        "How long a batch's answer waited for the journal's sync.",
    ),
];

pub fn write_broker(text: &mut MetricsText, stats: &BrokerStats) {
    text.describe("tolva_build_info", "1, with the version as a label.");
    text.sample(
        "tolva_build_info",
        &Labels::default().with("version", &stats.version),
        1,
    );
    text.single(
        "tolva_uptime_seconds",
        "How long ago the broker started.",
        stats.uptime_ms as f64 / 1e3,
    );
    text.single(
        "tolva_memory_used_bytes",
        "What is in use of the memory budget.",
        stats.memory.used_bytes,
    );
    text.single(
        "tolva_memory_budget_bytes",
        "The memory budget.",
        stats.memory.budget_bytes,
    );
    text.single(
        "tolva_disk_full",
        "1 while publishes are refused because the disk is full.",
        u8::from(stats.disk_full),
    );
    text.single(
        "tolva_clock_leap_seconds",
        "How far the wall clock has leapt forward, while that pauses expiry.",
        stats.clock_leap_ms as f64 / 1e3,
    );

    let labels = |it: &ShardStats| {
        Labels::default()
            .with("shard", &it.shard.to_string())
            .with("core", &it.core.to_string())
    };
    let rows = Vec::from_iter(
        stats
            .shards
            .iter()
            .map(|shard| (labels(shard), shard.clone())),
    );
    for family in SHARD_FAMILIES {
        text.describe(family.name, family.help);
        family.write(text, &rows);
    }
}

pub fn write_connections(text: &mut MetricsText, counts: &Counts, memory_bytes: usize) {
    text.single(
        "tolva_connections",
        "Open connections, of every protocol.",
        counts.connections.load(Relaxed),
    );
    let refused = counts.refused_connections.load(Relaxed);
    let failed = counts.failed_logins.load(Relaxed);
    text.single(
        "tolva_refused_connections_total",
        "Connections beyond the limit, or with no memory for them.",
        refused,
    );
    text.single(
        "tolva_failed_logins_total",
        "Wrong names or secrets that were given.",
        failed,
    );
    text.single(
        "tolva_connection_memory_bytes",
        "What connections, their requests and their replies take of the memory budget.",
        memory_bytes,
    );
    text.single(
        "tolva_stalled_connections_total",
        "Connections closed because they held memory that others needed, and made no progress.",
        counts.stalled_connections.load(Relaxed),
    );
    text.single(
        "tolva_connection_panics_total",
        "Panics that ended one connection, request or task.",
        counts.panics.load(Relaxed),
    );
}

pub fn write_transactions(
    text: &mut MetricsText,
    PreparedCount { count, oldest_age }: PreparedCount,
) {
    text.single(
        "tolva_prepared_transactions",
        "Transactions that wait to be committed or rolled back.",
        count,
    );
    text.single(
        "tolva_oldest_prepared_age_seconds",
        "How long the oldest of them has waited.",
        oldest_age.as_secs_f64(),
    );
}

pub fn write_amqp(text: &mut MetricsText, held: &HeldTotals, limit_bytes: u64) {
    text.single(
        "tolva_amqp_delayed_messages",
        "Messages that x-delayed-message exchanges have yet to route.",
        held.messages,
    );
    text.single(
        "tolva_amqp_delayed_fill_ratio",
        "How much of its limit the user with the most such messages has used.",
        held.largest_bytes as f64 / limit_bytes as f64,
    );
}

pub fn write_latencies(text: &mut MetricsText, tiers: &[(Arc<str>, ByLatency<Distribution>)]) {
    for (latency, name, help) in LATENCY_FAMILIES {
        text.describe(name, help);
        for (tier, distributions) in tiers {
            text.histogram(
                name,
                &Labels::default().with("tier", tier),
                &distributions[latency as usize],
            );
        }
    }
}

pub fn write_coverage(text: &mut MetricsText, coverage: Coverage) {
    text.single(
        "tolva_topics",
        "Topics and queues that this scrape looked at.",
        coverage.topics,
    );
    text.describe("tolva_omitted_topics", "Those that it had no room to show.");
    for (state, count) in [
        ("empty", coverage.omitted_empty),
        ("backlog", coverage.omitted_with_backlog),
    ] {
        text.sample(
            "tolva_omitted_topics",
            &Labels::default().with("state", state),
            count,
        );
    }
}
