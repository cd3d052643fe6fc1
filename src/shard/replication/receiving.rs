//! Brings a standby's partition up to date from the [pieces](super::sending) that a leader sends.
//!
//! New messages are *staged* beside the partition, in segments of their own if there are many. They
//! stay if the transfer breaks off, so the next one goes on from there. The last piece replaces the
//! partition with the sender's, which keeps the messages that the old one had.
//!
//! That is safe at any moment, for one partition by itself. The new state has committed, and the
//! records that it already shows are skipped when the log brings them.
//!
//! Invariant: a staging has every message from `base` up to `until` that is retained after the
//! record numbered `index`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::lock::Mutex;

use super::sending::{Offered, Piece};
use super::standby::{note_change, wait_for_memory};
use crate::model::codec::{Decoded, Malformed};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::{Offset, PartitionId};
use crate::partition::{Block, Partition};
use crate::shard::Shard;
use crate::shard::persistence::disk_space::retry_when_full;
use crate::shard::runtime::PartitionRuntime;
use crate::storage::{Recovered, Segment, read_parts};

/// Staged messages go to a segment once they are this share of a full one.
const FLUSH_SHARE: u64 = 16;

#[derive(Default)]
pub struct Incoming {
    stagings: RefCell<BTreeMap<PartitionId, Staging>>,
    /// One piece is taken in at a time.
    busy: Mutex<()>,
}

struct Staging {
    /// The partition's end when the staging began.
    base: Offset,
    until: Offset,
    index: u64,
    segments: Vec<Segment>,
    /// They follow the segments.
    blocks: Vec<Rc<Block>>,
}

/// A partition's last record and its end.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Progress {
    index: u64,
    end: Offset,
}

fn progress_of(runtime: &mut PartitionRuntime) -> Progress {
    Progress {
        index: runtime.partition.record_index(),
        end: runtime.partition.end(),
    }
}

/// The offset from which the shard wants a partition's messages. `None` if it is not behind.
pub fn first_missing(shard: &Shard, offered: Offered) -> Option<Offset> {
    let own = shard.partitions.with(offered.partition, progress_of)?;
    let stagings = super::of(shard).incoming.stagings.borrow();
    let staging = stagings.get(&offered.partition);
    let staged_until = staging.filter(|it| it.base == own.end).map(|it| it.until);
    (own.index < offered.index).then(|| staged_until.unwrap_or(own.end))
}

/// Deletes what has been staged for the partitions that pass `test`.
pub fn discard_incoming(shard: &Shard, test: impl Fn(PartitionId) -> bool) {
    let mut stagings = super::of(shard).incoming.stagings.borrow_mut();
    for (id, staging) in stagings.extract_if(.., |id, _| test(*id)) {
        discard(shard, id, staging.segments);
    }
}

fn discard(shard: &Shard, id: PartitionId, segments: Vec<Segment>) {
    shard.expect_store().checkpointer.discard(id, segments);
}

fn out_of_step() -> Error {
    let message = "a partition has changed since its transfer began";
    Error::new(ErrorKind::Conflict, message)
}

/// Takes in one piece. It must not be cancelled. After an error, the sender starts again.
pub async fn receive(shard: &Rc<Shard>, piece: Piece) -> Result<()> {
    let incoming = &super::of(shard).incoming;
    let _busy = incoming.busy.lock().await;
    wait_for_memory(shard).await;
    let id = piece.partition;
    let own = shard.partitions.with(id, progress_of);
    discard_incoming_if_stale(shard, id, own);
    let Some(own) = own.filter(|own| own.index < piece.index) else {
        return Ok(());
    };
    let staging = incoming.stagings.borrow_mut().remove(&id);
    let mut staging = staging.unwrap_or(Staging {
        base: own.end,
        until: own.end,
        index: own.index,
        segments: Vec::new(),
        blocks: Vec::new(),
    });
    // An earlier state may retain messages that the staging lacks.
    let follows = piece.from == staging.until && piece.index >= staging.index;
    let outcome = match &piece.state {
        _ if !follows => Err(out_of_step()),
        None => stage(shard, &mut staging, piece).await,
        Some(state) => {
            staging.blocks.extend(piece.blocks);
            return finish(shard, id, own, staging, state).await;
        }
    };
    incoming.stagings.borrow_mut().insert(id, staging);
    outcome
}

fn discard_incoming_if_stale(shard: &Shard, id: PartitionId, own: Option<Progress>) {
    let mut stagings = super::of(shard).incoming.stagings.borrow_mut();
    let is_stale = |_: &_, it: &mut Staging| own.is_none_or(|own| own.end != it.base);
    for (_, staging) in stagings.extract_if(id..=id, is_stale) {
        discard(shard, id, staging.segments);
    }
}

async fn stage(shard: &Rc<Shard>, staging: &mut Staging, piece: Piece) -> Result<()> {
    staging.until = piece.until;
    staging.index = piece.index;
    staging.blocks.extend(piece.blocks);
    let bytes: usize = staging.blocks.iter().map(|it| it.memory_bytes()).sum();
    if bytes as u64 >= shard.expect_store().sizes.segment_bytes / FLUSH_SHARE {
        append(
            shard,
            piece.partition,
            &mut staging.segments,
            &staging.blocks,
        )
        .await?;
        staging.blocks.clear();
    }
    Ok(())
}

/// Adds `blocks` to `segments`, wholly or not at all.
async fn append(
    shard: &Rc<Shard>,
    id: PartitionId,
    segments: &mut Vec<Segment>,
    blocks: &[Rc<Block>],
) -> Result<()> {
    let files = &shard.expect_store().segments;
    let try_append = async || {
        let mut written = segments.clone();
        let Err(error) = files.append(id, &mut written, blocks).await else {
            return Ok(written);
        };
        (segments.last().iter()).for_each(|last| files.forget_index(id, last));
        for unused in &written[segments.len()..] {
            files.remove(id, unused).await;
        }
        Err(error)
    };
    *segments = retry_when_full(shard, try_append).await?;
    Ok(())
}

/// Replaces the partition, unless it has changed since `own`.
async fn finish(
    shard: &Rc<Shard>,
    id: PartitionId,
    own: Progress,
    staging: Staging,
    state: &[u8],
) -> Result<()> {
    // A checkpoint would put back the list of segments that it began with.
    let _paused = shard.expect_store().checkpointer.pause().await;
    let old_tail = |runtime: &mut PartitionRuntime| {
        let partition = &runtime.partition;
        partition.blocks().unstored(partition.retained())
    };
    let mut tail = shard.partitions.with(id, old_tail).unwrap_or_default();
    let mut segments = Vec::new();
    let mut outcome = Ok(());
    if !staging.segments.is_empty() {
        outcome = append(shard, id, &mut segments, &std::mem::take(&mut tail)).await;
        segments.extend(staging.segments);
    }
    tail.extend(staging.blocks);

    let replace = |runtime: &mut PartitionRuntime| {
        if progress_of(runtime) != own || super::of(shard).primary_boot().is_some() {
            return Err(out_of_step());
        }
        let old = &runtime.partition;
        let stored_until = (segments.last()).map_or(old.blocks().stored_until(), |it| it.range.end);
        let messages_before = old.retained().len();
        runtime.partition = rebuild(old, state, stored_until, tail).map_err(|what| {
            let message = format!("a partition's state from another node is unusable: {what}");
            Error::new(ErrorKind::Invalid, message)
        })?;
        runtime.segments.append(&mut segments);
        note_change(shard, runtime, messages_before);
        shard.expect_store().checkpointer.note_shrunk(id);
        Ok(())
    };
    let outcome = outcome.and_then(|()| shard.partitions.with(id, replace).unwrap_or(Ok(())));
    discard(shard, id, segments);
    outcome
}

fn rebuild(
    old: &Partition,
    state: &[u8],
    stored_until: Offset,
    tail: Vec<Rc<Block>>,
) -> Decoded<Partition> {
    let mut partition = old.blank_replica();
    partition.mark_stored(stored_until);
    let mut recovered = Recovered {
        partition: &mut partition,
        segments: &mut Vec::new(),
    };
    read_parts(state, |part| recovered.restore(part))?;
    let mut restored = 0;
    for block in partition.retained_parts(tail.into_iter(), stored_until) {
        restored += block.len();
        partition.restore_block(block)?;
    }
    let unstored = stored_until..partition.end().max(stored_until);
    if restored != partition.retained().count_in(unstored) {
        return Err(Malformed("it retains a message that has not been sent"));
    }
    Ok(partition)
}
