//! The redrive task, which takes messages out of a dead-letter queue in rate-limited batches.
//!
//! A group's replay and discard, an operator's task and an SQS message move task are each one
//! [`Redrive`]. They differ in their [`RedriveAction`].
//!
//! Invariants:
//! - Each batch moves its messages exactly once, as a replay or as a transaction. A task that is
//!   dropped, or that a crash ends, has lost nothing and can be started again.
//! - A message that is in flight stays in the dead-letter queue.
//! - A task never takes more than its `max_messages`.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::filter::{GroupFilter, source_of};
use super::key_order::{BlockedKeys, into_rounds};
use super::scan::{Batch, Scan};
use crate::broker::{Group, Queue, Topic};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::{GroupId, MessageId};
use crate::model::receipt::LeaseOptions;
use crate::model::rights::Right;
use crate::model::stored::StoredMessage;
use crate::model::time::Time;
use crate::model::transaction::Transaction;
use crate::partition::MoveCause;
use crate::shard::{operation, yield_if_due};

const MAX_BATCH_MESSAGES: u64 = 256;
/// A rate limit is applied in this many batches a second, so that the flow is smooth.
const BATCHES_PER_SEC: f64 = 10.0;
/// A replay takes a few syncs. If it takes this long, its target is full.
const REPLAY_TIMEOUT: Duration = Duration::from_secs(5);
/// How soon a task that is waiting notices that it has been cancelled.
const CANCEL_CHECK: Duration = Duration::from_millis(100);
/// How long a batch is leased for while its transaction commits.
const FORWARD_LEASE: Duration = Duration::from_secs(60);

/// A task that empties a dead-letter queue, or a part of it.
pub struct Redrive<'a> {
    /// The dead-letter queue.
    pub queue: &'a Queue,
    pub action: RedriveAction<'a>,
    pub max_messages: u64,
    pub rate_per_sec: Option<f64>,
    pub progress: &'a RedriveProgress,
    /// For an operator's task, the offsets at which it stops. It then also waits for room for as
    /// long as that takes, since no caller is waiting for it.
    pub ends: Option<&'a [u64]>,
}

/// Which messages a redrive takes, where they go, and which rights that needs.
pub enum RedriveAction<'a> {
    /// Returns one group's dead letters to it. Needs `admin` on the group's topic.
    Replay(GroupFilter<'a>),
    /// Deletes one group's dead letters. Needs `admin` on the group's topic.
    Discard(GroupFilter<'a>),
    /// Returns every dead letter to the group that failed it, and never ahead of an earlier one
    /// with the same ordering key. Needs `consume` on the queue and `publish` on each source.
    ReturnToSources(Ids<'a>),
    /// Moves messages to another topic as they are. Needs `consume` and `admin` on the queue, and
    /// `publish` on the destination.
    Transfer(&'a Topic, Ids<'a>),
    /// Moves every message to another queue, where it is a new message. Needs `consume` on the
    /// queue and `publish` on the destination.
    Forward(&'a Queue),
}

/// If given, only the messages with these ids are taken.
pub type Ids<'a> = Option<&'a HashSet<MessageId>>;

/// Lets any thread watch a redrive and cancel it.
#[derive(Default)]
pub struct RedriveProgress {
    count: AtomicU64,
    is_cancelled: AtomicBool,
}

/// How a redrive ended, if no error stopped it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RedriveEnd {
    /// It reached the end of the queue or its `max_messages`, or it was cancelled.
    Finished,
    /// Some messages stayed, because they are not dead letters or their source has been deleted.
    UnknownSource,
    /// Some messages stayed, because one with the same ordering key is in flight.
    HeldBack,
}

impl RedriveProgress {
    /// How many messages have been moved or discarded so far.
    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    pub fn take_back(&self, count: u64) {
        let lower = |done: u64| Some(done.saturating_sub(count));
        self.count.fetch_update(Relaxed, Relaxed, lower).ok();
    }

    /// Stops the task before its next batch.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Relaxed)
    }
}

impl RedriveAction<'_> {
    /// Checks the caller's rights for a redrive out of `queue`. The sources of `ReturnToSources`
    /// are not known yet, so the task checks each one when it has a message for it.
    pub fn check_rights(&self, queue: &Queue) -> Result<()> {
        match self {
            Self::Replay(filter) | Self::Discard(filter) => {
                filter.group.topic().require(Right::Admin)
            }
            Self::ReturnToSources(_) => queue.topic().require(Right::Consume),
            Self::Transfer(destination, _) => {
                queue.topic().require(Right::Consume)?;
                queue.topic().require(Right::Admin)?;
                destination.require(Right::Publish)
            }
            Self::Forward(destination) => {
                queue.topic().require(Right::Consume)?;
                destination.topic().require(Right::Publish)
            }
        }
    }
}

impl RedriveAction<'_> {
    /// Whether it takes a message that it comes across.
    pub fn selects(&self, message: &StoredMessage) -> bool {
        match self {
            Self::Replay(filter) | Self::Discard(filter) => filter.accepts(message),
            Self::ReturnToSources(ids) | Self::Transfer(_, ids) => {
                ids.is_none_or(|ids| ids.contains(&message.id()))
            }
            Self::Forward(_) => true,
        }
    }
}

impl Redrive<'_> {
    pub async fn run(&self) -> Result<RedriveEnd> {
        self.action.check_rights(self.queue)?;
        let started = self.queue.topic().broker().shared().now();
        match &self.action {
            RedriveAction::Replay(filter) => {
                let mut scan = Scan::start(self.queue, self.ends).await?;
                while let Some(batch) = self.next_batch(&mut scan, started).await? {
                    self.replay(filter.group, batch).await?;
                }
                Ok(RedriveEnd::Finished)
            }
            RedriveAction::Discard(_) => {
                let mut scan = Scan::start(self.queue, self.ends).await?;
                while let Some(batch) = self.next_batch(&mut scan, started).await? {
                    self.discard(batch).await?;
                }
                Ok(RedriveEnd::Finished)
            }
            RedriveAction::Transfer(destination, _) => {
                let mut scan = Scan::start(self.queue, self.ends).await?;
                while let Some(batch) = self.next_batch(&mut scan, started).await? {
                    self.transfer(destination, batch).await?;
                }
                Ok(RedriveEnd::Finished)
            }
            RedriveAction::ReturnToSources(_) => self.return_to_sources(started).await,
            RedriveAction::Forward(destination) => self.forward(destination, started).await,
        }
    }

    /// The size of the next batch. It is zero once the task is cancelled or has reached its limit.
    fn batch_size(&self) -> usize {
        if self.progress.is_cancelled() {
            return 0;
        }
        let at_rate = self
            .rate_per_sec
            .map_or(u64::MAX, |rate| (rate / BATCHES_PER_SEC) as u64);
        let left = self.max_messages - self.progress.count();
        at_rate.clamp(1, MAX_BATCH_MESSAGES).min(left) as usize
    }

    /// Sleeps until the rate limit allows another batch. Returns whether the task should go on.
    async fn throttle(&self, started: Time) -> Result<bool> {
        if let Some(rate) = self.rate_per_sec {
            let shared = self.queue.topic().broker().shared();
            let elapsed = Duration::try_from_secs_f64(self.progress.count() as f64 / rate);
            let due = started + elapsed.unwrap_or(Duration::MAX);
            while shared.now() < due && !self.progress.is_cancelled() {
                shared.sleep(CANCEL_CHECK.min(due - shared.now())).await?;
            }
        }
        Ok(!self.progress.is_cancelled())
    }

    /// Reads first and throttles second, so that the task does not sleep after its last batch.
    async fn next_batch(&self, scan: &mut Scan<'_>, started: Time) -> Result<Option<Batch>> {
        let size = self.batch_size();
        if size == 0 {
            return Ok(None);
        }
        let keep = |letter: &StoredMessage| self.action.selects(letter);
        match scan.next_batch(size, keep).await? {
            Some(batch) if self.throttle(started).await? => Ok(Some(batch)),
            _ => Ok(None),
        }
    }

    fn add_progress(&self, count: u64) {
        let total = self.progress.count.fetch_add(count, Relaxed) + count;
        assert!(total <= self.max_messages, "a redrive passed its limit");
    }

    /// Returns dead letters to `source`, and waits until they have arrived.
    async fn replay(&self, source: &Group, batch: Batch) -> Result<()> {
        self.move_batch(batch, MoveCause::Replay, source.topic())
            .await
    }

    /// Fails before it moves any of a batch if the destination would refuse one of them.
    async fn transfer(&self, destination: &Topic, batch: Batch) -> Result<()> {
        destination.state().admission().check_open()?;
        let producer = destination.producer();
        for message in &batch.letters {
            producer.check(&message.to_message()).map_err(|error| {
                Error::new(error.kind(), format!("message {}: {error}", message.id()))
            })?;
            yield_if_due().await;
        }
        let cause = MoveCause::Transfer {
            topic: destination.name().to_owned(),
            partitions: destination.shared_config().partitions,
        };
        self.move_batch(batch, cause, destination).await
    }

    async fn move_batch(&self, batch: Batch, cause: MoveCause, destination: &Topic) -> Result<()> {
        let partition = self.queue.topic().handle(batch.partition)?;
        let begin = operation::BeginMoves {
            group: self.queue.id(),
            messages: batch.letters,
            cause,
        };
        self.add_progress(partition.call(begin).await?);
        if self.ends.is_some() {
            return self.await_task_moves().await;
        }
        if self.queue.await_moves(REPLAY_TIMEOUT).await? {
            return Ok(());
        }
        let topic = destination.name();
        let count = self.progress.count();
        let advice = "those messages will arrive when it has space, and the rest remain in the \
                      dead-letter queue";
        Err(Error::new(
            ErrorKind::Full,
            format!("{topic:?} is full after {count} messages were replayed; {advice}"),
        ))
    }

    /// A task waits for as long as its destination is full, unless it is stopped.
    pub async fn await_task_moves(&self) -> Result<()> {
        while !self.queue.await_moves(CANCEL_CHECK).await? && !self.progress.is_cancelled() {}
        if self.progress.is_cancelled() && matches!(self.action, RedriveAction::Transfer(..)) {
            // Those that the destination has no room for come back, which changes the count.
            self.queue.await_moves(REPLAY_TIMEOUT).await?;
        }
        Ok(())
    }

    async fn discard(&self, batch: Batch) -> Result<()> {
        let partition = self.queue.topic().handle(batch.partition)?;
        let discard = operation::DiscardDeadLetters {
            group: self.queue.id(),
            letters: batch.letters,
        };
        self.add_progress(partition.call(discard).await?);
        Ok(())
    }

    async fn return_to_sources(&self, started: Time) -> Result<RedriveEnd> {
        let broker = self.queue.topic().broker();
        let mut scan = Scan::start(self.queue, self.ends).await?;
        let mut blocked = BlockedKeys::default();
        let mut has_unknown_source = false;
        while let Some(batch) = self.next_batch(&mut scan, started).await? {
            let mut by_source = BTreeMap::<GroupId, (Group, Vec<_>)>::new();
            for letter in batch.letters {
                let Some(source) = source_of(broker, &letter) else {
                    has_unknown_source = true;
                    continue;
                };
                let (_, letters) = by_source.entry(source.id()).or_insert((source, Vec::new()));
                letters.push(letter);
            }
            for (source, letters) in by_source.into_values() {
                self.replay_in_order(&source, batch.partition, letters, &mut blocked)
                    .await?;
            }
        }
        // If the task has moved all that it was asked to, nothing that it wanted was held back.
        let wants_more = self.batch_size() > 0;
        Ok(if has_unknown_source {
            RedriveEnd::UnknownSource
        } else if blocked.has_held_back() && wants_more {
            RedriveEnd::HeldBack
        } else {
            RedriveEnd::Finished
        })
    }

    /// Replays `letters` in the rounds that [`key_order`](super::key_order) describes.
    async fn replay_in_order(
        &self,
        source: &Group,
        partition: u32,
        letters: Vec<StoredMessage>,
        blocked: &mut BlockedKeys,
    ) -> Result<()> {
        source.topic().require(Right::Publish)?;
        let _audit = AuditGuard::new(source, "replay", self.progress);
        for mut round in into_rounds(letters) {
            blocked.remove_from(&mut round, source.id());
            if round.is_empty() {
                continue;
            }
            source.handle().check_open()?;
            let expected = self.progress.count() + round.len() as u64;
            let letters = round.clone();
            self.replay(source, Batch { partition, letters }).await?;
            if self.progress.count() < expected {
                blocked.add_unmoved(self.queue, &round, source.id()).await?;
            }
        }
        Ok(())
    }

    /// Leases each batch, so the queue itself keeps the order of each key, and then acks and
    /// publishes it in one transaction.
    async fn forward(&self, destination: &Queue, started: Time) -> Result<RedriveEnd> {
        let consumer = self.queue.consumer()?;
        while let size @ 1.. = self.batch_size()
            && self.throttle(started).await?
        {
            let options = LeaseOptions::new(size).per_key(size).lease(FORWARD_LEASE);
            let deliveries = consumer.try_lease_async(options).await?;
            if deliveries.is_empty() {
                return Ok(match self.queue.stats_async().await?.visible {
                    0 => RedriveEnd::Finished,
                    _ => RedriveEnd::HeldBack,
                });
            }
            let mut transaction = Transaction::new();
            let mut receipts = Vec::with_capacity(deliveries.len());
            for delivery in deliveries {
                transaction = transaction
                    .ack(self.queue.name(), delivery.receipt())
                    .publish(destination.name(), delivery.to_message());
                receipts.push(delivery.into_receipt());
            }
            let broker = self.queue.topic().broker();
            if let Err(error) = broker.transact_async(transaction).await {
                for receipt in receipts {
                    consumer.release(receipt).ok();
                }
                return Err(error);
            }
            self.add_progress(receipts.len() as u64);
        }
        Ok(RedriveEnd::Finished)
    }
}

/// Logs how many messages a redrive took while the guard lived. It does so on drop, so that a call
/// that fails or is cancelled is audited too.
pub struct AuditGuard<'a> {
    group: &'a Group,
    action: &'static str,
    progress: &'a RedriveProgress,
    count_at_start: u64,
}

impl<'a> AuditGuard<'a> {
    pub fn new(group: &'a Group, action: &'static str, progress: &'a RedriveProgress) -> Self {
        Self {
            group,
            action,
            progress,
            count_at_start: progress.count(),
        }
    }
}

impl Drop for AuditGuard<'_> {
    fn drop(&mut self) {
        let count = self.progress.count() - self.count_at_start;
        self.group.audit(self.action, count);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::blocking::block_on;
    use crate::model::rights::{Grant, Rights};
    use crate::{Broker, Cursor, Message, Nack, QueueConfig};

    #[test]
    fn returning_to_sources_needs_consume_on_the_queue_and_publish_on_the_source() {
        let broker = Broker::builder().open().unwrap();
        let jobs = broker.queue("jobs", QueueConfig::default()).unwrap();
        jobs.producer().publish(Message::new("m")).unwrap();
        let delivery = jobs.consumer().unwrap().recv().unwrap();
        delivery
            .nack_with(Nack::permanent())
            .unwrap()
            .wait()
            .unwrap();
        assert_eq!(
            jobs.dead_letters(Cursor::default(), 1)
                .unwrap()
                .messages
                .len(),
            1
        );

        let progress = RedriveProgress::default();
        let redrive_as = |consume: &str, publish: &[&str]| {
            let rights = Arc::new(Rights {
                grants: vec![Grant {
                    consume: vec![consume.to_owned()],
                    publish: publish.iter().map(|name| name.to_string()).collect(),
                    namespaces: vec!["*".to_owned()],
                    ..Grant::default()
                }],
                ..Rights::default()
            });
            let redrive = Redrive {
                queue: &broker.restricted(&rights).open_queue("jobs.dlq").unwrap(),
                action: RedriveAction::ReturnToSources(None),
                ends: None,
                max_messages: 1,
                rate_per_sec: None,
                progress: &progress,
            };
            block_on(redrive.run()).map_err(|error| error.kind())
        };
        assert_eq!(redrive_as("jobs", &["*"]), Err(ErrorKind::Forbidden));
        assert_eq!(redrive_as("*", &[]), Err(ErrorKind::Forbidden));
        assert_eq!(progress.count(), 0);
        assert_eq!(redrive_as("jobs.dlq", &["jobs"]), Ok(RedriveEnd::Finished));
        assert_eq!(progress.count(), 1);
    }
}
