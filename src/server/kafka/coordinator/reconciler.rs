//! The state machine of a group under Kafka's consumer protocol (KIP-848). It has no clock: each call
//! is given the time.
//!
//! Any change of members or topics raises the group's epoch, and gives each member a *target*. At its
//! heartbeats, a member first gives up what is not in its target. Once it has confirmed that, it moves
//! to the new epoch, and gets the rest as the other members let go of it.
//!
//! Invariant: no partition is assigned to one member while another has it or is giving it up.

use std::collections::{BTreeMap, BTreeSet};

use super::assignor::{Assignor, Demand, Partitions};
use super::group::{MAX_MEMBERS, Member};
use crate::model::ids::TopicId;
use crate::model::time::Time;
use crate::server::kafka::error::{ErrorCode, KafkaResult};

const SESSION_MS: u64 = 45_000;
const JOIN: i32 = 0;
/// A static member that leaves with this epoch keeps its partitions for its session.
const LEAVE_FOR_NOW: i32 = -2;
const ENTRY_BYTES: usize = 48;

#[derive(Clone, Default)]
pub struct Subscription {
    pub names: BTreeSet<String>,
    pub pattern: Option<String>,
    /// The name and the number of partitions of each topic that those stand for.
    pub topics: BTreeMap<TopicId, (String, i32)>,
    pub catalog_version: u64,
}

/// A heartbeat. A field that is `None` has not changed.
pub struct Heartbeat {
    pub member: Member,
    pub epoch: i32,
    pub rebalance_ms: Option<u32>,
    pub subscription: Option<Subscription>,
    pub assignor: Option<Assignor>,
    pub owned: Option<Partitions>,
}

pub struct HeartbeatReply {
    pub id: String,
    pub epoch: i32,
    /// `None` if the member knows it.
    pub assignment: Option<BTreeMap<TopicId, Vec<i32>>>,
    pub is_waiting: bool,
}

pub struct NamedPartitions<'a> {
    pub id: TopicId,
    pub name: &'a str,
    pub indexes: Vec<i32>,
}

/// What a member has beyond what both protocols share.
#[derive(Default)]
pub struct Consumer {
    subscription: Subscription,
    assignor: Option<Assignor>,
    epoch: i32,
    /// The member still has this if a reply was lost.
    previous_epoch: i32,
    /// It has given up no partition since this epoch, so commits from then on are safe.
    commits_since: i32,
    target: Partitions,
    assigned: Partitions,
    /// What it has yet to confirm that it has given up, and by when.
    revoking: Option<(Partitions, Time)>,
    is_away: bool,
}

#[derive(Default)]
pub struct Reconciler {
    epoch: i32,
    /// Whether the targets are out of date.
    is_stale: bool,
    assignor: Assignor,
}

impl Subscription {
    pub fn topic_names(&self) -> BTreeSet<String> {
        let found = self.topics.values().map(|(name, _)| name);
        self.names.iter().chain(found).cloned().collect()
    }

    fn memory_bytes(&self) -> usize {
        let found = self.topics.values().map(|(name, _)| name);
        let texts = self.names.iter().chain(&self.pattern).chain(found);
        texts.map(|it| it.len() + 2 * ENTRY_BYTES).sum()
    }

    /// With every partition assigned.
    pub fn most_memory_bytes(&self) -> usize {
        let partitions = self.topics.values().map(|(_, count)| *count as usize);
        self.memory_bytes() + 2 * ENTRY_BYTES * partitions.sum::<usize>()
    }
}

fn by_topic(partitions: &Partitions) -> BTreeMap<TopicId, Vec<i32>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for (id, index) in partitions {
        topics.entry(*id).or_default().push(*index);
    }
    topics
}

impl Consumer {
    pub fn epoch(&self) -> i32 {
        self.epoch
    }

    pub fn subscription(&self) -> &Subscription {
        &self.subscription
    }

    pub fn assigned(&self) -> Vec<NamedPartitions<'_>> {
        self.with_names(&self.assigned)
    }

    pub fn target(&self) -> Vec<NamedPartitions<'_>> {
        self.with_names(&self.target)
    }

    fn with_names(&self, partitions: &Partitions) -> Vec<NamedPartitions<'_>> {
        let named = by_topic(partitions)
            .into_iter()
            .filter_map(|(id, indexes)| {
                let (name, _) = self.subscription.topics.get(&id)?;
                Some(NamedPartitions { id, name, indexes })
            });
        named.collect()
    }

    pub fn memory_bytes(&self) -> usize {
        self.subscription.memory_bytes()
            + 2 * ENTRY_BYTES * self.target.len().max(self.assigned.len())
    }

    /// A member that does not give its partitions up by then is removed.
    pub fn deadline(&self) -> Time {
        self.revoking.as_ref().map_or(Time::NEVER, |(_, by)| *by)
    }

    pub fn check_commit(&self, epoch: i32) -> KafkaResult<()> {
        match (self.commits_since..=self.epoch).contains(&epoch) && !self.is_away {
            true => Ok(()),
            false => Err(ErrorCode::StaleMemberEpoch.into()),
        }
    }

    fn holds(&self, partition: &(TopicId, i32)) -> bool {
        self.assigned.contains(partition)
            || self.revoking.iter().any(|(it, _)| it.contains(partition))
    }
}

fn consumer(member: &mut Member) -> &mut Consumer {
    member.consumer.get_or_insert_default()
}

impl Reconciler {
    pub fn epoch(&self) -> i32 {
        self.epoch
    }

    pub fn assignor(&self) -> Assignor {
        self.assignor
    }

    pub fn note_departure(&mut self) {
        self.is_stale = true;
    }

    pub fn state(&self, members: &[Member]) -> &'static str {
        let mut consumers = members.iter().filter_map(|it| it.consumer.as_deref());
        match consumers.all(|it| it.epoch == self.epoch && it.assigned == it.target) {
            _ if self.is_stale => "Assigning",
            true => "Stable",
            false => "Reconciling",
        }
    }

    pub fn beat(
        &mut self,
        members: &mut Vec<Member>,
        mut beat: Heartbeat,
        now: Time,
    ) -> KafkaResult<HeartbeatReply> {
        let mut reply = HeartbeatReply {
            id: beat.member.id.clone(),
            epoch: beat.epoch,
            assignment: None,
            is_waiting: false,
        };
        let topics = std::mem::take(&mut beat.member.topics);
        let at = match beat.epoch {
            JOIN => self.join(members, beat.member)?,
            _ => (members.iter().position(|it| it.id == reply.id))
                .ok_or(ErrorCode::UnknownMemberId)?,
        };
        let member = &mut members[at];
        member.last_heartbeat = now;
        if beat.epoch == LEAVE_FOR_NOW && member.instance.is_some() {
            consumer(member).is_away = true;
            consumer(member).revoking = None;
            return Ok(reply);
        } else if beat.epoch < JOIN {
            members.remove(at);
            self.is_stale = true;
            return Ok(reply);
        }
        let own = consumer(member);
        if own.is_away || ![JOIN, own.epoch, own.previous_epoch].contains(&beat.epoch) {
            return Err(ErrorCode::FencedMemberEpoch.into());
        }
        self.is_stale |= beat.assignor.is_some() && beat.assignor != own.assignor;
        own.assignor = beat.assignor.or(own.assignor);
        if let Some(subscription) = beat.subscription {
            self.is_stale |= subscription.topics != own.subscription.topics;
            own.subscription = subscription;
            member.topics = topics;
        }
        member.rebalance_ms = beat.rebalance_ms.map_or(member.rebalance_ms, u64::from);
        if std::mem::take(&mut self.is_stale) {
            self.assign(members);
        }

        let has_changed = self.reconcile(members, at, beat.owned.as_ref(), now);
        let own = consumer(&mut members[at]);
        let may_not_know =
            own.epoch != beat.epoch || beat.owned.is_some_and(|it| it != own.assigned);
        reply.epoch = own.epoch;
        reply.assignment = (has_changed || may_not_know).then(|| by_topic(&own.assigned));
        reply.is_waiting = own.assigned != own.target;
        Ok(reply)
    }

    /// A member that joins again has lost its partitions. A static one takes over those of its
    /// instance.
    fn join(&mut self, members: &mut Vec<Member>, mut member: Member) -> KafkaResult<usize> {
        member.session_ms = SESSION_MS;
        member.rebalance_ms = SESSION_MS;
        let is_same = |it: &Member| {
            it.id == member.id || (it.instance.is_some() && it.instance == member.instance)
        };
        let Some(at) = members.iter().position(is_same) else {
            if members.len() >= MAX_MEMBERS {
                return Err(ErrorCode::GroupMaxSizeReached.into());
            }
            self.is_stale = true;
            members.push(member);
            return Ok(members.len() - 1);
        };
        if members[at].id != member.id && !consumer(&mut members[at]).is_away {
            return Err(ErrorCode::UnreleasedInstanceId.into());
        }
        let old = std::mem::take(consumer(&mut members[at]));
        *consumer(&mut member) = Consumer {
            subscription: old.subscription,
            assignor: old.assignor,
            target: old.target,
            commits_since: self.epoch,
            ..Consumer::default()
        };
        members[at] = member;
        Ok(at)
    }

    /// The assignor that most members ask for is used.
    fn assign(&mut self, members: &mut [Member]) {
        self.epoch = self.epoch % i32::MAX + 1;
        let mut topics = BTreeMap::<_, Demand>::new();
        let mut targets = Vec::new();
        let mut range_lead = 0;
        for (at, member) in members.iter_mut().map(consumer).enumerate() {
            for (id, (_, partitions)) in &member.subscription.topics {
                let demand = topics.entry(*id).or_default();
                demand.partitions = demand.partitions.max(*partitions);
                demand.members.push(at);
            }
            targets.push(std::mem::take(&mut member.target));
            range_lead += member
                .assignor
                .map_or(0, |it| if it == Assignor::Range { 1 } else { -1 });
        }
        self.assignor = if range_lead > 0 {
            Assignor::Range
        } else {
            Assignor::Uniform
        };
        self.assignor.assign(&topics, &mut targets);
        for (member, target) in members.iter_mut().zip(targets) {
            consumer(member).target = target;
        }
    }

    /// Moves one member towards its target. Returns whether its assignment has changed.
    fn reconcile(
        &self,
        members: &mut [Member],
        at: usize,
        owned: Option<&Partitions>,
        now: Time,
    ) -> bool {
        let revoke_by = now.plus_ms(members[at].rebalance_ms);
        let own = consumer(&mut members[at]);
        if let Some((revoking, _)) = &own.revoking {
            if !owned.is_some_and(|it| it.is_disjoint(revoking)) {
                return false;
            }
            own.revoking = None;
            own.commits_since = own.epoch + 1;
        }
        let unwanted = &own.assigned - &own.target;
        if !unwanted.is_empty() {
            own.assigned.retain(|it| !unwanted.contains(it));
            own.revoking = Some((unwanted, revoke_by));
            own.commits_since = own.commits_since.min(own.epoch);
            return true;
        }
        if own.epoch != self.epoch {
            own.previous_epoch = std::mem::replace(&mut own.epoch, self.epoch);
        }
        let mut free = &own.target - &own.assigned;
        for other in members.iter().filter_map(|it| it.consumer.as_deref()) {
            free.retain(|it| !other.holds(it));
        }
        let has_changed = !free.is_empty();
        consumer(&mut members[at]).assigned.extend(free);
        has_changed
    }
}
