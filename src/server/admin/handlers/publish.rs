//! Publishing one message, or a batch.

use std::borrow::Cow;
use std::ops::Range;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use crate::model::error::{Error, ErrorKind, Result};
use crate::model::json_schema::{Base64, given};
use crate::model::limits::{MAX_DELAY_MS, MAX_NAME_BYTES, MAX_WAIT_MS};
use crate::model::message::{Body, Message};
use crate::model::stored::Published;
use crate::model::time::WallTime;
use crate::server::admin::call::Call;
use crate::server::admin::input::{self, Batch, with};
use crate::server::admin::reply::Failure;
use crate::server::header_json;
use crate::server::memory::{Charge, Pool};
use crate::server::offload;
use crate::server::waiting::checked_wait;
use crate::server::waiting::yield_if_slow;

const DEFAULT_WAIT_MS: u64 = 5000;

/// A message as a client writes it. Its body is left in the request.
#[derive(Deserialize, JsonSchema)]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    expecting = "a message such as {\"body\": \"hello\"}"
)]
#[schemars(
    rename = "NewMessage",
    description = "A message, with one of `body`, `bodyBase64` and `bodyRef`."
)]
#[schemars(extend(
    "oneOf" = [{"required": ["body"]}, given(&["bodyBase64"]), given(&["bodyRef"])],
    "not" = {"anyOf": [given(&["orderingKey", "orderingKeyBase64"]), given(&["delayMs", "deliverAtMs"])]},
    "if" = given(&["producerId"]), "then" = given(&["sequence"]), "else" = {"not": given(&["sequence"])},
))]
pub struct NewMessage {
    /// The body. A string is stored as its content, and any other JSON value is stored as JSON
    /// text.
    #[serde(default, deserialize_with = "keep_null")]
    #[schemars(
        with = "Option<serde_json::Value>",
        skip_serializing_if = "Option::is_none"
    )]
    body: Option<JsonSpan>,
    #[schemars(with = "Option<Base64>")]
    body_base64: Option<String>,
    /// A reference to a body that is stored elsewhere. Tolva passes it on as text and never fetches
    /// it.
    body_ref: Option<String>,
    /// Header values may be any JSON. An integer must fit in a signed 64-bit number.
    #[schemars(with = "Option<header_json::Object>", title = "Headers")]
    headers: Option<Headers>,
    /// Messages with the same key share a partition, and are delivered one at a time.
    #[schemars(length(max = MAX_NAME_BYTES))]
    ordering_key: Option<String>,
    #[schemars(with = "Option<Base64>")]
    ordering_key_base64: Option<String>,
    /// If a message with this key was published within the topic's dedupe window, the new message
    /// is not stored, and the reply contains the id of the first message.
    #[schemars(length(min = 1, max = MAX_NAME_BYTES))]
    dedupe_key: Option<String>,
    /// The tenant that the message belongs to. Deliveries are shared fairly between tenants.
    #[schemars(length(max = MAX_NAME_BYTES))]
    tenant: Option<String>,
    /// Messages with a higher priority are delivered first.
    #[schemars(extend("default" = 0))]
    priority: Option<u8>,
    #[schemars(range(max = MAX_DELAY_MS))]
    delay_ms: Option<u64>,
    /// When the message becomes due. The limit is the same as for `delayMs`.
    deliver_at_ms: Option<u64>,
    /// The message expires this long after it becomes due.
    #[schemars(range(min = 1))]
    ttl_ms: Option<u64>,
    /// A timestamp that the producer chooses. It is stored with the message.
    timestamp_ms: Option<u64>,
    /// Overrides the partition that the ordering key would choose.
    partition: Option<u32>,
    /// With `sequence`, it lets the broker recognize a resent message as a duplicate.
    producer_id: Option<u64>,
    sequence: Option<u64>,
    /// Only valid for an exchange, whose handler removes it before `into_message`.
    #[schemars(skip)]
    pub routing_key: Option<String>,
    /// The version of the topic's schema to validate the body against. The default is the newest
    /// version.
    #[schemars(range(min = 1))]
    schema_version: Option<u32>,
    #[schemars(skip)]
    wait_ms: Option<u64>,
    /// Marks the request as a batch, to be read again as [`NewMessages`].
    #[schemars(skip)]
    messages: Option<IgnoredAny>,
}

/// Where a value lies in the request that it was read from, as addresses. Unlike a reference, it
/// can come back from the helper thread.
struct JsonSpan(Range<usize>);

impl JsonSpan {
    fn within(self, request: &Bytes) -> &[u8] {
        let start = request.as_ptr().addr();
        &request[self.0.start - start..self.0.end - start]
    }
}

/// A message's headers, and the memory that they will take once they are parsed.
#[derive(Deserialize)]
#[serde(from = "Box<RawValue>")]
struct Headers {
    json: Box<RawValue>,
    parsed_bytes: usize,
}

impl From<Box<RawValue>> for Headers {
    fn from(json: Box<RawValue>) -> Self {
        let parsed_bytes = header_json::parsed_bytes(&json);
        Self { json, parsed_bytes }
    }
}

/// A batch of messages. If any message is invalid, none is stored.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct NewMessages {
    messages: Batch<NewMessage>,
    /// How long to wait for space if the topic is full.
    #[schemars(range(max = MAX_WAIT_MS), extend("default" = DEFAULT_WAIT_MS))]
    wait_ms: Option<u64>,
}

/// One message or a batch. It is parsed as one message first, so that the error for a wrong field
/// names that field.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct PublishBody<const IS_ROUTED: bool>(pub NewMessage);

impl<const IS_ROUTED: bool> JsonSchema for PublishBody<IS_ROUTED> {
    fn schema_name() -> Cow<'static, str> {
        if IS_ROUTED {
            "RoutedPublish"
        } else {
            "Publish"
        }
        .into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut one = NewMessage::json_schema(generator).to_value();
        let mut batch = NewMessages::json_schema(generator).to_value();
        if IS_ROUTED {
            one["title"] = "NewRoutedMessage".into();
            one["properties"]["routingKey"] =
                json!({"type": ["string", "null"], "maxLength": MAX_NAME_BYTES});
            batch["properties"]["messages"]["items"] = one.clone();
        }
        one["properties"]["waitMs"] = batch["properties"]["waitMs"].clone();
        one["title"] = format!("{}One", Self::schema_name()).into();
        batch["title"] = format!("{}Batch", Self::schema_name()).into();
        json_schema!({"oneOf": [one, batch]})
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub enum PublishReply<T> {
    One(T),
    /// One result for each message. A batch may be stored only in part, so check every result.
    #[schemars(title = format!("{}Batch", T::schema_name()))]
    Batch {
        results: Vec<BatchResult<T>>,
    },
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub enum BatchResult<T> {
    Stored(T),
    Failed(Failure),
}

/// A parsed request to publish one message or a batch.
pub struct PublishRequest {
    new_messages: Vec<NewMessage>,
    is_batch: bool,
    pub wait: Duration,
    /// The memory that the parsed headers take.
    _charge: Charge,
}

impl PublishRequest {
    pub async fn read(call: &Call<'_>, new_message: NewMessage) -> Result<Self> {
        let is_batch = new_message.messages.is_some();
        let (new_messages, wait_ms) = if is_batch {
            let NewMessages { messages, wait_ms } = call.input().await?;
            (messages.within_limit("messages")?, wait_ms)
        } else {
            let wait_ms = new_message.wait_ms;
            (
                vec![NewMessage {
                    wait_ms: None,
                    ..new_message
                }],
                wait_ms,
            )
        };
        let wait = checked_wait(wait_ms.unwrap_or(DEFAULT_WAIT_MS))?;
        let mut charge = call.supervisor.account.charge(Pool::Work);
        charge.grow(call.context, charge_for(&new_messages)).await?;
        Ok(Self {
            new_messages,
            is_batch,
            wait,
            _charge: charge,
        })
    }

    /// Converts every message with `make`. It fails at the first error.
    pub async fn take<T: Send + 'static>(
        &mut self,
        call: &Call<'_>,
        make: fn(NewMessage, &Bytes) -> Result<T>,
    ) -> Result<Vec<T>> {
        let made = convert(call, std::mem::take(&mut self.new_messages), make).await;
        made.map_err(|(index, error)| self.with_index(index, error))
    }

    fn with_index(&self, index: usize, error: Error) -> Error {
        if self.is_batch {
            input::at("messages", index, &error)
        } else {
            error
        }
    }

    pub fn outcome<T>(&self, mut results: Vec<Result<T>>) -> Result<PublishReply<T>> {
        match &results[..] {
            [Err(first), ..] if results.iter().all(Result::is_err) => Err(first.clone()),
            [_] if !self.is_batch => results.remove(0).map(PublishReply::One),
            _ => Ok(PublishReply::batch(results)),
        }
    }
}

pub async fn publish(
    call: &Call<'_>,
    PublishBody(new_message): PublishBody<false>,
) -> Result<PublishReply<Published>> {
    let mut request = PublishRequest::read(call, new_message).await?;
    let producer = call.topic()?.producer();
    let messages = request.take(call, NewMessage::into_message).await?;
    for (index, message) in messages.iter().enumerate() {
        yield_if_slow(&producer, message).await;
        producer
            .check(message)
            .map_err(|error| request.with_index(index, error))?;
    }
    check_fits_budget(call, &messages)?;
    let mut results = Vec::with_capacity(messages.len());
    for admitted in call
        .supervisor
        .admit(&producer, &messages, request.wait)
        .await
    {
        results.push(async { admitted?.await }.await);
    }
    request.outcome(results)
}

/// Converts messages of the call's request with `make`. It fails at the first error, and gives the
/// index of that message.
pub async fn convert<T: Send + 'static>(
    call: &Call<'_>,
    new_messages: Vec<NewMessage>,
    make: fn(NewMessage, &Bytes) -> Result<T>,
) -> Result<Vec<T>, (usize, Error)> {
    let convert_all = move |request: &Bytes| {
        let made = new_messages.into_iter().map(|it| make(it, request));
        made.enumerate()
            .map(|(index, made)| made.map_err(|error| (index, error)))
            .collect()
    };
    offload::read(&call.body, convert_all).await
}

/// The memory that the messages take in addition to the request that they came in.
pub fn charge_for(new_messages: &[NewMessage]) -> usize {
    new_messages
        .iter()
        .filter_map(|new_message| new_message.headers.as_ref())
        .map(|headers| headers.json.get().len() + headers.parsed_bytes)
        .sum()
}

/// Fails if the request and its largest message cannot be in memory together. The request stays
/// charged while its messages are stored, so waiting would never help.
pub fn check_fits_budget<'a>(
    call: &Call<'_>,
    messages: impl IntoIterator<Item = &'a Message>,
) -> Result<()> {
    let body_bytes = |message: &Message| {
        if let Body::Bytes(bytes) = &message.body {
            bytes.len()
        } else {
            0
        }
    };
    let largest = messages.into_iter().map(body_bytes).max().unwrap_or(0);
    let budget = &call.broker.shared().budget;
    let needed = call.body.len() + largest;
    if needed <= budget.total() - budget.cache_bytes() {
        return Ok(());
    }
    let cause = format!("the request and a copy of its largest message need {needed} bytes");
    let limit = format!(
        "which is too much for the {} MiB memory budget",
        budget.total() >> 20
    );
    Err(Error::new(
        ErrorKind::TooLarge,
        format!("{cause}, {limit}; send a smaller request, or raise the budget"),
    ))
}

impl<T> PublishReply<T> {
    pub fn batch(results: Vec<Result<T>>) -> Self {
        let outcome = |result: Result<T>| {
            result.map_or_else(
                |it| BatchResult::Failed(Failure::from(&it)),
                BatchResult::Stored,
            )
        };
        Self::Batch {
            results: results.into_iter().map(outcome).collect(),
        }
    }
}

impl NewMessage {
    /// `request` is the request body that this message was read from.
    pub fn into_message(self, request: &Bytes) -> Result<Message> {
        if self.messages.is_some() || self.wait_ms.is_some() {
            return Err(Error::invalid(
                "messages and waitMs belong to the batch; move them out of the message",
            ));
        }
        if self.routing_key.is_some() {
            return Err(Error::invalid(
                "routingKey is for an exchange; leave it out, or publish under /v1/exchanges",
            ));
        }
        let mut message = match (self.body, self.body_base64, self.body_ref) {
            (Some(json), None, None) => Message::new(body_of(json.within(request), request)?),
            (None, Some(text), None) => Message::new(decode_base64("bodyBase64", &text)?),
            (None, None, Some(reference)) => Message::from_body_ref(reference),
            _ => {
                return Err(Error::invalid(
                    "a message needs exactly one of body, bodyBase64 and bodyRef",
                ));
            }
        };
        message = match (self.ordering_key, self.ordering_key_base64) {
            (Some(_), Some(_)) => {
                return Err(Error::invalid(
                    "give orderingKey or orderingKeyBase64, and not both",
                ));
            }
            (None, Some(text)) => message.ordering_key(decode_base64("orderingKeyBase64", &text)?),
            (key, None) => with(message, key, Message::ordering_key),
        };
        message = match (self.producer_id, self.sequence) {
            (Some(producer), Some(number)) => message.sequence(producer, number),
            (None, None) => message,
            _ => {
                return Err(Error::invalid(
                    "producerId and sequence go together; give both or neither",
                ));
            }
        };
        if self.delay_ms.is_some() && self.deliver_at_ms.is_some() {
            return Err(Error::invalid("give delayMs or deliverAtMs, and not both"));
        }
        for (name, value) in self
            .headers
            .map(|headers| header_json::parse(&headers.json))
            .transpose()?
            .unwrap_or_default()
        {
            message = message.header(name, value);
        }
        let time = |unix_ms| WallTime::from_ms(unix_ms).into();
        message = with(message, self.dedupe_key, Message::dedupe_key);
        message = with(message, self.tenant, Message::tenant);
        message = with(message, self.priority, Message::priority);
        message = with(
            message,
            self.delay_ms.map(Duration::from_millis),
            Message::delay,
        );
        message = with(message, self.deliver_at_ms.map(time), Message::deliver_at);
        message = with(
            message,
            self.ttl_ms.map(Duration::from_millis),
            Message::ttl,
        );
        message = with(message, self.timestamp_ms.map(time), Message::timestamp);
        message = with(message, self.schema_version, Message::schema_version);
        Ok(with(message, self.partition, Message::partition))
    }
}

/// A string's content, or any other value's text. It is copied only if it has escapes.
fn body_of(json: &[u8], request: &Bytes) -> Result<Bytes> {
    match json {
        [b'"', content @ .., b'"'] if !content.contains(&b'\\') => Ok(request.slice_ref(content)),
        [b'"', ..] => serde_json::from_slice::<String>(json)
            .map(Bytes::from)
            .map_err(|error| {
                Error::invalid(format!(
                    "body is not valid text ({error}); send bytes as bodyBase64"
                ))
            }),
        text => Ok(request.slice_ref(text)),
    }
}

pub fn decode_base64(field: &str, text: &str) -> Result<Vec<u8>> {
    BASE64_STANDARD
        .decode(text)
        .map_err(|error| Error::invalid(format!("{field} is not base64: {error}")))
}

/// Distinguishes `null` from a missing field.
fn keep_null<'de, D: Deserializer<'de>>(source: D) -> Result<Option<JsonSpan>, D::Error> {
    let json = <&RawValue>::deserialize(source)?.get();
    let start = json.as_ptr().addr();
    Ok(Some(JsonSpan(start..start + json.len())))
}
