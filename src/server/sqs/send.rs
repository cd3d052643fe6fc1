//! `SendMessage` and `SendMessageBatch`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::attributes::{self, MAX_MESSAGE_BYTES};
use super::batch::{BatchRequest, BatchResults};
use super::call::{SqsCall, is_fifo};
use super::content::{self, Checksum, MessageAttributes, TRACE_HEADER, WireAttribute};
use super::error::{ErrorCode, SqsError, SqsResult};
use super::input::{BorrowedStr, check_token};
use super::queues::PURGED_AT;
use crate::broker::{Producer, Queue};
use crate::model::config::TopicConfig;
use crate::model::message::Message;
use crate::model::rights::Right;
use crate::server::users::digest_of;
use crate::shard::{ShardRef, yield_if_due};

static TRACE_ID: hyper::header::HeaderName =
    hyper::header::HeaderName::from_static("x-amzn-trace-id");
/// A longer one is left out, since a proxy's header must not make a send fail.
const MAX_TRACE_ID_BYTES: usize = 1024;
/// How long a send waits for room in a queue that blocks.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(5);

/// A message, alone or as an entry of a batch.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct SendEntry<'a> {
    #[serde(borrow)]
    queue_url: Option<BorrowedStr<'a>>,
    id: Option<BorrowedStr<'a>>,
    message_body: Option<BorrowedStr<'a>>,
    delay_seconds: Option<i64>,
    message_attributes: Option<BTreeMap<String, WireAttribute>>,
    message_system_attributes: Option<BTreeMap<String, WireAttribute>>,
    message_group_id: Option<BorrowedStr<'a>>,
    message_deduplication_id: Option<BorrowedStr<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct SendResult {
    message_id: Option<String>,
    #[serde(rename = "MD5OfMessageBody")]
    body_md5: Checksum,
    #[serde(
        rename = "MD5OfMessageAttributes",
        skip_serializing_if = "Option::is_none"
    )]
    attributes_md5: Option<Checksum>,
    #[serde(
        rename = "MD5OfMessageSystemAttributes",
        skip_serializing_if = "Option::is_none"
    )]
    system_attributes_md5: Option<Checksum>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sequence_number: Option<String>,
}

/// A queue, with what a send needs to know of it.
struct SendTarget {
    producer: Producer,
    config: ShardRef<TopicConfig>,
    is_fifo: bool,
    /// The request's `X-Amzn-Trace-Id`, for each message that has no `AWSTraceHeader` of its own.
    trace_id: Option<String>,
}

/// A message that has been validated.
struct ValidMessage {
    message: Message,
    /// Its reply, which gets the id once the message is stored.
    reply: SendResult,
    /// Its size as SQS counts it.
    bytes: usize,
}

/// Formats 20 digits, as AWS does, so that sequence numbers also sort as text.
pub fn sequence_number(offset: u64) -> String {
    (10_u64.pow(19) + offset).to_string()
}

pub async fn one(call: &SqsCall<'_>, entry: SendEntry<'_>) -> SqsResult<SendResult> {
    let target = SendTarget::of(call, &call.queue(&entry.queue_url)?)?;
    target.check_ids(&entry)?;
    target
        .store(call, vec![target.prepare(entry)])
        .await
        .remove(0)
}

pub async fn batch<'a>(
    call: &SqsCall<'_>,
    batch: BatchRequest<'a, SendEntry<'a>>,
) -> SqsResult<BatchResults<'a, SendResult>> {
    let target = SendTarget::of(call, &call.queue(&batch.queue_url)?)?;
    let (ids, entries) = batch.split("SendMessageBatch", |entry| entry.id.take())?;
    let check_ids = |entry| target.check_ids(entry);
    // AWS gives the same words as for a single send, under another code.
    let as_invalid = |error: SqsError| SqsError::invalid(error.message);
    entries.iter().try_for_each(check_ids).map_err(as_invalid)?;
    let mut ready = Vec::with_capacity(entries.len());
    let mut bytes = 0;
    for entry in entries {
        let body_bytes = entry.message_body.as_deref().map_or(0, str::len);
        let prepared = target.prepare(entry);
        bytes += prepared.as_ref().map_or(body_bytes, |valid| valid.bytes);
        ready.push(prepared);
        if bytes > MAX_MESSAGE_BYTES as usize / 4 {
            yield_if_due().await;
        }
    }
    if bytes as u64 > MAX_MESSAGE_BYTES {
        let cause = format!(
            "Batch requests cannot be longer than {MAX_MESSAGE_BYTES} bytes. You have sent {bytes} bytes."
        );
        return Err(SqsError::new(ErrorCode::BatchRequestTooLong, cause));
    }
    BatchResults::of(ids, target.store(call, ready).await)
}

impl SendTarget {
    fn of(call: &SqsCall<'_>, queue: &Queue) -> SqsResult<Self> {
        queue.topic().require(Right::Publish)?;
        let trace_id = call
            .head
            .headers
            .get(&TRACE_ID)
            .and_then(|it| it.to_str().ok());
        Ok(Self {
            producer: queue.producer(),
            config: queue.topic().shared_config(),
            is_fifo: is_fifo(queue.name()),
            trace_id: trace_id
                .filter(|it| (1..=MAX_TRACE_ID_BYTES).contains(&it.len()))
                .map(str::to_owned),
        })
    }

    /// Checks the ids that a FIFO queue requires. A missing one fails the whole batch.
    fn check_ids(&self, entry: &SendEntry) -> SqsResult<()> {
        if self.is_fifo && entry.message_group_id.is_none() {
            return Err(SqsError::missing("MessageGroupId"));
        }
        if self.is_fifo
            && entry.message_deduplication_id.is_none()
            && attributes::label(&self.config, "ContentBasedDeduplication") != Some("true")
        {
            return Err(SqsError::invalid(
                "The queue should either have ContentBasedDeduplication enabled or MessageDeduplicationId provided explicitly",
            ));
        }
        Ok(())
    }

    fn prepare(&self, entry: SendEntry) -> SqsResult<ValidMessage> {
        let body = entry
            .message_body
            .filter(|body| !body.is_empty())
            .ok_or_else(|| SqsError::missing("MessageBody"))?;
        content::check_body(&body)?;
        let own = MessageAttributes::of_user(entry.message_attributes)?;
        let system = MessageAttributes::of_system(entry.message_system_attributes)?;
        let size = body.len() + own.bytes();
        let most =
            attributes::number(&self.config, "MaximumMessageSize").unwrap_or(MAX_MESSAGE_BYTES);
        if size as u64 > most {
            return Err(SqsError::invalid(format!(
                "One or more parameters are invalid. Reason: Message must be shorter than {most} bytes."
            )));
        }
        let body_md5 = content::md5(body.as_bytes());
        let attributes_md5 = own.md5();
        let system_attributes_md5 = system.md5();
        let sent = SendResult {
            message_id: None,
            body_md5,
            attributes_md5,
            system_attributes_md5,
            sequence_number: None,
        };

        let mut message = self.new_message(
            body,
            entry.message_group_id.as_deref(),
            entry.message_deduplication_id.as_deref(),
        )?;
        if let Some(delay) = self.delay(entry.delay_seconds)? {
            message = message.delay(delay);
        }
        if let Some(trace_id) = self.trace_id.as_deref().filter(|_| system.0.is_empty()) {
            message = message.header(TRACE_HEADER, trace_id);
        }
        for (name, attribute) in own.0.into_iter().chain(
            system
                .0
                .into_values()
                .map(|trace| (TRACE_HEADER.to_owned(), trace)),
        ) {
            message = message.header(name, attribute.into_header());
        }
        self.producer.check(&message)?;
        Ok(ValidMessage {
            message,
            reply: sent,
            bytes: size,
        })
    }

    fn delay(&self, own_secs: Option<i64>) -> SqsResult<Option<Duration>> {
        if let Some(secs) = own_secs.filter(|secs| !(0..=900).contains(secs)) {
            return Err(SqsError::bad_value(
                "DelaySeconds",
                secs,
                "DelaySeconds must be >= 0 and <= 900",
            ));
        }
        let secs = match own_secs.map(i64::unsigned_abs) {
            Some(secs @ 1..) if self.is_fifo => return Err(wrong_queue_type("DelaySeconds", secs)),
            own => own
                .filter(|_| !self.is_fifo)
                .or_else(|| attributes::number(&self.config, "DelaySeconds")),
        };
        Ok(secs.filter(|secs| *secs > 0).map(Duration::from_secs))
    }

    /// A group is the ordering key on a FIFO queue, and the tenant on a standard one.
    fn new_message(
        &self,
        body: BorrowedStr,
        group: Option<&str>,
        dedupe_id: Option<&str>,
    ) -> SqsResult<Message> {
        group
            .iter()
            .try_for_each(|group| check_token("MessageGroupId", group))?;
        dedupe_id
            .iter()
            .try_for_each(|id| check_token("MessageDeduplicationId", id))?;
        match (group, dedupe_id) {
            (Some(group), id) if self.is_fifo => {
                let id = id.map_or_else(
                    || hex::encode(digest_of(body.as_bytes())).into(),
                    Cow::Borrowed,
                );
                Ok(Message::new(body.0.into_owned())
                    .dedupe_key(&*self.dedupe_key(id, group))
                    .ordering_key(group))
            }
            (_, Some(id)) => Err(wrong_queue_type("MessageDeduplicationId", id)),
            (group, None) => Ok(group
                .into_iter()
                .fold(Message::new(body.0.into_owned()), Message::tenant)),
        }
    }

    /// The key is the deduplication id. If the id is scoped to a message group, or the queue has
    /// been purged, a space and a hash of that scope follow. An id never contains a space.
    fn dedupe_key<'a>(&self, id: Cow<'a, str>, group: &str) -> Cow<'a, str> {
        let group = Some(group).filter(|_| {
            attributes::label(&self.config, "DeduplicationScope") == Some("messageGroup")
        });
        match (group, attributes::label(&self.config, PURGED_AT)) {
            (None, None) => id,
            (group, purged_at) => {
                let scope = digest_of(
                    [group, purged_at]
                        .map(Option::unwrap_or_default)
                        .join(" ")
                        .as_bytes(),
                );
                format!("{id} {}", hex::encode(&scope[..12])).into()
            }
        }
    }

    async fn store(
        &self,
        call: &SqsCall<'_>,
        ready: Vec<SqsResult<ValidMessage>>,
    ) -> Vec<SqsResult<SendResult>> {
        let mut messages = Vec::with_capacity(ready.len());
        let mut outcomes = Vec::from_iter(ready.into_iter().map(|ready| {
            let valid = ready?;
            messages.push(valid.message);
            Ok(valid.reply)
        }));
        let admitted = call
            .connection
            .supervisor
            .admit(&self.producer, &messages, ADMISSION_TIMEOUT)
            .await;
        for (outcome, confirm) in outcomes
            .iter_mut()
            .filter(|outcome| outcome.is_ok())
            .zip(admitted)
        {
            match (async { confirm?.await }.await, &mut *outcome) {
                (Ok(published), Ok(sent)) => {
                    sent.message_id = Some(published.id.to_uuid());
                    sent.sequence_number = self.is_fifo.then(|| sequence_number(published.offset));
                }
                (Err(error), _) => *outcome = Err(error.into()),
                (_, Err(_)) => {}
            }
        }
        outcomes
    }
}

fn wrong_queue_type(name: &str, value: impl std::fmt::Display) -> SqsError {
    SqsError::bad_value(
        name,
        value,
        "The request include parameter that is not valid for this queue type",
    )
}
