//! Receiving, and settling by receipt.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use super::confirm::Confirm;
use crate::blocking::{block_on, block_on_for};
use crate::broker::{Delivery, Group};
use crate::model::error::Result;
use crate::model::receipt::{LeaseOptions, Nack, Receipt, Verdict};
use crate::model::time::{Time, to_ms};
use crate::partition::Settlement;
use crate::shard::{Claim, DeliveryQueue, Leased, Patience};

/// A lease that has this much already does not go on to other partitions.
const TOP_UP_BELOW_BYTES: usize = 1 << 20;

/// Receives a group's messages. Any number of consumers, on any threads, share them out.
///
/// The async calls work on any executor, and lose nothing when they are cancelled.
#[derive(Clone, Debug)]
pub struct Consumer {
    group: Group,
}

impl Consumer {
    pub(in crate::broker) fn new(group: Group) -> Self {
        Self { group }
    }

    fn queue(&self) -> &Arc<DeliveryQueue> {
        self.group.delivery_queue()
    }

    /// Waits for the next message, and starts its lease.
    #[inline]
    pub fn recv(&self) -> Result<Delivery> {
        block_on(self.recv_async())
    }

    /// The next message, or `None` if none can go out now.
    pub fn try_recv(&self) -> Result<Option<Delivery>> {
        block_on(self.try_recv_async())
    }

    /// The next message, or `None` if none comes within `timeout`.
    #[inline]
    pub fn recv_timeout(&self, timeout: Duration) -> Result<Option<Delivery>> {
        if timeout.is_zero() {
            self.try_recv()
        } else {
            block_on_for(timeout, self.recv_async()).transpose()
        }
    }

    /// The async form of [`recv`](Self::recv).
    #[inline]
    pub async fn recv_async(&self) -> Result<Delivery> {
        loop {
            let mut receiver = self.queue().receiver();
            if let Claim::Offer(offer) = poll_fn(|context| receiver.poll(context)).await? {
                return Ok(Delivery::new(self.queue().clone(), offer, false));
            }
            if let Some(delivery) = Box::pin(self.request_one(Patience::Unlimited)).await? {
                return Ok(delivery);
            }
        }
    }

    /// The async form of [`try_recv`](Self::try_recv). It waits only for the broker to look.
    pub async fn try_recv_async(&self) -> Result<Option<Delivery>> {
        match self.queue().try_claim() {
            Some(offer) => Ok(Some(Delivery::new(self.queue().clone(), offer, false))),
            None => self.request_one(Patience::Polling).await,
        }
    }

    async fn request_one(&self, patience: Patience) -> Result<Option<Delivery>> {
        Ok(self
            .queue()
            .request(LeaseOptions::new(1), patience)
            .await?
            .and_then(|leased| self.deliver(leased).next()))
    }

    /// Waits for at least one message, and leases as many as `options` allows and are there.
    pub fn lease(&self, options: LeaseOptions) -> Result<Vec<Delivery>> {
        block_on(self.lease_async(options))
    }

    /// Leases what can go out now, which may be nothing.
    pub fn try_lease(&self, options: LeaseOptions) -> Result<Vec<Delivery>> {
        block_on(self.try_lease_async(options))
    }

    /// Leases as [`lease`](Self::lease) does, or nothing if no message comes within `timeout`.
    pub fn lease_timeout(&self, options: LeaseOptions, timeout: Duration) -> Result<Vec<Delivery>> {
        match self.try_lease(options)? {
            none if none.is_empty() => {
                block_on_for(timeout, self.lease_async(options)).unwrap_or(Ok(none))
            }
            deliveries => Ok(deliveries),
        }
    }

    /// The async form of [`lease`](Self::lease).
    pub async fn lease_async(&self, options: LeaseOptions) -> Result<Vec<Delivery>> {
        loop {
            let deliveries = self.gather(options, Patience::Unlimited).await?;
            if !deliveries.is_empty() {
                return Ok(deliveries);
            }
        }
    }

    /// The async form of [`try_lease`](Self::try_lease). It waits only for the broker to look.
    pub async fn try_lease_async(&self, options: LeaseOptions) -> Result<Vec<Delivery>> {
        self.gather(options, Patience::None).await
    }

    /// One partition answers a request, so filling a lease may take several. Until the last, all
    /// can still go back.
    async fn gather(&self, mut options: LeaseOptions, patience: Patience) -> Result<Vec<Delivery>> {
        options.check()?;
        let (mut answers, mut bytes) = (Vec::new(), 0);
        let mut next = self.queue().request(options, patience).await?;
        let mut top_up_until = None;
        while let Some(leased) = next.take() {
            options.max_messages -= leased.len();
            bytes += leased.bytes();
            answers.push(leased);
            if options.max_messages > 0
                && bytes < TOP_UP_BELOW_BYTES.min(options.enough_bytes)
                && self.has_time(options, &mut top_up_until)
            {
                // An error will still be there for the next call.
                next = self
                    .queue()
                    .request(options, Patience::None)
                    .await
                    .ok()
                    .flatten();
            }
        }
        Ok(answers
            .into_iter()
            .flat_map(|leased| self.deliver(leased))
            .collect())
    }

    /// The first messages' leases run while the rest are fetched, so that may take only a tenth of
    /// a lease.
    fn has_time(&self, options: LeaseOptions, until: &mut Option<Time>) -> bool {
        let now = self.group.topic().broker().shared().now();
        now < *until.get_or_insert_with(|| {
            now.plus_ms(
                options
                    .lease_ms
                    .unwrap_or_else(|| self.group.lease_ms())
                    .div_ceil(10),
            )
        })
    }

    fn deliver(&self, leased: Leased) -> impl Iterator<Item = Delivery> {
        let (offers, are_settled) = leased.take();
        offers
            .into_iter()
            .map(move |offer| Delivery::new(self.queue().clone(), offer, are_settled))
    }

    /// Acks by receipt. Acking twice is harmless.
    pub fn ack(&self, receipt: Receipt) -> Result<Confirm<()>> {
        self.settle(receipt, Verdict::Ack)
    }

    /// Nacks by receipt, as [`Delivery::nack`] does.
    pub fn nack(&self, receipt: Receipt) -> Result<Confirm<()>> {
        self.nack_with(receipt, Nack::retry())
    }

    /// Nacks by receipt, as [`Delivery::nack_with`] does.
    pub fn nack_with(&self, receipt: Receipt, nack: Nack) -> Result<Confirm<()>> {
        self.settle(receipt, Verdict::Nack(Box::new(nack)))
    }

    /// Releases by receipt, as [`Delivery::release`] does.
    pub fn release(&self, receipt: Receipt) -> Result<Confirm<()>> {
        self.settle(receipt, Verdict::Release)
    }

    /// Extends by receipt, as [`Delivery::extend`] does.
    pub fn extend(&self, receipt: Receipt, lease: Duration) -> Result<Confirm<()>> {
        self.settle(
            receipt,
            Verdict::Extend {
                lease_ms: to_ms(lease),
            },
        )
    }

    /// Whether `receipt` is one of this group's. A batch is checked this way before any of it is
    /// settled.
    pub(crate) fn check(&self, receipt: Receipt) -> Result<()> {
        if receipt.group == self.queue().group {
            Ok(())
        } else {
            Err(receipt.not_issued_by(self.group.topic().name()))
        }
    }

    /// Gives one verdict on `receipts`, at once. The future gives the places of those that were
    /// stale.
    #[cfg(feature = "server")]
    pub(crate) fn settle_all(
        &self,
        receipts: &[Receipt],
        verdict: &Verdict,
    ) -> Result<impl Future<Output = Result<Vec<u32>>> + use<>> {
        verdict.check()?;
        receipts
            .iter()
            .try_for_each(|receipt| self.check(*receipt))?;
        let settlement = |it: &Receipt| Settlement {
            offset: it.offset,
            token: it.token,
            verdict: verdict.clone(),
        };
        let settle = |run: &[Receipt]| {
            Ok((
                self.queue()
                    .settle(run[0].partition, run.iter().map(settlement))?,
                run.len() as u32,
            ))
        };
        let runs = receipts
            .chunk_by(|one, next| one.partition == next.partition)
            .map(settle)
            .collect::<Result<Vec<_>>>()?;
        Ok(async move {
            let (mut stale, mut done) = (Vec::new(), 0);
            for ((batch, first), count) in runs {
                let of_batch = poll_fn(|context| batch.poll(context))
                    .await
                    .as_ref()
                    .map_err(Clone::clone)?;
                stale.extend(
                    of_batch
                        .iter()
                        .filter(|at| (first..first + count).contains(at))
                        .map(|at| done + at - first),
                );
                done += count;
            }
            Ok(stale)
        })
    }

    pub(crate) fn settle(&self, receipt: Receipt, verdict: Verdict) -> Result<Confirm<()>> {
        self.check(receipt)?;
        verdict.check()?;
        let Receipt {
            partition,
            offset,
            token,
            ..
        } = receipt;
        self.queue()
            .settle(
                partition,
                [Settlement {
                    offset,
                    token,
                    verdict,
                }],
            )
            .map(Confirm::new)
    }
}

/// How a consumer's connection or channel ended.
#[cfg(feature = "server")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Disconnect {
    /// The client closed it, or the server did for a reason of its own.
    Clean,
    /// The client may have died of a message.
    Lost,
}

#[cfg(feature = "server")]
impl Consumer {
    pub(crate) fn group(&self) -> &Group {
        &self.group
    }

    /// Returns the deliveries that a client left unsettled, given oldest first.
    ///
    /// A client that was lost had plausibly started on the oldest, so that one uses an attempt and
    /// can become a dead letter. After a clean close it does so only if that keeps happening. The
    /// others may only have been prefetched, and use none.
    pub(crate) fn return_unsettled(&self, receipts: &[Receipt], disconnect: Disconnect) {
        let (failed, untouched) = receipts.split_at(receipts.len().min(1));
        let reason = match disconnect {
            Disconnect::Clean => "its consumers keep closing without settling it",
            Disconnect::Lost => "its consumer's connection was lost",
        };
        let is_clean_close = disconnect == Disconnect::Clean;
        let nack = Nack {
            is_clean_close,
            ..Nack::retry().delay(Duration::ZERO).reason(reason)
        };
        // These fail only if the queue or the broker has gone, and the leases with it.
        self.settle_all(failed, &Verdict::Nack(nack.into())).ok();
        self.settle_all(untouched, &Verdict::Release).ok();
    }
}
