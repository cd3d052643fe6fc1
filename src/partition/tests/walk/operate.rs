//! What producers, operators, the clock and the machine do.

use std::sync::Arc;

use super::Walk;
use super::consume::AMPLE_FUEL;
use crate::model::config::{GroupConfig, Position, TopicConfig};
use crate::model::ids::{Epoch, GroupId, Offset};
use crate::model::packed::{Attributes, Packed, Packing};
use crate::model::time::Time;
use crate::partition::tests::model::{MessageSpec, State};
use crate::partition::{Excess, GroupSpec, MoveCause, MoveId, MoveSequence, Room, Search};

const MAX_GROUPS: usize = 3;

impl Walk {
    pub(super) fn publish(&mut self) {
        let mut batch =
            Vec::from_iter((0..self.generator.pick(&[1, 1, 3, 9])).map(|_| self.generator.spec()));
        let appended = self.rig.append(batch.iter().map(|spec| spec.to_message()));
        for (place, spec) in (0..).zip(&mut batch) {
            spec.size = (Packing::of(&spec.to_message(), Default::default)
                .unwrap()
                .packed_bytes()
                - crate::model::packed::FRAMING_BYTES) as u64;
            spec.stored_at = self.rig.now();
            let published = appended.published(place).unwrap();
            assert_eq!(
                (Offset(published.offset), published.duplicate),
                self.model.publish(*spec)
            );
        }
        if !self.generator.one_in(4) {
            self.sync();
        }
    }

    pub(super) fn sync(&mut self) {
        self.rig.sync();
        self.observe_records();
        self.model.committed = self.model.end;
        self.synced = self.model.clone();
    }

    pub(super) fn wait(&mut self) {
        self.rig
            .wait_ms(self.generator.pick(&[1, 9, 10, 10, 20, 50, 200]));
        // A shard applies the verdicts that have gathered before it looks at the time.
        if self.generator.rng.bool() {
            self.tick();
        }
    }

    /// A dead letter of another queue arrives, or a replay for one group.
    pub(super) fn receive_move(&mut self) {
        let audience = self.any_group().filter(|_| self.generator.rng.bool());
        let spec = MessageSpec {
            audience,
            delay_ms: 0,
            ttl_ms: None,
            stored_at: self.rig.now(),
            ..self.generator.spec()
        };
        let mut first = Vec::new();
        let mut moved = Vec::new();
        Packing::of(&spec.to_message(), Default::default)
            .unwrap()
            .write_to(&mut first);
        let first = Packed::trusted(&first);
        first
            .repack(&Attributes {
                audience,
                origin: Some(("1-0-0".parse().unwrap(), Default::default())),
                ..first.attributes().unwrap_or_default()
            })
            .write_to(&mut moved);
        self.model.store(MessageSpec {
            size: Packed::trusted(&moved).size().into(),
            ..spec
        });
        let id = MoveId {
            source: (GroupId(0), 0),
            sequence: MoveSequence::new(Epoch(1), self.next_serial()),
        };
        self.rig
            .partition
            .accept_moves(id, moved.into(), self.rig.now());
        self.sync();
        if self.generator.one_in(4) {
            self.restart();
        }
        assert_eq!(
            self.rig.partition.last_arrival(id.source),
            id.sequence,
            "a repeat of the move would be taken"
        );
    }

    pub(super) fn finish_moves(&mut self) {
        let Some(id) = self.any_group() else { return };
        let limit = self.generator.pick(&[1, 100]);
        self.finish_moves_of(id, limit);
    }

    pub(super) fn finish_moves_of(&mut self, id: GroupId, limit: usize) {
        self.sync();
        let moves = self
            .rig
            .run_to_completion(|partition, _| partition.pending_moves(id));
        let now = self.rig.now();
        assert_eq!(
            moves.is_empty(),
            !self
                .model
                .group(id)
                .unsettled
                .values()
                .any(|unsettled| unsettled.is_moving())
        );
        for moving in moves.iter().take(limit) {
            let state = match moving.cause {
                MoveCause::OutOfAttempts { .. } | MoveCause::Rejected { .. } => State::Failed,
                MoveCause::Overflow => unreachable!("no group here dead-letters what is dropped"),
                MoveCause::Transfer { .. } => unreachable!("nothing here moves to another queue"),
                MoveCause::Expired => State::Expired,
                MoveCause::Replay => State::Replaying,
            };
            let unsettled = self.model.group(id).at(moving.message.offset);
            assert_eq!(
                (state, moving.attempts),
                (unsettled.state, unsettled.attempts)
            );
            assert_eq!(moving.message.body(), unsettled.spec.body().as_bytes());
            // A replay whose group has gone comes back.
            if state == State::Replaying && self.generator.rng.bool() {
                unsettled.state = State::Waiting { due: Time::ZERO };
                self.recall();
                self.model.group(id).turns.clear();
                self.rig.partition.cancel_moves(id, &[moving.sequence], now);
            } else {
                self.model
                    .group(id)
                    .unsettled
                    .remove(&moving.message.offset);
                self.rig
                    .partition
                    .finish_moves(id, &[moving.sequence], false, now);
            }
        }
        self.model.release();
    }

    /// Replays or discards some messages, as if they were dead letters, which never have a delay.
    pub(super) fn withdraw(&mut self) {
        let Some(id) = self.any_group() else { return };
        let from = self.any_offset();
        let mut letters = self
            .rig
            .run_to_completion(|partition, _| partition.read(Some(id), from, 4))
            .messages;
        letters.retain(|letter| letter.attributes().delay_ms.is_none());
        let is_replay = self.generator.rng.bool();
        let count = self
            .rig
            .run_to_completion(|partition, turn| match is_replay {
                true => partition.begin_moves(id, &letters, &MoveCause::Replay, turn.now),
                false => partition.discard(id, &letters, turn.now),
            });
        let group = self.model.group(id);
        letters.retain(|letter| group.unsettled[&letter.offset].is_waiting());
        assert_eq!(count, letters.len() as u64);
        for letter in letters {
            if is_replay {
                group.at(letter.offset).state = State::Replaying;
            } else {
                group.unsettled.remove(&letter.offset);
                group.counts.purged += 1;
            }
        }
    }

    pub(super) fn drop_oldest(&mut self) {
        let excess = Excess {
            messages: self.generator.rng.u64(..4),
            bytes: self.generator.pick(&[0, 30]),
        };
        if !self.model.topic.drops_for_room()
            || (excess.bytes > 0 && self.model.bytes_are_estimated)
        {
            return;
        }
        let partition = &self.rig.partition;
        let messages = partition.retained().len();
        let bytes = partition.retained_bytes();
        self.rig.run_to_completion(|partition, turn| {
            let left = Excess {
                messages: excess
                    .messages
                    .saturating_sub(messages - partition.retained().len()),
                bytes: excess
                    .bytes
                    .saturating_sub(bytes - partition.retained_bytes()),
            };
            partition.drop_oldest(left, partition.end(), turn)
        });
        self.model.drop_oldest(excess, self.rig.now());
    }

    pub(super) fn purge(&mut self) {
        let only = self.any_group().filter(|_| !self.generator.one_in(3));
        self.recall();
        assert_eq!(
            self.rig.partition.purge(only, self.rig.now()),
            self.model.purge(only)
        );
    }

    pub(super) fn seek(&mut self) {
        let Some(id) = self.any_group() else { return };
        let to = self.any_position();
        self.recall();
        self.rig.partition.seek(id, to, self.rig.now());
        self.model.seek(id, to);
    }

    fn any_offset(&mut self) -> Offset {
        Offset(
            self.model
                .end
                .0
                .saturating_sub(self.generator.rng.u64(..30)),
        )
    }

    fn any_position(&mut self) -> Offset {
        let recent = Position::TimeMs(self.rig.now().0 / 1000 - self.generator.span_ms());
        let offset = Position::Offset(self.any_offset().0);
        let position = self
            .generator
            .pick(&[Position::Earliest, Position::Latest, offset, recent]);
        let mut search = Search::new(position);
        let found = self
            .rig
            .run_to_completion(|partition, _| partition.locate(&mut search));
        let first_from = |offset| {
            self.model
                .retained
                .range(offset..)
                .next()
                .map(|(offset, _)| *offset)
        };
        assert_eq!(
            first_from(found),
            first_from(self.model.locate(position)),
            "{position:?}"
        );
        found
    }

    pub(super) fn change_group(&mut self) {
        let Some(id) = self.any_group() else { return };
        let config = self.generator.group();
        self.set_group(id, config);
    }

    pub(super) fn set_group(&mut self, id: GroupId, config: GroupConfig) {
        self.rig
            .groups
            .iter_mut()
            .find(|spec| spec.id == id)
            .unwrap()
            .config = Arc::new(config.clone());
        let group = self.model.group(id);
        group.config = config;
        group.turns.clear();
        self.configure();
    }

    pub(super) fn change_topic(&mut self) {
        // A longer dedupe window may or may not bring back keys that a shorter one had let go.
        self.rig.topic = TopicConfig {
            dedupe_window_ms: self.rig.topic.dedupe_window_ms,
            ..self.generator.topic()
        };
        self.model.topic = self.rig.topic.clone();
        self.configure();
    }

    pub(super) fn add_or_remove_group(&mut self) {
        let is_full = self.model.groups.len() == MAX_GROUPS;
        if let Some(id) = self
            .any_group()
            .filter(|_| is_full || self.generator.one_in(4))
        {
            self.rig.groups.retain(|spec| spec.id != id);
            self.model.groups.remove(&id);
        } else {
            let id = GroupId(self.next_serial());
            let config = self.generator.group();
            let from = self.any_position();
            self.rig.groups.push(GroupSpec {
                id,
                config: Arc::new(config.clone()),
                from,
                is_position: false,
                inherits_offset: false,
            });
            self.model.add_group(id, config, from);
        }
        self.configure();
    }

    /// The model knows nothing of this, so it must change nothing that can be seen.
    pub(super) fn let_groups_sleep(&mut self) {
        for id in Vec::from_iter(self.rig.partition.awake_groups()) {
            if self.generator.one_in(4) || !self.rig.partition.may_sleep(id) {
                continue;
            }
            self.rig.prepare(id);
            if self.rig.partition.may_sleep(id) {
                self.rig.partition.sleep(id);
            }
        }
    }

    fn configure(&mut self) {
        self.rig.configure();
        self.model.release_in_bulk();
        self.sync();
    }

    pub(super) fn change_budget(&mut self) {
        self.rig.turn.fuel = self.generator.pick(&[2, 5, AMPLE_FUEL, AMPLE_FUEL]);
        self.rig.turn.room =
            self.generator
                .pick(&[Room::Ample, Room::Ample, Room::Narrow, Room::None]);
    }

    pub(super) fn checkpoint(&mut self) {
        self.rig.checkpoint(!self.generator.one_in(3));
        self.sync();
    }

    pub(super) fn unload(&mut self) {
        let from = if self.generator.rng.bool() {
            Offset::ZERO
        } else {
            self.any_offset()
        };
        self.rig.partition.forget(from..Offset::LIMIT);
        self.rig.partition.shrink();
        self.model
            .groups
            .values_mut()
            .filter(|group| group.unsettled.is_empty())
            .for_each(|group| group.turns.clear());
    }

    pub(super) fn restart(&mut self) {
        self.sync();
        self.rig.restart();
        self.model
            .groups
            .values_mut()
            .for_each(|group| group.restart());
    }

    pub(super) fn crash(&mut self) {
        self.rig.crash();
        self.model = self.synced.clone();
        self.model
            .groups
            .values_mut()
            .for_each(|group| group.restart());
    }
}
