//! A producer whose messages become visible together, or never.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use crate::blocking::{block_on, blocking_forms};
use crate::broker::publish::whole_batch::LogBatch;
use crate::broker::transactions::producers::TransactionalId;
use crate::broker::{Broker, Confirm};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::TopicId;
use crate::model::message::{Message, Numbering, ProducerEpoch};
use crate::model::rights::Right;
use crate::model::routing;
use crate::model::stored::Published;
use crate::model::time::to_ms;
use crate::shard::pack_in_steps;

/// Publishes messages in transactions that can span many calls and can be larger than memory.
/// Kafka's transactional producers use the same mechanism.
///
/// A transaction begins with the first [`send`](Self::send) after a commit or an abort. Until the
/// transaction ends, groups cannot read past the point where it first wrote to each partition. This
/// also delays later messages from other producers. If your transaction fits in a single call, use
/// [`Broker::transact`], which does not delay other messages.
pub struct TransactionalProducer {
    broker: Broker,
    id: TransactionalId,
    producer: ProducerEpoch,
    /// Whether a transaction may be open.
    has_begun: bool,
    enlisted: BTreeSet<(TopicId, u32)>,
    unconfirmed: VecDeque<Confirm<Published>>,
    /// The first message that was admitted and then not stored.
    failure: Option<Error>,
}

impl Broker {
    /// Starts a transactional producer with this `id`. Any earlier producer with the same id is
    /// fenced off: its open transaction is aborted, and its calls fail with [`ErrorKind::Stale`].
    ///
    /// If a transaction stays open for `timeout`, it is aborted and its producer is fenced off too.
    /// The timeout can be at most 15 minutes.
    pub async fn transactional_producer_async(
        &self,
        id: &str,
        timeout: Duration,
    ) -> Result<TransactionalProducer> {
        let id = TransactionalId::open(self, id).await?;
        Ok(TransactionalProducer {
            broker: self.clone(),
            producer: id.start(to_ms(timeout), None).await?,
            id,
            has_begun: false,
            enlisted: BTreeSet::new(),
            unconfirmed: VecDeque::new(),
            failure: None,
        })
    }
}

blocking_forms!(Broker {
    transactional_producer = transactional_producer_async(id: &str, timeout: Duration) -> Result<TransactionalProducer>;
});

impl TransactionalProducer {
    /// Adds a message to the transaction. If the topic is full and is configured to block
    /// publishers, the call waits for space. If the call fails, the transaction continues without
    /// this message.
    pub async fn send_async(&mut self, topic: &str, message: impl Into<Message>) -> Result<()> {
        let message = message.into();
        let topic = self.broker.open_topic(topic)?;
        topic.require(Right::Publish)?;
        // An abort would leave the key or the number used, and a second try would be dropped.
        if (message.options.as_ref())
            .is_some_and(|it| it.sequence.is_some() || it.dedupe_key.is_some())
        {
            let cause = "a transactional producer's message cannot have a sequence or a dedupe key";
            return Err(Error::invalid(cause));
        }
        let state = topic.state_owned();
        let mut packed = Vec::new();
        pack_in_steps(&state.pack(&message)?, &mut packed).await;
        let partitions = state.record.config.partitions;
        let index =
            routing::partition_for(&message, partitions, state.admission().next_partition())?;
        if !self.enlisted.contains(&(topic.id(), index)) {
            self.has_begun = true;
            self.id
                .enlist(self.producer, &[(topic.clone(), index)])
                .await?;
            self.enlisted.insert((topic.id(), index));
        }
        let batch = LogBatch {
            packed,
            count: 1,
            compressed: None,
            numbering: Numbering::InTransaction(self.producer),
        };
        self.unconfirmed
            .push_back(topic.append(index, batch).await?);
        while let Some(outcome) = self.unconfirmed.front().and_then(Confirm::try_wait) {
            self.note(outcome);
        }
        Ok(())
    }

    /// Takes the oldest of the unconfirmed messages off the list.
    fn note(&mut self, outcome: Result<Published>) {
        self.unconfirmed.pop_front();
        self.failure = self.failure.take().or(outcome.err());
    }

    /// Commits the transaction, which makes its messages visible. If any of the messages could not
    /// be stored, the call aborts the transaction and returns the error for that message.
    pub async fn commit_async(&mut self) -> Result<()> {
        self.end(true).await
    }

    /// Aborts the transaction and removes its messages. No group has seen these messages.
    pub async fn abort_async(&mut self) -> Result<()> {
        self.end(false).await
    }

    async fn end(&mut self, commits: bool) -> Result<()> {
        while let Some(confirm) = self.unconfirmed.front().cloned() {
            self.note(confirm.await);
        }
        // The decision may be stored even if this call is cancelled or fails.
        self.enlisted.clear();
        if self.has_begun {
            let commits = commits && self.failure.is_none();
            let outcome = self.id.end(self.producer, commits).await;
            // A conflict means that an earlier call has ended it the other way.
            self.has_begun = (outcome.as_ref()).is_err_and(|it| it.kind() != ErrorKind::Conflict);
            outcome?;
        }
        self.failure.take().filter(|_| commits).map_or(Ok(()), Err)
    }

    /// The blocking form of [`send_async`](Self::send_async).
    pub fn send(&mut self, topic: &str, message: impl Into<Message>) -> Result<()> {
        block_on(self.send_async(topic, message))
    }

    /// The blocking form of [`commit_async`](Self::commit_async).
    pub fn commit(&mut self) -> Result<()> {
        block_on(self.commit_async())
    }

    /// The blocking form of [`abort_async`](Self::abort_async).
    pub fn abort(&mut self) -> Result<()> {
        block_on(self.abort_async())
    }
}
