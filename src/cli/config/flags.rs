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
    /// The number of partitions. It can be increased but not decreased
    partitions = "partitions", "N", count;
    /// How safely a message must be stored before its publish is confirmed
    durability = "durability", "LEVEL", one_of(["fsync", "write", "memory"]);
    /// How long messages are kept. acked: until every group has acked them. limits: until an age or
    /// size limit is reached, as in a stream. compacted: like limits, but only the latest message
    /// of each key is kept
    retention = "retention", "RULE", one_of(["acked", "limits", "compacted"]);
    /// Expire messages this long after they become due, such as 7d. Use `none` for no limit
    max_age = "maxAgeMs", "DURATION", or_none(ms);
    /// The capacity in messages, such as 100k. Use `none` for no limit
    max_messages = "maxMessages", "N", or_none(count);
    /// The capacity in bytes, such as 1.5GiB. Use `none` for no limit
    max_bytes = "maxBytes", "SIZE", or_none(size);
    /// Whether messages in flight count towards the capacity
    counts_leased = "countsLeased", "YES|NO", yes_or_no();
    /// What happens to a publish when the queue or topic is full
    overflow = "overflow", "POLICY", one_of(["block", "reject", "dropOldest"]);
    /// How long a dedupe key is remembered
    dedupe_window = "dedupeWindowMs", "DURATION", ms;
    /// The minimum age of a message before compaction can remove it
    compaction_lag = "compactionLagMs", "DURATION", ms;
    /// The fraction of a partition's messages that must be new before compaction starts, from 0 to
    /// 1
    min_dirty_ratio = "minDirtyRatio", "RATIO", |text: &str| text.trim().parse::<f64>().map(Value::from);
    /// The longest that compaction waits for --min-dirty-ratio to be reached. Use `none` for no
    /// limit
    max_compaction_lag = "maxCompactionLagMs", "DURATION", or_none(ms);
    /// How long compaction keeps a tombstone (a message with a null body)
    tombstone_age = "tombstoneAgeMs", "DURATION", ms;
    /// The maximum publishes per second, across all producers. Use `none` for no limit
    publish_rate = "publishRatePerSec", "RATE", or_none(rate);
    /// A label that groups latency metrics
    tier = "tier", "LABEL", text;
});

flags!(GroupFlags, "Delivery" {
    /// How long a consumer has to settle a message
    lease = "leaseMs", "DURATION", ms;
    /// Dead-letter a message after this many attempts. Use `none` for no limit
    max_attempts = "maxAttempts", "N", or_none(count);
    /// Dead-letter a message that still fails this long after its first attempt. Use `none` for no
    /// limit
    max_retry_age = "maxRetryAgeMs", "DURATION", or_none(ms);
    /// The delays between attempts: a range to double through, such as 1s..10m, or a list of steps,
    /// such as 5s,1m,1h
    backoff = "backoff", "WAITS", backoff;
    /// The dead-letter queue. Use `none` to drop dead letters
    dead_letter = "deadLetter", "QUEUE", or_none(text);
    /// Whether expired messages are dead-lettered
    dead_letter_expired = "deadLetterExpired", "YES|NO", yes_or_no();
    /// Whether messages dropped by dropOldest are dead-lettered. Requires --counts-leased no
    dead_letter_dropped = "deadLetterDropped", "YES|NO", yes_or_no();
    /// Route dead letters through this exchange instead of to a queue. KEY replaces their routing
    /// key. Use `none` to turn this off
    dead_letter_exchange = "deadLetterExchange", "EXCHANGE[=KEY]", or_none(exchange_and_key);
    /// The highest priority. Messages with a higher priority are treated as having this priority.
    /// Use `none` for no limit
    max_priority = "maxPriority", "N", or_none(count);
    /// The delivery guarantee. atLeastOnce may deliver a message twice, and atMostOnce may lose a
    /// message
    delivery = "delivery", "MODE", one_of(["atLeastOnce", "atMostOnce"]);
    /// Which messages are delivered in order, one at a time: those with the same key, all messages
    /// (total), or none
    order = "order", "ORDER", one_of(["key", "total", "none"]);
    /// The maximum number of messages in flight, across all consumers. Use `none` for no limit
    max_in_flight = "maxInFlight", "N", or_none(count);
    /// The maximum deliveries per second, across all consumers. Use `none` for no limit
    rate = "ratePerSec", "RATE", or_none(rate);
    /// The maximum number of messages in flight for each tenant. Use `none` for no limit
    tenant_max_in_flight = "tenantMaxInFlight", "N", or_none(count);
    /// The maximum deliveries per second for each tenant. Use `none` for no limit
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
