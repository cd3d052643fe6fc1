//! Peer connections over TCP and mutual TLS. A frame is its length in four bytes, and its content.

use std::any::Any;
use std::io::{self, IoSlice};
use std::net::{SocketAddr, ToSocketAddrs};
use std::rc::Rc;

use futures_channel::oneshot;
use futures_util::future::LocalBoxFuture;
use futures_util::{AsyncReadExt, AsyncWriteExt};

use super::tls::PeerTls;
use super::{CallError, Connection, Detached, Listener, Network};
use crate::cluster::key::ClusterKey;
use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::Host;
use crate::runtime::net::{Acceptor, BoundSocket, READ_BYTES, Stream};

pub struct TcpNetwork {
    socket: Option<BoundSocket>,
    tls: PeerTls,
}

struct TcpListener {
    acceptor: Acceptor,
    tls: PeerTls,
}

pub struct TcpConnection {
    stream: Stream,
    tls: PeerTls,
}

fn resolve(address: &str) -> io::Result<SocketAddr> {
    let found = address.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    found.ok_or_else(|| io::ErrorKind::NotFound.into())
}

/// The resolver blocks, so a host name is looked up on a thread of its own.
async fn resolve_off_shard(address: &str) -> io::Result<SocketAddr> {
    if let Ok(literal) = address.parse() {
        return Ok(literal);
    }
    let (reply, resolved) = oneshot::channel();
    let address = address.to_owned();
    std::thread::Builder::new().spawn(move || reply.send(resolve(&address)))?;
    resolved.await.map_err(io::Error::other)?
}

impl TcpNetwork {
    pub fn bind(peer: &str, key: &ClusterKey) -> Result<Self> {
        let refused = |kind, cause: &dyn std::fmt::Display, advice: &str| {
            let message = format!("cannot listen for peers on {peer:?}: {cause}; {advice}");
            Error::new(kind, message)
        };
        let advice = "set --peer to an address of this machine that the other nodes can reach, \
                      such as 10.0.0.1:7690";
        let address = resolve(peer).map_err(|it| refused(ErrorKind::Invalid, &it, advice))?;
        if address.ip().is_unspecified() || address.port() == 0 {
            let cause = "other nodes cannot connect to a wildcard address or to port 0";
            return Err(refused(ErrorKind::Invalid, &cause, advice));
        }
        let socket = BoundSocket::bind(address).map_err(|error| match error.kind() {
            io::ErrorKind::AddrNotAvailable => {
                let cause = "it is not an address of this machine";
                refused(ErrorKind::Invalid, &cause, advice)
            }
            io::ErrorKind::AddrInUse => {
                let advice =
                    "stop the program that is using the port, or choose another port with --peer";
                refused(ErrorKind::Io, &"the port is already in use", advice)
            }
            _ => refused(ErrorKind::Io, &error, advice),
        })?;
        Ok(Self {
            socket: Some(socket),
            tls: PeerTls::new(key),
        })
    }

    /// It can connect, and cannot listen.
    pub fn unbound(key: &ClusterKey) -> Self {
        Self {
            socket: None,
            tls: PeerTls::new(key),
        }
    }
}

impl Network for TcpNetwork {
    fn connect<'a>(
        &'a self,
        host: &'a Rc<dyn Host>,
        address: &'a str,
    ) -> LocalBoxFuture<'a, Result<Rc<dyn Connection>, CallError>> {
        Box::pin(async move {
            let stream = Stream::connect(resolve_off_shard(address).await?, host.clone()).await?;
            let handshake = stream.start_tls(self.tls.client_session()).await;
            handshake.map_err(|error| match PeerTls::is_wrong_key(&error) {
                true => CallError::WrongKey,
                false => error.into(),
            })?;
            let tls = self.tls.clone();
            Ok(Rc::new(TcpConnection { stream, tls }) as Rc<dyn Connection>)
        })
    }

    fn listen(&self, host: &Rc<dyn Host>) -> io::Result<Box<dyn Listener>> {
        let socket = self.socket.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        Ok(Box::new(TcpListener {
            acceptor: socket.try_clone()?.into_acceptor(host.clone())?,
            tls: self.tls.clone(),
        }))
    }
}

impl Listener for TcpListener {
    fn accept(&self) -> LocalBoxFuture<'_, io::Result<Rc<dyn Connection>>> {
        Box::pin(async {
            let stream = self.acceptor.accept().await?;
            let tls = self.tls.clone();
            Ok(Rc::new(TcpConnection { stream, tls }) as Rc<dyn Connection>)
        })
    }
}

impl TcpConnection {
    /// The bytes of a tunnel, which has no frames after its greeting.
    pub fn stream_of(connection: Rc<dyn Connection>) -> Stream {
        let connection: Rc<dyn Any> = connection;
        let this = connection.downcast_ref::<Self>();
        this.expect("a server runs on TCP").stream.clone()
    }

    async fn send_frames(&self, frames: Vec<Vec<u8>>) -> io::Result<()> {
        let length_of = |frame: &Vec<u8>| u32::try_from(frame.len()).map(u32::to_le_bytes);
        let lengths: Result<Vec<_>, _> = frames.iter().map(length_of).collect();
        let lengths = lengths.map_err(io::Error::other)?;
        let parts = lengths.iter().zip(&frames);
        let parts = parts.flat_map(|(length, frame)| [IoSlice::new(length), IoSlice::new(frame)]);
        let mut parts = Vec::from_iter(parts.filter(|part| !part.is_empty()));
        let mut unsent = &mut parts[..];
        let mut stream = self.stream.clone();
        while !unsent.is_empty() {
            let sent = stream.write_vectored(unsent).await?;
            IoSlice::advance_slices(&mut unsent, sent);
        }
        stream.flush().await
    }

    /// Its memory grows as the frame arrives, whatever length that claims.
    async fn receive_frame(&self, max_bytes: usize) -> io::Result<Vec<u8>> {
        let mut stream = self.stream.clone();
        let mut length = [0; 4];
        stream.read_exact(&mut length).await?;
        let length = u32::from_le_bytes(length) as usize;
        if length > max_bytes {
            return Err(io::Error::other("a frame is too long"));
        }
        let mut frame = Vec::with_capacity(length.min(8 * READ_BYTES));
        while frame.len() < length {
            let start = frame.len();
            frame.resize(length.min(start + READ_BYTES), 0);
            stream.read_exact(&mut frame[start..]).await?;
        }
        // Each frame has a new clone of the stream, whose own count of bytes starts at zero.
        crate::shard::yield_if_due().await;
        Ok(frame)
    }
}

impl Connection for TcpConnection {
    fn authenticate(&self) -> LocalBoxFuture<'_, io::Result<()>> {
        Box::pin(self.stream.start_tls(self.tls.server_session()))
    }

    fn send(&self, frames: Vec<Vec<u8>>) -> LocalBoxFuture<'_, io::Result<()>> {
        Box::pin(self.send_frames(frames))
    }

    fn receive(&self, max_bytes: usize) -> LocalBoxFuture<'_, io::Result<Vec<u8>>> {
        Box::pin(self.receive_frame(max_bytes))
    }

    fn detach(&self) -> io::Result<Detached> {
        let socket = self.stream.detach()?;
        let tls = self.tls.clone();
        Ok(Box::new(move |host| {
            let stream = socket.attach(host.clone())?;
            Ok(Rc::new(Self { stream, tls }))
        }))
    }
}
