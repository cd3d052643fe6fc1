//! Comparing what a partition holds and reports with the model.

use super::Walk;
use crate::model::ids::{GroupId, Offset};
use crate::model::stats::GroupStats;
use crate::model::time::Time;
use crate::partition::tests::model::{MessageSpec, State};

/// Longer than an expired message may stay once nothing holds it.
const EXPIRY_LAG_MS: u64 = 300;

impl Walk {
    /// Runs after every step, so it must not make the partition index or load anything.
    pub(super) fn check_offsets(&self) {
        let partition = &self.rig.partition;
        let model = &self.model;
        let retained = Vec::from_iter(partition.retained().iter_from(Offset::ZERO));
        assert_eq!(
            retained,
            Vec::from_iter(model.retained.keys().copied()),
            "retained"
        );
        for (id, group) in &model.groups {
            let open = Vec::from_iter(partition.groups.current_open(*id).iter_from(Offset::ZERO));
            assert_eq!(
                open,
                Vec::from_iter(group.unsettled.keys().copied()),
                "unsettled by {id:?}"
            );
            let leased = group
                .unsettled
                .values()
                .filter(|unsettled| unsettled.is_leased())
                .count();
            assert_eq!(
                partition.leased_or_offered(*id),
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
                model.retained.values().map(|spec| spec.size).sum::<u64>()
            );
        }
    }

    /// Every confirmed message that is not yet settled can be read, and is what was published.
    pub(super) fn check_messages(&mut self) {
        for group in Vec::from_iter(self.model.groups.keys().copied().map(Some))
            .into_iter()
            .chain([None])
        {
            let mut read = Vec::new();
            let mut from = Offset::ZERO;
            let mut is_last = false;
            while !is_last {
                let page = self
                    .rig
                    .run_to_completion(|partition, _| partition.read(group, from, 7));
                read.extend(
                    page.messages
                        .iter()
                        .map(|message| (message.offset, message.body().to_vec())),
                );
                from = page.next;
                is_last = page.is_last;
            }
            let is_shown = |offset: &Offset| {
                let is_unsettled = |id| {
                    self.model.groups[&id]
                        .unsettled
                        .get(offset)
                        .is_some_and(|unsettled| !unsettled.is_moving())
                };
                group.is_none_or(is_unsettled)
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
                Vec::from_iter(shown.map(|(offset, spec)| (*offset, spec.body().into_bytes())))
            );
        }
    }

    pub(super) fn check_stats(&mut self) {
        let Some(id) = self.any_group() else { return };
        self.tick();
        // A message that expires before it is confirmed is counted as moving a moment early.
        if self.model.groups[&id]
            .unsettled
            .range(self.model.committed..)
            .any(|(_, unsettled)| unsettled.is_moving())
        {
            self.sync();
        }
        self.rig
            .run_to_completion(|partition, turn| partition.count_delays(id, turn.now));
        let stats = self.rig.stats(id);
        let now = self.rig.now();
        let mut expected = self.model.groups[&id].stats(self.model.committed, now);
        if !self.has_room() {
            // A delay that there was no memory to index counts as visible.
            assert!(stats.delayed <= expected.delayed);
            expected.visible = expected.visible + expected.delayed - stats.delayed;
            expected.delayed = stats.delayed;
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
        let unsettled = self.model.groups[&id]
            .unsettled
            .range(..self.model.committed)
            .map(|(_, unsettled)| unsettled);
        let visible = Vec::from_iter(unsettled.filter(|unsettled| unsettled.is_due(now)));
        let oldest_ms = visible
            .iter()
            .map(|unsettled| (now - unsettled.spec.due()).as_millis() as u64)
            .max()
            .unwrap_or(0);
        assert!(age_ms <= oldest_ms, "no visible message is {age_ms} ms old");
        let is_plain =
            |spec: MessageSpec| (spec.delay_ms, spec.priority, spec.tenant) == (0, 0, None);
        if visible
            .iter()
            .all(|unsettled| is_plain(unsettled.spec) && unsettled.is_untouched())
        {
            assert_eq!(age_ms, oldest_ms);
        }
    }

    /// A shard that sleeps until the partition's deadline must miss no lease's end and no due time.
    fn check_timer(&self, id: GroupId) {
        let now = self.rig.now();
        let times = self.model.groups[&id]
            .unsettled
            .range(..self.model.committed)
            .map(|(_, unsettled)| match unsettled.state {
                State::Leased { until: time } | State::Waiting { due: time } if time > now => time,
                _ => Time::NEVER,
            });
        assert!(self.rig.partition.next_deadline(now) <= times.min().unwrap_or(Time::NEVER));
    }

    /// Expired messages are removed even if no consumer reads them.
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
