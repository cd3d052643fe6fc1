//! Runs a handler over a group's messages, embedded or through a client, and does the rest of a
//! consumer's work.
//!
//! A running worker has one handler loop for each unit of concurrency, and one thread that renews
//! their leases. A loop leases a message, handles it and settles it. Each is a future: the blocking
//! form gives each a thread, and the async form polls them all.
//!
//! A loop whose handler is [quick](pace) receives as `recv` does, from messages that are fetched
//! ahead. Any other loop asks the broker for one message at a time.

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

/// Calls a handler for each message of a queue or group, whose `worker` method makes one.
///
/// A message is acked when its handler returns `Ok`, and nacked when it returns a [`Failure`] or
/// panics. Its lease is renewed for as long as the handler runs. A server that is out of reach is
/// waited for, and so is a partition that is fenced off.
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

    /// How many messages are handled at once, from 1, which is the default, to 1,000.
    pub fn concurrency(mut self, handlers: usize) -> Self {
        self.concurrency = handlers;
        self
    }

    /// Configures the circuit breaker. After this many consecutive transient `failures`, the worker
    /// takes no message for `pause`. Then it tries one message: a success ends the pause, and a
    /// failure repeats it. The default is 10 failures and 5 s. `None` turns the breaker off.
    pub fn breaker(mut self, failures: impl Into<Option<u32>>, pause: Duration) -> Self {
        self.breaker = Breaker::new(failures.into(), pause);
        self
    }

    /// Calls `handler` on new threads until [`stop`](Self::stop) is called or a permanent error
    /// occurs, such as a deleted queue. It returns once the running handlers have ended and their
    /// results are confirmed.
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

    /// The async form of [`run`](Self::run), for any executor. The handlers share the task that
    /// awaits it, so one with much to compute should spawn that. Cancelling it drops the running
    /// handlers, which nacks their messages.
    pub async fn run_async<F>(&self, handler: impl Fn(Job) -> F) -> Result<()>
    where
        F: Future<Output = Result<(), Failure>>,
    {
        let context = self.start()?;
        let loops = Vec::from_iter((0..self.concurrency).map(|_| context.run_loop(&handler)));
        join_all(loops).await.into_iter().collect()
    }

    /// Permanently stops this worker and its clones from taking messages. It does not wait, so a
    /// handler may call it.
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
