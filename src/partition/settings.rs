//! What a partition is told from outside: which partition it is, its topic's settings, which start
//! of the broker this is, and how the broker's time relates to the wall clock.
//!
//! Only the wall offset is durable. The shard supplies the rest again at each start.

use std::sync::Arc;

use super::Boot;
use super::paging::Paging;
use crate::model::clock::Aging;
use crate::model::config::TopicConfig;
use crate::model::ids::PartitionId;
use crate::model::packed::Attributes;
use crate::model::time::{ClockReading, Time, WallTime};

pub struct PartitionSettings {
    id: PartitionId,
    config: Arc<TopicConfig>,
    boot: Boot,
    aging: Aging,
    /// The wall offset that messages are stamped by, and when it was set.
    clock: ClockReading,
    #[cfg(test)]
    pub has_tiny_extents: bool,
}

impl PartitionSettings {
    pub fn new(id: PartitionId, config: Arc<TopicConfig>, boot: Boot) -> Self {
        Self {
            id,
            config,
            boot,
            aging: Aging::default(),
            clock: ClockReading::default(),
            #[cfg(test)]
            has_tiny_extents: false,
        }
    }

    #[inline]
    pub fn id(&self) -> PartitionId {
        self.id
    }

    #[inline]
    pub fn config(&self) -> &Arc<TopicConfig> {
        &self.config
    }

    #[inline]
    pub fn boot(&self) -> Boot {
        self.boot
    }

    #[inline]
    pub fn aging(&self) -> &Aging {
        &self.aging
    }

    #[inline]
    pub fn clock(&self) -> ClockReading {
        self.clock
    }

    #[inline]
    pub fn paging(&self) -> &'static Paging {
        #[cfg(test)]
        if self.has_tiny_extents {
            return &Paging::TINY;
        }
        &Paging::DEFAULT
    }

    pub fn set_config(&mut self, config: Arc<TopicConfig>) {
        self.config = config;
    }

    pub fn set_boot(&mut self, boot: Boot) {
        self.boot = boot;
    }

    pub fn set_aging(&mut self, aging: Aging) {
        self.aging = aging;
    }

    pub fn set_clock(&mut self, clock: ClockReading) {
        self.clock = clock;
    }

    /// The stamp of a block that is stored at `now`.
    pub fn stamp(&self, now: Time) -> ClockReading {
        ClockReading {
            time: now,
            wall_offset: self.clock.wall_offset,
        }
    }

    /// Where an earlier moment lies on the calendar, by the wall clock as it is set now.
    #[inline]
    pub fn wall_time(&self, time: Time) -> WallTime {
        self.aging.backdate(time) + self.clock.wall_offset
    }

    /// The earliest that a message stored at `stored_at` can be too old for the topic.
    #[inline]
    pub fn age_limit(&self, stored_at: Time) -> Time {
        self.config.max_age_ms.map_or(Time::NEVER, |age_ms| {
            self.aging.backdate(stored_at).plus_ms(age_ms)
        })
    }

    /// When a message expires, by its own time to live or by the topic's age limit. Both count from
    /// when it is due.
    #[inline]
    pub fn expiry(&self, attributes: Option<&Attributes<'_>>, stored_at: Time) -> Time {
        let by_age = self.age_limit(stored_at);
        attributes.map_or(by_age, |attributes| {
            let by_ttl = attributes.expiry(self.aging.backdate(stored_at));
            by_ttl.min(by_age.plus_ms(attributes.delay_ms.unwrap_or(0)))
        })
    }
}
