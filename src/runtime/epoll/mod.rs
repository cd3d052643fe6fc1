//! The back end for where io_uring cannot be used: tokio's single-threaded runtime, on epoll.

mod disk;
#[cfg(feature = "server")]
mod socket;

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::process::getpid;
use rustix::thread::{sched_getaffinity, sched_setaffinity};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::io::unix::AsyncFd;
use tokio::runtime::{Builder, LocalOptions, LocalRuntime};
use tokio::task::coop::unconstrained;

pub use self::disk::ThreadDisk;
#[cfg(feature = "server")]
pub use self::socket::EpollSocket;
use super::reactor::Reactor;

/// The most of a shard's disk operations that run at once.
const DISK_THREADS: usize = 8;

pub struct Epoll;

impl Reactor for Epoll {
    type Runtime = LocalRuntime;

    fn set_up() -> Result<LocalRuntime, String> {
        // A helper would inherit the shard's core, and then wait for the shard to leave it.
        let unpin = || {
            let of_process = sched_getaffinity(Some(getpid()));
            of_process.and_then(|it| sched_setaffinity(None, &it)).ok();
        };
        Builder::new_current_thread()
            .enable_io()
            .max_blocking_threads(DISK_THREADS)
            .thread_name("tolva-disk")
            // tokio panics if it has no helper and cannot start one, as at a limit on processes.
            .thread_keep_alive(Duration::from_secs(u32::MAX.into()))
            .on_thread_start(unpin)
            .build_local(LocalOptions::default())
            .map_err(|error| error.to_string())
    }

    /// Dropping the runtime waits for its helper threads.
    fn run(runtime: LocalRuntime, main: impl Future<Output = ()>) {
        runtime.block_on(unconstrained(main));
    }

    /// Tasks yield by themselves, and some take a channel that is not ready to be full.
    fn spawn(task: impl Future<Output = ()> + 'static) {
        tokio::task::spawn_local(unconstrained(task));
    }

    /// tokio's own timers count in milliseconds.
    fn alarm(runtime: &LocalRuntime) -> Result<impl AsyncFn(Duration) + use<>, String> {
        let _entered = runtime.enter();
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = timerfd_create(TimerfdClockId::Monotonic, flags)
            .map_err(io::Error::from)
            .and_then(register)
            .map_err(|error| error.to_string())?;
        Ok(async move |span| wait_on(&timer, span).await.expect("the timer is open"))
    }

    async fn pass() {
        tokio::task::yield_now().await;
    }
}

#[expect(
    unsafe_code,
    reason = "tokio cannot know that a type owns its descriptor"
)]
fn register(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` keeps one descriptor open until it is dropped, and no code here replaces
    // the one inside an `AsyncFd`.
    Ok(unsafe { AsyncFd::register(descriptor) }?)
}

/// It may return early, if an earlier setting of the timer has just run out.
async fn wait_on(timer: &AsyncFd<OwnedFd>, span: Duration) -> io::Result<()> {
    // A value of zero would turn the timer off.
    let span = span.max(Duration::from_nanos(1));
    let setting = Itimerspec {
        it_interval: Timespec::default(),
        it_value: span.try_into().map_err(io::Error::other)?,
    };
    timerfd_settime(timer, TimerfdTimerFlags::empty(), &setting)?;
    timer.readable().await?.clear_ready();
    Ok(())
}
