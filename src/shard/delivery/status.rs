//! The shards' side of a delivery queue. A poll starts with `collect` and ends with `report`.

use std::sync::Arc;

use super::{DeliveryQueue, Leased, NEVER, Request, State, wake_everyone};
use crate::model::error::Error;
use crate::model::time::Time;
use crate::partition::{Offer, Settlement};
use crate::shard::promise::Resolver;

/// What consumers have done since the last poll, and what they want.
pub struct Collected {
    pub claimed: usize,
    pub resolver: Option<Resolver<Vec<u32>>>,
    /// This source's offers that are still here.
    pub offers: usize,
    pub offer_bytes: usize,
    /// How many receivers wait.
    pub waiting: usize,
    /// How many of them no other source's offers would serve.
    pub unserved: usize,
    pub has_requests: bool,
    pub is_limited: bool,
}

#[derive(Clone, Debug)]
pub enum SourceStatus {
    /// Nothing can go out until something changes.
    Empty,
    /// There may be more to give.
    Ready,
    /// The partition is reading or indexing, and will report again.
    Working,
    Failed(Error),
}

pub struct Report {
    pub status: SourceStatus,
    /// The partition's messages that are leased or on offer.
    pub held: usize,
    /// Credit that was taken and not used, or was used on offers since recalled.
    pub unspent: usize,
    /// Whether the partition gave something, and so goes to the back of the line.
    pub gave: bool,
}

impl State {
    /// Gives `source` credit for up to `wanted` messages, if it is that source's turn.
    fn grant(&mut self, source: u32, wanted: usize, now: Time) -> usize {
        if self.in_line.front().is_some_and(|first| *first != source) {
            return 0;
        }
        let Some(limits) = &mut self.limits else {
            return wanted;
        };
        let mut granted = wanted.min(
            limits
                .max_in_flight
                .map_or(usize::MAX, |most| most.saturating_sub(self.held)),
        );
        if let Some(rate) = limits.rate.as_mut().filter(|_| granted > 0) {
            granted = rate
                .take(granted, now)
                .inspect_err(|until| limits.throttled_until = Some(*until))
                .unwrap_or(0);
        }
        self.held += granted;
        self.sources[source as usize].held += granted;
        granted
    }
}

impl DeliveryQueue {
    /// Swaps the settlements that have gathered into `settlements`, which must be empty.
    pub fn collect(&self, source: u32, settlements: &mut Vec<Settlement>, now: Time) -> Collected {
        let mut state = self.state.lock();
        if let Some(limits) = &mut state.limits {
            limits.throttled_until.take_if(|until| *until <= now);
        }
        let (waiting, all_offers) = (state.waiting(), state.offers);
        let (has_requests, is_limited) = (!state.requests.is_empty(), state.limits.is_some());
        let own = &mut state.sources[source as usize];
        own.working_since = own
            .working_since
            .min(std::mem::replace(&mut own.rung_at, NEVER));
        if !own.settlements.is_empty() {
            std::mem::swap(&mut own.settlements, settlements);
        }
        Collected {
            claimed: std::mem::take(&mut own.claimed),
            resolver: own.resolver.take(),
            offers: own.offers.len(),
            offer_bytes: own.offer_bytes,
            waiting,
            unserved: waiting.saturating_sub(all_offers - own.offers.len()),
            has_requests,
            is_limited,
        }
    }

    /// Withdraws a source's offers. Returns how many were claimed first, and how many were
    /// withdrawn.
    pub fn recall(&self, source: u32) -> (usize, usize) {
        let mut state = self.state.lock();
        let own = &mut state.sources[source as usize];
        let (claimed, offers) = (
            std::mem::take(&mut own.claimed),
            std::mem::take(&mut own.offers),
        );
        own.offer_bytes = 0;
        own.held = own.held.saturating_sub(offers.len());
        // Until it reports again, its messages are in no one's sight.
        own.working_since = 0;
        state.held = state.held.saturating_sub(offers.len());
        state.offers -= offers.len();
        state.stocked.retain(|stocked| *stocked != source);
        // A receiver that was woken and never came must not keep the others asleep.
        state.woken = 0;
        drop(state);
        (claimed, offers.len())
    }

    /// Credit for up to `wanted` offers under the group's limits.
    pub fn take_credit(&self, source: u32, wanted: usize, now: Time) -> usize {
        self.state.lock().grant(source, wanted, now)
    }

    /// The oldest request, with the credit that it may use, if it is this source's turn.
    pub fn take_request(&self, source: u32, now: Time) -> Option<(Request, usize)> {
        let mut state = self.state.lock();
        let wanted = state.requests.front()?.options.max_messages;
        let credit = Some(state.grant(source, wanted, now)).filter(|credit| *credit > 0)?;
        Some((state.requests.pop_front()?, credit))
    }

    /// Returns a request that the source had nothing for.
    pub fn put_back(&self, request: Request) {
        let mut state = self.state.lock();
        if !state.is_closed && !request.reply.is_disconnected() {
            let at = state
                .requests
                .partition_point(|earlier| earlier.id < request.id);
            state.requests.insert(at, request);
        }
    }

    /// Wraps up an answer, for the shard to send when it is due.
    pub fn answer(
        self: &Arc<Self>,
        request: Request,
        offers: Vec<Offer>,
        are_settled: bool,
    ) -> impl FnOnce() + Send + use<> {
        let queue = self.clone();
        move || {
            drop(request.reply.send(Leased {
                queue,
                offers,
                are_settled,
            }))
        }
    }

    /// Adds `offers` and says where the source stands. Returns when the rate limit next lets a
    /// message through, if a receiver is waiting for that.
    pub fn report(&self, source: u32, offers: &mut Vec<Offer>, report: Report) -> Option<Time> {
        let mut state = self.state.lock();
        let State {
            sources,
            stocked,
            in_line,
            ..
        } = &mut *state;
        let own = &mut sources[source as usize];
        let (added, was_held) = (offers.len(), std::mem::replace(&mut own.held, report.held));
        if added > 0 && own.offers.is_empty() {
            stocked.push_back(source);
        }
        own.offer_bytes += offers
            .iter()
            .map(|offer| offer.message.bytes.len())
            .sum::<usize>();
        own.offers.extend(offers.drain(..));
        own.working_since = if matches!(report.status, SourceStatus::Working) {
            0
        } else {
            NEVER
        };
        let is_ready = matches!(report.status, SourceStatus::Ready);
        if own.is_in_line && (report.gave || !is_ready) {
            in_line.retain(|waiting| *waiting != source);
            own.is_in_line = false;
        }
        if is_ready && !std::mem::replace(&mut own.is_in_line, true) {
            in_line.push_back(source);
        }
        state.offers += added;
        state.held = (state.held + report.held).saturating_sub(was_held);
        let throttled_until = state.limits.as_mut().and_then(|limits| {
            if let Some(rate) = limits.rate.as_mut().filter(|_| report.unspent > 0) {
                rate.refund(report.unspent);
                limits.throttled_until = None;
            }
            limits.throttled_until
        });
        if let SourceStatus::Failed(fault) = report.status {
            state.fault = Some(fault);
            wake_everyone(state);
            state = self.state.lock();
        }
        state.dispatch().fire(state);
        throttled_until
    }

    /// Lets receivers try again after a purge, seek or change that may have got past a fault.
    pub fn clear_fault(&self) {
        self.state.lock().fault = None;
    }

    pub fn shrink(&self, source: u32) {
        let mut state = self.state.lock();
        state.sleepers.shrink_to_fit();
        state.requests.shrink_to_fit();
        let own = &mut state.sources[source as usize];
        own.offers.shrink_to_fit();
        own.settlements.shrink_to_fit();
        state.release_if_idle();
    }

    /// Fails the settlements that a source will never apply.
    pub fn abandon(&self, source: u32) {
        let resolver = self.state.lock().sources[source as usize].resolver.take();
        if let Some(resolver) = resolver {
            resolver.resolve(Err(self.end_reason()));
        }
    }
}
