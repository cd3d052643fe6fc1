//! Exporting messages a page at a time, and importing them a batch at a time.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::inspect::Browse;
use super::publish::check_fits_budget;
use crate::broker::Broker;
use crate::model::error::{ErrorKind, Result};
use crate::model::ids::{GroupId, PartitionId};
use crate::model::limits::MAX_WAIT_MS;
use crate::model::message::Message;
use crate::model::page::{Cursor, MessagePage};
use crate::model::rights::Right;
use crate::model::routing;
use crate::model::stored::StoredMessage;
use crate::server::admin::call::Call;
use crate::server::admin::exported::{ExportedMessage, ImportTarget};
use crate::server::admin::input::{self, Batch};
use crate::server::memory::{MemoryWait, Pool};
use crate::server::waiting::checked_wait;
use crate::shard::yield_if_due;

const DEFAULT_WAIT_MS: u64 = 5000;

#[derive(Serialize, JsonSchema)]
pub struct ExportPage {
    /// They are decoded only during serialization, which may be off the shard.
    #[serde(serialize_with = "serialize_exported")]
    #[schemars(with = "Vec<ExportedMessage>", description = "")]
    messages: Vec<StoredMessage>,
    next: Option<String>,
}

fn serialize_exported<S: Serializer>(
    messages: &[StoredMessage],
    out: S,
) -> Result<S::Ok, S::Error> {
    out.collect_seq(messages.iter().map(ExportedMessage::from))
}

pub async fn of_group(call: &Call<'_>, browse: Browse) -> Result<ExportPage> {
    let group = call.group()?;
    export(call, browse, async |from, most| {
        group.peek_async(from, most).await
    })
    .await
}

pub async fn of_topic(call: &Call<'_>, browse: Browse) -> Result<ExportPage> {
    let topic = call.topic()?;
    export(call, browse, async |from, most| {
        topic.browse(from, most).await
    })
    .await
}

async fn export(
    call: &Call<'_>,
    browse: Browse,
    read: impl AsyncFn(Cursor, usize) -> Result<MessagePage>,
) -> Result<ExportPage> {
    let (from, max_messages) = browse.bounds();
    let read = async |most| read(from, most).await;
    let page = call
        .supervisor
        .fetch_page(max_messages, MemoryWait::Bounded, read, |it| &it.messages);
    let MessagePage { messages, next } = page.await?;
    call.shown_bytes
        .set(messages.iter().map(|it| it.bytes.len()).sum());
    Ok(ExportPage {
        messages,
        next: next.as_ref().map(Cursor::to_string),
    })
}

/// A batch of exported messages. If any message is invalid, none is stored.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("examples" = [{"messages": [{"body": "hello"}]}]))]
#[schemars(rename = "ImportRequest")]
pub struct Import {
    messages: Batch<ExportedMessage>,
    /// How long to wait for space if the topic is full.
    #[schemars(range(max = MAX_WAIT_MS), extend("default" = DEFAULT_WAIT_MS))]
    wait_ms: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub struct Imported {
    /// The number of messages that were stored, counted from the start of the batch. If the topic
    /// filled up before the end of the batch, send the remaining messages again.
    imported: usize,
}

/// It needs `admin`, since it sets what otherwise only the broker does.
pub async fn import(call: &Call<'_>, import: Import) -> Result<Imported> {
    let topic = call.topic()?;
    topic.require(Right::Admin)?;
    topic.require(Right::Publish)?;
    let wait = checked_wait(import.wait_ms.unwrap_or(DEFAULT_WAIT_MS))?;
    let mut charge = call.supervisor.account.charge(Pool::Work);
    charge.grow(call.context, call.body.len()).await?;
    let target = ImportTarget {
        now: call.broker.shared().clock.wall_time(),
        partitions: topic.layout().0,
        may_name_users: call.broker.access().require_for_all(Right::Admin).is_ok(),
        home_of: &|topic, group, message| home_of(call.broker, topic, group, message),
    };
    let producer = topic.producer();
    let mut messages = Vec::new();
    for (index, exported) in import
        .messages
        .within_limit("messages")?
        .into_iter()
        .enumerate()
    {
        let message = exported.into_message(&target);
        let message = message.and_then(|it| producer.check(&it).map(|()| it));
        messages.push(message.map_err(|error| input::at("messages", index, &error))?);
        yield_if_due().await;
    }
    check_fits_budget(call, &messages)?;
    let mut imported = 0;
    for admitted in call.supervisor.admit(&producer, &messages, wait).await {
        match async { admitted?.await }.await {
            Ok(_) => imported += 1,
            // It is not known whether this one and the rest are stored.
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => return Err(error),
            Err(error) if imported == 0 => return Err(error),
            Err(_) => break,
        }
    }
    Ok(Imported { imported })
}

/// A dead letter can be replayed to its source, so importing one needs the right to publish there.
fn home_of(
    broker: &Broker,
    topic: &str,
    group: &str,
    message: &Message,
) -> Result<(PartitionId, GroupId)> {
    broker.access().require(Right::Publish, topic)?;
    let Ok(group) = broker.open_topic(topic).and_then(|it| it.open_group(group)) else {
        return Ok(ImportTarget::NO_HOME);
    };
    let (partitions, _) = group.topic().layout();
    let key = message.key.as_deref();
    let partition = PartitionId {
        topic: group.topic().id(),
        index: key.map_or(0, |key| routing::partition_of_key(key, partitions)),
    };
    Ok((partition, group.id()))
}
