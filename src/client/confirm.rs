//! The server's confirmation that a publish or a settlement is as safe as its topic promises.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Waker};

use super::link::Link;
use crate::blocking::lock;
use crate::handle_methods::confirm_methods;
use crate::model::error::{Error, Result};
use crate::model::outcome::Confirmed;

/// The results of the messages or settlements in one frame. They may arrive in parts, as a full
/// topic makes room.
pub struct FrameResults<Batch> {
    link: Weak<Link>,
    /// How many of the frame's entries have a result.
    answered: AtomicU32,
    parts: Mutex<Parts<Batch>>,
}

struct Parts<Batch> {
    /// Each part, with the index of its first entry.
    outcomes: Vec<(u32, Result<Batch>)>,
    waiters: Vec<Waker>,
}

impl<Batch> FrameResults<Batch> {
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

    pub fn is_awaited(&self) -> bool {
        !lock(&self.parts).waiters.is_empty()
    }

    pub fn answered(&self) -> u32 {
        self.answered.load(Ordering::Acquire)
    }

    /// Sets the result of the next `count` entries, and moves the waiters to `to_wake`.
    pub fn add(&self, count: u32, outcome: Result<Batch>, to_wake: &mut Vec<Waker>) {
        let mut parts = lock(&self.parts);
        let start = self.answered();
        parts.outcomes.push((start, outcome));
        self.answered.store(start + count, Ordering::Release);
        to_wake.append(&mut parts.waiters);
    }
}

/// The pending result of an operation. Call [`wait`](Self::wait) or use `.await` to get the result.
/// Dropping a `Confirm` does not cancel the operation.
///
/// The result of a publish is [`Published`](crate::Published). The result of an ack, a nack, a
/// release or a lease extension is `()`, or the error
/// [`ErrorKind::Stale`](crate::ErrorKind::Stale).
pub struct Confirm<T: Confirmed> {
    pub(super) answers: Arc<FrameResults<T::Batch>>,
    pub(super) place: u32,
}

impl<T: Confirmed> Confirm<T> {
    /// Returns the result if it has arrived.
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
}

// `wait`, `wait_timeout` and `.await`.
confirm_methods!();

impl<T: Confirmed> Clone for Confirm<T> {
    fn clone(&self) -> Self {
        Self {
            answers: self.answers.clone(),
            place: self.place,
        }
    }
}
