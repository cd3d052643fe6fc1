//! The steps of one transaction.
//!
//! Transaction records are stored in the partitions of a topic that no client can name, and an id's
//! hash picks one. So they get the journal, checkpoints and backups as any other state does.

use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use siphasher::sip::SipHasher13;

use super::ownership::{self, Scope};
use super::prepare;
use crate::broker::{Broker, Topic};
use crate::model::config::TopicConfig;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::MessageId;
use crate::model::message::ProducerEpoch;
use crate::model::outcome::Appended;
use crate::model::rights::Right;
use crate::model::transaction::Transaction;
use crate::partition::{
    Participant, Stage, TransactionAttemptId, TransactionKey, TransactionKeyRef, TransactionRecord,
};
use crate::shard::operation::{self, LockOutcome};
use crate::shard::{PartitionHandle, ShardRef};

pub const TOPIC: &str = "transactions";
pub const PARTITIONS: u32 = 8;
/// Starts the made-up id of a transaction that has none. No client's id has a control character.
const NO_ID: char = '\0';

pub struct Coordinator {
    /// The caller's, in the transaction's namespace.
    broker: Broker,
    /// The caller's own, until [`Self::lock`] has found which transaction is meant.
    key: TransactionKeyRef,
    scope: Scope,
    /// The partition that stores the record.
    partition: ShardRef<PartitionHandle>,
    attempt: TransactionAttemptId,
}

/// Every coordinating partition. There is none before the first transaction.
pub fn partitions(broker: &Broker) -> Vec<ShardRef<PartitionHandle>> {
    partitions_of(broker, TOPIC)
}

/// The partition that stores a record. The hash is part of the format on disk.
pub fn partition_of(topic: &Topic, key: &TransactionKey) -> Result<ShardRef<PartitionHandle>> {
    topic.handle(crc_fast::crc32_iscsi(key.id.as_bytes()) % PARTITIONS)
}

pub fn partitions_of(broker: &Broker, topic: &str) -> Vec<ShardRef<PartitionHandle>> {
    let Ok(topic) = broker.internal().open_topic(topic) else {
        return Vec::new();
    };
    topic.state().handles.iter().map(ShardRef::new).collect()
}

/// The id that the caller gave, if any.
pub fn id_in(key: &TransactionKeyRef) -> Option<&str> {
    Some(key.id.as_str()).filter(|id| !id.starts_with(NO_ID))
}

impl Coordinator {
    /// For a caller that names a transaction by `id`, or starts one with none.
    pub async fn for_call(broker: &Broker, id: Option<&str>, scope: Scope) -> Result<Self> {
        let access = broker.access();
        let may_decide =
            !matches!(scope, Scope::Own) && access.require_somewhere(Right::Admin).is_ok();
        if !may_decide && access.require_somewhere(Right::Consume).is_err() {
            access.require_somewhere(Right::Publish)?;
        }
        let config = TopicConfig::default().partitions(PARTITIONS);
        let topic = broker.internal().topic_async(TOPIC, config).await?;
        let attempt = broker.transactions().next_attempt(broker.epoch());
        let key = TransactionKey {
            namespace: access.namespace().to_string(),
            id: match id {
                Some(id) => id.to_owned(),
                None => format!("{NO_ID}{}-{}", attempt.epoch.0, attempt.serial),
            },
            owner: id.map(|_| ownership::owner_name(broker).to_owned()),
        };
        let partition = partition_of(&topic, &key)?;
        Ok(Self {
            broker: broker.for_shard_tasks(),
            key: Arc::new(key),
            scope,
            partition,
            attempt,
        })
    }

    /// For the broker's own work on a record that it has found in `partition`.
    pub fn for_key(
        broker: &Broker,
        partition: ShardRef<PartitionHandle>,
        key: TransactionKeyRef,
    ) -> Self {
        Self {
            broker: broker.within(&key.namespace),
            key,
            scope: Scope::Exact,
            partition,
            attempt: broker.transactions().next_attempt(broker.epoch()),
        }
    }

    pub fn broker(&self) -> &Broker {
        &self.broker
    }

    pub fn id(&self) -> &str {
        &self.key.id
    }

    /// Locks the transaction, and runs `work` with its record, if it has one. That happens in a
    /// task on the coordinator's shard, so a caller that is cancelled leaves nothing half done.
    pub fn with_lock<T, W>(mut self, work: W) -> impl Future<Output = Result<T>> + Send + use<T, W>
    where
        T: Send + 'static,
        W: AsyncFnOnce(Self, Option<Arc<TransactionRecord>>) -> Result<T> + Send + 'static,
    {
        let shared = self.broker.shared().clone();
        shared.run(self.partition.shard(), move |_| async move {
            let known = self.lock().await?;
            let partition = self.partition.clone();
            let key = self.key.clone();
            let is_allowed = |record: &_| ownership::require_access(&self.broker, record);
            let outcome = match known.as_deref().map(is_allowed) {
                Some(Err(refusal)) => Err(refusal),
                _ => work(self, known).await,
            };
            let unlock = operation::UnlockTransaction { key };
            partition.call(unlock).await.ok();
            outcome
        })
    }

    /// Step 1. Returns the transaction's record, which has not been stored.
    pub async fn prepare(&self, transaction: Transaction) -> Result<TransactionRecord> {
        let empty = self.empty_record()?;
        let prepared = prepare::prepare_writes(&self.broker, self.attempt, transaction).await?;
        Ok(TransactionRecord {
            participants: prepared.participants,
            participant_of_message: prepared.participant_of_message,
            ..empty
        })
    }

    /// Syncs `record` at `stage`. With [`Stage::Decided`], this is step 2.
    pub async fn store_stage(
        &self,
        record: TransactionRecord,
        stage: Stage,
    ) -> Result<Arc<TransactionRecord>> {
        let record = self.at_stage(record, stage);
        self.store_synced(record.clone()).await?;
        Ok(record)
    }

    /// Step 3, which may be repeated after a crash. A record at another stage is returned as it is.
    pub async fn apply_decision(
        &self,
        record: Arc<TransactionRecord>,
    ) -> Result<Arc<TransactionRecord>> {
        let Stage::Decided { commits } = record.stage else {
            return Ok(record);
        };
        let attempt = record.attempt;
        let participants = Vec::from_iter(record.participants.iter().map(|it| self.find(it)));
        let applying = participants.iter().map(async |participant| {
            let outcome = match participant {
                None => Ok(None),
                Some(handle) if commits => {
                    let keeps_placement = id_in(&self.key).is_some();
                    let commit = operation::CommitWrite {
                        attempt,
                        keeps_placement,
                    };
                    handle.call(commit).await
                }
                Some(handle) => prepare::drop_write(handle, attempt).await.map(|()| None),
            };
            match outcome {
                // Its topic has just been deleted.
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
                outcome => outcome,
            }
        });
        let appended = try_join_all(applying).await?;
        let results = match commits {
            true => in_message_order(&record.participant_of_message, &appended),
            false => Vec::new(),
        };
        let stage = Stage::Closed { commits, results };
        let closed = self.at_stage(TransactionRecord::clone(&record), stage);
        self.close_in_background(&closed, participants);
        Ok(closed)
    }

    /// A record with no participants. It fails if there is no memory to remember one more id.
    pub fn empty_record(&self) -> Result<TransactionRecord> {
        if id_in(&self.key).is_some() {
            self.check_memory_for_id()?;
        }
        Ok(self.blank_record())
    }

    pub fn check_memory_for_id(&self) -> Result<()> {
        if self.partition.admission().has_memory_for(0) {
            return Ok(());
        }
        let advice = "there is not enough memory to record another transaction id; try again \
                      shortly, or raise the memory budget";
        Err(Error::new(ErrorKind::Full, advice))
    }

    /// Counts the transactional ids in this partition that belong to the same user as this one. It
    /// stops counting at `limit`.
    pub async fn count_owners_ids(&self, limit: usize) -> Result<usize> {
        let owner = self.key.id.split_inclusive('\0').next().unwrap_or_default();
        let first = Arc::new(TransactionKey {
            id: owner.to_owned(),
            ..TransactionKey::clone(&self.key)
        });
        let listing = operation::ListOpenTransactions { first, limit };
        let records = self.partition.call(listing).await?;
        let is_owners = |it: &&Arc<TransactionRecord>| {
            it.key.namespace == self.key.namespace && it.key.id.starts_with(owner)
        };
        Ok(records.iter().filter(is_owners).count())
    }

    /// A producer id that no other has. It is hard to guess, since a batch names only that.
    pub fn new_producer(&self) -> ProducerEpoch {
        let secret = self.broker.boot().seed;
        let TransactionAttemptId { epoch, serial } = self.attempt;
        let hasher = SipHasher13::new_with_keys(secret, epoch.0.into());
        ProducerEpoch {
            id: hasher.hash(&serial.to_le_bytes()) >> 1,
            epoch: 0,
        }
    }

    pub async fn drop_record(&self) -> Result<()> {
        let key = self.key.clone();
        self.partition
            .call(operation::DropTransaction { key })
            .await
    }

    pub fn blank_record(&self) -> TransactionRecord {
        TransactionRecord {
            key: self.key.clone(),
            attempt: self.attempt,
            participants: Vec::new(),
            participant_of_message: Vec::new(),
            // A placeholder, which `store_stage` replaces.
            stage: Stage::Decided { commits: false },
            since: Default::default(),
            decided_by: None,
        }
    }

    pub async fn store_unsynced(&self, record: TransactionRecord) -> Result<()> {
        let store = operation::StoreTransaction {
            record: Arc::new(record),
            needs_sync: false,
        };
        self.partition.call(store).await
    }

    pub fn store_synced(
        &self,
        record: Arc<TransactionRecord>,
    ) -> impl Future<Output = Result<()>> + use<> {
        self.partition.call(operation::StoreTransaction {
            record,
            needs_sync: true,
        })
    }

    fn at_stage(&self, record: TransactionRecord, stage: Stage) -> Arc<TransactionRecord> {
        Arc::new(TransactionRecord {
            stage,
            since: self.broker.shared().clock.reading(),
            ..record
        })
    }

    /// Step 4. A transaction with an id keeps its results, for a caller that repeats it. The
    /// participants remember those until the closed record is synced, so the caller need not wait
    /// for that.
    fn close_in_background(
        &self,
        closed: &Arc<TransactionRecord>,
        participants: Vec<Option<ShardRef<PartitionHandle>>>,
    ) {
        if id_in(&self.key).is_none() {
            let key = closed.key.clone();
            return drop(self.partition.call(operation::DropTransaction { key }));
        }
        let stored = self.store_synced(closed.clone());
        let attempt = closed.attempt;
        let shared = self.broker.shared();
        drop(shared.run(self.partition.shard(), async move |_| {
            stored.await?;
            let handles = participants.iter().flatten();
            join_all(handles.map(|handle| prepare::drop_write(handle, attempt))).await;
            Ok(())
        }));
    }

    /// Decides whose transaction the id means, sets `key` to that, and locks it. Returns its
    /// record.
    ///
    /// That decision depends on all users' records with this id. As in a compare-and-swap, it is
    /// first made as if there were none, and made again while the partition has other records than
    /// it assumed.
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
            match self.partition.call(lock).await? {
                LockOutcome::Changed(current) => expected = current,
                LockOutcome::Locked(record) => {
                    self.key = resolved?;
                    return Ok(record);
                }
            }
        }
    }

    /// `None` if its topic has been deleted.
    pub fn find(&self, participant: &Participant) -> Option<ShardRef<PartitionHandle>> {
        let broker = self.broker.unrestricted();
        let topic = broker.open_topic(&participant.topic).ok()?;
        let handle = topic.handle(participant.partition.index).ok()?;
        (handle.id() == participant.partition).then_some(handle)
    }
}

/// Each message's id, and whether it was a duplicate. `appended` has one entry for each
/// participant, and `participant_of_message` says which participant has each message.
fn in_message_order(
    participant_of_message: &[u32],
    appended: &[Option<Appended>],
) -> Vec<Option<(MessageId, bool)>> {
    let mut next_places = vec![0..; appended.len()];
    let result = |participant: &u32| {
        let place = next_places.get_mut(*participant as usize)?.next()?;
        let published = appended[*participant as usize]
            .as_ref()?
            .published(place)
            .ok()?;
        Some((published.id, published.duplicate))
    };
    participant_of_message.iter().map(result).collect()
}
