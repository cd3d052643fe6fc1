//! A partition together with all that its shard keeps about it.

use std::collections::VecDeque;
use std::sync::Arc;

use smallvec::SmallVec;

use super::delivery::DeliveryQueue;
use super::delivery::dispatcher::Dispatcher;
use super::ingress::admission::Usage;
use super::ingress::handle::{PartitionHandle, PendingOperation};
use super::ingress::overflow::LastArrival;
use super::latency::Tier;
use super::persistence::journal_writer::BatchSequence;
use super::promise::Resolver;
use crate::model::config::TopicConfig;
use crate::model::error::Error;
use crate::model::ids::Offset;
use crate::model::outcome::Appended;
use crate::model::time::Time;
use crate::partition::{GroupSpec, Partition};
use crate::storage::Segment;

/// A partition as the catalog describes it to its shard.
pub struct PartitionSpec {
    pub handle: Arc<PartitionHandle>,
    /// All the topic's partitions.
    pub siblings: Arc<[Arc<PartitionHandle>]>,
    pub config: Arc<TopicConfig>,
    /// Where the partition begins, if it is new.
    pub first_offset: Offset,
    pub groups: Vec<(GroupSpec, Arc<DeliveryQueue>)>,
}

/// How durable a partition's records must be before an answer goes out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DurabilityWait {
    #[default]
    Nothing,
    /// As durable as the topic promises.
    Promised,
    /// Synced, even where the topic promises only that they are written.
    Synced,
}

/// An answer that may have to wait for the journal.
pub enum PendingReply {
    Appended(Resolver<Appended>, Appended, Intake),
    Settled(Resolver<Vec<u32>>, Vec<u32>),
    /// The reply to an operation or to a consumer's request, which this sends.
    Answer(Box<dyn FnOnce() + Send>),
}

/// A batch that has been taken from the mailbox.
#[derive(Clone, Copy)]
pub struct Intake {
    pub bytes: usize,
    /// How many of its messages were stored.
    pub messages: u64,
    pub begun_at: Time,
}

/// The answers of one poll.
#[derive(Default)]
pub struct Outbox(pub Vec<(DurabilityWait, PendingReply)>);

impl Outbox {
    pub fn push(&mut self, durability: DurabilityWait, due: PendingReply) {
        self.0.push((durability, due));
    }
}

pub struct Awaiting {
    pub batch_sequence: BatchSequence,
    pub needs_sync: bool,
    pub since: Time,
    /// The partition's end when this began to wait.
    pub end: Offset,
    pub due: PendingReply,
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
    pub siblings: Arc<[Arc<PartitionHandle>]>,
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
    /// What admission control and the store count the partition as.
    pub usage: Usage,
    pub resident: Resident,
    pub last_arrival: LastArrival,
    pub timer: Time,
    /// When to give back spare capacity, if the partition stays quiet.
    pub shrink_at: Time,
    pub is_scheduled: bool,
    pub is_on_journal: bool,
}

impl PartitionRuntime {
    /// Whether a producer waits for memory that a checkpoint would free.
    pub fn is_starved_by_its_tail(&self) -> bool {
        self.resident.tail_bytes > 0 && self.handle.admission.starved_of() > 0
    }

    pub fn new(partition: Partition, spec: &PartitionSpec) -> Box<Self> {
        Box::new(Self {
            partition,
            handle: spec.handle.clone(),
            siblings: spec.siblings.clone(),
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
            last_arrival: LastArrival::default(),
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

    /// Refuses new publishes and settlements, and turns receivers away.
    pub fn close_edges(&self) {
        self.handle.close();
        self.dispatchers
            .iter()
            .for_each(|dispatcher| dispatcher.queue.close());
    }

    pub fn shrink(&mut self) {
        self.partition.shrink();
        self.handle.shrink();
        self.dispatchers
            .iter()
            .for_each(|dispatcher| dispatcher.queue.shrink(self.partition.id().index));
        self.operations.shrink_to_fit();
        self.awaiting.shrink_to_fit();
    }
}

/// However a partition ends (deleted, closed, or lost in a panic), everyone who waits on it is
/// told.
impl Drop for PartitionRuntime {
    fn drop(&mut self) {
        self.close_edges();
        while let Some((batch, ..)) = self.handle.take(&mut Vec::new()) {
            self.usage += batch.usage;
        }
        self.dispatchers
            .iter()
            .for_each(|dispatcher| dispatcher.queue.abandon(self.partition.id().index));
        self.handle.admission.replace(self.usage, Usage::default());
    }
}
