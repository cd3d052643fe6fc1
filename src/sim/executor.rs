//! One thread that runs every shard and client in a seeded order, on a clock that moves only when
//! it says.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::fmt;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::{AbortHandle, abortable};

use super::Tally;
use crate::model::time::WallTime;
use crate::runtime::{Clock, Host, Task};

/// A day in 2027.
const FIRST_WALL_US: i64 = 1_800_000_000_000_000;

#[derive(Default)]
pub struct SimClock {
    elapsed_us: AtomicU64,
    wall_skew_us: AtomicI64,
    steps: AtomicU64,
}

impl Clock for SimClock {
    fn wall(&self) -> WallTime {
        WallTime(
            (FIRST_WALL_US + self.wall_skew_us.load(Relaxed)).cast_unsigned()
                + self.elapsed_us.load(Relaxed),
        )
    }

    fn elapsed(&self) -> Duration {
        Duration::from_micros(self.elapsed_us.load(Relaxed))
    }
}

#[derive(Clone)]
pub struct Sim(Rc<World>);

struct World {
    rng: RefCell<Rng>,
    clock: Arc<SimClock>,
    tasks: RefCell<BTreeMap<u64, Task>>,
    ready: Arc<Mutex<Vec<Arc<TaskWaker>>>>,
    sleepers: RefCell<BTreeMap<(Duration, u64), Waker>>,
    next_id: Cell<u64>,
    tally: RefCell<Tally>,
    is_replay: bool,
}

/// A task's waker, and its place among those that are ready.
struct TaskWaker {
    task: u64,
    is_ready: AtomicBool,
    ready: Arc<Mutex<Vec<Arc<TaskWaker>>>>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        if !self.is_ready.swap(true, Relaxed) {
            self.ready.lock().unwrap().push(self.clone());
        }
    }
}

impl Sim {
    pub fn new(seed: u64, is_replay: bool) -> Self {
        let (clock, tasks, ready, sleepers, next_id, tally) = Default::default();
        Self(Rc::new(World {
            rng: RefCell::new(Rng::with_seed(seed)),
            clock,
            tasks,
            ready,
            sleepers,
            next_id,
            tally,
            is_replay,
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

    /// Sleeps for some time up to `most_us`.
    pub fn pause(&self, most_us: u64) -> Task {
        let span = Duration::from_micros(self.rng().u64(1..=most_us));
        self.sleep(span)
    }

    /// Tells what happens, if the run is the replay of one seed.
    pub fn narrate(&self, what: fmt::Arguments<'_>) {
        if self.0.is_replay {
            println!("{:>12.6} {what}", self.now().as_secs_f64());
        }
    }

    pub fn note(&self, event: &'static str) {
        self.narrate(format_args!("{event}"));
        *self.0.tally.borrow_mut().entry(event).or_default() += 1;
    }

    pub fn tally(&self) -> Tally {
        self.0.tally.borrow().clone()
    }

    pub fn clock(&self) -> Arc<SimClock> {
        self.0.clock.clone()
    }

    pub fn now(&self) -> Duration {
        self.0.clock.elapsed()
    }

    /// Sets the wall clock: a few hours either way, years either way, or right again.
    pub fn jump_wall_clock(&self) {
        const HOUR_US: i64 = 3_600_000_000;
        let old_skew_us = self.0.clock.wall_skew_us.load(Relaxed);
        let skew_us = match self.pick(&[0, 0, 1, 2, 3, 3]) {
            0 => old_skew_us + self.rng().i64(-3 * HOUR_US..3 * HOUR_US),
            1 => 3650 * 24 * HOUR_US,
            2 => 1000 * HOUR_US - FIRST_WALL_US,
            _ => 0,
        };
        self.0.clock.wall_skew_us.store(skew_us, Relaxed);
        self.0.clock.steps.fetch_add(1, Relaxed);
        match (skew_us - old_skew_us) / HOUR_US {
            25.. => self.note("a leap of the clock forward"),
            ..-24 => self.note("a leap of the clock back"),
            _ => self.note("a clock jump"),
        }
    }

    /// How often the wall clock has been set, and what it says.
    pub fn read_wall_clock(&self) -> (u64, WallTime) {
        (self.0.clock.steps.load(Relaxed), self.0.clock.wall())
    }

    fn next_id(&self) -> u64 {
        self.0.next_id.replace(self.0.next_id.get() + 1)
    }

    /// Runs tasks until `is_over` or for `span`. Returns whether it was over in time.
    pub fn run_until(&self, span: Duration, is_over: impl Fn() -> bool) -> bool {
        let deadline = self.now() + span;
        while !is_over() {
            if self.now() >= deadline {
                return false;
            }
            let next = match self.take_ready() {
                Some(task_waker) => {
                    self.poll(task_waker);
                    self.now() + Duration::from_micros(self.rng().u64(..4))
                }
                None => self
                    .0
                    .sleepers
                    .borrow()
                    .keys()
                    .next()
                    .map_or(deadline, |(at, _)| deadline.min(*at)),
            };
            self.0
                .clock
                .elapsed_us
                .fetch_max(next.as_micros() as u64, Relaxed);
            let mut sleepers = self.0.sleepers.borrow_mut();
            while let Some(due) = sleepers.first_entry().filter(|first| first.key().0 <= next) {
                due.remove().wake();
            }
        }
        true
    }

    /// Runs `future` beside the other tasks. `None` if `is_over` or `span` came first.
    pub fn finish<T: 'static>(
        &self,
        future: impl Future<Output = T> + 'static,
        span: Duration,
        is_over: impl Fn() -> bool,
    ) -> Option<T> {
        let (done, output) = flume::bounded(1);
        self.spawn(Box::pin(async move { drop(done.send(future.await)) }));
        self.run_until(span, || !output.is_empty() || is_over());
        output.try_recv().ok()
    }

    fn take_ready(&self) -> Option<Arc<TaskWaker>> {
        let mut ready = self.0.ready.lock().unwrap();
        let at = self.rng().choice(0..ready.len())?;
        Some(ready.swap_remove(at))
    }

    fn poll(&self, task_waker: Arc<TaskWaker>) {
        task_waker.is_ready.store(false, Relaxed);
        let id = task_waker.task;
        let Some(mut task) = self.0.tasks.borrow_mut().remove(&id) else {
            return;
        };
        if task
            .as_mut()
            .poll(&mut Context::from_waker(&task_waker.into()))
            .is_pending()
        {
            self.0.tasks.borrow_mut().insert(id, task);
        }
    }

    /// Ends every task where it stands, as the death of a process does.
    pub fn kill(&self) {
        drop(self.0.tasks.take());
        self.0.ready.lock().unwrap().clear();
    }
}

impl Host for Sim {
    fn spawn(&self, task: Task) {
        let id = self.next_id();
        self.0.tasks.borrow_mut().insert(id, task);
        Arc::new(TaskWaker {
            task: id,
            is_ready: AtomicBool::new(false),
            ready: self.0.ready.clone(),
        })
        .wake();
    }

    fn sleep(&self, span: Duration) -> Task {
        let whole_us = Duration::from_micros(
            u64::try_from(span.as_nanos().div_ceil(1000)).unwrap_or(u64::MAX),
        );
        Box::pin(Sleep {
            sim: self.clone(),
            key: (self.now() + whole_us, self.next_id()),
        })
    }

    fn yield_now(&self) -> Task {
        self.pause(50)
    }

    /// Only a shard that spins asks, and the time stands for them well enough: it moves as tasks
    /// are run.
    fn polls(&self) -> u64 {
        self.now().as_micros() as u64
    }
}

/// One shard's share of the simulator. Its tasks end when its main task does, as on a real
/// executor.
struct Core {
    sim: Sim,
    tasks: RefCell<Vec<AbortHandle>>,
}

impl Sim {
    pub fn run_core(
        &self,
        main: impl FnOnce(Rc<dyn Host>) -> Task,
        on_end: impl FnOnce() + 'static,
    ) {
        let core = Rc::new(Core {
            sim: self.clone(),
            tasks: RefCell::default(),
        });
        let main = main(core.clone());
        self.spawn(Box::pin(async move {
            main.await;
            core.tasks.take().iter().for_each(AbortHandle::abort);
            on_end();
        }));
    }
}

impl Host for Core {
    fn is_simulated(&self) -> bool {
        true
    }

    fn spawn(&self, task: Task) {
        let (task, handle) = abortable(task);
        self.tasks.borrow_mut().push(handle);
        self.sim.spawn(Box::pin(task.map(drop)));
    }

    fn sleep(&self, span: Duration) -> Task {
        self.sim.sleep(span)
    }

    fn yield_now(&self) -> Task {
        self.sim.yield_now()
    }

    fn polls(&self) -> u64 {
        self.sim.polls()
    }
}

struct Sleep {
    sim: Sim,
    key: (Duration, u64),
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.sim.now() >= self.key.0 {
            return Poll::Ready(());
        }
        self.sim
            .0
            .sleepers
            .borrow_mut()
            .insert(self.key, context.waker().clone());
        Poll::Pending
    }
}

/// A sleep that was given up must not wake its task, or it could hide a lost wake.
impl Drop for Sleep {
    fn drop(&mut self) {
        self.sim.0.sleepers.borrow_mut().remove(&self.key);
    }
}
