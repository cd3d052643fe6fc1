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

/// A handle to a running broker.
///
/// All clones of this handle share the same broker, as do all topics, queues, producers and
/// consumers created from it. The broker closes when the last of these handles is dropped, or when
/// you call [`close`](Self::close).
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
    /// Returns a builder for a broker. If you set no data directory, the broker keeps everything in
    /// memory.
    pub fn builder() -> BrokerBuilder {
        BrokerBuilder::default()
    }

    /// Returns a handle to the same broker that works in `namespace`. Names in one namespace are
    /// independent of names in other namespaces. The default namespace is `""`, which can also be
    /// written `"/"`.
    pub fn namespace(&self, namespace: &str) -> Result<Self> {
        limits::check_namespace(namespace).map(|()| self.within(namespace))
    }

    /// Creates a queue with `config`. If the queue already exists, opens it without changing its
    /// settings.
    pub async fn queue_async(&self, name: &str, config: QueueConfig) -> Result<Queue> {
        match self.open_queue(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.declare_queue(name, None, |current| Ok(current.unwrap_or(config)))
                    .await
            }
            opened => opened,
        }
    }

    /// Creates a topic with `config`. If the topic already exists, opens it without changing its
    /// settings.
    pub async fn topic_async(&self, name: &str, config: TopicConfig) -> Result<Topic> {
        match self.open_topic(name) {
            Err(_) => {
                self.declare_topic(name, None, |current| Ok(current.unwrap_or(config)))
                    .await
            }
            opened => opened,
        }
    }

    /// Opens an existing queue.
    pub fn open_queue(&self, name: &str) -> Result<Queue> {
        Queue::of(self.find(name)?.ok_or_else(|| missing("queue", name))?)
    }

    /// Opens an existing topic. Every queue is also a topic, so `name` can be the name of a queue.
    pub fn open_topic(&self, name: &str) -> Result<Topic> {
        self.find(name)?.ok_or_else(|| missing("topic", name))
    }

    /// Lists up to `limit` topics in name order, starting after the name `after`. Pass `""` to get
    /// the first page.
    pub fn topics(&self, after: &str, limit: usize) -> Vec<Topic> {
        run_at_once(self.list(after, limit, Some))
    }

    /// Lists up to `limit` queues in name order, starting after the name `after`. Pass `""` to get
    /// the first page.
    pub fn queues(&self, after: &str, limit: usize) -> Vec<Queue> {
        run_at_once(self.list_queues(after, limit))
    }

    pub(crate) async fn list_queues(&self, after: &str, limit: usize) -> Vec<Queue> {
        self.list(after, limit, |topic| Queue::of(topic).ok()).await
    }

    /// Creates an exchange with `config`. If the exchange already exists, opens it without changing
    /// its settings.
    pub async fn exchange_async(&self, name: &str, config: ExchangeConfig) -> Result<Exchange> {
        match self.open_exchange(name) {
            Err(_) => Exchange::declare(self, name, |current| Ok(current.unwrap_or(config))).await,
            opened => opened,
        }
    }

    /// Opens an existing exchange.
    pub fn open_exchange(&self, name: &str) -> Result<Exchange> {
        Exchange::open(self, name)
    }

    /// Lists up to `limit` exchanges in name order, starting after the name `after`. Pass `""` to
    /// get the first page.
    pub fn exchanges(&self, after: &str, limit: usize) -> Vec<Exchange> {
        Exchange::list(self, after, limit)
    }

    /// Runs a transaction atomically. If the call is cancelled, the transaction still runs to
    /// completion.
    ///
    /// The call fails with [`ErrorKind::Stale`] if a receipt is stale or already settled. It fails
    /// with [`ErrorKind::Full`] if a topic is currently full. In both cases, the transaction
    /// changes nothing.
    pub async fn transact_async(&self, transaction: Transaction) -> Result<TransactionStatus> {
        transactions::run(self, transaction).await
    }

    /// Prepares a transaction, which is the first phase of a two-phase commit. The transaction is
    /// stored durably, but has no visible effect until you commit it by its id. You can also roll
    /// it back by its id.
    ///
    /// While the transaction is prepared, space stays reserved for its messages and its leases do
    /// not expire. If it is neither committed nor rolled back within the timeout in `check_back`,
    /// the broker publishes its [`TransactionStatus`] to the queue that `check_back` names.
    pub async fn prepare_async(
        &self,
        transaction: Transaction,
        check_back: CheckBack,
    ) -> Result<TransactionStatus> {
        transactions::prepare(self, transaction, check_back).await
    }

    /// Commits a prepared transaction. Repeating the call returns the result of the first call.
    pub async fn commit_async(&self, id: &str) -> Result<TransactionStatus> {
        transactions::decide(self, id, None, true).await
    }

    /// Rolls back a prepared transaction. The call also succeeds for an unknown id, and a later
    /// prepare with that id then fails.
    pub async fn rollback_async(&self, id: &str) -> Result<TransactionStatus> {
        transactions::decide(self, id, None, false).await
    }

    /// Returns the status of a transaction that is prepared, or that ended in the last five
    /// minutes.
    pub async fn transaction_status_async(&self, id: &str) -> Result<TransactionStatus> {
        transactions::look_up(self, id, None).await
    }

    /// Lists prepared transactions in id order, for up to `limit` ids after the id `after`. Pass
    /// `""` to get the first page.
    ///
    /// If several users have prepared transactions with the same id, all of these transactions are
    /// listed on the same page.
    pub async fn prepared_transactions_async(
        &self,
        after: &str,
        limit: usize,
    ) -> Result<Vec<TransactionStatus>> {
        transactions::list_prepared(self, after, limit).await
    }

    /// Returns the broker's statistics. The cost of the call does not depend on the number of
    /// topics.
    pub async fn stats_async(&self) -> Result<BrokerStats> {
        stats::of_broker(self.shared()).await
    }

    /// Starts a backup that contains everything that was confirmed before this call.
    ///
    /// The backup covers every namespace. For an in-memory topic, it contains only the settings.
    pub async fn backup_async(&self) -> Result<Backup> {
        Backup::start(self, std::time::Duration::MAX).await
    }

    /// Waits until everything that the broker has accepted is confirmed and synced, then stops the
    /// broker. Later calls fail with `Closed`.
    ///
    /// If a fault had already stopped the broker, this call returns that fault. Closing does not
    /// end leases: they expire after the restart.
    pub fn close(&self) -> Result<()> {
        match &self.threads {
            Some(threads) => threads.stop(),
            None => self.shared().close(),
        }
        self.shared().failure().cloned().map_or(Ok(()), Err)
    }

    /// Waits until the broker is closed or a fault stops it. The returned error tells you which of
    /// the two happened.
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
