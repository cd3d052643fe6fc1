//! One pinned thread that runs one executor, on either back end.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::thread::JoinHandle;
use std::time::Duration;

use futures_util::FutureExt;

use super::epoll::{Epoll, ThreadDisk};
use super::reactor::Reactor;
use super::timers::Timers;
use super::uring::{Uring, UringDisk};
use super::{BusyTime, DirLock, Host, Task, time_slice};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::io::{IoBackend, IoChoice};
use crate::storage::Disk;

thread_local! {
    static BACKEND: Cell<Option<IoBackend>> = const { Cell::new(None) };
}

type TaskSlot = Rc<RefCell<Option<Task>>>;
type Main = Box<dyn FnOnce(Rc<dyn Host>) -> Task>;
type OnPanic = Rc<dyn Fn(&str)>;
type Runner = Box<dyn FnOnce(Main, OnPanic)>;

struct Executor<R> {
    reactor: PhantomData<R>,
    timers: Rc<Timers>,
    /// glommio never drops a detached task, so each is also held here, to be dropped at the end.
    tasks: Rc<RefCell<BTreeMap<u64, TaskSlot>>>,
    next_task: Cell<u64>,
    polls: Rc<Cell<u64>>,
    busy_time: Rc<Cell<BusyTime>>,
    on_panic: OnPanic,
}

impl<R: Reactor> Executor<R> {
    fn guard(&self, task: Task) -> Task {
        let on_panic = self.on_panic.clone();
        Box::pin(AssertUnwindSafe(task).catch_unwind().map(move |outcome| {
            if let Err(panic) = outcome {
                on_panic(panic_message(&*panic));
            }
        }))
    }

    fn drop_tasks(&self) {
        while let Some((_, slot)) = { self.tasks.borrow_mut().pop_first() } {
            drop(slot.take());
        }
    }

    /// Spawns a task whose time is not load, such as one that runs because a shard is looking for
    /// work.
    fn spawn_untimed(&self, task: Task) {
        let id = self.next_task.replace(self.next_task.get() + 1);
        let slot = Rc::new(RefCell::new(Some(self.guard(task))));
        self.tasks.borrow_mut().insert(id, slot.clone());
        let tasks = self.tasks.clone();
        let polls = self.polls.clone();
        let mut is_first_poll = true;
        let run = poll_fn(move |context| {
            // glommio polls a new task at once, inside its spawner, who may be holding a borrow.
            if std::mem::take(&mut is_first_poll) {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            polls.update(|polls| polls + 1);
            std::task::ready!(
                slot.borrow_mut()
                    .as_mut()
                    .map_or(Poll::Ready(()), |task| task.poll_unpin(context))
            );
            tasks.borrow_mut().remove(&id);
            Poll::Ready(())
        });
        R::spawn(run);
    }
}

impl<R: Reactor> Host for Executor<R> {
    fn spawn(&self, mut task: Task) {
        let busy_time = self.busy_time.clone();
        self.spawn_untimed(Box::pin(poll_fn(move |context| {
            let (poll, span) = time_slice::timed(|| task.poll_unpin(context));
            busy_time.update(|busy_time| busy_time + BusyTime::of_step(span));
            poll
        })));
    }

    fn sleep(&self, span: Duration) -> Task {
        Box::pin(self.timers.sleep(span))
    }

    fn yield_now(&self) -> Task {
        Box::pin(self.timers.clone().yield_now())
    }

    fn polls(&self) -> u64 {
        self.polls.get()
    }

    fn busy_time(&self) -> BusyTime {
        self.busy_time.get()
    }
}

/// Sets up a back end on the calling thread. The function that it returns runs the executor.
fn prepare<R: Reactor>() -> Result<Runner, String> {
    let runtime = R::set_up()?;
    let alarm = R::alarm(&runtime)?;
    Ok(Box::new(|main, on_panic| {
        R::run(runtime, async {
            let host = Rc::new(Executor::<R> {
                reactor: PhantomData,
                timers: Default::default(),
                tasks: Default::default(),
                next_task: Default::default(),
                polls: Default::default(),
                busy_time: Default::default(),
                on_panic,
            });
            host.spawn_untimed(Box::pin(host.timers.clone().drive_sleepers(alarm)));
            host.spawn_untimed(Box::pin(host.timers.clone().drive_yielders(R::pass)));
            host.guard(main(host.clone())).await;
            host.drop_tasks();
        });
    }))
}

/// With no `wanted` back end, it takes io_uring if that can be set up.
fn choose(wanted: Option<IoBackend>) -> Result<(IoChoice, Runner)> {
    let cannot = |message| Error::new(ErrorKind::Unsupported, message);
    let choice = |backend, reason: &str| IoChoice {
        backend,
        reason: reason.to_owned(),
    };
    let reason = match (
        wanted,
        (wanted != Some(IoBackend::Epoll)).then(prepare::<Uring>),
    ) {
        (_, None) => "it was selected in the settings".to_owned(),
        (Some(_), Some(Ok(run))) => {
            return Ok((
                choice(IoBackend::Uring, "it was selected in the settings"),
                run,
            ));
        }
        (None, Some(Ok(run))) => {
            return Ok((choice(IoBackend::Uring, "io_uring is available"), run));
        }
        (None, Some(Err(cause))) => format!("io_uring cannot be set up: {cause}"),
        (Some(_), Some(Err(cause))) => {
            return Err(cannot(format!(
                "cannot set up io_uring, which was selected in the settings: {cause}. Without that \
                 setting, Tolva uses epoll"
            )));
        }
    };
    let run = prepare::<Epoll>()
        .map_err(|cause| cannot(format!("cannot set up epoll: {cause}; raise `ulimit -n`")))?;
    Ok((choice(IoBackend::Epoll, &reason), run))
}

/// Runs `main` on a new thread pinned to `core`. When `main` ends, every other task is dropped. A
/// panic in any task ends that task alone, and is reported to `on_panic`.
pub fn spawn_executor(
    core: usize,
    backend: Option<IoBackend>,
    main: impl FnOnce(Rc<dyn Host>) -> Task + Send + 'static,
    on_panic: impl Fn(&str) + Send + 'static,
) -> Result<(JoinHandle<()>, IoChoice)> {
    let (started, start) = flume::bounded(1);
    let run = move || {
        if !core_affinity::set_for_current(core_affinity::CoreId { id: core }) {
            tracing::warn!(core, "cannot pin a shard to its core; it runs unpinned");
        }
        match choose(backend) {
            Ok((choice, run)) => {
                BACKEND.set(Some(choice.backend));
                started.send(Ok(choice)).ok();
                run(Box::new(main), Rc::new(on_panic));
            }
            Err(error) => drop(started.send(Err(error))),
        }
    };
    let failed = |cause: &dyn std::fmt::Display| {
        Error::new(
            ErrorKind::Io,
            format!("cannot start a shard's thread: {cause}"),
        )
    };
    let builder = std::thread::Builder::new().name(format!("tolva-{core}"));
    let thread = builder.spawn(run).map_err(|error| failed(&error))?;
    let choice = start.recv().map_err(|_| failed(&"the thread panicked"))??;
    Ok((thread, choice))
}

pub(super) fn current_backend() -> IoBackend {
    BACKEND.get().expect("this thread runs an executor")
}

/// The directory, for the executor of the calling thread.
pub fn open_disk(dir: Arc<DirLock>) -> Rc<dyn Disk> {
    match current_backend() {
        IoBackend::Uring => Rc::new(UringDisk(dir)),
        IoBackend::Epoll => Rc::new(ThreadDisk(dir)),
    }
}

pub fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref().copied())
        .unwrap_or("no message")
}
