//! Runs a long computation that cannot yield, such as a library's parser, on a helper thread.
//!
//! Each shard starts its own helper at first use, and it ends with the shard. It does one job at a
//! time, so only other large requests of that shard wait for it.
//!
//! Invariants: a job only computes, and touches nothing that belongs to a shard. Its caller keeps
//! its memory charged.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use bytes::Bytes;
use futures_channel::oneshot;
use rustix::process::getpid;
use rustix::thread::{sched_getaffinity, sched_setaffinity};

/// The slowest of these computations takes a few milliseconds for this much.
const MIN_BYTES: usize = 256 << 10;

type Job = Box<dyn FnOnce() + Send>;

thread_local!(static HELPER: RefCell<Option<flume::Sender<Job>>> = const { RefCell::new(None) });

/// Whether work on this many bytes is for the helper.
#[inline]
pub fn is_large(bytes: usize) -> bool {
    bytes >= MIN_BYTES
}

/// A panic in `work` becomes the caller's. If this is cancelled, work that has not begun is
/// skipped.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (reply, outcome) = oneshot::channel();
    submit(Box::new(move || {
        if !reply.is_canceled() {
            reply.send(catch_unwind(AssertUnwindSafe(work))).ok();
        }
    }));
    let outcome = outcome.await.expect("every job that is awaited is run");
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}

/// Runs `work` on `input`: at once, unless that is large.
#[inline]
pub async fn read<T: Send + 'static>(
    input: &Bytes,
    work: impl FnOnce(&Bytes) -> T + Send + 'static,
) -> T {
    if !is_large(input.len()) {
        return work(input);
    }
    let input = input.clone();
    Box::pin(run(move || work(&input))).await
}

/// If no thread can be started, the shard does the job itself.
fn submit(job: Job) {
    let helper = HELPER.with_borrow_mut(|helper| {
        *helper = helper.take().or_else(start_helper);
        helper.clone()
    });
    match helper {
        Some(helper) => helper.send(job).expect("a helper outlives its sender"),
        None => job(),
    }
}

fn start_helper() -> Option<flume::Sender<Job>> {
    let (sender, jobs) = flume::unbounded::<Job>();
    let thread = std::thread::Builder::new().name("tolva-helper".to_owned());
    let started = thread.spawn(move || {
        // It has inherited its shard's one core, and is better off on any that the process may use.
        if let Ok(cores) = sched_getaffinity(Some(getpid())) {
            sched_setaffinity(None, &cores).ok();
        }
        jobs.iter().for_each(|job| job());
    });
    started.ok().map(|_| sender)
}

#[cfg(test)]
mod tests {
    use std::thread::current;

    use super::*;
    use crate::blocking::block_on;

    #[test]
    fn only_large_work_leaves_its_thread_and_a_panic_comes_back() {
        let thread_for = |bytes| block_on(read(&vec![0; bytes].into(), |_| current().id()));
        assert_eq!(thread_for(MIN_BYTES - 1), current().id());
        let helper = thread_for(MIN_BYTES);
        assert_ne!(helper, current().id());
        assert!(catch_unwind(|| block_on(run::<()>(|| panic!("as asked")))).is_err());
        assert_eq!(thread_for(MIN_BYTES), helper);
    }
}
