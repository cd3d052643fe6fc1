//! Reads a connection's frames. An idle connection holds no buffer.

use std::collections::VecDeque;
use std::rc::Rc;

use bytes::{Buf, Bytes};

use crate::model::codec::Decoded;
use crate::runtime::net::Stream;
use crate::server::amqp::wire::frame;
use crate::server::amqp::wire::frame::{Frame, Kind, PROTOCOL_HEADER};
use crate::server::amqp::wire::method::id;
use crate::server::memory::{Charge, MemoryWait, Pool, read_more};
use crate::server::supervisor::Supervisor;

/// How much may be read past a publish that is blocked, in search of acks.
const AHEAD_BYTES: usize = 2 << 20;
/// The largest frame before the client has logged in.
const FIRST_FRAME_BYTES: usize = 16 << 10;

pub struct Input {
    supervisor: Rc<Supervisor>,
    stream: Stream,
    /// Frames share the buffer of the read that completed them.
    unread: Bytes,
    partial: Vec<u8>,
    /// For those two. It is not in the pool of message bodies, so that a body which has been given
    /// its memory can be read to its end.
    buffer_charge: Charge,
    pub max_frame_bytes: usize,
    /// Frames that wait behind a publish that is blocked.
    ahead: VecDeque<Frame>,
    /// How many of those an ack must not overtake.
    barriers: usize,
    ahead_bytes: usize,
    ahead_charge: Charge,
}

fn is_barrier(frame: &Frame) -> bool {
    frame.kind == Kind::Method && frame.method() != id::PUBLISH
}

fn memory_bytes(frame: &Frame) -> usize {
    frame.payload.len() + size_of::<Frame>()
}

impl Input {
    pub fn new(supervisor: &Rc<Supervisor>, stream: Stream) -> Self {
        Self {
            stream,
            unread: Bytes::new(),
            partial: Vec::new(),
            max_frame_bytes: FIRST_FRAME_BYTES,
            ahead: VecDeque::new(),
            barriers: 0,
            ahead_bytes: 0,
            supervisor: supervisor.clone(),
            buffer_charge: supervisor.account.charge(Pool::Work),
            ahead_charge: supervisor.account.charge(Pool::State),
        }
    }

    /// Whether the client starts as AMQP 0-9-1 does.
    pub async fn read_protocol_header(&mut self) -> bool {
        while self.unread.len() < PROTOCOL_HEADER.len()
            && PROTOCOL_HEADER.starts_with(&self.unread)
            && self.read().await
        {}
        let is_amqp = self.unread.starts_with(PROTOCOL_HEADER);
        self.unread
            .advance(if is_amqp { PROTOCOL_HEADER.len() } else { 0 });
        is_amqp
    }

    /// The next frame, if it has come.
    #[inline]
    pub fn next(&mut self) -> Decoded<Option<Frame>> {
        let Some(frame) = self.ahead.pop_front() else {
            return self.next_from_socket();
        };
        self.barriers -= usize::from(is_barrier(&frame));
        self.ahead_bytes -= memory_bytes(&frame);
        if self.ahead.is_empty() {
            self.ahead = VecDeque::new();
            self.ahead_charge.set(0);
        }
        Ok(Some(frame))
    }

    #[inline]
    pub fn next_from_socket(&mut self) -> Decoded<Option<Frame>> {
        Frame::split(&mut self.unread, self.max_frame_bytes)
    }

    pub fn can_read_ahead(&mut self) -> bool {
        self.barriers == 0
            && self.ahead_bytes < AHEAD_BYTES
            && self.ahead_charge.try_cover(self.ahead_bytes)
    }

    /// Keeps a frame until the blocked publish before it is done.
    pub fn defer(&mut self, mut frame: Frame) {
        frame.payload = Bytes::copy_from_slice(&frame.payload);
        self.barriers += usize::from(is_barrier(&frame));
        self.ahead_bytes += memory_bytes(&frame);
        self.ahead.push_back(frame);
    }

    /// For a connection that is not read until its blocked publish is done. Others may need the
    /// overdraft to read their frames.
    pub fn pause(&mut self) {
        if self.buffer_charge.has_overdraft() {
            self.buffer_charge.try_move_to_blocked_pool();
        }
    }

    /// Waits for more bytes. Returns false if the client has gone. Cancelling it loses nothing.
    pub async fn read(&mut self) -> bool {
        self.buffer_charge.move_to(Pool::Work);
        // Without a copy, the start of a frame would keep the whole read buffer in memory.
        if self.partial.is_empty() {
            self.partial = std::mem::take(&mut self.unread).to_vec();
            self.buffer_charge.set_for_buffer(self.partial.len());
        }
        let Self {
            supervisor,
            stream,
            partial,
            buffer_charge,
            ..
        } = self;
        let missing = Frame::missing_bytes(partial);
        let context = &supervisor.context;
        let reading = read_more(
            context,
            stream,
            partial,
            buffer_charge,
            missing,
            MemoryWait::Unbounded,
        );
        let has_read = matches!(reading.await, Ok(1..));
        // A long frame that arrives slowly stays where it is, and is not copied again for each
        // read.
        if self.partial.len() <= frame::MIN_BYTES
            || !Frame::is_unfinished(&self.partial, self.max_frame_bytes)
        {
            self.unread = std::mem::take(&mut self.partial).into();
        }
        has_read
    }
}
