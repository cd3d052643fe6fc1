//! A bound address, the protocol spoken on it, and the loop that accepts its connections.

use std::fmt;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use super::site::Site;
use super::{http, native};
use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::Task;
use crate::runtime::net::{BoundSocket, Stream};

/// An accept fails for want of descriptors or memory, which trying again at once would not mend.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

/// A protocol that the broker can be reached by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FrontEnd {
    /// JSON over HTTP/1.1.
    Http,
    /// Tolva's own binary protocol.
    Native,
}

impl FrontEnd {
    fn serve(self, site: Rc<Site>, stream: Stream) -> Task {
        match self {
            Self::Http => Box::pin(http::serve(site, stream)),
            Self::Native => Box::pin(native::serve(site, stream)),
        }
    }
}

/// The name of its setting.
impl fmt::Display for FrontEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Http => "http",
            Self::Native => "native",
        })
    }
}

/// An address that is bound for a front end. Clients that connect wait until a [`Server`](super::Server) starts on it.
#[derive(Debug)]
pub struct Listener {
    front_end: FrontEnd,
    socket: BoundSocket,
}

impl Listener {
    /// Binds `address`, which is a host and a port. Port 0 takes any that is free.
    pub fn bind(front_end: FrontEnd, address: &str) -> Result<Self> {
        let refused = |kind, cause: &dyn fmt::Display, advice: &str| {
            Error::new(kind, format!("cannot listen for {front_end} on {address:?}: {cause}; {advice}"))
        };
        let resolved = address
            .to_socket_addrs()
            .and_then(|found| found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| io::ErrorKind::NotFound.into()))
            .map_err(|error| refused(ErrorKind::Invalid, &error, "give a host and a port, such as 127.0.0.1:7680"))?;
        let socket = BoundSocket::bind(resolved).map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => {
                let advice = format!("stop the program that has it, or choose another port with --{front_end}");
                refused(ErrorKind::Io, &"the port is already in use", &advice)
            }
            io::ErrorKind::PermissionDenied => {
                refused(ErrorKind::Io, &error, "choose a port from 1024 up, or grant CAP_NET_BIND_SERVICE")
            }
            _ => refused(ErrorKind::Io, &error, "choose an address of this machine"),
        })?;
        Ok(Self { front_end, socket })
    }

    /// Binds a Unix socket. Who may connect is decided by the permissions of the file and its directory.
    pub fn bind_unix(front_end: FrontEnd, path: impl AsRef<Path>) -> Result<Self> {
        let socket = BoundSocket::bind_unix(path.as_ref()).map_err(|error| {
            let advice =
                "choose a path of under 108 bytes that is not in use, in a directory that this user can write to";
            Error::new(ErrorKind::Io, format!("cannot listen on {}: {error}; {advice}", path.as_ref().display()))
        })?;
        Ok(Self { front_end, socket })
    }

    /// The protocol that is spoken here.
    pub fn front_end(&self) -> FrontEnd {
        self.front_end
    }

    /// The address, with the port that was chosen if 0 was asked for. A Unix socket has none.
    pub fn address(&self) -> Option<SocketAddr> {
        self.socket.address().as_socket()
    }

    /// What a client connects to.
    pub fn url(&self) -> String {
        match (self.address(), self.front_end) {
            (Some(address), FrontEnd::Native) => format!("tolva://{address}"),
            (Some(address), front_end) => format!("{front_end}://{address}"),
            (None, _) => format!("unix:{}", self.socket.address().as_pathname().unwrap_or(Path::new("")).display()),
        }
    }

    pub(super) fn try_clone(&self) -> Result<Self> {
        let refused = |error| format!("cannot give each shard a listener: {error}; raise `ulimit -n`");
        let socket = self.socket.try_clone().map_err(|error| Error::new(ErrorKind::Io, refused(error)))?;
        Ok(Self { front_end: self.front_end, socket })
    }

    /// Gives each connection a task on this shard, until the server stops.
    pub(super) async fn serve(self, site: Rc<Site>) {
        let (acceptor, mut is_failing) = (self.socket.into_acceptor(site.host.clone()), false);
        while let Some(accepted) = site.until_stopped(acceptor.accept()).await {
            let was_failing = std::mem::replace(&mut is_failing, accepted.is_err());
            match accepted {
                Ok(stream) => site.host.spawn(self.front_end.serve(site.clone(), stream)),
                Err(error) => {
                    if !was_failing {
                        tracing::warn!(%error, "cannot accept connections; if descriptors ran out, raise `ulimit -n`");
                    }
                    site.host.sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }
}
