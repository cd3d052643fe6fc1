//! Puts a publish together from its frames: a method, a content header, and the parts of a body.

use std::rc::Rc;

use bytes::Bytes;

use super::routing::Address;
use crate::model::limits::{self, MAX_BODY_BYTES};
use crate::server::amqp::connection::session::{MemoryHold, Session};
use crate::server::amqp::fault::{Code, Outcome};
use crate::server::amqp::wire::frame::{Frame, Kind};
use crate::server::amqp::wire::properties::split_header;

/// A list of properties up to this size is covered by its channel's own charge.
const SMALL_LIST_BYTES: usize = 512;

#[derive(Default)]
pub struct Incoming {
    /// Stays for the next publish, which is likely to go the same way.
    pub address: Option<Rc<Address>>,
    stage: Stage,
    pub properties: Vec<u8>,
    body: Vec<u8>,
    hold: Option<MemoryHold>,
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
                    self.charge(session, list.len())?;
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
            (Stage::Body { bytes }, Kind::Body) => self.add_part(session, &payload, bytes)?,
            _ => return Err(unexpected_frame()),
        };
        if body.is_some() {
            self.stage = Stage::Method;
        }
        Ok(body)
    }

    /// The buffer doubles as parts come, and is never as large as a header merely claims.
    fn add_part(
        &mut self,
        session: &Rc<Session>,
        part: &[u8],
        whole_bytes: usize,
    ) -> Outcome<Option<Bytes>> {
        let length = self.body.len() + part.len();
        let capacity = self.body.capacity();
        if length > whole_bytes {
            return Err(Code::FrameError.because("a body is longer than its content header says"));
        }
        if length > capacity {
            let grown = length.max(2 * capacity).min(whole_bytes);
            self.charge(session, grown - capacity)?;
            self.body.reserve_exact(grown - self.body.len());
        }
        self.body.extend_from_slice(part);
        Ok((length == whole_bytes).then(|| std::mem::take(&mut self.body).into()))
    }

    fn charge(&mut self, session: &Rc<Session>, bytes: usize) -> Outcome<()> {
        match &mut self.hold {
            Some(hold) => hold.grow(bytes),
            None => session.hold(bytes).map(|hold| self.hold = Some(hold)),
        }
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
    Code::UnexpectedFrame
        .because("a publish is one method, one content header and its body, with nothing between")
}
