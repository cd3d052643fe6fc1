//! Runs a model under every schedule with few preemptions.
//!
//! This is context bounding: nearly all races need only one or two preemptions, and the bound keeps
//! a depth-first search from growing exponentially with the length of the threads.

use std::sync::Arc;

use shuttle::scheduler::{DfsScheduler, Schedule, Scheduler, Task, TaskId};
use shuttle::thread::JoinHandle;
use shuttle::{Config, Runner};

use crate::shard::sync::instrumented::ModelScope;

const MAX_PREEMPTIONS: u32 = 4;

struct BoundedSearch {
    search: DfsScheduler,
    preemptions: u32,
}

impl Scheduler for BoundedSearch {
    fn new_execution(&mut self) -> Option<Schedule> {
        self.preemptions = 0;
        self.search.new_execution()
    }

    fn next_task(
        &mut self,
        runnable: &[&Task],
        current: Option<TaskId>,
        is_yielding: bool,
    ) -> Option<TaskId> {
        let can_go_on = runnable.iter().any(|task| Some(task.id()) == current);
        if can_go_on && self.preemptions == MAX_PREEMPTIONS {
            return current;
        }
        let next = self.search.next_task(runnable, current, is_yielding);
        self.preemptions += u32::from(can_go_on && next != current);
        next
    }

    fn next_u64(&mut self) -> u64 {
        self.search.next_u64()
    }
}

pub fn check(model: impl Fn() + Send + Sync + 'static) {
    let scheduler = BoundedSearch {
        search: DfsScheduler::new(None, false),
        preemptions: 0,
    };
    let mut config = Config::new();
    config.stack_size = 256 << 10;
    let _scope = ModelScope::enter();
    let schedules = Runner::new(scheduler, config).run(model);
    println!("checked {schedules} schedules");
}

/// Starts a thread of the model that uses `state`.
pub fn spawn<S: Send + Sync + 'static, T: Send + 'static>(
    state: &Arc<S>,
    work: impl FnOnce(&Arc<S>) -> T + Send + 'static,
) -> JoinHandle<T> {
    let state = state.clone();
    shuttle::thread::spawn(move || work(&state))
}
