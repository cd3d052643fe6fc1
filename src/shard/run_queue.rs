//! Which partition the shard polls next: ready ones go round robin, and the rest wait for a timer,
//! the journal or a command.
//!
//! Invariant: a partition is at most once in each of the three lists, and its [`RunState`] says in
//! which.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};

use super::runtime::PartitionRuntime;
use crate::model::ids::PartitionId;
use crate::model::time::Time;

#[derive(Default)]
pub struct RunQueue {
    ready: RefCell<VecDeque<PartitionId>>,
    timers: RefCell<BTreeSet<(Time, PartitionId)>>,
    waiting_for_journal: RefCell<Vec<PartitionId>>,
    /// No partition is polled until recovery is over.
    is_serving: Cell<bool>,
    is_closing: Cell<bool>,
}

/// One partition's entries in the run queue.
pub struct RunState {
    is_ready: bool,
    timer: Time,
    waits_for_journal: bool,
    pub turn: JournalAdmission,
}

/// Whether a partition waits in the line of its next batch's publisher.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JournalAdmission {
    NotQueued,
    Waiting,
    /// It may append one batch in this poll.
    Granted,
}

impl Default for RunState {
    fn default() -> Self {
        Self {
            is_ready: false,
            timer: Time::NEVER,
            waits_for_journal: false,
            turn: JournalAdmission::NotQueued,
        }
    }
}

impl RunQueue {
    pub fn start_serving(&self) {
        self.is_serving.set(true);
    }

    pub fn is_serving(&self) -> bool {
        self.is_serving.get()
    }

    pub fn start_closing(&self) {
        self.is_closing.set(true);
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing.get()
    }

    /// Whether the shard is closing, and no reply waits for the journal.
    pub fn is_drained(&self) -> bool {
        self.is_closing() && (self.waiting_for_journal.borrow().is_empty() || !self.is_serving())
    }

    /// Has a partition polled after those that are ready now.
    pub fn schedule(&self, runtime: &mut PartitionRuntime) {
        if !std::mem::replace(&mut runtime.run_state.is_ready, true) {
            self.ready.borrow_mut().push_back(runtime.partition.id());
        }
    }

    /// Unless that partition has been deleted, [`begin_poll`](Self::begin_poll) must follow.
    pub fn pop_ready(&self) -> Option<PartitionId> {
        self.is_serving()
            .then(|| self.ready.borrow_mut().pop_front())?
    }

    pub fn begin_poll(&self, runtime: &mut PartitionRuntime) {
        debug_assert!(runtime.run_state.is_ready);
        runtime.run_state.is_ready = false;
    }

    /// Has a partition polled at `time` or before. An earlier timer stays, since an early poll does
    /// no harm and moving a timer has a cost.
    pub fn schedule_by(&self, runtime: &mut PartitionRuntime, time: Time) {
        if time < runtime.run_state.timer {
            self.cancel_timer(runtime);
            let id = runtime.partition.id();
            self.timers.borrow_mut().insert((time, id));
            runtime.run_state.timer = time;
        }
    }

    pub fn cancel_timer(&self, runtime: &mut PartitionRuntime) {
        let time = std::mem::replace(&mut runtime.run_state.timer, Time::NEVER);
        if time != Time::NEVER {
            let id = runtime.partition.id();
            let was_set = self.timers.borrow_mut().remove(&(time, id));
            debug_assert!(was_set);
        }
    }

    /// The earliest timer, and its partition.
    pub fn next_timer(&self) -> Option<(Time, PartitionId)> {
        self.timers.borrow().first().copied()
    }

    /// Has a partition looked at when the journal next makes progress.
    pub fn wait_for_journal(&self, runtime: &mut PartitionRuntime) {
        if !std::mem::replace(&mut runtime.run_state.waits_for_journal, true) {
            let id = runtime.partition.id();
            self.waiting_for_journal.borrow_mut().push(id);
        }
    }

    /// [`resume_after_journal`](Self::resume_after_journal) must follow for each that exists.
    pub fn take_waiting_for_journal(&self) -> Vec<PartitionId> {
        self.waiting_for_journal.take()
    }

    pub fn resume_after_journal(&self, runtime: &mut PartitionRuntime, must_wait_again: bool) {
        runtime.run_state.waits_for_journal = false;
        if must_wait_again {
            self.wait_for_journal(runtime);
        } else {
            self.schedule(runtime);
        }
    }
}
