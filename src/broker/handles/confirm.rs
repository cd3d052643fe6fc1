//! The broker's word that a publish or a settlement is as safe as its topic promises.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::blocking::{block_on, block_on_for};
use crate::model::error::{Error, Result};
use crate::model::outcome::{Confirmed, no_confirm};
use crate::shard::{BatchEntry, Promise};

/// A result that is on its way. [`wait`](Self::wait) for it, `.await` it, or drop it: the operation
/// goes on regardless.
///
/// A publish confirms with [`Published`](crate::Published). An ack, nack, release or extension
/// confirms with `()`, or fails with [`ErrorKind::Stale`](crate::ErrorKind::Stale).
pub struct Confirm<T: Confirmed> {
    batch: Arc<Promise<T::Batch>>,
    place: u32,
}

impl<T: Confirmed> Confirm<T> {
    #[inline]
    pub(in crate::broker) fn new(BatchEntry { batch, place }: BatchEntry<T::Batch>) -> Self {
        Self { batch, place }
    }

    #[inline]
    fn read(&self, outcome: &Result<T::Batch>) -> Result<T> {
        outcome
            .as_ref()
            .map_err(Error::clone)
            .and_then(|batch| T::at(batch, self.place))
    }

    fn poll_outcome(&self, context: &Context<'_>) -> Poll<Result<T>> {
        self.batch.poll(context).map(|outcome| self.read(outcome))
    }

    /// The outcome of the whole batch that this is part of.
    #[cfg(feature = "server")]
    pub(crate) async fn whole_batch(&self) -> Result<&T::Batch> {
        self.batch.outcome().await.as_ref().map_err(Error::clone)
    }

    #[cfg(feature = "server")]
    pub(crate) fn shares_batch_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.batch, &other.batch)
    }

    /// The result, if it has come.
    #[inline]
    pub fn try_wait(&self) -> Option<Result<T>> {
        self.batch.get().map(|outcome| self.read(outcome))
    }

    /// Blocks until the result comes.
    pub fn wait(&self) -> Result<T> {
        block_on(poll_fn(|context| self.poll_outcome(context)))
    }

    /// Blocks for at most `timeout`. After [`ErrorKind::Timeout`](crate::ErrorKind::Timeout), the
    /// result can be waited for again.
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
            batch: self.batch.clone(),
            place: self.place,
        }
    }
}

impl<T: Confirmed> fmt::Debug for Confirm<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Confirm")
            .field("has_come", &self.batch.get().is_some())
            .finish()
    }
}
