//! The memory budget, and how topics share it.
//!
//! Any topic may grow until three quarters of the budget are in use. The last quarter is for topics
//! that hold little: one may grow only while it holds under an eighth of what is free. So a flood
//! stops well short of what others need.
//!
//! The first three quarters are lent to the shards in chunks. Each charge names the shard whose
//! account it uses.

mod counter;

use std::sync::{Arc, Weak};

pub use self::counter::CreditCounter;
use super::ingress::admission::TopicAdmission;
use super::local;
use super::sync::{AtomicBool, Mutex, SeqCst, lock};
use crate::partition::Room;

/// The share that one topic may spend on indexing messages that it passes over.
const PASS_OVER_SHARE: usize = 4;

pub struct Budget {
    total: usize,
    /// The total less the cache.
    limit: usize,
    used: CreditCounter,
    /// Topics whose producers wait for memory, which any other topic may free. It is locked only
    /// while there are some.
    starved: Mutex<Vec<Weak<TopicAdmission>>>,
    has_starved: AtomicBool,
}

impl Budget {
    /// `cache_bytes` of the total are set aside for messages read back from disk.
    pub fn new(total: usize, cache_bytes: usize, shards: usize) -> Self {
        let limit = total - cache_bytes;
        Self {
            total,
            limit,
            used: CreditCounter::new(shards, open_to_all(limit)),
            starved: Mutex::default(),
            has_starved: AtomicBool::new(false),
        }
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn used(&self) -> usize {
        self.used.total()
    }

    #[cfg(feature = "server")]
    pub fn cache_bytes(&self) -> usize {
        self.total - self.limit
    }

    #[cfg(feature = "server")]
    pub fn free(&self) -> usize {
        self.limit.saturating_sub(self.used.total())
    }

    /// At most what is free. It reads no shard's account.
    #[cfg(feature = "server")]
    pub fn unlent(&self) -> usize {
        self.limit.saturating_sub(self.used.lent())
    }

    /// Whether `wanted` fits in the part that is open to all.
    #[cfg(feature = "server")]
    pub fn is_open_for(&self, wanted: usize) -> bool {
        self.used
            .satisfies(|used| used + wanted <= open_to_all(self.limit))
    }

    /// `held` may have to read other shards' counts, so it is asked only in the last quarter.
    fn admits(&self, used: usize, held: impl Fn() -> usize, wanted: usize) -> bool {
        let free = self.limit.saturating_sub(used);
        used + wanted <= open_to_all(self.limit) || (wanted <= free && held() <= free / 8)
    }

    /// Whether a topic that holds `held` may take `wanted` more.
    pub fn has_room(&self, held: impl Fn() -> usize, wanted: usize) -> bool {
        self.used.satisfies(|used| self.admits(used, &held, wanted))
    }

    /// Index entries may go on growing after publishers are held back, since they are what lets a
    /// backlog drain. Those for messages that are merely `passed_over` only make it drain sooner,
    /// and stop well before. A topic that holds little has room for as long as it may publish.
    pub fn room_for_entries(&self, held: impl Fn() -> usize, passed_over: usize) -> Room {
        let has_room = |used| used < self.limit / 8 * 7 || self.admits(used, &held, 1);
        if !self.used.satisfies(has_room) {
            Room::None
        } else if passed_over >= self.limit / PASS_OVER_SHARE {
            Room::Narrow
        } else {
            Room::Ample
        }
    }

    /// The most that partitions, groups, bindings and schemas may take.
    pub fn catalog_share(&self) -> usize {
        self.limit / 2
    }

    /// The catalog may grow into the reserve, since a flood must not keep others from making a
    /// binding. It leaves the last sixteenth to topics that hold little.
    pub fn has_room_for_catalog(&self, wanted: usize) -> bool {
        self.used
            .satisfies(|used| used + wanted <= self.limit / 16 * 15)
    }

    /// The most that one message may take.
    pub fn largest_charge(&self) -> usize {
        open_to_all(self.limit)
    }

    #[inline]
    pub fn try_charge(&self, shard: usize, held: impl Fn() -> usize, wanted: usize) -> bool {
        local::assert_access(shard);
        self.used
            .try_add(shard, wanted, |used| self.admits(used, &held, wanted))
    }

    pub fn charge(&self, shard: usize, bytes: usize) {
        local::assert_access(shard);
        self.used.add(shard, bytes);
    }

    /// Any shard may release what another has charged.
    pub fn release(&self, shard: usize, bytes: usize) {
        local::assert_access(shard);
        self.used.subtract(shard, bytes);
        if self.has_starved.load(SeqCst) {
            let mut starved = lock(&self.starved);
            starved.retain(|topic| {
                topic
                    .upgrade()
                    .is_some_and(|topic| !topic.wake_if_has_memory())
            });
            self.has_starved.store(!starved.is_empty(), SeqCst);
        }
    }

    pub fn note_starved(&self, topic: &Arc<TopicAdmission>) {
        let mut starved = lock(&self.starved);
        starved.push(Arc::downgrade(topic));
        self.has_starved.store(true, SeqCst);
    }
}

/// The part of `limit` that any topic may grow into.
fn open_to_all(limit: usize) -> usize {
    limit / 4 * 3
}
