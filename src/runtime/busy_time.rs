//! How busy a core is.

use std::ops::Add;
use std::time::Duration;

/// Nothing preempts a task, so one step this long delays everything else on its core.
const STALL: Duration = Duration::from_millis(10);

/// Running totals over steps of work. They are in wall time, so they also show a core that was
/// taken away mid-step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BusyTime {
    pub busy: Duration,
    pub stalls: u64,
}

impl BusyTime {
    pub fn of_step(span: Duration) -> Self {
        Self {
            busy: span,
            stalls: u64::from(span >= STALL),
        }
    }
}

impl Add for BusyTime {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self {
            busy: self.busy + more.busy,
            stalls: self.stalls + more.stalls,
        }
    }
}
