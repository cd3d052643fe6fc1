//! Writes what a survey found as a new generation, as a start does.
//!
//! Only new files are written, and one rename of the catalog commits them. So a repair that is
//! interrupted changes nothing, and can be run again.

use std::collections::BTreeSet;

use super::Survey;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::Epoch;
use crate::model::time::WallTime;
use crate::storage::catalog::{CatalogFile, Generation, MAX_EPOCH};
use crate::storage::checkpoint::{CheckpointWriter, Image};
use crate::storage::fresh_ids::FreshIds;
use crate::storage::journal::{JournalFile, JournalId};
use crate::storage::names::FileName;
use crate::storage::segment::Segments;

/// The next start makes files of the sizes that it wants.
const JOURNAL_BYTES: u64 = 64 << 10;
const SEGMENT_BYTES: u64 = 64 << 20;

/// A new generation that is written, and not yet committed.
pub struct Repair {
    survey: Survey,
    generation: Generation,
    replaced: Vec<FileName>,
}

impl Repair {
    pub async fn prepare(mut survey: Survey, now: WallTime) -> Result<Self> {
        let fresh = FreshIds::at(now, &survey.catalog);
        let dir = survey.dir.clone();
        let epoch = survey.unused_epoch()?;
        // Deleting the reserve makes room for the new files. The next start creates it again.
        dir.remove(FileName::Reserve).await?;
        let journal = JournalId { epoch, shard: 0 };
        let journal = JournalFile::create(&dir, journal, 0, JOURNAL_BYTES, None).await?;
        let segments = Segments::new(dir.clone(), epoch, SEGMENT_BYTES);
        let mut checkpoint = CheckpointWriter::create(&dir, epoch, 0).await?;
        let mut in_use = BTreeSet::new();
        for (id, salvaged) in &mut survey.partitions {
            salvaged
                .loss
                .gone
                .iter()
                .for_each(|run| salvaged.partition.drop_lost(run.clone()));
            salvaged.copy_unusable(&dir, &segments).await?;
            let partition = &mut salvaged.partition;
            partition.resume();
            if salvaged.loss.unknown_from.is_some() {
                partition.skip_past_unknown_end(fresh.offset());
            }
            in_use.extend(
                salvaged
                    .segments
                    .iter()
                    .flat_map(|segment| [segment.name(*id), segment.index_name(*id)]),
            );
            let snapshot = partition.snapshot();
            let stored_until = partition.blocks().stored_until();
            let segments = std::mem::take(&mut salvaged.segments);
            checkpoint
                .add(&Image {
                    partition: *id,
                    snapshot,
                    segments,
                    stored_until,
                })
                .await?;
        }
        checkpoint.commit(journal.position()).await?;

        let has_lost_catalog_records = survey
            .faults
            .iter()
            .any(|fault| fault.file == FileName::Catalog);
        if has_lost_catalog_records {
            fresh.apply_to(&mut survey.catalog);
        }
        let generation = Generation {
            epoch,
            shards: 1,
            ..survey.catalog.generation
        };
        let is_replaced = |name: &FileName| *name != FileName::Reserve && !in_use.contains(name);
        Ok(Self {
            replaced: survey.files.keys().copied().filter(is_replaced).collect(),
            survey,
            generation,
        })
    }

    /// The files that committing deletes or replaces.
    pub fn replaced(&self) -> &[FileName] {
        &self.replaced
    }

    pub async fn commit(self) -> Result<()> {
        let dir = &self.survey.dir;
        // A leftover file of this name may have a hard link that preserves it, so do not overwrite
        // it.
        dir.remove(FileName::NewCatalog).await?;
        CatalogFile::rewrite(dir, self.survey.catalog.records(), self.generation).await?;
        for name in self
            .replaced
            .into_iter()
            .filter(|name| *name != FileName::Catalog)
        {
            dir.remove(name).await?;
        }
        dir.sync_names().await
    }
}

impl Survey {
    /// An epoch that no file has, so that nothing is written over. A segment has its epoch in its
    /// number.
    fn unused_epoch(&self) -> Result<Epoch> {
        let epochs = self.files.keys().filter_map(|name| match name {
            FileName::Segment { number, .. } | FileName::Index { number, .. } => {
                Some(Epoch((number >> 32) as u32))
            }
            name => name.epoch(),
        });
        match epochs.fold(self.catalog.generation.epoch, Epoch::max) {
            Epoch(newest) if newest < MAX_EPOCH => Ok(Epoch(newest + 1)),
            Epoch(newest) => {
                let message = format!(
                    "a file has the invalid generation {newest}; move it out of the directory"
                );
                Err(Error::new(ErrorKind::Unsupported, message))
            }
        }
    }
}
