//! The main back end: glommio, on io_uring.

mod disk;

use std::future::poll_fn;
use std::time::Duration;

use futures_util::FutureExt;
use glommio::timer::Timer;
use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};
use rustix::process::{Resource, getrlimit};

pub use self::disk::UringDisk;
use super::cgroup::read;
use super::reactor::Reactor;

/// With a shorter one, glommio can park while tasks are ready. Tasks yield by themselves instead.
const PREEMPT_TIMER: Duration = Duration::from_secs(3600);
/// Registered with the kernel, and so counted against `RLIMIT_MEMLOCK`. Larger transfers use the
/// heap.
const IO_MEMORY_BYTES: usize = 1 << 20;
/// With less, glommio refuses to start.
const LEAST_MEMLOCK_BYTES: u64 = 512 << 10;

pub struct Uring;

impl Reactor for Uring {
    type Runtime = LocalExecutor;

    fn set_up() -> Result<LocalExecutor, String> {
        let builder = LocalExecutorBuilder::new(Placement::Unbound)
            .preempt_timer(PREEMPT_TIMER)
            .io_memory(IO_MEMORY_BYTES);
        builder.make().map_err(|error| explain(&error.to_string()))
    }

    fn run(runtime: LocalExecutor, main: impl Future<Output = ()>) {
        runtime.run(async {
            main.await;
            // The blocking thread works in order.
            glommio::executor().spawn_blocking(|| ()).await;
        });
    }

    fn spawn(task: impl Future<Output = ()> + 'static) {
        // Dropping the handle any later could race with another thread's wake.
        drop(glommio::spawn_local(task).detach());
    }

    fn alarm(_: &LocalExecutor) -> Result<impl AsyncFn(Duration) + use<>, String> {
        Ok(async |span| _ = Timer::new(span).await)
    }

    /// The reactor runs only when no task is ready, and only a timer that was really waited for
    /// proves that it ran.
    async fn pass() {
        let mut pending: Option<Timer> = None;
        poll_fn(|context| {
            if let Some(timer) = &mut pending {
                return timer.poll_unpin(context).map(drop);
            }
            let mut timers = (1..).map(|micros| Timer::new(Duration::from_micros(micros)));
            pending = timers
                .find_map(|mut timer| timer.poll_unpin(context).is_pending().then_some(timer));
            std::task::Poll::Pending
        })
        .await;
    }
}

/// The likely cause, and how to remove it.
fn explain(error: &str) -> String {
    let status = read("/proc/thread-self/status").unwrap_or_default();
    let has_filter = (status.lines()).any(|line| line.split_whitespace().eq(["Seccomp:", "2"]));
    let memlock_bytes = getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX);
    let is_forbidden = ["os error 1)", "os error 38)"]
        .iter()
        .any(|it| error.contains(it));
    let cause = match read("/proc/sys/kernel/io_uring_disabled").as_deref() {
        Some("2") => "the sysctl kernel.io_uring_disabled turns it off; set the sysctl to 0",
        _ if has_filter && is_forbidden => {
            "a seccomp filter forbids it, as the default profiles of Docker and Kubernetes do; the \
             profile deploy/seccomp.json allows it"
        }
        Some("1") if is_forbidden => {
            "it is restricted to the group in the sysctl kernel.io_uring_group; add this user to \
             that group"
        }
        _ if memlock_bytes < LEAST_MEMLOCK_BYTES => {
            "the memlock limit is under 512 KiB; raise `ulimit -l`"
        }
        // The other lines list every possible fix.
        _ => error.lines().next().unwrap_or_default(),
    };
    cause.to_owned()
}
