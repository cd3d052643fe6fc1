//! A transaction as its caller builds it, and what becomes of it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::error::Result;
use super::limits::{self, MAX_BATCH_MESSAGES};
use super::message::Message;
use super::receipt::Receipt;
use super::stored::Published;
use super::time::to_ms;

/// Acks and publishes, on any topics, that take effect whole or not at all.
///
/// ```
/// # #[cfg(feature = "engine")] {
/// # use tolva::{Broker, Message, QueueConfig, Transaction};
/// # let broker = Broker::builder().open()?;
/// # let orders = broker.queue("orders", QueueConfig::default())?;
/// # broker.queue("invoices", QueueConfig::default())?;
/// # orders.producer().publish(Message::new("two teas"))?;
/// let order = orders.consumer()?.recv()?;
/// let invoice = Message::new(order.body());
/// let transaction = Transaction::new()
///     .ack("orders", order.into_receipt())
///     .publish("invoices", invoice);
/// broker.transact(transaction)?;
/// # }
/// # Ok::<(), tolva::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Transaction {
    pub(crate) id: Option<String>,
    /// Each with the name of its topic.
    pub(crate) acks: Vec<(String, Receipt)>,
    pub(crate) publishes: Vec<(String, Message)>,
}

impl Transaction {
    /// A transaction with nothing in it yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names it, so that a repeat within five minutes gets the first outcome. One that is prepared
    /// must have an id.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }

    /// Acks a message that was leased from this queue, or from any group of this topic.
    pub fn ack(mut self, topic: impl Into<String>, receipt: Receipt) -> Self {
        self.acks.push((topic.into(), receipt));
        self
    }

    /// Publishes a message to this queue or topic.
    pub fn publish(mut self, topic: impl Into<String>, message: Message) -> Self {
        self.publishes.push((topic.into(), message));
        self
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.id.as_deref().map_or(Ok(()), check_id)?;
        limits::check_range(
            "the number of receipts",
            self.acks.len() as u64,
            0,
            MAX_BATCH_MESSAGES as u64,
        )?;
        limits::check_range(
            "the number of messages",
            self.publishes.len() as u64,
            0,
            MAX_BATCH_MESSAGES as u64,
        )
    }
}

pub fn check_id(id: &str) -> Result<()> {
    limits::check_name("transaction's", id)
}

/// When and where to ask about a prepared transaction that has been neither committed nor rolled
/// back.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct CheckBack {
    pub(crate) timeout_ms: u64,
    pub(crate) queue: String,
}

/// After a minute, on the queue `transactions.in-doubt`.
impl Default for CheckBack {
    fn default() -> Self {
        Self {
            timeout_ms: 60_000,
            queue: "transactions.in-doubt".to_owned(),
        }
    }
}

impl CheckBack {
    /// Asks once the transaction has been prepared for this long.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self {
            timeout_ms: to_ms(timeout),
            ..self
        }
    }

    /// Asks on this queue, which is made if it is missing.
    pub fn queue(self, queue: impl Into<String>) -> Self {
        Self {
            queue: queue.into(),
            ..self
        }
    }
}

/// How far a transaction has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum TransactionState {
    /// Durable and invisible, until it is committed or rolled back.
    Prepared,
    /// All of it has taken effect.
    Committed,
    /// None of it has.
    RolledBack,
}

/// What has become of a transaction. As JSON, it is also the body of a check-back message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TransactionStatus {
    /// The id that its caller gave it.
    #[serde(rename = "transactionId")]
    pub id: Option<String>,
    /// The user that the id belongs to, on a server that has users.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// How far it has come.
    pub state: TransactionState,
    /// Since when, in milliseconds after the Unix epoch.
    pub since_ms: u64,
    /// The queues and topics that it publishes to.
    pub publishes_to: Vec<String>,
    /// How many messages it publishes.
    #[serde(default)]
    pub message_count: u64,
    /// The queues and topics that it acks on.
    pub acks_on: Vec<String>,
    /// Once it is committed, an entry for each message in the order given. `None` is for one whose
    /// topic has been deleted, or lives in memory and has been through a restart, since the
    /// transaction was prepared.
    pub results: Vec<Option<Published>>,
    /// True if an earlier call had brought it this far, and this one changed nothing.
    pub duplicate: bool,
}
