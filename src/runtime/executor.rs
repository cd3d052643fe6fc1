//! One pinned thread that runs one glommio executor.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::task::Poll;
use std::thread::JoinHandle;
use std::time::Duration;

use futures_util::FutureExt;
use glommio::{LocalExecutorBuilder, Placement};

use super::timers::Timers;
use super::{BusyTime, Host, Task, time_slice};
use crate::model::error::{Error, ErrorKind, Result};

/// With a shorter one, glommio can park while tasks are ready. Tasks yield by themselves instead.
const PREEMPT_TIMER: Duration = Duration::from_secs(3600);
/// Registered with the kernel, and so counted against `RLIMIT_MEMLOCK`. Larger transfers use the
/// heap.
const IO_MEMORY_BYTES: usize = 1 << 20;

type TaskSlot = Rc<RefCell<Option<Task>>>;

struct Executor {
    timers: Rc<Timers>,
    /// glommio never drops a detached task, so each is also held here, to be dropped at the end.
    tasks: Rc<RefCell<BTreeMap<u64, TaskSlot>>>,
    next_task: Cell<u64>,
    polls: Rc<Cell<u64>>,
    busy_time: Rc<Cell<BusyTime>>,
    on_panic: Rc<dyn Fn(&str)>,
}

impl Executor {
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
        // Dropping the handle any later could race with another thread's wake.
        drop(glommio::spawn_local(run).detach());
    }
}

impl Host for Executor {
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

/// Runs `main` on a new thread pinned to `core`. When `main` ends, every other task is dropped. A
/// panic in any task ends that task alone, and is reported to `on_panic`.
pub fn spawn_executor(
    core: usize,
    main: impl FnOnce(Rc<dyn Host>) -> Task + Send + 'static,
    on_panic: impl Fn(&str) + Send + 'static,
) -> Result<JoinHandle<()>> {
    let (started, start) = flume::bounded(1);
    let run = move || {
        if !core_affinity::set_for_current(core_affinity::CoreId { id: core }) {
            tracing::warn!(core, "cannot pin a shard to its core; it runs unpinned");
        }
        let builder = LocalExecutorBuilder::new(Placement::Unbound)
            .preempt_timer(PREEMPT_TIMER)
            .io_memory(IO_MEMORY_BYTES);
        let glommio = builder
            .make()
            .map_err(|error| cannot_start(&error.to_string()));
        started
            .send(glommio.as_ref().map(drop).map_err(Error::clone))
            .ok();
        let Ok(glommio) = glommio else { return };
        glommio.run(async {
            let host = Rc::new(Executor {
                timers: Default::default(),
                tasks: Default::default(),
                next_task: Default::default(),
                polls: Default::default(),
                busy_time: Default::default(),
                on_panic: Rc::new(on_panic),
            });
            host.spawn_untimed(Box::pin(host.timers.clone().drive_sleepers()));
            host.spawn_untimed(Box::pin(host.timers.clone().drive_yielders()));
            host.guard(main(host.clone())).await;
            host.drop_tasks();
            // A rename that was under way must end before the directory is unlocked. The blocking
            // thread works in order.
            glommio::executor().spawn_blocking(|| ()).await;
        });
    };
    let thread = std::thread::Builder::new()
        .name(format!("tolva-{core}"))
        .spawn(run);
    let thread = thread.map_err(|error| {
        Error::new(
            ErrorKind::Io,
            format!("cannot start a shard's thread: {error}"),
        )
    })?;
    start
        .recv()
        .unwrap_or_else(|_| Err(cannot_start("the executor panicked")))?;
    Ok(thread)
}

pub fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref().copied())
        .unwrap_or("no message")
}

fn cannot_start(cause: &str) -> Error {
    let message = format!(
        "cannot set up io_uring, which Tolva needs: {cause}\n\
         - In Docker, the default seccomp profile forbids it: run with `--security-opt seccomp=tuning/seccomp.json`, or \
         another profile that allows io_uring_setup, io_uring_enter and io_uring_register.\n\
         - On a host, check that `sysctl kernel.io_uring_disabled` is 0 and that Linux is 5.8 or newer.\n\
         - If memory or descriptors ran out, raise `ulimit -l` or `ulimit -n`.\n\
         `tolva doctor` tells which it is."
    );
    Error::new(ErrorKind::Unsupported, message)
}
