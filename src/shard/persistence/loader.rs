//! Reads messages back from segments when a partition needs them, or is about to, and lets them go
//! again.

use std::ops::Range;
use std::rc::Rc;

use super::store::Store;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::{Offset, PartitionId};
use crate::partition::Block;
use crate::shard::Shard;
use crate::shard::maintenance::account;
use crate::shard::runtime::{PartitionRuntime, Scratch};
use crate::storage::Segment;

const CONCURRENT_LOADS: usize = 8;
/// A load takes at most this share of the cache, so that many readers can stream at once.
const LOAD_SHARE: usize = 32;
const MAX_LOAD_BYTES: usize = 512 << 10;
const MAX_CACHED_RANGES: usize = 4096;
const MAX_FAULTS: usize = 16;

impl Shard {
    /// Has the message at `offset` read back. The partition runtime is polled once it is there, or
    /// cannot be.
    pub(in crate::shard) fn load(self: &Rc<Self>, runtime: &mut PartitionRuntime, offset: Offset) {
        let reading = runtime.reading.get_or_insert_default();
        if reading.loading.contains(&offset)
            || reading.faults.iter().any(|(faulty, _)| *faulty == offset)
        {
            return;
        }
        reading.loading.push(offset);
        let store = self.expect_store();
        store
            .queued_loads
            .borrow_mut()
            .push_back((runtime.partition.id(), offset));
        if store.loaders.get() < CONCURRENT_LOADS {
            store.loaders.update(|loaders| loaders + 1);
            self.host.spawn(Box::pin(self.clone().run_loads()));
        }
    }

    pub(in crate::shard) fn read_ahead(self: &Rc<Self>, runtime: &mut PartitionRuntime) {
        let last_read = runtime.partition.ring().last_read();
        let is_near =
            |ahead: &mut Range<Offset>| last_read.is_some_and(|offset| ahead.contains(&offset));
        let Some(ahead) = runtime
            .reading
            .as_mut()
            .and_then(|reading| reading.ahead.take_if(is_near))
        else {
            return;
        };
        let (ring, next) = (
            runtime.partition.ring(),
            runtime.partition.retained().next_from(ahead.end),
        );
        if let Some(next) =
            next.filter(|next| *next < ring.stored_until() && ring.find(*next).is_none())
        {
            self.load(runtime, next);
        }
    }

    async fn run_loads(self: Rc<Self>) {
        let (store, mut scratch) = (self.expect_store(), Scratch::default());
        while let Some((id, offset)) = { store.queued_loads.borrow_mut().pop_front() } {
            let holds_it = |segment: &&Segment| segment.range.contains(&offset);
            let segment = self
                .runtimes
                .borrow()
                .get(&id)
                .and_then(|runtime| runtime.segments.iter().find(holds_it).cloned());
            let blocks = match &segment {
                Some(segment) => self.read_segment(store, id, segment, offset).await,
                None => Err(Error::new(
                    ErrorKind::Damaged,
                    format!("no segment holds offset {}; run `tolva check`", offset.0),
                )),
            };
            self.evict(store);
            // The poll comes before any other load can evict what this one brought, so every load
            // makes progress.
            if let Some(runtime) = self.runtimes.borrow_mut().get_mut(&id) {
                take_in(store, runtime, offset, blocks);
                self.poll(runtime, &mut scratch, self.shared.now());
            }
            self.local.wake.raise();
        }
        store.loaders.update(|loaders| loaders - 1);
    }

    async fn read_segment(
        self: &Rc<Self>,
        store: &Store,
        id: PartitionId,
        segment: &Segment,
        offset: Offset,
    ) -> Result<Vec<Block>> {
        let bytes = (store.sizes.ring_bytes / LOAD_SHARE).min(MAX_LOAD_BYTES) as u64;
        store.being_read.borrow_mut().push(segment.number);
        let blocks = self
            .retry_when_disk_full(async || store.segments.read(id, segment, offset, bytes).await)
            .await;
        let mut being_read = store.being_read.borrow_mut();
        if let Some(at) = being_read
            .iter()
            .position(|number| *number == segment.number)
        {
            being_read.swap_remove(at);
        }
        blocks
    }

    /// Lets go of the oldest cached messages until the cache is within its size.
    pub(in crate::shard) fn evict(&self, store: &Store) {
        let mut cached = store.cached.borrow_mut();
        while (store.resident.get().cached_bytes > store.sizes.ring_bytes
            || cached.len() > MAX_CACHED_RANGES)
            && let Some((id, range)) = cached.pop_front()
        {
            if let Some(runtime) = self.runtimes.borrow_mut().get_mut(&id) {
                runtime.partition.forget(range);
                account(self, runtime);
            }
        }
    }
}

fn take_in(
    store: &Store,
    runtime: &mut PartitionRuntime,
    offset: Offset,
    blocks: Result<Vec<Block>>,
) {
    let reading = runtime.reading.get_or_insert_default();
    reading.loading.retain(|loading| *loading != offset);
    match blocks {
        Ok(blocks) => {
            let range = blocks
                .first()
                .zip(blocks.last())
                .map(|(first, last)| first.first..last.range().end);
            store
                .cached
                .borrow_mut()
                .extend(range.clone().map(|range| (runtime.partition.id(), range)));
            reading.ahead = range
                .map(|range| offset.max(range.start + (range.end - range.start) / 4)..range.end);
            runtime.partition.load(blocks);
        }
        Err(error) if runtime.partition.retained().contains(offset) => {
            tracing::error!(%error, topic = %runtime.handle.admission().name, "cannot read messages back");
            if reading.faults.len() == MAX_FAULTS {
                reading.faults.remove(0);
            }
            reading.faults.push((offset, error));
        }
        // It was settled meanwhile, and its segment went with it.
        Err(_) => {}
    }
}
