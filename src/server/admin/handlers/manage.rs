//! Operator actions on a queue, topic or group: delete, purge, pause, seek, replay and discard.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::inspect::{self, Offsets};
use crate::model::config::Position;
use crate::model::error::Result;
use crate::model::ids::MessageId;
use crate::model::selection::Selection;
use crate::model::stats::GroupOffsets;
use crate::server::admin::call::Call;
use crate::server::admin::input::{Batch, NoInput, with};

/// Defines replies of one field, such as `{"purged": 12}`.
macro_rules! replies {
    ($($name:ident { $field:ident: $type:ty })+) => {$(
        #[derive(Serialize, JsonSchema)]
        pub struct $name {
            pub $field: $type,
        }
    )+};
}

replies! {
    Deleted { deleted: bool }
    Cancelled { cancelled: bool }
    MadeDue { due: bool }
    Paused { paused: bool }
    Purged { purged: u64 }
    Replayed { replayed: u64 }
    Discarded { discarded: u64 }
}

pub async fn delete_topic(call: &Call<'_>, _: NoInput) -> Result<Deleted> {
    call.topic()?
        .delete_async()
        .await
        .map(|()| Deleted { deleted: true })
}

pub async fn delete_group(call: &Call<'_>, _: NoInput) -> Result<Deleted> {
    call.group()?
        .delete_async()
        .await
        .map(|()| Deleted { deleted: true })
}

pub async fn delete_exchange(call: &Call<'_>, _: NoInput) -> Result<Deleted> {
    call.exchange()?
        .delete_async()
        .await
        .map(|()| Deleted { deleted: true })
}

pub async fn purge_topic(call: &Call<'_>, _: NoInput) -> Result<Purged> {
    call.topic()?
        .purge_async()
        .await
        .map(|purged| Purged { purged })
}

pub async fn purge_group(call: &Call<'_>, _: NoInput) -> Result<Purged> {
    call.group()?
        .purge_async()
        .await
        .map(|purged| Purged { purged })
}

pub async fn cancel(call: &Call<'_>, _: NoInput) -> Result<Cancelled> {
    let group = call.group()?;
    group.cancel_async(call.names.item.parse()?).await?;
    Ok(Cancelled { cancelled: true })
}

pub async fn make_due(call: &Call<'_>, _: NoInput) -> Result<MadeDue> {
    let group = call.group()?;
    group.make_due_async(call.names.item.parse()?).await?;
    Ok(MadeDue { due: true })
}

pub async fn pause(call: &Call<'_>, _: NoInput) -> Result<Paused> {
    call.group()?
        .pause_async()
        .await
        .map(|()| Paused { paused: true })
}

pub async fn resume(call: &Call<'_>, _: NoInput) -> Result<Paused> {
    call.group()?
        .resume_async()
        .await
        .map(|()| Paused { paused: false })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "SeekRequest")]
pub struct Seek {
    pub to: Position,
    /// The partition in which to seek. The default is every partition.
    pub partition: Option<u32>,
}

pub async fn seek(call: &Call<'_>, Seek { to, partition }: Seek) -> Result<Offsets<GroupOffsets>> {
    match partition {
        Some(partition) => call.group()?.seek_partition_async(partition, to).await?,
        None => call.group()?.seek_async(to).await?,
    }
    inspect::group_offsets(call, NoInput {}).await
}

/// Selects dead letters. With no fields, it selects all of them, with no rate limit.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "DeadLetterSelection")]
pub struct SelectionRequest {
    /// Selects only the dead letters with these ids. Unknown ids are ignored.
    pub ids: Option<Batch<MessageId>>,
    /// The maximum number of dead letters to select, oldest first.
    #[schemars(range(min = 1))]
    pub max_messages: Option<u64>,
    /// The maximum number of dead letters to process per second.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub rate_per_sec: Option<f64>,
    /// The queue to take the dead letters from. It is needed if a dead-letter exchange has routed
    /// them to several queues.
    pub from: Option<String>,
}

impl SelectionRequest {
    pub fn into_selection(self) -> Result<Selection> {
        let selection = match self.ids {
            Some(ids) => Selection::ids(ids.within_limit("ids")?),
            None => Selection::all(),
        };
        let selection = with(selection, self.from, Selection::in_queue);
        Ok(with(
            with(selection, self.max_messages, Selection::max_messages),
            self.rate_per_sec,
            Selection::rate_per_sec,
        ))
    }
}

pub async fn replay(call: &Call<'_>, request: SelectionRequest) -> Result<Replayed> {
    call.group()?
        .replay_async(request.into_selection()?)
        .await
        .map(|replayed| Replayed { replayed })
}

pub async fn discard(call: &Call<'_>, request: SelectionRequest) -> Result<Discarded> {
    call.group()?
        .discard_dead_letters_async(request.into_selection()?)
        .await
        .map(|discarded| Discarded { discarded })
}
