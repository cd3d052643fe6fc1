//! Policies: settings that apply to queues or topics by a pattern of their names.
//!
//! A policy lies over a topic's own settings and does not replace them, so they hold again once it
//! is deleted. At most one applies: that with the highest priority, and among equals the first by
//! name.

pub mod rabbitmq;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use self::rabbitmq::{ApplyTo, RabbitMqRules};
use super::config::{GroupConfig, TopicConfig};
use super::error::{Error, Result};
use super::{limits, rights};

/// Every declaration of a topic is matched against this many, at most.
pub const MAX_POLICIES_PER_NAMESPACE: usize = 256;
const DEAD_LETTER_SUFFIX: &str = ".dlq";

/// Defines the names of the settings that a policy may have, and the function that copies them.
macro_rules! settings {
    ($names:ident, $copy:ident, $config:ty { $($name:literal => $field:ident,)+ }) => {
        const $names: &[&str] = &[$($name),+];

        fn $copy(named: &Map<String, Value>, from: &$config, to: &mut $config) {
            $(if named.contains_key($name) {
                to.$field.clone_from(&from.$field);
            })+
        }
    };
}

settings!(TOPIC_SETTINGS, copy_topic_settings, TopicConfig {
    "maxAgeMs" => max_age_ms,
    "maxMessages" => max_messages,
    "maxBytes" => max_bytes,
    "countsLeased" => counts_leased,
    "overflow" => overflow,
    "tier" => tier,
    "dedupeWindowMs" => dedupe_window_ms,
    "publishRatePerSec" => publish_rate_per_sec,
});

settings!(GROUP_SETTINGS, copy_group_settings, GroupConfig {
    "leaseMs" => lease_ms,
    "maxAttempts" => max_attempts,
    "maxRetryAgeMs" => max_retry_age_ms,
    "backoff" => backoff,
    "deadLetter" => dead_letter,
    "deadLetterExchange" => dead_letter_exchange,
    "deadLetterExpired" => dead_letter_expired,
    "deadLetterDropped" => dead_letter_dropped,
    "maxPriority" => max_priority,
    "maxInFlight" => max_in_flight,
    "ratePerSec" => rate_per_sec,
    "tenantMaxInFlight" => tenant_max_in_flight,
    "tenantRatePerSec" => tenant_rate_per_sec,
});

/// The kind of resource that a policy applies to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub enum AppliesTo {
    /// Queues.
    #[default]
    Queues,
    /// Topics that are not queues.
    Topics,
}

/// Settings that apply to every queue or topic whose name matches a pattern.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PolicySpec {
    /// The pattern of names, in which `*` matches any sequence of characters. A name that ends in
    /// `.dlq` matches only if the pattern also ends in `.dlq`.
    #[cfg_attr(feature = "server", schemars(length(max = limits::MAX_NAME_BYTES)))]
    pub pattern: String,
    #[serde(default)]
    pub applies_to: AppliesTo,
    /// If several policies match a name, only the policy with the highest priority applies.
    #[serde(default)]
    pub priority: i32,
    /// The settings to apply. Any setting that can be changed on an existing queue is allowed, such
    /// as `maxMessages` and `deadLetter`.
    #[cfg_attr(feature = "server", schemars(title = "PolicySettings"))]
    pub settings: Map<String, Value>,
    /// If present, the policy is a RabbitMQ policy with this `apply-to` value. Its `pattern` is
    /// then a regular expression, and `settings` holds RabbitMQ's `definition`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rabbitmq: Option<ApplyTo>,
}

/// A policy whose settings have been parsed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "PolicySpec", into = "PolicySpec")]
pub struct Policy {
    spec: PolicySpec,
    /// Only the fields that the spec names count.
    topic: TopicConfig,
    group: GroupConfig,
    /// They take the place of those two.
    rabbitmq: Option<RabbitMqRules>,
}

impl PolicySpec {
    /// The names of the settings that it may have.
    pub fn known_settings(&self) -> Vec<&'static str> {
        match self.applies_to {
            AppliesTo::Queues => [TOPIC_SETTINGS, GROUP_SETTINGS].concat(),
            AppliesTo::Topics => TOPIC_SETTINGS.to_vec(),
        }
    }
}

impl TryFrom<PolicySpec> for Policy {
    type Error = Error;

    fn try_from(spec: PolicySpec) -> Result<Self> {
        if let Some(apply_to) = spec.rabbitmq {
            return Ok(Self {
                rabbitmq: Some(RabbitMqRules::new(apply_to, &spec.pattern, &spec.settings)?),
                topic: TopicConfig::default(),
                group: GroupConfig::default(),
                spec,
            });
        }
        let known = spec.known_settings();
        if let Some(name) = spec
            .settings
            .keys()
            .find(|it| !known.contains(&it.as_str()))
        {
            return Err(Error::invalid(format!("this policy cannot set {name:.80}")));
        }
        let part = |names: &[&str]| {
            let named = spec.settings.clone().into_iter();
            Value::from_iter(named.filter(|(name, _)| names.contains(&name.as_str())))
        };
        let invalid = |error| Error::invalid(format!("settings: {error}"));
        Ok(Self {
            topic: serde_json::from_value(part(TOPIC_SETTINGS)).map_err(invalid)?,
            group: serde_json::from_value(part(GROUP_SETTINGS)).map_err(invalid)?,
            rabbitmq: None,
            spec,
        })
    }
}

impl From<Policy> for PolicySpec {
    fn from(policy: Policy) -> Self {
        policy.spec
    }
}

impl Policy {
    pub fn spec(&self) -> &PolicySpec {
        &self.spec
    }

    /// Checks what can be checked with no queue at hand.
    pub fn check(&self) -> Result<()> {
        if self.rabbitmq.is_none() {
            limits::check_name("pattern", &self.spec.pattern)?;
        }
        self.topic.check()?;
        self.group.clone().checked("", "").map(drop)
    }

    /// Whether it has a say in which messages become dead letters, or in where those or unroutable
    /// ones go.
    pub fn redirects_messages(&self) -> bool {
        let prefixes = ["deadLetter", "dead-letter", "alternate-exchange"];
        (self.spec.settings.keys()).any(|name| prefixes.iter().any(|it| name.starts_with(it)))
    }

    /// Whether it has a say in when messages expire or are dropped, which may make dead letters.
    pub fn sets_bounds(&self) -> bool {
        let names = ["maxAgeMs", "maxMessages", "maxBytes", "overflow"];
        self.rabbitmq.is_some() || names.iter().any(|it| self.spec.settings.contains_key(*it))
    }

    /// Lays it over a topic's own settings, and over those of its group if it is a queue.
    pub fn apply(&self, topic: &mut TopicConfig, group: Option<&mut GroupConfig>) {
        if let Some(rules) = &self.rabbitmq {
            return rules.apply(topic, group);
        }
        copy_topic_settings(&self.spec.settings, &self.topic, topic);
        if let Some(group) = group {
            self.apply_to_queue(topic, group);
        }
    }

    /// The exchange that it gives those which have no alternate of their own.
    pub fn alternate_exchange(&self) -> Option<&str> {
        self.rabbitmq.as_ref()?.alternate_exchange()
    }

    fn apply_to_queue(&self, topic: &TopicConfig, config: &mut GroupConfig) {
        let had_exchange = config.dead_letter_exchange.is_some();
        self.apply_to_group(config);
        if !had_exchange {
            config.imply_amqp_dead_letters(topic, |name| self.spec.settings.contains_key(name));
        }
    }

    /// A queue has one place for its dead letters, so the policy's takes over from its own.
    fn apply_to_group(&self, config: &mut GroupConfig) {
        let named = &self.spec.settings;
        if named.contains_key("deadLetter") || named.contains_key("deadLetterExchange") {
            let had_exchange = config.dead_letter_exchange.take().is_some();
            if had_exchange {
                config.dead_letter = Default::default();
            }
        }
        copy_group_settings(named, &self.group, config);
        if config.dead_letter_exchange.is_some() {
            config.dead_letter = super::config::DeadLetterTarget::Drop;
        }
    }

    /// A limit that is meant for work queues must not delete their dead letters too.
    fn fits(&self, name: &str, config: &TopicConfig, is_queue: bool) -> bool {
        if let Some(rules) = &self.rabbitmq {
            return rules.fits_topic(name, config);
        }
        let pattern = &self.spec.pattern;
        is_queue == (self.spec.applies_to == AppliesTo::Queues)
            && rights::matches(pattern, name)
            && (pattern.ends_with(DEAD_LETTER_SUFFIX) || !name.ends_with(DEAD_LETTER_SUFFIX))
            && self.group.dead_letter_queue() != Some(name)
    }
}

/// Makes a policy or replaces it, or with `None` deletes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyRecord {
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub policy: Option<Arc<Policy>>,
}

/// One namespace's policies, by name.
pub type Named = BTreeMap<Arc<str>, Arc<Policy>>;

/// The one that applies to an exchange, and its name.
pub fn for_exchange<'a>(
    policies: &'a Named,
    exchange: &str,
) -> Option<(&'a Arc<str>, &'a Arc<Policy>)> {
    let fits = |rules: &RabbitMqRules| rules.fits_exchange(exchange);
    strongest(policies, |it| it.rabbitmq.as_ref().is_some_and(fits))
}

fn strongest(
    policies: &Named,
    fits: impl Fn(&Policy) -> bool,
) -> Option<(&Arc<str>, &Arc<Policy>)> {
    let fitting = policies.iter().filter(|(_, it)| fits(it));
    // A policymaker must not be able to displace one of Tolva's own.
    fitting.min_by_key(|(_, it)| (it.rabbitmq.is_some(), std::cmp::Reverse(it.spec.priority)))
}

/// The policies of every namespace. A clone is a snapshot.
#[derive(Clone, Debug, Default)]
pub struct Policies(rpds::RedBlackTreeMapSync<Arc<str>, Named>);

impl Policies {
    pub fn apply(&mut self, record: PolicyRecord) {
        let mut named = self.0.get(&record.namespace).cloned().unwrap_or_default();
        match record.policy {
            Some(policy) => named.insert(record.name, policy),
            None => named.remove(&record.name),
        };
        match named.is_empty() {
            true => _ = self.0.remove_mut(&record.namespace),
            false => self.0.insert_mut(record.namespace, named),
        }
    }

    /// The policies of a namespace whose names come after `after`.
    pub fn after(
        &self,
        namespace: &str,
        after: &str,
    ) -> impl Iterator<Item = (&Arc<str>, &Arc<Policy>)> {
        let rest = (Bound::Excluded(after), Bound::Unbounded);
        let named = self.0.get(namespace).map(|it| it.range::<str, _>(rest));
        named.into_iter().flatten()
    }

    pub fn of(&self, namespace: &str) -> Option<&Named> {
        self.0.get(namespace)
    }

    /// The one that applies to a topic with these settings, and its name.
    pub fn find(
        &self,
        namespace: &str,
        topic: &str,
        config: &TopicConfig,
        is_queue: bool,
    ) -> Option<(&Arc<str>, &Arc<Policy>)> {
        strongest(self.of(namespace)?, |it| it.fits(topic, config, is_queue))
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &Arc<str>> {
        self.0.keys()
    }

    /// The namespaces in which `other` has different policies.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Arc<str>> {
        let only_other = other.namespaces().filter(|it| !self.0.contains_key(*it));
        let all = self.namespaces().chain(only_other);
        all.filter(|it| self.0.get(*it) != other.0.get(*it))
    }

    pub fn records(&self) -> impl Iterator<Item = PolicyRecord> {
        self.0.iter().flat_map(|(namespace, named)| {
            named.iter().map(|(name, policy)| PolicyRecord {
                namespace: namespace.clone(),
                name: name.clone(),
                policy: Some(policy.clone()),
            })
        })
    }
}
