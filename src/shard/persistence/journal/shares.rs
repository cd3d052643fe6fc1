//! How much of the journal one partition may have waiting.
//!
//! A confirm waits for the batches that are being written and then for its own, so a busy
//! partition's share sets the latency of the others. It gets a large share, and with it the disk's
//! bandwidth, only while no *quiet* partition, one with little traffic, is publishing.

use std::cell::Cell;

use crate::model::ids::PartitionId;
use crate::model::time::Time;

const ALONE_BYTES: usize = 1 << 20;
const BESIDE_QUIET_BYTES: usize = 64 << 10;
/// How long a quiet partition counts as publishing after its last batch.
const REMEMBER_MS: u64 = 10_000;

#[derive(Default)]
pub struct JournalShares {
    /// The last partition to publish with no backlog, and when.
    last: Cell<Option<(PartitionId, Time)>>,
    /// When any other last did.
    other_at: Cell<Time>,
}

impl JournalShares {
    pub fn note_quiet(&self, partition: PartitionId, now: Time) {
        self.other_at.set(self.neighbour_at(partition));
        self.last.set(Some((partition, now)));
    }

    /// For a partition that has turned out to be busy, or is gone.
    pub fn forget(&self, partition: PartitionId) {
        self.last
            .update(|last| last.filter(|(last, _)| *last != partition));
    }

    pub fn bytes_for(&self, partition: PartitionId, now: Time) -> usize {
        if now < self.neighbour_at(partition).plus_ms(REMEMBER_MS) {
            BESIDE_QUIET_BYTES
        } else {
            ALONE_BYTES
        }
    }

    fn neighbour_at(&self, partition: PartitionId) -> Time {
        self.last
            .get()
            .filter(|(last, _)| *last != partition)
            .map_or(self.other_at.get(), |(_, at)| at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ids::TopicId;

    #[test]
    fn flood_gives_way_to_a_quiet_neighbour_but_not_to_itself() {
        let [flood, quiet] = [0, 1].map(|index| PartitionId {
            topic: TopicId(1),
            index,
        });
        let shares = JournalShares::default();
        let at = |seconds: u64| Time::from_ms(seconds * 1000);
        shares.note_quiet(flood, at(100));
        assert_eq!(shares.bytes_for(flood, at(100)), ALONE_BYTES);
        shares.note_quiet(quiet, at(101));
        shares.note_quiet(flood, at(102));
        shares.note_quiet(flood, at(103));
        assert_eq!(shares.bytes_for(flood, at(110)), BESIDE_QUIET_BYTES);
        assert_eq!(shares.bytes_for(flood, at(111)), ALONE_BYTES);
        shares.note_quiet(quiet, at(200));
        shares.forget(quiet);
        assert_eq!(shares.bytes_for(flood, at(200)), ALONE_BYTES);
    }
}
