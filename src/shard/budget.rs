//! The memory budget, and how topics share it.
//!
//! Any topic may grow until three quarters of the budget are in use. The last quarter is for topics
//! that hold little: one may grow only while it holds under an eighth of what is free. So a flood
//! stops well short of what others need.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use super::ingress::admission::TopicAdmission;
use crate::blocking::lock;
use crate::partition::Room;

/// The share that one topic may spend on indexing messages that it passes over.
const PASS_OVER_SHARE: usize = 4;

pub struct Budget {
    total: usize,
    /// The total less the cache.
    limit: usize,
    used: AtomicUsize,
    /// Topics whose producers wait for memory, which any other topic may free.
    starved: Mutex<Vec<Weak<TopicAdmission>>>,
    has_starved: AtomicBool,
}

impl Budget {
    /// `cache_bytes` of the total are set aside for messages read back from disk.
    pub fn new(total: usize, cache_bytes: usize) -> Self {
        let limit = total - cache_bytes;
        Self {
            total,
            limit,
            used: AtomicUsize::new(0),
            starved: Mutex::default(),
            has_starved: AtomicBool::new(false),
        }
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn used(&self) -> usize {
        self.used.load(Ordering::SeqCst)
    }

    #[cfg(feature = "server")]
    pub fn cache_bytes(&self) -> usize {
        self.total - self.limit
    }

    fn admits(&self, used: usize, held: usize, wanted: usize) -> bool {
        let free = self.limit.saturating_sub(used);
        used + wanted <= self.limit / 4 * 3 || (wanted <= free && held <= free / 8)
    }

    /// Whether a topic that holds `held` may take `wanted` more.
    pub fn has_room(&self, held: usize, wanted: usize) -> bool {
        self.admits(self.used.load(Ordering::SeqCst), held, wanted)
    }

    /// Index entries may go on growing after publishers are held back, since they are what lets a
    /// backlog drain. Those for messages that are merely `passed_over` only make it drain sooner,
    /// and stop well before.
    pub fn room_for_entries(&self, passed_over: usize) -> Room {
        if self.used.load(Ordering::Relaxed) >= self.limit / 8 * 7 {
            Room::None
        } else if passed_over >= self.limit / PASS_OVER_SHARE {
            Room::Narrow
        } else {
            Room::Ample
        }
    }

    /// The most that one message may take.
    pub fn largest_charge(&self) -> usize {
        self.limit / 4 * 3
    }

    pub fn try_charge(&self, held: usize, wanted: usize) -> bool {
        let charge = |used| self.admits(used, held, wanted).then_some(used + wanted);
        self.used
            .fetch_update(Ordering::SeqCst, Ordering::SeqCst, charge)
            .is_ok()
    }

    pub fn charge(&self, bytes: usize) {
        self.used.fetch_add(bytes, Ordering::SeqCst);
    }

    pub fn release(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Ordering::SeqCst);
        if self.has_starved.load(Ordering::SeqCst) {
            let mut starved = lock(&self.starved);
            starved.retain(|admission| {
                admission
                    .upgrade()
                    .is_some_and(|admission| !admission.relieve())
            });
            self.has_starved
                .store(!starved.is_empty(), Ordering::SeqCst);
        }
    }

    pub fn note_starved(&self, admission: &Arc<TopicAdmission>) {
        let mut starved = lock(&self.starved);
        starved.push(Arc::downgrade(admission));
        self.has_starved.store(true, Ordering::SeqCst);
    }
}
