//! A queue's arguments: what each sets in the engine, and the labels that store them, so that a
//! later declare can be compared with them.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::broker::Topic;
use crate::model::config::{
    Backoff, DeadLetterExchange, DeadLetterTarget, Durability, GroupConfig, Overflow, QueueConfig,
    TopicConfig, amqp,
};
use crate::model::header::{Header, HeaderValue};
use crate::server::amqp::content::MAX_TTL_MS;
use crate::server::amqp::fault::{Outcome, refused};
use crate::server::amqp::wire::fields::{Table, find};
use crate::server::amqp::wire::method::Declared;
use crate::server::header_json;
use crate::shard::ShardRef;

pub type Labels = BTreeMap<String, String>;

const PREFIX: &str = crate::server::labels::AMQP;
/// Its value numbers the start of the broker that the queue or exchange ends with.
pub const TRANSIENT: &str = "amqp:transient";
const OWNER: &str = "amqp:exclusive";
const AUTO_DELETE: &str = "amqp:auto-delete";
const TYPE: &str = amqp::TYPE_LABEL;
const TYPE_ARGUMENT: &str = "x-queue-type";
/// A declare that names no type fits a queue with this label, which is for one that has come from
/// a virtual host whose default type it has.
pub const HAS_DEFAULT_TYPE: &str = "amqp:unused:has-default-type";

/// The prefix of the arguments that are kept, and have no effect. A later declare need not repeat them.
const UNUSED: &str = "amqp:unused:";

/// Those that a queue or a stream acts on, besides `x-queue-type`.
const QUEUE_ARGUMENTS: [&str; 14] = [
    "x-backoff",
    amqp::CONSUMER_TIMEOUT,
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-dedupe-window",
    "x-delivery-limit",
    "x-expires",
    "x-max-age",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-message-ttl",
    "x-overflow",
    "x-single-active-consumer",
];

/// Their labels have their text as it is, even if that looks like a number.
const TEXT_ARGUMENTS: [&str; 2] = ["x-dead-letter-exchange", "x-dead-letter-routing-key"];

/// What a queue was declared as. One that was made another way has none of it.
pub struct QueueAttributes(ShardRef<TopicConfig>);

impl QueueAttributes {
    pub fn of(queue: &Topic) -> Self {
        Self(queue.shared_config())
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.0.labels.get(name).map(String::as_str)
    }

    pub fn owner(&self) -> Option<&str> {
        self.label(OWNER)
    }

    pub fn is_auto_delete(&self) -> bool {
        self.label(AUTO_DELETE).is_some()
    }

    pub fn is_quorum(&self) -> bool {
        self.label(TYPE) == Some("quorum")
    }

    pub fn is_single_active(&self) -> bool {
        self.label("amqp:x-single-active-consumer") == Some("true")
    }

    pub fn dead_letters_refused(&self) -> bool {
        amqp::in_effect(&self.0, amqp::OVERFLOW) == Some("reject-publish-dlx")
    }

    pub fn expires_after_ms(&self) -> Option<u64> {
        self.lowest(amqp::EXPIRES)
    }

    pub fn consumer_timeout_ms(&self) -> Option<u64> {
        self.lowest(amqp::CONSUMER_TIMEOUT)
    }

    /// Of an argument, and of what a policy gives for it.
    fn lowest(&self, argument: &str) -> Option<u64> {
        let values = amqp::values(&self.0, argument);
        values.filter_map(|it| it.parse().ok()).min()
    }

    pub fn is_durable(&self) -> bool {
        self.0.is_durable() && self.label(TRANSIENT).is_none()
    }

    /// The arguments that it was declared with.
    pub fn arguments(&self) -> serde_json::Map<String, serde_json::Value> {
        let arguments = self.0.labels.iter().filter_map(|(label, spelled)| {
            let name = label.strip_prefix(UNUSED).or(label.strip_prefix(PREFIX))?;
            let value = match TEXT_ARGUMENTS.contains(&name) {
                true => spelled.as_str().into(),
                false => serde_json::from_str(spelled).unwrap_or_else(|_| spelled.as_str().into()),
            };
            name.starts_with("x-").then(|| (name.to_owned(), value))
        });
        arguments.collect()
    }

    /// Adds its type to a declare's `arguments`, if those may leave it out.
    pub fn imply_type(&self, arguments: &mut Table) {
        if self.label(HAS_DEFAULT_TYPE).is_some() && find(arguments, TYPE_ARGUMENT).is_none() {
            let kind = self.label(TYPE).unwrap_or("classic");
            arguments.push((TYPE_ARGUMENT.to_owned(), kind.into()));
        }
    }

    /// A queue fits an argument that it was not declared with if it has that setting all the same,
    /// however it got it. `group` is `None` for a stream.
    pub fn check_fit(
        &self,
        name: &str,
        asked: &QueueConfig,
        group: Option<&GroupConfig>,
    ) -> Outcome<()> {
        let wanted = &asked.topic.labels;
        let is_stream = group.is_none();
        let mut current = self.0.labels.clone();
        for (label, value) in wanted {
            let argument = label.strip_prefix(PREFIX).unwrap_or_default();
            if !current.contains_key(label) && has_setting(argument, asked, &self.0, group) {
                current.insert(label.clone(), value.clone());
            }
        }
        if self.label(TYPE).is_none() {
            let kind = wanted
                .get(TYPE)
                .filter(|kind| *kind != "stream")
                .map_or("classic", String::as_str);
            current.insert(
                TYPE.to_owned(),
                if is_stream { "stream" } else { kind }.to_owned(),
            );
            current.extend(
                wanted
                    .get_key_value(TRANSIENT)
                    .map(|(name, value)| (name.clone(), value.clone())),
            );
        }
        check_labels_fit(format_args!("queue '{name}'"), wanted, &current)
    }
}

/// Whether what `argument` has set in `asked` is in effect already.
fn has_setting(
    argument: &str,
    asked: &QueueConfig,
    topic: &TopicConfig,
    group: Option<&GroupConfig>,
) -> bool {
    let wanted = &asked.group;
    match (argument, group) {
        ("x-message-ttl" | "x-max-age", _) => asked.topic.max_age_ms == topic.max_age_ms,
        ("x-max-length", _) => asked.topic.max_messages == topic.max_messages,
        ("x-max-length-bytes", _) => asked.topic.max_bytes == topic.max_bytes,
        ("x-overflow", _) => asked.topic.overflow == topic.overflow,
        ("x-dedupe-window", _) => asked.topic.dedupe_window_ms == topic.dedupe_window_ms,
        ("x-dead-letter-exchange" | "x-dead-letter-routing-key", Some(group)) => {
            wanted.dead_letter_exchange == group.dead_letter_exchange
        }
        ("x-max-priority", Some(group)) => wanted.max_priority == group.max_priority,
        ("x-delivery-limit", Some(group)) => wanted.max_attempts == group.max_attempts,
        ("x-backoff", Some(group)) => wanted.backoff == group.backoff,
        _ => false,
    }
}

pub fn check_labels_fit(
    what: std::fmt::Arguments<'_>,
    wanted: &Labels,
    current: &Labels,
) -> Outcome<()> {
    let differs = |name: &&String| match name.strip_prefix(PREFIX) {
        None | Some(amqp::CONSUMER_TIMEOUT) => false,
        _ if name.starts_with(UNUSED) || name.starts_with(amqp::POLICY_PREFIX) => false,
        _ if *name == amqp::EXCLUSIVE_USER_LABEL => false,
        _ if *name == TRANSIENT => wanted.contains_key(*name) != current.contains_key(*name),
        _ => wanted.get(*name) != current.get(*name),
    };
    let Some(name) = wanted.keys().chain(current.keys()).find(differs) else {
        return Ok(());
    };
    let show = |labels: &Labels| match labels.get(name) {
        value if name == TRANSIENT => format!("'{}'", value.is_none()),
        value => value.map_or("none".to_owned(), |value| format!("'{value}'")),
    };
    let name = if name == TRANSIENT {
        "durable"
    } else {
        &name[PREFIX.len()..]
    };
    refused(format!(
        "inequivalent arg '{name}' for {what}: received {} but current is {}",
        show(wanted),
        show(current)
    ))
}

pub struct Argument<'a>(pub &'a Header);

impl Argument<'_> {
    pub fn wrong<T>(&self, rule: &str) -> Outcome<T> {
        refused(format!("invalid arg '{}': it must be {rule}", self.0.0))
    }

    pub fn number(&self, least: u64, most: u64) -> Outcome<u64> {
        match self.0.1 {
            HeaderValue::Int(number @ 0..) if (least..=most).contains(&number.cast_unsigned()) => {
                Ok(number.cast_unsigned())
            }
            _ if most == u64::MAX => self.wrong(&format!("a whole number of at least {least}")),
            _ => self.wrong(&format!("a whole number from {least} to {most}")),
        }
    }

    pub fn text(&self) -> Outcome<&str> {
        self.0.1.as_str().map_or_else(|| self.wrong("a string"), Ok)
    }

    /// Such as `7D`.
    pub fn interval(&self) -> Outcome<Duration> {
        amqp::parse_interval(self.text()?).map_or_else(|| self.wrong(amqp::INTERVAL_RULE), Ok)
    }

    fn backoff(&self) -> Outcome<Backoff> {
        let steps = if let HeaderValue::List(steps) = &self.0.1 {
            steps
        } else {
            std::slice::from_ref(&self.0.1)
        };
        let step = |step: &HeaderValue| match step {
            HeaderValue::Int(ms @ 0..) => Ok(Duration::from_millis(ms.cast_unsigned())),
            _ => self.wrong("a number of milliseconds, or an array of such numbers"),
        };
        steps
            .iter()
            .map(step)
            .collect::<Outcome<Vec<_>>>()
            .map(Backoff::steps)
    }
}

/// The settings that a declare asks for. A stream uses only those of the topic.
pub fn queue_config(
    declared: &Declared<'_>,
    owner: Option<&str>,
    start: u32,
) -> Outcome<QueueConfig> {
    let kind =
        find(&declared.arguments, TYPE_ARGUMENT).map_or(Some("classic"), HeaderValue::as_str);
    let is_lasting = declared.is_durable && owner.is_none();
    let is_plain = is_lasting && !declared.is_auto_delete && !declared.name.is_empty();
    let mut config = QueueConfig::default()
        .backoff(Backoff::none())
        .max_attempts(None)
        .dead_letter(DeadLetterTarget::Drop);
    let kind = match kind {
        Some(kind @ ("quorum" | "stream")) if !is_plain => {
            return refused(format!(
                "a {kind} queue must be named and durable, and neither exclusive nor auto-delete"
            ));
        }
        Some(kind @ ("classic" | "quorum" | "stream")) => kind,
        _ => return refused("invalid arg 'x-queue-type': it must be classic, quorum or stream"),
    };
    match kind {
        "stream" => config.topic = TopicConfig::stream().max_age(None),
        "quorum" => config = config.counts_leased(false),
        _ => config = config.counts_leased(false).max_priority(0),
    }
    let mut labels = Labels::from([(TYPE.to_owned(), kind.to_owned())]);
    let flags = [
        (TRANSIENT, (!is_lasting).then(|| start.to_string())),
        (OWNER, owner.map(str::to_owned)),
        (
            AUTO_DELETE,
            declared.is_auto_delete.then(|| "true".to_owned()),
        ),
    ];
    labels.extend(
        flags
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value?))),
    );
    for header @ (name, value) in &declared.arguments {
        let prefix = if QUEUE_ARGUMENTS.contains(&name.as_str()) {
            config = match kind {
                "stream" => set_on_stream(config, Argument(header))?,
                _ => set(config, Argument(header))?,
            };
            PREFIX
        } else if name.starts_with("x-") && name != TYPE_ARGUMENT {
            UNUSED
        } else {
            continue;
        };
        labels.insert(format!("{prefix}{name}"), spell(name, value));
    }
    let has = |name: &str| labels.contains_key(&format!("{PREFIX}{name}"));
    if has("x-dead-letter-routing-key") && !has("x-dead-letter-exchange") {
        return refused(
            "invalid arg 'x-dead-letter-routing-key': it requires x-dead-letter-exchange",
        );
    }
    // With no limit to overflow, a queue that is short of memory must hold publishers back, and
    // neither drop nor refuse.
    config.topic.overflow = match has("x-max-length") || has("x-max-length-bytes") {
        true => amqp::overflow(labels.get("amqp:x-overflow").map(String::as_str)),
        false => Overflow::Block,
    };
    // The engine refuses a message that is larger than `maxBytes`, so no bytes is no messages.
    if labels
        .get("amqp:x-max-length-bytes")
        .is_some_and(|it| it == "0")
    {
        config.topic.max_messages = Some(0);
    }
    let has_exchange = config.group.dead_letter_exchange.is_some();
    config.topic.durability = (!is_lasting).then_some(Durability::Memory);
    config.topic.labels = labels;
    Ok(config
        .dead_letter_expired(has_exchange)
        .dead_letter_dropped(has_exchange))
}

/// Text stays as it is, unless it could then be taken for JSON.
fn spell(name: &str, value: &HeaderValue) -> String {
    let is_json = |text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
    match value.as_str() {
        Some(text) if TEXT_ARGUMENTS.contains(&name) || !is_json(text) => text.to_owned(),
        _ => header_json::to_json(value),
    }
}

fn set_on_stream(config: QueueConfig, argument: Argument<'_>) -> Outcome<QueueConfig> {
    match &*argument.0.0 {
        "x-max-age" => Ok(config.max_age(argument.interval()?)),
        "x-max-length-bytes" => Ok(config.max_bytes(argument.number(1, u64::MAX)?)),
        "x-dedupe-window" | amqp::CONSUMER_TIMEOUT => set(config, argument),
        name => refused(format!("invalid arg '{name}' for a stream")),
    }
}

fn set(mut config: QueueConfig, argument: Argument<'_>) -> Outcome<QueueConfig> {
    let mut exchange = || {
        config
            .group
            .dead_letter_exchange
            .take()
            .unwrap_or_else(|| DeadLetterExchange::new(""))
    };
    Ok(match &*argument.0.0 {
        "x-dead-letter-exchange" => {
            let exchange = DeadLetterExchange {
                name: argument.text()?.to_owned(),
                ..exchange()
            };
            config.dead_letter_exchange(exchange)
        }
        "x-dead-letter-routing-key" => {
            let exchange = exchange().routing_key(argument.text()?);
            config.dead_letter_exchange(exchange)
        }
        "x-message-ttl" => config.max_age(amqp::ttl(argument.number(0, MAX_TTL_MS)?)),
        "x-max-length" => config.max_messages(argument.number(0, u64::MAX)?),
        "x-max-length-bytes" => {
            config.max_bytes(Some(argument.number(0, u64::MAX)?).filter(|it| *it > 0))
        }
        "x-max-priority" => config.max_priority(argument.number(0, 255)? as u8),
        // A negative one is no limit.
        "x-delivery-limit" if matches!(argument.0.1, HeaderValue::Int(..0)) => config,
        "x-delivery-limit" => {
            config.max_attempts(amqp::max_attempts(argument.number(0, u64::MAX)?))
        }
        "x-backoff" => config.backoff(argument.backoff()?),
        "x-dedupe-window" => {
            config.dedupe_window(Duration::from_millis(argument.number(0, u64::MAX)?))
        }
        "x-expires" => argument.number(1, MAX_TTL_MS).map(|_| config)?,
        amqp::CONSUMER_TIMEOUT => argument.number(0, u64::MAX).map(|_| config)?,
        "x-overflow" if amqp::is_overflow_mode(argument.text()?) => config,
        "x-overflow" => return argument.wrong(amqp::OVERFLOW_RULE),
        "x-single-active-consumer" if matches!(argument.0.1, HeaderValue::Bool(_)) => config,
        "x-single-active-consumer" => return argument.wrong("true or false"),
        name => {
            return refused(format!(
                "invalid arg '{name}' for a queue that is not a stream"
            ));
        }
    })
}
