//! Who may connect, and how many: the settings and counts that every listener and shard of a server
//! shares.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::kafka;
use super::login::FailureLog;
use super::memory::ShardPools;
use super::users::{User, Users};
use crate::broker::Broker;
use crate::model::error::{Error, ErrorKind, Result};
use crate::shard::ShardRef;

/// This many connections beyond the limit are told so. Any more are closed without a reply.
const REFUSAL_PERMITS: usize = 32;
/// This many connections are part of the process's fixed overhead, and are not charged to the
/// budget. So they get in however small or full it is.
const UNCHARGED_CONNECTIONS: usize = 256;

pub struct ConnectionPolicy {
    /// With none, anyone may do anything.
    pub users: ArcSwapOption<Users>,
    /// The operator declares it, since the server cannot tell.
    pub is_disk_encrypted: bool,
    pub allowed_hosts: Vec<String>,
    pub max_connections: usize,
    pub handshake_timeout: Duration,
    pub idle_timeout: Duration,
    /// The most that delayed exchanges hold for one user.
    pub amqp_delayed_bytes: u64,
    pub kafka: kafka::Settings,
    pub counts: Counts,
    pub failure_log: FailureLog,
}

#[derive(Default)]
pub struct Counts {
    pub connections: AtomicUsize,
    pub refused_connections: AtomicU64,
    pub failed_logins: AtomicU64,
    /// Connections that were closed to free their memory.
    pub stalled_connections: AtomicU64,
    pub panics: AtomicU64,
    /// Connections that are being told of their refusal.
    refusing: AtomicUsize,
}

/// Counts a connection for as long as it lives.
pub struct ConnectionPermit {
    connection_policy: Arc<ConnectionPolicy>,
    refusal: Option<Refusal>,
    /// Why the server cannot serve it, although there is room for it.
    unavailable: Option<Error>,
    own_bytes: usize,
}

#[derive(Clone, Copy)]
enum Refusal {
    OverLimit,
    NoMemory,
}

/// A client that has logged in. It has no user on a server with none.
#[derive(Clone)]
pub struct Caller(pub Option<ShardRef<User>>);

impl ConnectionPolicy {
    /// For a connection that takes `own_bytes` by being open.
    pub fn permit(
        self: &Arc<Self>,
        pools: &ShardPools,
        own_bytes: usize,
    ) -> Option<ConnectionPermit> {
        let taken = self.counts.connections.fetch_add(1, Relaxed);
        let is_charged = taken >= UNCHARGED_CONNECTIONS;
        let refusal = if taken >= self.max_connections {
            Some(Refusal::OverLimit)
        } else if is_charged && !pools.has_room_for_connection(own_bytes) {
            Some(Refusal::NoMemory)
        } else {
            None
        };
        let permit = ConnectionPermit {
            connection_policy: self.clone(),
            refusal,
            unavailable: None,
            own_bytes: if is_charged { own_bytes } else { 0 },
        };
        if refusal.is_none() {
            return Some(permit);
        }
        self.counts.refused_connections.fetch_add(1, Relaxed);
        (self.counts.refusing.fetch_add(1, Relaxed) < REFUSAL_PERMITS).then_some(permit)
    }

    pub fn replace_users(&self, users: &Users) -> Result<()> {
        if self.users.load().is_none() {
            let cause = "the server was started without users, so its connections are not \
                         authenticated; restart the server to enable users";
            return Err(Error::new(ErrorKind::Conflict, cause));
        }
        if users.is_empty() {
            return Err(Error::invalid(
                "the new list of users is empty, so nobody could connect",
            ));
        }
        let mut new = Arc::default();
        let old = self.users.rcu(|old| {
            let mut users = users.clone();
            old.iter().for_each(|old| users.carry_over(old));
            new = Arc::new(users);
            Some(new.clone())
        });
        old.iter().for_each(|old| old.revoke_all_but(&new));
        Ok(())
    }
}

impl ConnectionPermit {
    pub fn check(&self) -> Result<()> {
        let cause = match self.refusal {
            None => return self.unavailable.clone().map_or(Ok(()), Err),
            Some(Refusal::OverLimit) => {
                let most = self.connection_policy.max_connections;
                format!(
                    "the server has reached its limit of {most} connections; close some, or raise \
                     --max-connections"
                )
            }
            Some(Refusal::NoMemory) => {
                "the server has no memory for another connection; close some, or raise --memory"
                    .to_owned()
            }
        };
        Err(Error::new(ErrorKind::Full, cause))
    }

    /// Has the front end tell its client `cause`, and close the connection.
    pub fn refuse(&mut self, cause: Error) {
        self.unavailable = Some(cause);
    }

    /// What the connection is to be charged for being open.
    pub fn own_bytes(&self) -> usize {
        self.own_bytes
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let counts = &self.connection_policy.counts;
        counts.connections.fetch_sub(1, Relaxed);
        counts
            .refusing
            .fetch_sub(self.refusal.is_some().into(), Relaxed);
    }
}

impl Caller {
    /// The handle that the caller acts through.
    pub fn handle(&self, broker: &Broker) -> Broker {
        self.0
            .as_ref()
            .map_or_else(|| broker.clone(), |user| broker.restricted(&user.rights))
    }

    pub fn is(&self, other: &Self) -> bool {
        let address = |caller: &Self| caller.0.as_deref().map(std::ptr::from_ref);
        address(self) == address(other)
    }

    /// Waits until the connection must end.
    pub async fn revoked(self) {
        match self.0 {
            // Each poll of that future takes a lock that all the user's connections share, so it is
            // polled only when it has been woken, and not whenever its connection has.
            Some(user) => {
                FuturesUnordered::from_iter([user.revoked()])
                    .collect()
                    .await
            }
            None => pending().await,
        }
    }
}

/// The name and the secret in a token of SASL's PLAIN.
pub fn plain_credentials(token: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut parts = token.splitn(3, |byte| *byte == 0).skip(1);
    parts.next().zip(parts.next())
}
