//! Runs a handler for each message of a group, and takes care of receiving, renewing leases and
//! settling. It works with an embedded broker and with a client.
//!
//! A running worker has one handler loop for each unit of concurrency, and one thread that renews
//! the leases of all loops. A loop leases a message, handles it and settles it. Each loop is a
//! future. The blocking form runs each loop on its own thread, and the async form polls all of the
//! loops.
//!
//! A loop whose handler is [quick](pace) receives prefetched messages, as `recv` does. Any other
//! loop requests one message at a time from the broker.

mod breaker;
mod handler_loop;
mod job;
mod pace;
mod renewer;
mod source;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use event_listener::Event;
use futures_util::future::join_all;
pub use job::{Failure, Job};
#[cfg(feature = "cli")]
pub(crate) use renewer::{LeaseRenewer, MIN_LEASE};

use self::breaker::Breaker;
use self::handler_loop::WorkerContext;
use self::source::JobSource;
#[cfg(feature = "client")]
pub(crate) use self::source::LeaseRules;
#[cfg(feature = "cli")]
pub(crate) use self::source::{GroupConsumer, Settlement};
use crate::blocking::block_on;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::limits;

const MAX_CONCURRENCY: u64 = 1000;

/// Calls a handler for each message of a queue or group. To create a worker, call the `worker`
/// method of the queue or group.
///
/// The worker acks a message when the handler returns `Ok`, and nacks it when the handler returns a
/// [`Failure`] or panics. The worker renews the lease for as long as the handler runs. If the
/// server is unreachable or a partition is fenced off, the worker waits until it is available
/// again.
///
/// ```
/// use tolva::{Broker, Message, QueueConfig};
///
/// let jobs = Broker::builder().open()?.queue("jobs", QueueConfig::default())?;
/// jobs.producer().publish(Message::new("12"))?;
///
/// let worker = jobs.worker().concurrency(4);
/// worker.run(|job| {
///     println!("resizing photo {}", str::from_utf8(job.body())?);
///     worker.stop();
///     Ok(())
/// })?;
/// # Ok::<(), tolva::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    open: Arc<dyn Fn() -> Result<Arc<dyn JobSource>> + Send + Sync>,
    concurrency: usize,
    breaker: Breaker,
    control: Arc<Control>,
}

/// What a worker's clones share.
#[derive(Default)]
struct Control {
    is_stopped: AtomicBool,
    /// Signals that the worker has stopped or the breaker has opened.
    changed: Event,
}

impl Worker {
    fn new(open: impl Fn() -> Result<Arc<dyn JobSource>> + Send + Sync + 'static) -> Self {
        let breaker = Breaker::new(Some(10), Duration::from_secs(5));
        Self {
            open: Arc::new(open),
            concurrency: 1,
            breaker,
            control: Arc::default(),
        }
    }

    /// Sets how many messages are handled at the same time. The range is 1 to 1,000, and the
    /// default is 1.
    pub fn concurrency(mut self, handlers: usize) -> Self {
        self.concurrency = handlers;
        self
    }

    /// Configures the circuit breaker. After this many consecutive transient `failures`, the worker
    /// stops receiving messages for the duration `pause`. It then tries one message. If that
    /// message succeeds, the worker resumes. If it fails, the worker pauses again.
    ///
    /// The default is 10 failures and a pause of 5 s. Pass `None` to disable the breaker.
    pub fn breaker(mut self, failures: impl Into<Option<u32>>, pause: Duration) -> Self {
        self.breaker = Breaker::new(failures.into(), pause);
        self
    }

    /// Calls `handler` on new threads until [`stop`](Self::stop) is called or a permanent error
    /// occurs, for example because the queue was deleted. The call returns after the running
    /// handlers have finished and their results are confirmed.
    pub fn run(&self, handler: impl Fn(Job) -> Result<(), Failure> + Sync) -> Result<()> {
        let context = self.start()?;
        let handler = &handler;
        let run_loop = || block_on(context.run_loop(&|job| async move { handler(job) }));
        thread::scope(|scope| {
            let spawn = |_| {
                thread::Builder::new()
                    .name("tolva-work".into())
                    .spawn_scoped(scope, run_loop)
            };
            let loops: Result<Vec<_>, _> = (0..self.concurrency).map(spawn).collect();
            let loops = loops.inspect_err(|_| self.stop()).map_err(no_thread)?;
            loops.into_iter().try_for_each(|thread| {
                thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })
    }

    /// The async form of [`run`](Self::run), which works on any executor.
    ///
    /// All handlers run in the task that awaits this call, so a handler should spawn any
    /// CPU-intensive work separately. Cancelling the call drops the running handlers, which nacks
    /// their messages.
    pub async fn run_async<F>(&self, handler: impl Fn(Job) -> F) -> Result<()>
    where
        F: Future<Output = Result<(), Failure>>,
    {
        let context = self.start()?;
        let loops = Vec::from_iter((0..self.concurrency).map(|_| context.run_loop(&handler)));
        join_all(loops).await.into_iter().collect()
    }

    /// Permanently stops this worker and its clones from receiving messages. The call does not
    /// wait, so you can call it from a handler.
    pub fn stop(&self) {
        self.control.is_stopped.store(true, Ordering::SeqCst);
        self.control.changed.notify(usize::MAX);
    }

    fn is_stopped(&self) -> bool {
        self.control.is_stopped.load(Ordering::SeqCst)
    }

    fn start(&self) -> Result<WorkerContext<'_>> {
        limits::check_range(
            "the concurrency",
            self.concurrency as u64,
            1,
            MAX_CONCURRENCY,
        )?;
        self.breaker.check()?;
        WorkerContext::start(self, (self.open)()?)
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker")
            .field("concurrency", &self.concurrency)
            .finish_non_exhaustive()
    }
}

fn no_thread(error: std::io::Error) -> Error {
    Error::new(
        ErrorKind::Io,
        format!("cannot start a worker's thread: {error}; lower its concurrency"),
    )
}
