//! Reading the log by offset. This leases nothing, and changes nothing durable.

use bytes::Bytes;

use super::messages::MessageLog;
use crate::model::clock::Aging;
use crate::model::ids::Offset;
use crate::model::time::{Time, WallTime};
use crate::partition::Stall;

/// What a run costs its reader beyond its messages.
const RUN_BYTES: usize = 64;
/// A reader converts a run in one step, so one of several messages is no longer than this.
const MAX_RUN_BYTES: usize = 128 << 10;

/// Packed messages with consecutive offsets, which share their block's memory.
pub struct PackedRange {
    pub first: Offset,
    pub wall_time: WallTime,
    pub bytes: Bytes,
}

pub struct FetchResult {
    pub from: Offset,
    pub runs: Vec<PackedRange>,
    /// Where to continue reading from.
    pub next: Offset,
    /// False if `from` is past the end, or if messages at or after it have been removed from the
    /// start of the log.
    pub is_in_range: bool,
    /// The offsets that the partition holds.
    pub start: Offset,
    pub end: Offset,
}

/// Reads as much of `max_bytes` as is in memory, and gets past at least one message. With no
/// `max_bytes`, or from outside the log, it reads nothing.
pub fn fetch(
    log: &mut MessageLog,
    from: Offset,
    max_bytes: Option<usize>,
) -> Result<FetchResult, Stall> {
    let end = log.committed();
    let mut fetched = FetchResult {
        from,
        runs: Vec::new(),
        next: from,
        is_in_range: log.can_read_from(from),
        start: log.start(),
        end,
    };
    let Some(max_bytes) = max_bytes.filter(|_| fetched.is_in_range && from < end) else {
        return Ok(fetched);
    };
    let mut bytes = 0;
    while let Some(mut run) = { log.retained().runs_in(fetched.next..end).next() } {
        while !run.is_empty() {
            let block = match log.block(run.start) {
                Err(stall) if fetched.next == from => return Err(stall),
                Ok(block) if fetched.runs.is_empty() || bytes < max_bytes => block,
                _ => return Ok(fetched),
            };
            let in_block = run.start..run.end.min(block.range().end);
            let room = max_bytes.saturating_sub(bytes).min(MAX_RUN_BYTES);
            let mut chunks = block.chunks_of(in_block, room);
            let chunk = chunks.next().expect("the block has the offset");
            // A replayed dead letter is only for one group. A block has only such messages, or
            // none.
            if block.audience_of(chunk.start).is_none() {
                let packed = PackedRange {
                    first: chunk.start,
                    wall_time: block.wall_time(),
                    bytes: block.bytes_of(chunk.clone()),
                };
                bytes += packed.bytes.len() + RUN_BYTES;
                fetched.runs.push(packed);
            }
            run.start = chunk.end;
            fetched.next = chunk.end;
        }
    }
    fetched.next = end;
    Ok(fetched)
}

/// The message whose age the stats last reported, and when it was due. With this, the next report
/// does not have to read that message from disk again.
#[derive(Default)]
pub struct AgeCache(Option<(Offset, Time)>);

impl AgeCache {
    pub fn clear(&mut self) {
        self.0 = None;
    }

    /// How long the message at `offset` has been due.
    pub fn age_ms(
        &mut self,
        offset: Offset,
        log: &MessageLog,
        aging: &Aging,
        now: Time,
    ) -> Result<u64, Stall> {
        let due = match self.0 {
            Some((cached, due)) if cached == offset => due,
            _ => log.first_due(offset, aging).ok_or(Stall::OnDisk(offset))?,
        };
        self.0 = Some((offset, due));
        Ok((now - due).as_millis() as u64)
    }
}
