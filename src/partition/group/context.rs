//! The parts of a partition that a command on its groups works with.
//!
//! A command reads them to decide, and changes durable state only through
//! [`GroupContext::record`]. The record is applied at once, so the next decision sees its effect.

use super::groups::{GroupIndex, Groups};
use crate::model::ids::Offset;
use crate::model::stored::StoredMessage;
use crate::model::time::Time;
use crate::partition::log::messages::MessageLog;
use crate::partition::record::{MoveCause, OffsetAndSize, Record, SettleOutcome};
use crate::partition::recorder::Recorder;
use crate::partition::settings::PartitionSettings;
use crate::partition::{GroupSpec, Stall};

pub struct GroupContext<'a> {
    pub settings: &'a PartitionSettings,
    pub log: &'a mut MessageLog,
    pub groups: &'a mut Groups,
    recorder: &'a mut Recorder,
}

impl<'a> GroupContext<'a> {
    #[inline]
    pub fn new(
        settings: &'a PartitionSettings,
        log: &'a mut MessageLog,
        groups: &'a mut Groups,
        recorder: &'a mut Recorder,
    ) -> Self {
        Self {
            settings,
            log,
            groups,
            recorder,
        }
    }

    #[inline]
    pub fn reborrow(&mut self) -> GroupContext<'_> {
        GroupContext::new(self.settings, self.log, self.groups, self.recorder)
    }

    /// Applies a record that changes only groups and the log, and queues it for the journal.
    pub fn record(&mut self, record: Record, now: Time) {
        self.groups.apply(&record, self.log, now);
        self.recorder.push(record, self.settings, now);
    }

    /// Adds, converts and removes groups until they match the catalog's `specs`.
    pub fn configure_groups(&mut self, specs: &[GroupSpec], now: Time) {
        for spec in specs {
            if spec.is_position && self.groups.find(spec.id).is_some() {
                self.record(Record::ConvertGroup { group: spec.id }, now);
            }
        }
        let ordinary = specs.iter().filter(|spec| !spec.is_position);
        self.groups.reserve(ordinary.clone().count());
        for spec in ordinary.clone() {
            let group = spec.id;
            if self.groups.find(group).is_none() {
                let from = spec.from;
                self.record(Record::AddGroup { group, from }, now);
            }
            self.groups.get_mut(group).configure(&spec.config);
        }
        let ids = self.groups.iter().map(|group| group.id());
        let deleted = ids.filter(|id| ordinary.clone().all(|spec| spec.id != *id));
        for group in Vec::from_iter(deleted) {
            self.record(Record::RemoveGroup { group }, now);
        }
    }

    /// Records that a group is done with `messages`.
    pub fn finish(
        &mut self,
        at: GroupIndex,
        outcome: SettleOutcome,
        messages: Vec<OffsetAndSize>,
        now: Time,
    ) {
        let record = Record::Settle {
            group: self.groups[at].id(),
            outcome,
            messages,
        };
        self.record(record, now);
    }

    /// Records that a group is to hand a message to another partition.
    pub fn begin_move(
        &mut self,
        at: GroupIndex,
        message: OffsetAndSize,
        cause: MoveCause,
        now: Time,
    ) {
        let record = Record::Move {
            group: self.groups[at].id(),
            message,
            sequence: self.groups.next_move_sequence(self.settings.boot().epoch),
            cause,
        };
        self.record(record, now);
    }

    #[inline]
    pub fn message(&mut self, offset: Offset) -> Result<StoredMessage, Stall> {
        self.log.message(self.settings.id(), offset)
    }
}
