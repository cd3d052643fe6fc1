//! Writes one checkpoint: a snapshot of each of the shard's partitions, with the messages that are
//! still needed moved from the journal into segments.
//!
//! It is a fuzzy checkpoint. Partitions go on being served, each is snapshotted at its own moment,
//! and recovery skips the journal records that a snapshot already covers.
//!
//! In a cluster it also has each Raft group's state, and takes effect only once all that it shows
//! has committed.
//!
//! A faulty segment does not fail it. The partition is fenced off, and its tail goes to a new one.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use futures_util::{StreamExt, stream};

use super::fence;
use super::store::Store;
use crate::model::error::{ErrorKind, Result};
use crate::model::ids::PartitionId;
use crate::partition::OffsetSet;
use crate::shard::runtime::PartitionRuntime;
use crate::shard::{Shard, accounting};
use crate::storage::{CheckpointWriter, Image, RewriteError, Segment, SegmentFault};

const CONCURRENT_PARTITIONS: usize = 8;
/// How many partitions are snapshotted before the task yields to the rest of the shard.
const PARTITIONS_PER_YIELD: usize = 128;
/// A tail under this share of a segment stays in the checkpoint file, so that a queue with few
/// messages needs no file of its own.
const INLINE_SHARE: u64 = 1024;

struct Checkpoint<'a> {
    shard: &'a Shard,
    store: &'a Store,
    /// How many more bytes of tails may stay in the checkpoint file.
    inline_room: Cell<usize>,
}

/// A partition as it was at one moment.
struct Capture {
    image: Image,
    rewrite: Option<Rewrite>,
    /// Whether its producers wait for memory.
    is_starved: bool,
}

struct Rewrite {
    /// Which of the image's segments to rewrite.
    segments: Range<usize>,
    retained: OffsetSet,
}

pub async fn write(shard: &Rc<Shard>) -> Result<()> {
    let store = shard.expect_store();
    let start = store.journal.position();
    let groups = shard.replication().map(|it| it.logs.save());
    let mut writer = CheckpointWriter::create(&store.dir, store.epoch, shard.index as u32).await?;
    for group in groups.into_iter().flatten() {
        writer.add_raft_group(&group).await?;
    }
    let checkpoint = Checkpoint {
        shard,
        store,
        inline_room: Cell::new(store.sizes.ring_bytes / 2),
    };
    checkpoint.add_partitions(&mut writer).await?;
    if let Some(replication) = shard.replication() {
        replication.wait_for_commit(&shard.shared).await?;
    }
    let bytes = writer.commit(start).await?;
    store.checkpointer.on_checkpoint(shard, start, bytes);
    Ok(())
}

impl Checkpoint<'_> {
    /// After a failure, the partitions under way still finish, so that none leaves a stray file.
    async fn add_partitions(&self, writer: &mut CheckpointWriter) -> Result<()> {
        let has_failed = Cell::new(false);
        let ids = self.shard.partitions.ids();
        let mut images = stream::iter(ids.take_while(|_| !has_failed.get()))
            .map(|id| self.image_of(id))
            .buffered(CONCURRENT_PARTITIONS);
        let mut outcome = Ok(());
        let mut count = 0;
        while let Some(image) = images.next().await {
            outcome = match (outcome, image) {
                (Ok(()), Ok(Some(image))) => writer.add(&image).await,
                (outcome, image) => outcome.and(image.map(drop)),
            };
            has_failed.set(outcome.is_err());
            count += 1;
            if count % PARTITIONS_PER_YIELD == 0 {
                self.shard.host.yield_now().await;
            }
        }
        outcome
    }

    /// Snapshots a partition, and updates its segments. `None` if it has been deleted.
    async fn image_of(&self, id: PartitionId) -> Result<Option<Image>> {
        let Some(capture) = self.shard.partitions.with(id, |it| self.capture(it)) else {
            return Ok(None);
        };
        let mut image = capture.image;
        let replaced = match capture.rewrite {
            Some(rewrite) => self.rewrite(&mut image, rewrite).await?,
            None => Vec::new(),
        };
        let outcome = match self.take_inline_room(&image, capture.is_starved) {
            true => Ok(()),
            false => self.store_tail(&mut image).await,
        };
        if image.segments.is_empty() && replaced.is_empty() {
            return outcome.map(|()| Some(image));
        }

        let checkpointer = &self.store.checkpointer;
        let adopt = |runtime: &mut PartitionRuntime| self.adopt_segments(runtime, &image);
        let exists = self.shard.update_partition(id, adopt).is_some();
        if !exists {
            checkpointer.discard(id, image.segments.iter().cloned());
        } else if !replaced.is_empty() {
            checkpointer.discard(id, replaced);
            // A checkpoint rewrites one range of segments, and there may be another.
            checkpointer.note_shrunk(id);
        }
        self.store.cache.evict(self.shard);
        outcome.map(|()| exists.then_some(image))
    }

    fn capture(&self, runtime: &mut PartitionRuntime) -> Capture {
        let id = runtime.partition.id();
        runtime.append_to_log(self.shard.log());
        let retained = runtime.partition.retained();
        let dead = runtime.segments.extract_if(.., |it| it.is_dead(retained));
        self.store.checkpointer.discard(id, dead);
        let can_rewrite = self.shard.is_running.get();
        let planned = self.store.plan_rewrite(runtime);
        Capture {
            rewrite: planned.filter(|_| can_rewrite).map(|segments| Rewrite {
                segments,
                retained: retained.clone(),
            }),
            image: Image {
                partition: id,
                snapshot: runtime.partition.snapshot(),
                segments: runtime.segments.clone(),
                stored_until: runtime.partition.blocks().stored_until(),
            },
            is_starved: runtime.handle.admission().awaited_memory_bytes() > 0,
        }
    }

    /// Returns the segments that have been replaced. If it fails, they stay in use.
    async fn rewrite(&self, image: &mut Image, rewrite: Rewrite) -> Result<Vec<Segment>> {
        let id = image.partition;
        let old = &image.segments[rewrite.segments.clone()];
        let mut new = Vec::new();
        let segments = &self.store.segments;
        match segments.rewrite(id, old, &rewrite.retained, &mut new).await {
            Ok(()) => Ok(image.segments.splice(rewrite.segments, new).collect()),
            Err(RewriteError::Write(error)) if error.kind() == ErrorKind::Failed => Err(error),
            Err(failure) => {
                match failure {
                    RewriteError::Read(fault) if SegmentFault::is_about_file(&fault.error) => {
                        self.fence_off(id, fault);
                    }
                    RewriteError::Read(SegmentFault { error, .. }) | RewriteError::Write(error) => {
                        tracing::warn!(%error, "segments could not be rewritten to reclaim space");
                    }
                }
                self.remove_unused(id, &new).await;
                Ok(Vec::new())
            }
        }
    }

    fn fence_off(&self, id: PartitionId, fault: SegmentFault) {
        let raise = |runtime: &mut PartitionRuntime| fence::raise(self.shard, runtime, fault);
        self.shard.partitions.with(id, raise);
    }

    /// Returns whether the image's tail stays in the checkpoint file, and so in memory.
    fn take_inline_room(&self, image: &Image, is_starved: bool) -> bool {
        let blocks = image.snapshot.tail.iter();
        let bytes: usize = blocks.map(|block| block.memory_bytes()).sum();
        let is_small = bytes as u64 <= self.store.sizes.segment_bytes / INLINE_SHARE;
        let stays = bytes == 0 || (is_small && !is_starved && bytes <= self.inline_room.get());
        if stays {
            self.inline_room.update(|room| room - bytes);
        }
        stays
    }

    /// Moves an image's tail into its segments, wholly or not at all.
    async fn store_tail(&self, image: &mut Image) -> Result<()> {
        let id = image.partition;
        let files = &self.store.segments;
        let is_fenced = |last| self.shard.partitions.with(id, |it| it.fence.covers(last));
        let last = image.segments.last();
        let mut extended = last.filter(|it| is_fenced(it) != Some(true)).cloned();
        loop {
            let mut written = Vec::from_iter(extended.clone());
            let old_count = written.len();
            let Err(error) = files.append(id, &mut written, &image.snapshot.tail).await else {
                image.segments.truncate(image.segments.len() - old_count);
                image.segments.extend(written);
                image.stored_until = image.snapshot.end;
                image.snapshot.tail.clear();
                return Ok(());
            };
            let new = &written[old_count..];
            if let Some(last) = &extended {
                files.forget_index(id, last);
            }
            self.remove_unused(id, new).await;
            match extended.take() {
                Some(last) if new.is_empty() && SegmentFault::is_about_file(&error) => {
                    self.fence_off(id, SegmentFault::of(&last, error));
                }
                _ => return Err(error),
            }
        }
    }

    /// Deletes segments that were never put to use. On a full disk their space is needed at once.
    async fn remove_unused(&self, id: PartitionId, segments: &[Segment]) {
        for segment in segments {
            self.store.segments.remove(id, segment).await;
        }
    }

    fn adopt_segments(&self, runtime: &mut PartitionRuntime, image: &Image) {
        runtime.segments.clone_from(&image.segments);
        let newly_stored = runtime.partition.blocks().stored_until()..image.stored_until;
        if !newly_stored.is_empty() {
            runtime.partition.mark_stored(image.stored_until);
            self.store.cache.add(image.partition, newly_stored);
            accounting::update(self.shard, runtime);
        }
    }
}
