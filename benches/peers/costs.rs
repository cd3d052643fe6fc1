//! The CPU time and allocations of one message, in Tolva and in its clients.
//!
//! The broker runs in this process, under a counting allocator. Thread names distinguish its
//! threads from the clients'.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use indicatif::HumanCount;
use tempfile::TempDir;
use tolva::client::Client;
use tolva::internals::load::{self, BenchTarget};
use tolva::server::{FrontEnd, Listener, Server};
use tolva::{Broker, Durability};

use crate::contender::Class;
use crate::job::{Job, Runner, WINDOW};
use crate::{Outcome, amqp, process};

const JOB: Job = Job::FlatOut { size: 100 };

#[global_allocator]
static ALLOCATOR: Counting = Counting {
    is_on: AtomicBool::new(false),
    counts: [const { AtomicU64::new(0) }; 2],
};

pub fn print(runner: &Runner) -> Outcome<()> {
    let directory = TempDir::with_prefix_in("costs-", env!("CARGO_TARGET_TMPDIR"))?;
    let broker = Broker::builder().data_dir(directory.path()).open()?;
    let native = Listener::bind(FrontEnd::Native, "127.0.0.1:0")?;
    let port = process::free_port()?;
    let clients = Client::builder(&native.url()).prefetch(WINDOW);
    let _server = Server::start(
        &broker,
        vec![
            native,
            Listener::bind(FrontEnd::Amqp, &format!("127.0.0.1:{port}"))?,
        ],
    )?;
    let load = JOB.load(runner.duration);

    println!(
        "For each message of {}, synced. The clients make one allocation for the body.\n",
        JOB.title()
    );
    println!(
        "| Path | msg/s | CPU µs: broker | clients | Allocations: broker | clients |\n|---|--:|--:|--:|--:|--:|"
    );
    print_row(
        "embedded",
        load::queues(&broker, &load, Durability::Fsync)?.remove(0),
        runner,
    )?;
    print_row(
        "native",
        load::remote_queues(&clients, &load, Durability::Fsync)?.remove(0),
        runner,
    )?;
    print_row("AMQP", amqp::connect(port, Class::Amqp, "classic")?, runner)
}

fn print_row(path: &str, target: impl BenchTarget, runner: &Runner) -> Outcome<()> {
    let target = runner.steady(target);
    target.run(JOB, runner.duration / 6)?;

    let before = cpu_times();
    let report = target.run(JOB, runner.duration)?;
    let after = cpu_times();
    let [broker_us, clients_us] =
        [0, 1].map(|side| (after[side] - before[side]).as_secs_f64() * 1e6);

    // Count in a separate run, because counting costs time.
    ALLOCATOR.is_on.store(true, Relaxed);
    let counted = target.run(JOB, runner.duration / 3)?.acked as f64;
    ALLOCATOR.is_on.store(false, Relaxed);
    let [broker, clients] = ALLOCATOR
        .counts
        .each_ref()
        .map(|count| count.swap(0, Relaxed) as f64 / counted);

    let rate = HumanCount(report.msg_per_sec);
    let timed = report.acked as f64;
    println!(
        "| {path} | {rate} | {:.2} | {:.2} | {broker:.2} | {clients:.2} |",
        broker_us / timed,
        clients_us / timed
    );
    Ok(())
}

/// A shard, or one of the kernel's workers for its io_uring.
fn is_brokers(thread_name: &[u8]) -> bool {
    thread_name
        .strip_prefix(b"tolva-")
        .is_some_and(|core| core.first().is_some_and(u8::is_ascii_digit))
        || thread_name.starts_with(b"iou-")
}

/// The CPU time of the broker and of the clients. The load's threads have ended by now, so the
/// clients' time is the total minus the broker's.
fn cpu_times() -> [Duration; 2] {
    let threads = fs::read_dir("/proc/self/task")
        .expect("Linux has /proc")
        .flatten()
        .map(|entry| entry.path());
    let brokers =
        threads.filter(|thread| fs::read(thread.join("comm")).is_ok_and(|name| is_brokers(&name)));
    let broker = brokers.map(|thread| process::own_cpu_time(&thread)).sum();
    [
        broker,
        process::own_cpu_time(Path::new("/proc/self")).saturating_sub(broker),
    ]
}

struct Counting {
    is_on: AtomicBool,
    /// The broker's, and the clients'.
    counts: [AtomicU64; 2],
}

impl Counting {
    fn count(&self) {
        thread_local!(static SIDE: Cell<Option<usize>> = const { Cell::new(None) });
        if !self.is_on.load(Relaxed) {
            return;
        }
        if SIDE.get().is_none() {
            // Reading the thread's name allocates, which re-enters this function.
            SIDE.set(Some(1));
            SIDE.set(Some(usize::from(
                !rustix::thread::name().is_ok_and(|name| is_brokers(name.to_bytes())),
            )));
        }
        self.counts[SIDE.get().unwrap_or(1)].fetch_add(1, Relaxed);
    }
}

// SAFETY: every call is passed unchanged to the system's allocator.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.count();
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.count();
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        self.count();
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}
