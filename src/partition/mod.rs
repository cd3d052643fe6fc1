//! The partition: a deterministic state machine that holds messages and hands them to groups.
//!
//! A command and a time go in; records and replies come out. It has no clock, I/O, async or
//! unseeded randomness. A command that cannot finish at once returns a [`Stall`], which its shard
//! resolves before it tries again.
//!
//! The methods of [`Partition`] are in `commands`. They call the components that own the state:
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
//! - A lease that expires: [`Partition::tick`], which calls `Settler::expire_leases`.
//! - A transaction: [`Partition::prepare_write`], then [`Partition::commit_write`].

mod apply;
mod collections;
mod commands;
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

use std::sync::Arc;

pub use self::collections::offset_set::OffsetSet;
pub use self::compaction::{CompactionProgress, Round};
pub use self::eviction::overflow::Excess;
pub use self::group::lease::Offer;
pub use self::group::moves::Move;
pub use self::group::settle::{AdminOutcome, Settlement};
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
use self::compaction::Compaction;
use self::eviction::expiry::Expiry;
use self::group::context::GroupContext;
use self::group::groups::Groups;
use self::group::hot_keys::HotKeys;
use self::group::moves::MoveArrivals;
use self::log::duplicates::DuplicateFilter;
use self::log::messages::MessageLog;
use self::log::moved::MovedIndex;
use self::log::positions::Positions;
use self::recorder::Recorder;
use self::settings::PartitionSettings;
use self::transaction::prepared_writes::PreparedWrites;
use self::transaction::records::TransactionRecords;
use crate::model::config::{GroupConfig, TopicConfig};
use crate::model::ids::{Epoch, GroupId, Offset, PartitionId};
use crate::model::time::Time;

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
    /// If it is a position that replaces an ordinary group, it starts at that group's first
    /// unsettled message. Format 1's groups do not, since their readers never saw that offset.
    pub inherits_offset: bool,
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
}
