//! One shard's view of the simulator's executor.
//!
//! Its tasks end when its main task does, as on a real executor. They can also be paused or killed
//! together, while other processes go on.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

use futures_util::FutureExt;

use super::executor::Sim;
use crate::runtime::{Host, Task};

thread_local!(static RUNNING: RefCell<Rc<str>> = RefCell::default());

/// The name of the process whose task was polled last.
#[cfg(feature = "cluster")]
pub fn running_process() -> Rc<str> {
    RUNNING.with_borrow(Rc::clone)
}

pub struct ShardExecutor {
    sim: Sim,
    state: Rc<State>,
}

#[derive(Default)]
struct State {
    process_name: RefCell<Rc<str>>,
    wakers: RefCell<BTreeMap<u64, Waker>>,
    is_paused: Cell<bool>,
    has_exited: Cell<bool>,
}

impl ShardExecutor {
    pub fn start(sim: &Sim, main: impl FnOnce(Rc<dyn Host>) -> Task) -> Rc<Self> {
        let executor = Rc::new(Self {
            sim: sim.clone(),
            state: Rc::default(),
        });
        let main = main(executor.clone());
        let exiting = executor.clone();
        executor.spawn(Box::pin(main.map(move |()| exiting.exit())));
        executor
    }

    /// Its tasks are never polled again.
    pub fn exit(&self) {
        self.state.has_exited.set(true);
        self.wake_all();
    }

    pub fn has_exited(&self) -> bool {
        self.state.has_exited.get()
    }

    fn wake_all(&self) {
        let wakers = self.state.wakers.borrow();
        wakers.values().for_each(Waker::wake_by_ref);
    }
}

#[cfg(feature = "cluster")]
impl ShardExecutor {
    pub fn set_process_name(&self, name: &str) {
        self.state.process_name.replace(name.into());
    }

    pub fn is_paused(&self) -> bool {
        self.state.is_paused.get()
    }

    pub fn set_paused(&self, is_paused: bool) {
        self.state.is_paused.set(is_paused);
        self.wake_all();
    }
}

impl Host for ShardExecutor {
    fn is_simulated(&self) -> bool {
        true
    }

    fn spawn(&self, mut task: Task) {
        if self.has_exited() {
            return;
        }
        let state = self.state.clone();
        let id = self.sim.next_id();
        self.sim.spawn(Box::pin(poll_fn(move |context| {
            let waker = || context.waker().clone();
            state.wakers.borrow_mut().entry(id).or_insert_with(waker);
            RUNNING.set(state.process_name.borrow().clone());
            if !state.has_exited.get()
                && (state.is_paused.get() || task.poll_unpin(context).is_pending())
            {
                return Poll::Pending;
            }
            state.wakers.borrow_mut().remove(&id);
            Poll::Ready(())
        })));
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
