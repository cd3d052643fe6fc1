//! The partitions that a shard owns.
//!
//! They are lent only to closures, so no borrow can live across an await. A closure must not call
//! back into the table.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Bound;

use super::runtime::PartitionRuntime;
use crate::model::ids::PartitionId;

#[derive(Default)]
pub struct PartitionTable {
    runtimes: RefCell<BTreeMap<PartitionId, Box<PartitionRuntime>>>,
}

impl PartitionTable {
    pub fn len(&self) -> usize {
        self.runtimes.borrow().len()
    }

    pub fn contains(&self, id: PartitionId) -> bool {
        self.runtimes.borrow().contains_key(&id)
    }

    pub fn insert(&self, runtime: Box<PartitionRuntime>) {
        let id = runtime.partition.id();
        let replaced = self.runtimes.borrow_mut().insert(id, runtime);
        assert!(replaced.is_none(), "a partition was created twice");
    }

    pub fn remove(&self, id: PartitionId) -> Option<Box<PartitionRuntime>> {
        self.runtimes.borrow_mut().remove(&id)
    }

    pub fn clear(&self) {
        self.runtimes.take();
    }

    /// `None` if the partition has been deleted.
    #[inline]
    pub fn with<T>(
        &self,
        id: PartitionId,
        work: impl FnOnce(&mut PartitionRuntime) -> T,
    ) -> Option<T> {
        self.runtimes.borrow_mut().get_mut(&id).map(|it| work(it))
    }

    pub fn for_each(&self, mut work: impl FnMut(&mut PartitionRuntime)) {
        for runtime in self.runtimes.borrow_mut().values_mut() {
            work(runtime);
        }
    }

    pub fn any(&self, test: impl Fn(&PartitionRuntime) -> bool) -> bool {
        self.runtimes.borrow().values().any(|it| test(it))
    }

    /// The ids in order. Partitions may be created and deleted while it is in use.
    pub fn ids(&self) -> impl Iterator<Item = PartitionId> {
        let next = |after: Bound<PartitionId>| {
            let runtimes = self.runtimes.borrow();
            let mut rest = runtimes.range((after, Bound::Unbounded));
            rest.next().map(|(id, _)| *id)
        };
        std::iter::successors(next(Bound::Unbounded), move |id| next(Bound::Excluded(*id)))
    }
}
