//! The server's confirmation that a publish or a settlement is as safe as its topic promises.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::link::Link;
use crate::blocking::{block_on, block_on_for, lock};
use crate::model::error::{Error, Result};
use crate::model::outcome::{Confirmed, no_confirm};

/// The answers to one frame. They may come in parts, as a full topic makes room.
pub struct Answers<Batch> {
    link: Weak<Link>,
    /// How many of the frame's places have an answer.
    answered: AtomicU32,
    parts: Mutex<Parts<Batch>>,
}

struct Parts<Batch> {
    /// Each with the place where it starts.
    outcomes: Vec<(u32, Result<Batch>)>,
    waiters: Vec<Waker>,
}

impl<Batch> Answers<Batch> {
    pub fn new(link: Weak<Link>) -> Arc<Self> {
        let parts = Mutex::new(Parts {
            outcomes: Vec::new(),
            waiters: Vec::new(),
        });
        Arc::new(Self {
            link,
            answered: AtomicU32::new(0),
            parts,
        })
    }

    pub fn answered(&self) -> u32 {
        self.answered.load(Ordering::Acquire)
    }

    /// Answers the next `count` places. Adds whoever waits to `to_wake`.
    pub fn add(&self, count: u32, outcome: Result<Batch>, to_wake: &mut Vec<Waker>) {
        let mut parts = lock(&self.parts);
        let start = self.answered();
        parts.outcomes.push((start, outcome));
        self.answered.store(start + count, Ordering::Release);
        to_wake.append(&mut parts.waiters);
    }
}

/// A result that is on its way. [`wait`](Self::wait) for it, `.await` it, or drop it: the operation
/// goes on regardless.
///
/// A publish confirms with [`Published`](crate::Published). An ack, nack, release or extension
/// confirms with `()`, or fails with [`ErrorKind::Stale`](crate::ErrorKind::Stale).
pub struct Confirm<T: Confirmed> {
    pub(super) answers: Arc<Answers<T::Batch>>,
    pub(super) place: u32,
}

impl<T: Confirmed> Confirm<T> {
    /// The result, if it has come.
    #[inline]
    pub fn try_wait(&self) -> Option<Result<T>> {
        (self.place < self.answers.answered()).then(|| {
            let outcomes = &lock(&self.answers.parts).outcomes;
            let (start, outcome) =
                &outcomes[outcomes.partition_point(|(start, _)| *start <= self.place) - 1];
            outcome
                .as_ref()
                .map_err(Error::clone)
                .and_then(|batch| T::at(batch, self.place - start))
        })
    }

    fn poll_outcome(&self, context: &Context<'_>) -> Poll<Result<T>> {
        if self.place >= self.answers.answered() {
            let waiters = &mut lock(&self.answers.parts).waiters;
            if !waiters
                .iter()
                .any(|waiter| waiter.will_wake(context.waker()))
            {
                waiters.push(context.waker().clone());
            }
        }
        self.try_wait().map(Poll::Ready).unwrap_or_else(|| {
            self.answers
                .link
                .upgrade()
                .inspect(|link| link.flush_unless_reply_expected());
            Poll::Pending
        })
    }

    /// Blocks until the result comes.
    pub fn wait(&self) -> Result<T> {
        block_on(poll_fn(|context| self.poll_outcome(context)))
    }

    /// Blocks for at most `timeout`. After a timeout, the result can be waited for again.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<T> {
        block_on_for(timeout, poll_fn(|context| self.poll_outcome(context)))
            .unwrap_or_else(|| Err(no_confirm(timeout)))
    }
}

impl<T: Confirmed> Future for Confirm<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        self.poll_outcome(context)
    }
}

impl<T: Confirmed> Clone for Confirm<T> {
    fn clone(&self) -> Self {
        Self {
            answers: self.answers.clone(),
            place: self.place,
        }
    }
}

impl<T: Confirmed> fmt::Debug for Confirm<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Confirm")
            .field("has_come", &self.try_wait().is_some())
            .finish()
    }
}
