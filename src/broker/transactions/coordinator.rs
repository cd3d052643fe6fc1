//! The steps of one transaction, as its coordinating partition sees them.

use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};

use super::ownership::{self, Scope};
use super::prepare;
use crate::broker::Broker;
use crate::model::config::TopicConfig;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::MessageId;
use crate::model::outcome::Appended;
use crate::model::rights::Right;
use crate::model::transaction::Transaction;
use crate::partition::{
    Participant, Stage, TransactionAttemptId, TransactionKey, TransactionKeyRef, TransactionRecord,
};
use crate::shard::PartitionHandle;
use crate::shard::operation::{self, LockOutcome};

/// A client cannot name it, since a control character is allowed in no name.
pub const NAMESPACE: &str = "\0";
const TOPIC: &str = "transactions";
const PARTITIONS: u32 = 8;
/// Starts the key of a transaction that has no id, for the same reason.
const NO_ID: char = '\0';

#[derive(Clone)]
pub struct Coordinator {
    /// In the transaction's namespace.
    pub broker: Broker,
    /// The caller's own, until [`Self::with_record`] has found which transaction is meant.
    pub key: TransactionKeyRef,
    scope: Scope,
    handle: Arc<PartitionHandle>,
    attempt: TransactionAttemptId,
}

/// Every coordinating partition. There is none before the first transaction.
pub fn handles(broker: &Broker) -> Vec<Arc<PartitionHandle>> {
    broker
        .internal()
        .open_topic(TOPIC)
        .map(|topic| topic.state().handles.to_vec())
        .unwrap_or_default()
}

pub fn id_in(key: &TransactionKeyRef) -> Option<&str> {
    Some(key.id.as_str()).filter(|id| !id.starts_with(NO_ID))
}

impl Coordinator {
    pub async fn of(broker: &Broker, id: Option<&str>, scope: Scope) -> Result<Self> {
        let may_decide =
            !matches!(scope, Scope::Own) && broker.require_somewhere(Right::Admin).is_ok();
        if !may_decide && broker.require_somewhere(Right::Consume).is_err() {
            broker.require_somewhere(Right::Publish)?;
        }
        let topic = broker
            .internal()
            .topic_async(TOPIC, TopicConfig::default().partitions(PARTITIONS))
            .await?;
        let attempt @ TransactionAttemptId { epoch, serial } =
            broker.core.transactions.next_attempt(broker.epoch());
        let owner = id.map(|_| ownership::owner_name(broker).to_owned());
        let id = id.map_or_else(|| format!("{NO_ID}{}-{serial}", epoch.0), str::to_owned);
        // The hash is part of the format on disk.
        let handle = topic.handle(crc_fast::crc32_iscsi(id.as_bytes()) % PARTITIONS)?;
        let key = Arc::new(TransactionKey {
            namespace: broker.namespace.to_string(),
            id,
            owner,
        });
        Ok(Self {
            broker: broker.borrowed(),
            key,
            scope,
            handle: handle.as_arc().clone(),
            attempt,
        })
    }

    pub fn at(broker: &Broker, handle: Arc<PartitionHandle>, key: TransactionKeyRef) -> Self {
        Self {
            broker: broker.within(&key.namespace),
            key,
            scope: Scope::Exact,
            handle,
            attempt: broker.core.transactions.next_attempt(broker.epoch()),
        }
    }

    /// Runs `work` on the id's transaction record, with no one else at work on it. It runs on a
    /// shard, so that no caller can leave it half done.
    pub fn with_record<T, W>(
        mut self,
        work: W,
    ) -> impl Future<Output = Result<T>> + Send + use<T, W>
    where
        T: Send + 'static,
        W: AsyncFnOnce(Self, Option<Arc<TransactionRecord>>) -> Result<T> + Send + 'static,
    {
        self.broker
            .shared()
            .clone()
            .run(self.handle.shard(), move |_| async move {
                let handle = self.handle.clone();
                let known = self.lock().await?;
                let key = self.key.clone();
                let allowed = known.as_ref().map_or(Ok(()), |record| {
                    ownership::require_sight(&self.broker, record)
                });
                let outcome = async {
                    allowed?;
                    work(self, known).await
                }
                .await;
                handle.call(operation::UnlockTransaction { key }).await.ok();
                // Whoever waits for the lock has tried in that same poll, and perhaps too early.
                handle.notify();
                outcome
            })
    }

    /// A transaction record with no participants. It fails if there is no memory to remember one
    /// more id.
    pub fn blank_record(&self) -> Result<Arc<TransactionRecord>> {
        if id_in(&self.key).is_some() && !self.handle.admission().has_memory_for(0) {
            let advice = "there is no memory to remember another transaction's id; try again shortly, or raise the budget";
            return Err(Error::new(ErrorKind::Full, advice));
        }
        let (participants, holders, since, decided_by) = Default::default();
        let stage = Stage::Decided { commits: false };
        Ok(Arc::new(TransactionRecord {
            key: self.key.clone(),
            attempt: self.attempt,
            participants,
            holders,
            stage,
            since,
            decided_by,
        }))
    }

    /// The first phase: every participant prepares its write, and the transaction record is opened
    /// at `stage`.
    pub async fn open(
        &self,
        transaction: Transaction,
        stage: Stage,
    ) -> Result<Arc<TransactionRecord>> {
        let blank = self.blank_record()?;
        let (participants, holders) =
            prepare::prepare_write(&self.broker, self.attempt, transaction).await?;
        self.advance(
            &TransactionRecord {
                participants,
                holders,
                ..TransactionRecord::clone(&blank)
            },
            stage,
        )
        .await
    }

    pub async fn advance(
        &self,
        record: &TransactionRecord,
        stage: Stage,
    ) -> Result<Arc<TransactionRecord>> {
        let record = Arc::new(TransactionRecord {
            stage,
            since: self.broker.shared().clock.reading(),
            ..record.clone()
        });
        self.store(&record).await.map(|()| record)
    }

    /// Decides whose transaction the id means, sets `key` to that, and locks it. Returns its
    /// record.
    ///
    /// That decision depends on all users' records with this id. It is first made as if there were
    /// none, and made again for as long as the partition has other records than it assumed.
    async fn lock(&mut self) -> Result<Option<Arc<TransactionRecord>>> {
        let mut expected = Vec::new();
        loop {
            let resolved =
                ownership::resolve(&self.broker, &self.key, &self.scope, expected.iter());
            let lock = operation::LockTransaction {
                id: self.key.clone(),
                expected,
                key: resolved.as_ref().ok().cloned(),
            };
            match self.handle.call(lock).await? {
                LockOutcome::Changed(current) => expected = current,
                LockOutcome::Locked(record) => {
                    self.key = resolved?;
                    return Ok(record);
                }
            }
        }
    }

    fn store(&self, record: &Arc<TransactionRecord>) -> impl Future<Output = Result<()>> + use<> {
        self.handle.call(operation::StoreTransaction {
            record: record.clone(),
        })
    }

    /// Stores a record whose check-back has been sent, without waiting for a sync.
    pub async fn store_checked(&self, record: Arc<TransactionRecord>) -> Result<()> {
        self.handle
            .call(operation::StoreCheckedTransaction { record })
            .await
    }

    /// The second phase, if the transaction has been decided and is not yet closed. It may be
    /// repeated after a crash.
    pub async fn carry_out(
        &self,
        record: Arc<TransactionRecord>,
    ) -> Result<Arc<TransactionRecord>> {
        let Stage::Decided { commits } = record.stage else {
            return Ok(record);
        };
        let (attempt, has_id) = (record.attempt, id_in(&self.key).is_some());
        let handles = Vec::from_iter(
            record
                .participants
                .iter()
                .map(|participant| self.handle_of(participant)),
        );
        let conclude = async |handle: &Option<Arc<PartitionHandle>>| {
            let Some(handle) = handle else {
                return Ok(None);
            };
            let concluded = match commits {
                true => {
                    handle
                        .call(operation::CommitWrite {
                            attempt,
                            remembers: has_id,
                        })
                        .await
                }
                false => prepare::withdraw(handle, attempt).await.map(|()| None),
            };
            concluded.or_else(|error| {
                if error.kind() == ErrorKind::NotFound {
                    Ok(None)
                } else {
                    Err(error)
                }
            })
        };
        let appended = try_join_all(handles.iter().map(conclude)).await?;
        let results = if commits {
            results(&record.holders, &appended)
        } else {
            Vec::new()
        };
        let closed = Arc::new(TransactionRecord {
            stage: Stage::Closed { commits, results },
            since: self.broker.shared().clock.reading(),
            ..TransactionRecord::clone(&record)
        });
        if has_id {
            // The participants remember where their messages went until this is synced, so the
            // caller need not wait for it.
            let stored = self.store(&closed);
            drop(
                self.broker
                    .shared()
                    .run(self.handle.shard(), move |_| async move {
                        stored.await?;
                        Ok(join_all(
                            handles
                                .iter()
                                .flatten()
                                .map(|handle| prepare::withdraw(handle, attempt)),
                        )
                        .await)
                    }),
            );
        } else {
            drop(self.handle.call(operation::DropTransaction {
                key: record.key.clone(),
            }));
        }
        Ok(closed)
    }

    /// `None` if its topic has been deleted.
    fn handle_of(
        &self,
        Participant {
            topic, partition, ..
        }: &Participant,
    ) -> Option<Arc<PartitionHandle>> {
        self.broker
            .unrestricted()
            .open_topic(topic)
            .ok()?
            .handle(partition.index)
            .ok()
            .filter(|handle| handle.id() == *partition)
            .map(|handle| handle.as_arc().clone())
    }
}

/// Puts the participants' outcomes back in the order of the messages.
fn results(holders: &[u32], appended: &[Option<Appended>]) -> Vec<Option<(MessageId, bool)>> {
    let mut places = vec![0..; appended.len()];
    let result = |holder: &u32| {
        let place = places.get_mut(*holder as usize)?.next()?;
        appended[*holder as usize]
            .as_ref()?
            .published(place)
            .ok()
            .map(|it| (it.id, it.duplicate))
    };
    holders.iter().map(result).collect()
}
