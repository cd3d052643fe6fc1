//! One handler's loop: ask the circuit breaker, lease, handle, settle.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{Either, select};

use super::breaker::{Breaker, BreakerPermit};
use super::pace::HandlerTimeAverage;
use super::renewer::{LeaseRenewer, MIN_LEASE, RenewedLease};
use super::source::{JobSource, LeaseRules, Settlement};
use super::{Failure, Job, Worker};
use crate::blocking::{LockGuard, lock, yield_to_ready_tasks};
use crate::model::error::{ErrorKind, Result};
use crate::model::receipt::Verdict;

/// The most settlements that a loop may have unconfirmed when it takes its next message. A quick
/// handler finishes about this many during a sync.
const MAX_UNCONFIRMED: usize = 2048;
/// A loop that finds its messages fetched ahead lets other tasks run after this many.
const MESSAGES_PER_YIELD: u32 = 64;
/// A message may wait for half a second after it is fetched, so this leaves time to renew it.
const MIN_LEASE_TO_FETCH_AHEAD: Duration = Duration::from_secs(2);

type Taken<'a> = (Job, Option<RenewedLease<'a>>);

/// What one handler loop keeps from message to message.
#[derive(Default)]
struct LoopState {
    /// The group's, once they are known.
    rules: Option<LeaseRules>,
    /// Whether the last message had been delivered before, and so may have had no attempt left.
    was_retry: bool,
    pace: HandlerTimeAverage,
    /// Whether messages that it has fetched ahead may be waiting.
    has_fetched: bool,
    taken_since_yield: u32,
    confirms: VecDeque<Settlement>,
    is_fenced: bool,
}

/// What the handler loops of one run share.
pub struct WorkerContext<'a> {
    worker: &'a Worker,
    source: Arc<dyn JobSource>,
    renewer: LeaseRenewer,
    breaker: Mutex<Breaker>,
}

impl<'a> WorkerContext<'a> {
    pub fn start(worker: &'a Worker, source: Arc<dyn JobSource>) -> Result<Self> {
        Ok(Self {
            worker,
            renewer: LeaseRenewer::start(source.clone())?,
            source,
            breaker: worker.breaker.clone().into(),
        })
    }

    pub async fn run_loop<F: Future<Output = Result<(), Failure>>>(
        &self,
        handler: &impl Fn(Job) -> F,
    ) -> Result<()> {
        let mut state = LoopState::default();
        let mut outcome = Ok(());
        while let Some(permit) = self.await_permit(&mut state).await {
            match self.take(permit, &mut state).await {
                Ok(Some((job, lease))) => {
                    state.is_fenced = false;
                    state.was_retry = job.attempt > 1;
                    let started = Instant::now();
                    let handled = AssertUnwindSafe(async { handler(job).await })
                        .catch_unwind()
                        .await;
                    state.pace.record(started.elapsed());
                    let failure = handled
                        .unwrap_or_else(|panic| Err(Failure::of_panic(panic)))
                        .err();
                    let verdict = failure.map_or(Verdict::Ack, |failure| failure.0);
                    self.record(permit, Some(&verdict));
                    let confirm = lease.map(|lease| lease.settle(verdict));
                    state.confirms.extend(confirm);
                }
                Ok(None) => self.record(permit, None),
                Err(error) if matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::Full) => {
                    self.record(permit, None);
                    self.renewer.tick().await;
                }
                Err(error) if self.source.is_fence(&error) => {
                    if !std::mem::replace(&mut state.is_fenced, true) {
                        tracing::warn!(
                            %error,
                            "a worker is waiting until its messages can be read again"
                        );
                    }
                    self.record(permit, None);
                    self.renewer.tick().await;
                }
                Err(error) => {
                    outcome = Err(error);
                    self.worker.stop();
                }
            }
            if state.confirms.len() >= MAX_UNCONFIRMED
                && let Some(oldest) = state.confirms.pop_front()
            {
                report(oldest.confirmed().await);
            }
        }
        self.return_fetched(&mut state).await;
        for confirm in state.confirms {
            report(confirm.confirmed().await);
        }
        outcome
    }

    /// Waits until the breaker allows a message. `None` means that the worker has stopped.
    async fn await_permit(&self, state: &mut LoopState) -> Option<BreakerPermit> {
        while !self.worker.is_stopped() {
            if let Some(permit) = self.breaker().admit(Instant::now()) {
                return Some(permit);
            }
            self.return_fetched(state).await;
            self.renewer.tick().await;
        }
        None
    }

    async fn return_fetched(&self, state: &mut LoopState) {
        if std::mem::take(&mut state.has_fetched) {
            self.source.return_fetched().await;
        }
    }

    /// The next message. `None` if the wait for it was interrupted.
    async fn take(
        &self,
        permit: BreakerPermit,
        state: &mut LoopState,
    ) -> Result<Option<Taken<'_>>> {
        let fetched_lease_time = state.fetched_lease_time();
        let Some(time) = fetched_lease_time.filter(|_| permit == BreakerPermit::Ordinary) else {
            state.collect_confirms();
            let lease = self.lease(&mut state.rules);
            return self.unless_interrupted(permit, lease).await;
        };
        state.has_fetched = true;
        state.taken_since_yield += 1;
        if state.taken_since_yield == MESSAGES_PER_YIELD {
            state.taken_since_yield = 0;
            state.collect_confirms();
            yield_to_ready_tasks().await;
            // Another loop may have stopped the worker or opened the breaker meanwhile.
            return Ok(None);
        }
        let fetched = match self.source.take_fetched() {
            Some(fetched) => Some(fetched),
            None => {
                state.collect_confirms();
                self.unless_interrupted(permit, self.source.fetch()).await?
            }
        };
        let track = |receipt| self.renewer.track_fetched(receipt, time);
        Ok(fetched.map(|(job, receipt)| (job, receipt.map(track))))
    }

    async fn lease(&self, known_rules: &mut Option<LeaseRules>) -> Result<Option<Taken<'_>>> {
        let rules = match *known_rules {
            Some(rules) => rules,
            None => *known_rules.insert(self.source.lease_rules().await?),
        };
        let time = rules.time.max(MIN_LEASE);
        Ok(self
            .source
            .lease(time)
            .await?
            .map(|(job, receipt)| (job, receipt.map(|it| self.renewer.track(it, time)))))
    }

    /// Gives up waiting for a message when the worker stops or the breaker opens.
    async fn unless_interrupted<T>(
        &self,
        permit: BreakerPermit,
        lease: impl Future<Output = Result<Option<T>>>,
    ) -> Result<Option<T>> {
        let interrupted = async {
            loop {
                let changed = self.worker.control.changed.listen();
                if self.worker.is_stopped()
                    || (permit == BreakerPermit::Ordinary && self.breaker().is_open())
                {
                    return;
                }
                changed.await;
            }
        };
        match select(pin!(interrupted), pin!(lease)).await {
            Either::Left(_) => Ok(None),
            Either::Right((leased, _)) => leased,
        }
    }

    fn record(&self, permit: BreakerPermit, verdict: Option<&Verdict>) {
        let mut breaker = self.breaker();
        let was_open = breaker.is_open();
        breaker.record(permit, verdict, Instant::now());
        let is_open = breaker.is_open();
        drop(breaker);
        if is_open && !was_open {
            tracing::warn!(
                "too many failures in a row; pausing, and then trying one message at a time"
            );
            self.worker.control.changed.notify(usize::MAX);
        } else if was_open && !is_open {
            tracing::info!("a message was handled successfully; resuming normal processing");
        }
    }

    fn breaker(&self) -> LockGuard<'_, Breaker> {
        lock(&self.breaker)
    }
}

impl LoopState {
    /// How long a message that is fetched ahead is leased for. `None` if the next must not be.
    ///
    /// While it fetches ahead, acks go out in batches. If the process crashes, the oldest message
    /// whose ack was not sent uses an attempt, so that must never be its last one. A lease of one
    /// message sends the acks first.
    fn fetched_lease_time(&self) -> Option<Duration> {
        let rules = self.rules?;
        let may_fetch = self.pace.is_quick()
            && rules.time >= MIN_LEASE_TO_FETCH_AHEAD
            && rules.max_attempts != Some(1)
            && !self.was_retry;
        may_fetch.then_some(rules.time)
    }

    fn collect_confirms(&mut self) {
        while let Some(confirmed) = self.confirms.front().and_then(Settlement::try_wait) {
            self.confirms.pop_front();
            report(confirmed);
        }
    }
}

fn report(confirmed: Result<()>) {
    if let Err(error) = confirmed {
        tracing::warn!(%error, "a message's outcome was not recorded, so it may be handled again");
    }
}
