//! When each run ended and how, which decides whether a confirmed write must have survived.

use std::time::Duration;

use crate::Durability;
use crate::sim::executor::Sim;

/// What `write` durability may lose in a power loss.
const UNSYNCED_WINDOW: Duration = Duration::from_millis(100);

/// Any moment of one run is before every moment of the next.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Moment {
    pub run: usize,
    time: Duration,
}

#[derive(Clone)]
pub struct Timeline {
    sim: Sim,
    ended_runs: Vec<EndedRun>,
}

#[derive(Clone)]
struct EndedRun {
    time: Duration,
    may_have_lost_writes: bool,
}

impl Moment {
    pub fn plus(self, span: Duration) -> Self {
        Self {
            time: self.time + span,
            ..self
        }
    }
}

impl Timeline {
    pub fn new(sim: &Sim) -> Self {
        Self {
            sim: sim.clone(),
            ended_runs: Vec::new(),
        }
    }

    pub fn now(&self) -> Moment {
        Moment {
            run: self.ended_runs.len(),
            time: self.sim.now(),
        }
    }

    pub fn end_run(&mut self) {
        self.ended_runs.push(EndedRun {
            time: self.sim.now(),
            may_have_lost_writes: false,
        });
    }

    /// Until a broker has started again, what the last one left unsynced can still be lost.
    pub fn lose_unsynced_writes(&mut self) {
        if let Some(run) = self.ended_runs.last_mut() {
            run.may_have_lost_writes = true;
        }
    }

    /// Whether a write that was confirmed at that moment must still be there.
    pub fn must_survive(&self, durability: Durability, confirmed: Moment) -> bool {
        let Some(end) = self.ended_runs.get(confirmed.run) else {
            return true;
        };
        match durability {
            Durability::Fsync => true,
            Durability::Write => {
                !end.may_have_lost_writes || confirmed.time + UNSYNCED_WINDOW < end.time
            }
            Durability::Memory => false,
        }
    }
}
