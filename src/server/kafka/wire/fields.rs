//! Numbers, strings and arrays.
//!
//! In an API's *flexible* versions, a length is a varint that is one too high, and each struct ends
//! with tagged fields. Tolva skips those, and writes none.

use crate::model::codec::{Codec, Decoded, Malformed, Reader, utf8};
use crate::model::ids::TopicId;

/// The most array elements in one request. An element costs the server much more than it costs the
/// client.
const MAX_ELEMENTS: usize = 32 << 10;

pub struct FieldReader<'a> {
    input: Reader<'a>,
    pub version: i16,
    is_flexible: bool,
    elements_left: usize,
}

/// Kafka's id of a topic. All zeros stand for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Uuid([u8; 16]);

/// How a request names a topic.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicRef<'a> {
    Name(&'a str),
    Id(Uuid),
}

impl Uuid {
    const PREFIX: &[u8; 8] = b"tolva\0\0\0";

    pub fn of(topic: TopicId) -> Self {
        let prefix = u128::from(u64::from_be_bytes(*Self::PREFIX));
        Self((prefix << 64 | u128::from(topic.0)).to_be_bytes())
    }

    pub fn topic(self) -> Option<TopicId> {
        let id = self.0.strip_prefix(Self::PREFIX)?;
        Some(TopicId(u64::from_be_bytes(id.try_into().ok()?)))
    }
}

impl<'a> From<&'a str> for TopicRef<'a> {
    fn from(name: &'a str) -> Self {
        Self::Name(name)
    }
}

macro_rules! numbers {
    ($($type:ident)+) => {
        impl FieldReader<'_> {$(
            pub fn $type(&mut self) -> Decoded<$type> {
                self.input.array().map($type::from_be_bytes)
            }
        )+}

        impl ResponseWriter {$(
            pub fn $type(&mut self, value: $type) -> &mut Self {
                self.bytes.extend_from_slice(&value.to_be_bytes());
                self
            }
        )+}
    };
}

numbers!(i8 i16 i32 i64);

impl<'a> FieldReader<'a> {
    pub fn new(bytes: &'a [u8], version: i16) -> Self {
        Self {
            input: Reader(bytes),
            version,
            is_flexible: false,
            elements_left: MAX_ELEMENTS,
        }
    }

    pub fn flexible(self, is_flexible: bool) -> Self {
        Self {
            is_flexible,
            ..self
        }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.input.0
    }

    pub fn bool(&mut self) -> Decoded<bool> {
        self.input.get()
    }

    /// A field that earlier versions do not have.
    pub fn since<T>(
        &mut self,
        version: i16,
        read: impl FnOnce(&mut Self) -> Decoded<T>,
    ) -> Decoded<Option<T>> {
        (self.version >= version).then(|| read(self)).transpose()
    }

    pub fn uuid(&mut self) -> Decoded<Uuid> {
        self.input.array().map(Uuid)
    }

    /// `None` stands for null. `fixed` reads it in a version that is not flexible.
    fn length(&mut self, fixed: impl FnOnce(&mut Self) -> Decoded<i32>) -> Decoded<Option<usize>> {
        Ok(match self.is_flexible {
            true => (self.input.get::<u32>()? as usize).checked_sub(1),
            false => usize::try_from(fixed(self)?).ok(),
        })
    }

    pub fn nullable_text(&mut self) -> Decoded<Option<&'a str>> {
        let length = self.length(|it| it.i16().map(i32::from))?;
        if length.is_some_and(|it| it > i16::MAX as usize) {
            return Err(Malformed("a string is over 32767 bytes"));
        }
        length.map(|it| utf8(self.input.take(it)?)).transpose()
    }

    pub fn text(&mut self) -> Decoded<&'a str> {
        self.nullable_text()?
            .ok_or(Malformed("a non-nullable string is null"))
    }

    /// Null reads as empty.
    pub fn bytes(&mut self) -> Decoded<&'a [u8]> {
        let length = self.length(Self::i32)?;
        self.input.take(length.unwrap_or(0))
    }

    fn count_elements(&mut self, count: usize) -> Decoded<()> {
        let left = self.elements_left.checked_sub(count);
        self.elements_left = left.ok_or(Malformed("its arrays are too long"))?;
        Ok(())
    }

    pub fn skip_tags(&mut self) -> Decoded<()> {
        let count = if self.is_flexible {
            self.input.get::<u32>()?
        } else {
            0
        };
        self.count_elements(count as usize)?;
        for _ in 0..count {
            let _tag = self.input.get::<u32>()?;
            self.input.bytes()?;
        }
        Ok(())
    }

    /// For a list of numbers or strings.
    pub fn nullable_list<T>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Decoded<T>,
    ) -> Decoded<Option<Vec<T>>> {
        let Some(count) = self.length(Self::i32)? else {
            return Ok(None);
        };
        self.count_elements(count)?;
        (0..count)
            .map(|_| read(self))
            .collect::<Decoded<_>>()
            .map(Some)
    }

    /// Null reads as empty.
    pub fn list<T>(&mut self, read: impl FnMut(&mut Self) -> Decoded<T>) -> Decoded<Vec<T>> {
        self.nullable_list(read).map(Option::unwrap_or_default)
    }

    pub fn nullable_structs<T>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Decoded<T>,
    ) -> Decoded<Option<Vec<T>>> {
        self.nullable_list(|it| read(it).and_then(|item| it.skip_tags().map(|()| item)))
    }

    pub fn structs<T>(&mut self, read: impl FnMut(&mut Self) -> Decoded<T>) -> Decoded<Vec<T>> {
        self.nullable_structs(read).map(Option::unwrap_or_default)
    }

    /// Reads a list of topics, each with a list of partitions and a value for each partition.
    pub fn by_partition<T>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Decoded<T>,
    ) -> Decoded<ByPartition<&'a str, T>> {
        self.structs(|it| Ok((it.text()?, it.structs(|it| Ok((it.i32()?, read(it)?)))?)))
    }

    /// The same, where each partition is only its number. The list of topics may be null.
    pub fn partitions(&mut self) -> Decoded<Option<ByPartition<&'a str, ()>>> {
        self.nullable_structs(|it| Ok((it.text()?, it.list(|it| Ok((it.i32()?, ())))?)))
    }
}

pub type ByPartition<Name, T> = Vec<(Name, Vec<(i32, T)>)>;

/// A response that is being written.
#[derive(Default)]
pub struct ResponseWriter {
    pub bytes: Vec<u8>,
    pub version: i16,
    pub is_flexible: bool,
}

impl ResponseWriter {
    pub fn new(correlation_id: i32, version: i16, is_flexible: bool) -> Self {
        let mut this = Self {
            bytes: Vec::with_capacity(128),
            version,
            is_flexible,
        };
        this.i32(0).i32(correlation_id).tags();
        this
    }

    pub fn into_frame(mut self) -> Vec<u8> {
        let length = (self.tags().bytes.len() - 4) as u32;
        self.bytes[..4].copy_from_slice(&length.to_be_bytes());
        self.bytes
    }

    /// Leaves room for the length of a byte string, and returns where that is.
    pub fn begin_blob(&mut self) -> usize {
        self.i32(0).bytes.len() - 4
    }

    /// Fills in that length. As a varint, it is padded to the same four bytes.
    pub fn end_blob(&mut self, start: usize) {
        let length = (self.bytes.len() - start - 4) as u32;
        let digit = |shift: u32, more: u8| ((length + 1) >> shift) as u8 & 0x7f | more;
        self.bytes[start..][..4].copy_from_slice(&match self.is_flexible {
            true => [
                digit(0, 0x80),
                digit(7, 0x80),
                digit(14, 0x80),
                digit(21, 0),
            ],
            false => length.to_be_bytes(),
        });
    }

    /// Ends a struct.
    pub fn tags(&mut self) -> &mut Self {
        self.bytes.extend(self.is_flexible.then_some(0));
        self
    }

    pub fn since(&mut self, version: i16, put: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        if self.version >= version {
            put(self)
        } else {
            self
        }
    }

    /// Writes a throttle time, which is always zero.
    pub fn throttle_since(&mut self, version: i16) -> &mut Self {
        self.since(version, |out| out.i32(0))
    }

    pub fn bool(&mut self, value: bool) -> &mut Self {
        self.i8(value.into())
    }

    pub fn uuid(&mut self, id: Uuid) -> &mut Self {
        self.bytes.extend_from_slice(&id.0);
        self
    }

    pub fn topic(&mut self, topic: TopicRef<'_>) -> &mut Self {
        match topic {
            TopicRef::Name(name) => self.text(name),
            TopicRef::Id(id) => self.uuid(id),
        }
    }

    pub fn nullable_text(&mut self, text: Option<&str>) -> &mut Self {
        let text = text.map(|text| &text[..text.floor_char_boundary(i16::MAX as usize)]);
        match self.is_flexible {
            true => text
                .map_or(0, |text| text.len() as u64 + 1)
                .put(&mut self.bytes),
            false => _ = self.i16(text.map_or(-1, |text| text.len() as i16)),
        }
        self.bytes
            .extend_from_slice(text.unwrap_or_default().as_bytes());
        self
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.nullable_text(Some(text))
    }

    /// The length of a list or a byte string.
    pub fn count(&mut self, count: usize) -> &mut Self {
        match self.is_flexible {
            true => (count as u64 + 1).put(&mut self.bytes),
            false => _ = self.i32(count as i32),
        }
        self
    }

    pub fn blob(&mut self, bytes: &[u8]) -> &mut Self {
        self.count(bytes.len()).bytes.extend_from_slice(bytes);
        self
    }

    pub fn empty_list(&mut self) -> &mut Self {
        self.count(0)
    }

    /// For a list of numbers or strings.
    pub fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        mut put: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        let items = items.into_iter();
        self.count(items.len());
        items.for_each(|item| _ = put(self, item));
        self
    }

    pub fn structs<T>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        mut put: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        self.list(items, |out, item| put(out, item).tags())
    }

    pub fn by_partition<T>(
        &mut self,
        topics: ByPartition<impl AsRef<str>, T>,
        mut put: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        self.structs(topics, |out, (name, partitions)| {
            out.text(name.as_ref())
                .structs(partitions, |out, (index, item)| put(out.i32(index), item))
        })
    }
}
