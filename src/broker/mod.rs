//! The handles that programs and front ends hold: broker, topics, queues, groups, producers and
//! consumers.
//!
//! Each operation is written once, as an async function that runs on any executor. Its blocking
//! form parks the calling thread on that same function.

mod access;
mod admin;
mod catalog;
mod dead_letter;
mod directory;
mod handles;
#[cfg(feature = "server")]
mod log;
#[cfg(feature = "server")]
mod positions;
mod publish;
mod startup;
#[cfg(feature = "server")]
pub(crate) mod subscription;
mod transactions;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

#[cfg(feature = "server")]
pub(crate) use self::admin::all_stats::{GroupReading, TopicReading};
pub use self::admin::backup::Backup;
#[cfg(feature = "server")]
pub(crate) use self::admin::preview::Preview;
pub use self::admin::restore::restore;
#[cfg(feature = "server")]
pub(crate) use self::dead_letter::redrive::{Redrive, RedriveAction, RedriveEnd, RedriveProgress};
pub use self::handles::confirm::Confirm;
pub use self::handles::consumer::Consumer;
pub use self::handles::delivery::Delivery;
pub use self::handles::exchange::Exchange;
pub use self::handles::group::Group;
pub use self::handles::producer::Producer;
pub use self::handles::queue::Queue;
pub use self::handles::topic::Topic;
#[cfg(feature = "server")]
pub(crate) use self::publish::packed_run::PackedRun;
#[cfg(feature = "server")]
pub(crate) use self::publish::route::Route;
pub use self::publish::route::RoutedConfirm;
pub(crate) use self::publish::schemas::Pace;
#[cfg(test)]
pub use self::startup::boot::start;
pub use self::startup::builder::BrokerBuilder;
#[cfg(feature = "cli")]
pub(crate) use self::startup::builder::Layout;
pub use self::startup::tuning::CoreTuning;
use arc_swap::ArcSwap;
pub(crate) use transactions::Prepared;

use self::catalog::{Declaration, Request};
use self::directory::Directory;
use crate::blocking::blocking_twins;
use crate::blocking::lock;
use crate::model::config::{QueueConfig, TopicConfig};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::Epoch;
use crate::model::limits;
use crate::runtime::DirLock;
use crate::shard::{ShardRef, Shared};

/// A running broker.
///
/// Clones share it, and so does every topic, queue, producer and consumer made from it. It closes
/// when the last of them is dropped, or on [`close`](Self::close).
#[derive(Clone)]
pub struct Broker {
    core: ShardRef<Core>,
    namespace: Arc<str>,
    access: access::Access,
    /// Tasks that run on the shards have none, since they cannot wait for their own threads.
    threads: Option<Arc<Threads>>,
}

struct Core {
    shared: Arc<Shared>,
    epoch: Epoch,
    directory: ArcSwap<Directory>,
    changes: flume::Sender<Request>,
    transactions: transactions::Registry,
}

/// The shards' threads, and the lock that is held for as long as they run.
struct Threads {
    shared: Arc<Shared>,
    running: Mutex<Vec<JoinHandle<()>>>,
    lock: Option<Arc<DirLock>>,
}

impl Threads {
    fn stop(&self) {
        self.shared.close();
        let mut threads = lock(&self.running);
        threads.drain(..).for_each(|thread| drop(thread.join()));
        self.lock.iter().for_each(|lock| lock.release());
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Broker {
    /// Starts to describe a broker. With no data directory, everything is kept in memory.
    pub fn builder() -> BrokerBuilder {
        BrokerBuilder::default()
    }

    /// The same broker, seen through another namespace. Names in different spaces never meet; the
    /// default is `""`, which can also be written `"/"`.
    pub fn namespace(&self, namespace: &str) -> Result<Self> {
        limits::check_namespace(namespace).map(|()| self.within(namespace))
    }

    pub(crate) fn within(&self, namespace: &str) -> Self {
        Self {
            namespace: limits::canonical_namespace(namespace).into(),
            ..self.clone()
        }
    }

    /// Creates a queue with `config`, or opens it as it is if it exists.
    pub async fn queue_async(&self, name: &str, config: QueueConfig) -> Result<Queue> {
        match self.open_queue(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.declare_queue(name, None, |current| Ok(current.unwrap_or(config)))
                    .await
            }
            opened => opened,
        }
    }

    /// Creates a topic with `config`, or opens it as it is if it exists.
    pub async fn topic_async(&self, name: &str, config: TopicConfig) -> Result<Topic> {
        match self.open_topic(name) {
            Err(_) => {
                self.declare_topic(name, None, |current| Ok(current.unwrap_or(config)))
                    .await
            }
            opened => opened,
        }
    }

    /// Opens a queue that exists.
    pub fn open_queue(&self, name: &str) -> Result<Queue> {
        Queue::of(self.find(name)?.ok_or_else(|| missing("queue", name))?)
    }

    /// Opens a topic that exists. A queue is a topic too.
    pub fn open_topic(&self, name: &str) -> Result<Topic> {
        self.find(name)?.ok_or_else(|| missing("topic", name))
    }

    /// Up to `limit` topics whose names come after `after`, in order. Start with `""`.
    pub fn topics(&self, after: &str, limit: usize) -> Vec<Topic> {
        self.list(after, limit, Some)
    }

    /// Up to `limit` queues whose names come after `after`, in order. Start with `""`.
    pub fn queues(&self, after: &str, limit: usize) -> Vec<Queue> {
        self.list(after, limit, |topic| Queue::of(topic).ok())
    }

    /// Stops the broker once all that it has admitted is confirmed and synced. Calls then fail with
    /// `Closed`.
    ///
    /// It returns the fault if the broker had stopped on one. Leases stay as they are, and run out
    /// after the restart.
    pub fn close(&self) -> Result<()> {
        match &self.threads {
            Some(threads) => threads.stop(),
            None => self.core.shared.close(),
        }
        self.core.shared.failure().cloned().map_or(Ok(()), Err)
    }

    /// Waits until the broker is closed or stops on a fault, and returns which.
    pub async fn stopped_async(&self) -> Error {
        self.core.shared.stopping().await;
        self.core.shared.stop_reason()
    }

    fn find(&self, name: &str) -> Result<Option<Topic>> {
        self.require_sight(name)?;
        Ok(self
            .core
            .directory
            .load()
            .get(&self.namespace, name)
            .map(|cell| Topic::new(self.clone(), cell)))
    }

    fn list<T>(&self, after: &str, limit: usize, pick: impl Fn(Topic) -> Option<T>) -> Vec<T> {
        let directory = self.core.directory.load_full();
        let topics = directory
            .after(&self.namespace, after)
            .map(|cell| Topic::new(self.clone(), cell));
        topics
            .filter(|topic| self.can_see(topic.name()))
            .filter_map(pick)
            .take(limit)
            .collect()
    }

    /// Creates a topic, or changes one, with the settings that `edit` makes of the current ones.
    pub(crate) async fn declare_topic(
        &self,
        name: &str,
        existing: Option<&Topic>,
        edit: impl FnOnce(Option<TopicConfig>) -> Result<TopicConfig> + Send + 'static,
    ) -> Result<Topic> {
        self.declare(name, existing, Declaration::Topic(Box::new(edit)))
            .await
    }

    /// Creates a queue, or changes one, with the settings that `edit` makes of the current ones.
    pub(crate) async fn declare_queue(
        &self,
        name: &str,
        existing: Option<&Topic>,
        edit: impl FnOnce(Option<QueueConfig>) -> Result<QueueConfig> + Send + 'static,
    ) -> Result<Queue> {
        Queue::of(
            self.declare(name, existing, Declaration::Queue(Box::new(edit)))
                .await?,
        )
    }

    /// A handle for the namespace that holds the broker's own topics, and that no client can name.
    pub(crate) fn internal(&self) -> Self {
        self.unrestricted().within(transactions::NAMESPACE)
    }

    /// A handle for tasks that run on the shards.
    pub(crate) fn borrowed(&self) -> Self {
        Self {
            threads: None,
            ..self.clone()
        }
    }

    /// A handle whose clones, and the handles made from it, write no count that another shard does.
    pub(crate) fn for_this_shard(&self) -> Self {
        Self {
            core: ShardRef::new(self.core.as_arc()),
            namespace: Arc::from(&*self.namespace),
            access: self.access.for_this_shard(),
            threads: None,
        }
    }

    /// Numbers the starts of the broker.
    pub(crate) fn epoch(&self) -> Epoch {
        self.core.epoch
    }

    /// Changes whenever a topic, an exchange or a binding does.
    #[cfg(feature = "server")]
    #[inline]
    pub(crate) fn catalog_version(&self) -> u64 {
        self.core.directory.load().version
    }

    /// The topics of every namespace whose labels `keep` accepts.
    #[cfg(feature = "server")]
    pub(crate) fn topics_anywhere(
        &self,
        keep: impl Fn(&std::collections::BTreeMap<String, String>) -> bool,
    ) -> Vec<Topic> {
        let directory = self.core.directory.load_full();
        let kept = directory
            .all()
            .filter(|(_, cell)| keep(&cell.load().record.config.labels));
        kept.map(|((namespace, _), cell)| Topic::new(self.borrowed().within(namespace), cell))
            .collect()
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.core.shared
    }
}

blocking_twins!(Broker {
    queue = queue_async(name: &str, config: QueueConfig) -> Result<Queue>;
    topic = topic_async(name: &str, config: TopicConfig) -> Result<Topic>;
    stopped = stopped_async() -> Error;
});

fn missing(what: &str, name: &str) -> Error {
    Error::new(
        ErrorKind::NotFound,
        format!("there is no {what} named {name:?}"),
    )
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker")
            .field("shards", &self.core.shared.shard_count())
            .finish_non_exhaustive()
    }
}
