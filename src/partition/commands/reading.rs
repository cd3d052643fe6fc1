//! Readers that take no lease, and their stored positions.

use std::collections::BTreeSet;

use crate::model::config::Position;
use crate::model::error::Result;
use crate::model::ids::{GroupId, Offset};
use crate::model::time::{Time, WallTime};
use crate::partition::group::stats;
use crate::partition::log::read;
use crate::partition::{
    FetchOptions, FetchResult, FoundPosition, GroupSpec, LogBounds, OffsetSet, Page, Partition,
    Record, SEARCH_FUEL, Search, Stall, StoredPosition, Turn,
};

impl Partition {
    // Stored positions.

    pub fn position(&self, group: GroupId) -> Option<&StoredPosition> {
        self.extras.positions.get(group)
    }

    pub fn find_position(&self, group: GroupId) -> FoundPosition {
        FoundPosition {
            stored: self.position(group).cloned(),
            is_staged: self.extras.open_transactions.is_staged(group),
        }
    }

    /// Returns whether the group had no position here before.
    pub fn set_position(&mut self, group: GroupId, position: StoredPosition, now: Time) -> bool {
        let is_new = self.position(group).is_none();
        let position = Some(StoredPosition {
            stored_at: now,
            ..position
        });
        self.record(Record::SetPosition { group, position }, now);
        is_new
    }

    /// Moves a position, and keeps its metadata.
    pub fn seek_position(&mut self, group: GroupId, to: Offset, now: Time) {
        let metadata = self.position(group).map_or("", |it| &it.metadata);
        self.set_position(
            group,
            StoredPosition::new(to.0.cast_signed(), metadata),
            now,
        );
    }

    /// Forgets a position that has not been stored for `age_ms`, unless a reader could still
    /// continue from it. Returns whether the group is left with no position here.
    pub fn forget_stale_position(&mut self, group: GroupId, age_ms: u64, now: Time) -> bool {
        let Some(position) = self.position(group) else {
            return true;
        };
        let is_stale = position.is_stale(age_ms, &self.log, self.settings.aging(), now);
        if is_stale {
            self.forget_position(group, now);
        }
        is_stale
    }

    /// Forgets the positions and backlogs of groups that the catalog no longer has.
    pub(super) fn forget_other_positions(&mut self, groups: &[GroupSpec], now: Time) {
        if let Some(extras) = self.extras.get_mut() {
            extras.positions.clear_cached_ages();
        }
        let with_position = self.extras.positions.iter().map(|(group, _)| group);
        let known = with_position.chain(self.groups.backlogs().keys().copied());
        let mut deleted = BTreeSet::from_iter(known);
        for spec in groups {
            deleted.remove(&spec.id);
        }
        for group in deleted {
            self.forget_position(group, now);
        }
    }

    pub fn forget_position(&mut self, group: GroupId, now: Time) {
        let position = None;
        self.record(Record::SetPosition { group, position }, now);
    }

    // Reading without a lease.

    /// The next offset to give out.
    pub fn end(&self) -> Offset {
        self.log.end()
    }

    /// Only messages below this are visible.
    pub fn committed(&self) -> Offset {
        self.log.committed()
    }

    pub fn retained(&self) -> &OffsetSet {
        self.log.retained()
    }

    pub fn retained_bytes(&self) -> u64 {
        self.log.retained_bytes()
    }

    pub fn has_messages_from(&self, from: Offset) -> bool {
        self.log.next_visible(from).is_some()
    }

    /// Reads up to `limit` messages at or after `from`: those that `group` has yet to settle, or
    /// all that are retained.
    pub fn read(
        &mut self,
        group: Option<GroupId>,
        from: Offset,
        limit: usize,
    ) -> Result<Page, Stall> {
        let group = group.map(|id| &*self.groups.refreshed(id));
        stats::read_page(&mut self.log, self.settings.id(), group, from, limit)
    }

    /// See [`read::fetch`].
    pub fn fetch(&mut self, from: Offset, options: FetchOptions) -> Result<FetchResult, Stall> {
        read::fetch(&mut self.log, from, options)
    }

    pub fn bounds(&self) -> LogBounds {
        LogBounds::of(&self.log)
    }

    /// The offset of a position. If no message is at or after a time, that is the end.
    pub fn locate(&mut self, search: &mut Search) -> Result<Offset, Stall> {
        let end = self.log.committed();
        Ok(match search.position() {
            Position::Earliest => self.log.start(),
            Position::Latest => end,
            Position::Offset(offset) => Offset(offset).min(end),
            Position::TimeMs(time_ms) => self
                .find_time(search, WallTime::from_ms(time_ms))?
                .map_or(end, |(offset, _)| offset),
        })
    }

    /// The first message whose time is at or after `wanted`, and that time.
    pub fn find_time(
        &mut self,
        search: &mut Search,
        wanted: WallTime,
    ) -> Result<Option<(Offset, WallTime)>, Stall> {
        let mut turn = Turn::background(self.logged_at(), SEARCH_FUEL, self.room);
        search.find(wanted, &mut self.log, &mut turn)
    }
}
