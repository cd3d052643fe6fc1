//! Reading the log by offset. This leases nothing, and changes nothing durable.

use std::sync::Arc;

use bytes::Bytes;

use super::messages::MessageLog;
use crate::model::clock::Aging;
use crate::model::ids::Offset;
use crate::model::time::{Time, WallTime};
use crate::partition::Stall;
use crate::records::{CompressedRecords, Compression};

/// What a run costs its reader beyond its messages.
const RUN_BYTES: usize = 64;
/// A reader converts a run in one step, so one of several messages is no longer than this.
const MAX_RUN_BYTES: usize = 128 << 10;

/// Messages with consecutive offsets, which share their block's memory.
pub struct PackedRange {
    pub first: Offset,
    pub wall_time: WallTime,
    /// It is empty if they are compressed.
    pub bytes: Bytes,
    /// A whole block, which may begin before the offset that was asked for.
    pub compressed: Option<Arc<CompressedRecords>>,
}

/// Whether a reader sees the messages of open transactions. None sees those of an aborted one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    Uncommitted,
    Committed,
}

#[derive(Clone, Copy)]
pub struct FetchOptions {
    /// With none, nothing is read.
    pub max_bytes: Option<usize>,
    pub isolation: Isolation,
    pub takes_zstd: bool,
}

/// The offsets that a partition holds.
#[derive(Clone, Copy)]
pub struct LogBounds {
    pub start: Offset,
    /// No message below this is in an open transaction.
    pub stable: Offset,
    pub end: Offset,
}

pub struct FetchResult {
    pub from: Offset,
    pub runs: Vec<PackedRange>,
    /// Where to continue reading from.
    pub next: Offset,
    /// False if `from` is past the end, or if messages at or after it have been removed from the
    /// start of the log.
    pub is_in_range: bool,
    pub bounds: LogBounds,
}

impl PackedRange {
    pub fn size(&self) -> usize {
        (self.compressed.as_ref()).map_or(self.bytes.len(), |it| it.bytes.len())
    }
}

impl LogBounds {
    pub fn of(log: &MessageLog) -> Self {
        Self {
            start: log.start(),
            stable: log.committed(),
            end: log.durable(),
        }
    }

    pub fn end_under(self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::Uncommitted => self.end,
            Isolation::Committed => self.stable,
        }
    }
}

/// Reads as much of `max_bytes` as is in memory. Only a first run that is one message, or is
/// compressed, may be larger. From outside the log, it reads nothing.
pub fn fetch(
    log: &mut MessageLog,
    from: Offset,
    options: FetchOptions,
) -> Result<FetchResult, Stall> {
    let bounds = LogBounds::of(log);
    let end = bounds.end_under(options.isolation);
    let mut fetched = FetchResult {
        from,
        runs: Vec::new(),
        next: from,
        is_in_range: log.can_read_from(from),
        bounds,
    };
    let Some(mut room) = (options.max_bytes).filter(|_| fetched.is_in_range && from < end) else {
        return Ok(fetched);
    };
    while let Some(offset) = log
        .retained()
        .next_from(fetched.next)
        .filter(|it| *it < end)
    {
        let range = match log.block(offset) {
            Ok(block) => block.range(),
            Err(stall) if fetched.next == from => return Err(stall),
            Err(_) => return Ok(fetched),
        };
        let retained = log.retained().runs_in(offset..range.end.min(end)).next();
        let retained = retained.expect("the offset is retained");
        let is_whole = retained.end == range.end
            && log.retained().count_in(range.start..offset) == offset - range.start;
        let block = log.block(offset)?;
        let is_readable = |it: &&Arc<CompressedRecords>| {
            is_whole && (options.takes_zstd || it.compression != Compression::Zstd)
        };
        let compressed = block.compressed().filter(is_readable).cloned();
        let taken = match compressed {
            Some(_) => range,
            None => (block.chunks_of(retained, room.min(MAX_RUN_BYTES)).next())
                .expect("the block has the offset"),
        };
        // A replayed dead letter is only for one group. A block has only such messages, or none.
        if block.audience_of(offset).is_none() {
            let run = PackedRange {
                first: taken.start,
                wall_time: block.wall_time(),
                bytes: match compressed {
                    Some(_) => Bytes::new(),
                    None => block.bytes_of(taken.clone()),
                },
                compressed,
            };
            if run.size() > room && !fetched.runs.is_empty() {
                return Ok(fetched);
            }
            room = room.saturating_sub(run.size() + RUN_BYTES);
            fetched.runs.push(run);
        }
        fetched.next = taken.end;
        if room == 0 && !fetched.runs.is_empty() {
            return Ok(fetched);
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
