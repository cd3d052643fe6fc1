//! Rebuilding partitions from the last start's checkpoints and journals. It only reads.

use std::collections::BTreeMap;

use super::catalog::Generation;
use super::checkpoint::{self, Part};
use super::dir::Dir;
use super::disk::Open;
use super::journal::{self, JournalId};
use super::names::FileName;
use super::segment::Segment;
use crate::model::codec::{Decoded, Malformed};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::PartitionId;
use crate::partition::{Entry, Partition, Record};

/// Where recovery puts one partition.
pub struct Recovered<'a> {
    pub partition: &'a mut Partition,
    pub segments: &'a mut Vec<Segment>,
}

/// Rebuilds the Raft logs of a cluster's node, whose journal has their records.
pub trait LogRecovery {
    /// Takes a group's state from a checkpoint.
    fn restore(&self, state: &[u8]) -> Decoded<()>;

    /// Takes a batch of the journal. It passes the partitions' records to `apply` once it knows
    /// that they have committed.
    fn replay(&self, batch: &[u8], apply: &mut dyn FnMut(Entry) -> Decoded<()>) -> Decoded<()>;

    /// Called after the last batch. A node leaves its remaining entries to Raft.
    fn finish(&self, _apply: &mut dyn FnMut(Entry) -> Decoded<()>) -> Decoded<()> {
        Ok(())
    }
}

impl Recovered<'_> {
    pub fn restore(&mut self, part: Part<'_>) -> Decoded<()> {
        match part {
            Part::Partition {
                state,
                segments,
                stored_until,
                ..
            } => {
                *self.segments = segments;
                self.partition.mark_stored(stored_until);
                self.partition.restore(state)?;
            }
            Part::Block(block) => self.partition.restore_block(block.into())?,
            Part::Dedupe(chunk) => self.partition.restore_dedupe(&chunk),
            Part::PreparedWrite(prepared_write) => {
                self.partition.restore_prepared_write(&prepared_write)
            }
            Part::TransactionRecord(transaction) => self.partition.restore_transaction(transaction),
            Part::Clock(clock) => self.partition.restore_clock(clock),
            Part::TimeIndex(index) => self.partition.restore_time_index(index),
            Part::RemovedUntil(offset) => self.partition.restore_removed_until(offset),
            Part::OpenTransactions(open) => self.partition.restore_open_transactions(open),
            Part::Compaction(progress) => self.partition.restore_compaction(progress),
            Part::Moved(moved) => self.partition.restore_moved(moved),
            Part::Positions(positions) => self.partition.restore_positions(positions),
            Part::Extents(saved) => self.partition.restore_extents(saved)?,
            Part::RaftGroup(_) => {}
        }
        Ok(())
    }
}

/// Recovers `partitions`, which must be new, from the files of `shards`. What belongs to others is
/// skipped. It does not look at their segments, and does not resume them.
pub async fn recover(
    dir: &Dir,
    generation: Generation,
    files: &BTreeMap<FileName, u64>,
    shards: impl Iterator<Item = u32>,
    partitions: &mut BTreeMap<PartitionId, Recovered<'_>>,
    logs: Option<&dyn LogRecovery>,
) -> Result<()> {
    for shard in shards {
        let epoch = generation.epoch;
        let mut current = None;
        let file = dir
            .open(FileName::Checkpoint { epoch, shard }, Open::Read)
            .await?;
        let restoring = checkpoint::read(&file, |part| match (part, logs) {
            (Part::RaftGroup(state), Some(logs)) => logs.restore(state),
            (part, _) => restore(part, &mut current, generation, partitions),
        });
        let Some(from) = restoring.await? else {
            continue;
        };
        let mut apply = |entry| replay(&entry, generation, partitions);
        let journal = JournalId { epoch, shard };
        journal::replay(dir, journal, from, files, |batch| match logs {
            Some(logs) => logs.replay(batch, &mut apply),
            None => journal::read_batch(batch, &mut apply),
        })
        .await?;
    }
    let mut apply = |entry| replay(&entry, generation, partitions);
    let finished = logs.map_or(Ok(()), |logs| logs.finish(&mut apply));
    finished.map_err(|what| {
        let message =
            format!("the last entries of a Raft log are inconsistent with the data: {what}");
        Error::new(ErrorKind::Damaged, message)
    })
}

fn restore(
    part: Part<'_>,
    current: &mut Option<PartitionId>,
    generation: Generation,
    partitions: &mut BTreeMap<PartitionId, Recovered<'_>>,
) -> Decoded<()> {
    if let Part::Partition { id, .. } = part {
        check_issued(id.topic < generation.next_topic)?;
        *current = Some(id);
    }
    current
        .and_then(|id| partitions.get_mut(&id))
        .map_or(Ok(()), |recovered| recovered.restore(part))
}

fn replay(
    entry: &Entry,
    generation: Generation,
    partitions: &mut BTreeMap<PartitionId, Recovered<'_>>,
) -> Decoded<()> {
    check_issued(entry.partition.topic < generation.next_topic)?;
    if let Record::AddGroup { group, .. } = entry.record {
        check_issued(group < generation.next_group)?;
    }
    partitions
        .get_mut(&entry.partition)
        .map_or(Ok(()), |recovered| recovered.partition.replay(entry))
}

/// An id that the catalog no longer lists was deleted. One that it never issued means that the
/// catalog lost its end.
fn check_issued(was_issued: bool) -> Decoded<()> {
    if was_issued {
        return Ok(());
    }
    Err(Malformed(
        "it refers to a topic or group that is missing from the file `catalog`, so that file is \
         truncated",
    ))
}
