//! How a partition follows the wall clock: the offset that it stamps messages by, and the downtime
//! that ages them.

use super::Partition;
use super::group::ack_state::Phase;
use super::record::{Record, Return};
use crate::model::clock::{Aging, LEAP};
use crate::model::time::{ClockReading, Time, WallOffset, WallTime};

impl Partition {
    /// The wall offset that was last logged, and when.
    pub fn clock(&self) -> ClockReading {
        self.clock
    }

    /// The offset is logged ahead of the messages that it stamps, so a start after a crash knows of
    /// it too.
    #[inline]
    pub fn set_clock(&mut self, reading: ClockReading) {
        if reading.wall_offset != self.clock.wall_offset {
            self.log(
                Record::SetWallOffset {
                    wall_offset: reading.wall_offset,
                },
                reading.time,
            );
        }
    }

    /// Takes on a snapshot's `clock`.
    pub fn restore_clock(&mut self, clock: ClockReading) {
        self.clock = clock;
    }

    pub(super) fn stamp(&self, now: Time) -> ClockReading {
        ClockReading {
            time: now,
            wall_offset: self.clock.wall_offset,
        }
    }

    /// Where an earlier moment lies on the calendar, by the wall clock as it is set now.
    #[inline]
    pub(super) fn wall_time(&self, time: Time) -> WallTime {
        self.aging.backdate(time) + self.clock.wall_offset
    }

    pub(super) fn apply_wall_offset(&mut self, wall_offset: WallOffset, at: Time) {
        self.clock = ClockReading {
            time: at,
            wall_offset,
        };
    }

    /// Changes how ages are measured. Offers must have been recalled.
    pub fn set_aging(&mut self, aging: &Aging) {
        if self.aging == *aging {
            return;
        }
        self.aging = aging.clone();
        self.sweeps.look_again();
        self.reset_delay_index();
        for group in &mut self.groups {
            group.discard_schedule();
            group.oldest = None;
        }
    }

    /// The same for a partition that is serving, whose deadlines were all worked out under the old
    /// rules.
    pub fn change_aging(&mut self, aging: &Aging, now: Time) {
        for at in 0..self.groups.len() {
            self.shorten_waits(at, aging, now);
        }
        if let Some(extras) = &mut self.extras {
            extras
                .expiries
                .values_mut()
                .for_each(|earliest| *earliest = Time::ZERO);
        }
        self.set_aging(aging);
    }

    /// Takes a long stop that now counts off the leases and retry delays from before it.
    ///
    /// A short stop is left out: its consumers may still be running, and may have extended their
    /// leases since.
    fn shorten_waits(&mut self, at: usize, aging: &Aging, now: Time) {
        let group = self.groups[at].id;
        let mut records = Vec::new();
        for (offset, delivery) in self.groups[at].ack_state.sorted_deliveries() {
            let downtime =
                self.aging.backdate(delivery.first_at) - aging.backdate(delivery.first_at);
            if downtime <= LEAP || delivery.token.epoch == self.boot.epoch || delivery.is_pinned {
                continue;
            }
            let shortened = |deadline: Time| now + (deadline - now).saturating_sub(downtime);
            match delivery.phase {
                Phase::Leased { until } => records.push(Record::Extend {
                    group,
                    offset,
                    until: shortened(until),
                }),
                Phase::Waiting { due } if due > now => {
                    records.push(Record::Requeue {
                        group,
                        offset,
                        due: shortened(due),
                        why: Return::Reschedule,
                    });
                }
                Phase::Waiting { .. } | Phase::Moving { .. } => {}
            }
        }
        for record in records {
            self.log(record, now);
        }
    }
}
