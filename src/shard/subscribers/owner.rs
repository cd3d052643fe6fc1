//! The connection that a subscription belongs to.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::sync::Arc;

pub struct Owner {
    pub id: String,
    pub protocol: &'static str,
    /// `None` on a server with no users.
    pub user: Option<String>,
    /// `None` on a Unix socket.
    pub address: Option<SocketAddr>,
    close: flume::Sender<()>,
    closed: flume::Receiver<()>,
}

impl Owner {
    pub fn new(
        protocol: &'static str,
        user: Option<&str>,
        address: Option<SocketAddr>,
    ) -> Arc<Self> {
        let (close, closed) = flume::bounded(1);
        Arc::new(Self {
            id: format!("{:016x}", random_id()),
            protocol,
            user: user.map(str::to_owned),
            address,
            close,
            closed,
        })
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

pub(super) fn random_id() -> u64 {
    RandomState::new().hash_one(())
}
