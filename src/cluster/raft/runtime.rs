//! openraft's tasks, timers and randomness, on the executor of whichever shard is running.
//!
//! That is what lets the simulator run the real openraft. A destructor may run when no shard does.
//! It then sees the time stand still, and what it spawns is dropped.

use std::cell::{Cell, RefCell};
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::FutureExt;
use openraft::{AsyncRuntime, Instant};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::channels::{Channels, Mutex};
use crate::runtime::Task;
use crate::shard::{current_host, current_uptime};

/// openraft subtracts from the present, so that must not be near zero.
const FIRST_INSTANT: Duration = Duration::from_secs(86_400);

thread_local! {
    static RNG: RefCell<SmallRng> = RefCell::new(SmallRng::seed_from_u64(0));
    static LAST_UPTIME: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// Every shard must call it, or all nodes would campaign at the same moments.
pub fn seed_elections(seed: u64) {
    RNG.set(SmallRng::seed_from_u64(seed));
}

#[derive(Debug)]
pub struct ShardRuntime;

/// A moment on the machine's steady clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SteadyInstant(Duration);

pub struct Timeout<F> {
    future: Pin<Box<F>>,
    timer: Task,
}

#[derive(Debug, thiserror::Error)]
#[error("the operation timed out")]
pub struct Elapsed;

impl AsyncRuntime for ShardRuntime {
    type JoinError = oneshot::Canceled;
    type JoinHandle<T: 'static> = oneshot::Receiver<T>;
    type Sleep = Task;
    type Instant = SteadyInstant;
    type TimeoutError = Elapsed;
    type Timeout<R, T: Future<Output = R>> = Timeout<T>;
    type ThreadLocalRng = SmallRng;
    type Mpsc = Channels;
    type Watch = Channels;
    type Oneshot = Channels;
    type Mutex<T: 'static> = Mutex<T>;

    fn spawn<T: Future<Output: 'static> + 'static>(future: T) -> Self::JoinHandle<T::Output> {
        let (reply, output) = oneshot::channel();
        if let Some(host) = current_host() {
            host.spawn(Box::pin(future.map(|it| drop(reply.send(it)))));
        }
        output
    }

    fn sleep(span: Duration) -> Task {
        match current_host() {
            Some(host) => host.sleep(span),
            None => Box::pin(std::future::pending()),
        }
    }

    fn sleep_until(deadline: SteadyInstant) -> Task {
        Self::sleep(deadline - SteadyInstant::now())
    }

    fn timeout<R, F: Future<Output = R>>(span: Duration, future: F) -> Timeout<F> {
        Timeout {
            future: Box::pin(future),
            timer: Self::sleep(span),
        }
    }

    fn timeout_at<R, F: Future<Output = R>>(deadline: SteadyInstant, future: F) -> Timeout<F> {
        Self::timeout(deadline - SteadyInstant::now(), future)
    }

    /// A task ends early only when its shard stops, and a panic in any task stops the shard.
    fn is_panic(_: &oneshot::Canceled) -> bool {
        false
    }

    fn thread_rng() -> SmallRng {
        RNG.with_borrow_mut(SmallRng::from_rng)
    }

    fn new(_threads: usize) -> Self {
        Self
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, future: F) -> T {
        crate::blocking::block_on(future)
    }
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, Elapsed>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let Poll::Ready(output) = self.future.poll_unpin(context) {
            return Poll::Ready(Ok(output));
        }
        self.timer.poll_unpin(context).map(|()| Err(Elapsed))
    }
}

impl Instant for SteadyInstant {
    fn now() -> Self {
        current_uptime().inspect(|uptime| LAST_UPTIME.set(*uptime));
        Self(FIRST_INSTANT + LAST_UPTIME.get())
    }

    fn checked_add(&self, span: Duration) -> Option<Self> {
        self.0.checked_add(span).map(Self)
    }

    fn checked_sub(&self, span: Duration) -> Option<Self> {
        self.0.checked_sub(span).map(Self)
    }
}

impl Add<Duration> for SteadyInstant {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0 + span)
    }
}

impl AddAssign<Duration> for SteadyInstant {
    fn add_assign(&mut self, span: Duration) {
        self.0 += span;
    }
}

impl Sub<Duration> for SteadyInstant {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0 - span)
    }
}

impl SubAssign<Duration> for SteadyInstant {
    fn sub_assign(&mut self, span: Duration) {
        self.0 -= span;
    }
}

impl Sub for SteadyInstant {
    type Output = Duration;

    /// Zero when `earlier` is in fact later.
    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}
