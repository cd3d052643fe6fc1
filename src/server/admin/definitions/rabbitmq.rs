//! Reads the definitions that RabbitMQ exports.
//!
//! As in RabbitMQ's own import, a queue or an exchange that exists stays as it is. Whatever Tolva has
//! no equal of is left out and reported, and so is a binding to it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::file::{Definitions, Entry, Object, Place, TopicDefinition};
use crate::model::config::Retention;
use crate::model::error::{Error, Result};
use crate::model::exchange::{BindingTarget, ExchangeConfig, ExchangeKind};
use crate::model::limits::{self, MAX_NAME_BYTES};
use crate::model::policy::rabbitmq::check_key;
use crate::model::regex::Regex;
use crate::server::admin::patch::Patch;
use crate::server::amqp::json::{self, BindingFields, Declaration, PolicyFields};

/// Only an export has any of these sections.
const OWN_SECTIONS: [&str; 7] = [
    "global_parameters",
    "parameters",
    "permissions",
    "rabbit_version",
    "rabbitmq_version",
    "users",
    "vhosts",
];
/// Only its entries have any of these fields.
const OWN_FIELDS: [&str; 4] = ["vhost", "durable", "destination", "definition"];
/// RabbitMQ keeps these for itself.
const INTERNAL_PARAMETERS: [&str; 4] = [
    "cluster_name",
    "cluster_tags",
    "imported_definition_hash_value",
    "internal_cluster_id",
];

/// Whether a JSON object's `fields` are those of an export, or of a file that was written for RabbitMQ.
pub fn is_export<'a>(mut fields: impl Iterator<Item = (&'a String, &'a RawValue)>) -> bool {
    fields.any(|(name, value)| {
        let entries = || serde_json::from_str::<Vec<&RawValue>>(value.get()).ok();
        let first =
            || serde_json::from_str::<BTreeMap<String, &RawValue>>(entries()?.first()?.get()).ok();
        OWN_SECTIONS.contains(&name.as_str())
            || first().is_some_and(|it| OWN_FIELDS.iter().any(|field| it.contains_key(*field)))
    })
}

/// A virtual host, or `None` for the caller's, and a name in it.
type Key = (Option<String>, String);

#[derive(Default)]
struct Reader {
    definitions: Definitions,
    /// Each virtual host's default type of queue.
    default_types: BTreeMap<Option<String>, String>,
    exchange_kinds: BTreeMap<Key, ExchangeKind>,
    skipped: BTreeSet<(Option<String>, BindingTarget)>,
}

#[derive(Deserialize)]
struct NewBinding {
    destination: String,
    destination_type: DestinationType,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum DestinationType {
    Queue,
    Exchange,
}

/// With `is_for_one_vhost`, every entry is in the caller's namespace, whichever it names.
pub fn parse(mut file: Object<'_>, is_for_one_vhost: bool) -> Result<Definitions> {
    let mut reader = Reader::default();
    let vhost_of = |object: &mut Object<'_>| {
        let vhost: Option<String> = object.take("vhost", "text, in quotes")?;
        Ok::<_, Error>(vhost.filter(|_| !is_for_one_vhost))
    };
    let metadata: Option<Value> = file.take("metadata", "an object")?;
    reader.note_default_type(None, &metadata.unwrap_or_default());
    for mut object in file.take_list("vhosts", "vhost")? {
        let name = object.take_name("name")?;
        if !is_for_one_vhost {
            reader.add_vhost(name, object)?;
        }
    }
    for mut object in file.take_list("queues", "queue")? {
        let key = (vhost_of(&mut object)?, object.take_name("name")?);
        reader.add_queue(key, object)?;
    }
    for mut object in file.take_list("exchanges", "exchange")? {
        let key = (vhost_of(&mut object)?, object.take_name("name")?);
        reader.add_exchange(key, object)?;
    }
    for mut object in file.take_list("bindings", "binding of")? {
        let key = (vhost_of(&mut object)?, object.take_name("source")?);
        reader.add_binding(key, object)?;
    }
    for mut object in file.take_list("policies", "policy")? {
        let key = (vhost_of(&mut object)?, object.take_name("name")?);
        reader.add_policy(key, object)?;
    }
    reader.report_the_rest(file)?;
    Ok(reader.definitions)
}

fn entry<T>((namespace, name): Key, place: Place, value: T) -> Entry<T> {
    Entry {
        namespace,
        name,
        place,
        value,
    }
}

impl Reader {
    fn report(&mut self, place: &Place, vhost: Option<&str>, cause: impl std::fmt::Display) {
        let vhost = vhost.map_or(String::new(), |it| format!(" in vhost {it:?}"));
        (self.definitions.skipped).push(format!("{}{vhost}: {cause}", place.label()));
    }

    fn note_default_type(&mut self, vhost: Option<String>, fields: &Value) -> bool {
        let kind = fields["default_queue_type"].as_str();
        let kind = kind.filter(|it| matches!(*it, "quorum" | "stream"));
        self.default_types
            .extend(kind.map(|it| (vhost, it.to_owned())));
        kind.is_some()
    }

    fn add_vhost(&mut self, name: String, mut object: Object<'_>) -> Result<()> {
        let fields: Value = object.take_rest(Ok)?;
        let vhost = Some(name);
        if self.note_default_type(vhost.clone(), &fields["metadata"])
            || self.note_default_type(vhost.clone(), &fields)
        {
            let cause = "its default queue type applies only to the queues in this file";
            self.report(&object.place, None, cause);
        }
        // A namespace is listed only while there is something in it.
        self.add_predeclared(&(vhost, "amq.direct".to_owned()), &object.place);
        Ok(())
    }

    fn add_queue(&mut self, key: Key, mut object: Object<'_>) -> Result<()> {
        let declaration: Declaration = object.take_rest(Ok)?;
        let default_type = self.default_types.get(&key.0).map(String::as_str);
        match declaration.queue_config(&key.1, default_type) {
            Ok(config) => {
                let is_queue = config.topic.retention == Retention::Acked;
                let definition = TopicDefinition {
                    is_queue,
                    settings: match is_queue {
                        true => Patch::for_new(&config),
                        false => Patch::for_new(&config.topic),
                    },
                    groups: Vec::new(),
                    schemas: Vec::new(),
                };
                (self.definitions.topics).push(entry(key, object.place, definition));
            }
            Err(error) => {
                self.report(&object.place, key.0.as_deref(), error);
                self.skipped.insert((key.0, BindingTarget::Topic(key.1)));
            }
        }
        Ok(())
    }

    fn add_exchange(&mut self, key: Key, mut object: Object<'_>) -> Result<()> {
        let declaration: Declaration = object.take_rest(Ok)?;
        if key.1.is_empty() || self.add_predeclared(&key, &object.place) {
            return Ok(());
        }
        match declaration.exchange_config(&key.1) {
            Ok(config) => self.push_exchange(key, object.place, &config),
            Err(error) => {
                self.report(&object.place, key.0.as_deref(), error);
                self.skipped.insert((key.0, BindingTarget::Exchange(key.1)));
            }
        }
        Ok(())
    }

    fn push_exchange(&mut self, key: Key, place: Place, config: &ExchangeConfig) {
        self.exchange_kinds.insert(key.clone(), config.kind);
        (self.definitions.exchanges).push(entry(key, place, Patch::for_new(config)));
    }

    /// An export leaves out the exchanges that every virtual host has. Returns whether it is one.
    fn add_predeclared(&mut self, key: &Key, place: &Place) -> bool {
        let Some(config) = json::predeclared_exchange(&key.1) else {
            return false;
        };
        if !self.exchange_kinds.contains_key(key) {
            self.push_exchange(key.clone(), place.clone(), &config);
        }
        true
    }

    fn add_binding(&mut self, key: Key, mut object: Object<'_>) -> Result<()> {
        let ends: NewBinding = object.read_rest()?;
        let fields: BindingFields = object.take_rest(Ok)?;
        let (vhost, source) = &key;
        let target = match ends.destination_type {
            DestinationType::Queue => BindingTarget::Topic(ends.destination),
            DestinationType::Exchange => {
                self.add_predeclared(&(vhost.clone(), ends.destination.clone()), &object.place);
                BindingTarget::Exchange(ends.destination)
            }
        };
        let is_reserved = !self.add_predeclared(&key, &object.place) && source.starts_with("amq.");
        let is_skipped = |end: BindingTarget| self.skipped.contains(&(vhost.clone(), end));
        let binding = if source.is_empty() {
            return Ok(());
        } else if is_reserved
            || is_skipped(BindingTarget::Exchange(source.clone()))
            || is_skipped(target.clone())
        {
            Err(Error::invalid(
                "its source or destination is not carried over",
            ))
        } else {
            // For an exchange that is not in the file, the arguments show what it is.
            let guess = match fields.arguments.is_empty() {
                true => ExchangeKind::Direct,
                false => ExchangeKind::Headers,
            };
            let kind = self.exchange_kinds.get(&key).copied().unwrap_or(guess);
            fields.to_binding(kind, target.clone())
        };
        match binding {
            Ok(binding) => (self.definitions.bindings).push(entry(key, object.place, binding)),
            Err(error) => {
                let cause = format_args!("to {:?}: {error}", target.name());
                self.report(&object.place, vhost.as_deref(), cause);
            }
        }
        Ok(())
    }

    /// A policy stays even with no key left, since it keeps those of lower priority from applying.
    fn add_policy(&mut self, key: Key, mut object: Object<'_>) -> Result<()> {
        let mut fields: PolicyFields = object.take_rest(Ok)?;
        fields.definition.retain(|name, value| {
            let checked = check_key(name, value);
            checked
                .map_err(|error| self.report(&object.place, key.0.as_deref(), error))
                .is_ok()
        });
        let spec = fields.into_spec();
        let fits = limits::check_size("the pattern", spec.pattern.len(), MAX_NAME_BYTES);
        match fits.and_then(|()| Regex::check_syntax(&spec.pattern)) {
            Ok(()) => (self.definitions.policies).push(entry(key, object.place, spec)),
            Err(error) => self.report(&object.place, key.0.as_deref(), error),
        }
        Ok(())
    }

    fn report_the_rest(&mut self, mut file: Object<'_>) -> Result<()> {
        for mut object in file.take_list("parameters", "parameter")? {
            object.take_name("name")?;
            let fields: Value = object.take_rest(Ok)?;
            let component = fields["component"].as_str().unwrap_or_default();
            let cause = format_args!("Tolva has no {component:.80}");
            self.report(&object.place, fields["vhost"].as_str(), cause);
        }
        for mut object in file.take_list("global_parameters", "global parameter")? {
            if !INTERNAL_PARAMETERS.contains(&object.take_name("name")?.as_str()) {
                self.report(&object.place, None, "Tolva has no such parameter");
            }
        }
        let users = file.take_list("users", "user")?.len();
        if users > 0 {
            self.definitions.skipped.push(format!(
                "the users in the export ({users}): add them to the users file with `tolva definitions apply --users`"
            ));
        }
        Ok(())
    }
}
