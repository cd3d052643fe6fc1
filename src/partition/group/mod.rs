//! One group's share of a partition: its durable ack state, and the schedule and offers that are
//! derived from it.

pub(super) mod ack_state;
pub(super) mod hot_keys;
pub(super) mod keys;
pub(super) mod lanes;
pub(super) mod lease;
pub(super) mod moves;
pub(super) mod requeued;
pub(super) mod schedule;
pub(super) mod settle;

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};

use self::ack_state::{AckState, DeliveryState, Phase};
use self::schedule::{Schedule, SchedulePosition, due_in};
use super::Stall;
use super::collections::lazy::Lazy;
use super::record::Grant;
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
    pub ack_state: AckState,
    /// Made when there is something to schedule, so that an idle group stays small.
    pub schedule: Option<Box<Schedule>>,
    /// The leases that the offers now out would become, in the order that they are claimed.
    pub offered: Lazy<VecDeque<Grant>>,
    /// The oldest visible message when stats last looked, and when it was due. It spares them
    /// reading it back again.
    pub oldest: Option<(Offset, Time)>,
    /// Recently settled messages that had more than one receipt, with the one that acked them, if
    /// any did.
    tombstones: Lazy<VecDeque<(Offset, Option<Token>)>>,
}

impl Group {
    pub fn new(id: GroupId, ack_state: AckState) -> Self {
        let config = UNCONFIGURED.clone();
        Self {
            id,
            config,
            ack_state,
            schedule: None,
            offered: Lazy::default(),
            oldest: None,
            tombstones: Lazy::default(),
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.ack_state.memory_bytes()
            + self
                .schedule
                .as_ref()
                .map_or(0, |schedule| schedule.memory_bytes())
    }

    /// Fails if a consumer could claim the message at any moment.
    pub fn check_not_offered(&self, offset: Offset) -> Result<(), Stall> {
        if self.offered.iter().any(|grant| grant.offset == offset) {
            Err(Stall::Offered)
        } else {
            Ok(())
        }
    }

    pub fn discard_schedule(&mut self) {
        debug_assert!(self.offered.is_empty(), "offers are recalled first");
        self.schedule = None;
        self.ack_state.clear_schedule_positions();
    }

    /// Tells the schedule that a message which was handed out waits until `due`.
    pub fn reschedule(
        &mut self,
        offset: Offset,
        delivery: DeliveryState,
        due: Time,
        committed: Offset,
        now: Time,
    ) {
        let (Some(schedule), Some(schedule_position)) =
            (&mut self.schedule, delivery.schedule_position)
        else {
            return;
        };
        if delivery.requeues_at_back && due <= now && schedule.holds_key(offset, schedule_position)
        {
            schedule.send_to_back(offset, schedule_position, committed);
        } else {
            schedule.place(offset, schedule_position, due, now);
        }
    }

    /// Takes a message that was handed out from wherever it waits. It keeps its key.
    pub fn lift(
        &mut self,
        offset: Offset,
        schedule_position: Option<SchedulePosition>,
        phase: Phase,
    ) {
        if let (Some(schedule), Some(schedule_position), Phase::Waiting { due }) =
            (&mut self.schedule, schedule_position, phase)
        {
            schedule.lift(offset, schedule_position, due);
        }
    }

    #[inline]
    pub fn holds_key(&self, offset: Offset, schedule_position: Option<SchedulePosition>) -> bool {
        self.schedule
            .as_ref()
            .zip(schedule_position)
            .is_none_or(|(schedule, schedule_position)| {
                schedule.holds_key(offset, schedule_position)
            })
    }

    /// Whether a message that was handed out is sure to have none of its run before it.
    pub fn is_first_of_key(&self, offset: Offset, delivery: DeliveryState) -> bool {
        !delivery.follows
            || (delivery.schedule_position.is_some()
                && self.holds_key(offset, delivery.schedule_position))
    }

    /// Passes on the key of a message that waits nowhere.
    #[inline]
    pub fn retire(
        &mut self,
        offset: Offset,
        schedule_position: Option<SchedulePosition>,
        now: Time,
    ) {
        if let (Some(schedule), Some(schedule_position)) = (&mut self.schedule, schedule_position) {
            schedule.retire(offset, schedule_position, &self.ack_state, now);
        }
    }

    /// Takes a message that is neither held nor offered out of the schedule, whether or not that
    /// has reached it.
    pub fn unschedule(&mut self, message: &StoredMessage, aging: &Aging, now: Time) {
        let Some(schedule) = &mut self.schedule else {
            return;
        };
        let (schedule_position, first_due) =
            schedule.schedule_position_of(message.packed(), aging.backdate(message.stored_at));
        if let Some(due) = due_in(
            self.ack_state
                .delivery(message.offset)
                .map(|delivery| delivery.phase),
            first_due,
        ) {
            schedule.lift(message.offset, schedule_position, due);
            schedule.retire(message.offset, schedule_position, &self.ack_state, now);
        }
    }

    pub fn add_tombstone(&mut self, offset: Offset, acked_by: Option<Token>) {
        if self.tombstones.len() == TOMBSTONES {
            self.tombstones.pop_front();
        }
        self.tombstones.push_back((offset, acked_by));
    }

    /// After a seek, messages are settled afresh, and who settled them before says nothing.
    pub fn clear_tombstones(&mut self) {
        self.tombstones.clear();
    }

    /// Whether a settled message is known to have ended under some other receipt.
    pub fn was_settled_without(&self, offset: Offset, token: Token) -> bool {
        self.tombstones
            .iter()
            .rfind(|(settled, _)| *settled == offset)
            .is_some_and(|(_, by)| *by != Some(token))
    }

    pub fn shrink(&mut self) {
        self.ack_state.shrink();
        self.offered.release_if(|offered| offered.is_empty());
        self.schedule.take_if(|_| self.ack_state.open.is_empty());
        if let Some(schedule) = &mut self.schedule {
            schedule.shrink();
        }
    }
}
