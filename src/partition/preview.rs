//! Counts the messages that a destructive action would remove. Nothing here changes anything or
//! reads the disk.

use super::Partition;
use super::collections::offset_set::OffsetSet;
use crate::model::config::Retention;
use crate::model::ids::{GroupId, Offset};

impl Partition {
    /// How many of a group's messages a seek to `end` would skip. Those on their way to another
    /// queue still get there.
    pub fn count_skipped(&self, group: GroupId, end: Offset) -> u64 {
        let ack_state = &self.group(group).ack_state;
        let moving = ack_state
            .moves()
            .values()
            .filter(|pending| pending.offset < end)
            .count();
        ack_state.open.count_in(Offset::ZERO..end) - moving as u64
    }

    /// The same for a group that is only a stored position.
    pub fn count_skipped_by_position(&self, group: GroupId, end: Offset) -> u64 {
        let end = end.min(self.committed);
        self.retained
            .count_in(Offset(self.position_offsets(group).committed).min(end)..end)
    }

    /// How many messages would remain if those before `start` were removed, and `retention` applied
    /// to the rest.
    pub fn count_kept(&self, start: Offset, retention: Retention) -> u64 {
        if retention != Retention::Acked || self.groups.is_empty() {
            return self.retained.count_in(start..self.end);
        }
        let mut unsettled = OffsetSet::default();
        self.groups
            .iter()
            .for_each(|group| unsettled.extend_from(&group.ack_state.open, start));
        unsettled.len()
    }
}
