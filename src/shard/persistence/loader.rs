//! Reads messages back from segments, when a partition stalls on them or as a read-ahead.
//!
//! Invariant: a partition is polled as soon as its load is in, before another load can evict it. So
//! every load makes progress, however small the cache is.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use smallvec::SmallVec;

use super::disk_space;
use super::store::Store;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::{Offset, PartitionId};
use crate::partition::{Block, Stall};
use crate::shard::Shard;
use crate::shard::poll::poll_partition;
use crate::shard::runtime::{PartitionRuntime, Scratch};
use crate::storage::Segment;

const CONCURRENT_LOADS: usize = 8;
/// A load takes at most this share of the cache, so that many readers can stream at once.
const LOAD_SHARE: usize = 32;
const MAX_LOAD_BYTES: usize = 512 << 10;
const MAX_FAULTS: usize = 16;

#[derive(Default)]
pub struct Loader {
    queue: RefCell<VecDeque<(PartitionId, Offset)>>,
    /// How many tasks are working through the queue.
    tasks: Cell<usize>,
    /// The numbers of the segments that they are reading.
    open_segments: RefCell<Vec<u64>>,
}

/// One partition's loads. It takes no memory until the first.
#[derive(Default)]
pub struct ReadState(Option<Box<Reads>>);

#[derive(Default)]
struct Reads {
    loading: SmallVec<[Offset; 4]>,
    /// Once the partition reads within this range, what follows it is loaded.
    read_ahead: Option<Range<Offset>>,
    /// Offsets that could not be read, and why.
    faults: Vec<(Offset, Error)>,
}

impl Loader {
    /// Has the message at `offset` read back. The partition is polled when that succeeds or fails.
    pub fn request(shard: &Rc<Shard>, runtime: &mut PartitionRuntime, offset: Offset) {
        let reads = runtime.reads.0.get_or_insert_default();
        if reads.loading.contains(&offset) || reads.fault_at(offset).is_some() {
            return;
        }
        reads.loading.push(offset);
        let loader = &shard.expect_store().loader;
        let id = runtime.partition.id();
        loader.queue.borrow_mut().push_back((id, offset));
        if loader.tasks.get() < CONCURRENT_LOADS {
            loader.tasks.update(|tasks| tasks + 1);
            shard.host.spawn(Box::pin(Self::run(shard.clone())));
        }
    }

    /// Requests the next messages of a partition that is well into its last load.
    pub fn read_ahead(shard: &Rc<Shard>, runtime: &mut PartitionRuntime) {
        let blocks = runtime.partition.blocks();
        if let Some(reads) = &mut runtime.reads.0
            && let Some(last_read) = blocks.last_read()
            && let Some(range) = reads.read_ahead.take_if(|it| it.contains(&last_read))
            && let Some(next) = runtime.partition.retained().next_from(range.end)
            && next < blocks.stored_until()
            && blocks.find(next).is_none()
        {
            Self::request(shard, runtime, next);
        }
    }

    /// A segment must not be deleted while this is true.
    pub fn is_reading(&self, segment: &Segment) -> bool {
        self.open_segments.borrow().contains(&segment.number)
    }

    async fn run(shard: Rc<Shard>) {
        let store = shard.expect_store();
        let loader = &store.loader;
        let mut scratch = Scratch::default();
        while let Some((id, offset)) = { loader.queue.borrow_mut().pop_front() } {
            let blocks = loader.read(&shard, id, offset).await;
            store.cache.evict(&shard);
            shard.partitions.with(id, |runtime| {
                finish_load(store, runtime, offset, blocks);
                poll_partition(&shard, runtime, &mut scratch, shard.shared.now());
            });
            shard.wake();
        }
        loader.tasks.update(|tasks| tasks - 1);
    }

    async fn read(&self, shard: &Rc<Shard>, id: PartitionId, offset: Offset) -> Result<Vec<Block>> {
        let segment = shard.partitions.with(id, |runtime| {
            let mut segments = runtime.segments.iter();
            segments.find(|it| it.range.contains(&offset)).cloned()
        });
        let Some(segment) = segment.flatten() else {
            let message = format!("no segment holds offset {}; run `tolva check`", offset.0);
            return Err(Error::new(ErrorKind::Damaged, message));
        };
        let store = shard.expect_store();
        let bytes = (store.sizes.ring_bytes / LOAD_SHARE).min(MAX_LOAD_BYTES) as u64;
        self.open_segments.borrow_mut().push(segment.number);
        let read = async || store.segments.read(id, &segment, offset, bytes).await;
        let blocks = disk_space::retry_when_full(shard, read).await;
        let mut open_segments = self.open_segments.borrow_mut();
        let at = open_segments.iter().position(|it| *it == segment.number);
        open_segments.swap_remove(at.expect("it was added above"));
        blocks
    }
}

fn finish_load(
    store: &Store,
    runtime: &mut PartitionRuntime,
    offset: Offset,
    blocks: Result<Vec<Block>>,
) {
    let reads = runtime.reads.0.get_or_insert_default();
    reads.loading.retain(|loading| *loading != offset);
    match blocks {
        Ok(blocks) => {
            reads.read_ahead = None;
            if let Some((first, last)) = blocks.first().zip(blocks.last()) {
                let range = first.first..last.range().end;
                let second_quarter = range.start + (range.end - range.start) / 4;
                reads.read_ahead = Some(offset.max(second_quarter)..range.end);
                store.cache.add(runtime.partition.id(), range);
            }
            runtime.partition.load(blocks);
        }
        Err(error) if runtime.partition.retained().contains(offset) => {
            let topic = &runtime.handle.admission().name;
            tracing::error!(%error, %topic, "cannot read messages back");
            if reads.faults.len() == MAX_FAULTS {
                reads.faults.remove(0);
            }
            reads.faults.push((offset, error));
        }
        // It was settled meanwhile, and its segment was deleted.
        Err(_) => {}
    }
}

impl ReadState {
    /// Why a stall will not be resolved, if it is on a message that cannot be read.
    pub fn fault_behind(&self, stall: Stall) -> Option<Error> {
        match stall {
            Stall::OnDisk(offset) => self.0.as_ref()?.fault_at(offset).cloned(),
            _ => None,
        }
    }

    pub fn has_faults(&self) -> bool {
        self.0.as_ref().is_some_and(|it| !it.faults.is_empty())
    }

    /// Lets the messages that could not be read be tried again.
    pub fn clear_faults(&mut self) {
        if let Some(reads) = &mut self.0 {
            reads.faults.clear();
        }
    }
}

impl Reads {
    fn fault_at(&self, offset: Offset) -> Option<&Error> {
        let found = self.faults.iter().find(|(faulty, _)| *faulty == offset);
        found.map(|(_, fault)| fault)
    }
}
