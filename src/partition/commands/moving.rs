//! Moves to and from dead-letter queues. `group::moves` explains the protocol.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;

use crate::model::error::Result;
use crate::model::ids::{GroupId, Offset};
use crate::model::stored::StoredMessage;
use crate::model::time::Time;
use crate::partition::group::moves::MoveSender;
use crate::partition::{
    Block, Move, MoveCause, MoveId, MoveSequence, MoveSource, Partition, Record, Stall,
};

impl Partition {
    pub fn has_moves(&self, group: GroupId) -> bool {
        !self.groups.get(group).ack_state().moves().is_empty()
    }

    /// How many of a group's unsettled messages are each other group's dead letters, or only those
    /// of `source`. Those that are being replayed are left out.
    pub fn count_dead_letters(
        &mut self,
        group: GroupId,
        source: Option<GroupId>,
    ) -> BTreeMap<GroupId, u64> {
        let ack_state = self.groups.refreshed(group).ack_state();
        let mut staying = Cow::Borrowed(ack_state.open());
        for pending in ack_state.moves().values() {
            staying.to_mut().remove(pending.offset);
        }
        let senders = self.extras.arrivals.sources();
        self.extras
            .moved
            .count_dead_letters(&staying, source, senders)
    }

    /// A group's first unsettled message from `from` on that may have come from another queue.
    pub fn next_moved(&mut self, group: GroupId, from: Offset) -> Option<Offset> {
        let open = self.groups.refreshed(group).ack_state().open();
        self.extras.moved.next_from(from, open)
    }

    /// The sequence of a group's newest pending move. If it has none, this is below every sequence.
    pub fn last_move(&self, group: GroupId) -> MoveSequence {
        let moves = self.groups.get(group).ack_state().moves();
        moves.keys().next_back().copied().unwrap_or_default()
    }

    /// Whether all of a group's moves up to and including `sequence` have finished.
    pub fn has_moved_through(&self, group: GroupId, sequence: MoveSequence) -> bool {
        let moves = self.groups.get(group).ack_state().moves();
        moves.keys().next().is_none_or(|first| *first > sequence)
    }

    /// A group's oldest pending moves. They may be sent only once every record so far is synced.
    pub fn pending_moves(&mut self, group: GroupId) -> Result<Vec<Move>, Stall> {
        MoveSender::new(self.context(), group).pending()
    }

    /// See [`MoveSender::finish`].
    pub fn finish_moves(
        &mut self,
        group: GroupId,
        sequences: &[MoveSequence],
        are_unrouted: bool,
        now: Time,
    ) {
        MoveSender::new(self.context(), group).finish(sequences, are_unrouted, now);
    }

    /// Keeps messages whose target no longer exists. Offers must have been recalled.
    pub fn cancel_moves(&mut self, group: GroupId, sequences: &[MoveSequence], now: Time) {
        MoveSender::new(self.context(), group).cancel(sequences, now);
    }

    /// Starts to replay or transfer messages. Returns how many, since it skips those that are leased
    /// or already gone.
    pub fn begin_moves(
        &mut self,
        group: GroupId,
        messages: &[StoredMessage],
        cause: &MoveCause,
        now: Time,
    ) -> Result<u64, Stall> {
        MoveSender::new(self.context(), group).begin(messages, cause, now)
    }

    /// Drops messages of a group. Returns how many, since it skips those that are leased or already
    /// gone.
    pub fn discard(
        &mut self,
        group: GroupId,
        messages: &[StoredMessage],
        now: Time,
    ) -> Result<u64, Stall> {
        MoveSender::new(self.context(), group).discard(messages, now)
    }

    /// The sequence of the last move that came from `source`.
    pub fn last_arrival(&self, source: MoveSource) -> MoveSequence {
        self.extras.arrivals.last_from(source)
    }

    /// Stores moved messages, which end with the move `last`. They must all have the same audience,
    /// and be newer than [`Self::last_arrival`].
    pub fn accept_moves(&mut self, last: MoveId, packed: Bytes, now: Time) {
        let block = Block::new(self.log.end(), self.settings.stamp(now), packed)
            .expect("movers pack valid messages");
        let record = Record::Append {
            block: Rc::new(block),
            moved: Some(last),
            numbered: None,
        };
        self.record(record, now);
    }

    /// Forgets the moves that came from groups that no longer exist.
    pub fn forget_sources(&mut self, exists: impl Fn(GroupId) -> bool) {
        if let Some(extras) = self.extras.get_mut() {
            extras.arrivals.forget_sources(exists);
        }
    }
}
