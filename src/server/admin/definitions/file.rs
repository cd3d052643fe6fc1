//! Parses a definitions file. Every error names its line.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::rabbitmq;
use crate::model::config::{GroupConfig, QueueConfig, TopicConfig};
use crate::model::error::{Error, Result};
use crate::model::exchange::{Binding, ExchangeConfig};
use crate::model::limits;
use crate::model::policy::PolicySpec;
use crate::model::schema::Schema;
use crate::server::admin::handlers::exchanges::NewBinding;
use crate::server::admin::handlers::schemas::NewSchema;
use crate::server::admin::input;
use crate::server::admin::patch::Patch;
use crate::server::spelling;

const SECTIONS: [&str; 5] = ["queues", "topics", "exchanges", "bindings", "policies"];

#[derive(Default)]
pub struct Definitions {
    /// Queues too.
    pub(super) topics: Vec<Entry<TopicDefinition>>,
    pub(super) exchanges: Vec<Entry<Patch>>,
    /// Each is named for the exchange that it belongs to.
    pub(super) bindings: Vec<Entry<Binding>>,
    pub(super) policies: Vec<Entry<PolicySpec>>,
    /// What a RabbitMQ export has that cannot be carried over, and why.
    pub(super) skipped: Vec<String>,
}

pub struct Entry<T> {
    /// `None` stands for the caller's.
    pub namespace: Option<String>,
    pub name: String,
    pub place: Place,
    pub value: T,
}

pub struct TopicDefinition {
    pub is_queue: bool,
    pub settings: Patch,
    pub groups: Vec<Entry<Patch>>,
    /// Each has its version, if that is given.
    pub schemas: Vec<(Place, Option<u32>, Schema)>,
}

/// Where an entry is in the file.
#[derive(Clone)]
pub struct Place {
    /// Such as `queue "jobs"`.
    label: String,
    line: usize,
    /// The lines of those of its fields that are on another.
    field_lines: Vec<(String, usize)>,
}

impl Place {
    pub fn label(&self) -> &str {
        &self.label
    }

    /// Adds the line of the field that `error` mentions first, or else that of the entry.
    pub fn blame(&self, error: Error) -> Error {
        let message = error.to_string();
        let mut words = message.split(|it: char| !it.is_alphanumeric());
        let line = words.find_map(|word| self.field_lines.iter().find(|(name, _)| name == word));
        let line = line.map_or(self.line, |(_, line)| *line);
        Error::new(
            error.kind(),
            format!("line {line}: {}: {message}", self.label),
        )
    }
}

impl fmt::Debug for Definitions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Definitions").finish_non_exhaustive()
    }
}

impl Definitions {
    /// Takes Tolva's own form, and a RabbitMQ export.
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_with(text, |file| {
            let fields = file.fields.iter().map(|(name, value)| (name, *value));
            match rabbitmq::is_export(fields) {
                true => rabbitmq::parse(file, false),
                false => Self::of_own_form(file),
            }
        })
    }

    /// Takes only a RabbitMQ export. See [`rabbitmq::parse`].
    pub fn parse_rabbitmq(text: &str, is_for_one_vhost: bool) -> Result<Self> {
        Self::parse_with(text, |file| rabbitmq::parse(file, is_for_one_vhost))
    }

    fn parse_with(text: &str, parse: impl FnOnce(Object<'_>) -> Result<Self>) -> Result<Self> {
        let text = text
            .trim_start_matches('\u{feff}')
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        if text.trim().is_empty() {
            return Err(Error::invalid(
                "the file is empty; it must hold a JSON object",
            ));
        }
        let root: &RawValue = serde_json::from_str(&text).map_err(|error| {
            let cause = error.to_string();
            let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(it, _)| it);
            Error::invalid(format!(
                "line {}: this is not valid JSON: {cause}",
                error.line()
            ))
        })?;
        let source = Source {
            text: &text,
            newlines: text.match_indices('\n').map(|(at, _)| at).collect(),
        };
        parse(source.object(root, "the file")?)
    }

    fn of_own_form(mut file: Object<'_>) -> Result<Self> {
        if let Some(typed) = file
            .fields
            .keys()
            .find(|it| !SECTIONS.contains(&it.as_str()))
        {
            return Err(file.invalid(spelling::unknown("field", typed, &SECTIONS)));
        }
        let mut definitions = Self::default();
        for (section, noun, is_queue) in [("queues", "queue", true), ("topics", "topic", false)] {
            for object in file.take_list(section, noun)? {
                let entry = object.into_entry("name", true, |it| it.take_topic(is_queue))?;
                definitions.topics.push(entry);
            }
        }
        for object in file.take_list("exchanges", "exchange")? {
            let entry = object.into_entry("name", true, Object::take_patch::<ExchangeConfig>)?;
            definitions.exchanges.push(entry);
        }
        for object in file.take_list("bindings", "binding of")? {
            let parse = |it: &mut Object<'_>| it.take_rest(NewBinding::into_binding);
            definitions
                .bindings
                .push(object.into_entry("source", true, parse)?);
        }
        for object in file.take_list("policies", "policy")? {
            let entry = object.into_entry("name", true, |it| it.take_rest(Ok))?;
            definitions.policies.push(entry);
        }
        Ok(definitions)
    }
}

/// Fails if two entries have one name. `own_namespace` is for those that name none.
pub fn check_unique<T>(entries: &[Entry<T>], own_namespace: &str) -> Result<()> {
    let mut seen = BTreeSet::new();
    for entry in entries {
        let namespace = entry.namespace.as_deref().unwrap_or(own_namespace);
        if !seen.insert((limits::canonical_namespace(namespace), &entry.name)) {
            return Err(entry.place.blame(Error::invalid("it is defined twice")));
        }
    }
    Ok(())
}

struct Source<'a> {
    text: &'a str,
    newlines: Vec<usize>,
}

/// A JSON object, whose fields are taken out as they are parsed.
pub(super) struct Object<'a> {
    source: &'a Source<'a>,
    pub(super) place: Place,
    fields: BTreeMap<String, &'a RawValue>,
}

impl<'a> Source<'a> {
    /// `value` is a part of the text.
    fn line_of(&self, value: &RawValue) -> usize {
        let at = value.get().as_ptr().addr() - self.text.as_ptr().addr();
        1 + self.newlines.partition_point(|newline| *newline < at)
    }

    fn object(&'a self, value: &'a RawValue, label: &str) -> Result<Object<'a>> {
        let mut object = Object {
            source: self,
            place: Place {
                label: label.to_owned(),
                line: self.line_of(value),
                field_lines: Vec::new(),
            },
            fields: BTreeMap::new(),
        };
        let Ok(Fields(fields)) = serde_json::from_str(value.get()) else {
            return Err(object.invalid("it must be a JSON object, in braces"));
        };
        for (name, value) in fields {
            let line = self.line_of(value);
            if line != object.place.line {
                object.place.field_lines.push((name.clone(), line));
            }
            if object.fields.insert(name.clone(), value).is_some() {
                return Err(Error::invalid(format!(
                    "line {line}: {name:.80} is given twice"
                )));
            }
        }
        Ok(object)
    }
}

impl<'a> Object<'a> {
    fn invalid(&self, cause: impl Into<String>) -> Error {
        self.place.blame(Error::invalid(cause.into()))
    }

    pub(super) fn take<T: Deserialize<'a>>(
        &mut self,
        field: &str,
        expected: &str,
    ) -> Result<Option<T>> {
        let Some(value) = self.fields.remove(field) else {
            return Ok(None);
        };
        serde_json::from_str(value.get())
            .map_err(|_| self.invalid(format!("{field} must be {expected}")))
    }

    pub(super) fn take_list(&mut self, field: &str, noun: &str) -> Result<Vec<Object<'a>>> {
        let items: Option<Vec<&RawValue>> = self.take(field, "a list, in square brackets")?;
        (items.into_iter().flatten())
            .map(|it| self.source.object(it, noun))
            .collect()
    }

    /// Parses the fields that are left as a request's body would be.
    pub(super) fn read_rest<T: DeserializeOwned>(&self) -> Result<T> {
        let json = serde_json::to_vec(&self.fields).expect("it is JSON");
        input::from_json(&json).map_err(|error| self.place.blame(error))
    }

    pub(super) fn take_rest<T: DeserializeOwned, U>(
        &mut self,
        convert: impl FnOnce(T) -> Result<U>,
    ) -> Result<U> {
        let parsed = self.read_rest()?;
        self.fields.clear();
        convert(parsed).map_err(|error| self.place.blame(error))
    }

    /// Errors about the object have this name from now on.
    pub(super) fn take_name(&mut self, field: &str) -> Result<String> {
        let name: Option<String> = self.take(field, "text, in quotes")?;
        let name = name.ok_or_else(|| self.invalid(format!("it has no {field}")))?;
        self.place.label = format!("{} \"{name:.255}\"", self.place.label);
        Ok(name)
    }

    fn take_patch<Config: Default + Serialize>(&mut self) -> Result<Patch> {
        self.take_rest(Patch::of::<Config>)
    }

    fn take_topic(&mut self, is_queue: bool) -> Result<TopicDefinition> {
        let mut schemas = Vec::new();
        for mut object in self.take_list("schemas", &format!("a schema of {}", self.place.label))? {
            let version =
                object.take::<std::num::NonZeroU32>("version", "a whole number from 1")?;
            let schema = object.take_rest(NewSchema::into_schema)?;
            schemas.push((object.place, version.map(Into::into), schema));
        }
        let mut groups = Vec::new();
        if !is_queue {
            for object in self.take_list("groups", "group")? {
                groups.push(object.into_entry("name", false, Object::take_patch::<GroupConfig>)?);
            }
            check_unique(&groups, "")?;
        }
        let settings = match is_queue {
            true => self.take_patch::<QueueConfig>()?,
            false => self.take_patch::<TopicConfig>()?,
        };
        Ok(TopicDefinition {
            is_queue,
            settings,
            groups,
            schemas,
        })
    }

    fn into_entry<T>(
        mut self,
        name_field: &str,
        has_namespace: bool,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Entry<T>> {
        let name = self.take_name(name_field)?;
        let namespace = match has_namespace {
            true => self.take("namespace", "text, in quotes")?,
            false => None,
        };
        Ok(Entry {
            namespace,
            name,
            value: parse(&mut self)?,
            place: self.place,
        })
    }
}

/// An object's fields in order. A map would hide one that is given twice.
struct Fields<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_map(Fields(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some(field) = object.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}
