//! The consumers' side of a delivery queue.

use std::sync::Arc;
use std::task::{Context, Poll};

use super::{DeliveryQueue, Request, State, Wakes};
use crate::model::error::{Error, Result};
use crate::model::receipt::{LeaseOptions, Verdict};
use crate::partition::{Offer, Settlement};
use crate::shard::promise::{Promise, Resolver};

/// Whether a request waits for a message to turn up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    None,
    /// It does not wait, and its caller is likely to be back, so it is worth making offers ahead.
    Polling,
    Unlimited,
}

pub enum Claim {
    Offer(Offer),
    /// The group makes no offers, so the receiver must leave a request.
    AskInstead,
}

/// One wait for an offer. Dropping it loses nothing.
pub struct Receiver<'a> {
    queue: &'a DeliveryQueue,
    /// Its number among the sleepers, once it has been one.
    id: Option<u64>,
}

/// The answer to a request. If it is dropped before it is taken, its messages go back.
pub struct Leased {
    pub(super) queue: Arc<DeliveryQueue>,
    pub(super) offers: Vec<Offer>,
    pub(super) are_settled: bool,
}

impl State {
    #[inline]
    fn claim(&mut self, wakes: &mut Wakes) -> Option<Offer> {
        if self.offers == 0 || self.is_closed {
            return None;
        }
        self.offers -= 1;
        if let Some(orphan) = self.orphans.pop_front() {
            return Some(orphan);
        }
        let index = self.stocked.pop_front()?;
        let source = &mut self.sources[index as usize];
        let offer = source.offers.pop_front()?;
        source.offer_bytes -= offer.message.bytes.len();
        source.claimed += 1;
        if !source.offers.is_empty() {
            self.stocked.push_back(index);
        }
        self.notify(index, wakes);
        Some(offer)
    }

    fn stop_sleeping(&mut self, id: u64) {
        match self.sleepers.binary_search_by_key(&id, |(id, _)| *id) {
            Ok(at) => drop(self.sleepers.remove(at)),
            Err(_) => self.woken = self.woken.saturating_sub(1),
        }
    }
}

impl DeliveryQueue {
    pub fn receiver(&self) -> Receiver<'_> {
        Receiver {
            queue: self,
            id: None,
        }
    }

    /// Claims an offer if one is here.
    pub fn try_claim(&self) -> Option<Offer> {
        let (mut state, mut wakes) = (self.state.lock(), Wakes::default());
        let offer = state.claim(&mut wakes);
        wakes.fire(state);
        offer
    }

    fn check_serving(&self, state: &State) -> Result<()> {
        if state.is_closed {
            Err(self.end_reason())
        } else {
            state.fault.clone().map_or(Ok(()), Err)
        }
    }

    /// Has one partition lease messages. `None` means that there are none for now.
    pub async fn request(
        self: &Arc<Self>,
        options: LeaseOptions,
        patience: Patience,
    ) -> Result<Option<Leased>> {
        let (reply, answer) = flume::bounded(1);
        let _withdrawal = {
            let mut state = self.state.lock();
            if state.is_closed {
                return Err(self.end_reason());
            }
            if !state.orphans.is_empty() {
                let count = options.max_messages.min(state.orphans.len());
                state.offers -= count;
                return Ok(Some(Leased {
                    queue: self.clone(),
                    offers: state.orphans.drain(..count).collect(),
                    are_settled: true,
                }));
            }
            state.clock += 1;
            let id = state.clock;
            state.requests.push_back(Request {
                id,
                options,
                patience,
                reply,
            });
            state.dispatch().fire(state);
            Withdrawal { queue: self, id }
        };
        match answer.recv_async().await {
            Ok(leased) => Ok(Some(leased)),
            Err(_) => self.check_serving(&self.state.lock()).map(|()| None),
        }
    }

    /// Passes verdicts on to their partition. Returns the promise of their batch, and the first
    /// one's place in it.
    #[inline]
    pub fn settle(
        &self,
        partition: u32,
        settlements: impl IntoIterator<Item = Settlement>,
    ) -> Result<(Arc<Promise<Vec<u32>>>, u32)> {
        let (mut state, mut wakes) = (self.state.lock(), Wakes::default());
        if state.is_closed {
            return Err(self.end_reason());
        }
        let source = state.sources.get_mut(partition as usize);
        let source = source
            .ok_or_else(|| Error::invalid("the receipt names a partition that does not exist"))?;
        let promise = source
            .resolver
            .get_or_insert_with(|| Resolver::new(self.admission.clone()))
            .promise();
        let place = source.settlements.len() as u32;
        source.settlements.extend(settlements);
        state.notify(partition, &mut wakes);
        wakes.fire(state);
        Ok((promise, place))
    }
}

/// Takes a request out of the queue when its caller leaves.
struct Withdrawal<'a> {
    queue: &'a DeliveryQueue,
    id: u64,
}

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        let mut state = self.queue.state.lock();
        if let Ok(at) = state
            .requests
            .binary_search_by_key(&self.id, |request| request.id)
        {
            state.requests.remove(at);
        }
    }
}

impl Receiver<'_> {
    #[inline]
    pub fn poll(&mut self, context: &Context<'_>) -> Poll<Result<Claim>> {
        let (mut state, mut wakes) = (self.queue.state.lock(), Wakes::default());
        if let Some(id) = self.id.take() {
            state.stop_sleeping(id);
        }
        if state.is_at_most_once {
            return Poll::Ready(Ok(Claim::AskInstead));
        }
        if let Some(offer) = state.claim(&mut wakes) {
            wakes.fire(state);
            return Poll::Ready(Ok(Claim::Offer(offer)));
        }
        if state.is_closed || state.in_line.is_empty() {
            self.queue.check_serving(&state)?;
        }
        state.clock += 1;
        let id = *self.id.insert(state.clock);
        state.sleepers.push_back((id, context.waker().clone()));
        state.dispatch().fire(state);
        Poll::Pending
    }
}

impl Drop for Receiver<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(id) = self.id {
            let mut state = self.queue.state.lock();
            state.stop_sleeping(id);
            // If it had been woken, another must take its place.
            state.dispatch().fire(state);
        }
    }
}

impl Leased {
    pub fn len(&self) -> usize {
        self.offers.len()
    }

    pub fn bytes(&self) -> usize {
        self.offers
            .iter()
            .map(|offer| offer.message.bytes.len())
            .sum()
    }

    /// The messages, and whether they are already settled because the group delivers at most once.
    pub fn take(mut self) -> (Vec<Offer>, bool) {
        (std::mem::take(&mut self.offers), self.are_settled)
    }

    /// Keeps at-most-once messages for the next receiver.
    fn orphan(&mut self) {
        let mut state = self.queue.state.lock();
        state.offers += self.offers.len();
        state.orphans.extend(self.offers.drain(..));
        // Turned away, they ask again and find the orphans.
        let requests = std::mem::take(&mut state.requests);
        state.dispatch().fire(state);
        drop(requests);
    }
}

impl Drop for Leased {
    fn drop(&mut self) {
        if self.are_settled && !self.offers.is_empty() {
            self.orphan();
        }
        for Offer { message, token, .. } in self.offers.drain(..) {
            let release = Settlement {
                offset: message.offset,
                token,
                verdict: Verdict::Release,
            };
            self.queue.settle(message.partition.index, [release]).ok();
        }
    }
}
