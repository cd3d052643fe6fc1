//! Transactions, by two-phase commit with presumed abort.
//!
//! A transaction acks and publishes in several partitions, its *participants*. One more partition
//! is its *coordinator*, and stores its record. A commit takes three syncs:
//!
//! 1. **Prepare** ([`prepare`]). Each participant syncs its share as a prepared write: it hides the
//!    messages from consumers, and keeps the leases from running out.
//! 2. **Decide** ([`Coordinator::store_stage`]). The coordinator syncs the decision. This is the
//!    commit point.
//! 3. **Commit** ([`Coordinator::apply_decision`]). Each participant syncs one record, which gives
//!    the messages their offsets and acks the leases. Then the caller gets its reply.
//! 4. **Close**, in the background. A transaction with an id stores its results for repeated calls,
//!    and the participants then forget theirs. The record of one with no id is deleted.
//!
//! After a crash before step 2, no record names the prepared writes, and [`recovery`] drops them.
//! After a crash between steps 2 and 3, it does step 3 again.
//!
//! A caller can also stop after step 1, and decide later. The record then says that the transaction
//! is prepared, and a [`check_back`] asks about it if no decision comes. It outlasts a crash, and
//! its leases stay pinned.
//!
//! [`producers`] has the transactions that last over many calls, on the same records, locks and timer.

mod check_back;
pub(super) mod coordinator;
mod listing;
mod ownership;
mod prepare;
pub mod producers;
mod recovery;
mod status;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

use self::check_back::CheckBackTimer;
use self::coordinator::Coordinator;
pub use self::listing::list_prepared;
#[cfg(feature = "server")]
pub use self::listing::{PreparedCount, count_prepared};
use self::ownership::Scope;
pub use self::recovery::recover;
use self::status::{repeated, state_after, status_of, unknown};
use super::Broker;
use crate::model::error::{Error, Result};
use crate::model::ids::Epoch;
use crate::model::limits;
use crate::model::transaction::{
    CheckBack, Transaction, TransactionState, TransactionStatus, check_id,
};
use crate::partition::{Stage, TransactionAttemptId, TransactionRecord};
use crate::shard::current_shard;

/// What a broker's transactions share.
pub struct TransactionRegistry {
    /// A counter for each shard, and a last one for library threads.
    attempts: Box<[CachePadded<AtomicU64>]>,
    check_backs: CheckBackTimer,
}

impl TransactionRegistry {
    pub fn new(shards: usize) -> Self {
        Self {
            attempts: (0..=shards).map(|_| CachePadded::default()).collect(),
            check_backs: CheckBackTimer::default(),
        }
    }

    /// An id that no other run of any transaction has.
    fn next_attempt(&self, epoch: Epoch) -> TransactionAttemptId {
        let counters = self.attempts.len();
        let index = current_shard().unwrap_or(counters - 1) % counters;
        let count = self.attempts[index].fetch_add(1, Relaxed);
        TransactionAttemptId {
            epoch,
            serial: count * counters as u64 + index as u64,
        }
    }
}

/// Runs every step.
pub async fn run(broker: &Broker, transaction: Transaction) -> Result<TransactionStatus> {
    transaction.check()?;
    let coordinator = Coordinator::for_call(broker, transaction.id.as_deref(), Scope::Own).await?;
    let running = coordinator.with_lock(async move |coordinator, known| {
        if let Some(record) = known {
            let record = coordinator.apply_decision(record).await?;
            return repeated(&record, &[TransactionState::Committed]);
        }
        let prepared = coordinator.prepare(transaction).await?;
        let decision = Stage::Decided { commits: true };
        let decided = coordinator.store_stage(prepared, decision).await?;
        let closed = coordinator.apply_decision(decided).await?;
        Ok(status_of(&closed))
    });
    running.await
}

/// Runs the first step, and stores a record that waits for the caller's decision.
pub async fn prepare(
    broker: &Broker,
    transaction: Transaction,
    check_back: CheckBack,
) -> Result<TransactionStatus> {
    transaction.check()?;
    limits::check_delay("timeoutMs", check_back.timeout_ms)?;
    let no_id = || Error::invalid("a transaction must have an id to be prepared");
    let id = transaction.id.as_deref().ok_or_else(no_id)?;
    let coordinator = Coordinator::for_call(broker, Some(id), Scope::Own).await?;
    let running = coordinator.with_lock(async move |coordinator, known| {
        if let Some(record) = known {
            let record = coordinator.apply_decision(record).await?;
            let expected = [TransactionState::Prepared, TransactionState::Committed];
            return repeated(&record, &expected);
        }
        let broker = coordinator.broker();
        let CheckBack { timeout_ms, queue } = check_back;
        check_back::open_queue(broker, &queue).await?;
        let check_at = broker.shared().now().plus_ms(timeout_ms);
        let prepared = coordinator.prepare(transaction).await?;
        let in_doubt = Stage::Prepared { check_at, queue };
        let stored = coordinator.store_stage(prepared, in_doubt).await?;
        broker.transactions().check_backs.fire_by(check_at);
        Ok(status_of(&stored))
    });
    running.await
}

/// Runs the steps after the first for a prepared transaction. With an `owner`, it means that user's
/// transaction and no other.
pub async fn decide(
    broker: &Broker,
    id: &str,
    owner: Option<String>,
    commits: bool,
) -> Result<TransactionStatus> {
    check_id(id)?;
    let coordinator = Coordinator::for_call(broker, Some(id), Scope::of_owner(owner)).await?;
    let running = coordinator.with_lock(async move |coordinator, known| {
        let record = match known {
            Some(record) if ownership::is_prepared(&record) => TransactionRecord {
                decided_by: Some(ownership::owner_name(coordinator.broker()).to_owned()),
                ..TransactionRecord::clone(&record)
            },
            Some(record) => {
                let record = coordinator.apply_decision(record).await?;
                return repeated(&record, &[state_after(commits)]);
            }
            None if commits => return Err(unknown(coordinator.id())),
            // The rollback is recorded, so that a prepare which comes late fails.
            None => coordinator.empty_record()?,
        };
        let decision = Stage::Decided { commits };
        let decided = coordinator.store_stage(record, decision).await?;
        let closed = coordinator.apply_decision(decided).await?;
        Ok(status_of(&closed))
    });
    running.await
}

pub async fn look_up(
    broker: &Broker,
    id: &str,
    owner: Option<String>,
) -> Result<TransactionStatus> {
    check_id(id)?;
    let coordinator = Coordinator::for_call(broker, Some(id), Scope::of_owner(owner)).await?;
    let running = coordinator.with_lock(async |coordinator, known| {
        let record = known.ok_or_else(|| unknown(coordinator.id()))?;
        Ok(status_of(&*coordinator.apply_decision(record).await?))
    });
    running.await
}
