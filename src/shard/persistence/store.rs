//! The components of a shard's storage, and how they are started.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use super::backup_guard::BackupHolds;
use super::cache::{CacheLimiter, Resident};
use super::checkpointer::Checkpointer;
use super::journal::{Journal, JournalShares, JournalWriter};
use super::loader::Loader;
use super::postponement::Postponement;
use super::sizes::Sizes;
use super::{checkpoint, disk_space};
use crate::model::error::Result;
use crate::model::ids::Epoch;
use crate::shard::runtime::PartitionRuntime;
use crate::shard::{Shard, accounting};
use crate::storage::{Dir, FileName, Generation, Segments};

pub struct Store {
    pub dir: Dir,
    /// The generation that its files belong to.
    pub epoch: Epoch,
    pub sizes: Sizes,
    pub journal: Journal,
    pub shares: RefCell<JournalShares>,
    pub checkpointer: Checkpointer,
    pub postponement: Postponement,
    pub segments: Segments,
    pub loader: Loader,
    pub cache: CacheLimiter,
    pub backups: BackupHolds,
}

impl Store {
    fn new(dir: Dir, epoch: Epoch, sizes: Sizes) -> Self {
        Self {
            journal: Journal::new(sizes.journal_bytes),
            shares: RefCell::default(),
            checkpointer: Checkpointer::default(),
            postponement: Postponement::default(),
            segments: Segments::new(dir.clone(), epoch, sizes.segment_bytes),
            loader: Loader::default(),
            cache: CacheLimiter::new(sizes.ring_bytes),
            backups: BackupHolds::default(),
            dir,
            epoch,
            sizes,
        }
    }

    /// Which of a partition's segments are worth rewriting. None is while it is fenced off.
    pub fn plan_rewrite(&self, runtime: &PartitionRuntime) -> Option<Range<usize>> {
        if runtime.fence.is_raised() {
            return None;
        }
        let retained = runtime.partition.retained();
        let retention = runtime.partition.retention();
        self.segments
            .plan_rewrite(&runtime.segments, retained, retention)
    }

    /// For a partition that has been deleted.
    pub fn forget_partition(&self, runtime: &mut PartitionRuntime) {
        let id = runtime.partition.id();
        self.cache
            .replace_resident(runtime.resident, Resident::default());
        self.shares.borrow_mut().forget(id);
        self.checkpointer
            .discard(id, std::mem::take(&mut runtime.segments));
    }
}

/// Opens the new generation's journal and writes its first checkpoint. Returns the segment files
/// that are in use.
pub async fn start_storage(
    shard: &Rc<Shard>,
    generation: Generation,
    sizes: Sizes,
) -> Result<Vec<FileName>> {
    let dir = shard.dir().expect("the shard has a data directory");
    let dir = dir.salted(generation.salt);
    shard
        .store
        .get_or_init(|| Store::new(dir, generation.epoch, sizes));
    shard
        .partitions
        .for_each(|runtime| accounting::update(shard, runtime));
    JournalWriter::start(shard).await?;
    disk_space::retry_when_full(shard, async || checkpoint::write(shard).await).await?;

    let mut in_use = Vec::new();
    shard.partitions.for_each(|runtime| {
        let id = runtime.partition.id();
        for segment in &runtime.segments {
            in_use.extend([segment.name(id), segment.index_name(id)]);
        }
    });
    Ok(in_use)
}
