//! Describes a server: who may use it, and its limits.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use rustix::process::{Resource, getrlimit};

use super::admin::definitions::Definitions;
#[cfg(feature = "cluster")]
use super::cluster::NodeServer;
use super::connection_policy::{ConnectionPolicy, Counts};
use super::{Deployment, FrontEnd, Listener, Server, Users, kafka, sqs};
use crate::blocking::block_on;
use crate::broker::Broker;
#[cfg(feature = "cluster")]
use crate::cluster::Node;
use crate::model::error::{Error, Result};
use crate::model::limits;
use crate::model::time::to_ms;

const DEFAULT_MAX_CONNECTIONS: usize = 16_384;
const DEFAULT_AMQP_DELAYED_BYTES: u64 = 1 << 30;
/// Descriptors that connections leave to each shard, so that it can always open its files.
const DESCRIPTORS_PER_SHARD: usize = 96;

/// The settings of a server that has not started yet.
#[derive(Clone, Debug)]
#[must_use]
pub struct ServerBuilder {
    users: Option<Users>,
    is_insecure: bool,
    is_disk_encrypted: bool,
    allowed_hosts: Vec<String>,
    max_connections: Option<usize>,
    handshake_timeout: Duration,
    idle_timeout: Duration,
    amqp_delayed_bytes: u64,
    kafka: kafka::Settings,
    definitions: Option<Arc<Definitions>>,
}

impl Default for ServerBuilder {
    fn default() -> Self {
        Self {
            users: None,
            is_insecure: false,
            is_disk_encrypted: false,
            allowed_hosts: Vec::new(),
            max_connections: None,
            handshake_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(120),
            amqp_delayed_bytes: DEFAULT_AMQP_DELAYED_BYTES,
            kafka: kafka::Settings::default(),
            definitions: None,
        }
    }
}

impl ServerBuilder {
    /// Allows only these users to connect. Each user is limited to the rights that it has been
    /// given.
    pub fn users(self, users: Users) -> Self {
        Self {
            users: Some(users),
            ..self
        }
    }

    /// Allows a server without users to listen on addresses other than loopback. Anyone who can
    /// connect can then read and delete everything.
    pub fn insecure(self, is_insecure: bool) -> Self {
        Self {
            is_insecure,
            ..self
        }
    }

    /// Declares that the data directory is on an encrypted disk. Tolva itself does not encrypt the
    /// data that it stores.
    ///
    /// Without this declaration, a server with users rejects the SQS encryption attributes.
    pub fn disk_encrypted(self, is_disk_encrypted: bool) -> Self {
        Self {
            is_disk_encrypted,
            ..self
        }
    }

    /// Trusts this host name in the `Host` and `Origin` headers of a request. Pass the name of this
    /// server, or the name of a proxy in front of it.
    pub fn allow_host(mut self, host: impl Into<String>) -> Self {
        self.allowed_hosts.push(host.into());
        self
    }

    /// Sets the maximum number of concurrent connections across all listeners. The default is
    /// 16,384, or fewer if the open-file limit (`ulimit -n`) does not allow that many.
    pub fn max_connections(self, count: usize) -> Self {
        Self {
            max_connections: Some(count),
            ..self
        }
    }

    /// Sets how long a client may take to complete a TLS handshake, to send its protocol greeting,
    /// or to send the head of a request. The timeout applies to each step separately. The default
    /// is 10 s.
    pub fn handshake_timeout(self, handshake_timeout: Duration) -> Self {
        Self {
            handshake_timeout,
            ..self
        }
    }

    /// Sets how long an HTTP or SQS client may be idle between requests, and how long an AMQP
    /// client may leave the data that is sent to it unread. The default is 2 minutes.
    ///
    /// For a Kafka client, the idle timeout is 10 minutes or this value, whichever is longer.
    pub fn idle_timeout(self, idle_timeout: Duration) -> Self {
        Self {
            idle_timeout,
            ..self
        }
    }

    /// Sets how many bytes of messages the AMQP `x-delayed-message` exchanges can hold for one
    /// user. When the limit is reached, that user's delayed publishes wait. The default is 1 GiB.
    pub fn amqp_delayed_bytes(self, amqp_delayed_bytes: u64) -> Self {
        Self {
            amqp_delayed_bytes,
            ..self
        }
    }

    /// Sets the host and port that Kafka clients are told to connect to. By default, each client is
    /// given the address on which it reached the server.
    pub fn kafka_advertise(mut self, address: impl Into<String>) -> Self {
        self.kafka.advertised = Some(address.into());
        self
    }

    /// Sets whether a topic is created automatically when a Kafka client requests a topic that does
    /// not exist. The default is `true`.
    pub fn kafka_auto_create(mut self, creates_topics: bool) -> Self {
        self.kafka.creates_topics = creates_topics;
        self
    }

    /// Sets the number of partitions for a topic that a Kafka client creates without specifying a
    /// partition count. The default is 1.
    pub fn kafka_partitions(mut self, count: u32) -> Self {
        self.kafka.partitions = count;
        self
    }

    /// Applies these before any client is served. A cluster's node does so whenever it becomes the
    /// primary.
    pub(crate) fn definitions(mut self, definitions: Definitions) -> Self {
        self.definitions = Some(Arc::new(definitions));
        self
    }

    /// Checks the settings, and starts nothing.
    pub(crate) fn check(&self, listeners: &[Listener]) -> Result<()> {
        self.kafka.check()?;
        limits::check_range(
            "the size of a user's delayed messages",
            self.amqp_delayed_bytes,
            1,
            u64::MAX,
        )?;
        limits::check_range(
            "the connection limit",
            self.max_connections.unwrap_or(1) as u64,
            1,
            u64::MAX,
        )?;
        limits::check_range(
            "the handshake timeout in ms",
            to_ms(self.handshake_timeout),
            10,
            3_600_000,
        )?;
        limits::check_range(
            "the idle timeout in ms",
            to_ms(self.idle_timeout),
            10,
            86_400_000,
        )?;
        #[cfg(not(feature = "schemas"))]
        if (listeners.iter()).any(|it| it.front_end() == FrontEnd::SchemaRegistry) {
            return Err(Error::new(
                crate::ErrorKind::Unsupported,
                "this build of Tolva has no schema registry; build it with the Cargo feature \"schemas\"",
            ));
        }
        let Some(exposed) = listeners.iter().find(|listener| listener.is_exposed()) else {
            return Ok(());
        };
        if self.users.is_some() || self.is_insecure {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "{} is not a loopback address and no users are configured, so anyone could read and \
             delete every queue; create a user with `tolva user add` and pass --users, or pass \
             --insecure",
            exposed.url()
        )))
    }

    /// Serves `broker` on `listeners`. If the server has no users, all of the listeners must be
    /// bound to loopback addresses, unless you set [`insecure`](Self::insecure).
    pub fn start(self, broker: &Broker, listeners: Vec<Listener>) -> Result<Server> {
        let definitions = self.definitions.clone();
        let connection_policy = self.into_policy(broker, &listeners)?;
        if listeners
            .iter()
            .any(|it| matches!(it.front_end(), FrontEnd::Amqp | FrontEnd::RabbitMqApi))
        {
            block_on(super::delete_transient(broker));
        }
        if let Some(definitions) = definitions {
            block_on(definitions.apply(broker))?;
        }
        Server::run(broker, listeners, connection_policy, Deployment::Standalone)
    }

    /// The same, for the broker of a cluster's `node`.
    #[cfg(feature = "cluster")]
    pub(crate) fn start_on_node(
        self,
        broker: &Broker,
        listeners: Vec<Listener>,
        node: Arc<Node>,
    ) -> Result<Server> {
        let definitions = self.definitions.clone();
        let connection_policy = self.into_policy(broker, &listeners)?;
        let mut server = NodeServer::new(node, &listeners, &connection_policy);
        server.definitions = definitions;
        let part = Deployment::Node(Arc::new(server));
        Server::run(broker, listeners, connection_policy, part)
    }

    fn into_policy(self, broker: &Broker, listeners: &[Listener]) -> Result<Arc<ConnectionPolicy>> {
        self.check(listeners)?;
        if let Some(exposed) = listeners
            .iter()
            .find(|it| it.is_exposed() && (self.users.is_none() || !it.has_tls()))
        {
            let risk = if self.users.is_none() {
                "anyone can read and delete every queue"
            } else {
                "secrets are sent unencrypted"
            };
            tracing::warn!("{} is not a loopback address, and {risk}", exposed.url());
        }
        let connection_policy = ConnectionPolicy {
            users: ArcSwapOption::from_pointee(self.users),
            is_disk_encrypted: self.is_disk_encrypted,
            allowed_hosts: self.allowed_hosts,
            max_connections: self
                .max_connections
                .unwrap_or_else(|| fitting_connections(broker)),
            handshake_timeout: self.handshake_timeout,
            idle_timeout: self.idle_timeout,
            amqp_delayed_bytes: self.amqp_delayed_bytes,
            kafka: self.kafka,
            counts: Counts::default(),
            failure_log: Default::default(),
        };
        sqs::Protection::of(&connection_policy).warn_of_stored_claims(broker);
        Ok(connection_policy.into())
    }
}

fn fitting_connections(broker: &Broker) -> usize {
    let descriptors = getrlimit(Resource::Nofile)
        .current
        .map_or(usize::MAX, |limit| limit as usize);
    let spare = descriptors.saturating_sub(DESCRIPTORS_PER_SHARD * broker.shared().shard_count());
    spare.max(descriptors / 4).min(DEFAULT_MAX_CONNECTIONS)
}
