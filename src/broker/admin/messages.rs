//! Single messages: finding one, saying where it stands, cancelling it and making it due.
//!
//! No index leads from a key or a header to its messages, so whatever has to read a backlog stops
//! after a bounded part of it.

use std::cell::Cell;
use std::collections::HashMap;

use super::paging::{self, Filter};
use crate::blocking::blocking_forms;
use crate::broker::{Group, Topic};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::{ConnectionId, MessageId, Offset};
use crate::model::page::{Cursor, MessagePage};
use crate::model::rights::Right;
use crate::model::status::{MessageState, MessageStatus};
use crate::model::stored::StoredMessage;
use crate::partition::{AdminOutcome, Page};
use crate::shard::operation;

/// How much of a backlog one call reads.
const MAX_READ_MESSAGES: usize = 100_000;
const MAX_READ_BYTES: usize = 64 << 20;
/// A message that came from another queue is looked for among this many times as much.
const MOVED_MULTIPLE: usize = 16;
const PAGE_MESSAGES: usize = 1000;

/// A filter that gives up after a bounded amount of reading.
pub struct BoundedFilter<F> {
    accepts: F,
    seen: Seen,
}

#[derive(Default)]
struct Seen {
    messages: Cell<usize>,
    bytes: Cell<usize>,
}

impl Seen {
    fn add(&self, message: &StoredMessage) {
        self.messages.update(|count| count + 1);
        self.bytes.update(|bytes| bytes + message.bytes.len());
    }

    fn is_over(&self, multiple: usize) -> bool {
        self.messages.get() >= multiple * MAX_READ_MESSAGES
            || self.bytes.get() >= multiple * MAX_READ_BYTES
    }
}

impl<F: Fn(&StoredMessage) -> bool> BoundedFilter<F> {
    pub fn new(accepts: F) -> Self {
        let seen = Seen::default();
        Self { accepts, seen }
    }
}

impl<F: Fn(&StoredMessage) -> bool> Filter for BoundedFilter<F> {
    fn accepts(&self, message: &StoredMessage) -> bool {
        self.seen.add(message);
        (self.accepts)(message)
    }

    fn has_seen_enough(&self) -> bool {
        self.seen.is_over(1)
    }
}

impl Group {
    /// Removes one message from this group, as durably as the topic keeps messages. A consumer that
    /// holds it is not interrupted, and its receipt becomes stale.
    ///
    /// It fails with [`ErrorKind::NotFound`] if the group has settled the message.
    pub async fn cancel_async(&self, id: MessageId) -> Result<()> {
        self.topic().require(Right::Admin)?;
        let message = self.find(id).await?;
        let handle = self.topic().handle(message.partition())?;
        let group = self.id();
        let outcome = handle.call(operation::CancelMessage { group, message });
        self.check_intervention(id, outcome.await?)?;
        self.audit("cancel", 1);
        Ok(())
    }

    /// Ends a message's delay or backoff, for this group. It still waits for the earlier messages
    /// with its ordering key.
    pub async fn make_due_async(&self, id: MessageId) -> Result<()> {
        self.topic().require(Right::Admin)?;
        let message = self.find(id).await?;
        let handle = self.topic().handle(message.partition())?;
        let group = self.id();
        let outcome = handle.call(operation::MakeMessageDue { group, message });
        self.check_intervention(id, outcome.await?)?;
        self.audit("make due", 1);
        Ok(())
    }

    fn check_intervention(&self, id: MessageId, outcome: AdminOutcome) -> Result<()> {
        let cause = match outcome {
            AdminOutcome::Done => return Ok(()),
            AdminOutcome::Gone => return Err(self.no_message(id)),
            AdminOutcome::Leased => "is in flight, so it has no delay that could be ended",
            AdminOutcome::InTransaction => {
                "belongs to a prepared transaction; roll the transaction back first"
            }
        };
        Err(Error::new(
            ErrorKind::Conflict,
            format!("message {id} {cause}"),
        ))
    }

    fn no_message(&self, id: MessageId) -> Error {
        let topic = self.topic().name();
        let message = format!(
            "{topic:?} has no unsettled message {id}; it may have been acked, dead-lettered or moved"
        );
        Error::new(ErrorKind::NotFound, message)
    }

    pub(crate) async fn inspect(&self, id: MessageId) -> Result<(StoredMessage, MessageStatus)> {
        self.topic().require(Right::Consume)?;
        let message = self.find(id).await?;
        let status = self.statuses(std::slice::from_ref(&message)).await?.pop();
        Ok((
            message,
            status.flatten().ok_or_else(|| self.no_message(id))?,
        ))
    }

    async fn read_page(&self, partition: u32, from: Offset, max_messages: usize) -> Result<Page> {
        let read = operation::Read {
            group: Some(self.id()),
            from,
            max_messages,
        };
        self.topic().handle(partition)?.call(read).await
    }

    /// An id says where its message was first stored. If it has been moved since, only reading the
    /// moved messages finds it.
    async fn find(&self, id: MessageId) -> Result<StoredMessage> {
        if self.is_position() {
            return Err(Error::invalid(format!(
                "group {:?} only stores the offsets of a Kafka consumer group, so it has no \
                 messages",
                self.name()
            )));
        }
        let partitions = self.topic().shared_config().partitions;
        let has_id = |message: &StoredMessage| message.id() == id;
        let mut native = None;
        if id.partition.topic == self.topic().id() && id.partition.index < partitions {
            let page = self.read_page(id.partition.index, id.offset.min(Offset::LIMIT), 1);
            match page.await?.messages.into_iter().find(has_id) {
                Some(message) if message.attributes().origin.is_some() => return Ok(message),
                found => native = found,
            }
        }
        let seen = Seen::default();
        for partition in 0..partitions {
            let handle = self.topic().handle(partition)?;
            let group = self.id();
            let mut from = Offset::ZERO;
            while let Some(moved) = handle.call(operation::FindMoved { group, from }).await? {
                let page = self.read_page(partition, moved, PAGE_MESSAGES).await?;
                page.messages.iter().for_each(|it| seen.add(it));
                let mut moved_here = page
                    .messages
                    .into_iter()
                    .filter(|it| it.attributes().origin.is_some());
                match moved_here.find(has_id) {
                    // Another broker may have given out the same id.
                    Some(_) if native.is_some() => {
                        let message = format!(
                            "two messages have the id {id}, because one of them was imported or \
                             copied from elsewhere"
                        );
                        return Err(Error::new(ErrorKind::Conflict, message));
                    }
                    Some(message) => return Ok(message),
                    None => {}
                }
                if seen.is_over(MOVED_MULTIPLE) {
                    let message = format!(
                        "message {id} is not among the oldest {} messages that came from other \
                         queues; search for it by its id",
                        seen.messages.get()
                    );
                    return native.ok_or_else(|| Error::new(ErrorKind::NotFound, message));
                }
                from = page.next.max(moved.next());
            }
        }
        native.ok_or_else(|| self.no_message(id))
    }

    /// The status of each of a page's messages, unless it has been settled meanwhile.
    pub(crate) async fn statuses(
        &self,
        page: &[StoredMessage],
    ) -> Result<Vec<Option<MessageStatus>>> {
        if self.is_position() {
            return Ok(vec![None; page.len()]);
        }
        let mut statuses = Vec::with_capacity(page.len());
        let seen = Seen::default();
        for messages in page.chunk_by(|one, next| one.partition == next.partition) {
            let ask = operation::GetStatuses {
                group: self.id(),
                messages: messages.to_vec(),
            };
            let found = self
                .topic()
                .handle(messages[0].partition())?
                .call(ask)
                .await?;
            let in_doubt = messages.iter().zip(&found);
            let in_doubt =
                in_doubt.filter(|(_, it)| it.as_ref().is_some_and(|it| it.may_be_blocked));
            let in_doubt = Vec::from_iter(in_doubt.map(|(message, _)| message));
            let firsts = self.find_first_of_keys(&in_doubt, &seen).await?;
            for (message, found) in messages.iter().zip(found) {
                statuses.push(found.map(|mut found| {
                    let first = message.ordering_key().and_then(|key| firsts.get(key));
                    if found.may_be_blocked && first.is_some_and(|it| *it < message.offset) {
                        found.status.state = MessageState::Blocked;
                    }
                    found.status
                }));
            }
        }
        Ok(statuses)
    }

    /// For the key of each of `messages`, the first offset that is known to have it.
    async fn find_first_of_keys<'a>(
        &self,
        messages: &[&'a StoredMessage],
        seen: &Seen,
    ) -> Result<HashMap<&'a [u8], Offset>> {
        let mut firsts = HashMap::new();
        for message in messages {
            let key = message.ordering_key().unwrap_or_default();
            firsts.entry(key).or_insert(message.offset);
        }
        let Some(last) = messages.last() else {
            return Ok(firsts);
        };
        let mut page = Page::default();
        while !page.is_last && page.next < last.offset && !seen.is_over(1) {
            page = self
                .read_page(last.partition(), page.next, PAGE_MESSAGES)
                .await?;
            for earlier in &page.messages {
                seen.add(earlier);
                if let Some(first) = earlier.ordering_key().and_then(|key| firsts.get_mut(key)) {
                    *first = earlier.offset.min(*first);
                }
            }
        }
        Ok(firsts)
    }

    /// How many of its messages each connection has leased.
    pub(crate) async fn count_leases(&self) -> Result<HashMap<ConnectionId, u64>> {
        let mut counts = HashMap::new();
        if !self.is_position() {
            let count = operation::CountLeases { group: self.id() };
            for (holder, leases) in self.topic().ask_all(count).await?.into_iter().flatten() {
                *counts.entry(holder).or_default() += leases;
            }
        }
        Ok(counts)
    }
}

blocking_forms!(Group {
    cancel = cancel_async(id: MessageId) -> Result<()>;
    make_due = make_due_async(id: MessageId) -> Result<()>;
});

impl Topic {
    /// A page of all that it retains, partition by partition.
    pub(crate) async fn browse(&self, from: Cursor, max_messages: usize) -> Result<MessagePage> {
        self.require(Right::Consume)?;
        let all = paging::Unsettled::From(Vec::new());
        let handles = &self.state_owned().handles;
        paging::browse(handles, all, from, max_messages, &|_: &StoredMessage| true).await
    }
}
