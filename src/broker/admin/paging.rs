//! Reads messages a page at a time, without consuming them.

use std::sync::Arc;

use crate::model::error::Result;
use crate::model::ids::{GroupId, Offset};
use crate::model::limits::{self, MAX_BATCH_BYTES, MAX_BATCH_MESSAGES};
use crate::model::page::{Cursor, MessagePage};
use crate::model::stored::StoredMessage;
use crate::partition::Page;
use crate::shard::PartitionHandle;
use crate::shard::operation;

/// A page ends once it reaches this size. That leaves room in a reply for one message of the
/// maximum size.
const PAGE_BYTES: usize = MAX_BATCH_BYTES / 4;

/// Chooses among the messages that are read.
pub trait Filter {
    fn accepts(&self, message: &StoredMessage) -> bool;

    /// Whether the page must end, although it is not full.
    fn has_seen_enough(&self) -> bool {
        false
    }
}

impl<F: Fn(&StoredMessage) -> bool> Filter for F {
    fn accepts(&self, message: &StoredMessage) -> bool {
        self(message)
    }
}

pub fn check_page_size(max_messages: usize) -> Result<()> {
    limits::check_range(
        "maxMessages",
        max_messages as u64,
        1,
        MAX_BATCH_MESSAGES as u64,
    )
}

/// Reads up to `max_count` messages that `filter` accepts from one partition. It may load from disk
/// several times.
pub async fn read_partition(
    handle: &PartitionHandle,
    group: Option<GroupId>,
    from: Offset,
    max_count: usize,
    filter: &impl Filter,
) -> Result<Page> {
    let mut page = Page {
        next: from,
        ..Page::default()
    };
    let mut bytes = 0;
    while !page.is_last
        && page.messages.len() < max_count
        && bytes < PAGE_BYTES
        && !filter.has_seen_enough()
    {
        let part = handle
            .call(operation::Read {
                group,
                from: page.next,
                max_messages: max_count.max(64),
            })
            .await?;
        page.next = part.next;
        page.is_last = part.is_last;
        for message in part.messages.into_iter().filter(|it| filter.accepts(it)) {
            if page.messages.len() == max_count {
                return Ok(Page {
                    next: message.offset,
                    is_last: false,
                    ..page
                });
            }
            bytes += message.bytes.len();
            page.messages.push(message);
        }
    }
    Ok(page)
}

/// Which messages count as unsettled.
pub enum Unsettled {
    By(GroupId),
    /// Every retained message from the given offset on. There is one offset for each partition.
    From(Vec<Offset>),
}

/// Reads a page of the unsettled messages that `filter` accepts.
pub async fn browse(
    handles: &[Arc<PartitionHandle>],
    unsettled: Unsettled,
    mut from: Cursor,
    max_count: usize,
    filter: &impl Filter,
) -> Result<MessagePage> {
    check_page_size(max_count)?;
    let mut messages = Vec::new();
    while let Some(handle) = handles.get(from.partition as usize) {
        if messages.len() == max_count
            || filter.has_seen_enough()
            || messages
                .iter()
                .map(|it: &StoredMessage| it.bytes.len())
                .sum::<usize>()
                >= PAGE_BYTES
        {
            return Ok(MessagePage {
                messages,
                next: Some(from),
            });
        }
        let (group, first) = match &unsettled {
            Unsettled::By(group) => (Some(*group), Offset::ZERO),
            Unsettled::From(offsets) => (
                None,
                offsets
                    .get(from.partition as usize)
                    .copied()
                    .unwrap_or_default(),
            ),
        };
        let page = read_partition(
            handle,
            group,
            from.offset.max(first),
            max_count - messages.len(),
            filter,
        )
        .await?;
        messages.extend(page.messages);
        from = if page.is_last {
            Cursor {
                partition: from.partition + 1,
                offset: Offset::ZERO,
            }
        } else {
            Cursor {
                offset: page.next,
                ..from
            }
        };
    }
    Ok(MessagePage {
        messages,
        next: None,
    })
}
