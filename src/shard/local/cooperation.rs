//! Cooperative scheduling: how a request with much to do lets the rest of its shard run.
//!
//! A loop whose length a client controls awaits [`yield_if_due`] in each round. The futures here
//! are `Send` and do nothing on a library thread, so code that runs on both can use them.

use futures_channel::oneshot;

use crate::runtime::has_used_time_slice;

/// Yields if the calling task has used its time slice. It reads the clock, which takes about 30 ns.
#[inline]
pub async fn yield_if_due() {
    if has_used_time_slice()
        && let Some(resumed) = start_yield()
    {
        resumed.await.ok();
    }
}

/// Runs any number of futures, a few hundred at a time. The results are in order.
#[cfg(feature = "server")]
pub async fn join_in_steps<F: Future>(futures: impl IntoIterator<Item = F>) -> Vec<F::Output> {
    /// Also how many changes of the catalog share a sync.
    const AT_ONCE: usize = 256;
    let mut futures = futures.into_iter().peekable();
    let mut results = Vec::new();
    while futures.peek().is_some() {
        let joined = futures_util::future::join_all(futures.by_ref().take(AT_ONCE));
        results.extend(joined.await);
        yield_if_due().await;
    }
    results
}

/// The executor's own yield is not `Send`, so a task awaits it on the caller's behalf.
fn start_yield() -> Option<oneshot::Receiver<()>> {
    let local = super::current()?;
    let (resume, resumed) = oneshot::channel();
    let yielding = local.executor.yield_now();
    local.executor.spawn(Box::pin(async move {
        yielding.await;
        resume.send(()).ok();
    }));
    Some(resumed)
}
