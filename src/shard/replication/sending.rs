//! Reads what another node lacks of a partition: the retained messages from some offset on, and
//! then the partition's state.
//!
//! The partition goes on changing meanwhile. Its state is taken last, and retains no message that
//! an earlier piece left out, since a message that has been removed never comes back.
//!
//! The caller must wait for the commit before it sends a piece.

use std::rc::Rc;

use bytes::Bytes;

use crate::model::codec::codec_struct;
use crate::model::error::Result;
use crate::model::gather::Gather;
use crate::model::ids::{Offset, PartitionId};
use crate::partition::Block;
use crate::shard::Shard;
use crate::shard::persistence::fence;
use crate::shard::runtime::PartitionRuntime;
use crate::storage::Image;

/// About the most messages that one piece has.
const PIECE_BYTES: usize = 1 << 20;

/// A partition that the sender has.
#[derive(Clone, Copy)]
pub struct Offered {
    pub partition: PartitionId,
    /// The index of its last record.
    pub index: u64,
    start: Offset,
    end: Offset,
    retained_bytes: u64,
}

impl Offered {
    /// About how much it retains from `from` on, if its messages are spread evenly.
    pub fn bytes_from(&self, from: Offset) -> u64 {
        let offsets = |from: Offset| u128::from(self.end.0.saturating_sub(from.0));
        let bytes = u128::from(self.retained_bytes) * offsets(from.max(self.start));
        bytes.checked_div(offsets(self.start)).unwrap_or(0) as u64
    }
}

pub struct Piece {
    pub partition: PartitionId,
    /// The index of the partition's last record when this was read.
    pub index: u64,
    /// It has every message from `from` up to `until` that was retained then.
    pub from: Offset,
    pub until: Offset,
    pub blocks: Vec<Rc<Block>>,
    /// The parts of a checkpoint, with no messages or segments. Only the last piece has them.
    pub state: Option<Bytes>,
}

codec_struct!(Offered {
    partition,
    index,
    start,
    end,
    retained_bytes
});
codec_struct!(Piece {
    partition,
    index,
    from,
    until,
    blocks,
    state
});

impl Piece {
    pub fn bytes(&self) -> usize {
        let blocks = self.blocks.iter().map(|block| block.memory_bytes());
        size_of::<Self>() + blocks.sum::<usize>() + self.state.as_ref().map_or(0, Bytes::len)
    }
}

/// The partitions of a stripe. It has `None` for each of the others, so that a caller can yield.
pub fn list_stripe(shard: &Shard, stripe: u32) -> impl Iterator<Item = Option<Offered>> {
    let stripes = super::of(shard).stripes;
    shard.partitions.ids().map(move |partition| {
        let offer = |runtime: &mut PartitionRuntime| Offered {
            partition,
            index: runtime.partition.record_index(),
            start: runtime.partition.retained().first().unwrap_or_default(),
            end: runtime.partition.end(),
            retained_bytes: runtime.partition.retained_bytes(),
        };
        (partition.stripe(stripes) == stripe).then(|| shard.partitions.with(partition, offer))?
    })
}

/// The next pieces from `from` on. There are none if the partition has been deleted.
pub async fn read_pieces(shard: &Rc<Shard>, id: PartitionId, from: Offset) -> Result<Vec<Piece>> {
    loop {
        let next = shard.partitions.with(id, |runtime| {
            runtime.append_to_log(shard.log());
            let partition = &runtime.partition;
            let next = partition.retained().next_from(from);
            let stored = next.filter(|offset| *offset < partition.blocks().stored_until());
            stored.ok_or_else(|| last_pieces(runtime, from))
        });
        let offset = match next {
            None => return Ok(Vec::new()),
            Some(Err(last_pieces)) => return Ok(last_pieces),
            Some(Ok(offset)) => offset,
        };
        let loaded = shard.expect_store().loader.read(shard, id, offset).await;
        let piece = shard.partitions.with(id, |runtime| match loaded {
            Ok(blocks) => Some(Ok(stored_piece(runtime, from, blocks))),
            // It has been settled meanwhile, and its segment deleted.
            Err(_) if !runtime.partition.retained().contains(offset) => None,
            Err(fault) => {
                let error = fault.error.clone();
                fence::raise(shard, runtime, fault);
                Some(Err(error))
            }
        });
        if let Some(piece) = piece.flatten() {
            return Ok(vec![piece?]);
        }
    }
}

fn stored_piece(runtime: &PartitionRuntime, from: Offset, loaded: Vec<Block>) -> Piece {
    let partition = &runtime.partition;
    Piece {
        partition: partition.id(),
        index: partition.record_index(),
        from,
        until: loaded.last().map_or(from, |last| last.range().end),
        blocks: partition.retained_parts(loaded.into_iter().map(Rc::new), from),
        state: None,
    }
}

/// The messages that no segment has, and the state.
fn last_pieces(runtime: &PartitionRuntime, from: Offset) -> Vec<Piece> {
    let partition = &runtime.partition;
    let mut snapshot = partition.snapshot();
    let empty_piece = |from| Piece {
        partition: partition.id(),
        index: partition.record_index(),
        from,
        until: from,
        blocks: Vec::new(),
        state: None,
    };
    let mut pieces = Vec::new();
    let mut piece = empty_piece(from);
    let mut bytes = 0;
    for block in partition.retained_parts(snapshot.tail.drain(..), from) {
        bytes += block.memory_bytes();
        piece.until = block.range().end;
        piece.blocks.push(block);
        if bytes >= PIECE_BYTES {
            let next = empty_piece(piece.until);
            pieces.push(std::mem::replace(&mut piece, next));
            bytes = 0;
        }
    }
    let image = Image {
        partition: partition.id(),
        snapshot,
        segments: Vec::new(),
        stored_until: Offset::ZERO,
    };
    let mut state = Gather::default();
    image.parts().for_each(|put_part| put_part(&mut state));
    piece.state = Some(state.to_vec().into());
    pieces.push(piece);
    pieces
}
