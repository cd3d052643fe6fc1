//! Leasing messages, and settling them by receipt.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::message::MessageOut;
use crate::broker::{Confirm, Consumer};
use crate::model::error::{ErrorKind, Result};
use crate::model::limits::{self, MAX_BATCH_MESSAGES, MAX_DELAY_MS, MAX_LEASE_MS, MAX_WAIT_MS};
use crate::model::receipt::{LeaseOptions, Nack, Receipt};
use crate::server::admin::call::Call;
use crate::server::admin::input::{self, Batch, Parsed, with};
use crate::server::waiting::checked_wait;

type Receipts = Batch<Parsed<Receipt>>;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "LeaseRequest")]
pub struct Lease {
    #[schemars(range(min = 1, max = MAX_BATCH_MESSAGES), extend("default" = 1))]
    max_messages: Option<usize>,
    /// How long the messages are leased for. The default is the group's setting.
    #[schemars(range(min = 1, max = MAX_LEASE_MS))]
    lease_ms: Option<u64>,
    /// How long to wait if no message is available.
    #[schemars(range(max = MAX_WAIT_MS), extend("default" = 0))]
    wait_ms: Option<u64>,
    /// The most messages to lease with the same ordering key.
    #[schemars(range(min = 1, max = MAX_BATCH_MESSAGES), extend("default" = 1))]
    per_key: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub struct Leased {
    messages: Vec<MessageOut>,
}

pub async fn lease(call: &Call<'_>, lease: Lease) -> Result<Leased> {
    let consumer = call.group()?.consumer()?;
    let wait = checked_wait(lease.wait_ms.unwrap_or(0))?;
    let mut options = LeaseOptions::new(lease.max_messages.unwrap_or(1));
    options = with(options, lease.per_key, LeaseOptions::per_key);
    options = with(
        options,
        lease.lease_ms.map(Duration::from_millis),
        LeaseOptions::lease,
    );
    let deliveries = call.supervisor.lease(&consumer, options, wait).await?;
    Ok(Leased {
        messages: call.show(deliveries),
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "AckRequest")]
pub struct Settle {
    receipts: Receipts,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NackRequest {
    receipts: Receipts,
    /// The reason for the failure. It is stored with the message if the message is dead-lettered.
    reason: Option<String>,
    /// The delay before the next attempt. It overrides the group's backoff.
    #[schemars(range(max = MAX_DELAY_MS))]
    delay_ms: Option<u64>,
    /// If true, the messages are dead-lettered immediately instead of being retried.
    #[schemars(extend("default" = false))]
    permanent: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "ExtendRequest")]
pub struct Extend {
    receipts: Receipts,
    /// The new length of the lease, from now. The default is the group's setting.
    #[schemars(range(min = 1, max = MAX_LEASE_MS))]
    lease_ms: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub struct Settled {
    /// One result for each receipt, in the order of the request.
    results: Vec<SettleResult>,
}

#[derive(Serialize, JsonSchema)]
struct SettleResult {
    status: SettleStatus,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum SettleStatus {
    /// The request took effect for this receipt.
    Ok,
    /// The message has been leased again or no longer exists. Nothing changed.
    Stale,
}

pub async fn ack(call: &Call<'_>, Settle { receipts }: Settle) -> Result<Settled> {
    settle(call, receipts, Consumer::ack).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "ReleaseRequest")]
pub struct Release {
    receipts: Receipts,
    /// The delay before the messages are delivered again.
    #[schemars(range(max = MAX_DELAY_MS), extend("default" = 0))]
    delay_ms: Option<u64>,
}

pub async fn release(call: &Call<'_>, Release { receipts, delay_ms }: Release) -> Result<Settled> {
    limits::check_delay("delayMs", delay_ms.unwrap_or(0))?;
    settle(call, receipts, |consumer, receipt| match delay_ms {
        None | Some(0) => consumer.release(receipt),
        Some(delay_ms) => consumer.release_after(receipt, Duration::from_millis(delay_ms)),
    })
    .await
}

pub async fn nack(
    call: &Call<'_>,
    NackRequest {
        receipts,
        reason,
        delay_ms,
        permanent,
    }: NackRequest,
) -> Result<Settled> {
    limits::check_delay("delayMs", delay_ms.unwrap_or(0))?;
    let mut nack = if permanent == Some(true) {
        Nack::permanent()
    } else {
        Nack::retry()
    };
    nack = with(nack, reason, Nack::reason);
    nack = with(nack, delay_ms.map(Duration::from_millis), Nack::delay);
    settle(call, receipts, |consumer, receipt| {
        consumer.nack_with(receipt, nack.clone())
    })
    .await
}

pub async fn extend(call: &Call<'_>, Extend { receipts, lease_ms }: Extend) -> Result<Settled> {
    lease_ms.map_or(Ok(()), limits::check_lease)?;
    let lease = Duration::from_millis(lease_ms.unwrap_or(call.group()?.config().lease_ms));
    settle(call, receipts, |consumer, receipt| {
        consumer.extend(receipt, lease)
    })
    .await
}

/// Validates every receipt before it settles any. It starts every settlement before it waits, so
/// that they share one sync.
async fn settle(
    call: &Call<'_>,
    receipts: Receipts,
    settle_one: impl Fn(&Consumer, Receipt) -> Result<Confirm<()>>,
) -> Result<Settled> {
    let consumer = call.group()?.consumer()?;
    let receipts = receipts.within_limit("receipts")?;
    for (index, Parsed(receipt)) in receipts.iter().enumerate() {
        consumer
            .check(*receipt)
            .map_err(|error| input::at("receipts", index, &error))?;
    }
    let confirms = receipts
        .into_iter()
        .map(|Parsed(receipt)| settle_one(&consumer, receipt))
        .collect::<Result<Vec<_>>>()?;
    let mut results = Vec::with_capacity(confirms.len());
    for confirm in confirms {
        let status = match confirm.await {
            Ok(()) => SettleStatus::Ok,
            Err(error) if error.kind() == ErrorKind::Stale => SettleStatus::Stale,
            Err(error) => return Err(error),
        };
        results.push(SettleResult { status });
    }
    Ok(Settled { results })
}
