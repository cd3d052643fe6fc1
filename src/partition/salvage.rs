//! Carrying on where some of a partition's records or messages are lost. A check, a repair and a
//! restore do this.
//!
//! Every choice errs towards keeping a message and delivering it again.

use std::ops::Range;
use std::rc::Rc;

use super::group::Group;
use super::group::ack_state::AckState;
use super::log::block::Block;
use super::record::{Entry, Record};
use super::{GroupSpec, Partition, Room, Turn};
use crate::model::config::Retention;
use crate::model::ids::{GroupId, Offset};
use crate::model::time::Time;

/// About three days of publishing at the greatest rate.
const LEAST_SKIP: u64 = 1 << 40;

impl Partition {
    pub fn group_ids(&self) -> impl Iterator<Item = GroupId> {
        self.groups.iter().map(|group| group.id)
    }

    pub fn retention(&self) -> Retention {
        self.retention
    }

    /// Whether records are missing between the last that was applied and `entry`.
    pub fn has_gap_before(&self, entry: &Entry) -> bool {
        entry.index > self.index + 1
    }

    /// Allows for lost records that added one of `groups`, or ended the release of settled
    /// messages. The partition keeps every message until it is next configured.
    pub fn expect_anything(&mut self, groups: &[GroupSpec]) {
        self.retention = Retention::Limits;
        for GroupSpec { id, from, .. } in groups.iter().filter(|spec| !spec.is_position) {
            if !self.has_group(*id) {
                let mut ack_state = AckState::default();
                ack_state.open.extend_from(&self.retained, *from);
                self.groups.push(Group::new(*id, ack_state));
            }
        }
    }

    /// Applies as much of a record as is safe after [`Self::expect_anything`]. `is_ahead` says that
    /// the partition has adopted messages that may be newer than the record.
    pub fn salvage(&mut self, entry: &Entry, is_ahead: bool) {
        // No partition has had so many records, and counting on from there could overflow.
        if entry.index <= self.index || entry.index > Offset::LIMIT.0 {
            return;
        }
        self.index = entry.index;
        match &entry.record {
            Record::Append { block, .. } if block.first < self.end => return,
            Record::Purge { .. } if is_ahead => return,
            Record::Retain { .. } => return,
            Record::AddGroup { group, .. } => self.groups.retain(|expected| expected.id != *group),
            _ => {}
        }
        self.apply(&entry.record, entry.at);
    }

    /// Takes on messages found in a segment that no snapshot lists. They start at or after the end.
    pub fn adopt(&mut self, block: Block) {
        let (range, now) = (block.range(), block.stored_at);
        self.apply(
            &Record::Append {
                block: Rc::new(block),
                moved: None,
                numbered: None,
            },
            now,
        );
        self.ring.mark_stored(range.end);
        self.ring.forget(range);
        if let Some(extras) = &mut self.extras {
            let mut turn = Turn {
                now,
                fuel: u32::MAX,
                room: Room::None,
                is_awaited: false,
            };
            extras
                .dedupe
                .forget_older_than(self.config.dedupe_window_ms, &mut turn)
                .ok();
        }
    }

    /// Drops retained messages that no file has, and counts them as dropped.
    pub fn write_off(&mut self, lost: Range<Offset>) {
        let size = (self.retained_bytes / self.retained.len().max(1))
            .try_into()
            .unwrap_or(u32::MAX);
        for offset in (lost.start.0..lost.end.0).map(Offset) {
            for Group { ack_state, .. } in &mut self.groups {
                ack_state.counters.dropped += u64::from(ack_state.close(offset));
            }
            self.evicted += self.release(&[(offset, size)]);
        }
    }

    /// Goes on from `fresh`, since offsets beyond the end may have been given out.
    pub fn skip_past_unknown_end(&mut self, fresh: Offset) {
        // An earlier skip by a clock that was ahead has passed `fresh`. What is added still grows
        // with the time.
        let beyond_end = self.end + (LEAST_SKIP + fresh.0 % LEAST_SKIP);
        self.skip_to(if fresh > self.end {
            fresh
        } else {
            beyond_end.min(Offset::LIMIT)
        });
    }

    /// Gives out no offset below `offset` from now on. It must have nothing uncommitted.
    fn skip_to(&mut self, offset: Offset) {
        self.reserved = self.reserved.max(offset);
        self.resume();
    }

    /// The same for a partition that has just been created, which logs it.
    pub fn start_at(&mut self, offset: Offset, now: Time) {
        if offset > self.end {
            self.log(Record::Reserve { until: offset }, now);
            self.resume();
        }
    }
}
