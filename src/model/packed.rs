//! The one form in which a message travels through the broker and lies on disk.
//!
//! ```text
//! length: u32 | flags: u8 | key length: u16 | key | [attributes length: u32 | attributes] | body
//! ```
//!
//! Attributes are `tag, length, value` fields; a reader skips tags that it does not know. A
//! producer packs a message once, and from then on it is only copied and read in place.

use bytes::Bytes;
use smallvec::SmallVec;

use super::codec::{Codec, Decoded, Malformed, Reader, codec_struct, put_bytes, utf8};
use super::death::Deaths;
use super::error::{Error, Result};
use super::header::Header;
use super::ids::{GroupId, MessageId};
use super::limits::{self, MAX_BODY_BYTES, MAX_HEADER_DEPTH, MAX_NAME_BYTES};
use super::message::{Body, Due, Message, Options, Sequence};
use super::time::{Time, WallTime, to_ms};

/// The bytes of a packed message that are framing, and do not count towards its size.
pub const FRAMING_BYTES: usize = 7;

pub const KEYED: u8 = 1;
const NULL_BODY: u8 = 2;
const BODY_REF: u8 = 4;
pub const HAS_ATTRIBUTES: u8 = 8;

mod tag {
    pub const HEADERS: u8 = 1;
    pub const DEDUPE_KEY: u8 = 2;
    pub const TENANT: u8 = 3;
    pub const PRIORITY: u8 = 4;
    pub const DELAY_MS: u8 = 5;
    pub const TTL_MS: u8 = 6;
    pub const TIMESTAMP: u8 = 7;
    pub const SEQUENCE: u8 = 8;
    pub const ORIGIN: u8 = 9;
    pub const DEAD_LETTER: u8 = 10;
    pub const AUDIENCE: u8 = 11;
    pub const EXCHANGE: u8 = 12;
    pub const ROUTING_KEY: u8 = 13;
    pub const SCHEMA_VERSION: u8 = 14;
    pub const DEATHS: u8 = 15;
    pub const ENVELOPE: u8 = 16;
}

codec_struct!(Sequence { producer, number });

/// Everything about a message but its key and body, read in place.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Attributes<'a> {
    /// An encoded list of headers.
    pub headers: Option<&'a [u8]>,
    pub dedupe_key: Option<&'a [u8]>,
    pub tenant: Option<&'a str>,
    pub priority: Option<u8>,
    pub delay_ms: Option<u64>,
    pub ttl_ms: Option<u64>,
    pub timestamp: Option<WallTime>,
    pub sequence: Option<Sequence>,
    /// The id and time of the first publish, once the message has been moved.
    pub origin: Option<(MessageId, WallTime)>,
    /// An encoded [`DeadLetter`](super::stored::DeadLetter).
    pub dead_letter: Option<&'a [u8]>,
    /// The only group that gets this message, which is a replay.
    pub audience: Option<GroupId>,
    /// The exchange that the message was published to, and the key that it was routed by.
    pub exchange: Option<&'a str>,
    pub routing_key: Option<&'a str>,
    /// From a publisher, the version to check the body against. Once stored, the one that it was
    /// found to fit.
    pub schema_version: Option<u32>,
    /// An encoded [`Deaths`].
    pub deaths: Option<&'a [u8]>,
    /// What the AMQP front end needs to give a message back exactly as it came. Nothing else reads
    /// it.
    pub envelope: Option<&'a [u8]>,
}

impl<'a> Attributes<'a> {
    fn parse(bytes: &'a [u8]) -> Decoded<Self> {
        let mut input = Reader(bytes);
        let mut found = Self::default();
        while !input.is_empty() {
            let tag = input.get::<u8>()?;
            let value = input.bytes()?;
            match tag {
                tag::HEADERS => found.headers = Some(value),
                tag::DEDUPE_KEY => found.dedupe_key = Some(value),
                tag::TENANT => found.tenant = Some(utf8(value)?),
                tag::PRIORITY => found.priority = Some(Reader(value).get()?),
                tag::DELAY_MS => found.delay_ms = Some(Reader(value).get()?),
                tag::TTL_MS => found.ttl_ms = Some(Reader(value).get()?),
                tag::TIMESTAMP => found.timestamp = Some(Reader(value).get()?),
                tag::SEQUENCE => found.sequence = Some(Reader(value).get()?),
                tag::ORIGIN => found.origin = Some(Reader(value).get()?),
                tag::DEAD_LETTER => found.dead_letter = Some(value),
                tag::AUDIENCE => found.audience = Some(Reader(value).get()?),
                tag::EXCHANGE => found.exchange = Some(utf8(value)?),
                tag::ROUTING_KEY => found.routing_key = Some(utf8(value)?),
                tag::SCHEMA_VERSION => found.schema_version = Some(Reader(value).get()?),
                tag::DEATHS => found.deaths = Some(value),
                tag::ENVELOPE => found.envelope = Some(value),
                _ => {}
            }
        }
        Ok(found)
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(64);
        self.put(&mut out);
        out
    }

    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        fn raw(tag: u8, value: Option<&[u8]>, out: &mut Vec<u8>) {
            if let Some(value) = value {
                out.push(tag);
                put_bytes(value, out);
            }
        }
        fn short(tag: u8, value: Option<impl Codec>, out: &mut Vec<u8>) {
            if let Some(value) = value {
                out.extend([tag, 0]);
                let start = out.len();
                value.put(out);
                // A few numbers take under 128 bytes, so their length is a one-byte varint.
                out[start - 1] = (out.len() - start) as u8;
            }
        }
        raw(tag::HEADERS, self.headers, out);
        raw(tag::DEDUPE_KEY, self.dedupe_key, out);
        raw(tag::TENANT, self.tenant.map(str::as_bytes), out);
        short(tag::PRIORITY, self.priority, out);
        short(tag::DELAY_MS, self.delay_ms, out);
        short(tag::TTL_MS, self.ttl_ms, out);
        short(tag::TIMESTAMP, self.timestamp, out);
        short(tag::SEQUENCE, self.sequence, out);
        short(tag::ORIGIN, self.origin, out);
        raw(tag::DEAD_LETTER, self.dead_letter, out);
        short(tag::AUDIENCE, self.audience, out);
        raw(tag::EXCHANGE, self.exchange.map(str::as_bytes), out);
        raw(tag::ROUTING_KEY, self.routing_key.map(str::as_bytes), out);
        short(tag::SCHEMA_VERSION, self.schema_version, out);
        raw(tag::DEATHS, self.deaths, out);
        raw(tag::ENVELOPE, self.envelope, out);
    }

    fn check(&self, body: &[u8]) -> Result<()> {
        if let Some(headers) = self.headers {
            limits::check_content(headers, body.len())?;
        }
        limits::check_size(
            "the dedupe key",
            self.dedupe_key.map_or(0, <[u8]>::len),
            MAX_NAME_BYTES,
        )?;
        limits::check_size(
            "the tenant",
            self.tenant.map_or(0, str::len),
            MAX_NAME_BYTES,
        )?;
        limits::check_delay("delayMs", self.delay_ms.unwrap_or(0))?;
        limits::check_range("ttlMs", self.ttl_ms.unwrap_or(1), 1, u64::MAX)?;
        if self.dedupe_key.is_some_and(<[u8]>::is_empty) {
            return Err(Error::invalid(
                "the dedupe key is empty; give a key, or leave it out",
            ));
        }
        Ok(())
    }

    pub fn decode_headers(&self) -> Vec<Header> {
        self.headers
            .and_then(|bytes| Reader(bytes).get().ok())
            .unwrap_or_default()
    }

    pub fn decode_deaths(&self) -> Deaths {
        self.deaths
            .and_then(|bytes| Reader(bytes).get().ok())
            .unwrap_or_default()
    }

    /// When a message stored at `stored_at` may first be delivered.
    pub fn due(&self, stored_at: Time) -> Time {
        self.delay_ms
            .map_or(Time::ZERO, |delay_ms| stored_at.plus_ms(delay_ms))
    }

    /// When a message stored at `stored_at` runs out of its own time to live.
    pub fn expiry(&self, stored_at: Time) -> Time {
        self.ttl_ms.map_or(Time::NEVER, |ttl_ms| {
            self.due(stored_at).max(stored_at).plus_ms(ttl_ms)
        })
    }

    /// The producer's timestamp, or else the time of the first publish. `wall_time` is when it was
    /// stored here.
    pub fn event_time(&self, wall_time: WallTime) -> WallTime {
        self.timestamp
            .or(self.origin.map(|(_, time)| time))
            .unwrap_or(wall_time)
    }

    /// The key that makes the message a duplicate of another. One that was moved or imported has
    /// passed that test where it was first published.
    pub fn active_dedupe_key(&self) -> Option<&'a [u8]> {
        self.dedupe_key.filter(|_| self.origin.is_none())
    }

    /// Whether the message may be delivered sooner or later than its offset says.
    pub fn needs_index(&self) -> bool {
        self.priority.is_some() || self.tenant.is_some() || self.delay_ms.is_some()
    }
}

/// One packed message whose lengths are known to be valid.
#[derive(Clone, Copy)]
pub struct Packed<'a>(&'a [u8]);

impl<'a> Packed<'a> {
    /// Splits the first message off `input`, checking it.
    pub fn parse(input: &mut Reader<'a>) -> Decoded<Self> {
        Self::parse_with(input, |_| ())
    }

    /// The same. If it has attributes, they are shown to `inspect`, which saves parsing them again.
    #[inline]
    pub fn parse_with(
        input: &mut Reader<'a>,
        inspect: impl FnOnce(&Attributes<'a>),
    ) -> Decoded<Self> {
        let length = u32::from_le_bytes(Reader(input.0).array()?);
        let bytes = input.take(length as usize)?;
        let mut parts = Reader(bytes);
        let [.., flags, key_low, key_high] = parts.array::<FRAMING_BYTES>()?;
        parts.take(usize::from(u16::from_le_bytes([key_low, key_high])))?;
        if flags & HAS_ATTRIBUTES != 0 {
            let length = u32::from_le_bytes(parts.array()?);
            inspect(
                Attributes::parse(parts.take(length as usize)?)
                    .as_ref()
                    .map_err(|what| *what)?,
            );
        }
        if flags & BODY_REF != 0 && utf8(parts.0).is_err() {
            return Err(Malformed("a body reference is not UTF-8"));
        }
        Ok(Self(bytes))
    }

    /// Checks that a client may publish this: it is within the limits, and has nothing that only a
    /// broker adds.
    pub fn check(self) -> Result<()> {
        let (attributes, body) = self.attributes_and_body();
        check_key_and_body(&self.0[FRAMING_BYTES..self.key_end()], body)?;
        if self.flags() & !(KEYED | NULL_BODY | BODY_REF | HAS_ATTRIBUTES) != 0 {
            return Err(Error::invalid("a message has an unknown flag"));
        }
        let Some(parsed) = self.attributes() else {
            return Ok(());
        };
        parsed.check(body)?;
        let own = Attributes {
            origin: None,
            dead_letter: None,
            audience: None,
            exchange: None,
            routing_key: None,
            deaths: None,
            envelope: None,
            ..parsed
        };
        let are_headers_valid = own
            .headers
            .is_none_or(|it| Reader(it).get::<Vec<Header>>().is_ok());
        if are_headers_valid && own.encode() == attributes {
            return Ok(());
        }
        Err(Error::invalid(
            "a message's attributes must be well formed, have tags 1 to 8 or 14, and be in their order",
        ))
    }

    /// The messages that lie one after another in `bytes`, all of which are known to be valid.
    pub fn split(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            bytes
                .split_off(..u32::from_le_bytes(*bytes.first_chunk()?) as usize)
                .map(Self)
        })
    }

    /// Wraps exactly one message that [`Packing`] wrote or [`Packed::parse`] accepted.
    pub fn trusted(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// What the message counts towards `maxBytes`: its key, attributes and body.
    pub fn size(self) -> u32 {
        (self.0.len() - FRAMING_BYTES) as u32
    }

    pub fn flags(self) -> u8 {
        self.0[4]
    }

    /// Whether it has a null body, which under compaction deletes its key.
    pub fn is_tombstone(self) -> bool {
        self.flags() & NULL_BODY != 0
    }

    fn key_end(self) -> usize {
        FRAMING_BYTES + usize::from(u16::from_le_bytes([self.0[5], self.0[6]]))
    }

    pub fn key(self) -> Option<&'a [u8]> {
        (self.flags() & KEYED != 0).then(|| &self.0[FRAMING_BYTES..self.key_end()])
    }

    fn attributes_and_body(self) -> (&'a [u8], &'a [u8]) {
        let rest = &self.0[self.key_end()..];
        match rest.split_first_chunk() {
            Some((length, rest)) if self.flags() & HAS_ATTRIBUTES != 0 => {
                rest.split_at(u32::from_le_bytes(*length) as usize)
            }
            _ => (&[], rest),
        }
    }

    /// `None` for a plain message, which is how the hot path skips every feature that it does not
    /// use.
    #[inline]
    pub fn attributes(self) -> Option<Attributes<'a>> {
        (self.flags() & HAS_ATTRIBUTES != 0).then(|| {
            Attributes::parse(self.attributes_and_body().0).expect("checked when packed or parsed")
        })
    }

    pub fn body(self) -> Option<&'a [u8]> {
        (self.flags() & (NULL_BODY | BODY_REF) == 0).then(|| self.attributes_and_body().1)
    }

    pub fn body_ref(self) -> Option<&'a str> {
        (self.flags() & BODY_REF != 0)
            .then(|| utf8(self.attributes_and_body().1).ok())
            .flatten()
    }

    /// The message as its producer built it, except for its choice of partition. It must be within
    /// `bytes`.
    pub fn unpack(self, bytes: &Bytes) -> Message {
        let reference = || {
            self.body_ref()
                .map_or(Body::Null, |text| Body::Reference(text.to_owned()))
        };
        let options = self.attributes().map(|attributes| Options {
            headers: attributes.decode_headers(),
            dedupe_key: attributes.dedupe_key.map(<[u8]>::to_vec),
            tenant: attributes.tenant.map(str::to_owned),
            priority: attributes.priority.unwrap_or(0),
            due: attributes.delay_ms.map(Due::AfterMs),
            ttl_ms: attributes.ttl_ms,
            timestamp: attributes.timestamp,
            sequence: attributes.sequence,
            schema_version: attributes.schema_version,
            ..Options::default()
        });
        Message {
            body: self
                .body()
                .map_or_else(reference, |body| Body::Bytes(bytes.slice_ref(body))),
            key: self.key().map(Into::into),
            options: options.map(Box::new),
        }
    }

    /// The same key and body under other attributes.
    pub fn repack(self, attributes: &Attributes<'_>) -> Packing<'a> {
        let flags = self.flags() & (NULL_BODY | BODY_REF);
        Packing::new(
            flags,
            self.key(),
            &attributes.encode(),
            self.attributes_and_body().1,
        )
    }
}

/// A checked message, ready to be copied into a batch. The body is borrowed, so that it is copied
/// only once.
pub struct Packing<'a> {
    head: SmallVec<[u8; 64]>,
    body: &'a [u8],
}

impl<'a> Packing<'a> {
    /// Checks `message` against the limits. `wall_time` is asked only for a message scheduled at a
    /// time.
    #[inline(always)]
    pub fn of(message: &'a Message, wall_time: impl FnOnce() -> WallTime) -> Result<Self> {
        let (flags, body) = match &message.body {
            Body::Null => (NULL_BODY, &[][..]),
            Body::Bytes(bytes) => (0, &bytes[..]),
            Body::Reference(text) => (BODY_REF, text.as_bytes()),
        };
        let key = message.key.as_deref();
        check_key_and_body(key.unwrap_or_default(), body)?;
        Ok(match &message.options {
            None => Self::new(flags, key, &[], body),
            Some(options) => {
                Self::new(flags, key, &encode_options(options, body, wall_time)?, body)
            }
        })
    }

    #[inline(always)]
    fn new(mut flags: u8, key: Option<&[u8]>, attributes: &[u8], body: &'a [u8]) -> Self {
        let mut head = SmallVec::from_buf_and_len([0; 64], FRAMING_BYTES);
        if let Some(key) = key {
            flags |= KEYED;
            head[5..7].copy_from_slice(&(key.len() as u16).to_le_bytes());
            head.extend_from_slice(key);
        }
        if !attributes.is_empty() {
            flags |= HAS_ATTRIBUTES;
            head.extend_from_slice(&(attributes.len() as u32).to_le_bytes());
            head.extend_from_slice(attributes);
        }
        let length = (head.len() + body.len()) as u32;
        head[..4].copy_from_slice(&length.to_le_bytes());
        head[4] = flags;
        Self { head, body }
    }

    /// It reads as the same message with an empty body.
    fn head(&self) -> Packed<'_> {
        Packed(&self.head)
    }

    /// `None` if it is null or a reference.
    pub fn body(&self) -> Option<&'a [u8]> {
        self.head().body().map(|_| self.body)
    }

    #[cfg(feature = "engine")]
    pub fn key(&self) -> Option<&[u8]> {
        self.head().key()
    }

    #[cfg(feature = "engine")]
    pub fn has_body_ref(&self) -> bool {
        self.head().flags() & BODY_REF != 0
    }

    /// The same message, marked as fitting this version of its topic's schema.
    pub fn stamped(&self, version: u32) -> Self {
        let head = self.head();
        let attributes = Attributes {
            schema_version: Some(version),
            ..head.attributes().unwrap_or_default()
        };
        Self::new(head.flags(), head.key(), &attributes.encode(), self.body)
    }

    /// The bytes that [`Self::write_to`] adds.
    pub fn packed_bytes(&self) -> usize {
        self.head.len() + self.body.len()
    }

    #[inline]
    pub fn write_to(&self, out: &mut Vec<u8>) {
        let body = self.write_head_to(out);
        out.extend_from_slice(body);
    }

    /// Writes all but the body. It returns that, for the caller to add.
    #[inline]
    pub fn write_head_to(&self, out: &mut Vec<u8>) -> &'a [u8] {
        out.reserve(self.packed_bytes());
        out.extend_from_slice(&self.head);
        self.body
    }
}

/// Packs a message straight into a batch, with no check, except for its body, which the caller adds
/// next. Its key must be under 64 KiB.
#[cfg(feature = "engine")]
#[inline]
pub fn put_head(
    key: Option<&[u8]>,
    attributes: &Attributes<'_>,
    body: Option<&[u8]>,
    out: &mut Vec<u8>,
) {
    let start = out.len();
    let [low, high] = (key.map_or(0, <[u8]>::len) as u16).to_le_bytes();
    let flags = HAS_ATTRIBUTES | key.map_or(0, |_| KEYED) | body.map_or(NULL_BODY, |_| 0);
    out.extend_from_slice(&[0, 0, 0, 0, flags, low, high]);
    out.extend_from_slice(key.unwrap_or_default());
    let attributes_at = out.len() + 4;
    out.extend_from_slice(&[0; 4]);
    attributes.put(out);
    let attribute_bytes = (out.len() - attributes_at) as u32;
    out[attributes_at - 4..attributes_at].copy_from_slice(&attribute_bytes.to_le_bytes());
    let length = (out.len() - start + body.map_or(0, <[u8]>::len)) as u32;
    out[start..][..4].copy_from_slice(&length.to_le_bytes());
}

#[inline]
fn check_key_and_body(key: &[u8], body: &[u8]) -> Result<()> {
    limits::check_size("the message body", body.len(), MAX_BODY_BYTES)?;
    limits::check_size("the ordering key", key.len(), MAX_NAME_BYTES)
}

fn encode_options(
    options: &Options,
    body: &[u8],
    wall_time: impl FnOnce() -> WallTime,
) -> Result<Vec<u8>> {
    let mut headers = Vec::new();
    let mut deaths = Vec::new();
    if !options
        .headers
        .iter()
        .all(|(_, value)| value.nests_within(MAX_HEADER_DEPTH))
    {
        return Err(Error::invalid(format!(
            "a header nests deeper than the limit of {MAX_HEADER_DEPTH} levels"
        )));
    }
    if !options.headers.is_empty() {
        options.headers.put(&mut headers);
    }
    if !options.deaths.0.is_empty() {
        options.deaths.put(&mut deaths);
    }
    // A time becomes a delay here, so that it runs on the broker's steady clock from then on.
    let (delay_ms, given_as) = match options.due {
        None => (0, "delayMs"),
        Some(Due::AfterMs(delay_ms)) => (delay_ms, "delayMs"),
        Some(Due::At(time)) => (
            to_ms(time - wall_time()),
            "the wait in ms until deliverAtMs",
        ),
    };
    limits::check_delay(given_as, delay_ms)?;
    let attributes = Attributes {
        headers: (!headers.is_empty()).then_some(&headers),
        dedupe_key: options.dedupe_key.as_deref(),
        tenant: options.tenant.as_deref(),
        priority: Some(options.priority).filter(|priority| *priority > 0),
        delay_ms: Some(delay_ms).filter(|delay_ms| *delay_ms > 0),
        ttl_ms: options.ttl_ms,
        timestamp: options.timestamp,
        sequence: options.sequence,
        schema_version: options.schema_version,
        exchange: options.via.as_ref().map(|via| &*via.exchange),
        routing_key: options.via.as_ref().map(|via| &*via.routing_key),
        deaths: (!deaths.is_empty()).then_some(&deaths),
        envelope: (!options.envelope.is_empty()).then_some(&options.envelope),
        origin: options.imported.as_ref().and_then(|it| it.origin),
        dead_letter: (options.imported.as_ref()).and_then(|it| it.dead_letter.as_deref()),
        ..Attributes::default()
    };
    attributes.check(body).map(|()| attributes.encode())
}
