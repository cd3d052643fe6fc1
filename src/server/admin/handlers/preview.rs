//! What a destructive request would remove. Each route takes the same input as that request, and
//! changes nothing.

use super::manage::{Seek, SelectionRequest};
use super::settings::Settings;
use crate::broker::Preview;
use crate::model::config::{DEFAULT_GROUP, GroupConfig, QueueConfig, TopicConfig};
use crate::model::error::Result;
use crate::model::limits;
use crate::server::admin::call::Call;
use crate::server::admin::input::NoInput;
use crate::server::admin::patch::Patch;

pub async fn delete_topic(call: &Call<'_>, _: NoInput) -> Result<Preview> {
    call.topic()?.preview_delete().await
}

pub async fn delete_group(call: &Call<'_>, _: NoInput) -> Result<Preview> {
    call.group()?.preview_delete().await
}

pub async fn delete_exchange(call: &Call<'_>, _: NoInput) -> Result<Preview> {
    call.exchange()?.preview_delete()
}

pub async fn purge_topic(call: &Call<'_>, _: NoInput) -> Result<Preview> {
    call.topic()?.preview_purge().await
}

pub async fn purge_group(call: &Call<'_>, _: NoInput) -> Result<Preview> {
    call.group()?.preview_purge().await
}

pub async fn seek(call: &Call<'_>, Seek { to, partition }: Seek) -> Result<Preview> {
    call.group()?.preview_seek(partition, to).await
}

pub async fn discard(call: &Call<'_>, request: SelectionRequest) -> Result<Preview> {
    call.group()?
        .preview_discard(&request.into_selection()?)
        .await
}

pub async fn put_queue(call: &Call<'_>, settings: Settings<QueueConfig>) -> Result<Preview> {
    let patch = settings.parse()?;
    group_settings(call, &patch, DEFAULT_GROUP).map(drop)?;
    change_topic(call, &patch).await
}

pub async fn put_topic(call: &Call<'_>, settings: Settings<TopicConfig>) -> Result<Preview> {
    change_topic(call, &settings.parse()?).await
}

/// The group need not exist. Only creating one can remove messages.
pub async fn put_group(call: &Call<'_>, settings: Settings<GroupConfig>) -> Result<Preview> {
    limits::check_name("group", &call.names.group)?;
    let config = group_settings(call, &settings.parse()?, &call.names.group)?;
    call.topic()?.preview_new_group(config.start).await
}

/// Rejects invalid settings, so that a user is not asked to confirm a change that would fail.
async fn change_topic(call: &Call<'_>, patch: &Patch) -> Result<Preview> {
    let topic = call.topic()?;
    let config: TopicConfig = patch.apply(&topic.config())?;
    config.check()?;
    topic.preview_settings(&config).await
}

fn group_settings(call: &Call<'_>, patch: &Patch, group: &str) -> Result<GroupConfig> {
    patch
        .apply(&GroupConfig::default())?
        .checked(&call.names.topic, group)
}
