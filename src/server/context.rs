//! What the connections on one shard share, whatever their protocol.

use std::cell::Cell;
use std::convert::Infallible;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use event_listener::Event;
use futures_channel::oneshot;
use futures_util::future::{Either, join_all, select};

#[cfg(feature = "cluster")]
use super::cluster::NodeServer;
use super::connection_policy::ConnectionPolicy;
use super::listener::Listeners;
use super::memory::{Pools, ShardPools};
use super::supervisor::{self, Identity, Registry, Supervisor};
use super::{amqp, kafka, sqs};
use crate::broker::Broker;
use crate::model::error::{Error, ErrorKind, Result};
use crate::runtime::net::Stream;
use crate::runtime::{Host, Task};
use crate::shard::{CreditCounter, Shard};
use crate::storage::DiskSpace;

/// A network file system can hang, and the other metrics are most needed then.
const DISK_SPACE_TIMEOUT: Duration = Duration::from_secs(2);

/// Work that one shard's front ends send to another's.
pub type Job = Box<dyn FnOnce(&Rc<ShardContext>) + Send>;

/// What every shard context of a server gets.
#[derive(Clone)]
pub struct ServerState {
    pub broker: Broker,
    pub connection_policy: Arc<ConnectionPolicy>,
    pub sqs: Arc<sqs::SharedState>,
    pub amqp: Arc<amqp::SharedState>,
    pub kafka_group_bytes: Arc<CreditCounter>,
    pub pools: Arc<Pools>,
    pub listeners: Arc<Listeners>,
    #[cfg(feature = "cluster")]
    pub cluster: Option<Arc<NodeServer>>,
    /// By shard.
    pub jobs: Arc<[flume::Sender<Job>]>,
    pub alive: flume::Sender<Infallible>,
}

pub struct ShardContext {
    pub shard: usize,
    pub broker: Broker,
    pub host: Rc<dyn Host>,
    pub connection_policy: Arc<ConnectionPolicy>,
    pub sqs: Arc<sqs::SharedState>,
    pub sqs_request_ids: sqs::RequestIds,
    /// The receive attempts, and the Kafka groups, that this shard owns.
    pub sqs_attempts: sqs::Attempts,
    pub kafka: kafka::Coordinator,
    pub amqp: Arc<amqp::SharedState>,
    pub amqp_connections: amqp::OpenConnections,
    pub pools: Arc<ShardPools>,
    pub connections: Registry,
    /// How many of this shard's tasks wait for memory in a pool.
    pub memory_waiters: AtomicUsize,
    pub listeners: Arc<Listeners>,
    #[cfg(feature = "cluster")]
    pub cluster: Option<Arc<NodeServer>>,
    engine: Rc<Shard>,
    jobs: Arc<[flume::Sender<Job>]>,
    is_stopping: Cell<bool>,
    stopped: Event,
    /// Every listener and connection holds the shard context, so this is dropped when the last of
    /// them has ended.
    _alive: flume::Sender<Infallible>,
}

/// The broker may be closed next, and must have the last connection's settlements by then.
impl Drop for ShardContext {
    fn drop(&mut self) {
        self.engine.flush_outboxes();
    }
}

impl ShardContext {
    pub fn new(shard: usize, engine: Rc<Shard>, server: ServerState) -> Rc<Self> {
        let pools = ShardPools::new(shard, server.broker.shared(), server.pools);
        Rc::new(Self {
            shard,
            broker: server.broker.for_this_shard(),
            host: engine.host().clone(),
            connection_policy: server.connection_policy,
            sqs: server.sqs,
            sqs_request_ids: sqs::RequestIds::default(),
            sqs_attempts: sqs::Attempts::default(),
            kafka: kafka::Coordinator::new(server.kafka_group_bytes, &pools),
            amqp: server.amqp,
            amqp_connections: amqp::OpenConnections::default(),
            pools,
            connections: Registry::default(),
            memory_waiters: AtomicUsize::new(0),
            listeners: server.listeners,
            #[cfg(feature = "cluster")]
            cluster: server.cluster,
            engine,
            jobs: server.jobs,
            is_stopping: Cell::new(false),
            stopped: Event::new(),
            _alive: server.alive,
        })
    }

    /// Whatever a client does after a reply that follows this call, on any shard, comes after the
    /// publishes and settlements that were made before it.
    pub fn flush_outboxes(&self) {
        self.engine.flush_outboxes();
    }

    /// The size and free space of the data directory's file system, if there is one and it answers.
    pub async fn disk_space(&self) -> Option<DiskSpace> {
        let measuring = self.engine.dir()?.space();
        self.timeout(DISK_SPACE_TIMEOUT, measuring).await?.ok()
    }

    /// A standby has the catalog, and polls no partition.
    pub fn is_standby(&self) -> bool {
        #[cfg(feature = "cluster")]
        if let Some(cluster) = &self.cluster {
            return !cluster.is_primary();
        }
        false
    }

    pub fn shard_count(&self) -> usize {
        self.jobs.len()
    }

    /// Runs `job` on `shard`, at once if that is this one. It is dropped if that shard has stopped.
    pub fn run_on(self: &Rc<Self>, shard: usize, job: impl FnOnce(&Rc<Self>) + Send + 'static) {
        if shard == self.shard {
            self.run_job(job);
        } else {
            self.jobs[shard].send(Box::new(job)).ok();
        }
    }

    /// Runs `job` on every shard, later.
    pub fn run_everywhere(&self, job: impl FnOnce(&Rc<Self>) + Clone + Send + 'static) {
        for jobs in self.jobs.iter() {
            jobs.send(Box::new(job.clone())).ok();
        }
    }

    /// A job works for a client, so a panic in it fails only the request that waits for it.
    pub fn run_job(self: &Rc<Self>, job: impl FnOnce(&Rc<Self>)) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| job(self))) {
            supervisor::contain(Some(self), panic);
        }
    }

    /// Runs `job` on `shard`. The future gives its result, or `None` if the server is stopping.
    pub fn ask<T: Send + 'static, F: FnOnce(&Rc<Self>) -> T + Send + 'static>(
        self: &Rc<Self>,
        shard: usize,
        job: F,
    ) -> impl Future<Output = Option<T>> + use<T, F> {
        let (reply, result) = oneshot::channel();
        self.run_on(shard, move |context| drop(reply.send(job(context))));
        async { result.await.ok() }
    }

    /// Runs `job` as a task on every shard, and returns the results in the order of the shards. A
    /// panic in it fails only this call.
    pub async fn ask_all<T, F, Job>(self: &Rc<Self>, job: Job) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
        Job: FnOnce(Rc<Self>) -> F + Clone + Send + 'static,
    {
        let ask = |shard| {
            let (reply, result) = oneshot::channel();
            let job = job.clone();
            self.run_on(shard, move |context| {
                let own = context.clone();
                context.host.spawn(Box::pin(async move {
                    let outcome = supervisor::contained(&own, job(own.clone())).await;
                    reply.send(outcome).ok();
                }));
            });
            result
        };
        let outcomes = join_all((0..self.shard_count()).map(ask)).await;
        let check = |outcome| match outcome {
            Ok(Some(result)) => Ok(result),
            Ok(None) => Err(Error::new(
                ErrorKind::Unknown,
                "the request failed because of an internal error; see the server's log",
            )),
            Err(oneshot::Canceled) => Err(self.broker.shared().stop_reason()),
        };
        outcomes.into_iter().map(check).collect()
    }

    /// Has `shard` go on with a connection, in the task that `serve` makes. It is charged
    /// `own_bytes` there.
    pub fn move_connection(
        self: &Rc<Self>,
        shard: usize,
        stream: Stream,
        identity: Identity,
        own_bytes: usize,
        serve: impl FnOnce(Rc<Supervisor>, Stream) -> Task + Send + 'static,
    ) {
        let start = move |context: &Rc<Self>, stream: Stream| {
            let supervisor = Supervisor::new(context, stream.peer(), identity, own_bytes);
            supervisor.spawn(serve(supervisor.clone(), stream));
        };
        // With no descriptor to spare it stays, which only costs it speed.
        match (shard != self.shard).then(|| stream.detach()) {
            Some(Ok(socket)) => self.run_on(shard, move |context| {
                match socket.attach(context.host.clone()) {
                    Ok(stream) => start(context, stream),
                    Err(error) => tracing::warn!(%error, "cannot serve a connection"),
                }
            }),
            _ => start(self, stream),
        }
    }

    pub fn stop(&self) {
        self.is_stopping.set(true);
        self.stopped.notify(usize::MAX);
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.get()
    }

    /// Runs `work` to its end, or drops it when the server stops.
    pub async fn until_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        unless(work, async {
            if !self.is_stopping() {
                self.stopped.listen().await;
            }
        })
        .await
    }

    /// Runs `work` to its end, or drops it after `span`.
    pub async fn timeout<T>(&self, span: Duration, work: impl Future<Output = T>) -> Option<T> {
        unless(work, async { self.host.sleep(span).await }).await
    }

    /// Waits on a client's behalf, as in a long poll: for at most `span`, and not past a stop.
    pub async fn wait<T>(&self, span: Duration, work: impl Future<Output = T>) -> Option<T> {
        unless(
            work,
            self.until_stopped(async { self.host.sleep(span).await }),
        )
        .await
    }
}

/// `work` is polled first, so if it is ready at once, `interruption` never starts and costs
/// nothing.
async fn unless<T>(work: impl Future<Output = T>, interruption: impl Future) -> Option<T> {
    match select(pin!(work), pin!(interruption)).await {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    }
}
