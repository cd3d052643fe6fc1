//! A group's delivery queue: where its partitions and its consumers meet.
//!
//! Partitions stock it with offers, and a consumer claims one with no word to the shard beyond a
//! count. An offer is not a lease: its partition can take it back at any time before it is claimed.
//! A consumer that wants more than the next offer (a batch, a run, a sure "nothing") leaves a
//! request for a partition to answer.
//!
//! The queue also owns the limits that span partitions, and hands them out as credit to one
//! partition after another.
//!
//! This file has the state and the one rule for whom to wake. `receive` is the consumers' side,
//! `status` the shards'.

pub(super) mod dispatcher;
mod lazy_state;
mod receive;
mod status;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

pub use receive::{Claim, Leased, Patience};
use smallvec::SmallVec;
pub use status::{Collected, Report, SourceStatus};

use self::lazy_state::{LazyQueueState, Locked};
use super::ingress::admission::TopicAdmission;
use super::ingress::handle::PartitionHandle;
use super::ingress::rate::Bucket;
use super::promise::Resolver;
use crate::model::config::{DeliveryMode, GroupConfig};
use crate::model::error::{Error, ErrorKind};
use crate::model::ids::GroupId;
use crate::model::receipt::LeaseOptions;
use crate::model::time::Time;
use crate::partition::{Offer, Settlement};

/// Stands for "not at all" among the ticks of [`State::clock`].
const NEVER: u64 = u64::MAX;

pub struct DeliveryQueue {
    pub group: GroupId,
    pub name: Arc<str>,
    admission: Arc<TopicAdmission>,
    state: LazyQueueState,
}

#[derive(Default)]
struct State {
    /// By partition index.
    sources: Vec<PartitionSource>,
    /// The sources that have offers here, claimed from in turn.
    stocked: VecDeque<u32>,
    /// The sources that have more to give. Only the first may answer a request or take credit.
    in_line: VecDeque<u32>,
    /// Messages settled for an at-most-once request whose caller had left. They cannot go back, so
    /// they wait here.
    orphans: VecDeque<Offer>,
    offers: usize,

    /// Receivers that wait for an offer and have not been woken.
    sleepers: VecDeque<(u64, Waker)>,
    /// Receivers that have been woken and have not come back yet.
    woken: usize,
    requests: VecDeque<Request>,
    /// Numbers sleepers and requests in the order that they came.
    clock: u64,

    limits: Option<Box<Limits>>,
    /// The messages leased or on offer, over all sources.
    held: usize,
    is_at_most_once: bool,
    /// Why a partition cannot read its next message.
    fault: Option<Error>,
    is_closed: bool,
}

/// One partition's side of the queue.
struct PartitionSource {
    handle: Arc<PartitionHandle>,
    offers: VecDeque<Offer>,
    offer_bytes: usize,
    /// How many offers were claimed since the last poll.
    claimed: usize,
    settlements: Vec<Settlement>,
    resolver: Option<Resolver<Vec<u32>>>,
    held: usize,
    is_in_line: bool,
    /// The tick at which a poll was asked for that has not begun.
    rung_at: u64,
    /// The tick since which the partition has had work under way that could free a message.
    working_since: u64,
}

struct Limits {
    max_in_flight: Option<usize>,
    rate: Option<Bucket>,
    /// The rate is used up until this time, for which the source that found it so has set a timer.
    throttled_until: Option<Time>,
}

pub struct Request {
    id: u64,
    pub options: LeaseOptions,
    pub patience: Patience,
    reply: flume::Sender<Leased>,
}

/// What must happen after a change, once the lock is released.
#[derive(Default)]
#[must_use]
struct Wakes {
    sleeper: Option<Waker>,
    handles: SmallVec<[Arc<PartitionHandle>; 1]>,
    /// Requests that are over with nothing. Dropping one tells its caller.
    turned_away: Vec<Request>,
}

impl Wakes {
    #[inline]
    fn fire(self, state: Locked<'_>) {
        drop(state);
        self.handles.iter().for_each(|handle| handle.notify());
        self.sleeper.into_iter().for_each(Waker::wake);
    }
}

impl DeliveryQueue {
    pub fn new(group: GroupId, name: Arc<str>, admission: Arc<TopicAdmission>) -> Arc<Self> {
        Arc::new(Self {
            group,
            name,
            admission,
            state: LazyQueueState::new(),
        })
    }

    /// Takes on the group's settings, and any partitions that are new.
    pub fn configure(&self, config: &GroupConfig, handles: &Arc<[Arc<PartitionHandle>]>) {
        self.state.set_handles(handles);
        let is_plain = config.max_in_flight.is_none()
            && config.rate_per_sec.is_none()
            && config.delivery == DeliveryMode::AtLeastOnce;
        let Some(mut state) = (if is_plain {
            self.state.lock_if_in_use()
        } else {
            Some(self.state.lock())
        }) else {
            return;
        };
        let rate = Bucket::reconfigured(
            state.limits.as_ref().and_then(|limits| limits.rate),
            config.rate_per_sec,
        );
        let max_in_flight = config.max_in_flight.map(|most| most as usize);
        let limits = Limits {
            max_in_flight,
            rate,
            throttled_until: None,
        };
        state.limits = (max_in_flight.is_some() || rate.is_some()).then(|| Box::new(limits));
        state.is_at_most_once = config.delivery == DeliveryMode::AtMostOnce;
        wake_everyone(state);
    }

    /// Turns every receiver away. Settlements that are already here stay for their partitions.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        let requests = std::mem::take(&mut state.requests);
        wake_everyone(state);
        drop(requests);
    }

    /// Fails once the group is deleted or the broker has stopped.
    pub fn check_exists(&self) -> Result<(), Error> {
        if self
            .state
            .lock_if_in_use()
            .is_some_and(|state| state.is_closed)
        {
            Err(self.end_reason())
        } else {
            Ok(())
        }
    }

    /// Why the queue is closed.
    fn end_reason(&self) -> Error {
        match self.admission.end_reason() {
            reason
                if reason.kind() != ErrorKind::NotFound
                    || *self.name == *crate::model::config::DEFAULT_GROUP =>
            {
                reason
            }
            _ => Error::new(
                ErrorKind::NotFound,
                format!(
                    "group {:?} of {:?} has been deleted",
                    self.name, self.admission.name
                ),
            ),
        }
    }
}

fn wake_everyone(mut state: Locked<'_>) {
    let sleepers = std::mem::take(&mut state.sleepers);
    state.woken += sleepers.len();
    drop(state);
    sleepers.into_iter().for_each(|(_, sleeper)| sleeper.wake());
}

impl PartitionSource {
    fn new(handle: Arc<PartitionHandle>, working_since: u64) -> Self {
        let (offers, settlements, resolver) = Default::default();
        let (offer_bytes, claimed, held, is_in_line) = Default::default();
        Self {
            handle,
            offers,
            offer_bytes,
            claimed,
            settlements,
            resolver,
            held,
            is_in_line,
            rung_at: NEVER,
            working_since,
        }
    }
}

impl State {
    /// Asks for a poll of a source, unless one is already on its way.
    #[inline]
    fn notify(&mut self, source: u32, wakes: &mut Wakes) {
        let source = &mut self.sources[source as usize];
        if source.rung_at == NEVER {
            source.rung_at = self.clock;
            wakes.handles.push(source.handle.clone());
        }
    }

    fn waiting(&self) -> usize {
        self.sleepers.len() + self.woken
    }

    fn has_credit(&self) -> bool {
        self.limits.as_ref().is_none_or(|it| {
            it.throttled_until.is_none() && it.max_in_flight.is_none_or(|most| self.held < most)
        })
    }

    /// Matches supply with demand.
    ///
    /// It wakes one receiver, and no more until that one has come back: its claim brings another
    /// poll, which wakes the next. So a burst for quick consumers costs one wake, and slow
    /// consumers still all get work.
    fn dispatch(&mut self) -> Wakes {
        let mut wakes = Wakes::default();
        if self.offers > 0 && self.woken == 0 {
            wakes.sleeper = self.sleepers.pop_front().map(|(_, sleeper)| sleeper);
            self.woken += usize::from(wakes.sleeper.is_some());
        }
        let next_in_line = self.in_line.front().filter(|_| self.has_credit()).copied();
        if self.requests.is_empty() {
            if let Some(source) = next_in_line.filter(|_| self.waiting() > self.offers) {
                self.notify(source, &mut wakes);
            }
        } else if let Some(source) = next_in_line.or(self.stocked.front().copied()) {
            self.notify(source, &mut wakes);
        } else if self
            .requests
            .iter()
            .any(|request| request.patience != Patience::Unlimited)
            || self.fault.is_some()
        {
            // A request that will not wait still waits for whatever was set in motion before it
            // came.
            let settled_until = self
                .sources
                .iter()
                .map(|it| it.rung_at.min(it.working_since))
                .min()
                .unwrap_or(NEVER);
            let is_over = |it: &Request| {
                it.id <= settled_until
                    && (it.patience != Patience::Unlimited || self.fault.is_some())
            };
            let (over, rest): (Vec<_>, Vec<_>) = self.requests.drain(..).partition(is_over);
            (wakes.turned_away, self.requests) = (over, rest.into());
        }
        wakes
    }
}
