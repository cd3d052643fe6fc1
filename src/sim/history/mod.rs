//! All that clients have sent and the broker has confirmed.
//!
//! A backup takes a copy, so that a restored broker can be checked against it.

mod messages;
mod timeline;

use std::rc::Rc;

pub use self::messages::{MessageHistory, Sent, Serial, body};
use super::executor::Sim;
use super::plan::TopicPlan;
use super::workloads::catalog::CatalogHistory;
use super::workloads::delays::DelayHistory;
use super::workloads::transactions::TransactionHistory;

#[derive(Clone)]
pub struct History {
    pub messages: MessageHistory,
    pub catalog: CatalogHistory,
    pub transactions: TransactionHistory,
    pub delays: DelayHistory,
}

impl History {
    pub fn new(sim: &Sim, plans: Rc<[TopicPlan]>) -> Self {
        Self {
            messages: MessageHistory::new(sim, plans),
            catalog: CatalogHistory::default(),
            transactions: TransactionHistory::default(),
            delays: DelayHistory::default(),
        }
    }

    /// Turns a copy that was taken when a backup was requested into the history of that backup.
    /// `later` is the history once the backup has begun. What clients did in between may or may not
    /// be in the backup.
    pub fn end_with_backup(&mut self, later: &Self) {
        self.messages.end_with_backup(&later.messages);
        self.catalog.end_with_backup(&later.catalog);
        self.transactions.end_with_backup(&later.transactions);
        self.delays.end_with_backup(&later.delays);
    }
}
