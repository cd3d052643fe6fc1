//! What no caller asks for: finishing what a crash interrupted, and asking about transactions that
//! are left in doubt.

use std::collections::BTreeSet;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::{join_all, select};

use super::coordinator::{self, Coordinator};
use super::{Registry, check_back_config, prepare, status};
use crate::broker::Broker;
use crate::model::error::Result;
use crate::model::message::Message;
use crate::model::time::Time;
use crate::partition::{Stage, TransactionKeyRef, TransactionRecord};
use crate::shard::Shard;
use crate::shard::operation;

/// How long a start waits for decided transactions to take effect. Only a full disk makes them take
/// longer.
const FINISH_PATIENCE: Duration = Duration::from_secs(5);
const CHECKS_AT_ONCE: usize = 64;
/// How soon a check-back that found its queue full is tried again.
const RETRY_MS: u64 = 1000;

impl Registry {
    pub(super) fn check_by(&self, time: Time) {
        if self.next_check.fetch_min(time.0, SeqCst) > time.0 {
            self.check_moved.notify(1);
        }
    }
}

/// To be run before any caller has the broker.
pub async fn resume(broker: &Broker, shard: &Rc<Shard>) -> Result<()> {
    let (mut open, mut finishing) = (BTreeSet::new(), Vec::new());
    for handle in coordinator::handles(broker) {
        let records = handle
            .call(operation::ListOpenTransactions {
                first: TransactionKeyRef::default(),
                limit: usize::MAX,
            })
            .await?;
        open.extend(records.iter().map(|record| record.attempt));
        for record in records
            .into_iter()
            .filter(|record| matches!(record.stage, Stage::Decided { .. }))
        {
            let coordinator = Coordinator::at(broker, handle.clone(), record.key.clone());
            finishing.push(
                coordinator.with_record(async |coordinator, _| coordinator.carry_out(record).await),
            );
        }
    }
    for index in 0..broker.shared().shard_count() {
        let prepared_writes = broker
            .shared()
            .run(index, |shard| async move { Ok(shard.prepared_writes()) })
            .await?;
        let strays = prepared_writes
            .iter()
            .filter(|(_, attempt)| !open.contains(attempt));
        join_all(strays.map(|(handle, attempt)| prepare::withdraw(handle, *attempt))).await;
    }
    select(join_all(finishing), shard.host().sleep(FINISH_PATIENCE)).await;
    shard
        .host()
        .spawn(Box::pin(keep_checking(broker.clone(), shard.clone())));
    Ok(())
}

async fn keep_checking(broker: Broker, shard: Rc<Shard>) {
    let registry = &broker.core.transactions;
    while !broker.shared().is_stopping() {
        let (moved, next, now) = (
            registry.check_moved.listen(),
            Time(registry.next_check.load(SeqCst)),
            broker.shared().now(),
        );
        if next == Time::NEVER {
            moved.await;
        } else if next > now {
            select(moved, pin!(shard.host().sleep(next - now))).await;
        } else {
            registry.next_check.store(Time::NEVER.0, SeqCst);
            registry.check_by(
                check_due(&broker, now)
                    .await
                    .unwrap_or(now.plus_ms(RETRY_MS)),
            );
        }
    }
}

/// Returns when to look again.
async fn check_due(broker: &Broker, now: Time) -> Result<Time> {
    let mut next = Time::NEVER;
    for handle in coordinator::handles(broker) {
        let checks = handle
            .call(operation::ListChecks {
                limit: CHECKS_AT_ONCE,
            })
            .await?;
        // If any is due, there may be more behind it.
        next = next.min(checks.first().map_or(Time::NEVER, |(at, _)| *at));
        let due = checks.into_iter().take_while(|(at, _)| *at <= now);
        let asked = join_all(
            due.map(|(_, key)| Coordinator::at(broker, handle.clone(), key).with_record(ask)),
        )
        .await;
        asked.into_iter().collect::<Result<()>>()?;
    }
    Ok(next)
}

async fn ask(coordinator: Coordinator, known: Option<Arc<TransactionRecord>>) -> Result<()> {
    let Some(record) = known else { return Ok(()) };
    let Stage::Prepared { queue, .. } = record.stage.clone() else {
        return Ok(());
    };
    let (broker, attempt) = (&coordinator.broker, record.attempt);
    let body = serde_json::to_vec(&status(&record)).expect("a status is plain data");
    let question = Message::new(body).dedupe_key(format!(
        "transaction {}-{}",
        attempt.epoch.0, attempt.serial
    ));
    let asked = async {
        broker
            .queue_async(&queue, check_back_config())
            .await?
            .producer()
            .try_send_async(question)
            .await?
            .await
    };
    let check_at = match asked.await {
        Ok(_) => Time::NEVER,
        Err(error) => {
            tracing::warn!(%error, transaction = record.key.id, queue, "cannot ask about a transaction yet");
            broker.shared().now().plus_ms(RETRY_MS)
        }
    };
    coordinator
        .store_checked(Arc::new(TransactionRecord {
            stage: Stage::Prepared { check_at, queue },
            ..TransactionRecord::clone(&record)
        }))
        .await
}
