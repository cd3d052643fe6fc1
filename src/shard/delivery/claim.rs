//! How a library thread gets one message without a round trip to a shard: it claims an offer.
//!
//! A thread that finds none sleeps at the delivery queue of every partition, so that no lock spans
//! partitions.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::Poll;

use super::group::{GroupHandle, OfferLayout};
use super::queue::{DeliveryQueue, NoOffer};
use crate::model::error::Result;
use crate::partition::Offer;
use crate::shard::local;

pub enum Claim {
    Offer(Offer),
    /// The caller must send a request instead.
    Unavailable,
}

impl GroupHandle {
    /// Claims an offer if there is one. `next_partition` is the caller's round-robin counter.
    #[inline]
    pub fn try_claim(&self, next_partition: &AtomicU32) -> Option<Offer> {
        let layout = self.layout();
        if !may_claim(layout) {
            return None;
        }
        if layout.partitions == 1 {
            return self.first.try_claim();
        }
        let all = self.all.load();
        let queues = all.as_ref()?;
        let next = || &queues[next_partition.fetch_add(1, Relaxed) as usize % queues.len()];
        (0..queues.len()).find_map(|_| next().try_claim())
    }

    /// Waits for an offer. Cancelling it loses nothing.
    #[inline]
    pub async fn claim(&self, next_partition: &AtomicU32) -> Result<Claim> {
        loop {
            let layout = self.layout();
            let outcome = if !may_claim(layout) {
                return Ok(Claim::Unavailable);
            } else if layout.partitions == 1 {
                let mut sleeper = self.first.sleeper();
                poll_fn(|context| self.unless_changed(layout, sleeper.poll(context.waker()))).await
            } else if let Some(offer) = self.try_claim(next_partition) {
                Some(Ok(offer))
            } else {
                Box::pin(self.sleep_at_every_partition(layout)).await
            };
            match outcome {
                None => {}
                Some(Ok(offer)) => return Ok(Claim::Offer(offer)),
                Some(Err(NoOffer::Closed)) => return Err(self.end_reason()),
                Some(Err(NoOffer::Failed(fault))) if layout.partitions == 1 => return Err(fault),
                // The scheduler knows whether another partition can still serve.
                Some(Err(NoOffer::Failed(_) | NoOffer::HasUnclaimedSettled)) => {
                    return Ok(Claim::Unavailable);
                }
            }
        }
    }

    async fn sleep_at_every_partition(
        &self,
        layout: OfferLayout,
    ) -> Option<Result<Offer, NoOffer>> {
        let queues: Arc<Vec<Arc<DeliveryQueue>>> = self.all.load_full()?;
        let mut sleepers = Vec::from_iter(queues.iter().map(|queue| queue.sleeper()));
        poll_fn(|context| {
            let mut polls = sleepers.iter_mut().map(|it| it.poll(context.waker()));
            self.unless_changed(layout, polls.find(Poll::is_ready).unwrap_or(Poll::Pending))
        })
        .await
    }

    /// Ends a wait with `None` if the settings have changed. A change wakes the sleepers only once,
    /// so this looks after the thread has become one.
    #[inline]
    fn unless_changed<T>(&self, layout: OfferLayout, poll: Poll<T>) -> Poll<Option<T>> {
        match poll {
            Poll::Pending if self.layout() != layout => Poll::Ready(None),
            poll => poll.map(Some),
        }
    }
}

#[inline]
fn may_claim(layout: OfferLayout) -> bool {
    layout.makes_offers && local::current_index().is_none()
}
