//! A socket that does not block, and waits on epoll.
//!
//! Every operation is tried first, as it is on the main back end. So one that can finish at once does
//! so, even before the reactor has looked at the socket.

use std::future::poll_fn;
use std::io::{self, IoSlice, Read};
#[cfg(feature = "cluster")]
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::task::{Context, Poll, ready};

use socket2::{SockRef, Socket};
use tokio::io::unix::{AsyncFd, AsyncFdReadyGuard};

/// The most that `sendmsg` takes.
const MAX_SLICES: usize = 1024;

pub struct EpollSocket(AsyncFd<OwnedFd>);

type Readiness<'a> = Poll<io::Result<AsyncFdReadyGuard<'a, OwnedFd>>>;

impl EpollSocket {
    pub fn new(socket: Socket) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        super::register(socket.into()).map(Self)
    }

    #[cfg(feature = "cluster")]
    pub async fn connect(address: SocketAddr) -> io::Result<Self> {
        let domain = socket2::Domain::for_address(address);
        let socket = Socket::new(domain, socket2::Type::STREAM.nonblocking(), None)?;
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        let this = Self::new(socket)?;
        this.0.writable().await?.retain_ready();
        let failure = SockRef::from(&this).take_error()?;
        failure.map_or(Ok(this), Err)
    }

    pub async fn accept(&self) -> io::Result<Self> {
        let accepting =
            poll_fn(|context| self.poll_io(context, AsyncFd::poll_read_ready, Socket::accept));
        Self::new(accepting.await?.0)
    }

    pub fn poll_read(
        &self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_io(context, AsyncFd::poll_read_ready, |mut it| it.read(buffer))
    }

    pub fn poll_write(
        &self,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let slices = &slices[..slices.len().min(MAX_SLICES)];
        self.poll_io(context, AsyncFd::poll_write_ready, |it| {
            it.send_vectored_with_flags(slices, libc::MSG_NOSIGNAL)
        })
    }

    fn poll_io<'a, T>(
        &'a self,
        context: &mut Context<'_>,
        poll_ready: fn(&'a AsyncFd<OwnedFd>, &mut Context<'_>) -> Readiness<'a>,
        mut operation: impl FnMut(&Socket) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            match operation(&SockRef::from(self)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return Poll::Ready(outcome),
            }
            // The reactor runs on this thread, so any readiness that it has seen is out of date.
            ready!(poll_ready(&self.0, context))?.clear_ready();
            ready!(poll_ready(&self.0, context))?.retain_ready();
        }
    }
}

impl AsFd for EpollSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
