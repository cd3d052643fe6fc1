//! The parts of a partition that a command on its groups works with.
//!
//! A command reads them to decide, and changes durable state only through
//! [`GroupContext::record`]. The record is applied at once, so the next decision sees its effect.

use std::collections::BTreeSet;
use std::sync::Arc;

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

    /// Adds, converts and removes groups until they match the catalog's `specs`. It wakes those that
    /// are new or have changed.
    pub fn configure_groups(&mut self, specs: &[GroupSpec], now: Time) {
        for spec in specs {
            if spec.is_position && self.groups.peek(spec.id).is_some() {
                self.record(Record::ConvertGroup { group: spec.id }, now);
            }
        }
        let ordinary = specs.iter().filter(|spec| !spec.is_position);
        for spec in ordinary.clone() {
            let group = spec.id;
            match self.groups.peek(group) {
                Some(known) if Arc::ptr_eq(known.config(), &spec.config) => continue,
                Some(_) => {}
                None => {
                    let from = spec.from;
                    self.record(Record::AddGroup { group, from }, now);
                }
            }
            self.groups.get_mut(group).configure(&spec.config);
        }
        if self.groups.len() > ordinary.clone().count() {
            let kept = BTreeSet::from_iter(ordinary.map(|spec| spec.id));
            for group in Vec::from_iter(self.groups.ids().filter(|id| !kept.contains(id))) {
                self.record(Record::RemoveGroup { group }, now);
            }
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
