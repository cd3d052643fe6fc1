//! One group's share of a partition: its durable ledger, and the schedule and offers that are derived from it.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};

use super::Stall;
use super::lazy::Lazy;
use super::ledger::{Ledger, Phase, Try};
use super::record::Grant;
use super::schedule::{Schedule, Seat, due_in};
use crate::model::clock::Aging;
use crate::model::config::GroupConfig;
use crate::model::ids::{GroupId, Offset};
use crate::model::receipt::Token;
use crate::model::stored::StoredMessage;
use crate::model::time::Time;

/// How many contested messages are remembered after they are settled.
const TOMBSTONES: usize = 256;

/// Stands in until the catalog's settings arrive.
static UNCONFIGURED: LazyLock<Arc<GroupConfig>> = LazyLock::new(Arc::default);

pub struct Group {
    pub id: GroupId,
    pub config: Arc<GroupConfig>,
    pub ledger: Ledger,
    /// Made when there is something to schedule, so that an idle group stays small.
    pub schedule: Option<Box<Schedule>>,
    /// The leases that the offers now out would become, in the order that they are claimed.
    pub offered: Lazy<VecDeque<Grant>>,
    /// The oldest visible message when stats last looked, and when it was due. It spares them reading it back again.
    pub oldest: Option<(Offset, Time)>,
    /// Recently settled messages that had more than one receipt, with the one that acked them, if any did.
    tombstones: Lazy<VecDeque<(Offset, Option<Token>)>>,
}

impl Group {
    pub fn new(id: GroupId, ledger: Ledger) -> Self {
        let config = UNCONFIGURED.clone();
        Self { id, config, ledger, schedule: None, offered: Lazy::default(), oldest: None, tombstones: Lazy::default() }
    }

    pub fn memory_bytes(&self) -> usize {
        self.ledger.memory_bytes() + self.schedule.as_ref().map_or(0, |schedule| schedule.memory_bytes())
    }

    /// Fails if a consumer could claim the message at any moment.
    pub fn check_not_offered(&self, offset: Offset) -> Result<(), Stall> {
        if self.offered.iter().any(|grant| grant.offset == offset) { Err(Stall::Offered) } else { Ok(()) }
    }

    pub fn discard_schedule(&mut self) {
        debug_assert!(self.offered.is_empty(), "offers are recalled first");
        self.schedule = None;
        self.ledger.clear_seats();
    }

    /// Tells the schedule that a message which was handed out waits until `due`.
    pub fn reschedule(&mut self, offset: Offset, tried: Try, due: Time, committed: Offset, now: Time) {
        let (Some(schedule), Some(seat)) = (&mut self.schedule, tried.seat) else { return };
        if tried.requeues_at_back && due <= now && schedule.holds_key(offset, seat) {
            schedule.send_to_back(offset, seat, committed);
        } else {
            schedule.place(offset, seat, due, now);
        }
    }

    /// Takes a message that was handed out from wherever it waits. It keeps its key.
    pub fn lift(&mut self, offset: Offset, seat: Option<Seat>, phase: Phase) {
        if let (Some(schedule), Some(seat), Phase::Waiting { due }) = (&mut self.schedule, seat, phase) {
            schedule.lift(offset, seat, due);
        }
    }

    #[inline]
    pub fn holds_key(&self, offset: Offset, seat: Option<Seat>) -> bool {
        self.schedule.as_ref().zip(seat).is_none_or(|(schedule, seat)| schedule.holds_key(offset, seat))
    }

    /// Whether a message that was handed out is sure to have none of its run before it.
    pub fn is_first_of_key(&self, offset: Offset, tried: Try) -> bool {
        !tried.follows || (tried.seat.is_some() && self.holds_key(offset, tried.seat))
    }

    /// Passes on the key of a message that waits nowhere.
    #[inline]
    pub fn retire(&mut self, offset: Offset, seat: Option<Seat>, now: Time) {
        if let (Some(schedule), Some(seat)) = (&mut self.schedule, seat) {
            schedule.retire(offset, seat, &self.ledger, now);
        }
    }

    /// Takes a message that is neither held nor offered out of the schedule, whether or not that has reached it.
    pub fn unschedule(&mut self, message: &StoredMessage, aging: &Aging, now: Time) {
        let Some(schedule) = &mut self.schedule else { return };
        let (seat, first_due) = schedule.seat_of(message.packed(), aging.backdate(message.stored_at));
        if let Some(due) = due_in(self.ledger.tried(message.offset).map(|tried| tried.phase), first_due) {
            schedule.lift(message.offset, seat, due);
            schedule.retire(message.offset, seat, &self.ledger, now);
        }
    }

    pub fn bury(&mut self, offset: Offset, acked_by: Option<Token>) {
        if self.tombstones.len() == TOMBSTONES {
            self.tombstones.pop_front();
        }
        self.tombstones.push_back((offset, acked_by));
    }

    /// After a seek, messages are settled afresh, and who settled them before says nothing.
    pub fn forget_buried(&mut self) {
        self.tombstones.clear();
    }

    /// Whether a settled message is known to have ended under some other receipt.
    pub fn was_settled_without(&self, offset: Offset, token: Token) -> bool {
        self.tombstones.iter().rfind(|(buried, _)| *buried == offset).is_some_and(|(_, by)| *by != Some(token))
    }

    pub fn shrink(&mut self) {
        self.ledger.shrink();
        self.offered.release_if(|offered| offered.is_empty());
        self.schedule.take_if(|_| self.ledger.open.is_empty());
        if let Some(schedule) = &mut self.schedule {
            schedule.shrink();
        }
    }
}
