//! Reads messages back from segments, when a partition stalls on them or as a read-ahead.
//!
//! A load that the disk fails is tried again at once. If it keeps failing, or finds damage, it
//! raises the partition's [`fence`].
//!
//! Invariant: a partition is polled as soon as its load is in, before another load can evict it. So
//! every load makes progress, however small the cache is.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use smallvec::SmallVec;

use super::{disk_space, fence};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::{Offset, PartitionId};
use crate::partition::{Block, Stall};
use crate::shard::Shard;
use crate::shard::poll::poll_partition;
use crate::shard::runtime::{PartitionRuntime, Scratch};
use crate::storage::{Segment, SegmentFault};

const CONCURRENT_LOADS: usize = 8;
/// A load takes at most this share of the cache, so that many readers can stream at once.
const LOAD_SHARE: usize = 32;
const MAX_LOAD_BYTES: usize = 512 << 10;
/// The waits between the tries of a load, so that a brief fault of the disk reaches no consumer.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(20)];

type Load = Result<Vec<Block>, SegmentFault>;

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
}

impl ReadState {
    /// If so, the partition will be polled when that load ends.
    pub fn is_loading(&self, offset: Offset) -> bool {
        (self.0.as_ref()).is_some_and(|reads| reads.loading.contains(&offset))
    }
}

impl Loader {
    /// Has the message at `offset` read back. The partition is polled when that succeeds or fails.
    pub fn request(shard: &Rc<Shard>, runtime: &mut PartitionRuntime, offset: Offset) {
        let reads = runtime.reads.0.get_or_insert_default();
        let fault = runtime.fence.fault_behind(Stall::OnDisk(offset));
        if reads.loading.contains(&offset) || fault.is_some() {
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
            let blocks = loader
                .read_with_retries(&shard, id, offset, load_bytes(&shard))
                .await;
            store.cache.evict(&shard);
            shard.partitions.with(id, |runtime| {
                finish_load(&shard, runtime, offset, blocks);
                poll_partition(&shard, runtime, &mut scratch, shard.shared.now());
            });
            shard.wake();
        }
        loader.tasks.update(|tasks| tasks - 1);
    }

    /// A partition that is fenced off gets one try, so that it holds up no other's loads.
    pub async fn read_with_retries(
        &self,
        shard: &Rc<Shard>,
        id: PartitionId,
        offset: Offset,
        bytes: u64,
    ) -> Load {
        let mut delays = RETRY_DELAYS.into_iter();
        loop {
            let load = self.read_about(shard, id, offset, bytes).await;
            let may_pass = matches!(&load, Err(fault) if fault.error.kind() == ErrorKind::Io)
                && shard.partitions.with(id, |it| it.fence.is_raised()) == Some(false);
            match delays.next() {
                Some(delay) if may_pass => shard.host.sleep(delay).await,
                _ => return load,
            }
        }
    }

    pub async fn read(&self, shard: &Rc<Shard>, id: PartitionId, offset: Offset) -> Load {
        self.read_about(shard, id, offset, load_bytes(shard)).await
    }

    async fn read_about(
        &self,
        shard: &Rc<Shard>,
        id: PartitionId,
        offset: Offset,
        bytes: u64,
    ) -> Load {
        let segment = shard.partitions.with(id, |runtime| {
            let mut segments = runtime.segments.iter();
            segments.find(|it| it.range.contains(&offset)).cloned()
        });
        let Some(segment) = segment.flatten() else {
            let message = format!("no segment contains offset {}; run `tolva check`", offset.0);
            return Err(SegmentFault {
                number: None,
                offset: Some(offset),
                error: Error::new(ErrorKind::Damaged, message),
            });
        };
        let store = shard.expect_store();
        let _open = OpenSegment::new(self, segment.number);
        let read = async || store.segments.read(id, &segment, offset, bytes).await;
        let blocks = disk_space::retry_when_full(shard, read).await;
        blocks.map_err(|error| SegmentFault::at(&segment, offset, error))
    }
}

fn load_bytes(shard: &Shard) -> u64 {
    (shard.expect_store().sizes.ring_bytes / LOAD_SHARE).min(MAX_LOAD_BYTES) as u64
}

/// Marks a segment as being read. A snapshot's read may be cancelled, and a mark that stayed would
/// hold up every later checkpoint.
struct OpenSegment<'a> {
    loader: &'a Loader,
    number: u64,
}

impl<'a> OpenSegment<'a> {
    fn new(loader: &'a Loader, number: u64) -> Self {
        loader.open_segments.borrow_mut().push(number);
        Self { loader, number }
    }
}

impl Drop for OpenSegment<'_> {
    fn drop(&mut self) {
        let mut open_segments = self.loader.open_segments.borrow_mut();
        let at = open_segments.iter().position(|it| *it == self.number);
        open_segments.swap_remove(at.expect("it was added"));
    }
}

fn finish_load(shard: &Shard, runtime: &mut PartitionRuntime, offset: Offset, blocks: Load) {
    let store = shard.expect_store();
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
        Err(fault) if runtime.partition.retained().contains(offset) => {
            fence::raise(shard, runtime, fault);
        }
        // It was settled meanwhile, and its segment was deleted.
        Err(_) => {}
    }
}
