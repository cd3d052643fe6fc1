//! Deleting messages, and changing how long they stay out of sight.

use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};

use super::attributes::MAX_VISIBILITY_SECS;
use super::batch::{Batch, Results};
use super::call::{Call, is_fifo};
use super::fault::{Code, Fault, Outcome};
use super::input::{Empty, Text, required, within};
use crate::broker::{Consumer, Queue};
use crate::model::error::ErrorKind;
use crate::model::receipt::{Nack, Receipt, Verdict};
use crate::model::time::Time;

/// A receipt, a dot, and when it was given out. A bare receipt from another front end is good too.
#[derive(Clone, Copy)]
pub struct Handle {
    pub receipt: Receipt,
    received_at_secs: Option<u64>,
}

/// The input of a single action, or an entry of a batch.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Entry<'a> {
    #[serde(borrow)]
    queue_url: Option<Text<'a>>,
    id: Option<Text<'a>>,
    receipt_handle: Option<Text<'a>>,
    visibility_timeout: Option<i64>,
}

#[derive(Clone, Copy)]
enum SettleAction {
    Delete,
    ChangeVisibility,
}

impl Handle {
    pub fn new(receipt: Receipt, now: Time) -> Self {
        Self {
            receipt,
            received_at_secs: Some(now.0 / 1_000_000),
        }
    }

    fn parse(text: &str, consumer: &Consumer) -> Outcome<Self> {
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
            Fault::new(
                Code::ReceiptHandleIsInvalid,
                format!("The input receipt handle \"{text:.200}\" is not a valid receipt handle."),
            )
        })
    }
}

impl Serialize for Handle {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&format_args!(
            "{}.{}",
            self.receipt,
            self.received_at_secs.unwrap_or_default()
        ))
    }
}

pub async fn delete(call: &Call<'_>, entry: Entry<'_>) -> Outcome<Empty> {
    settle(
        call,
        &call.queue(&entry.queue_url)?,
        SettleAction::Delete,
        &[entry],
    )
    .await?
    .remove(0)
}

pub async fn change_visibility(call: &Call<'_>, entry: Entry<'_>) -> Outcome<Empty> {
    settle(
        call,
        &call.queue(&entry.queue_url)?,
        SettleAction::ChangeVisibility,
        &[entry],
    )
    .await?
    .remove(0)
}

pub async fn delete_batch<'a>(
    call: &Call<'_>,
    batch: Batch<'a, Entry<'a>>,
) -> Outcome<Results<'a, Empty>> {
    settle_batch(call, SettleAction::Delete, batch).await
}

pub async fn change_visibility_batch<'a>(
    call: &Call<'_>,
    batch: Batch<'a, Entry<'a>>,
) -> Outcome<Results<'a, Empty>> {
    settle_batch(call, SettleAction::ChangeVisibility, batch).await
}

async fn settle_batch<'a>(
    call: &Call<'_>,
    settle_action: SettleAction,
    batch: Batch<'a, Entry<'a>>,
) -> Outcome<Results<'a, Empty>> {
    let queue = call.queue(&batch.queue_url)?;
    let action = match settle_action {
        SettleAction::Delete => "DeleteMessageBatch",
        SettleAction::ChangeVisibility => "ChangeMessageVisibilityBatch",
    };
    let (ids, entries) = batch.split(action, |entry| entry.id.take())?;
    Results::of(ids, settle(call, &queue, settle_action, &entries).await?)
}

/// Every verdict is given before any is waited for, so that they share one sync.
async fn settle(
    call: &Call<'_>,
    queue: &Queue,
    settle_action: SettleAction,
    entries: &[Entry<'_>],
) -> Outcome<Vec<Outcome<Empty>>> {
    let consumer = queue.consumer()?;
    let is_fifo = is_fifo(queue.name());
    let say = |entry: &Entry| {
        let handle = Handle::parse(required("ReceiptHandle", &entry.receipt_handle)?, &consumer)?;
        let verdict = match settle_action {
            SettleAction::Delete if is_fifo => Verdict::AckInTime,
            SettleAction::Delete => Verdict::Ack,
            SettleAction::ChangeVisibility => {
                visibility(handle, entry.visibility_timeout, call.now())?
            }
        };
        if is_fifo && matches!(settle_action, SettleAction::ChangeVisibility) {
            super::memory::note_changed(call.context(), handle.receipt);
        }
        Ok::<_, Fault>(consumer.settle(handle.receipt, verdict)?)
    };
    let confirms = Vec::from_iter(entries.iter().map(say));
    let mut outcomes = Vec::with_capacity(entries.len());
    for (entry, confirm) in entries.iter().zip(confirms) {
        let stale = |reason| {
            Err(Fault::bad_value(
                "ReceiptHandle",
                entry.receipt_handle.as_deref().unwrap_or_default(),
                reason,
            ))
        };
        outcomes.push(match confirm {
            Err(fault) => Err(fault),
            Ok(confirm) => match (confirm.await, settle_action) {
                (Ok(()), _) => Ok(Empty {}),
                (Err(error), _) if error.kind() != ErrorKind::Stale => Err(error.into()),
                (Err(_), SettleAction::ChangeVisibility) => stale(
                    "Message does not exist or is not available for visibility timeout change",
                ),
                (Err(_), SettleAction::Delete) if is_fifo => {
                    stale("The receipt handle has expired")
                }
                // SQS says nothing of a handle that a later one has replaced.
                (Err(_), SettleAction::Delete) => Ok(Empty {}),
            },
        });
    }
    Ok(outcomes)
}

pub fn show_again() -> Verdict {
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

fn visibility(handle: Handle, secs: Option<i64>, now: Time) -> Outcome<Verdict> {
    let secs = within("VisibilityTimeout", secs, 0..=MAX_VISIBILITY_SECS)?
        .ok_or_else(|| Fault::missing("VisibilityTimeout"))?;
    let held_secs = handle
        .received_at_secs
        .map_or(0, |received| (now.0 / 1_000_000).saturating_sub(received));
    match secs {
        0 => Ok(show_again()),
        _ if held_secs + secs > MAX_VISIBILITY_SECS => Err(Fault::bad_value(
            "VisibilityTimeout",
            secs,
            "Total VisibilityTimeout for the message is beyond the limit [43200 seconds]",
        )),
        _ => Ok(Verdict::Extend {
            lease_ms: secs * 1000,
        }),
    }
}
