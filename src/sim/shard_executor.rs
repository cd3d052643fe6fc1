//! One shard's view of the simulator's executor.
//!
//! Its tasks end when its main task does, as on a real executor.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, abortable};

use super::executor::Sim;
use crate::runtime::{Host, Task};

pub struct ShardExecutor {
    sim: Sim,
    tasks: RefCell<Vec<AbortHandle>>,
    has_exited: Cell<bool>,
}

impl ShardExecutor {
    pub fn start(
        sim: &Sim,
        main: impl FnOnce(Rc<dyn Host>) -> Task,
        on_exit: impl FnOnce() + 'static,
    ) {
        let executor = Rc::new(Self {
            sim: sim.clone(),
            tasks: RefCell::default(),
            has_exited: Cell::new(false),
        });
        let main = main(executor.clone());
        sim.spawn(Box::pin(async move {
            main.await;
            executor.has_exited.set(true);
            executor.tasks.take().iter().for_each(AbortHandle::abort);
            on_exit();
        }));
    }
}

impl Host for ShardExecutor {
    fn is_simulated(&self) -> bool {
        true
    }

    fn spawn(&self, task: Task) {
        if self.has_exited.get() {
            return;
        }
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
