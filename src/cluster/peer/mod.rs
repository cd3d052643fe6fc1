//! Connections between nodes.
//!
//! A connection opens with a [`Hello`](message::Hello) and its answer. It then either carries
//! calls, any number at once, or becomes a [`Tunnel`] for one client.
//!
//! | Module | Job |
//! |---|---|
//! | `message` | what is sent, and its encoding |
//! | `links` | a shard's connections to other nodes, and the calls that it makes |
//! | `link` | one of those connections |
//! | `answering` | accepts connections, and answers their calls |
//! | `tcp`, `tls` | the real [`Network`]. The simulator has another |

mod answering;
mod link;
mod links;
mod message;
mod outbox;
#[cfg(feature = "server")]
mod tcp;
#[cfg(feature = "server")]
mod tls;

use std::io;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;

pub use self::answering::accept;
pub use self::link::{greet, open_tunnel};
pub use self::links::Links;
#[cfg(any(feature = "internals", test))]
pub use self::message::decode_any;
pub use self::message::{Caller, Refusal, Welcome};
#[cfg(feature = "server")]
pub use self::tcp::{TcpConnection, TcpNetwork};
use super::formats::Formats;
use crate::model::error::{Error, ErrorKind};
use crate::runtime::Host;

pub trait Network: Send + Sync {
    /// Returns once the other end has proved that it has the cluster's key.
    fn connect<'a>(
        &'a self,
        host: &'a Rc<dyn Host>,
        address: &'a str,
    ) -> LocalBoxFuture<'a, Result<Rc<dyn Connection>, CallError>>;

    fn listen(&self, host: &Rc<dyn Host>) -> io::Result<Box<dyn Listener>>;
}

pub trait Listener {
    fn accept(&self) -> LocalBoxFuture<'_, io::Result<Rc<dyn Connection>>>;
}

/// Carries frames in order. One task may send while another receives. Dropping it closes it.
pub trait Connection: std::any::Any {
    /// For one that was accepted: has the other end prove that it has the cluster's key.
    fn authenticate(&self) -> LocalBoxFuture<'_, io::Result<()>>;

    fn send(&self, frames: Vec<Vec<u8>>) -> LocalBoxFuture<'_, io::Result<()>>;

    /// It reads nothing beyond the frame.
    fn receive(&self, max_bytes: usize) -> LocalBoxFuture<'_, io::Result<Vec<u8>>>;

    /// The same connection, for another shard. This one must not be used again.
    fn detach(&self) -> io::Result<Detached>;
}

pub type Detached = Box<dyn FnOnce(&Rc<dyn Host>) -> io::Result<Rc<dyn Connection>> + Send>;

/// A client's connection, which a standby passes on to the primary.
pub struct Tunnel {
    /// What the standby's server says of the client.
    pub origin: bytes::Bytes,
    pub connection: Detached,
}

#[derive(Clone, Debug)]
pub enum CallError {
    Unreachable(String),
    WrongKey,
    Refused(Refusal),
}

impl From<io::Error> for CallError {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(error.to_string())
    }
}

impl CallError {
    /// The error for a call to `address`.
    pub fn at(&self, address: &str) -> Error {
        let (kind, what) = match self {
            Self::Unreachable(cause) => {
                (ErrorKind::Unreachable, format!("is unreachable: {cause}"))
            }
            Self::WrongKey => (
                ErrorKind::Invalid,
                "has a different cluster key; give every node a copy of the same key file"
                    .to_owned(),
            ),
            Self::Refused(Refusal::OtherFormat { version }) => (
                ErrorKind::Unsupported,
                Formats::OF_THIS_RELEASE.describe_mismatch(*version),
            ),
            Self::Refused(Refusal::OtherCluster) => (
                ErrorKind::Conflict,
                "belongs to another cluster; run `tolva cluster init` on one node only, and start \
                 the other nodes with empty data directories, not with copies"
                    .to_owned(),
            ),
            Self::Refused(Refusal::Removed) => (
                ErrorKind::Conflict,
                "reports that this node has been removed from the cluster".to_owned(),
            ),
            Self::Refused(Refusal::NotPrimary) => {
                (ErrorKind::NotPrimary, "is not the primary".to_owned())
            }
        };
        Error::new(kind, format!("the node at {address} {what}"))
    }
}
