//! Publishing one message, and getting some.

use std::time::Duration;

use base64::prelude::*;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};

use super::exchanges;
use super::reply::{ApiError, ApiResult, Reply};
use super::request::ApiRequest;
use crate::broker::{Delivery, Queue};
use crate::model::header::HeaderValue;
use crate::model::limits::{self, MAX_BATCH_MESSAGES, MAX_BODY_BYTES, MAX_NAME_BYTES};
use crate::model::message::Via;
use crate::model::receipt::{LeaseOptions, Nack, Receipt, Verdict};
use crate::server::amqp::content::{self, Outgoing};
use crate::server::amqp::fault::{Fault, unless_missing};
use crate::server::amqp::publish::routing::{Address, Target};
use crate::server::amqp::topology::json::{table, table_json};
use crate::server::amqp::topology::queues::as_queue;
use crate::server::amqp::wire::fields::{Fields, Put, Table};
use crate::server::amqp::wire::properties::{Properties, Property};
use crate::server::memory::Pool;
use crate::shard::{SyncTiming, yield_if_due};

/// How long a publish waits for room in a queue that blocks.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(5);
const NAMES: [(&str, Property); 14] = [
    ("content_type", Property::ContentType),
    ("content_encoding", Property::ContentEncoding),
    ("headers", Property::Headers),
    ("delivery_mode", Property::DeliveryMode),
    ("priority", Property::Priority),
    ("correlation_id", Property::CorrelationId),
    ("reply_to", Property::ReplyTo),
    ("expiration", Property::Expiration),
    ("message_id", Property::MessageId),
    ("timestamp", Property::Timestamp),
    ("type", Property::Type),
    ("user_id", Property::UserId),
    ("app_id", Property::AppId),
    ("cluster_id", Property::ClusterId),
];

#[derive(Deserialize)]
struct NewMessage {
    routing_key: String,
    payload: String,
    #[serde(default)]
    payload_encoding: PayloadEncoding,
    #[serde(default, deserialize_with = "table")]
    properties: Table,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum PayloadEncoding {
    /// For a get, it is base64 all the same if the payload is not UTF-8.
    #[default]
    #[serde(alias = "auto")]
    String,
    Base64,
}

#[derive(Deserialize)]
struct GetRequest {
    #[serde(deserialize_with = "number")]
    count: Option<usize>,
    ackmode: AckMode,
    #[serde(default)]
    encoding: PayloadEncoding,
    #[serde(default, deserialize_with = "number")]
    truncate: Option<usize>,
}

#[derive(Clone, Copy, Deserialize)]
enum AckMode {
    #[serde(rename = "ack_requeue_true", alias = "reject_requeue_true")]
    Requeue,
    #[serde(rename = "ack_requeue_false")]
    Ack,
    #[serde(rename = "reject_requeue_false")]
    Reject,
}

/// rabbitmqadmin writes it in quotes.
fn number<'de, D: Deserializer<'de>>(source: D) -> Result<Option<usize>, D::Error> {
    let text = Box::<serde_json::value::RawValue>::deserialize(source)?;
    let number = serde_json::from_str(text.get().trim_matches('"'));
    number.map_err(|_| serde::de::Error::custom("it must be a whole number"))
}

/// The bytes of a property, as a content header has them.
fn encode_property(name: &str, property: Property, value: &HeaderValue) -> ApiResult<Vec<u8>> {
    let number = || match value {
        HeaderValue::Int(number) => u64::try_from(*number).ok(),
        _ => value.as_str()?.parse().ok(),
    };
    let encoded = match (property, value) {
        (Property::Headers, HeaderValue::Table(headers)) => {
            let mut entries = Vec::new();
            for header in headers {
                limits::check_size("a header's name", header.0.len(), MAX_NAME_BYTES)?;
                entries.put_entry(header, &mut &[][..]);
            }
            Some(entries)
        }
        (Property::Headers, HeaderValue::List(none)) if none.is_empty() => Some(Vec::new()),
        (Property::Headers, _) => None,
        (Property::DeliveryMode | Property::Priority, _) => number()
            .and_then(|it| u8::try_from(it).ok())
            .map(|it| vec![it]),
        (Property::Timestamp, _) => number().map(|it| it.to_be_bytes().into()),
        (_, HeaderValue::Int(number)) => Some(number.to_string().into()),
        _ => value
            .as_bytes()
            .filter(|it| it.len() <= MAX_NAME_BYTES)
            .map(Vec::from),
    };
    encoded
        .ok_or_else(|| ApiError::bad_request(format!("the property {name} has an invalid value")))
}

fn properties_json(list: &[u8]) -> Map<String, Value> {
    let properties = Properties::parse(list).unwrap_or_default();
    let shown = NAMES.into_iter().filter_map(|(name, property)| {
        let bytes = properties[property]?;
        let value = match property {
            Property::Headers => table_json(&Fields::new(bytes).entries(&mut Vec::new()).ok()?),
            Property::DeliveryMode | Property::Priority => json!(bytes[0]),
            Property::Timestamp => json!(Fields::new(bytes).u64().ok()?),
            _ => json!(String::from_utf8_lossy(bytes)),
        };
        Some((name.to_owned(), value))
    });
    shown.collect()
}

pub async fn publish(request: &ApiRequest<'_>, vhost: &str, exchange: &str) -> ApiResult<Reply> {
    let vhost = request.vhost(vhost)?;
    let access = vhost.broker.access();
    let mut charge = request.supervisor.account.charge(Pool::Work);
    charge
        .grow(request.context(), 2 * request.body.len())
        .await?;
    let new: NewMessage = request.json().await?;
    let body = match new.payload_encoding {
        PayloadEncoding::String => new.payload.into_bytes(),
        PayloadEncoding::Base64 => (BASE64_STANDARD.decode(new.payload)).map_err(|error| {
            ApiError::bad_request(format!("the payload is not base64: {error}"))
        })?,
    };
    let mut encoded = Vec::new();
    for (name, value) in new
        .properties
        .iter()
        .filter(|(_, it)| *it != HeaderValue::Null)
    {
        if let Some((_, property)) = NAMES.iter().find(|(known, _)| known == name) {
            encoded.push((*property, encode_property(name, *property, value)?));
        }
    }
    let mut properties = Properties::default();
    for (property, bytes) in &encoded {
        properties[*property] = Some(bytes);
    }
    if let Some((claimed, user)) = properties[Property::UserId].zip(access.user())
        && claimed != user.as_bytes()
    {
        return Err(ApiError::bad_request(format!(
            "user_id must be '{user}', the authenticated user"
        )));
    }
    let mut list = Vec::new();
    properties.put(&mut list);
    let (mut message, copies) = content::to_message(&properties, &list, body.into())?;
    limits::check_size("the routing key", new.routing_key.len(), MAX_NAME_BYTES)?;
    let address = Address::new(exchanges::from_path(exchange), &new.routing_key, false);
    let targets = address.search(&vhost, &copies, message.headers()).await?;
    message.options.get_or_insert_default().via = Some(Via {
        exchange: address.exchange,
        routing_key: address.routing_key,
    });
    for target in targets.iter() {
        target.check_schema(&vhost, &message)?;
        yield_if_due().await;
    }
    let mut confirms = Vec::new();
    for target in targets.iter() {
        match target {
            Target::Queue(producer) => {
                let messages = std::slice::from_ref(&message);
                let admitted = request
                    .supervisor
                    .admit(producer, messages, ADMISSION_TIMEOUT);
                confirms.push((producer.topic().name(), admitted.await.remove(0)));
            }
            Target::Reply(sender) => _ = sender.send(request.context(), &message).await?,
            Target::Holding => unreachable!("only a channel holds a delayed message"),
        }
        yield_if_due().await;
    }
    for (queue, confirm) in confirms {
        let stored = async { confirm?.await }.await;
        unless_missing(stored.map_err(|error| Fault::from(access.hide_name(queue, error))))?;
    }
    Ok(Reply::Json(json!({"routed": !targets.is_empty()})))
}

/// It stops early once it has as many bytes as the largest body. A requeue uses no attempt.
pub async fn get(request: &ApiRequest<'_>, vhost: &str, name: &str) -> ApiResult<Reply> {
    let input: GetRequest = request.json().await?;
    let queue = as_queue(&request.vhost(vhost)?.open_queue(name)?, "get")?;
    let consumer = queue.consumer()?;
    let verdict = match input.ackmode {
        AckMode::Requeue if queue.is_at_most_once() => {
            return Err(ApiError::bad_request(
                "this queue delivers at most once, so messages cannot be requeued",
            ));
        }
        AckMode::Requeue => Verdict::Release,
        AckMode::Ack => Verdict::Ack,
        AckMode::Reject => Verdict::Nack(
            Nack::permanent()
                .reason("it was rejected through the management API")
                .into(),
        ),
    };
    let count = input.count.unwrap_or(1).min(MAX_BATCH_MESSAGES);
    let mut deliveries = Vec::new();
    if count > 0 {
        let options = LeaseOptions {
            enough_bytes: MAX_BODY_BYTES,
            ..LeaseOptions::new(count).per_key(count)
        };
        deliveries = (request.supervisor)
            .lease_once(&consumer, options, Duration::ZERO)
            .await?;
    }
    let left = queue.count_visible().await?;
    let mut charge = request.supervisor.account.charge(Pool::Replies);
    let mut json = b"[".to_vec();
    for (delivery, later) in deliveries.iter().zip((0..deliveries.len() as u64).rev()) {
        let item = input.describe(&queue, delivery, left + later);
        serde_json::to_writer(&mut json, &item).expect("it is plain data");
        json.extend((later > 0).then_some(b','));
        charge.set(json.len());
        yield_if_due().await;
    }
    json.push(b']');
    let unsettled = deliveries.into_iter().filter(|it| !it.is_settled());
    let receipts: Vec<Receipt> = unsettled.map(Delivery::into_receipt).collect();
    consumer
        .settle_all(&receipts, &verdict, SyncTiming::AtOnce)?
        .await?;
    if matches!(input.ackmode, AckMode::Reject) {
        queue.await_arrivals().await?;
    }
    Ok(Reply::Encoded(json))
}

impl GetRequest {
    fn describe(&self, queue: &Queue, delivery: &Delivery, messages_left: u64) -> Value {
        let message = Outgoing {
            is_durable: queue.topic().shared_config().is_durable(),
            ..Outgoing::of(&delivery.bytes)
        };
        let body = delivery.body();
        let shown = &body[..body.len().min(self.truncate.unwrap_or(usize::MAX))];
        let (payload, encoding) = match str::from_utf8(shown) {
            Ok(text) if self.encoding == PayloadEncoding::String => (text.to_owned(), "string"),
            _ => (BASE64_STANDARD.encode(shown), "base64"),
        };
        json!({
            "payload_bytes": body.len(),
            "redelivered": delivery.is_redelivery(),
            "exchange": delivery.exchange().unwrap_or_default(),
            "routing_key": delivery.routing_key().unwrap_or(queue.name()),
            "message_count": messages_left,
            "properties": properties_json(&message.property_list()),
            "payload": payload,
            "payload_encoding": encoding,
        })
    }
}
