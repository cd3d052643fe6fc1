//! What the broker concludes from the wall clock being set. This is pure logic, and its state is
//! kept in the catalog.
//!
//! While the broker runs, its [`Time`] follows the steady clock, so setting the wall clock only
//! changes the offset between the two. While it is stopped, the wall clock is the only measure of
//! how much time has passed:
//!
//! | The wall clock at a start | The broker's time |
//! |---|---|
//! | up to a day ahead | moves forward by that much |
//! | behind | goes on from where it stopped |
//! | more than a day ahead | goes on from where it stopped, and the gap is kept as a [`Downtime`] |
//!
//! A leap of more than a day, at a start or later, pauses expiry for ten minutes. If the clock
//! comes back, the leap was an error, and only what is left of the gap was downtime. Downtime is
//! counted by backdating what was stored before it, and never by moving the broker's time, which
//! would also age what has been stored since.
//!
//! A leap that undoes an earlier setback of the clock, or much of one, is a correction and not
//! downtime.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::time::{ClockReading, Time, WallOffset, WallTime};

/// A longer step of the wall clock is a leap.
pub const LEAP: Duration = Duration::from_secs(86_400);
const LEAP_US: i64 = LEAP.as_micros() as i64;
/// How long expiry is paused after a leap. Only time for which the broker runs counts.
pub const EXPIRY_PAUSE: Duration = Duration::from_secs(600);
/// Beyond this the oldest is forgotten, which makes the messages from before it seem younger.
const MAX_DOWNTIMES: usize = 1024;
/// Beyond this the oldest setback is forgotten.
const MAX_SETBACKS: usize = 64;
/// After a setback, a longer leap is far more likely to be a correction than a stop.
const YEAR_US: i64 = 365 * LEAP_US;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClockState {
    /// The last moment at which the broker is known to have run.
    latest: ClockReading,
    leap: Option<Leap>,
    /// The offset from before each time that the clock went back by more than a day, until the
    /// clock returns to it. The nearest is last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    offsets_before_setbacks: Vec<WallOffset>,
    /// Oldest first.
    downtimes: Vec<Downtime>,
}

/// A forward leap that has been neither undone nor accepted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Leap {
    offset_before: WallOffset,
    accept_at: Time,
}

/// A stop that the broker's time did not cover, because the wall clock was more than a day off at
/// the next start.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Downtime {
    /// The broker's time at that start.
    ended_at: Time,
    offset_before: WallOffset,
    /// The most that it can have been. It only falls, so a later error of the clock cannot age any
    /// message.
    limit_us: i64,
    /// How much of it counts towards ages and delays.
    counted_us: u64,
}

impl ClockState {
    pub fn latest(&self) -> ClockReading {
        self.latest
    }

    /// How far the wall clock has leapt, for as long as that pauses expiry.
    pub fn leap(&self) -> Option<Duration> {
        let step_us = self.latest.wall_offset.step_since(self.leap?.offset_before);
        Some(Duration::from_micros(step_us.unsigned_abs()))
    }

    /// Chooses the time at which a broker starts, which [`Self::latest`] then gives.
    pub fn start(&mut self, wall: WallTime) {
        let ClockReading {
            time: stopped_at,
            wall_offset: offset_before,
        } = self.latest;
        if stopped_at == Time::ZERO {
            self.latest.time = Time(wall.0.max(1));
            return;
        }
        // Whatever was stored before this start is strictly older than it.
        let time = stopped_at + Duration::from_micros(1);
        let wall_offset = WallOffset::between(time, wall);
        let gap_us = wall_offset.step_since(offset_before);
        if (0..=LEAP_US).contains(&gap_us) {
            let gap = Duration::from_micros(gap_us.unsigned_abs());
            self.latest.time = time + gap;
            if let Some(leap) = &mut self.leap {
                leap.accept_at = leap.accept_at + gap;
            }
            return;
        }
        if gap_us.unsigned_abs() > LEAP_US.unsigned_abs() {
            let corrected_to = self.setback_undone_by(wall_offset);
            if gap_us > 0 && corrected_to.is_none() && self.leap.is_some() {
                // The clock has advanced from the last leap, which confirms that leap. A broker
                // that never runs for ten minutes gets no other confirmation.
                self.count_downtimes();
            }
            // The part of the gap that only corrects a setback is not downtime.
            let start = ClockReading { time, wall_offset };
            self.add_downtime(start, corrected_to.unwrap_or(offset_before));
        }
        self.observe(ClockReading { time, wall_offset });
    }

    /// Returns the offset from before the furthest setback that a step to `offset` corrects.
    ///
    /// A step that stops short of such an offset could also be a real stop, after a clock that was
    /// ahead has been put right. It is taken for a correction if it undoes most of the setback, or
    /// more than a year of it. A mistake in that direction only makes messages seem younger.
    fn setback_undone_by(&self, offset: WallOffset) -> Option<WallOffset> {
        let mut undone = None;
        for &earlier in self.offsets_before_setbacks.iter().rev() {
            let step_us = offset.step_since(undone.unwrap_or(self.latest.wall_offset));
            let remaining_us = earlier.step_since(offset);
            if remaining_us > LEAP_US && step_us <= remaining_us.min(YEAR_US) {
                break;
            }
            undone = Some(earlier);
        }
        undone
    }

    fn add_downtime(&mut self, start: ClockReading, offset_before: WallOffset) {
        if self.downtimes.len() >= MAX_DOWNTIMES {
            self.downtimes.remove(0);
        }
        let limit_us = start.wall_offset.step_since(offset_before).max(LEAP_US);
        self.downtimes.push(Downtime {
            ended_at: start.time,
            offset_before,
            limit_us,
            counted_us: 0,
        });
    }

    /// Takes in a reading from a broker that was running. One that is not the latest is ignored.
    pub fn observe(&mut self, reading: ClockReading) {
        if reading.time < self.latest.time {
            return;
        }
        let previous = std::mem::replace(&mut self.latest, reading).wall_offset;
        let is_leap_since = |earlier| reading.wall_offset.step_since(earlier) > LEAP_US;
        let is_setback_since = |earlier| reading.wall_offset.step_since(earlier) < -LEAP_US;
        let setbacks = &mut self.offsets_before_setbacks;
        setbacks.retain(|earlier| is_setback_since(*earlier));
        if is_setback_since(previous) {
            setbacks.push(previous);
            // If the last leap was an error too, the clock will return to where it was before that.
            let before_leap = self.leap.map(|leap| leap.offset_before);
            setbacks.extend(before_leap.filter(|earlier| is_setback_since(*earlier)));
            setbacks.drain(..setbacks.len().saturating_sub(MAX_SETBACKS));
        }
        if is_leap_since(previous) {
            let offset_before = self.leap.map_or(previous, |leap| leap.offset_before);
            self.leap = Some(Leap {
                offset_before,
                accept_at: reading.time + EXPIRY_PAUSE,
            });
        }
        self.leap
            .take_if(|leap| reading.time >= leap.accept_at || !is_leap_since(leap.offset_before));
        if self.leap.is_none() {
            self.count_downtimes();
        }
    }

    /// A stop's length is the growth of the wall offset since before it, minus the lengths of later
    /// stops.
    fn count_downtimes(&mut self) {
        let mut unexplained = self.latest.wall_offset;
        for downtime in self.downtimes.iter_mut().rev() {
            let length_us = unexplained.step_since(downtime.offset_before);
            // Outside this range the clock is wrong now, and says nothing about that stop.
            if (-LEAP_US..=downtime.limit_us).contains(&length_us) {
                downtime.limit_us = length_us.max(0);
                downtime.counted_us = downtime.limit_us.unsigned_abs();
            }
            unexplained.0 = unexplained.0.saturating_sub_unsigned(downtime.counted_us);
        }
        self.downtimes.retain(|downtime| downtime.limit_us > 0);
    }

    pub fn aging(&self) -> Aging {
        let counted = self
            .downtimes
            .iter()
            .filter(|downtime| downtime.counted_us > 0);
        let rules = AgingRules {
            is_expiry_paused: self.leap.is_some(),
            downtimes: counted
                .map(|downtime| (downtime.ended_at, downtime.counted_us))
                .collect(),
        };
        Aging((rules != AgingRules::default()).then(|| Arc::new(rules)))
    }
}

/// How a partition measures ages. With a clock that has never leapt, it is empty and changes
/// nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Aging(Option<Arc<AgingRules>>);

#[derive(Debug, Default, PartialEq)]
struct AgingRules {
    is_expiry_paused: bool,
    /// When each ended, and its length in microseconds. Oldest first.
    downtimes: Vec<(Time, u64)>,
}

impl Aging {
    #[cfg(test)]
    pub fn with_downtime(ended_at: Time, length: Duration) -> Self {
        Self(Some(Arc::new(AgingRules {
            is_expiry_paused: false,
            downtimes: vec![(ended_at, length.as_micros() as u64)],
        })))
    }

    /// Whether nothing may be deleted for its age.
    #[inline]
    pub fn is_expiry_paused(&self) -> bool {
        self.0.as_ref().is_some_and(|rules| rules.is_expiry_paused)
    }

    /// Moves a time back by the downtime since then, so that a span measured from it includes that
    /// downtime.
    #[inline]
    pub fn backdate(&self, time: Time) -> Time {
        let Some(rules) = &self.0 else { return time };
        let since = rules
            .downtimes
            .iter()
            .rev()
            .take_while(|(ended_at, _)| time < *ended_at);
        Time(since.fold(time.0, |time, (_, length_us)| {
            time.saturating_sub(*length_us)
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: u64 = 60_000_000;
    const HOUR: u64 = 60 * MINUTE;
    const DAY: u64 = 24 * HOUR;
    const TEN_YEARS: u64 = 3650 * DAY;
    const TODAY: u64 = 20_000 * DAY;

    fn started(wall: u64) -> ClockState {
        let mut clock = ClockState::default();
        clock.start(WallTime(wall));
        clock
    }

    fn run(clock: &mut ClockState, span: u64, wall_afterwards: u64) {
        let time = Time(clock.latest.time.0 + span);
        clock.observe(ClockReading {
            time,
            wall_offset: WallOffset::between(time, WallTime(wall_afterwards)),
        });
    }

    /// Asserts the age of something that was stored at `stored_at`.
    #[track_caller]
    fn assert_age(clock: &ClockState, stored_at: Time, expected: u64) {
        assert_eq!(
            clock.latest.time - clock.aging().backdate(stored_at),
            Duration::from_micros(expected)
        );
    }

    #[test]
    fn correction_while_running_ages_nothing() {
        let mut clock = started(HOUR);
        run(&mut clock, MINUTE, TODAY);
        assert!(clock.aging().is_expiry_paused());
        clock.start(WallTime(TODAY + MINUTE));
        run(&mut clock, HOUR, TODAY + MINUTE + HOUR);
        assert_eq!(clock.aging(), Aging::default());
        assert_age(&clock, Time(HOUR), HOUR + 2 * MINUTE);
    }

    #[test]
    fn long_stop_counts_after_the_pause_and_only_for_what_is_older() {
        let mut clock = started(TODAY);
        clock.start(WallTime(TODAY + 8 * DAY));
        let restarted_at = clock.latest.time;
        run(&mut clock, 9 * MINUTE, TODAY + 8 * DAY + 9 * MINUTE);
        assert!(clock.aging().is_expiry_paused());
        run(&mut clock, MINUTE, TODAY + 8 * DAY + 10 * MINUTE);
        assert!(!clock.aging().is_expiry_paused());
        assert_age(&clock, Time(TODAY), 8 * DAY + 10 * MINUTE);
        assert_age(&clock, restarted_at, 10 * MINUTE);
    }

    #[test]
    fn pause_does_not_run_out_while_the_broker_is_stopped() {
        let mut clock = started(TODAY);
        clock.start(WallTime(TODAY + TEN_YEARS));
        clock.start(WallTime(TODAY + TEN_YEARS + HOUR));
        run(&mut clock, MINUTE, TODAY + TEN_YEARS + HOUR + MINUTE);
        assert!(clock.aging().is_expiry_paused());
    }

    #[test]
    fn clock_that_comes_back_leaves_the_real_downtime() {
        for wrong_start in [TODAY + TEN_YEARS, DAY] {
            for running in [MINUTE, HOUR] {
                let mut clock = started(TODAY);
                clock.start(WallTime(wrong_start));
                run(&mut clock, running, wrong_start + running);
                run(&mut clock, MINUTE, TODAY + 2 * HOUR + running + MINUTE);
                run(&mut clock, HOUR, TODAY + 3 * HOUR + running + MINUTE);
                assert!(!clock.aging().is_expiry_paused());
                assert_age(&clock, Time(TODAY), 3 * HOUR + running + MINUTE);
            }
        }
    }

    #[test]
    fn clock_that_is_far_ahead_then_far_behind_and_then_right_ages_nothing() {
        let mut clock = started(TODAY);
        run(&mut clock, MINUTE, TODAY + TEN_YEARS);
        run(&mut clock, MINUTE, DAY);
        clock.start(WallTime(TODAY + 2 * MINUTE));
        run(&mut clock, HOUR, TODAY + 2 * MINUTE + HOUR);
        assert_age(&clock, Time(TODAY), 2 * MINUTE + HOUR + 1);
    }

    #[test]
    fn clock_that_comes_back_at_a_restart_ends_the_pause() {
        let mut clock = started(TODAY);
        clock.start(WallTime(TODAY + TEN_YEARS));
        clock.start(WallTime(TODAY + HOUR));
        assert!(!clock.aging().is_expiry_paused());
        assert_eq!(clock.latest.wall(), WallTime(TODAY + HOUR));
        assert_age(&clock, Time(TODAY), HOUR);
    }

    #[test]
    fn later_error_of_the_clock_does_not_lengthen_a_stop() {
        let mut clock = started(TODAY);
        clock.start(WallTime(TODAY + TEN_YEARS));
        run(&mut clock, MINUTE, TODAY + 2 * MINUTE);
        run(&mut clock, MINUTE, TODAY + 30 * DAY);
        run(&mut clock, HOUR, TODAY + 30 * DAY + HOUR);
        assert_age(&clock, Time(TODAY), HOUR + 3 * MINUTE);
    }

    #[test]
    fn start_in_1970_and_then_with_the_right_clock_counts_only_the_real_stop() {
        for stop in [HOUR, 3 * DAY] {
            let mut clock = started(TODAY);
            for wrong_start in [HOUR, MINUTE] {
                clock.start(WallTime(wrong_start));
                run(&mut clock, MINUTE, wrong_start + MINUTE);
            }
            clock.start(WallTime(TODAY + stop));
            run(&mut clock, HOUR, TODAY + stop + HOUR);
            assert!(!clock.aging().is_expiry_paused());
            assert_age(&clock, Time(TODAY), stop + HOUR);
        }
    }

    #[test]
    fn clock_that_moves_among_earlier_years_ages_nothing() {
        const DATES: [u64; 4] = [DAY, TEN_YEARS, TODAY - 700 * DAY, TODAY];

        /// Tries every order of dates, each set during a stop and during a run.
        fn explore(clock: &ClockState, steps: u32) {
            let elapsed = clock.latest.time.0 - TODAY;
            let age = clock.latest.time - clock.aging().backdate(Time(TODAY));
            assert!(age < Duration::from_micros(DAY), "{clock:#?}");
            if steps == 0 {
                return;
            }
            for date in DATES {
                for running in [MINUTE, HOUR] {
                    let wall = date + elapsed + MINUTE;
                    let mut restarted = clock.clone();
                    restarted.start(WallTime(wall));
                    let mut set_while_running = clock.clone();
                    run(&mut set_while_running, MINUTE, wall);
                    for mut next in [restarted, set_while_running] {
                        run(&mut next, running, wall + running);
                        explore(&next, steps - 1);
                    }
                }
            }
        }

        explore(&started(TODAY), 5);
    }

    #[test]
    fn start_that_undoes_most_of_a_setback_ages_nothing() {
        let mut clock = started(TODAY);
        for wall in [TODAY - 100 * DAY, TODAY - 30 * DAY] {
            clock.start(WallTime(wall));
            run(&mut clock, HOUR, wall + HOUR);
        }
        assert_eq!(clock.aging(), Aging::default());
    }

    #[test]
    fn return_from_a_setback_does_not_confirm_a_leap_on_the_way() {
        let mut clock = started(TODAY);
        for wall in [TODAY - 100 * DAY, TODAY - 90 * DAY, TODAY + HOUR] {
            clock.start(WallTime(wall));
        }
        run(&mut clock, HOUR, TODAY + 2 * HOUR);
        assert_age(&clock, Time(TODAY), 2 * HOUR);
    }

    #[test]
    fn long_stop_counts_after_a_clock_that_was_ahead_has_been_put_right() {
        let mut clock = started(TODAY + TEN_YEARS);
        run(&mut clock, MINUTE, TODAY);
        let stopped_at = clock.latest.time;
        clock.start(WallTime(TODAY + 8 * DAY));
        run(&mut clock, HOUR, TODAY + 8 * DAY + HOUR);
        assert_age(&clock, stopped_at, 8 * DAY + HOUR);
    }

    #[test]
    fn long_stop_counts_at_the_next_one_if_the_run_between_was_short() {
        let mut clock = started(TODAY);
        for stop in 1..=3 {
            clock.start(WallTime(TODAY + stop * 2 * DAY));
            run(&mut clock, MINUTE, TODAY + stop * 2 * DAY + MINUTE);
        }
        // The last stop is still in doubt, and each start takes a microsecond.
        assert_age(&clock, Time(TODAY), 4 * DAY + 2 * MINUTE + 1);
    }

    #[test]
    fn long_stops_add_up() {
        let mut clock = started(TODAY);
        for stop in 1..=3 {
            clock.start(WallTime(TODAY + stop * 3 * DAY));
            run(&mut clock, HOUR, TODAY + stop * 3 * DAY + HOUR);
            assert_age(&clock, Time(TODAY), stop * 3 * DAY + HOUR);
        }
    }
}
