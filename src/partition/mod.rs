//! The partition: a deterministic state machine that holds messages and hands them to groups.
//!
//! A command and a time go in; records and replies come out. It has no clock, I/O, async or
//! unseeded randomness. Durable state changes only in [`Partition::apply`], which runs the same way
//! live and in recovery. What a command cannot do at once, it reports as a [`Stall`] for its shard
//! to resolve before trying again.

mod apply;
mod clock;
mod collections;
mod group;
#[cfg(test)]
mod invariants;
mod log;
mod preview;
mod record;
mod salvage;
mod snapshot;
#[cfg(test)]
mod tests;
mod transaction;

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

pub use self::collections::offset_set::OffsetSet;
pub use self::group::lease::Offer;
pub use self::group::moves::Move;
pub use self::group::settle::Settlement;
pub use self::log::block::Block;
pub use self::log::browse::Page;
pub use self::log::dedupe::DedupeChunk;
pub use self::log::fetch::{FetchResult, PackedRange};
pub use self::log::overflow::Excess;
pub use self::log::positions::{Positions, StoredPosition};
pub use self::log::time_index::{Search, TimeIndex};
pub use self::transaction::prepared_writes::{PreparedWrite, TransactionAttemptId};
pub use self::transaction::records::{
    Participant, Stage, TransactionKey, TransactionKeyRef, TransactionRecord,
};
pub use record::{Entry, MoveCause, MoveId, MoveSource, Record};
pub use snapshot::Snapshot;

use self::collections::lazy::Lazy;
use self::group::Group;
use self::group::hot_keys::HotKeys;
use self::group::lease::LeaseWait;
use self::group::schedule::Schedule;
use self::log::dedupe::Dedupe;
use self::log::evict::Sweeps;
use self::log::overflow::DelayIndex;
use self::log::resident::ResidentBlocks;
use self::log::sequences::Sequences;
use self::transaction::prepared_writes::PreparedWrites;
use self::transaction::records::TransactionRecords;
use crate::model::clock::Aging;
use crate::model::config::{GroupConfig, Retention, TopicConfig};
use crate::model::ids::{Epoch, GroupId, Offset, PartitionId};
use crate::model::time::{ClockReading, Time};

/// For keys that no user chooses: offsets, and hashes that are already seeded.
type HashMap<K, V> = hashbrown::HashMap<K, V, foldhash::fast::FixedState>;

/// How long a mostly settled block may stay whole in memory.
const REPACK_AFTER_MS: u64 = 50;
/// How often a group that has no memory to read further looks again.
const MEMORY_LIMITED_RETRY_MS: u64 = 100;

/// What it costs to look at a message that lies far from the last one in memory.
const JUMP_FUEL: u32 = 8;

/// Why a command could not finish. It may be run again as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    /// It needs this message, which is only on disk.
    Absent(Offset),
    /// It touches a message that is on offer, so offers must be recalled first.
    Offered,
    /// It used up its turn.
    Busy,
    /// It waits for a message that has not been published yet.
    Ahead,
}

/// What the memory budget lets a partition index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    Ample,
    /// The topic has passed over as many messages as it may. Delays, priorities and tenants are
    /// still indexed.
    Narrow,
    None,
}

/// The time and the allowance for one bounded piece of work.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    pub now: Time,
    /// How many more messages may be looked at.
    pub fuel: u32,
    pub room: Room,
    /// Whether a receiver is waiting, which is worth reading far ahead for.
    pub is_awaited: bool,
}

impl Turn {
    #[inline]
    fn spend(&mut self) -> Result<(), Stall> {
        self.fuel = self.fuel.checked_sub(1).ok_or(Stall::Busy)?;
        Ok(())
    }

    #[inline]
    fn spend_on_jump(&mut self) -> Result<(), Stall> {
        self.spend()
            .map(|()| self.fuel = self.fuel.saturating_sub(JUMP_FUEL - 1))
    }
}

/// What differs from one start of the broker to the next.
#[derive(Clone, Copy, Debug)]
pub struct Boot {
    pub epoch: Epoch,
    /// Seeds key hashes and jitter.
    pub seed: u64,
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

/// What only some partitions use. It is boxed so that the others do not pay for it.
#[derive(Default)]
struct Extras {
    dedupe: Dedupe,
    sequences: Sequences,
    /// The last move taken from each source.
    arrivals: BTreeMap<MoveSource, u64>,
    /// For each bucket of offsets with a time to live, a time before which none of them expires.
    expiries: BTreeMap<u64, Time>,
    hot_keys: HotKeys,
    prepared_writes: PreparedWrites,
    transactions: TransactionRecords,
    positions: Positions,
}

pub struct Partition {
    id: PartitionId,
    config: Arc<TopicConfig>,
    aging: Aging,
    boot: Boot,

    /// The index of the last record applied.
    index: u64,
    /// The time of the last record applied.
    logged_at: Time,
    /// The wall offset that messages are stamped by, and when it was set.
    clock: ClockReading,
    retention: Retention,
    /// The next offset to give out.
    end: Offset,
    reserved: Offset,
    retained: OffsetSet,
    retained_bytes: u64,
    /// No message at or above this has been removed.
    removed_until: Offset,
    /// The retained messages that have a delay, a priority or a tenant.
    needs_index: Lazy<OffsetSet>,
    time_index: TimeIndex,
    published: u64,
    evicted: u64,
    groups: Vec<Group>,
    extras: Option<Box<Extras>>,

    /// Messages below this are as durable as the topic promises, and only they may be seen.
    committed: Offset,
    ring: Lazy<ResidentBlocks>,
    sweeps: Sweeps,
    delays: Option<Box<DelayIndex>>,
    repack_at: Time,
    /// What the last tick was allowed, for calls that index between ticks.
    room: Room,
    /// Numbers this boot's leases and random draws.
    serial: u64,
    /// Numbers this boot's moves. Offers are far more frequent, and would use up the bits that
    /// these have.
    move_serial: u64,
    lease_wait: LeaseWait,
    outbox: Vec<Entry>,
}

impl Partition {
    pub fn new(id: PartitionId, config: Arc<TopicConfig>, boot: Boot) -> Self {
        Self {
            id,
            config,
            aging: Aging::default(),
            boot,
            index: 0,
            logged_at: Time::ZERO,
            clock: ClockReading::default(),
            retention: Retention::Acked,
            end: Offset::ZERO,
            reserved: Offset::ZERO,
            retained: OffsetSet::default(),
            retained_bytes: 0,
            removed_until: Offset::ZERO,
            needs_index: Lazy::default(),
            time_index: TimeIndex::default(),
            published: 0,
            evicted: 0,
            groups: Vec::new(),
            extras: None,
            committed: Offset::ZERO,
            ring: Lazy::default(),
            sweeps: Sweeps::default(),
            delays: None,
            repack_at: Time::NEVER,
            room: Room::None,
            serial: 0,
            move_serial: 0,
            lease_wait: LeaseWait::default(),
            outbox: Vec::new(),
        }
    }

    pub fn id(&self) -> PartitionId {
        self.id
    }

    pub fn config(&self) -> &Arc<TopicConfig> {
        &self.config
    }

    pub fn end(&self) -> Offset {
        self.end
    }

    pub fn committed(&self) -> Offset {
        self.committed
    }

    pub fn logged_at(&self) -> Time {
        self.logged_at
    }

    pub fn retained(&self) -> &OffsetSet {
        &self.retained
    }

    pub fn retained_bytes(&self) -> u64 {
        self.retained_bytes
    }

    /// Takes on the catalog's settings and groups. Offers must have been recalled.
    pub fn configure(&mut self, config: Arc<TopicConfig>, groups: &[GroupSpec], now: Time) {
        let old_config = std::mem::replace(&mut self.config, config);
        if old_config.drops_for_room() != self.config.drops_for_room() {
            self.reset_delay_index();
        }
        self.sweeps.look_again();
        self.drop_other_positions(groups, now);
        for spec in groups.iter().filter(|spec| spec.is_position) {
            if self.find_group(spec.id).is_some() {
                self.log(Record::ConvertGroup { group: spec.id }, now);
            }
        }
        let groups = Vec::from_iter(groups.iter().filter(|spec| !spec.is_position));
        self.groups
            .reserve_exact(groups.len().saturating_sub(self.groups.len()));
        for spec in &groups {
            if self.find_group(spec.id).is_none() {
                self.log(
                    Record::AddGroup {
                        group: spec.id,
                        from: spec.from,
                    },
                    now,
                );
            }
            let group = self.group_mut(spec.id);
            if (group.config.order, group.config.max_priority)
                != (spec.config.order, spec.config.max_priority)
            {
                group.discard_schedule();
            }
            group.config = spec.config.clone();
        }
        while let Some(gone) = self
            .groups
            .iter()
            .find(|group| groups.iter().all(|spec| spec.id != group.id))
        {
            self.log(Record::RemoveGroup { group: gone.id }, now);
        }
        if self.retention != self.config.retention {
            self.log(
                Record::Retain {
                    retention: self.config.retention,
                },
                now,
            );
        }
    }

    /// Makes the messages below `until` visible, now that they are as durable as the topic
    /// promises.
    pub fn commit(&mut self, until: Offset) {
        self.committed = self.committed.max(until);
    }

    /// The records made since the last call, for the journal.
    pub fn drain_records(&mut self) -> impl Iterator<Item = Entry> {
        self.outbox.drain(..)
    }

    /// Does what has come due: ends leases, expires messages, forgets dedupe keys and producers.
    pub fn tick(&mut self, turn: &mut Turn) -> Result<(), Stall> {
        self.room = turn.room;
        for at in 0..self.groups.len() {
            self.expire_leases(at, turn)?;
        }
        if turn.now >= self.repack_at {
            self.repack_at = Time::NEVER;
            self.ring.repack(&self.retained);
        } else if self.repack_at == Time::NEVER && self.ring.has_partially_acked() {
            self.repack_at = turn.now.plus_ms(REPACK_AFTER_MS);
        }
        if let Some(extras) = &mut self.extras {
            extras.sequences.forget_silent(turn.now);
            extras
                .dedupe
                .forget_older_than(self.config.dedupe_window_ms, turn)?;
            extras.transactions.forget_old(turn)?;
        }
        self.update_delay_index(turn)?;
        self.sweep(turn)
    }

    /// When [`Self::tick`] or a group's schedule next has something to do. What is already due and
    /// was not done has stalled, and goes on when the stall is resolved.
    pub fn next_deadline(&self, now: Time) -> Time {
        let of_group = |group: &Group| {
            let schedule = group.schedule.as_deref();
            let retry = schedule
                .filter(|schedule| schedule.is_memory_limited())
                .map(|_| now.plus_ms(MEMORY_LIMITED_RETRY_MS));
            [
                Some(group.ack_state.next_deadline()),
                schedule.map(Schedule::next_due),
                retry,
            ]
        };
        let of_extras = |it: &Extras| {
            [
                it.dedupe.next_deadline(self.config.dedupe_window_ms),
                it.transactions.next_deadline(),
                it.sequences.next_deadline(),
            ]
        };
        let extras = self.extras.as_deref().into_iter().flat_map(of_extras);
        let deadlines = self
            .groups
            .iter()
            .flat_map(of_group)
            .flatten()
            .chain(extras)
            .chain(self.sweeps.deadlines());
        let deadlines = deadlines.chain(self.delays.as_deref().map(DelayIndex::next_deadline));
        deadlines
            .filter(|deadline| *deadline > now)
            .fold(self.repack_at, Time::min)
    }

    /// What the partition takes of the memory budget. Blocks that can be read back from disk are
    /// not in it.
    pub fn memory_bytes(&self) -> usize {
        let extras = self.extras.as_ref().map_or(0, |it| {
            it.dedupe.memory_bytes()
                + it.sequences.memory_bytes()
                + it.transactions.memory_bytes()
                + it.positions.memory_bytes()
        });
        self.ring.tail_bytes()
            + self.prepared_usage().memory
            + extras
            + self.delays.as_deref().map_or(0, DelayIndex::memory_bytes)
            + self.groups.iter().map(Group::memory_bytes).sum::<usize>()
    }

    /// The part of that which is spent on messages that were passed over in the search for others.
    pub fn passed_over_bytes(&self) -> usize {
        self.groups
            .iter()
            .filter_map(|group| group.schedule.as_deref())
            .map(Schedule::passed_over_bytes)
            .sum()
    }

    /// Gives back the spare capacity that a busy spell left behind.
    pub fn shrink(&mut self) {
        self.groups.iter_mut().for_each(Group::shrink);
        self.retained.shrink();
        self.needs_index.release_if(|offsets| offsets.is_empty());
        self.shrink_delay_index();
        self.time_index.shrink(&self.retained);
        self.ring.release_if(ResidentBlocks::shrink);
        self.outbox.shrink_to_fit();
    }

    pub fn ring(&self) -> &ResidentBlocks {
        &self.ring
    }

    /// Takes in blocks read back from disk.
    pub fn load(&mut self, blocks: Vec<Block>) {
        blocks
            .into_iter()
            .for_each(|block| self.ring.load(block, &self.retained));
    }

    /// Notes that segments hold every retained message below `until`.
    pub fn mark_stored(&mut self, until: Offset) {
        if until > self.ring.stored_until() {
            self.ring.mark_stored(until);
        }
    }

    /// Lets go of blocks in `range` that can be read back.
    pub fn forget(&mut self, range: Range<Offset>) {
        self.ring.forget(range);
    }

    /// Applies a record, and queues it for the journal unless the topic lives in memory.
    fn log(&mut self, record: Record, now: Time) {
        self.apply(&record, now);
        if self.config.is_durable()
            || matches!(
                record,
                Record::Reserve { .. } | Record::SetWallOffset { .. }
            )
        {
            self.index += 1;
            self.outbox.push(Entry {
                partition: self.id,
                index: self.index,
                epoch: self.boot.epoch,
                at: now,
                record,
            });
        }
    }

    fn find_group(&self, id: GroupId) -> Option<usize> {
        self.groups.iter().position(|group| group.id == id)
    }

    pub fn has_group(&self, id: GroupId) -> bool {
        self.find_group(id).is_some()
    }

    /// The place of a group that the caller knows to exist.
    fn group_at(&self, id: GroupId) -> usize {
        self.find_group(id)
            .expect("the shard checks that a group exists")
    }

    fn group(&self, id: GroupId) -> &Group {
        &self.groups[self.group_at(id)]
    }

    fn group_mut(&mut self, id: GroupId) -> &mut Group {
        let at = self.group_at(id);
        &mut self.groups[at]
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// A seeded draw from 0..1.
    fn chance(&mut self) -> f64 {
        let bits = foldhash::quality::FixedState::with_seed(self.boot.seed)
            .hash_one((self.id, self.next_serial()));
        (bits >> 11) as f64 / (1_u64 << 53) as f64
    }
}
