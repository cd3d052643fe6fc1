//! The broker's time and the wall clock's offset from it, as every thread reads them.
//!
//! [`crate::model::clock`] has the rules. The fields here are written at the start and when the
//! wall clock is set.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::Duration;

use crate::model::time::{ClockReading, Time, WallOffset, WallTime};
use crate::runtime::Clock;

/// A smaller change of the offset is taken for the time between two readings, so that stamps do not
/// jitter.
const TOLERANCE: Duration = Duration::from_millis(20);

pub struct BrokerClock {
    machine: Arc<dyn Clock>,
    /// Zero until recovery has shown where the last start's time ended.
    started_at_us: AtomicU64,
    /// What is added to the steady clock to give the broker's time. The sum wraps.
    base_us: AtomicU64,
    wall_offset_us: AtomicI64,
    /// The size of the leap that is pausing expiry, or zero.
    leap_ms: AtomicU64,
}

impl BrokerClock {
    pub fn new(machine: Arc<dyn Clock>) -> Self {
        let base_us = AtomicU64::new(micros(machine.elapsed()).wrapping_neg());
        Self {
            machine,
            started_at_us: 0.into(),
            base_us,
            wall_offset_us: 0.into(),
            leap_ms: 0.into(),
        }
    }

    pub fn start(&self, reading: ClockReading) {
        self.base_us.store(
            reading.time.0.wrapping_sub(micros(self.machine.elapsed())),
            Relaxed,
        );
        self.wall_offset_us.store(reading.wall_offset.0, Relaxed);
        self.started_at_us.store(reading.time.0, Relaxed);
    }

    #[inline]
    pub fn now(&self) -> Time {
        Time(
            self.base_us
                .load(Relaxed)
                .wrapping_add(micros(self.machine.elapsed())),
        )
    }

    /// Whatever an earlier start stored is older than this.
    pub fn started_at(&self) -> Time {
        Time(self.started_at_us.load(Relaxed))
    }

    pub fn uptime(&self) -> Duration {
        self.machine.elapsed()
    }

    pub fn wall_time(&self) -> WallTime {
        self.machine.wall()
    }

    pub fn reading(&self) -> ClockReading {
        self.reading_at(self.now())
    }

    /// Adds the wall offset to a time that was read a moment ago. This is where a step of the wall
    /// clock is noticed.
    #[inline]
    pub fn reading_at(&self, time: Time) -> ClockReading {
        let known = WallOffset(self.wall_offset_us.load(Relaxed));
        let wall_offset = if is_close(WallOffset::between(time, self.wall_time()), known) {
            known
        } else {
            self.measure(known)
        };
        ClockReading { time, wall_offset }
    }

    /// Reads the wall clock between two readings of the steady one, so that a preempted thread sees
    /// no false step.
    #[cold]
    fn measure(&self, known: WallOffset) -> WallOffset {
        let before = self.now();
        let measured = WallOffset::between(before, self.wall_time());
        if self.now() - before > TOLERANCE / 10 || is_close(measured, known) {
            return known;
        }
        // Of the threads that notice one step, the first decides its size.
        self.wall_offset_us
            .compare_exchange(known.0, measured.0, Relaxed, Relaxed)
            .map_or_else(WallOffset, |_| measured)
    }

    pub fn leap_ms(&self) -> u64 {
        self.leap_ms.load(Relaxed)
    }

    pub fn set_leap(&self, leap: Option<Duration>) {
        self.leap_ms
            .store(leap.map_or(0, |leap| leap.as_millis() as u64), Relaxed);
    }
}

fn is_close(one: WallOffset, other: WallOffset) -> bool {
    one.step_since(other).unsigned_abs() <= micros(TOLERANCE)
}

fn micros(span: Duration) -> u64 {
    span.as_micros() as u64
}
