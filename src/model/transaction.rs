//! A transaction as its caller builds it, and what becomes of it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::error::Result;
use super::limits::{self, MAX_BATCH_MESSAGES};
use super::message::Message;
use super::receipt::Receipt;
use super::stored::Published;
use super::time::to_ms;

/// Acks and publishes, on any topics, that take effect atomically: either all of them do, or none
/// does.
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
    /// An empty transaction.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the transaction's id. If the same id is used again within five minutes, the second call
    /// returns the result of the first. A prepared transaction must have an id.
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

/// When and where to publish a check-back message about a prepared transaction that has been
/// neither committed nor rolled back.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct CheckBack {
    pub(crate) timeout_ms: u64,
    pub(crate) queue: String,
}

/// The default publishes the check-back message after one minute, to the queue
/// `transactions.in-doubt`.
impl Default for CheckBack {
    fn default() -> Self {
        Self {
            timeout_ms: 60_000,
            queue: "transactions.in-doubt".to_owned(),
        }
    }
}

impl CheckBack {
    /// Publishes the check-back message when the transaction has been prepared for this long.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self {
            timeout_ms: to_ms(timeout),
            ..self
        }
    }

    /// Publishes the check-back message to this queue, which is created if it does not exist.
    pub fn queue(self, queue: impl Into<String>) -> Self {
        Self {
            queue: queue.into(),
            ..self
        }
    }
}

/// The state of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum TransactionState {
    /// The transaction is durable, but has no visible effect until it is committed.
    Prepared,
    /// All of the transaction has taken effect.
    Committed,
    /// None of the transaction has taken effect.
    RolledBack,
}

/// The status of a transaction. Its JSON form is also the body of a check-back message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TransactionStatus {
    /// The id that the caller gave the transaction.
    #[serde(rename = "transactionId")]
    pub id: Option<String>,
    /// The user that the id belongs to, on a server that has users.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The state of the transaction.
    pub state: TransactionState,
    /// When the transaction entered this state, in milliseconds since the Unix epoch.
    pub since_ms: u64,
    /// The queues and topics that the transaction publishes to.
    pub publishes_to: Vec<String>,
    /// The number of messages that the transaction publishes.
    #[serde(default)]
    pub message_count: u64,
    /// The queues and topics in which the transaction acks messages.
    pub acks_on: Vec<String>,
    /// After the commit, one entry for each published message, in the order given. An entry is
    /// `None` if, after the transaction was prepared, the message's topic was deleted, or the topic
    /// is in memory only and the broker restarted.
    pub results: Vec<Option<Published>>,
    /// True if an earlier call had already put the transaction in this state, so that this call
    /// changed nothing.
    pub duplicate: bool,
}
