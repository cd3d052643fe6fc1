//! ```text
//! kind: u8 | channel: u16 | length: u32 | payload | 0xCE
//! ```

use bytes::{Buf, Bytes};

use super::fields::Put;
use crate::model::codec::{Decoded, Malformed};
use crate::model::gather::Gather;

pub const PROTOCOL_HEADER: &[u8] = b"AMQP\x00\x00\x09\x01";
pub const HEARTBEAT: &[u8] = &[Kind::Heartbeat as u8, 0, 0, 0, 0, 0, 0, END];
/// The largest frame that the server offers, and the least that a client may ask for instead.
pub const MAX_BYTES: usize = 128 << 10;
pub const MIN_BYTES: usize = 4 << 10;
pub const BASIC_CLASS: u16 = 60;

const HEAD_BYTES: usize = 7;
const FRAMING_BYTES: usize = HEAD_BYTES + 1;
const END: u8 = 0xce;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

pub struct Frame {
    pub kind: Kind,
    pub channel: u16,
    pub payload: Bytes,
}

impl Frame {
    /// Splits the first frame off `input`, if all of it is there.
    #[inline]
    pub fn split(input: &mut Bytes, max_bytes: usize) -> Decoded<Option<Self>> {
        let Some(&[kind, high, low, ref length @ ..]) = input.first_chunk::<HEAD_BYTES>() else {
            return Ok(None);
        };
        let kind = match kind {
            1 => Kind::Method,
            2 => Kind::Header,
            3 => Kind::Body,
            8 => Kind::Heartbeat,
            _ => return Err(Malformed("it has an unknown type")),
        };
        let length = u32::from_be_bytes(*length) as usize;
        // Some clients do not count the framing, and RabbitMQ lets them.
        if length > max_bytes {
            return Err(Malformed("it is longer than the negotiated frame_max"));
        }
        match input.get(HEAD_BYTES + length) {
            None => return Ok(None),
            Some(&END) => {}
            Some(_) => return Err(Malformed("it does not end with 0xCE")),
        }
        let payload = input.slice(HEAD_BYTES..HEAD_BYTES + length);
        input.advance(FRAMING_BYTES + length);
        Ok(Some(Self {
            kind,
            channel: u16::from_be_bytes([high, low]),
            payload,
        }))
    }

    /// Whether `input` starts with a frame of an allowed length that has not all come.
    pub fn is_unfinished(input: &[u8], max_bytes: usize) -> bool {
        Self::payload_bytes(input)
            .is_none_or(|length| length <= max_bytes && input.len() < FRAMING_BYTES + length)
    }

    /// How much the frame at the start of `input` still lacks, as far as that is known.
    pub fn missing_bytes(input: &[u8]) -> usize {
        (FRAMING_BYTES + Self::payload_bytes(input).unwrap_or(0)).saturating_sub(input.len())
    }

    fn payload_bytes(input: &[u8]) -> Option<usize> {
        let [_, _, _, length @ ..] = input.first_chunk::<HEAD_BYTES>()?;
        Some(u32::from_be_bytes(*length) as usize)
    }

    /// Its class and method, or 0 if it is not a method.
    pub fn method(&self) -> u32 {
        self.payload
            .first_chunk()
            .filter(|_| self.kind == Kind::Method)
            .map_or(0, |id| u32::from_be_bytes(*id))
    }
}

/// Writes the frames of one channel.
#[derive(Clone, Copy)]
pub struct Framer {
    pub channel: u16,
    pub max_bytes: usize,
}

impl Framer {
    #[inline]
    fn frame(self, out: &mut Vec<u8>, kind: Kind, put_payload: impl FnOnce(&mut Vec<u8>)) {
        let [high, low] = self.channel.to_be_bytes();
        out.extend_from_slice(&[kind as u8, high, low]);
        out.put_long(put_payload);
        out.push(END);
    }

    #[inline]
    pub fn method(self, out: &mut Vec<u8>, id: u32, put_arguments: impl FnOnce(&mut Vec<u8>)) {
        self.frame(out, Kind::Method, |out| {
            out.extend_from_slice(&id.to_be_bytes());
            put_arguments(out);
        });
    }

    /// `body` lies within `source`.
    #[inline]
    pub fn content(
        self,
        out: &mut Gather,
        source: &Bytes,
        body: &[u8],
        put_properties: impl FnOnce(&mut Vec<u8>),
    ) {
        self.frame(out.own(), Kind::Header, |out| {
            out.extend_from_slice(&(u32::from(BASIC_CLASS) << 16).to_be_bytes());
            out.extend_from_slice(&(body.len() as u64).to_be_bytes());
            put_properties(out);
        });
        for part in body.chunks(self.max_bytes - FRAMING_BYTES) {
            let [high, low] = self.channel.to_be_bytes();
            out.own().extend_from_slice(&[Kind::Body as u8, high, low]);
            out.own()
                .extend_from_slice(&(part.len() as u32).to_be_bytes());
            out.add(source, part);
            out.own().push(END);
        }
    }
}
