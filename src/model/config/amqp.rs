//! What RabbitMQ's queue arguments and policies have in common: how their values map to settings, and
//! the labels that keep them.

use std::time::Duration;

use super::{Overflow, TopicConfig};

/// The prefix of the label that keeps an argument.
pub const PREFIX: &str = "amqp:";
/// The same for a value that a policy gives, which is only among the settings in effect.
pub const POLICY_PREFIX: &str = "amqp:policy:";
/// The label that every queue has which was declared through AMQP.
pub const TYPE_LABEL: &str = "amqp:x-queue-type";

/// The label with the user whose connection has an exclusive queue.
pub const EXCLUSIVE_USER_LABEL: &str = "amqp:exclusive-user";

pub const OVERFLOW: &str = "x-overflow";
pub const EXPIRES: &str = "x-expires";
pub const CONSUMER_TIMEOUT: &str = "x-consumer-timeout";

pub const OVERFLOW_RULE: &str = "drop-head, reject-publish or reject-publish-dlx";
pub const INTERVAL_RULE: &str = "a number and one of s, m, h, D, M and Y";

/// A time to live of 0 means "only if a consumer is ready", and a message must outlive its sync to
/// find out.
const BRIEF_TTL: Duration = Duration::from_millis(100);

/// `classic`, `quorum` or `stream`. It is `None` unless the topic was declared through AMQP.
pub fn queue_type(topic: &TopicConfig) -> Option<&str> {
    topic.labels.get(TYPE_LABEL).map(String::as_str)
}

pub fn exclusive_user(topic: &TopicConfig) -> Option<String> {
    topic.labels.get(EXCLUSIVE_USER_LABEL).cloned()
}

/// The value of an argument, and then that which a policy gives for it.
pub fn values<'a>(topic: &'a TopicConfig, argument: &str) -> impl Iterator<Item = &'a str> {
    // A queue has few labels, so a scan is faster than building the key.
    let find = move |prefix| {
        let mut labels = topic.labels.iter();
        let found = labels.find(|(name, _)| name.strip_prefix(prefix) == Some(argument));
        found.map(|(_, value)| value.as_str())
    };
    [PREFIX, POLICY_PREFIX].into_iter().filter_map(find)
}

pub fn in_effect<'a>(topic: &'a TopicConfig, argument: &str) -> Option<&'a str> {
    values(topic, argument).next()
}

pub fn is_overflow_mode(mode: &str) -> bool {
    matches!(mode, "drop-head" | "reject-publish" | "reject-publish-dlx")
}

/// For a queue that has a limit.
pub fn overflow(mode: Option<&str>) -> Overflow {
    match mode {
        None | Some("drop-head") => Overflow::DropOldest,
        Some(_) => Overflow::Reject,
    }
}

/// A delivery limit counts the deliveries after the first.
pub fn max_attempts(delivery_limit: u64) -> Option<u32> {
    u32::try_from(delivery_limit).ok()?.checked_add(1)
}

pub fn ttl(ms: u64) -> Duration {
    match ms {
        0 => BRIEF_TTL,
        _ => Duration::from_millis(ms),
    }
}

/// Such as `7D`.
pub fn parse_interval(text: &str) -> Option<Duration> {
    const UNITS: [(char, u64); 6] = [
        ('s', 1),
        ('m', 60),
        ('h', 3600),
        ('D', 86_400),
        ('M', 30 * 86_400),
        ('Y', 365 * 86_400),
    ];
    let secs = UNITS.iter().find_map(|(unit, secs)| {
        let count: u64 = text.strip_suffix(*unit)?.parse().ok()?;
        count.checked_mul(*secs)
    });
    secs.map(Duration::from_secs)
}
