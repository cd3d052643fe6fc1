//! Runs transactions, and prepares, commits, rolls back and lists two-phase ones.

use std::time::Duration;

use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};

use super::publish::{NewMessage, charge_for, convert};
use super::settings::Paging;
use crate::broker::transactions;
use crate::model::error::{Error, Result};
use crate::model::json_schema::{Name, given};
use crate::model::limits::MAX_DELAY_MS;
use crate::model::receipt::Receipt;
use crate::model::transaction::{CheckBack, Transaction, TransactionStatus};
use crate::server::admin::call::{Call, PathNames};
use crate::server::admin::input::{self, Batch, Parsed, with};
use crate::server::memory::{Charge, Pool};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "TransactionRequest")]
pub struct TransactionIn {
    /// If a transaction with this id ran within the last five minutes, the reply contains the
    /// result of that transaction, and nothing changes.
    #[schemars(with = "Option<Name>")]
    transaction_id: Option<String>,
    acks: Option<Batch<Acks>>,
    publishes: Option<Batch<Publishes>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "PrepareRequest")]
pub struct Prepare {
    acks: Option<Batch<Acks>>,
    publishes: Option<Batch<Publishes>>,
    /// If the transaction is neither committed nor rolled back within this time, Tolva publishes a
    /// message about it to `checkBackQueue`.
    #[schemars(range(max = MAX_DELAY_MS), extend("default" = CheckBack::default().timeout_ms))]
    timeout_ms: Option<u64>,
    /// The queue for check-back messages. It is created if it does not exist.
    #[schemars(with = "Option<Name>", extend("default" = CheckBack::default().queue))]
    check_back_queue: Option<String>,
}

/// Receipts from a queue, or from a group of a topic.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("oneOf" = [given(&["queue"]), given(&["topic"])]))]
#[schemars(extend("if" = given(&["topic"]), "then" = given(&["group"]), "else" = {"not": given(&["group"])}))]
#[schemars(rename = "TransactionAcks")]
struct Acks {
    queue: Option<String>,
    topic: Option<String>,
    group: Option<String>,
    receipts: Batch<Parsed<Receipt>>,
}

/// Messages for a queue or a topic.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("oneOf" = [given(&["queue"]), given(&["topic"])]))]
#[schemars(rename = "TransactionPublishes")]
struct Publishes {
    queue: Option<String>,
    topic: Option<String>,
    #[schemars(transform = without_sequences)]
    messages: Batch<NewMessage>,
}

/// Forbids sequence numbers, because the transaction's id already detects duplicates.
fn without_sequences(messages: &mut Schema) {
    messages.ensure_object()["items"]["not"] = given(&["sequence"]);
}

pub async fn run(
    call: &Call<'_>,
    TransactionIn {
        transaction_id,
        acks,
        publishes,
    }: TransactionIn,
) -> Result<TransactionStatus> {
    let (transaction, _charge) = build(call, acks, publishes).await?;
    call.broker
        .transact_async(with(transaction, transaction_id, Transaction::id))
        .await
}

pub async fn prepare(call: &Call<'_>, prepare: Prepare) -> Result<TransactionStatus> {
    let (transaction, _charge) = build(call, prepare.acks, prepare.publishes).await?;
    let check_back = with(
        CheckBack::default(),
        prepare.timeout_ms.map(Duration::from_millis),
        CheckBack::timeout,
    );
    let check_back = with(check_back, prepare.check_back_queue, CheckBack::queue);
    call.broker
        .prepare_async(transaction.id(&*call.names.transaction), check_back)
        .await
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TransactionOwner {
    /// For an admin, the user who owns the transaction. It is needed only if several users have
    /// used the same id.
    user: Option<String>,
}

pub async fn commit(
    call: &Call<'_>,
    TransactionOwner { user }: TransactionOwner,
) -> Result<TransactionStatus> {
    transactions::decide(call.broker, &call.names.transaction, user, true).await
}

pub async fn rollback(
    call: &Call<'_>,
    TransactionOwner { user }: TransactionOwner,
) -> Result<TransactionStatus> {
    transactions::decide(call.broker, &call.names.transaction, user, false).await
}

pub async fn get(
    call: &Call<'_>,
    TransactionOwner { user }: TransactionOwner,
) -> Result<TransactionStatus> {
    transactions::look_up(call.broker, &call.names.transaction, user).await
}

#[derive(Serialize, JsonSchema)]
pub struct PreparedTransactions {
    transactions: Vec<TransactionStatus>,
    next: Option<String>,
}

pub async fn list(call: &Call<'_>, paging: Paging) -> Result<PreparedTransactions> {
    let (after, limit) = paging.bounds()?;
    let transactions = call
        .broker
        .prepared_transactions_async(after, limit + 1)
        .await?;
    let mut by_id = transactions.chunk_by(|one, other| one.id == other.id);
    let transactions = Vec::from_iter(by_id.by_ref().take(limit).flatten().cloned());
    let next = by_id.next().and_then(|_| transactions.last()?.id.clone());
    Ok(PreparedTransactions { transactions, next })
}

async fn build(
    call: &Call<'_>,
    acks: Option<Batch<Acks>>,
    publishes: Option<Batch<Publishes>>,
) -> Result<(Transaction, Charge)> {
    let mut transaction = Transaction::new();
    let mut charge = call.supervisor.account.charge(Pool::Work);
    for (index, acks) in acks
        .unwrap_or_default()
        .within_limit("acks")?
        .into_iter()
        .enumerate()
    {
        acks.add_to(&mut transaction, call)
            .map_err(|error| input::at("acks", index, &error))?;
    }
    for (index, publishes) in publishes
        .unwrap_or_default()
        .within_limit("publishes")?
        .into_iter()
        .enumerate()
    {
        let added = publishes.add_to(&mut transaction, call, &mut charge).await;
        added.map_err(|error| input::at("publishes", index, &error))?;
    }
    Ok((transaction, charge))
}

/// The names that a path would have for this queue or topic.
fn names(queue: Option<String>, topic: Option<String>) -> Result<PathNames<'static>> {
    let is_queue = queue.is_some();
    let topic = queue
        .xor(topic)
        .ok_or_else(|| Error::invalid("give exactly one of queue and topic"))?;
    Ok(PathNames {
        topic: topic.into(),
        is_queue,
        ..PathNames::default()
    })
}

impl Acks {
    fn add_to(self, transaction: &mut Transaction, call: &Call<'_>) -> Result<()> {
        let names = names(self.queue, self.topic)?;
        if names.is_queue == self.group.is_some() {
            return Err(Error::invalid("give a queue alone, or a topic and a group"));
        }
        let group = call.group_named(&PathNames {
            group: self.group.unwrap_or_default().into(),
            ..names
        })?;
        for (index, Parsed(receipt)) in self
            .receipts
            .within_limit("receipts")?
            .into_iter()
            .enumerate()
        {
            group
                .consumer()?
                .check(receipt)
                .map_err(|error| input::at("receipts", index, &error))?;
            transaction
                .acks
                .push((group.topic().name().to_owned(), receipt));
        }
        transaction.check()
    }
}

impl Publishes {
    async fn add_to(
        self,
        transaction: &mut Transaction,
        call: &Call<'_>,
        charge: &mut Charge,
    ) -> Result<()> {
        let topic = call.topic_named(&names(self.queue, self.topic)?)?;
        let new_messages = self.messages.within_limit("messages")?;
        charge.grow(call.context, charge_for(&new_messages)).await?;
        let messages = convert(call, new_messages, NewMessage::into_message).await;
        for message in messages.map_err(|(index, error)| input::at("messages", index, &error))? {
            transaction
                .publishes
                .push((topic.name().to_owned(), message));
        }
        transaction.check()
    }
}
