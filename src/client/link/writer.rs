//! Decides when to write to the socket, and writes.

use std::net::Shutdown;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::SendFlags;

use super::state::LinkState;
use super::transport::Transport;
use super::{Link, Locked};

/// Batching starts after `BURST_CALLS` consecutive calls that are this close together.
const BURST_GAP: Duration = Duration::from_micros(100);
const BURST_CALLS: u32 = 4;
/// The kernel's timer slack roughly doubles this.
const BATCH_DELAY: Duration = Duration::from_micros(50);
/// A reply also triggers a flush, so this delay is only a fallback. Each wake-up costs as much as
/// 30 messages.
const BATCH_DELAY_WITH_REPLY_DUE: Duration = Duration::from_micros(400);
/// A batch of this size is sent without waiting for more.
pub const FLUSH_BYTES: usize = 32 << 10;
const KEPT_BUFFER_BYTES: usize = 256 << 10;
const TICK: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FlushMode {
    /// Never blocks. What does not fit is left to the writer thread.
    NonBlocking,
    Blocking,
}

/// The exclusive right to write. The flushing thread takes it out of the state, so that it can
/// write without holding the lock.
pub struct WritePermit {
    transport: Arc<Transport>,
    buffer: Vec<u8>,
    is_encrypted: bool,
    written: usize,
}

#[derive(Default)]
pub struct FlushState {
    last_call: Option<Instant>,
    streak: u32,
    is_batching: bool,
    /// Whether any call has come since the writer thread last looked.
    is_busy: bool,
    /// Whether a publish or a settlement has gone out since a reply last came.
    pub expects_reply: bool,
    pub has_written: bool,
}

impl WritePermit {
    pub fn new(transport: Arc<Transport>) -> Self {
        Self {
            transport,
            buffer: Vec::new(),
            is_encrypted: false,
            written: 0,
        }
    }

    fn has_unwritten(&self) -> bool {
        self.written < self.buffer.len()
    }

    fn write(&mut self, flush_mode: FlushMode) {
        if !std::mem::replace(&mut self.is_encrypted, true) {
            self.transport.encrypt(&mut self.buffer);
        }
        let flags = SendFlags::NOSIGNAL
            | if flush_mode == FlushMode::NonBlocking {
                SendFlags::DONTWAIT
            } else {
                SendFlags::empty()
            };
        while self.has_unwritten() {
            match rustix::net::send(&self.transport.socket, &self.buffer[self.written..], flags) {
                Ok(length) => self.written += length,
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => return,
                // The reader thread then fails too, and reconnects.
                Err(_) => {
                    self.transport.socket.shutdown(Shutdown::Both).ok();
                    break;
                }
            }
        }
        self.buffer.clear();
        self.buffer.shrink_to(KEPT_BUFFER_BYTES);
        self.is_encrypted = false;
        self.written = 0;
    }
}

impl Link {
    #[inline]
    pub(super) fn is_time_to_flush(&self, state: &mut LinkState) -> bool {
        let flush_state = &mut state.flush_state;
        flush_state.is_busy = true;
        if flush_state.is_batching {
            return state.pending_bytes >= FLUSH_BYTES;
        }
        let now = Instant::now();
        flush_state.streak = if flush_state
            .last_call
            .replace(now)
            .is_some_and(|last| now - last < BURST_GAP)
        {
            flush_state.streak + 1
        } else {
            0
        };
        if flush_state.streak >= BURST_CALLS {
            flush_state.is_batching = true;
            flush_state.streak = 0;
            self.wake_writer();
        }
        true
    }

    pub(super) fn flush<'a>(&'a self, mut state: Locked<'a>, flush_mode: FlushMode) {
        let is_for_me =
            |permit: &mut WritePermit| flush_mode == FlushMode::Blocking || !permit.has_unwritten();
        while let Some(mut permit) = state.permit.take_if(is_for_me) {
            if !permit.has_unwritten() {
                state.fill(&mut permit.buffer);
            }
            if !permit.has_unwritten() {
                return state.permit = Some(permit);
            }
            state.flush_state.has_written = true;
            drop(state);
            permit.write(flush_mode);
            state = self.state();
            if !state.is_current(&permit.transport) {
                continue;
            }
            if permit.has_unwritten() {
                self.wake_writer();
            }
            state.permit = Some(permit);
            // Calls that came during the write could not flush. While batching, the writer thread
            // sends them.
            if state.flush_state.is_batching && state.pending_bytes < FLUSH_BYTES {
                return;
            }
        }
    }

    pub(super) fn run_writer(&self) {
        let mut next_tick = Instant::now() + TICK;
        loop {
            let mut state = self.state();
            let now = Instant::now();
            if state.is_closed() {
                return;
            }
            if now >= next_tick {
                state.tick(now);
                next_tick = now + TICK;
            }
            let flush_state = &mut state.flush_state;
            flush_state.is_batching &= std::mem::take(&mut flush_state.is_busy);
            let pause = match (flush_state.is_batching, flush_state.expects_reply) {
                (true, false) => BATCH_DELAY,
                (true, true) => BATCH_DELAY_WITH_REPLY_DUE,
                (false, _) => next_tick - now,
            };
            self.flush(state, FlushMode::Blocking);
            std::thread::park_timeout(pause);
        }
    }
}
