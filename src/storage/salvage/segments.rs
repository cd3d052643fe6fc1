//! Reading a partition's segments from end to end: to see what they hold, and to copy it out of
//! damaged ones.

use std::ops::Range;
use std::rc::Rc;

use super::salvaged::{Basis, SalvagedPartition};
use crate::model::error::Result;
use crate::model::ids::{Offset, PartitionId};
use crate::partition::Block;
use crate::storage::dir::{CUT_SHORT, Dir, IO_BYTES};
use crate::storage::log::LogReader;
use crate::storage::segment::{Segment, Segments, read_blocks};

/// Visits the valid blocks of a segment, which ascend and are in its range. Returns whether all of
/// it is valid.
async fn scan(
    dir: &Dir,
    partition: PartitionId,
    segment: &Segment,
    mut visit: impl AsyncFnMut(Block) -> Result<()>,
) -> Result<bool> {
    let faults = dir.fault_count();
    let Some(file) = dir.find(segment.name(partition)).await? else {
        return Ok(false);
    };
    let length = file.length().await?.min(segment.length);
    let mut rest = segment.range.clone();
    let mut reader = LogReader::new(&file, 0, length);
    while reader.position() < length {
        let Some(frame) = reader.next().await? else {
            reader.report_damage().await?;
            continue;
        };
        let blocks = match read_blocks(frame.payload) {
            Ok(blocks) => blocks,
            Err(what) => file.report(frame.position, what).map(|()| Vec::new())?,
        };
        for block in blocks {
            if block.first < rest.start || block.range().end > rest.end {
                file.report(frame.position, "messages are out of order")?;
                break;
            }
            rest.start = block.range().end;
            visit(block).await?;
        }
    }
    if length < segment.length {
        file.report(length, CUT_SHORT)?;
    }
    Ok(dir.fault_count() == faults)
}

impl SalvagedPartition {
    /// Rebuilds a partition that has no snapshot out of its segment files, given by number and
    /// length.
    ///
    /// The input of a rewrite may still exist and overlap its output. Both have every retained
    /// message of that range, so either can be used.
    pub async fn adopt_segments(&mut self, dir: &Dir, files: Vec<(u64, u64)>) -> Result<()> {
        // The synced length is unknown, so a broken frame may be only a torn write. Its offsets are
        // listed as unknown.
        let id = self.partition.id();
        let dir = dir.lenient();
        let mut found = Vec::new();
        for (number, length) in files {
            let mut range = None::<Range<Offset>>;
            let mut messages = 0;
            let segment = Segment {
                number,
                range: Offset::ZERO..Offset::LIMIT,
                messages,
                length,
            };
            let measure = async |block: Block| {
                range.get_or_insert(block.range()).end = block.range().end;
                messages += block.len();
                Ok(())
            };
            let is_valid = scan(&dir, id, &segment, measure).await?;
            found.extend(range.map(|range| {
                (
                    Segment {
                        range,
                        messages,
                        ..segment
                    },
                    is_valid,
                )
            }));
        }
        found.sort_by_key(|(segment, _)| segment.range.start);
        for (segment, is_valid) in found {
            let from = self.partition.end();
            let adopt = async |block: Block| {
                let new = block.first.max(from)..block.range().end;
                if !new.is_empty() {
                    self.mark_unknown_until(new.start);
                    self.partition.adopt(if new == block.range() {
                        block
                    } else {
                        block.copy_range(new)
                    });
                }
                Ok(())
            };
            scan(&dir, id, &segment, adopt).await?;
            self.unusable
                .extend((!is_valid || segment.range.start < from).then_some(segment.number));
            self.segments.push(segment);
        }
        self.basis = Basis::Segments;
        self.assume_records_lost();
        Ok(())
    }

    /// Reads every segment that is still needed, and lists the retained messages that are nowhere.
    /// `progress` gets the length of each.
    pub async fn verify(&mut self, dir: &Dir, mut progress: impl FnMut(u64)) -> Result<()> {
        let id = self.partition.id();
        let retained = self.partition.retained();
        self.segments.retain(|segment| !segment.is_dead(retained));
        let mut reached = Offset::ZERO;
        let mut found = |run: Range<Offset>| {
            self.loss
                .gone
                .extend(retained.runs_in(reached..run.start.max(reached)));
            reached = reached.max(run.end);
        };
        let dir = if self.basis == Basis::Segments {
            dir.lenient()
        } else {
            dir.clone()
        };
        for segment in &self.segments {
            let note = async |block: Block| {
                found(block.range());
                Ok(())
            };
            if !scan(&dir, id, segment, note).await? {
                self.unusable.push(segment.number);
            }
            progress(segment.length);
        }
        self.partition
            .blocks()
            .unstored(retained)
            .iter()
            .for_each(|block| found(block.range()));
        found(Offset::LIMIT..Offset::LIMIT);
        Ok(())
    }

    /// Replaces each unusable segment with new ones that have its retained messages.
    pub async fn copy_unusable(&mut self, dir: &Dir, writer: &Segments) -> Result<()> {
        let id = self.partition.id();
        let retained = self.partition.retained();
        let dir = dir.lenient();
        let mut from = Offset::ZERO;
        for segment in std::mem::take(&mut self.segments) {
            let end = segment.range.end;
            if self.unusable.contains(&segment.number) {
                let mut copies = Vec::new();
                let mut blocks = Vec::new();
                let mut bytes = 0;
                let copy = async |block: Block| {
                    let wanted = block.first.max(from)..block.range().end.max(from);
                    blocks.extend(
                        retained
                            .runs_in(wanted)
                            .map(|run| Rc::new(block.copy_range(run))),
                    );
                    bytes += block.memory_bytes();
                    if bytes >= 4 * IO_BYTES {
                        bytes = 0;
                        writer
                            .append(id, &mut copies, &std::mem::take(&mut blocks))
                            .await?;
                    }
                    Ok(())
                };
                scan(&dir, id, &segment, copy).await?;
                writer.append(id, &mut copies, &blocks).await?;
                self.segments.extend(copies);
            } else {
                self.segments.push(segment);
            }
            from = from.max(end);
        }
        Ok(())
    }
}
