//! The handle that everything else is opened from.
//!
//! It holds the broker's components and the caller's [`Access`], and passes each call on.

use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::blocking::blocking_forms;
use crate::broker::access::Access;
use crate::broker::admin::stats;
use crate::broker::catalog::{CatalogHandle, Declaration};
use crate::broker::startup::threads::Threads;
use crate::broker::tasks::RunningTasks;
use crate::broker::transactions::{self, TransactionRegistry};
use crate::broker::{Backup, BrokerBuilder, Exchange, INTERNAL_NAMESPACE, Queue, Topic, missing};
use crate::model::config::{QueueConfig, TopicConfig};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::exchange::ExchangeConfig;
use crate::model::ids::Epoch;
use crate::model::limits;
use crate::model::rights::Rights;
use crate::model::stats::BrokerStats;
use crate::model::transaction::{CheckBack, Transaction, TransactionStatus};
use crate::partition::Boot;
use crate::shard::{ShardRef, Shared};
use crate::shard::{run_at_once, yield_if_due};

/// A running broker.
///
/// Clones share it, and so does every topic, queue, producer and consumer made from it. It closes
/// when the last of them is dropped, or on [`close`](Self::close).
#[derive(Clone)]
pub struct Broker {
    components: ShardRef<Components>,
    access: Access,
    /// Tasks that run on the shards have none, since they cannot wait for their own threads.
    threads: Option<Arc<Threads>>,
}

struct Components {
    shared: Arc<Shared>,
    /// A standby has none.
    boot: OnceLock<Boot>,
    catalog: Arc<CatalogHandle>,
    transactions: TransactionRegistry,
    running_tasks: RunningTasks,
}

impl Broker {
    /// Starts to describe a broker. With no data directory, everything is kept in memory.
    pub fn builder() -> BrokerBuilder {
        BrokerBuilder::default()
    }

    /// The same broker, seen through another namespace. Each namespace has names of its own. The
    /// default is `""`, which can also be written `"/"`.
    pub fn namespace(&self, namespace: &str) -> Result<Self> {
        limits::check_namespace(namespace).map(|()| self.within(namespace))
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
        run_at_once(self.list(after, limit, Some))
    }

    /// Up to `limit` queues whose names come after `after`, in order. Start with `""`.
    pub fn queues(&self, after: &str, limit: usize) -> Vec<Queue> {
        run_at_once(self.list_queues(after, limit))
    }

    pub(crate) async fn list_queues(&self, after: &str, limit: usize) -> Vec<Queue> {
        self.list(after, limit, |topic| Queue::of(topic).ok()).await
    }

    /// Creates an exchange with `config`, or opens it as it is if it exists.
    pub async fn exchange_async(&self, name: &str, config: ExchangeConfig) -> Result<Exchange> {
        match self.open_exchange(name) {
            Err(_) => Exchange::declare(self, name, |current| Ok(current.unwrap_or(config))).await,
            opened => opened,
        }
    }

    /// Opens an exchange that exists.
    pub fn open_exchange(&self, name: &str) -> Result<Exchange> {
        Exchange::open(self, name)
    }

    /// Up to `limit` exchanges whose names come after `after`, in order. Start with `""`.
    pub fn exchanges(&self, after: &str, limit: usize) -> Vec<Exchange> {
        Exchange::list(self, after, limit)
    }

    /// Runs a transaction, whole or not at all. It goes on to its end if the call is cancelled.
    ///
    /// It fails with [`ErrorKind::Stale`] if a receipt is stale or settled, and with
    /// [`ErrorKind::Full`] if a topic has no room now. Nothing has changed then.
    pub async fn transact_async(&self, transaction: Transaction) -> Result<TransactionStatus> {
        transactions::run(self, transaction).await
    }

    /// Makes a transaction durable, and leaves it out of sight until it is committed or rolled back
    /// by its id.
    ///
    /// Its messages keep their room, and its leases do not run out. If it is still in doubt when
    /// `check_back` says so, its [`TransactionStatus`] is published to that queue.
    pub async fn prepare_async(
        &self,
        transaction: Transaction,
        check_back: CheckBack,
    ) -> Result<TransactionStatus> {
        transactions::prepare(self, transaction, check_back).await
    }

    /// Commits a prepared transaction. A repeat gets the first outcome.
    pub async fn commit_async(&self, id: &str) -> Result<TransactionStatus> {
        transactions::decide(self, id, None, true).await
    }

    /// Rolls a prepared transaction back. That succeeds for an unknown id too, and a prepare that
    /// comes late then fails.
    pub async fn rollback_async(&self, id: &str) -> Result<TransactionStatus> {
        transactions::decide(self, id, None, false).await
    }

    /// What has become of a transaction that is prepared, or that ended in the last five minutes.
    pub async fn transaction_status_async(&self, id: &str) -> Result<TransactionStatus> {
        transactions::look_up(self, id, None).await
    }

    /// The prepared transactions with the next `limit` ids after `after`, in order. Start with
    /// `""`.
    ///
    /// If several users have prepared one id, all of those are listed together.
    pub async fn prepared_transactions_async(
        &self,
        after: &str,
        limit: usize,
    ) -> Result<Vec<TransactionStatus>> {
        transactions::list_prepared(self, after, limit).await
    }

    /// The broker's stats. They cost the same with any number of topics.
    pub async fn stats_async(&self) -> Result<BrokerStats> {
        stats::of_broker(self.shared()).await
    }

    /// Starts a backup, which holds everything that was confirmed before this call.
    ///
    /// It covers every namespace. For an in-memory topic, it holds only the settings.
    pub async fn backup_async(&self) -> Result<Backup> {
        Backup::start(self, std::time::Duration::MAX).await
    }

    /// Stops the broker once all that it has admitted is confirmed and synced. Calls then fail with
    /// `Closed`.
    ///
    /// It returns the fault if the broker had stopped on one. Leases stay as they are, and run out
    /// after the restart.
    pub fn close(&self) -> Result<()> {
        match &self.threads {
            Some(threads) => threads.stop(),
            None => self.shared().close(),
        }
        self.shared().failure().cloned().map_or(Ok(()), Err)
    }

    /// Waits until the broker is closed or stops on a fault, and returns which.
    pub async fn stopped_async(&self) -> Error {
        self.shared().stopping().await;
        self.shared().stop_reason()
    }
}

blocking_forms!(Broker {
    queue = queue_async(name: &str, config: QueueConfig) -> Result<Queue>;
    topic = topic_async(name: &str, config: TopicConfig) -> Result<Topic>;
    exchange = exchange_async(name: &str, config: ExchangeConfig) -> Result<Exchange>;
    transact = transact_async(transaction: Transaction) -> Result<TransactionStatus>;
    prepare = prepare_async(transaction: Transaction, check_back: CheckBack) -> Result<TransactionStatus>;
    commit = commit_async(id: &str) -> Result<TransactionStatus>;
    rollback = rollback_async(id: &str) -> Result<TransactionStatus>;
    transaction_status = transaction_status_async(id: &str) -> Result<TransactionStatus>;
    prepared_transactions = prepared_transactions_async(after: &str, limit: usize) -> Result<Vec<TransactionStatus>>;
    stats = stats_async() -> Result<BrokerStats>;
    backup = backup_async() -> Result<Backup>;
    stopped = stopped_async() -> Error;
});

/// Other handles to the same broker.
impl Broker {
    pub(in crate::broker) fn new(shared: Arc<Shared>, catalog: Arc<CatalogHandle>) -> Self {
        let components = Components {
            transactions: TransactionRegistry::new(shared.shard_count()),
            shared,
            boot: OnceLock::new(),
            running_tasks: RunningTasks::default(),
            catalog,
        };
        Self {
            components: Arc::new(components).into(),
            access: Access::default(),
            threads: None,
        }
    }

    pub(crate) fn with_threads(self, threads: Threads) -> Self {
        Self {
            threads: Some(Arc::new(threads)),
            ..self
        }
    }

    pub(crate) fn within(&self, namespace: &str) -> Self {
        self.with_access(self.access.within(namespace))
    }

    pub(crate) fn restricted(&self, rights: &Arc<Rights>) -> Self {
        self.with_access(self.access.with_rights(Some(rights)))
    }

    /// For the part of an operation that the broker does on its own authority, once the caller has
    /// been checked.
    pub(in crate::broker) fn unrestricted(&self) -> Self {
        self.with_access(self.access.with_rights(None))
    }

    /// For the broker's own topics.
    pub(crate) fn internal(&self) -> Self {
        self.unrestricted().within(INTERNAL_NAMESPACE)
    }

    /// A handle that does not keep the broker open. Tasks that run on the shards need that.
    pub(crate) fn for_shard_tasks(&self) -> Self {
        Self {
            threads: None,
            ..self.clone()
        }
    }

    /// Likewise, and its clones and the handles made from it write no reference count that another
    /// shard does.
    pub(crate) fn for_this_shard(&self) -> Self {
        Self {
            components: ShardRef::new(self.components.as_arc()),
            access: self.access.for_this_shard(),
            threads: None,
        }
    }

    fn with_access(&self, access: Access) -> Self {
        Self {
            components: self.components.clone(),
            access,
            threads: self.threads.clone(),
        }
    }
}

/// What the rest of the crate asks of it.
impl Broker {
    #[inline]
    pub(crate) fn access(&self) -> &Access {
        &self.access
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.components.shared
    }

    #[inline]
    pub(in crate::broker) fn catalog(&self) -> &CatalogHandle {
        &self.components.catalog
    }

    pub(in crate::broker) fn transactions(&self) -> &TransactionRegistry {
        &self.components.transactions
    }

    pub(in crate::broker) fn running_tasks(&self) -> &RunningTasks {
        &self.components.running_tasks
    }

    /// Numbers the starts of the broker, or a cluster's primaries.
    pub(crate) fn epoch(&self) -> Epoch {
        self.boot().epoch
    }

    pub(in crate::broker) fn boot(&self) -> Boot {
        *self.components.boot.get().expect("it serves")
    }

    pub(in crate::broker) fn set_boot(&self, boot: Boot) {
        self.components.boot.set(boot).expect("it is set once");
    }

    /// `None` if no topic that the caller may see has this id.
    #[cfg(feature = "server")]
    pub(crate) fn topic_by_id(&self, id: crate::model::ids::TopicId) -> Option<Topic> {
        let name = self.catalog().snapshot().name_of(id)?.clone();
        self.open_topic(&name).ok().filter(|it| it.id() == id)
    }

    /// Changes whenever a topic, an exchange or a binding does.
    #[cfg(feature = "server")]
    #[inline]
    pub(crate) fn catalog_version(&self) -> u64 {
        self.catalog().snapshot().version
    }

    /// The topics of every namespace whose labels `keep` accepts.
    #[cfg(feature = "server")]
    pub(crate) fn topics_anywhere(
        &self,
        keep: impl Fn(&std::collections::BTreeMap<String, String>) -> bool,
    ) -> Vec<Topic> {
        let directory = self.catalog().snapshot_owned();
        let kept = directory
            .all()
            .filter(|(_, cell)| keep(&cell.load().record.config.labels));
        kept.map(|((namespace, _), cell)| {
            Topic::new(self.for_shard_tasks().within(namespace), cell)
        })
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

    /// With `existing`, it fails unless `name` is still that topic.
    pub(crate) async fn declare(
        &self,
        name: &str,
        existing: Option<&Topic>,
        declaration: Declaration,
    ) -> Result<Topic> {
        let existing = existing.map(Topic::id);
        let declaring = (self.catalog()).declare(&self.access, name, existing, declaration);
        Ok(Topic::new(self.clone(), &declaring.await?))
    }

    fn find(&self, name: &str) -> Result<Option<Topic>> {
        self.access.require_any_right(name)?;
        let directory = self.catalog().snapshot();
        let cell = directory.get(self.access.namespace(), name);
        Ok(cell.map(|cell| Topic::new(self.clone(), cell)))
    }

    /// It may pass over many topics to fill a page, so it lets the shard do other work meanwhile.
    pub(crate) async fn list<T>(
        &self,
        after: &str,
        limit: usize,
        pick: impl Fn(Topic) -> Option<T>,
    ) -> Vec<T> {
        let directory = self.catalog().snapshot_owned();
        let mut picked = Vec::new();
        for cell in directory.after(self.access.namespace(), after) {
            if picked.len() == limit {
                break;
            }
            if self.access.can_see(&cell.name) {
                picked.extend(pick(Topic::new(self.clone(), cell)));
            }
            yield_if_due().await;
        }
        picked
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker")
            .field("shards", &self.shared().shard_count())
            .finish_non_exhaustive()
    }
}
