//! A total that all shards add to, which seldom makes one write what another reads.
//!
//! The counter lends credit to each shard a chunk at a time, and a shard spends and saves in its
//! own account. Credit is lent only below a ceiling. Near it, unused credit is taken back and the
//! shards count on the total itself, so that a limit is exact.
//!
//! Invariant: the true total is what is lent, less what is unused in the accounts.

use crossbeam_utils::CachePadded;

use crate::shard::sync::{AtomicUsize, SeqCst};

const MAX_CHUNK: usize = 1 << 20;
/// An account holds at most two chunks, so all of them hold at most a sixteenth of the ceiling.
const CHUNKS_PER_SHARD: usize = 32;

pub struct CreditCounter {
    lent: CachePadded<AtomicUsize>,
    /// Each shard's unused credit.
    accounts: Box<[CachePadded<AtomicUsize>]>,
    ceiling: usize,
    chunk: usize,
}

impl CreditCounter {
    pub fn new(shards: usize, ceiling: usize) -> Self {
        Self {
            lent: CachePadded::default(),
            accounts: (0..shards).map(|_| CachePadded::default()).collect(),
            ceiling,
            chunk: (ceiling / CHUNKS_PER_SHARD / shards).min(MAX_CHUNK),
        }
    }

    /// Reads every account, so it is for stats and for decisions near the ceiling.
    pub fn total(&self) -> usize {
        let unused: usize = self.accounts.iter().map(|it| it.load(SeqCst)).sum();
        // Credit that is being repaid may be missing from `lent` and still be in `unused`.
        self.lent.load(SeqCst).saturating_sub(unused)
    }

    /// At least the total. It reads no account.
    #[cfg(feature = "server")]
    #[inline]
    pub fn lent(&self) -> usize {
        self.lent.load(SeqCst)
    }

    /// Whether the total passes `test`, which must hold for any smaller total if it holds for one.
    #[inline]
    pub fn satisfies(&self, test: impl Fn(usize) -> bool) -> bool {
        test(self.lent.load(SeqCst)) || test(self.total())
    }

    #[inline]
    pub fn add(&self, shard: usize, amount: usize) {
        if !self.add_on_credit(shard, amount) {
            self.lent.fetch_add(amount, SeqCst);
        }
    }

    /// Adds `amount` if the total stays below the ceiling, or else if it `admits` the total before.
    #[inline]
    pub fn try_add(&self, shard: usize, amount: usize, admits: impl Fn(usize) -> bool) -> bool {
        if self.add_on_credit(shard, amount) {
            return true;
        }
        for shard in 0..self.accounts.len() {
            self.repay(shard, 0);
        }
        self.try_lend(amount, |lent| lent + amount <= self.ceiling || admits(lent))
    }

    #[inline]
    pub fn subtract(&self, shard: usize, amount: usize) {
        if self.lent.load(SeqCst) > self.ceiling {
            self.lent.fetch_sub(amount, SeqCst);
        } else if self.accounts[shard].fetch_add(amount, SeqCst) + amount > 2 * self.chunk {
            self.repay(shard, self.chunk);
        }
    }

    #[inline]
    fn add_on_credit(&self, shard: usize, amount: usize) -> bool {
        if self.lent.load(SeqCst) > self.ceiling {
            return false;
        }
        let account = &self.accounts[shard];
        let spend = |unused: usize| unused.checked_sub(amount);
        if account.fetch_update(SeqCst, SeqCst, spend).is_ok() {
            return true;
        }
        let loan = amount + self.chunk;
        let is_lent = self.try_lend(loan, |lent| lent + loan <= self.ceiling);
        if is_lent {
            account.fetch_add(self.chunk, SeqCst);
        }
        is_lent
    }

    fn try_lend(&self, amount: usize, admits: impl Fn(usize) -> bool) -> bool {
        let lend = |lent| admits(lent).then_some(lent + amount);
        self.lent.fetch_update(SeqCst, SeqCst, lend).is_ok()
    }

    /// Takes back what an account has beyond `keep`.
    fn repay(&self, shard: usize, keep: usize) {
        let lower = |unused| (unused > keep).then_some(keep);
        if let Ok(unused) = self.accounts[shard].fetch_update(SeqCst, SeqCst, lower) {
            self.lent.fetch_sub(unused - keep, SeqCst);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CEILING: usize = 6400;

    #[test]
    fn a_shard_whose_use_is_steady_stops_writing_the_total() {
        let counter = CreditCounter::new(2, CEILING);
        counter.add(0, 10);
        let lent = counter.lent.load(SeqCst);
        for _ in 0..1000 {
            counter.add(0, 50);
            assert_eq!(counter.lent.load(SeqCst), lent);
            counter.subtract(0, 50);
        }
        assert_eq!(counter.total(), 10);
    }

    #[test]
    fn credit_that_one_shard_leaves_unused_is_taken_back_for_another() {
        let counter = CreditCounter::new(2, CEILING);
        counter.add(0, 1);
        assert!(counter.try_add(1, CEILING - 1, |_| false));
        assert!(!counter.try_add(0, 1, |_| false));
        assert_eq!(counter.total(), CEILING);
    }
}
