//! A stored message as JSON, the same whether it is leased, peeked at or read.

use std::borrow::Cow;
use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::broker::Delivery;
use crate::model::header::Header;
use crate::model::ids::MessageId;
use crate::model::json_schema::Base64;
use crate::model::receipt::Receipt;
use crate::model::status::{MessageState, MessageStatus};
use crate::model::stored::{DeadLetter, StoredMessage};
use crate::model::time::WallTime;
use crate::server::header_json;

/// Shares the stored message's bytes, and decodes them only during serialization.
#[derive(JsonSchema)]
#[schemars(
    with = "MessageFields<'static>",
    rename = "Message",
    description = "A stored message."
)]
pub struct MessageOut {
    message: StoredMessage,
    receipt: Option<Receipt>,
    attempt: Option<u32>,
    status: Option<Box<MessageStatus>>,
}

impl MessageOut {
    pub(super) fn with_status(message: StoredMessage, status: Option<MessageStatus>) -> Self {
        Self {
            status: status.map(Box::new),
            ..message.into()
        }
    }

    pub(in crate::server::admin) fn stored_bytes(&self) -> usize {
        self.message.bytes.len()
    }
}

impl From<StoredMessage> for MessageOut {
    fn from(message: StoredMessage) -> Self {
        Self {
            message,
            receipt: None,
            attempt: None,
            status: None,
        }
    }
}

/// Leaves the lease running. The client settles it by receipt.
impl From<Delivery> for MessageOut {
    fn from(delivery: Delivery) -> Self {
        let message = delivery.message().clone();
        let attempt = Some(delivery.attempt());
        Self {
            message,
            attempt,
            receipt: Some(delivery.into_receipt()),
            status: None,
        }
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct MessageFields<'a> {
    id: MessageId,
    /// Present only in the reply to a lease.
    #[serde(skip_serializing_if = "Option::is_none")]
    receipt: Option<Receipt>,
    /// Present only in the reply to a lease. The first attempt is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    attempt: Option<u32>,
    #[serde(flatten)]
    status: Option<StatusOut<'a>>,
    #[serde(flatten)]
    body: BodyOut<'a>,
    #[serde(serialize_with = "header_json::serialize")]
    #[schemars(with = "header_json::Object", title = "Headers")]
    headers: Vec<Header>,
    #[serde(flatten)]
    key: Option<KeyOut<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dedupe_key: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exchange: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    routing_key: Option<&'a str>,
    priority: u8,
    partition: u32,
    offset: u64,
    published_at_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    timestamp_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    schema_version: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dead_letter: Option<DeadLetterOut>,
}

/// Where a message stands in a group. A peek shows it.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct StatusOut<'a> {
    state: MessageState,
    /// The number of delivery attempts so far, including one that is in progress.
    attempts: u32,
    /// The id of the connection that has leased the message.
    connection: Option<String>,
    /// When a delayed message becomes due.
    due_at_ms: Option<u64>,
    /// When the lease expires. It is `null` for an AMQP delivery, which has no deadline.
    lease_ends_at_ms: Option<u64>,
    last_failure: Option<FailureOut<'a>>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "LastFailure")]
struct FailureOut<'a> {
    reason: &'a str,
    at_ms: u64,
}

impl<'a> From<&'a MessageStatus> for StatusOut<'a> {
    fn from(status: &'a MessageStatus) -> Self {
        Self {
            state: status.state,
            attempts: status.attempts,
            connection: status.holder.map(|id| id.to_string()),
            due_at_ms: status.due_at.map(WallTime::as_ms),
            lease_ends_at_ms: status.lease_ends_at.map(WallTime::as_ms),
            last_failure: status.last_failure.as_ref().map(|(reason, at)| FailureOut {
                reason,
                at_ms: at.as_ms(),
            }),
        }
    }
}

#[derive(Serialize, JsonSchema)]
enum BodyOut<'a> {
    #[serde(rename = "body")]
    Text(Option<&'a str>),
    #[serde(rename = "bodyBase64")]
    Binary(#[schemars(with = "Base64")] String),
    #[serde(rename = "bodyRef")]
    Reference(&'a str),
}

#[derive(Serialize, JsonSchema)]
enum KeyOut<'a> {
    #[serde(rename = "orderingKey")]
    Text(&'a str),
    #[serde(rename = "orderingKeyBase64")]
    Binary(#[schemars(with = "Base64")] String),
}

/// The queue or topic in which a dead letter failed, and the reason.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "DeadLetter")]
pub struct DeadLetterOut {
    pub source: String,
    pub group: String,
    pub reason: String,
    pub attempts: u32,
    #[schemars(skip_serializing_if = "Option::is_none")]
    pub first_attempt_at_ms: Option<u64>,
    pub dead_lettered_at_ms: u64,
}

impl Serialize for MessageOut {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Self {
            message,
            receipt,
            attempt,
            status,
        } = self;
        let body = match message.packed().body() {
            Some(bytes) => as_text(bytes)
                .map(Some)
                .map_or_else(BodyOut::Binary, BodyOut::Text),
            None => message
                .body_ref()
                .map_or(BodyOut::Text(None), BodyOut::Reference),
        };
        let fields = MessageFields {
            id: message.id(),
            receipt: *receipt,
            attempt: *attempt,
            status: status.as_deref().map(StatusOut::from),
            body,
            headers: message.headers(),
            key: message
                .ordering_key()
                .map(|key| as_text(key).map_or_else(KeyOut::Binary, KeyOut::Text)),
            dedupe_key: message.dedupe_key().map(String::from_utf8_lossy),
            tenant: message.tenant(),
            exchange: message.exchange(),
            routing_key: message.routing_key(),
            priority: message.priority(),
            partition: message.partition(),
            offset: message.offset(),
            published_at_ms: unix_ms(message.published_at()),
            timestamp_ms: message.timestamp().map(unix_ms),
            schema_version: message.schema_version(),
            dead_letter: message.dead_letter().map(DeadLetterOut::from),
        };
        fields.serialize(out)
    }
}

impl From<DeadLetter> for DeadLetterOut {
    fn from(
        DeadLetter {
            source,
            group,
            reason,
            attempts,
            first_attempt_at,
            dead_lettered_at,
            ..
        }: DeadLetter,
    ) -> Self {
        let first_attempt_at_ms = first_attempt_at.map(unix_ms);
        let dead_lettered_at_ms = unix_ms(dead_lettered_at);
        Self {
            source,
            group,
            reason,
            attempts,
            first_attempt_at_ms,
            dead_lettered_at_ms,
        }
    }
}

/// The bytes as text if they are UTF-8, and otherwise in base64.
pub fn as_text(bytes: &[u8]) -> Result<&str, String> {
    str::from_utf8(bytes).map_err(|_| BASE64_STANDARD.encode(bytes))
}

pub fn unix_ms(time: SystemTime) -> u64 {
    WallTime::from(time).as_ms()
}
