//! Receiving, and settling by receipt.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use super::confirm::Confirm;
use crate::blocking::{block_on, block_on_for};
use crate::broker::{Delivery, Group};
use crate::handle_methods::consumer_methods;
use crate::model::error::Result;
use crate::model::receipt::{LeaseOptions, Receipt, Verdict};
use crate::model::time::Time;
use crate::partition::Settlement;
#[cfg(feature = "server")]
use crate::shard::BatchEntry;
use crate::shard::{
    Claim, ConsumerGuard, GroupHandle, Leased, RequestWait, ShardRef, SyncTiming, current_shard,
};
#[cfg(feature = "server")]
use crate::storage::SegmentFault;

/// A lease that has this much already does not go on to other partitions.
const TOP_UP_BELOW_BYTES: usize = 1 << 20;

/// Receives a group's messages. A group can have any number of consumers, on any threads, and its
/// messages are divided among them.
///
/// The async calls work on any executor. Cancelling an async call loses no message.
#[derive(Debug)]
pub struct Consumer {
    group: Group,
    /// The partition that it claims from next.
    next_partition: AtomicU32,
    /// A front end counts its consumers by itself, since it makes a handle for each request.
    guard: Option<ConsumerGuard>,
}

impl Clone for Consumer {
    fn clone(&self) -> Self {
        Self {
            group: self.group.clone(),
            next_partition: self.next_partition.load(Relaxed).into(),
            guard: self.guard.as_ref().map(|_| self.group.add_consumer()),
        }
    }
}

// `try_recv`, `lease` and `try_lease`, and `ack` and the other ways to settle by receipt.
consumer_methods!();

impl Consumer {
    pub(in crate::broker) fn new(group: Group) -> Self {
        let is_of_library = current_shard().is_none();
        if is_of_library {
            group.topic().broker().shared().note_library_consumer();
        }
        Self {
            guard: is_of_library.then(|| group.add_consumer()),
            group,
            next_partition: AtomicU32::new(0),
        }
    }

    #[inline]
    fn handle(&self) -> &ShardRef<GroupHandle> {
        self.group.handle()
    }

    #[cfg(feature = "server")]
    pub(crate) fn group(&self) -> &Group {
        &self.group
    }

    /// Waits for the next message, and starts its lease.
    #[inline]
    pub fn recv(&self) -> Result<Delivery> {
        match self.take_fetched() {
            Some(delivery) => Ok(delivery),
            None => block_on(self.wait_for_message()),
        }
    }

    /// Waits for the next message. Returns `None` if no message arrives within `timeout`.
    #[inline]
    pub fn recv_timeout(&self, timeout: Duration) -> Result<Option<Delivery>> {
        if let Some(delivery) = self.take_fetched() {
            Ok(Some(delivery))
        } else if timeout.is_zero() {
            self.try_recv()
        } else {
            block_on_for(timeout, self.wait_for_message()).transpose()
        }
    }

    /// The fast path: a message that is on offer now. It needs no future and no waker.
    #[inline]
    pub(crate) fn take_fetched(&self) -> Option<Delivery> {
        let offer = self.handle().try_claim(&self.next_partition)?;
        Some(Delivery::new(self.handle().clone(), offer, false))
    }

    /// The async form of [`recv`](Self::recv).
    #[inline]
    pub async fn recv_async(&self) -> Result<Delivery> {
        if let Some(delivery) = self.take_fetched() {
            return Ok(delivery);
        }
        self.wait_for_message().await
    }

    async fn wait_for_message(&self) -> Result<Delivery> {
        let _ready = self.group.add_ready_consumer();
        loop {
            if let Claim::Offer(offer) = self.handle().claim(&self.next_partition).await? {
                return Ok(Delivery::new(self.handle().clone(), offer, false));
            }
            let request = self
                .handle()
                .request(LeaseOptions::new(1), RequestWait::Unlimited);
            if let Some(delivery) = self.deliver(Box::pin(request).await?).next() {
                return Ok(delivery);
            }
        }
    }

    /// The async form of [`try_recv`](Self::try_recv). It waits only while the broker checks for a
    /// ready message.
    pub async fn try_recv_async(&self) -> Result<Option<Delivery>> {
        if let Some(delivery) = self.take_fetched() {
            return Ok(Some(delivery));
        }
        let request = self
            .handle()
            .request_after_settlements(LeaseOptions::new(1), RequestWait::Polling);
        Ok(self.deliver(request.await?).next())
    }

    /// Like [`lease`](Self::lease), but returns an empty list if no message arrives within
    /// `timeout`.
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
        options.check()?;
        let _ready = self.group.add_ready_consumer();
        loop {
            if let Some(first) = self
                .handle()
                .request(options, RequestWait::Unlimited)
                .await?
            {
                return Ok(self.top_up(Some(first), options).await);
            }
        }
    }

    /// The async form of [`try_lease`](Self::try_lease). It waits only while the broker checks for
    /// ready messages.
    pub async fn try_lease_async(&self, options: LeaseOptions) -> Result<Vec<Delivery>> {
        options.check()?;
        let request = self
            .handle()
            .request_after_settlements(options, RequestWait::None);
        Ok(self.top_up(request.await?, options).await)
    }

    /// A cheaper `try_lease_async`, for a caller that goes on to wait if there is nothing. It may
    /// miss a message whose return has not been confirmed.
    #[cfg(feature = "server")]
    pub(crate) async fn lease_ready(&self, options: LeaseOptions) -> Result<Vec<Delivery>> {
        options.check()?;
        let first = match self.handle().request(options, RequestWait::None).await {
            // Another partition may get a message during the wait. If none can, the wait fails.
            Err(error) if SegmentFault::is_about_file(&error) => None,
            first => first?,
        };
        Ok(self.top_up(first, options).await)
    }

    /// One partition answers a request, so filling a lease may take several. Until the last, all
    /// can still go back.
    async fn top_up(&self, first: Option<Leased<'_>>, mut options: LeaseOptions) -> Vec<Delivery> {
        let mut answers = Vec::new();
        let mut bytes = 0;
        let mut next = first;
        let mut deadline = None;
        while let Some(leased) = next.take() {
            options.max_messages -= leased.len();
            bytes += leased.bytes();
            let wants_more = leased.may_have_more()
                && options.max_messages > 0
                && bytes < TOP_UP_BELOW_BYTES.min(options.enough_bytes);
            answers.push(leased);
            if wants_more && let Some(until) = self.time_to_top_up(options, &mut deadline) {
                let request = self.handle().request(options, RequestWait::Until(until));
                // An error will still be there for the next call.
                next = request.await.ok().flatten();
            }
        }
        self.deliver(answers).collect()
    }

    /// The first messages' leases run while the rest are fetched, so that may take only a tenth of
    /// a lease. Returns the `deadline`, unless it has passed.
    fn time_to_top_up(&self, options: LeaseOptions, deadline: &mut Option<Time>) -> Option<Time> {
        let now = self.group.topic().broker().shared().now();
        let lease_ms = options.lease_ms.unwrap_or_else(|| self.group.lease_ms());
        Some(*deadline.get_or_insert(now.plus_ms(lease_ms.div_ceil(10)))).filter(|it| now < *it)
    }

    fn deliver<'a>(
        &self,
        answers: impl IntoIterator<Item = Leased<'a>>,
    ) -> impl Iterator<Item = Delivery> {
        answers.into_iter().flat_map(move |leased| {
            let are_settled = leased.are_settled();
            let offers = leased.take().into_iter();
            offers.map(move |offer| Delivery::new(self.handle().clone(), offer, are_settled))
        })
    }

    /// Whether `receipt` is one of this group's. A batch is checked this way before any of it is
    /// settled.
    pub(crate) fn check(&self, receipt: Receipt) -> Result<()> {
        if receipt.group == self.group.id() {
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
        sync: SyncTiming,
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
        let mut sent = Vec::new();
        for same_partition in receipts.chunk_by(|one, next| one.partition == next.partition) {
            let settlements = same_partition.iter().map(settlement);
            let entry = self
                .handle()
                .settle(same_partition[0].partition, settlements, sync)?;
            sent.push((entry, same_partition.len() as u32));
        }
        Ok(async move {
            let mut stale = Vec::new();
            let mut receipts_before = 0;
            for (BatchEntry { batch, place }, count) in sent {
                // The batch may have other callers' settlements too.
                let stale_in_batch = batch.outcome().await.as_ref().map_err(Clone::clone)?;
                let own = stale_in_batch
                    .iter()
                    .filter(|at| (place..place + count).contains(at));
                stale.extend(own.map(|at| receipts_before + at - place));
                receipts_before += count;
            }
            Ok(stale)
        })
    }

    /// The receipt of the latest lease of the same message, unless that lease never runs out.
    #[cfg(feature = "server")]
    pub(crate) async fn latest_receipt(&self, earlier: Receipt) -> Result<Option<Receipt>> {
        let find = crate::shard::operation::FindTimedLease {
            group: self.group.id(),
            offset: earlier.offset,
        };
        let token = self
            .group
            .topic()
            .handle(earlier.partition)?
            .call(find)
            .await?;
        Ok(token.map(|token| Receipt { token, ..earlier }))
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
        self.handle()
            .settle(
                partition,
                [Settlement {
                    offset,
                    token,
                    verdict,
                }],
                SyncTiming::AtOnce,
            )
            .map(Confirm::new)
    }
}
