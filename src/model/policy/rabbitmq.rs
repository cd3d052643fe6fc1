//! Policies with the meaning that RabbitMQ gives them.
//!
//! One applies only to exchanges, and to queues and streams that were declared as RabbitMQ's. Of a
//! policy's limit and an argument's, the lower holds. For anything else, the argument does.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::model::config::{
    DeadLetterExchange, DeadLetterTarget, GroupConfig, Overflow, TopicConfig, amqp,
};
use crate::model::error::{Error, Result};
use crate::model::limits::{self, MAX_NAME_BYTES};
use crate::model::regex::Regex;
use crate::model::time::to_ms;

/// The keys that say how RabbitMQ stores or replicates a queue, which no client sees.
const WITHOUT_EFFECT: [&str; 17] = [
    "dead-letter-strategy",
    "ha-mode",
    "ha-params",
    "ha-promote-on-failure",
    "ha-promote-on-shutdown",
    "ha-sync-batch-size",
    "ha-sync-mode",
    "initial-cluster-size",
    "max-in-memory-bytes",
    "max-in-memory-length",
    "queue-leader-locator",
    "queue-master-locator",
    "queue-mode",
    "queue-version",
    "stream-filter-size-bytes",
    "stream-max-segment-size-bytes",
    "target-group-size",
];

/// The `apply-to` value of a RabbitMQ policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "server", schemars(rename = "RabbitmqApplyTo"))]
#[serde(rename_all = "snake_case")]
pub enum ApplyTo {
    #[default]
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RabbitMqRules {
    apply_to: ApplyTo,
    pattern: Regex,
    definition: Definition,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Definition {
    message_ttl_ms: Option<u64>,
    max_age_ms: Option<u64>,
    max_length: Option<u64>,
    max_length_bytes: Option<u64>,
    overflow: Option<String>,
    dead_letter_exchange: Option<String>,
    dead_letter_routing_key: Option<String>,
    max_attempts: Option<u32>,
    expires_ms: Option<u64>,
    consumer_timeout_ms: Option<u64>,
    alternate_exchange: Option<String>,
}

/// Checks one key of a definition.
pub fn check_key(key: &str, value: &Value) -> Result<()> {
    Definition::default().set(key, value)
}

impl Definition {
    fn set(&mut self, key: &str, value: &Value) -> Result<()> {
        let wrong = |rule: &str| Error::invalid(format!("{key} must be {rule}"));
        let number = |least: u64| {
            let number = value.as_u64().filter(|it| *it >= least);
            number.ok_or_else(|| wrong(&format!("a whole number from {least} up")))
        };
        let text = || {
            let text = value.as_str().ok_or_else(|| wrong("a string"))?;
            limits::check_size(key, text.len(), MAX_NAME_BYTES)?;
            limits::check_printable(key, text).map(|()| text.to_owned())
        };
        match key {
            "message-ttl" => self.message_ttl_ms = Some(to_ms(amqp::ttl(number(0)?))),
            "max-age" => {
                let age = amqp::parse_interval(&text()?).filter(|it| !it.is_zero());
                self.max_age_ms = Some(to_ms(age.ok_or_else(|| wrong(amqp::INTERVAL_RULE))?));
            }
            "max-length" => self.max_length = Some(number(0)?),
            "max-length-bytes" => match number(0)? {
                0 => self.max_length = Some(0),
                bytes => self.max_length_bytes = Some(bytes),
            },
            "overflow" if amqp::is_overflow_mode(&text()?) => self.overflow = Some(text()?),
            "overflow" => return Err(wrong(amqp::OVERFLOW_RULE)),
            "dead-letter-exchange" => self.dead_letter_exchange = Some(text()?),
            "dead-letter-routing-key" => self.dead_letter_routing_key = Some(text()?),
            "delivery-limit" if value.as_i64().is_some_and(i64::is_negative) => {}
            "delivery-limit" => self.max_attempts = amqp::max_attempts(number(0)?),
            "expires" => self.expires_ms = Some(number(1)?),
            "consumer-timeout" => self.consumer_timeout_ms = Some(number(0)?),
            "alternate-exchange" => self.alternate_exchange = Some(text()?),
            _ if WITHOUT_EFFECT.contains(&key) => {}
            _ => {
                return Err(Error::invalid(format!(
                    "{key:.80} is not a key of a RabbitMQ policy that Tolva supports"
                )));
            }
        }
        Ok(())
    }
}

impl RabbitMqRules {
    pub fn new(apply_to: ApplyTo, pattern: &str, keys: &Map<String, Value>) -> Result<Self> {
        limits::check_size("the pattern", pattern.len(), MAX_NAME_BYTES)?;
        let mut definition = Definition::default();
        for (key, value) in keys {
            definition.set(key, value)?;
        }
        Ok(Self {
            apply_to,
            pattern: Regex::new(pattern)?,
            definition,
        })
    }

    pub fn fits_exchange(&self, name: &str) -> bool {
        matches!(self.apply_to, ApplyTo::All | ApplyTo::Exchanges) && self.pattern.matches(name)
    }

    pub fn fits_topic(&self, name: &str, config: &TopicConfig) -> bool {
        let is_its_type = match (self.apply_to, amqp::queue_type(config)) {
            (ApplyTo::Exchanges, _) | (_, None) => false,
            (ApplyTo::All | ApplyTo::Queues, _) => true,
            (ApplyTo::ClassicQueues, Some(kind)) => kind == "classic",
            (ApplyTo::QuorumQueues, Some(kind)) => kind == "quorum",
            (ApplyTo::Streams, Some(kind)) => kind == "stream",
        };
        is_its_type && self.pattern.matches(name)
    }

    pub fn alternate_exchange(&self) -> Option<&str> {
        self.definition.alternate_exchange.as_deref()
    }

    /// A stream has no `group`.
    pub fn apply(&self, topic: &mut TopicConfig, group: Option<&mut GroupConfig>) {
        let definition = &self.definition;
        let was_limited = topic.max_messages.or(topic.max_bytes).is_some();
        lower(&mut topic.max_bytes, definition.max_length_bytes);
        let Some(group) = group else {
            return lower(&mut topic.max_age_ms, definition.max_age_ms);
        };
        lower(&mut topic.max_messages, definition.max_length);
        lower(&mut topic.max_age_ms, definition.message_ttl_ms);
        if amqp::queue_type(topic) == Some("quorum") {
            lower(&mut group.max_attempts, definition.max_attempts);
        }
        let for_front_end = [
            (amqp::OVERFLOW, definition.overflow.clone()),
            (
                amqp::EXPIRES,
                definition.expires_ms.map(|it| it.to_string()),
            ),
            (
                amqp::CONSUMER_TIMEOUT,
                definition.consumer_timeout_ms.map(|it| it.to_string()),
            ),
        ];
        for (argument, value) in for_front_end {
            let label = format!("{}{argument}", amqp::POLICY_PREFIX);
            topic.labels.extend(value.map(|value| (label, value)));
        }
        let is_limited = topic.max_messages.or(topic.max_bytes).is_some();
        if is_limited && (!was_limited || definition.overflow.is_some()) {
            topic.overflow = amqp::overflow(amqp::in_effect(topic, amqp::OVERFLOW));
        }
        if definition.max_length == Some(0) {
            topic.counts_leased = false;
            if topic.overflow == Overflow::Block {
                topic.overflow = Overflow::DropOldest;
            }
        }
        self.apply_dead_letters(topic, group);
    }

    fn apply_dead_letters(&self, topic: &TopicConfig, group: &mut GroupConfig) {
        let definition = &self.definition;
        if let Some(name) = &definition.dead_letter_exchange
            && group.dead_letter_exchange.is_none()
        {
            group.dead_letter_exchange = Some(DeadLetterExchange::new(name));
            group.dead_letter = DeadLetterTarget::Drop;
            group.imply_amqp_dead_letters(topic, |_| false);
        }
        if let Some(exchange) = &mut group.dead_letter_exchange
            && exchange.routing_key.is_none()
        {
            (exchange.routing_key).clone_from(&definition.dead_letter_routing_key);
        }
    }
}

fn lower<T: Ord + Copy>(own: &mut Option<T>, limit: Option<T>) {
    *own = own.iter().copied().chain(limit).min();
}
