//! When and how bytes go out.

use std::net::Shutdown;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::SendFlags;

use super::line::Line;
use super::state::State;
use super::{Link, Locked};

/// Calls that come this close together, `BURST` times in a row, are gathered from then on.
const CLOSE_TOGETHER: Duration = Duration::from_micros(100);
const BURST: u32 = 4;
/// The kernel adds its timer slack, which is as much again.
const GATHER: Duration = Duration::from_micros(50);
/// A reply flushes too, so while one is on its way this is only a backstop. Each wake costs as much
/// as 30 messages.
const GATHER_UNTIL_REPLY: Duration = Duration::from_micros(400);
/// With this much gathered, there is nothing to gain by waiting for more.
pub const ENOUGH_BYTES: usize = 32 << 10;
const KEPT_BUFFER_BYTES: usize = 256 << 10;
const TICK: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FlushMode {
    /// Never blocks. What does not fit is left to the writer thread.
    NonBlocking,
    Blocking,
}

/// The right to write. Whoever flushes takes it out of the state, and writes with no lock held.
pub struct WritePermit {
    line: Arc<Line>,
    buffer: Vec<u8>,
    is_sealed: bool,
    written: usize,
}

#[derive(Default)]
pub struct Pace {
    last_call: Option<Instant>,
    streak: u32,
    is_gathering: bool,
    /// Whether any call has come since the writer thread last looked.
    is_busy: bool,
    /// Whether a publish or a settlement has gone out since a reply last came.
    pub expects_reply: bool,
    pub has_written: bool,
}

impl WritePermit {
    pub fn new(line: Arc<Line>) -> Self {
        Self {
            line,
            buffer: Vec::new(),
            is_sealed: false,
            written: 0,
        }
    }

    fn has_leftovers(&self) -> bool {
        self.written < self.buffer.len()
    }

    fn write(&mut self, flush_mode: FlushMode) {
        if !std::mem::replace(&mut self.is_sealed, true) {
            self.line.seal(&mut self.buffer);
        }
        let flags = SendFlags::NOSIGNAL
            | if flush_mode == FlushMode::NonBlocking {
                SendFlags::DONTWAIT
            } else {
                SendFlags::empty()
            };
        while self.has_leftovers() {
            match rustix::net::send(&self.line.socket, &self.buffer[self.written..], flags) {
                Ok(length) => self.written += length,
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => return,
                // The reader hears of it, and starts over.
                Err(_) => {
                    self.line.socket.shutdown(Shutdown::Both).ok();
                    break;
                }
            }
        }
        self.buffer.clear();
        self.buffer.shrink_to(KEPT_BUFFER_BYTES);
        self.is_sealed = false;
        self.written = 0;
    }
}

impl Link {
    #[inline]
    pub(super) fn is_time_to_flush(&self, state: &mut State) -> bool {
        let pace = &mut state.pace;
        pace.is_busy = true;
        if pace.is_gathering {
            return state.gathered_bytes >= ENOUGH_BYTES;
        }
        let now = Instant::now();
        pace.streak = if pace
            .last_call
            .replace(now)
            .is_some_and(|last| now - last < CLOSE_TOGETHER)
        {
            pace.streak + 1
        } else {
            0
        };
        if pace.streak >= BURST {
            pace.is_gathering = true;
            pace.streak = 0;
            self.wake_writer();
        }
        true
    }

    pub(super) fn flush<'a>(&'a self, mut state: Locked<'a>, flush_mode: FlushMode) {
        let is_for_me =
            |permit: &mut WritePermit| flush_mode == FlushMode::Blocking || !permit.has_leftovers();
        while let Some(mut permit) = state.permit.take_if(is_for_me) {
            if !permit.has_leftovers() {
                state.fill(&mut permit.buffer);
            }
            if !permit.has_leftovers() {
                return state.permit = Some(permit);
            }
            state.pace.has_written = true;
            drop(state);
            permit.write(flush_mode);
            state = self.state();
            if !state.is_current(&permit.line) {
                continue;
            }
            if permit.has_leftovers() {
                self.wake_writer();
            }
            state.permit = Some(permit);
            // What came meanwhile found no write permit. While calls are being gathered, the writer
            // thread will be along.
            if state.pace.is_gathering && state.gathered_bytes < ENOUGH_BYTES {
                return;
            }
        }
    }

    pub(super) fn keep_writing(&self) {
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
            let pace = &mut state.pace;
            pace.is_gathering &= std::mem::take(&mut pace.is_busy);
            let rest = match (pace.is_gathering, pace.expects_reply) {
                (true, false) => GATHER,
                (true, true) => GATHER_UNTIL_REPLY,
                (false, _) => next_tick - now,
            };
            self.flush(state, FlushMode::Blocking);
            std::thread::park_timeout(rest);
        }
    }
}
