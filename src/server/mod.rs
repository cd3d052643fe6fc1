//! The network front ends, which run on the broker's own shards.
//!
//! A front end translates between its protocol and the [`Broker`] handle, and contains no delivery
//! logic. Every shard accepts connections on every listener, and new connections are assigned to
//! the shards in round-robin order. A native connection may move one more time, to the shard of the
//! first topic that it opens.
//!
//! ```
//! use tolva::Broker;
//! use tolva::server::{FrontEnd, Listener, Server};
//!
//! let listener = Listener::bind(FrontEnd::Http, "127.0.0.1:0")?;
//! println!("{}", listener.url());
//! let broker = Broker::builder().open()?;
//! let server = Server::start(&broker, vec![listener])?;
//! // ...
//! server.stop();
//! broker.close()?;
//! # Ok::<(), tolva::Error>(())
//! ```

mod admin;
pub(crate) mod amqp;
mod builder;
#[cfg(feature = "cluster")]
mod cluster;
mod connection_policy;
mod context;
mod header_json;
mod http;
pub(crate) mod kafka;
mod labels;
mod listener;
mod login;
mod memory;
mod metrics;
mod native;
mod offload;
mod output;
#[cfg(feature = "schemas")]
mod registry;
mod routing;
mod settlements;
pub(crate) mod spelling;
pub(crate) mod sqs;
mod supervisor;
#[cfg(all(test, feature = "cli", feature = "schemas"))]
mod tests;
mod tls;
pub(crate) mod users;
mod waiting;
mod web;

use std::convert::Infallible;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use builder::ServerBuilder;
use futures_util::future::{Either, select};
pub use listener::{FrontEnd, Listener};
use ring::rand::{SecureRandom, SystemRandom};
pub use tls::Tls;
pub use users::Users;
#[cfg(feature = "cli")]
pub(crate) use users::{digest_of, hash_password, scram::StoredKeys};

pub(crate) use self::admin::definitions::Definitions;
#[cfg(feature = "cli")]
pub(crate) use self::admin::definitions::is_rabbitmq_export;
#[cfg(feature = "cli")]
pub(crate) use self::admin::{ExportedMessage, MessageOut};
use self::connection_policy::ConnectionPolicy;
use self::context::{ServerState, ShardContext};
use self::listener::Listeners;
use self::memory::Pools;

use crate::blocking::yield_to_ready_tasks;
use crate::broker::Broker;
use crate::model::error::Result;

/// How long a stop waits for requests that are under way.
const GRACE: Duration = Duration::from_secs(5);

/// A set of running front ends, which keep their broker open. Dropping the server stops the front
/// ends without waiting for requests that are in progress.
#[must_use = "the front ends stop when it is dropped"]
pub struct Server {
    /// Nothing is ever sent on either channel: each signals by disconnecting.
    keep_running: flume::Sender<Infallible>,
    contexts: flume::Receiver<Infallible>,
    connection_policy: Arc<ConnectionPolicy>,
    deployment: Deployment,
    _broker: Broker,
}

/// Whether a server stands alone, or is one node of a cluster.
#[derive(Clone)]
enum Deployment {
    Standalone,
    #[cfg(feature = "cluster")]
    Node(Arc<cluster::NodeServer>),
}

impl Server {
    /// Returns a builder for a server. Use the builder to configure users or limits.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    /// Serves `broker` on `listeners` without authentication. All of the listeners must be bound to
    /// loopback addresses.
    pub fn start(broker: &Broker, listeners: Vec<Listener>) -> Result<Self> {
        Self::builder().start(broker, listeners)
    }

    /// Replaces the users of a server that already has users. The server closes the connections of
    /// any user that is removed or changed.
    ///
    /// An empty set of users is rejected, and the previous users remain in effect.
    pub fn set_users(&self, users: &Users) -> Result<()> {
        self.connection_policy.replace_users(users)?;
        match &self.deployment {
            Deployment::Standalone => {}
            #[cfg(feature = "cluster")]
            Deployment::Node(cluster) => cluster.publish_profile(&self.connection_policy),
        }
        Ok(())
    }

    fn run(
        broker: &Broker,
        listeners: Vec<Listener>,
        connection_policy: Arc<ConnectionPolicy>,
        deployment: Deployment,
    ) -> Result<Self> {
        let speaks = |front_end| listeners.iter().any(|it| it.front_end() == front_end);
        let has_amqp = speaks(FrontEnd::Amqp) || speaks(FrontEnd::RabbitMqApi);
        let has_kafka = speaks(FrontEnd::Kafka);
        let cluster_id = match &deployment {
            Deployment::Standalone => None,
            #[cfg(feature = "cluster")]
            Deployment::Node(cluster) => Some(cluster.node.cluster_id()),
        };
        let (keep_running, stop) = flume::bounded(0);
        let (alive, contexts) = flume::bounded(0);
        let shared = broker.shared();
        let (job_senders, jobs): (Vec<_>, Vec<_>) = (0..shared.shard_count())
            .map(|_| flume::unbounded())
            .unzip();
        let server_state = ServerState {
            broker: broker.for_shard_tasks(),
            pools: Arc::new(Pools::new(shared)),
            listeners: Arc::new(Listeners::of(&listeners, cluster_id)),
            #[cfg(feature = "cluster")]
            cluster: match &deployment {
                Deployment::Standalone => None,
                Deployment::Node(cluster) => Some(cluster.clone()),
            },
            jobs: job_senders.into(),
            connection_policy: connection_policy.clone(),
            sqs: Arc::default(),
            amqp: Arc::default(),
            kafka_group_bytes: Arc::new(kafka::Coordinator::memory_counter(shared)),
            alive,
        };
        for (index, jobs) in jobs.into_iter().enumerate() {
            let listeners = listeners
                .iter()
                .map(Listener::try_clone)
                .collect::<Result<Vec<_>>>()?;
            let server_state = server_state.clone();
            let stop = stop.clone();
            let deployment = deployment.clone();
            drop(broker.shared().run(index, move |shard| async move {
                shard.note_sockets();
                let context = ShardContext::new(index, shard, server_state);
                match deployment {
                    _ if index > 0 => {}
                    Deployment::Standalone => start_maintenance(&context, has_amqp, has_kafka),
                    #[cfg(feature = "cluster")]
                    Deployment::Node(cluster) => {
                        let task = run_on_node(context.clone(), cluster);
                        context.host.spawn(Box::pin(task));
                    }
                }
                listeners.into_iter().for_each(|listener| {
                    context
                        .host
                        .spawn(Box::pin(listener.serve(context.clone())))
                });
                while let Either::Left((Ok(job), _)) =
                    select(jobs.recv_async(), stop.recv_async()).await
                {
                    context.run_job(job);
                    jobs.drain().for_each(|job| context.run_job(job));
                    yield_to_ready_tasks().await;
                }
                context.stop();
                // Each holds something that its sender waits for, or that must be closed.
                jobs.drain().for_each(drop);
                Ok(())
            }));
        }
        Ok(Self {
            keep_running,
            contexts,
            connection_policy,
            deployment,
            _broker: broker.clone(),
        })
    }

    /// Stops accepting connections, ends long polls, and waits up to 5 s for requests that are in
    /// progress. The broker keeps running.
    pub fn stop(self) {
        self.stop_within(GRACE);
    }

    pub(crate) fn stop_within(self, grace: Duration) {
        drop(self.keep_running);
        if self.contexts.recv_timeout(grace) == Err(flume::RecvTimeoutError::Timeout) {
            tracing::warn!("some requests were still running after {grace:?}, and were aborted");
        }
    }
}

async fn delete_transient(broker: &Broker) {
    if let Err(error) = amqp::delete_transient(broker).await {
        tracing::warn!(%error, "cannot delete some non-durable queues or exchanges");
    }
}

/// Starts the front ends' background tasks, on the first shard.
fn start_maintenance(context: &Rc<ShardContext>, has_amqp: bool, has_kafka: bool) {
    if has_amqp {
        amqp::resume(context);
    }
    if has_kafka {
        let own = context.clone();
        context.host.spawn(Box::pin(async move {
            supervisor::contained(&own, kafka::expire_offsets(own.clone())).await;
        }));
    }
}

/// A primary serves every protocol that any node speaks.
#[cfg(feature = "cluster")]
async fn run_on_node(context: Rc<ShardContext>, cluster: Arc<cluster::NodeServer>) {
    let prepare = async {
        delete_transient(&context.broker).await;
        // A primary that refused to serve would leave the cluster without one.
        if let Some(definitions) = &cluster.definitions
            && let Err(error) = definitions.apply(&context.broker).await
        {
            tracing::error!(%error, "the definitions could not be applied");
        }
        start_maintenance(&context, true, true);
    };
    let prepare = async {
        supervisor::contained(&context, prepare).await;
    };
    context.until_stopped(cluster.run(&context, prepare)).await;
}

/// For ids that nobody may guess.
fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new()
        .fill(&mut bytes)
        .expect("the kernel has randomness");
    bytes
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}
