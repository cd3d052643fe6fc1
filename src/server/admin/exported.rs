//! A message as an export writes it and an import reads it: JSON that keeps every attribute.
//!
//! Headers are a list of pairs, since a name may be repeated. A value that JSON has no type for is an
//! object with one field: `base64`, `table`, or `float` for one that is not finite.

use base64::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::handlers::message::{DeadLetterOut, as_text, unix_ms};
use super::handlers::publish::decode_base64;
use super::input;
use crate::model::codec::Codec;
use crate::model::death::{Death, DeathCause, Deaths};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::header::{Header, HeaderValue};
use crate::model::ids::{GroupId, MessageId, Offset, PartitionId, TopicId};
use crate::model::limits::{self, MAX_NAME_BYTES};
use crate::model::message::{Due, Imported, Message, Options, Via};
#[cfg(feature = "cli")]
use crate::model::packed::Packing;
use crate::model::stored::{DeadLetter, StoredMessage};
use crate::model::time::WallTime;
use crate::server::amqp;

/// An envelope may take as much as an AMQP frame does, which is half of this.
const MAX_HISTORY_BYTES: usize = 256 << 10;

/// Where a replay returns a dead letter.
pub type Home = (PartitionId, GroupId);

/// A message with all of its attributes. A message that has an `id` and no body field has a null
/// body.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ExportedMessage {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<MessageId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    published_at_ms: Option<u64>,
    /// An import keeps the partition if the message has no ordering key and the topic has that
    /// partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    partition: Option<u32>,
    /// An import ignores the offset.
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_ref: Option<String>,
    /// Pairs of a name and a value.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("items" = {"type": "array", "items": {}, "minItems": 2, "maxItems": 2}))]
    headers: Vec<(String, Value)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ordering_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ordering_key_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dedupe_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dedupe_key_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deliver_at_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timestamp_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    schema_version: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exchange: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    routing_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dead_letter: Option<DeadLetterOut>,
    /// The message's history of being dead-lettered through exchanges, latest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    deaths: Vec<ExportedDeath>,
    /// The data that Tolva needs to deliver an AMQP message exactly as it was published.
    #[serde(skip_serializing_if = "Option::is_none")]
    amqp_envelope_base64: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ExportedDeath {
    queue: String,
    cause: DeathCause,
    count: u64,
    at_ms: u64,
    exchange: String,
    routing_key: String,
    latest_exchange: String,
}

/// What an import needs to know of the broker.
pub struct ImportTarget<'a> {
    pub now: WallTime,
    pub partitions: u32,
    /// Whether a message may say which AMQP user has published it. Consumers trust that.
    pub may_name_users: bool,
    /// It gets the topic and the group that gave a dead letter up.
    pub home_of: &'a dyn Fn(&str, &str, &Message) -> Result<Home>,
}

/// The bytes as text, or else in base64.
fn text_or_base64(bytes: Option<&[u8]>) -> (Option<String>, Option<String>) {
    match bytes.map(as_text) {
        Some(Ok(text)) if is_longer_escaped(text) => (None, Some(BASE64_STANDARD.encode(text))),
        Some(Ok(text)) => (Some(text.to_owned()), None),
        Some(Err(base64)) => (None, Some(base64)),
        None => (None, None),
    }
}

/// Whether JSON's escapes would make a text much longer than its base64, and so perhaps too long for
/// a request.
fn is_longer_escaped(text: &str) -> bool {
    const SHORT_BYTES: usize = 256;
    let added_bytes = |character: char| match character {
        '"' | '\\' | '\n' | '\r' | '\t' => 1,
        _ if character.is_control() => 5,
        _ => 0,
    };
    text.len() > SHORT_BYTES && text.chars().map(added_bytes).sum::<usize>() > text.len() / 2
}

fn bytes_of(field: &str, text: Option<String>, base64: Option<String>) -> Result<Option<Vec<u8>>> {
    match (text, base64) {
        (Some(_), Some(_)) => Err(Error::invalid(format!(
            "give {field} or {field}Base64, and not both"
        ))),
        (None, Some(base64)) => decode_base64(&format!("{field}Base64"), &base64).map(Some),
        (text, None) => Ok(text.map(String::into_bytes)),
    }
}

impl From<&StoredMessage> for ExportedMessage {
    fn from(message: &StoredMessage) -> Self {
        let attributes = message.attributes();
        let (body, body_base64) = text_or_base64(message.packed().body());
        let (ordering_key, ordering_key_base64) = text_or_base64(message.ordering_key());
        let (dedupe_key, dedupe_key_base64) = text_or_base64(message.dedupe_key());
        let due_ms = (message.wall_time.as_ms()).saturating_add(attributes.delay_ms.unwrap_or(0));
        let export_death = |it: Death| ExportedDeath {
            queue: it.queue,
            cause: it.cause,
            count: it.count,
            at_ms: it.at.as_ms(),
            exchange: it.exchange,
            routing_key: it.routing_key,
            latest_exchange: it.latest_exchange,
        };
        Self {
            id: Some(message.id()),
            published_at_ms: Some(unix_ms(message.published_at())),
            partition: Some(message.partition()),
            offset: Some(message.offset()),
            body,
            body_base64,
            body_ref: message.body_ref().map(str::to_owned),
            headers: export_headers(message.headers()),
            ordering_key,
            ordering_key_base64,
            dedupe_key,
            dedupe_key_base64,
            tenant: message.tenant().map(str::to_owned),
            priority: attributes.priority,
            deliver_at_ms: attributes.delay_ms.map(|_| due_ms),
            expires_at_ms: attributes
                .ttl_ms
                .map(|ttl_ms| due_ms.saturating_add(ttl_ms)),
            timestamp_ms: message.timestamp().map(unix_ms),
            schema_version: message.schema_version(),
            exchange: message.exchange().map(str::to_owned),
            routing_key: message.routing_key().map(str::to_owned),
            dead_letter: message.dead_letter().map(Into::into),
            deaths: attributes
                .decode_deaths()
                .0
                .into_iter()
                .map(export_death)
                .collect(),
            amqp_envelope_base64: attributes.envelope.map(|it| BASE64_STANDARD.encode(it)),
        }
    }
}

impl ExportedMessage {
    /// Checks one line of a file, as far as that needs no broker.
    #[cfg(feature = "cli")]
    pub fn check_line(line: &[u8]) -> Result<()> {
        let now = std::time::SystemTime::now().into();
        let target = ImportTarget {
            now,
            partitions: 1,
            may_name_users: true,
            home_of: &|_, _, _| Ok(ImportTarget::NO_HOME),
        };
        // Those errors are worded for the body of a request.
        let reword = |error: Error| {
            let cause = error
                .to_string()
                .replacen("the body is not", "it is not", 1);
            Error::new(
                error.kind(),
                cause.replace(" at line 1 column ", " at column "),
            )
        };
        let message = input::from_json::<Self>(line)
            .map_err(reword)?
            .into_message(&target)?;
        Packing::of(&message, || now).map(drop)
    }

    pub fn into_message(self, target: &ImportTarget<'_>) -> Result<Message> {
        let mut message = match (
            bytes_of("body", self.body, self.body_base64)?,
            self.body_ref,
        ) {
            (Some(_), Some(_)) => {
                return Err(Error::invalid("give a body or a bodyRef, and not both"));
            }
            (Some(body), None) => Message::new(body),
            (None, Some(reference)) => Message::from_body_ref(reference),
            (None, None) if self.id.is_some() => Message::null(),
            (None, None) => {
                return Err(Error::invalid(
                    "the message has no body, bodyBase64 or bodyRef",
                ));
            }
        };
        let key = bytes_of("orderingKey", self.ordering_key, self.ordering_key_base64)?;
        let partition = (self.partition).filter(|it| key.is_none() && *it < target.partitions);
        message = input::with(message, key, Message::ordering_key);
        let via = match (self.exchange, self.routing_key) {
            (Some(exchange), Some(routing_key)) => {
                limits::check_size("routingKey", routing_key.len(), MAX_NAME_BYTES)?;
                limits::check_size("exchange", exchange.len(), MAX_NAME_BYTES)?;
                Some(Via {
                    exchange,
                    routing_key,
                })
            }
            (None, None) => None,
            _ => {
                return Err(Error::invalid(
                    "exchange and routingKey go together; give both or neither",
                ));
            }
        };
        let dead_letter = self
            .dead_letter
            .map(|it| encode_dead_letter(it, &message, target));
        let dead_letter = dead_letter.transpose()?;
        let deaths = Deaths(self.deaths.into_iter().map(import_death).collect());
        let envelope =
            bytes_of("amqpEnvelope", None, self.amqp_envelope_base64)?.unwrap_or_default();
        check_envelope(&envelope, !self.headers.is_empty(), target)?;
        if let Some(id) = self.id.filter(|it| it.offset > Offset::LIMIT) {
            return Err(Error::invalid(format!(
                "id: no message can have the id {id}"
            )));
        }
        let mut history = dead_letter.clone().unwrap_or_default();
        deaths.put(&mut history);
        let history_bytes = history.len() + envelope.len();
        limits::check_size(
            "the total size of deadLetter, deaths and the AMQP envelope",
            history_bytes,
            MAX_HISTORY_BYTES,
        )?;
        let due_ms = self.deliver_at_ms.unwrap_or(0).max(target.now.as_ms());
        let published_at = self.published_at_ms.map_or(target.now, WallTime::from_ms);
        message.options = Some(Box::new(Options {
            headers: import_headers(self.headers)?,
            dedupe_key: bytes_of("dedupeKey", self.dedupe_key, self.dedupe_key_base64)?,
            tenant: self.tenant,
            priority: self.priority.unwrap_or(0),
            due: self.deliver_at_ms.map(|at| Due::At(WallTime::from_ms(at))),
            ttl_ms: (self.expires_at_ms).map(|at| at.saturating_sub(due_ms).max(1)),
            timestamp: self.timestamp_ms.map(WallTime::from_ms),
            partition,
            sequence: None,
            schema_version: self.schema_version,
            via,
            deaths,
            envelope: envelope.into(),
            imported: Some(Box::new(Imported {
                origin: self.id.map(|id| (id, published_at)),
                dead_letter,
            })),
        }));
        Ok(message)
    }
}

impl ImportTarget<'_> {
    /// For a dead letter whose source does not exist here. No group ever has this id.
    pub const NO_HOME: Home = {
        let topic = TopicId(u64::MAX);
        (PartitionId { topic, index: 0 }, GroupId(u64::MAX))
    };
}

/// AMQP consumers are sent an envelope as it is.
fn check_envelope(envelope: &[u8], has_headers: bool, target: &ImportTarget<'_>) -> Result<()> {
    if envelope.is_empty() {
        return Ok(());
    }
    match amqp::envelope_names_user(envelope, has_headers) {
        None => Err(Error::invalid(
            "amqpEnvelopeBase64 is not in the export format",
        )),
        Some(true) if !target.may_name_users => Err(Error::new(
            ErrorKind::Forbidden,
            "the message has an AMQP user-id, so importing it requires the admin right on \"*\"",
        )),
        Some(_) => Ok(()),
    }
}

fn encode_dead_letter(
    it: DeadLetterOut,
    message: &Message,
    target: &ImportTarget<'_>,
) -> Result<Vec<u8>> {
    let letter = DeadLetter {
        home: (target.home_of)(&it.source, &it.group, message)?,
        source: it.source,
        group: it.group,
        reason: it.reason,
        attempts: it.attempts,
        first_attempt_at: it
            .first_attempt_at_ms
            .map(|ms| WallTime::from_ms(ms).into()),
        dead_lettered_at: WallTime::from_ms(it.dead_lettered_at_ms).into(),
    };
    let mut encoded = Vec::new();
    letter.put(&mut encoded);
    Ok(encoded)
}

fn import_death(it: ExportedDeath) -> Death {
    Death {
        queue: it.queue,
        cause: it.cause,
        count: it.count,
        at: WallTime::from_ms(it.at_ms),
        exchange: it.exchange,
        routing_key: it.routing_key,
        latest_exchange: it.latest_exchange,
    }
}

fn export_headers(headers: Vec<Header>) -> Vec<(String, Value)> {
    let exported = headers
        .into_iter()
        .map(|(name, it)| (name, export_value(it)));
    exported.collect()
}

fn export_value(value: HeaderValue) -> Value {
    match value {
        HeaderValue::Null => Value::Null,
        HeaderValue::Bool(value) => value.into(),
        HeaderValue::Int(value) => value.into(),
        HeaderValue::Float(value) if value.is_finite() => value.into(),
        HeaderValue::Float(value) => json!({"float": value.to_string()}),
        HeaderValue::Text(text) => text.into(),
        HeaderValue::Bytes(bytes) => json!({"base64": BASE64_STANDARD.encode(bytes)}),
        HeaderValue::List(values) => values.into_iter().map(export_value).collect(),
        HeaderValue::Table(fields) => json!({"table": export_headers(fields)}),
    }
}

fn import_headers(headers: Vec<(String, Value)>) -> Result<Vec<Header>> {
    let import = |(name, value): (String, Value)| match import_value(value) {
        Some(value) => Ok((name, value)),
        None => Err(Error::invalid(format!(
            "headers: the value of \"{name:.80}\" is not in the export format"
        ))),
    };
    headers.into_iter().map(import).collect()
}

fn import_value(value: Value) -> Option<HeaderValue> {
    Some(match value {
        Value::Null => HeaderValue::Null,
        Value::Bool(value) => value.into(),
        Value::Number(number) if number.is_f64() => number.as_f64()?.into(),
        Value::Number(number) => number.as_i64()?.into(),
        Value::String(text) => text.into(),
        Value::Array(values) => HeaderValue::List(
            values
                .into_iter()
                .map(import_value)
                .collect::<Option<_>>()?,
        ),
        Value::Object(object) if object.len() == 1 => {
            let (kind, value) = object.into_iter().next()?;
            match kind.as_str() {
                "float" => value.as_str()?.parse::<f64>().ok()?.into(),
                "base64" => BASE64_STANDARD.decode(value.as_str()?).ok()?.into(),
                "table" => {
                    HeaderValue::Table(import_headers(serde_json::from_value(value).ok()?).ok()?)
                }
                _ => return None,
            }
        }
        Value::Object(_) => return None,
    })
}
