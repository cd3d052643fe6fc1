//! The actions on queues: creating, finding, changing, tagging, purging and deleting them.

use std::collections::BTreeMap;

use base64::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use super::attributes::{self, AttributeChange, QueueAttributes};
use super::call::{SqsCall, is_fifo};
use super::error::{ErrorCode, SqsError, SqsResult};
use super::input::{Empty, is_identifier, required, within};
use crate::broker::Queue;
use crate::model::config::QueueConfig;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::time::{Time, WallTime};

/// When the queue was last purged, in microseconds.
pub const PURGED_AT: &str = "PurgedAt";
const PURGE_GAP_MS: u64 = 60_000;
const MAX_TAGS: usize = 50;
const MAX_PAGE: u64 = 1000;

type Tags = BTreeMap<String, String>;

/// The input of every action in this module. Each action uses only some of the fields.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct QueueRequest {
    queue_url: Option<String>,
    queue_name: Option<String>,
    queue_name_prefix: Option<String>,
    attributes: Option<QueueAttributes>,
    attribute_names: Option<Vec<String>>,
    #[serde(alias = "tags")]
    tags: Option<Tags>,
    tag_keys: Option<Vec<String>>,
    max_results: Option<i64>,
    next_token: Option<String>,
}

/// Changes a queue's settings inside the catalog's writer, so that two calls at once cannot undo
/// each other.
pub async fn edit(
    call: &SqsCall<'_>,
    queue: &Queue,
    change: impl FnOnce(&mut QueueConfig) -> Result<()> + Send + 'static,
) -> Result<()> {
    let edit = |current: Option<QueueConfig>| {
        let mut config = current.unwrap_or_default();
        change(&mut config).map(|()| config)
    };
    call.broker
        .declare_queue(queue.name(), Some(queue.topic()), edit)
        .await
        .map(drop)
}

pub fn touch(now: WallTime) -> AttributeChange {
    AttributeChange::Label(
        "LastModifiedTimestamp".to_owned(),
        (now.0 / 1_000_000).to_string(),
    )
}

pub async fn create(call: &SqsCall<'_>, input: QueueRequest) -> SqsResult<Value> {
    let name = input
        .queue_name
        .as_deref()
        .ok_or_else(|| SqsError::missing("QueueName"))?;
    let mut attributes = input.attributes.unwrap_or_default();
    let wants_fifo = attributes
        .get("FifoQueue")
        .is_some_and(|value| value.eq_ignore_ascii_case("true"));
    attributes.retain(|name, value| name != "FifoQueue" || !value.eq_ignore_ascii_case("false"));
    let is_valid = if wants_fifo {
        name.len() <= 80 && name.strip_suffix(".fifo").is_some_and(is_identifier)
    } else {
        is_identifier(name)
    };
    // A queue that already exists is accepted even if its name is not valid in SQS.
    if !is_valid && (wants_fifo != is_fifo(name) || call.broker.open_queue(name).is_err()) {
        return Err(SqsError::invalid(match wants_fifo {
            true => {
                "The name of a FIFO queue can only include alphanumeric characters, hyphens, or underscores, must end with .fifo suffix and be 1 to 80 in length."
            }
            false => {
                "Can only include alphanumeric characters, hyphens, or underscores. 1 to 80 in length"
            }
        }));
    }
    let changes = attributes::changes(call, name, &attributes)?;
    let mut config = attributes::new_queue();
    changes.iter().for_each(|change| change.apply(&mut config));
    add_tags(name, &mut config, input.tags.unwrap_or_default())?;
    if call
        .broker
        .open_queue(name)
        .is_err_and(|error| error.kind() == ErrorKind::NotFound)
    {
        call.context()
            .sqs
            .check_not_just_deleted(name, call.now())?;
    }
    let exists = |cause: String| SqsError::new(ErrorCode::QueueNameExists, cause);
    let queue = call.broker.queue_async(name, config).await;
    let queue = queue.map_err(|it| {
        if it.kind() == ErrorKind::Conflict {
            exists(it.to_string())
        } else {
            it.into()
        }
    })?;
    let mut current = attributes::reported_config(call, &queue);
    // It is compared with what was asked for before, and not with what a policy has made of that.
    if let Some(own) = queue.own_config_under_policy() {
        let labels = std::mem::take(&mut current.topic.labels);
        current = own;
        current.topic.labels = labels;
    }
    let differs = |change: &AttributeChange| {
        let mut changed = current.clone();
        change.apply(&mut changed);
        changed != current
    };
    // A queue that was created with no word on encryption has it there.
    let is_default_on_aws = |name: &str| {
        name == "SqsManagedSseEnabled"
            && attributes[name].eq_ignore_ascii_case("true")
            && attributes::label(&current.topic, "KmsMasterKeyId").is_none()
    };
    match attributes
        .keys()
        .zip(&changes)
        .find(|(name, change)| differs(change) && !is_default_on_aws(name))
    {
        Some((name, _)) => Err(exists(format!(
            "A queue already exists with the same name and a different value for attribute {name}"
        ))),
        None => Ok(json!({"QueueUrl": call.url_of(name)})),
    }
}

pub async fn delete(call: &SqsCall<'_>, input: QueueRequest) -> SqsResult<Empty> {
    let queue = call.queue(&input.queue_url)?;
    queue.delete_async().await?;
    call.context().sqs.record_deletion(queue.name(), call.now());
    Ok(Empty {})
}

/// The time of the last purge is part of every later dedupe key. That is how a purge resets
/// deduplication.
pub async fn purge(call: &SqsCall<'_>, input: QueueRequest) -> SqsResult<Empty> {
    let queue = call.queue(&input.queue_url)?;
    let now = call.now();
    let cause = format!(
        "Only one PurgeQueue operation on {} is allowed every 60 seconds.",
        queue.name()
    );
    let note = move |config: &mut QueueConfig| {
        if attributes::number(&config.topic, PURGED_AT)
            .is_some_and(|at| now < Time(at).plus_ms(PURGE_GAP_MS))
        {
            return Err(Error::new(ErrorKind::RateLimited, cause));
        }
        AttributeChange::Label(PURGED_AT.to_owned(), now.0.to_string()).apply(config);
        Ok(())
    };
    match edit(call, &queue, note).await {
        Err(error) if error.kind() == ErrorKind::RateLimited => {
            return Err(SqsError::new(
                ErrorCode::PurgeQueueInProgress,
                error.to_string(),
            ));
        }
        // Go on without recording the time, because a purge is how a user frees a full disk.
        Err(error) if error.kind() == ErrorKind::DiskFull => {}
        noted => noted?,
    }
    queue.purge_async().await?;
    Ok(Empty {})
}

pub async fn url(call: &SqsCall<'_>, input: QueueRequest) -> SqsResult<Value> {
    let queue = call.open(required("QueueName", &input.queue_name)?)?;
    Ok(json!({"QueueUrl": call.url_of(queue.name())}))
}

pub async fn list(call: &SqsCall<'_>, input: QueueRequest) -> SqsResult<Value> {
    let prefix = input.queue_name_prefix.as_deref().unwrap_or_default();
    let mut page = page(call, &input, prefix, |_| true).await?;
    page.retain(|_, value| *value != json!([]));
    Ok(page.into())
}

pub async fn list_sources(call: &SqsCall<'_>, input: QueueRequest) -> SqsResult<Value> {
    let target = call.queue(&input.queue_url)?;
    let mut page = page(call, &input, "", |queue| is_source_of(queue, target.name())).await?;
    let urls = page.remove("QueueUrls");
    page.extend(urls.map(|urls| ("queueUrls".to_owned(), urls)));
    Ok(page.into())
}

pub fn is_source_of(queue: &Queue, target: &str) -> bool {
    (**queue).config().dead_letter_queue() == Some(target)
}

/// Up to `most` of the queues after `after` whose names start with `prefix`, and that `keep`
/// accepts.
pub async fn search(
    call: &SqsCall<'_>,
    prefix: &str,
    after: &str,
    most: usize,
    keep: impl Fn(&Queue) -> bool,
) -> Vec<Queue> {
    let mut found = Vec::from_iter(
        (prefix > after)
            .then(|| call.broker.open_queue(prefix).ok())
            .flatten()
            .filter(&keep),
    );
    let mut after = prefix.max(after).to_owned();
    while found.len() < most {
        let mut some = call.broker.list_queues(&after, MAX_PAGE as usize).await;
        some.retain(|queue| queue.name().starts_with(prefix));
        let Some(last) = some.last() else { break };
        after = last.name().to_owned();
        found.extend(some.into_iter().filter(&keep));
        call.context().host.yield_now().await;
    }
    found.truncate(most);
    found
}

/// Lists one page. It has a `NextToken` only if the request had a `MaxResults`.
async fn page(
    call: &SqsCall<'_>,
    input: &QueueRequest,
    prefix: &str,
    keep: impl Fn(&Queue) -> bool,
) -> SqsResult<serde_json::Map<String, Value>> {
    let most = within("MaxResults", input.max_results, 1..=MAX_PAGE)?.unwrap_or(MAX_PAGE) as usize;
    let after = BASE64_URL_SAFE
        .decode(input.next_token.as_deref().unwrap_or_default())
        .ok()
        .and_then(|it| String::from_utf8(it).ok());
    let after = after.ok_or_else(|| SqsError::invalid("Invalid NextToken value."))?;
    let found = search(call, prefix, &after, most + 1, keep).await;
    let urls = found
        .iter()
        .take(most)
        .map(|queue| call.url_of(queue.name()))
        .collect();
    let token = (found.len() > most && input.max_results.is_some())
        .then(|| BASE64_URL_SAFE.encode(found[most - 1].name()));
    Ok([("QueueUrls".to_owned(), urls)]
        .into_iter()
        .chain(token.map(|token| ("NextToken".to_owned(), token.into())))
        .collect())
}

pub async fn get_attributes(call: &SqsCall<'_>, input: QueueRequest) -> SqsResult<Value> {
    let found = attributes::read(
        call,
        &call.queue(&input.queue_url)?,
        &input.attribute_names.unwrap_or_default(),
    )
    .await?;
    Ok(if found.is_empty() {
        json!({})
    } else {
        json!({"Attributes": found})
    })
}

pub async fn set_attributes(call: &SqsCall<'_>, input: QueueRequest) -> SqsResult<Empty> {
    let queue = call.queue(&input.queue_url)?;
    let attributes = input
        .attributes
        .filter(|it| !it.is_empty())
        .ok_or_else(|| SqsError::missing("Attribute.Name"))?;
    let changes = attributes::changes(call, queue.name(), &attributes)?;
    let now = call.wall_time();
    let apply = move |config: &mut QueueConfig| {
        changes
            .into_iter()
            .chain([touch(now)])
            .for_each(|change| change.apply(config));
        Ok(())
    };
    edit(call, &queue, apply).await?;
    Ok(Empty {})
}

fn is_tag(key: &str) -> bool {
    !crate::server::labels::is_reserved(key)
}

fn add_tags(queue: &str, config: &mut QueueConfig, tags: Tags) -> Result<()> {
    for (key, value) in &tags {
        if !(1..=128).contains(&key.chars().count()) || key.to_ascii_lowercase().starts_with("aws:")
        {
            return Err(Error::invalid(
                "Tag keys must be between 1 and 128 characters in length, and not start with aws:.",
            ));
        }
        if !is_tag(key) {
            return Err(Error::invalid(format!(
                "The tag key {key} has a prefix that is reserved for another protocol."
            )));
        }
        if value.chars().count() > 256 {
            return Err(Error::invalid(
                "Tag values must be between 0 and 256 characters in length.",
            ));
        }
    }
    config.topic.labels.extend(tags);
    if config.topic.labels.keys().filter(|key| is_tag(key)).count() > MAX_TAGS {
        return Err(Error::invalid(format!(
            "Too many tags added for queue {queue}."
        )));
    }
    Ok(())
}

pub async fn tag(call: &SqsCall<'_>, input: QueueRequest) -> SqsResult<Empty> {
    let queue = call.queue(&input.queue_url)?;
    let tags = input
        .tags
        .filter(|it| !it.is_empty())
        .ok_or_else(|| SqsError::missing("Tags"))?;
    let name = queue.name().to_owned();
    edit(call, &queue, move |config| add_tags(&name, config, tags)).await?;
    Ok(Empty {})
}

pub async fn untag(call: &SqsCall<'_>, input: QueueRequest) -> SqsResult<Empty> {
    let queue = call.queue(&input.queue_url)?;
    let keys = input.tag_keys.filter(|it| !it.is_empty()).ok_or_else(|| {
        SqsError::invalid("Tag keys must be between 1 and 128 characters in length.")
    })?;
    let remove = move |config: &mut QueueConfig| {
        config
            .topic
            .labels
            .retain(|key, _| !is_tag(key) || !keys.contains(key));
        Ok(())
    };
    edit(call, &queue, remove).await?;
    Ok(Empty {})
}

pub async fn list_tags(call: &SqsCall<'_>, input: QueueRequest) -> SqsResult<Value> {
    let mut tags = call.queue(&input.queue_url)?.topic().config().labels;
    tags.retain(|key, _| is_tag(key));
    Ok(if tags.is_empty() {
        json!({})
    } else {
        json!({"Tags": tags})
    })
}
