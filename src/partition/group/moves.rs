//! Moving messages to a dead-letter queue and back.
//!
//! The source logs its intent, the target takes the message once however often it is sent, and the
//! source settles last. After a crash the intent is still there, and the move is simply sent again.

use std::rc::Rc;

use bytes::Bytes;

use crate::model::ids::{GroupId, Offset};
use crate::model::stored::StoredMessage;
use crate::model::time::{Time, WallTime};
use crate::partition::log::block::Block;
use crate::partition::record::{
    MoveCause, MoveId, MoveSource, OffsetAndSize, Outcome, Record, Return,
};
use crate::partition::{Partition, Stall};

/// A boot's moves are numbered above every earlier boot's, even those that a crash forgot.
const SERIAL_BITS: u32 = 44;
const BATCH_MESSAGES: usize = 256;
const BATCH_BYTES: usize = 256 << 10;

/// A message that a group has undertaken to hand over.
#[derive(Debug)]
pub struct Move {
    pub sequence: u64,
    pub message: StoredMessage,
    pub cause: MoveCause,
    pub attempts: u32,
    pub first_attempt_at: Option<WallTime>,
    pub decided_at: WallTime,
}

impl Partition {
    pub(in crate::partition) fn begin_move(
        &mut self,
        at: usize,
        message: OffsetAndSize,
        cause: MoveCause,
        now: Time,
    ) {
        self.move_serial += 1;
        // A number in the next boot's range would make a target take that boot's moves for repeats.
        assert!(
            self.move_serial < 1 << SERIAL_BITS,
            "this boot has run out of move numbers"
        );
        let sequence = u64::from(self.boot.epoch.0) << SERIAL_BITS | self.move_serial;
        self.log(
            Record::Move {
                group: self.groups[at].id,
                message,
                sequence,
                cause,
            },
            now,
        );
    }

    pub fn has_moves(&self, group: GroupId) -> bool {
        !self.group(group).ack_state.moves().is_empty()
    }

    /// How many messages a group has that are not on their way elsewhere.
    pub fn staying(&self, group: GroupId) -> u64 {
        let ack_state = &self.group(group).ack_state;
        ack_state
            .open
            .len()
            .saturating_sub(ack_state.moves().len() as u64)
    }

    /// The sequence of a group's newest pending move, or 0.
    pub fn last_move(&self, group: GroupId) -> u64 {
        self.group(group)
            .ack_state
            .moves()
            .last_key_value()
            .map_or(0, |(sequence, _)| *sequence)
    }

    pub fn has_moved_through(&self, group: GroupId, sequence: u64) -> bool {
        self.group(group)
            .ack_state
            .moves()
            .range(..=sequence)
            .next()
            .is_none()
    }

    /// A group's oldest pending moves. They may be sent only once every record so far is synced.
    pub fn pending_moves(&mut self, group: GroupId) -> Result<Vec<Move>, Stall> {
        let ack_state = &self.groups[self.group_at(group)].ack_state;
        let (mut moves, mut bytes) = (Vec::new(), 0);
        for (&sequence, pending) in ack_state.moves().iter().take(BATCH_MESSAGES) {
            let message = match self.ring.block(pending.offset) {
                Ok(block) if bytes < BATCH_BYTES => block.message(self.id, pending.offset),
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
                first_attempt_at: delivery.map(|delivery| self.wall_time(delivery.first_at)),
                decided_at: self.wall_time(pending.at),
            });
        }
        Ok(moves)
    }

    /// The sequence of the last move taken from `source`.
    pub fn last_arrival(&self, source: MoveSource) -> u64 {
        self.extras
            .as_ref()
            .and_then(|extras| extras.arrivals.get(&source))
            .copied()
            .unwrap_or(0)
    }

    /// Stores moved messages of one audience, all newer than [`Self::last_arrival`] and ending with
    /// `last`.
    pub fn accept_moves(&mut self, last: MoveId, packed: Bytes, now: Time) {
        let block =
            Block::new(self.end, self.stamp(now), packed).expect("movers pack sound messages");
        self.log(
            Record::Append {
                block: Rc::new(block),
                moved: Some(last),
                numbered: None,
            },
            now,
        );
    }

    /// Forgets the moves taken from sources that no longer exist.
    pub fn forget_sources(&mut self, exists: impl Fn(GroupId) -> bool) {
        if let Some(extras) = &mut self.extras {
            extras.arrivals.retain(|(group, _), _| exists(*group));
        }
    }

    /// Settles moves that their target has synced.
    pub fn finish_moves(&mut self, group: GroupId, sequences: &[u64], now: Time) {
        let messages = self.moving(group, sequences);
        self.log(
            Record::Settle {
                group,
                outcome: Outcome::Moved,
                messages,
            },
            now,
        );
    }

    /// Keeps messages whose target has gone. Offers must have been recalled.
    pub fn cancel_moves(&mut self, group: GroupId, sequences: &[u64], now: Time) {
        for (offset, _) in self.moving(group, sequences) {
            self.log(
                Record::Requeue {
                    group,
                    offset,
                    due: Time::ZERO,
                    why: Return::Reschedule,
                },
                now,
            );
        }
        self.group_mut(group).discard_schedule();
    }

    fn moving(&self, group: GroupId, sequences: &[u64]) -> Vec<OffsetAndSize> {
        let ack_state = &self.group(group).ack_state;
        let offsets = sequences
            .iter()
            .filter_map(|sequence| Some(ack_state.moves().get(sequence)?.offset));
        offsets
            .filter_map(|offset| Some((offset, ack_state.delivery(offset)?.size)))
            .collect()
    }

    /// Starts to send dead letters home. Returns how many, since one that is leased or already gone
    /// is left.
    pub fn replay_dead_letters(
        &mut self,
        group: GroupId,
        letters: &[StoredMessage],
        now: Time,
    ) -> Result<u64, Stall> {
        self.withdraw(group, letters, now, |this, at, message| {
            this.begin_move(at, message, MoveCause::Replay, now)
        })
    }

    /// Drops messages unhandled. Returns how many, since one that is leased or already gone is
    /// left.
    pub fn discard(
        &mut self,
        group: GroupId,
        messages: &[StoredMessage],
        now: Time,
    ) -> Result<u64, Stall> {
        self.withdraw(group, messages, now, |this, _, message| {
            this.log(
                Record::Settle {
                    group,
                    outcome: Outcome::Discarded,
                    messages: vec![message],
                },
                now,
            );
        })
    }

    fn withdraw(
        &mut self,
        group: GroupId,
        messages: &[StoredMessage],
        now: Time,
        dispose: impl Fn(&mut Self, usize, OffsetAndSize),
    ) -> Result<u64, Stall> {
        let (at, mut count) = (self.group_at(group), 0);
        if !self.groups[at].offered.is_empty() {
            return Err(Stall::Offered);
        }
        for message in messages {
            if self.is_idle_in(at, message.offset) {
                self.groups[at].unschedule(message, &self.aging, now);
                dispose(self, at, (message.offset, message.packed().size()));
                count += 1;
            }
        }
        Ok(count)
    }

    /// Whether a group has a message open, and neither leased nor moving.
    pub(in crate::partition) fn is_idle_in(&self, at: usize, offset: Offset) -> bool {
        let ack_state = &self.groups[at].ack_state;
        ack_state.open.contains(offset) && ack_state.delivery(offset).is_none_or(|it| !it.is_held())
    }
}
