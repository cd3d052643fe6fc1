//! Fences off a partition that has a segment which is missing, short, damaged or unreadable.
//!
//! Whatever meets such a segment reports it here: a start, a load, a checkpoint or a backup. Calls
//! that need the unreadable messages then fail with the cause. The partition still takes publishes,
//! and serves what it can read. Only the [`Prober`](super::prober::Prober) lifts a fence.
//!
//! Invariant: a fenced segment is never appended to or rewritten, and is deleted only once none of
//! its messages is retained. So a good copy of the file can always be put back.

use std::ops::Range;

use crate::model::error::{Error, ErrorKind};
use crate::model::ids::{Offset, PartitionId};
use crate::partition::Stall;
use crate::shard::Shard;
use crate::shard::runtime::PartitionRuntime;
use crate::storage::{Segment, SegmentFault};

/// After reads have failed at this many offsets of a segment, all of it counts as unreadable.
const MAX_FAILED_OFFSETS: usize = 64;

/// One partition's faulty segments. It is empty unless the partition is fenced off.
#[derive(Default)]
pub struct Fence {
    segments: Vec<FencedSegment>,
}

struct FencedSegment {
    /// `None` stands for retained messages that no segment holds.
    number: Option<u64>,
    range: Range<Offset>,
    /// Reads at these offsets have failed, and are not tried again until the fence is lifted.
    failed_offsets: Vec<Offset>,
    error: Error,
}

impl Fence {
    pub fn is_raised(&self) -> bool {
        !self.segments.is_empty()
    }

    pub fn covers(&self, segment: &Segment) -> bool {
        self.find(Some(segment.number)).is_some()
    }

    /// Why a stall will not be resolved, if it is on a message that cannot be read.
    pub fn fault_behind(&self, stall: Stall) -> Option<Error> {
        let Stall::OnDisk(offset) = stall else {
            return None;
        };
        let fenced = self.segments.iter().find(|it| it.has_failed_at(offset));
        fenced.map(|it| it.error.clone())
    }

    pub(super) fn failed_offsets(&self, number: Option<u64>) -> &[Offset] {
        self.find(number).map_or(&[], |it| &it.failed_offsets)
    }

    fn find(&self, number: Option<u64>) -> Option<&FencedSegment> {
        self.segments.iter().find(|it| it.number == number)
    }
}

impl FencedSegment {
    fn has_failed_at(&self, offset: Offset) -> bool {
        self.failed_offsets.contains(&offset)
            || (self.failed_offsets.len() == MAX_FAILED_OFFSETS && self.range.contains(&offset))
    }
}

/// Fences off the partition. It does nothing if the segment is no longer in use.
pub fn raise(shard: &Shard, runtime: &mut PartitionRuntime, fault: SegmentFault) {
    let id = runtime.partition.id();
    let range = match fault.number {
        None => Offset::ZERO..runtime.partition.blocks().stored_until(),
        Some(number) => match runtime.live_segment(number) {
            Some(segment) => segment.range.clone(),
            None => return,
        },
    };
    let admission = runtime.handle.admission();
    let error = explain(&admission.name, id, &fault.error);
    if let Some(replication) = shard.replication() {
        replication.note_fault(&error);
    }
    let fence = &mut runtime.fence;
    if !fence.is_raised() {
        admission.note_fenced(true);
    }
    let known = (fence.segments.iter()).position(|it| it.number == fault.number);
    let at = known.unwrap_or_else(|| {
        let namespace = &admission.namespace;
        tracing::error!(%error, %namespace, "a segment cannot be read");
        shard.prober.watch(id, fault.number, shard.shared.now());
        fence.segments.push(FencedSegment {
            number: fault.number,
            range,
            failed_offsets: Vec::new(),
            error: error.clone(),
        });
        fence.segments.len() - 1
    });
    let fenced = &mut fence.segments[at];
    fenced.error = error;
    if let Some(offset) = fault.offset.filter(|it| !fenced.has_failed_at(*it))
        && fenced.failed_offsets.len() < MAX_FAILED_OFFSETS
    {
        fenced.failed_offsets.push(offset);
    }
}

/// Takes one segment out of the fence. Returns whether it was the last.
pub(super) fn lift(runtime: &mut PartitionRuntime, number: Option<u64>) -> bool {
    let fence = &mut runtime.fence;
    debug_assert!(fence.find(number).is_some());
    fence.segments.retain(|it| it.number != number);
    if fence.is_raised() {
        return false;
    }
    *fence = Fence::default();
    let admission = runtime.handle.admission();
    admission.note_fenced(false);
    tracing::info!(
        topic = %admission.name,
        namespace = %admission.namespace,
        partition = runtime.partition.id().index,
        "a partition is no longer fenced off"
    );
    true
}

/// The error for damage has its fix already.
fn explain(topic: &str, id: PartitionId, cause: &Error) -> Error {
    let fix = match cause.kind() {
        ErrorKind::Io => {
            ". Check the disk and the file's permissions; Tolva keeps retrying the read"
        }
        _ => "",
    };
    let index = id.index;
    let message = format!("partition {index} of {topic:?} is fenced off: {cause}{fix}");
    Error::new(cause.kind(), message)
}
