//! A partition's part in transactions, as a participant and as a coordinator.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use crate::model::error::Result;
use crate::model::ids::{GroupId, Offset};
use crate::model::message::ProducerEpoch;
use crate::model::outcome::Appended;
use crate::model::receipt::Receipt;
use crate::model::time::Time;
use crate::partition::transaction::acks;
use crate::partition::transaction::prepared_writes::{Placement, PreparedUsage};
use crate::partition::{
    Partition, PreparedWrite, Record, Stall, StoredPosition, TransactionAttemptId, TransactionKey,
    TransactionKeyRef, TransactionRecord,
};

impl Partition {
    // Taking part in a transaction. `transaction` explains the protocol.

    /// Phase one: promises to store `packed` and to ack `acks`. If one of those receipts is stale,
    /// it promises nothing and returns that receipt.
    pub fn prepare_write(
        &mut self,
        attempt: TransactionAttemptId,
        packed: Bytes,
        acks: &[Receipt],
        now: Time,
    ) -> Result<Option<Receipt>, Stall> {
        if let Some(stale) = acks::find_stale(&self.groups, acks)? {
            return Ok(Some(stale));
        }
        acks::renew_expired(&mut self.context(), acks, now);
        let stamp = self.settings.stamp(now);
        let prepared_write = Rc::new(PreparedWrite::new(attempt, packed, stamp, acks));
        self.record(Record::PrepareWrite { prepared_write }, now);
        Ok(None)
    }

    /// Phase two: stores a prepared write's messages and acks its leases. Returns `None` if there
    /// is no such prepared write.
    ///
    /// With `keeps_placement`, later calls change nothing and give the same answer, until
    /// [`Self::drop_write`].
    pub fn commit_write(
        &mut self,
        attempt: TransactionAttemptId,
        keeps_placement: bool,
        now: Time,
    ) -> Option<Appended> {
        let write = self.extras.prepared_writes.get(attempt)?.clone();
        if let Some(placement) = write.placement() {
            return Some(placement.clone().into_appended(self.id()));
        }
        let first = self.log.end();
        let batch = write.messages_at(first, self.settings.stamp(now));
        let repeats = batch.map(|batch| self.inspect_batch(&batch, None));
        let placement = Placement::new(first, repeats.unwrap_or_default());
        let leases = acks::pinned_leases(&self.groups, write.acks());
        // One record, so that no crash can come between the messages and the acks.
        let record = Record::CommitWrite {
            attempt,
            placement: placement.clone(),
            keeps_placement,
        };
        self.record(record, now);
        for (receipt, delivery) in leases {
            let group = self.groups.get_mut(receipt.group);
            group.note_acked(receipt.offset, &delivery, now);
        }
        Some(placement.into_appended(self.id()))
    }

    /// Aborts a prepared write, whose leases then continue, or forgets one that has committed.
    pub fn drop_write(&mut self, attempt: TransactionAttemptId, now: Time) {
        if self.extras.prepared_writes.get(attempt).is_some() {
            self.record(Record::DropWrite { attempt }, now);
        }
    }

    pub fn prepared_usage(&self) -> PreparedUsage {
        self.extras.prepared_writes.usage()
    }

    pub fn prepared_attempts(&self) -> impl Iterator<Item = TransactionAttemptId> {
        self.extras.prepared_writes.attempts()
    }

    // A transactional producer's transaction. `transaction::open` explains it.

    /// It does nothing if the transaction is open already.
    pub fn begin_transaction(&mut self, producer: ProducerEpoch, now: Time) {
        if self.extras.open_transactions.check(producer).is_err() {
            self.record(Record::BeginTransaction { producer }, now);
        }
    }

    /// Has a commit store `position`, or with `None` leave the group's position as it is. Returns
    /// whether the group had no position here before.
    pub fn stage_position(
        &mut self,
        producer: ProducerEpoch,
        group: GroupId,
        position: Option<StoredPosition>,
        now: Time,
    ) -> Result<bool> {
        self.extras.open_transactions.check(producer)?;
        let position = position.map(|it| StoredPosition {
            stored_at: now,
            ..it
        });
        let producer = producer.id;
        self.record(
            Record::StagePosition {
                producer,
                group,
                position,
            },
            now,
        );
        Ok(self.position(group).is_none())
    }

    /// It does nothing if the producer has no transaction open.
    pub fn end_transaction(&mut self, producer: u64, commits: bool, now: Time) {
        if self.extras.open_transactions.contains(producer) {
            self.record(Record::EndTransaction { producer, commits }, now);
        }
    }

    pub fn open_producers(&self) -> impl Iterator<Item = u64> {
        self.extras.open_transactions.producers()
    }

    /// The first message of any open transaction, or the largest offset.
    pub fn undecided_from(&self) -> Offset {
        self.log.undecided_from()
    }

    // Coordinating a transaction.

    /// Locks a transaction's key until [`Self::unlock_transaction`], and returns its record if it
    /// has one. Stalls while another caller has the lock.
    pub fn lock_transaction(
        &mut self,
        key: &TransactionKeyRef,
    ) -> Result<Option<Arc<TransactionRecord>>, Stall> {
        self.extras.transactions.lock(key)
    }

    pub fn unlock_transaction(&mut self, key: &TransactionKeyRef) {
        self.extras.transactions.unlock(key);
    }

    pub fn store_transaction(&mut self, transaction: Arc<TransactionRecord>, now: Time) {
        self.record(Record::StoreTransaction { transaction }, now);
    }

    pub fn drop_transaction(&mut self, key: TransactionKeyRef, now: Time) {
        self.record(Record::DropTransaction { key }, now);
    }

    /// Every user's transaction with the namespace and id of `key`.
    pub fn transactions_with_id<'a>(
        &'a self,
        key: &'a TransactionKey,
    ) -> impl Iterator<Item = &'a Arc<TransactionRecord>> {
        self.extras.transactions.with_id(key)
    }

    /// The transactions that are not closed, from the key `first` on.
    pub fn open_transactions(
        &self,
        first: &TransactionKeyRef,
    ) -> impl Iterator<Item = Arc<TransactionRecord>> {
        self.extras.transactions.open_from(first).cloned()
    }

    /// The prepared transactions, in the order in which their check-backs are due.
    pub fn checks(&self) -> impl Iterator<Item = (Time, TransactionKeyRef)> {
        self.extras.transactions.checks()
    }

    /// How many transactions are prepared, and since when the oldest has been.
    pub fn prepared(&self) -> (u64, Time) {
        self.extras.transactions.prepared()
    }
}
