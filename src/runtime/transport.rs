//! A socket, and the TLS session that runs over it if there is one.
//!
//! The session is driven by hand, and not through an adapter, so that it can move to another shard
//! with its socket.

use std::io::{self, IoSlice, Read, Write};
use std::net::SocketAddr;
use std::task::{Context, Poll, ready};

use rustls::Connection;

use super::socket::StreamSocket;

pub struct Transport {
    pub socket: StreamSocket,
    pub tls: Option<Box<Connection>>,
    pub origin: Option<Box<Origin>>,
    /// What the connection has moved on this shard, not counting the overhead of TLS.
    pub received_bytes: u64,
    pub sent_bytes: u64,
}

/// A client's connection to another node, which relays it to this one.
#[derive(Clone)]
pub struct Origin {
    /// That node's address, and the client's. A Unix socket has none.
    pub addresses: Option<(SocketAddr, SocketAddr)>,
    pub has_tls: bool,
    /// The one that the other node has verified.
    pub certificate: Option<Vec<u8>>,
}

/// Shows a socket to rustls as one that would block.
struct Blocking<'a, 'b>(&'a mut StreamSocket, &'a mut Context<'b>);

impl Transport {
    pub fn new(socket: StreamSocket, tls: Option<Box<Connection>>) -> Self {
        Self {
            socket,
            tls,
            origin: None,
            received_bytes: 0,
            sent_bytes: 0,
        }
    }

    pub fn poll_handshake(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            ready!(self.poll_flush(context))?;
            if !self.tls.as_ref().is_some_and(|tls| tls.is_handshaking()) {
                return Poll::Ready(Ok(()));
            }
            if ready!(self.poll_records(context))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
        }
    }

    /// Hands the session more of what has come.
    fn poll_records(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let Some(tls) = &mut self.tls else {
            return Poll::Ready(Ok(0));
        };
        let length = ready!(pending_if_blocked(
            tls.read_tls(&mut Blocking(&mut self.socket, context))
        ))?;
        if let Err(error) = tls.process_new_packets() {
            // The alert says why, if the socket takes it at once.
            drop(self.poll_flush(context));
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::InvalidData, error)));
        }
        Poll::Ready(Ok(length))
    }

    pub fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let Some(tls) = &mut self.tls else {
            return self.socket.poll_read(context, buffer);
        };
        match tls.reader().read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            // Every protocol here frames its own messages, so an end without notice hides nothing.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                return Poll::Ready(Ok(0));
            }
            read => return Poll::Ready(read),
        }
        ready!(self.poll_records(context))?;
        // Records that carry no data are work too, so the caller gets a chance to yield.
        Poll::Ready(Err(io::ErrorKind::Interrupted.into()))
    }

    /// What it has taken may wait in the session until [`Self::poll_flush`].
    pub fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_flush(context))?;
        match &mut self.tls {
            Some(tls) => Poll::Ready(tls.writer().write_vectored(slices)),
            None => self.socket.poll_write(context, slices),
        }
    }

    pub fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            if ready!(pending_if_blocked(
                tls.write_tls(&mut Blocking(&mut self.socket, context))
            ))? == 0
            {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
        }
        Poll::Ready(Ok(()))
    }

    pub fn poll_close(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.tls.iter_mut().for_each(|tls| tls.send_close_notify());
        ready!(self.poll_flush(context))?;
        self.socket.poll_close(context)
    }
}

fn pending_if_blocked<T>(outcome: io::Result<T>) -> Poll<io::Result<T>> {
    if outcome
        .as_ref()
        .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    {
        Poll::Pending
    } else {
        Poll::Ready(outcome)
    }
}

fn blocked_if_pending<T>(poll: Poll<io::Result<T>>) -> io::Result<T> {
    if let Poll::Ready(outcome) = poll {
        outcome
    } else {
        Err(io::ErrorKind::WouldBlock.into())
    }
}

impl Read for Blocking<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        blocked_if_pending(self.0.poll_read(self.1, buffer))
    }
}

impl Write for Blocking<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        blocked_if_pending(self.0.poll_write(self.1, slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
