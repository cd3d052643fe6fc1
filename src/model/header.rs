//! Headers: ordered, typed and repeatable, so that what one protocol sends survives delivery
//! through another.

use bytes::Bytes;

use super::codec::{Codec, Decoded, Malformed, Reader, put_bytes};
use super::limits::MAX_HEADER_DEPTH;

/// Carries a body reference in a protocol that has no place for one.
pub const BODY_REF: &str = "x-body-ref";

/// A header's name and value. A message may carry one name several times.
pub type Header = (String, HeaderValue);

/// The value of a header.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum HeaderValue {
    /// No value.
    Null,
    /// True or false.
    Bool(bool),
    /// A whole number.
    Int(i64),
    /// A floating-point number.
    Float(f64),
    /// Text.
    Text(String),
    /// Any bytes.
    Bytes(Bytes),
    /// Values in order.
    List(Vec<HeaderValue>),
    /// Named values in order.
    Table(Vec<Header>),
}

impl HeaderValue {
    /// The value, if it is text.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The value's bytes, if it is text or bytes.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            _ => self.as_str().map(str::as_bytes),
        }
    }

    #[cfg(feature = "engine")]
    pub(crate) fn text_or_bytes(bytes: &[u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| Bytes::copy_from_slice(bytes).into(), Into::into)
    }

    /// Whether lists and tables nest no more than `levels` deep.
    pub(crate) fn nests_within(&self, levels: usize) -> bool {
        match self {
            Self::List(values) => {
                levels > 0 && values.iter().all(|value| value.nests_within(levels - 1))
            }
            Self::Table(fields) => {
                levels > 0
                    && fields
                        .iter()
                        .all(|(_, value)| value.nests_within(levels - 1))
            }
            _ => true,
        }
    }

    fn get_within(input: &mut Reader<'_>, levels: usize) -> Decoded<Self> {
        let inner = || {
            levels
                .checked_sub(1)
                .ok_or(Malformed("a header nests too deeply"))
        };
        Ok(match input.get::<u8>()? {
            0 => Self::Null,
            1 => Self::Bool(input.get()?),
            2 => Self::Int(input.get()?),
            3 => Self::Float(f64::from_le_bytes(input.array()?)),
            4 => Self::Text(input.get()?),
            5 => Self::Bytes(Bytes::copy_from_slice(input.bytes()?)),
            6 => {
                let values = (0..input.get::<u64>()?).map(|_| Self::get_within(input, inner()?));
                Self::List(values.collect::<Decoded<_>>()?)
            }
            7 => {
                let fields = (0..input.get::<u64>()?)
                    .map(|_| Ok((input.get()?, Self::get_within(input, inner()?)?)));
                Self::Table(fields.collect::<Decoded<_>>()?)
            }
            _ => return Err(Malformed("unknown kind of header")),
        })
    }
}

/// Whether an encoded list of headers has more than `most` values. It allocates nothing, and stops
/// at whatever is malformed.
pub(crate) fn has_more_values(encoded: &[u8], most: usize) -> bool {
    fn skip(input: &mut Reader<'_>, has_names: bool, levels: usize, left: &mut i64) -> Option<()> {
        let count = input.get::<u64>().ok()?;
        *left = left.saturating_sub_unsigned(count);
        for _ in 0..Some(count).filter(|_| *left >= 0)? {
            if has_names {
                input.bytes().ok()?;
            }
            match input.0.first()? {
                4 | 5 => _ = input.take(1).and_then(|_| input.bytes()).ok()?,
                6 | 7 => {
                    let is_table = input.get::<u8>().ok()? == 7;
                    skip(input, is_table, levels.checked_sub(1)?, left)?;
                }
                _ => _ = HeaderValue::get(input).ok()?,
            }
        }
        Some(())
    }
    let mut left = most as i64;
    skip(&mut Reader(encoded), true, MAX_HEADER_DEPTH, &mut left);
    left < 0
}

/// Gives each name once, where it first came. The values of one that is repeated become a list.
#[cfg(feature = "server")]
pub(crate) fn merge_repeats(headers: Vec<Header>) -> Vec<Header> {
    let mut by_name = std::collections::BTreeMap::<_, (usize, Vec<_>)>::new();
    for (place, (name, value)) in headers.into_iter().enumerate() {
        by_name
            .entry(name)
            .or_insert((place, Vec::new()))
            .1
            .push(value);
    }
    let mut merged = Vec::from_iter(by_name);
    merged.sort_unstable_by_key(|(_, (place, _))| *place);
    let one = |mut values: Vec<_>| {
        if values.len() == 1 {
            values.remove(0)
        } else {
            HeaderValue::List(values)
        }
    };
    merged
        .into_iter()
        .map(|(name, (_, values))| (name, one(values)))
        .collect()
}

impl Codec for HeaderValue {
    fn put(&self, out: &mut Vec<u8>) {
        fn tagged(tag: u8, value: &impl Codec, out: &mut Vec<u8>) {
            out.push(tag);
            value.put(out);
        }
        match self {
            Self::Null => out.push(0),
            Self::Bool(value) => tagged(1, value, out),
            Self::Int(value) => tagged(2, value, out),
            Self::Float(value) => {
                out.push(3);
                out.extend_from_slice(&value.to_le_bytes());
            }
            Self::Text(text) => tagged(4, text, out),
            Self::Bytes(bytes) => {
                out.push(5);
                put_bytes(bytes, out);
            }
            Self::List(values) => tagged(6, values, out),
            Self::Table(fields) => tagged(7, fields, out),
        }
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        Self::get_within(input, MAX_HEADER_DEPTH)
    }
}

macro_rules! header_from {
    ($($source:ty => $variant:ident),+ $(,)?) => {$(
        impl From<$source> for HeaderValue {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )+};
}

header_from!(
    bool => Bool, i32 => Int, u32 => Int, i64 => Int, f64 => Float,
    &str => Text, String => Text, Vec<u8> => Bytes, Bytes => Bytes,
);
