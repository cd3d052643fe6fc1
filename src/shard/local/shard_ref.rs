//! References to shared, read-mostly objects whose counts are not shared between shards.
//!
//! Cloning an `Arc` writes its count. If every request on every shard cloned the `Arc` of one
//! topic, that cache line would move between the cores all the time. So a shard clones it once,
//! wraps the clone in an `Arc` of its own, and counts its uses there.

use std::any::Any;
use std::ops::Deref;
use std::sync::Arc;

use hashbrown::HashMap;

/// The cache is also swept whenever it has doubled, from this size on.
const FIRST_SWEEP_ENTRIES: usize = 4096;

pub struct ShardRef<T>(Counted<T>);

enum Counted<T> {
    /// Made on a library thread.
    Directly(Arc<T>),
    #[expect(
        clippy::redundant_allocation,
        reason = "the outer count is the shard's own"
    )]
    ByShard(Arc<Arc<T>>),
}

/// A shard's own references, by the address of their target. An entry keeps its target alive, so no
/// other can have that address.
#[derive(Default)]
pub(super) struct RefCache {
    entries: HashMap<usize, Arc<dyn Any + Send + Sync>, foldhash::fast::FixedState>,
    entries_after_sweep: usize,
}

impl<T: Send + Sync + 'static> ShardRef<T> {
    pub fn new(target: &Arc<T>) -> Self {
        let Some(local) = super::current() else {
            return Self(Counted::Directly(target.clone()));
        };
        local.start_sweeping();
        Self(Counted::ByShard(local.refs.borrow_mut().get(target)))
    }
}

impl<T> ShardRef<T> {
    /// The reference that all threads share.
    #[inline]
    pub fn as_arc(&self) -> &Arc<T> {
        match &self.0 {
            Counted::Directly(target) => target,
            Counted::ByShard(target) => target,
        }
    }
}

/// For a reference that is not used on the message path.
impl<T> From<Arc<T>> for ShardRef<T> {
    fn from(target: Arc<T>) -> Self {
        Self(Counted::Directly(target))
    }
}

impl<T> Clone for ShardRef<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self(match &self.0 {
            Counted::Directly(target) => Counted::Directly(target.clone()),
            Counted::ByShard(target) => Counted::ByShard(target.clone()),
        })
    }
}

impl<T> Deref for ShardRef<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.as_arc()
    }
}

impl RefCache {
    #[expect(
        clippy::redundant_allocation,
        reason = "the outer count is the shard's own"
    )]
    fn get<T: Send + Sync + 'static>(&mut self, target: &Arc<T>) -> Arc<Arc<T>> {
        if self.entries.len() >= FIRST_SWEEP_ENTRIES.max(2 * self.entries_after_sweep) {
            self.sweep();
        }
        let entry = self
            .entries
            .entry(Arc::as_ptr(target).addr())
            .or_insert_with(|| Arc::new(target.clone()));
        Arc::downcast(entry.clone()).expect("an address has one target")
    }

    /// Drops the references that nothing uses. Returns whether any are left.
    pub fn sweep(&mut self) -> bool {
        self.entries.retain(|_, entry| Arc::strong_count(entry) > 1);
        self.entries.shrink_to_fit();
        self.entries_after_sweep = self.entries.len();
        !self.entries.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uses_share_one_count_of_the_target_until_the_last_is_swept() {
        let target = Arc::new("topic");
        let mut cache = RefCache::default();
        let uses = [cache.get(&target), cache.get(&target)];
        assert!(cache.sweep());
        assert_eq!(Arc::strong_count(&target), 2);
        drop(uses);
        assert!(!cache.sweep());
        assert_eq!(Arc::strong_count(&target), 1);
    }
}
