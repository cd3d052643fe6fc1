//! TCP and Unix sockets on a shard's executor.
//!
//! An address is bound once, and every shard accepts from that one socket. glommio's own `bind` is
//! never used: it sets `SO_REUSEPORT`, with which a second broker would silently take half of the
//! first one's connections.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::{AsyncRead, AsyncWrite, FutureExt};
use rustix::io::Errno;
use rustix::net::RecvFlags;
use rustls::Connection;
use socket2::{Domain, SockAddr, SockRef, Socket, TcpKeepalive, Type};

use super::socket::{ListeningSocket, StreamSocket};
pub use super::transport::Origin;
use super::transport::Transport;
use super::{Host, Task};

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 4096;
/// The kernel takes a killed process's io_uring apart in the background, and holds its port until
/// that is done.
const BIND_TIMEOUT: Duration = Duration::from_secs(1);
/// Ends the connection of a host that has vanished, in two minutes, even if its protocol has no
/// heartbeat.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(60))
    .with_interval(Duration::from_secs(10))
    .with_retries(6);
/// A connection yields each time that it has read or written this much.
const TURN_BYTES: usize = 256 << 10;
/// The kernel would take several megabytes in one call, which lasts milliseconds.
const MAX_WRITE_BYTES: usize = 1 << 20;
/// About what one read of TLS records brings.
const RECORDS_BYTES: usize = 4 << 10;
/// The most that one read brings.
pub const READ_BYTES: usize = 256 << 10;

/// A listening socket that belongs to no executor yet. Connections wait in its backlog.
#[derive(Debug)]
pub struct BoundSocket {
    socket: Socket,
    address: SockAddr,
}

impl BoundSocket {
    /// Fails if anything else listens on `address`.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let started = Instant::now();
        loop {
            match Self::try_bind(address) {
                Err(error)
                    if error.kind() == io::ErrorKind::AddrInUse
                        && started.elapsed() < BIND_TIMEOUT =>
                {
                    std::thread::sleep(Duration::from_millis(5));
                }
                outcome => return outcome,
            }
        }
    }

    fn try_bind(address: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(
            Domain::for_address(address),
            Type::STREAM.nonblocking(),
            None,
        )?;
        socket.set_reuse_address(true)?;
        // Accepted sockets inherit both.
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_keepalive(&KEEPALIVE)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        Ok(Self {
            address: socket.local_addr()?,
            socket,
        })
    }

    /// Takes over a socket file that nothing listens on, as a killed server leaves one.
    pub fn bind_unix(path: &Path) -> io::Result<Self> {
        let is_left_over = || {
            UnixStream::connect(path)
                .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        };
        let started = Instant::now();
        let address = SockAddr::unix(path)?;
        while path
            .symlink_metadata()
            .is_ok_and(|it| it.file_type().is_socket())
            && started.elapsed() < BIND_TIMEOUT
        {
            if is_left_over() {
                std::fs::remove_file(path)?
            } else {
                std::thread::sleep(BIND_TIMEOUT / 20)
            }
        }
        let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
        socket.bind(&address)?;
        socket.listen(BACKLOG)?;
        Ok(Self { socket, address })
    }

    /// The address, with the port that the kernel chose if 0 was asked for.
    pub fn address(&self) -> &SockAddr {
        &self.address
    }

    /// The same socket, for another shard.
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self {
            socket: self.socket.try_clone()?,
            address: self.address.clone(),
        })
    }

    /// Attaches the socket to the executor of the calling thread, which is `host`.
    pub fn into_acceptor(self, host: Rc<dyn Host>) -> io::Result<Acceptor> {
        let listener = ListeningSocket::adopt(self.socket)?;
        Ok(Acceptor { listener, host })
    }
}

/// One shard's end of a listening socket.
pub struct Acceptor {
    listener: ListeningSocket,
    host: Rc<dyn Host>,
}

impl Acceptor {
    pub async fn accept(&self) -> io::Result<Stream> {
        // Under a flood of connections, this keeps the shard serving and leaves the other shards
        // their share.
        self.host.yield_now().await;
        let transport = Transport::new(self.listener.accept().await?, None);
        Ok(Stream::new(Rc::new(transport.into()), self.host.clone()))
    }
}

/// A connection. However fast its peer is, reading and writing it cannot starve the shard.
pub struct Stream {
    socket: Rc<RefCell<Transport>>,
    host: Rc<dyn Host>,
    moved_bytes: usize,
    pause: Option<Task>,
}

/// The other end of a [`Stream`], as seen by code that neither reads nor writes it.
#[derive(Clone)]
pub struct Peer(Rc<RefCell<Transport>>);

/// A connection on its way to another shard.
pub struct Detached {
    socket: Socket,
    tls: Option<Box<Connection>>,
    origin: Option<Box<Origin>>,
}

impl Detached {
    pub fn attach(self, host: Rc<dyn Host>) -> io::Result<Stream> {
        let mut transport = Transport::new(StreamSocket::adopt(self.socket)?, self.tls);
        transport.origin = self.origin;
        Ok(Stream::new(Rc::new(transport.into()), host))
    }
}

/// One clone may read while another writes.
impl Clone for Stream {
    fn clone(&self) -> Self {
        Self::new(self.socket.clone(), self.host.clone())
    }
}

impl Stream {
    fn new(socket: Rc<RefCell<Transport>>, host: Rc<dyn Host>) -> Self {
        Self {
            socket,
            host,
            moved_bytes: 0,
            pause: None,
        }
    }

    #[cfg(feature = "cluster")]
    pub async fn connect(address: SocketAddr, host: Rc<dyn Host>) -> io::Result<Self> {
        let socket = StreamSocket::connect(address).await?;
        Ok(Self::new(
            Rc::new(Transport::new(socket, None).into()),
            host,
        ))
    }

    /// Runs the handshake. Everything after it is encrypted, and must be flushed to be sent.
    pub async fn start_tls(&self, session: impl Into<Connection>) -> io::Result<()> {
        self.socket.borrow_mut().tls = Some(Box::new(session.into()));
        poll_fn(|context| self.socket.borrow_mut().poll_handshake(context)).await
    }

    /// The same connection, for another executor. This one must not be used again.
    pub fn detach(&self) -> io::Result<Detached> {
        let mut transport = self.socket.borrow_mut();
        Ok(Detached {
            socket: SockRef::from(&transport.socket).try_clone()?,
            tls: transport.tls.take(),
            origin: transport.origin.take(),
        })
    }

    /// Reads up to `most` bytes into a buffer that the whole shard shares, so that a waiting
    /// connection needs none.
    pub fn poll_read_with(
        &mut self,
        context: &mut Context<'_>,
        most: usize,
        take: impl FnOnce(&[u8]),
    ) -> Poll<io::Result<usize>> {
        thread_local!(static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES]));
        SCRATCH.with_borrow_mut(|scratch| {
            let length =
                ready!(Pin::new(self).poll_read(context, &mut scratch[..most.min(READ_BYTES)]))?;
            take(&scratch[..length]);
            Poll::Ready(Ok(length))
        })
    }

    /// From now on its [`Peer`] is the client that it is relayed for.
    pub fn set_origin(&self, origin: Origin) {
        self.socket.borrow_mut().origin = Some(origin.into());
    }

    pub fn peer(&self) -> Peer {
        Peer(self.socket.clone())
    }

    fn poll_transfer(
        &mut self,
        context: &mut Context<'_>,
        transfer: impl FnOnce(&mut Transport, &mut Context<'_>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if self.moved_bytes >= TURN_BYTES {
            ready!(
                self.pause
                    .get_or_insert_with(|| self.host.yield_now())
                    .poll_unpin(context)
            );
            self.moved_bytes = 0;
            self.pause = None;
        }
        let bytes = ready!(transfer(&mut self.socket.borrow_mut(), context))?;
        self.moved_bytes += bytes;
        Poll::Ready(Ok(bytes))
    }
}

fn count(total: &mut u64, bytes: usize) -> usize {
    *total += bytes as u64;
    bytes
}

impl Peer {
    pub fn received_bytes(&self) -> u64 {
        self.0.borrow().received_bytes
    }

    pub fn sent_bytes(&self) -> u64 {
        self.0.borrow().sent_bytes
    }

    /// Ends the connection in both directions, whatever its tasks are waiting for.
    pub fn shut_down(&self) {
        let socket = &self.0.borrow().socket;
        SockRef::from(socket).shutdown(Shutdown::Both).ok();
    }

    /// The client's own certificate in DER, if TLS has verified one.
    pub fn certificate(&self) -> Option<Vec<u8>> {
        let Transport { origin, tls, .. } = &*self.0.borrow();
        match origin {
            Some(origin) => origin.certificate.clone(),
            None => Some(tls.as_ref()?.peer_certificates()?.first()?.to_vec()),
        }
    }

    /// How much of what was written has reached it. The bytes written are no measure of that, since
    /// the kernel wakes a writer only once a third of a buffer of several megabytes is free.
    #[expect(unsafe_code, reason = "no crate here wraps SIOCOUTQ")]
    pub fn delivered_bytes(&self) -> u64 {
        let transport = self.0.borrow();
        let mut queued: libc::c_int = 0;
        // SAFETY: the descriptor is open, and this request writes one `int`, or none if it fails.
        unsafe {
            libc::ioctl(
                transport.socket.as_fd().as_raw_fd(),
                libc::TIOCOUTQ,
                &raw mut queued,
            )
        };
        // The queue also has the overhead of TLS, and what another shard has written.
        transport.sent_bytes.saturating_sub(queued as u64)
    }

    pub fn is_relayed(&self) -> bool {
        self.0.borrow().origin.is_some()
    }

    pub fn has_tls(&self) -> bool {
        let Transport { origin, tls, .. } = &*self.0.borrow();
        origin.as_ref().map_or(tls.is_some(), |it| it.has_tls)
    }

    /// A Unix socket has none.
    pub fn address(&self) -> Option<SocketAddr> {
        self.addresses().map(|(_, remote)| remote)
    }

    /// This end's address, and the other's. A Unix socket has none.
    pub fn addresses(&self) -> Option<(SocketAddr, SocketAddr)> {
        let Transport { origin, socket, .. } = &*self.0.borrow();
        match origin {
            Some(origin) => origin.addresses,
            None => {
                let socket = SockRef::from(socket);
                let local = socket.local_addr().ok()?.as_socket();
                local.zip(socket.peer_addr().ok()?.as_socket())
            }
        }
    }

    /// Whether it has closed the connection. This asks the kernel, which knows before the reactor
    /// does.
    pub fn has_left(&self) -> bool {
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        match rustix::net::recv(&self.0.borrow().socket, &mut [0], flags) {
            Ok((length, _)) => length == 0,
            Err(error) => error != Errno::AGAIN,
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        loop {
            match self.poll_transfer(context, |socket, context| {
                let read = socket.poll_read(context, buffer);
                read.map_ok(|bytes| count(&mut socket.received_bytes, bytes))
            }) {
                Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::Interrupted => {
                    self.moved_bytes += RECORDS_BYTES
                }
                read => return read,
            }
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let shortened = slices
            .iter()
            .position(|it| it.len() > MAX_WRITE_BYTES)
            .map(|long| {
                [
                    &slices[..long],
                    &[IoSlice::new(&slices[long][..MAX_WRITE_BYTES])],
                ]
                .concat()
            });
        let slices = shortened.as_deref().unwrap_or(slices);
        self.poll_transfer(context, |socket, context| {
            let written = socket.poll_write(context, slices);
            written.map_ok(|bytes| count(&mut socket.sent_bytes, bytes))
        })
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.borrow_mut().poll_flush(context)
    }

    fn poll_close(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.borrow_mut().poll_close(context)
    }
}
