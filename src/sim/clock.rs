//! The simulated machine's steady clock and wall clock.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::executor::Sim;
use crate::model::time::WallTime;
use crate::runtime::Clock;

/// A day in 2027.
const FIRST_WALL_US: i64 = 1_800_000_000_000_000;
const HOUR_US: i64 = 3_600_000_000;

#[derive(Default)]
pub struct SimClock {
    elapsed_us: AtomicU64,
    wall_skew_us: AtomicI64,
    jumps: AtomicU64,
}

#[derive(Clone, Copy)]
pub struct WallReading {
    pub time: WallTime,
    /// How often the wall clock had been set.
    pub jumps: u64,
}

impl Clock for SimClock {
    fn wall(&self) -> WallTime {
        let start_us = FIRST_WALL_US + self.wall_skew_us.load(Relaxed);
        WallTime(start_us.cast_unsigned() + self.elapsed_us.load(Relaxed))
    }

    fn elapsed(&self) -> Duration {
        Duration::from_micros(self.elapsed_us.load(Relaxed))
    }
}

impl SimClock {
    pub fn advance_to(&self, time: Duration) {
        self.elapsed_us.fetch_max(time.as_micros() as u64, Relaxed);
    }

    pub fn read_wall(&self) -> WallReading {
        WallReading {
            time: self.wall(),
            jumps: self.jumps.load(Relaxed),
        }
    }

    /// Whether the wall clock has been set years back.
    pub fn is_far_behind(&self) -> bool {
        self.wall_skew_us.load(Relaxed) < -FIRST_WALL_US / 2
    }

    /// Sets the wall clock a few hours either way, years either way, or back to the right time.
    pub fn jump(&self, sim: &Sim) {
        let old_skew_us = self.wall_skew_us.load(Relaxed);
        let skew_us = match sim.pick(&[0, 0, 1, 2, 3, 3]) {
            0 => old_skew_us + sim.rng().i64(-3 * HOUR_US..3 * HOUR_US),
            1 => 3650 * 24 * HOUR_US,
            2 => 1000 * HOUR_US - FIRST_WALL_US,
            _ => 0,
        };
        self.wall_skew_us.store(skew_us, Relaxed);
        self.jumps.fetch_add(1, Relaxed);
        match (skew_us - old_skew_us) / HOUR_US {
            25.. => sim.record("a leap of the clock forward"),
            ..-24 => sim.record("a leap of the clock back"),
            _ => sim.record("a clock jump"),
        }
    }
}
