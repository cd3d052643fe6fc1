//! Cooperative scheduling: how a request with much to do lets the rest of its shard run.
//!
//! A loop whose length a client controls awaits [`yield_if_due`] in each round. The futures here
//! are `Send` and do nothing on a library thread, so code that runs on both can use them.

use futures_channel::oneshot;
use futures_util::FutureExt;

use crate::model::packed::Packing;
use crate::runtime::{has_used_time_slice, without_time_slice};

/// Copying this much into fresh memory takes about one time slice.
pub const SLICE_BYTES: usize = 256 << 10;

/// Yields if the calling task has used its time slice. It reads the clock, which takes about 30 ns.
#[inline]
pub async fn yield_if_due() {
    if has_used_time_slice()
        && let Some(resumed) = start_yield()
    {
        resumed.await.ok();
    }
}

/// Adds `bytes` to `out`, and yields between slices if there are many.
#[inline]
pub async fn copy_in_steps(mut bytes: &[u8], out: &mut Vec<u8>) {
    out.reserve(bytes.len());
    while let Some(slice) = bytes.split_off(..SLICE_BYTES) {
        out.extend_from_slice(slice);
        yield_if_due().await;
    }
    out.extend_from_slice(bytes);
}

/// As [`Packing::write_to`], for a message that may be large.
#[inline]
pub async fn pack_in_steps(message: &Packing<'_>, out: &mut Vec<u8>) {
    let body = message.write_head_to(out);
    copy_in_steps(body, out).await;
}

/// Runs work whose only waits are [`yield_if_due`], to its end and without yielding. Blocking on it
/// in any other way would stop the shard that has to end the yield.
pub fn run_at_once<T>(work: impl Future<Output = T>) -> T {
    let outcome = without_time_slice(|| work.now_or_never());
    outcome.expect("it waits for nothing but a yield")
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Broker;
    use crate::blocking::block_on;

    #[test]
    fn only_a_task_that_has_used_its_time_slice_yields_and_a_blocking_call_never_does() {
        let broker = Broker::builder().open().unwrap();
        assert!(yield_if_due().now_or_never().is_some());
        let on_shard = broker.shared().run(0, async |_| {
            while !has_used_time_slice() {}
            run_at_once(yield_if_due());
            let mut yielding = std::pin::pin!(yield_if_due());
            let has_yielded = yielding.as_mut().now_or_never().is_none();
            yielding.await;
            Ok(has_yielded)
        });
        assert!(block_on(on_shard).unwrap());
    }
}
