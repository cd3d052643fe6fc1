//! What the connections on one shard share, whatever their protocol.

use std::cell::Cell;
use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use event_listener::Event;
use futures_util::future::{Either, select};

use super::connection_policy::ConnectionPolicy;
use super::listener::Listeners;
use super::memory::Transfers;
use super::{amqp, kafka, sqs};
use crate::broker::Broker;
use crate::runtime::{Host, Task};

/// A connection that comes from another shard.
pub type Arrival = Box<dyn FnOnce(Rc<ShardContext>) -> Task + Send>;

/// What every shard context of a server gets.
#[derive(Clone)]
pub struct ServerState {
    pub broker: Broker,
    pub connection_policy: Arc<ConnectionPolicy>,
    pub sqs: Arc<sqs::Memory>,
    pub amqp: Arc<amqp::Registry>,
    pub kafka: Arc<kafka::Coordinator>,
    pub transfers: Arc<Transfers>,
    pub listeners: Arc<Listeners>,
    pub contexts: Arc<[flume::Sender<Arrival>]>,
    pub alive: flume::Sender<Infallible>,
}

pub struct ShardContext {
    pub shard: usize,
    pub broker: Broker,
    pub host: Rc<dyn Host>,
    pub connection_policy: Arc<ConnectionPolicy>,
    pub sqs: Arc<sqs::Memory>,
    pub amqp: Arc<amqp::Registry>,
    pub kafka: Arc<kafka::Coordinator>,
    pub transfers: Arc<Transfers>,
    pub listeners: Arc<Listeners>,
    contexts: Arc<[flume::Sender<Arrival>]>,
    is_stopping: Cell<bool>,
    stopped: Event,
    /// Every listener and connection holds the shard context, so this is dropped when the last of
    /// them has ended.
    _alive: flume::Sender<Infallible>,
}

impl ShardContext {
    pub fn new(
        shard: usize,
        host: Rc<dyn Host>,
        ServerState {
            broker,
            connection_policy,
            sqs,
            amqp,
            kafka,
            transfers,
            listeners,
            contexts,
            alive,
        }: ServerState,
    ) -> Rc<Self> {
        let (is_stopping, stopped) = Default::default();
        Rc::new(Self {
            shard,
            broker,
            host,
            connection_policy,
            sqs,
            amqp,
            kafka,
            transfers,
            listeners,
            contexts,
            is_stopping,
            stopped,
            _alive: alive,
        })
    }

    /// Has another shard run a connection.
    pub fn hand_to(&self, shard: usize, start: impl FnOnce(Rc<Self>) -> Task + Send + 'static) {
        self.contexts[shard].send(Box::new(start)).ok();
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
