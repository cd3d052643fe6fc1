//! The requests of a group's members under the classic protocol, and how any request finds its group.
//!
//! Rights are not granted on groups. To act on a group, a user needs the right to consume every
//! topic that its members subscribe to.
//!
//! A consumer joins the group that has members of the same user. It joins another user's group only
//! if that group subscribes to exactly the same topics. Otherwise it starts a separate group with
//! the same name, so that one user cannot lock another out of a name.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;

use super::coordinator::{self, Group, GroupMatch, Joined, Member, PendingReply, Selector};
use super::error::{ErrorCode, KafkaResult};
use super::offsets::engine_group_name;
use super::session::Session;
use super::wire::fields::{ByPartition, ResponseWriter};
use super::wire::request::{Join, MemberIdentity, subscribed_topics};
use crate::broker::Broker;
use crate::model::rights::Right;
use crate::model::time::Time;
use crate::server::random_bytes;

const SESSION_MS: std::ops::RangeInclusive<i32> = 100..=1_800_000;
const MAX_PROTOCOLS: usize = 16;
/// A waiting member checks the group this often, because other members can make its deadline
/// earlier.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);

/// Who a request is from, in a form that can go to the group's shard.
#[derive(Clone)]
pub struct Requester {
    user: Option<String>,
    group: String,
    generation: i32,
    /// The member id. It is empty if the requester is not a member.
    id: String,
    instance: Option<String>,
}

impl Requester {
    pub fn identity(&self) -> MemberIdentity<'_> {
        MemberIdentity {
            group: &self.group,
            generation: self.generation,
            id: &self.id,
            instance: self.instance.as_deref(),
        }
    }

    /// Picks the requester's own group, or else its user's, or else one that `is_shared` accepts.
    pub fn selector<F: Fn(&Group) -> bool>(
        &self,
        more_bytes: usize,
        is_shared: F,
    ) -> Selector<impl Fn(&Group) -> Option<GroupMatch> + use<F>> {
        let id = self.id.clone();
        let user = self.user.clone();
        let fit = move |group: &Group| {
            if group
                .members
                .iter()
                .any(|member| member.id == id && member.user == user)
            {
                Some(GroupMatch::HasMember)
            } else if group.members.iter().any(|member| member.user == user) {
                Some(GroupMatch::HasUser)
            } else {
                is_shared(group).then_some(GroupMatch::Shared)
            }
        };
        Selector {
            name: self.group.clone(),
            more_bytes,
            fit,
        }
    }
}

pub fn may_act_on(broker: &Broker, group: &Group) -> bool {
    let access = broker.access();
    // A member whose pattern matches nothing yet may come to read any topic.
    let may_read = |member: &Member| match member.topics.is_empty() {
        true => {
            member.user.as_deref() == access.user()
                || access.require_for_all(Right::Consume).is_ok()
        }
        false => may_consume(broker, &member.topics),
    };
    access.user().is_none() || group.members.iter().all(may_read)
}

pub fn may_consume(broker: &Broker, topics: &BTreeSet<String>) -> bool {
    broker.access().require_somewhere(Right::Consume).is_ok()
        && topics
            .iter()
            .all(|topic| broker.access().require(Right::Consume, topic).is_ok())
}

impl Session {
    pub fn requester(&self, member: MemberIdentity<'_>) -> Requester {
        Requester {
            user: self.broker.access().user().map(str::to_owned),
            group: member.group.to_owned(),
            generation: member.generation,
            id: member.id.to_owned(),
            instance: member.instance.map(str::to_owned),
        }
    }

    /// For a member's request. `more_bytes` is what `work` may add to the group.
    pub async fn as_member<T: Send + 'static>(
        &self,
        member: MemberIdentity<'_>,
        more_bytes: usize,
        work: impl FnOnce(&mut Group, MemberIdentity<'_>, Time) -> KafkaResult<T> + Send + 'static,
    ) -> KafkaResult<T> {
        engine_group_name(member.group)?;
        let requester = self.requester(member);
        let selector = requester.selector(more_bytes, |_| false);
        let work = move |group: &mut Group, now| work(group, requester.identity(), now);
        coordinator::with_group(&self.context, selector, work).await
    }

    /// Runs an operator's request. A group that the user may not act on is treated as missing.
    pub async fn as_operator<T: Send + 'static>(
        &self,
        name: &str,
        member_id: &str,
        work: impl FnOnce(&mut Group, Time) -> KafkaResult<T> + Send + 'static,
    ) -> KafkaResult<T> {
        engine_group_name(name)?;
        self.broker
            .access()
            .require_somewhere(Right::Consume)
            .map_err(|_| ErrorCode::GroupAuthorizationFailed)?;
        let requester = self.requester(MemberIdentity {
            group: name,
            generation: -1,
            id: member_id,
            instance: None,
        });
        let Selector { name, fit, .. } = requester.selector(0, |_| true);
        let broker = self.broker.clone();
        let selector = Selector {
            name,
            more_bytes: 0,
            fit: move |group: &Group| {
                fit(group).filter(|fit| *fit == GroupMatch::HasMember || may_act_on(&broker, group))
            },
        };
        coordinator::with_group(&self.context, selector, work).await
    }

    /// Waits for a reply from the group. A group has no timer, so its waiting members drive its
    /// timeouts.
    async fn wait_in<T>(
        &self,
        member: MemberIdentity<'_>,
        wait: PendingReply<T>,
    ) -> KafkaResult<T> {
        while !self.context.is_stopping() {
            let span = self
                .as_member(
                    member,
                    0,
                    |group, _, now| Ok(group.next_deadline(now) - now),
                )
                .await?;
            if let Some(answer) = self
                .context
                .wait(span.min(LONGEST_SLEEP), wait.recv_async())
                .await
            {
                return answer.unwrap_or(Err(ErrorCode::RebalanceInProgress.into()));
            }
        }
        Err(ErrorCode::CoordinatorNotAvailable.into())
    }

    pub async fn join(&self, join: Join<'_>, client_id: &str, out: &mut ResponseWriter) {
        let joining = async {
            let (id, wait) = self.enter(&join, client_id).await?;
            self.wait_in(
                MemberIdentity {
                    id: &id,
                    ..join.member
                },
                wait,
            )
            .await
        };
        let joined = joining.await;
        out.throttle_since(2).code(&joined);

        let Joined {
            generation,
            protocol,
            leader,
            id,
            members,
        } = joined.unwrap_or_else(|_| Joined {
            generation: -1,
            id: join.member.id.to_owned(),
            ..Joined::default()
        });
        out.i32(generation)
            .since(7, |out| out.text(join.protocol_type))
            .text(&protocol)
            .text(&leader)
            .since(9, |out| out.bool(false))
            .text(&id)
            .structs(members, |out, (id, instance, metadata)| {
                out.text(&id)
                    .since(5, |out| out.nullable_text(instance.as_deref()))
                    .blob(&metadata)
            });
    }

    /// It has the id that it gave, or else a fresh one.
    pub fn new_member(&self, identity: MemberIdentity<'_>, client_id: &str) -> Member {
        let prefix = identity.instance.unwrap_or(client_id);
        let addresses = self.supervisor.peer.addresses();
        Member {
            id: match identity.id {
                "" => format!("{prefix:.200}-{}", hex::encode(random_bytes::<16>())),
                id => id.to_owned(),
            },
            instance: identity.instance.map(str::to_owned),
            user: self.broker.access().user().map(str::to_owned),
            client_id: client_id.to_owned(),
            host: addresses.map_or_else(String::new, |(_, theirs)| format!("/{}", theirs.ip())),
            ..Member::default()
        }
    }

    /// Adds the member to its group. Returns the member's id and its pending reply.
    async fn enter(
        &self,
        join: &Join<'_>,
        client_id: &str,
    ) -> KafkaResult<(String, PendingReply<Joined>)> {
        if !SESSION_MS.contains(&join.session_ms) {
            return Err(ErrorCode::InvalidSessionTimeout.into());
        }
        if join.protocols.len() > MAX_PROTOCOLS {
            return Err(ErrorCode::InconsistentGroupProtocol.into());
        }
        let subscriptions = join
            .protocols
            .iter()
            .filter(|_| join.protocol_type == "consumer");
        let topics =
            subscriptions.flat_map(|(_, metadata)| subscribed_topics(metadata).unwrap_or_default());
        let group = join.member.group;
        let is_new = join.member.id.is_empty();
        let member = Member {
            session_ms: join.session_ms as u64,
            rebalance_ms: join.rebalance_ms.max(*SESSION_MS.start()) as u64,
            protocols: join
                .protocols
                .iter()
                .map(|(name, it)| (name.to_string(), Bytes::copy_from_slice(it)))
                .collect(),
            topics: topics.map(str::to_owned).collect(),
            ..self.new_member(join.member, client_id)
        };
        if !may_consume(&self.broker, &member.topics) {
            return Err(ErrorCode::GroupAuthorizationFailed.into());
        }
        let bytes = member.memory_bytes() + join.protocol_type.len() + group.len();
        engine_group_name(group)?;
        let member_id = member.id.clone();
        let outline = Member {
            topics: member.topics.clone(),
            protocols: member.protocols.clone(),
            ..Member::default()
        };
        let protocol_type = join.protocol_type.to_owned();
        let selector = self.requester(join.member).selector(bytes, {
            let protocol_type = protocol_type.clone();
            move |group| group.has_same_subscription(&outline, &protocol_type)
        });
        let enter = move |group: &mut Group, now| group.join(member, is_new, &protocol_type, now);
        let wait = coordinator::with_group(&self.context, selector, enter).await?;
        Ok((member_id, wait))
    }

    pub async fn sync(
        &self,
        member: MemberIdentity<'_>,
        assignments: Vec<(&str, &[u8])>,
        out: &mut ResponseWriter,
    ) {
        let bytes = assignments
            .iter()
            .map(|(_, assignment)| assignment.len())
            .sum();
        let owned = assignments
            .into_iter()
            .map(|(id, assignment)| (id.to_owned(), assignment.to_vec()));
        let owned = Vec::from_iter(owned);
        let wait = self
            .as_member(member, bytes, move |group, member, now| {
                let assignments = Vec::from_iter(owned.iter().map(|(id, it)| (&**id, &**it)));
                let wait = group.sync(member, &assignments, now)?;
                Ok((wait, [group.protocol_type.clone(), group.protocol.clone()]))
            })
            .await;
        let protocol = wait.as_ref().map(|(_, it)| it.clone()).unwrap_or_default();
        let assignment = async { self.wait_in(member, wait?.0).await }.await;
        out.throttle_since(1)
            .code(&assignment)
            .since(5, |out| out.text(&protocol[0]).text(&protocol[1]))
            .blob(&assignment.unwrap_or_default());
    }

    pub async fn heartbeat(&self, member: MemberIdentity<'_>, out: &mut ResponseWriter) {
        let heard = self.as_member(member, 0, |group, member, now| group.heartbeat(member, now));
        out.throttle_since(1).code(&heard.await);
    }

    /// A commit from a non-member is rejected while any user's members subscribe to one of its
    /// topics. With `trusts_user`, it is not if the caller has a member too.
    pub async fn may_commit<T>(
        &self,
        member: MemberIdentity<'_>,
        trusts_user: bool,
        offsets: &ByPartition<&str, T>,
    ) -> KafkaResult<()> {
        let topics = BTreeSet::from_iter(offsets.iter().map(|(topic, _)| (*topic).to_owned()));
        let requester = self.requester(member);
        let selector = requester.selector(0, move |group| {
            let reads_one = |member: &Member| !member.topics.is_disjoint(&topics);
            group.members.iter().any(reads_one)
        });
        let check = move |group: &mut Group, now| {
            if trusts_user && group.members.iter().any(|it| it.user == requester.user) {
                return Ok(());
            }
            group.may_commit(requester.identity(), now)
        };
        coordinator::with_group(&self.context, selector, check).await
    }

    pub async fn leave(
        &self,
        name: &str,
        members: Vec<(&str, Option<&str>)>,
        out: &mut ResponseWriter,
    ) {
        let leavers = members
            .iter()
            .map(|(id, instance)| ((*id).to_owned(), instance.map(str::to_owned)));
        let leavers = Vec::from_iter(leavers);
        let leave = move |group: &mut Group, now| {
            let leavers = leavers.iter();
            let left = leavers.map(|(id, instance)| group.leave(id, instance.as_deref(), now));
            Ok(Vec::from_iter(left))
        };
        let first_id = members.first().map_or("", |(id, _)| id);
        let left = self.as_operator(name, first_id, leave).await;
        if out.throttle_since(1).version < 3 {
            out.code(&left.and_then(|mut only| only.remove(0)));
            return;
        }
        out.code(&left).structs(
            members.iter().zip(left.unwrap_or_default()),
            |out, ((id, instance), left)| out.text(id).nullable_text(*instance).code(&left),
        );
    }
}
