//! Reads a whole partition or backlog, page by page.

use crate::{Cursor, Group, Position, Result, StoredMessage, Topic};

const PAGE_MESSAGES: usize = 100;

/// Every message that a partition retains.
pub async fn read_all(topic: &Topic, partition: u32) -> Result<Vec<StoredMessage>> {
    let mut messages = Vec::new();
    let mut from = Position::Earliest;
    loop {
        let page = topic.read_async(partition, from, PAGE_MESSAGES).await?;
        if page.messages.is_empty() {
            return Ok(messages);
        }
        from = Position::Offset(page.next_offset);
        messages.extend(page.messages);
    }
}

/// Every message that a group has not settled.
pub async fn peek_all(group: &Group) -> Result<Vec<StoredMessage>> {
    let mut messages = Vec::new();
    let mut cursor = Some(Cursor::default());
    while let Some(from) = cursor {
        let page = group.peek_async(from, PAGE_MESSAGES).await?;
        messages.extend(page.messages);
        cursor = page.next;
    }
    Ok(messages)
}
