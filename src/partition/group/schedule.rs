//! Chooses the message that a group delivers next.
//!
//! A schedule is an index over the ack state and the log. It is not durable: it can be discarded at
//! any time. It finds messages in three ways:
//!
//! - The **cursor** reads open messages in order, and stops at the first that can be delivered. So
//!   a backlog of plain or keyed messages costs no memory until the cursor reaches it.
//! - The [`PagedBacklog`] finds the messages with a delay, a priority or a tenant, which are not
//!   delivered in offset order. It reads them only when their turn comes. The cursor skips them.
//! - The **lookahead** jumps ahead to those that cannot be paged, because they have a key or the
//!   group has total order. The cursor is moved up to each, to find the earlier ones of its key.
//!
//! Invariant: an indexed message that is neither leased nor moving is in one place: `ready`,
//!   `delayed`, `requeued`, on offer, or blocked behind the holder of its key.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::ack_state::{AckState, Phase};
use super::keys::{KeyHash, Keys, Waiter};
use super::lanes::{Lanes, Slot};
use super::paged::PagedBacklog;
use super::requeued::{Requeued, RequeuedQueue};
use crate::model::clock::Aging;
use crate::model::config::{GroupConfig, Order};
use crate::model::ids::Offset;
use crate::model::packed::Packed;
use crate::model::time::Time;
use crate::partition::collections::lazy::Blank;
use crate::partition::collections::offset_set::OffsetSet;
use crate::partition::collections::sorted_set::SortedSet;
use crate::partition::lane::Lane;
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
/// The key that every message has under total order.
const TOTAL_ORDER_KEY: KeyHash = KeyHash::MIN;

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

pub struct Schedule {
    order: Order,
    max_priority: u8,
    hasher: FixedState,
    cursor: Offset,
    lookahead: Offset,
    /// `None` under total order.
    paged: Option<PagedBacklog>,
    /// The messages that were delivered before the schedule was made and that it has yet to look
    /// at, newest first.
    delivered: Vec<Offset>,
    /// One past the last of those that the cursor must read.
    delivered_end: Offset,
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
            order: config.order,
            max_priority,
            hasher: FixedState::with_seed(seed),
            cursor: Offset::ZERO,
            lookahead: Offset::ZERO,
            paged: is_paged(config).then(|| PagedBacklog::new(max_priority)),
            delivered: ack_state.delivered_newest_first(),
            delivered_end: Offset::ZERO,
            memory_limited: false,
            ready: Lanes::default(),
            delayed: SortedSet::default(),
            delayed_behind_key: SortedSet::default(),
            keys: Keys::default(),
            requeued: None,
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.ready.memory_bytes()
            + self.delayed.memory_bytes()
            + self.delayed_behind_key.memory_bytes()
            + self.keys.memory_bytes()
            + self.paged.as_ref().map_or(0, PagedBacklog::memory_bytes)
            + self
                .requeued
                .as_deref()
                .map_or(0, RequeuedQueue::memory_bytes)
    }

    pub fn passed_over_bytes(&self) -> usize {
        self.keys.waiting_bytes() + self.ready.plain() * READY_BYTES
    }

    /// How many of the messages that it has indexed wait for their time.
    pub fn delayed(&self) -> usize {
        self.delayed.len() + self.delayed_behind_key.len()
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
                && !self.is_blocked_by_total_order()
                && self.unread(input).is_some())
    }

    fn is_blocked_by_total_order(&self) -> bool {
        self.order == Order::Total && self.keys.holder(TOTAL_ORDER_KEY).is_some()
    }

    #[inline]
    fn unread(&self, input: &ScheduleInput<'_>) -> Option<Offset> {
        input
            .ack_state
            .open()
            .next_from(self.cursor)
            .filter(|offset| *offset < input.log.committed())
    }

    /// The messages that the cursor and the lookahead leave to `paged`.
    #[inline]
    fn paged_offsets<'a>(&self, log: &'a MessageLog) -> &'a OffsetSet {
        match self.paged {
            Some(_) => log.extents().paged(),
            None => OffsetSet::BLANK,
        }
    }

    #[inline]
    fn key_of(&self, message: Packed<'_>) -> Option<KeyHash> {
        match self.order {
            Order::Key => message
                .key()
                .map(|key| KeyHash::new(self.hasher.hash_one(key)).unwrap_or(KeyHash::MAX)),
            Order::Total => Some(TOTAL_ORDER_KEY),
            Order::None => None,
        }
    }

    /// A message's schedule position, and the time at which it first comes due.
    #[inline]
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
                key: self.key_of(message),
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
            paged.read_mixed(&mut self.ready, input, turn)?;
        }
        self.look_ahead(input, turn)?;
        if self.cursor < self.delivered_end {
            self.read_until(self.delivered_end, input, turn)?;
        }
        // Even if those two ran out of memory, the cursor may find a message that needs none.
        self.memory_limited = false;
        Ok(())
    }

    /// Indexes the paged messages that have been delivered before, since their leases and retries
    /// say when they are due. The cursor does the same for the others.
    fn index_delivered(
        &mut self,
        input: &mut ScheduleInput<'_>,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        while let Some(&offset) = self.delivered.last() {
            turn.spend()?;
            let is_open = input.ack_state.open().contains(offset);
            if is_open && !self.paged_offsets(input.log).contains(offset) {
                self.delivered_end = offset.next();
            } else if is_open && let Some(position) = self.index_message(offset, input, turn)? {
                self.ready.insert(position.lane, offset);
            }
            self.forget_unread(offset);
            self.delivered.pop();
        }
        self.delivered = Vec::new();
        Ok(())
    }

    /// Notes that a message which may be paged need not be read.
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
        self.ready.len() + self.delayed() + self.delivered.len() > 0
            || !self.keys.is_empty()
            || self.first_requeued().is_some()
    }

    fn look_ahead(&mut self, input: &mut ScheduleInput<'_>, turn: &mut Turn) -> Result<(), Stall> {
        while !input.log.needs_index().is_empty() {
            let rest = self.lookahead.max(self.cursor)..input.log.committed();
            let paged = self.paged_offsets(input.log);
            let next = input.log.needs_index().first_outside(paged, rest);
            self.lookahead = next.unwrap_or(input.log.committed());
            let Some(offset) = next else { break };
            turn.spend()?;
            if input.ack_state.open().contains(offset) {
                if self
                    .key_of(input.log.block(offset)?.packed(offset))
                    .is_some()
                {
                    self.read_until(offset.next(), input, turn)?;
                } else if let Some(schedule_position) = self.index_message(offset, input, turn)? {
                    self.ready.insert(schedule_position.lane, offset);
                }
            }
            if self.memory_limited {
                break;
            }
            self.lookahead = offset.next();
        }
        Ok(())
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

    fn read_until(
        &mut self,
        until: Offset,
        input: &mut ScheduleInput<'_>,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        while let Some(offset) = self
            .unread(input)
            .filter(|offset| *offset < until && !self.memory_limited)
        {
            if let Some(schedule_position) = self.read(offset, input, turn)? {
                self.ready.insert(schedule_position.lane, offset);
            }
        }
        Ok(())
    }

    /// Moves the cursor over `offset`. Returns the message's schedule position if it may be
    /// delivered now.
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
        let looked_ahead = offset < self.lookahead && input.log.needs_index().contains(offset);
        let schedule_position = if looked_ahead {
            None
        } else {
            self.index_message(offset, input, turn)?
        };
        if !self.memory_limited {
            self.cursor = offset.next();
        }
        Ok(schedule_position)
    }

    /// Indexes a message for the first time. If it can be delivered now, this returns its position
    /// and leaves it to the caller to deliver it or add it to `ready`.
    #[inline]
    fn index_message(
        &mut self,
        offset: Offset,
        input: &mut ScheduleInput<'_>,
        turn: &mut Turn,
    ) -> Result<Option<SchedulePosition>, Stall> {
        let phase = input
            .ack_state
            .delivery(offset)
            .map(|delivery| delivery.phase);
        if let Some(Phase::Moving { .. }) = phase {
            return Ok(None);
        }
        let block = input.log.block(offset)?;
        let (schedule_position, first_due) =
            self.schedule_position_of(block.packed(offset), input.aging.backdate(block.stored_at));
        if turn.room != Room::Ample
            && phase.is_none()
            && !self.has_room_for(schedule_position, first_due, turn)
        {
            self.memory_limited = true;
            turn.ran_out_of_room = true;
            return Ok(None);
        }
        let holds_key = schedule_position.key.is_none_or(|key| {
            self.keys.join(
                key,
                Waiter {
                    due: first_due,
                    offset,
                    lane: schedule_position.lane,
                },
                turn.now,
                input.paging,
            )
        });
        if phase.is_some() {
            input
                .ack_state
                .set_schedule_position(offset, schedule_position);
        }
        match due_in(phase, first_due) {
            Some(due) if holds_key && due <= turn.now => return Ok(Some(schedule_position)),
            Some(due) => self.place(offset, schedule_position, due, turn.now),
            None => {}
        }
        Ok(None)
    }

    /// Whether a message may be indexed while memory is short. A deliverable message is accepted
    /// whenever few others are ready, so a backlog drains even with no memory to spare.
    fn has_room_for(&self, schedule_position: SchedulePosition, due: Time, turn: &Turn) -> bool {
        let is_narrow = turn.room == Room::Narrow;
        if schedule_position
            .key
            .is_some_and(|key| self.keys.holder(key).is_some())
        {
            self.keys.entries() < RESERVED_ENTRIES && self.keys.waiting_bytes() < RESERVED_KEY_BYTES
        } else if due > turn.now {
            is_narrow || self.delayed.len() < RESERVED_ENTRIES
        } else if is_narrow {
            schedule_position.lane != Lane::PLAIN || self.ready.plain() < RESERVED_ENTRIES
        } else {
            self.ready.len() < RESERVED_ENTRIES
        }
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
            // The cursor may yet find a plain message that is older than any in the lanes.
            while (self.ready.is_empty() || self.cursor_may_compete())
                && !self.is_blocked_by_total_order()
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
            match (self.ready.peek(), &mut self.paged) {
                (None, _) => return Ok(None),
                (Some(slot), Some(paged)) if slot.is_placeholder => {
                    paged.page_in(slot.lane, slot.offset, &mut self.ready, input, turn)?;
                }
                (Some(entry), _) => break entry,
            }
        };
        if input.log.needs_index().contains(offset) && !input.log.blocks().is_at(offset) {
            turn.spend_on_jump()?;
        }
        let key = self.key_of(input.log.block(offset)?.packed(offset));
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
            && let Some(offset) = self.unread(input)
            && self.read_until(offset.next(), input, turn).is_ok()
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
        pending.take_while(is_due).take(limit).collect()
    }

    /// True also for a message with no key.
    #[inline]
    pub fn holds_key(&self, offset: Offset, schedule_position: SchedulePosition) -> bool {
        schedule_position
            .key
            .is_none_or(|key| self.keys.holder(key) == Some(offset))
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
            return;
        };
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

/// Whether a group finds messages through the log's extents. Under total order, every message has a
/// key.
pub fn is_paged(config: &GroupConfig) -> bool {
    config.order != Order::Total
}

fn is_pending(ack_state: &AckState, offset: Offset) -> bool {
    ack_state.open().contains(offset)
        && !ack_state
            .delivery(offset)
            .is_some_and(|delivery| delivery.is_moving())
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
