//! Transactions, in two phases.
//!
//! Each partition that takes part prepares its share, and syncs. A coordinating partition then
//! syncs the decision, and only after that are the prepared writes committed. A start finishes
//! whatever was decided, and drops the prepared writes of the rest.
//!
//! The coordinators are the partitions of a topic that no client can name. An id's hash picks one.

mod coordinator;
mod maintenance;
mod ownership;
mod prepare;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

pub(super) use coordinator::NAMESPACE;
use event_listener::Event;
pub use maintenance::resume;

use self::coordinator::Coordinator;
use self::ownership::Scope;
use super::Broker;
use crate::blocking::blocking_twins;
use crate::model::config::{DeadLetterTarget, QueueConfig};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::Epoch;
use crate::model::limits::{self, TRANSACTION_WINDOW_MS};
use crate::model::rights::Right;
use crate::model::stored::Published;
use crate::model::transaction::{
    CheckBack, Transaction, TransactionState, TransactionStatus, check_id,
};
use crate::partition::TransactionKeyRef;
use crate::partition::{Stage, TransactionAttemptId, TransactionKey, TransactionRecord};
use crate::shard::{PartitionHandle, operation};

/// How many records a listing takes from a partition at a time.
const LIST_PAGE_RECORDS: usize = 256;

/// What a broker's transactions share.
#[derive(Default)]
pub struct Registry {
    attempts: AtomicU64,
    /// No prepared transaction is due for its check-back before this time.
    next_check: AtomicU64,
    check_moved: Event,
}

/// The transactions that wait for their callers' decisions, in every namespace.
#[derive(Default)]
pub struct Prepared {
    pub count: u64,
    pub oldest_age: Duration,
}

impl Registry {
    fn next_attempt(&self, epoch: Epoch) -> TransactionAttemptId {
        TransactionAttemptId {
            epoch,
            serial: self.attempts.fetch_add(1, Ordering::Relaxed),
        }
    }
}

impl Broker {
    /// Runs a transaction, whole or not at all. It goes on to its end if the call is cancelled.
    ///
    /// It fails with [`ErrorKind::Stale`] if a receipt is stale or settled, and with
    /// [`ErrorKind::Full`] if a topic has no room now. Nothing has changed then.
    pub async fn transact_async(&self, transaction: Transaction) -> Result<TransactionStatus> {
        transaction.check()?;
        let coordinator = Coordinator::of(self, transaction.id.as_deref(), Scope::Own).await?;
        let run = async move |coordinator: Coordinator, known: Option<Arc<TransactionRecord>>| {
            match known {
                Some(record) => repeat(
                    &coordinator.carry_out(record).await?,
                    &[TransactionState::Committed],
                ),
                None => {
                    let record = coordinator
                        .open(transaction, Stage::Decided { commits: true })
                        .await?;
                    coordinator
                        .carry_out(record)
                        .await
                        .map(|record| status(&record))
                }
            }
        };
        coordinator.with_record(run).await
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
        transaction.check()?;
        limits::check_delay("timeoutMs", check_back.timeout_ms)?;
        let id = transaction
            .id
            .as_deref()
            .ok_or_else(|| Error::invalid("a prepared transaction needs an id; give it one"))?;
        let coordinator = Coordinator::of(self, Some(id), Scope::Own).await?;
        let prepare = async move |coordinator: Coordinator,
                                  known: Option<Arc<TransactionRecord>>| {
            if let Some(record) = known {
                return repeat(
                    &coordinator.carry_out(record).await?,
                    &[TransactionState::Prepared, TransactionState::Committed],
                );
            }
            let (broker, CheckBack { timeout_ms, queue }) = (&coordinator.broker, check_back);
            open_check_back(broker, &queue).await?;
            let check_at = broker.shared().now().plus_ms(timeout_ms);
            let record = coordinator
                .open(transaction, Stage::Prepared { check_at, queue })
                .await?;
            broker.core.transactions.check_by(check_at);
            Ok(status(&record))
        };
        coordinator.with_record(prepare).await
    }

    /// Commits a prepared transaction. A repeat gets the first outcome.
    pub async fn commit_async(&self, id: &str) -> Result<TransactionStatus> {
        self.decide(id, None, true).await
    }

    /// Rolls a prepared transaction back. That succeeds for an unknown id too, and a prepare that
    /// comes late then fails.
    pub async fn rollback_async(&self, id: &str) -> Result<TransactionStatus> {
        self.decide(id, None, false).await
    }

    /// With an `owner`, it means that user's transaction and no other.
    pub(crate) async fn decide(
        &self,
        id: &str,
        owner: Option<String>,
        commits: bool,
    ) -> Result<TransactionStatus> {
        let decide = async move |coordinator: Coordinator,
                                 known: Option<Arc<TransactionRecord>>| {
            let was_prepared = known.is_some();
            let record = match known {
                Some(record) if matches!(record.stage, Stage::Prepared { .. }) => record,
                Some(record) => {
                    return repeat(
                        &coordinator.carry_out(record).await?,
                        &[state_after(commits)],
                    );
                }
                None if commits => return Err(unknown(&coordinator.key.id)),
                None => coordinator.blank_record()?,
            };
            let caller = ownership::owner_name(&coordinator.broker);
            let decided_by = was_prepared.then(|| caller.to_owned());
            let record = TransactionRecord {
                decided_by,
                ..TransactionRecord::clone(&record)
            };
            let decided = coordinator
                .advance(&record, Stage::Decided { commits })
                .await?;
            coordinator
                .carry_out(decided)
                .await
                .map(|record| status(&record))
        };
        check_id(id)?;
        Coordinator::of(self, Some(id), scope_of(owner))
            .await?
            .with_record(decide)
            .await
    }

    /// What has become of a transaction that is prepared, or that ended in the last five minutes.
    pub async fn transaction_status_async(&self, id: &str) -> Result<TransactionStatus> {
        self.look_up_transaction(id, None).await
    }

    pub(crate) async fn look_up_transaction(
        &self,
        id: &str,
        owner: Option<String>,
    ) -> Result<TransactionStatus> {
        let look = async |coordinator: Coordinator, known: Option<Arc<TransactionRecord>>| {
            coordinator
                .carry_out(known.ok_or_else(|| unknown(&coordinator.key.id))?)
                .await
                .map(|record| status(&record))
        };
        check_id(id)?;
        Coordinator::of(self, Some(id), scope_of(owner))
            .await?
            .with_record(look)
            .await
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
        let first = Arc::new(TransactionKey {
            namespace: self.namespace.to_string(),
            id: after.to_owned(),
            owner: None,
        });
        let mut records = Vec::new();
        for handle in coordinator::handles(self) {
            records.extend(self.list_prepared(&handle, &first, limit).await?);
        }
        records.sort_unstable_by(|one, other| one.key.cmp(&other.key));
        Ok(with_first_ids(records.into_iter(), limit)
            .iter()
            .map(|record| status(record))
            .collect())
    }

    /// One partition's prepared transactions that the caller may see, for at least `limit` ids
    /// after `after`.
    async fn list_prepared(
        &self,
        handle: &PartitionHandle,
        after: &TransactionKeyRef,
        limit: usize,
    ) -> Result<Vec<Arc<TransactionRecord>>> {
        let is_listed = |record: &Arc<TransactionRecord>| {
            record.key.id != after.id
                && ownership::is_prepared(record)
                && ownership::may_see(self, record)
        };
        let mut listed = Vec::new();
        let mut next = Some(after.clone());
        while let Some(first) = next {
            // The one record more is where the next page starts.
            let mut page = handle
                .call(operation::ListOpenTransactions {
                    first,
                    limit: LIST_PAGE_RECORDS + 1,
                })
                .await?;
            page.retain(|record| record.key.namespace == after.namespace);
            next = page.get(LIST_PAGE_RECORDS).map(|record| record.key.clone());
            listed.extend(page.into_iter().take(LIST_PAGE_RECORDS).filter(is_listed));
            if with_first_ids(listed.iter().cloned(), limit).len() < listed.len() {
                break;
            }
        }
        Ok(listed)
    }

    pub(crate) async fn prepared(&self) -> Result<Prepared> {
        let mut sum = Prepared::default();
        for handle in coordinator::handles(self) {
            let (count, since) = handle.call(operation::CountPreparedTransactions {}).await?;
            sum.count += count;
            sum.oldest_age = sum.oldest_age.max(self.shared().now() - since);
        }
        Ok(sum)
    }
}

blocking_twins!(Broker {
    transact = transact_async(transaction: Transaction) -> Result<TransactionStatus>;
    prepare = prepare_async(transaction: Transaction, check_back: CheckBack) -> Result<TransactionStatus>;
    commit = commit_async(id: &str) -> Result<TransactionStatus>;
    rollback = rollback_async(id: &str) -> Result<TransactionStatus>;
    transaction_status = transaction_status_async(id: &str) -> Result<TransactionStatus>;
    prepared_transactions = prepared_transactions_async(after: &str, limit: usize) -> Result<Vec<TransactionStatus>>;
});

fn scope_of(owner: Option<String>) -> Scope {
    owner.map_or(Scope::Decidable, Scope::OwnedBy)
}

/// Those of the sorted `records` that have one of the first `limit` ids.
fn with_first_ids(
    records: impl Iterator<Item = Arc<TransactionRecord>>,
    limit: usize,
) -> Vec<Arc<TransactionRecord>> {
    let mut taken: Vec<Arc<TransactionRecord>> = Vec::new();
    let mut ids = 0;
    for record in records {
        ids += usize::from(taken.last().is_none_or(|last| last.key.id != record.key.id));
        if ids > limit {
            break;
        }
        taken.push(record);
    }
    taken
}

/// A question about a transaction is asked until it is answered.
fn check_back_config() -> QueueConfig {
    QueueConfig::default()
        .max_attempts(None)
        .dead_letter(DeadLetterTarget::Drop)
}

/// Only the default queue is made on the broker's authority, or a right to publish would be a right
/// to create.
async fn open_check_back(broker: &Broker, name: &str) -> Result<()> {
    broker.require(Right::Publish, name)?;
    let maker = if name == CheckBack::default().queue {
        broker.unrestricted()
    } else {
        broker.clone()
    };
    let queue = maker.queue_async(name, check_back_config()).await?;
    if queue.topic().state().record.schemas.kept().is_empty() {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the check-back queue {name:?} has a schema, which could refuse the question; name another"
    )))
}

fn state_after(commits: bool) -> TransactionState {
    if commits {
        TransactionState::Committed
    } else {
        TransactionState::RolledBack
    }
}

fn status(record: &TransactionRecord) -> TransactionStatus {
    let (state, results) = match &record.stage {
        Stage::Prepared { .. } => (TransactionState::Prepared, &[][..]),
        Stage::Decided { commits } => (state_after(*commits), &[][..]),
        Stage::Closed { commits, results } => (state_after(*commits), &results[..]),
    };
    let topics = |takes_part: &dyn Fn(u32, bool) -> bool| {
        let participants = (0..)
            .zip(&record.participants)
            .filter(|(at, participant)| takes_part(*at, participant.has_acks));
        Vec::from_iter(BTreeSet::from_iter(
            participants.map(|(_, participant)| participant.topic.clone()),
        ))
    };
    TransactionStatus {
        id: coordinator::id_in(&record.key).map(str::to_owned),
        state,
        user: record.key.owner.clone().filter(|owner| !owner.is_empty()),
        since_ms: record.since.wall().as_ms(),
        publishes_to: topics(&|at, _| record.holders.contains(&at)),
        message_count: record.holders.len() as u64,
        acks_on: topics(&|_, has_acks| has_acks),
        results: results
            .iter()
            .map(|it| it.map(|(id, duplicate)| Published::new(id.partition, id.offset, duplicate)))
            .collect(),
        duplicate: false,
    }
}

/// The answer to a call for an id that is known, which is no mistake if it is in one of the
/// `expected` states.
fn repeat(
    record: &Arc<TransactionRecord>,
    expected: &[TransactionState],
) -> Result<TransactionStatus> {
    let status = TransactionStatus {
        duplicate: true,
        ..status(record)
    };
    let what = match status.state {
        state if expected.contains(&state) => return Ok(status),
        TransactionState::Prepared => "is prepared; commit it, roll it back, or use another id",
        TransactionState::Committed => "has been committed, which cannot be undone",
        TransactionState::RolledBack => "has been rolled back; start again under another id",
    };
    Err(Error::new(
        ErrorKind::Conflict,
        format!("transaction {:?} {what}", record.key.id),
    ))
}

fn unknown(id: &str) -> Error {
    let minutes = TRANSACTION_WINDOW_MS / 60_000;
    let message = format!(
        "there is no transaction {id:?}: it was never prepared, or ended over {minutes} minutes ago"
    );
    Error::new(ErrorKind::NotFound, message)
}
