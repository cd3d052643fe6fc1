//! A message as the broker holds it and hands it out.

use std::fmt;
use std::time::SystemTime;

use bytes::Bytes;

use super::codec::{Codec, Decoded, Reader};
use super::header::{Header, HeaderValue};
use super::ids::{GroupId, MessageId, Offset, PartitionId};
use super::message::Message;
use super::packed::{Attributes, Packed};
use super::time::{Time, WallTime};

/// The result of a confirmed publish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Published {
    /// The message's id. For a duplicate, this is the id of the first message.
    pub id: MessageId,
    /// The partition that holds the message.
    pub partition: u32,
    /// The message's offset in the partition.
    pub offset: u64,
    /// True if an earlier message had the same dedupe key or sequence, and this one was not stored.
    pub duplicate: bool,
}

impl Published {
    pub(crate) fn new(partition: PartitionId, offset: Offset, duplicate: bool) -> Self {
        Self {
            id: MessageId { partition, offset },
            partition: partition.index,
            offset: offset.0,
            duplicate,
        }
    }
}

/// A stored message. Cloning it shares its bytes.
#[derive(Clone)]
pub struct StoredMessage {
    pub(crate) bytes: Bytes,
    pub(crate) partition: PartitionId,
    pub(crate) offset: Offset,
    /// The broker's time when it was stored here. A client is not told this, and has zero.
    pub(crate) stored_at: Time,
    /// The wall clock at that moment.
    pub(crate) wall_time: WallTime,
}

impl StoredMessage {
    pub(crate) fn packed(&self) -> Packed<'_> {
        Packed::trusted(&self.bytes)
    }

    pub(crate) fn attributes(&self) -> Attributes<'_> {
        self.packed().attributes().unwrap_or_default()
    }

    /// The id and time of the first publish, wherever the message has been moved since.
    pub(crate) fn origin(&self) -> (MessageId, WallTime) {
        let here = MessageId {
            partition: self.partition,
            offset: self.offset,
        };
        self.attributes().origin.unwrap_or((here, self.wall_time))
    }

    /// The delay and the time to live that a copy stored `now` needs, to come due and expire when this
    /// does.
    #[cfg(feature = "engine")]
    pub(crate) fn remaining_delay_and_ttl(&self, now: WallTime) -> (Option<u64>, Option<u64>) {
        let attributes = self.attributes();
        let due_ms = (self.wall_time.as_ms()).saturating_add(attributes.delay_ms.unwrap_or(0));
        let delay_ms = due_ms
            .saturating_sub(now.as_ms())
            .min(attributes.delay_ms.unwrap_or(0));
        let overdue_ms = now.as_ms().saturating_sub(due_ms);
        let ttl_ms = attributes
            .ttl_ms
            .map(|it| it.saturating_sub(overdue_ms).max(1));
        (Some(delay_ms).filter(|it| *it > 0), ttl_ms)
    }

    /// The id that the publish returned.
    pub fn id(&self) -> MessageId {
        self.origin().0
    }

    /// The partition that holds the message now.
    pub fn partition(&self) -> u32 {
        self.partition.index
    }

    /// The message's offset in the partition.
    pub fn offset(&self) -> u64 {
        self.offset.0
    }

    /// When the broker first stored the message.
    pub fn published_at(&self) -> SystemTime {
        self.origin().1.into()
    }

    /// The body. It is empty if the message has a null body or a [`body_ref`](Self::body_ref).
    pub fn body(&self) -> &[u8] {
        self.packed().body().unwrap_or_default()
    }

    /// The body without a copy, or `None` if it is null or a reference.
    pub fn body_bytes(&self) -> Option<Bytes> {
        self.packed().body().map(|body| self.bytes.slice_ref(body))
    }

    /// The reference to a body kept elsewhere.
    pub fn body_ref(&self) -> Option<&str> {
        self.packed().body_ref()
    }

    /// The ordering key.
    pub fn ordering_key(&self) -> Option<&[u8]> {
        self.packed().key()
    }

    /// The dedupe key.
    pub fn dedupe_key(&self) -> Option<&[u8]> {
        self.attributes().dedupe_key
    }

    /// The tenant.
    pub fn tenant(&self) -> Option<&str> {
        self.attributes().tenant
    }

    /// The priority.
    pub fn priority(&self) -> u8 {
        self.attributes().priority.unwrap_or(0)
    }

    /// The time that the producer gave the message.
    pub fn timestamp(&self) -> Option<SystemTime> {
        self.attributes().timestamp.map(Into::into)
    }

    /// The exchange that the message was published to, if any. Exchanges that it passed through
    /// afterwards are not recorded.
    pub fn exchange(&self) -> Option<&str> {
        self.attributes().exchange
    }

    /// The routing key that the message was published with.
    pub fn routing_key(&self) -> Option<&str> {
        self.attributes().routing_key
    }

    /// The version of the topic's schema that the body was validated against. A dead letter keeps
    /// the version from its source topic.
    pub fn schema_version(&self) -> Option<u32> {
        self.attributes().schema_version
    }

    /// All headers, in the order that they were added.
    pub fn headers(&self) -> Vec<Header> {
        self.attributes().decode_headers()
    }

    /// The first header of this name.
    pub fn header(&self, name: &str) -> Option<HeaderValue> {
        self.headers()
            .into_iter()
            .find(|(found, _)| found == name)
            .map(|(_, value)| value)
    }

    /// Where and why the message failed, if it is a dead letter.
    pub fn dead_letter(&self) -> Option<DeadLetter> {
        self.attributes()
            .dead_letter
            .and_then(|bytes| Reader(bytes).get().ok())
    }

    /// A new message with this one's body, ordering key, headers, tenant, priority and timestamp.
    pub fn to_message(&self) -> Message {
        let mut message = self.packed().unpack(&self.bytes);
        if let Some(options) = &mut message.options {
            options.dedupe_key = None;
            options.due = None;
            options.ttl_ms = None;
            options.sequence = None;
            options.schema_version = None;
        }
        message
    }
}

impl fmt::Debug for StoredMessage {
    // The body is left out, so that logging a message cannot leak it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoredMessage")
            .field("id", &self.id())
            .field("offset", &self.offset.0)
            .field("body_bytes", &self.body().len())
            .finish_non_exhaustive()
    }
}

/// The details that are added to a message when it is dead-lettered.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The topic or queue that the message came from.
    pub source: String,
    /// The group in which the message failed.
    pub group: String,
    /// The reason given with the last nack, or the broker's own reason, such as an expired lease or
    /// an expired message.
    pub reason: String,
    /// The number of delivery attempts.
    pub attempts: u32,
    /// When the message was first delivered, or `None` if it was never delivered.
    pub first_attempt_at: Option<SystemTime>,
    /// When the message was dead-lettered.
    pub dead_lettered_at: SystemTime,
    /// Where a replay returns it to.
    pub(crate) home: (PartitionId, GroupId),
}

impl Codec for DeadLetter {
    fn put(&self, out: &mut Vec<u8>) {
        self.source.put(out);
        self.group.put(out);
        self.reason.put(out);
        self.attempts.put(out);
        self.first_attempt_at.map(WallTime::from).put(out);
        WallTime::from(self.dead_lettered_at).put(out);
        self.home.put(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        Ok(Self {
            source: input.get()?,
            group: input.get()?,
            reason: input.get()?,
            attempts: input.get()?,
            first_attempt_at: input.get::<Option<WallTime>>()?.map(Into::into),
            dead_lettered_at: input.get::<WallTime>()?.into(),
            home: input.get()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;
    use crate::model::error::ErrorKind;
    use crate::model::ids::TopicId;
    use crate::model::limits::{MAX_BODY_BYTES, MAX_HEADER_DEPTH};
    use crate::model::packed::Packing;

    fn store(message: &Message) -> StoredMessage {
        let mut bytes = Vec::new();
        Packing::of(message, WallTime::default)
            .unwrap()
            .write_to(&mut bytes);
        Packed::parse(&mut Reader(&bytes)).unwrap();
        let partition = PartitionId {
            topic: TopicId(1),
            index: 0,
        };
        StoredMessage {
            bytes: bytes.into(),
            partition,
            offset: Offset(3),
            stored_at: Time(9),
            wall_time: WallTime(9),
        }
    }

    #[test]
    fn every_part_of_a_message_survives_packing() {
        let table = HeaderValue::Table(vec![(
            "list".into(),
            HeaderValue::List(vec![HeaderValue::Null, 1.5.into()]),
        )]);
        let message = Message::new([0, 255, 7])
            .ordering_key([200, 0])
            .tenant("acme")
            .priority(9)
            .timestamp(UNIX_EPOCH + Duration::from_millis(1234))
            .header("again", -1)
            .header("again", vec![1, 2])
            .header("nested", table);
        assert_eq!(store(&message).to_message(), message);
    }

    #[test]
    fn null_empty_and_referenced_bodies_stay_apart() {
        for message in [
            Message::null(),
            Message::new(""),
            Message::from_body_ref("s3://b/k"),
            Message::null().ordering_key(""),
        ] {
            assert_eq!(store(&message).to_message(), message);
        }
    }

    #[test]
    fn each_limit_is_named() {
        let deep = (0..=MAX_HEADER_DEPTH)
            .fold(HeaderValue::Null, |inner, _| HeaderValue::List(vec![inner]));
        let cases = [
            (
                Message::new(vec![0; MAX_BODY_BYTES + 1]),
                ErrorKind::TooLarge,
                "16 MiB",
            ),
            (
                Message::null().ordering_key([0; 256]),
                ErrorKind::TooLarge,
                "255 bytes",
            ),
            (
                Message::null().dedupe_key([0; 256]),
                ErrorKind::TooLarge,
                "255 bytes",
            ),
            (
                Message::null().header("h", vec![0; 2 << 20]),
                ErrorKind::TooLarge,
                "2 MiB",
            ),
            (
                Message::new(vec![0; 16 << 20]).header("h", vec![0; 64 << 10]),
                ErrorKind::TooLarge,
                "together",
            ),
            (
                Message::null().header("h", HeaderValue::List(vec![HeaderValue::Null; 128 << 10])),
                ErrorKind::TooLarge,
                "131072 values",
            ),
            (
                Message::null().header("h", deep),
                ErrorKind::Invalid,
                "32 levels",
            ),
            (
                Message::null().delay(Duration::from_secs(366 * 86_400)),
                ErrorKind::Invalid,
                "365 days",
            ),
        ];
        for (message, kind, limit) in cases {
            let error = Packing::of(&message, WallTime::default).err().unwrap();
            assert_eq!(error.kind(), kind);
            assert!(error.to_string().contains(limit), "{error}");
        }
    }
}
