//! `ReceiveMessage`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};

use super::attributes::{self, MAX_VISIBILITY_SECS};
use super::call::{ACCOUNT, SqsCall, arn_in, is_fifo};
use super::content::{self, Checksum, MessageAttributes, TRACE_HEADER, WireAttribute};
use super::error::SqsResult;
use super::input::{Encoded, check_token, encode, within};
use super::send::sequence_number;
use super::settle::ReceiptHandle;
use super::state::{AttemptId, find_attempt, record_attempt};
use crate::broker::{Consumer, Delivery, Queue};
use crate::model::page::Cursor;
use crate::model::receipt::{LeaseOptions, Verdict};
use crate::model::stored::StoredMessage;
use crate::model::time::{Time, WallTime};
use crate::shard::SyncTiming;

const ZERO_TIMEOUT_LEASE_MS: u64 = 10_000;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ReceiveRequest {
    queue_url: Option<String>,
    max_number_of_messages: Option<i64>,
    visibility_timeout: Option<i64>,
    wait_time_seconds: Option<i64>,
    attribute_names: Option<Vec<String>>,
    message_system_attribute_names: Option<Vec<String>>,
    message_attribute_names: Option<Vec<String>>,
    receive_request_attempt_id: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct ReceiveResponse {
    #[serde(skip_serializing_if = "Option::is_none")]
    messages: Option<Messages>,
}

/// Converts each message during serialization, so that its body is copied only once, from the log
/// to the reply.
struct Messages {
    region: String,
    input: ReceiveRequest,
    is_fifo: bool,
    leased: Vec<(StoredMessage, ReceivedLease)>,
}

impl Serialize for Messages {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Self {
            region,
            input,
            is_fifo,
            leased,
        } = self;
        out.collect_seq(
            leased
                .iter()
                .map(|(message, lease)| input.describe(region, *is_fifo, message, *lease)),
        )
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct ReceivedMessage<'a> {
    message_id: String,
    receipt_handle: ReceiptHandle,
    #[serde(rename = "MD5OfBody")]
    body_md5: Checksum,
    body: Cow<'a, str>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    attributes: BTreeMap<&'static str, String>,
    #[serde(
        rename = "MD5OfMessageAttributes",
        skip_serializing_if = "Option::is_none"
    )]
    attributes_md5: Option<Checksum>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    message_attributes: BTreeMap<String, WireAttribute>,
}

/// A delivery without its message.
#[derive(Clone, Copy)]
pub struct ReceivedLease {
    pub handle: ReceiptHandle,
    attempt: u32,
    first_at: WallTime,
}

pub async fn receive(call: &SqsCall<'_>, input: ReceiveRequest) -> SqsResult<Encoded> {
    let queue = call.queue(&input.queue_url)?;
    let consumer = queue.consumer()?;
    let is_fifo = is_fifo(queue.name());
    let most =
        within("MaxNumberOfMessages", input.max_number_of_messages, 1..=10)?.unwrap_or(1) as usize;
    let lease_ms = within(
        "VisibilityTimeout",
        input.visibility_timeout,
        0..=MAX_VISIBILITY_SECS,
    )?
    .map(attributes::lease_ms);
    let wait_secs = within("WaitTimeSeconds", input.wait_time_seconds, 0..=20)?;
    let wait_secs = wait_secs.or_else(|| {
        attributes::number(
            &queue.topic().shared_config(),
            "ReceiveMessageWaitTimeSeconds",
        )
    });
    let attempt_id = input
        .receive_request_attempt_id
        .as_deref()
        .filter(|_| is_fifo);
    attempt_id
        .iter()
        .try_for_each(|id| check_token("ReceiveRequestAttemptId", id))?;

    let held_ms = lease_ms.unwrap_or_else(|| queue.lease_ms());
    // The shortest lease could expire before the reply is built. So a timeout of 0 takes a longer
    // lease, and ends it below.
    let stays_visible = held_ms == attributes::lease_ms(0);
    let lease_ms = if stays_visible {
        Some(ZERO_TIMEOUT_LEASE_MS)
    } else {
        lease_ms
    };
    let attempt = attempt_id.map(|id| AttemptId {
        queue: queue.id(),
        id: id.to_owned(),
    });
    let earlier = match &attempt {
        Some(attempt) => find_attempt(call.context(), attempt.clone()).await,
        None => None,
    };
    let mut leased = match earlier {
        Some(leases) => renew(&queue, &consumer, leases, lease_ms.unwrap_or(held_ms)).await?,
        None => Vec::new(),
    };
    if leased.is_empty() {
        let options = LeaseOptions {
            lease_ms,
            requeues_at_back: is_fifo,
            ..LeaseOptions::new(most).per_key(if is_fifo { most } else { 1 })
        };
        let wait = Duration::from_secs(wait_secs.unwrap_or(0).min(20));
        let deliveries = call
            .connection
            .supervisor
            .lease(&consumer, options, wait)
            .await?;
        let now = call.now();
        leased = deliveries
            .into_iter()
            .map(|delivery| into_lease(delivery, now))
            .collect();
    }
    if let Some(attempt) = attempt.filter(|_| !leased.is_empty() && !stays_visible) {
        let leases = leased.iter().map(|(_, lease)| *lease).collect();
        record_attempt(call.context(), attempt, leases, held_ms);
    }
    if stays_visible && !leased.is_empty() {
        let receipts = Vec::from_iter(leased.iter().map(|(_, lease)| lease.handle.receipt));
        consumer
            .settle_all(
                &receipts,
                &super::settle::make_visible(),
                SyncTiming::AtOnce,
            )?
            .await?;
    }
    // A message that has used its last receive must be in the dead-letter queue by the time that a
    // client finds it gone from here.
    if (stays_visible || leased.is_empty()) && queue.may_dead_letter(false) {
        queue.await_arrivals().await?;
    }
    let bytes = leased.iter().map(|(message, _)| message.bytes.len()).sum();
    let response = ReceiveResponse {
        messages: (!leased.is_empty()).then(|| Messages {
            region: call.region.to_owned(),
            input,
            is_fifo,
            leased,
        }),
    };
    let account = &call.connection.supervisor.account;
    let json = account.encode_reply(bytes, move || encode(&response));
    Ok(Encoded(json.await))
}

fn into_lease(delivery: Delivery, now: Time) -> (StoredMessage, ReceivedLease) {
    let message = delivery.message().clone();
    let attempt = delivery.attempt();
    let first_at = delivery.first_attempt_at();
    (
        message,
        ReceivedLease {
            handle: ReceiptHandle::new(delivery.into_receipt(), now),
            attempt,
            first_at,
        },
    )
}

/// Repeats an earlier receive attempt. It returns the messages that have not been deleted or
/// received by someone else since.
async fn renew(
    queue: &Queue,
    consumer: &Consumer,
    leases: Vec<ReceivedLease>,
    lease_ms: u64,
) -> SqsResult<Vec<(StoredMessage, ReceivedLease)>> {
    let receipts = Vec::from_iter(leases.iter().map(|lease| lease.handle.receipt));
    let stale = consumer
        .settle_all(&receipts, &Verdict::Extend { lease_ms }, SyncTiming::AtOnce)?
        .await?;
    let mut renewed = Vec::new();
    for (_, lease) in (0..)
        .zip(leases)
        .filter(|(place, _)| !stale.contains(place))
    {
        let receipt = lease.handle.receipt;
        let page = queue
            .peek_async(
                Cursor {
                    partition: receipt.partition,
                    offset: receipt.offset,
                },
                1,
            )
            .await?;
        let is_leased_message = |message: &StoredMessage| {
            (message.partition(), message.offset) == (receipt.partition, receipt.offset)
        };
        renewed.extend(
            page.messages
                .into_iter()
                .filter(is_leased_message)
                .map(|message| (message, lease)),
        );
    }
    Ok(renewed)
}

impl ReceiveRequest {
    fn describe<'a>(
        &self,
        region: &str,
        is_fifo: bool,
        message: &'a StoredMessage,
        lease: ReceivedLease,
    ) -> ReceivedMessage<'a> {
        let (body, marker) = content::body_of(message);
        let patterns = self.message_attribute_names.as_deref().unwrap_or_default();
        let mut own = match patterns {
            [] => MessageAttributes::default(),
            _ => MessageAttributes::of_headers(message.headers(), |name| {
                patterns.iter().any(|pattern| matches(pattern, name))
            }),
        };
        // Always include the encoding attribute, because the body cannot be read correctly without
        // it.
        own.0.extend(marker);
        ReceivedMessage {
            message_id: message.id().to_uuid(),
            receipt_handle: lease.handle,
            body_md5: content::md5(body.as_bytes()),
            body,
            attributes: self.system_attributes(region, is_fifo, message, lease),
            attributes_md5: own.md5(),
            message_attributes: own.into_wire(),
        }
    }

    fn system_attributes(
        &self,
        region: &str,
        is_fifo: bool,
        message: &StoredMessage,
        lease: ReceivedLease,
    ) -> BTreeMap<&'static str, String> {
        let wanted = || {
            self.attribute_names
                .iter()
                .chain(&self.message_system_attribute_names)
                .flatten()
        };
        if wanted().next().is_none() {
            return BTreeMap::new();
        }
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let all: [(_, &dyn Fn() -> Option<String>); 9] = [
            ("SenderId", &|| Some(ACCOUNT.to_owned())),
            ("SentTimestamp", &|| {
                Some(message.origin().1.as_ms().to_string())
            }),
            ("ApproximateReceiveCount", &|| {
                Some(
                    lease
                        .attempt
                        .saturating_add(message.dead_letter().map_or(0, |it| it.attempts))
                        .to_string(),
                )
            }),
            ("ApproximateFirstReceiveTimestamp", &|| {
                let before = message.dead_letter().and_then(|dead| dead.first_attempt_at);
                Some(
                    before
                        .map_or(lease.first_at, WallTime::from)
                        .as_ms()
                        .to_string(),
                )
            }),
            ("SequenceNumber", &|| {
                is_fifo.then(|| sequence_number(message.offset()))
            }),
            ("MessageGroupId", &|| {
                let key = message.ordering_key().map(text);
                let tenant = message.tenant().map(str::to_owned);
                if is_fifo { key } else { tenant }
            }),
            ("MessageDeduplicationId", &|| {
                is_fifo.then(|| deduplication_id(message))?
            }),
            ("AWSTraceHeader", &|| {
                Some(message.header(TRACE_HEADER)?.as_str()?.to_owned())
            }),
            ("DeadLetterQueueSourceArn", &|| {
                message
                    .dead_letter()
                    .map(|dead| arn_in(region, &dead.source))
            }),
        ];
        let asked = all
            .into_iter()
            .filter(|(name, _)| wanted().any(|it| it == name || it == "All"));
        asked
            .filter_map(|(name, value)| Some((name, value()?)))
            .collect()
    }
}

/// A dead letter reports its message id instead, because dead letters from different queues may
/// have the same deduplication id.
fn deduplication_id(message: &StoredMessage) -> Option<String> {
    if message.dead_letter().is_some() {
        return Some(message.id().to_uuid());
    }
    let id = message.dedupe_key()?.split(|byte| *byte == b' ').next()?;
    Some(String::from_utf8_lossy(id).into_owned())
}

fn matches(pattern: &str, name: &str) -> bool {
    matches!(pattern, "All" | "*")
        || pattern
            .strip_suffix(".*")
            .map_or(pattern == name, |prefix| name.starts_with(prefix))
}
