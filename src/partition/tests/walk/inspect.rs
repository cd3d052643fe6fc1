//! Comparing what a partition holds and reports with the model.

use super::Walk;
use crate::model::ids::{GroupId, Offset};
use crate::model::stats::GroupStats;
use crate::model::time::Time;
use crate::partition::tests::model::{Facts, State};

/// Longer than an expired message may stay once nothing holds it.
const EXPIRY_LAG_MS: u64 = 300;

impl Walk {
    /// Runs after every step, so it must leave the partition exactly as lazy as it was.
    pub(super) fn check_offsets(&self) {
        let (partition, model) = (&self.rig.partition, &self.model);
        let retained = Vec::from_iter(partition.retained().iter_from(Offset::ZERO));
        assert_eq!(
            retained,
            Vec::from_iter(model.retained.keys().copied()),
            "retained"
        );
        for (id, group) in &model.groups {
            let open = Vec::from_iter(
                partition
                    .groups
                    .get(*id)
                    .ack_state()
                    .open()
                    .iter_from(Offset::ZERO),
            );
            assert_eq!(
                open,
                Vec::from_iter(group.owed.keys().copied()),
                "unsettled by {id:?}"
            );
            let leased = group.owed.values().filter(|owed| owed.is_leased()).count();
            assert_eq!(
                partition.held(*id),
                leased + group.offers.len(),
                "held by {id:?}"
            );
        }
        let stats = partition.topic_stats(self.rig.now());
        assert_eq!(
            (stats.published, stats.evicted),
            (model.end.0, model.evicted)
        );
        if !model.bytes_are_estimated {
            assert_eq!(
                stats.bytes,
                model.retained.values().map(|facts| facts.size).sum::<u64>()
            );
        }
    }

    /// Every confirmed message that is not yet settled can be read, and is what was published.
    pub(super) fn check_messages(&mut self) {
        for group in Vec::from_iter(self.model.groups.keys().copied().map(Some))
            .into_iter()
            .chain([None])
        {
            let (mut read, mut from, mut is_last) = (Vec::new(), Offset::ZERO, false);
            while !is_last {
                let page = self
                    .rig
                    .run_to_completion(|partition, _| partition.read(group, from, 7));
                read.extend(
                    page.messages
                        .iter()
                        .map(|message| (message.offset, message.body().to_vec())),
                );
                (from, is_last) = (page.next, page.is_last);
            }
            let is_shown = |offset: &Offset| {
                let is_owed = |id| {
                    self.model.groups[&id]
                        .owed
                        .get(offset)
                        .is_some_and(|owed| !owed.is_moving())
                };
                group.is_none_or(is_owed)
                    && self.model.retained[offset]
                        .audience
                        .is_none_or(|it| Some(it) == group)
            };
            let shown = self
                .model
                .retained
                .range(..self.model.committed)
                .filter(|(offset, _)| is_shown(offset));
            assert_eq!(
                read,
                Vec::from_iter(shown.map(|(offset, facts)| (*offset, facts.body().into_bytes())))
            );
        }
    }

    pub(super) fn check_stats(&mut self) {
        let Some(id) = self.any_group() else { return };
        self.tick();
        // A message that expires before it is confirmed is counted as moving a moment early.
        if self.model.groups[&id]
            .owed
            .range(self.model.committed..)
            .any(|(_, owed)| owed.is_moving())
        {
            self.sync();
        }
        self.rig
            .run_to_completion(|partition, turn| partition.count_delays(id, turn.now));
        let (stats, now) = (self.rig.stats(id), self.rig.now());
        let mut expected = self.model.groups[&id].stats(self.model.committed, now);
        if !self.has_room() {
            // A delay that there was no memory to index counts as visible.
            assert!(stats.delayed <= expected.delayed);
            (expected.visible, expected.delayed) = (
                expected.visible + expected.delayed - stats.delayed,
                stats.delayed,
            );
        } else {
            self.check_oldest(id, stats.oldest_visible_age_ms);
            self.check_timer(id);
        }
        assert_eq!(
            GroupStats {
                oldest_visible_age_ms: 0,
                topic: Default::default(),
                ..stats
            },
            expected
        );
    }

    /// The age is that of a visible message, and of the very oldest if none was delayed, ranked or
    /// tried.
    fn check_oldest(&self, id: GroupId, age_ms: u64) {
        let now = self.rig.now();
        let owed = self.model.groups[&id]
            .owed
            .range(..self.model.committed)
            .map(|(_, owed)| owed);
        let visible = Vec::from_iter(owed.filter(|owed| owed.is_due(now)));
        let oldest_ms = visible
            .iter()
            .map(|owed| (now - owed.facts.due()).as_millis() as u64)
            .max()
            .unwrap_or(0);
        assert!(age_ms <= oldest_ms, "no visible message is {age_ms} ms old");
        let is_plain =
            |facts: Facts| (facts.delay_ms, facts.priority, facts.tenant) == (0, 0, None);
        if visible
            .iter()
            .all(|owed| is_plain(owed.facts) && owed.is_untouched())
        {
            assert_eq!(age_ms, oldest_ms);
        }
    }

    /// A shard that sleeps until the partition's deadline must miss no lease's end and no due time.
    fn check_timer(&self, id: GroupId) {
        let now = self.rig.now();
        let times = self.model.groups[&id]
            .owed
            .range(..self.model.committed)
            .map(|(_, owed)| match owed.state {
                State::Leased { until: time } | State::Waiting { due: time } if time > now => time,
                _ => Time::NEVER,
            });
        assert!(self.rig.partition.next_deadline(now) <= times.min().unwrap_or(Time::NEVER));
    }

    /// With no consumer to come across them, expired messages go all the same.
    pub(super) fn check_expiry(&mut self) {
        self.tick();
        let is_overdue = |offset: &Offset| {
            self.model.retained[offset].has_expired(&self.model.topic, self.rig.now())
        };
        let mut overdue = Vec::from_iter(self.model.retained.keys().copied().filter(is_overdue));
        self.rig.wait_ms(EXPIRY_LAG_MS);
        self.tick();
        overdue.retain(|offset| {
            self.model.retained.contains_key(offset) && !self.model.is_held(*offset)
        });
        assert_eq!(overdue, [], "expired, and still there");
    }
}
