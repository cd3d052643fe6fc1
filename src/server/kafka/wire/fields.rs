//! Numbers, strings and arrays, in the layout that has no tagged fields.

use crate::model::codec::{Decoded, Malformed, Reader, utf8};

/// The most array elements in one request. An element costs the server much more than it costs the
/// client.
const MAX_ELEMENTS: usize = 32 << 10;

pub struct FieldReader<'a> {
    input: Reader<'a>,
    pub version: i16,
    elements_left: usize,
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
            elements_left: MAX_ELEMENTS,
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

    fn take(&mut self, length: i32) -> Decoded<Option<&'a [u8]>> {
        usize::try_from(length)
            .ok()
            .map(|length| self.input.take(length))
            .transpose()
    }

    pub fn nullable_text(&mut self) -> Decoded<Option<&'a str>> {
        self.i16()
            .and_then(|length| self.take(length.into()))?
            .map(utf8)
            .transpose()
    }

    pub fn text(&mut self) -> Decoded<&'a str> {
        self.nullable_text()?
            .ok_or(Malformed("a string that must be there is null"))
    }

    /// Null reads as empty.
    pub fn bytes(&mut self) -> Decoded<&'a [u8]> {
        self.i32()
            .and_then(|length| self.take(length))
            .map(Option::unwrap_or_default)
    }

    pub fn nullable_list<T>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Decoded<T>,
    ) -> Decoded<Option<Vec<T>>> {
        let Ok(count) = usize::try_from(self.i32()?) else {
            return Ok(None);
        };
        self.elements_left = self
            .elements_left
            .checked_sub(count)
            .ok_or(Malformed("its arrays are too long"))?;
        (0..count)
            .map(|_| read(self))
            .collect::<Decoded<_>>()
            .map(Some)
    }

    /// Null reads as empty.
    pub fn list<T>(&mut self, read: impl FnMut(&mut Self) -> Decoded<T>) -> Decoded<Vec<T>> {
        self.nullable_list(read).map(Option::unwrap_or_default)
    }

    /// Reads a list of topics, each with a list of partitions and a value for each partition.
    pub fn by_partition<T>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Decoded<T>,
    ) -> Decoded<ByPartition<&'a str, T>> {
        self.list(|it| Ok((it.text()?, it.list(|it| Ok((it.i32()?, read(it)?)))?)))
    }
}

pub type ByPartition<Name, T> = Vec<(Name, Vec<(i32, T)>)>;

/// A response that is being written.
pub struct ResponseWriter {
    pub bytes: Vec<u8>,
    pub version: i16,
}

impl ResponseWriter {
    pub fn new(correlation_id: i32, version: i16) -> Self {
        let mut this = Self {
            bytes: Vec::with_capacity(128),
            version,
        };
        this.i32(0).i32(correlation_id);
        this
    }

    pub fn into_frame(mut self) -> Vec<u8> {
        self.set_length(0);
        self.bytes
    }

    /// Fills in the length field at `start` with the number of bytes that follow it.
    pub fn set_length(&mut self, start: usize) {
        let length = (self.bytes.len() - start - 4) as u32;
        self.bytes[start..][..4].copy_from_slice(&length.to_be_bytes());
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

    pub fn nullable_text(&mut self, text: Option<&str>) -> &mut Self {
        let text = text.map(|text| &text[..text.floor_char_boundary(i16::MAX as usize)]);
        self.i16(text.map_or(-1, |text| text.len() as i16))
            .bytes
            .extend_from_slice(text.unwrap_or_default().as_bytes());
        self
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.nullable_text(Some(text))
    }

    pub fn blob(&mut self, bytes: &[u8]) -> &mut Self {
        self.i32(bytes.len() as i32).bytes.extend_from_slice(bytes);
        self
    }

    pub fn empty_list(&mut self) -> &mut Self {
        self.i32(0)
    }

    pub fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        mut put: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        let items = items.into_iter();
        self.i32(items.len() as i32);
        items.for_each(|item| _ = put(self, item));
        self
    }

    pub fn by_partition<T>(
        &mut self,
        topics: ByPartition<impl AsRef<str>, T>,
        mut put: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        self.list(topics, |out, (name, partitions)| {
            out.text(name.as_ref())
                .list(partitions, |out, (index, item)| put(out.i32(index), item))
        })
    }
}
