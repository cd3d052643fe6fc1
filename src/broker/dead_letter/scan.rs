//! Reads a dead-letter queue in batches, without leasing anything.

use std::ops::Range;

use crate::broker::Queue;
use crate::broker::admin::paging;
use crate::model::error::Result;
use crate::model::ids::Offset;
use crate::model::stored::StoredMessage;

/// One pass over the unsettled messages of a queue, partition by partition and oldest first.
///
/// It stops at the end offsets that the queue had when the scan started. A message that is
/// redriven and fails again comes back after those offsets, so a redrive never loops.
pub struct Scan<'a> {
    queue: &'a Queue,
    /// What is left to read in each partition. The current partition is the last.
    unread: Vec<(u32, Range<Offset>)>,
}

/// Messages from one partition of a dead-letter queue, oldest first.
pub struct Batch {
    pub partition: u32,
    pub letters: Vec<StoredMessage>,
}

impl<'a> Scan<'a> {
    /// With `ends`, it stops at those offsets, which are by partition.
    pub async fn start(queue: &'a Queue, ends: Option<&[u64]>) -> Result<Self> {
        let partitions = queue.offsets_async().await?.into_iter().rev();
        let unread = partitions.map(|it| {
            let given = |ends: &[u64]| ends.get(it.partition as usize).copied().unwrap_or(0);
            let end = ends.map_or(it.end, given);
            (it.partition, Offset(it.committed)..Offset(end))
        });
        Ok(Self {
            queue,
            unread: unread.collect(),
        })
    }

    /// Returns from 1 to `max_messages` of the messages that `keep` accepts, or `None` at the end.
    pub async fn next_batch(
        &mut self,
        max_messages: usize,
        keep: impl Fn(&StoredMessage) -> bool,
    ) -> Result<Option<Batch>> {
        while let Some((partition, Range { start, end })) = self.unread.pop() {
            if start >= end {
                continue;
            }
            // Messages after the end count towards the page, so that the read stops there.
            let mut page = paging::read_partition(
                &*self.queue.topic().handle(partition)?,
                Some(self.queue.id()),
                start,
                max_messages,
                &|message: &StoredMessage| message.offset >= end || keep(message),
            )
            .await?;
            if !page.is_last {
                self.unread.push((partition, page.next..end));
            }
            page.messages.retain(|message| message.offset < end);
            if !page.messages.is_empty() {
                return Ok(Some(Batch {
                    partition,
                    letters: page.messages,
                }));
            }
        }
        Ok(None)
    }
}
