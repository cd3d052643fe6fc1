//! Receiving and settling over a connection.

use std::fmt;

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::link::{ChannelHandle, Leased};
use super::{Client, Confirm};
use crate::blocking::{block_on, block_on_for};
use crate::handle_methods::{consumer_methods, delivery_methods};
use crate::model::error::Result;
use crate::model::limits::MAX_WAIT_MS;
use crate::model::receipt::{LeaseOptions, Receipt, Verdict};
use crate::model::stored::StoredMessage;
use crate::model::time::to_ms;
use crate::wire::Request;

/// Receives a group's messages. A group can have any number of consumers, on any threads, and its
/// messages are divided among them.
///
/// The `recv` methods return prefetched messages. The `lease` methods request messages from the
/// server. In both cases, the lease starts on the server and belongs to the connection. If the
/// connection is lost, the message is redelivered, and the lost delivery may count as an attempt.
/// Cancelling an async call loses no message.
#[derive(Clone)]
pub struct Consumer(Arc<Inner>);

struct Inner {
    client: Client,
    channel: ChannelHandle,
}

/// Counts a receiver as waiting for as long as it lives.
struct Waiting<'a> {
    consumer: &'a Consumer,
    /// The channel's failure count when the wait began.
    failures: u64,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.consumer
            .client()
            .link()
            .state()
            .stop_waiting(self.consumer.channel().id);
    }
}

// `try_recv`, `lease` and `try_lease`, and `ack` and the other ways to settle by receipt.
consumer_methods!();

impl Consumer {
    pub(super) fn new(client: Client, topic: &str, group: &str) -> Self {
        let channel = client.link().state().open_consumer(topic, group);
        Self(Arc::new(Inner { client, channel }))
    }

    fn client(&self) -> &Client {
        &self.0.client
    }

    fn channel(&self) -> &ChannelHandle {
        &self.0.channel
    }

    /// Waits for the next message.
    #[inline]
    pub fn recv(&self) -> Result<Delivery> {
        self.take_fetched()
            .map_or_else(|| block_on(self.recv_async()), Ok)
    }

    /// Waits for the next message. Returns `None` if no message arrives within `timeout`.
    #[inline]
    pub fn recv_timeout(&self, timeout: Duration) -> Result<Option<Delivery>> {
        match self.take_fetched() {
            None if timeout.is_zero() => self.try_recv(),
            None => block_on_for(timeout, self.recv_async()).transpose(),
            pushed => Ok(pushed),
        }
    }

    /// The async form of [`recv`](Self::recv).
    pub async fn recv_async(&self) -> Result<Delivery> {
        if let Some(delivery) = self.take_fetched() {
            return Ok(delivery);
        }
        let link = self.client().link();
        let id = self.channel().id;
        let waiting = Waiting {
            consumer: self,
            failures: link.change(|state| state.start_waiting(id))?,
        };
        loop {
            let arrival = self.channel().event.listen();
            match link.change(|state| state.take_awaited(id, waiting.failures))? {
                Some(leased) => return Ok(self.deliver(leased)),
                None => link.flush_unless_reply_expected(),
            }
            arrival.await;
        }
    }

    /// The async form of [`try_recv`](Self::try_recv).
    pub async fn try_recv_async(&self) -> Result<Option<Delivery>> {
        match self.take_fetched() {
            None => Ok(self.pull(LeaseOptions::new(1), 0).await?.pop()),
            pushed => Ok(pushed),
        }
    }

    #[inline]
    pub(crate) fn take_fetched(&self) -> Option<Delivery> {
        self.client()
            .link()
            .change(|state| state.take_pushed(self.channel().id))
            .map(|leased| self.deliver(leased))
    }

    /// Releases the prefetched messages, and those that are on their way.
    pub(crate) async fn return_fetched(&self) {
        let link = self.client().link();
        // All that the server pushed before it saw the lower credit arrives before the first reply.
        // By the second, it has the last release.
        for _ in 0..2 {
            if link.change(|state| state.release_if_connected(self.channel().id)) {
                link.call(&Request::Ping, &[], false).await.ok();
            }
        }
    }

    /// Like [`lease`](Self::lease), but returns an empty list if no message arrives within
    /// `timeout`.
    pub fn lease_timeout(&self, options: LeaseOptions, timeout: Duration) -> Result<Vec<Delivery>> {
        block_on(self.lease_within(options, timeout))
    }

    /// The async form of [`lease`](Self::lease).
    pub async fn lease_async(&self, options: LeaseOptions) -> Result<Vec<Delivery>> {
        self.lease_within(options, Duration::MAX).await
    }

    /// The async form of [`try_lease`](Self::try_lease).
    pub async fn try_lease_async(&self, options: LeaseOptions) -> Result<Vec<Delivery>> {
        self.pull(options, 0).await
    }

    async fn lease_within(
        &self,
        options: LeaseOptions,
        timeout: Duration,
    ) -> Result<Vec<Delivery>> {
        let started = Instant::now();
        loop {
            let deliveries = self
                .pull(
                    options,
                    to_ms(timeout.saturating_sub(started.elapsed())).min(MAX_WAIT_MS),
                )
                .await?;
            if !deliveries.is_empty() || started.elapsed() >= timeout {
                return Ok(deliveries);
            }
        }
    }

    async fn pull(&self, options: LeaseOptions, wait_ms: u64) -> Result<Vec<Delivery>> {
        options.check()?;
        let leased = self
            .client()
            .link()
            .pull(self.channel().id, options, wait_ms)
            .await?;
        Ok(leased
            .into_iter()
            .map(|leased| self.deliver(leased))
            .collect())
    }

    #[inline]
    fn deliver(&self, leased: Leased) -> Delivery {
        Delivery {
            consumer: self.clone(),
            leased,
        }
    }

    #[inline]
    pub(crate) fn settle(&self, receipt: Receipt, verdict: Verdict) -> Result<Confirm<()>> {
        verdict.check()?;
        self.client()
            .link()
            .change(|state| state.settle(self.channel().id, receipt, verdict))
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").finish_non_exhaustive()
    }
}

/// A leased message. It dereferences to the [`StoredMessage`].
///
/// The methods that settle a delivery return immediately with a [`Confirm`], which you can wait on
/// or ignore. Dropping an unsettled delivery, for example during a panic, nacks the message.
pub struct Delivery {
    consumer: Consumer,
    leased: Leased,
}

impl Delivery {
    /// The message.
    pub fn message(&self) -> &StoredMessage {
        &self.leased.message
    }

    /// The number of this delivery attempt. The first attempt is 1.
    pub fn attempt(&self) -> u32 {
        self.leased.attempt
    }

    /// The receipt for this lease.
    pub fn receipt(&self) -> Receipt {
        self.leased.receipt
    }

    /// Whether the message was already settled on delivery, as in an at-most-once group.
    pub fn is_settled(&self) -> bool {
        self.leased.is_settled
    }

    /// Converts the delivery into its receipt without ending the lease. Use the receipt to settle
    /// the message later through a [`Consumer`].
    pub fn into_receipt(mut self) -> Receipt {
        self.leased.is_settled = true;
        self.receipt()
    }

    #[inline]
    fn finish(mut self, verdict: Verdict) -> Result<Confirm<()>> {
        self.send(verdict)
            .inspect(|_| self.leased.is_settled = true)
    }

    #[inline]
    fn send(&self, verdict: Verdict) -> Result<Confirm<()>> {
        self.consumer.settle(self.receipt(), verdict)
    }
}

// `ack`, `nack`, `release` and `extend`, and the nack on drop.
delivery_methods!();
