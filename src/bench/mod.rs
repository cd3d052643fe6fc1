//! The load generator behind `tolva bench`. It uses only the public API, with one call per message.
//!
//! Every message carries its identity, so lost, duplicated and reordered messages are counted.

mod audit;
mod consume;
mod interval_log;
mod plot;
mod produce;
mod report;
mod stamp;
mod target;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

pub use interval_log::interval_log;
pub use plot::percentile_plot;
#[cfg(feature = "internals")]
pub use report::Percentiles;
pub use report::Report;
pub use stamp::STAMP_BYTES;
#[cfg(feature = "internals")]
pub use target::Pending;
pub use target::{BenchTarget, bare_channels, queues, remote_queues};

use self::audit::KeyOrder;
use crate::Result;

/// After the producers stop, missing messages count as lost if none arrives for this long.
const LOSS_TIMEOUT: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(100);

/// What to run. There are no more topics than producers or consumers.
#[derive(Clone, Debug)]
pub struct Load {
    pub producers: usize,
    pub consumers: usize,
    pub topics: usize,
    pub size: usize,
    /// Distinct ordering keys over all topics.
    pub keys: Option<usize>,
    /// Messages per second over all producers. `None` is unlimited.
    pub rate: Option<u64>,
    /// The most unconfirmed sends of one producer.
    pub window: usize,
    /// Whether each producer calls `publish`, and so has no window.
    pub is_blocking: bool,
    pub warm_up: Duration,
    pub duration: Duration,
}

/// A counter that one thread writes, on a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Progress(AtomicU64);

/// What the threads of one run share.
struct LoadState<'a> {
    load: &'a Load,
    started: Instant,
    /// The part of the run that is measured, in nanoseconds from its start.
    measured: std::ops::Range<u64>,
    key_order: Option<KeyOrder>,
    received: Vec<Progress>,
    is_over: AtomicBool,
}

impl LoadState<'_> {
    #[inline]
    fn now_ns(&self) -> u64 {
        let elapsed = self.started.elapsed();
        elapsed.as_secs() * 1_000_000_000 + u64::from(elapsed.subsec_nanos())
    }

    fn received(&self) -> u64 {
        self.received
            .iter()
            .map(|progress| progress.0.load(Relaxed))
            .sum()
    }

    fn wait_until_received(&self, sent: u64) {
        let mut seen = self.received();
        let mut seen_at = Instant::now();
        while seen < sent && seen_at.elapsed() < LOSS_TIMEOUT {
            thread::sleep(TICK / 10);
            if self.received() > seen {
                seen = self.received();
                seen_at = Instant::now();
            }
        }
    }
}

/// Runs `load` with one of `targets` for each topic. `progress` is told the time and the messages
/// received so far.
pub fn run(
    load: &Load,
    targets: &[impl BenchTarget],
    mut progress: impl FnMut(Duration, u64),
) -> Result<Report> {
    let measured_from = SystemTime::now() + load.warm_up;
    let run = &LoadState {
        load,
        started: Instant::now(),
        measured: load.warm_up.as_nanos() as u64..(load.warm_up + load.duration).as_nanos() as u64,
        key_order: load.keys.map(|keys| KeyOrder::new(keys, load)),
        received: (0..load.consumers).map(|_| Progress::default()).collect(),
        is_over: AtomicBool::new(false),
    };
    thread::scope(|scope| {
        let target = |thread: usize| &targets[thread % targets.len()];
        let consumers = Vec::from_iter(
            (0..load.consumers).map(|id| scope.spawn(move || consume::run(run, id, target(id)))),
        );
        let producers = Vec::from_iter(
            (0..load.producers).map(|id| scope.spawn(move || produce::run(run, id, target(id)))),
        );
        while !producers.iter().all(|producer| producer.is_finished()) {
            thread::sleep(TICK);
            progress(run.started.elapsed(), run.received());
        }
        let produced = join(producers);
        run.wait_until_received(
            produced
                .iter()
                .flatten()
                .map(|producer| producer.sent)
                .sum(),
        );
        run.is_over.store(true, Relaxed);
        Ok(Report::new(
            load,
            measured_from,
            produced?,
            join(consumers)?,
        ))
    })
}

fn join<T>(threads: Vec<thread::ScopedJoinHandle<'_, Result<T>>>) -> Result<Vec<T>> {
    let outcomes = threads.into_iter().map(|thread| {
        thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    Vec::from_iter(outcomes).into_iter().collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use bytes::Bytes;

    use super::target::Channel;
    use super::*;

    /// Loses message 10, repeats message 20, and swaps messages 30 and 31.
    struct Faulty {
        channel: Channel,
        state: Mutex<(u64, Option<Vec<u8>>)>,
    }

    impl BenchTarget for Faulty {
        type Received = Bytes;
        type Sent = ();
        type Acked = ();

        fn send(&self, body: Vec<u8>, key: Option<&[u8]>) -> Result<()> {
            let (count, held) = &mut *self.state.lock().unwrap();
            *count += 1;
            let bodies = match count {
                10 => vec![],
                20 => vec![body.clone(), body],
                30 => held.replace(body).into_iter().collect(),
                _ => [body].into_iter().chain(held.take()).collect(),
            };
            bodies
                .into_iter()
                .try_for_each(|body| self.channel.send(body, key))
        }

        fn receive(&self, timeout: Duration) -> Result<Option<Bytes>> {
            self.channel.receive(timeout)
        }

        fn body(received: &Bytes) -> &[u8] {
            received
        }

        fn ack(_: Bytes) -> Result<()> {
            Ok(())
        }
    }

    #[test]
    fn loss_duplicates_and_disorder_are_each_counted() {
        for keys in [None, Some(1)] {
            let warm_up = Duration::ZERO;
            let duration = Duration::from_millis(100);
            let load = Load {
                producers: 1,
                consumers: 1,
                topics: 1,
                size: 100,
                keys,
                rate: Some(1000),
                window: 10,
                is_blocking: false,
                warm_up,
                duration,
            };
            let faulty = Faulty {
                channel: bare_channels(&load).remove(0),
                state: Mutex::default(),
            };
            let report = run(&load, &[faulty], |_, _| ()).unwrap();
            assert_eq!(
                (
                    report.published,
                    report.lost,
                    report.duplicates,
                    report.out_of_order
                ),
                (100, 1, 1, 1)
            );
        }
    }
}
