//! Transactions over a connection.

use super::{Client, path, unexpected};
use crate::blocking::blocking_forms;
use crate::model::error::Result;
use crate::model::limits::{self, MAX_BATCH_BYTES};
use crate::model::transaction::{CheckBack, Transaction, TransactionStatus, check_id};
use crate::wire::{self, Request};

impl Client {
    /// Runs a transaction atomically.
    ///
    /// If the connection is lost, the client resends a transaction that has an
    /// [`id`](Transaction::id). A transaction without an id fails with
    /// [`ErrorKind::Unreachable`](crate::ErrorKind::Unreachable), and may or may not have taken
    /// effect.
    pub async fn transact_async(&self, transaction: Transaction) -> Result<TransactionStatus> {
        self.send_transaction(transaction, None).await
    }

    /// Prepares a transaction, which is the first phase of a two-phase commit. The transaction is
    /// stored durably, but has no visible effect until you commit it by its id. You can also roll
    /// it back.
    pub async fn prepare_async(
        &self,
        transaction: Transaction,
        check_back: CheckBack,
    ) -> Result<TransactionStatus> {
        self.send_transaction(transaction, Some(check_back)).await
    }

    /// Commits a prepared transaction. A repeated call gets the first call's result.
    pub async fn commit_async(&self, id: &str) -> Result<TransactionStatus> {
        self.call_on_transaction("POST", id, "/commit").await
    }

    /// Rolls back a prepared transaction. This also succeeds for an unknown id, and a later prepare
    /// with that id then fails.
    pub async fn rollback_async(&self, id: &str) -> Result<TransactionStatus> {
        self.call_on_transaction("POST", id, "/rollback").await
    }

    /// The status of a transaction that is prepared, or that ended in the last five minutes.
    pub async fn transaction_status_async(&self, id: &str) -> Result<TransactionStatus> {
        self.call_on_transaction("GET", id, "").await
    }

    /// Lists up to `limit` prepared transactions in id order, starting after the id `after`. Pass
    /// `""` to get the first page.
    pub async fn prepared_transactions_async(
        &self,
        after: &str,
        limit: usize,
    ) -> Result<Vec<TransactionStatus>> {
        self.page_through("/v1/transactions", after, limit).await
    }

    async fn send_transaction(
        &self,
        transaction: Transaction,
        check_back: Option<CheckBack>,
    ) -> Result<TransactionStatus> {
        transaction.check()?;
        let Transaction {
            id,
            acks,
            publishes,
        } = transaction;
        let mut rest = Vec::new();
        publishes
            .iter()
            .try_for_each(|(_, message)| wire::put_message(message, &mut rest))?;
        limits::check_size("the transaction", rest.len(), MAX_BATCH_BYTES)?;
        let is_repeatable = id.is_some();
        let topics = publishes.into_iter().map(|(topic, _)| topic).collect();
        self.ask_for_status(
            &Request::Transact {
                id,
                check_back,
                acks,
                topics,
            },
            &rest,
            is_repeatable,
        )
        .await
    }

    async fn call_on_transaction(
        &self,
        method: &str,
        id: &str,
        route: &str,
    ) -> Result<TransactionStatus> {
        check_id(id)?;
        self.ask_for_status(
            &Request::Call {
                method: method.to_owned(),
                path: path("transactions", id) + route,
            },
            &[],
            true,
        )
        .await
    }

    async fn ask_for_status(
        &self,
        request: &Request,
        rest: &[u8],
        is_repeatable: bool,
    ) -> Result<TransactionStatus> {
        serde_json::from_slice(&self.link().call(request, rest, is_repeatable).await?.1)
            .map_err(unexpected)
    }
}

blocking_forms!(Client {
    transact = transact_async(transaction: Transaction) -> Result<TransactionStatus>;
    prepare = prepare_async(transaction: Transaction, check_back: CheckBack) -> Result<TransactionStatus>;
    commit = commit_async(id: &str) -> Result<TransactionStatus>;
    rollback = rollback_async(id: &str) -> Result<TransactionStatus>;
    transaction_status = transaction_status_async(id: &str) -> Result<TransactionStatus>;
    prepared_transactions = prepared_transactions_async(after: &str, limit: usize) -> Result<Vec<TransactionStatus>>;
});
