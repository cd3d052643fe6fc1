//! What can be recovered of one partition, and a list of what is lost.

use std::sync::Arc;

use super::Loss;
use crate::model::config::{Retention, TopicConfig};
use crate::model::ids::{Epoch, Offset, PartitionId};
use crate::partition::{Boot, Entry, GroupSpec, Partition, Record};
use crate::storage::segment::Segment;

/// Beyond this many, a partition's unknown ranges are listed as one.
const MAX_UNKNOWN_RANGES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// It has no snapshot: it was created after the checkpoint, or the checkpoint is damaged.
    Nothing,
    Snapshot,
    /// Its snapshot is lost, and its messages were found by reading its segments.
    Segments,
}

/// Where a partition's latest snapshot or record was found.
#[derive(Clone, Copy)]
pub struct LastSeen {
    pub shard: u32,
    /// How many gaps that shard's journal had before that place.
    pub gaps: usize,
}

pub struct SalvagedPartition {
    pub partition: Partition,
    /// Its groups, as the catalog has them.
    groups: Vec<GroupSpec>,
    pub basis: Basis,
    pub segments: Vec<Segment>,
    /// The segments, by number, that cannot be used as they are.
    pub unusable: Vec<u64>,
    pub last_seen: Option<LastSeen>,
    /// Set once records may be missing. It is the retention that the partition had until then.
    retention_before_gap: Option<Retention>,
    pub loss: Loss,
}

impl SalvagedPartition {
    pub fn new(id: PartitionId, config: Arc<TopicConfig>, groups: Vec<GroupSpec>) -> Self {
        let partition = Partition::new(
            id,
            config,
            Boot {
                epoch: Epoch(0),
                seed: 0,
                is_restored: false,
            },
        );
        Self {
            partition,
            groups,
            basis: Basis::Nothing,
            segments: Vec::new(),
            unusable: Vec::new(),
            last_seen: None,
            retention_before_gap: None,
            loss: Loss::default(),
        }
    }

    pub fn retention(&self) -> Retention {
        self.retention_before_gap
            .unwrap_or(self.partition.retention())
    }

    pub fn may_lack_records(&self) -> bool {
        self.retention_before_gap.is_some()
    }

    pub fn message_count(&self) -> u64 {
        self.partition.retained().len()
            - self
                .loss
                .gone
                .iter()
                .map(|run| run.end - run.start)
                .sum::<u64>()
    }

    /// Notes that any number of records may be missing at this point.
    pub fn assume_records_lost(&mut self) {
        self.retention_before_gap = Some(self.retention());
        self.partition.assume_lost_records(&self.groups);
        self.loss.unknown_from = Some(self.partition.end());
        self.loss.may_repeat = true;
    }

    /// Notes that nothing is known of the offsets from the end up to `until`.
    pub fn mark_unknown_until(&mut self, until: Offset) {
        let unknown = &mut self.loss.unknown;
        let run = self.partition.end()..until;
        match unknown.get_mut(MAX_UNKNOWN_RANGES - 1) {
            _ if run.is_empty() => {}
            Some(last) => last.end = until,
            None => unknown.push(run),
        }
    }

    /// Returns false if the record is the first sign that others are missing.
    pub fn replay(&mut self, entry: &Entry) -> bool {
        let was_whole = !self.may_lack_records();
        if was_whole && self.partition.replay(entry).is_ok() {
            return true;
        }
        if was_whole || self.partition.has_gap_before(entry) {
            self.assume_records_lost();
        }
        // Offsets only rise, so this one bounds those that the missing records gave out.
        if let Record::Append { block, .. } = &entry.record
            && self.loss.unknown_from.take().is_some()
        {
            self.mark_unknown_until(block.first);
        }
        self.partition.salvage(entry, self.basis == Basis::Segments);
        !was_whole
    }
}
