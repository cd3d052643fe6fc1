//! Waiting on a client's behalf, for messages or for room, which every front end does in the same
//! way.

use std::time::{Duration, Instant};

use super::context::ShardContext;
use super::memory::await_reply_memory;
use super::output::{Output, PUSH_BYTES};
use crate::broker::subscription::Subscription;
use crate::broker::{Confirm, Consumer, Delivery, Producer, Topic};
use crate::model::config::Position;
use crate::model::error::{Error, Result};
use crate::model::limits::{self, MAX_WAIT_MS};
use crate::model::message::{Body, Message};
use crate::model::page::ReadPage;
use crate::model::receipt::LeaseOptions;
use crate::model::stored::Published;
use crate::runtime::net::Peer;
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

    /// The same for one reply to `peer`, once there is memory for it. Nothing stays leased to a
    /// peer that has left.
    pub async fn lease_for(
        &self,
        peer: &Peer,
        consumer: &Consumer,
        options: LeaseOptions,
        wait: Duration,
    ) -> Result<Vec<Delivery>> {
        let until = Instant::now() + wait;
        loop {
            let mut deliveries = self
                .lease(
                    consumer,
                    options,
                    until.saturating_duration_since(Instant::now()),
                )
                .await?;
            // It may have left so lately that this call has not been cancelled yet.
            if !deliveries.is_empty() && peer.has_left() {
                give_back(std::mem::take(&mut deliveries));
            }
            if self.can_deliver(&deliveries) {
                return Ok(deliveries);
            }
            give_back(deliveries);
            await_reply_memory(self).await?;
        }
    }

    /// Admits messages in order, waiting for room for `wait` in all. After one is refused only
    /// duplicates succeed, so that sending the failures again keeps the order.
    pub async fn admit(
        &self,
        producer: &Producer,
        messages: &[Message],
        wait: Duration,
    ) -> Vec<Result<Confirm<Published>>> {
        let mut admitted = Vec::with_capacity(messages.len());
        let admitting = async {
            for message in messages {
                yield_if_slow(producer, message).await;
                admitted.push(Ok(producer.send_async(message).await?));
            }
            Ok::<(), Error>(())
        };
        let mut refusal = self.wait(wait, admitting).await.and_then(Result::err);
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

    /// Reads what is there, or else what comes within `wait`.
    pub async fn read(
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

    /// Waits until `subscription` has messages that may be written to `output` now.
    pub async fn next_push(
        &self,
        subscription: &Subscription,
        output: &Output,
    ) -> Result<Vec<Delivery>> {
        loop {
            let credit = subscription.await_credit(|| output.await_writable()).await;
            let leased = subscription.lease(credit, PUSH_BYTES).await?;
            if !leased.is_empty()
                && let Some(deliveries) = self.keep_if_deliverable(leased).await
            {
                return Ok(deliveries);
            }
        }
    }

    /// If there is no memory for a reply, it gives `deliveries` back, waits until there may be
    /// some, and returns `None`.
    pub async fn keep_if_deliverable(&self, deliveries: Vec<Delivery>) -> Option<Vec<Delivery>> {
        if self.can_deliver(&deliveries) {
            return Some(deliveries);
        }
        give_back(deliveries);
        await_reply_memory(self).await.ok();
        None
    }

    /// Whether a reply with `deliveries` may be made now. What is delivered at most once cannot go
    /// back, so it may.
    pub fn can_deliver(&self, deliveries: &[Delivery]) -> bool {
        are_settled(deliveries)
            || self
                .transfers
                .can_reply_with(deliveries.iter().map(Delivery::message))
    }
}

pub fn checked_wait(wait_ms: u64) -> Result<Duration> {
    limits::check_range("waitMs", wait_ms, 0, MAX_WAIT_MS).map(|()| Duration::from_millis(wait_ms))
}

pub fn are_settled(deliveries: &[Delivery]) -> bool {
    deliveries.first().is_some_and(Delivery::is_settled)
}

pub fn give_back(deliveries: Vec<Delivery>) {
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
