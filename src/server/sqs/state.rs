//! Short-lived state of the SQS front end. None of it survives a restart.

use std::borrow::Borrow;
use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::rc::Rc;
use std::sync::Mutex;

use super::error::{ErrorCode, SqsError, SqsResult};
use super::move_tasks::MoveTasks;
use super::receive::ReceivedLease;
use crate::blocking::lock;
use crate::model::ids::GroupId;
use crate::model::receipt::Receipt;
use crate::model::time::Time;
use crate::server::context::ShardContext;

const DELETION_MS: u64 = 60_000;
const ATTEMPT_MS: u64 = 5 * 60_000;
/// Beyond this many entries, the oldest expires early. That limits receive attempts to 10 MiB per
/// shard.
const MAX_ENTRIES: usize = 8192;

/// The state that all shards share for managing queues. It is not on the message path.
#[derive(Default)]
pub struct SharedState {
    deleted: Mutex<ExpiringMap<String, ()>>,
    pub(super) tasks: Mutex<MoveTasks>,
}

/// FIFO receives that can be repeated with their `ReceiveRequestAttemptId`. One shard owns all the
/// attempts of a queue.
#[derive(Default)]
pub struct Attempts {
    leases: RefCell<ExpiringMap<AttemptId, Vec<ReceivedLease>>>,
    /// Leases whose visibility was changed. The attempt that returned one can no longer be
    /// repeated.
    changed: RefCell<ExpiringMap<Receipt, ()>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct AttemptId {
    pub queue: GroupId,
    pub id: String,
}

/// One shard's source of request ids.
pub struct RequestIds {
    /// The random first half of every id.
    prefix: u64,
    count: Cell<u64>,
}

struct ExpiringMap<K, V> {
    values: HashMap<K, (Time, V)>,
    /// Each key with its expiry time, in insertion order.
    order: VecDeque<(Time, K)>,
}

impl<K, V> Default for ExpiringMap<K, V> {
    fn default() -> Self {
        Self {
            values: HashMap::new(),
            order: VecDeque::new(),
        }
    }
}

impl<K: Hash + Eq + Clone, V> ExpiringMap<K, V> {
    fn insert(&mut self, key: K, value: V, now: Time, keep_ms: u64) {
        let until = now.plus_ms(keep_ms);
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

impl Default for RequestIds {
    fn default() -> Self {
        Self {
            prefix: crate::model::random_u64(),
            count: Cell::new(0),
        }
    }
}

impl RequestIds {
    /// Returns a new id in the format of a UUID.
    pub(super) fn next(&self) -> String {
        let count = self.count.replace(self.count.get() + 1);
        uuid::Uuid::from_u64_pair(self.prefix, count).to_string()
    }
}

impl SharedState {
    pub(super) fn record_deletion(&self, queue: &str, now: Time) {
        lock(&self.deleted).insert(queue.to_owned(), (), now, DELETION_MS);
    }

    pub(super) fn check_not_just_deleted(&self, queue: &str, now: Time) -> SqsResult<()> {
        let rule = "You must wait 60 seconds after deleting a queue before you can create another with the same name.";
        lock(&self.deleted).get(queue, now).map_or(Ok(()), |()| {
            Err(SqsError::new(ErrorCode::QueueDeletedRecently, rule))
        })
    }
}

fn owner_of(context: &ShardContext, queue: GroupId) -> usize {
    (queue.0 % context.shard_count() as u64) as usize
}

/// Remembers an attempt, but no longer than its leases. Renewing an expired lease would be a
/// delivery that the redrive policy does not count.
pub(super) fn record_attempt(
    context: &Rc<ShardContext>,
    attempt: AttemptId,
    leases: Vec<ReceivedLease>,
    lease_ms: u64,
) {
    let now = context.broker.shared().now();
    context.run_on(owner_of(context, attempt.queue), move |owner| {
        let mut attempts = owner.sqs_attempts.leases.borrow_mut();
        attempts.insert(attempt, leases, now, ATTEMPT_MS.min(lease_ms));
    });
}

pub(super) fn record_visibility_change(context: &Rc<ShardContext>, receipt: Receipt) {
    let now = context.broker.shared().now();
    context.run_on(owner_of(context, receipt.group), move |owner| {
        let mut changed = owner.sqs_attempts.changed.borrow_mut();
        changed.insert(receipt, (), now, ATTEMPT_MS);
    });
}

/// The leases that an attempt gave, unless one of them has been changed since.
pub(super) async fn find_attempt(
    context: &Rc<ShardContext>,
    attempt: AttemptId,
) -> Option<Vec<ReceivedLease>> {
    let now = context.broker.shared().now();
    let recalled = context.ask(owner_of(context, attempt.queue), move |owner| {
        let Attempts { leases, changed } = &owner.sqs_attempts;
        let is_unchanged =
            |it: &ReceivedLease| changed.borrow().get(&it.handle.receipt, now).is_none();
        let leases = leases.borrow().get(&attempt, now).cloned();
        leases.filter(|leases| leases.iter().all(is_unchanged))
    });
    recalled.await?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_forgotten_when_they_are_old_or_too_many() {
        let state = SharedState::default();
        let start = Time::from_ms(1);
        let is_name_reserved = |name: &str, after_ms| {
            state
                .check_not_just_deleted(name, start.plus_ms(after_ms))
                .is_err()
        };
        state.record_deletion("first", start);
        assert!(
            is_name_reserved("first", DELETION_MS - 1)
                && !is_name_reserved("first", DELETION_MS)
                && !is_name_reserved("other", 0)
        );
        (0..MAX_ENTRIES).for_each(|number| state.record_deletion(&number.to_string(), start));
        assert!(!is_name_reserved("first", 0) && is_name_reserved("0", 0));
    }
}
