//! What one connection holds in each pool, and its waits for more.
//!
//! Only the connection's shard writes an account. Its fields are atomic because a charge travels
//! inside `Bytes`, which must be `Send`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::{Charge, MemoryWait, Pool, PoolShare, SMALL_BYTES, ShardPools, TINY_BYTES};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::GroupId;
use crate::model::stored::StoredMessage;
use crate::model::time::Time;
use crate::runtime::net::READ_BYTES;
use crate::server::context::ShardContext;
use crate::server::offload;
use crate::server::supervisor;

/// Waiters poll, so that a release need not look for them. With many, each polls less often.
const RETRY: Duration = Duration::from_millis(5);
const WAITERS_PER_RETRY: usize = 32;
/// A shorter wait for a reply's memory is normal while other replies are being read.
const URGENT_REPLY_AFTER: Duration = Duration::from_secs(1);
/// How long a connection leaves half of [`Pool::Requests`] to others, once a blocked publish of its
/// own has been refused for their sake. Its client is about to send that publish again.
const BACKOFF_MS: u64 = 5000;

/// How much a waiter needs its memory, which decides what may be done to those who hold it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReclaimPriority {
    /// It has other work meanwhile, or would only hold the memory as they do.
    Low,
    /// For a message of this group. The group gains little if another of its consumers is closed.
    Delivery(GroupId),
    High,
}

pub struct Account {
    pools: Arc<ShardPools>,
    holdings: [Holding; Pool::COUNT],
    waits: AtomicUsize,
    receives: AtomicUsize,
    blocked_publishes: AtomicUsize,
    /// A [`Time`], which is zero until its first backoff.
    backoff_until: AtomicU64,
}

#[derive(Default)]
struct Holding {
    /// Counted in the pool's total.
    pooled: AtomicUsize,
    /// Held beyond the pool. While it is not 0, the account has the pool's one overdraft.
    overdrawn: AtomicUsize,
}

/// Counts something that is under way, for as long as it lives.
pub struct Counted<'a>(&'a AtomicUsize);

impl<'a> Counted<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Relaxed);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// Holding memory.
impl Account {
    pub fn new(pools: &Arc<ShardPools>) -> Arc<Self> {
        Arc::new(Self {
            pools: pools.clone(),
            holdings: Default::default(),
            waits: AtomicUsize::new(0),
            receives: AtomicUsize::new(0),
            blocked_publishes: AtomicUsize::new(0),
            backoff_until: AtomicU64::new(0),
        })
    }

    /// An empty charge.
    pub fn charge(self: &Arc<Self>, pool: Pool) -> Charge {
        Charge::new(self.clone(), pool)
    }

    pub fn held(&self, pool: Pool) -> usize {
        self.holdings[pool as usize].pooled.load(Relaxed) + self.overdrawn(pool)
    }

    pub fn held_in_all(&self) -> usize {
        let held = |it: &Holding| it.pooled.load(Relaxed) + it.overdrawn.load(Relaxed);
        self.holdings.iter().map(held).sum()
    }

    pub fn admits(&self, pool: Pool, wanted: usize) -> bool {
        self.admits_within(pool, wanted, self.reach(pool))
    }

    fn admits_within(&self, pool: Pool, wanted: usize, reach: PoolShare) -> bool {
        let held = self.held(pool);
        held + wanted <= TINY_BYTES || self.pools.admits(pool, held, wanted, reach)
    }

    /// Whether what it holds in `pool` can keep others waiting.
    pub fn holds_much(&self, pool: Pool) -> bool {
        self.held(pool) > SMALL_BYTES || self.overdrawn(pool) > 0
    }

    /// Limits its requests to [`PoolShare::Half`] for a while.
    pub fn back_off(&self) {
        let until = self.pools.now().plus_ms(BACKOFF_MS);
        self.backoff_until.store(until.0, Relaxed);
    }

    pub(super) fn reach(&self, pool: Pool) -> PoolShare {
        let until = Time(self.backoff_until.load(Relaxed));
        match until > Time::ZERO && pool == Pool::Requests && self.pools.now() < until {
            true => PoolShare::Half,
            false => PoolShare::Full,
        }
    }

    /// How much may be read from the socket now, before it is known what the bytes are.
    pub(super) fn read_allowance(&self, pool: Pool) -> usize {
        if self.pools.is_open_for(pool, READ_BYTES) {
            READ_BYTES
        } else if self.admits(pool, SMALL_BYTES / 2) {
            SMALL_BYTES / 2
        } else {
            TINY_BYTES
        }
    }

    pub(super) fn pools(&self) -> &ShardPools {
        &self.pools
    }

    pub(super) fn overdrawn(&self, pool: Pool) -> usize {
        self.holdings[pool as usize].overdrawn.load(Relaxed)
    }

    /// Replaces what one charge has in the pool.
    pub(super) fn replace_pooled(&self, pool: Pool, old: usize, new: usize) {
        let pooled = &self.holdings[pool as usize].pooled;
        let before = pooled.load(Relaxed);
        pooled.store(before + new - old, Relaxed);
        self.pools.recount(pool, before, before + new - old);
    }

    /// Returns false if another account has the pool's overdraft.
    pub(super) fn try_overdraw(&self, pool: Pool, bytes: usize) -> bool {
        debug_assert!(bytes > 0);
        let may_overdraw = self.overdrawn(pool) > 0 || self.pools.begin_overdraft(pool);
        if may_overdraw {
            let overdrawn = &self.holdings[pool as usize].overdrawn;
            overdrawn.fetch_add(bytes, Relaxed);
        }
        may_overdraw
    }

    pub(super) fn repay_overdraft(&self, pool: Pool, bytes: usize) {
        let overdrawn = &self.holdings[pool as usize].overdrawn;
        if bytes > 0 && overdrawn.fetch_sub(bytes, Relaxed) == bytes {
            self.pools.end_overdraft(pool);
        }
    }
}

/// Replies.
impl Account {
    /// Whether a reply of `bytes` may be made now. One that is larger than the pool may be, if it
    /// is nearly alone there.
    pub fn has_room_for_reply(&self, bytes: usize) -> bool {
        self.has_room_within(bytes, PoolShare::Full)
    }

    fn has_room_within(&self, bytes: usize, reach: PoolShare) -> bool {
        self.admits_within(Pool::Replies, bytes, reach)
            || (bytes > SMALL_BYTES / 2
                && self.held(Pool::Replies) <= SMALL_BYTES
                && self.pools.is_nearly_empty(Pool::Replies))
    }

    /// Encodes a reply with `bytes` of messages. A large one is left to the helper thread, and
    /// those bytes are charged meanwhile.
    pub async fn encode_reply<T: Send + 'static>(
        self: &Arc<Self>,
        bytes: usize,
        encode: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if !offload::is_large(bytes) {
            return encode();
        }
        let mut charge = self.charge(Pool::Replies);
        charge.set(bytes);
        Box::pin(offload::run(encode)).await
    }

    /// How many of `messages`, from the first, a reply may have now.
    pub fn count_fitting<'a>(
        &self,
        messages: impl ExactSizeIterator<Item = &'a StoredMessage> + Clone,
        reach: PoolShare,
    ) -> usize {
        let mut count = messages.len();
        let bytes_of = |count| messages.clone().take(count).map(|it| it.bytes.len()).sum();
        while count > 0 && !self.has_room_within(bytes_of(count), reach) {
            count /= 2;
        }
        count
    }

    /// Waits until a reply of `bytes` may be made. The caller should hold no messages meanwhile.
    /// `need` may change during the wait, and one that is low has [`PoolShare::Half`].
    pub async fn await_room_for_reply(
        &self,
        context: &ShardContext,
        bytes: usize,
        patience: MemoryWait,
        need: impl Fn() -> ReclaimPriority,
    ) -> Result<()> {
        let has_room = || match need() {
            ReclaimPriority::Low => self.has_room_within(bytes, PoolShare::Half),
            _ => self.has_room_for_reply(bytes),
        };
        if self
            .wait(context, Pool::Replies, bytes, patience, &need, has_room)
            .await
        {
            return Ok(());
        }
        let total = self.pools.budget().total() >> 20;
        let cause =
            format!("unread replies have used up their share of the {total} MiB memory budget");
        Err(Error::new(
            ErrorKind::Full,
            format!("{cause}; try again shortly, ask for fewer messages, or raise the budget"),
        ))
    }
}

/// Waiting.
impl Account {
    /// Waits until `attempt` succeeds, and meanwhile has other connections give up `wanted` bytes
    /// of `pool`. Returns false if `patience` runs out first.
    pub async fn wait(
        &self,
        context: &ShardContext,
        pool: Pool,
        wanted: usize,
        patience: MemoryWait,
        need: impl Fn() -> ReclaimPriority,
        mut attempt: impl FnMut() -> bool,
    ) -> bool {
        if attempt() {
            return true;
        }
        let _waiting = Counted::new(&self.waits);
        let _among_waiters = Counted::new(&context.memory_waiters);
        // Boxed, so that every connection's task is not larger for it.
        let retrying = Box::pin(async {
            let started = Instant::now();
            loop {
                let is_low = match pool {
                    Pool::Replies => started.elapsed() < URGENT_REPLY_AFTER,
                    // It only reads ahead, past a publish that is blocked.
                    Pool::Work => self.is_blocked(),
                    _ => self.reach(pool) == PoolShare::Half,
                };
                let need = if is_low { ReclaimPriority::Low } else { need() };
                // A client that has left much unread is waiting for itself.
                if pool != Pool::Replies || self.held(pool) <= SMALL_BYTES {
                    supervisor::reclaim(context, pool, wanted, need);
                }
                let crowding = context.memory_waiters.load(Relaxed) / WAITERS_PER_RETRY;
                context.host.sleep(RETRY * (1 + crowding as u32)).await;
                if attempt() {
                    if need != ReclaimPriority::Low {
                        self.pools.count_grant(pool);
                    }
                    return;
                }
            }
        });
        match patience.timeout() {
            Some(timeout) => Box::pin(context.wait(timeout, retrying)).await.is_some(),
            None => {
                retrying.await;
                true
            }
        }
    }

    /// Whether the connection is waiting for memory, and so may not be read.
    pub fn is_waiting(&self) -> bool {
        self.waits.load(Relaxed) > 0
    }

    /// Notes that a publish waits for room in its topic.
    pub fn blocked(&self) -> Counted<'_> {
        Counted::new(&self.blocked_publishes)
    }

    fn is_blocked(&self) -> bool {
        self.blocked_publishes.load(Relaxed) > 0
    }

    /// Notes that only the peer keeps a request from being complete.
    pub fn receiving(&self) -> Counted<'_> {
        Counted::new(&self.receives)
    }

    pub fn is_receiving(&self) -> bool {
        self.receives.load(Relaxed) > 0
    }
}
