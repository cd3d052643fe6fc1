//! One result that any number of threads can wait for. A whole batch shares one, so a confirm
//! allocates nothing.

use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};

use smallvec::SmallVec;

use super::ingress::admission::TopicAdmission;
use crate::blocking::lock;
use crate::model::error::Result;

pub struct Promise<T> {
    outcome: OnceLock<Result<T>>,
    waiters: Mutex<SmallVec<[Waker; 2]>>,
}

/// The duty to keep a promise. Dropping it gives the reason that the topic has gone, so no waiter
/// hangs.
pub struct Resolver<T> {
    promise: Arc<Promise<T>>,
    admission: Arc<TopicAdmission>,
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
}

impl<T> Resolver<T> {
    pub fn new(admission: Arc<TopicAdmission>) -> Self {
        Self {
            promise: Arc::new(Promise {
                outcome: OnceLock::new(),
                waiters: Mutex::default(),
            }),
            admission,
        }
    }

    pub fn promise(&self) -> Arc<Promise<T>> {
        self.promise.clone()
    }

    pub fn resolve(self, outcome: Result<T>) {
        self.promise.outcome.get_or_init(|| outcome);
    }
}

impl<T> Drop for Resolver<T> {
    fn drop(&mut self) {
        self.promise
            .outcome
            .get_or_init(|| Err(self.admission.end_reason()));
        let waiters = std::mem::take(&mut *lock(&self.promise.waiters));
        waiters.into_iter().for_each(Waker::wake);
    }
}
