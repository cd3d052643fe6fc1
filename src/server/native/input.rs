//! Reads a connection's frames. Memory is charged as bytes arrive, whatever length a frame
//! declares. An idle connection holds no buffer.

use std::cell::Cell;
use std::rc::Rc;

use crate::model::codec::Malformed;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::limits;
use crate::runtime::net::{READ_BYTES, Stream};
use crate::server::context::ShardContext;
use crate::server::memory::Charge;
use crate::wire::{self, Head, Request};

/// This much of a long frame counts as activity, as a whole frame does.
const ACTIVITY_BYTES: usize = 16 << 10;
const HELLO_BYTES: usize = 16 << 10;

pub struct Input {
    stream: Stream,
    buffer: Vec<u8>,
    /// Where the last frame that was given out starts, and where the next does.
    last: usize,
    start: usize,
    charge: Charge,
    /// It grows whenever the client shows that it is alive.
    activity: Rc<Cell<u64>>,
}

pub struct Frame {
    pub head: Head<Request>,
    /// An error if there was no memory for it, in which case it has been skipped.
    pub rest: Result<Vec<u8>>,
}

fn malformed(what: Malformed) -> Error {
    Error::invalid(format!("a frame cannot be read: {what}"))
}

impl Input {
    pub fn new(context: &ShardContext, stream: Stream, unread: Vec<u8>) -> Self {
        Self {
            stream,
            buffer: unread,
            last: 0,
            start: 0,
            charge: Charge::new(context),
            activity: Rc::default(),
        }
    }

    pub fn activity(&self) -> Rc<Cell<u64>> {
        self.activity.clone()
    }

    /// Has the last frame be given out again.
    pub fn put_back(&mut self) {
        self.start = self.last;
    }

    pub fn into_unread(mut self) -> Vec<u8> {
        self.buffer.split_off(self.start)
    }

    pub async fn expect_magic(&mut self) -> Result<()> {
        while wire::MAGIC.starts_with(&self.buffer) {
            self.read(READ_BYTES, true).await?;
        }
        self.start = wire::MAGIC.len();
        if self.buffer.starts_with(wire::MAGIC) {
            return Ok(());
        }
        Err(Error::invalid(
            "this port speaks Tolva's native protocol; HTTP is on another, 7680 by default",
        ))
    }

    /// The first frame comes before the login, so it must be small.
    pub async fn first(&mut self, context: &ShardContext) -> Result<Frame> {
        while self.buffer.len() < self.start + wire::LENGTH_BYTES {
            self.read(HELLO_BYTES, true).await?;
        }
        let length = wire::frame_bytes(&self.buffer[self.start..]).map_err(malformed)?;
        limits::check_size("the first frame", length.unwrap_or(0), HELLO_BYTES)?;
        self.next(context).await
    }

    pub async fn next(&mut self, context: &ShardContext) -> Result<Frame> {
        loop {
            let unread = &self.buffer[self.start..];
            let length = wire::frame_bytes(unread).map_err(malformed)?;
            if let Some(frame) = length.and_then(|length| unread.get(..length)) {
                let head = Head::parse(frame).map_err(malformed)?;
                let length = frame.len();
                self.activity.update(|activity| activity + 1);
                return Ok(Frame {
                    rest: Ok(self.take(length, &head)),
                    head,
                });
            }
            self.compact();
            let missing = length.map_or(0, |length| length - self.buffer.len());
            if let Err(error) = self.make_room(context, missing).await {
                return self.skip(missing, error).await;
            }
            // A long frame is read to its end and no further, so that its buffer can be handed over
            // whole.
            self.read(
                if self.buffer.len() > READ_BYTES {
                    missing
                } else {
                    READ_BYTES
                },
                true,
            )
            .await?;
        }
    }

    /// The rest of the frame at `start`.
    fn take(&mut self, length: usize, head: &Head<Request>) -> Vec<u8> {
        let has_bulk = matches!(
            head.operation,
            Some(
                Request::Hello { .. }
                    | Request::Publish { .. }
                    | Request::Call { .. }
                    | Request::Transact { .. }
                    | Request::Route { .. }
            )
        );
        if has_bulk && length > READ_BYTES && length == self.buffer.len() {
            let mut rest = std::mem::take(&mut self.buffer);
            rest.drain(..head.rest_at);
            rest.shrink_to_fit();
            self.charge.release();
            return rest;
        }
        self.last = self.start;
        self.start += length;
        if has_bulk {
            self.buffer[self.last + head.rest_at..self.start].to_vec()
        } else {
            Vec::new()
        }
    }

    fn compact(&mut self) {
        self.buffer.drain(..std::mem::take(&mut self.start));
        if self.buffer.len() < READ_BYTES {
            self.buffer.shrink_to_fit();
            self.charge.release();
        }
    }

    /// Doubles the buffer of a long frame when it is nearly full.
    async fn make_room(&mut self, context: &ShardContext, missing: usize) -> Result<()> {
        let held = self.buffer.len();
        let spare = self.buffer.capacity() - self.buffer.len();
        if held >= READ_BYTES && spare < missing.min(READ_BYTES) {
            let more = missing.min(held);
            self.charge
                .grow(context, (held + more).saturating_sub(self.charge.bytes()))
                .await?;
            self.buffer.reserve_exact(more);
        }
        Ok(())
    }

    async fn skip(&mut self, mut missing: usize, error: Error) -> Result<Frame> {
        let head = Head::parse(&std::mem::take(&mut self.buffer)).map_err(|_| error.clone())?;
        self.charge.release();
        while missing > 0 {
            missing -= self.read(missing, false).await?;
        }
        Ok(Frame {
            head,
            rest: Err(error),
        })
    }

    async fn read(&mut self, most: usize, keeps: bool) -> Result<usize> {
        let Self {
            stream,
            buffer,
            activity,
            ..
        } = self;
        let before = buffer.len();
        let reading = std::future::poll_fn(|context| {
            stream.poll_read_with(context, most, |bytes| {
                buffer.extend_from_slice(if keeps { bytes } else { &[] })
            })
        });
        let Ok(length @ 1..) = reading.await else {
            return Err(Error::new(ErrorKind::Unreachable, "the client has gone"));
        };
        activity.update(|activity| {
            activity + ((before % ACTIVITY_BYTES + length) / ACTIVITY_BYTES) as u64
        });
        Ok(length)
    }
}
