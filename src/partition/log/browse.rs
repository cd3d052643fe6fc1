//! Looking without touching: reading by offset, peeking, and stats.

use crate::model::ids::{GroupId, Offset};
use crate::model::stats::{GroupOffsets, GroupStats, PartitionOffsets, TopicStats};
use crate::model::stored::StoredMessage;
use crate::model::time::Time;
use crate::partition::{Partition, Stall, Turn};

/// The most message bytes in one page, unless its first message alone is larger.
const PAGE_BYTES: usize = 1 << 20;
/// How many candidates of each kind the search for the oldest visible message looks at.
const OLDEST_CANDIDATES: usize = 256;
/// How many messages one turn of [`Partition::count_delays`] looks at.
const COUNTING_FUEL: u32 = 1024;

/// Some messages in offset order.
#[derive(Debug, Default)]
pub struct Page {
    pub messages: Vec<StoredMessage>,
    /// Where to read on from.
    pub next: Offset,
    /// Whether there was nothing at or after `next`.
    pub is_last: bool,
}

impl Partition {
    pub(in crate::partition) fn start(&self) -> Offset {
        self.retained
            .first()
            .unwrap_or(self.committed)
            .min(self.committed)
    }

    /// Reads up to `most` messages at or after `from`: those that `group` has yet to settle, or all
    /// that are retained.
    pub fn read(
        &mut self,
        group: Option<GroupId>,
        from: Offset,
        most: usize,
    ) -> Result<Page, Stall> {
        let ack_state = group
            .map(|id| self.group_at(id))
            .map(|at| &self.groups[at].ack_state);
        let offsets = ack_state
            .map_or(&self.retained, |ack_state| &ack_state.open)
            .iter_from(from);
        let (mut page, mut bytes) = (
            Page {
                next: from,
                ..Page::default()
            },
            0,
        );
        for (seen, offset) in offsets
            .take_while(|offset| *offset < self.committed)
            .enumerate()
        {
            let message = match self.ring.block(offset) {
                Ok(block) if seen < most && bytes < PAGE_BYTES => block.message(self.id, offset),
                Err(stall) if seen == 0 => return Err(stall),
                _ => return Ok(page),
            };
            page.next = offset.next();
            let is_moving = ack_state
                .and_then(|ack_state| ack_state.delivery(offset))
                .is_some_and(|delivery| delivery.is_moving());
            if !is_moving
                && message
                    .attributes()
                    .audience
                    .is_none_or(|only| Some(only) == group)
            {
                bytes += message.bytes.len();
                page.messages.push(message);
            }
        }
        Ok(Page {
            is_last: true,
            ..page
        })
    }

    pub fn has_messages_from(&self, from: Offset) -> bool {
        self.retained
            .next_from(from)
            .is_some_and(|offset| offset < self.committed)
    }

    pub fn offsets(&self) -> PartitionOffsets {
        PartitionOffsets {
            partition: self.id.index,
            start: self.start().0,
            end: self.committed.0,
        }
    }

    pub fn group_offsets(&self, group: GroupId) -> GroupOffsets {
        let open = &self.group(group).ack_state.open;
        GroupOffsets {
            partition: self.id.index,
            committed: open.first().unwrap_or(self.committed).min(self.committed).0,
            end: self.committed.0,
            lag: open.len() - open.count_in(self.committed..self.end),
        }
    }

    pub fn topic_stats(&self, now: Time) -> TopicStats {
        let hottest_keys = self
            .extras
            .as_ref()
            .map(|extras| extras.hot_keys.report(now))
            .unwrap_or_default();
        TopicStats {
            hottest_keys,
            ..self.topic_counts()
        }
    }

    /// The stats that are mere numbers.
    pub fn topic_counts(&self) -> TopicStats {
        TopicStats {
            messages: self.retained.len(),
            bytes: self.retained_bytes,
            published: self.published,
            evicted: self.evicted,
            ..TopicStats::default()
        }
    }

    /// Takes a turn at indexing a group's delays. Until that is done, as after a restart, they
    /// count as visible.
    pub fn count_delays(&mut self, id: GroupId, now: Time) -> Result<(), Stall> {
        let mut turn = Turn {
            now,
            fuel: COUNTING_FUEL,
            room: self.room,
            is_awaited: false,
        };
        self.promote(id, &mut turn)?;
        self.catch_up(id, &mut turn)
    }

    pub fn group_stats(&mut self, id: GroupId, now: Time) -> Result<GroupStats, Stall> {
        let oldest_visible_age_ms = self.oldest_visible_age_ms(id, now)?;
        Ok(GroupStats {
            oldest_visible_age_ms,
            topic: self.topic_stats(now),
            ..self.group_counts(id)
        })
    }

    /// The stats that need no message to be read.
    pub fn group_counts(&self, id: GroupId) -> GroupStats {
        let group = self.group(id);
        let (counters, lag) = (group.ack_state.counters, self.group_offsets(id).lag);
        let (in_flight, moving) = (
            group.ack_state.in_flight() as u64,
            group.ack_state.moves().len() as u64,
        );
        let delayed = group
            .schedule
            .as_ref()
            .map_or(0, |schedule| schedule.delayed() as u64);
        GroupStats {
            visible: lag.saturating_sub(in_flight + delayed + moving),
            in_flight,
            delayed,
            moving,
            lag,
            acked: counters.acked,
            retries: counters.retries,
            dead_lettered: counters.dead_lettered,
            expired: counters.expired,
            dropped: counters.dropped,
            purged: counters.purged,
            ..GroupStats::default()
        }
    }

    pub fn oldest_visible_age_ms(&mut self, id: GroupId, now: Time) -> Result<u64, Stall> {
        let Some(offset) = self.oldest_visible(id) else {
            return Ok(0);
        };
        let remembered = self
            .group(id)
            .oldest
            .filter(|(oldest, _)| *oldest == offset)
            .map(|(_, due)| due);
        let due = remembered
            .or_else(|| self.first_due(offset))
            .ok_or(Stall::Absent(offset))?;
        self.group_mut(id).oldest = Some((offset, due));
        Ok((now - due).as_millis() as u64)
    }

    /// The lowest of a bounded number of candidates, so that its cost does not depend on the depth.
    fn oldest_visible(&self, id: GroupId) -> Option<Offset> {
        let group = self.group(id);
        let first_fresh = |from| {
            let is_fresh = |offset: &Offset| {
                group.ack_state.delivery(*offset).is_none() && !self.needs_index.contains(*offset)
            };
            group
                .ack_state
                .open
                .iter_from(from)
                .take(OLDEST_CANDIDATES)
                .find(is_fresh)
        };
        let scheduled = group.schedule.iter().flat_map(|schedule| {
            schedule
                .ready()
                .heads()
                .take(OLDEST_CANDIDATES)
                .chain(first_fresh(schedule.cursor()))
                .chain(schedule.first_requeued().map(|first| first.offset))
        });
        let offered = group.offered.front().map(|grant| grant.offset);
        scheduled
            .chain(first_fresh(Offset::ZERO))
            .chain(offered)
            .min()
            .filter(|offset| *offset < self.committed)
    }
}
