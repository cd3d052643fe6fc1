//! Chooses the message that a group delivers next.
//!
//! A schedule is an index over the ack state and the log. It is not durable: it can be discarded at
//! any time. It finds messages in three ways:
//!
//! - The **cursor** reads open messages in order, and stops at the first that can be delivered. So
//!   a backlog of plain or keyed messages costs no memory until the cursor reaches it.
//! - The [`PagedBacklog`] finds the messages with a delay, a priority or a tenant, which are not
//!   delivered in offset order. It reads them only when their turn comes. The cursor skips them.
//! - The [`Search`] goes on from where there is no memory to index more.
//!
//! A paged message with an ordering key can go out only if no earlier message has its key. So when
//! its turn comes, all the messages before it are indexed. Those that are not due cost nothing
//! until then.
//!
//! Invariants:
//!
//! - The indexed messages of a key come before all of its other open messages.
//! - An indexed message that is neither leased nor moving is in one place: `ready`, `delayed`,
//!   `requeued`, on offer, unread in the paged backlog, or blocked behind the holder of its key.

use super::ack_state::{AckState, Phase};
use super::keys::{KeyHash, Keys, Waiter};
use super::lanes::{Lanes, Slot};
use super::paged::PagedBacklog;
use super::requeued::{Requeued, RequeuedQueue};
use super::search::{Search, Unindexed};
use crate::model::clock::Aging;
use crate::model::config::{GroupConfig, Order};
use crate::model::ids::Offset;
use crate::model::packed::Packed;
use crate::model::time::Time;
use crate::partition::collections::lazy::Blank;
use crate::partition::collections::offset_set::OffsetSet;
use crate::partition::collections::sorted_set::SortedSet;
use crate::partition::lane::{Lane, TenantHash};
use crate::partition::log::messages::MessageLog;
use crate::partition::paging::Paging;
use crate::partition::{Room, Stall, Turn};

/// While no consumer waits, the cursor stops once this many messages are blocked behind their keys.
const MAX_IDLE_WAITERS: usize = 4096;
/// How far the cursor reads ahead to fill a run of one key.
const RUN_LOOKAHEAD: usize = 4096;
/// How many ready, delayed and blocked messages a group may index, of each kind, however short
/// memory is.
pub const RESERVED_ENTRIES: usize = 256;
/// What its blocked messages may take in all then, with those of dense keys.
const RESERVED_KEY_BYTES: usize = 48 << 10;
/// What a message costs in a lane, with an entry for its key.
const READY_BYTES: usize = 64;

/// The key and the lane under which a schedule indexes a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SchedulePosition {
    pub key: Option<KeyHash>,
    pub lane: Lane,
}

/// What a schedule reads from.
pub struct ScheduleInput<'a> {
    pub ack_state: &'a mut AckState,
    pub log: &'a mut MessageLog,
    pub aging: &'a Aging,
    pub paging: &'a Paging,
}

/// A message that is about to be indexed.
#[derive(Clone, Copy)]
struct Candidate {
    offset: Offset,
    size: u32,
    position: SchedulePosition,
    first_due: Time,
    /// `None` if it has not been delivered.
    phase: Option<Phase>,
}

pub struct Schedule {
    max_priority: u8,
    cursor: Offset,
    /// The last message that the cursor has waited at because it has a key.
    keyed_at_cursor: Option<Offset>,
    /// The last message that there was no room to index.
    refused: Option<Box<Candidate>>,
    /// Every message below this must be indexed before any is taken, as far as memory allows.
    wanted_until: Option<Offset>,
    /// `None` under total order, where the cursor reads every message.
    paged: Option<PagedBacklog>,
    search: Option<Box<Search>>,
    /// The messages that were delivered before the schedule was made and that it has yet to look
    /// at, newest first.
    delivered: Vec<Offset>,
    /// The last read stopped at a message that there was no memory to index. Each poll and each
    /// take tries again, because the message may no longer need an index entry.
    memory_limited: bool,
    ready: Lanes,
    /// Messages that wait only for their time.
    delayed: SortedSet<Waiter>,
    /// Messages that wait for their key and for their time too. Kept only so that they are counted
    /// as delayed.
    delayed_behind_key: SortedSet<(Time, Offset)>,
    keys: Keys,
    requeued: Option<Box<RequeuedQueue>>,
}

impl Schedule {
    pub fn new(config: &GroupConfig, seed: u64, ack_state: &AckState) -> Self {
        let max_priority = config.max_priority.unwrap_or(u8::MAX);
        Self {
            max_priority,
            cursor: Offset::ZERO,
            keyed_at_cursor: None,
            refused: None,
            wanted_until: None,
            paged: (config.order != Order::Total)
                .then(|| PagedBacklog::new(max_priority, config.order == Order::Key)),
            search: None,
            delivered: ack_state.delivered_newest_first(),
            memory_limited: false,
            ready: Lanes::default(),
            delayed: SortedSet::default(),
            delayed_behind_key: SortedSet::default(),
            keys: Keys::new(config.order, seed),
            requeued: None,
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.ready.memory_bytes()
            + self.delayed.memory_bytes()
            + self.delayed_behind_key.memory_bytes()
            + self.keys.memory_bytes()
            + self.paged.as_ref().map_or(0, PagedBacklog::memory_bytes)
            + self.search.as_deref().map_or(0, Search::memory_bytes)
            + self
                .requeued
                .as_deref()
                .map_or(0, RequeuedQueue::memory_bytes)
    }

    pub fn passed_over_bytes(&self) -> usize {
        self.keys.used_bytes() + self.ready.plain() * READY_BYTES
    }

    /// How many indexed messages wait for their time, apart from the log's `waiting` ones.
    pub fn delayed_outside(&self, waiting: &OffsetSet) -> usize {
        if self.paged.is_some() || waiting.is_empty() {
            return self.delayed.len() + self.delayed_behind_key.len();
        }
        let holders = self.delayed.iter().map(|waiter| waiter.offset);
        let others = self.delayed_behind_key.iter().map(|(_, offset)| offset);
        let offsets = holders.chain(others);
        offsets.filter(|offset| !waiting.contains(*offset)).count()
    }

    pub fn ready(&self) -> &Lanes {
        &self.ready
    }

    /// For each lane, a ready message that is its oldest or nearly so.
    pub fn heads(&self, log: &MessageLog) -> impl Iterator<Item = Option<Offset>> {
        self.ready.heads().map(|head| match &self.paged {
            Some(paged) if head.is_placeholder => paged.first_due(head.offset, log.extents()),
            _ => Some(head.offset),
        })
    }

    pub fn first_requeued(&self) -> Option<Requeued> {
        self.requeued.as_ref()?.first()
    }

    /// Counts the messages that have become ready.
    pub fn arrivals(&self) -> u64 {
        self.ready.arrivals() + self.requeued.as_deref().map_or(0, RequeuedQueue::arrivals)
    }

    pub fn cursor(&self) -> Offset {
        self.cursor
    }

    pub fn is_memory_limited(&self) -> bool {
        self.memory_limited
    }

    pub fn next_due(&self) -> Time {
        let behind_key = self
            .delayed_behind_key
            .first()
            .map_or(Time::NEVER, |(due, _)| due);
        self.delayed
            .first()
            .map_or(Time::NEVER, |waiter| waiter.due)
            .min(behind_key)
    }

    /// False only if [`Self::take`] is sure to find nothing.
    pub fn may_have_work(&self, input: &ScheduleInput<'_>) -> bool {
        !self.ready.is_empty()
            || self.first_requeued().is_some()
            || self.paged.as_ref().is_some_and(PagedBacklog::has_mixed)
            || (!self.memory_limited
                && !self.keys.blocks_everything()
                && (self.wanted_until.is_some() || self.unread(input).is_some()))
    }

    #[inline]
    fn unread(&self, input: &ScheduleInput<'_>) -> Option<Offset> {
        input
            .ack_state
            .open()
            .next_from(self.cursor)
            .filter(|offset| *offset < input.log.committed())
    }

    /// The messages that the cursor leaves to `paged`.
    #[inline]
    fn paged_offsets<'a>(&self, log: &'a MessageLog) -> &'a OffsetSet {
        match self.paged {
            Some(_) => log.extents().paged(),
            None => OffsetSet::BLANK,
        }
    }

    #[inline]
    fn unjoined(&self) -> &OffsetSet {
        (self.paged.as_ref()).map_or(OffsetSet::BLANK, PagedBacklog::unjoined)
    }

    fn unindexed<'a>(&'a self, input: &'a ScheduleInput<'_>) -> Unindexed<'a> {
        Unindexed {
            open: input.ack_state.open(),
            committed: input.log.committed(),
            cursor: self.cursor,
            paged: self.paged_offsets(input.log),
            unjoined: self.unjoined(),
            wanted_until: self.wanted_until.unwrap_or_default(),
        }
    }

    /// A message's schedule position, and the time at which it first comes due.
    #[inline(always)]
    pub fn schedule_position_of(
        &self,
        message: Packed<'_>,
        stored_at: Time,
    ) -> (SchedulePosition, Time) {
        let (lane, due) = message
            .attributes()
            .map_or((Lane::PLAIN, Time::ZERO), |attributes| {
                let lane = Lane::of(&attributes).capped(self.max_priority);
                (lane, attributes.due(stored_at))
            });
        (
            SchedulePosition {
                key: self.keys.key_of(message),
                lane,
            },
            due,
        )
    }

    /// Brings the index up to date with new messages, as far as memory allows. Until it succeeds,
    /// nothing may be taken.
    pub fn catch_up(
        &mut self,
        input: &mut ScheduleInput<'_>,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        self.memory_limited = false;
        if let Some(paged) = &mut self.paged {
            paged.catch_up(&mut self.ready, input, turn)?;
        }
        if !self.delivered.is_empty() {
            self.index_delivered(input, turn)?;
        }
        if let Some(paged) = &mut self.paged {
            let outcome = paged.read_mixed(&self.keys, &mut self.ready, input, turn);
            self.want_handed_over();
            outcome?;
        }
        self.index_wanted(input, turn)?;
        // Even if that ran out of memory, the cursor may find a message that needs none.
        self.memory_limited = false;
        if let Some(mut search) = self.search.take()
            && !search.is_overtaken(&self.unindexed(input))
        {
            self.search = Some(search);
        }
        Ok(())
    }

    /// Indexes the messages that have been delivered before, since their leases and retries say
    /// when they are due. Those that must be indexed in order are only made wanted.
    fn index_delivered(
        &mut self,
        input: &mut ScheduleInput<'_>,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        while let Some(&offset) = self.delivered.last() {
            turn.spend()?;
            let is_open = input.ack_state.open().contains(offset);
            let is_paged = self.paged_offsets(input.log).contains(offset);
            if is_open && (!is_paged || self.unjoined().contains(offset)) {
                self.want_until(offset.next());
            } else if is_open && let Some(position) = self.index_message(offset, input, turn)? {
                self.ready.insert(position.lane, offset);
            }
            self.mark_read(offset);
            self.delivered.pop();
        }
        self.delivered = Vec::new();
        Ok(())
    }

    fn want_until(&mut self, end: Offset) {
        self.wanted_until = self.wanted_until.max(Some(end));
    }

    fn want_handed_over(&mut self) {
        if let Some(range) = self.paged.as_mut().and_then(PagedBacklog::take_handed_over) {
            self.want_until(range.end);
            if let Some(search) = &mut self.search {
                search.note_due(range.start);
            }
        }
    }

    fn mark_read(&mut self, offset: Offset) {
        if let Some(paged) = &mut self.paged {
            paged.mark_read(offset);
        }
    }

    /// Notes that a message which may be paged will not be delivered.
    pub fn forget_unread(&mut self, offset: Offset) {
        if let Some(paged) = &mut self.paged {
            paged.forget(offset);
        }
    }

    pub fn forget_all_unread(&mut self, offsets: &OffsetSet) {
        if let Some(paged) = &mut self.paged {
            paged.forget_all(offsets);
        }
    }

    /// Whether it has an entry for any one message.
    pub fn has_entries(&self) -> bool {
        self.ready.len() + self.delayed.len() + self.delivered.len() > 0
            || !self.keys.is_empty()
            || self.first_requeued().is_some()
    }

    /// Moves messages whose time has come to the ready lanes.
    pub fn promote(&mut self, log: &MessageLog, turn: &mut Turn) -> Result<(), Stall> {
        if let Some(paged) = &mut self.paged {
            paged.follow_releases(&mut self.ready, log.extents(), turn)?;
        }
        while let Some(waiter) = self.delayed.first().filter(|waiter| waiter.due <= turn.now) {
            turn.spend_on_jump()?;
            self.delayed.remove(waiter);
            self.ready.insert(waiter.lane, waiter.offset);
        }
        while let Some(entry) = self
            .delayed_behind_key
            .first()
            .filter(|(due, _)| *due <= turn.now)
        {
            turn.spend()?;
            self.delayed_behind_key.remove(entry);
        }
        Ok(())
    }

    /// The first message that is neither indexed nor left to the paged backlog alone. It may also
    /// be one that the cursor has only to skip.
    #[inline]
    fn next_in_order(&self, input: &ScheduleInput<'_>) -> Option<Offset> {
        let candidates = [self.unread(input), self.unjoined().first()];
        candidates.into_iter().flatten().min()
    }

    /// Indexes the message that [`Self::next_in_order`] gave.
    fn index_in_order(
        &mut self,
        offset: Offset,
        input: &mut ScheduleInput<'_>,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        let position = if offset < self.cursor {
            turn.spend()?;
            self.index_message(offset, input, turn)?
        } else {
            self.read(offset, input, turn)?
        };
        if let Some(position) = position {
            self.ready.insert(position.lane, offset);
        }
        Ok(())
    }

    #[inline]
    fn index_wanted(
        &mut self,
        input: &mut ScheduleInput<'_>,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        while let Some(end) = self.wanted_until
            && !self.memory_limited
        {
            match self.next_in_order(input).filter(|offset| *offset < end) {
                Some(offset) => self.index_in_order(offset, input, turn)?,
                None => self.wanted_until = None,
            }
        }
        Ok(())
    }

    /// Moves the cursor over `offset`, or does a step of what must come first. Returns the
    /// message's schedule position if it may be delivered now.
    #[inline]
    fn read(
        &mut self,
        offset: Offset,
        input: &mut ScheduleInput<'_>,
        turn: &mut Turn,
    ) -> Result<Option<SchedulePosition>, Stall> {
        turn.spend()?;
        let paged = self.paged_offsets(input.log);
        if !paged.is_empty() && paged.contains(offset) {
            let rest = offset..input.log.committed();
            let next = input.ack_state.open().first_outside(paged, rest.clone());
            self.cursor = next.unwrap_or(rest.end);
            return Ok(None);
        }
        if (self.search.as_ref()).is_some_and(|search| search.has_found(offset)) {
            self.cursor = offset.next();
            return Ok(None);
        }
        if !self.unjoined().is_empty()
            && let Some(earlier) = self.unjoined().first().filter(|first| *first < offset)
            && (self.keyed_at_cursor == Some(offset)
                || input.log.block(offset)?.packed(offset).key().is_some())
        {
            self.keyed_at_cursor = Some(offset);
            if let Some(position) = self.index_message(earlier, input, turn)? {
                self.ready.insert(position.lane, earlier);
            }
            return Ok(None);
        }
        let position = self.index_message(offset, input, turn)?;
        if !self.memory_limited {
            self.cursor = offset.next();
        }
        Ok(position)
    }

    /// Indexes a message for the first time, if there is room. If it can be delivered now, this
    /// returns its position and leaves it to the caller to deliver it or add it to `ready`.
    #[inline(always)]
    fn index_message(
        &mut self,
        offset: Offset,
        input: &mut ScheduleInput<'_>,
        turn: &mut Turn,
    ) -> Result<Option<SchedulePosition>, Stall> {
        if self.is_still_refused(offset, input.ack_state, turn) {
            self.note_no_room(turn);
            return Ok(None);
        }
        let Some(message) = self.candidate(offset, input)? else {
            self.forget_unread(offset);
            return Ok(None);
        };
        if turn.room != Room::Ample
            && message.phase.is_none()
            && !self.has_room_for(message, input.ack_state, turn)
        {
            self.refused = Some(Box::new(message));
            self.note_no_room(turn);
            return Ok(None);
        }
        Ok(self.enter(message, input, turn.now))
    }

    /// This reads no block. With a small cache, reading the refused message again would evict the
    /// block that the search has reached, and neither would get any further.
    #[inline]
    fn is_still_refused(&self, offset: Offset, ack_state: &AckState, turn: &Turn) -> bool {
        self.refused.as_deref().is_some_and(|message| {
            message.offset == offset
                && turn.room != Room::Ample
                && ack_state.open().contains(offset)
                && ack_state.delivery(offset).is_none()
                && !self.has_room_for(*message, ack_state, turn)
        })
    }

    fn note_no_room(&mut self, turn: &mut Turn) {
        self.memory_limited = true;
        turn.ran_out_of_room = true;
    }

    /// Reads a message, unless it needs no index because it is being moved or has been settled.
    #[inline(always)]
    fn candidate(
        &self,
        offset: Offset,
        input: &mut ScheduleInput<'_>,
    ) -> Result<Option<Candidate>, Stall> {
        let phase = input.ack_state.delivery(offset).map(|it| it.phase);
        // A message that was leased before the schedule was made can be acked while it is unjoined.
        let is_settled = !self.unjoined().is_empty() && !input.ack_state.open().contains(offset);
        if is_settled || matches!(phase, Some(Phase::Moving { .. })) {
            return Ok(None);
        }
        let block = input.log.block(offset)?;
        let message = block.packed(offset);
        let stored_at = input.aging.backdate(block.stored_at);
        let (position, first_due) = self.schedule_position_of(message, stored_at);
        Ok(Some(Candidate {
            offset,
            size: message.size(),
            position,
            first_due,
            phase,
        }))
    }

    /// Like [`Self::index_message`], for one that there is room for.
    #[inline]
    fn enter(
        &mut self,
        message: Candidate,
        input: &mut ScheduleInput<'_>,
        now: Time,
    ) -> Option<SchedulePosition> {
        let Candidate {
            offset, position, ..
        } = message;
        let waiter = Waiter {
            due: message.first_due,
            offset,
            lane: position.lane,
        };
        let holds_key =
            (position.key).is_none_or(|key| self.keys.join(key, waiter, now, input.paging));
        if position.key.is_some()
            && let Some(paged) = &mut self.paged
            && paged.mark_joined(offset, input.log.extents())
        {
            return None;
        }
        if message.phase.is_some() {
            input.ack_state.set_schedule_position(offset, position);
        }
        let due = due_in(message.phase, message.first_due)?;
        if holds_key && due <= now {
            return Some(position);
        }
        self.place(offset, position, due, now);
        None
    }

    /// Whether a message may be indexed while memory is short. A deliverable message is accepted
    /// whenever few others are ready, so a backlog drains even with no memory to spare.
    fn has_room_for(&self, message: Candidate, ack_state: &AckState, turn: &Turn) -> bool {
        let SchedulePosition { key, lane } = message.position;
        if key.is_some_and(|key| self.keys.holder(key).is_some()) {
            self.keys.entries() < RESERVED_ENTRIES && self.keys.waiting_bytes() < RESERVED_KEY_BYTES
        } else if message.first_due > turn.now {
            self.keys.len() < RESERVED_ENTRIES + self.ready.len() + ack_state.in_flight()
        } else if turn.room == Room::Narrow {
            lane != Lane::PLAIN || self.ready.plain() < RESERVED_ENTRIES
        } else {
            self.ready.len() < RESERVED_ENTRIES
        }
    }

    /// Searches beyond what there is memory to index, until a message is ready.
    #[cold]
    fn search(&mut self, input: &mut ScheduleInput<'_>, turn: &mut Turn) -> Result<(), Stall> {
        let new_search =
            |it: &Self| Box::new(Search::new(&it.unindexed(input), &it.keys, turn.now));
        let mut search = self.search.take().unwrap_or_else(|| new_search(self));
        let mut outcome = Ok(());
        while outcome.is_ok()
            && self.ready.is_empty()
            && let Some(offset) = search.next(&self.unindexed(input), &self.keys, turn.now)
        {
            outcome = self.search_at(offset, &mut search, input, turn);
        }
        self.search = Some(search);
        outcome
    }

    fn search_at(
        &mut self,
        offset: Offset,
        search: &mut Search,
        input: &mut ScheduleInput<'_>,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        turn.spend()?;
        let message = if search.has_found(offset) {
            None
        } else {
            self.candidate(offset, input)?
        };
        search.advance(offset, message.map_or(0, |it| it.size));
        let Some(message) = message else {
            return Ok(());
        };
        if let Some(key) = message.position.key {
            let is_due = message.first_due <= turn.now;
            // The room is kept for what follows a message that was found, and so soon leaves.
            let may_wait = |holder| {
                Some(holder) > self.next_in_order(input) && search.has_room_to_wait(&self.keys)
            };
            if !is_due
                || search.may_have_skipped(key)
                || !self.keys.holder(key).is_none_or(may_wait)
            {
                search.skip(key, is_due);
                return Ok(());
            }
        }
        if !self.unjoined().contains(offset) {
            search.add_found(offset);
        }
        if let Some(position) = self.enter(message, input, turn.now) {
            self.ready.insert(position.lane, offset);
        }
        Ok(())
    }

    /// Takes out the next message to deliver. It is in memory, and it holds its key until
    /// [`Self::release_key`].
    #[inline]
    pub fn take(
        &mut self,
        input: &mut ScheduleInput<'_>,
        turn: &mut Turn,
    ) -> Result<Option<(Offset, SchedulePosition)>, Stall> {
        let Some(first) = self.first_requeued() else {
            return self.take_in_order(input, turn);
        };
        let next = self.take_in_order(input, turn)?;
        let requeued = self.requeued.as_mut().expect("it has a first");
        match next {
            Some((offset, _)) if requeued.may_overtake(offset) => return Ok(next),
            Some((offset, schedule_position)) => self.put_back(offset, schedule_position, turn.now),
            None => {}
        }
        input.log.block(first.offset)?;
        self.dequeue(first.offset, first.schedule_position, Time::ZERO);
        Ok(Some((first.offset, first.schedule_position)))
    }

    #[inline]
    fn take_in_order(
        &mut self,
        input: &mut ScheduleInput<'_>,
        turn: &mut Turn,
    ) -> Result<Option<(Offset, SchedulePosition)>, Stall> {
        self.memory_limited = false;
        let Slot { lane, offset, .. } = loop {
            self.index_wanted(input, turn)?;
            // The cursor may yet find a plain message that is older than any in the lanes.
            while (self.ready.is_empty() || self.cursor_may_compete())
                && !self.keys.blocks_everything()
                && !self.memory_limited
                && (turn.is_awaited || self.keys.waiting() < MAX_IDLE_WAITERS)
                && let Some(offset) = self.unread(input)
            {
                match self.read(offset, input, turn)? {
                    Some(schedule_position) if self.ready.is_empty() => {
                        return Ok(Some((offset, schedule_position)));
                    }
                    Some(schedule_position) => self.ready.insert(schedule_position.lane, offset),
                    None => {}
                }
            }
            if self.memory_limited
                && self.ready.is_empty()
                && turn.is_awaited
                && self.paged.is_some()
            {
                self.search(input, turn)?;
            }
            match (self.ready.peek(), &mut self.paged) {
                (None, _) => return Ok(None),
                (Some(slot), Some(paged)) if slot.is_placeholder => {
                    let outcome = paged.page_in(slot, &self.keys, &mut self.ready, input, turn);
                    self.want_handed_over();
                    outcome?;
                }
                (Some(entry), _) => break entry,
            }
        };
        if input.log.needs_index().contains(offset) && !input.log.blocks().is_at(offset) {
            turn.spend_on_jump()?;
        }
        let key = self.keys.key_of(input.log.block(offset)?.packed(offset));
        self.ready.serve(lane, offset);
        Ok(Some((offset, SchedulePosition { key, lane })))
    }

    fn cursor_may_compete(&self) -> bool {
        !self.ready.outranks_plain()
            && self
                .ready
                .oldest_plain()
                .is_none_or(|oldest| oldest >= self.cursor)
    }

    /// Up to `limit` messages that could follow the holder of `key` in a run. They stay queued
    /// behind it.
    pub fn run_behind(
        &mut self,
        key: KeyHash,
        limit: usize,
        input: &mut ScheduleInput<'_>,
        turn: &mut Turn,
    ) -> Vec<Waiter> {
        // Some of the queued messages may have been settled since they were queued.
        let queued = self
            .keys
            .behind(key)
            .filter(|waiter| is_pending(input.ack_state, waiter.offset));
        let missing = limit - queued.take(limit).count();
        let wanted = self.keys.count_behind(key) + missing;
        while self.keys.count_behind(key) < wanted
            && self.ready.len() + self.keys.waiting() < RUN_LOOKAHEAD
            && !self.memory_limited
            && let Some(offset) = self.next_in_order(input)
            && (self.keys.len() < RUN_LOOKAHEAD || !input.log.extents().waiting().contains(offset))
            && self.index_in_order(offset, input, turn).is_ok()
        {}
        let ack_state = &*input.ack_state;
        let is_due = |waiter: &Waiter| {
            due_in(
                ack_state
                    .delivery(waiter.offset)
                    .map(|delivery| delivery.phase),
                waiter.due,
            )
            .is_some_and(|due| due <= turn.now)
        };
        let pending = self
            .keys
            .behind(key)
            .filter(|waiter| is_pending(ack_state, waiter.offset));
        let run: Vec<_> = pending.take_while(is_due).take(limit).collect();
        for waiter in &run {
            self.mark_read(waiter.offset);
        }
        run
    }

    /// True also for a message with no key.
    #[inline]
    pub fn holds_key(&self, offset: Offset, schedule_position: SchedulePosition) -> bool {
        self.keys.is_held_by(schedule_position.key, offset)
    }

    /// Adds an indexed message to `ready`, or makes it wait for `due` or for its key.
    pub fn place(
        &mut self,
        offset: Offset,
        schedule_position: SchedulePosition,
        due: Time,
        now: Time,
    ) {
        match (self.holds_key(offset, schedule_position), due <= now) {
            (true, true) => self.ready.insert(schedule_position.lane, offset),
            (true, false) => {
                _ = self.delayed.insert(Waiter {
                    due,
                    offset,
                    lane: schedule_position.lane,
                })
            }
            (false, false) => _ = self.delayed_behind_key.insert((due, offset)),
            (false, true) => {}
        }
    }

    /// Makes a message wait behind the messages below `behind`. It must be due, and hold its key.
    pub fn send_to_back(
        &mut self,
        offset: Offset,
        schedule_position: SchedulePosition,
        behind: Offset,
    ) {
        self.requeued
            .get_or_insert_default()
            .push(offset, schedule_position, behind);
    }

    /// Undoes the last [`Self::take`], so that the message's tenant does not lose its turn.
    pub fn put_back(&mut self, offset: Offset, schedule_position: SchedulePosition, now: Time) {
        self.place(offset, schedule_position, Time::ZERO, now);
        self.ready.give_back_turn(schedule_position.lane);
    }

    /// Takes no message of `lane` until its tenant is resumed.
    pub fn pause_lane(&mut self, tenant: TenantHash, lane: Lane) {
        self.ready.pause(tenant, lane);
    }

    pub fn resume_tenant(&mut self, tenant: TenantHash) {
        self.ready.resume(tenant);
    }

    pub fn resume_all_tenants(&mut self) {
        self.ready.resume_all();
    }

    /// The message that holds the key of `message`, if it has indexed any with that key.
    pub fn key_holder(&self, message: Packed<'_>) -> Option<Offset> {
        self.keys.holder(self.keys.key_of(message)?)
    }

    /// Notes that a message taken from `lane` has been leased, and so will not be put back.
    pub fn note_leased(&mut self, lane: Lane) {
        self.ready.last_leased = Some(lane);
    }

    /// Undoes [`Self::place`].
    pub fn dequeue(&mut self, offset: Offset, schedule_position: SchedulePosition, due: Time) {
        self.ready.remove(schedule_position.lane, offset);
        if let Some(requeued) = &mut self.requeued {
            requeued.remove(offset);
        }
        self.delayed.remove(Waiter {
            due,
            offset,
            lane: schedule_position.lane,
        });
        self.delayed_behind_key.remove((due, offset));
    }

    /// Removes a message from its key's queue, and passes the key to the next message there. The
    /// message must already be out of `ready`, `delayed` and `requeued`.
    #[inline]
    pub fn release_key(
        &mut self,
        offset: Offset,
        schedule_position: SchedulePosition,
        ack_state: &AckState,
        now: Time,
    ) {
        let Some(key) = schedule_position.key else {
            return;
        };
        let Some(next_holder) = self
            .keys
            .leave(key, offset, |offset| is_pending(ack_state, offset))
        else {
            if let Some(search) = &mut self.search {
                search.note_free_key();
            }
            return;
        };
        if (self.paged.as_ref()).is_some_and(|paged| paged.is_unread(next_holder.offset)) {
            return;
        }
        if let Some(due) = due_in(
            ack_state
                .delivery(next_holder.offset)
                .map(|delivery| delivery.phase),
            next_holder.due,
        ) {
            self.delayed_behind_key.remove((due, next_holder.offset));
            self.place(
                next_holder.offset,
                SchedulePosition {
                    key: Some(key),
                    lane: next_holder.lane,
                },
                due,
                now,
            );
        }
    }

    pub fn shrink(&mut self) {
        self.keys.shrink();
        self.requeued
            .iter_mut()
            .for_each(|requeued| requeued.shrink());
    }

    #[cfg(test)]
    pub fn assert_invariants(&self, ack_state: &AckState) {
        if let Some(paged) = self.paged.as_ref().filter(|_| self.delivered.is_empty()) {
            paged.assert_invariants(ack_state.open());
        }
    }
}

fn is_pending(ack_state: &AckState, offset: Offset) -> bool {
    ack_state.open().contains(offset) && !ack_state.is_moving(offset)
}

/// When a message can be delivered, given its phase. `None` while it is leased or moving.
#[inline]
pub fn due_in(phase: Option<Phase>, first_due: Time) -> Option<Time> {
    match phase {
        None => Some(first_due),
        Some(Phase::Waiting { due }) => Some(due),
        Some(Phase::Leased { .. } | Phase::Moving { .. }) => None,
    }
}
