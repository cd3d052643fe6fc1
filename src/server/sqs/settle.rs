//! `DeleteMessage`, `ChangeMessageVisibility` and their batch forms.

use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};

use super::attributes::MAX_VISIBILITY_SECS;
use super::batch::{BatchRequest, BatchResults};
use super::call::{SqsCall, is_fifo};
use super::error::{ErrorCode, SqsError, SqsResult};
use super::input::{BorrowedStr, Empty, required, within};
use crate::broker::{Consumer, Queue};
use crate::model::error::ErrorKind;
use crate::model::receipt::{Nack, Receipt, Verdict};
use crate::model::time::Time;

/// AWS's own libraries look for these words.
const NOT_IN_FLIGHT: &str =
    "Message does not exist or is not available for visibility timeout change";

/// Its text is a receipt, a dot, and the time of the receive. A plain receipt from another front
/// end is also accepted.
#[derive(Clone, Copy)]
pub struct ReceiptHandle {
    pub receipt: Receipt,
    received_at_secs: Option<u64>,
}

/// The input of a single action, or an entry of a batch.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct SettleEntry<'a> {
    #[serde(borrow)]
    queue_url: Option<BorrowedStr<'a>>,
    id: Option<BorrowedStr<'a>>,
    receipt_handle: Option<BorrowedStr<'a>>,
    visibility_timeout: Option<i64>,
}

#[derive(Clone, Copy)]
enum SettleAction {
    Delete,
    ChangeVisibility,
}

/// AWS gives some errors another code in a batch.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Single,
    Batch,
}

impl ReceiptHandle {
    pub fn new(receipt: Receipt, now: Time) -> Self {
        Self {
            receipt,
            received_at_secs: Some(now.0 / 1_000_000),
        }
    }

    fn parse(text: &str, consumer: &Consumer) -> SqsResult<Self> {
        let parse = || {
            let (receipt, secs) = text
                .split_once('.')
                .map_or((text, None), |(receipt, secs)| (receipt, Some(secs)));
            let receipt = receipt
                .parse()
                .ok()
                .filter(|receipt| consumer.check(*receipt).is_ok())?;
            Some(Self {
                receipt,
                received_at_secs: secs.map(str::parse).transpose().ok()?,
            })
        };
        parse().ok_or_else(|| {
            SqsError::new(
                ErrorCode::ReceiptHandleIsInvalid,
                format!("The input receipt handle \"{text:.200}\" is not a valid receipt handle."),
            )
        })
    }
}

impl Serialize for ReceiptHandle {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&format_args!(
            "{}.{}",
            self.receipt,
            self.received_at_secs.unwrap_or_default()
        ))
    }
}

pub async fn delete(call: &SqsCall<'_>, entry: SettleEntry<'_>) -> SqsResult<Empty> {
    settle(
        call,
        &call.queue(&entry.queue_url)?,
        SettleAction::Delete,
        &[entry],
        Form::Single,
    )
    .await?
    .remove(0)
}

pub async fn change_visibility(call: &SqsCall<'_>, entry: SettleEntry<'_>) -> SqsResult<Empty> {
    settle(
        call,
        &call.queue(&entry.queue_url)?,
        SettleAction::ChangeVisibility,
        &[entry],
        Form::Single,
    )
    .await?
    .remove(0)
}

pub async fn delete_batch<'a>(
    call: &SqsCall<'_>,
    batch: BatchRequest<'a, SettleEntry<'a>>,
) -> SqsResult<BatchResults<'a, Empty>> {
    settle_batch(call, SettleAction::Delete, batch).await
}

pub async fn change_visibility_batch<'a>(
    call: &SqsCall<'_>,
    batch: BatchRequest<'a, SettleEntry<'a>>,
) -> SqsResult<BatchResults<'a, Empty>> {
    settle_batch(call, SettleAction::ChangeVisibility, batch).await
}

async fn settle_batch<'a>(
    call: &SqsCall<'_>,
    settle_action: SettleAction,
    batch: BatchRequest<'a, SettleEntry<'a>>,
) -> SqsResult<BatchResults<'a, Empty>> {
    let queue = call.queue(&batch.queue_url)?;
    let action = match settle_action {
        SettleAction::Delete => "DeleteMessageBatch",
        SettleAction::ChangeVisibility => "ChangeMessageVisibilityBatch",
    };
    let (ids, entries) = batch.split(action, |entry| entry.id.take())?;
    BatchResults::of(
        ids,
        settle(call, &queue, settle_action, &entries, Form::Batch).await?,
    )
}

/// Starts every settlement before it waits for any, so that they share one sync.
///
/// On a standard queue, the handle of an earlier receive changes the visibility of the latest.
async fn settle(
    call: &SqsCall<'_>,
    queue: &Queue,
    settle_action: SettleAction,
    entries: &[SettleEntry<'_>],
    form: Form,
) -> SqsResult<Vec<SqsResult<Empty>>> {
    let consumer = &queue.consumer()?;
    let is_fifo = is_fifo(queue.name());
    let start_settling = |entry: &SettleEntry| {
        let handle =
            ReceiptHandle::parse(required("ReceiptHandle", &entry.receipt_handle)?, consumer)?;
        let verdict = match settle_action {
            SettleAction::Delete if is_fifo => Verdict::AckInTime,
            SettleAction::Delete => Verdict::Ack,
            SettleAction::ChangeVisibility => {
                visibility(handle, entry.visibility_timeout, call.now())?
            }
        };
        if is_fifo && matches!(settle_action, SettleAction::ChangeVisibility) {
            super::state::record_visibility_change(call.context(), handle.receipt);
        }
        let confirm = consumer.settle(handle.receipt, verdict.clone())?;
        Ok::<_, SqsError>(async move {
            match confirm.await {
                Err(error) if error.kind() == ErrorKind::Stale && !is_fifo && !verdict.is_ack() => {
                    match consumer.latest_receipt(handle.receipt).await? {
                        Some(latest) => consumer.settle(latest, verdict)?.await,
                        None => Err(error),
                    }
                }
                outcome => outcome,
            }
        })
    };
    let confirms = Vec::from_iter(entries.iter().map(start_settling));
    let mut outcomes = Vec::with_capacity(entries.len());
    for (entry, confirm) in entries.iter().zip(confirms) {
        let stale = |reason| {
            Err(SqsError::bad_value(
                "ReceiptHandle",
                entry.receipt_handle.as_deref().unwrap_or_default(),
                reason,
            ))
        };
        outcomes.push(match confirm {
            Err(error) => Err(error),
            Ok(confirm) => match (confirm.await, settle_action) {
                (Ok(()), _) => Ok(Empty {}),
                (Err(error), _) if error.kind() != ErrorKind::Stale => Err(error.into()),
                (Err(_), SettleAction::ChangeVisibility) if form == Form::Batch => Err(
                    SqsError::new(ErrorCode::ReceiptHandleIsInvalid, NOT_IN_FLIGHT),
                ),
                (Err(_), SettleAction::ChangeVisibility) => stale(NOT_IN_FLIGHT),
                (Err(_), SettleAction::Delete) if is_fifo => {
                    stale("The receipt handle has expired")
                }
                // SQS reports success for a handle that a later receive has replaced.
                (Err(_), SettleAction::Delete) => Ok(Empty {}),
            },
        });
    }
    let ends_a_receive = entries.iter().any(|it| it.visibility_timeout == Some(0));
    if ends_a_receive && queue.may_dead_letter(false) {
        queue.await_arrivals().await?;
    }
    Ok(outcomes)
}

pub fn make_visible() -> Verdict {
    let nack = Nack::retry()
        .delay(Duration::ZERO)
        .reason("its visibility timeout was set to 0");
    Verdict::Nack(
        Nack {
            is_timeout: true,
            ..nack
        }
        .into(),
    )
}

fn visibility(handle: ReceiptHandle, secs: Option<i64>, now: Time) -> SqsResult<Verdict> {
    let secs = within("VisibilityTimeout", secs, 0..=MAX_VISIBILITY_SECS)?
        .ok_or_else(|| SqsError::missing("VisibilityTimeout"))?;
    let held_secs = handle
        .received_at_secs
        .map_or(0, |received| (now.0 / 1_000_000).saturating_sub(received));
    match secs {
        0 => Ok(make_visible()),
        _ if held_secs + secs > MAX_VISIBILITY_SECS => Err(SqsError::bad_value(
            "VisibilityTimeout",
            secs,
            "Total VisibilityTimeout for the message is beyond the limit [43200 seconds]",
        )),
        _ => Ok(Verdict::Extend {
            lease_ms: secs * 1000,
        }),
    }
}
