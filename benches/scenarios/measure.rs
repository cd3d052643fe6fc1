//! What the scenarios share: brokers, background load, and readings of the process.

use std::borrow::Borrow;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tolva::{Message, Queue, Result};

pub const MIB: u64 = 1 << 20;

/// Under the build directory, since the system's temporary directory may be in memory.
pub fn scratch_dir() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("the build directory can be written")
}

const CHILD_TASK: &str = "TOLVA_BENCH_TASK";

/// Runs the same scenario in a new process, to which [`child_task`] gives `dir` and `count`.
pub fn run_child(dir: &Path, count: u64) {
    let mut child = Command::new(std::env::current_exe().expect("Linux has /proc"));
    child
        .args(std::env::args().skip(1))
        .env(CHILD_TASK, format!("{count} {}", dir.display()));
    child.status().expect("the program can be run again");
}

/// Ends the process as a crash would.
pub fn die() -> ! {
    let me = rustix::process::getpid();
    rustix::process::kill_process(me, rustix::process::Signal::KILL).expect("it may be killed");
    unreachable!("it has been killed")
}

pub fn child_task() -> Option<(PathBuf, u64)> {
    let task = std::env::var(CHILD_TASK).ok()?;
    task.split_once(' ')
        .and_then(|(count, dir)| Some((dir.into(), count.parse().ok()?)))
}

pub fn body(bytes: usize) -> Message {
    Message::new(vec![b'x'; bytes])
}

pub fn status_mib(process: u32, field: &str) -> u64 {
    let status =
        std::fs::read_to_string(format!("/proc/{process}/status")).expect("Linux has /proc");
    let kib = status.lines().find_map(|line| {
        line.strip_prefix(field)?
            .trim()
            .strip_suffix(" kB")?
            .parse::<u64>()
            .ok()
    });
    kib.expect("the field is there") >> 10
}

pub fn peak_mib() -> u64 {
    status_mib(std::process::id(), "VmHWM:")
}

pub fn resident_mib() -> u64 {
    status_mib(std::process::id(), "VmRSS:")
}

/// The share of one core that the process uses while `span` passes, in percent.
pub fn cpu_percent_over(span: Duration) -> f64 {
    let before = cpu_time(std::process::id());
    thread::sleep(span);
    cpu_time(std::process::id())
        .saturating_sub(before)
        .div_duration_f64(span)
        * 100.0
}

/// Of the threads that a process has now, which for a broker includes io_uring's workers.
pub fn cpu_time(process: u32) -> Duration {
    let on_cpu = |task: std::fs::DirEntry| {
        std::fs::read_to_string(task.path().join("schedstat"))
            .ok()?
            .split(' ')
            .next()?
            .parse::<u64>()
            .ok()
    };
    let tasks = std::fs::read_dir(format!("/proc/{process}/task")).expect("Linux has /proc");
    Duration::from_nanos(tasks.flatten().filter_map(on_cpu).sum())
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub struct Latencies(Vec<Duration>);

impl Latencies {
    /// The time that `share` of the calls were within.
    pub fn at(&self, share: f64) -> Duration {
        self.0[((self.0.len() - 1) as f64 * share) as usize]
    }
}

impl fmt::Display for Latencies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at = |share| self.at(share).as_micros();
        write!(
            f,
            "p50 {} µs, p99 {} µs, max {} µs",
            at(0.5),
            at(0.99),
            at(1.0)
        )
    }
}

/// Times `call` once a millisecond while `goes_on`.
pub fn probe(
    goes_on: impl Fn() -> bool,
    mut call: impl FnMut() -> Result<()>,
) -> Result<Latencies> {
    let mut latencies = Vec::new();
    while goes_on() {
        thread::sleep(Duration::from_millis(1));
        let started = Instant::now();
        call()?;
        latencies.push(started.elapsed());
    }
    latencies.sort();
    Ok(Latencies(latencies))
}

/// Publish-to-confirm times of single messages to `queue`.
pub fn probe_publishes(queue: &Queue, span: Duration) -> Result<Latencies> {
    let producer = queue.producer();
    let message = body(100);
    let started = Instant::now();
    probe(
        || started.elapsed() < span,
        || producer.publish(&message).map(drop),
    )
}

/// Sends `messages` without waiting between them, and then waits until all are confirmed.
pub fn pipeline(queue: &Queue, messages: impl Iterator<Item = impl Borrow<Message>>) -> Result<()> {
    let producer = queue.producer();
    let mut last = None;
    for message in messages {
        last = Some(producer.send(message)?);
    }
    last.map_or(Ok(()), |confirm| confirm.wait().map(drop))
}

/// Repeats each of `steps` on a thread of its own for as long as `work` runs.
pub fn alongside<T>(
    steps: &[&(dyn Fn() -> Result<()> + Sync)],
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let is_over = &AtomicBool::new(false);
    thread::scope(|scope| {
        for step in steps {
            scope.spawn(move || {
                while !is_over.load(Relaxed) {
                    step().expect("background load goes on");
                }
            });
        }
        let outcome = work();
        is_over.store(true, Relaxed);
        outcome
    })
}

/// A step that sends flat out, and is content to be held back.
pub fn flooding(queue: &Queue) -> impl Fn() -> Result<()> + Sync + use<> {
    let producer = queue.producer();
    let message = body(100);
    move || match producer.send_timeout(&message, Duration::from_millis(50)) {
        Err(error) if error.kind() != tolva::ErrorKind::Full => Err(error),
        _ => Ok(()),
    }
}

/// A step that receives and acks.
pub fn consuming(queue: &Queue) -> Result<impl Fn() -> Result<()> + Sync + use<>> {
    let consumer = queue.consumer()?;
    Ok(move || {
        consumer
            .recv_timeout(Duration::from_millis(50))?
            .map_or(Ok(()), |delivery| delivery.ack().map(drop))
    })
}

/// Calls `work` with each index below `count`, on enough threads for the calls to share their syncs.
pub fn in_parallel<T>(count: usize, work: impl Fn(usize) -> Result<T> + Sync) -> Result<()> {
    const THREADS: usize = 32;
    let work = &work;
    thread::scope(|scope| {
        let share = |first| {
            (first..count)
                .step_by(THREADS)
                .try_for_each(|it| work(it).map(drop))
        };
        let threads = Vec::from_iter((0..THREADS).map(|first| scope.spawn(move || share(first))));
        (threads.into_iter()).try_for_each(|thread| thread.join().expect("it does not panic"))
    })
}
