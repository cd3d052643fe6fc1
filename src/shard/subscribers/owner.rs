//! The connection that a subscription belongs to.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use super::SubscriptionId;
use crate::blocking::lock;
use crate::model::ids::ConnectionId;

pub struct Owner {
    pub id: ConnectionId,
    pub protocol: &'static str,
    /// `None` on a server with no users.
    pub user: Option<String>,
    /// `None` on a Unix socket.
    pub address: Option<SocketAddr>,
    /// Only the connection's own shard locks it.
    subscriptions: Mutex<BTreeMap<SubscriptionId, Subscribed>>,
    close: flume::Sender<()>,
    closed: flume::Receiver<()>,
}

/// What a connection receives from.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subscribed {
    pub namespace: Arc<str>,
    pub topic: Arc<str>,
    /// `None` for a reader of the log.
    pub group: Option<Arc<str>>,
}

impl Owner {
    pub fn new(
        id: ConnectionId,
        protocol: &'static str,
        user: Option<&str>,
        address: Option<SocketAddr>,
    ) -> Arc<Self> {
        let (close, closed) = flume::bounded(1);
        Arc::new(Self {
            id,
            protocol,
            user: user.map(str::to_owned),
            address,
            subscriptions: Mutex::default(),
            close,
            closed,
        })
    }

    pub fn add_subscription(&self, id: SubscriptionId, to: Subscribed) {
        lock(&self.subscriptions).insert(id, to);
    }

    pub fn remove_subscription(&self, id: SubscriptionId) {
        lock(&self.subscriptions).remove(&id);
    }

    pub fn subscriptions(&self, most: usize) -> Vec<Subscribed> {
        lock(&self.subscriptions)
            .values()
            .take(most)
            .cloned()
            .collect()
    }

    /// Tells the connection to end, from any thread. Its subscriptions then return their
    /// deliveries.
    pub fn close(&self) {
        self.close.try_send(()).ok();
    }

    /// The connection waits on this for as long as it runs.
    pub async fn closed(&self) {
        self.closed.recv_async().await.ok();
    }
}
