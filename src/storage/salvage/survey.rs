//! Reads a whole data directory, in this order: catalog, checkpoints, journals, segments.
//!
//! | What is lost | What the survey does |
//! |---|---|
//! | records of the catalog | keeps what the other files have, under generated names |
//! | a snapshot | rebuilds the partition from its segments and the remaining journals |
//! | frames of a journal | continues after the gap; a partition not seen again has an unknown end |
//! | frames of a segment | reports exactly the retained messages in them as lost |

use std::collections::BTreeMap;

use super::Survey;
use super::catalog::infer_generation;
use super::salvaged::{Basis, LastSeen, SalvagedPartition};
use crate::model::codec::{Decoded, Malformed};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::{GroupId, PartitionId};
use crate::model::limits::MAX_PARTITIONS;
use crate::partition::{Entry, Record};
use crate::storage::archive::Progress;
use crate::storage::catalog::{Catalog, MAX_ID};
use crate::storage::checkpoint::{self, Part};
use crate::storage::dir::Dir;
use crate::storage::journal::{self, FIRST_BATCH, JournalId, JournalPosition};
use crate::storage::names::FileName;
use crate::storage::recovery::Recovered;

/// A survey under way.
struct SurveyInProgress<'a> {
    found: Survey,
    /// If true, a topic that the catalog does not list may have been lost rather than deleted.
    is_catalog_damaged: bool,
    /// A partition without a snapshot may have lost it.
    are_snapshots_lost: bool,
    progress: Progress,
    on_progress: &'a mut dyn FnMut(Progress),
}

impl Survey {
    pub async fn of(dir: &Dir, on_progress: &mut dyn FnMut(Progress)) -> Result<Self> {
        let files = dir.list().await?;
        if files.keys().all(|name| *name == FileName::NewCatalog) {
            let message =
                "the directory contains no Tolva files; specify the broker's data directory";
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        if files.contains_key(&FileName::RestoredCatalog) && !files.contains_key(&FileName::Catalog)
        {
            let message =
                "the directory contains a restore that did not finish; run `tolva restore` again";
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        Self::of_catalog(dir, FileName::Catalog, on_progress).await
    }

    pub async fn of_catalog(
        dir: &Dir,
        name: FileName,
        on_progress: &mut dyn FnMut(Progress),
    ) -> Result<Self> {
        let dir = dir.lenient();
        let files = dir.list().await?;
        let mut catalog = Catalog::default();
        let has_generation = if let Some(file) = dir.find(name).await? {
            catalog.load(&file).await?
        } else {
            false
        };
        if !has_generation {
            catalog.generation = infer_generation(&dir, &files, catalog.generation).await?;
        }
        let total_bytes = files
            .iter()
            .filter(|(name, _)| **name != FileName::Reserve)
            .map(|(_, length)| length)
            .sum();
        let is_catalog_damaged = dir.fault_count() > 0;
        let dir = dir.salted(catalog.generation.salt);
        let found = Self {
            faults: Vec::new(),
            generated_names: Vec::new(),
            dir,
            files,
            catalog,
            partitions: BTreeMap::new(),
        };
        // With no generation, all the files of the last shard could be missing unnoticed.
        let are_snapshots_lost = !has_generation;
        let progress = Progress {
            done_bytes: 0,
            total_bytes,
        };
        SurveyInProgress {
            found,
            is_catalog_damaged,
            are_snapshots_lost,
            progress,
            on_progress,
        }
        .run()
        .await
    }
}

impl SurveyInProgress<'_> {
    async fn run(mut self) -> Result<Survey> {
        let dir = self.found.dir.clone();
        let mut starts = Vec::new();
        for shard in 0..self.found.catalog.generation.shards {
            starts.push(self.read_checkpoint(shard).await?);
        }
        if self.are_snapshots_lost {
            self.adopt_segments().await?;
        }
        let mut gaps = Vec::new();
        for (shard, from) in (0..).zip(starts) {
            gaps.push(self.read_journal(shard, from).await?);
        }
        if self.is_catalog_damaged {
            self.found.complete_catalog();
        }
        self.mark_partitions_not_seen_after_a_gap(&gaps);
        self.verify().await?;
        self.advance(u64::MAX);
        Ok(Survey {
            faults: dir.take_faults(),
            ..self.found
        })
    }

    fn advance(&mut self, bytes: u64) {
        self.progress.done_bytes = self
            .progress
            .done_bytes
            .saturating_add(bytes)
            .min(self.progress.total_bytes);
        (self.on_progress)(self.progress);
    }

    fn note_short_catalog(&mut self) {
        if !std::mem::replace(&mut self.is_catalog_damaged, true) {
            let length = self
                .found
                .files
                .get(&FileName::Catalog)
                .copied()
                .unwrap_or(0);
            let what = "it is missing a topic, partition or group that other files refer to, so it \
                        is truncated";
            self.found.dir.report(FileName::Catalog, length, what).ok();
        }
    }

    fn note_group(&mut self, id: GroupId) -> Decoded<()> {
        if id.0 >= MAX_ID - 1 {
            return Err(Malformed("a group's id is out of range"));
        }
        if id >= self.found.catalog.generation.next_group {
            self.note_short_catalog();
            self.found.catalog.generation.next_group = GroupId(id.0 + 1);
        }
        Ok(())
    }

    /// A partition that some file names. `None` if it has been deleted.
    fn note_partition(&mut self, id: PartitionId) -> Decoded<Option<&mut SalvagedPartition>> {
        if id.topic.0 >= MAX_ID || id.index >= MAX_PARTITIONS {
            return Err(Malformed("a partition's id is out of range"));
        }
        let Catalog {
            generation, topics, ..
        } = &mut self.found.catalog;
        let count = topics
            .get(&id.topic)
            .map(|(topic, _)| topic.config.partitions);
        if id.topic >= generation.next_topic || count.is_some_and(|count| id.index >= count) {
            generation.next_topic.0 = generation.next_topic.0.max(id.topic.0 + 1);
            self.note_short_catalog();
        }
        Ok((count.is_some() || self.is_catalog_damaged).then(|| self.found.salvaged(id)))
    }

    /// Returns where the shard's journal goes on, if that is known.
    async fn read_checkpoint(&mut self, shard: u32) -> Result<Option<JournalPosition>> {
        let dir = self.found.dir.clone();
        let epoch = self.found.catalog.generation.epoch;
        let Some(file) = dir.find(FileName::Checkpoint { epoch, shard }).await? else {
            self.are_snapshots_lost = true;
            return Ok(None);
        };
        // The partition that the next parts belong to, and the number of faults when it began.
        // After a further fault, the parts may belong to another partition, so they are ignored.
        let mut current = None;
        let faults = dir.fault_count();
        let from = checkpoint::read(&file, |part| {
            if let Part::Partition { id, .. } = part {
                if self.found.partitions.contains_key(&id) {
                    return Err(Malformed("a partition has two snapshots"));
                }
                current = self.note_partition(id)?.map(|_| (id, dir.fault_count()));
            }
            let Some((id, _)) = current.filter(|(_, faults)| *faults == dir.fault_count()) else {
                return Ok(());
            };
            let salvaged = self.found.salvaged(id);
            let is_state = matches!(part, Part::Partition { .. });
            salvaged.basis = Basis::Snapshot;
            salvaged.last_seen = Some(LastSeen { shard, gaps: 0 });
            let restored = Recovered {
                partition: &mut salvaged.partition,
                segments: &mut salvaged.segments,
            }
            .restore(part);
            let newest_group = salvaged.partition.group_ids().max().filter(|_| is_state);
            let restored =
                restored.and_then(|()| newest_group.map_or(Ok(()), |group| self.note_group(group)));
            if is_state && restored.is_err() {
                self.found.partitions.remove(&id);
            }
            restored
        });
        let from = from.await?;
        self.are_snapshots_lost |= dir.fault_count() > faults;
        self.advance(file.length().await?);
        Ok(from)
    }

    async fn adopt_segments(&mut self) -> Result<()> {
        let mut files = BTreeMap::<PartitionId, Vec<_>>::new();
        for (name, length) in &self.found.files {
            if let FileName::Segment { partition, number } = name {
                files
                    .entry(*partition)
                    .or_default()
                    .push((*number, *length));
            }
        }
        let dir = self.found.dir.clone();
        for (id, files) in files {
            if let Ok(Some(salvaged)) = self.note_partition(id)
                && salvaged.basis == Basis::Nothing
            {
                salvaged.adopt_segments(&dir, files).await?;
            }
        }
        Ok(())
    }

    /// Returns how many gaps the shard's journal has: places where records may be missing.
    async fn read_journal(&mut self, shard: u32, from: Option<JournalPosition>) -> Result<usize> {
        let dir = self.found.dir.clone();
        let epoch = self.found.catalog.generation.epoch;
        let journal = JournalId { epoch, shard };
        let name = |number| journal.file_name(number);
        let numbers = journal::numbers(&self.found.files, journal);
        let files = BTreeMap::from_iter(
            numbers
                .iter()
                .map(|number| (name(*number), self.found.files[&name(*number)])),
        );
        // If the checkpoint's end is lost, start at the newest files that are numbered
        // consecutively.
        let newest_run = numbers
            .chunk_by(|older, newer| older + 1 == *newer)
            .next_back()
            .map_or(0, |run| run[0]);
        let start = from.unwrap_or(JournalPosition {
            number: newest_run,
            byte: FIRST_BATCH,
        });
        // Of a cluster's journal only the checksums count, since its records may not have committed.
        let is_replicated = self.found.is_of_cluster();
        if self.are_snapshots_lost {
            // Files that wait to be reused still have records that the lost snapshots covered.
            for number in numbers.iter().filter(|number| **number <= start.number) {
                let Some(file) = dir.lenient().find(name(*number)).await? else {
                    continue;
                };
                let replay = |batch: &[u8]| match is_replicated {
                    true => Ok(()),
                    false => journal::read_batch(batch, |entry| self.replay_old(&entry)),
                };
                journal::replay_file(&file, FIRST_BATCH, false, replay).await?;
            }
        }
        let faults = dir.fault_count();
        let unknown_start = usize::from(from.is_none());
        let gaps = || dir.fault_count() - faults + unknown_start;
        journal::replay(&dir, journal, start, &files, |batch| {
            let gaps = gaps();
            let replay = |entry| self.replay(&entry, LastSeen { shard, gaps });
            match is_replicated {
                true => Ok(()),
                false => journal::read_batch(batch, replay),
            }
        })
        .await?;
        self.advance(files.values().sum());
        Ok(gaps())
    }

    /// Replays a record from a recycled journal file. Later records may be missing, so its
    /// partition does not count as seen.
    fn replay_old(&mut self, entry: &Entry) -> Decoded<()> {
        if let Some(salvaged) = self
            .note_partition(entry.partition)?
            .filter(|salvaged| salvaged.basis != Basis::Snapshot)
        {
            salvaged.replay(entry);
        }
        Ok(())
    }

    fn replay(&mut self, entry: &Entry, seen_at: LastSeen) -> Decoded<()> {
        if let Record::AddGroup { group, .. } = entry.record {
            self.note_group(group)?;
        }
        let is_explained = self.are_snapshots_lost || seen_at.gaps > 0;
        let Some(salvaged) = self.note_partition(entry.partition)? else {
            return Ok(());
        };
        salvaged.last_seen = Some(seen_at);
        if salvaged.replay(entry) || is_explained {
            return Ok(());
        }
        Err(Malformed(
            "records of a partition are missing before this one, or contradict it",
        ))
    }

    /// A gap in a journal may have held records of any partition that was not seen after it.
    fn mark_partitions_not_seen_after_a_gap(&mut self, gaps: &[usize]) {
        let is_any_lost = self.are_snapshots_lost || gaps.iter().any(|count| *count > 0);
        let counts = self
            .found
            .catalog
            .topics
            .values()
            .map(|(topic, _)| (topic.id, topic.config.partitions));
        for (topic, count) in Vec::from_iter(counts.filter(|_| is_any_lost)) {
            for index in 0..count {
                let salvaged = self.found.salvaged(PartitionId { topic, index });
                if salvaged
                    .last_seen
                    .is_none_or(|seen| seen.gaps < gaps[seen.shard as usize])
                {
                    salvaged.assume_records_lost();
                }
            }
        }
    }

    async fn verify(&mut self) -> Result<()> {
        let dir = self.found.dir.clone();
        let epoch = self.found.catalog.generation.epoch;
        let mut partitions = std::mem::take(&mut self.found.partitions);
        for (id, salvaged) in &mut partitions {
            if salvaged.may_lack_records() {
                // Since the gap it has kept settled messages too. Drop those, so that they are not
                // reported as lost.
                let (config, groups) = self.found.settings(*id);
                let now = salvaged.partition.logged_at();
                salvaged.partition.configure(config, &groups, now);
            }
            salvaged.verify(&dir, |bytes| self.advance(bytes)).await?;
            if let Some(run) = salvaged
                .loss
                .gone
                .first()
                .filter(|_| salvaged.unusable.is_empty() && !self.are_snapshots_lost)
            {
                let shard = salvaged.last_seen.map_or(0, |seen| seen.shard);
                let what = format!(
                    "offset {} of partition {:x}-{} is not in any file",
                    run.start.0, id.topic.0, id.index
                );
                dir.report(FileName::Checkpoint { epoch, shard }, 0, what)?;
            }
        }
        self.found.partitions = partitions;
        Ok(())
    }
}
