//! Queues, exchanges, bindings and policies in RabbitMQ's JSON, as its management API and its exported
//! definitions have them.

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::arguments::{HAS_DEFAULT_TYPE, QueueAttributes, queue_config};
use super::exchanges::{self, INTERNAL, binding_for, exchange_config, predeclared};
use super::lifetimes::is_transient;
use super::queues::check_unreserved;
use crate::broker::{Queue, Topic};
use crate::model::config::{QueueConfig, amqp};
use crate::model::error::{Error, Result};
use crate::model::exchange::{Binding, BindingTarget, ExchangeConfig, ExchangeKind};
use crate::model::header::Header;
use crate::model::limits;
use crate::model::policy::rabbitmq::ApplyTo;
use crate::model::policy::{AppliesTo, PolicySpec};
use crate::server::amqp::fault::Fault;
use crate::server::amqp::wire::fields::{Table, find};
use crate::server::amqp::wire::frame;
use crate::server::amqp::wire::method::Declared;
use crate::server::header_json;

/// No start of the broker has this number, so what is not durable lasts until the next one.
const NO_START: u32 = 0;

pub type Object = Map<String, Value>;

/// What declares a queue or an exchange.
#[derive(Deserialize)]
pub struct Declaration {
    #[serde(default, deserialize_with = "flag")]
    durable: bool,
    #[serde(default, deserialize_with = "flag")]
    auto_delete: bool,
    #[serde(default, deserialize_with = "flag")]
    pub internal: bool,
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(default, deserialize_with = "table")]
    arguments: Table,
}

#[derive(Deserialize)]
pub struct BindingFields {
    #[serde(default)]
    pub routing_key: String,
    #[serde(default, deserialize_with = "table")]
    pub arguments: Table,
}

#[derive(Deserialize)]
pub struct PolicyFields {
    pattern: String,
    #[serde(rename = "apply-to")]
    apply_to: Option<ApplyTo>,
    #[serde(default)]
    priority: i32,
    #[serde(deserialize_with = "object")]
    pub definition: Object,
}

/// rabbitmqadmin writes it in quotes.
fn flag<'de, D: Deserializer<'de>>(source: D) -> Result<bool, D::Error> {
    match Value::deserialize(source)? {
        Value::Bool(value) => Ok(value),
        Value::String(text) if text == "true" || text == "false" => Ok(text == "true"),
        Value::Null => Ok(false),
        _ => Err(serde::de::Error::custom("it must be true or false")),
    }
}

/// The text of an object, unless it is empty. Erlang writes an empty one as an empty list.
fn object_text<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Box<RawValue>>, D::Error> {
    let json = Box::<RawValue>::deserialize(source)?;
    limits::check_size("the object", json.get().len(), 2 * frame::MAX_BYTES)
        .map_err(serde::de::Error::custom)?;
    let is_empty = serde_json::from_str::<Option<[(); 0]>>(json.get()).is_ok();
    match json.get().starts_with('{') {
        false if !is_empty => Err(serde::de::Error::custom("it must be an object")),
        is_object => Ok(is_object.then_some(json)),
    }
}

pub fn table<'de, D: Deserializer<'de>>(source: D) -> Result<Table, D::Error> {
    let table = object_text(source)?.map(|json| header_json::parse(&json));
    table
        .unwrap_or(Ok(Table::new()))
        .map_err(serde::de::Error::custom)
}

fn object<'de, D: Deserializer<'de>>(source: D) -> Result<Object, D::Error> {
    let object = object_text(source)?.map(|json| serde_json::from_str(json.get()));
    object
        .unwrap_or(Ok(Object::new()))
        .map_err(serde::de::Error::custom)
}

fn invalid(fault: Fault) -> Error {
    Error::invalid(fault.cause)
}

impl Declaration {
    pub(in crate::server::amqp) fn named<'a>(&self, name: &'a str) -> Declared<'a> {
        Declared {
            name,
            is_passive: false,
            is_durable: self.durable,
            is_auto_delete: self.auto_delete,
            arguments: self.arguments.clone(),
        }
    }

    pub fn exchange_type(&self) -> &str {
        self.kind.as_deref().unwrap_or("direct")
    }

    /// `default_type` is that of its virtual host.
    pub fn queue_config(&self, name: &str, default_type: Option<&str>) -> Result<QueueConfig> {
        // A client that was still running has left this one, and cannot declare it again.
        check_unreserved("queue", name).map_err(invalid)?;
        let mut declared = self.named(name);
        let is_plain = self.durable && !self.auto_delete;
        let kind = self.kind.as_deref().or(default_type.filter(|_| is_plain));
        if let Some(kind) = kind.filter(|_| find(&self.arguments, "x-queue-type").is_none()) {
            declared
                .arguments
                .push(("x-queue-type".to_owned(), kind.into()));
        }
        let mut config = queue_config(&declared, None, NO_START).map_err(invalid)?;
        if default_type.is_some_and(|it| it != "classic")
            && amqp::queue_type(&config.topic) == default_type
        {
            (config.topic.labels).insert(HAS_DEFAULT_TYPE.to_owned(), "true".to_owned());
        }
        Ok(config)
    }

    pub fn exchange_config(&self, name: &str) -> Result<ExchangeConfig> {
        if predeclared(name).is_none() {
            check_unreserved("exchange", name).map_err(invalid)?;
        }
        exchange_config(
            &self.named(name),
            self.exchange_type(),
            self.internal,
            NO_START,
        )
        .map_err(invalid)
    }
}

/// The settings of an exchange that every virtual host has.
pub fn predeclared_exchange(name: &str) -> Option<ExchangeConfig> {
    predeclared(name).map(ExchangeConfig::new)
}

impl BindingFields {
    /// For an exchange of this `kind`.
    pub fn to_binding(&self, kind: ExchangeKind, target: BindingTarget) -> Result<Binding> {
        binding_for(kind, target, &self.routing_key, &self.arguments).map_err(invalid)
    }
}

impl PolicyFields {
    pub fn into_spec(self) -> PolicySpec {
        PolicySpec {
            pattern: self.pattern,
            applies_to: AppliesTo::default(),
            priority: self.priority,
            settings: self.definition,
            rabbitmq: Some(self.apply_to.unwrap_or_default()),
        }
    }
}

pub fn table_json(table: &[Header]) -> Value {
    header_json::serialize(table, serde_json::value::Serializer).expect("a header is plain data")
}

/// `classic`, `quorum` or `stream`, however it was made.
pub fn queue_type(topic: &Topic) -> String {
    let otherwise = || match Queue::of(topic.clone()) {
        Ok(_) => "classic",
        Err(_) => "stream",
    };
    let config = topic.shared_config();
    amqp::queue_type(&config)
        .unwrap_or_else(otherwise)
        .to_owned()
}

pub fn queue_json(vhost: &str, topic: &Topic) -> Value {
    let attributes = QueueAttributes::of(topic);
    let mut arguments = attributes.arguments();
    arguments.insert("x-queue-type".to_owned(), queue_type(topic).into());
    json!({
        "name": topic.name(),
        "vhost": vhost,
        "durable": attributes.is_durable(),
        "auto_delete": attributes.is_auto_delete(),
        "arguments": arguments,
    })
}

pub fn exchange_json(vhost: &str, name: &str, config: &ExchangeConfig) -> Value {
    let (kind, arguments) = exchanges::type_and_arguments(config);
    json!({
        "name": name,
        "vhost": vhost,
        "type": kind,
        "durable": !is_transient(&config.labels),
        "auto_delete": config.auto_delete,
        "internal": config.labels.contains_key(INTERNAL),
        "arguments": table_json(&arguments),
    })
}

pub fn binding_json(vhost: &str, source: &str, binding: &Binding) -> Value {
    let destination_type = match binding.target {
        BindingTarget::Topic(_) => "queue",
        BindingTarget::Exchange(_) => "exchange",
    };
    json!({
        "source": source,
        "vhost": vhost,
        "destination": binding.target.name(),
        "destination_type": destination_type,
        "routing_key": binding.key,
        "arguments": table_json(&exchanges::binding_arguments(binding)),
    })
}

/// `None` for one of Tolva's own, which would mean something else in this form.
pub fn policy_json(vhost: &str, name: &str, spec: &PolicySpec) -> Option<Value> {
    Some(json!({
        "vhost": vhost,
        "name": name,
        "pattern": spec.pattern,
        "apply-to": spec.rabbitmq?,
        "definition": spec.settings,
        "priority": spec.priority,
    }))
}
