//! The reader thread: it reads replies, and has a lost connection [made again](super::connecting).

use std::collections::VecDeque;
use std::io;
use std::net::Shutdown;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};

use super::Link;
use super::connecting::unreachable;
use super::state::Incoming;
use super::transport::Transport;
use super::writer::FlushMode;
use crate::client::unexpected;
use crate::model::error::{Error, Result};
use crate::wire::{self, Head, Reply};

/// A delivered message keeps its whole receive buffer alive.
const BUFFER_BYTES: usize = 1 << 20;
const MAX_USED_BUFFERS: usize = 4;
const LEAST_READ_BYTES: usize = 4 << 10;

pub struct FrameReader {
    /// Which of the link's addresses it is connected to.
    pub place: usize,
    transport: Arc<Transport>,
    /// The received bytes, followed by free space.
    buffer: BytesMut,
    filled: usize,
    used: VecDeque<BytesMut>,
}

impl FrameReader {
    pub fn new(place: usize, transport: Arc<Transport>) -> Self {
        Self {
            place,
            transport,
            buffer: BytesMut::new(),
            filled: 0,
            used: VecDeque::new(),
        }
    }

    /// Returns the next frame if all of it has arrived.
    pub fn take(&mut self) -> Result<Option<(Head<Reply>, Bytes)>> {
        let Some(length) = self.next_length()?.filter(|length| *length <= self.filled) else {
            return Ok(None);
        };
        let frame = self.buffer.split_to(length).freeze();
        self.filled -= length;
        let head = Head::parse(&frame).map_err(unexpected)?;
        let rest = frame.slice(head.rest_at..);
        Ok(Some((head, rest)))
    }

    fn next_length(&self) -> Result<Option<usize>> {
        wire::frame_bytes(&self.buffer[..self.filled]).map_err(unexpected)
    }

    /// A buffer is used again once its messages have been dropped, since fresh memory costs a page
    /// fault for each 4 KiB.
    fn renew_buffer(&mut self, bytes: usize) {
        let free = self
            .used
            .iter_mut()
            .position(|used| used.try_reclaim(bytes))
            .and_then(|at| self.used.remove(at));
        let mut buffer = free.unwrap_or_else(|| BytesMut::with_capacity(bytes));
        buffer.extend_from_slice(&self.buffer[..self.filled]);
        buffer.resize(bytes, 0);
        let mut used = std::mem::replace(&mut self.buffer, buffer);
        if bytes == BUFFER_BYTES {
            used.clear();
            self.used.push_front(used);
        }
        self.used.truncate(if bytes == BUFFER_BYTES {
            MAX_USED_BUFFERS
        } else {
            0
        });
    }

    pub fn read(&mut self) -> io::Result<()> {
        let wanted = self
            .next_length()
            .ok()
            .flatten()
            .unwrap_or(0)
            .max(self.filled + LEAST_READ_BYTES);
        if self.buffer.len() < wanted {
            self.renew_buffer(wanted.max(BUFFER_BYTES));
        }
        match self.transport.read(&mut self.buffer[self.filled..]) {
            Ok(0) => return Err(io::Error::other("the server closed the connection")),
            Ok(length) => self.filled += length,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Err(io::Error::other("the server has stopped responding"));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl Link {
    pub(super) fn run_reader(&self, first_attempt: flume::Sender<Result<()>>) {
        let mut attempt = self.connect_to_any(0);
        first_attempt
            .send(attempt.as_ref().map(drop).map_err(Error::clone))
            .ok();
        while let Ok(mut frames) = attempt {
            let Err(cause) = self.read_replies(&mut frames);
            frames.transport.socket.shutdown(Shutdown::Both).ok();
            self.state().disconnect(&cause);
            attempt = self.reconnect(frames.place, cause);
        }
    }

    fn read_replies(&self, frames: &mut FrameReader) -> Result<std::convert::Infallible> {
        let mut incoming = Vec::new();
        loop {
            while let Some((head, rest)) = frames.take()? {
                incoming.push(Incoming::new(head, rest)?);
            }
            let mut state = self.state();
            incoming
                .drain(..)
                .try_for_each(|frame| state.receive(frame))?;
            state.flush_state.expects_reply = false;
            self.flush(state, FlushMode::NonBlocking);
            let address = &self.addresses[frames.place];
            frames
                .read()
                .map_err(|error| unreachable(address, &error))?;
        }
    }
}
