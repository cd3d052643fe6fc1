//! A partition on a standby, which only replays the primary's records, and how it takes over.
//!
//! Invariant: until it takes over, a replica makes no record, so it stays equal to the others.

use std::rc::Rc;
use std::sync::Arc;

use super::{BACKGROUND_FUEL, Block, Boot, Partition, Record, Room, Turn};
use crate::model::config::TopicConfig;
use crate::model::ids::Offset;
use crate::model::time::Time;

impl Partition {
    /// The number of the last record that it has applied. All replicas number them alike.
    pub fn record_index(&self) -> u64 {
        self.recorder.index()
    }

    /// Called when a lone broker's partition becomes a cluster's. It may have changed without a
    /// record, as after a restore, and other nodes must see that they are behind.
    pub fn count_unlogged_changes(&mut self) {
        self.recorder.advance_index(self.record_index() + 1);
    }

    /// What is retained of `blocks`, from the offset `from` on.
    pub fn retained_parts(
        &self,
        blocks: impl Iterator<Item = Rc<Block>>,
        from: Offset,
    ) -> Vec<Rc<Block>> {
        let mut parts = Vec::new();
        for block in blocks.filter(|block| block.range().end > from) {
            let runs = (self.retained()).runs_in(block.first.max(from)..block.range().end);
            parts.extend(runs.map(|run| block.part(run)));
        }
        parts
    }

    /// A new partition with its id and settings, to restore a later snapshot into.
    pub fn blank_replica(&self) -> Self {
        Self::new(self.id(), self.config().clone(), self.settings.boot())
    }

    /// Adopts the topic's settings. What they imply for messages and groups comes in records.
    pub fn configure_replica(&mut self, config: Arc<TopicConfig>) {
        self.settings.set_config(config);
    }

    /// Called after records have been replayed. It does the parts of a tick that make no record,
    /// as of the last record's time.
    pub fn tick_replica(&mut self) {
        let mut turn = Turn::background(self.logged_at(), 4 * BACKGROUND_FUEL, Room::None);
        self.log.commit(self.log.end());
        self.log.drop_delay_index();
        self.log.repack_if_due(turn.now);
        self.expiry.forget_below(self.log.start());
        if let Some(extras) = self.extras.get_mut() {
            // Whatever there is no fuel for is forgotten after a later record.
            extras.transactions.forget_old(&mut turn.clone()).ok();
            extras.duplicates.forget_old(&self.settings, &mut turn).ok();
        }
    }

    /// Makes it the primary's partition. [`Self::configure`] must follow.
    pub fn take_over(&mut self, boot: Boot, now: Time) {
        self.settings.set_boot(boot);
        let mut groups = self.groups.wake_all().iter();
        let has_endless_lease = groups.any(|it| it.ack_state().endless_leases().next().is_some());
        if has_endless_lease || self.log.reserved() > self.log.end() {
            self.record(Record::Resume, now);
        } else {
            self.resume();
        }
    }
}
