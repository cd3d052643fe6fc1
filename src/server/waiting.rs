//! Waiting on a client's behalf, for messages or for room, which every front end does in the same
//! way.

use std::time::{Duration, Instant};

use super::context::ShardContext;
use super::memory::{MemoryWait, PoolShare, ReclaimPriority, SMALL_BYTES};
use super::output::{Output, PUSH_BYTES};
use super::supervisor::{Refusable, Supervisor};
use crate::broker::subscription::Subscription;
use crate::broker::{Confirm, Consumer, Delivery, Producer, Topic};
use crate::model::config::Position;
use crate::model::error::{Error, Result};
use crate::model::limits::{self, MAX_WAIT_MS};
use crate::model::message::{Body, Message};
use crate::model::page::ReadPage;
use crate::model::receipt::LeaseOptions;
use crate::model::stored::{Published, StoredMessage};
use crate::shard::yield_if_due;

/// Copying a body of this size takes far longer than reading the clock.
const SLOW_BODY_BYTES: usize = 4 << 10;

impl ShardContext {
    /// Leases what is there, or else what comes within `wait`.
    pub async fn lease(
        &self,
        consumer: &Consumer,
        options: LeaseOptions,
        wait: Duration,
    ) -> Result<Vec<Delivery>> {
        if wait.is_zero() {
            return consumer.try_lease_async(options).await;
        }
        let deliveries = consumer.lease_ready(options).await?;
        if !deliveries.is_empty() {
            return Ok(deliveries);
        }
        self.wait(wait, consumer.lease_async(options))
            .await
            .unwrap_or(Ok(deliveries))
    }

    /// Reads what is there, or else what comes within `wait`.
    async fn read(
        &self,
        topic: &Topic,
        partition: u32,
        from: Position,
        most: usize,
        wait: Duration,
    ) -> Result<ReadPage> {
        let page = topic.read_async(partition, from, most).await?;
        if !page.messages.is_empty() || wait.is_zero() {
            return Ok(page);
        }
        self.wait(
            wait,
            topic.tail_async(partition, Position::Offset(page.next_offset), most),
        )
        .await
        .unwrap_or(Ok(page))
    }
}

/// Publishing.
impl Supervisor {
    /// Admits messages in order, waiting for room for `wait` in all. After one is refused only
    /// duplicates succeed, so that sending the failures again keeps the order.
    pub async fn admit(
        &self,
        producer: &Producer,
        messages: &[Message],
        wait: Duration,
    ) -> Vec<Result<Confirm<Published>>> {
        self.activity.count_published(messages.len());
        let mut admitted = Vec::with_capacity(messages.len());
        let admitting = async {
            for message in messages {
                yield_if_slow(producer, message).await;
                admitted.push(Ok(producer.send_async(message).await?));
            }
            Ok::<(), Error>(())
        };
        let admitting = self.await_topic(Refusable::on(producer.topic()), admitting);
        let outcome = self.context.wait(wait, admitting).await;
        let mut refusal = outcome.flatten().and_then(Result::err);
        for message in &messages[admitted.len()..] {
            yield_if_slow(producer, message).await;
            let outcome = match &refusal {
                None => producer.try_send_async(message).await,
                Some(refusal) => producer
                    .find_duplicate(message)
                    .await
                    .and_then(|it| it.ok_or_else(|| refusal.clone())),
            };
            refusal = refusal.or_else(|| outcome.as_ref().err().cloned());
            admitted.push(outcome);
        }
        admitted
    }
}

/// Getting messages that the connection has the memory to reply with.
impl Supervisor {
    /// Leases for one reply. Nothing stays leased to a peer that has left.
    pub async fn lease(
        &self,
        consumer: &Consumer,
        options: LeaseOptions,
        wait: Duration,
    ) -> Result<Vec<Delivery>> {
        let group = consumer.group();
        self.activity.note_poll(group.topic(), Some(group));
        self.lease_once(consumer, options, wait).await
    }

    /// The same, without counting the connection as one of the group's consumers.
    pub async fn lease_once(
        &self,
        consumer: &Consumer,
        options: LeaseOptions,
        wait: Duration,
    ) -> Result<Vec<Delivery>> {
        let options = LeaseOptions {
            holder: Some(self.activity.identity.id),
            ..options
        };
        let until = Instant::now() + wait;
        loop {
            self.before_lease(consumer, MemoryWait::Bounded).await?;
            let wait = until.saturating_duration_since(Instant::now());
            let lease = async |wait| self.context.lease(consumer, options, wait).await;
            let mut deliveries = self.long_poll(wait, lease, Vec::is_empty).await?;
            // It may have left so lately that this call has not been cancelled yet.
            if !deliveries.is_empty() && self.peer.has_left() {
                give_back(std::mem::take(&mut deliveries));
            }
            if let Some(kept) = self
                .keep_deliverable(deliveries, MemoryWait::Bounded)
                .await?
            {
                return Ok(kept);
            }
        }
    }

    /// Waits until `subscription` has messages that may be written to `output` now.
    pub async fn next_push(
        &self,
        subscription: &Subscription,
        output: &Output,
    ) -> Result<Vec<Delivery>> {
        loop {
            let ready = async || {
                output.await_writable().await;
                let consumer = subscription.consumer();
                self.before_lease(consumer, MemoryWait::Unbounded)
                    .await
                    .ok();
            };
            let credit = subscription.await_credit(ready).await;
            let leased = subscription.lease(credit, PUSH_BYTES).await?;
            let is_prefetch = || subscription.has_leases();
            if !leased.is_empty()
                && let Some(kept) = self
                    .keep_fitting(leased, MemoryWait::Unbounded, is_prefetch)
                    .await?
            {
                return Ok(kept);
            }
        }
    }

    /// What is delivered at most once cannot go back, so such a group waits for memory first.
    pub async fn before_lease(&self, consumer: &Consumer, patience: MemoryWait) -> Result<()> {
        let bytes = 2 * SMALL_BYTES;
        if self.account.has_room_for_reply(bytes) || !consumer.group().is_at_most_once() {
            return Ok(());
        }
        self.await_room_for_reply(bytes, patience).await
    }

    /// Keeps the first of `deliveries` that there is memory for, and gives the others back. If that
    /// leaves none, it waits until there is memory for the first, and returns `None`.
    pub async fn keep_deliverable(
        &self,
        deliveries: Vec<Delivery>,
        patience: MemoryWait,
    ) -> Result<Option<Vec<Delivery>>> {
        self.keep_fitting(deliveries, patience, || false).await
    }

    /// Many clients do not read while they work on a message, so what they prefetch stays in memory
    /// for that long. It must leave room for those who have nothing to work on.
    async fn keep_fitting(
        &self,
        mut deliveries: Vec<Delivery>,
        patience: MemoryWait,
        is_prefetch: impl Fn() -> bool,
    ) -> Result<Option<Vec<Delivery>>> {
        let Some(first) = deliveries.first().filter(|first| !first.is_settled()) else {
            self.activity.count_delivered(deliveries.len());
            return Ok(Some(deliveries));
        };
        let first_bytes = first.bytes.len();
        let group = first.receipt().group;
        let reach = if is_prefetch() {
            PoolShare::Half
        } else {
            PoolShare::Full
        };
        let count = (self.account).count_fitting(deliveries.iter().map(Delivery::message), reach);
        give_back(deliveries.split_off(count));
        if count > 0 {
            self.note_delivery(group);
            self.activity.count_delivered(count);
            return Ok(Some(deliveries));
        }
        let need = || match is_prefetch() {
            true => ReclaimPriority::Low,
            false => ReclaimPriority::Delivery(group),
        };
        self.account
            .await_room_for_reply(&self.context, first_bytes, patience, need)
            .await?;
        Ok(None)
    }

    /// Returns a page once there is memory for it, and holds no messages while it waits. `fetch`
    /// reads up to the given number of messages, which is lowered to what fits.
    pub async fn fetch_page<P>(
        &self,
        mut most: usize,
        patience: MemoryWait,
        mut fetch: impl AsyncFnMut(usize) -> Result<P>,
        messages_of: impl Fn(&P) -> &[StoredMessage],
    ) -> Result<P> {
        loop {
            let page = fetch(most).await?;
            let messages = messages_of(&page);
            let count = self.account.count_fitting(messages.iter(), PoolShare::Full);
            if count == messages.len() {
                return Ok(page);
            }
            let first_bytes = messages[0].bytes.len();
            drop(page);
            most = count.max(1);
            self.await_room_for_reply(first_bytes, patience).await?;
        }
    }

    /// Reads a topic for one reply: what is there, or else what comes within `wait`.
    pub async fn read(
        &self,
        topic: &Topic,
        partition: u32,
        mut from: Position,
        most: usize,
        wait: Duration,
    ) -> Result<ReadPage> {
        let fetch = async move |most| {
            let read = async |wait| self.context.read(topic, partition, from, most, wait).await;
            let page = self
                .long_poll(wait, read, |page| page.messages.is_empty())
                .await?;
            // A second try must find the same messages, also if it began at the end.
            if let Some(first) = page.messages.first() {
                from = Position::Offset(first.offset());
            }
            Ok(page)
        };
        self.fetch_page(most, MemoryWait::Bounded, fetch, |page| &page.messages)
            .await
    }

    pub async fn await_room_for_reply(&self, bytes: usize, patience: MemoryWait) -> Result<()> {
        self.account
            .await_room_for_reply(&self.context, bytes, patience, || ReclaimPriority::High)
            .await
    }
}

pub fn checked_wait(wait_ms: u64) -> Result<Duration> {
    limits::check_range("waitMs", wait_ms, 0, MAX_WAIT_MS).map(|()| Duration::from_millis(wait_ms))
}

pub fn are_settled(deliveries: &[Delivery]) -> bool {
    deliveries.first().is_some_and(Delivery::is_settled)
}

fn give_back(deliveries: Vec<Delivery>) {
    deliveries.into_iter().for_each(Delivery::give_back);
}

/// Goes before each publish of a batch. A thousand small messages with no schema take so little
/// time that they need not read the clock.
#[inline]
pub async fn yield_if_slow(producer: &Producer, message: &Message) {
    let is_large = matches!(&message.body, Body::Bytes(body) if body.len() >= SLOW_BODY_BYTES);
    if is_large || producer.topic().has_schema() {
        yield_if_due().await;
    }
}
