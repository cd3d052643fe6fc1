//! One group's view of the paged messages, which the log's [`ExtentIndex`] describes.
//!
//! A paged message is *unread* until the group's schedule has an entry for it, and until then takes
//! one bit. For an extent with unread messages that are due, each of its lanes gets a *placeholder*
//! in [`Lanes`]. When a placeholder's turn comes, the extent is read and entries take its place.
//!
//! A mixed extent does not name its lanes, so its due messages get their entries at once.
//!
//! A message with an ordering key is also *unjoined* until it has its place among the [`Keys`].
//! That takes reading every earlier message with a key, so it is put off until the message's turn
//! comes. The message is then *handed over*: it is no longer unread, and the schedule must join it.
//!
//! Invariant: once it has followed every release, each unread message that is due has a placeholder
//! of its lane at or before it in its extent, or its extent is in `mixed`.

use std::collections::BTreeMap;
use std::ops::Range;

use super::ack_state::AckState;
use super::keys::Keys;
use super::lanes::{Lanes, Slot};
use super::schedule::{RESERVED_ENTRIES, ScheduleInput};
use crate::model::ids::Offset;
use crate::partition::collections::offset_set::OffsetSet;
use crate::partition::lane::Lane;
use crate::partition::log::extent::Extent;
use crate::partition::log::extent_index::ExtentIndex;
use crate::partition::{Room, Stall, Turn};

/// What an entry of `mixed` takes.
const MIXED_BYTES: usize = 32;

pub struct PagedBacklog {
    max_priority: u8,
    /// Whether the group keeps the order of keys.
    has_keys: bool,
    unread: OffsetSet,
    unjoined: OffsetSet,
    /// Covers the messages that have been handed over since the schedule last asked.
    handed_over: Option<Range<Offset>>,
    /// The paged messages below this have been added to `unread`.
    known_until: Offset,
    /// The number of the last release that it has acted on.
    last_release: u64,
    /// The mixed extents with due messages to read: their first offsets, and where to continue.
    mixed: BTreeMap<Offset, Offset>,
}

impl PagedBacklog {
    pub fn new(max_priority: u8, has_keys: bool) -> Self {
        Self {
            max_priority,
            has_keys,
            unread: OffsetSet::default(),
            unjoined: OffsetSet::default(),
            handed_over: None,
            known_until: Offset::ZERO,
            last_release: 0,
            mixed: BTreeMap::new(),
        }
    }

    #[inline]
    pub fn has_mixed(&self) -> bool {
        !self.mixed.is_empty()
    }

    pub fn memory_bytes(&self) -> usize {
        self.mixed.len() * MIXED_BYTES
    }

    #[inline]
    pub fn is_unread(&self, offset: Offset) -> bool {
        self.unread.contains(offset)
    }

    #[inline]
    pub fn unjoined(&self) -> &OffsetSet {
        &self.unjoined
    }

    pub fn take_handed_over(&mut self) -> Option<Range<Offset>> {
        self.handed_over.take()
    }

    /// Notes that the schedule will see to it that a message is delivered.
    pub fn mark_read(&mut self, offset: Offset) {
        self.unread.remove(offset);
    }

    /// Notes that a message has its place among the keys. Returns whether it stays unread, as it
    /// does until it is due.
    #[inline]
    pub fn mark_joined(&mut self, offset: Offset, extents: &ExtentIndex) -> bool {
        if !self.unjoined.remove(offset) {
            return false;
        }
        if !extents.waiting().contains(offset) {
            self.unread.remove(offset);
        }
        self.unread.contains(offset)
    }

    /// Notes that a message will not be delivered.
    pub fn forget(&mut self, offset: Offset) {
        self.unread.remove(offset);
        self.unjoined.remove(offset);
    }

    pub fn forget_all(&mut self, offsets: &OffsetSet) {
        self.unread.subtract(offsets);
        self.unjoined.subtract(offsets);
    }

    /// The first unread message that is due, from `from` to the end of its extent.
    pub fn first_due(&self, from: Offset, extents: &ExtentIndex) -> Option<Offset> {
        self.next_due(from..extents.extent_of(from)?.range.end, extents)
    }

    #[inline]
    fn next_due(&self, range: Range<Offset>, extents: &ExtentIndex) -> Option<Offset> {
        self.unread.first_outside(extents.waiting(), range)
    }

    /// Takes in the messages that have been released since the last call. It reads none of them.
    pub fn follow_releases(
        &mut self,
        ready: &mut Lanes,
        extents: &ExtentIndex,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        while !self.unread.is_empty()
            && let Some(extent) = extents.released_after(self.last_release)
        {
            turn.spend()?;
            self.note_due(extent, extent.range.start, extents, ready);
            self.last_release = extent.last_release;
        }
        Ok(())
    }

    /// Takes in the messages that have been committed since the last call. It reads none of them.
    pub fn catch_up(
        &mut self,
        ready: &mut Lanes,
        input: &ScheduleInput<'_>,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        let extents = input.log.extents();
        // This also covers an index that has been freed, and numbers its releases anew.
        if self.unread.is_empty() {
            self.last_release = extents.releases();
        }
        let open = input.ack_state.open();
        let committed = input.log.committed();
        while let Some(from) = extents.paged().next_from(self.known_until)
            && from < committed
        {
            turn.spend_on_jump()?;
            let extent = extents.extent_of(from).expect("it is paged");
            let end = extent.range.end.min(committed);
            self.unread.insert_common(open, extents.paged(), from..end);
            if self.has_keys {
                self.unjoined
                    .insert_common(open, extents.keyed(), from..end);
            }
            if !input.ack_state.moves().is_empty() {
                self.forget_moving(from..end, input.ack_state);
            }
            self.note_due(extent, from, extents, ready);
            self.known_until = end;
        }
        // With no consumer, placeholders outlive the extents whose messages expire.
        let most_in_use = extents.extent_count() * input.paging.extent_lanes;
        if ready.placeholders() > 2 * most_in_use + input.paging.spare_ready {
            ready.retain_placeholders(|offset| extents.extent_of(offset).is_some());
        }
        Ok(())
    }

    fn forget_moving(&mut self, mut range: Range<Offset>, ack_state: &AckState) {
        while let Some(offset) = self.unread.next_from(range.start)
            && offset < range.end
        {
            if ack_state.is_moving(offset) {
                self.forget(offset);
            }
            range.start = offset.next();
        }
    }

    fn note_due(
        &mut self,
        extent: &Extent,
        from: Offset,
        extents: &ExtentIndex,
        ready: &mut Lanes,
    ) {
        let Some(due) = self.next_due(from..extent.range.end, extents) else {
            return;
        };
        if let Some(lanes) = extent.lanes() {
            for lane in lanes {
                ready.add_placeholder(lane.capped(self.max_priority), due, &extent.range);
            }
        } else {
            let from = self.mixed.entry(extent.range.start).or_insert(due);
            *from = due.min(*from);
        }
    }

    /// Gives entries to the due messages of mixed extents, as far as memory allows.
    pub fn read_mixed(
        &mut self,
        keys: &Keys,
        ready: &mut Lanes,
        input: &mut ScheduleInput<'_>,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        while let Some((&first, &from)) = self.mixed.first_key_value() {
            let end = end_of_extent(first, input);
            let mut next = self.next_due(from..end.max(from), input.log.extents());
            while let Some(offset) = next {
                if turn.room == Room::None && ready.len() >= RESERVED_ENTRIES {
                    turn.ran_out_of_room = true;
                    return Ok(());
                }
                if let Some(lane) = self.read_lane(offset, keys, input, turn)? {
                    self.enter(lane, offset, ready);
                }
                next = self.next_due(offset..end, input.log.extents());
            }
            self.mixed.remove(&first);
        }
        Ok(())
    }

    /// Replaces a placeholder with entries, or moves it on. It stalls only if it has found no
    /// message of that lane.
    pub fn page_in(
        &mut self,
        placeholder: Slot,
        keys: &Keys,
        ready: &mut Lanes,
        input: &mut ScheduleInput<'_>,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        let lane = placeholder.lane;
        let from = placeholder.offset;
        let spare = match turn.room {
            Room::Ample => input.paging.spare_ready,
            Room::Narrow | Room::None => 0,
        };
        let end = end_of_extent(from, input);
        let mut next = self.next_due(from..end, input.log.extents());
        let mut found = 0;
        let mut outcome = Ok(());
        while let Some(offset) = next
            && (found < input.paging.min_entries || ready.len() < spare)
        {
            match self.read_lane(offset, keys, input, turn) {
                Ok(Some(its_lane)) if its_lane == lane || ready.len() < spare => {
                    found += usize::from(its_lane == lane);
                    self.enter(its_lane, offset, ready);
                }
                Ok(_) => {}
                Err(stall) => {
                    outcome = Err(stall);
                    break;
                }
            }
            next = self.next_due(offset.next()..end, input.log.extents());
        }
        ready.move_placeholder(lane, from, next);
        if found > 0 {
            return Ok(());
        }
        outcome.and_then(|()| turn.spend())
    }

    /// The lane of a due message. `None` if its key decides when it is ready, in which case the
    /// message is left to the schedule.
    #[inline]
    fn read_lane(
        &mut self,
        offset: Offset,
        keys: &Keys,
        input: &mut ScheduleInput<'_>,
        turn: &mut Turn,
    ) -> Result<Option<Lane>, Stall> {
        turn.spend()?;
        if self.unjoined.contains(offset) {
            self.unread.remove(offset);
            let all = self.handed_over.get_or_insert(offset..offset.next());
            *all = all.start.min(offset)..all.end.max(offset.next());
            return Ok(None);
        }
        let message = input.log.block(offset)?.packed(offset);
        if !keys.is_held_by(keys.key_of(message), offset) {
            self.unread.remove(offset);
            return Ok(None);
        }
        let lane = message.attributes().map_or(Lane::PLAIN, |it| Lane::of(&it));
        Ok(Some(lane.capped(self.max_priority)))
    }

    #[inline]
    fn enter(&mut self, lane: Lane, offset: Offset, ready: &mut Lanes) {
        self.unread.remove(offset);
        ready.insert(lane, offset);
    }

    #[cfg(test)]
    pub fn assert_invariants(&self, open: &OffsetSet) {
        assert!(self.unread.is_subset(open), "a settled message is unread");
    }
}

/// The end of the extent that has `offset`, or `offset` if that extent has gone.
fn end_of_extent(offset: Offset, input: &ScheduleInput<'_>) -> Offset {
    let extent = input.log.extents().extent_of(offset);
    extent.map_or(offset, |extent| extent.range.end)
}
