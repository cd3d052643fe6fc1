//! The reader thread: it connects, reads replies, and reconnects.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};

use super::Link;
use super::state::{Incoming, Negotiated};
use super::transport::Transport;
use super::writer::FlushMode;
use crate::client::address::Address;
use crate::client::unexpected;
use crate::model::codec::Codec;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::time::to_ms;
use crate::wire::{self, Head, MISSED_HEARTBEATS, Operation, Reply, Request};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(20);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);
/// A delivered message keeps its whole receive buffer alive.
const BUFFER_BYTES: usize = 1 << 20;
const MAX_USED_BUFFERS: usize = 4;
const LEAST_READ_BYTES: usize = 4 << 10;

struct FrameReader {
    transport: Arc<Transport>,
    /// The received bytes, followed by free space.
    buffer: BytesMut,
    filled: usize,
    used: VecDeque<BytesMut>,
}

impl FrameReader {
    /// Returns the next frame if all of it has arrived.
    fn take(&mut self) -> Result<Option<(Head<Reply>, Bytes)>> {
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

    fn read(&mut self) -> io::Result<()> {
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
                return Err(io::Error::other("the server has gone silent"));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl Link {
    pub(super) fn run_reader(&self, first_attempt: flume::Sender<Result<()>>) {
        let mut attempt = self.connect();
        first_attempt
            .send(attempt.as_ref().map(drop).map_err(Error::clone))
            .ok();
        while let Ok(mut frames) = attempt {
            let Err(cause) = self.read_replies(&mut frames);
            frames.transport.socket.shutdown(Shutdown::Both).ok();
            self.state().disconnect(&cause);
            attempt = self.reconnect(cause);
        }
    }

    /// Fails only once the client is closed.
    fn reconnect(&self, mut cause: Error) -> Result<FrameReader> {
        let lost_at = Instant::now();
        let mut pause = FIRST_RETRY;
        while !self.state().is_closed() {
            if pause == FIRST_RETRY {
                tracing::warn!(%cause, "connecting again");
            }
            if lost_at.elapsed() >= self.settings.patience {
                self.state()
                    .give_up(&Error::new(ErrorKind::Unreachable, cause.to_string()));
            }
            // Jitter keeps the clients of a restarted server from all reconnecting at once.
            std::thread::sleep(pause.mul_f64(0.5 + (super::state::random() % 512) as f64 / 1024.0));
            pause = SLOWEST_RETRY.min(pause * 2);
            match self.connect() {
                Ok(frames) => return Ok(frames),
                // Waiting would not help, so fail the pending calls now. The client keeps
                // reconnecting.
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::Unauthenticated | ErrorKind::Forbidden
                    ) =>
                {
                    self.state().give_up(&error)
                }
                Err(error) => cause = Error::new(ErrorKind::Unreachable, error.to_string()),
            }
        }
        Err(cause)
    }

    fn unreachable(&self, cause: &io::Error) -> Error {
        let advice = match cause.kind() {
            io::ErrorKind::InvalidData if cause.to_string().contains("CaUsedAsEndEntity") => {
                "its certificate is marked as a CA's; make one with basicConstraints=CA:FALSE"
            }
            io::ErrorKind::InvalidData => {
                "check that it speaks TLS, with a certificate for that name from a CA that is trusted here"
            }
            _ => "check that `tolva serve` runs there",
        };
        Error::new(
            ErrorKind::Unreachable,
            format!("cannot reach {}: {cause}; {advice}", self.address),
        )
    }

    fn connect(&self) -> Result<FrameReader> {
        let lost = |error: io::Error| self.unreachable(&error);
        let transport = Arc::new(
            Transport::open(&self.address, &self.settings, CONNECT_TIMEOUT).map_err(lost)?,
        );
        let heartbeat_ms = to_ms(self.settings.heartbeat);
        let namespace = self.settings.namespace.clone();
        let mut hello = wire::MAGIC.to_vec();
        Request::Hello {
            version: wire::VERSION,
            heartbeat_ms,
            namespace,
            shard: self.settings.shard,
        }
        .put_frame_with(0, &mut hello, |out| {
            self.settings
                .credentials
                .iter()
                .for_each(|it| (it.user.clone().unwrap_or_default(), it.secret.clone()).put(out));
        });
        transport.encrypt(&mut hello);
        (&transport.socket).write_all(&hello).map_err(lost)?;

        let mut frames = FrameReader {
            transport: transport.clone(),
            buffer: BytesMut::new(),
            filled: 0,
            used: VecDeque::new(),
        };
        let wrong_protocol = || {
            let advice = "give the native address, which has port 7681 by default, and not HTTP's";
            Error::new(
                ErrorKind::Unsupported,
                format!(
                    "{} does not speak Tolva's native protocol; {advice}",
                    self.address
                ),
            )
        };
        let unanswered = |error: io::Error| match self.address {
            Address::Tcp {
                is_secure: false, ..
            } => Error::new(
                ErrorKind::Unreachable,
                format!("{}, and use tolvas:// if it has TLS", lost(error)),
            ),
            _ => lost(error),
        };
        let greeting = loop {
            match frames.take().map_err(|_| wrong_protocol())? {
                Some((head, _)) => break head.operation,
                None => frames.read().map_err(unanswered)?,
            }
        };
        let negotiated = match greeting {
            Some(Reply::Welcome {
                version: wire::VERSION,
                heartbeat_ms,
                window_bytes,
            }) => Negotiated {
                heartbeat: Duration::from_millis(heartbeat_ms.max(1)),
                window_bytes: window_bytes as usize,
            },
            Some(Reply::Failed { error }) => return Err(error),
            _ => return Err(wrong_protocol()),
        };
        transport
            .socket
            .set_read_timeout(Some(negotiated.heartbeat.saturating_mul(MISSED_HEARTBEATS)))
            .map_err(lost)?;
        let mut state = self.state();
        state.connect(transport, negotiated)?;
        self.flush(state, FlushMode::NonBlocking);
        Ok(frames)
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
            frames.read().map_err(|error| self.unreachable(&error))?;
        }
    }
}
