//! The requests of a consumer group's members, and of its operators.
//!
//! A group has no rights of its own. Acting on it takes the right to consume every topic that its
//! members ask for.
//!
//! A consumer joins its own user's members. It joins another user's only if they read exactly the
//! same topics. Otherwise it starts a group of its own under the same name, so that no user can
//! lock another out of a name.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;

use super::coordinator::{Fit, Group, Joined, Member, Wait};
use super::fault::{Code, Fault, Outcome};
use super::metadata::RIGHTS_OMITTED;
use super::offsets::keeper_of;
use super::session::Session;
use super::wire::fields::{ByPartition, Out};
use super::wire::request::{Identity, Join, subscribed_topics};
use crate::model::rights::Right;
use crate::model::time::Time;
use crate::server::random_bytes;

const SESSION_MS: std::ops::RangeInclusive<i32> = 100..=1_800_000;
const MAX_PROTOCOLS: usize = 16;
/// A member that waits looks at the group this often, since others may bring its deadline forward.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);

impl Session {
    fn may_act_on(&self, group: &Group) -> bool {
        self.broker.user().is_none()
            || group
                .members
                .iter()
                .all(|member| self.may_consume(&member.topics))
    }

    fn may_consume(&self, topics: &BTreeSet<String>) -> bool {
        self.broker.require_somewhere(Right::Consume).is_ok()
            && topics
                .iter()
                .all(|topic| self.broker.require(Right::Consume, topic).is_ok())
    }

    /// How well a group fits a request from `member_id`, which is empty if the request is from no
    /// member.
    fn fit(
        &self,
        group: &Group,
        member_id: &str,
        is_shared: impl Fn(&Group) -> bool,
    ) -> Option<Fit> {
        if group.members.iter().any(|member| member.id == member_id) {
            Some(Fit::HasMember)
        } else if group
            .members
            .iter()
            .any(|member| member.user.as_deref() == self.broker.user())
        {
            Some(Fit::HasUser)
        } else {
            is_shared(group).then_some(Fit::Shared)
        }
    }

    /// For a member's request. `more_bytes` is what `work` may add to the group.
    fn as_member<T>(
        &self,
        member: Identity<'_>,
        more_bytes: usize,
        work: impl FnOnce(&mut Group, Time) -> Outcome<T>,
    ) -> Outcome<T> {
        keeper_of(member.group)?;
        self.context.kafka.with(
            &self.context,
            (member.group, more_bytes),
            |group| self.fit(group, member.id, |_| false),
            work,
        )
    }

    /// For an operator's request. A group that the user may not act on is as good as absent.
    fn as_operator<T>(
        &self,
        name: &str,
        member_id: &str,
        work: impl FnOnce(&mut Group, Time) -> Outcome<T>,
    ) -> Outcome<T> {
        keeper_of(name)?;
        self.broker
            .require_somewhere(Right::Consume)
            .map_err(|_| Code::GroupAuthorizationFailed)?;
        let fit = |group: &Group| {
            self.fit(group, member_id, |_| true)
                .filter(|fit| *fit == Fit::HasMember || self.may_act_on(group))
        };
        self.context.kafka.with(&self.context, (name, 0), fit, work)
    }

    /// Those who wait are what keeps the group's time.
    async fn wait_in<T>(&self, member: Identity<'_>, wait: Wait<T>) -> Outcome<T> {
        while !self.context.is_stopping() {
            let span =
                self.as_member(member, 0, |group, now| Ok(group.next_deadline(now) - now))?;
            if let Some(answer) = self
                .context
                .wait(span.min(LONGEST_SLEEP), wait.recv_async())
                .await
            {
                return answer.unwrap_or(Err(Code::RebalanceInProgress.into()));
            }
        }
        Err(Code::CoordinatorNotAvailable.into())
    }

    pub async fn join(&self, join: Join<'_>, client_id: &str, out: &mut Out) {
        let joining = async {
            let (id, wait) = self.enter(&join, client_id)?;
            self.wait_in(
                Identity {
                    id: &id,
                    ..join.member
                },
                wait,
            )
            .await
        };
        let joined = joining.await;
        out.throttle_since(2).code(&joined);
        let (id, (protocol, leader, members)) = (join.member.id.to_owned(), Default::default());
        let Joined {
            generation,
            protocol,
            leader,
            id,
            members,
        } = joined.unwrap_or(Joined {
            generation: -1,
            protocol,
            leader,
            id,
            members,
        });
        out.i32(generation)
            .text(&protocol)
            .text(&leader)
            .text(&id)
            .list(members, |out, (id, instance, metadata)| {
                out.text(&id)
                    .since(5, |out| out.nullable_text(instance.as_deref()))
                    .blob(&metadata)
            });
    }

    /// Returns the member's id too.
    fn enter(&self, join: &Join<'_>, client_id: &str) -> Outcome<(String, Wait<Joined>)> {
        if !SESSION_MS.contains(&join.session_ms) {
            return Err(Code::InvalidSessionTimeout.into());
        }
        if join.protocols.len() > MAX_PROTOCOLS {
            return Err(Code::InconsistentGroupProtocol.into());
        }
        let subscriptions = join
            .protocols
            .iter()
            .filter(|_| join.protocol_type == "consumer");
        let topics =
            subscriptions.flat_map(|(_, metadata)| subscribed_topics(metadata).unwrap_or_default());
        let (
            Identity {
                group,
                id,
                instance,
                ..
            },
            is_new,
        ) = (join.member, join.member.id.is_empty());
        let fresh_id = || {
            format!(
                "{:.200}-{}",
                instance.unwrap_or(client_id),
                hex::encode(random_bytes::<16>())
            )
        };
        let member = Member {
            id: if is_new { fresh_id() } else { id.to_owned() },
            instance: instance.map(str::to_owned),
            user: self.broker.user().map(str::to_owned),
            client_id: client_id.to_owned(),
            host: self
                .peer
                .addresses()
                .map_or_else(String::new, |(_, theirs)| format!("/{}", theirs.ip())),
            session_ms: join.session_ms as u64,
            rebalance_ms: join.rebalance_ms.max(*SESSION_MS.start()) as u64,
            protocols: join
                .protocols
                .iter()
                .map(|(name, it)| (name.to_string(), Bytes::copy_from_slice(it)))
                .collect(),
            topics: topics.map(str::to_owned).collect(),
            ..Member::default()
        };
        if !self.may_consume(&member.topics) {
            return Err(Code::GroupAuthorizationFailed.into());
        }
        let bytes = member.memory_bytes() + join.protocol_type.len();
        keeper_of(group)?;
        let member_id = member.id.clone();
        let outline = Member {
            topics: member.topics.clone(),
            protocols: member.protocols.clone(),
            ..Member::default()
        };
        let fit = |group: &Group| {
            self.fit(group, id, |group| {
                group.is_like(&outline, join.protocol_type)
            })
        };
        let enter = |group: &mut Group, now| group.join(member, is_new, join.protocol_type, now);
        Ok((
            member_id,
            self.context
                .kafka
                .with(&self.context, (group, bytes), fit, enter)?,
        ))
    }

    pub async fn sync(&self, member: Identity<'_>, assignments: Vec<(&str, &[u8])>, out: &mut Out) {
        let bytes = assignments
            .iter()
            .map(|(_, assignment)| assignment.len())
            .sum();
        let wait = self.as_member(member, bytes, |group, now| {
            group.sync(member, &assignments, now)
        });
        let assignment = async { self.wait_in(member, wait?).await }.await;
        out.throttle_since(1)
            .code(&assignment)
            .blob(&assignment.unwrap_or_default());
    }

    pub fn heartbeat(&self, member: Identity<'_>, out: &mut Out) {
        out.throttle_since(1)
            .code(&self.as_member(member, 0, |group, now| group.heartbeat(member, now)));
    }

    /// A commit from outside is refused while members, of whatever user, are reading one of its
    /// topics.
    pub fn may_commit<T>(
        &self,
        member: Identity<'_>,
        offsets: &ByPartition<&str, T>,
    ) -> Outcome<()> {
        let reads_one = |it: &Member| offsets.iter().any(|(topic, _)| it.topics.contains(*topic));
        let fit = |group: &Group| {
            self.fit(group, member.id, |group| {
                group.members.iter().any(reads_one)
            })
        };
        self.context
            .kafka
            .with(&self.context, (member.group, 0), fit, |group, now| {
                group.may_commit(member, now)
            })
    }

    pub fn leave(&self, name: &str, members: Vec<(&str, Option<&str>)>, out: &mut Out) {
        let leave = |group: &mut Group, now| {
            Ok(Vec::from_iter(
                members.iter().map(|(id, it)| group.leave(id, *it, now)),
            ))
        };
        let left = self.as_operator(name, members.first().map_or("", |(id, _)| id), leave);
        if out.throttle_since(1).version < 3 {
            out.code(&left.and_then(|mut only| only.remove(0)));
            return;
        }
        out.code(&left).list(
            members.iter().zip(left.unwrap_or_default()),
            |out, ((id, instance), left)| out.text(id).nullable_text(*instance).code(&left),
        );
    }

    pub fn list_groups(&self, out: &mut Out) {
        let mut groups = self
            .context
            .kafka
            .list(self.broker.shared().now(), |group| self.may_act_on(group));
        self.keepers()
            .into_keys()
            .for_each(|name| _ = groups.entry(name).or_insert_with(|| "consumer".to_owned()));
        out.throttle_since(1)
            .i16(0)
            .list(groups, |out, (name, protocol_type)| {
                out.text(&name).text(&protocol_type)
            });
    }

    pub fn describe_groups(&self, names: Vec<&str>, out: &mut Out) {
        let keepers = self.keepers();
        out.throttle_since(1)
            .list(BTreeSet::from_iter(names), |out, name| {
                let described = self.as_operator(name, "", |group, _| {
                    match (group.members.is_empty(), keepers.contains_key(name)) {
                        (true, true) => out
                            .i16(0)
                            .text(name)
                            .text("Empty")
                            .text("consumer")
                            .text(""),
                        (true, false) => out.i16(0).text(name).text("Dead").text("").text(""),
                        (false, _) => out
                            .i16(0)
                            .text(name)
                            .text(group.state())
                            .text(&group.protocol_type)
                            .text(&group.protocol),
                    };
                    out.list(&group.members, |out, member| {
                        out.text(&member.id)
                            .since(4, |out| out.nullable_text(member.instance.as_deref()));
                        let metadata = member
                            .metadata(&group.protocol)
                            .map_or(&[][..], |metadata| metadata);
                        out.text(&member.client_id)
                            .text(&member.host)
                            .blob(metadata)
                            .blob(&member.assignment)
                    });
                    Ok(())
                });
                if described.is_err() {
                    out.code(&described)
                        .text(name)
                        .text("")
                        .text("")
                        .text("")
                        .empty_list();
                }
                out.since(3, |out| out.i32(RIGHTS_OMITTED))
            });
    }

    pub async fn delete_groups(&self, names: Vec<&str>, out: &mut Out) {
        let (mut keepers, mut deleted) = (self.keepers(), Vec::new());
        let mut delete = async |name| -> Outcome<()> {
            self.as_operator(name, "", |group, _| {
                if group.members.is_empty() {
                    Ok(())
                } else {
                    Err(Code::NonEmptyGroup.into())
                }
            })?;
            let keepers = keepers.remove(name).ok_or(Code::GroupIdNotFound)?;
            let may_delete = keepers
                .iter()
                .all(|keeper| keeper.topic().require(Right::Admin).is_ok());
            may_delete
                .then_some(())
                .ok_or(Code::GroupAuthorizationFailed)?;
            for keeper in keepers {
                keeper.delete_async().await.map_err(Fault::from)?;
            }
            Ok(())
        };
        for name in names {
            deleted.push((name, delete(name).await));
        }
        out.throttle_since(0).list(deleted, |out, (name, deleted)| {
            out.text(name).code(&deleted)
        });
    }
}
