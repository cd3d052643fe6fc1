//! The check that a topic's labels may ask for: that keys or bodies carry the schema registry's
//! header, and fit the schema that it names.

use std::sync::Arc;

use crate::model::error::{Error, Result};
use crate::model::packed::Packing;
use crate::schema::registry::{SharedRegistry, SubjectRule};
use crate::storage::TopicRecord;

pub struct RegistryCheck {
    registry: Arc<SharedRegistry>,
    /// `None` for a part that is not checked, and an error if its labels cannot be followed.
    key: Option<Result<SubjectRule>>,
    value: Option<Result<SubjectRule>>,
}

impl RegistryCheck {
    pub fn of(topic: &TopicRecord, registry: &Arc<SharedRegistry>) -> Option<Box<Self>> {
        let is_set = |label: &str| {
            let value = topic.config.labels.get(label);
            value.is_some_and(|it| it.eq_ignore_ascii_case("true"))
        };
        let key = is_set("kafka:confluent.key.schema.validation").then(|| rule(topic, "key"));
        let value = is_set("kafka:confluent.value.schema.validation").then(|| rule(topic, "value"));
        (key.is_some() || value.is_some()).then(|| {
            let registry = registry.clone();
            Box::new(Self {
                registry,
                key,
                value,
            })
        })
    }

    /// A missing key and a null body pass.
    pub fn run(&self, topic: &TopicRecord, message: &Packing<'_>) -> Result<()> {
        let registry = self.registry.load();
        let check = |what, rule: &Option<Result<SubjectRule>>, part| match (rule, part) {
            (Some(Err(error)), _) => Err(error.clone()),
            (Some(Ok(rule)), Some(bytes)) => registry.check_value(what, rule, bytes),
            _ => Ok(()),
        };
        let checked = match self.value.is_some() && message.has_body_ref() {
            true => Err(Error::invalid(
                "a bodyRef cannot be checked against the schema registry; send the body itself",
            )),
            false => check("key", &self.key, message.key())
                .and_then(|()| check("body", &self.value, message.body())),
        };
        checked.map_err(|error| {
            let message = format!("{:?} rejects the message: {error}", topic.name);
            Error::new(error.kind(), message)
        })
    }
}

/// A strategy is named by its Java class, whose package may be left out.
fn rule(topic: &TopicRecord, part: &str) -> Result<SubjectRule> {
    if !topic.namespace.is_empty() {
        return Err(Error::invalid(format!(
            "only topics of the default namespace can use the schema registry; remove the label kafka:confluent.{part}.schema.validation"
        )));
    }
    let label = format!("kafka:confluent.{part}.subject.name.strategy");
    let class = topic.config.labels.get(&label);
    match class.and_then(|it| it.rsplit('.').next()) {
        None | Some("TopicNameStrategy") => {
            Ok(SubjectRule::Exactly(format!("{}-{part}", topic.name)))
        }
        Some("RecordNameStrategy") => Ok(SubjectRule::RecordName(String::new())),
        Some("TopicRecordNameStrategy") => Ok(SubjectRule::RecordName(format!("{}-", topic.name))),
        Some(other) => Err(Error::invalid(format!(
            "the label {label} has the unknown value \"{other:.80}\"; set it to TopicNameStrategy, \
             RecordNameStrategy or TopicRecordNameStrategy"
        ))),
    }
}
