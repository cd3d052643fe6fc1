//! How long the task that is running has held its core.
//!
//! Nothing preempts a task, so one with much to do asks this now and then, and yields.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// A yield costs about 5 µs, and each step of another client's request waits for one slice.
const TIME_SLICE: Duration = Duration::from_micros(200);

thread_local! {
    static POLL_STARTED: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Runs one poll of a task. Returns its result, and how long it took.
pub(super) fn timed<T>(poll: impl FnOnce() -> T) -> (T, Duration) {
    let started = Instant::now();
    POLL_STARTED.set(Some(started));
    let outcome = poll();
    POLL_STARTED.set(None);
    (outcome, started.elapsed())
}

/// Always false on a library thread, and in the simulator.
#[inline]
pub fn has_used_time_slice() -> bool {
    (POLL_STARTED.get()).is_some_and(|started| started.elapsed() >= TIME_SLICE)
}

/// Runs `work` as if the task's time slice had no end.
pub fn without_time_slice<T>(work: impl FnOnce() -> T) -> T {
    let started = POLL_STARTED.take();
    let outcome = work();
    POLL_STARTED.set(started);
    outcome
}
