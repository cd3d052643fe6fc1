//! A coordinating partition's record of each transaction: who takes part in it, and what has been
//! decided.
//!
//! A transaction that has no transaction record here was never decided, and its prepared writes are
//! dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::prepared_writes::TransactionAttemptId;
use crate::model::codec::{Codec, Decoded, Reader, codec_enum, codec_struct};
use crate::model::ids::{MessageId, PartitionId};
use crate::model::limits::TRANSACTION_WINDOW_MS;
use crate::model::time::{ClockReading, Time, WallOffset};
use crate::partition::record::Record;
use crate::partition::{Extras, Partition, Stall, Turn};

/// What a transaction record costs beyond its lists and names.
const OVERHEAD_BYTES: usize = 384;
/// Closed transaction records are forgotten a second's worth at a time.
const CLEARING_LAG_MS: u64 = 1000;

/// Marks the fields that format 2 added to a transaction record. It stands where the stage would,
/// and is no stage's tag.
const EXTENSION_TAG: u8 = u8::MAX;

/// What tells transactions apart. Those that share an id sort together.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TransactionKey {
    pub namespace: String,
    pub id: String,
    /// The user that the id belongs to, which is empty for a caller that has not logged in. It is
    /// `None` for a transaction with no id, and for one that format 1 stored.
    pub owner: Option<String>,
}

pub type TransactionKeyRef = Arc<TransactionKey>;

#[derive(Clone, Debug, PartialEq)]
pub struct TransactionRecord {
    pub key: TransactionKeyRef,
    pub attempt: TransactionAttemptId,
    pub participants: Vec<Participant>,
    /// For each message in the order given, the participant that has it.
    pub holders: Vec<u32>,
    pub stage: Stage,
    /// When it reached that stage.
    pub since: ClockReading,
    /// The user who decided it, if it was prepared first.
    pub decided_by: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Participant {
    pub topic: String,
    pub partition: PartitionId,
    pub has_acks: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    /// `check_at` is never, once it has been offered on `queue`.
    Prepared { check_at: Time, queue: String },
    /// The participants have yet to hear of it.
    Decided { commits: bool },
    /// With each message's id, and whether it was a duplicate.
    Closed {
        commits: bool,
        results: Vec<Option<(MessageId, bool)>>,
    },
}

#[derive(Default)]
pub struct TransactionRecords {
    open: BTreeMap<TransactionKeyRef, Arc<TransactionRecord>>,
    closed: BTreeMap<TransactionKeyRef, Arc<TransactionRecord>>,
    check_at: BTreeSet<(Time, TransactionKeyRef)>,
    prepared_at: BTreeSet<(Time, TransactionKeyRef)>,
    closed_at: BTreeSet<(Time, TransactionKeyRef)>,
    /// The ids that a caller is working on. Not durable.
    entered: BTreeSet<TransactionKeyRef>,
    memory_bytes: usize,
}

impl TransactionRecord {
    fn memory_bytes(&self) -> usize {
        let participants: usize = self
            .participants
            .iter()
            .map(|participant| size_of::<Participant>() + participant.topic.len())
            .sum();
        let TransactionKey {
            namespace,
            id,
            owner,
        } = &*self.key;
        let names = namespace.len()
            + id.len()
            + owner
                .iter()
                .chain(&self.decided_by)
                .map(String::len)
                .sum::<usize>();
        OVERHEAD_BYTES + names + participants + self.holders.len() * 40
    }
}

impl TransactionRecords {
    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<TransactionRecord>> {
        self.open.values().chain(self.closed.values())
    }

    pub fn insert(&mut self, transaction: Arc<TransactionRecord>) {
        self.remove(&transaction.key);
        self.memory_bytes += transaction.memory_bytes();
        match transaction.stage {
            Stage::Prepared { check_at, .. } => {
                self.check_at.insert((check_at, transaction.key.clone()));
                self.prepared_at
                    .insert((transaction.since.time, transaction.key.clone()));
            }
            Stage::Decided { .. } => {}
            Stage::Closed { .. } => {
                self.closed_at
                    .insert((transaction.since.time, transaction.key.clone()));
                return drop(self.closed.insert(transaction.key.clone(), transaction));
            }
        }
        self.open.insert(transaction.key.clone(), transaction);
    }

    pub fn remove(&mut self, key: &TransactionKeyRef) {
        let Some(transaction) = self.open.remove(key).or_else(|| self.closed.remove(key)) else {
            return;
        };
        self.memory_bytes -= transaction.memory_bytes();
        self.closed_at
            .remove(&(transaction.since.time, key.clone()));
        if let Stage::Prepared { check_at, .. } = transaction.stage {
            self.check_at.remove(&(check_at, key.clone()));
            self.prepared_at
                .remove(&(transaction.since.time, key.clone()));
        }
    }

    pub fn next_deadline(&self) -> Time {
        self.closed_at.first().map_or(Time::NEVER, |(at, _)| {
            at.plus_ms(TRANSACTION_WINDOW_MS + CLEARING_LAG_MS)
        })
    }

    pub fn forget_old(&mut self, turn: &mut Turn) -> Result<(), Stall> {
        while let Some((_, key)) = self
            .closed_at
            .first()
            .filter(|(at, _)| at.plus_ms(TRANSACTION_WINDOW_MS) <= turn.now)
            .cloned()
        {
            turn.spend()?;
            self.remove(&key);
        }
        Ok(())
    }
}

impl Partition {
    fn transactions(&mut self) -> &mut TransactionRecords {
        &mut self.extras.get_or_insert_default().transactions
    }

    /// Every user's transaction record with the namespace and id of `key`.
    pub fn transactions_with_id<'a>(
        &'a mut self,
        key: &'a TransactionKey,
    ) -> impl Iterator<Item = &'a Arc<TransactionRecord>> {
        let first = Arc::new(TransactionKey {
            owner: None,
            ..key.clone()
        });
        let TransactionRecords { open, closed, .. } = self.transactions();
        [open, closed].into_iter().flat_map(move |transactions| {
            let from_first = transactions
                .range(first.clone()..)
                .map(|(_, transaction)| transaction);
            from_first.take_while(|transaction| {
                transaction.key.namespace == key.namespace && transaction.key.id == key.id
            })
        })
    }

    /// Moves the transaction records of one namespace to another. It logs nothing, so it is for a
    /// start, before its first checkpoint.
    pub fn rename_namespace(&mut self, from: &str, to: &str) {
        let Some(Extras { transactions, .. }) = self.extras.as_deref_mut() else {
            return;
        };
        for transaction in Vec::from_iter(
            transactions
                .all()
                .filter(|transaction| transaction.key.namespace == from)
                .cloned(),
        ) {
            transactions.remove(&transaction.key);
            let mut key = TransactionKey {
                namespace: to.to_owned(),
                ..TransactionKey::clone(&transaction.key)
            };
            if transactions.open.contains_key(&key) || transactions.closed.contains_key(&key) {
                key.owner = Some(String::new());
            }
            transactions.insert(Arc::new(TransactionRecord {
                key: Arc::new(key),
                ..TransactionRecord::clone(&transaction)
            }));
        }
    }

    /// Takes the sole right to work on an id, until [`Self::unlock_transaction`]. Returns its
    /// transaction record, if it has one.
    pub fn lock_transaction(
        &mut self,
        key: &TransactionKeyRef,
    ) -> Result<Option<Arc<TransactionRecord>>, Stall> {
        let transactions = self.transactions();
        if !transactions.entered.insert(key.clone()) {
            return Err(Stall::Ahead);
        }
        Ok(transactions
            .open
            .get(key)
            .or(transactions.closed.get(key))
            .cloned())
    }

    pub fn unlock_transaction(&mut self, key: &TransactionKeyRef) {
        self.transactions().entered.remove(key);
    }

    pub fn store_transaction(&mut self, transaction: Arc<TransactionRecord>, now: Time) {
        self.log(Record::StoreTransaction { transaction }, now);
    }

    pub fn drop_transaction(&mut self, key: TransactionKeyRef, now: Time) {
        self.log(Record::DropTransaction { key }, now);
    }

    /// The transaction records that are not closed, from the key `first` on.
    pub fn open_transactions(
        &mut self,
        first: &TransactionKeyRef,
    ) -> impl Iterator<Item = Arc<TransactionRecord>> {
        self.transactions()
            .open
            .range(first.clone()..)
            .map(|(_, transaction)| transaction.clone())
    }

    /// The prepared transactions, by when they are to be checked back on.
    pub fn checks(&mut self) -> impl Iterator<Item = (Time, TransactionKeyRef)> {
        self.transactions().check_at.iter().cloned()
    }

    /// How many transactions are prepared, and since when the oldest has been.
    pub fn prepared(&mut self) -> (u64, Time) {
        let prepared_at = &self.transactions().prepared_at;
        (
            prepared_at.len() as u64,
            prepared_at.first().map_or(Time::NEVER, |(since, _)| *since),
        )
    }

    /// Also takes on one of a snapshot's `transactions`.
    pub fn apply_store_transaction(&mut self, transaction: &Arc<TransactionRecord>) {
        self.transactions().insert(transaction.clone());
    }

    pub(in crate::partition) fn apply_drop_transaction(&mut self, key: &TransactionKeyRef) {
        self.transactions().remove(key);
    }
}

/// The owner is stored with the transaction record. Only a transaction that has none is ever
/// dropped by its key.
impl Codec for TransactionKey {
    fn put(&self, out: &mut Vec<u8>) {
        self.namespace.put(out);
        self.id.put(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        Ok(Self {
            namespace: input.get()?,
            id: input.get()?,
            owner: None,
        })
    }
}

impl Codec for TransactionRecord {
    fn put(&self, out: &mut Vec<u8>) {
        self.key.put(out);
        self.attempt.put(out);
        self.participants.put(out);
        self.holders.put(out);
        EXTENSION_TAG.put(out);
        self.key.owner.put(out);
        self.decided_by.put(out);
        self.since.wall_offset.put(out);
        self.stage.put(out);
        self.since.time.put(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        let mut key: TransactionKey = input.get()?;
        let (attempt, (participants, holders)) = input.get()?;
        let mut decided_by = None;
        let mut wall_offset = WallOffset::default();
        if let Some(rest) = input.0.strip_prefix(&[EXTENSION_TAG]) {
            input.0 = rest;
            (key.owner, (decided_by, wall_offset)) = input.get()?;
        }
        let (stage, time) = input.get()?;
        let since = ClockReading { time, wall_offset };
        Ok(Self {
            key: Arc::new(key),
            attempt,
            participants,
            holders,
            stage,
            since,
            decided_by,
        })
    }
}

codec_struct!(Participant {
    topic,
    partition,
    has_acks
});
codec_enum!(Stage { 0 => Prepared { check_at, queue }, 1 => Decided { commits }, 2 => Closed { commits, results } });
