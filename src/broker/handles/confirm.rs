//! The broker's confirmation that a publish or a settlement is as safe as its topic promises.

use std::sync::Arc;
use std::task::{Context, Poll};

use crate::handle_methods::confirm_methods;
use crate::model::error::{Error, Result};
use crate::model::outcome::Confirmed;
use crate::shard::{BatchEntry, Promise};

/// The pending result of an operation. Call [`wait`](Self::wait) or use `.await` to get the result.
/// Dropping a `Confirm` does not cancel the operation.
///
/// The result of a publish is [`Published`](crate::Published). The result of an ack, a nack, a
/// release or a lease extension is `()`, or the error
/// [`ErrorKind::Stale`](crate::ErrorKind::Stale).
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

    /// Returns the result if it has arrived.
    #[inline]
    pub fn try_wait(&self) -> Option<Result<T>> {
        self.batch.get().map(|outcome| self.read(outcome))
    }
}

// `wait`, `wait_timeout` and `.await`.
confirm_methods!();

impl<T: Confirmed> Clone for Confirm<T> {
    fn clone(&self) -> Self {
        Self {
            batch: self.batch.clone(),
            place: self.place,
        }
    }
}
