//! Reading and changing a partition's settings and groups.

use std::sync::Arc;

use crate::model::clock::Aging;
use crate::model::config::{GroupConfig, TopicConfig};
use crate::model::ids::{GroupId, Offset, PartitionId};
use crate::model::time::{ClockReading, Time};
use crate::partition::group::settle::Settler;
use crate::partition::{GroupSpec, Partition, Record};

impl Partition {
    pub fn id(&self) -> PartitionId {
        self.settings.id()
    }

    pub fn config(&self) -> &Arc<TopicConfig> {
        self.settings.config()
    }

    pub fn has_group(&self, id: GroupId) -> bool {
        self.groups.peek(id).is_some()
    }

    pub fn group_config(&self, group: GroupId) -> &GroupConfig {
        self.groups.get(group).config()
    }

    /// Adopts the catalog's settings and groups. Offers must have been recalled.
    pub fn configure(&mut self, config: Arc<TopicConfig>, groups: &[GroupSpec], now: Time) {
        let changes_overflow = config.drops_for_room() != self.config().drops_for_room();
        let retention = config.retention;
        if config != *self.config() {
            self.groups.wake_all();
        }
        self.settings.set_config(config);
        if changes_overflow {
            self.log.reset_delay_index(&self.settings);
        }
        self.expiry.restart_sweeps();
        if let Some(extras) = self.extras.get_mut() {
            extras.compaction.reconsider();
        }
        self.forget_other_positions(groups, now);
        for spec in groups.iter().filter(|it| it.inherits_offset) {
            if self.has_group(spec.id) && self.position(spec.id).is_none() {
                let first_unsettled = Offset(self.group_offsets(spec.id).committed);
                self.seek_position(spec.id, first_unsettled, now);
            }
        }
        self.context().configure_groups(groups, now);
        if self.log.retention() != retention {
            self.record(Record::Retain { retention }, now);
        }
    }

    /// The wall offset that was last recorded, and when.
    pub fn clock(&self) -> ClockReading {
        self.settings.clock()
    }

    /// Records a new wall offset ahead of the messages that it stamps, so that recovery has it too.
    #[inline]
    pub fn set_clock(&mut self, reading: ClockReading) {
        let wall_offset = reading.wall_offset;
        if wall_offset != self.clock().wall_offset {
            self.record(Record::SetWallOffset { wall_offset }, reading.time);
        }
    }

    /// Changes how ages are measured. Offers must have been recalled.
    pub fn set_aging(&mut self, aging: &Aging) {
        if self.settings.aging() == aging {
            return;
        }
        self.log.change_aging(self.settings.aging(), aging);
        self.settings.set_aging(aging.clone());
        self.expiry.restart_sweeps();
        self.log.reset_delay_index(&self.settings);
        for group in self.groups.wake_all() {
            group.discard_schedule();
            group.age_cache().clear();
        }
    }

    /// Like [`Self::set_aging`], for a partition that is serving. It also corrects the deadlines
    /// that were calculated under the old rules.
    pub fn change_aging(&mut self, aging: &Aging, now: Time) {
        self.groups.wake_all();
        for at in self.groups.indexes() {
            Settler::new(self.context(), at, now).shorten_waits(aging);
        }
        self.expiry.make_all_due();
        self.set_aging(aging);
    }
}
