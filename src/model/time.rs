//! The two time scales: the broker's own, which measures spans, and the calendar, which users see.
//!
//! The wall clock can be set to anything at any moment, so no lease, delay or age is measured on
//! it.

use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A moment on the broker's own scale, in microseconds. It never goes back, even across a restart.
///
/// It equals the wall clock when a data directory is created, and differs by a [`WallOffset`] once
/// that clock is set.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct Time(pub u64);

/// A moment on the calendar, in microseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WallTime(pub u64);

/// How far the wall clock is ahead of the broker's time, in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct WallOffset(pub i64);

/// One moment on both scales.
#[cfg(feature = "engine")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClockReading {
    pub time: Time,
    pub wall_offset: WallOffset,
}

impl Time {
    pub const ZERO: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    #[cfg(test)]
    pub fn from_ms(ms: u64) -> Self {
        Self::ZERO.plus_ms(ms)
    }

    pub fn plus_ms(self, ms: u64) -> Self {
        Self(self.0.saturating_add(ms.saturating_mul(1000)))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(to_us(span)))
    }
}

impl Add<WallOffset> for Time {
    type Output = WallTime;

    fn add(self, offset: WallOffset) -> WallTime {
        WallTime(self.0.saturating_add_signed(offset.0))
    }
}

impl Sub for Time {
    type Output = Duration;

    /// Zero when `earlier` is in fact later.
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl WallTime {
    pub fn from_ms(ms: u64) -> Self {
        Self(ms.saturating_mul(1000))
    }

    pub fn as_ms(self) -> u64 {
        self.0 / 1000
    }
}

impl Sub for WallTime {
    type Output = Duration;

    /// Zero when `earlier` is in fact later.
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl From<SystemTime> for WallTime {
    fn from(time: SystemTime) -> Self {
        Self(to_us(time.duration_since(UNIX_EPOCH).unwrap_or_default()))
    }
}

impl From<WallTime> for SystemTime {
    fn from(time: WallTime) -> Self {
        UNIX_EPOCH + Duration::from_micros(time.0)
    }
}

#[cfg(feature = "engine")]
impl WallOffset {
    pub fn between(time: Time, wall: WallTime) -> Self {
        Self(wall.0.wrapping_sub(time.0).cast_signed())
    }

    /// How far forward the wall clock has been set since the offset was `earlier`, in microseconds.
    pub fn step_since(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

#[cfg(feature = "engine")]
impl ClockReading {
    pub fn wall(self) -> WallTime {
        self.time + self.wall_offset
    }
}

fn to_us(span: Duration) -> u64 {
    u64::try_from(span.as_micros()).unwrap_or(u64::MAX)
}

/// Whole milliseconds, rounded up so that no delay or lease comes out shorter than asked.
pub fn to_ms(span: Duration) -> u64 {
    u64::try_from(span.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}
