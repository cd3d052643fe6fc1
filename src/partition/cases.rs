//! A coordinating partition's file on each transaction: who takes part in it, and what has been decided.
//!
//! A transaction that has no case here was never decided, and its pledges are dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::pledges::Attempt;
use super::record::Record;
use super::{Extras, Partition, Stall, Turn};
use crate::model::codec::{Codec, Decoded, Reader, codec_enum, codec_struct};
use crate::model::ids::{MessageId, PartitionId};
use crate::model::limits::TRANSACTION_WINDOW_MS;
use crate::model::time::{ClockReading, Time, WallOffset};

/// What a case costs beyond its lists and names.
const OVERHEAD_BYTES: usize = 384;
/// Closed cases are forgotten a second's worth at a time.
const CLEARING_LAG_MS: u64 = 1000;

/// Marks the fields that format 2 added to a case. It stands where the stage would, and is no stage's tag.
const EXTENSION_TAG: u8 = u8::MAX;

/// What tells transactions apart. Those that share an id sort together.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TransactionKey {
    pub namespace: String,
    pub id: String,
    /// The user that the id belongs to, which is empty for a caller that has not logged in. It is `None` for a
    /// transaction with no id, and for one that format 1 stored.
    pub owner: Option<String>,
}

pub type CaseKey = Arc<TransactionKey>;

#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    pub key: CaseKey,
    pub attempt: Attempt,
    pub parties: Vec<Party>,
    /// For each message in the order given, the party that has it.
    pub holders: Vec<u32>,
    pub stage: Stage,
    /// When it reached that stage.
    pub since: ClockReading,
    /// The user who decided it, if it was prepared first.
    pub decided_by: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Party {
    pub topic: String,
    pub partition: PartitionId,
    pub has_acks: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    /// `check_at` is never, once it has been offered on `queue`.
    Prepared { check_at: Time, queue: String },
    /// The parties have yet to hear of it.
    Decided { commits: bool },
    /// With each message's id, and whether it was a duplicate.
    Closed { commits: bool, results: Vec<Option<(MessageId, bool)>> },
}

#[derive(Default)]
pub struct Cases {
    open: BTreeMap<CaseKey, Arc<Case>>,
    closed: BTreeMap<CaseKey, Arc<Case>>,
    check_at: BTreeSet<(Time, CaseKey)>,
    prepared_at: BTreeSet<(Time, CaseKey)>,
    closed_at: BTreeSet<(Time, CaseKey)>,
    /// The ids that a caller is working on. Not durable.
    entered: BTreeSet<CaseKey>,
    memory_bytes: usize,
}

impl Case {
    fn memory_bytes(&self) -> usize {
        let parties: usize = self.parties.iter().map(|party| size_of::<Party>() + party.topic.len()).sum();
        let TransactionKey { namespace, id, owner } = &*self.key;
        let names = namespace.len() + id.len() + owner.iter().chain(&self.decided_by).map(String::len).sum::<usize>();
        OVERHEAD_BYTES + names + parties + self.holders.len() * 40
    }
}

impl Cases {
    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Case>> {
        self.open.values().chain(self.closed.values())
    }

    pub fn insert(&mut self, case: Arc<Case>) {
        self.remove(&case.key);
        self.memory_bytes += case.memory_bytes();
        match case.stage {
            Stage::Prepared { check_at, .. } => {
                self.check_at.insert((check_at, case.key.clone()));
                self.prepared_at.insert((case.since.time, case.key.clone()));
            }
            Stage::Decided { .. } => {}
            Stage::Closed { .. } => {
                self.closed_at.insert((case.since.time, case.key.clone()));
                return drop(self.closed.insert(case.key.clone(), case));
            }
        }
        self.open.insert(case.key.clone(), case);
    }

    pub fn remove(&mut self, key: &CaseKey) {
        let Some(case) = self.open.remove(key).or_else(|| self.closed.remove(key)) else { return };
        self.memory_bytes -= case.memory_bytes();
        self.closed_at.remove(&(case.since.time, key.clone()));
        if let Stage::Prepared { check_at, .. } = case.stage {
            self.check_at.remove(&(check_at, key.clone()));
            self.prepared_at.remove(&(case.since.time, key.clone()));
        }
    }

    pub fn next_deadline(&self) -> Time {
        self.closed_at.first().map_or(Time::NEVER, |(at, _)| at.plus_ms(TRANSACTION_WINDOW_MS + CLEARING_LAG_MS))
    }

    pub fn forget_old(&mut self, turn: &mut Turn) -> Result<(), Stall> {
        while let Some((_, key)) =
            self.closed_at.first().filter(|(at, _)| at.plus_ms(TRANSACTION_WINDOW_MS) <= turn.now).cloned()
        {
            turn.spend()?;
            self.remove(&key);
        }
        Ok(())
    }
}

impl Partition {
    fn cases(&mut self) -> &mut Cases {
        &mut self.extras.get_or_insert_default().cases
    }

    /// Every user's case with the namespace and id of `key`.
    pub fn cases_with_id<'a>(&'a mut self, key: &'a TransactionKey) -> impl Iterator<Item = &'a Arc<Case>> {
        let first = Arc::new(TransactionKey { owner: None, ..key.clone() });
        let Cases { open, closed, .. } = self.cases();
        [open, closed].into_iter().flat_map(move |cases| {
            let from_first = cases.range(first.clone()..).map(|(_, case)| case);
            from_first.take_while(|case| case.key.namespace == key.namespace && case.key.id == key.id)
        })
    }

    /// Moves the cases of one namespace to another. It logs nothing, so it is for a start, before its first checkpoint.
    pub fn rename_namespace(&mut self, from: &str, to: &str) {
        let Some(Extras { cases, .. }) = self.extras.as_deref_mut() else { return };
        for case in Vec::from_iter(cases.all().filter(|case| case.key.namespace == from).cloned()) {
            cases.remove(&case.key);
            let mut key = TransactionKey { namespace: to.to_owned(), ..TransactionKey::clone(&case.key) };
            if cases.open.contains_key(&key) || cases.closed.contains_key(&key) {
                key.owner = Some(String::new());
            }
            cases.insert(Arc::new(Case { key: Arc::new(key), ..Case::clone(&case) }));
        }
    }

    /// Takes the sole right to work on an id, until [`Self::leave_case`]. Returns its case, if it has one.
    pub fn enter_case(&mut self, key: &CaseKey) -> Result<Option<Arc<Case>>, Stall> {
        let cases = self.cases();
        if !cases.entered.insert(key.clone()) {
            return Err(Stall::Ahead);
        }
        Ok(cases.open.get(key).or(cases.closed.get(key)).cloned())
    }

    pub fn leave_case(&mut self, key: &CaseKey) {
        self.cases().entered.remove(key);
    }

    pub fn file_case(&mut self, case: Arc<Case>, now: Time) {
        self.log(Record::FileCase { case }, now);
    }

    pub fn drop_case(&mut self, key: CaseKey, now: Time) {
        self.log(Record::DropCase { key }, now);
    }

    /// The cases that are not closed, from the key `first` on.
    pub fn open_cases(&mut self, first: &CaseKey) -> impl Iterator<Item = Arc<Case>> {
        self.cases().open.range(first.clone()..).map(|(_, case)| case.clone())
    }

    /// The prepared cases, by when they are to be checked back on.
    pub fn checks(&mut self) -> impl Iterator<Item = (Time, CaseKey)> {
        self.cases().check_at.iter().cloned()
    }

    /// How many cases are prepared, and since when the oldest has been.
    pub fn prepared(&mut self) -> (u64, Time) {
        let prepared_at = &self.cases().prepared_at;
        (prepared_at.len() as u64, prepared_at.first().map_or(Time::NEVER, |(since, _)| *since))
    }

    /// Also takes on one of a snapshot's `cases`.
    pub fn apply_case(&mut self, case: &Arc<Case>) {
        self.cases().insert(case.clone());
    }

    pub(super) fn apply_drop_case(&mut self, key: &CaseKey) {
        self.cases().remove(key);
    }
}

/// The owner is stored with the case. Only a transaction that has none is ever dropped by its key.
impl Codec for TransactionKey {
    fn put(&self, out: &mut Vec<u8>) {
        self.namespace.put(out);
        self.id.put(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        Ok(Self { namespace: input.get()?, id: input.get()?, owner: None })
    }
}

impl Codec for Case {
    fn put(&self, out: &mut Vec<u8>) {
        self.key.put(out);
        self.attempt.put(out);
        self.parties.put(out);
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
        let (attempt, (parties, holders)) = input.get()?;
        let mut decided_by = None;
        let mut wall_offset = WallOffset::default();
        if let Some(rest) = input.0.strip_prefix(&[EXTENSION_TAG]) {
            input.0 = rest;
            (key.owner, (decided_by, wall_offset)) = input.get()?;
        }
        let (stage, time) = input.get()?;
        let since = ClockReading { time, wall_offset };
        Ok(Self { key: Arc::new(key), attempt, parties, holders, stage, since, decided_by })
    }
}

codec_struct!(Party { topic, partition, has_acks });
codec_enum!(Stage { 0 => Prepared { check_at, queue }, 1 => Decided { commits }, 2 => Closed { commits, results } });
