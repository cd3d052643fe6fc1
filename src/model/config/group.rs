//! How a group hands out messages.

use std::time::SystemTime;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Backoff, DEFAULT_GROUP};
use crate::model::error::{Error, Result};
use crate::model::limits;
use crate::model::time::WallTime;

/// The delivery guarantee: whether a message may be delivered twice or may be lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum DeliveryMode {
    /// A message is delivered until it is acked or dead-lettered.
    #[default]
    AtLeastOnce,
    /// A message is durably settled before it is delivered.
    AtMostOnce,
}

/// The order in which messages are delivered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Order {
    /// A message is not delivered until the previous message with the same ordering key is acked or
    /// dead-lettered.
    #[default]
    Key,
    /// A message is not delivered until the previous message is settled. The topic must have one
    /// partition.
    Total,
    /// No message waits for another.
    None,
}

/// A position in a partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Position {
    /// The oldest retained message.
    #[default]
    #[cfg_attr(feature = "server", schemars(title = "NamedPosition"))]
    Earliest,
    /// After the newest message.
    Latest,
    /// The first message at or after this offset.
    #[cfg_attr(feature = "server", schemars(title = "OffsetPosition"))]
    Offset(u64),
    /// The first message stored at or after this many milliseconds since the Unix epoch.
    #[cfg_attr(feature = "server", schemars(title = "TimePosition"))]
    TimeMs(u64),
}

impl From<SystemTime> for Position {
    fn from(time: SystemTime) -> Self {
        Self::TimeMs(WallTime::from(time).as_ms())
    }
}

/// Where a group's failed messages go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeadLetterTarget {
    /// The queue `<queue>.dlq` or `<topic>.<group>.dlq`. When you read a group's settings, they
    /// contain this name.
    #[default]
    Default,
    /// The named queue. It is created when it is first needed, if it does not exist.
    Queue(String),
    /// Failed messages are dropped and counted.
    Drop,
}

impl From<&str> for DeadLetterTarget {
    fn from(queue: &str) -> Self {
        Self::Queue(queue.to_owned())
    }
}

impl From<String> for DeadLetterTarget {
    fn from(queue: String) -> Self {
        Self::Queue(queue)
    }
}

impl Serialize for DeadLetterTarget {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Drop => serializer.serialize_none(),
            Self::Default => serializer.serialize_some(""),
            Self::Queue(name) => serializer.serialize_some(name),
        }
    }
}

impl<'de> Deserialize<'de> for DeadLetterTarget {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match Option::<String>::deserialize(deserializer)? {
            None => Self::Drop,
            Some(name) if name.is_empty() => Self::Default,
            Some(name) => Self::Queue(name),
        })
    }
}

/// An exchange through which a group's failed messages are routed. A message that is not routed to
/// any topic is dropped and counted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
#[must_use]
pub struct DeadLetterExchange {
    /// The name of the exchange, which does not have to exist. The empty name routes a message to
    /// the topic that its routing key names.
    #[cfg_attr(feature = "server", schemars(length(max = limits::MAX_NAME_BYTES)))]
    #[cfg_attr(
        feature = "server",
        schemars(pattern(crate::model::json_schema::PRINTABLE))
    )]
    pub name: String,
    /// Replaces the message's own routing key. For a message that was not published through an
    /// exchange, the own routing key is the name of its topic.
    #[cfg_attr(feature = "server", schemars(length(max = limits::MAX_NAME_BYTES)))]
    #[cfg_attr(feature = "server", schemars(skip_serializing_if = "Option::is_none"))]
    pub routing_key: Option<String>,
}

impl DeadLetterExchange {
    /// Routes each message by its own routing key.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            routing_key: None,
        }
    }

    /// Sets [`routing_key`](field@Self::routing_key).
    pub fn routing_key(self, key: impl Into<String>) -> Self {
        Self {
            routing_key: Some(key.into()),
            ..self
        }
    }

    fn check(&self) -> Result<()> {
        limits::check_size(
            "the name of the deadLetterExchange",
            self.name.len(),
            limits::MAX_NAME_BYTES,
        )?;
        limits::check_printable("deadLetterExchange", &self.name)?;
        limits::check_size(
            "the routing key of the deadLetterExchange",
            self.routing_key.as_ref().map_or(0, String::len),
            limits::MAX_NAME_BYTES,
        )
    }
}

/// The settings of a group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[non_exhaustive]
#[must_use]
pub struct GroupConfig {
    /// How long a consumer may hold a message before the message is delivered again.
    #[cfg_attr(feature = "server", schemars(range(min = 1, max = limits::MAX_LEASE_MS)))]
    pub lease_ms: u64,
    /// The maximum number of delivery attempts for a message. `None` means no limit.
    #[cfg_attr(feature = "server", schemars(range(min = 1)))]
    pub max_attempts: Option<u32>,
    /// If an attempt fails this long after the message's first attempt, or later, the message is
    /// not retried.
    pub max_retry_age_ms: Option<u64>,
    /// How long a nacked message waits.
    pub backoff: Backoff,
    /// Where a message goes after its last attempt.
    #[cfg_attr(
        feature = "server",
        schemars(with = "Option<String>", pattern(crate::model::json_schema::PRINTABLE))
    )]
    #[cfg_attr(
        feature = "server",
        schemars(
            description = "The dead-letter queue. An empty string selects the default queue, and `null` drops failed messages."
        )
    )]
    pub dead_letter: DeadLetterTarget,
    /// An exchange to use instead of a dead-letter queue. If you remove the exchange, the group
    /// uses its default dead-letter queue again.
    pub dead_letter_exchange: Option<DeadLetterExchange>,
    /// Whether expired messages are dead-lettered. If false, they are only counted.
    pub dead_letter_expired: bool,
    /// Whether messages that `dropOldest` drops are dead-lettered. This requires `countsLeased` to
    /// be false.
    pub dead_letter_dropped: bool,
    /// The highest priority. A message with a higher priority is treated as having this priority,
    /// so 0 turns priorities off.
    pub max_priority: Option<u8>,
    /// The delivery guarantee: at least once or at most once.
    pub delivery: DeliveryMode,
    /// The order in which messages are delivered.
    pub order: Order,
    /// The maximum number of messages in flight, over all consumers and partitions.
    #[cfg_attr(feature = "server", schemars(range(min = 1)))]
    pub max_in_flight: Option<u32>,
    /// The maximum number of messages delivered per second, over all consumers and partitions.
    #[cfg_attr(feature = "server", schemars(extend("exclusiveMinimum" = 0)))]
    pub rate_per_sec: Option<f64>,
    /// The maximum number of messages in flight for each tenant. The topic must have one partition.
    #[cfg_attr(feature = "server", schemars(range(min = 1)))]
    pub tenant_max_in_flight: Option<u32>,
    /// The maximum number of messages delivered per second for each tenant. The topic must have one
    /// partition.
    #[cfg_attr(feature = "server", schemars(extend("exclusiveMinimum" = 0)))]
    pub tenant_rate_per_sec: Option<f64>,
    /// A paused group delivers no messages. Messages that are already leased can still be settled.
    pub paused: bool,
    /// The position at which a new group starts. To move an existing group, use a seek.
    pub start: Position,
}

impl Default for GroupConfig {
    fn default() -> Self {
        Self {
            lease_ms: 30_000,
            max_attempts: Some(5),
            max_retry_age_ms: None,
            backoff: Backoff::default(),
            dead_letter: DeadLetterTarget::Default,
            dead_letter_exchange: None,
            dead_letter_expired: false,
            dead_letter_dropped: false,
            max_priority: None,
            delivery: DeliveryMode::AtLeastOnce,
            order: Order::Key,
            max_in_flight: None,
            rate_per_sec: None,
            tenant_max_in_flight: None,
            tenant_rate_per_sec: None,
            paused: false,
            start: Position::Earliest,
        }
    }
}

impl GroupConfig {
    pub(crate) fn dead_letter_queue(&self) -> Option<&str> {
        match &self.dead_letter {
            DeadLetterTarget::Queue(name) => Some(name),
            DeadLetterTarget::Default | DeadLetterTarget::Drop => None,
        }
    }

    /// The dead-letter queue of `group` in `topic`, be it the default or not.
    pub(crate) fn dead_letter_queue_of(&self, topic: &str, group: &str) -> Option<String> {
        let default = || {
            (self.dead_letter == DeadLetterTarget::Default)
                .then(|| default_dead_letter_queue(topic, group))
        };
        self.dead_letter_queue().map(str::to_owned).or_else(default)
    }

    pub(crate) fn keeps_dead_letters(&self) -> bool {
        self.dead_letter != DeadLetterTarget::Drop || self.dead_letter_exchange.is_some()
    }

    /// Whether anything limits how many messages are leased, or how fast.
    #[cfg(feature = "engine")]
    pub(crate) fn has_flow_limit(&self) -> bool {
        self.max_in_flight.is_some() || self.rate_per_sec.is_some() || self.has_tenant_limit()
    }

    /// Call it when a queue that had no dead-letter exchange may have been given one.
    ///
    /// RabbitMQ also sends that exchange what expires or is dropped. So an AMQP queue does the same,
    /// except where the change `names` the setting.
    #[cfg(feature = "engine")]
    pub(crate) fn imply_amqp_dead_letters(
        &mut self,
        topic: &super::TopicConfig,
        names: impl Fn(&str) -> bool,
    ) {
        if self.dead_letter_exchange.is_some() && super::amqp::queue_type(topic).is_some() {
            self.dead_letter_expired |= !names("deadLetterExpired");
            self.dead_letter_dropped |= !names("deadLetterDropped") && !topic.counts_leased;
        }
    }

    #[cfg(feature = "engine")]
    pub(crate) fn has_tenant_limit(&self) -> bool {
        self.tenant_max_in_flight.is_some() || self.tenant_rate_per_sec.is_some()
    }

    /// The settings as they are read back, with the default dead-letter queue under its name.
    pub(crate) fn named(mut self, topic: &str, group: &str) -> Self {
        if self.dead_letter == DeadLetterTarget::Default {
            self.dead_letter = DeadLetterTarget::Queue(default_dead_letter_queue(topic, group));
        }
        self
    }

    /// Checks the settings of `group` in `topic`, and undoes [`Self::named`], so that many groups
    /// can share them.
    pub(crate) fn checked(mut self, topic: &str, group: &str) -> Result<Self> {
        limits::check_lease(self.lease_ms)?;
        for (name, count) in [
            ("maxAttempts", self.max_attempts),
            ("maxInFlight", self.max_in_flight),
            ("tenantMaxInFlight", self.tenant_max_in_flight),
        ] {
            limits::check_range(name, count.unwrap_or(1).into(), 1, u64::MAX)?;
        }
        limits::check_rate("ratePerSec", self.rate_per_sec)?;
        limits::check_rate("tenantRatePerSec", self.tenant_rate_per_sec)?;
        self.backoff.check()?;
        match self.dead_letter_queue() {
            Some(name) if name == default_dead_letter_queue(topic, group) => {
                self.dead_letter = DeadLetterTarget::Default
            }
            Some(name) if name == topic => {
                return Err(Error::invalid(format!(
                    "{topic:?} cannot be its own deadLetter queue; name another queue"
                )));
            }
            Some(name) => limits::check_name("deadLetter queue", name)?,
            None => {}
        }
        if let Some(exchange) = &self.dead_letter_exchange {
            exchange.check()?;
            if self.dead_letter_queue().is_some() {
                return Err(Error::invalid(
                    "a group cannot have both a deadLetter queue and a deadLetterExchange; set one to null",
                ));
            }
            self.dead_letter = DeadLetterTarget::Drop;
        }
        Ok(self)
    }
}

fn default_dead_letter_queue(topic: &str, group: &str) -> String {
    if group == DEFAULT_GROUP {
        format!("{topic}.dlq")
    } else {
        format!("{topic}.{group}.dlq")
    }
}
