//! A bound address, the protocol spoken on it, and the loop that accepts its connections.

use std::fmt;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

#[cfg(feature = "cluster")]
use super::cluster::serve_or_relay;
use super::connection_policy::ConnectionPermit;
use super::context::ShardContext;
use super::supervisor::{Identity, Supervisor};
use super::tls::Tls;
use super::{amqp, http, kafka, native, sqs};
use crate::model::cluster::ClusterId;
use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::Task;
use crate::runtime::net::{BoundSocket, Stream};

/// An accept fails for want of descriptors or memory, which trying again at once would not fix.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
const TLS_SESSION_BYTES: usize = 12 << 10;

/// A protocol that the broker can be reached by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FrontEnd {
    /// JSON over HTTP/1.1.
    Http,
    /// Tolva's own binary protocol.
    Native,
    /// Amazon SQS's API.
    Sqs,
    /// AMQP 0-9-1, as RabbitMQ speaks it.
    Amqp,
    /// Apache Kafka's protocol.
    Kafka,
    /// RabbitMQ's management HTTP API.
    RabbitMqApi,
    /// The HTTP API of Confluent's Schema Registry. It needs the Cargo feature `schemas`.
    SchemaRegistry,
}

impl FrontEnd {
    fn serve(self, supervisor: Rc<Supervisor>, stream: Stream, permit: ConnectionPermit) -> Task {
        #[cfg(feature = "cluster")]
        match self {
            _ if supervisor.context.cluster.is_none() => {}
            Self::Amqp => {
                return Box::pin(serve_or_relay(
                    self,
                    supervisor,
                    stream,
                    permit,
                    amqp::serve,
                ));
            }
            Self::Kafka => {
                return Box::pin(serve_or_relay(
                    self,
                    supervisor,
                    stream,
                    permit,
                    kafka::serve,
                ));
            }
            // These decide when they have read a request or a hello.
            Self::Http | Self::Sqs | Self::RabbitMqApi | Self::SchemaRegistry | Self::Native => {}
        }
        match self {
            Self::Http => Box::pin(http::serve(supervisor, stream, permit)),
            Self::Native => Box::pin(native::serve(supervisor, stream, permit)),
            Self::Sqs => Box::pin(sqs::serve(supervisor, stream, permit)),
            Self::Amqp => Box::pin(amqp::serve(supervisor, stream, permit)),
            Self::Kafka => Box::pin(kafka::serve(supervisor, stream, permit)),
            Self::RabbitMqApi => Box::pin(amqp::management::serve(supervisor, stream, permit)),
            #[cfg(feature = "schemas")]
            Self::SchemaRegistry => Box::pin(super::registry::serve(supervisor, stream, permit)),
            // The builder refuses such a listener.
            #[cfg(not(feature = "schemas"))]
            Self::SchemaRegistry => Box::pin(async {}),
        }
    }

    fn scheme(self, has_tls: bool) -> &'static str {
        match (self, has_tls) {
            (Self::Http, false) => "http",
            (Self::Http, true) => "https",
            (Self::Native, false) => "tolva",
            (Self::Native, true) => "tolvas",
            (Self::Sqs, false) => "sqs+http",
            (Self::Sqs, true) => "sqs+https",
            (Self::Amqp, false) => "amqp",
            (Self::Amqp, true) => "amqps",
            (Self::Kafka, false) => "kafka",
            (Self::Kafka, true) => "kafkas",
            (Self::RabbitMqApi, false) => "rabbitmq-api+http",
            (Self::RabbitMqApi, true) => "rabbitmq-api+https",
            (Self::SchemaRegistry, false) => "schema-registry+http",
            (Self::SchemaRegistry, true) => "schema-registry+https",
        }
    }
}

/// The name of its setting.
impl FrontEnd {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Native => "native",
            Self::Sqs => "sqs",
            Self::Amqp => "amqp",
            Self::Kafka => "kafka",
            Self::RabbitMqApi => "rabbitmq-api",
            Self::SchemaRegistry => "schema-registry",
        }
    }
}

impl fmt::Display for FrontEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// An address that is bound for a front end. Clients that connect wait until a
/// [`Server`](super::Server) starts on it.
#[derive(Debug)]
pub struct Listener {
    protocol: Protocol,
    socket: BoundSocket,
    /// Counts its connections over all shards, since the kernel gives most to the least busy one.
    accepted: Arc<AtomicUsize>,
}

#[derive(Clone, Debug)]
struct Protocol {
    front_end: FrontEnd,
    tls: Option<Tls>,
}

impl Protocol {
    /// About what a connection takes while it waits: its tasks, and the buffers that are too small
    /// to be charged by themselves.
    fn connection_bytes(&self) -> usize {
        let plain = match self.front_end {
            FrontEnd::Http | FrontEnd::Sqs | FrontEnd::RabbitMqApi | FrontEnd::SchemaRegistry => {
                34 << 10
            }
            FrontEnd::Native | FrontEnd::Amqp | FrontEnd::Kafka => 16 << 10,
        };
        plain + self.tls.as_ref().map_or(0, |_| TLS_SESSION_BYTES)
    }
}

impl Listener {
    fn new(front_end: FrontEnd, socket: BoundSocket) -> Self {
        let tls = None;
        Self {
            protocol: Protocol { front_end, tls },
            socket,
            accepted: Arc::default(),
        }
    }

    /// Binds `address`, which is a host and a port. Port 0 takes any that is free.
    pub fn bind(front_end: FrontEnd, address: &str) -> Result<Self> {
        let refused = |kind, cause: &dyn fmt::Display, advice: &str| {
            Error::new(
                kind,
                format!("cannot listen for {front_end} on {address:?}: {cause}; {advice}"),
            )
        };
        let resolved = address
            .to_socket_addrs()
            .and_then(|found| {
                found
                    .min_by_key(SocketAddr::is_ipv6)
                    .ok_or_else(|| io::ErrorKind::NotFound.into())
            })
            .map_err(|error| {
                refused(
                    ErrorKind::Invalid,
                    &error,
                    "give a host and a port, such as 127.0.0.1:7680",
                )
            })?;
        let socket = BoundSocket::bind(resolved).map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => {
                let advice = format!(
                    "stop the program that is using the port, or choose another port with \
                     --{front_end}"
                );
                refused(ErrorKind::Io, &"the port is already in use", &advice)
            }
            io::ErrorKind::PermissionDenied => refused(
                ErrorKind::Io,
                &error,
                "choose a port of 1024 or higher, or grant CAP_NET_BIND_SERVICE",
            ),
            _ => refused(ErrorKind::Io, &error, "choose an address of this machine"),
        })?;
        Ok(Self::new(front_end, socket))
    }

    /// Binds a Unix socket. Who may connect is decided by the permissions of the file and its
    /// directory.
    pub fn bind_unix(front_end: FrontEnd, path: impl AsRef<Path>) -> Result<Self> {
        let socket = BoundSocket::bind_unix(path.as_ref()).map_err(|error| {
            let advice =
                "choose an unused path shorter than 108 bytes, in a directory that this user can \
                 write to";
            Error::new(ErrorKind::Io, format!("cannot listen on {}: {error}; {advice}", path.as_ref().display()))
        })?;
        Ok(Self::new(front_end, socket))
    }

    /// Has it speak TLS, and nothing else. A Unix socket never leaves the machine, and stays as it
    /// is.
    #[must_use]
    pub fn with_tls(mut self, tls: &Tls) -> Self {
        self.protocol.tls = self.address().map(|_| tls.clone());
        self
    }

    pub(super) fn has_tls(&self) -> bool {
        self.protocol.tls.is_some()
    }

    pub(super) fn is_exposed(&self) -> bool {
        self.address()
            .is_some_and(|address| !address.ip().to_canonical().is_loopback())
    }

    /// The protocol that is spoken here.
    pub fn front_end(&self) -> FrontEnd {
        self.protocol.front_end
    }

    /// The address, with the port that was chosen if 0 was asked for. A Unix socket has none.
    pub fn address(&self) -> Option<SocketAddr> {
        self.socket.address().as_socket()
    }

    /// What a client connects to. For an API over HTTP, the endpoint is what follows the `+`.
    pub fn url(&self) -> String {
        match self.address() {
            Some(address) => format!(
                "{}://{address}",
                self.protocol.front_end.scheme(self.has_tls())
            ),
            None => format!(
                "unix:{}",
                self.socket
                    .address()
                    .as_pathname()
                    .unwrap_or(Path::new(""))
                    .display()
            ),
        }
    }

    pub(crate) fn try_clone(&self) -> Result<Self> {
        let refused =
            |error| format!("cannot create a listener for each shard: {error}; raise `ulimit -n`");
        let socket = self
            .socket
            .try_clone()
            .map_err(|error| Error::new(ErrorKind::Io, refused(error)))?;
        Ok(Self {
            protocol: self.protocol.clone(),
            socket,
            accepted: self.accepted.clone(),
        })
    }

    /// Gives each connection a task on the next shard in turn, until the server stops.
    pub(super) async fn serve(self, context: Rc<ShardContext>) {
        let acceptor = match self.socket.into_acceptor(context.host.clone()) {
            Ok(acceptor) => acceptor,
            Err(error) => {
                let message = format!("cannot listen for {}: {error}", self.protocol.front_end);
                return (context.broker.shared()).fail(&Error::new(ErrorKind::Io, message));
            }
        };
        let mut is_failing = false;
        while let Some(accepted) = context.until_stopped(acceptor.accept()).await {
            let was_failing = std::mem::replace(&mut is_failing, accepted.is_err());
            match accepted {
                Ok(stream) => {
                    let turn = self.accepted.fetch_add(1, Relaxed);
                    let shard = turn % context.shard_count();
                    hand_over(&context, shard, self.protocol.clone(), stream);
                }
                Err(error) => {
                    if !was_failing {
                        tracing::warn!(
                            %error,
                            "cannot accept connections; if the process has run out of file \
                             descriptors, raise `ulimit -n`"
                        );
                    }
                    context.host.sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }
}

/// Serves a client that another node of the cluster relays.
#[cfg(feature = "cluster")]
pub fn serve_tunnel(context: &Rc<ShardContext>, shard: usize, front_end: FrontEnd, stream: Stream) {
    let tls = None;
    hand_over(context, shard, Protocol { front_end, tls }, stream);
}

fn hand_over(context: &Rc<ShardContext>, shard: usize, protocol: Protocol, stream: Stream) {
    let policy = &context.connection_policy;
    let Some(permit) = policy.permit(&context.pools, protocol.connection_bytes()) else {
        return;
    };
    let own_bytes = permit.own_bytes();
    let now = context.broker.shared().now();
    let identity = Identity::new(protocol.front_end, stream.peer().address(), now);
    let serve = move |supervisor: Rc<Supervisor>, stream| match protocol.tls {
        None => protocol.front_end.serve(supervisor, stream, permit),
        Some(tls) => Box::pin(async move {
            if start_tls(&supervisor.context, &tls, &stream).await {
                protocol.front_end.serve(supervisor, stream, permit).await;
            }
        }),
    };
    context.move_connection(shard, stream, identity, own_bytes, serve);
}

/// Returns whether the handshake succeeded in time.
async fn start_tls(context: &ShardContext, tls: &Tls, stream: &Stream) -> bool {
    let handshake = async {
        stream
            .start_tls(tls.session().map_err(io::Error::other)?)
            .await
    };
    let timeout = context.connection_policy.handshake_timeout;
    let outcome = context.wait(timeout, Box::pin(handshake)).await;
    if let Some(Err(error)) = &outcome {
        tracing::debug!(%error, "a TLS handshake failed");
    }
    matches!(outcome, Some(Ok(())))
}

/// Every address of a server.
#[derive(Serialize, JsonSchema)]
pub struct Listeners {
    /// New at each start. Behind forwarded ports, it shows whether two addresses lead to the same
    /// server. The nodes of a cluster share one.
    instance: String,
    urls: Vec<String>,
    #[serde(skip)]
    pub(super) tcp: Vec<TcpAddress>,
    #[serde(skip)]
    pub(super) certificates: Vec<Tls>,
}

pub struct TcpAddress {
    pub front_end: FrontEnd,
    pub address: SocketAddr,
    pub has_tls: bool,
}

impl Listeners {
    pub fn of(listeners: &[Listener], cluster: Option<ClusterId>) -> Self {
        let instance = cluster.map_or_else(crate::model::random_u64, |id| id.0);
        let instance = format!("{instance:016x}");
        Self {
            instance,
            urls: listeners.iter().map(Listener::url).collect(),
            certificates: Vec::from_iter(listeners.iter().filter_map(|it| it.protocol.tls.clone())),
            tcp: Vec::from_iter(listeners.iter().filter_map(|it| {
                Some(TcpAddress {
                    front_end: it.front_end(),
                    address: it.address()?,
                    has_tls: it.has_tls(),
                })
            })),
        }
    }
}
