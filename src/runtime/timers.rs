//! Sleeping and yielding, for any number of tasks on one of the back end's timers.
//!
//! glommio registers a timer anew each time it is polled and looks at all of them on each pass of
//! its reactor, so thousands of long polls on its own timers would slow every turn.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures_util::future::select;

use super::Signal;

/// Longer sleeps are taken in several parts, which keeps an `Instant` from overflowing.
const LONGEST_SLEEP: Duration = Duration::from_secs(365 * 86_400);

#[derive(Default)]
pub struct Timers {
    sleepers: RefCell<BTreeMap<(Instant, u64), Waker>>,
    next_id: Cell<u64>,
    /// When the driver will next look, if it has set its timer.
    armed_for: Cell<Option<Instant>>,
    rearm: Signal,
    yielders: RefCell<Vec<Waker>>,
    /// Counts the reactor passes made for yielders.
    passes: Cell<u64>,
    pass_wanted: Signal,
}

impl Timers {
    pub fn sleep(self: &Rc<Self>, span: Duration) -> Sleep {
        let id = self.next_id.replace(self.next_id.get() + 1);
        Sleep {
            timers: self.clone(),
            key: (Instant::now() + span.min(LONGEST_SLEEP), id),
        }
    }

    pub async fn yield_now(self: Rc<Self>) {
        let pass = self.passes.get();
        self.pass_wanted.raise();
        poll_fn(|context| {
            if self.passes.get() > pass {
                return Poll::Ready(());
            }
            self.yielders.borrow_mut().push(context.waker().clone());
            Poll::Pending
        })
        .await;
    }

    pub async fn drive_sleepers(self: Rc<Self>, alarm: impl AsyncFn(Duration)) {
        loop {
            let now = Instant::now();
            while let Some(waker) = self.pop_due(now) {
                waker.wake();
            }
            let next = self
                .sleepers
                .borrow()
                .first_key_value()
                .map(|((at, _), _)| *at);
            self.armed_for.set(next);
            match next {
                // The signal is polled first, so a timer that is about to be dropped is not
                // registered again.
                Some(at) => drop(select(self.rearm.raised(), pin!(alarm(at - now))).await),
                None => self.rearm.raised().await,
            }
        }
    }

    fn pop_due(&self, now: Instant) -> Option<Waker> {
        self.sleepers
            .borrow_mut()
            .first_entry()
            .filter(|first| first.key().0 <= now)
            .map(|first| first.remove())
    }

    /// `pass` runs the reactor once.
    pub async fn drive_yielders(self: Rc<Self>, pass: impl AsyncFn()) {
        loop {
            self.pass_wanted.raised().await;
            pass().await;
            self.passes.set(self.passes.get() + 1);
            self.yielders.borrow_mut().drain(..).for_each(Waker::wake);
        }
    }
}

pub struct Sleep {
    timers: Rc<Timers>,
    key: (Instant, u64),
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let timers = &self.timers;
        let at = self.key.0;
        if Instant::now() >= at {
            return Poll::Ready(());
        }
        timers
            .sleepers
            .borrow_mut()
            .insert(self.key, context.waker().clone());
        if timers.armed_for.get().is_none_or(|armed| at < armed) {
            timers.armed_for.set(Some(at));
            timers.rearm.raise();
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.timers.sleepers.borrow_mut().remove(&self.key);
    }
}
