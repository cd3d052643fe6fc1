//! Asks about prepared transactions that get no decision in time.
//!
//! The question is the transaction's status, published to the queue that its caller named. The same
//! timer ends the transactions of producers that have timed out.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use event_listener::Event;
use futures_util::future::{join_all, select};

use super::coordinator::{self, Coordinator};
use super::producers;
use super::status::status_of;
use crate::broker::Broker;
use crate::model::config::{DeadLetterTarget, QueueConfig};
use crate::model::error::{Error, Result};
use crate::model::message::Message;
use crate::model::rights::Right;
use crate::model::time::Time;
use crate::model::transaction::CheckBack;
use crate::partition::{Stage, TransactionRecord};
use crate::runtime::Host;
use crate::shard::operation;

const CHECKS_AT_ONCE: usize = 64;
/// How soon a check-back that found its queue full is tried again.
const RETRY_MS: u64 = 1000;

/// It is due at once after a start, so that the stored transactions are looked at.
#[derive(Default)]
pub struct CheckBackTimer {
    /// No check-back is due before this time.
    due_at: AtomicU64,
    moved: Event,
}

impl CheckBackTimer {
    pub fn fire_by(&self, time: Time) {
        // Most calls only read, so shards do not contend.
        if time.0 < self.due_at.load(SeqCst) && time.0 < self.due_at.fetch_min(time.0, SeqCst) {
            self.moved.notify(1);
        }
    }
}

/// The broker's one task that sends check-backs.
pub async fn run(broker: Broker, host: Rc<dyn Host>) {
    let timer = &broker.transactions().check_backs;
    while !broker.shared().is_stopping() {
        let moved = timer.moved.listen();
        let due_at = Time(timer.due_at.load(SeqCst));
        let now = broker.shared().now();
        if due_at == Time::NEVER {
            moved.await;
        } else if due_at > now {
            select(moved, host.sleep(due_at - now)).await;
        } else {
            timer.due_at.store(Time::NEVER.0, SeqCst);
            let next = send_due(&broker, now).await;
            timer.fire_by(next.unwrap_or(now.plus_ms(RETRY_MS)));
        }
    }
}

/// Checks that the caller may use the queue, and creates it if it is missing.
///
/// Only the default queue is created on the broker's authority, or a right to publish would be a
/// right to create.
pub async fn open_queue(broker: &Broker, name: &str) -> Result<()> {
    broker.access().require(Right::Publish, name)?;
    let creator = if name == CheckBack::default().queue {
        broker.unrestricted()
    } else {
        broker.clone()
    };
    let queue = creator.queue_async(name, queue_config()).await?;
    if queue.topic().has_schema() {
        return Err(Error::invalid(format!(
            "the check-back queue {name:?} has a schema, which could reject the check-back \
             message; use a queue without a schema"
        )));
    }
    Ok(())
}

/// A question is delivered until a consumer acks it.
fn queue_config() -> QueueConfig {
    QueueConfig::default()
        .max_attempts(None)
        .dead_letter(DeadLetterTarget::Drop)
}

/// Returns when to look again.
async fn send_due(broker: &Broker, now: Time) -> Result<Time> {
    let mut next = Time::NEVER;
    let of_producers = coordinator::partitions_of(broker, producers::TOPIC);
    for handle in coordinator::partitions(broker)
        .into_iter()
        .chain(of_producers)
    {
        let limit = CHECKS_AT_ONCE;
        let checks = handle.call(operation::ListChecks { limit }).await?;
        // If any is due, there may be more behind it.
        next = next.min(checks.first().map_or(Time::NEVER, |(at, _)| *at));
        let due = checks.into_iter().take_while(|(at, _)| *at <= now);
        let sending =
            due.map(|(_, key)| Coordinator::for_key(broker, handle.clone(), key).with_lock(send));
        join_all(sending)
            .await
            .into_iter()
            .collect::<Result<()>>()?;
    }
    Ok(next)
}

async fn send(coordinator: Coordinator, known: Option<Arc<TransactionRecord>>) -> Result<()> {
    let Some(record) = known else { return Ok(()) };
    let Stage::Prepared { queue, .. } = record.stage.clone() else {
        return producers::act_when_due(coordinator, Some(record)).await;
    };
    let broker = coordinator.broker();
    let check_at = match publish_question(broker, &queue, &record).await {
        Ok(()) => Time::NEVER,
        Err(error) => {
            let transaction = &record.key.id;
            tracing::warn!(
                %error,
                transaction,
                queue,
                "cannot publish the check-back message for a transaction; retrying"
            );
            broker.shared().now().plus_ms(RETRY_MS)
        }
    };
    let checked = TransactionRecord {
        stage: Stage::Prepared { check_at, queue },
        ..TransactionRecord::clone(&record)
    };
    // If a crash loses this, the question is only asked again.
    coordinator.store_unsynced(checked).await
}

async fn publish_question(broker: &Broker, queue: &str, record: &TransactionRecord) -> Result<()> {
    let body = serde_json::to_vec(&status_of(record)).expect("a status is plain data");
    let attempt = record.attempt;
    let dedupe_key = format!("transaction {}-{}", attempt.epoch.0, attempt.serial);
    let question = Message::new(body).dedupe_key(dedupe_key);
    let queue = broker.queue_async(queue, queue_config()).await?;
    let confirm = queue.producer().try_send_async(question).await?;
    confirm.await.map(drop)
}
