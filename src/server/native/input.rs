//! Reads a connection's frames. Memory is charged as bytes arrive, whatever length a frame
//! declares. An idle connection holds no buffer.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use crate::model::codec::Malformed;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::limits;
use crate::runtime::net::{READ_BYTES, Stream};
use crate::server::context::ShardContext;
use crate::server::memory::{Account, Charge, MemoryWait, Pool, TINY_BYTES, read_more};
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
    account: Arc<Account>,
    charge: Charge,
    /// It grows whenever the client shows that it is alive.
    activity: Rc<Cell<u64>>,
}

pub struct Frame {
    pub head: Head<Request>,
    /// An error if there was no memory for it, in which case it has been skipped.
    pub rest: Result<Payload>,
}

/// What follows a frame's fields.
pub struct Payload {
    pub bytes: Vec<u8>,
    /// A short publish has none yet: its channel decides whether it must wait.
    pub charge: Charge,
}

fn malformed(what: Malformed) -> Error {
    Error::invalid(format!("a frame cannot be read: {what}"))
}

impl Input {
    pub fn new(account: &Arc<Account>, stream: Stream, unread: Vec<u8>) -> Self {
        Self {
            stream,
            buffer: unread,
            last: 0,
            start: 0,
            account: account.clone(),
            charge: account.charge(Pool::Requests),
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

    pub fn take_unread(&mut self) -> Vec<u8> {
        self.buffer.split_off(self.start)
    }

    pub async fn expect_magic(&mut self) -> Result<()> {
        while wire::MAGIC.starts_with(&self.buffer) {
            self.read(TINY_BYTES, true).await?;
        }
        self.start = wire::MAGIC.len();
        if self.buffer.starts_with(wire::MAGIC) {
            return Ok(());
        }
        Err(Error::invalid(
            "this port serves Tolva's native protocol; HTTP uses another port, 7680 by default",
        ))
    }

    /// The first frame comes before the login, so it must be small.
    pub async fn first(&mut self, context: &ShardContext) -> Result<Frame> {
        while self.buffer.len() < self.start + wire::LENGTH_BYTES {
            self.read(TINY_BYTES, true).await?;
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
                    rest: self.take(context, length, &head).await,
                    head,
                });
            }
            self.compact();
            let missing = length.map_or(0, |length| length - self.buffer.len());
            let Self {
                stream,
                buffer,
                charge,
                ..
            } = self;
            let before = buffer.len();
            match read_more(
                context,
                stream,
                buffer,
                charge,
                missing,
                MemoryWait::Bounded,
            )
            .await
            {
                Ok(length) => self.note_read(before, length)?,
                Err(error) => return self.skip(missing, error).await,
            }
        }
    }

    /// The rest of the frame at `start`.
    async fn take(
        &mut self,
        context: &ShardContext,
        length: usize,
        head: &Head<Request>,
    ) -> Result<Payload> {
        let is_call = matches!(
            head.operation,
            Some(Request::Call { .. } | Request::Transact { .. } | Request::Route { .. })
        );
        let has_bulk = is_call
            || matches!(
                head.operation,
                Some(Request::Hello { .. } | Request::Publish { .. })
            );
        // A long frame has been read to its end and no further, so its buffer is handed over whole.
        if has_bulk && length > READ_BYTES && length == self.buffer.len() {
            let mut bytes = std::mem::take(&mut self.buffer);
            bytes.drain(..head.rest_at);
            bytes.shrink_to_fit();
            let charge = self.charge.take();
            return Ok(Payload { bytes, charge });
        }
        self.last = self.start;
        self.start += length;
        let mut charge = self.account.charge(Pool::Requests);
        if is_call {
            Box::pin(charge.grow(context, length)).await?;
        }
        let bytes = match has_bulk {
            true => self.buffer[self.last + head.rest_at..self.start].to_vec(),
            false => Vec::new(),
        };
        Ok(Payload { bytes, charge })
    }

    fn compact(&mut self) {
        if self.start > 0 {
            self.buffer.drain(..std::mem::take(&mut self.start));
            self.buffer.shrink_to_fit();
            self.charge.set_for_buffer(self.buffer.len());
        }
    }

    async fn skip(&mut self, mut missing: usize, error: Error) -> Result<Frame> {
        let head = Head::parse(&std::mem::take(&mut self.buffer)).map_err(|_| error.clone())?;
        self.charge.set(0);
        while missing > 0 {
            missing -= self.read(missing, false).await?;
        }
        Ok(Frame {
            head,
            rest: Err(error),
        })
    }

    async fn read(&mut self, most: usize, keeps: bool) -> Result<usize> {
        let Self { stream, buffer, .. } = self;
        let before = buffer.len();
        let reading = std::future::poll_fn(|context| {
            stream.poll_read_with(context, most, |bytes| {
                buffer.extend_from_slice(if keeps { bytes } else { &[] })
            })
        });
        let length = reading.await.unwrap_or(0);
        self.note_read(before, length).map(|()| length)
    }

    /// Fails if a read that followed `before` bytes has brought nothing.
    fn note_read(&self, before: usize, length: usize) -> Result<()> {
        if length == 0 {
            return Err(Error::new(
                ErrorKind::Unreachable,
                "the client has disconnected",
            ));
        }
        let steps = (before % ACTIVITY_BYTES + length) / ACTIVITY_BYTES;
        self.activity.update(|activity| activity + steps as u64);
        Ok(())
    }
}
