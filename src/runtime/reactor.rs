//! What an executor needs of its back end.

use std::time::Duration;

pub trait Reactor: 'static {
    type Runtime;

    /// For the calling thread. The error says why it is not available.
    fn set_up() -> Result<Self::Runtime, String>;

    /// It returns only once no disk work is under way, so that the directory can be unlocked.
    fn run(runtime: Self::Runtime, main: impl Future<Output = ()>);

    fn spawn(task: impl Future<Output = ()> + 'static);

    /// A timer that is precise to microseconds, for one task.
    fn alarm(runtime: &Self::Runtime) -> Result<impl AsyncFn(Duration) + use<Self>, String>;

    /// Returns once the kernel has been asked for I/O events.
    async fn pass();
}
