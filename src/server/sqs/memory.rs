//! What the SQS front end remembers for a while, on all shards together. A restart forgets it.

use std::borrow::Borrow;
use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::fault::{Code, Fault, Outcome};
use super::moves::Tasks;
use super::receive::Lease;
use crate::blocking::lock;
use crate::model::ids::GroupId;
use crate::model::receipt::Receipt;
use crate::model::time::Time;

const DELETION_MS: u64 = 60_000;
const ATTEMPT_MS: u64 = 5 * 60_000;
/// Past this many, the oldest is forgotten early. That is at most 10 MiB of attempts.
const MAX_ENTRIES: usize = 8192;

pub struct Memory {
    deleted: Mutex<Recent<String, ()>>,
    attempts: Mutex<Recent<(GroupId, String), Vec<Lease>>>,
    /// FIFO leases whose visibility has been changed, which ends the attempt that gave them.
    changed: Mutex<Recent<Receipt, ()>>,
    pub(super) tasks: Mutex<Tasks>,
    /// The first half of every request's id.
    instance: String,
    requests: AtomicU64,
}

struct Recent<K, V> {
    values: HashMap<K, (Time, V)>,
    /// With when each is forgotten.
    order: VecDeque<(Time, K)>,
}

impl<K: Hash + Eq + Clone, V> Recent<K, V> {
    fn new() -> Mutex<Self> {
        Mutex::new(Self {
            values: HashMap::new(),
            order: VecDeque::new(),
        })
    }

    fn insert(&mut self, key: K, value: V, (now, until): (Time, Time)) {
        while self.order.len() >= MAX_ENTRIES
            || self.order.front().is_some_and(|(until, _)| *until <= now)
        {
            let (until, key) = self.order.pop_front().expect("there is one");
            if self
                .values
                .get(&key)
                .is_some_and(|(newest, _)| *newest == until)
            {
                self.values.remove(&key);
            }
        }
        self.order.push_back((until, key.clone()));
        self.values.insert(key, (until, value));
    }

    fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q, now: Time) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.values
            .get(key)
            .filter(|(until, _)| now < *until)
            .map(|(_, value)| value)
    }
}

impl Default for Memory {
    fn default() -> Self {
        let ((tasks, requests), random) = (Default::default(), RandomState::new().hash_one(()));
        Self {
            deleted: Recent::new(),
            attempts: Recent::new(),
            changed: Recent::new(),
            tasks,
            instance: format!(
                "{:08x}-{:04x}-{:04x}",
                random >> 32,
                (random >> 16) as u16,
                random as u16
            ),
            requests,
        }
    }
}

impl Memory {
    /// It has the form of a UUID.
    pub(super) fn next_request_id(&self) -> String {
        let count = hex::encode(self.requests.fetch_add(1, Relaxed).to_be_bytes());
        [&self.instance, "-", &count[..4], "-", &count[4..]].concat()
    }

    pub(super) fn note_deleted(&self, queue: &str, now: Time) {
        lock(&self.deleted).insert(queue.to_owned(), (), (now, now.plus_ms(DELETION_MS)));
    }

    pub(super) fn check_not_just_deleted(&self, queue: &str, now: Time) -> Outcome<()> {
        let rule = "You must wait 60 seconds after deleting a queue before you can create another with the same name.";
        lock(&self.deleted).get(queue, now).map_or(Ok(()), |()| {
            Err(Fault::new(Code::QueueDeletedRecently, rule))
        })
    }

    /// It lasts no longer than its leases: reviving one would give a delivery that the redrive
    /// policy does not count.
    pub(super) fn note_attempt(
        &self,
        (group, id): (GroupId, &str),
        leases: Vec<Lease>,
        lease_ms: u64,
        now: Time,
    ) {
        lock(&self.attempts).insert(
            (group, id.to_owned()),
            leases,
            (now, now.plus_ms(ATTEMPT_MS.min(lease_ms))),
        );
    }

    pub(super) fn note_changed(&self, receipt: Receipt, now: Time) {
        lock(&self.changed).insert(receipt, (), (now, now.plus_ms(ATTEMPT_MS)));
    }

    pub(super) fn recall_attempt(
        &self,
        (group, id): (GroupId, &str),
        now: Time,
    ) -> Option<Vec<Lease>> {
        let leases = lock(&self.attempts)
            .get(&(group, id.to_owned()), now)
            .cloned()?;
        let changed = lock(&self.changed);
        leases
            .iter()
            .all(|lease| changed.get(&lease.handle.receipt, now).is_none())
            .then_some(leases)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_forgotten_when_they_are_old_or_too_many() {
        let (memory, start) = (Memory::default(), Time::from_ms(1));
        let is_barred = |name: &str, after_ms| {
            memory
                .check_not_just_deleted(name, start.plus_ms(after_ms))
                .is_err()
        };
        memory.note_deleted("first", start);
        assert!(
            is_barred("first", DELETION_MS - 1)
                && !is_barred("first", DELETION_MS)
                && !is_barred("other", 0)
        );
        (0..MAX_ENTRIES).for_each(|number| memory.note_deleted(&number.to_string(), start));
        assert!(!is_barred("first", 0) && is_barred("0", 0));
    }
}
