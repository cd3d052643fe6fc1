//! A partition together with all that its shard keeps about it.

use std::sync::Arc;

use super::commit::CommitQueue;
use super::delivery::GroupHandle;
use super::delivery::dispatchers::Dispatchers;
use super::ingress::admission::Usage;
use super::ingress::capacity::Load;
use super::ingress::handle::{PartitionHandle, TakenBatch};
use super::latency::Tier;
use super::operation::PendingOperation;
use super::overflow::OverflowState;
use super::persistence::cache::Resident;
use super::persistence::fence::Fence;
use super::persistence::loader::ReadState;
use super::persistence::log::Log;
use super::replies::Replies;
use super::run_queue::RunState;
use crate::model::config::TopicConfig;
use crate::model::ids::Offset;
use crate::model::time::Time;
use crate::partition::{Boot, GroupSpec, Offer, Partition, Settlement};
use crate::storage::{Recovered, Segment};

/// A partition as the catalog describes it to its shard.
#[derive(Clone)]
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

pub struct PartitionRuntime {
    pub partition: Partition,
    pub handle: Arc<PartitionHandle>,
    pub dispatchers: Dispatchers,
    /// Operations that have not run, or have stalled.
    pub operations: Vec<PendingOperation>,
    pub commits: CommitQueue,
    /// Whether its mailbox may confirm messages, or has some that it has confirmed.
    pub confirms_early: bool,
    pub segments: Vec<Segment>,
    pub reads: ReadState,
    pub fence: Fence,
    /// On a standby, and on a new primary until it has taken the partition over.
    pub standby_spec: Option<Box<PartitionSpec>>,
    /// Only a partition of a `dropOldest` topic has it, and only once it needs it.
    pub overflow: Option<Box<OverflowState>>,
    /// Only a topic's first partition has it, and only while it is not empty.
    #[cfg(feature = "server")]
    pub subscribers: Option<Box<super::subscribers::Subscribers>>,

    /// What was last reported to the memory budget, the topic's capacity and the block cache.
    pub usage: Usage,
    pub load: Load,
    pub resident: Resident,

    /// The histograms that its latencies go to.
    pub tier: Tier,
    pub run_state: RunState,
    /// When to free spare capacity, if the partition stays idle.
    pub shrink_at: Time,
}

impl PartitionRuntime {
    pub fn new(spec: &PartitionSpec, boot: Boot) -> Box<Self> {
        Box::new(Self {
            partition: Partition::new(spec.handle.id(), spec.config.clone(), boot),
            handle: spec.handle.clone(),
            dispatchers: Dispatchers::default(),
            operations: Vec::new(),
            commits: CommitQueue::default(),
            confirms_early: false,
            segments: Vec::new(),
            reads: ReadState::default(),
            fence: Fence::default(),
            standby_spec: None,
            overflow: None,
            #[cfg(feature = "server")]
            subscribers: None,
            usage: Usage::default(),
            load: Load::default(),
            resident: Resident::default(),
            tier: Tier::default(),
            run_state: RunState::default(),
            shrink_at: Time::ZERO,
        })
    }

    pub fn as_recovered(&mut self) -> Recovered<'_> {
        Recovered {
            partition: &mut self.partition,
            segments: &mut self.segments,
        }
    }

    /// The segment with this number, unless none of its messages is retained.
    pub fn live_segment(&self, number: u64) -> Option<&Segment> {
        let segment = self.segments.iter().find(|it| it.number == number);
        segment.filter(|it| !it.is_dead(self.partition.retained()))
    }

    /// Whether a producer waits for memory that a checkpoint would free.
    pub fn is_starved_by_its_tail(&self) -> bool {
        self.resident.tail_bytes > 0 && self.handle.admission().awaited_memory_bytes() > 0
    }

    /// Takes back the offers that no consumer has claimed.
    pub fn recall_offers(&mut self, now: Time) {
        for number in 0..self.partition.awake_group_count() {
            let group = self.partition.awake_group(number);
            // At a start, a partition may have groups that have been deleted since.
            if let Some(dispatcher) = self.dispatchers.get(group) {
                dispatcher.recall(&mut self.partition, now);
            }
        }
    }

    pub fn append_to_log(&mut self, log: Option<Log<'_>>) {
        self.commits.append_to_log(&mut self.partition, log);
    }

    /// Takes the oldest batch from the mailbox. The memory and the capacity that it has reserved
    /// become the partition's.
    pub fn take_batch(&mut self, spare: &mut Vec<u8>) -> Option<TakenBatch> {
        let taken = self.handle.take(spare)?;
        self.usage.memory_bytes += taken.batch.memory_bytes;
        self.load += taken.batch.reserved.load();
        Some(taken)
    }

    /// Refuses new publishes, requests and settlements.
    pub fn close(&mut self) {
        self.handle.close();
        self.dispatchers.close();
        self.partition.wake_all_groups();
    }

    pub fn shrink(&mut self) {
        self.partition.shrink();
        self.handle.shrink();
        for group in self.partition.awake_groups() {
            self.dispatchers.of(group).shrink();
        }
        self.operations.shrink_to_fit();
        self.commits.shrink();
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
        self.commits.fail_all(&reason);
        for pending in self.operations.drain(..) {
            pending.refuse(reason.clone());
        }
        self.handle
            .admission()
            .replace_usage(self.handle.shard(), self.usage, Usage::default());
    }
}
