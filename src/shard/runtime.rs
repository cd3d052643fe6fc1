//! A partition together with all that its shard keeps about it.

use std::collections::VecDeque;
use std::sync::Arc;

use smallvec::SmallVec;

use super::delivery::GroupHandle;
use super::delivery::dispatcher::Dispatcher;
use super::ingress::admission::Usage;
use super::ingress::capacity::Load;
use super::ingress::handle::{PartitionHandle, TakenBatch};
use super::latency::Tier;
use super::operation::PendingOperation;
use super::overflow::OverflowState;
use super::persistence::journal_writer::BatchSequence;
use super::replies::{Awaiting, Replies};
use crate::model::config::TopicConfig;
use crate::model::error::Error;
use crate::model::ids::Offset;
use crate::model::time::Time;
use crate::partition::{GroupSpec, Offer, Partition, Settlement};
use crate::storage::Segment;

/// A partition as the catalog describes it to its shard.
pub struct PartitionSpec {
    pub handle: Arc<PartitionHandle>,
    pub config: Arc<TopicConfig>,
    /// Where the partition begins, if it is new.
    pub first_offset: Offset,
    pub groups: Vec<(GroupSpec, Arc<GroupHandle>)>,
}

/// Buffers that every poll reuses.
#[derive(Default)]
pub struct Scratch {
    pub settlements: Vec<Settlement>,
    pub offers: Vec<Offer>,
    pub batch: Vec<u8>,
    pub replies: Replies,
}

/// The partition's messages in memory, as last counted.
#[derive(Clone, Copy, Default)]
pub struct Resident {
    pub tail_bytes: usize,
    pub cached_bytes: usize,
}

/// The state of reading back from segments. Only partitions with a backlog on disk have it.
#[derive(Default)]
pub struct Reading {
    pub loading: SmallVec<[Offset; 4]>,
    /// Once reading reaches the start of this range, its end is loaded ahead of need.
    pub ahead: Option<std::ops::Range<Offset>>,
    /// Offsets that could not be read, and why.
    pub faults: Vec<(Offset, Error)>,
}

pub struct PartitionRuntime {
    pub partition: Partition,
    pub handle: Arc<PartitionHandle>,
    pub tier: Tier,
    pub dispatchers: Vec<Dispatcher>,
    pub segments: Vec<Segment>,
    pub reading: Option<Box<Reading>>,
    /// Calls that have not run, or have stalled.
    pub operations: Vec<PendingOperation>,
    /// In the order that they are answered.
    pub awaiting: VecDeque<Awaiting>,
    /// The journal batch that has the partition's latest record.
    pub batch_sequence: BatchSequence,
    /// Offsets below this may be shown before they are synced.
    pub safe_until: Offset,
    /// The latest reservation of offsets, and the batch that has it.
    pub reservation: (Offset, BatchSequence),
    pub unconfirmed_bytes: usize,
    /// What the topic's memory, its capacity and the store count the partition as.
    pub usage: Usage,
    pub load: Load,
    pub resident: Resident,
    /// Only one of several partitions of a `dropOldest` topic has it.
    pub overflow: Option<Box<OverflowState>>,
    /// Only a topic's first partition has it, and only while it is not empty.
    #[cfg(feature = "server")]
    pub subscribers: Option<Box<super::subscribers::Subscribers>>,
    pub timer: Time,
    /// When to give back spare capacity, if the partition stays quiet.
    pub shrink_at: Time,
    pub is_scheduled: bool,
    pub is_on_journal: bool,
}

impl PartitionRuntime {
    /// Whether a producer waits for memory that a checkpoint would free.
    pub fn is_starved_by_its_tail(&self) -> bool {
        self.resident.tail_bytes > 0 && self.handle.admission().starved_of() > 0
    }

    pub fn new(partition: Partition, spec: &PartitionSpec) -> Box<Self> {
        Box::new(Self {
            partition,
            handle: spec.handle.clone(),
            tier: Tier::default(),
            dispatchers: Vec::new(),
            segments: Vec::new(),
            reading: None,
            operations: Vec::new(),
            awaiting: VecDeque::new(),
            batch_sequence: BatchSequence::default(),
            safe_until: Offset::ZERO,
            reservation: Default::default(),
            unconfirmed_bytes: 0,
            usage: Usage::default(),
            resident: Resident::default(),
            load: Load::default(),
            overflow: None,
            #[cfg(feature = "server")]
            subscribers: None,
            timer: Time::NEVER,
            shrink_at: Time::ZERO,
            is_scheduled: false,
            is_on_journal: false,
        })
    }

    pub fn recall_offers(&mut self, now: Time) {
        self.dispatchers
            .iter_mut()
            .for_each(|dispatcher| dispatcher.recall(&mut self.partition, now));
    }

    pub fn fault_at(reading: Option<&Reading>, offset: Offset) -> Option<Error> {
        reading?
            .faults
            .iter()
            .find(|(faulty, _)| *faulty == offset)
            .map(|(_, fault)| fault.clone())
    }

    /// Takes the oldest batch from the mailbox, and what it was counted as with it.
    pub fn take_batch(&mut self, spare: &mut Vec<u8>) -> Option<TakenBatch> {
        let taken = self.handle.take(spare)?;
        self.usage.memory_bytes += taken.batch.memory_bytes;
        self.load += taken.batch.reserved.load();
        Some(taken)
    }

    /// Refuses new publishes, requests and settlements.
    pub fn close(&mut self) {
        self.handle.close();
        self.dispatchers.iter_mut().for_each(Dispatcher::close);
    }

    pub fn shrink(&mut self) {
        self.partition.shrink();
        self.handle.shrink();
        self.dispatchers.iter_mut().for_each(Dispatcher::shrink);
        self.operations.shrink_to_fit();
        self.awaiting.shrink_to_fit();
    }
}

/// However a partition ends (deleted, closed, or lost in a panic), everyone who waits on it is
/// told.
impl Drop for PartitionRuntime {
    fn drop(&mut self) {
        self.close();
        let reason = self.handle.admission().end_reason();
        while let Some(taken) = self.take_batch(&mut Vec::new()) {
            taken.batch.resolver.resolve(Err(reason.clone()));
        }
        for awaiting in self.awaiting.drain(..) {
            awaiting.reply.fail(reason.clone());
        }
        for pending in self.operations.drain(..) {
            pending.refuse(reason.clone());
        }
        self.handle
            .admission()
            .replace_usage(self.handle.shard(), self.usage, Usage::default());
    }
}
