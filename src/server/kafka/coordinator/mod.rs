//! Who is in each consumer group. Members rejoin by themselves after a restart, so none of it is
//! stored.
//!
//! Several groups can have one name, so that no user can keep another out of it. Each request says
//! which it means.

mod group;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Mutex;

pub use self::group::{Group, Joined, Member, Wait};
use crate::blocking::lock;
use crate::model::time::Time;
use crate::server::context::ShardContext;
use crate::server::kafka::fault::{Code, Outcome};
use crate::server::memory::Charge;

/// How often groups that nobody asks about are looked at, to let go of their dead members.
const SWEEP_MS: u64 = 10_000;
/// The share of the memory budget that all groups together may take.
const BUDGET_SHARE: usize = 16;

/// Why a request may mean a group, from the weakest reason to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    /// Its members are all of other users.
    Shared,
    HasUser,
    HasMember,
}

#[derive(Default)]
pub struct Coordinator(Mutex<Groups>);

#[derive(Default)]
struct Groups {
    /// By name and a serial number, each with the memory that it is counted as. None is empty.
    by_name: BTreeMap<(String, u64), (Group, usize)>,
    last_serial: u64,
    charge: Option<Charge>,
    sweep_at: Time,
}

impl Coordinator {
    /// Runs `work`, which may add `more_bytes`, on the group of this name that `fit` ranks highest.
    /// If it accepts none, a group with no members is made for the call.
    pub(super) fn with<T>(
        &self,
        context: &ShardContext,
        (name, more_bytes): (&str, usize),
        fit: impl Fn(&Group) -> Option<Fit>,
        work: impl FnOnce(&mut Group, Time) -> Outcome<T>,
    ) -> Outcome<T> {
        let (mut groups, shared) = (lock(&self.0), context.broker.shared());
        let now = shared.now();
        if now >= groups.sweep_at {
            groups.sweep(now);
        }
        let Groups {
            by_name,
            last_serial,
            charge,
            ..
        } = &mut *groups;
        let charge = charge.get_or_insert_with(|| Charge::new(context));
        if more_bytes > 0 && charge.bytes() + more_bytes > shared.budget.total() / BUDGET_SHARE {
            return Err(Code::CoordinatorNotAvailable.into());
        }
        let fitting = by_name
            .range(named(name))
            .filter_map(|(key, (group, _))| Some((fit(group)?, key)));
        let key = fitting
            .max_by_key(|(fit, _)| *fit)
            .map(|(_, key)| key.clone())
            .unwrap_or_else(|| {
                *last_serial += 1;
                (name.to_owned(), *last_serial)
            });
        let (mut group, before) = by_name.remove(&key).unwrap_or_default();
        let members = group.members.len();
        group.tick(now);
        let outcome = work(&mut group, now);
        let after = if more_bytes > 0 || members != group.members.len() {
            group.memory_bytes()
        } else {
            before
        };
        charge.set(charge.bytes() + after - before);
        if !group.members.is_empty() {
            by_name.insert(key, (group, after));
        }
        outcome
    }

    /// The name and protocol type of each group that `keep` accepts.
    pub(super) fn list(
        &self,
        now: Time,
        keep: impl Fn(&Group) -> bool,
    ) -> BTreeMap<String, String> {
        let mut groups = lock(&self.0);
        groups.sweep(now);
        let kept = groups.by_name.iter().filter(|(_, (group, _))| keep(group));
        kept.map(|((name, _), (group, _))| (name.clone(), group.protocol_type.clone()))
            .collect()
    }

    pub(super) fn has_members(&self, name: &str, now: Time) -> bool {
        let mut groups = lock(&self.0);
        if now >= groups.sweep_at {
            groups.sweep(now);
        }
        groups.by_name.range(named(name)).next().is_some()
    }
}

fn named(name: &str) -> RangeInclusive<(String, u64)> {
    (name.to_owned(), 0)..=(name.to_owned(), u64::MAX)
}

impl Groups {
    fn sweep(&mut self, now: Time) {
        self.sweep_at = now.plus_ms(SWEEP_MS);
        self.by_name.retain(|_, (group, bytes)| {
            group.tick(now);
            *bytes = group.memory_bytes();
            !group.members.is_empty()
        });
        self.charge
            .iter_mut()
            .for_each(|charge| charge.set(self.by_name.values().map(|(_, bytes)| bytes).sum()));
    }
}
