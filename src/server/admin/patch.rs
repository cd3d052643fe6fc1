//! A change to some of the settings of a queue, topic, group or exchange.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::input;
use crate::model::config::{GroupConfig, QueueConfig, TopicConfig};
use crate::model::error::{Error, Result};
use crate::model::exchange::ExchangeConfig;
use crate::server::{labels, spelling};

/// The settings that are objects whose fields can be changed one by one.
const MERGED: [&str; 2] = ["backoff", "labels"];

#[derive(Clone)]
pub struct Patch {
    named: Map<String, Value>,
    mode: Mode,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Replaces,
    Merges,
    /// It changes nothing that exists.
    OnlyCreates,
}

impl Patch {
    /// Fails if it names a setting that `Config` does not have.
    pub fn of<Config: Default + Serialize>(named: Map<String, Value>) -> Result<Self> {
        let known = fields_of(&Config::default());
        if let Some(typed) = named.keys().find(|name| !known.contains_key(*name)) {
            let known = Vec::from_iter(known.keys().map(String::as_str));
            return Err(Error::invalid(spelling::unknown("field", typed, &known)));
        }
        Ok(Self {
            named,
            mode: Mode::Replaces,
        })
    }

    /// Gives something new all of `config`, and leaves what exists as it is.
    pub fn for_new(config: &impl Serialize) -> Self {
        Self {
            named: fields_of(config),
            mode: Mode::OnlyCreates,
        }
    }

    /// Whether it leaves `current` as it is, although that differs from what it would create.
    pub fn spares_other_settings(&self, current: &impl Serialize) -> bool {
        // The broker chooses the durability, and only the labels that hold arguments count.
        let compared = |name: &str, value: &Value| match (name, value) {
            ("durability", _) => Value::Null,
            ("labels", Value::Object(labels)) => {
                let labels = labels
                    .iter()
                    .filter(|(name, _)| name.starts_with("amqp:x-"));
                labels
                    .map(|(name, it)| (name.clone(), it.clone()))
                    .collect()
            }
            _ => value.clone(),
        };
        let differs = |(name, value): (&String, &Value)| {
            (self.named.get(name)).is_some_and(|it| compared(name, it) != compared(name, value))
        };
        self.mode == Mode::OnlyCreates && fields_of(current).iter().any(differs)
    }

    fn spared<T: Clone>(&self, current: &Option<T>) -> Option<T> {
        current
            .as_ref()
            .filter(|_| self.mode == Mode::OnlyCreates)
            .cloned()
    }

    /// Has it change only the fields that it names of `backoff` and `labels`. There, `null` removes
    /// one.
    pub fn merging(self) -> Self {
        Self {
            mode: Mode::Merges,
            ..self
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.named.keys()
    }

    /// Applies the part of the patch that `config` has fields for.
    pub fn apply<T: Serialize + DeserializeOwned>(&self, config: &T) -> Result<T> {
        let patched = |(name, current): (String, Value)| {
            let value = match (current, self.named.get(&name).cloned()) {
                (Value::Object(mut fields), Some(Value::Object(changes)))
                    if self.mode == Mode::Merges && MERGED.contains(&name.as_str()) =>
                {
                    fields.extend(changes);
                    fields.retain(|_, value| !value.is_null());
                    fields.into()
                }
                (current, given) => given.unwrap_or(current),
            };
            (name, value)
        };
        input::deserialize_with_path(
            fields_of(config)
                .into_iter()
                .map(patched)
                .collect::<Value>(),
        )
    }

    /// Applies the patch to the default group of `topic`.
    pub fn apply_to_default_group(
        &self,
        current: &GroupConfig,
        topic: &TopicConfig,
    ) -> Result<GroupConfig> {
        let mut config = self.apply(current)?;
        if current.dead_letter_exchange.is_none() {
            config.imply_amqp_dead_letters(topic, |name| self.named.contains_key(name));
        }
        Ok(config)
    }

    /// This and the next two start from the defaults if there are no `current` settings.
    pub fn edit_queue(&self, current: Option<QueueConfig>) -> Result<QueueConfig> {
        if let Some(spared) = self.spared(&current) {
            return Ok(spared);
        }
        let QueueConfig { topic, group } = current.unwrap_or_default();
        let topic = self.apply_to_topic(&topic)?;
        let group = self.apply_to_default_group(&group, &topic)?;
        Ok(QueueConfig { topic, group })
    }

    pub fn edit_topic(&self, current: Option<TopicConfig>) -> Result<TopicConfig> {
        match self.spared(&current) {
            Some(spared) => Ok(spared),
            None => self.apply_to_topic(&current.unwrap_or_else(|| self.new_topic())),
        }
    }

    fn apply_to_topic(&self, current: &TopicConfig) -> Result<TopicConfig> {
        let mut config = self.apply(current)?;
        labels::keep_reserved(&current.labels, &mut config.labels);
        Ok(config)
    }

    pub fn edit_exchange(&self, current: Option<ExchangeConfig>) -> Result<ExchangeConfig> {
        if let Some(spared) = self.spared(&current) {
            return Ok(spared);
        }
        let current = current.unwrap_or_default();
        let mut config = self.apply(&current)?;
        labels::keep_reserved(&current.labels, &mut config.labels);
        Ok(config)
    }

    /// The default settings for a new topic. A stream has different defaults.
    fn new_topic(&self) -> TopicConfig {
        let retention = self.named.get("retention").cloned();
        let retention = retention.and_then(|it| serde_json::from_value(it).ok());
        TopicConfig::with_defaults_of(retention.unwrap_or_default())
    }
}

pub fn fields_of(config: &impl Serialize) -> Map<String, Value> {
    match serde_json::to_value(config) {
        Ok(Value::Object(fields)) => fields,
        _ => Map::new(),
    }
}
