//! What the front ends do on a node of a cluster.
//!
//! The primary serves as a lone broker does. Any other node passes its clients on through *tunnels*,
//! which are peer connections that carry one client's bytes. The primary serves a tunnel as it would
//! that client, so it does all authentication and every check of an origin.
//!
//! | Module | Job |
//! |---|---|
//! | `relay` | passes on a whole connection, for the native protocol, AMQP and Kafka |
//! | `forward` | passes on one request at a time, for HTTP and SQS |
//! | `tunnel` | opens a tunnel, and serves one |

mod forward;
mod relay;
mod tunnel;

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use event_listener::Event;
use futures_util::future::{Either, select};

pub use self::forward::{Forwarded, Forwarder};
pub use self::relay::{relay, serve_or_relay};
use super::connection_policy::ConnectionPolicy;
use super::context::ShardContext;
use super::listener::{FrontEnd, Listener};
use super::supervisor::Supervisor;
use crate::cluster::{Node, Profile, Route};
use crate::model::cluster::NodeId;
use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::net::Stream;

pub struct NodeServer {
    pub node: Arc<Node>,
    /// Applied whenever the node takes over.
    pub definitions: Option<Arc<super::Definitions>>,
    kafka_address: Option<String>,
    /// Whether the node has taken over, and the front ends have done what they do at a start.
    is_open: AtomicBool,
    opened: Event,
}

/// A tunnel that a primary has accepted.
pub struct Upstream {
    primary: NodeId,
    stream: Stream,
}

impl NodeServer {
    pub fn new(node: Arc<Node>, listeners: &[Listener], policy: &ConnectionPolicy) -> Self {
        let this = Self {
            kafka_address: policy.kafka.address_of_node(listeners, node.peer()),
            node,
            definitions: None,
            is_open: false.into(),
            opened: Event::new(),
        };
        this.publish_profile(policy);
        this
    }

    /// Tells the other nodes of this server. It is called again when the users change.
    pub fn publish_profile(&self, policy: &ConnectionPolicy) {
        let users = policy.users.load();
        self.node.set_profile(Profile {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            kafka: self.kafka_address.clone(),
            users: users.as_ref().map(|it| it.digest().to_vec().into()),
        });
    }

    /// Whether this node serves clients itself.
    #[inline]
    pub fn is_primary(&self) -> bool {
        self.is_open.load(Acquire) && self.node.is_serving()
    }

    /// Runs on the first shard. `prepare` is what a lone server does before it accepts anyone.
    pub async fn run(&self, context: &Rc<ShardContext>, prepare: impl Future<Output = ()>) {
        self.node.wait_until_serving().await;
        prepare.await;
        self.is_open.store(true, Release);
        self.opened.notify(usize::MAX);
        tunnel::serve_all(context, &self.node).await;
    }

    /// Opens a tunnel for a connection's client, unless this node is the primary. It waits while a
    /// failover is under way.
    pub async fn reach_primary(
        &self,
        supervisor: &Supervisor,
        front_end: FrontEnd,
    ) -> Result<Option<Upstream>> {
        if self.is_primary() {
            return Ok(None);
        }
        let context = &supervisor.context;
        let timing = self.node.timing();
        let mut last_error = self.node.no_primary();
        let reaching = async {
            loop {
                match self.try_to_reach(supervisor, front_end).await {
                    Ok(upstream) => return Some(upstream),
                    Err(error) => last_error = error,
                }
                if self.node.lacks_majority() || supervisor.peer.is_relayed() {
                    return None;
                }
                context.host.sleep(timing.retry() / 4).await;
            }
        };
        let reached = context.wait(timing.failover(), Box::pin(reaching)).await;
        reached.flatten().ok_or(last_error)
    }

    async fn try_to_reach(
        &self,
        supervisor: &Supervisor,
        front_end: FrontEnd,
    ) -> Result<Option<Upstream>> {
        let primary = match self.node.route()? {
            // A client that has come through one tunnel is never sent through another.
            Route::Primary(_) if supervisor.peer.is_relayed() => {
                return Err(self.node.no_primary());
            }
            Route::Primary(primary) => primary,
            Route::Local => {
                let opened = self.opened.listen();
                if !self.is_open.load(Acquire) {
                    opened.await;
                }
                return Ok(None);
            }
        };
        let opening = tunnel::open(&self.node, supervisor, primary, front_end);
        match select(pin!(opening), pin!(self.node.wait_until_deposed(primary))).await {
            Either::Left((Ok(stream), _)) => Ok(Some(Upstream { primary, stream })),
            Either::Left((Err(cause), _)) => {
                let message = format!("there is no primary, because {cause}");
                Err(Error::new(ErrorKind::NotPrimary, message))
            }
            Either::Right(_) => Err(self.node.no_primary()),
        }
    }
}
