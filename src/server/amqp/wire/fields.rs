//! Numbers, strings and field tables, with RabbitMQ's type tags.
//!
//! AMQP has more types than a header of the engine does. So reading a table also gives its *shape*,
//! which is the tag of each value in order, and writing it under that shape gives the same bytes
//! again.

use bytes::{BufMut, Bytes};

use crate::model::codec::{Decoded, Malformed, Reader, utf8};
use crate::model::header::{Header, HeaderValue};
use crate::model::limits::MAX_HEADER_DEPTH;

pub type Table = Vec<Header>;

#[derive(Clone, Copy)]
pub struct Fields<'a>(Reader<'a>);

macro_rules! numbers {
    ($($type:ident)+) => {$(
        #[inline]
        pub fn $type(&mut self) -> Decoded<$type> {
            self.0.array().map($type::from_be_bytes)
        }
    )+};
}

impl<'a> Fields<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(Reader(bytes))
    }

    numbers!(u8 u16 u32 u64);

    pub fn rest(self) -> &'a [u8] {
        self.0.0
    }

    pub fn take(&mut self, count: usize) -> Decoded<&'a [u8]> {
        self.0.take(count)
    }

    pub fn bits<const N: usize>(&mut self) -> Decoded<[bool; N]> {
        self.u8()
            .map(|bits| std::array::from_fn(|at| bits >> at & 1 == 1))
    }

    #[inline]
    pub fn short(&mut self) -> Decoded<&'a [u8]> {
        self.u8().and_then(|length| self.0.take(length.into()))
    }

    #[inline]
    pub fn name(&mut self) -> Decoded<&'a str> {
        self.short().and_then(utf8)
    }

    pub fn long(&mut self) -> Decoded<&'a [u8]> {
        self.u32().and_then(|length| self.0.take(length as usize))
    }

    pub fn table(&mut self) -> Decoded<Table> {
        Self::new(self.long()?).entries(&mut Vec::new())
    }

    /// Reads all that is left as a table that has no length before it.
    pub fn entries(self, shape: &mut Vec<u8>) -> Decoded<Table> {
        self.entries_within(shape, MAX_HEADER_DEPTH)
    }

    fn entries_within(self, shape: &mut Vec<u8>, levels: usize) -> Decoded<Table> {
        self.until_end(|this| Ok((this.name()?.to_owned(), this.value(shape, levels)?)))
    }

    fn until_end<T>(mut self, mut next: impl FnMut(&mut Self) -> Decoded<T>) -> Decoded<Vec<T>> {
        std::iter::from_fn(|| (!self.0.is_empty()).then(|| next(&mut self))).collect()
    }

    fn value(&mut self, shape: &mut Vec<u8>, levels: usize) -> Decoded<HeaderValue> {
        let tag = self.u8()?;
        let inner = levels
            .checked_sub(1)
            .ok_or(Malformed("a table is nested too deeply"));
        shape.push(tag);
        Ok(match tag {
            b'V' => HeaderValue::Null,
            b't' => (self.u8()? != 0).into(),
            b'b' => i64::from(self.u8()?.cast_signed()).into(),
            b'B' => i64::from(self.u8()?).into(),
            b's' => i64::from(self.u16()?.cast_signed()).into(),
            b'u' => i64::from(self.u16()?).into(),
            b'I' => self.u32()?.cast_signed().into(),
            b'i' => self.u32()?.into(),
            b'l' | b'L' | b'T' => self.u64()?.cast_signed().into(),
            b'f' => f64::from(f32::from_bits(self.u32()?)).into(),
            b'd' => f64::from_bits(self.u64()?).into(),
            b'D' => spell_decimal(self.u8()?.into(), self.u32()?.cast_signed()).into(),
            b'S' => HeaderValue::text_or_bytes(self.long()?),
            b'x' => Bytes::copy_from_slice(self.long()?).into(),
            b'A' => HeaderValue::List(
                Self::new(self.long()?).until_end(|this| this.value(shape, inner?))?,
            ),
            b'F' => HeaderValue::Table(Self::new(self.long()?).entries_within(shape, inner?)?),
            _ => return Err(Malformed("a table has a value of an unknown type")),
        })
    }
}

pub fn find<'a>(table: &'a [Header], name: &str) -> Option<&'a HeaderValue> {
    table
        .iter()
        .find(|(found, _)| found == name)
        .map(|(_, value)| value)
}

fn spell_decimal(scale: usize, value: i32) -> String {
    let sign = if value < 0 { "-" } else { "" };
    let digits = format!("{:01$}", value.unsigned_abs(), scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    format!(
        "{sign}{whole}{}{fraction}",
        if scale > 0 { "." } else { "" }
    )
}

/// The tags that values are to be written with. Once they run out, each value gets the tag that
/// every client reads.
pub type Shape<'a> = &'a [u8];

pub trait Put {
    /// Cuts it to 255 bytes.
    fn put_short(&mut self, bytes: impl AsRef<[u8]>);
    fn put_long(&mut self, put: impl FnOnce(&mut Self));
    fn put_entry(&mut self, header: &Header, shape: &mut Shape<'_>);
    fn put_value(&mut self, value: &HeaderValue, shape: &mut Shape<'_>);
}

impl Put for Vec<u8> {
    #[inline]
    fn put_short(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = &bytes.as_ref()[..bytes.as_ref().len().min(255)];
        self.push(bytes.len() as u8);
        self.extend_from_slice(bytes);
    }

    #[inline]
    fn put_long(&mut self, put: impl FnOnce(&mut Self)) {
        self.extend_from_slice(&[0; 4]);
        let start = self.len();
        put(self);
        let length = (self.len() - start) as u32;
        self[start - 4..start].copy_from_slice(&length.to_be_bytes());
    }

    fn put_entry(&mut self, (name, value): &Header, shape: &mut Shape<'_>) {
        self.put_short(&name[..name.floor_char_boundary(255)]);
        self.put_value(value, shape);
    }

    fn put_value(&mut self, value: &HeaderValue, shape: &mut Shape<'_>) {
        let tag = tag_for(value, shape.split_off_first().copied());
        self.push(tag);
        match (value, tag) {
            (HeaderValue::Null, _) => {}
            (HeaderValue::Bool(value), _) => self.push((*value).into()),
            (HeaderValue::Int(value), b'b' | b'B') => self.push(*value as u8),
            (HeaderValue::Int(value), b's' | b'u') => self.put_u16(*value as u16),
            (HeaderValue::Int(value), b'I' | b'i') => self.put_u32(*value as u32),
            (HeaderValue::Int(value), _) => self.put_i64(*value),
            (HeaderValue::Float(value), b'f') => self.put_f32(*value as f32),
            (HeaderValue::Float(value), _) => self.put_f64(*value),
            (HeaderValue::Text(text), b'D') => {
                self.push(
                    text.split_once('.')
                        .map_or(0, |(_, fraction)| fraction.len() as u8),
                );
                self.put_i32(text.replace('.', "").parse().unwrap_or(0));
            }
            (HeaderValue::Text(text), _) => {
                self.put_long(|out| out.extend_from_slice(text.as_bytes()))
            }
            (HeaderValue::Bytes(bytes), _) => self.put_long(|out| out.extend_from_slice(bytes)),
            (HeaderValue::List(values), _) => {
                self.put_long(|out| values.iter().for_each(|it| out.put_value(it, shape)))
            }
            (HeaderValue::Table(table), _) => {
                self.put_long(|out| table.iter().for_each(|it| out.put_entry(it, shape)))
            }
        }
    }
}

fn tag_for(value: &HeaderValue, wanted: Option<u8>) -> u8 {
    let (usual, others): (u8, &[u8]) = match value {
        HeaderValue::Null => (b'V', b""),
        HeaderValue::Bool(_) => (b't', b""),
        HeaderValue::Int(value) => (
            if i32::try_from(*value).is_ok() {
                b'I'
            } else {
                b'l'
            },
            b"bBsuIilT",
        ),
        HeaderValue::Float(_) => (b'd', b"f"),
        HeaderValue::Text(_) => (b'S', b"D"),
        HeaderValue::Bytes(_) => (b'x', b"S"),
        HeaderValue::List(_) => (b'A', b""),
        HeaderValue::Table(_) => (b'F', b""),
    };
    // Few clients read the `L` that some write.
    wanted
        .map(|tag| if tag == b'L' { b'l' } else { tag })
        .filter(|tag| others.contains(tag))
        .unwrap_or(usual)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(value: &[u8]) -> (HeaderValue, Vec<u8>) {
        let entry = [b"\x01k", value].concat();
        let mut shape = Vec::new();
        let mut written = Vec::new();
        let mut table = Fields::new(&entry).entries(&mut shape).unwrap();
        written.put_entry(&table[0], &mut &shape[..]);
        (table.remove(0).1, written.split_off(2))
    }

    #[test]
    fn every_type_comes_back_as_the_same_bytes() {
        let cases: [(&[u8], HeaderValue); 15] = [
            (b"V", HeaderValue::Null),
            (b"t\x01", true.into()),
            (b"b\xff", (-1).into()),
            (b"B\xff", 255.into()),
            (b"s\xff\xfe", (-2).into()),
            (b"u\xff\xfe", 65_534.into()),
            (b"i\xff\xff\xff\xff", u32::MAX.into()),
            (b"l\0\0\0\0\0\0\0\x07", 7.into()),
            (b"T\0\0\0\0\0\0\0\x07", 7.into()),
            (b"f\x3f\xc0\0\0", 1.5.into()),
            (b"D\x03\xff\xff\xff\xce", "-0.050".into()),
            (b"D\0\x80\0\0\0", "-2147483648".into()),
            (b"S\0\0\0\x01\xff", vec![255].into()),
            (b"x\0\0\0\x01a", b"a".to_vec().into()),
            (
                b"A\0\0\0\x07F\0\0\0\0B\x01",
                HeaderValue::List(vec![HeaderValue::Table(vec![]), 1.into()]),
            ),
        ];
        for (bytes, value) in cases {
            assert_eq!(read(bytes), (value, bytes.to_vec()));
        }
    }

    #[test]
    fn deep_nesting_and_false_lengths_are_errors() {
        let deep = (0..=MAX_HEADER_DEPTH)
            .fold(HeaderValue::Null, |inner, _| HeaderValue::List(vec![inner]));
        let mut nested = Vec::new();
        nested.put_entry(&("k".to_owned(), deep), &mut &[][..]);
        for bytes in [&nested[..], b"\x01kS\xff\xff\xff\xff", b"\x01k?"] {
            assert!(Fields::new(bytes).entries(&mut Vec::new()).is_err());
        }
    }
}
