//! The state machine of one consumer group, under Kafka's classic rebalance protocol. It has no
//! clock: each call is given the time. A group whose members have the consumer protocol leaves the rest to
//! its [`Reconciler`].
//!
//! | Stage   | The group waits for                           | It then goes on to |
//! |---------|-----------------------------------------------|--------------------|
//! | joining | every member to join again, or the deadline   | syncing            |
//! | syncing | the leader's assignments, or the deadline     | stable, or joining |
//! | stable  | a member to come, go, fall silent or change   | joining            |

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::reconciler::{Consumer, Heartbeat, HeartbeatReply, Reconciler, Subscription};
use crate::model::time::Time;
use crate::server::kafka::error::{ErrorCode, KafkaResult};
use crate::server::kafka::wire::request::MemberIdentity;

/// A new group waits this long for more members, so that those which start together need one
/// rebalance.
const INITIAL_REBALANCE_DELAY_MS: u64 = 200;
pub const MAX_MEMBERS: usize = 4096;

/// A reply that may have to wait for other members. If its sender is dropped, the member must
/// rejoin.
pub type PendingReply<T> = flume::Receiver<KafkaResult<T>>;
type ReplySender<T> = Option<flume::Sender<KafkaResult<T>>>;

#[derive(Default)]
pub struct Group {
    /// The first is the leader.
    pub members: Vec<Member>,
    pub protocol_type: String,
    pub protocol: String,
    pub reconciler: Reconciler,
    generation: i32,
    stage: GroupState,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum GroupState {
    Joining {
        not_before: Time,
        deadline: Time,
    },
    Syncing {
        deadline: Time,
    },
    #[default]
    Stable,
}

#[derive(Default)]
pub struct Member {
    pub id: String,
    pub instance: Option<String>,
    pub user: Option<String>,
    pub client_id: String,
    pub host: String,
    pub session_ms: u64,
    pub rebalance_ms: u64,
    pub protocols: Vec<(String, Bytes)>,
    pub topics: BTreeSet<String>,
    pub assignment: Bytes,
    pub last_heartbeat: Time,
    pub joining: ReplySender<Joined>,
    pub syncing: ReplySender<Bytes>,
    /// Only under the consumer protocol.
    pub consumer: Option<Box<Consumer>>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Joined {
    pub generation: i32,
    pub protocol: String,
    pub leader: String,
    pub id: String,
    /// Each member's id, instance id and metadata. Only the leader gets this list.
    pub members: Vec<(String, Option<String>, Bytes)>,
}

fn answer<T>(waiter: &mut ReplySender<T>, outcome: impl FnOnce() -> KafkaResult<T>) {
    waiter.take().inspect(|waiter| drop(waiter.send(outcome())));
}

impl Member {
    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols
            .iter()
            .find(|(name, _)| name == protocol)
            .map(|(_, metadata)| metadata)
    }

    pub fn memory_bytes(&self) -> usize {
        let protocols = self
            .protocols
            .iter()
            .map(|(name, metadata)| name.len() + metadata.len());
        let names =
            self.id.len() + self.client_id.len() + self.instance.as_ref().map_or(0, String::len);
        1024 + names
            + self.consumer.as_deref().map_or(0, Consumer::memory_bytes)
            + self.assignment.len()
            + protocols
                .chain(self.topics.iter().map(String::len))
                .map(|it| it + 64)
                .sum::<usize>()
    }

    /// When the member's session expires. A member that is waiting for a reply cannot send
    /// heartbeats, so it does not expire.
    fn expiry(&self) -> Time {
        if self.joining.is_some() || self.syncing.is_some() {
            Time::NEVER
        } else {
            let deadline = self
                .consumer
                .as_deref()
                .map_or(Time::NEVER, Consumer::deadline);
            self.last_heartbeat.plus_ms(self.session_ms).min(deadline)
        }
    }

    fn fail_pending_requests(mut self, code: ErrorCode) {
        answer(&mut self.joining, || Err(code.into()));
        answer(&mut self.syncing, || Err(code.into()));
    }
}

impl Group {
    /// All of its members have the same protocol.
    pub fn has_consumer_protocol(&self) -> bool {
        self.members.first().is_some_and(|it| it.consumer.is_some())
    }

    pub fn subscription_of(&self, id: &str) -> KafkaResult<&Subscription> {
        let consumer = self.members[self.find(id, None)?].consumer.as_deref();
        Ok(consumer.ok_or(ErrorCode::UnknownMemberId)?.subscription())
    }

    /// A heartbeat of the consumer protocol.
    pub fn beat(&mut self, beat: Heartbeat, now: Time) -> KafkaResult<HeartbeatReply> {
        if !self.members.is_empty() && !self.has_consumer_protocol() {
            let cause =
                "the group has members with group.protocol=classic; stop those members first";
            return Err(ErrorCode::GroupIdNotFound.with_message(cause));
        }
        // Its last classic member may just have expired.
        self.stage = GroupState::Stable;
        let reply = self.reconciler.beat(&mut self.members, beat, now);
        "consumer".clone_into(&mut self.protocol_type);
        self.reconciler
            .assignor()
            .name()
            .clone_into(&mut self.protocol);
        reply
    }

    pub fn state(&self) -> &'static str {
        match self.stage {
            _ if self.has_consumer_protocol() => self.reconciler.state(&self.members),
            GroupState::Joining { .. } => "PreparingRebalance",
            GroupState::Syncing { .. } => "CompletingRebalance",
            GroupState::Stable => "Stable",
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.members
            .iter()
            .map(|member| member.memory_bytes() + self.protocol_type.len())
            .sum()
    }

    /// Whether `member` asks for the same topics as every member here, under a protocol that they
    /// all have.
    pub fn has_same_subscription(&self, member: &Member, protocol_type: &str) -> bool {
        let is_shared = |(name, _): &(String, Bytes)| {
            self.members
                .iter()
                .all(|other| other.metadata(name).is_some())
        };
        protocol_type == self.protocol_type
            && !member.topics.is_empty()
            && self.members.len() < MAX_MEMBERS
            && self
                .members
                .iter()
                .all(|other| other.topics == member.topics)
            && member.protocols.iter().any(is_shared)
    }

    /// When [`Self::tick`] may next have something to do.
    pub fn next_deadline(&self, now: Time) -> Time {
        let own = match self.stage {
            GroupState::Joining { not_before, .. } if now < not_before => not_before,
            GroupState::Joining { deadline, .. } | GroupState::Syncing { deadline } => deadline,
            GroupState::Stable => Time::NEVER,
        };
        self.members.iter().map(Member::expiry).fold(own, Time::min)
    }

    pub fn tick(&mut self, now: Time) {
        let before = self.members.len();
        let stage = self.stage;
        self.members.retain(|member| match stage {
            _ if member.expiry() <= now => false,
            GroupState::Joining { deadline, .. } if deadline <= now => member.joining.is_some(),
            GroupState::Syncing { deadline } if deadline <= now => member.syncing.is_some(),
            _ => true,
        });
        if self.members.len() < before {
            self.rebalance(now);
        }
        let is_delay_over =
            matches!(self.stage, GroupState::Joining { not_before, .. } if not_before <= now);
        if is_delay_over
            && !self.members.is_empty()
            && self.members.iter().all(|member| member.joining.is_some())
        {
            self.begin_generation(now);
        }
    }

    fn deadline(&self, now: Time) -> Time {
        now.plus_ms(
            self.members
                .iter()
                .map(|member| member.rebalance_ms)
                .max()
                .unwrap_or(0),
        )
    }

    fn rebalance(&mut self, now: Time) {
        if self.has_consumer_protocol() {
            self.reconciler.note_departure();
        } else if !matches!(self.stage, GroupState::Joining { .. }) {
            let not_before = if self.generation == 0 {
                now.plus_ms(INITIAL_REBALANCE_DELAY_MS)
            } else {
                now
            };
            self.stage = GroupState::Joining {
                not_before,
                deadline: self.deadline(now),
            };
            for member in self
                .members
                .iter_mut()
                .filter(|member| member.syncing.is_some())
            {
                member.last_heartbeat = now;
                answer(&mut member.syncing, || {
                    Err(ErrorCode::RebalanceInProgress.into())
                });
            }
        }
    }

    /// Each member votes for the first of its protocols that all of them have.
    fn begin_generation(&mut self, now: Time) {
        let leader = self.members[0]
            .protocols
            .iter()
            .map(|(name, _)| name.as_str());
        let shared = Vec::from_iter(
            leader.filter(|name| self.members.iter().all(|it| it.metadata(name).is_some())),
        );
        let choices = self.members.iter().filter_map(|it| {
            it.protocols
                .iter()
                .find(|(name, _)| shared.contains(&&**name))
        });
        let votes = |protocol: &&&str| {
            choices
                .clone()
                .filter(|(name, _)| name == **protocol)
                .count()
        };
        self.protocol = shared
            .iter()
            .rev()
            .max_by_key(votes)
            .map_or_else(String::new, |name| name.to_string());
        self.generation = self.generation % i32::MAX + 1;
        self.stage = GroupState::Syncing {
            deadline: self.deadline(now),
        };
        for at in 0..self.members.len() {
            let joined = self.joined(at);
            let member = &mut self.members[at];
            member.last_heartbeat = now;
            member.assignment = Bytes::new();
            answer(&mut member.joining, || Ok(joined));
        }
    }

    fn joined(&self, at: usize) -> Joined {
        let metadata =
            |member: &Member| member.metadata(&self.protocol).cloned().unwrap_or_default();
        let members = self
            .members
            .iter()
            .filter(|_| at == 0)
            .map(|it| (it.id.clone(), it.instance.clone(), metadata(it)));
        let leader = self.members[0].id.clone();
        let id = self.members[at].id.clone();
        Joined {
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader,
            id,
            members: members.collect(),
        }
    }

    fn find_static_member(&self, instance: Option<&str>) -> Option<usize> {
        instance.and_then(|_| {
            self.members
                .iter()
                .position(|member| member.instance.as_deref() == instance)
        })
    }

    fn find(&self, id: &str, instance: Option<&str>) -> KafkaResult<usize> {
        match self.find_static_member(instance) {
            Some(at) if self.members[at].id != id => Err(ErrorCode::FencedInstanceId.into()),
            _ => self
                .members
                .iter()
                .position(|member| member.id == id)
                .ok_or(ErrorCode::UnknownMemberId.into()),
        }
    }

    /// Finds a member of this generation, and notes that it is alive.
    fn record_heartbeat(&mut self, identity: MemberIdentity<'_>, now: Time) -> KafkaResult<usize> {
        let at = self.find(identity.id, identity.instance)?;
        if identity.generation != self.generation || self.has_consumer_protocol() {
            return Err(ErrorCode::IllegalGeneration.into());
        }
        self.members[at].last_heartbeat = now;
        Ok(at)
    }

    /// `member` has the id that it gave, or a fresh one if it `is_new`.
    pub fn join(
        &mut self,
        mut member: Member,
        is_new: bool,
        protocol_type: &str,
        now: Time,
    ) -> KafkaResult<PendingReply<Joined>> {
        if self.has_consumer_protocol() {
            return Err(ErrorCode::InconsistentGroupProtocol.into());
        }
        let instance = member.instance.as_deref();
        let place = if is_new {
            self.find_static_member(instance)
        } else {
            Some(self.find(&member.id, instance)?)
        };
        let others = || {
            self.members
                .iter()
                .enumerate()
                .filter(|(at, _)| Some(*at) != place)
                .map(|(_, other)| other)
        };
        let is_shared =
            |(name, _): &(String, Bytes)| others().all(|other| other.metadata(name).is_some());
        if !member.protocols.iter().any(is_shared)
            || (others().next().is_some() && protocol_type != self.protocol_type)
        {
            return Err(ErrorCode::InconsistentGroupProtocol.into());
        }
        if place.is_none() && self.members.len() >= MAX_MEMBERS {
            return Err(ErrorCode::GroupMaxSizeReached.into());
        }
        let (waiter, wait) = flume::bounded(1);
        member.joining = Some(waiter);
        member.last_heartbeat = now;
        self.protocol_type = protocol_type.to_owned();
        match place {
            Some(at) => self.replace(at, member, is_new, now),
            None => {
                self.members.push(member);
                self.rebalance(now);
            }
        }
        self.tick(now);
        Ok(wait)
    }

    /// A member that has not changed keeps its assignment, and so does a static one that has been
    /// restarted.
    fn replace(&mut self, at: usize, mut member: Member, is_restart: bool, now: Time) {
        let old = &self.members[at];
        let leader = self.members[0].id.clone();
        let is_unchanged = match (self.stage, is_restart) {
            (GroupState::Stable, true) => {
                member.topics == old.topics && member.metadata(&self.protocol).is_some()
            }
            // A leader joins again when it sees that the topics have changed.
            (GroupState::Stable, false) => at != 0 && member.protocols == old.protocols,
            (GroupState::Syncing { .. }, false) => member.protocols == old.protocols,
            _ => false,
        };
        member.assignment = old.assignment.clone();
        let old = std::mem::replace(&mut self.members[at], member);
        old.fail_pending_requests(if is_restart {
            ErrorCode::FencedInstanceId
        } else {
            ErrorCode::RebalanceInProgress
        });
        if !is_unchanged {
            return self.rebalance(now);
        }
        // Tell a restarted leader that its old id is the leader, so that it does not compute new
        // assignments.
        let joined = self.joined(at);
        let joined = if is_restart {
            Joined {
                leader,
                members: Vec::new(),
                ..joined
            }
        } else {
            joined
        };
        answer(&mut self.members[at].joining, || Ok(joined));
    }

    pub fn sync(
        &mut self,
        identity: MemberIdentity<'_>,
        assignments: &[(&str, &[u8])],
        now: Time,
    ) -> KafkaResult<PendingReply<Bytes>> {
        let at = self.record_heartbeat(identity, now)?;
        let (waiter, wait) = flume::bounded(1);
        match self.stage {
            GroupState::Joining { .. } => return Err(ErrorCode::RebalanceInProgress.into()),
            GroupState::Syncing { .. } if at == 0 => {
                let assignments = BTreeMap::from_iter(assignments.iter().copied());
                for member in &mut self.members {
                    member.assignment = Bytes::copy_from_slice(
                        assignments.get(&*member.id).copied().unwrap_or_default(),
                    );
                }
                self.stage = GroupState::Stable;
            }
            GroupState::Syncing { .. } | GroupState::Stable => {}
        }
        self.members[at].syncing = Some(waiter);
        for member in self
            .members
            .iter_mut()
            .filter(|member| self.stage == GroupState::Stable && member.syncing.is_some())
        {
            member.last_heartbeat = now;
            answer(&mut member.syncing, || Ok(member.assignment.clone()));
        }
        Ok(wait)
    }

    pub fn heartbeat(&mut self, identity: MemberIdentity<'_>, now: Time) -> KafkaResult<()> {
        self.record_heartbeat(identity, now)?;
        if matches!(self.stage, GroupState::Joining { .. }) {
            Err(ErrorCode::RebalanceInProgress.into())
        } else {
            Ok(())
        }
    }

    /// A member may commit while the group is joining, since that is when it gives its partitions
    /// up.
    pub fn may_commit(&mut self, identity: MemberIdentity<'_>, now: Time) -> KafkaResult<()> {
        if identity.generation < 0 && self.members.is_empty() {
            return Ok(());
        }
        if let Some(consumer) = &self.members[self.find(identity.id, identity.instance)?].consumer {
            return consumer.check_commit(identity.generation);
        }
        self.record_heartbeat(identity, now)?;
        if matches!(self.stage, GroupState::Syncing { .. }) {
            Err(ErrorCode::RebalanceInProgress.into())
        } else {
            Ok(())
        }
    }

    /// An empty `id` removes a static member by its instance id, as an operator does.
    pub fn leave(&mut self, id: &str, instance: Option<&str>, now: Time) -> KafkaResult<()> {
        let at = self
            .find_static_member(instance)
            .filter(|_| id.is_empty())
            .map_or_else(|| self.find(id, instance), Ok)?;
        self.members
            .remove(at)
            .fail_pending_requests(ErrorCode::UnknownMemberId);
        self.rebalance(now);
        self.tick(now);
        Ok(())
    }
}
