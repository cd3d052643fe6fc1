//! A queue's attributes. Some map to engine settings, and the rest are stored in the queue's
//! labels.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde_json::{Value, json};

use super::call::{SqsCall, is_fifo, name_in_arn};
use super::error::{ErrorCode, SqsError, SqsResult};
use super::policy;
use super::protection::Protection;
use crate::broker::Queue;
use crate::model::config::{Backoff, DeadLetterTarget, QueueConfig, TopicConfig};
use crate::model::stats::GroupStats;

/// Tags may not start with `aws:`, so every label without a reserved prefix is a tag.
const LABEL_PREFIX: &str = crate::server::labels::SQS;
pub const MAX_MESSAGE_BYTES: u64 = 1 << 20;
pub const MAX_VISIBILITY_SECS: u64 = 43_200;
const MAX_RETENTION_SECS: u64 = 1_209_600;

/// Attribute names and values. SQS sends both as strings.
pub type QueueAttributes = BTreeMap<String, String>;

/// Every name that may be asked for.
const NAMES: [&str; 22] = [
    "All",
    "ApproximateNumberOfMessages",
    "ApproximateNumberOfMessagesDelayed",
    "ApproximateNumberOfMessagesNotVisible",
    "ContentBasedDeduplication",
    "CreatedTimestamp",
    "DeduplicationScope",
    "DelaySeconds",
    "FifoQueue",
    "FifoThroughputLimit",
    "KmsDataKeyReusePeriodSeconds",
    "KmsMasterKeyId",
    "LastModifiedTimestamp",
    "MaximumMessageSize",
    "MessageRetentionPeriod",
    "Policy",
    "QueueArn",
    "ReceiveMessageWaitTimeSeconds",
    "RedriveAllowPolicy",
    "RedrivePolicy",
    "SqsManagedSseEnabled",
    "VisibilityTimeout",
];

/// The value of each attribute when it has no label.
const DEFAULTS: [(&str, &str); 4] = [
    ("DelaySeconds", "0"),
    ("MaximumMessageSize", "1048576"),
    ("ReceiveMessageWaitTimeSeconds", "0"),
    ("SqsManagedSseEnabled", "false"),
];
const FIFO_DEFAULTS: [(&str, &str); 4] = [
    ("FifoQueue", "true"),
    ("ContentBasedDeduplication", "false"),
    ("DeduplicationScope", "queue"),
    ("FifoThroughputLimit", "perQueue"),
];

/// An attribute that has been checked.
#[derive(Clone)]
pub enum AttributeChange {
    LeaseSecs(u64),
    RetentionSecs(u64),
    Redrive(Option<(String, u32)>),
    /// An empty value removes it.
    Label(String, String),
}

pub fn label<'a>(config: &'a TopicConfig, name: &str) -> Option<&'a str> {
    // A queue has few labels, so a scan is faster than building the key.
    config
        .labels
        .iter()
        .find(|(key, _)| key.strip_prefix(LABEL_PREFIX) == Some(name))
        .map(|(_, value)| value.as_str())
}

pub fn number(config: &TopicConfig, name: &str) -> Option<u64> {
    label(config, name)?.parse().ok()
}

/// The settings of a new queue. SQS redelivers at once, with no limit on attempts.
pub fn new_queue() -> QueueConfig {
    let config = QueueConfig::default()
        .max_age(Duration::from_secs(4 * 86_400))
        .backoff(Backoff::none());
    config
        .max_attempts(None)
        .dead_letter(DeadLetterTarget::Drop)
}

/// A visibility timeout of 0 becomes the shortest lease.
pub fn lease_ms(secs: u64) -> u64 {
    (secs * 1000).max(1)
}

impl AttributeChange {
    pub fn apply(&self, config: &mut QueueConfig) {
        match self {
            Self::LeaseSecs(secs) => config.group.lease_ms = lease_ms(*secs),
            Self::RetentionSecs(secs) => config.topic.max_age_ms = Some(secs * 1000),
            Self::Redrive(policy) => {
                config.group.dead_letter = policy
                    .as_ref()
                    .map_or(DeadLetterTarget::Drop, |(queue, _)| queue.as_str().into());
                config.group.max_attempts = policy.as_ref().map(|(_, receives)| *receives);
            }
            Self::Label(name, value) => {
                let is_default = value.is_empty()
                    || DEFAULTS
                        .iter()
                        .chain(&FIFO_DEFAULTS)
                        .any(|it| *it == (name, value));
                let labels = &mut config.topic.labels;
                let key = format!("{LABEL_PREFIX}{name}");
                _ = if is_default {
                    labels.remove(&key)
                } else {
                    labels.insert(key, value.clone())
                };
            }
        }
    }
}

fn unknown(name: &str) -> SqsError {
    SqsError::new(
        ErrorCode::InvalidAttributeName,
        format!("Unknown Attribute {name:.80}."),
    )
}

/// Checks the attributes that a request would give `queue`.
pub fn changes(
    call: &SqsCall<'_>,
    queue: &str,
    attributes: &QueueAttributes,
) -> SqsResult<Vec<AttributeChange>> {
    let protection = Protection::of(&call.context().connection_policy);
    let checked = |(name, value): (&String, &String)| {
        let change = change(call, queue, name, value)?;
        protection.check(&change).map(|()| change)
    };
    let mut changes = attributes
        .iter()
        .map(checked)
        .collect::<SqsResult<Vec<_>>>()?;
    changes.extend(end_other_encryption(attributes)?);
    Ok(changes)
}

/// A queue has one kind of encryption, so choosing either turns the other off.
fn end_other_encryption(attributes: &QueueAttributes) -> SqsResult<Option<AttributeChange>> {
    let has_key = attributes
        .get("KmsMasterKeyId")
        .is_some_and(|it| !it.is_empty());
    let is_managed =
        (attributes.get("SqsManagedSseEnabled")).is_some_and(|it| it.eq_ignore_ascii_case("true"));
    let change = |name: &str, value: &str| Some(AttributeChange::Label(name.into(), value.into()));
    match (has_key, is_managed) {
        (true, true) => Err(SqsError::new(
            ErrorCode::InvalidAttributeName,
            "A queue has one kind of server-side encryption. Give KmsMasterKeyId or SqsManagedSseEnabled, and not both.",
        )),
        (true, false) => Ok(change("SqsManagedSseEnabled", "false")),
        (false, true) => Ok(change("KmsMasterKeyId", "")),
        (false, false) => Ok(None),
    }
}

/// A queue's settings as SQS may report them.
pub fn reported_config(call: &SqsCall<'_>, queue: &Queue) -> QueueConfig {
    let mut config = queue.config();
    Protection::of(&call.context().connection_policy).hide_false_claims(&mut config.topic.labels);
    config
}

fn change(call: &SqsCall<'_>, queue: &str, name: &str, value: &str) -> SqsResult<AttributeChange> {
    let invalid = || {
        SqsError::new(
            ErrorCode::InvalidAttributeValue,
            format!("Invalid value for the parameter {name}."),
        )
    };
    let within = |range: RangeInclusive<u64>| {
        value
            .parse()
            .ok()
            .filter(|number| range.contains(number))
            .ok_or_else(invalid)
    };
    let one_of = |choices: &[&str]| {
        choices
            .iter()
            .find(|it| it.eq_ignore_ascii_case(value))
            .map(|it| it.to_string())
            .ok_or_else(invalid)
    };
    let kept = match name {
        "VisibilityTimeout" => {
            return within(0..=MAX_VISIBILITY_SECS).map(AttributeChange::LeaseSecs);
        }
        "MessageRetentionPeriod" => {
            return within(60..=MAX_RETENTION_SECS).map(AttributeChange::RetentionSecs);
        }
        "RedrivePolicy" if value.is_empty() => return Ok(AttributeChange::Redrive(None)),
        "RedrivePolicy" => {
            return redrive(call, queue, value)
                .map(Some)
                .map(AttributeChange::Redrive);
        }
        "DelaySeconds" => within(0..=900)?.to_string(),
        "MaximumMessageSize" => within(1024..=MAX_MESSAGE_BYTES)?.to_string(),
        "ReceiveMessageWaitTimeSeconds" => within(0..=20)?.to_string(),
        "KmsDataKeyReusePeriodSeconds" => within(60..=86_400)?.to_string(),
        "SqsManagedSseEnabled" => one_of(&["true", "false"])?,
        "KmsMasterKeyId" => value.to_owned(),
        "Policy" | "RedriveAllowPolicy" if value.is_empty() => String::new(),
        "Policy" => policy::parse(value)
            .map(|_| value.to_owned())
            .ok_or_else(invalid)?,
        "RedriveAllowPolicy" => allowed_sources(value).map(|_| value.to_owned())?,
        "FifoQueue" if is_fifo(queue) => one_of(&["true"])?,
        "ContentBasedDeduplication" if is_fifo(queue) => one_of(&["true", "false"])?,
        "DeduplicationScope" if is_fifo(queue) => one_of(&["queue", "messageGroup"])?,
        "FifoThroughputLimit" if is_fifo(queue) => one_of(&["perQueue", "perMessageGroupId"])?,
        _ => return Err(unknown(name)),
    };
    Ok(AttributeChange::Label(name.to_owned(), kept))
}

/// Parses a `RedrivePolicy` into the dead-letter queue's name and the `maxReceiveCount`.
fn redrive(call: &SqsCall<'_>, queue: &str, text: &str) -> SqsResult<(String, u32)> {
    let refused = |reason: &str| SqsError::bad_value("RedrivePolicy", text, reason);
    let policy = serde_json::from_str(text)
        .ok()
        .filter(Value::is_object)
        .ok_or_else(|| refused("Redrive policy is not a valid JSON map"))?;
    let field = |name| {
        policy.get(name).ok_or_else(|| {
            refused(&format!(
                "Redrive policy does not contain mandatory attribute: {name}"
            ))
        })
    };
    let arn = field("deadLetterTargetArn")?;
    let receives = field("maxReceiveCount")?;
    let count = receives
        .as_u64()
        .or_else(|| receives.as_str()?.parse().ok())
        .filter(|count| (1..=1000).contains(count));
    let count = count.ok_or_else(|| {
        refused(&format!(
            "Invalid value for maxReceiveCount: {receives}, valid values are from 1 to 1000 both inclusive"
        ))
    })?;
    let name = arn
        .as_str()
        .and_then(name_in_arn)
        .ok_or_else(|| refused("Invalid value for deadLetterTargetArn"))?;
    let target = call.open(name).map_err(|it| {
        if it.code == ErrorCode::QueueDoesNotExist {
            refused("Dead letter target does not exist")
        } else {
            it
        }
    })?;
    if is_fifo(name) != is_fifo(queue) {
        return Err(refused(
            "Dead-letter queue must be same type of queue as the source",
        ));
    }
    let allowed = label(&target.topic().shared_config(), "RedriveAllowPolicy")
        .and_then(|text| allowed_sources(text).ok())
        .flatten();
    if allowed.is_some_and(|sources| !sources.iter().any(|source| source == queue)) {
        return Err(refused(
            "The dead-letter queue's RedriveAllowPolicy does not allow this source queue",
        ));
    }
    Ok((name.to_owned(), count as u32))
}

/// The source queues that a `RedriveAllowPolicy` allows. `None` allows all.
fn allowed_sources(text: &str) -> SqsResult<Option<Vec<String>>> {
    let policy: Value = serde_json::from_str(text).unwrap_or_default();
    let names = |arns: &[Value]| {
        arns.iter()
            .map(|arn| Some(name_in_arn(arn.as_str()?)?.to_owned()))
            .collect::<Option<Vec<_>>>()
    };
    let allowed = match (
        policy["redrivePermission"].as_str(),
        &policy["sourceQueueArns"],
    ) {
        (Some("allowAll"), Value::Null) => Some(None),
        (Some("denyAll"), Value::Null) => Some(Some(Vec::new())),
        (Some("byQueue"), Value::Array(arns)) if (1..=10).contains(&arns.len()) => {
            names(arns).map(Some)
        }
        _ => None,
    };
    let reason =
        "redrivePermission must be allowAll, denyAll, or byQueue with 1 to 10 sourceQueueArns";
    allowed.ok_or_else(|| SqsError::bad_value("RedriveAllowPolicy", text, reason))
}

/// Returns the `wanted` attributes of a queue.
pub async fn read(
    call: &SqsCall<'_>,
    queue: &Queue,
    wanted: &[String],
) -> SqsResult<QueueAttributes> {
    if let Some(name) = wanted.iter().find(|name| !NAMES.contains(&name.as_str())) {
        return Err(unknown(name));
    }
    let is_wanted = |name: &str| wanted.iter().any(|it| it == name || it == "All");
    let needs_stats = NAMES
        .iter()
        .any(|name| name.starts_with("Approximate") && is_wanted(name));
    let stats = if needs_stats {
        count_messages(queue).await?
    } else {
        GroupStats::default()
    };
    let QueueConfig { topic, group } = reported_config(call, queue);
    let created = queue.topic().created_at().0 / 1_000_000;
    let numbers = [
        ("ApproximateNumberOfMessages", stats.visible),
        (
            "ApproximateNumberOfMessagesNotVisible",
            stats.in_flight + stats.moving,
        ),
        ("ApproximateNumberOfMessagesDelayed", stats.delayed),
        ("CreatedTimestamp", created),
        ("LastModifiedTimestamp", created),
        ("VisibilityTimeout", group.lease_ms / 1000),
    ];
    // SQS has no value for "unlimited". A number would be false, and a tool that wrote it back
    // would set a limit.
    let retention = topic
        .max_age_ms
        .map(|ms| ("MessageRetentionPeriod", ms / 1000));
    let redrive = group
        .dead_letter_queue()
        .zip(group.max_attempts)
        .map(|(target, receives)| {
            (
                "RedrivePolicy",
                json!({"deadLetterTargetArn": call.arn_of(target), "maxReceiveCount": receives})
                    .to_string(),
            )
        });
    let defaults = DEFAULTS
        .iter()
        .chain(FIFO_DEFAULTS.iter().filter(|_| is_fifo(queue.name())));
    let labels = NAMES
        .into_iter()
        .filter_map(|name| Some((name, label(&topic, name)?.to_owned())));
    let all = (numbers
        .into_iter()
        .chain(retention)
        .map(|(name, number)| (name, number.to_string())))
    .chain(defaults.map(|(name, value)| (*name, value.to_string())))
    .chain([("QueueArn", call.arn_of(queue.name()))])
    .chain(redrive)
    .chain(labels);
    Ok(all
        .filter(|(name, _)| is_wanted(name))
        .map(|(name, value)| (name.to_owned(), value))
        .collect())
}

/// A message that is on its way to the dead-letter queue counts here until it has arrived. So that it
/// rarely counts in both, this waits for it.
async fn count_messages(queue: &Queue) -> SqsResult<GroupStats> {
    let stats = queue.stats_async().await?;
    if stats.moving == 0 {
        return Ok(stats);
    }
    queue.await_arrivals().await?;
    Ok(queue.stats_async().await?)
}
