//! The totals of what all connections hold, and the rules for adding to them.
//!
//! A pool's capacity is a fraction of the memory that nothing else uses, so no pool can take what
//! topics and the other pools need, and none is shut out by a full queue. Three quarters of it are
//! open to all. In the last quarter, an account may hold at most an eighth of what is free.
//!
//! The totals are [credit counters](CreditCounter). Far from a limit, a decision reads only what
//! has been lent, which seldom changes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use super::SMALL_BYTES;
use crate::model::time::Time;
use crate::shard::{Budget, CreditCounter, Shared};

/// The small accounts of one pool may together hold this share of the budget, whatever else is in
/// use, and at least [`MIN_SMALL_PART_BYTES`].
const SMALL_PART_SHARE: usize = 32;
const MIN_SMALL_PART_BYTES: usize = 2 << 20;

/// What memory is held for. The pools are separate because work in one frees memory in another: a
/// lease must not wait behind blocked publishes, nor a request behind those yet to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    /// Requests, from their first byte until a topic has their messages.
    Requests,
    /// Publishes that wait for a full topic, and whose clients cannot be told to try again.
    Blocked,
    /// Requests whose sender is unknown until all of the request has come.
    Unverified,
    /// What a request needs while it is handled, such as its decoded form.
    Work,
    /// What a client keeps open: channels, consumers, uncommitted publishes and Kafka groups.
    State,
    /// Replies, until they have been written.
    Replies,
    /// What a connection takes merely by being open.
    Connections,
    /// The same, while the connection waits in a long poll.
    LongPolls,
}

impl Pool {
    pub const COUNT: usize = Self::LongPolls as usize + 1;

    /// Its capacity, if nothing else uses `available` bytes of the budget.
    fn capacity(self, available: usize) -> usize {
        match self {
            Self::Unverified => available / 12,
            Self::Blocked | Self::Connections | Self::LongPolls => available / 2,
            Self::Requests | Self::Work | Self::State | Self::Replies => available / 3,
        }
    }
}

/// How much of a pool a charge may reach into.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PoolShare {
    Full,
    /// For memory that is likely to be held for long. It leaves half of the pool to others, and
    /// beyond that may have a thirty-second of what is free.
    Half,
}

/// What all shards' connections hold.
pub struct Pools([Totals; Pool::COUNT]);

struct Totals {
    /// Held by accounts with at most [`SMALL_BYTES`] in the pool, and by the others.
    small: CreditCounter,
    large: CreditCounter,
    /// One account at a time may go beyond the pool. That admits a request which is larger than the
    /// pool, and prevents a deadlock among requests that each hold a part of what they need.
    is_overdrawn: AtomicBool,
    /// How many waits for its memory have succeeded.
    grants: AtomicU64,
}

impl Pools {
    pub fn new(shared: &Shared) -> Self {
        let counter = || CreditCounter::new(shared.shard_count(), shared.budget.total() / 2);
        Self(std::array::from_fn(|_| Totals {
            small: counter(),
            large: counter(),
            is_overdrawn: AtomicBool::new(false),
            grants: AtomicU64::new(0),
        }))
    }
}

/// One shard's way to the pools and to the budget.
pub struct ShardPools {
    shard: usize,
    shared: Arc<Shared>,
    pools: Arc<Pools>,
}

/// A pool's total and its capacity, at one moment.
struct Level {
    total: usize,
    capacity: usize,
}

impl Level {
    fn is_open_for(&self, wanted: usize) -> bool {
        self.total + wanted <= self.capacity / 4 * 3
    }

    fn admits(&self, would_hold: usize, wanted: usize, reach: PoolShare) -> bool {
        let free = self.capacity.saturating_sub(self.total);
        match reach {
            PoolShare::Full => self.is_open_for(wanted) || would_hold <= free / 8,
            PoolShare::Half => self.total + wanted <= self.capacity / 2 || would_hold <= free / 32,
        }
    }
}

impl ShardPools {
    pub fn new(shard: usize, shared: &Arc<Shared>, pools: Arc<Pools>) -> Arc<Self> {
        Arc::new(Self {
            shard,
            shared: shared.clone(),
            pools,
        })
    }

    /// What the pools hold, over all shards. An overdraft is not in it.
    pub fn total_bytes(&self) -> usize {
        let totals = self.pools.0.iter();
        totals.map(|it| it.small.total() + it.large.total()).sum()
    }

    /// Connections may use all of the budget that is open to any topic. Beyond that they have their
    /// pool, or its small part if the budget is full, since it takes a client to drain a queue.
    pub fn has_room_for_connection(&self, bytes: usize) -> bool {
        self.budget().is_open_for(bytes)
            || self.fits(Pool::Connections, bytes)
            || self.fits_small_part(Pool::Connections, bytes)
    }

    fn fits_small_part(&self, pool: Pool, wanted: usize) -> bool {
        let small_part = (self.budget().total() / SMALL_PART_SHARE).max(MIN_SMALL_PART_BYTES);
        let small = &self.totals(pool).small;
        small.satisfies(|small| small + wanted <= small_part)
    }

    /// For a pool whose holders are all alike, and so needs no reserve.
    pub fn fits(&self, pool: Pool, bytes: usize) -> bool {
        self.passes(pool, |it| it.total + bytes <= it.capacity)
    }

    /// Whether an account that holds `held` in `pool` may have `wanted` more.
    pub(super) fn admits(&self, pool: Pool, held: usize, wanted: usize, reach: PoolShare) -> bool {
        let would_hold = held + wanted;
        (would_hold <= SMALL_BYTES && self.fits_small_part(pool, wanted))
            || self.passes(pool, |it| it.admits(would_hold, wanted, reach))
    }

    /// Whether `bytes` that the budget counts already fit in [`Pool::Blocked`].
    pub(super) fn has_room_for_blocked(&self, bytes: usize) -> bool {
        let total = self.total_of(Pool::Blocked) + bytes;
        total <= Pool::Blocked.capacity(total + self.budget().free())
    }

    /// Whether `bytes` are over an eighth of what [`Pool::Blocked`] may hold.
    pub fn is_much_for_blocked(&self, bytes: usize) -> bool {
        bytes > Pool::Blocked.capacity(self.total_of(Pool::Blocked) + self.budget().free()) / 8
    }

    /// What `pool` holds, over all shards.
    pub fn total_of(&self, pool: Pool) -> usize {
        let Totals { small, large, .. } = self.totals(pool);
        small.total() + large.total()
    }

    /// It stands still while no one who waits for `pool` gets anything.
    pub fn grants(&self, pool: Pool) -> u64 {
        self.totals(pool).grants.load(SeqCst)
    }

    pub(super) fn count_grant(&self, pool: Pool) {
        self.totals(pool).grants.fetch_add(1, SeqCst);
    }

    /// Whether `wanted` fits in the part of `pool` that is open to all.
    pub(super) fn is_open_for(&self, pool: Pool, wanted: usize) -> bool {
        self.passes(pool, |it| it.is_open_for(wanted))
    }

    /// Whether large accounts hold so little of `pool` that one more may go beyond it.
    pub(super) fn is_nearly_empty(&self, pool: Pool) -> bool {
        let large = self.totals(pool).large.total();
        large <= pool.capacity(self.budget().free() + large) / 4
    }

    /// `test` must hold for an emptier pool if it holds for one.
    fn passes(&self, pool: Pool, test: impl Fn(Level) -> bool) -> bool {
        let Totals { small, large, .. } = self.totals(pool);
        let level = |total, free| Level {
            total,
            capacity: pool.capacity(total + free),
        };
        let budget = self.budget();
        test(level(small.lent() + large.lent(), budget.unlent()))
            || test(level(small.total() + large.total(), budget.free()))
    }

    /// Replaces what an account was counted as in `pool`.
    pub(super) fn recount(&self, pool: Pool, old: usize, new: usize) {
        let totals = self.totals(pool);
        let counter = |held| match held <= SMALL_BYTES {
            true => &totals.small,
            false => &totals.large,
        };
        if (old <= SMALL_BYTES) != (new <= SMALL_BYTES) {
            counter(new).add(self.shard, new);
            counter(old).subtract(self.shard, old);
        } else if new > old {
            counter(new).add(self.shard, new - old);
        } else if new < old {
            counter(new).subtract(self.shard, old - new);
        }
    }

    /// Returns false if another account has the pool's overdraft.
    pub(super) fn begin_overdraft(&self, pool: Pool) -> bool {
        let is_overdrawn = &self.totals(pool).is_overdrawn;
        !is_overdrawn.load(SeqCst) && !is_overdrawn.swap(true, SeqCst)
    }

    pub(super) fn end_overdraft(&self, pool: Pool) {
        let was_overdrawn = self.totals(pool).is_overdrawn.swap(false, SeqCst);
        assert!(was_overdrawn, "an overdraft has ended twice");
    }

    pub(super) fn shard(&self) -> usize {
        self.shard
    }

    pub(super) fn now(&self) -> Time {
        self.shared.now()
    }

    pub(super) fn budget(&self) -> &Budget {
        &self.shared.budget
    }

    fn totals(&self, pool: Pool) -> &Totals {
        &self.pools.0[pool as usize]
    }
}
