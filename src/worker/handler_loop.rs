//! One handler's loop: ask the circuit breaker, lease, handle, settle.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{Either, select};

use super::breaker::{Breaker, BreakerPermit};
use super::renewer::{LeaseRenewer, MIN_LEASE, RenewedLease};
use super::source::JobSource;
use super::{Failure, Job, Worker};
use crate::blocking::{LockGuard, lock};
use crate::model::error::{ErrorKind, Result};
use crate::model::receipt::Verdict;

/// The most settlements that a loop may have unconfirmed when it takes its next message.
const MAX_UNCONFIRMED: usize = 64;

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
        let mut lease_time = None;
        let mut confirms = VecDeque::new();
        let mut outcome = Ok(());
        let mut is_fenced = false;
        while let Some(permit) = self.await_permit().await {
            match self
                .unless_interrupted(permit, self.lease(&mut lease_time))
                .await
            {
                Ok(Some((job, lease))) => {
                    is_fenced = false;
                    let handled = AssertUnwindSafe(async { handler(job).await })
                        .catch_unwind()
                        .await;
                    let failure = handled
                        .unwrap_or_else(|panic| Err(Failure::of_panic(panic)))
                        .err();
                    let verdict = failure.map_or(Verdict::Ack, |failure| failure.0);
                    self.record(permit, Some(&verdict));
                    confirms.extend(lease.map(|lease| lease.settle(verdict)));
                }
                Ok(None) => self.record(permit, None),
                Err(error) if matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::Full) => {
                    self.record(permit, None);
                    self.renewer.tick().await;
                }
                Err(error) if self.source.is_fence(&error) => {
                    if !std::mem::replace(&mut is_fenced, true) {
                        tracing::warn!(%error, "a worker waits until its messages can be read");
                    }
                    self.record(permit, None);
                    self.renewer.tick().await;
                }
                Err(error) => {
                    outcome = Err(error);
                    self.worker.stop();
                }
            }
            while let Some(confirmed) = confirms
                .front_mut()
                .and_then(|confirm| confirm.now_or_never())
            {
                confirms.pop_front();
                report(confirmed);
            }
            if confirms.len() >= MAX_UNCONFIRMED
                && let Some(oldest) = confirms.pop_front()
            {
                report(oldest.await);
            }
        }
        for confirm in confirms {
            report(confirm.await);
        }
        outcome
    }

    /// Waits until the breaker allows a message. `None` means that the worker has stopped.
    async fn await_permit(&self) -> Option<BreakerPermit> {
        while !self.worker.is_stopped() {
            if let Some(permit) = self.breaker().admit(Instant::now()) {
                return Some(permit);
            }
            self.renewer.tick().await;
        }
        None
    }

    async fn lease(
        &self,
        known_time: &mut Option<Duration>,
    ) -> Result<Option<(Job, Option<RenewedLease<'_>>)>> {
        let time = match *known_time {
            Some(time) => time,
            None => *known_time.insert(self.source.lease_time().await?.max(MIN_LEASE)),
        };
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
            tracing::info!("a message has succeeded; the pause is over");
        }
    }

    fn breaker(&self) -> LockGuard<'_, Breaker> {
        lock(&self.breaker)
    }
}

fn report(confirmed: Result<()>) {
    if let Err(error) = confirmed {
        tracing::warn!(%error, "a message's outcome was not recorded, so it may be handled again");
    }
}
