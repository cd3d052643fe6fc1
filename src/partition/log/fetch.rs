//! The partition as a log, for readers that keep their own places.

use std::ops::Range;

use bytes::Bytes;

use crate::model::ids::Offset;
use crate::model::time::WallTime;
use crate::partition::{Partition, Stall};

/// What a run costs its reader beyond its messages.
const RUN_BYTES: usize = 64;

/// Packed messages with consecutive offsets, which share their block's memory.
pub struct PackedRange {
    pub first: Offset,
    pub wall_time: WallTime,
    pub bytes: Bytes,
}

pub struct FetchResult {
    pub from: Offset,
    pub runs: Vec<PackedRange>,
    /// Where to read on from.
    pub next: Offset,
    /// False if `from` is past the end, or if messages at or after it have been removed from the
    /// start of the log.
    pub is_in_range: bool,
    /// The offsets that the partition holds.
    pub start: Offset,
    pub end: Offset,
}

impl Partition {
    /// Whether a reader can go on from an offset and miss nothing before the start.
    ///
    /// That holds below the start too, if the offsets in between were only skipped after a crash or
    /// a restore.
    pub(in crate::partition) fn can_read_from(&self, from: Offset) -> bool {
        (self.start().min(self.removed_until)..=self.committed).contains(&from)
    }

    /// Takes on a snapshot's `removed_until`.
    pub fn restore_removed_until(&mut self, offset: Offset) {
        self.removed_until = offset;
    }

    /// Reads as much of `most_bytes` as is in memory, and gets past at least one message. With
    /// none, or from outside the log, it reads nothing.
    pub fn fetch(&mut self, from: Offset, most_bytes: Option<usize>) -> Result<FetchResult, Stall> {
        let (start, end) = (self.start(), self.committed);
        let is_in_range = self.can_read_from(from);
        let (mut fetched, mut bytes) = (
            FetchResult {
                from,
                runs: Vec::new(),
                next: from,
                is_in_range,
                start,
                end,
            },
            0,
        );
        let Some(most_bytes) = most_bytes.filter(|_| is_in_range && from < end) else {
            return Ok(fetched);
        };
        for Range {
            start: mut at,
            end: gap,
        } in self.retained.runs_in(from..end)
        {
            while at < gap {
                let block = match self.ring.block(at) {
                    Err(stall) if fetched.next == from => return Err(stall),
                    Ok(block) if fetched.runs.is_empty() || bytes < most_bytes => block,
                    _ => return Ok(fetched),
                };
                let mut pieces = block.pieces(
                    at..gap.min(block.range().end),
                    most_bytes.saturating_sub(bytes),
                );
                let piece = pieces.next().expect("the block has the offset");
                // Replays are for one group alone. A block that has any has nothing else.
                if block
                    .packed(at)
                    .attributes()
                    .is_none_or(|it| it.audience.is_none())
                {
                    let run = PackedRange {
                        first: at,
                        wall_time: block.wall_time(),
                        bytes: block.bytes_of(piece.clone()),
                    };
                    bytes += run.bytes.len() + RUN_BYTES;
                    fetched.runs.push(run);
                }
                (at, fetched.next) = (piece.end, piece.end);
            }
        }
        Ok(FetchResult {
            next: end,
            ..fetched
        })
    }
}
