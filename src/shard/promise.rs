//! The one-shot channels that replies come back on.
//!
//! A [`Promise`] has any number of readers. A whole batch shares one, so a confirm allocates
//! nothing. A [`CancelSafe`] has one reader, and carries something that must not be lost.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_channel::oneshot;
use futures_util::FutureExt;
use smallvec::SmallVec;

use super::sync::{Mutex, OnceLock, lock};
use crate::model::error::{Error, ErrorKind, Result};

pub struct Promise<T> {
    outcome: OnceLock<Result<T>>,
    waiters: Mutex<SmallVec<[Waker; 2]>>,
}

/// The sending side of a promise. Only a panic drops it unresolved, and its waiters then get an
/// error.
pub struct Resolver<T>(Arc<Promise<T>>);

/// One publish or settlement in a batch.
pub struct BatchEntry<T> {
    pub batch: Arc<Promise<T>>,
    pub place: u32,
}

impl<T> Promise<T> {
    pub fn ready(outcome: T) -> Arc<Self> {
        Arc::new(Self {
            outcome: OnceLock::from(Ok(outcome)),
            waiters: Mutex::default(),
        })
    }

    #[inline]
    pub fn get(&self) -> Option<&Result<T>> {
        self.outcome.get()
    }

    pub fn poll(&self, context: &Context<'_>) -> Poll<&Result<T>> {
        if self.get().is_none() {
            let mut waiters = lock(&self.waiters);
            if !waiters
                .iter()
                .any(|waiter| waiter.will_wake(context.waker()))
            {
                waiters.push(context.waker().clone());
            }
        }
        self.get().map_or(Poll::Pending, Poll::Ready)
    }

    pub async fn outcome(&self) -> &Result<T> {
        poll_fn(|context| self.poll(context)).await
    }
}

impl<T> fmt::Debug for Promise<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Promise")
            .field("is_resolved", &self.get().is_some())
            .finish()
    }
}

impl<T> Default for Resolver<T> {
    fn default() -> Self {
        Self(Arc::new(Promise {
            outcome: OnceLock::new(),
            waiters: Mutex::default(),
        }))
    }
}

impl<T> Resolver<T> {
    #[inline]
    pub fn promise(&self) -> Arc<Promise<T>> {
        self.0.clone()
    }

    /// Dropping `self` then wakes the waiters, each on its own thread or shard.
    pub fn resolve(self, outcome: Result<T>) {
        self.0.outcome.get_or_init(|| outcome);
    }
}

impl<T> Drop for Resolver<T> {
    fn drop(&mut self) {
        self.0.outcome.get_or_init(|| Err(unanswered()));
        let waiters = std::mem::take(&mut *lock(&self.0.waiters));
        waiters.into_iter().for_each(Waker::wake);
    }
}

/// For a reply whose sender was dropped.
pub fn unanswered() -> Error {
    Error::new(
        ErrorKind::Failed,
        "the broker has stopped: a shard exited before it replied",
    )
}

/// Waits for a reply, or for `None` if its sender is dropped.
///
/// If the wait is cancelled, exactly one side keeps the reply: either the send fails, or the reply
/// is passed to `give_back`.
pub struct CancelSafe<T, F: FnMut(T)> {
    pub reply: oneshot::Receiver<T>,
    pub give_back: F,
}

impl<T, F: FnMut(T) + Unpin> Future for CancelSafe<T, F> {
    type Output = Option<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        self.reply.poll_unpin(context).map(|reply| reply.ok())
    }
}

impl<T, F: FnMut(T)> Drop for CancelSafe<T, F> {
    fn drop(&mut self) {
        self.reply.close();
        if let Ok(Some(reply)) = self.reply.try_recv() {
            (self.give_back)(reply);
        }
    }
}
