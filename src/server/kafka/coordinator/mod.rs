//! The group coordinator, which tracks the members of each consumer group. Nothing is stored,
//! because members rejoin after a restart.
//!
//! One shard owns each group name, and the other shards send it their requests. Several groups can
//! have the same name, so that one user cannot lock another out of it. A request's [`Selector`]
//! chooses among them.

mod assignor;
mod group;
mod reconciler;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;

pub use self::assignor::Assignor;
pub use self::group::{Group, Joined, Member, PendingReply};
pub use self::reconciler::{Heartbeat, HeartbeatReply, NamedPartitions, Subscription};
use crate::model::time::Time;
use crate::server::context::ShardContext;
use crate::server::kafka::error::{ErrorCode, KafkaResult};
use crate::server::memory::{Account, Charge, Pool, ShardPools};
use crate::shard::{CreditCounter, Shared};

/// How often idle groups are checked for expired members.
const SWEEP_MS: u64 = 10_000;
/// All groups together may take the memory budget divided by this.
const BUDGET_SHARE: usize = 16;

/// How well a group matches a request, from the weakest match to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum GroupMatch {
    /// All its members belong to other users.
    Shared,
    HasUser,
    HasMember,
}

/// The groups that one shard owns.
pub struct Coordinator(RefCell<Groups>);

struct Groups {
    /// Each group and its charged bytes, by name and serial number. Empty groups are removed.
    by_name: BTreeMap<(String, u64), (Group, usize)>,
    last_serial: u64,
    charge: Charge,
    /// The memory of every shard's groups.
    total_bytes: Arc<CreditCounter>,
    sweep_at: Time,
}

/// A group as a list shows it.
pub struct GroupSummary {
    pub protocol_type: String,
    pub state: &'static str,
    pub kind: &'static str,
}

impl GroupSummary {
    fn of(group: &Group) -> Self {
        Self {
            protocol_type: group.protocol_type.clone(),
            state: group.state(),
            kind: if group.has_consumer_protocol() {
                "consumer"
            } else {
                "classic"
            },
        }
    }

    /// For a group that has only offsets.
    pub fn empty() -> Self {
        Self {
            protocol_type: "consumer".to_owned(),
            state: "Empty",
            kind: "classic",
        }
    }
}

/// Which group a request is for.
pub struct Selector<F> {
    pub name: String,
    /// The most that the request may add to the group's memory.
    pub more_bytes: usize,
    /// Ranks the groups of that name. If it accepts none, an empty one is made for the request.
    pub fit: F,
}

impl Coordinator {
    pub fn memory_counter(shared: &Shared) -> CreditCounter {
        CreditCounter::new(shared.shard_count(), memory_limit(shared))
    }

    pub fn new(total_bytes: Arc<CreditCounter>, pools: &Arc<ShardPools>) -> Self {
        Self(RefCell::new(Groups {
            by_name: BTreeMap::new(),
            last_serial: 0,
            charge: Account::new(pools).charge(Pool::State),
            total_bytes,
            sweep_at: Time::ZERO,
        }))
    }
}

/// Runs `work` on a group, on the shard that owns it.
pub async fn with_group<T: Send + 'static>(
    context: &Rc<ShardContext>,
    selector: Selector<impl Fn(&Group) -> Option<GroupMatch> + Send + 'static>,
    work: impl FnOnce(&mut Group, Time) -> KafkaResult<T> + Send + 'static,
) -> KafkaResult<T> {
    let asked = context.ask(owner_of(context, &selector.name), |owner| {
        owner.kafka.0.borrow_mut().with(owner, selector, work)
    });
    asked.await.ok_or(ErrorCode::CoordinatorNotAvailable)?
}

/// Each group that `keep` accepts.
pub async fn list_groups(
    context: &Rc<ShardContext>,
    keep: impl Fn(&Group) -> bool + Clone + Send + 'static,
) -> BTreeMap<String, GroupSummary> {
    let list = |shard| {
        let keep = keep.clone();
        context.ask(shard, move |owner| {
            let mut groups = owner.kafka.0.borrow_mut();
            groups.sweep(owner);
            let kept = groups.by_name.iter().filter(|(_, (group, _))| keep(group));
            kept.map(|((name, _), (group, _))| (name.clone(), GroupSummary::of(group)))
                .collect::<Vec<_>>()
        })
    };
    let lists = join_all((0..context.shard_count()).map(list)).await;
    lists.into_iter().flatten().flatten().collect()
}

/// Whether a name is known to have no members.
pub async fn is_empty(context: &Rc<ShardContext>, name: &str) -> bool {
    let names = named(name);
    let asked = context.ask(owner_of(context, name), move |owner| {
        let mut groups = owner.kafka.0.borrow_mut();
        groups.sweep_if_due(owner);
        groups.by_name.range(names).next().is_none()
    });
    asked.await == Some(true)
}

fn owner_of(context: &ShardContext, name: &str) -> usize {
    crc_fast::crc32_iscsi(name.as_bytes()) as usize % context.shard_count()
}

fn memory_limit(shared: &Shared) -> usize {
    shared.budget.total() / BUDGET_SHARE
}

fn charge_for(name: &str, group: &Group) -> usize {
    match group.members.is_empty() {
        true => 0,
        false => name.len() + group.memory_bytes(),
    }
}

fn named(name: &str) -> RangeInclusive<(String, u64)> {
    (name.to_owned(), 0)..=(name.to_owned(), u64::MAX)
}

impl Groups {
    fn with<T>(
        &mut self,
        context: &Rc<ShardContext>,
        selector: Selector<impl Fn(&Group) -> Option<GroupMatch>>,
        work: impl FnOnce(&mut Group, Time) -> KafkaResult<T>,
    ) -> KafkaResult<T> {
        let Selector {
            name,
            more_bytes,
            fit,
        } = selector;
        let shared = context.broker.shared();
        self.sweep_if_due(context);
        let has_room = |total| total + more_bytes <= memory_limit(shared);
        if more_bytes > 0 && !self.total_bytes.satisfies(has_room) {
            // An idle shard may still hold expired members, so ask the others to sweep. The client
            // will retry.
            for shard in (0..context.shard_count()).filter(|shard| *shard != context.shard) {
                context.run_on(shard, |other| {
                    other.kafka.0.borrow_mut().sweep_if_due(other)
                });
            }
            return Err(ErrorCode::CoordinatorNotAvailable.into());
        }
        let candidates = self.by_name.range(named(&name));
        let best = candidates
            .filter_map(|(key, (group, _))| Some((fit(group)?, key)))
            .max_by_key(|(fit, _)| *fit)
            .map(|(_, key)| key.clone());
        let key = best.unwrap_or_else(|| {
            self.last_serial += 1;
            (name, self.last_serial)
        });
        let (mut group, before) = self.by_name.remove(&key).unwrap_or_default();
        let members = group.members.len();
        let now = shared.now();
        group.tick(now);
        let outcome = work(&mut group, now);
        let after = if more_bytes > 0 || members != group.members.len() {
            charge_for(&key.0, &group)
        } else {
            before
        };
        self.set_memory(context, self.charge.bytes() + after - before);
        if !group.members.is_empty() {
            self.by_name.insert(key, (group, after));
        }
        outcome
    }

    fn set_memory(&mut self, context: &ShardContext, bytes: usize) {
        if bytes != self.charge.bytes() {
            self.total_bytes.add(context.shard, bytes);
            self.total_bytes
                .subtract(context.shard, self.charge.bytes());
            self.charge.set(bytes);
        }
    }

    fn sweep_if_due(&mut self, context: &ShardContext) {
        if context.broker.shared().now() >= self.sweep_at {
            self.sweep(context);
        }
    }

    fn sweep(&mut self, context: &ShardContext) {
        let now = context.broker.shared().now();
        self.sweep_at = now.plus_ms(SWEEP_MS);
        self.by_name.retain(|(name, _), (group, bytes)| {
            group.tick(now);
            *bytes = charge_for(name, group);
            !group.members.is_empty()
        });
        let bytes = self.by_name.values().map(|(_, bytes)| bytes).sum();
        self.set_memory(context, bytes);
    }
}
