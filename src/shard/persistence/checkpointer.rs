//! Checkpoints: moving what is still needed out of the journal, so that its files and its memory
//! can be reused.
//!
//! One runs when the journal moves to a new file, when messages that only the journal has take too
//! much memory, and soon after segments have become mostly garbage. Partitions go on being served
//! meanwhile: each is snapshotted at its own moment, and recovery skips the records that its
//! snapshot already covers.

use std::cell::Cell;
use std::ops::Bound;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::select;
use futures_util::{StreamExt, stream};

use super::store::{Store, UNCHECKPOINTED_FILES};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::PartitionId;
use crate::shard::Shard;
use crate::shard::maintenance::account;
use crate::shard::runtime::PartitionRuntime;
use crate::storage::{CheckpointWriter, FileName, Image, Segment};

/// How long garbage may gather before a checkpoint is run for its sake alone.
const TIDY_AFTER: Duration = Duration::from_millis(500);
const CONCURRENT_PARTITIONS: usize = 8;
/// How many partitions are snapshotted between turns for the rest of the shard.
const PARTITIONS_PER_TURN: usize = 128;
/// A tail under this share of a segment stays in the checkpoint, so a queue with few messages needs
/// no file.
const INLINE_SHARE: u64 = 1024;

impl Shard {
    pub(in crate::shard) async fn keep_checkpointing(self: Rc<Self>) {
        let store = self.expect_store();
        let mut tidy_at = None;
        loop {
            let has_garbage =
                !store.untidy.borrow().is_empty() || !store.garbage.borrow().is_empty();
            let now = self.shared.now();
            tidy_at = has_garbage.then(|| tidy_at.unwrap_or(now + TIDY_AFTER));
            if store.wants_checkpoint.get()
                || tidy_at
                    .take_if(|at| *at <= now)
                    .is_some_and(|_| self.is_worth_tidying(store))
            {
                if let Err(error) = self
                    .retry_when_disk_full(async || self.checkpoint_and_clean(store).await)
                    .await
                {
                    return self.give_up_checkpointing(store, &error);
                }
            } else if let Some(at) = tidy_at {
                select(store.chores.raised(), self.sleep(at - now)).await;
            } else if store.untidy.borrow().is_empty() {
                store.chores.raised().await;
            }
        }
    }

    fn give_up_checkpointing(&self, store: &Store, error: &Error) {
        if !(self.shared.is_stopping()
            && matches!(error.kind(), ErrorKind::DiskFull | ErrorKind::Full))
        {
            return self.shared.fail(error);
        }
        // Every record is still in the journal, so a close loses nothing by it. But what is left to
        // answer must not wait.
        store.journal.checkpointed(Vec::new(), u64::MAX);
        self.journal_progressed();
    }

    fn is_worth_tidying(&self, store: &Store) -> bool {
        let runtimes = self.runtimes.borrow();
        let has_garbage = |PartitionRuntime {
                               segments,
                               partition,
                               ..
                           }: &PartitionRuntime| {
            segments
                .iter()
                .any(|segment| segment.is_dead(partition.retained()))
                || store
                    .segments
                    .plan_compaction(segments, partition.retained())
                    .is_some()
        };
        let untidy = store.untidy.take();
        !store.garbage.borrow().is_empty()
            || untidy
                .iter()
                .filter_map(|id| runtimes.get(id))
                .any(|runtime| has_garbage(runtime))
    }

    async fn checkpoint_and_clean(self: &Rc<Self>, store: &Store) -> Result<()> {
        self.checkpoint().await?;
        for surplus in store.journal.take_surplus() {
            store.dir.remove(surplus).await?;
        }
        while let Some((partition, segment)) = { store.garbage.borrow_mut().pop() } {
            if store.pins.spare(partition, &segment) {
                continue;
            }
            while store.being_read.borrow().contains(&segment.number) {
                self.sleep(Duration::from_millis(1)).await;
            }
            store.segments.remove(partition, &segment).await?;
        }
        store.dir.sync_names().await
    }

    pub(in crate::shard) async fn checkpoint(self: &Rc<Self>) -> Result<()> {
        let store = self.expect_store();
        let from = store.journal.position();
        let mut writer = CheckpointWriter::create(&store.dir, store.epoch, store.shard).await?;
        let next_after = |after: Bound<PartitionId>| {
            self.runtimes
                .borrow()
                .range((after, Bound::Unbounded))
                .next()
                .map(|(id, _)| *id)
        };
        let ids = std::iter::successors(next_after(Bound::Unbounded), |id| {
            next_after(Bound::Excluded(*id))
        });
        let (inline_room, has_failed) = (Cell::new(store.sizes.ring_bytes / 2), Cell::new(false));
        // After a failure, the partitions under way are let finish, so that none leaves a file
        // unaccounted for.
        let ids = ids.take_while(|_| !has_failed.get());
        let mut images = stream::iter(ids)
            .map(|id| self.image_of(store, id, &inline_room))
            .buffered(CONCURRENT_PARTITIONS);
        let (mut outcome, mut count) = (Ok(()), 0);
        while let Some(image) = images.next().await {
            outcome = match (outcome, image) {
                (Ok(()), Ok(Some(image))) => writer.add(&image).await,
                (outcome, image) => outcome.and(image.map(drop)),
            };
            has_failed.set(outcome.is_err());
            count += 1;
            if count % PARTITIONS_PER_TURN == 0 {
                self.host.yield_now().await;
            }
        }
        outcome?;
        let length = writer.commit(from).await?;

        // The larger a checkpoint is, the more journal must pass before the next, which bounds what
        // they cost.
        let spacing = length / store.sizes.journal_bytes;
        let name = |number| FileName::Journal {
            epoch: store.epoch,
            shard: store.shard,
            number,
        };
        let first_needed = store.pins.first_journal().min(from.number);
        let needless = (store.first_journal.replace(first_needed)..first_needed)
            .map(name)
            .collect();
        store
            .journal
            .checkpointed(needless, from.number + UNCHECKPOINTED_FILES + spacing);
        store.checkpoint_at_file.set(from.number + 1 + spacing);
        // One that starved after its own snapshot has asked already, and may not be polled again.
        let is_any_starved = self
            .runtimes
            .borrow()
            .values()
            .any(|runtime| runtime.is_starved_by_its_tail());
        store
            .wants_checkpoint
            .set(is_any_starved || store.resident.get().tail_bytes > store.sizes.ring_bytes);
        store.note_journal_growth();
        self.journal_progressed();
        Ok(())
    }

    /// Snapshots a partition and brings its segments in line. `None` if it has been deleted.
    async fn image_of(
        &self,
        store: &Store,
        id: PartitionId,
        inline_room: &Cell<usize>,
    ) -> Result<Option<Image>> {
        let Some((mut image, compaction, is_starved)) =
            self.runtimes.borrow_mut().get_mut(&id).map(|runtime| {
                let retained = runtime.partition.retained();
                store.discard(
                    id,
                    runtime
                        .segments
                        .extract_if(.., |segment| segment.is_dead(retained))
                        .collect(),
                );
                let can_compact = self.run_queue.borrow().is_serving
                    && runtime
                        .reading
                        .as_ref()
                        .is_none_or(|it| it.faults.is_empty());
                let run = store
                    .segments
                    .plan_compaction(&runtime.segments, retained)
                    .filter(|_| can_compact);
                let (snapshot, stored_until) = (
                    runtime.partition.snapshot(),
                    runtime.partition.ring().stored_until(),
                );
                let image = Image {
                    partition: id,
                    snapshot,
                    segments: runtime.segments.clone(),
                    stored_until,
                };
                (
                    image,
                    run.map(|run| (run, retained.clone())),
                    runtime.handle.admission().starved_of() > 0,
                )
            })
        else {
            return Ok(None);
        };

        let mut obsolete = Vec::new();
        if let Some((run, retained)) = compaction {
            let mut compacted = Vec::new();
            match store
                .segments
                .compact(id, &image.segments[run.clone()], &retained, &mut compacted)
                .await
            {
                Ok(()) => obsolete.extend(image.segments.splice(run, compacted)),
                Err(error) if error.kind() == ErrorKind::Failed => return Err(error),
                Err(error) => {
                    tracing::warn!(%error, "segments were left uncompacted");
                    self.remove_unused(store, id, &compacted).await?;
                }
            }
        }
        let tail_bytes: usize = image
            .snapshot
            .tail
            .iter()
            .map(|block| block.memory_bytes())
            .sum();
        let stays_inline =
            !is_starved && tail_bytes as u64 <= store.sizes.segment_bytes / INLINE_SHARE;
        let mut outcome = Ok(());
        match inline_room
            .get()
            .checked_sub(tail_bytes)
            .filter(|_| stays_inline || tail_bytes == 0)
        {
            Some(room) => inline_room.set(room),
            None => outcome = self.store_tail(store, &mut image).await,
        }
        if image.segments.is_empty() && obsolete.is_empty() {
            return outcome.map(|()| Some(image));
        }
        let is_alive = self
            .touch(id, |runtime| {
                self.adopt_segments(store, runtime, &image, !obsolete.is_empty())
            })
            .is_some();
        store.discard(
            id,
            if is_alive {
                obsolete
            } else {
                image.segments.clone()
            },
        );
        self.evict(store);
        outcome.map(|()| is_alive.then_some(image))
    }

    /// Moves an image's tail into its segments, wholly or not at all.
    async fn store_tail(&self, store: &Store, image: &mut Image) -> Result<()> {
        let mut segments = image.segments.clone();
        if let Err(error) = store
            .segments
            .append(image.partition, &mut segments, &image.snapshot.tail)
            .await
        {
            if let Some(last) = image.segments.last() {
                store.segments.forget_index(image.partition, last);
            }
            self.remove_unused(store, image.partition, &segments[image.segments.len()..])
                .await?;
            return Err(error);
        }
        (image.segments, image.stored_until) = (segments, image.snapshot.end);
        image.snapshot.tail.clear();
        Ok(())
    }

    /// Deletes segments that were never put to use. On a full disk their space is wanted at once.
    async fn remove_unused(
        &self,
        store: &Store,
        id: PartitionId,
        segments: &[Segment],
    ) -> Result<()> {
        for segment in segments {
            store.segments.remove(id, segment).await?;
        }
        Ok(())
    }

    fn adopt_segments(
        &self,
        store: &Store,
        runtime: &mut PartitionRuntime,
        image: &Image,
        was_compacted: bool,
    ) {
        runtime.segments.clone_from(&image.segments);
        let newly_stored = runtime.partition.ring().stored_until()..image.stored_until;
        if !newly_stored.is_empty() {
            runtime.partition.mark_stored(image.stored_until);
            store
                .cached
                .borrow_mut()
                .push_back((image.partition, newly_stored));
            account(self, runtime);
        }
        if was_compacted {
            // One run is compacted at a time, and there may be another.
            store.untidy.borrow_mut().insert(image.partition);
        }
    }
}
