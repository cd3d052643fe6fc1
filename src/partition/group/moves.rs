//! Moving messages to a dead-letter queue and back.
//!
//! The source records the move, the target stores the message once however often it is sent, and
//! the source settles it last. After a crash the source still has the move, and sends it again.
//! [`MoveSender`] is the source's side of this, and [`MoveArrivals`] the target's.
//!
//! Invariant: a source numbers its moves in rising order, also across restarts, and sends them in
//! that order. So one number for each source tells a target which moves it already has.

use std::collections::BTreeMap;

use super::context::GroupContext;
use super::groups::GroupIndex;
use crate::model::codec::codec_struct;
use crate::model::ids::GroupId;
use crate::model::stored::StoredMessage;
use crate::model::time::{Time, WallTime};
use crate::partition::Stall;
use crate::partition::move_sequence::MoveSequence;
use crate::partition::record::{
    MoveCause, MoveId, MoveSource, OffsetAndSize, Record, RequeueReason, SettleOutcome,
};

const BATCH_MESSAGES: usize = 256;
const BATCH_BYTES: usize = 256 << 10;

/// A message that a group has decided to move to another partition.
#[derive(Debug)]
pub struct Move {
    pub sequence: MoveSequence,
    pub message: StoredMessage,
    pub cause: MoveCause,
    pub attempts: u32,
    pub first_attempt_at: Option<WallTime>,
    pub decided_at: WallTime,
}

/// The last move that a partition has taken from each source.
#[derive(Default)]
pub struct MoveArrivals {
    last: BTreeMap<MoveSource, MoveSequence>,
}

codec_struct!(MoveArrivals { last });

impl MoveArrivals {
    pub const EMPTY: Self = Self {
        last: BTreeMap::new(),
    };

    pub fn last_from(&self, source: MoveSource) -> MoveSequence {
        self.last.get(&source).copied().unwrap_or_default()
    }

    pub fn sources(&self) -> impl Iterator<Item = GroupId> {
        self.last.keys().map(|(group, _)| *group)
    }

    pub fn add(&mut self, id: MoveId) {
        self.last.insert(id.source, id.sequence);
    }

    pub fn forget_sources(&mut self, exists: impl Fn(GroupId) -> bool) {
        self.last.retain(|(group, _), _| exists(*group));
    }
}

/// Begins and ends one group's moves, for the length of one command.
pub struct MoveSender<'a> {
    context: GroupContext<'a>,
    at: GroupIndex,
}

impl<'a> MoveSender<'a> {
    pub fn new(context: GroupContext<'a>, group: GroupId) -> Self {
        let at = context.groups.index_of(group);
        Self { context, at }
    }

    /// The oldest pending moves.
    pub fn pending(self) -> Result<Vec<Move>, Stall> {
        let settings = self.context.settings;
        let ack_state = self.context.groups[self.at].ack_state();
        let mut moves = Vec::new();
        let mut bytes = 0;
        for (&sequence, pending) in ack_state.moves().iter().take(BATCH_MESSAGES) {
            let message = match self.context.log.message(settings.id(), pending.offset) {
                Ok(message) if bytes < BATCH_BYTES => message,
                Err(stall) if moves.is_empty() => return Err(stall),
                _ => break,
            };
            let delivery = ack_state
                .delivery(pending.offset)
                .filter(|delivery| delivery.attempts > 0);
            bytes += message.bytes.len();
            moves.push(Move {
                sequence,
                message,
                cause: pending.cause.clone(),
                attempts: delivery.map_or(0, |delivery| delivery.attempts),
                first_attempt_at: delivery.map(|delivery| settings.wall_time(delivery.first_at)),
                decided_at: settings.wall_time(pending.at),
            });
        }
        Ok(moves)
    }

    /// Settles moves that their target has synced, or that have no target if `are_unrouted`.
    pub fn finish(mut self, sequences: &[MoveSequence], are_unrouted: bool, now: Time) {
        let messages = self.messages_of(sequences);
        if are_unrouted {
            let ack_state = self.context.groups[self.at].ack_state_mut();
            ack_state.count_unrouted(messages.len() as u64);
        }
        self.context
            .finish(self.at, SettleOutcome::Moved, messages, now);
    }

    /// Keeps messages whose target has gone.
    pub fn cancel(mut self, sequences: &[MoveSequence], now: Time) {
        for message in self.messages_of(sequences) {
            let record = Record::Requeue {
                group: self.context.groups[self.at].id(),
                offset: message.offset,
                due: Time::ZERO,
                why: RequeueReason::Reschedule,
            };
            self.context.record(record, now);
        }
        self.context.groups[self.at].discard_schedule();
    }

    fn messages_of(&self, sequences: &[MoveSequence]) -> Vec<OffsetAndSize> {
        let ack_state = self.context.groups[self.at].ack_state();
        let message_of = |sequence| {
            let offset = ack_state.moves().get(sequence)?.offset;
            Some(ack_state.delivery(offset)?.message_at(offset))
        };
        sequences.iter().filter_map(message_of).collect()
    }

    /// Starts to move messages for an operator. Returns how many.
    pub fn begin(
        self,
        messages: &[StoredMessage],
        cause: &MoveCause,
        now: Time,
    ) -> Result<u64, Stall> {
        let at = self.at;
        self.withdraw(messages, now, |context, message| {
            context.begin_move(at, message, cause.clone(), now)
        })
    }

    /// Drops messages, and moves them nowhere. Returns how many.
    pub fn discard(self, messages: &[StoredMessage], now: Time) -> Result<u64, Stall> {
        let at = self.at;
        self.withdraw(messages, now, |context, message| {
            context.finish(at, SettleOutcome::Discarded, vec![message], now)
        })
    }

    /// Takes those of `messages` that are open and not held out of the schedule, for `dispose`.
    fn withdraw(
        mut self,
        messages: &[StoredMessage],
        now: Time,
        dispose: impl Fn(&mut GroupContext<'_>, OffsetAndSize),
    ) -> Result<u64, Stall> {
        if !self.context.groups[self.at].offered().is_empty() {
            return Err(Stall::Offered);
        }
        let mut count = 0;
        for message in messages {
            let group = &mut self.context.groups[self.at];
            if group.ack_state().is_idle(message.offset) {
                group.unschedule(message, self.context.settings.aging(), now);
                dispose(&mut self.context, OffsetAndSize::of(message));
                count += 1;
            }
        }
        Ok(count)
    }
}
