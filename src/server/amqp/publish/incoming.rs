//! Puts a publish together from its frames: a method, a content header, and the parts of a body.

use std::rc::Rc;

use bytes::Bytes;

use super::routing::Address;
use crate::model::limits::{self, MAX_BODY_BYTES};
use crate::server::amqp::connection::session::{MemoryHold, Session};
use crate::server::amqp::fault::{Code, Outcome};
use crate::server::amqp::wire::frame::{Frame, Kind};
use crate::server::amqp::wire::properties::split_header;
use crate::server::memory::{Charge, next_capacity};

/// A list of properties up to this size is covered by its channel's own charge.
const SMALL_LIST_BYTES: usize = 512;

#[derive(Default)]
pub struct Incoming {
    /// Stays for the next publish, which is likely to go the same way.
    pub address: Option<Rc<Address>>,
    stage: Stage,
    pub properties: Vec<u8>,
    body: Vec<u8>,
    /// For a body that comes in several frames. It goes with the publish.
    pub body_charge: Option<Charge>,
    /// For a long list of properties.
    hold: Option<MemoryHold>,
}

/// The next size of a body's buffer.
#[derive(Clone, Copy)]
pub struct Growth {
    pub capacity: usize,
    /// The size that the content header declares.
    pub whole_bytes: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Method,
    Header,
    Body {
        bytes: usize,
    },
}

impl Incoming {
    pub fn is_in_progress(&self) -> bool {
        self.stage != Stage::Method
    }

    #[inline]
    pub fn begin(&mut self, exchange: &str, routing_key: &str, is_mandatory: bool) {
        if !self
            .address
            .as_ref()
            .is_some_and(|last| last.is(exchange, routing_key, is_mandatory))
        {
            self.address = Some(Rc::new(Address::new(exchange, routing_key, is_mandatory)));
        }
        self.stage = Stage::Header;
    }

    /// What must be charged, and given to [`Self::grow`], before `frame` can be added.
    #[inline]
    pub fn growth_for(&self, frame: &Frame) -> Option<Growth> {
        let (Stage::Body { bytes }, Kind::Body) = (self.stage, frame.kind) else {
            return None;
        };
        let length = self.body.len() + frame.payload.len();
        let is_whole = self.body.is_empty() && length == bytes;
        (!is_whole && length > self.body.capacity() && length <= bytes).then(|| Growth {
            capacity: next_capacity(length, bytes),
            whole_bytes: bytes,
        })
    }

    pub fn grow(&mut self, charge: Charge) {
        self.body.reserve_exact(charge.bytes() - self.body.len());
        self.body_charge = Some(charge);
    }

    /// Returns the body once it is whole.
    #[inline]
    pub fn add_frame(
        &mut self,
        session: &Rc<Session>,
        Frame { kind, payload, .. }: Frame,
    ) -> Outcome<Option<Bytes>> {
        let body = match (self.stage, kind) {
            (Stage::Header, Kind::Header) => {
                let (bytes, list) = split_header(&payload)?;
                limits::check_size("the message body", bytes as usize, MAX_BODY_BYTES)?;
                if list.len() > SMALL_LIST_BYTES {
                    self.hold = Some(session.hold(list.len())?);
                }
                self.properties.extend_from_slice(list);
                self.stage = Stage::Body {
                    bytes: bytes as usize,
                };
                (bytes == 0).then(Bytes::new)
            }
            (Stage::Body { bytes }, Kind::Body)
                if payload.len() == bytes && self.body.is_empty() =>
            {
                Some(payload)
            }
            (Stage::Body { bytes }, Kind::Body) => self.add_part(&payload, bytes)?,
            _ => return Err(unexpected_frame()),
        };
        if body.is_some() {
            self.stage = Stage::Method;
        }
        Ok(body)
    }

    fn add_part(&mut self, part: &[u8], whole_bytes: usize) -> Outcome<Option<Bytes>> {
        let length = self.body.len() + part.len();
        if length > whole_bytes {
            return Err(
                Code::FrameError.because("a body is longer than the size in its content header")
            );
        }
        debug_assert!(length <= self.body.capacity(), "the part is not charged");
        self.body.extend_from_slice(part);
        Ok((length == whole_bytes).then(|| std::mem::take(&mut self.body).into()))
    }

    /// Frees the buffers of a publish that has been read.
    #[inline]
    pub fn finish(&mut self) {
        self.properties.clear();
        if self.hold.take().is_some() {
            self.properties.shrink_to(SMALL_LIST_BYTES);
        }
    }
}

pub fn unexpected_frame() -> crate::server::amqp::Fault {
    Code::UnexpectedFrame.because(
        "a publish must consist of one method, one content header and the body, with no other \
         frames between them",
    )
}
