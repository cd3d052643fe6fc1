//! Every metric: its name, its help, and where its value comes from.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::text::{Labels, MetricsText};
use super::top_topics::{Coverage, Row};
use crate::broker::GroupReading;
use crate::broker::transactions::PreparedCount;
use crate::model::stats::{BrokerStats, ShardStats, TopicStats};
use crate::server::Tls;
use crate::server::amqp::HeldTotals;
use crate::server::connection_policy::Counts;
use crate::shard::{ByLatency, Distribution, Latency};
use crate::storage::DiskSpace;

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
    "tolva_topic_messages", "Number of messages that the topic retains.", |it| integer(it.messages);
    "tolva_topic_bytes", "Total size of the messages that the topic retains.",
        |it| integer(it.bytes);
    "tolva_topic_memory_bytes", "Bytes of the memory budget that the topic uses.",
        |it| integer(it.memory_bytes);
    "tolva_topic_blocked_producers", "Number of producers that are blocked by backpressure.",
        |it| integer(it.blocked_producers);
    "tolva_topic_disk_limited",
        "1 if publishes are refused because the topic has reached its share of a nearly full disk.",
        |it| integer(it.disk_limited.into());
    "tolva_topic_fenced_partitions",
        "Number of the topic's partitions with a segment that cannot be read.",
        |it| integer(it.fenced_partitions);
    "tolva_topic_published_total", "Messages published to the topic and stored.",
        |it| integer(it.published);
    "tolva_topic_evicted_total", "Messages removed because of their age, or to free space.",
        |it| integer(it.evicted);
};

pub const GROUP_FAMILIES: &[Family<GroupReading>] = families! {
    "tolva_group_visible_messages", "Messages that are due and not leased.",
        |it| integer(it.stats.visible);
    "tolva_group_in_flight_messages", "Messages that are leased to a consumer and not yet settled.",
        |it| integer(it.stats.in_flight);
    "tolva_group_delayed_messages", "Messages waiting for a delay or a retry backoff to end.",
        |it| integer(it.stats.delayed);
    "tolva_group_moving_messages", "Messages that are being moved to another queue.",
        |it| integer(it.stats.moving);
    "tolva_group_lag_messages", "Messages that the group has not yet settled.",
        |it| integer(it.stats.lag);
    "tolva_group_oldest_visible_age_seconds", "How long the oldest visible message has been due.",
        |it| it.is_age_known.then(|| it.stats.oldest_visible_age_ms as f64 / 1e3);
    "tolva_group_dead_letters", "Number of the group's messages that are in its dead-letter queue.",
        |it| integer(it.stats.dead_letters);
    "tolva_group_consumers", "Subscriptions and polling connections that receive from the group.",
        |it| integer(it.stats.consumers);
    "tolva_group_paused", "1 while the group is paused.", |it| integer(it.is_paused.into());
    "tolva_group_acked_total", "Messages acked.", |it| integer(it.stats.acked);
    "tolva_group_retries_total", "Failed delivery attempts that were scheduled for a retry.",
        |it| integer(it.stats.retries);
    "tolva_group_dead_lettered_total",
        "Messages that ran out of attempts or were rejected permanently.",
        |it| integer(it.stats.dead_lettered);
    "tolva_group_expired_total", "Messages that expired before they were settled.",
        |it| integer(it.stats.expired);
    "tolva_group_dropped_total", "Unsettled messages that were dropped to free space.",
        |it| integer(it.stats.dropped);
    "tolva_group_lost_total",
        "Messages that expired, overflowed or had no route, and were not stored in any queue.",
        |it| integer(it.lost);
    "tolva_group_purged_total", "Messages purged or discarded.", |it| integer(it.stats.purged);
};

const SHARD_FAMILIES: &[Family<ShardStats>] = families! {
    "tolva_shard_partitions", "Partitions that the shard owns.", |it| integer(it.partitions);
    "tolva_shard_fenced_partitions",
        "Number of the shard's partitions with a segment that cannot be read.",
        |it| integer(it.fenced_partitions);
    "tolva_shard_memory_bytes", "Bytes of the memory budget that the shard's partitions use.",
        |it| integer(it.memory_bytes);
    "tolva_shard_busy_seconds_total",
        "Time that the shard spent working, excluding polling and waiting.",
        |it| Some(it.busy_us as f64 / 1e6);
    "tolva_shard_stalls_total", "Steps of work that occupied the core for 10 ms or more.",
        |it| integer(it.stalls);
    "tolva_shard_index_shortages_total",
        "Searches for a deliverable message that stopped for lack of index memory.",
        |it| integer(it.index_shortages);
};

const LATENCY_FAMILIES: ByLatency<(Latency, &str, &str)> = [
    (
        Latency::Publish,
        "tolva_publish_latency_seconds",
        "Time from accepting a published message to confirming it.",
    ),
    (
        Latency::Lease,
        "tolva_lease_latency_seconds",
        "Time from when a message is due to its first lease.",
    ),
    (
        Latency::Sync,
        "tolva_sync_latency_seconds",
        "Time that a batch's reply waited for the journal to be synced.",
    ),
];

pub fn write_broker(text: &mut MetricsText, stats: &BrokerStats) {
    text.describe(
        "tolva_build_info",
        "Always 1. The version label gives the version of Tolva.",
    );
    text.sample(
        "tolva_build_info",
        &Labels::default().with("version", &stats.version),
        1,
    );
    text.single(
        "tolva_uptime_seconds",
        "Time since the broker started.",
        stats.uptime_ms as f64 / 1e3,
    );
    text.single(
        "tolva_memory_used_bytes",
        "Bytes of the memory budget that are in use.",
        stats.memory.used_bytes,
    );
    text.single(
        "tolva_memory_budget_bytes",
        "Size of the memory budget.",
        stats.memory.budget_bytes,
    );
    text.single(
        "tolva_disk_full",
        "1 while publishes are refused because the disk is full.",
        u8::from(stats.disk_full),
    );
    text.single(
        "tolva_clock_leap_seconds",
        "Size of the wall clock's forward jump, while expiry is paused because of it.",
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

pub fn write_disk_space(text: &mut MetricsText, space: DiskSpace) {
    text.single(
        "tolva_disk_size_bytes",
        "Size of the data directory's file system.",
        space.total_bytes,
    );
    text.single(
        "tolva_disk_free_bytes",
        "Free space on the data directory's file system.",
        space.free_bytes,
    );
}

pub fn write_certificates(text: &mut MetricsText, certificates: &[Tls]) {
    let first_expiry = certificates.iter().filter_map(Tls::expires_at).min();
    let since_epoch = first_expiry.and_then(|it| it.duration_since(std::time::UNIX_EPOCH).ok());
    text.single(
        "tolva_certificate_expiry_time_seconds",
        "Unix time at which the server's TLS certificate expires, or 0 without TLS.",
        since_epoch.unwrap_or_default().as_secs(),
    );
}

pub fn write_connections(text: &mut MetricsText, counts: &Counts, memory_bytes: usize) {
    text.single(
        "tolva_connections",
        "Open connections, across all protocols.",
        counts.connections.load(Relaxed),
    );
    let refused = counts.refused_connections.load(Relaxed);
    let failed = counts.failed_logins.load(Relaxed);
    text.single(
        "tolva_refused_connections_total",
        "Connections refused because of the connection limit or a lack of memory.",
        refused,
    );
    text.single(
        "tolva_failed_logins_total",
        "Logins that failed because of a wrong user name or secret.",
        failed,
    );
    text.single(
        "tolva_connection_memory_bytes",
        "Bytes of the memory budget used by connections, requests and replies.",
        memory_bytes,
    );
    text.single(
        "tolva_stalled_connections_total",
        "Stalled connections that were closed to free memory for other clients.",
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
        "Prepared transactions that are waiting to be committed or rolled back.",
        count,
    );
    text.single(
        "tolva_oldest_prepared_age_seconds",
        "Age of the oldest prepared transaction.",
        oldest_age.as_secs_f64(),
    );
}

pub fn write_amqp(text: &mut MetricsText, held: &HeldTotals, limit_bytes: u64) {
    text.single(
        "tolva_amqp_delayed_messages",
        "Messages that x-delayed-message exchanges have not yet routed.",
        held.messages,
    );
    text.single(
        "tolva_amqp_delayed_fill_ratio",
        "Highest fraction of the size limit for delayed messages that any one user has used.",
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
        "Topics and queues that this scrape examined.",
        coverage.topics,
    );
    text.describe(
        "tolva_omitted_topics",
        "Topics and queues omitted from this scrape because of its size limit.",
    );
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
