//! Where one partition and the consumers of one group meet.
//!
//! The partition's own shard and library threads lock it. Other shards send commands instead.
//! Consumers leave requests and settlements here and claim offers, and the first of them since the
//! last poll asks for another. A poll starts with `collect` and ends with `report`.
//!
//! Invariant: the offers here are the newest of those that the partition has made, in order. So a
//! count is all that it needs to learn which were claimed.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use super::requests::{Answer, Request};
use super::{Availability, GroupCommand, SettlementBatch, Stale, SyncTiming};
use crate::blocking::{LockGuard, lock};
use crate::model::error::Error;
use crate::model::ids::GroupId;
use crate::model::receipt::Verdict;
use crate::partition::{Offer, Settlement};
use crate::shard::command::PartitionCommand;
use crate::shard::ingress::handle::PartitionHandle;
use crate::shard::local;
use crate::shard::promise::BatchEntry;

pub struct DeliveryQueue {
    partition: Arc<PartitionHandle>,
    group: GroupId,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    /// Only while something is in it, so that an idle group stays small.
    state: Option<Box<State>>,
    /// It outlives the state, so that no id is given out twice.
    last_sleeper: u64,
}

#[derive(Default)]
struct State {
    offers: VecDeque<Offer>,
    offer_bytes: usize,
    /// How many offers were claimed since the last poll.
    claimed: usize,
    requests: Vec<Request>,
    settlements: Option<SettlementBatch>,
    /// An emptied buffer for the next settlements.
    spare: Vec<Settlement>,
    /// Messages settled for an at-most-once request whose caller had left. They cannot go back to
    /// the partition, so they wait here.
    unclaimed_settled: VecDeque<Offer>,

    /// Threads that wait for an offer and have not been woken, by id.
    sleepers: VecDeque<(u64, Waker)>,
    /// How many have been woken and have not come back yet.
    woken: usize,
    /// A thread found no offer here, and went on to another partition.
    was_passed_over: bool,

    /// What the last poll reported. It is unknown during a poll.
    availability: Option<Availability>,
    is_poll_due: bool,
    is_closed: bool,
}

/// The state under its lock. Wakes that it calls for happen after the lock is released.
struct Locked<'a> {
    contents: LockGuard<'a, Contents>,
    wakes: Wakes<'a>,
}

struct Wakes<'a> {
    queue: &'a DeliveryQueue,
    needs_poll: bool,
    sleeper: Option<Waker>,
}

/// The group has been deleted, or the broker has stopped.
pub struct Closed;

/// What consumers have done since the last poll.
#[derive(Default)]
pub struct Collected {
    pub claimed: usize,
    pub requests: Vec<Request>,
    pub settlements: Option<SettlementBatch>,
    pub demand: Demand,
}

#[derive(Clone, Copy, Default)]
pub struct Demand {
    /// The offers that are still here.
    pub offers: usize,
    pub offer_bytes: usize,
    /// How many threads wait for one.
    pub waiting: usize,
    pub was_passed_over: bool,
    pub has_unclaimed_settled: bool,
}

/// Why a thread must send a request, and cannot wait for an offer.
pub enum NoOffer {
    Closed,
    Failed(Error),
    HasUnclaimedSettled,
}

/// One thread's wait for an offer. Dropping it loses nothing.
pub struct Sleeper<'a> {
    queue: &'a DeliveryQueue,
    id: Option<u64>,
}

impl DeliveryQueue {
    pub fn new(partition: Arc<PartitionHandle>, group: GroupId) -> Arc<Self> {
        Arc::new(Self {
            partition,
            group,
            contents: Mutex::default(),
        })
    }

    pub fn partition(&self) -> &PartitionHandle {
        &self.partition
    }

    /// Asks the shard to poll the partition, with this group awake.
    pub(super) fn notify(&self) {
        let command = PartitionCommand::Group(self.group, GroupCommand::Poll);
        let shared = &self.partition.admission().shared;
        shared.send_to(self.partition.id(), command);
    }

    #[inline(always)]
    fn lock(&self) -> Locked<'_> {
        local::assert_access(self.partition.shard());
        let mut contents = lock(&self.contents);
        contents.state.get_or_insert_with(State::boxed);
        Locked {
            contents,
            wakes: Wakes {
                queue: self,
                needs_poll: false,
                sleeper: None,
            },
        }
    }
}

/// The consumers' side.
impl DeliveryQueue {
    pub fn sleeper(&self) -> Sleeper<'_> {
        Sleeper {
            queue: self,
            id: None,
        }
    }

    /// Claims an offer if one is here. If not, the partition will make some if it can.
    #[inline]
    pub fn try_claim(&self) -> Option<Offer> {
        let mut state = self.lock();
        let offer = state.claim();
        if offer.is_none() && state.availability == Some(Availability::Ready) {
            state.was_passed_over = true;
            state.ask_for_poll();
        }
        offer
    }

    /// A request that does not wait is dropped at once if the partition is known to have nothing.
    pub fn add_request(&self, request: Request) {
        let needs_poll = request.waits() || self.partition.has_unserved_confirms();
        let mut state = self.lock();
        let has_nothing = state.availability == Some(Availability::Empty)
            && !state.is_poll_due
            && state.offers.is_empty()
            && state.unclaimed_settled.is_empty();
        if !state.is_closed && (needs_poll || !has_nothing) {
            state.requests.push(request);
            state.ask_for_poll();
        }
    }

    #[inline]
    pub fn settle(
        &self,
        settlements: impl IntoIterator<Item = Settlement>,
        sync: SyncTiming,
    ) -> Result<BatchEntry<Stale>, Closed> {
        let mut locked = self.lock();
        if locked.is_closed {
            return Err(Closed);
        }
        locked.ask_for_poll();
        let state = &mut *locked;
        let batch = state.settlements.get_or_insert_with(|| SettlementBatch {
            settlements: std::mem::take(&mut state.spare),
            ..SettlementBatch::default()
        });
        Ok(batch.add(settlements, sync))
    }

    /// Takes back an answer that no consumer has seen.
    pub fn give_back(&self, answer: Answer) {
        if answer.are_settled {
            let mut state = self.lock();
            state.unclaimed_settled.extend(answer.offers);
            state.ask_for_poll();
            return state.wake_all();
        }
        let release = |offer: Offer| Settlement {
            offset: offer.message.offset,
            token: offer.token,
            verdict: Verdict::GiveBack,
        };
        // If it is closed, the leases have gone or will run out.
        self.settle(answer.offers.into_iter().map(release), SyncTiming::AtOnce)
            .ok();
    }
}

impl Sleeper<'_> {
    #[inline]
    pub fn poll(&mut self, waker: &Waker) -> Poll<Result<Offer, NoOffer>> {
        let mut state = self.queue.lock();
        if let Some(id) = self.id.take() {
            state.stop_sleeping(id);
        }
        if let Some(offer) = state.claim() {
            return Poll::Ready(Ok(offer));
        }
        if let Some(why) = state.why_no_offer() {
            return Poll::Ready(Err(why));
        }
        state.contents.last_sleeper += 1;
        let id = *self.id.insert(state.contents.last_sleeper);
        state.sleepers.push_back((id, waker.clone()));
        state.match_offers_with_sleepers();
        Poll::Pending
    }
}

impl Drop for Sleeper<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(id) = self.id {
            let mut state = self.queue.lock();
            state.stop_sleeping(id);
            // If it had been woken, another must take its place.
            state.match_offers_with_sleepers();
        }
    }
}

/// The shard's side.
impl DeliveryQueue {
    /// `spare` is an empty buffer, which the queue keeps if it is the larger.
    pub(super) fn collect(&self, spare: &mut Vec<Settlement>) -> Collected {
        let mut state = self.lock();
        state.is_poll_due = false;
        state.availability = None;
        if state.settlements.is_some() && state.spare.capacity() < spare.capacity() {
            std::mem::swap(&mut state.spare, spare);
        }
        Collected {
            claimed: std::mem::take(&mut state.claimed),
            requests: std::mem::take(&mut state.requests),
            settlements: state.settlements.take(),
            demand: Demand {
                offers: state.offers.len(),
                offer_bytes: state.offer_bytes,
                waiting: state.waiting(),
                was_passed_over: std::mem::take(&mut state.was_passed_over),
                has_unclaimed_settled: !state.unclaimed_settled.is_empty(),
            },
        }
    }

    /// Withdraws the offers. Returns how many were claimed first.
    pub(super) fn recall(&self) -> usize {
        let mut state = self.lock();
        let offers = std::mem::take(&mut state.offers);
        state.offer_bytes = 0;
        state.availability = None;
        // A thread that was woken and never came must not keep the others asleep.
        state.woken = 0;
        let claimed = std::mem::take(&mut state.claimed);
        drop(state);
        drop(offers);
        claimed
    }

    /// Returns up to `most`, and whether more are left.
    pub(super) fn take_unclaimed_settled(&self, most: usize) -> (Vec<Offer>, bool) {
        let unclaimed_settled = &mut self.lock().unclaimed_settled;
        let taken = unclaimed_settled
            .drain(..most.min(unclaimed_settled.len()))
            .collect();
        (taken, !unclaimed_settled.is_empty())
    }

    /// Adds `offers`, and says whether the partition has more.
    pub(super) fn report(&self, offers: &mut Vec<Offer>, availability: Availability) {
        let mut state = self.lock();
        state.offer_bytes += offers.iter().map(Offer::size).sum::<usize>();
        state.offers.extend(offers.drain(..));
        match state.availability.insert(availability) {
            Availability::Failed(_) => state.wake_all(),
            _ => state.match_offers_with_sleepers(),
        }
    }

    /// Returns whether nothing and no one is here. If so, whoever comes next asks for a poll.
    pub(super) fn try_sleep(&self) -> bool {
        let mut state = self.lock();
        let is_unused = state.is_unused() && !state.was_passed_over;
        if is_unused {
            *state = State {
                availability: Some(Availability::Ready),
                ..State::default()
            };
        }
        is_unused
    }

    /// Has every thread that waits here look at the group's settings again.
    pub(super) fn wake_all(&self) {
        if lock(&self.contents).state.is_some() {
            self.lock().wake_all();
        }
    }

    /// Refuses requests and settlements from now on. Those that are here stay for a last poll.
    pub(super) fn close(&self) {
        let mut state = self.lock();
        state.is_closed = true;
        state.wake_all();
    }

    pub(super) fn shrink(&self) {
        let mut state = self.lock();
        state.sleepers.shrink_to_fit();
        state.offers.shrink_to_fit();
        state.spare = Vec::new();
        state.contents.state.take_if(|state| state.is_idle());
    }
}

impl State {
    #[cold]
    fn boxed() -> Box<Self> {
        Box::default()
    }

    fn waiting(&self) -> usize {
        self.sleepers.len() + self.woken
    }

    fn stop_sleeping(&mut self, id: u64) {
        match self.sleepers.binary_search_by_key(&id, |(id, _)| *id) {
            Ok(at) => drop(self.sleepers.remove(at)),
            // A recall may have forgotten that it was woken.
            Err(_) => self.woken = self.woken.saturating_sub(1),
        }
    }

    fn why_no_offer(&self) -> Option<NoOffer> {
        if self.is_closed {
            return Some(NoOffer::Closed);
        }
        if !self.unclaimed_settled.is_empty() {
            return Some(NoOffer::HasUnclaimedSettled);
        }
        match &self.availability {
            Some(Availability::Failed(fault)) => Some(NoOffer::Failed(fault.clone())),
            _ => None,
        }
    }

    fn is_idle(&self) -> bool {
        self.availability == Some(Availability::Empty) && self.is_unused()
    }

    /// A claim, a request or a settlement makes a poll due.
    fn is_unused(&self) -> bool {
        self.offers.len() + self.unclaimed_settled.len() + self.waiting() == 0
            && !self.is_poll_due
            && !self.is_closed
    }
}

impl Locked<'_> {
    #[inline]
    fn ask_for_poll(&mut self) {
        self.wakes.needs_poll |= !std::mem::replace(&mut self.is_poll_due, true);
    }

    #[inline(always)]
    fn claim(&mut self) -> Option<Offer> {
        if self.is_closed {
            return None;
        }
        let offer = self.offers.pop_front()?;
        self.offer_bytes -= offer.size();
        self.claimed += 1;
        self.ask_for_poll();
        Some(offer)
    }

    /// Wakes one thread, and no more until that one has come back: its claim brings another poll,
    /// which wakes the next. So a burst for quick consumers costs one wake, and slow consumers
    /// still all get work.
    fn match_offers_with_sleepers(&mut self) {
        if !self.offers.is_empty() && self.woken == 0 {
            self.wakes.sleeper = self.sleepers.pop_front().map(|(_, sleeper)| sleeper);
            self.woken += usize::from(self.wakes.sleeper.is_some());
        }
        if self.availability == Some(Availability::Ready) && self.waiting() > self.offers.len() {
            self.ask_for_poll();
        }
    }

    fn wake_all(mut self) {
        let sleepers = std::mem::take(&mut self.sleepers);
        self.woken += sleepers.len();
        drop(self);
        sleepers.into_iter().for_each(|(_, sleeper)| sleeper.wake());
    }
}

impl Drop for Wakes<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.needs_poll {
            self.queue.notify();
        }
        if let Some(sleeper) = self.sleeper.take() {
            sleeper.wake();
        }
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        self.contents.state.as_deref().expect("the lock made it")
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        self.contents
            .state
            .as_deref_mut()
            .expect("the lock made it")
    }
}
