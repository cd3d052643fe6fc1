//! The address of a server's native listener, and how to connect to it.

use std::fmt;
use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use socket2::Socket;

use super::server_url::{FORMS, Location, ServerUrl};
use crate::model::error::{Error, Result};

const DEFAULT_PORT: u16 = 7681;

#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    Tcp {
        host: String,
        port: u16,
        is_secure: bool,
    },
    Unix(PathBuf),
}

impl TryFrom<&ServerUrl> for Address {
    type Error = Error;

    fn try_from(url: &ServerUrl) -> Result<Self> {
        let wrong = |advice: &str| {
            Error::invalid(format!(
                "\"{url}\" is not the URL of a Tolva server; {advice}"
            ))
        };
        let parts = match url.location() {
            Location::Unix(path) => return Ok(Self::Unix(path.clone())),
            Location::Network(parts) => parts,
        };
        match parts.scheme() {
            "tolva" | "tolvas" => {}
            "http" | "https" => {
                return Err(wrong(
                    "use the native address, such as tolva://127.0.0.1:7681, not the HTTP address",
                ));
            }
            _ => return Err(wrong(FORMS)),
        }
        if parts.query().is_some() || parts.fragment().is_some() {
            return Err(wrong("remove the ? or # and everything after it"));
        }
        match (url.host(), parts.path()) {
            (Some(host), "" | "/") => Ok(Self::Tcp {
                host: host.to_owned(),
                port: parts.port().unwrap_or(DEFAULT_PORT),
                is_secure: url.has_tls(),
            }),
            _ => Err(wrong(FORMS)),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if matches!(
            self,
            Self::Tcp {
                is_secure: true,
                ..
            }
        ) {
            "tolvas"
        } else {
            "tolva"
        };
        match self {
            Self::Tcp { host, port, .. } if host.contains(':') => {
                write!(f, "{scheme}://[{host}]:{port}")
            }
            Self::Tcp { host, port, .. } => write!(f, "{scheme}://{host}:{port}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

impl Address {
    /// The one address of a server, or those of a cluster's nodes.
    pub fn all_of(url: &ServerUrl) -> Result<Vec<Self>> {
        let urls = std::iter::once(url).chain(url.alternatives());
        urls.map(Self::try_from).collect()
    }

    /// Resolves the name each time, because a restarted server may have a new address.
    pub fn connect(&self, timeout: Duration) -> io::Result<Socket> {
        let (host, port) = match self {
            Self::Unix(path) => return UnixStream::connect(path).map(Socket::from),
            Self::Tcp { host, port, .. } => (host.as_str(), *port),
        };
        let mut outcome = Err(io::ErrorKind::NotFound.into());
        for address in (host, port).to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, timeout));
        }
        outcome.and_then(|stream| stream.set_nodelay(true).map(|()| stream.into()))
    }
}

#[cfg(test)]
impl std::str::FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::try_from(&text.parse::<ServerUrl>()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_read_as_people_write_them() {
        for (typed, meant) in [
            (" TOLVA://box:1/ ", "tolva://box:1"),
            ("box", "tolva://box:7681"),
            ("[::1]", "tolva://[::1]:7681"),
            ("[::1]:3", "tolva://[::1]:3"),
            ("unix:///run/t.sock", "unix:/run/t.sock"),
        ] {
            assert_eq!(typed.parse::<Address>().unwrap().to_string(), meant);
        }
        for wrong in [
            "",
            "unix:",
            "box:x",
            "box:70000",
            "amqp://box",
            "http://box:7680",
            "box/path",
        ] {
            assert!(wrong.parse::<Address>().is_err(), "{wrong}");
        }
    }
}
