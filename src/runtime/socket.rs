//! A socket on whichever back end the calling thread's executor has.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::{AsyncRead, AsyncWrite};
use glommio::io::PollableFd;
use glommio::net::TcpStream;
use socket2::{SockRef, Socket};

use super::epoll::EpollSocket;
use super::executor::current_backend;
use crate::model::io::IoBackend;

pub enum ListeningSocket {
    Uring(PollableFd<Socket>),
    Epoll(EpollSocket),
}

pub enum StreamSocket {
    Uring(TcpStream),
    Epoll(EpollSocket),
}

impl ListeningSocket {
    /// The socket must be non-blocking.
    pub fn adopt(socket: Socket) -> io::Result<Self> {
        Ok(match current_backend() {
            IoBackend::Uring => Self::Uring(PollableFd::new(socket)?),
            IoBackend::Epoll => Self::Epoll(EpollSocket::new(socket)?),
        })
    }

    /// Cancelling it loses no connection.
    pub async fn accept(&self) -> io::Result<StreamSocket> {
        match self {
            // Only the wait goes through io_uring. An accept there can complete while it is being
            // cancelled, and glommio would then neither serve the connection nor close it.
            Self::Uring(listener) => loop {
                match listener.get_ref().accept() {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                        listener.readable().await?;
                    }
                    accepted => return StreamSocket::adopt(accepted?.0),
                }
            },
            Self::Epoll(listener) => Ok(StreamSocket::Epoll(listener.accept().await?)),
        }
    }
}

impl StreamSocket {
    #[expect(unsafe_code, reason = "glommio adopts a socket in no other way")]
    pub fn adopt(socket: Socket) -> io::Result<Self> {
        Ok(match current_backend() {
            // SAFETY: the descriptor is open, and `into_raw_fd` gives up our ownership of it.
            IoBackend::Uring => {
                Self::Uring(unsafe { TcpStream::from_raw_fd(socket.into_raw_fd()) })
            }
            IoBackend::Epoll => Self::Epoll(EpollSocket::new(socket)?),
        })
    }

    #[cfg(feature = "cluster")]
    pub async fn connect(address: std::net::SocketAddr) -> io::Result<Self> {
        let this = match current_backend() {
            IoBackend::Uring => Self::Uring(TcpStream::connect(address).await?),
            IoBackend::Epoll => Self::Epoll(EpollSocket::connect(address).await?),
        };
        SockRef::from(&this).set_tcp_nodelay(true)?;
        Ok(this)
    }

    pub fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        match self {
            Self::Uring(socket) => Pin::new(socket).poll_read(context, buffer),
            Self::Epoll(socket) => socket.poll_read(context, buffer),
        }
    }

    pub fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match (self, slices) {
            (Self::Uring(socket), [bytes]) => Pin::new(socket).poll_write(context, bytes),
            (Self::Uring(socket), _) => Pin::new(socket).poll_write_vectored(context, slices),
            (Self::Epoll(socket), _) => socket.poll_write(context, slices),
        }
    }

    pub fn poll_close(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self {
            Self::Uring(socket) => Pin::new(socket).poll_close(context),
            Self::Epoll(socket) => SockRef::from(&*socket)
                .shutdown(std::net::Shutdown::Write)
                .into(),
        }
    }
}

impl AsFd for StreamSocket {
    #[expect(unsafe_code, reason = "glommio lends only the raw descriptor")]
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            // SAFETY: `socket` keeps the descriptor open for as long as it is borrowed.
            Self::Uring(socket) => unsafe { BorrowedFd::borrow_raw(socket.as_raw_fd()) },
            Self::Epoll(socket) => socket.as_fd(),
        }
    }
}
