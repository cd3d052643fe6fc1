//! The broker's word that a publish or a settlement is as safe as its topic promises.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::blocking::{block_on, block_on_for};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::stored::Published;
use crate::partition::Appended;
use crate::shard::Promise;

/// A result that is on its way. [`wait`](Self::wait) for it, `.await` it, or drop it: the operation goes on regardless.
///
/// A publish confirms with [`Published`]. An ack, nack, release or extension confirms with `()`, or fails with
/// [`ErrorKind::Stale`].
pub struct Confirm<T: Confirmed> {
    batch: Arc<Promise<T::Batch>>,
    place: u32,
}

/// What can be read off the outcome of a batch. It cannot be named outside the crate, so it cannot be implemented.
pub trait Confirmed: Sized {
    type Batch: Send + Sync;

    fn at(batch: &Self::Batch, place: u32) -> Result<Self>;
}

impl Confirmed for Published {
    type Batch = Appended;

    #[inline]
    fn at(batch: &Appended, place: u32) -> Result<Self> {
        batch.published(place)
    }
}

impl Confirmed for () {
    /// The places of the stale settlements.
    type Batch = Vec<u32>;

    fn at(stale: &Vec<u32>, place: u32) -> Result<()> {
        if stale.binary_search(&place).is_err() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Stale, "the receipt is stale: its message has been leased again, or is gone"))
    }
}

impl<T: Confirmed> Confirm<T> {
    #[inline]
    pub(super) fn new((batch, place): (Arc<Promise<T::Batch>>, u32)) -> Self {
        Self { batch, place }
    }

    #[inline]
    fn read(&self, outcome: &Result<T::Batch>) -> Result<T> {
        outcome.as_ref().map_err(Error::clone).and_then(|batch| T::at(batch, self.place))
    }

    fn poll_outcome(&self, context: &Context<'_>) -> Poll<Result<T>> {
        self.batch.poll(context).map(|outcome| self.read(outcome))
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

    /// Blocks for at most `timeout`. After [`ErrorKind::Timeout`], the result can be waited for again.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<T> {
        block_on_for(timeout, poll_fn(|context| self.poll_outcome(context))).unwrap_or_else(|| {
            Err(Error::new(
                ErrorKind::Timeout,
                format!("no confirm came in {timeout:?}; the operation may still take effect"),
            ))
        })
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
        Self { batch: self.batch.clone(), place: self.place }
    }
}

impl<T: Confirmed> fmt::Debug for Confirm<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Confirm").field("has_come", &self.batch.get().is_some()).finish()
    }
}
