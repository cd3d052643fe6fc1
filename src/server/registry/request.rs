//! A request that has been authenticated, and the values that it may carry.

use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::broker::registry::{RegistryHandle, Submission};
use crate::model::error::Error;
use crate::model::limits;
use crate::model::schema::SchemaFormat;
use crate::schema::registry::{
    Deletion, MAX_NUMBER, Placement, Reason, RegistryResult, SchemaId, Scope, Selector,
};
use crate::server::web::Query;
use crate::server::{admin, offload};

/// The name of each format in `schemaType`. The first is the default.
pub const SCHEMA_TYPES: [(&str, SchemaFormat); 3] = [
    ("AVRO", SchemaFormat::Avro),
    ("JSON", SchemaFormat::JsonSchema),
    ("PROTOBUF", SchemaFormat::Protobuf),
];

pub struct ApiRequest {
    pub registry: RegistryHandle,
    pub query: Query,
    pub body: Bytes,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SchemaIn {
    schema: Option<String>,
    schema_type: Option<String>,
    references: Option<Vec<ReferenceIn>>,
    id: Option<i32>,
    version: Option<i32>,
    metadata: Option<Box<RawValue>>,
    rule_set: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct ReferenceIn {
    name: String,
    subject: String,
    version: i32,
}

impl ApiRequest {
    pub async fn json<T: DeserializeOwned + Send + 'static>(&self) -> RegistryResult<T> {
        Ok(offload::read(&self.body, |body| admin::from_json(body)).await?)
    }

    /// Python's client writes `True`.
    pub fn is_set(&self, name: &str) -> bool {
        (self.query.get(name)).is_some_and(|it| it.eq_ignore_ascii_case("true"))
    }

    pub fn scope(&self) -> Scope {
        match self.is_set("deleted") {
            true => Scope::All,
            false => Scope::Shown,
        }
    }

    /// The same for a list, which may also ask for only what is deleted.
    pub fn list_scope(&self) -> Scope {
        match self.is_set("deletedOnly") || self.is_set("deleted_only") {
            true => Scope::Hidden,
            false => self.scope(),
        }
    }

    pub fn deletion(&self) -> Deletion {
        match self.is_set("permanent") {
            true => Deletion::Permanent,
            false => Deletion::Soft,
        }
    }

    pub fn subject_prefix(&self) -> &str {
        let prefix = self.query.get("subjectPrefix").unwrap_or_default();
        without_context(prefix.strip_prefix(":*:").unwrap_or(prefix))
    }

    /// How many items to skip, and the most to give. A negative number sets no bound.
    pub fn offset_and_limit(&self) -> RegistryResult<(usize, usize)> {
        let number = |name| match self.query.get(name).map(str::parse::<i64>) {
            None => Ok(None),
            Some(Ok(number)) => Ok(usize::try_from(number).ok()),
            Some(Err(_)) => Err(Error::invalid(format!("{name} must be a whole number"))),
        };
        let offset = number("offset")?.unwrap_or(0);
        Ok((offset, number("limit")?.unwrap_or(usize::MAX)))
    }

    pub fn page<T>(&self, items: impl IntoIterator<Item = T>) -> RegistryResult<Vec<T>> {
        let (offset, limit) = self.offset_and_limit()?;
        Ok(items.into_iter().skip(offset).take(limit).collect())
    }

    pub async fn submission(&self) -> RegistryResult<(Submission, Placement)> {
        let body: SchemaIn = self.json().await?;
        let invalid = |message: &str| Reason::InvalidSchema.error(message);
        if is_given(&body.metadata) || is_given(&body.rule_set) {
            return Err(invalid(
                "Tolva does not support data contracts; omit metadata and ruleSet",
            ));
        }
        let schema_type = body.schema_type.as_deref().unwrap_or(SCHEMA_TYPES[0].0);
        let known = SCHEMA_TYPES.iter().find(|(name, _)| *name == schema_type);
        let (_, format) =
            known.ok_or_else(|| invalid("schemaType must be AVRO, JSON or PROTOBUF"))?;
        let references = body.references.into_iter().flatten().map(|it| {
            let which = selector(&it.version.to_string())?;
            Ok((it.name, subject(&it.subject)?.to_owned(), which))
        });
        let submission = Submission {
            format: *format,
            text: (body.schema).ok_or_else(|| invalid("the request has no \"schema\""))?,
            references: references.collect::<RegistryResult<_>>()?,
            normalizes: self.is_set("normalize"),
        };
        // Clients send -1 for no id, and 0 or -1 for no version.
        let natural = |number: Option<i32>| u32::try_from(number?).ok();
        let placement = Placement {
            id: natural(body.id).map(SchemaId),
            version: natural(body.version).filter(|it| *it > 0),
        };
        Ok((submission, placement))
    }
}

/// Whether a field has a value other than null and an empty object.
pub fn is_given(field: &Option<Box<RawValue>>) -> bool {
    let is_content = |it: char| !it.is_whitespace() && !"{}".contains(it);
    field
        .as_ref()
        .is_some_and(|it| it.get().contains(is_content))
}

fn without_context(subject: &str) -> &str {
    subject.strip_prefix(":.:").unwrap_or(subject)
}

pub fn subject(written: &str) -> RegistryResult<&str> {
    let subject = without_context(written);
    limits::check_name("subject", subject).map_err(|it| Reason::InvalidSubject.error(it))?;
    match subject.starts_with(":.") {
        true => Err(Reason::InvalidSubject.error(format!(
            "{subject:?} names a context, but Tolva supports only the default context"
        ))),
        false => Ok(subject),
    }
}

pub fn selector(written: &str) -> RegistryResult<Selector> {
    match written.parse() {
        Ok(number @ 1..=MAX_NUMBER) => Ok(Selector::Number(number)),
        _ if written == "-1" || written.eq_ignore_ascii_case("latest") => Ok(Selector::Latest),
        _ => Err(Reason::InvalidVersion.error(format!(
            "\"{written:.40}\" is not a version; use \"latest\", or a number from 1 to {MAX_NUMBER}"
        ))),
    }
}

pub fn schema_id(written: &str) -> RegistryResult<SchemaId> {
    let id = written.parse().map(SchemaId);
    id.map_err(|_| Reason::NoSchema.error(format!("\"{written:.40}\" is not a schema id")))
}
