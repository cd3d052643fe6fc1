//! Pinned executors, and their tasks, timers, files and sockets.
//!
//! There are two back ends, which no other module can tell apart: glommio on io_uring, and tokio on
//! epoll for where that cannot be used.
//!
//! The rest of the crate sees a [`Host`], a [`Clock`] and a [`Disk`](crate::storage::Disk), which
//! is how the simulator can run the same code on one thread and simulated time.

mod busy_time;
pub mod cgroup;
mod clock;
mod cores;
mod dir_lock;
mod epoll;
mod executor;
#[cfg(feature = "server")]
pub mod net;
mod other_owner;
mod plain_disk;
mod reactor;
mod signal;
#[cfg(feature = "server")]
mod socket;
mod time_slice;
mod timers;
#[cfg(feature = "server")]
mod transport;
mod uring;

use std::time::Duration;

pub use busy_time::BusyTime;
pub use clock::{Clock, SystemClock};
pub use cores::{check_cores, default_cores};
pub use dir_lock::{DirAccess, DirLock, LOCK_FILE};
#[cfg(feature = "server")]
pub use executor::panic_message;
pub use executor::{open_disk, spawn_executor};
use futures_util::future::LocalBoxFuture;
pub use other_owner::OtherOwner;
pub use plain_disk::PlainDisk;
pub use signal::Signal;
pub use time_slice::{has_used_time_slice, without_time_slice};

pub type Task = LocalBoxFuture<'static, ()>;

/// What a shard's tasks run on.
pub trait Host {
    /// Runs `task` until it ends or the executor stops, whichever is first.
    fn spawn(&self, task: Task);

    fn sleep(&self, span: Duration) -> Task;

    /// Lets other tasks, I/O and other threads' wakes have a turn. Nothing preempts a task, so
    /// every loop that can stay ready must await this now and then.
    fn yield_now(&self) -> Task;

    /// Counts the times that any task has been run.
    fn polls(&self) -> u64;

    /// The time that spawned tasks have taken. On a simulated clock they take none.
    fn busy_time(&self) -> BusyTime {
        BusyTime::default()
    }

    /// Whether this is the simulator, which has every invariant checked after each poll.
    #[cfg(test)]
    fn is_simulated(&self) -> bool {
        false
    }
}
