//! How the tasks of one executor wake each other.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::{Poll, Waker};

/// A raise is remembered until it is awaited. Only one task may wait.
#[derive(Default)]
pub struct Signal {
    is_raised: Cell<bool>,
    waiter: Cell<Option<Waker>>,
}

impl Signal {
    pub fn raise(&self) {
        self.is_raised.set(true);
        if let Some(waiter) = self.waiter.take() {
            waiter.wake();
        }
    }

    pub fn raised(&self) -> impl Future<Output = ()> + Unpin {
        poll_fn(|context| {
            if self.is_raised.take() {
                return Poll::Ready(());
            }
            self.waiter.set(Some(context.waker().clone()));
            Poll::Pending
        })
    }
}
