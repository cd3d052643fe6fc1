//! The coordinator's side of two-phase commit: a record of each transaction, with its participants
//! and its decision.
//!
//! This is presumed abort: a transaction that has no record here was never decided, and its
//! prepared writes are dropped.
//!
//! Invariants: a key is either open or closed. The indexes by time have one entry for each prepared
//! or closed transaction and each producer, and `memory_bytes` is the sum over the records.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::prepared_writes::TransactionAttemptId;
use super::producer::ProducerState;
use crate::model::codec::{Codec, Decoded, Reader, codec_enum, codec_struct};
use crate::model::ids::{MessageId, PartitionId};
use crate::model::limits::TRANSACTION_WINDOW_MS;
use crate::model::time::{ClockReading, Time, WallOffset};
use crate::partition::{Stall, Turn};

/// What a transaction record costs beyond its lists and names.
const OVERHEAD_BYTES: usize = 384;
/// What each message costs in a record, with its result.
const MESSAGE_BYTES: usize = 40;
/// Closed transaction records are forgotten a second's worth at a time.
const CLEANUP_DELAY_MS: u64 = 1000;

/// Marks the fields that format 2 added to a transaction record. It is stored where format 1 has
/// the stage's tag, and no stage has this tag.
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
    pub participant_of_message: Vec<u32>,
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
    /// `check_at` becomes `Time::NEVER` once the check-back has been published to `queue`.
    Prepared { check_at: Time, queue: String },
    /// The decision is made, and not all participants have applied it.
    Decided { commits: bool },
    /// With each message's id, and whether it was a duplicate.
    Closed {
        commits: bool,
        results: Vec<Option<(MessageId, bool)>>,
    },
    /// The record is a transactional producer's, which has stages of its own.
    Producer { state: ProducerState },
}

#[derive(Default)]
pub struct TransactionRecords {
    open: BTreeMap<TransactionKeyRef, Arc<TransactionRecord>>,
    closed: BTreeMap<TransactionKeyRef, Arc<TransactionRecord>>,
    check_at: BTreeSet<(Time, TransactionKeyRef)>,
    prepared_at: BTreeSet<(Time, TransactionKeyRef)>,
    closed_at: BTreeSet<(Time, TransactionKeyRef)>,
    /// The keys that a caller is working on. Not durable.
    locked: BTreeSet<TransactionKeyRef>,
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
        OVERHEAD_BYTES + names + participants + self.participant_of_message.len() * MESSAGE_BYTES
    }
}

impl TransactionRecords {
    pub const EMPTY: Self = Self {
        open: BTreeMap::new(),
        closed: BTreeMap::new(),
        check_at: BTreeSet::new(),
        prepared_at: BTreeSet::new(),
        closed_at: BTreeSet::new(),
        locked: BTreeSet::new(),
        memory_bytes: 0,
    };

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
            Stage::Producer { ref state } => {
                self.check_at.insert((state.due, transaction.key.clone()));
            }
            Stage::Closed { .. } => {
                self.closed_at
                    .insert((transaction.since.time, transaction.key.clone()));
                self.closed.insert(transaction.key.clone(), transaction);
                return;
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
        if let Stage::Producer { state } = &transaction.stage {
            self.check_at.remove(&(state.due, key.clone()));
        }
        if let Stage::Prepared { check_at, .. } = transaction.stage {
            self.check_at.remove(&(check_at, key.clone()));
            self.prepared_at
                .remove(&(transaction.since.time, key.clone()));
        }
    }

    pub fn next_deadline(&self) -> Time {
        self.closed_at.first().map_or(Time::NEVER, |(at, _)| {
            at.plus_ms(TRANSACTION_WINDOW_MS + CLEANUP_DELAY_MS)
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

    fn get(&self, key: &TransactionKey) -> Option<&Arc<TransactionRecord>> {
        self.open.get(key).or_else(|| self.closed.get(key))
    }

    /// Every user's transaction with the namespace and id of `key`.
    pub fn with_id<'a>(
        &'a self,
        key: &'a TransactionKey,
    ) -> impl Iterator<Item = &'a Arc<TransactionRecord>> {
        let first = Arc::new(TransactionKey {
            owner: None,
            ..key.clone()
        });
        [&self.open, &self.closed].into_iter().flat_map(move |map| {
            map.range(first.clone()..)
                .take_while(|(other, _)| other.namespace == key.namespace && other.id == key.id)
                .map(|(_, transaction)| transaction)
        })
    }

    /// The transactions that are not closed, from the key `first` on.
    pub fn open_from(
        &self,
        first: &TransactionKeyRef,
    ) -> impl Iterator<Item = &Arc<TransactionRecord>> {
        let from_first = self.open.range(first.clone()..);
        from_first.map(|(_, transaction)| transaction)
    }

    pub fn checks(&self) -> impl Iterator<Item = (Time, TransactionKeyRef)> {
        self.check_at.iter().cloned()
    }

    /// How many transactions are prepared, and since when the oldest has been.
    pub fn prepared(&self) -> (u64, Time) {
        let oldest = self.prepared_at.first();
        let since = oldest.map_or(Time::NEVER, |(since, _)| *since);
        (self.prepared_at.len() as u64, since)
    }

    /// Returns the key's record, if it has one. Stalls while the key is locked.
    pub fn lock(
        &mut self,
        key: &TransactionKeyRef,
    ) -> Result<Option<Arc<TransactionRecord>>, Stall> {
        if !self.locked.insert(key.clone()) {
            return Err(Stall::AwaitingChange);
        }
        Ok(self.get(key).cloned())
    }

    pub fn unlock(&mut self, key: &TransactionKeyRef) {
        self.locked.remove(key);
    }

    /// If a transaction's new key is taken, it gets the anonymous owner, so that both are kept.
    pub fn rename_namespace(&mut self, from: &str, to: &str) {
        let renamed = self.all().filter(|it| it.key.namespace == from);
        for transaction in Vec::from_iter(renamed.cloned()) {
            self.remove(&transaction.key);
            let mut key = TransactionKey {
                namespace: to.to_owned(),
                ..TransactionKey::clone(&transaction.key)
            };
            if self.get(&key).is_some() {
                key.owner = Some(String::new());
            }
            self.insert(Arc::new(TransactionRecord {
                key: Arc::new(key),
                ..TransactionRecord::clone(&transaction)
            }));
        }
    }

    #[cfg(test)]
    pub fn assert_invariants(&self) {
        let is_prepared = |it: &&Arc<TransactionRecord>| matches!(it.stage, Stage::Prepared { .. });
        let prepared = self.open.values().filter(is_prepared).count();
        let is_producer = |it: &&Arc<TransactionRecord>| matches!(it.stage, Stage::Producer { .. });
        let producers = self.open.values().filter(is_producer).count();
        assert_eq!(self.check_at.len(), prepared + producers);
        assert_eq!(self.prepared_at.len(), prepared);
        assert_eq!(self.closed_at.len(), self.closed.len());
        assert!(!self.open.keys().any(|key| self.closed.contains_key(key)));
        let memory_bytes: usize = self.all().map(|it| it.memory_bytes()).sum();
        assert_eq!(self.memory_bytes, memory_bytes);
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
        self.participant_of_message.put(out);
        EXTENSION_TAG.put(out);
        self.key.owner.put(out);
        self.decided_by.put(out);
        self.since.wall_offset.put(out);
        self.stage.put(out);
        self.since.time.put(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        let mut key: TransactionKey = input.get()?;
        let attempt = input.get()?;
        let participants = input.get()?;
        let participant_of_message = input.get()?;
        let mut decided_by = None;
        let mut wall_offset = WallOffset::default();
        if let Some(rest) = input.0.strip_prefix(&[EXTENSION_TAG]) {
            input.0 = rest;
            key.owner = input.get()?;
            decided_by = input.get()?;
            wall_offset = input.get()?;
        }
        let stage = input.get()?;
        let time = input.get()?;
        let since = ClockReading { time, wall_offset };
        Ok(Self {
            key: Arc::new(key),
            attempt,
            participants,
            participant_of_message,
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
codec_enum!(Stage {
    0 => Prepared { check_at, queue },
    1 => Decided { commits },
    2 => Closed { commits, results },
    3 => Producer { state },
});
