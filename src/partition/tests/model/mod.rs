//! A reference model of the contract: a map of messages and, for each group, a map of those that it
//! has not settled.
//!
//! It has no index and shares no logic with the partition; every question is answered by looking at
//! every message. Where the contract leaves a choice (which tenant goes first, how soon an expired
//! message is noticed), it is told what the partition chose, and checks that this was allowed.

mod choice;
mod group;

use std::collections::BTreeMap;

pub use choice::Candidates;
pub use group::{ModelGroup, State};

use crate::model::config::{GroupConfig, Position, Retention, TopicConfig};
use crate::model::ids::{GroupId, Offset};
use crate::model::time::Time;
use crate::partition::log::delay_index::DUE_GRACE_MS;
use crate::partition::record::{Eviction, OffsetAndSize, SettleOutcome};
use crate::partition::{Excess, MoveCause, Record};

/// The properties of a message that matter to the contract.
#[derive(Clone, Copy, Debug, Default)]
pub struct MessageSpec {
    /// Its body, which no other message has.
    pub number: u32,
    pub key: Option<u8>,
    pub tenant: Option<u8>,
    pub priority: u8,
    pub delay_ms: u64,
    pub ttl_ms: Option<u64>,
    pub dedupe_key: Option<u8>,
    /// The group that a replay is for.
    pub audience: Option<GroupId>,
    pub size: u64,
    pub stored_at: Time,
}

impl MessageSpec {
    pub fn due(&self) -> Time {
        self.stored_at.plus_ms(self.delay_ms)
    }

    pub fn has_expired(&self, topic: &TopicConfig, now: Time) -> bool {
        self.ttl_ms
            .is_some_and(|ttl| now >= self.due().plus_ms(ttl))
            || topic
                .max_age_ms
                .is_some_and(|age| now >= self.due().plus_ms(age))
    }

    pub fn is_for(&self, group: GroupId) -> bool {
        self.audience.is_none_or(|only| only == group)
    }
}

#[derive(Clone, Default)]
pub struct Model {
    pub topic: TopicConfig,
    pub retained: BTreeMap<Offset, MessageSpec>,
    pub groups: BTreeMap<GroupId, ModelGroup>,
    pub end: Offset,
    pub committed: Offset,
    pub evicted: u64,
    /// Messages left in bulk, so the partition can only estimate the bytes of those that stay.
    pub bytes_are_estimated: bool,
    first_with_key: BTreeMap<u8, (Offset, Time)>,
}

impl Model {
    pub fn group(&mut self, id: GroupId) -> &mut ModelGroup {
        self.groups.get_mut(&id).unwrap()
    }

    /// Returns the offset that the producer is told, and whether the message was a repeat.
    pub fn publish(&mut self, spec: MessageSpec) -> (Offset, bool) {
        let first = spec
            .dedupe_key
            .and_then(|key| self.first_with_key.get(&key));
        if let Some((offset, _)) =
            first.filter(|(_, at)| spec.stored_at < at.plus_ms(self.topic.dedupe_window_ms))
        {
            return (*offset, true);
        }
        self.first_with_key
            .extend(spec.dedupe_key.map(|key| (key, (self.end, spec.stored_at))));
        (self.store(spec), false)
    }

    /// Stores a message with no regard to its dedupe key, as a move does.
    pub fn store(&mut self, spec: MessageSpec) -> Offset {
        let offset = self.end;
        self.end = offset.next();
        self.retained.insert(offset, spec);
        self.groups
            .iter_mut()
            .filter(|(id, _)| spec.is_for(**id))
            .for_each(|(_, group)| group.add(offset, spec));
        offset
    }

    pub fn add_group(&mut self, id: GroupId, config: GroupConfig, from: Offset) {
        self.groups.insert(id, ModelGroup::new(config));
        self.seek(id, from);
    }

    pub fn seek(&mut self, id: GroupId, to: Offset) {
        let group = self.groups.get_mut(&id).unwrap();
        group.forget_all();
        self.retained
            .range(to..)
            .for_each(|(offset, spec)| group.add(*offset, *spec));
        self.release_in_bulk();
    }

    /// Returns how many messages went.
    pub fn purge(&mut self, only: Option<GroupId>) -> u64 {
        let before = self.retained.len();
        let mut purged = 0;
        for (_, group) in self
            .groups
            .iter_mut()
            .filter(|(id, _)| only.is_none_or(|only| only == **id))
        {
            purged = group.forget_all();
            group.counts.purged += purged;
        }
        if only.is_some() {
            self.release_in_bulk();
            return purged;
        }
        self.keep_only_unsettled();
        self.bytes_are_estimated = !self.retained.is_empty();
        (before - self.retained.len()) as u64
    }

    /// Lets go of what every group has settled, if the topic keeps nothing more.
    pub fn release(&mut self) {
        if self.topic.retention == Retention::Acked && !self.groups.is_empty() {
            self.keep_only_unsettled();
        }
        self.bytes_are_estimated &= !self.retained.is_empty();
    }

    pub fn release_in_bulk(&mut self) {
        let before = self.retained.len();
        self.release();
        self.bytes_are_estimated |= (1..before).contains(&self.retained.len());
    }

    fn keep_only_unsettled(&mut self) {
        self.retained.retain(|offset, _| {
            self.groups
                .values()
                .any(|group| group.unsettled.contains_key(offset))
        });
    }

    /// Whether some group has the message leased or on its way elsewhere.
    pub fn is_held(&self, offset: Offset) -> bool {
        self.groups.values().any(|group| {
            group
                .unsettled
                .get(&offset)
                .is_some_and(|it| !it.is_waiting())
        })
    }

    /// The message that has been due for longest, of those that may be dropped.
    fn oldest(&self, now: Time) -> Option<(Offset, MessageSpec)> {
        let takes_room =
            |spec: &MessageSpec| spec.delay_ms == 0 || now >= spec.due().plus_ms(DUE_GRACE_MS);
        let droppable = self
            .retained
            .iter()
            .filter(|(offset, spec)| takes_room(spec) && !self.is_held(**offset));
        droppable
            .map(|(offset, spec)| (*offset, *spec))
            .min_by_key(|(offset, spec)| (spec.due(), *offset))
    }

    pub fn drop_oldest(&mut self, mut excess: Excess, now: Time) {
        while excess != Excess::default()
            && let Some((offset, spec)) = self.oldest(now)
        {
            excess.messages = excess.messages.saturating_sub(1);
            excess.bytes = excess.bytes.saturating_sub(spec.size);
            for group in self.groups.values_mut() {
                group.counts.dropped += u64::from(group.unsettled.remove(&offset).is_some());
            }
            self.evict(offset);
        }
    }

    fn evict(&mut self, offset: Offset) {
        self.retained.remove(&offset);
        self.evicted += 1;
    }

    pub fn locate(&self, position: Position) -> Offset {
        let first_since = |time| {
            self.retained
                .iter()
                .find(|(_, spec)| spec.stored_at >= time)
                .map(|(at, _)| *at)
        };
        let found = match position {
            Position::Earliest => first_since(Time::ZERO),
            Position::Latest => None,
            Position::Offset(offset) => Some(Offset(offset)),
            Position::TimeMs(ms) => first_since(Time::from_ms(ms)),
        };
        found.map_or(self.committed, |offset| offset.min(self.committed))
    }

    /// If the partition has expired or skipped a message, checks that this was allowed and does the
    /// same.
    pub fn observe(&mut self, record: &Record, now: Time) {
        match record {
            Record::Settle {
                group,
                outcome: SettleOutcome::Skipped,
                messages,
            } => {
                for OffsetAndSize { offset, .. } in messages {
                    assert!(
                        !self.retained[offset].is_for(*group),
                        "{offset:?} was skipped by its own group"
                    );
                    self.group(*group).skip(*offset);
                }
            }
            Record::Settle {
                group,
                outcome: SettleOutcome::Expired,
                messages,
            } => {
                messages
                    .iter()
                    .for_each(|message| self.expire(*group, message.offset, false, now));
            }
            Record::Move {
                group,
                message: OffsetAndSize { offset, .. },
                cause: MoveCause::Expired,
                ..
            } => {
                self.expire(*group, *offset, true, now);
            }
            Record::Evict {
                cause: Eviction::Expired,
                messages,
            } => {
                messages
                    .iter()
                    .for_each(|message| self.expire_everywhere(message.offset, now));
            }
            _ => {}
        }
    }

    fn expire(&mut self, group: GroupId, offset: Offset, is_kept: bool, now: Time) {
        assert!(
            self.retained[&offset].has_expired(&self.topic, now),
            "{offset:?} expired early"
        );
        self.group(group).expire(offset, is_kept);
    }

    fn expire_everywhere(&mut self, offset: Offset, now: Time) {
        assert!(
            self.retained[&offset].has_expired(&self.topic, now),
            "{offset:?} was evicted early"
        );
        for group in self.groups.values_mut().filter(|group| {
            group
                .unsettled
                .get(&offset)
                .is_some_and(|it| !it.is_moving())
        }) {
            group.expire(offset, false);
        }
        if !self.is_held(offset) {
            self.evict(offset);
        }
    }
}
