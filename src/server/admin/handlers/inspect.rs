//! Read-only routes for messages and offsets.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::message::MessageOut;
use crate::broker::BoundedFilter;
use crate::model::config::Position;
use crate::model::error::{Error, Result};
use crate::model::header::HeaderValue;
use crate::model::ids::MessageId;
use crate::model::limits::{MAX_BATCH_MESSAGES, MAX_WAIT_MS};
use crate::model::page::{Cursor, MessagePage};
use crate::model::stats::{GroupOffsets, PartitionOffsets};
use crate::model::stored::StoredMessage;
use crate::server::admin::call::Call;
use crate::server::admin::input::{NoInput, Parsed};
use crate::server::header_json;
use crate::server::memory::MemoryWait;
use crate::server::waiting::checked_wait;

const DEFAULT_PAGE_MESSAGES: usize = 100;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Browse {
    #[schemars(range(min = 1, max = MAX_BATCH_MESSAGES), extend("default" = DEFAULT_PAGE_MESSAGES))]
    max_messages: Option<usize>,
    after: Option<Parsed<Cursor>>,
}

impl Browse {
    pub fn bounds(self) -> (Cursor, usize) {
        let from = self.after.map(|Parsed(cursor)| cursor).unwrap_or_default();
        (from, self.max_messages.unwrap_or(DEFAULT_PAGE_MESSAGES))
    }
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "MessagePage")]
pub struct MessagePageOut {
    messages: Vec<MessageOut>,
    next: Option<String>,
}

impl MessagePageOut {
    fn of(call: &Call<'_>, MessagePage { messages, next }: MessagePage) -> Self {
        Self {
            messages: call.show(messages),
            next: next.as_ref().map(Cursor::to_string),
        }
    }
}

/// With a filter, a call reads a bounded part of the backlog. So a page may be short or empty, and
/// still have a `next`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Peek {
    #[schemars(range(min = 1, max = MAX_BATCH_MESSAGES), extend("default" = DEFAULT_PAGE_MESSAGES))]
    max_messages: Option<usize>,
    after: Option<Parsed<Cursor>>,
    /// Returns only the messages with this ordering key.
    ordering_key: Option<String>,
    /// Returns only the messages that have a header with this name.
    header: Option<String>,
    /// Returns only the messages in which the header named by `header` has this value. A value that
    /// is not text is compared in its JSON form.
    header_value: Option<String>,
    /// Returns only the message with this id.
    id: Option<MessageId>,
}

impl Peek {
    fn accepts(&self, message: &StoredMessage) -> bool {
        let has_value = |value: &HeaderValue| {
            self.header_value
                .as_ref()
                .is_none_or(|wanted| match value.as_bytes() {
                    Some(bytes) => bytes == wanted.as_bytes(),
                    None => header_json::to_json(value) == *wanted,
                })
        };
        let has_header = |wanted: &String| {
            (message.headers().iter()).any(|(name, value)| name == wanted && has_value(value))
        };
        (self.ordering_key.as_ref())
            .is_none_or(|key| message.ordering_key() == Some(key.as_bytes()))
            && self.id.is_none_or(|id| message.id() == id)
            && self.header.as_ref().is_none_or(has_header)
    }
}

pub async fn peek(call: &Call<'_>, mut peek: Peek) -> Result<MessagePageOut> {
    if peek.header.is_none() && peek.header_value.is_some() {
        return Err(Error::invalid(
            "headerValue needs header; give the name of the header to compare",
        ));
    }
    let browse = Browse {
        max_messages: peek.max_messages,
        after: peek.after.take(),
    };
    let (from, max_messages) = browse.bounds();
    let group = call.group()?;
    let read = async |most| {
        let filter = BoundedFilter::new(|message: &StoredMessage| peek.accepts(message));
        group.browse(from, most, &filter).await
    };
    let page = call
        .supervisor
        .fetch_page(max_messages, MemoryWait::Bounded, read, |page| {
            &page.messages
        });
    let MessagePage { messages, next } = page.await?;
    let statuses = group.statuses(&messages).await?;
    let unsettled = messages.into_iter().zip(statuses);
    let unsettled = unsettled.filter(|(_, status)| status.is_some() || group.is_position());
    let shown = unsettled.map(|(message, status)| MessageOut::with_status(message, status));
    Ok(MessagePageOut {
        messages: call.show(shown.collect()),
        next: next.as_ref().map(Cursor::to_string),
    })
}

pub async fn message(call: &Call<'_>, _: NoInput) -> Result<MessageOut> {
    let group = call.group()?;
    let id = call.names.item.parse()?;
    let find = async |_| group.inspect(id).await;
    let found = call
        .supervisor
        .fetch_page(1, MemoryWait::Bounded, find, |(it, _)| {
            std::slice::from_ref(it)
        });
    let (message, status) = found.await?;
    let mut shown = call.show(vec![MessageOut::with_status(message, Some(status))]);
    Ok(shown.remove(0))
}

pub async fn dead_letters(call: &Call<'_>, browse: Browse) -> Result<MessagePageOut> {
    let (from, max_messages) = browse.bounds();
    let list = async |most| call.group()?.dead_letters_async(from, most).await;
    call.supervisor
        .fetch_page(max_messages, MemoryWait::Bounded, list, |page| {
            &page.messages
        })
        .await
        .map(|page| MessagePageOut::of(call, page))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Read {
    #[schemars(extend("default" = 0))]
    partition: Option<u32>,
    /// Starts at this offset. Give at most one of `offset`, `timeMs` and `from`.
    offset: Option<u64>,
    /// Starts at the first message stored at or after this time.
    time_ms: Option<u64>,
    /// Starts at the earliest or the latest message. The default is the earliest.
    from: Option<End>,
    #[schemars(range(min = 1, max = MAX_BATCH_MESSAGES), extend("default" = DEFAULT_PAGE_MESSAGES))]
    max_messages: Option<usize>,
    /// How long to wait if no message is available.
    #[schemars(range(max = MAX_WAIT_MS), extend("default" = 0))]
    wait_ms: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "ReadFrom")]
enum End {
    Earliest,
    Latest,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "ReadPage")]
pub struct ReadPageOut {
    messages: Vec<MessageOut>,
    /// The offset at which the next read should start.
    next_offset: u64,
}

pub async fn read(call: &Call<'_>, read: Read) -> Result<ReadPageOut> {
    let from = match (read.offset, read.time_ms, read.from) {
        (None, None, None | Some(End::Earliest)) => Position::Earliest,
        (None, None, Some(End::Latest)) => Position::Latest,
        (Some(offset), None, None) => Position::Offset(offset),
        (None, Some(time_ms), None) => Position::TimeMs(time_ms),
        _ => return Err(Error::invalid("give only one of offset, timeMs and from")),
    };
    let topic = call.topic()?;
    let wait = checked_wait(read.wait_ms.unwrap_or(0))?;
    let partition = read.partition.unwrap_or(0);
    let max_messages = read.max_messages.unwrap_or(DEFAULT_PAGE_MESSAGES);
    let page = call
        .supervisor
        .read(&topic, partition, from, max_messages, wait)
        .await?;
    Ok(ReadPageOut {
        messages: call.show(page.messages),
        next_offset: page.next_offset,
    })
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}List")]
pub struct Offsets<T> {
    partitions: Vec<T>,
}

pub async fn topic_offsets(call: &Call<'_>, _: NoInput) -> Result<Offsets<PartitionOffsets>> {
    Ok(Offsets {
        partitions: call.topic()?.offsets_async().await?,
    })
}

pub async fn group_offsets(call: &Call<'_>, _: NoInput) -> Result<Offsets<GroupOffsets>> {
    Ok(Offsets {
        partitions: call.group()?.offsets_async().await?,
    })
}
