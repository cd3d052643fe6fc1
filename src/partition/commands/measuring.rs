//! Stats. The `*_counts` methods give only those that need no message to be read.

use crate::model::error::Result;
use crate::model::ids::GroupId;
use crate::model::stats::{GroupOffsets, GroupStats, PartitionOffsets, TopicStats};
use crate::model::time::Time;
use crate::partition::group::stats;
use crate::partition::{BACKGROUND_FUEL, Partition, Stall, Turn};

impl Partition {
    pub fn offsets(&self) -> PartitionOffsets {
        PartitionOffsets {
            partition: self.id().index,
            start: self.log.start().0,
            end: self.log.committed().0,
        }
    }

    pub fn topic_counts(&self) -> TopicStats {
        self.log.counts()
    }

    pub fn topic_stats(&self, now: Time) -> TopicStats {
        TopicStats {
            hottest_keys: self.extras.hot_keys.report(now),
            ..self.topic_counts()
        }
    }

    pub fn group_offsets(&mut self, group: GroupId) -> GroupOffsets {
        stats::offsets(self.groups.refreshed(group), &self.log, self.settings.id())
    }

    pub fn group_counts(&mut self, group: GroupId) -> GroupStats {
        stats::counts(self.groups.refreshed(group), &self.log)
    }

    /// How many messages a group has lost since about the start of the broker.
    pub fn lost(&mut self, group: GroupId) -> u64 {
        self.groups.refreshed(group).ack_state().counters().lost
    }

    pub fn group_stats(&mut self, group: GroupId, now: Time) -> Result<GroupStats, Stall> {
        Ok(GroupStats {
            oldest_visible_age_ms: self.oldest_visible_age_ms(group, now)?,
            topic: self.topic_stats(now),
            ..self.group_counts(group)
        })
    }

    /// Brings a group's count of delayed messages up to date. After a restart, those that wait for
    /// a retry count as visible until this or a consumer has indexed them.
    pub fn count_delays(&mut self, group: GroupId, now: Time) -> Result<(), Stall> {
        let mut turn = Turn::background(now, BACKGROUND_FUEL, self.room);
        self.promote(group, &mut turn)?;
        self.catch_up(group, &mut turn)
    }

    pub fn oldest_visible_age_ms(&mut self, group: GroupId, now: Time) -> Result<u64, Stall> {
        // Only its schedule knows which of those messages are ready.
        if !self.groups.is_awake(group) && !self.log.needs_index().is_empty() {
            self.count_delays(group, now)?;
        }
        let group = self.groups.refreshed(group);
        let Some(offset) = stats::oldest_visible(group, &self.log) else {
            return Ok(0);
        };
        let aging = self.settings.aging();
        group.age_cache().age_ms(offset, &self.log, aging, now)
    }

    pub fn position_offsets(&self, group: GroupId) -> GroupOffsets {
        let next = self.extras.positions.next_offset(group, &self.log);
        let end = self.log.committed();
        GroupOffsets {
            partition: self.id().index,
            committed: next.0,
            end: end.0,
            lag: self.log.count_visible(next, end),
        }
    }

    pub fn position_counts(&self, group: GroupId) -> GroupStats {
        let lag = self.position_offsets(group).lag;
        GroupStats {
            visible: lag,
            lag,
            ..GroupStats::default()
        }
    }

    /// How long the first message at or after a position has been due.
    pub fn position_age_ms(&mut self, group: GroupId, now: Time) -> Result<u64, Stall> {
        let next = self.extras.positions.next_offset(group, &self.log);
        let Some(offset) = self.log.next_visible(next) else {
            return Ok(0);
        };
        let cache = self.extras.positions.age_cache(group);
        cache.age_ms(offset, &self.log, self.settings.aging(), now)
    }
}
