//! The properties of a message, as its content header lists them.

use super::fields::{Fields, Put};
use super::frame::BASIC_CLASS;
use crate::model::codec::{Decoded, Malformed};

/// In the order of their flags, from the highest bit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Property {
    ContentType,
    ContentEncoding,
    Headers,
    DeliveryMode,
    Priority,
    CorrelationId,
    ReplyTo,
    Expiration,
    MessageId,
    Timestamp,
    Type,
    UserId,
    AppId,
    ClusterId,
}

const COUNT: usize = Property::ClusterId as usize + 1;

/// Each as its bytes, without the length before them.
#[derive(Clone, Copy, Default)]
pub struct Properties<'a>([Option<&'a [u8]>; COUNT]);

enum Width {
    Fixed(usize),
    Short,
    Long,
}

fn width(at: usize) -> Width {
    match at {
        _ if at == Property::Headers as usize => Width::Long,
        _ if at == Property::DeliveryMode as usize || at == Property::Priority as usize => {
            Width::Fixed(1)
        }
        _ if at == Property::Timestamp as usize => Width::Fixed(8),
        _ => Width::Short,
    }
}

/// The size of the body, and the list of properties.
pub fn split_header(payload: &[u8]) -> Decoded<(u64, &[u8])> {
    let mut fields = Fields::new(payload);
    match (fields.u16()?, fields.u16()?, fields.u64()?) {
        (BASIC_CLASS, _weight, body_bytes) => Ok((body_bytes, fields.rest())),
        _ => Err(Malformed("a content header does not have the class basic")),
    }
}

impl<'a> Properties<'a> {
    #[inline]
    pub fn parse(list: &'a [u8]) -> Decoded<Self> {
        let mut fields = Fields::new(list);
        let mut found = Self::default();
        let mut flags = fields.u16()?;
        while flags != 0 {
            let at = flags.leading_zeros() as usize;
            let slot = found
                .0
                .get_mut(at)
                .ok_or(Malformed("a content header has an unknown property"))?;
            *slot = Some(match width(at) {
                Width::Fixed(bytes) => fields.take(bytes)?,
                Width::Short => fields.short()?,
                Width::Long => fields.long()?,
            });
            flags ^= 0x8000 >> at;
        }
        if fields.rest().is_empty() {
            Ok(found)
        } else {
            Err(Malformed("there is unexpected data after the properties"))
        }
    }

    pub fn put(&self, out: &mut Vec<u8>) {
        let present = || {
            self.0
                .iter()
                .enumerate()
                .filter_map(|(at, value)| Some((at, (*value)?)))
        };
        out.extend_from_slice(
            &present()
                .fold(0_u16, |flags, (at, _)| flags | 0x8000 >> at)
                .to_be_bytes(),
        );
        for (at, value) in present() {
            match width(at) {
                Width::Fixed(_) => out.extend_from_slice(value),
                Width::Short => out.put_short(value),
                Width::Long => out.put_long(|out| out.extend_from_slice(value)),
            }
        }
    }
}

impl<'a> std::ops::Index<Property> for Properties<'a> {
    type Output = Option<&'a [u8]>;

    fn index(&self, property: Property) -> &Self::Output {
        &self.0[property as usize]
    }
}

impl std::ops::IndexMut<Property> for Properties<'_> {
    fn index_mut(&mut self, property: Property) -> &mut Self::Output {
        &mut self.0[property as usize]
    }
}
