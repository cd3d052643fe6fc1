//! A queue's arguments: what each sets in the engine, and the labels that store them, so that a
//! later declare can be compared with them.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::broker::Topic;
use crate::model::config::{
    Backoff, DeadLetterExchange, DeadLetterTarget, Durability, GroupConfig, Overflow, QueueConfig,
    TopicConfig,
};
use crate::model::header::{Header, HeaderValue};
use crate::server::amqp::content::{MAX_TTL_MS, ttl};
use crate::server::amqp::fault::{Outcome, refused};
use crate::server::amqp::wire::fields::find;
use crate::server::amqp::wire::method::Declared;
use crate::shard::ShardRef;

pub type Labels = BTreeMap<String, String>;

const PREFIX: &str = crate::server::labels::AMQP;
/// Its value numbers the start of the broker that the queue or exchange ends with.
pub const TRANSIENT: &str = "amqp:transient";
pub const EXPIRES: &str = "amqp:x-expires";
const OWNER: &str = "amqp:exclusive";
const AUTO_DELETE: &str = "amqp:auto-delete";
const TYPE: &str = crate::model::config::AMQP_QUEUE_TYPE_LABEL;

/// The prefix of the arguments that are kept, and have no effect. A later declare need not repeat them.
const UNUSED: &str = "amqp:unused:";

/// Those that a queue or a stream acts on, besides `x-queue-type`.
const QUEUE_ARGUMENTS: [&str; 13] = [
    "x-backoff",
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

/// In RabbitMQ they change what a client sees, so ignoring one would mislead it.
const UNSUPPORTED_ARGUMENTS: [&str; 3] = [
    "x-consumer-timeout",
    "x-stream-filter",
    "x-stream-match-unfiltered",
];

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
        self.label("amqp:x-overflow") == Some("reject-publish-dlx")
    }

    pub fn expires_after_ms(&self) -> Option<u64> {
        self.label(EXPIRES)?.parse().ok()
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
    let differs = |name: &&String| {
        name.starts_with(PREFIX)
            && !name.starts_with(UNUSED)
            && wanted.get(*name) != current.get(*name)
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

    /// Passes an argument that Tolva does not act on, unless RabbitMQ would.
    pub fn ignore(&self) -> Outcome<()> {
        let (name, _) = self.0;
        if UNSUPPORTED_ARGUMENTS.contains(&name.as_str()) {
            refused(format!("the argument '{name}' is not supported"))
        } else {
            Ok(())
        }
    }

    pub fn number(&self, least: u64, most: u64) -> Outcome<u64> {
        match self.0.1 {
            HeaderValue::Int(number @ 0..) if (least..=most).contains(&number.cast_unsigned()) => {
                Ok(number.cast_unsigned())
            }
            _ if most == u64::MAX => self.wrong(&format!("a whole number from {least} up")),
            _ => self.wrong(&format!("a whole number from {least} to {most}")),
        }
    }

    pub fn text(&self) -> Outcome<&str> {
        self.0.1.as_str().map_or_else(|| self.wrong("a string"), Ok)
    }

    /// Such as `7D`.
    pub fn interval(&self) -> Outcome<Duration> {
        const UNITS: [(char, u64); 6] = [
            ('s', 1),
            ('m', 60),
            ('h', 3600),
            ('D', 86_400),
            ('M', 30 * 86_400),
            ('Y', 365 * 86_400),
        ];
        let text = self.text()?;
        let secs = UNITS.iter().find_map(|(unit, secs)| {
            text.strip_suffix(*unit)?
                .parse::<u64>()
                .ok()?
                .checked_mul(*secs)
        });
        secs.map_or_else(
            || self.wrong("a number and one of s, m, h, D, M and Y"),
            |secs| Ok(Duration::from_secs(secs)),
        )
    }

    fn backoff(&self) -> Outcome<Backoff> {
        let steps = if let HeaderValue::List(steps) = &self.0.1 {
            steps
        } else {
            std::slice::from_ref(&self.0.1)
        };
        let step = |step: &HeaderValue| match step {
            HeaderValue::Int(ms @ 0..) => Ok(Duration::from_millis(ms.cast_unsigned())),
            _ => self.wrong("a number of ms, or an array of them"),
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
        find(&declared.arguments, "x-queue-type").map_or(Some("classic"), HeaderValue::as_str);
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
        } else if name.starts_with("x-") && name != "x-queue-type" {
            Argument(header).ignore()?;
            UNUSED
        } else {
            continue;
        };
        let spelled = value
            .as_str()
            .map_or_else(|| crate::server::header_json::to_json(value), str::to_owned);
        labels.insert(format!("{prefix}{name}"), spelled);
    }
    let has = |name: &str| labels.contains_key(&format!("{PREFIX}{name}"));
    if has("x-dead-letter-routing-key") && !has("x-dead-letter-exchange") {
        return refused(
            "invalid arg 'x-dead-letter-routing-key': it needs an x-dead-letter-exchange",
        );
    }
    // With no limit to overflow, a queue that is short of memory must hold publishers back, and
    // neither drop nor refuse.
    config.topic.overflow = match labels.get("amqp:x-overflow") {
        _ if !has("x-max-length") && !has("x-max-length-bytes") => Overflow::Block,
        Some(mode) if mode != "drop-head" => Overflow::Reject,
        _ => Overflow::DropOldest,
    };
    let has_exchange = config.group.dead_letter_exchange.is_some();
    config.topic.durability = (!is_lasting).then_some(Durability::Memory);
    config.topic.labels = labels;
    Ok(config
        .dead_letter_expired(has_exchange)
        .dead_letter_dropped(has_exchange))
}

fn set_on_stream(config: QueueConfig, argument: Argument<'_>) -> Outcome<QueueConfig> {
    match &*argument.0.0 {
        "x-max-age" => Ok(config.max_age(argument.interval()?)),
        "x-max-length-bytes" | "x-dedupe-window" => set(config, argument),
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
        "x-message-ttl" => config.max_age(ttl(argument.number(0, MAX_TTL_MS)?)),
        "x-max-length" => config.max_messages(argument.number(1, u64::MAX)?),
        "x-max-length-bytes" => config.max_bytes(argument.number(1, u64::MAX)?),
        "x-max-priority" => config.max_priority(argument.number(0, 255)? as u8),
        // It counts the deliveries after the first, and a negative one is no limit.
        "x-delivery-limit" if matches!(argument.0.1, HeaderValue::Int(..0)) => config,
        "x-delivery-limit" => {
            config.max_attempts(u32::try_from(argument.number(0, u64::MAX)? + 1).ok())
        }
        "x-backoff" => config.backoff(argument.backoff()?),
        "x-dedupe-window" => {
            config.dedupe_window(Duration::from_millis(argument.number(0, u64::MAX)?))
        }
        "x-expires" => argument.number(1, MAX_TTL_MS).map(|_| config)?,
        "x-overflow"
            if matches!(
                argument.text()?,
                "drop-head" | "reject-publish" | "reject-publish-dlx"
            ) =>
        {
            config
        }
        "x-overflow" => return argument.wrong("drop-head, reject-publish or reject-publish-dlx"),
        "x-single-active-consumer" if matches!(argument.0.1, HeaderValue::Bool(_)) => config,
        "x-single-active-consumer" => return argument.wrong("true or false"),
        name => {
            return refused(format!(
                "invalid arg '{name}' for a queue that is not a stream"
            ));
        }
    })
}
