//! A single-threaded executor that polls every shard and client in an order that the seed decides.
//!
//! Time moves by a few microseconds with each poll, and skips to the next timer when no task is
//! ready.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::fmt;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use fastrand::Rng;

use super::clock::SimClock;
use super::events::EventCounts;
use crate::runtime::{Clock, Host, Task};

/// A handle to the executor, and to the seed's random numbers.
#[derive(Clone)]
pub struct Sim(Rc<Executor>);

struct Executor {
    rng: RefCell<Rng>,
    clock: Arc<SimClock>,
    tasks: RefCell<BTreeMap<u64, Task>>,
    ready: ReadyTasks,
    timers: RefCell<BTreeMap<TimerKey, Waker>>,
    next_id: Cell<u64>,
    events: RefCell<EventCounts>,
    is_logging: bool,
}

/// In order of their ids, so that the schedule does not depend on the order of the wake-ups. The
/// engine wakes subscribers in the order of ids that are really random.
type ReadyTasks = Arc<Mutex<Vec<Arc<TaskWaker>>>>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TimerKey {
    deadline: Duration,
    id: u64,
}

struct TaskWaker {
    task: u64,
    is_ready: AtomicBool,
    ready: ReadyTasks,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        if !self.is_ready.swap(true, Relaxed) {
            let mut ready = self.ready.lock().unwrap();
            let index = ready.partition_point(|other| other.task < self.task);
            ready.insert(index, self.clone());
        }
    }
}

impl Sim {
    pub fn new(seed: u64, is_logging: bool) -> Self {
        Self(Rc::new(Executor {
            rng: RefCell::new(Rng::with_seed(seed)),
            clock: Arc::default(),
            tasks: RefCell::default(),
            ready: Arc::default(),
            timers: RefCell::default(),
            next_id: Cell::new(0),
            events: RefCell::default(),
            is_logging,
        }))
    }

    pub fn rng(&self) -> RefMut<'_, Rng> {
        self.0.rng.borrow_mut()
    }

    pub fn one_in(&self, times: u32) -> bool {
        self.rng().u32(..times) == 0
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.rng().usize(..choices.len())]
    }

    /// Sleeps for a random time.
    pub fn sleep_up_to(&self, max_us: u64) -> Task {
        let span = Duration::from_micros(self.rng().u64(1..=max_us));
        self.sleep(span)
    }

    /// Prints a line if a single seed is being replayed.
    pub fn log(&self, line: fmt::Arguments<'_>) {
        if self.0.is_logging {
            println!("{:>12.6} {line}", self.now().as_secs_f64());
        }
    }

    /// Counts an event. [`super::events`] lists those that a batch must cover.
    pub fn record(&self, event: &'static str) {
        self.log(format_args!("{event}"));
        self.0.events.borrow_mut().record(event);
    }

    pub fn events(&self) -> EventCounts {
        self.0.events.borrow().clone()
    }

    pub fn clock(&self) -> &Arc<SimClock> {
        &self.0.clock
    }

    pub fn now(&self) -> Duration {
        self.0.clock.elapsed()
    }

    /// A number that is never returned again.
    pub fn next_id(&self) -> u64 {
        self.0.next_id.replace(self.0.next_id.get() + 1)
    }

    /// Polls tasks until `is_done`. Returns false if `timeout` passed first.
    pub fn run_until(&self, timeout: Duration, is_done: impl Fn() -> bool) -> bool {
        let deadline = self.now() + timeout;
        while !is_done() {
            if self.now() >= deadline {
                return false;
            }
            let next = match self.take_ready() {
                Some(task_waker) => {
                    self.poll(task_waker);
                    self.now() + Duration::from_micros(self.rng().u64(..4))
                }
                None => self.next_timer().map_or(deadline, |at| at.min(deadline)),
            };
            self.0.clock.advance_to(next);
            let mut timers = self.0.timers.borrow_mut();
            while let Some(due) = timers.first_entry().filter(|it| it.key().deadline <= next) {
                due.remove().wake();
            }
        }
        true
    }

    /// Runs `future` beside the other tasks. Returns `None` if `timeout` or `should_stop` came
    /// first.
    pub fn block_on<T: 'static>(
        &self,
        future: impl Future<Output = T> + 'static,
        timeout: Duration,
        should_stop: impl Fn() -> bool,
    ) -> Option<T> {
        let (done, output) = flume::bounded(1);
        self.spawn(Box::pin(async move { drop(done.send(future.await)) }));
        self.run_until(timeout, || !output.is_empty() || should_stop());
        output.try_recv().ok()
    }

    fn next_timer(&self) -> Option<Duration> {
        self.0.timers.borrow().keys().next().map(|it| it.deadline)
    }

    fn take_ready(&self) -> Option<Arc<TaskWaker>> {
        let mut ready = self.0.ready.lock().unwrap();
        let index = self.rng().choice(0..ready.len())?;
        Some(ready.remove(index))
    }

    fn poll(&self, task_waker: Arc<TaskWaker>) {
        task_waker.is_ready.store(false, Relaxed);
        let id = task_waker.task;
        let Some(mut task) = self.0.tasks.borrow_mut().remove(&id) else {
            return;
        };
        let waker = Waker::from(task_waker);
        let mut context = Context::from_waker(&waker);
        if task.as_mut().poll(&mut context).is_pending() {
            self.0.tasks.borrow_mut().insert(id, task);
        }
    }

    /// Drops every task, as if the process had been killed.
    pub fn kill(&self) {
        drop(self.0.tasks.take());
        self.0.ready.lock().unwrap().clear();
    }
}

impl Host for Sim {
    fn spawn(&self, task: Task) {
        let id = self.next_id();
        self.0.tasks.borrow_mut().insert(id, task);
        let task_waker = Arc::new(TaskWaker {
            task: id,
            is_ready: AtomicBool::new(false),
            ready: self.0.ready.clone(),
        });
        task_waker.wake();
    }

    fn sleep(&self, span: Duration) -> Task {
        let span_us = u64::try_from(span.as_nanos().div_ceil(1000)).unwrap_or(u64::MAX);
        let key = TimerKey {
            deadline: self.now() + Duration::from_micros(span_us),
            id: self.next_id(),
        };
        Box::pin(Sleep {
            sim: self.clone(),
            key,
        })
    }

    fn yield_now(&self) -> Task {
        self.sleep_up_to(50)
    }

    /// A spinning shard only asks whether this has changed, and the time changes as tasks are
    /// polled.
    fn polls(&self) -> u64 {
        self.now().as_micros() as u64
    }
}

struct Sleep {
    sim: Sim,
    key: TimerKey,
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.sim.now() >= self.key.deadline {
            return Poll::Ready(());
        }
        let mut timers = self.sim.0.timers.borrow_mut();
        timers.insert(self.key, context.waker().clone());
        Poll::Pending
    }
}

/// A cancelled sleep must not wake its task, or it could hide a lost wake-up.
impl Drop for Sleep {
    fn drop(&mut self) {
        self.sim.0.timers.borrow_mut().remove(&self.key);
    }
}
