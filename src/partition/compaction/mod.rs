//! Log compaction: under `Retention::Compacted`, removes each message that a later one with the
//! same ordering key supersedes.
//!
//! This module decides when a [`Round`] is worth its reads, and keeps what the last one achieved.
//! Each removal is a record that is safe by itself, so a crash at any step only loses the work of
//! scanning. Disk space comes back when a checkpoint rewrites the sparse segments.
//!
//! A *tombstone* is a message with a null body. It goes only when no older message has its key, and
//! that has been so for `tombstoneAgeMs`. So a reader that finishes within that time sees either the
//! tombstone or nothing of its key.
//!
//! Invariants:
//!
//! - No retained message below `unique_until` has an older one with its key.
//! - The marks rise in both offset and time, and none is above `unique_until`.

mod keys;
mod round;

pub use self::round::{Round, StepInput};
use super::group::groups::Groups;
use super::log::messages::MessageLog;
use super::settings::PartitionSettings;
use crate::model::codec::codec_struct;
use crate::model::ids::Offset;
use crate::model::time::Time;

/// A partition with no more messages than this is compacted whatever share of them is new.
const SMALL_MESSAGES: u64 = 4096;
/// Rounds are `compactionLagMs` apart, within these limits.
const MIN_SPACING_MS: u64 = 100;
const MAX_SPACING_MS: u64 = 3_600_000;
/// There are about this many marks within `tombstoneAgeMs`, and each costs a round.
const MARKS_PER_AGE: u64 = 4;

/// What the rounds so far have achieved.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CompactionProgress {
    unique_until: Offset,
    /// Where the log ended when the last round began.
    scanned_until: Offset,
    /// How many superseded messages it spared as too young, and as unsettled.
    young: u64,
    unsettled: u64,
    /// How many messages the groups had open below `scanned_until` while it spared them.
    open: u64,
    /// Each says since when the tombstones below an offset have been the only ones of their keys.
    marks: Vec<(Offset, Time)>,
}

#[derive(Default)]
pub struct Compaction {
    progress: CompactionProgress,

    // The fields from here on are not durable.
    is_scheduled: bool,
    /// When to weigh up a round next, and since when one has had something to do.
    check_at: Option<Time>,
    dirty_since: Option<Time>,
    /// The end of the log and the count of open messages when a round was last found not worthwhile.
    declined: Option<(Offset, u64)>,
    /// No round starts before this time.
    rests_until: Time,
    /// How long tombstones wait after their time. It doubles with each round that has to leave one.
    tombstone_backoff_ms: u64,
}

impl CompactionProgress {
    const EMPTY: Self = Self {
        unique_until: Offset::ZERO,
        scanned_until: Offset::ZERO,
        young: 0,
        unsettled: 0,
        open: 0,
        marks: Vec::new(),
    };

    /// About how many messages a round could find something new in.
    fn count_dirty(&self, log: &MessageLog, groups: &Groups) -> u64 {
        let settled = match self.unsettled {
            0 => 0,
            most => (self
                .open
                .saturating_sub(groups.count_open_below(self.scanned_until)))
            .min(most),
        };
        let new = log.count_visible(self.scanned_until, log.committed());
        new.saturating_add(self.young).saturating_add(settled)
    }

    /// A mark that is close to the one before it gives way to the new one, which bounds their number.
    fn add_mark(&mut self, now: Time, age_ms: u64) {
        if let [.., (_, before), (_, last)] = self.marks[..]
            && last < before.plus_ms(age_ms / MARKS_PER_AGE)
        {
            self.marks.pop();
        }
        self.marks.push((self.unique_until, now));
    }
}

/// When the tombstones below a mark may go.
fn expiry_of(mark: Time, settings: &PartitionSettings) -> Time {
    match settings.aging().is_expiry_paused() {
        true => Time::NEVER,
        false => (settings.aging().backdate(mark)).plus_ms(settings.config().tombstone_age_ms),
    }
}

fn spacing_ms(settings: &PartitionSettings) -> u64 {
    (settings.config().compaction_lag_ms).clamp(MIN_SPACING_MS, MAX_SPACING_MS)
}

impl Compaction {
    pub const EMPTY: Self = Self {
        progress: CompactionProgress::EMPTY,
        is_scheduled: false,
        check_at: None,
        dirty_since: None,
        declined: None,
        rests_until: Time::ZERO,
        tombstone_backoff_ms: 0,
    };

    /// `None` if no round has ever finished.
    pub fn save(&self) -> Option<CompactionProgress> {
        (self.progress != CompactionProgress::EMPTY).then(|| self.progress.clone())
    }

    pub fn set_progress(&mut self, progress: CompactionProgress) {
        self.progress = progress;
    }

    /// After a change of settings, the next poll weighs up a round again.
    pub fn reconsider(&mut self) {
        self.check_at = None;
        self.declined = None;
        self.rests_until = Time::ZERO;
    }

    /// `Ok` if a round is to start now. It says so only once until [`Self::end_round`]. Otherwise it
    /// gives the time to ask again, if nothing else happens.
    pub fn schedule(
        &mut self,
        log: &MessageLog,
        groups: &Groups,
        settings: &PartitionSettings,
        now: Time,
    ) -> Result<(), Time> {
        if self.is_scheduled {
            return Err(Time::NEVER);
        }
        let oldest_mark = self.progress.marks.first();
        let for_tombstones = oldest_mark.map_or(Time::NEVER, |(_, it)| expiry_of(*it, settings));
        let due = self.due_for_new_messages(log, groups, settings, now);
        let due = due
            .min(for_tombstones.plus_ms(self.tombstone_backoff_ms))
            .max(self.rests_until);
        self.is_scheduled = due <= now;
        if self.is_scheduled { Ok(()) } else { Err(due) }
    }

    fn due_for_new_messages(
        &mut self,
        log: &MessageLog,
        groups: &Groups,
        settings: &PartitionSettings,
        now: Time,
    ) -> Time {
        let config = settings.config();
        let progress = &self.progress;
        if progress.scanned_until >= log.committed()
            && progress.young == 0
            && progress.unsettled == 0
        {
            return Time::NEVER;
        }
        let open = groups.awake().iter().map(|it| it.ack_state().open().len());
        let state = (log.committed(), open.sum());
        let overdue_at = |since: Option<Time>| {
            let limit = since.zip(config.max_compaction_lag_ms);
            limit.map_or(Time::NEVER, |(since, lag_ms)| since.plus_ms(lag_ms))
        };
        if self.declined == Some(state) {
            return overdue_at(self.dirty_since);
        }
        let check_at = *(self.check_at).get_or_insert(now.plus_ms(spacing_ms(settings)));
        let is_overdue = overdue_at(Some(*self.dirty_since.get_or_insert(now))) <= now;
        if now < check_at {
            return check_at;
        }
        let dirty = progress.count_dirty(log, groups);
        let total = log.retained().len();
        let is_worthwhile =
            total <= SMALL_MESSAGES || dirty as f64 >= config.min_dirty_ratio * total as f64;
        if dirty > 0 && (is_worthwhile || is_overdue) {
            return now;
        }
        self.check_at = None;
        self.declined = Some(state);
        self.dirty_since.take_if(|_| dirty == 0);
        overdue_at(self.dirty_since)
    }

    pub fn begin_round(&self, log: &MessageLog, settings: &PartitionSettings, now: Time) -> Round {
        Round::new(self.progress.clone(), log.committed(), settings, now)
    }

    /// For a round that has read all of the log.
    pub fn note_finished(&mut self, round: &Round) {
        self.tombstone_backoff_ms = match round.has_overdue_tombstone {
            true => (2 * self.tombstone_backoff_ms).clamp(MIN_SPACING_MS, MAX_SPACING_MS),
            false => 0,
        };
    }

    /// For a round that has finished, or has been given up.
    pub fn end_round(&mut self, now: Time) {
        self.reconsider();
        self.is_scheduled = false;
        self.dirty_since = None;
        self.rests_until = now.plus_ms(MIN_SPACING_MS);
    }
}

codec_struct!(CompactionProgress {
    unique_until,
    scanned_until,
    young,
    unsettled,
    open,
    marks
});
