//! The binary encoding that messages, records and snapshots are built from: varints and
//! length-prefixed bytes.
//!
//! Reading checks every length against the bytes at hand, so no input can panic it or make it
//! allocate much.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use super::gather::Gather;
use super::ids::{Epoch, GroupId, MessageId, Offset, PartitionId, TopicId};
use super::time::{Time, WallOffset, WallTime};

/// Bytes that do not decode, and what was wrong with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

pub type Decoded<T> = Result<T, Malformed>;

pub trait Codec: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn get(input: &mut Reader<'_>) -> Decoded<Self>;

    /// The same bytes as [`Self::put`] gives, with large blocks of messages shared and not copied.
    #[inline]
    #[cfg_attr(
        not(feature = "engine"),
        allow(dead_code, reason = "only storage calls it")
    )]
    fn gather(&self, out: &mut Gather) {
        self.put(out.own());
    }
}

#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn get<T: Codec>(&mut self) -> Decoded<T> {
        T::get(self)
    }

    #[inline]
    pub fn take(&mut self, count: usize) -> Decoded<&'a [u8]> {
        self.0
            .split_off(..count)
            .ok_or(Malformed("a length runs past the end"))
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Decoded<[u8; N]> {
        Ok(self.take(N)?.try_into().expect("took exactly N bytes"))
    }

    #[inline]
    pub fn bytes(&mut self) -> Decoded<&'a [u8]> {
        let count: u32 = self.get()?;
        self.take(count as usize)
    }

    pub fn text(&mut self) -> Decoded<&'a str> {
        utf8(self.bytes()?)
    }
}

pub fn utf8(bytes: &[u8]) -> Decoded<&str> {
    str::from_utf8(bytes).map_err(|_| Malformed("text is not UTF-8"))
}

/// Caps counts that were read back, far above any real one, so that counting on from them cannot
/// overflow.
#[cfg(feature = "engine")]
pub fn cap_counts<const N: usize>(counts: [&mut u64; N]) {
    counts
        .into_iter()
        .for_each(|count| *count = Offset::LIMIT.0.min(*count));
}

pub fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    (bytes.len() as u64).put(out);
    out.extend_from_slice(bytes);
}

/// Implements [`Codec`] for a struct as its fields, in the order given.
macro_rules! codec_struct {
    ($name:ty { $($field:tt),+ $(,)? }) => {
        impl $crate::model::codec::Codec for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $($crate::model::codec::Codec::put(&self.$field, out);)+
            }

            fn gather(&self, out: &mut $crate::model::gather::Gather) {
                $($crate::model::codec::Codec::gather(&self.$field, out);)+
            }

            fn get(input: &mut $crate::model::codec::Reader<'_>) -> $crate::model::codec::Decoded<Self> {
                Ok(Self { $($field: input.get()?),+ })
            }
        }
    };
}

/// Implements [`Codec`] for an enum as a tag byte and the variant's fields. Tags are never reused.
macro_rules! codec_enum {
    ($name:ty { $($tag:literal => $variant:ident $({ $($field:ident),+ })?),+ $(,)? }) => {
        impl $crate::model::codec::Codec for $name {
            fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant $({ $($field),+ })? => {
                        out.push($tag);
                        $($($crate::model::codec::Codec::put($field, out);)+)?
                    })+
                }
            }

            fn gather(&self, out: &mut $crate::model::gather::Gather) {
                match self {
                    $(Self::$variant $({ $($field),+ })? => {
                        out.own().push($tag);
                        $($($crate::model::codec::Codec::gather($field, out);)+)?
                    })+
                }
            }

            fn get(input: &mut $crate::model::codec::Reader<'_>) -> $crate::model::codec::Decoded<Self> {
                match input.get::<u8>()? {
                    $($tag => Ok(Self::$variant $({ $($field: input.get()?),+ })?),)+
                    _ => Err($crate::model::codec::Malformed(concat!("unknown kind of ", stringify!($name)))),
                }
            }
        }
    };
}

pub(crate) use codec_enum;
pub(crate) use codec_struct;

impl Codec for u8 {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        out.push(*self);
    }

    #[inline]
    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        Ok(input.array::<1>()?[0])
    }
}

impl Codec for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        Ok(input.get::<u8>()? != 0)
    }
}

impl Codec for u64 {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        let mut rest = *self;
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }

    #[inline]
    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte: u8 = input.get()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Malformed("a number does not end"))
    }
}

impl Codec for u16 {
    fn put(&self, out: &mut Vec<u8>) {
        u64::from(*self).put(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        Self::try_from(input.get::<u64>()?).map_err(|_| Malformed("a number is too large"))
    }
}

impl Codec for u32 {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        u64::from(*self).put(out);
    }

    #[inline]
    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        input
            .get::<u64>()?
            .try_into()
            .map_err(|_| Malformed("a number is too large"))
    }
}

impl Codec for i64 {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        ((self << 1) ^ (self >> 63)).cast_unsigned().put(out);
    }

    #[inline]
    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        let zigzag: u64 = input.get()?;
        Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }
}

impl Codec for String {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(self.as_bytes(), out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        input.text().map(str::to_owned)
    }
}

impl Codec for Bytes {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(self, out);
    }

    fn gather(&self, out: &mut Gather) {
        (self.len() as u64).put(out.own());
        out.add(self, self);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        input.bytes().map(Self::copy_from_slice)
    }
}

impl<T: Codec> Codec for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        if let Some(value) = self {
            value.put(out);
        }
    }

    fn gather(&self, out: &mut Gather) {
        self.is_some().put(out.own());
        if let Some(value) = self {
            value.gather(out);
        }
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        input.get::<bool>()?.then(|| input.get()).transpose()
    }
}

impl<T: Codec> Codec for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        self.iter().for_each(|item| item.put(out));
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        let count = input.get::<u64>()?;
        // The count is only a claim until the items have been read.
        let mut items = Self::with_capacity(count.min(1024) as usize);
        for _ in 0..count {
            items.push(input.get()?);
        }
        Ok(items)
    }
}

/// A map is encoded as a list of its entries, in key order.
impl<K: Codec + Ord, V: Codec> Codec for BTreeMap<K, V> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        for (key, value) in self {
            key.put(out);
            value.put(out);
        }
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        input.get::<Vec<(K, V)>>().map(Self::from_iter)
    }
}

impl<A: Codec, B: Codec> Codec for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        Ok((input.get()?, input.get()?))
    }
}

macro_rules! codec_pointer {
    ($($pointer:ty),+) => {$(
        impl<T: Codec> Codec for $pointer {
            fn put(&self, out: &mut Vec<u8>) {
                T::put(self, out);
            }

            fn gather(&self, out: &mut Gather) {
                T::gather(self, out);
            }

            fn get(input: &mut Reader<'_>) -> Decoded<Self> {
                input.get().map(Self::new)
            }
        }
    )+};
}

codec_pointer!(std::rc::Rc<T>, std::sync::Arc<T>);

impl Codec for Offset {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        Some(Self(input.get()?))
            .filter(|offset| *offset <= Self::LIMIT)
            .ok_or(Malformed("an offset is too large"))
    }
}

impl Codec for Range<Offset> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.start, self.end).put(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        let (start, end) = input.get()?;
        if start <= end {
            Ok(start..end)
        } else {
            Err(Malformed("a range ends before it starts"))
        }
    }
}

codec_struct!(Time { 0 });
codec_struct!(WallTime { 0 });
codec_struct!(WallOffset { 0 });
#[cfg(feature = "engine")]
codec_struct!(super::time::ClockReading { time, wall_offset });
codec_struct!(Epoch { 0 });
codec_struct!(TopicId { 0 });
codec_struct!(GroupId { 0 });
codec_struct!(PartitionId { topic, index });
codec_struct!(MessageId { partition, offset });

#[cfg(test)]
mod tests {
    use super::*;

    fn round_trip<T: Codec>(value: &T) -> T {
        let mut out = Vec::new();
        value.put(&mut out);
        let mut input = Reader(&out);
        let back = input.get().unwrap();
        assert!(input.is_empty());
        back
    }

    #[test]
    fn numbers_survive_at_their_edges() {
        for value in [0, 127, 128, u64::from(u32::MAX), u64::MAX] {
            assert_eq!(round_trip(&value), value);
        }
        for value in [0, -1, 1, i64::MIN, i64::MAX] {
            assert_eq!(round_trip(&value), value);
        }
    }

    #[test]
    fn false_length_is_an_error_and_not_an_allocation() {
        let mut out = Vec::new();
        u64::MAX.put(&mut out);
        assert!(Reader(&out).get::<Vec<u64>>().is_err());
        assert!(Reader(&out).bytes().is_err());
    }
}
