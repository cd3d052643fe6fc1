//! How the tasks of one executor wake each other, and yield.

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

/// Lets the tasks that are ready run, with no pass of the reactor.
pub async fn yield_to_ready_tasks() {
    let mut has_gone = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_gone, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
