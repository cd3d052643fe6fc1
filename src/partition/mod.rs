//! The partition: a deterministic state machine that holds messages and hands them to groups.
//!
//! A command and a time go in; records and replies come out. It has no clock, I/O, async or
//! unseeded randomness. A command that cannot finish at once returns a [`Stall`], which its shard
//! resolves before it tries again.
//!
//! [`Partition`] passes each command to the components that own the state:
//!
//! | Component | Owns |
//! |---|---|
//! | [`PartitionSettings`] | the topic's settings, and the wall clock's offset |
//! | [`Recorder`] | the records that wait for the journal |
//! | [`MessageLog`] | the offsets, the retained messages and their indexes |
//! | [`Groups`] | each group's unsettled messages, leases and schedule |
//! | [`Expiry`] | the search for expired messages |
//! | [`DuplicateFilter`] | dedupe keys and producers' sequence numbers |
//! | [`MoveArrivals`] | the last dead-letter move that came from each source |
//! | [`MovedIndex`] | which messages came from other queues |
//! | [`Positions`] | Kafka's committed offsets |
//! | [`PreparedWrites`] | the transactions that it takes part in |
//! | [`OpenTransactions`] | the same, for transactional producers |
//! | [`Compaction`] | how far superseded messages have been removed |
//! | [`TransactionRecords`] | the transactions that it coordinates |
//!
//! Invariant: durable state changes only when a [`Record`] is applied (see `apply`), and the same
//! code applies it live and in recovery. Each component states its own invariants.
//!
//! Where to start reading:
//!
//! - A publish: [`Partition::append`], then [`Partition::commit`].
//! - A lease: [`Partition::offer`], [`Partition::claim`], then [`Partition::settle`].
//! - A lease that expires: [`Partition::tick`], which calls [`Settler::expire_leases`].
//! - A transaction: [`Partition::prepare_write`], then [`Partition::commit_write`].

mod apply;
mod collections;
mod compaction;
mod eviction;
mod group;
mod lane;
mod log;
mod move_sequence;
mod paging;
mod record;
mod recorder;
mod recovery;
mod replica;
mod settings;
#[cfg(test)]
mod tests;
mod transaction;
mod turn;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

pub use self::collections::offset_set::OffsetSet;
pub use self::compaction::{CompactionProgress, Round};
pub use self::eviction::overflow::Excess;
pub use self::group::lease::Offer;
pub use self::group::moves::Move;
pub use self::group::settle::{Intervention, Settlement};
pub use self::group::stats::Page;
pub use self::group::status::FoundStatus;
pub use self::log::block::Block;
pub use self::log::dedupe::DedupeChunk;
pub use self::log::moved::MovedOffsets;
pub use self::log::positions::{FoundPosition, StoredPosition};
pub use self::log::read::{FetchOptions, FetchResult, Isolation, LogBounds, PackedRange};
pub use self::log::time_index::{Search, TimeIndex};
pub use self::move_sequence::MoveSequence;
pub use self::record::{Entry, MoveCause, MoveId, MoveSource, Record};
pub use self::recovery::{SavedPositions, Snapshot};
pub use self::transaction::open::OpenTransactions;
pub use self::transaction::prepared_writes::{PreparedWrite, TransactionAttemptId};
pub use self::transaction::producer::{ProducerPhase, ProducerState};
pub use self::transaction::records::{
    Participant, Stage, TransactionKey, TransactionKeyRef, TransactionRecord,
};
pub use self::turn::{Room, Stall, Turn};

use self::collections::lazy::{Blank, Lazy};
use self::compaction::{Compaction, StepInput};
use self::eviction::expiry::Expiry;
use self::eviction::overflow;
use self::group::context::GroupContext;
use self::group::groups::Groups;
use self::group::hot_keys::HotKeys;
use self::group::lease::Leaser;
use self::group::moves::{MoveArrivals, MoveSender};
use self::group::schedule::Schedule;
use self::group::settle::{self, Settler};
use self::group::state::GroupState;
use self::group::{stats, status};
use self::log::delay_index::DelayIndex;
use self::log::duplicates::{DuplicateFilter, Repeats};
use self::log::messages::MessageLog;
use self::log::moved::MovedIndex;
use self::log::positions::Positions;
use self::log::read;
use self::log::resident::ResidentBlocks;
use self::recorder::Recorder;
use self::settings::PartitionSettings;
use self::transaction::acks;
use self::transaction::prepared_writes::{Placement, PreparedUsage, PreparedWrites};
use self::transaction::records::TransactionRecords;
use crate::model::clock::Aging;
use crate::model::config::{GroupConfig, Position, Retention, TopicConfig};
use crate::model::error::Result;
use crate::model::ids::{ConnectionId, Epoch, GroupId, Offset, PartitionId};
use crate::model::message::{EpochSequence, Numbering, ProducerEpoch, Sequence};
use crate::model::outcome::Appended;
use crate::model::packed::{KEYED, Packed};
use crate::model::receipt::{LeaseOptions, Receipt, Token};
use crate::model::stats::{GroupOffsets, GroupStats, PartitionOffsets, TopicStats};
use crate::model::stored::StoredMessage;
use crate::model::time::{ClockReading, Time, WallTime};
use crate::records::CompressedRecords;

/// For keys that no user chooses: offsets, and hashes that are already seeded.
type HashMap<K, V> = hashbrown::HashMap<K, V, foldhash::fast::FixedState>;

/// How many messages [`Partition::trim`] and [`Partition::count_delays`] look at in one call.
const BACKGROUND_FUEL: u32 = 1024;
/// How many messages a search by time looks at in one call.
const SEARCH_FUEL: u32 = 4096;

/// What differs from one start of the broker to the next.
#[derive(Clone, Copy, Debug)]
pub struct Boot {
    pub epoch: Epoch,
    /// Seeds key hashes and jitter.
    pub seed: u64,
    /// Whether the data may lack what was confirmed last, because it is a copy.
    pub is_restored: bool,
}

/// A group as the catalog describes it to one partition.
#[derive(Clone, Debug)]
pub struct GroupSpec {
    pub id: GroupId,
    pub config: Arc<GroupConfig>,
    /// Where the group begins, if it is new here.
    pub from: Offset,
    /// It has only a stored position, and no messages of its own.
    pub is_position: bool,
}

pub struct Partition {
    settings: PartitionSettings,
    recorder: Recorder,
    log: MessageLog,
    groups: Groups,
    expiry: Expiry,
    extras: Lazy<Extras>,
    /// What the last tick was allowed, for calls that index between ticks.
    room: Room,
}

/// The components that most partitions never use. They are allocated together, on the first write.
#[derive(Default)]
struct Extras {
    duplicates: DuplicateFilter,
    arrivals: MoveArrivals,
    moved: MovedIndex,
    hot_keys: HotKeys,
    positions: Positions,
    prepared_writes: PreparedWrites,
    open_transactions: OpenTransactions,
    transactions: TransactionRecords,
    compaction: Compaction,
}

impl Blank for Extras {
    const BLANK: &'static Self = &Self {
        duplicates: DuplicateFilter::EMPTY,
        arrivals: MoveArrivals::EMPTY,
        moved: MovedIndex::EMPTY,
        hot_keys: HotKeys::EMPTY,
        positions: Positions::EMPTY,
        prepared_writes: PreparedWrites::EMPTY,
        open_transactions: OpenTransactions::EMPTY,
        transactions: TransactionRecords::EMPTY,
        compaction: Compaction::EMPTY,
    };
}

impl Partition {
    pub fn new(id: PartitionId, config: Arc<TopicConfig>, boot: Boot) -> Self {
        Self {
            settings: PartitionSettings::new(id, config, boot),
            recorder: Recorder::default(),
            log: MessageLog::new(),
            groups: Groups::default(),
            expiry: Expiry::default(),
            extras: Lazy::default(),
            room: Room::None,
        }
    }

    /// Applies a record, and queues it for the journal.
    fn record(&mut self, record: Record, now: Time) {
        self.apply(&record, now);
        self.recorder.push(record, &self.settings, now);
    }

    /// The records made since the last call, for the journal.
    pub fn drain_records(&mut self) -> impl Iterator<Item = Entry> {
        self.recorder.drain()
    }

    /// The time of the last record.
    pub fn logged_at(&self) -> Time {
        self.recorder.logged_at()
    }

    #[inline]
    fn context(&mut self) -> GroupContext<'_> {
        GroupContext::new(
            &self.settings,
            &mut self.log,
            &mut self.groups,
            &mut self.recorder,
        )
    }

    // Settings.

    pub fn id(&self) -> PartitionId {
        self.settings.id()
    }

    pub fn config(&self) -> &Arc<TopicConfig> {
        self.settings.config()
    }

    pub fn has_group(&self, id: GroupId) -> bool {
        self.groups.peek(id).is_some()
    }

    pub fn group_config(&self, group: GroupId) -> &GroupConfig {
        self.groups.get(group).config()
    }

    /// Adopts the catalog's settings and groups. Offers must have been recalled.
    pub fn configure(&mut self, config: Arc<TopicConfig>, groups: &[GroupSpec], now: Time) {
        let changes_overflow = config.drops_for_room() != self.config().drops_for_room();
        let retention = config.retention;
        if config != *self.config() {
            self.groups.wake_all();
        }
        self.settings.set_config(config);
        if changes_overflow {
            self.log.reset_delay_index(&self.settings);
        }
        self.expiry.restart_sweeps();
        if let Some(extras) = self.extras.get_mut() {
            extras.compaction.reconsider();
        }
        self.forget_other_positions(groups, now);
        self.context().configure_groups(groups, now);
        if self.log.retention() != retention {
            self.record(Record::Retain { retention }, now);
        }
    }

    /// The wall offset that was last recorded, and when.
    pub fn clock(&self) -> ClockReading {
        self.settings.clock()
    }

    /// Records a new wall offset ahead of the messages that it stamps, so that recovery has it too.
    #[inline]
    pub fn set_clock(&mut self, reading: ClockReading) {
        let wall_offset = reading.wall_offset;
        if wall_offset != self.clock().wall_offset {
            self.record(Record::SetWallOffset { wall_offset }, reading.time);
        }
    }

    /// Changes how ages are measured. Offers must have been recalled.
    pub fn set_aging(&mut self, aging: &Aging) {
        if self.settings.aging() == aging {
            return;
        }
        self.log.change_aging(self.settings.aging(), aging);
        self.settings.set_aging(aging.clone());
        self.expiry.restart_sweeps();
        self.log.reset_delay_index(&self.settings);
        for group in self.groups.wake_all() {
            group.discard_schedule();
            group.age_cache().clear();
        }
    }

    /// Like [`Self::set_aging`], for a partition that is serving. It also corrects the deadlines
    /// that were calculated under the old rules.
    pub fn change_aging(&mut self, aging: &Aging, now: Time) {
        self.groups.wake_all();
        for at in self.groups.indexes() {
            Settler::new(self.context(), at, now).shorten_waits(aging);
        }
        self.expiry.make_all_due();
        self.set_aging(aging);
    }

    // Publishing.

    /// Stores a batch of packed messages, except for those that were published before. They stay
    /// hidden until [`Self::commit`].
    ///
    /// `numbered` is the first message's sequence number, if the producer numbered the whole batch.
    /// Then a resend is recognised with no work for each message.
    pub fn append(&mut self, packed: Bytes, numbered: Option<Sequence>, now: Time) -> Appended {
        self.append_compressed(packed, None, numbered, now)
    }

    /// The same. If the messages came `compressed`, they are stored so.
    pub fn append_compressed(
        &mut self,
        packed: Bytes,
        compressed: Option<Arc<CompressedRecords>>,
        numbered: Option<Sequence>,
        now: Time,
    ) -> Appended {
        let first = self.log.end();
        let batch = Block::new(first, self.settings.stamp(now), packed)
            .expect("producers pack valid messages")
            .with_compressed(compressed);
        let repeats = self.inspect_batch(&batch, numbered);
        if repeats.is_empty() {
            self.record(Record::publish(batch, numbered), now);
        } else {
            // A record for each range between repeats, so that numbers and offsets rise together.
            for range in batch.ranges_between(&repeats) {
                let numbered = numbered.map(|number| number.plus(range.start - first));
                let mut block = batch.copy_range(range);
                block.first = self.log.end();
                self.record(Record::publish(block, numbered), now);
            }
        }
        Appended {
            partition: self.id(),
            first,
            repeats,
            log_start: Some(self.log.start()),
        }
    }

    /// Counts the ordering keys of a batch that is about to be stored, and finds its repeats.
    fn inspect_batch(&mut self, batch: &Block, numbered: Option<Sequence>) -> Repeats {
        if batch.has_any(KEYED) {
            let keys = batch.iter().filter_map(|(_, message)| message.key());
            self.extras.hot_keys.observe(keys, batch.stored_at);
        }
        let duplicates = &self.extras.duplicates;
        duplicates.repeats_in(batch, numbered, &self.settings)
    }

    /// Makes the messages below `until` visible, now that they are as durable as the topic
    /// promises.
    pub fn commit(&mut self, until: Offset) {
        self.log.commit(until);
    }

    pub fn has_uncommitted(&self) -> bool {
        self.log.durable() < self.log.end()
    }

    /// Whether any retained message has a delay, a priority or a tenant.
    pub fn has_scheduled_messages(&self) -> bool {
        !self.log.needs_index().is_empty()
    }

    /// The sequence number that a batch starts with, if its producer numbers them. Fails if the
    /// batch is out of order.
    pub fn number_for(&self, numbering: Numbering, packed: &[u8]) -> Result<Option<Sequence>> {
        match numbering {
            Numbering::Open | Numbering::Whole => Ok(None),
            Numbering::From(first) => Ok(Some(first)),
            Numbering::EpochSequence(sequence) => {
                let count = Packed::split(packed).count() as u64;
                self.number_batch(sequence, count).map(Some)
            }
            Numbering::InTransaction(producer) => {
                self.extras.open_transactions.check(producer)?;
                Ok(Some(self.extras.duplicates.sequences().next_of(producer)))
            }
        }
    }

    /// Like [`Self::number_for`], for a Kafka batch of `count` records.
    pub fn number_batch(&self, sequence: EpochSequence, count: u64) -> Result<Sequence> {
        if sequence.is_transactional {
            self.extras.open_transactions.check(ProducerEpoch {
                id: sequence.producer,
                epoch: sequence.epoch,
            })?;
        }
        self.extras.duplicates.number_for(sequence, count)
    }

    /// What a publish with this dedupe key or these sequence numbers would return, if it is a
    /// repeat. This needs no room in the topic.
    pub fn duplicate_of(
        &self,
        dedupe_key: Option<&[u8]>,
        sequences: &[Sequence],
        now: Time,
    ) -> Option<Appended> {
        let duplicates = &self.extras.duplicates;
        let offset = duplicates.find(dedupe_key, sequences, &self.settings, now)?;
        Some(Appended {
            log_start: Some(self.log.start()),
            ..Appended::repeat(self.id(), offset)
        })
    }

    /// Keeps a reservation of offsets ahead of the end. If it makes a new one, it returns the
    /// offset below which messages are safe to show once that record is synced.
    pub fn reserve_offsets(&mut self, now: Time) -> Option<Offset> {
        let until = self.log.next_reservation()?;
        self.record(Record::Reserve { until }, now);
        Some(until)
    }

    /// Cancels the reservation at a clean stop, so that the next start leaves no gap.
    pub fn close(&mut self, now: Time) {
        let until = self.log.end();
        if self.log.reserved() > until {
            self.record(Record::Reserve { until }, now);
        }
    }

    // Dormant groups. `group::dormant` explains them.

    /// The groups that a poll must serve are numbered from zero. One that wakes gets the next
    /// number, and one that goes to sleep gives its number to the last.
    #[inline]
    pub fn awake_group(&self, number: usize) -> GroupId {
        self.groups.awake()[number].id()
    }

    #[inline]
    pub fn awake_group_count(&self) -> usize {
        self.groups.awake().len()
    }

    #[inline]
    pub fn awake_groups(&self) -> impl Iterator<Item = GroupId> {
        self.groups.awake().iter().map(GroupState::id)
    }

    /// It does nothing if there is no such group.
    #[inline]
    pub fn wake_group(&mut self, group: GroupId) {
        self.groups.find(group);
    }

    pub fn wake_all_groups(&mut self) {
        self.groups.wake_all();
    }

    /// Whether a group may become dormant, if it has caught up and has no consumer.
    #[inline]
    pub fn may_sleep(&self, group: GroupId) -> bool {
        self.groups.may_sleep(group)
    }

    pub fn sleep(&mut self, group: GroupId) {
        self.groups.sleep(group, &self.log);
    }

    // Delivering.

    /// Indexes the messages that are new to a group. Nothing may be offered or leased until this
    /// succeeds.
    pub fn catch_up(&mut self, group: GroupId, turn: &mut Turn) -> Result<(), Stall> {
        let group = self.groups.get_mut(group);
        group.catch_up(&mut self.log, &self.settings, turn)
    }

    /// Makes a group's delayed messages ready as they come due.
    pub fn promote(&mut self, group: GroupId, turn: &mut Turn) -> Result<(), Stall> {
        let group = self.groups.get_mut(group);
        group.promote(&mut self.log, &self.settings, turn)
    }

    /// False only if a lease is sure to find nothing.
    pub fn may_have_work(&mut self, group: GroupId) -> bool {
        let group = self.groups.get_mut(group);
        group.may_have_work(&mut self.log, &self.settings)
    }

    /// Whether priorities or tenants are in use, so that the next message may not be the oldest.
    pub fn is_ranked(&self, group: GroupId) -> bool {
        let schedule = self.groups.get(group).schedule();
        schedule.is_some_and(|schedule| schedule.ready().is_ranked())
    }

    /// A number that changes whenever a message may have become ready for a group.
    pub fn arrivals(&self, group: GroupId) -> u64 {
        let schedule = self.groups.get(group).schedule();
        self.log.committed().0 + schedule.map_or(0, Schedule::arrivals)
    }

    pub fn has_offers(&self, group: GroupId) -> bool {
        !self.groups.get(group).offered().is_empty()
    }

    pub fn leased(&self, group: GroupId) -> usize {
        self.groups.get(group).ack_state().in_flight()
    }

    /// How many of a group's messages are leased or on offer.
    pub fn leased_or_offered(&self, group: GroupId) -> usize {
        self.groups.get(group).leased_or_offered()
    }

    /// Adds up to `limit` offers to `out`, stopping at `max_bytes`. The offers that it added are
    /// valid even if it then stalls.
    pub fn offer(
        &mut self,
        group: GroupId,
        limit: usize,
        max_bytes: usize,
        turn: &mut Turn,
        out: &mut Vec<Offer>,
    ) -> Result<(), Stall> {
        Leaser::new(self.context(), group).offer(limit, max_bytes, turn, out)
    }

    /// Starts the leases of the oldest `count` offers, which consumers have claimed.
    pub fn claim(&mut self, group: GroupId, count: usize, now: Time) {
        if count > 0 {
            Leaser::new(self.context(), group).claim(count, now);
        }
    }

    /// Takes back the offers that have not been claimed.
    pub fn recall(&mut self, group: GroupId, now: Time) {
        let group = self.groups.get_mut(group);
        group.recall_offers(self.log.committed(), now);
    }

    /// Leases messages into `out`, which must be empty. The leases that it added are valid even if
    /// it then stalls.
    pub fn lease(
        &mut self,
        group: GroupId,
        options: LeaseOptions,
        turn: &mut Turn,
        out: &mut Vec<Offer>,
    ) -> Result<(), Stall> {
        Leaser::new(self.context(), group).lease(options, turn, out)
    }

    /// See [`LeaseWait`](group::lease::LeaseWait).
    pub fn take_lease_wait(&mut self) -> Option<(Duration, u64)> {
        self.groups.lease_wait().take()
    }

    /// Whether the group's offers must be recalled before `settlements` are applied.
    pub fn needs_recall(&self, group: GroupId, settlements: &[Settlement]) -> bool {
        settle::needs_recall(self.groups.get(group), settlements)
    }

    /// Applies `settlements` in order. Returns the indexes of those that were stale.
    pub fn settle(&mut self, group: GroupId, settlements: &[Settlement], now: Time) -> Vec<u32> {
        let at = self.groups.index_of(group);
        Settler::new(self.context(), at, now).settle(settlements)
    }

    // Timers.

    /// Does what has come due: ends leases, expires messages, and forgets old dedupe keys,
    /// producers and transactions.
    pub fn tick(&mut self, turn: &mut Turn) -> Result<(), Stall> {
        self.room = turn.room;
        self.groups.wake_due(turn.now);
        for at in self.groups.indexes() {
            Settler::new(self.context(), at, turn.now).expire_leases(turn)?;
        }
        self.log.repack_if_due(turn.now);
        if let Some(extras) = self.extras.get_mut() {
            extras.duplicates.forget_old(&self.settings, turn)?;
            extras.transactions.forget_old(turn)?;
        }
        self.log.update_delay_index(self.settings.aging(), turn)?;
        let mut context = GroupContext::new(
            &self.settings,
            &mut self.log,
            &mut self.groups,
            &mut self.recorder,
        );
        self.expiry.sweep(&mut context, turn)
    }

    /// When [`Self::tick`] or [`Self::promote`] next has something to do. Work that is already due
    /// is left out: it has stalled, and continues when the stall is resolved.
    pub fn next_deadline(&self, now: Time) -> Time {
        let of_extras = |extras: &Extras| {
            let [keys, producers] = extras.duplicates.deadlines(&self.settings);
            [keys, producers, extras.transactions.next_deadline()]
        };
        (self.groups.deadlines(now))
            .chain(self.extras.get().into_iter().flat_map(of_extras))
            .chain(self.expiry.deadlines())
            .chain([self.log.extents().next_due()])
            .chain(self.log.delays().map(DelayIndex::next_deadline))
            .filter(|deadline| *deadline > now)
            .fold(self.log.repack_at(), Time::min)
    }

    // Removing unsettled messages.

    /// The messages that count towards the topic's capacity, and their size.
    pub fn load_on_capacity(&self) -> (u64, u64) {
        overflow::load_on_capacity(&self.log, &self.groups, &self.settings)
    }

    /// Drops the oldest messages below `end` until `excess` is gone.
    pub fn drop_oldest(
        &mut self,
        excess: Excess,
        end: Offset,
        turn: &mut Turn,
    ) -> Result<(), Stall> {
        overflow::drop_oldest(&mut self.context(), excess, end, turn)
    }

    /// Drops the messages below `end` that are neither leased nor moving. Offers must have been
    /// recalled.
    pub fn trim(&mut self, end: Offset, now: Time) -> Result<(), Stall> {
        let mut turn = Turn::background(now, BACKGROUND_FUEL, self.room);
        overflow::trim(&mut self.context(), end, &mut turn)
    }

    /// Drops every message of one group, or of the whole partition. Returns how many. Offers must
    /// have been recalled.
    pub fn purge(&mut self, group: Option<GroupId>, now: Time) -> u64 {
        let count = |partition: &mut Self| match group {
            Some(id) => partition.groups.get_mut(id).ack_state().open().len(),
            None => partition.log.retained().len(),
        };
        let before = count(self);
        self.record(Record::Purge { group }, now);
        match group {
            Some(id) => self.groups.get_mut(id).discard_schedule(),
            None => self
                .groups
                .wake_all()
                .iter_mut()
                .for_each(GroupState::discard_schedule),
        }
        before - count(self)
    }

    /// Drops the messages of a group that are not leased. Returns how many. Offers must have been
    /// recalled.
    pub fn clear(&mut self, group: GroupId, now: Time) -> u64 {
        let before = self.groups.get_mut(group).ack_state().open().len();
        self.record(Record::Clear { group }, now);
        let group = self.groups.get_mut(group);
        group.discard_schedule();
        before - group.ack_state().open().len()
    }

    /// Restarts a group at `to`. Its receipts become stale. Offers must have been recalled.
    pub fn seek(&mut self, group: GroupId, to: Offset, now: Time) {
        self.record(Record::Seek { group, to }, now);
        let group = self.groups.get_mut(group);
        group.discard_schedule();
        group.clear_tombstones();
    }

    /// How many of a group's messages a seek to `end` would skip.
    pub fn count_skipped(&mut self, group: GroupId, end: Offset) -> u64 {
        self.groups
            .refreshed(group)
            .ack_state()
            .count_staying_below(end)
    }

    /// The same for a group that is only a stored position.
    pub fn count_skipped_by_position(&self, group: GroupId, end: Offset) -> u64 {
        let next = self.extras.positions.next_offset(group, &self.log);
        self.log.count_visible(next, end)
    }

    /// How many messages would remain if those before `start` were removed, and `retention` applied
    /// to the rest.
    pub fn count_kept(&self, start: Offset, retention: Retention) -> u64 {
        if self.groups.removes_settled(retention) {
            self.groups.open_from(start).len()
        } else {
            self.log.retained().count_in(start..self.log.end())
        }
    }

    // One message, for an operator.

    /// See [`status::status_of`].
    pub fn status_of(
        &mut self,
        group: GroupId,
        message: &StoredMessage,
        now: Time,
    ) -> Option<FoundStatus> {
        status::status_of(self.groups.refreshed(group), message, &self.settings, now)
    }

    /// See [`status::timed_lease`].
    pub fn timed_lease(&mut self, group: GroupId, offset: Offset) -> Option<Token> {
        status::timed_lease(self.groups.refreshed(group), offset)
    }

    /// How many of a group's messages each connection has leased.
    pub fn count_leases(&mut self, group: GroupId) -> BTreeMap<ConnectionId, u64> {
        status::count_leases(self.groups.refreshed(group))
    }

    /// See [`Settler::cancel`].
    pub fn cancel(&mut self, group: GroupId, message: &StoredMessage, now: Time) -> Intervention {
        let at = self.groups.index_of(group);
        Settler::new(self.context(), at, now).cancel(message)
    }

    /// See [`Settler::make_due`].
    pub fn make_due(&mut self, group: GroupId, message: &StoredMessage, now: Time) -> Intervention {
        let at = self.groups.index_of(group);
        Settler::new(self.context(), at, now).make_due(message)
    }

    // Dead-letter moves. `group::moves` explains the protocol.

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

    // Taking part in a transaction. `transaction` explains the protocol.

    /// Phase one: promises to store `packed` and to ack `acks`. If one of those receipts is stale,
    /// it promises nothing and returns that receipt.
    pub fn prepare_write(
        &mut self,
        attempt: TransactionAttemptId,
        packed: Bytes,
        acks: &[Receipt],
        now: Time,
    ) -> Result<Option<Receipt>, Stall> {
        if let Some(stale) = acks::find_stale(&self.groups, acks)? {
            return Ok(Some(stale));
        }
        acks::renew_expired(&mut self.context(), acks, now);
        let stamp = self.settings.stamp(now);
        let prepared_write = Rc::new(PreparedWrite::new(attempt, packed, stamp, acks));
        self.record(Record::PrepareWrite { prepared_write }, now);
        Ok(None)
    }

    /// Phase two: stores a prepared write's messages and acks its leases. Returns `None` if there
    /// is no such prepared write.
    ///
    /// With `keeps_placement`, later calls change nothing and give the same answer, until
    /// [`Self::drop_write`].
    pub fn commit_write(
        &mut self,
        attempt: TransactionAttemptId,
        keeps_placement: bool,
        now: Time,
    ) -> Option<Appended> {
        let write = self.extras.prepared_writes.get(attempt)?.clone();
        if let Some(placement) = write.placement() {
            return Some(placement.clone().into_appended(self.id()));
        }
        let first = self.log.end();
        let batch = write.messages_at(first, self.settings.stamp(now));
        let repeats = batch.map(|batch| self.inspect_batch(&batch, None));
        let placement = Placement::new(first, repeats.unwrap_or_default());
        let leases = acks::pinned_leases(&self.groups, write.acks());
        // One record, so that no crash can come between the messages and the acks.
        let record = Record::CommitWrite {
            attempt,
            placement: placement.clone(),
            keeps_placement,
        };
        self.record(record, now);
        for (receipt, delivery) in leases {
            let group = self.groups.get_mut(receipt.group);
            group.note_acked(receipt.offset, &delivery, now);
        }
        Some(placement.into_appended(self.id()))
    }

    /// Aborts a prepared write, whose leases then continue, or forgets one that has committed.
    pub fn drop_write(&mut self, attempt: TransactionAttemptId, now: Time) {
        if self.extras.prepared_writes.get(attempt).is_some() {
            self.record(Record::DropWrite { attempt }, now);
        }
    }

    pub fn prepared_usage(&self) -> PreparedUsage {
        self.extras.prepared_writes.usage()
    }

    pub fn prepared_attempts(&self) -> impl Iterator<Item = TransactionAttemptId> {
        self.extras.prepared_writes.attempts()
    }

    // A transactional producer's transaction. `transaction::open` explains it.

    /// It does nothing if the transaction is open already.
    pub fn begin_transaction(&mut self, producer: ProducerEpoch, now: Time) {
        if self.extras.open_transactions.check(producer).is_err() {
            self.record(Record::BeginTransaction { producer }, now);
        }
    }

    /// Has a commit store `position`, or with `None` leave the group's position as it is. Returns
    /// whether the group had no position here before.
    pub fn stage_position(
        &mut self,
        producer: ProducerEpoch,
        group: GroupId,
        position: Option<StoredPosition>,
        now: Time,
    ) -> Result<bool> {
        self.extras.open_transactions.check(producer)?;
        let position = position.map(|it| StoredPosition {
            stored_at: now,
            ..it
        });
        let producer = producer.id;
        self.record(
            Record::StagePosition {
                producer,
                group,
                position,
            },
            now,
        );
        Ok(self.position(group).is_none())
    }

    /// It does nothing if the producer has no transaction open.
    pub fn end_transaction(&mut self, producer: u64, commits: bool, now: Time) {
        if self.extras.open_transactions.contains(producer) {
            self.record(Record::EndTransaction { producer, commits }, now);
        }
    }

    pub fn open_producers(&self) -> impl Iterator<Item = u64> {
        self.extras.open_transactions.producers()
    }

    /// The first message of any open transaction, or the largest offset.
    pub fn undecided_from(&self) -> Offset {
        self.log.undecided_from()
    }

    // Compaction.

    /// See [`Compaction::schedule`].
    #[inline]
    pub fn schedule_compaction(&mut self, now: Time) -> Result<(), Time> {
        if self.log.retention() != Retention::Compacted || self.log.end() == Offset::ZERO {
            return Err(Time::NEVER);
        }
        (self.extras.compaction).schedule(&self.log, &self.groups, &self.settings, now)
    }

    pub fn begin_compaction(&self, now: Time) -> Round {
        (self.extras.compaction).begin_round(&self.log, &self.settings, now)
    }

    /// Does one step of a round, whose keys may take `limit_bytes`. It reads from `loaded` what is
    /// not in memory. Returns whether there is more to do.
    pub fn compact(
        &mut self,
        round: &mut Round,
        loaded: &[Block],
        limit_bytes: usize,
        now: Time,
    ) -> Result<bool, Stall> {
        if self.log.retention() != Retention::Compacted {
            return Ok(false);
        }
        let record = round.step(&StepInput {
            log: &self.log,
            groups: &self.groups,
            settings: &self.settings,
            loaded,
            limit_bytes,
            now,
        })?;
        let has_more = matches!(record, Record::Compact { .. });
        if !has_more {
            self.extras.compaction.note_finished(round);
        }
        if !matches!(&record, Record::Compact { offsets, .. } if offsets.is_empty()) {
            self.record(record, now);
        }
        Ok(has_more)
    }

    /// For a round that has finished, or has been given up.
    pub fn end_compaction(&mut self, now: Time) {
        self.extras.compaction.end_round(now);
    }

    // Coordinating a transaction.

    /// Locks a transaction's key until [`Self::unlock_transaction`], and returns its record if it
    /// has one. Stalls while another caller has the lock.
    pub fn lock_transaction(
        &mut self,
        key: &TransactionKeyRef,
    ) -> Result<Option<Arc<TransactionRecord>>, Stall> {
        self.extras.transactions.lock(key)
    }

    pub fn unlock_transaction(&mut self, key: &TransactionKeyRef) {
        self.extras.transactions.unlock(key);
    }

    pub fn store_transaction(&mut self, transaction: Arc<TransactionRecord>, now: Time) {
        self.record(Record::StoreTransaction { transaction }, now);
    }

    pub fn drop_transaction(&mut self, key: TransactionKeyRef, now: Time) {
        self.record(Record::DropTransaction { key }, now);
    }

    /// Every user's transaction with the namespace and id of `key`.
    pub fn transactions_with_id<'a>(
        &'a self,
        key: &'a TransactionKey,
    ) -> impl Iterator<Item = &'a Arc<TransactionRecord>> {
        self.extras.transactions.with_id(key)
    }

    /// The transactions that are not closed, from the key `first` on.
    pub fn open_transactions(
        &self,
        first: &TransactionKeyRef,
    ) -> impl Iterator<Item = Arc<TransactionRecord>> {
        self.extras.transactions.open_from(first).cloned()
    }

    /// The prepared transactions, in the order in which their check-backs are due.
    pub fn checks(&self) -> impl Iterator<Item = (Time, TransactionKeyRef)> {
        self.extras.transactions.checks()
    }

    /// How many transactions are prepared, and since when the oldest has been.
    pub fn prepared(&self) -> (u64, Time) {
        self.extras.transactions.prepared()
    }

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
    fn forget_other_positions(&mut self, groups: &[GroupSpec], now: Time) {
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

    // Stats. The `*_counts` methods give only those that need no message to be read.

    pub fn offsets(&self) -> PartitionOffsets {
        PartitionOffsets {
            partition: self.id().index,
            start: self.log.start().0,
            end: self.log.committed().0,
        }
    }

    pub fn topic_counts(&self) -> TopicStats {
        self.log.counts()
    }

    pub fn topic_stats(&self, now: Time) -> TopicStats {
        TopicStats {
            hottest_keys: self.extras.hot_keys.report(now),
            ..self.topic_counts()
        }
    }

    pub fn group_offsets(&mut self, group: GroupId) -> GroupOffsets {
        stats::offsets(self.groups.refreshed(group), &self.log, self.settings.id())
    }

    pub fn group_counts(&mut self, group: GroupId) -> GroupStats {
        stats::counts(self.groups.refreshed(group), &self.log)
    }

    /// How many messages a group has lost since about the start of the broker.
    pub fn lost(&mut self, group: GroupId) -> u64 {
        self.groups.refreshed(group).ack_state().counters().lost
    }

    pub fn group_stats(&mut self, group: GroupId, now: Time) -> Result<GroupStats, Stall> {
        Ok(GroupStats {
            oldest_visible_age_ms: self.oldest_visible_age_ms(group, now)?,
            topic: self.topic_stats(now),
            ..self.group_counts(group)
        })
    }

    /// Brings a group's count of delayed messages up to date. After a restart, those that wait for
    /// a retry count as visible until this or a consumer has indexed them.
    pub fn count_delays(&mut self, group: GroupId, now: Time) -> Result<(), Stall> {
        let mut turn = Turn::background(now, BACKGROUND_FUEL, self.room);
        self.promote(group, &mut turn)?;
        self.catch_up(group, &mut turn)
    }

    pub fn oldest_visible_age_ms(&mut self, group: GroupId, now: Time) -> Result<u64, Stall> {
        // Only its schedule knows which of those messages are ready.
        if !self.groups.is_awake(group) && !self.log.needs_index().is_empty() {
            self.count_delays(group, now)?;
        }
        let group = self.groups.refreshed(group);
        let Some(offset) = stats::oldest_visible(group, &self.log) else {
            return Ok(0);
        };
        let aging = self.settings.aging();
        group.age_cache().age_ms(offset, &self.log, aging, now)
    }

    pub fn position_offsets(&self, group: GroupId) -> GroupOffsets {
        let next = self.extras.positions.next_offset(group, &self.log);
        let end = self.log.committed();
        GroupOffsets {
            partition: self.id().index,
            committed: next.0,
            end: end.0,
            lag: self.log.count_visible(next, end),
        }
    }

    pub fn position_counts(&self, group: GroupId) -> GroupStats {
        let lag = self.position_offsets(group).lag;
        GroupStats {
            visible: lag,
            lag,
            ..GroupStats::default()
        }
    }

    /// How long the first message at or after a position has been due.
    pub fn position_age_ms(&mut self, group: GroupId, now: Time) -> Result<u64, Stall> {
        let next = self.extras.positions.next_offset(group, &self.log);
        let Some(offset) = self.log.next_visible(next) else {
            return Ok(0);
        };
        let cache = self.extras.positions.age_cache(group);
        cache.age_ms(offset, &self.log, self.settings.aging(), now)
    }

    // Memory.

    /// What the partition takes of the memory budget. Blocks that can be read back from disk are
    /// not counted.
    pub fn memory_bytes(&self) -> usize {
        let extras = self.extras.get().map_or(0, |extras| {
            extras.duplicates.memory_bytes()
                + extras.moved.memory_bytes()
                + extras.positions.memory_bytes()
                + extras.prepared_writes.usage().memory
                + extras.open_transactions.memory_bytes()
                + extras.transactions.memory_bytes()
        });
        self.log.memory_bytes() + self.groups.memory_bytes() + extras
    }

    /// The part of [`Self::memory_bytes`] that indexes messages which a search for others skipped.
    pub fn passed_over_bytes(&self) -> usize {
        self.groups.passed_over_bytes()
    }

    /// Frees the spare capacity that a busy period left behind.
    pub fn shrink(&mut self) {
        self.groups.shrink();
        self.log.shrink();
        self.expiry.shrink();
        if !self.extras.moved.is_empty() && self.log.retained().is_empty() {
            self.extras.moved.prune(self.log.retained());
        }
        self.recorder.shrink();
    }

    /// The blocks that are in memory.
    pub fn blocks(&self) -> &ResidentBlocks {
        self.log.blocks()
    }

    /// Caches blocks that were read back from disk.
    pub fn load(&mut self, blocks: Vec<Block>) {
        blocks.into_iter().for_each(|block| self.log.load(block));
    }

    /// Notes that segments hold every retained message below `until`.
    pub fn mark_stored(&mut self, until: Offset) {
        self.log.mark_stored(until);
    }

    /// Frees the cached blocks in `range`.
    pub fn forget(&mut self, range: Range<Offset>) {
        self.log.forget(range);
    }

    /// Pages by [`Paging::TINY`](paging::Paging::TINY) from now on.
    #[cfg(test)]
    pub fn use_tiny_extents(&mut self) {
        self.settings.has_tiny_extents = true;
    }

    /// Checks every component's invariants, going through every message.
    ///
    /// The simulator and the model tests call this between commands. A real broker does not: state
    /// that it reads from a damaged file may break them, and must not cause a panic.
    #[cfg(test)]
    pub fn assert_invariants(&self) {
        self.log.assert_invariants();
        self.groups.assert_invariants(&self.log);
        self.extras.positions.assert_invariants();
        self.extras.prepared_writes.assert_invariants();
        self.extras.open_transactions.assert_invariants();
        self.extras.transactions.assert_invariants();
    }
}
