//! The settings of topics, groups and queues, with their defaults and checks.
//!
//! Their serde form is the JSON of the HTTP API and of the catalog on disk, so a field's name is
//! fixed once released.

use std::time::Duration;

use super::time::to_ms;

#[cfg(feature = "engine")]
pub mod amqp;
mod backoff;
mod group;
mod topic;

pub use backoff::Backoff;
pub use group::{DeadLetterExchange, DeadLetterTarget, DeliveryMode, GroupConfig, Order, Position};
pub use topic::{Durability, Overflow, Retention, TopicConfig};

/// The name of a queue's one group.
pub const DEFAULT_GROUP: &str = "default";

/// The settings of a queue: those of a topic, and of its one group.
///
/// ```
/// use std::time::Duration;
/// use tolva::{Overflow, QueueConfig};
///
/// let config = QueueConfig::default()
///     .max_messages(1_000_000)
///     .overflow(Overflow::Reject)
///     .lease(Duration::from_secs(10))
///     .max_attempts(3);
/// ```
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema), schemars(transform = super::json_schema::only_acked))]
#[non_exhaustive]
#[must_use]
pub struct QueueConfig {
    /// How messages are stored.
    #[serde(flatten)]
    pub topic: TopicConfig,
    /// How messages are delivered.
    #[serde(flatten)]
    pub group: GroupConfig,
}

/// Defines each builder method on its own config, and again on [`QueueConfig`].
macro_rules! setters {
    ($config:ident in $part:ident { $($method:ident($value:ident: $type:ty) => $field:ident = $stored:expr;)+ }) => {
        impl $config {$(
            #[doc = concat!("Sets [`", stringify!($field), "`](field@Self::", stringify!($field), ").")]
            pub fn $method(mut self, $value: $type) -> Self {
                self.$field = $stored;
                self
            }
        )+}

        impl QueueConfig {$(
            #[doc = concat!("Sets [`", stringify!($field), "`](field@", stringify!($config), "::", stringify!($field), ").")]
            pub fn $method(mut self, $value: $type) -> Self {
                self.$part = self.$part.$method($value);
                self
            }
        )+}
    };
}

setters!(TopicConfig in topic {
    partitions(count: u32) => partitions = count;
    durability(durability: Durability) => durability = Some(durability);
    max_age(age: impl Into<Option<Duration>>) => max_age_ms = age.into().map(to_ms);
    max_messages(count: impl Into<Option<u64>>) => max_messages = count.into();
    max_bytes(bytes: impl Into<Option<u64>>) => max_bytes = bytes.into();
    counts_leased(counts: bool) => counts_leased = counts;
    overflow(overflow: Overflow) => overflow = overflow;
    tier(tier: impl Into<String>) => tier = tier.into();
    dedupe_window(window: Duration) => dedupe_window_ms = to_ms(window);
    publish_rate_per_sec(rate: impl Into<Option<f64>>) => publish_rate_per_sec = rate.into();
    compaction_lag(lag: Duration) => compaction_lag_ms = to_ms(lag);
    min_dirty_ratio(ratio: f64) => min_dirty_ratio = ratio;
    max_compaction_lag(lag: impl Into<Option<Duration>>) => max_compaction_lag_ms = lag.into().map(to_ms);
    tombstone_age(age: Duration) => tombstone_age_ms = to_ms(age);
});

setters!(GroupConfig in group {
    lease(lease: Duration) => lease_ms = to_ms(lease);
    max_attempts(attempts: impl Into<Option<u32>>) => max_attempts = attempts.into();
    max_retry_age(age: impl Into<Option<Duration>>) => max_retry_age_ms = age.into().map(to_ms);
    backoff(backoff: Backoff) => backoff = backoff;
    dead_letter(target: impl Into<DeadLetterTarget>) => dead_letter = target.into();
    dead_letter_exchange(exchange: impl Into<Option<DeadLetterExchange>>) => dead_letter_exchange = exchange.into();
    dead_letter_expired(wanted: bool) => dead_letter_expired = wanted;
    dead_letter_dropped(wanted: bool) => dead_letter_dropped = wanted;
    max_priority(priority: impl Into<Option<u8>>) => max_priority = priority.into();
    delivery(mode: DeliveryMode) => delivery = mode;
    order(order: Order) => order = order;
    max_in_flight(count: impl Into<Option<u32>>) => max_in_flight = count.into();
    rate_per_sec(rate: impl Into<Option<f64>>) => rate_per_sec = rate.into();
    tenant_max_in_flight(count: impl Into<Option<u32>>) => tenant_max_in_flight = count.into();
    tenant_rate_per_sec(rate: impl Into<Option<f64>>) => tenant_rate_per_sec = rate.into();
    paused(paused: bool) => paused = paused;
    start(position: Position) => start = position;
});
