//! Gathers what a shard's tasks send to other shards' partitions, so that it crosses in batches.
//!
//! The shard's loop flushes the outboxes each time that it runs, so no timer waits to fill one. Any
//! other command for a partition flushes its outbox first, which keeps the order of sending.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use hashbrown::HashMap;

use super::Local;
use crate::critical::CriticalSection;
use crate::model::ids::{GroupId, PartitionId};
use crate::model::outcome::Appended;
use crate::model::packed::Packing;
use crate::partition::Settlement;
use crate::shard::command::PartitionCommand;
use crate::shard::delivery::{GroupCommand, SettlementBatch, Stale, SyncTiming};
use crate::shard::ingress::admission::Refusal;
use crate::shard::ingress::batch::Batch;
use crate::shard::ingress::capacity::Credit;
use crate::shard::ingress::handle::PartitionHandle;
use crate::shard::promise::{BatchEntry, Promise};

/// A shard may have this much unconfirmed at one partition, and one more batch.
const WINDOW_BYTES: usize = 4 << 20;
/// The least that a batch counts for in the window.
const MIN_BATCH_BYTES: usize = 4 << 10;

#[derive(Default)]
pub(super) struct Outboxes {
    by_partition: HashMap<PartitionId, Outbox, foldhash::fast::FixedState>,
    /// Those that may hold something, in the order of their first use.
    unflushed: Vec<PartitionId>,
}

#[derive(Default)]
struct Outbox {
    /// Only the last can still grow.
    batches: Vec<Batch>,
    settlements: Vec<(GroupId, SettlementBatch)>,
    unsent_bytes: usize,
    /// The batches that have been sent and not confirmed, each with its share of the window.
    in_flight: VecDeque<(Arc<Promise<Appended>>, usize)>,
    in_flight_bytes: usize,
    /// The size of the last batch, which the next is likely to have too.
    last_batch_bytes: usize,
}

impl Local {
    /// Adds a message to the open batch for `partition`.
    #[inline]
    pub fn post(
        self: &Rc<Self>,
        partition: &PartitionHandle,
        message: &Packing<'_>,
        reserved: Credit,
    ) -> Result<BatchEntry<Appended>, Refusal> {
        let bytes = message.packed_bytes();
        self.with_outbox(partition.id(), |outbox| {
            let has_room = |open: &Batch| open.has_room(bytes, partition.batch_bytes());
            let needs_batch = !outbox.batches.last().is_some_and(has_room);
            if needs_batch {
                outbox.check_window(partition)?;
            }
            self.charge(outbox, partition, bytes)?;
            outbox.unsent_bytes += bytes;
            if needs_batch {
                let buffer = Vec::with_capacity(outbox.last_batch_bytes);
                outbox.batches.push(Batch::open(buffer, self.shared.now()));
            }
            let open = outbox.batches.last_mut().expect("a batch is open");
            Ok(open.add(message, reserved))
        })
    }

    /// Charges the memory of a whole batch, if the window of `partition` has room.
    pub fn charge_whole(
        self: &Rc<Self>,
        partition: &PartitionHandle,
        bytes: usize,
    ) -> Result<(), Refusal> {
        self.with_outbox(partition.id(), |outbox| {
            outbox.check_window(partition)?;
            self.charge(outbox, partition, bytes)
        })
    }

    /// Adds a batch that has been charged.
    pub fn post_whole(self: &Rc<Self>, partition: PartitionId, batch: Batch) {
        self.with_outbox(partition, |outbox| {
            outbox.unsent_bytes += batch.memory_bytes;
            outbox.batches.push(batch);
        });
    }

    pub fn settle(
        self: &Rc<Self>,
        partition: PartitionId,
        group: GroupId,
        settlements: impl IntoIterator<Item = Settlement>,
        sync: SyncTiming,
    ) -> BatchEntry<Stale> {
        self.with_outbox(partition, |outbox| {
            let batches = &mut outbox.settlements;
            match batches.iter_mut().find(|(id, _)| *id == group) {
                Some((_, batch)) => batch.add(settlements, sync),
                None => {
                    let (_, batch) = batches.push_mut((group, SettlementBatch::default()));
                    batch.add(settlements, sync)
                }
            }
        })
    }

    /// Sends all that has gathered.
    pub fn flush(&self) {
        let _section = CriticalSection::enter();
        let Outboxes {
            by_partition,
            unflushed,
        } = &mut *self.outboxes.borrow_mut();
        for partition in unflushed.drain(..) {
            if let Some(outbox) = by_partition.get_mut(&partition) {
                self.flush_outbox(partition, outbox);
            }
        }
    }

    pub fn flush_partition(&self, partition: PartitionId) {
        let _section = CriticalSection::enter();
        if let Some(outbox) = self.outboxes.borrow_mut().by_partition.get_mut(&partition) {
            self.flush_outbox(partition, outbox);
        }
    }

    fn flush_outbox(&self, partition: PartitionId, outbox: &mut Outbox) {
        for (group, batch) in outbox.settlements.drain(..) {
            let command = PartitionCommand::Group(group, GroupCommand::Settle(batch));
            self.shared.send_to(partition, command);
        }
        if outbox.batches.is_empty() {
            return;
        }
        for batch in &outbox.batches {
            let bytes = batch.memory_bytes.max(MIN_BATCH_BYTES);
            outbox
                .in_flight
                .push_back((batch.resolver.promise(), bytes));
            outbox.in_flight_bytes += bytes;
            outbox.last_batch_bytes = batch.memory_bytes.min(self.shared.batch_bytes(partition));
        }
        outbox.unsent_bytes = 0;
        let batches = std::mem::take(&mut outbox.batches);
        self.shared
            .send_to(partition, PartitionCommand::Publish(batches));
    }

    #[inline]
    fn with_outbox<T>(
        self: &Rc<Self>,
        partition: PartitionId,
        change: impl FnOnce(&mut Outbox) -> T,
    ) -> T {
        let _section = CriticalSection::enter();
        let Outboxes {
            by_partition,
            unflushed,
        } = &mut *self.outboxes.borrow_mut();
        let outbox = by_partition.entry(partition).or_default();
        if outbox.is_flushed() {
            unflushed.push(partition);
            self.wake.raise();
            self.start_sweeping();
        }
        change(outbox)
    }

    /// The charge goes with the batch, and the partition's shard counts it towards the topic.
    #[inline]
    fn charge(
        &self,
        outbox: &Outbox,
        partition: &PartitionHandle,
        bytes: usize,
    ) -> Result<(), Refusal> {
        let held = || partition.admission().memory_bytes() + outbox.unsent_bytes;
        if !self.shared.budget.try_charge(self.index, held, bytes) {
            return Err(Refusal::Memory { bytes });
        }
        Ok(())
    }
}

impl Outbox {
    fn is_flushed(&self) -> bool {
        self.batches.is_empty() && self.settlements.is_empty()
    }

    fn forget_confirmed(&mut self) {
        while let Some((_, bytes)) = self
            .in_flight
            .pop_front_if(|(promise, _)| promise.get().is_some())
        {
            self.in_flight_bytes -= bytes;
        }
    }

    /// Whether another batch may be begun.
    fn check_window(&mut self, partition: &PartitionHandle) -> Result<(), Refusal> {
        partition.admission().check_open().map_err(Refusal::Final)?;
        self.forget_confirmed();
        if self.in_flight_bytes + self.unsent_bytes < WINDOW_BYTES {
            return Ok(());
        }
        Err(Refusal::Backlog(match self.in_flight.front() {
            Some((oldest, _)) => oldest.clone(),
            None => self.batches[0].resolver.promise(),
        }))
    }
}

impl Outboxes {
    /// Drops the outboxes that are not in use. Returns whether any are left.
    pub fn sweep(&mut self) -> bool {
        self.by_partition.retain(|_, outbox| {
            outbox.forget_confirmed();
            !outbox.is_flushed() || !outbox.in_flight.is_empty()
        });
        self.by_partition.shrink_to_fit();
        !self.by_partition.is_empty()
    }
}
