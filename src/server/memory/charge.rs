//! One buffer's part of its connection's account, which is given back when it is dropped.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::{Account, Pool, PoolShare, ReclaimPriority, TINY_BYTES};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::limits::MAX_BATCH_BYTES;
use crate::server::context::ShardContext;

const BRIEF_WAIT: Duration = Duration::from_secs(2);
/// An overdraft leaves this share of the budget free, for topics that hold little.
const OVERDRAFT_MARGIN_SHARE: usize = 16;

/// How long to wait for memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MemoryWait {
    /// For a client that can be told to try again.
    Bounded,
    /// For a protocol that holds its client back by not reading.
    Unbounded,
}

impl MemoryWait {
    pub(super) fn timeout(self) -> Option<Duration> {
        (self == Self::Bounded).then_some(BRIEF_WAIT)
    }
}

pub struct Charge {
    account: Arc<Account>,
    pool: Pool,
    bytes: usize,
    /// The part of `bytes` that is beyond the pool.
    overdrawn: usize,
    /// The part of `bytes` that the budget no longer counts. See [`Self::release_budget_for_topic`].
    waived: usize,
}

impl Charge {
    pub(super) fn new(account: Arc<Account>, pool: Pool) -> Self {
        Self {
            account,
            pool,
            bytes: 0,
            overdrawn: 0,
            waived: 0,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn account(&self) -> &Arc<Account> {
        &self.account
    }

    pub(super) fn pool(&self) -> Pool {
        self.pool
    }

    /// Takes `bytes` more for a request, before they are allocated. It waits a moment for room.
    pub async fn grow(&mut self, context: &ShardContext, bytes: usize) -> Result<()> {
        let wanted = self.bytes + bytes;
        self.grow_to(context, wanted, wanted, MemoryWait::Bounded)
            .await
    }

    /// Makes it `wanted` bytes, for a request that will take `whole` in the end. It is judged by
    /// `whole`, so that the start of a large request cannot use up the reserve.
    pub async fn grow_to(
        &mut self,
        context: &ShardContext,
        wanted: usize,
        whole: usize,
        patience: MemoryWait,
    ) -> Result<()> {
        if self.try_grow_to(wanted, whole) {
            return Ok(());
        }
        self.grow_unless(context, wanted, whole, patience, || false)
            .await
    }

    /// As [`Self::grow_to`], except that it returns without the memory once `is_unwanted`.
    pub async fn grow_unless(
        &mut self,
        context: &ShardContext,
        wanted: usize,
        whole: usize,
        patience: MemoryWait,
        is_unwanted: impl Fn() -> bool,
    ) -> Result<()> {
        self.check_possible(whole)?;
        // With endless patience, a connection could wait for memory that only it can free.
        let patience = match self.may_overdraw() {
            true => patience,
            false => MemoryWait::Bounded,
        };
        let account = self.account.clone();
        let pool = self.pool;
        let attempt = || is_unwanted() || self.try_grow_to(wanted, whole);
        let waiting = account.wait(
            context,
            pool,
            whole,
            patience,
            || ReclaimPriority::High,
            attempt,
        );
        if waiting.await {
            return Ok(());
        }
        let advice = "try again shortly";
        Err(self.refusal(
            ErrorKind::Full,
            whole,
            "which is more than the free part of",
            advice,
        ))
    }

    /// Fails if a request of `bytes` could not fit even in an empty budget.
    pub fn check_possible(&self, bytes: usize) -> Result<()> {
        if bytes <= self.account.pools().budget().largest_charge() {
            return Ok(());
        }
        let advice = "send less data at once";
        Err(self.refusal(ErrorKind::TooLarge, bytes, "which is too much for", advice))
    }

    fn refusal(&self, kind: ErrorKind, bytes: usize, why: &str, advice: &str) -> Error {
        let total = self.account.pools().budget().total() >> 20;
        let cause = format!("the request needs {bytes} bytes, {why} the {total} MiB memory budget");
        Error::new(kind, format!("{cause}; {advice}, or raise the budget"))
    }

    /// As [`Self::grow_to`], if that needs no wait.
    pub fn try_grow_to(&mut self, wanted: usize, whole: usize) -> bool {
        if wanted <= self.bytes {
            return true;
        }
        if self.account.admits(self.pool, whole - self.bytes) {
            self.set(wanted);
            return true;
        }
        self.check_possible(whole).is_ok() && self.try_overdraw(wanted - self.bytes)
    }

    /// An overdraft is for one request, which may have several charges.
    fn may_overdraw(&self) -> bool {
        self.account.overdrawn(self.pool) - self.overdrawn <= MAX_BATCH_BYTES
    }

    fn try_overdraw(&mut self, bytes: usize) -> bool {
        let pools = self.account.pools();
        let margin = pools.budget().total() / OVERDRAFT_MARGIN_SHARE;
        if !self.may_overdraw()
            || self.account.reach(self.pool) == PoolShare::Half
            || bytes + margin > pools.budget().free()
            || !self.account.try_overdraw(self.pool, bytes)
        {
            return false;
        }
        if !pools.budget().try_charge(pools.shard(), || 0, bytes) {
            self.account.repay_overdraft(self.pool, bytes);
            return false;
        }
        self.bytes += bytes;
        self.overdrawn += bytes;
        true
    }

    /// Makes it at least `bytes`, if the pool has them now. It never goes beyond the pool, so it
    /// suits memory that may be held for long.
    pub fn try_cover(&mut self, bytes: usize) -> bool {
        if bytes > self.bytes && self.account.admits(self.pool, bytes - self.bytes) {
            self.set(bytes);
        }
        bytes <= self.bytes
    }

    /// Makes it just `bytes`, with no check. Any growth must have been admitted already.
    pub fn set(&mut self, bytes: usize) {
        let pools = self.account.pools();
        let pooled = self.bytes - self.overdrawn;
        if bytes > self.bytes {
            pools.budget().charge(pools.shard(), bytes - self.bytes);
        } else if bytes < self.bytes {
            let freed = self.bytes - bytes;
            let repaid = freed.min(self.overdrawn);
            self.overdrawn -= repaid;
            self.account.repay_overdraft(self.pool, repaid);
            let waived = freed.min(self.waived);
            self.waived -= waived;
            pools.budget().release(pools.shard(), freed - waived);
        } else {
            return;
        }
        self.bytes = bytes;
        self.account
            .replace_pooled(self.pool, pooled, bytes - self.overdrawn);
    }

    /// As [`Self::set`], except that a tiny buffer is not charged.
    pub fn set_for_buffer(&mut self, bytes: usize) {
        self.set(if bytes > TINY_BYTES { bytes } else { 0 });
    }

    pub fn has_overdraft(&self) -> bool {
        self.overdrawn > 0
    }

    /// Moves it to [`Pool::Blocked`] if that has room, which repays any overdraft. It must not grow
    /// while it is there.
    pub fn try_move_to_blocked_pool(&mut self) -> bool {
        if self.waived == 0 && self.account.pools().has_room_for_blocked(self.bytes) {
            self.move_to(Pool::Blocked);
        }
        self.pool == Pool::Blocked
    }

    /// Counts it in `pool` from now on, with no check, since the memory is allocated already.
    pub fn move_to(&mut self, pool: Pool) {
        if pool == self.pool {
            return;
        }
        debug_assert_eq!(self.waived, 0, "a waived charge keeps its overdraft");
        let account = &self.account;
        let overdrawn = std::mem::take(&mut self.overdrawn);
        account.replace_pooled(pool, 0, self.bytes);
        account.replace_pooled(self.pool, self.bytes - overdrawn, 0);
        account.repay_overdraft(self.pool, overdrawn);
        self.pool = pool;
    }

    /// Moves what it holds to a new charge.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, self.account.charge(self.pool))
    }

    /// For messages that are about to be charged to their topic too. A small budget may not have
    /// room for them twice, so it stops counting this charge if that is over a quarter of it. A
    /// charge so large has the pool's overdraft, and keeps it, so there is only one at a time.
    pub fn release_budget_for_topic(&mut self) {
        let pools = self.account.pools();
        if self.overdrawn > 0 && self.bytes > pools.budget().largest_charge() / 3 {
            let counted = self.bytes - self.waived;
            pools.budget().release(pools.shard(), counted);
            self.waived = self.bytes;
        }
    }

    /// Keeps a reply charged until its bytes are dropped.
    pub fn reply(account: &Arc<Account>, bytes: Vec<u8>) -> Bytes {
        #[cfg(all(test, feature = "cli", feature = "schemas"))]
        crate::server::tests::faults::panic_if_asked(&bytes);
        account.charge(Pool::Replies).attach_to(bytes)
    }

    /// Makes it the size of `bytes`, and keeps it until they are dropped.
    pub fn attach_to(mut self, bytes: Vec<u8>) -> Bytes {
        self.set_for_buffer(bytes.len());
        self.keep_with(bytes)
    }

    /// Keeps it as it is until `bytes` are dropped.
    pub fn keep_with(self, bytes: Vec<u8>) -> Bytes {
        struct Charged {
            bytes: Vec<u8>,
            _charge: Charge,
        }

        impl AsRef<[u8]> for Charged {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }

        match self.bytes {
            0 => bytes.into(),
            _ => Bytes::from_owner(Charged {
                bytes,
                _charge: self,
            }),
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
