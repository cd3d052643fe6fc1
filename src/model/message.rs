//! A message as a producer builds it.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use smallvec::SmallVec;

use super::death::Deaths;
use super::header::{Header, HeaderValue};
use super::ids::MessageId;
use super::time::{WallTime, to_ms};

/// A message to publish.
///
/// ```
/// use std::time::Duration;
///
/// let message = tolva::Message::new("resize photo 12")
///     .ordering_key("user-7")
///     .header("trace", "a41f")
///     .delay(Duration::from_secs(30));
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Message {
    pub(crate) body: Body,
    pub(crate) key: Option<SmallVec<[u8; 24]>>,
    /// Boxed, so that a plain message stays small.
    pub(crate) options: Option<Box<Options>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Body {
    #[default]
    Null,
    Bytes(Bytes),
    Reference(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Options {
    pub headers: Vec<Header>,
    pub dedupe_key: Option<Vec<u8>>,
    pub tenant: Option<String>,
    pub priority: u8,
    pub due: Option<Due>,
    pub ttl_ms: Option<u64>,
    pub timestamp: Option<WallTime>,
    pub partition: Option<u32>,
    pub sequence: Option<Sequence>,
    pub schema_version: Option<u32>,
    pub via: Option<Via>,
    pub deaths: Deaths,
    pub envelope: SmallVec<[u8; 16]>,
    pub imported: Option<Box<Imported>>,
}

/// What an imported message keeps from the queue that it was exported from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Imported {
    /// Its first id, and when it was first published.
    pub origin: Option<(MessageId, WallTime)>,
    /// An encoded [`DeadLetter`](super::stored::DeadLetter).
    pub dead_letter: Option<Vec<u8>>,
}

/// The exchange that a message was published to. Only the broker sets it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Via {
    pub exchange: String,
    pub routing_key: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Due {
    AfterMs(u64),
    At(WallTime),
}

/// A producer's own numbering of its messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub producer: u64,
    pub number: u64,
}

/// The numbering of a producer that may leave no gap. Its sequence wraps at 2^31, and starts again
/// with each epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EpochSequence {
    pub producer: u64,
    pub epoch: u16,
    pub sequence: u32,
    /// Whether the batch belongs to its producer's open transaction.
    pub is_transactional: bool,
}

/// One run of a transactional producer. A later epoch fences off the earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerEpoch {
    pub id: u64,
    pub epoch: u16,
}

/// How the messages of a batch are numbered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numbering {
    /// They are not numbered, and more messages may be added to the batch.
    Open,
    /// They are not numbered, and no message may be added.
    Whole,
    /// Consecutively, from this number.
    From(Sequence),
    EpochSequence(EpochSequence),
    /// They belong to this producer's open transaction, and get its next numbers.
    InTransaction(ProducerEpoch),
}

impl Sequence {
    pub fn plus(self, count: u64) -> Self {
        Self {
            number: self.number.saturating_add(count),
            ..self
        }
    }
}

impl Message {
    /// Whether it cannot be a duplicate, and has nothing that changes the order of delivery.
    #[cfg(feature = "engine")]
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.options.as_ref().is_none_or(|options| {
            options.dedupe_key.is_none()
                && options.sequence.is_none()
                && options.tenant.is_none()
                && options.priority == 0
                && options.due.is_none()
        })
    }

    /// A message with this body.
    pub fn new(body: impl IntoBody) -> Self {
        Self {
            body: Body::Bytes(body.into_body()),
            key: None,
            options: None,
        }
    }

    /// A message with no body at all, which is not the same as an empty one.
    pub fn null() -> Self {
        Self::default()
    }

    /// A message whose body is stored elsewhere. Tolva passes the reference on as text and never
    /// fetches it.
    pub fn from_body_ref(reference: impl Into<String>) -> Self {
        Self {
            body: Body::Reference(reference.into()),
            key: None,
            options: None,
        }
    }

    /// Sets the ordering key. Messages with the same key share a partition, and are delivered one
    /// at a time, in order.
    pub fn ordering_key(mut self, key: impl AsRef<[u8]>) -> Self {
        self.key = Some(SmallVec::from_slice(key.as_ref()));
        self
    }

    /// Adds a header. A name may be added more than once.
    pub fn header(self, name: impl Into<String>, value: impl Into<HeaderValue>) -> Self {
        self.with(|options| options.headers.push((name.into(), value.into())))
    }

    /// Sets the dedupe key. If a message with this key was published within the topic's dedupe
    /// window, the new message is not stored, and the publish returns the id of the first message.
    /// Each partition tracks its own keys, so both messages must have the same ordering key or
    /// explicit partition, if they have one.
    pub fn dedupe_key(self, key: impl AsRef<[u8]>) -> Self {
        self.with(|options| options.dedupe_key = Some(key.as_ref().to_vec()))
    }

    /// Sets the tenant. A queue delivers to its tenants in turn, so that one tenant's backlog does
    /// not delay the other tenants.
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        self.with(|options| options.tenant = Some(tenant.into()))
    }

    /// Higher priorities are delivered first. The default is 0.
    pub fn priority(self, priority: u8) -> Self {
        self.with(|options| options.priority = priority)
    }

    /// Delays delivery for this long after the message is stored.
    pub fn delay(self, delay: Duration) -> Self {
        self.with(|options| options.due = Some(Due::AfterMs(to_ms(delay))))
    }

    /// Delays delivery until this time.
    pub fn deliver_at(self, time: SystemTime) -> Self {
        self.with(|options| options.due = Some(Due::At(time.into())))
    }

    /// The message expires this long after it becomes due.
    pub fn ttl(self, ttl: Duration) -> Self {
        self.with(|options| options.ttl_ms = Some(to_ms(ttl)))
    }

    /// Sets the producer's own timestamp. Tolva stores it with the message and does not act on it.
    pub fn timestamp(self, time: SystemTime) -> Self {
        self.with(|options| options.timestamp = Some(time.into()))
    }

    /// Chooses the partition explicitly, instead of by the hash of the ordering key.
    pub fn partition(self, partition: u32) -> Self {
        self.with(|options| options.partition = Some(partition))
    }

    /// Gives the message a sequence number, so that resending it is safe. A partition stores the
    /// message only if its number is higher than every number that the partition has stored from
    /// the same producer. All of a producer's messages that have no key go to one partition.
    pub fn sequence(self, producer: u64, number: u64) -> Self {
        self.with(|options| options.sequence = Some(Sequence { producer, number }))
    }

    /// Sets the version of the topic's schema that the body was written for. The body is validated
    /// against this version instead of the newest.
    pub fn schema_version(self, version: u32) -> Self {
        self.with(|options| options.schema_version = Some(version))
    }

    pub(crate) fn headers(&self) -> &[Header] {
        self.options
            .as_ref()
            .map_or(&[], |options| &options.headers)
    }

    fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(self.options.get_or_insert_default());
        self
    }
}

/// Text or bytes that can be a message's body. Owned values are used without copying, and borrowed
/// values are copied.
pub trait IntoBody {
    /// The body's bytes.
    fn into_body(self) -> Bytes;
}

impl<T: AsRef<[u8]> + ?Sized> IntoBody for &T {
    fn into_body(self) -> Bytes {
        Bytes::copy_from_slice(self.as_ref())
    }
}

impl<const N: usize> IntoBody for [u8; N] {
    fn into_body(self) -> Bytes {
        Bytes::copy_from_slice(&self)
    }
}

macro_rules! owned_body {
    ($($source:ty),+) => {$(
        impl IntoBody for $source {
            fn into_body(self) -> Bytes {
                self.into()
            }
        }
    )+};
}

owned_body!(Bytes, bytes::BytesMut, String, Vec<u8>, Box<[u8]>);

#[cfg(feature = "server")]
impl Message {
    #[inline]
    pub(crate) fn is_delayed(&self) -> bool {
        self.options
            .as_ref()
            .is_some_and(|options| matches!(options.due, Some(Due::AfterMs(1..) | Due::At(_))))
    }
}
