//! A topic's and a group's settings as flags. Those that are given serialize as the body of a PUT.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::units;
use crate::Backoff;
use crate::model::time::to_ms;

type Parsed = Result<Value, String>;

/// Defines a set of flags. Each has its help, its field in the API, and how it is read.
macro_rules! flags {
    ($flags:ident, $heading:literal {$(
        $(#[doc = $help:literal])+ $name:ident = $field:literal, $shape:literal, $parser:expr;
    )+}) => {
        #[derive(clap::Args, Serialize)]
        #[command(next_help_heading = $heading)]
        pub struct $flags {$(
            $(#[doc = $help])+
            #[arg(long, value_name = $shape, value_parser = $parser, ignore_case = true)]
            #[arg(hide_possible_values = $shape == "YES|NO")]
            #[serde(rename = $field, skip_serializing_if = "Option::is_none")]
            $name: Option<Value>,
        )+}
    };
}

flags!(TopicFlags, "Storage" {
    /// How many partitions; the number can only grow
    partitions = "partitions", "N", count;
    /// What a confirm waits for
    durability = "durability", "LEVEL", one_of(["fsync", "write", "memory"]);
    /// Keep a message until every group has acked it, or by age and size alone, as a stream does; compacted
    /// also keeps only the latest message of each key
    retention = "retention", "RULE", one_of(["acked", "limits", "compacted"]);
    /// Drop messages that have been due for this long, such as 7d; or none
    max_age = "maxAgeMs", "DURATION", or_none(ms);
    /// The capacity in messages, such as 100k; or none
    max_messages = "maxMessages", "N", or_none(count);
    /// The capacity in bytes, such as 1.5GiB; or none
    max_bytes = "maxBytes", "SIZE", or_none(size);
    /// Whether leased messages count towards the capacity
    counts_leased = "countsLeased", "YES|NO", yes_or_no();
    /// What a publish does when there is no room
    overflow = "overflow", "POLICY", one_of(["block", "reject", "dropOldest"]);
    /// How long a dedupe key is remembered
    dedupe_window = "dedupeWindowMs", "DURATION", ms;
    /// How old a message must be before compaction removes it
    compaction_lag = "compactionLagMs", "DURATION", ms;
    /// The share of new messages at which compaction starts, from 0 to 1
    min_dirty_ratio = "minDirtyRatio", "RATIO", |text: &str| text.trim().parse::<f64>().map(Value::from);
    /// How long a smaller share waits for compaction; or none
    max_compaction_lag = "maxCompactionLagMs", "DURATION", or_none(ms);
    /// How long compaction keeps a message with a null body
    tombstone_age = "tombstoneAgeMs", "DURATION", ms;
    /// Publishes a second, across all producers; or none
    publish_rate = "publishRatePerSec", "RATE", or_none(rate);
    /// A label that groups latency metrics
    tier = "tier", "LABEL", text;
});

flags!(GroupFlags, "Delivery" {
    /// How long a consumer has to settle a message
    lease = "leaseMs", "DURATION", ms;
    /// Dead-letter a message after this many attempts; or none
    max_attempts = "maxAttempts", "N", or_none(count);
    /// Dead-letter a message that still fails this long after its first attempt; or none
    max_retry_age = "maxRetryAgeMs", "DURATION", or_none(ms);
    /// The waits between attempts: doubling, as in 1s..10m, or in turn, as in 5s,1m,1h
    backoff = "backoff", "WAITS", backoff;
    /// The queue for dead letters; none drops them
    dead_letter = "deadLetter", "QUEUE", or_none(text);
    /// Whether expired messages go there too
    dead_letter_expired = "deadLetterExpired", "YES|NO", yes_or_no();
    /// Whether those that dropOldest drops do; it needs --counts-leased no
    dead_letter_dropped = "deadLetterDropped", "YES|NO", yes_or_no();
    /// Route dead letters through an exchange instead, with their own routing key or this one; or
    /// none
    dead_letter_exchange = "deadLetterExchange", "EXCHANGE[=KEY]", or_none(exchange_and_key);
    /// A higher priority counts as this one; or none
    max_priority = "maxPriority", "N", or_none(count);
    /// Whether a message may come twice, or be lost
    delivery = "delivery", "MODE", one_of(["atLeastOnce", "atMostOnce"]);
    /// Which messages wait for the one before
    order = "order", "ORDER", one_of(["key", "total", "none"]);
    /// The most under lease at once, across all consumers; or none
    max_in_flight = "maxInFlight", "N", or_none(count);
    /// Deliveries a second, across all consumers; or none
    rate = "ratePerSec", "RATE", or_none(rate);
    /// The most under lease at once for each tenant; or none
    tenant_max_in_flight = "tenantMaxInFlight", "N", or_none(count);
    /// Deliveries a second for each tenant; or none
    tenant_rate = "tenantRatePerSec", "RATE", or_none(rate);
});

#[derive(clap::Args, Serialize)]
pub struct QueueFlags {
    #[command(flatten)]
    #[serde(flatten)]
    group: GroupFlags,

    #[command(flatten)]
    #[serde(flatten)]
    topic: TopicFlags,
}

pub fn patch(flags: &impl Serialize) -> Map<String, Value> {
    json!(flags).as_object().cloned().unwrap_or_default()
}

/// `dropOldest` may also be typed as `drop-oldest`.
fn one_of<const N: usize>(names: [&'static str; N]) -> impl TypedValueParser<Value = Value> {
    let choices = names.map(|name| match name {
        "dropOldest" => clap::builder::PossibleValue::new(name).alias("drop-oldest"),
        "atLeastOnce" => clap::builder::PossibleValue::new(name).alias("at-least-once"),
        "atMostOnce" => clap::builder::PossibleValue::new(name).alias("at-most-once"),
        _ => name.into(),
    });
    let meant = move |typed: String| {
        names
            .into_iter()
            .find(|name| name.eq_ignore_ascii_case(&typed.replace('-', "")))
    };
    PossibleValuesParser::new(choices)
        .map(meant)
        .map(Value::from)
}

fn or_none(parse: fn(&str) -> Parsed) -> impl Fn(&str) -> Parsed + Clone {
    move |text| {
        if text.trim().eq_ignore_ascii_case("none") {
            Ok(Value::Null)
        } else {
            parse(text)
        }
    }
}

fn yes_or_no() -> impl TypedValueParser<Value = Value> {
    clap::builder::BoolishValueParser::new().map(Value::from)
}

fn exchange_and_key(text: &str) -> Parsed {
    let (name, key) = text
        .split_once('=')
        .map_or((text, None), |(name, key)| (name, Some(key)));
    Ok(json!({"name": name, "routingKey": key}))
}

fn text(text: &str) -> Parsed {
    Ok(text.into())
}

fn count(text: &str) -> Parsed {
    units::count::<u64>(text).map(Value::from)
}

fn size(text: &str) -> Parsed {
    units::size(text).map(Value::from)
}

fn ms(text: &str) -> Parsed {
    units::duration(text).map(to_ms).map(Value::from)
}

fn rate(text: &str) -> Parsed {
    units::rate(text).map(Value::from)
}

fn backoff(text: &str) -> Parsed {
    Ok(json!(match text.split_once("..") {
        Some((initial, max)) =>
            Backoff::exponential(units::duration(initial)?, units::duration(max)?),
        None => Backoff::steps(
            text.split(',')
                .map(units::duration)
                .collect::<Result<Vec<_>, _>>()?
        ),
    }))
}
