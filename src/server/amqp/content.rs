//! How a message of AMQP becomes one of the engine, and comes back.
//!
//! Its headers become the engine's, after one header for each text property, so that other
//! protocols see them all. The *envelope* has what is left: the list of properties, with each text
//! emptied, and the shape in place of the headers. A message with no envelope came by another
//! protocol.

use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;

use super::fault::{Outcome, refused};
use super::wire::fields::{Fields, Put, Table, find};
use super::wire::frame::Framer;
use super::wire::properties::{Properties, Property};
use crate::model::config::amqp::ttl;
use crate::model::death::{Death, DeathCause, Deaths};
use crate::model::error::Result;
use crate::model::gather::Gather;
use crate::model::header::{BODY_REF, Header, HeaderValue, merge_repeats};
use crate::model::message::Message;
use crate::model::packed::{Attributes, Packed, Packing};
use crate::model::time::WallTime;
use crate::shard::pack_in_steps;

const TEXTS: [(Property, &str); 8] = [
    (Property::ContentType, "amqp.content-type"),
    (Property::ContentEncoding, "amqp.content-encoding"),
    (Property::CorrelationId, "amqp.correlation-id"),
    (Property::ReplyTo, "amqp.reply-to"),
    (Property::MessageId, "amqp.message-id"),
    (Property::Type, "amqp.type"),
    (Property::UserId, "amqp.user-id"),
    (Property::AppId, "amqp.app-id"),
];
const DELAY: &str = "x-delay";
const ORDERING_KEY: &str = "x-ordering-key";
const DEDUPE_KEY: &str = "x-dedupe-key";
/// Programs already send `x-tenant` for their own purposes, and must keep their order.
const TENANT: &str = "x-tolva-tenant";
/// RabbitMQ's limit: ten years.
pub const MAX_TTL_MS: u64 = 315_360_000_000;

/// `list` is what `properties` were read from, unless they have been changed. Also returns the keys
/// of `CC` and `BCC`.
pub fn to_message(
    properties: &Properties<'_>,
    list: &[u8],
    body: Bytes,
) -> Outcome<(Message, Vec<String>)> {
    convert(properties, list, body, false)
}

/// The same for a publish whose `x-delay` is over. That header is negated, so publishing it again
/// adds no delay.
pub fn to_due_message(
    properties: &Properties<'_>,
    list: &[u8],
    body: Bytes,
) -> Outcome<(Message, Vec<String>)> {
    convert(properties, list, body, true)
}

#[inline]
fn convert(
    properties: &Properties<'_>,
    list: &[u8],
    body: Bytes,
    is_due: bool,
) -> Outcome<(Message, Vec<String>)> {
    let mut message = Message::new(body);
    if let Some(text) = properties[Property::Expiration] {
        let ms = str::from_utf8(text)
            .ok()
            .and_then(|text| text.parse().ok())
            .filter(|ms| *ms <= MAX_TTL_MS);
        let Some(ms) = ms else {
            return refused(format!(
                "invalid expiration '{}': it must be a whole number of milliseconds",
                text.escape_ascii()
            ));
        };
        message = message.ttl(ttl(ms));
    }
    let secs = properties[Property::Timestamp].and_then(|bytes| Fields::new(bytes).u64().ok());
    if let Some(time) = secs.and_then(|secs| UNIX_EPOCH.checked_add(Duration::from_secs(secs))) {
        message = message.timestamp(time);
    }
    let options = message.options.get_or_insert_default();
    options.priority = properties[Property::Priority].map_or(0, |priority| priority[0]);
    let texts = TEXTS.iter().filter_map(|(property, name)| {
        properties[*property].map(|it| (name.to_string(), HeaderValue::text_or_bytes(it)))
    });
    options.headers.extend(texts);
    if options.headers.is_empty() && properties[Property::Headers].is_none() {
        options.envelope.extend_from_slice(list);
        return Ok((message, Vec::new()));
    }

    let mut shape = Vec::new();
    let mut envelope = *properties;
    let mut packed = Vec::new();
    let mut table =
        Fields::new(properties[Property::Headers].unwrap_or_default()).entries(&mut shape)?;
    let copies = [copy_keys(&table, "CC")?, copy_keys(&table, "BCC")?].concat();
    if let Some(value) = find(&table, DELAY).filter(|_| is_due) {
        let negated_ms = -(delay(value)?.as_millis() as i64);
        remove_shaped(&mut table, &mut shape, |name| name == DELAY);
        table.push((DELAY.to_owned(), negated_ms.into()));
        shape.push(if i32::try_from(negated_ms).is_ok() {
            b'I'
        } else {
            b'l'
        });
    }
    let mut message = with_extras(message, &table)?;
    // A consumer that retries by publishing what it was given must not have that taken for a
    // repeat.
    remove_shaped(&mut table, &mut shape, |name| {
        name == "BCC" || name == DEDUPE_KEY
    });
    TEXTS
        .iter()
        .for_each(|(property, _)| envelope[*property] = properties[*property].map(|_| &[][..]));
    envelope[Property::Headers] = properties[Property::Headers].map(|_| &shape[..]);
    envelope.put(&mut packed);
    let options = message.options.get_or_insert_default();
    options.envelope = packed.into();
    options.headers.append(&mut table);
    Ok((message, copies))
}

fn copy_keys(table: &Table, name: &str) -> Outcome<Vec<String>> {
    match find(table, name) {
        None => Ok(Vec::new()),
        Some(HeaderValue::List(keys)) => Ok(keys
            .iter()
            .filter_map(HeaderValue::as_str)
            .map(str::to_owned)
            .collect()),
        Some(_) => refused(format!(
            "invalid message: the header {name} must be an array of routing keys"
        )),
    }
}

/// Acts on the headers that ask for what RabbitMQ does not have.
fn with_extras(mut message: Message, table: &Table) -> Outcome<Message> {
    for (name, value) in table {
        let text = || match value {
            HeaderValue::Int(number) => Ok(number.to_string().into_bytes()),
            value => value.as_bytes().map_or_else(
                || refused(format!("{name} must be a string")),
                |it| Ok(it.to_vec()),
            ),
        };
        message = match &**name {
            ORDERING_KEY => message.ordering_key(text()?),
            DEDUPE_KEY => message.dedupe_key(text()?),
            TENANT => message.tenant(String::from_utf8_lossy(&text()?)),
            DELAY => message.delay(delay(value)?),
            _ => message,
        };
    }
    Ok(message)
}

/// A delay of 0 or less is no delay.
fn delay(value: &HeaderValue) -> Outcome<Duration> {
    let ms = match value {
        HeaderValue::Null => Some(0.0),
        HeaderValue::Int(ms) => Some(*ms as f64),
        HeaderValue::Float(ms) => Some(*ms),
        value => value.as_str().and_then(|text| text.parse().ok()),
    };
    ms.map_or_else(
        || refused("x-delay must be a number of milliseconds"),
        |ms| Ok(Duration::from_millis(ms as u64)),
    )
}

/// Takes headers out of a table, and their tags out of its shape.
fn remove_shaped(table: &mut Table, shape: &mut Vec<u8>, is_unwanted: impl Fn(&str) -> bool) {
    fn tags(value: &HeaderValue) -> usize {
        match value {
            HeaderValue::List(values) => 1 + values.iter().map(tags).sum::<usize>(),
            HeaderValue::Table(table) => {
                1 + table.iter().map(|(_, value)| tags(value)).sum::<usize>()
            }
            _ => 1,
        }
    }
    let mut start = 0;
    table.retain(|(name, value)| {
        let end = (start + tags(value)).min(shape.len());
        let is_kept = !is_unwanted(name);
        if is_kept {
            start = end
        } else {
            drop(shape.drain(start..end))
        }
        is_kept
    });
}

/// For a message that goes out again without being stored.
pub async fn pack(message: &Message) -> Result<Bytes> {
    let mut packed = Vec::new();
    pack_in_steps(&Packing::of(message, WallTime::default)?, &mut packed).await;
    Ok(packed.into())
}

pub fn packed_bytes(message: &Message) -> Result<usize> {
    Ok(Packing::of(message, WallTime::default)?.packed_bytes())
}

/// A stored message, as one delivery of it shows it.
pub struct Outgoing<'a> {
    pub bytes: &'a Bytes,
    pub message: Packed<'a>,
    pub attributes: Attributes<'a>,
    pub is_durable: bool,
    /// A header that the queue adds.
    pub count: Option<(&'static str, u64)>,
}

/// Whether an envelope has the `user-id` property. It is `None` if the envelope is malformed.
pub fn envelope_names_user(envelope: &[u8], has_headers: bool) -> Option<bool> {
    let properties = Properties::parse(envelope).ok()?;
    let has_shape = properties[Property::Headers].is_some_and(|it| !it.is_empty());
    (has_headers || !has_shape).then_some(properties[Property::UserId].is_some())
}

impl<'a> Outgoing<'a> {
    /// `bytes` are one packed message.
    #[inline]
    pub fn of(bytes: &'a Bytes) -> Self {
        let message = Packed::trusted(bytes);
        Self {
            bytes,
            message,
            attributes: message.attributes().unwrap_or_default(),
            is_durable: false,
            count: None,
        }
    }

    #[inline]
    pub fn put_content(&self, framer: Framer, out: &mut Gather) {
        framer.content(
            out,
            self.bytes,
            self.message.body().unwrap_or_default(),
            |out| match (&self.attributes, self.count) {
                (
                    Attributes {
                        envelope: Some(list),
                        headers: None,
                        deaths: None,
                        ..
                    },
                    None,
                ) => out.extend_from_slice(list),
                _ => self.rebuild_properties(out),
            },
        );
    }

    /// Its list of properties, as a delivery has it.
    pub fn property_list(&self) -> Vec<u8> {
        let mut list = Vec::new();
        self.rebuild_properties(&mut list);
        list
    }

    fn rebuild_properties(&self, out: &mut Vec<u8>) {
        let Attributes {
            envelope,
            priority,
            timestamp,
            ..
        } = self.attributes;
        let mode = [1 + u8::from(self.is_durable)];
        let priority = priority.map(|priority| [priority]);
        let secs = timestamp.map(|time| (time.0 / 1_000_000).to_be_bytes());
        let mut table = self.attributes.decode_headers();
        let envelope = envelope.and_then(|it| Properties::parse(it).ok());
        let mut properties = envelope.unwrap_or_default();
        if envelope.is_none() {
            properties[Property::DeliveryMode] = Some(&mode);
            properties[Property::Priority] = priority.as_ref().map(|it| &it[..]);
            properties[Property::Timestamp] = secs.as_ref().map(|it| &it[..]);
        }
        let texts = TEXTS.map(|(property, name)| {
            let is_it = |(found, value): &Header| {
                found == name && value.as_bytes().is_some_and(|it| it.len() <= 255)
            };
            // Consumers trust the user's name, which only AMQP has checked.
            let is_wanted = if envelope.is_none() {
                property != Property::UserId
            } else {
                properties[property].is_some()
            };
            let at = is_wanted.then(|| table.iter().position(is_it));
            (property, at.flatten().map(|at| table.remove(at).1))
        });
        texts.iter().for_each(|(property, text)| {
            properties[*property] = text.as_ref().and_then(HeaderValue::as_bytes)
        });

        let mut shape = properties[Property::Headers].unwrap_or_default().to_vec();
        if envelope.is_none() {
            table = self.foreign_headers(table);
        }
        let count = self
            .count
            .map(|(name, count)| ((name.to_owned(), count.cast_signed().into()), vec![b'l']));
        let mut added = Vec::from_iter(count);
        let mut entries = Vec::new();
        if self.attributes.deaths.is_some() {
            let expiration = properties[Property::Expiration].take();
            let copies = copy_keys(&table, "CC");
            describe_deaths(
                self.attributes.decode_deaths(),
                expiration,
                copies.unwrap_or_default(),
                &mut added,
            );
        }
        remove_shaped(&mut table, &mut shape, |name| {
            added.iter().any(|((it, _), _)| it == name)
        });
        let mut shape = &shape[..];
        table
            .iter()
            .for_each(|header| entries.put_entry(header, &mut shape));
        added
            .iter()
            .for_each(|(header, shape)| entries.put_entry(header, &mut &shape[..]));
        if !entries.is_empty() || properties[Property::Headers].is_some() {
            properties[Property::Headers] = Some(&entries);
        }
        properties.put(out);
    }

    /// Most clients keep one value of a repeated name, so its values become one array.
    fn foreign_headers(&self, headers: Table) -> Table {
        let mut table = merge_repeats(headers);
        let key = self
            .message
            .key()
            .filter(|_| find(&table, ORDERING_KEY).is_none());
        table.extend(key.map(|key| (ORDERING_KEY.to_owned(), HeaderValue::text_or_bytes(key))));
        table.extend(
            self.message
                .body_ref()
                .map(|reference| (BODY_REF.to_owned(), reference.into())),
        );
        table
    }
}

/// A header, and its shape.
type Shaped = (Header, Vec<u8>);

/// The `expiration` and the keys of the `copies` are those of the publish, so they belong to the
/// first death.
fn describe_deaths(
    Deaths(deaths): Deaths,
    expiration: Option<&[u8]>,
    copies: Vec<String>,
    added: &mut Vec<Shaped>,
) {
    let reason = |death: &Death| match death.cause {
        DeathCause::Rejected => "rejected",
        DeathCause::OutOfAttempts => "delivery_limit",
        DeathCause::Expired => "expired",
        DeathCause::Overflow => "maxlen",
    };
    let (Some(last), Some(first)) = (
        deaths.first(),
        deaths.iter().rev().min_by_key(|death| death.at),
    ) else {
        return;
    };
    let mut list = Vec::new();
    let mut shape = vec![b'A'];
    for death in &deaths {
        let is_first = std::ptr::eq(death, first);
        let keys = Vec::from_iter(
            [&death.routing_key]
                .into_iter()
                .chain(copies.iter().filter(|_| is_first)),
        );
        let mut fields = vec![
            ("count", death.count.cast_signed().into()),
            ("time", (death.at.0 / 1_000_000).cast_signed().into()),
            ("reason", reason(death).into()),
            ("queue", death.queue.as_str().into()),
            ("exchange", death.exchange.as_str().into()),
            (
                "routing-keys",
                HeaderValue::List(keys.iter().map(|key| key.as_str().into()).collect()),
            ),
        ];
        shape.extend(b"FlTSSSA".iter().chain(keys.iter().map(|_| &b'S')));
        if let Some(expiration) = expiration.filter(|_| is_first) {
            fields.push((
                "original-expiration",
                HeaderValue::text_or_bytes(expiration),
            ));
            shape.push(b'S');
        }
        list.push(HeaderValue::Table(
            fields
                .into_iter()
                .map(|(name, value)| (name.to_owned(), value))
                .collect(),
        ));
    }
    added.push((("x-death".to_owned(), HeaderValue::List(list)), shape));
    for (which, death, exchange) in [
        ("first", first, &first.exchange),
        ("last", last, &last.latest_exchange),
    ] {
        for (what, text) in [
            ("reason", reason(death)),
            ("queue", &death.queue),
            ("exchange", exchange),
        ] {
            added.push(((format!("x-{which}-death-{what}"), text.into()), Vec::new()));
        }
    }
}
