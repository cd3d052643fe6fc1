//! Ids and offsets that have never been given out, for when the record of those that have is lost
//! or out of date.
//!
//! After a restore or a repair, only the calendar can tell how far a partition may have got. So
//! offsets continue from a number that grows with the date, faster than a partition takes messages.
//! It stays below 2^53, which JSON readers hold exactly, until the year 2083.

use std::time::Duration;

use super::catalog::{Catalog, MAX_ID};
use crate::model::ids::{GroupId, Offset, TopicId};
use crate::model::time::WallTime;

/// The start of 2026. Format 1 went on from the time in microseconds, so the faster growth begins
/// after that.
const FAST_GROWTH_FROM: WallTime = WallTime(1_767_225_600_000_000);
/// From then on, in offsets per microsecond.
const GROWTH: u64 = 4;
/// How far ahead of the last known time to look, when the clock is behind that time and so cannot
/// be trusted.
const MARGIN: Duration = Duration::from_secs(365 * 86_400);

/// The fewest ids that are skipped when the next one is already ahead of the clock.
const MIN_SKIP: u64 = 1 << 36;

/// The first topic id, group id and offset that are safe to give out.
#[derive(Clone, Copy)]
pub struct FreshIds(WallTime);

impl FreshIds {
    pub fn at(now: WallTime, catalog: &Catalog) -> Self {
        let last_known = catalog.clock.latest().wall();
        if now >= last_known {
            return Self(now);
        }
        // Even a wrong clock advances, so two restores of one backup get different ids.
        let margin_us = MARGIN.as_micros() as u64;
        Self(WallTime(
            last_known.0.saturating_add(margin_us + now.0 % margin_us),
        ))
    }

    pub fn offset(self) -> Offset {
        let extra = self
            .0
            .0
            .saturating_sub(FAST_GROWTH_FROM.0)
            .saturating_mul(GROWTH - 1);
        Offset(self.0.0.saturating_add(extra).min(Offset::LIMIT.0 / 2))
    }

    /// `next` is ahead of the date if the clock once was. What is skipped then still grows with the
    /// time.
    fn id_after(self, next: u64) -> u64 {
        let by_date = self.0.0.min(MAX_ID / 2);
        if by_date > next {
            by_date
        } else {
            (next + MIN_SKIP + by_date % MIN_SKIP).min(MAX_ID)
        }
    }

    /// Makes new topics, groups and registered schemas use fresh ids, and new partitions of
    /// existing topics use fresh offsets.
    pub fn apply_to(self, catalog: &mut Catalog) {
        let generation = &mut catalog.generation;
        generation.next_topic = TopicId(self.id_after(generation.next_topic.0));
        generation.next_group = GroupId(self.id_after(generation.next_group.0));
        catalog.registry.skip_ids();
        for (topic, _) in catalog.topics.values_mut() {
            topic.first_offset_of_new_partitions =
                topic.first_offset_of_new_partitions.max(self.offset().0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_that_are_ahead_of_the_clock_are_skipped_too() {
        let next = 2 * FAST_GROWTH_FROM.0;
        let [first, second] = [0, 1_000_000]
            .map(|later| FreshIds(WallTime(FAST_GROWTH_FROM.0 + later)).id_after(next));
        assert!(first >= next + MIN_SKIP && second >= next + MIN_SKIP);
        assert!(first.abs_diff(second) >= 1_000_000);
    }
}
