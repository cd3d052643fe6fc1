//! Waiting that needs no particular executor: for an async call, for other tasks, or for a lock.

use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::critical::CriticalSection;

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn with_waker<T>(mut run: impl FnMut(&Waker) -> T) -> T {
    fn new_waker() -> Waker {
        Arc::new(Unpark(thread::current())).into()
    }
    thread_local!(static WAKER: Waker = new_waker());
    // A handle may be used while the thread's locals are being destroyed.
    WAKER
        .try_with(&mut run)
        .unwrap_or_else(|_| run(&new_waker()))
}

#[inline]
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    with_waker(|waker| {
        loop {
            match future.as_mut().poll(&mut Context::from_waker(waker)) {
                Poll::Ready(output) => return output,
                Poll::Pending => thread::park(),
            }
        }
    })
}

/// `None` if the time runs out, in which case the future is dropped.
#[inline]
pub fn block_on_for<T>(timeout: Duration, future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    let mut started = None;
    with_waker(|waker| {
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(waker)) {
                return Some(output);
            }
            // The clock is read only once there is something to wait for.
            let waited = started.get_or_insert_with(Instant::now).elapsed();
            thread::park_timeout(timeout.checked_sub(waited).filter(|left| !left.is_zero())?);
        }
    })
}

/// Lets the tasks that are ready run. On a shard, that takes no pass of the reactor.
pub async fn yield_to_ready_tasks() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Defines the blocking form of each async method.
macro_rules! blocking_forms {
    ($handle:ty { $($name:ident = $async_name:ident($($argument:ident: $type:ty),*) -> $output:ty;)+ }) => {
        impl $handle {$(
            #[doc = concat!("The blocking form of [`", stringify!($async_name), "`](Self::", stringify!($async_name), ").")]
            pub fn $name(&self, $($argument: $type),*) -> $output {
                $crate::blocking::block_on(self.$async_name($($argument),*))
            }
        )+}
    };
}

pub(crate) use blocking_forms;

/// Locks in spite of a panic elsewhere, since those who wait must still be told what became of
/// their calls.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> LockGuard<'_, T> {
    LockGuard {
        guard: mutex.lock().unwrap_or_else(PoisonError::into_inner),
        _section: CriticalSection::enter(),
    }
}

/// A held lock, which is a [`CriticalSection`] too.
pub struct LockGuard<'a, T> {
    guard: MutexGuard<'a, T>,
    _section: CriticalSection,
}

impl<T> Deref for LockGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for LockGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}
