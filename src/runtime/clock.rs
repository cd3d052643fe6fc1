//! The two clocks of a machine.

use std::time::{Duration, Instant, SystemTime};

use crate::model::time::WallTime;

pub trait Clock: Send + Sync {
    /// The calendar time, which may jump either way.
    fn wall(&self) -> WallTime;

    /// The time since some fixed moment, which never jumps.
    fn elapsed(&self) -> Duration;
}

pub struct SystemClock(Instant);

impl Default for SystemClock {
    fn default() -> Self {
        Self(Instant::now())
    }
}

impl Clock for SystemClock {
    fn wall(&self) -> WallTime {
        SystemTime::now().into()
    }

    fn elapsed(&self) -> Duration {
        self.0.elapsed()
    }
}
