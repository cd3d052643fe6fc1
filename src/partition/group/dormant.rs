//! The groups of a partition that nobody is consuming from, which cost a publish nothing.
//!
//! A *dormant* group is not told of the messages that are appended or evicted. Those are noted once
//! for all such groups, and applied to each when it is next looked at, as in lazy propagation. That
//! gives the same state as applying each record, so dormancy needs no record of its own.
//!
//! Invariants:
//!
//! - A dormant group has no lease, offer or move.
//! - Its true open set is its own, plus `opened` from its `since` on, less `evicted`.
//! - A group for which an eviction changes more than that set is among the `watchers`, and is woken
//!   before each eviction.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::ack_state::Counters;
use super::state::GroupState;
use crate::model::ids::{GroupId, Offset};
use crate::model::time::Time;
use crate::partition::collections::offset_set::OffsetSet;
use crate::partition::record::{Eviction, OffsetAndSize};

/// The notes are applied to every group once they have this many chunks. That bounds the cost of
/// looking at one group.
const MAX_CHUNKS: usize = 32;

#[derive(Default)]
pub struct DormantGroups {
    groups: BTreeMap<GroupId, Dormant>,
    missed: Missed,
    watchers: BTreeSet<GroupId>,
    /// When each group that has a timer must next be woken.
    timers: BTreeSet<(Time, GroupId)>,
    totals: Totals,
    /// The last group that was found to have a message open.
    slowest: Cell<Option<GroupId>>,
    /// No dormant group has a message open from the first of these up to the second.
    gap: Cell<(Offset, Offset)>,
}

struct Dormant {
    state: GroupState,
    /// The end of the log when the group was last brought up to date.
    since: Offset,
    wake_at: Time,
    totals: Totals,
}

/// What has happened since the group that has slept longest was brought up to date.
#[derive(Default)]
struct Missed {
    opened: OffsetSet,
    /// No message is in both.
    expired: OffsetSet,
    dropped: OffsetSet,
    /// One past the newest message that has been opened.
    end: Offset,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub memory_bytes: usize,
    pub passed_over_bytes: usize,
}

impl Missed {
    fn apply(&self, since: Offset, open: &mut OffsetSet, counters: &mut Counters) {
        open.extend_from(&self.opened, since);
        counters.count_evicted(open.subtract(&self.expired), Eviction::Expired);
        counters.count_evicted(open.subtract(&self.dropped), Eviction::Overflow);
    }

    fn refresh(&self, group: &mut Dormant) {
        let since = std::mem::replace(&mut group.since, self.end);
        let ack_state = group.state.ack_state_mut();
        ack_state.change_undelivered(|open, counters| self.apply(since, open, counters));
        group.state.forget_unread(&self.expired);
        group.state.forget_unread(&self.dropped);
    }

    fn is_evicted(&self, offset: Offset) -> bool {
        self.expired.contains(offset) || self.dropped.contains(offset)
    }

    /// No message from `from` up to this one is open in the group.
    fn next_open(&self, group: &Dormant, from: Offset) -> Offset {
        let own = group.state.ack_state().open().next_from(from);
        let missed = self.opened.next_from(from.max(group.since));
        own.into_iter().chain(missed).fold(self.end, Offset::min)
    }
}

impl DormantGroups {
    pub fn len(&self) -> usize {
        self.groups.len()
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub fn ids(&self) -> impl Iterator<Item = GroupId> {
        self.groups.keys().copied()
    }

    /// Its open set and its counters may be out of date.
    pub fn get(&self, id: GroupId) -> Option<&GroupState> {
        self.groups.get(&id).map(|group| &group.state)
    }

    pub fn refreshed(&mut self, id: GroupId) -> Option<&mut GroupState> {
        let group = self.groups.get_mut(&id)?;
        self.missed.refresh(group);
        Some(&mut group.state)
    }

    /// Each group, with its true open set and counters.
    pub fn iter_current(&self) -> impl Iterator<Item = (&GroupState, OffsetSet, Counters)> {
        self.groups.values().map(|group| {
            let ack_state = group.state.ack_state();
            let mut open = ack_state.open().clone();
            let mut counters = ack_state.counters();
            self.missed.apply(group.since, &mut open, &mut counters);
            (&group.state, open, counters)
        })
    }

    /// `end` is the end of the log.
    pub fn insert(&mut self, mut state: GroupState, end: Offset) {
        // An evicted message is open again after a seek or a cancelled move.
        let open = state.ack_state().open();
        if self.missed.expired.count_common(open) + self.missed.dropped.count_common(open) > 0 {
            self.refresh_all();
        }
        self.missed.end = end;
        state.shrink();
        let id = state.id();
        if state.must_see_evictions() {
            self.watchers.insert(id);
        }
        let group = Dormant {
            since: end,
            wake_at: state.next_timer(),
            totals: Totals {
                memory_bytes: state.memory_bytes(),
                passed_over_bytes: state.passed_over_bytes(),
            },
            state,
        };
        if group.wake_at != Time::NEVER {
            self.timers.insert((group.wake_at, id));
        }
        self.totals.memory_bytes += group.totals.memory_bytes;
        self.totals.passed_over_bytes += group.totals.passed_over_bytes;
        let (gap_start, gap_end) = self.gap.get();
        let next_open = self.missed.next_open(&group, gap_start);
        self.gap.set((gap_start, gap_end.min(next_open)));
        self.groups.insert(id, group);
    }

    pub fn remove(&mut self, id: GroupId) -> Option<GroupState> {
        let mut group = self.groups.remove(&id)?;
        self.missed.refresh(&mut group);
        self.watchers.remove(&id);
        self.timers.remove(&(group.wake_at, id));
        self.totals.memory_bytes -= group.totals.memory_bytes;
        self.totals.passed_over_bytes -= group.totals.passed_over_bytes;
        Some(group.state)
    }

    pub fn first_watcher(&self) -> Option<GroupId> {
        self.watchers.first().copied()
    }

    pub fn next_timer(&self) -> Option<(Time, GroupId)> {
        self.timers.first().copied()
    }

    /// Opens new messages in every group.
    pub fn open(&mut self, range: Range<Offset>) {
        self.missed.end = range.end;
        self.missed.opened.insert_range(range);
        self.bound_notes();
    }

    /// The watchers must have been woken.
    pub fn evict(&mut self, messages: &[OffsetAndSize], cause: Eviction) {
        debug_assert!(self.watchers.is_empty());
        for &OffsetAndSize { offset, .. } in messages {
            if !self.missed.is_evicted(offset) {
                let evicted = match cause {
                    Eviction::Expired => &mut self.missed.expired,
                    Eviction::Overflow => &mut self.missed.dropped,
                };
                evicted.insert_range(offset..offset.next());
            }
        }
        self.bound_notes();
    }

    /// A search starts with the group that ended the last. One that finds nothing remembers how far
    /// that holds, for a group that is working through messages which the others are done with.
    pub fn has_open(&self, offset: Offset) -> bool {
        let (gap_start, gap_end) = self.gap.get();
        if (gap_start..gap_end).contains(&offset)
            || offset >= self.missed.end
            || self.missed.is_evicted(offset)
        {
            return false;
        }
        let from = self.slowest.get().unwrap_or(GroupId(0));
        let mut next_open = self.missed.end;
        for (id, group) in self.groups.range(from..).chain(self.groups.range(..from)) {
            next_open = next_open.min(self.missed.next_open(group, offset));
            if next_open == offset {
                self.slowest.set(Some(*id));
                return true;
            }
        }
        self.gap.set((offset, next_open));
        false
    }

    fn bound_notes(&mut self) {
        let Missed {
            opened,
            expired,
            dropped,
            ..
        } = &self.missed;
        if opened.chunk_count() + expired.chunk_count() + dropped.chunk_count() > MAX_CHUNKS {
            self.refresh_all();
        }
    }

    fn refresh_all(&mut self) {
        for group in self.groups.values_mut() {
            self.missed.refresh(group);
        }
        self.missed = Missed {
            end: self.missed.end,
            ..Missed::default()
        };
    }
}
