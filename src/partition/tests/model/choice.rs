//! Which messages may be delivered, and which of them must go first.

use std::collections::{BTreeMap, BTreeSet};

use super::{MessageSpec, Model, ModelGroup};
use crate::model::config::Order;
use crate::model::ids::{GroupId, Offset};
use crate::model::time::Time;

type Tenant = Option<u8>;

/// For each priority and tenant, the tenants that were waiting when it was last served and are
/// waiting still.
pub type Turns = BTreeMap<(u8, Tenant), BTreeSet<Tenant>>;

/// Messages that could each be delivered now.
pub type Candidates = BTreeMap<Offset, MessageSpec>;

impl ModelGroup {
    fn shares_order(&self, one: &MessageSpec, other: &MessageSpec) -> bool {
        match self.config.order {
            Order::Key => one.key.is_some() && one.key == other.key,
            Order::Total => true,
            Order::None => false,
        }
    }

    /// The unsettled messages whose order `offset` shares, oldest first.
    pub fn queue_of(&self, offset: Offset) -> impl Iterator<Item = Offset> {
        let spec = self.unsettled[&offset].spec;
        let peers = self
            .unsettled
            .iter()
            .filter(move |(_, it)| !it.is_moving() && self.shares_order(&it.spec, &spec));
        peers.map(|(offset, _)| *offset)
    }

    pub fn is_first_of_key(&self, offset: Offset) -> bool {
        self.queue_of(offset)
            .next()
            .is_none_or(|first| first == offset)
    }

    /// Checks that no rival should have gone before `chosen`: priority first, then tenants in turn,
    /// then age.
    pub fn check_order(&mut self, chosen: Offset, candidates: &Candidates) {
        let MessageSpec {
            priority, tenant, ..
        } = self.unsettled[&chosen].spec;
        for (offset, candidate) in candidates {
            assert!(
                candidate.priority <= priority,
                "{chosen:?} goes before {offset:?}, whose priority is higher"
            );
            let is_peer = (candidate.priority, candidate.tenant) == (priority, tenant);
            assert!(
                !is_peer || chosen <= *offset,
                "{chosen:?} goes before {offset:?}, which is older"
            );
        }
        let is_other_tenant = |it: &&MessageSpec| it.priority == priority && it.tenant != tenant;
        let waiting: BTreeSet<Tenant> = candidates
            .values()
            .filter(is_other_tenant)
            .map(|it| it.tenant)
            .collect();
        for (_, unserved) in self
            .turns
            .iter_mut()
            .filter(|((level, _), _)| *level == priority)
        {
            unserved.retain(|other| waiting.contains(other));
        }
        let passed = self
            .turns
            .insert((priority, tenant), waiting)
            .unwrap_or_default();
        assert!(
            passed.is_empty(),
            "tenant {tenant:?} is served twice while {passed:?} wait"
        );
    }
}

impl Model {
    /// Whether a message is confirmed, due, neither leased nor on offer, and one that the group may
    /// still get.
    pub fn is_deliverable(&self, id: GroupId, offset: Offset, now: Time) -> bool {
        let group = &self.groups[&id];
        let is_live = |spec: &MessageSpec| spec.is_for(id) && !spec.has_expired(&self.topic, now);
        let is_free = offset < self.committed && !group.config.paused && !group.is_offered(offset);
        is_free
            && group
                .unsettled
                .get(&offset)
                .is_some_and(|unsettled| unsettled.is_due(now) && is_live(&unsettled.spec))
    }

    pub fn candidates(&self, id: GroupId, now: Time) -> Candidates {
        let group = &self.groups[&id];
        let may_go = |offset| self.is_deliverable(id, offset, now) && group.is_first_of_key(offset);
        group
            .unsettled
            .iter()
            .filter(|(offset, _)| may_go(**offset))
            .map(|(offset, unsettled)| (*offset, unsettled.spec))
            .collect()
    }
}
