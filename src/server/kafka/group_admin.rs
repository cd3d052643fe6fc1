//! An operator's requests about consumer groups: listing, describing and deleting them.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::brokers::Brokers;
use super::coordinator::{self, Group, GroupSummary, Member, NamedPartitions};
use super::error::{ErrorCode, KafkaResult, as_coordinator};
use super::groups::may_act_on;
use super::metadata::RIGHTS_OMITTED;
use super::session::Session;
use super::wire::fields::{ResponseWriter, Uuid};
use crate::model::rights::Right;

/// The first version of `DescribeGroups` in which a missing group is an error.
const NOT_FOUND_VERSION: i16 = 6;

fn not_found<T>(cause: &str) -> KafkaResult<T> {
    Err(ErrorCode::GroupIdNotFound.with_message(cause))
}

impl Session {
    pub async fn list_groups(&self, states: &[&str], types: &[&str], out: &mut ResponseWriter) {
        let mut groups = BTreeMap::new();
        // A client asks every broker, and joins the lists.
        if !Brokers::is_asking_a_follower(&self.supervisor) {
            let broker = self.broker.clone();
            let may_see = move |group: &Group| may_act_on(&broker, group);
            groups = coordinator::list_groups(&self.context, may_see).await;
            for name in self.offset_groups().await.into_keys() {
                groups.entry(name).or_insert_with(GroupSummary::empty);
            }
        }
        let lower =
            |filter: &[&str]| BTreeSet::from_iter(filter.iter().map(|it| it.trim().to_lowercase()));
        let passes = |filter: &BTreeSet<String>, it: &str| {
            filter.is_empty() || filter.contains(&it.to_lowercase())
        };
        let states = lower(states);
        let types = lower(types);
        groups.retain(|_, it| passes(&states, it.state) && passes(&types, it.kind));
        out.throttle_since(1)
            .i16(0)
            .structs(groups, |out, (name, group)| {
                out.text(&name)
                    .text(&group.protocol_type)
                    .since(4, |out| out.text(group.state))
                    .since(5, |out| out.text(group.kind))
            });
    }

    /// Has `describe` write each group on the shard that owns it. Where that fails, `put_error` does.
    async fn describe_each(
        &self,
        names: Vec<&str>,
        describe: fn(&Group, &str, bool, &mut ResponseWriter) -> KafkaResult<()>,
        put_error: fn(&KafkaResult<Vec<u8>>, &str, &mut ResponseWriter),
        out: &mut ResponseWriter,
    ) {
        let offset_groups = self.offset_groups().await;
        let names = BTreeSet::from_iter(names);
        out.count(names.len());
        for name in names {
            let has_offsets = offset_groups.contains_key(name);
            let mut part = ResponseWriter {
                bytes: Vec::new(),
                ..*out
            };
            let owned = name.to_owned();
            let work = move |group: &mut Group, _| {
                describe(group, &owned, has_offsets, &mut part).map(|()| part.bytes)
            };
            match self.as_operator(name, "", work).await {
                Ok(bytes) => out.bytes.extend(bytes),
                failed => put_error(&failed, name, out),
            }
            out.tags();
        }
    }

    pub async fn describe_groups(&self, names: Vec<&str>, out: &mut ResponseWriter) {
        let put_error = |failed: &KafkaResult<_>, name: &str, out: &mut ResponseWriter| {
            out.code(failed)
                .since(6, |out| out.message(failed))
                .text(name);
            out.text("Dead").text("").text("").empty_list();
            out.since(3, |out| out.i32(RIGHTS_OMITTED));
        };
        self.describe_each(names, describe_classic, put_error, out.throttle_since(1))
            .await;
    }

    pub async fn describe_consumer_groups(&self, names: Vec<&str>, out: &mut ResponseWriter) {
        let put_error = |failed: &KafkaResult<_>, name: &str, out: &mut ResponseWriter| {
            out.code(failed).message(failed).text(name);
            out.text("")
                .i32(0)
                .i32(0)
                .text("")
                .empty_list()
                .i32(RIGHTS_OMITTED);
        };
        self.describe_each(names, describe_consumers, put_error, out.throttle_since(0))
            .await;
    }

    /// The topics that a group's members subscribe to. `None` if it has no members.
    pub async fn subscribed_by(&self, name: &str) -> KafkaResult<Option<BTreeSet<String>>> {
        self.as_operator(name, "", |group, _| match &*group.protocol_type {
            _ if group.members.is_empty() => Ok(None),
            "consumer" => Ok(Some(
                group
                    .members
                    .iter()
                    .flat_map(|it| it.topics.clone())
                    .collect(),
            )),
            _ => Err(ErrorCode::NonEmptyGroup.into()),
        })
        .await
    }

    pub async fn delete_groups(&self, names: Vec<&str>, out: &mut ResponseWriter) {
        let mut offset_groups = self.offset_groups().await;
        let mut deleted = Vec::new();
        let mut delete = async |name| -> KafkaResult<()> {
            if self.subscribed_by(name).await?.is_some() {
                return Err(ErrorCode::NonEmptyGroup.into());
            }
            let offset_groups = offset_groups
                .remove(name)
                .ok_or(ErrorCode::GroupIdNotFound)?;
            if offset_groups
                .iter()
                .any(|it| it.topic().require(Right::Admin).is_err())
            {
                return Err(ErrorCode::GroupAuthorizationFailed.into());
            }
            for offset_group in offset_groups {
                offset_group.delete_async().await.map_err(as_coordinator)?;
            }
            Ok(())
        };
        for name in names {
            deleted.push((name, delete(name).await));
        }
        out.throttle_since(0)
            .structs(deleted, |out, (name, deleted)| {
                out.text(name).code(&deleted)
            });
    }
}

/// It also describes a group of the consumer protocol, for tools that know only this request.
fn describe_classic(
    group: &Group,
    name: &str,
    has_offsets: bool,
    out: &mut ResponseWriter,
) -> KafkaResult<()> {
    let (state, protocol_type, protocol) = match (group.members.is_empty(), has_offsets) {
        (true, true) => ("Empty", "consumer", ""),
        (true, false) if out.version >= NOT_FOUND_VERSION => {
            return not_found("there is no such group");
        }
        (true, false) => ("Dead", "", ""),
        (false, _) => (group.state(), &*group.protocol_type, &*group.protocol),
    };
    out.i16(0)
        .since(6, |out| out.nullable_text(None))
        .text(name);
    out.text(state).text(protocol_type).text(protocol);
    out.structs(&group.members, |out, member| {
        out.text(&member.id)
            .since(4, |out| out.nullable_text(member.instance.as_deref()))
            .text(&member.client_id)
            .text(&member.host)
            .blob(member.metadata(protocol).map_or(&[], |it| it))
            .blob(&classic_assignment(member))
    });
    out.since(3, |out| out.i32(RIGHTS_OMITTED));
    Ok(())
}

fn classic_assignment(member: &Member) -> Bytes {
    let Some(consumer) = &member.consumer else {
        return member.assignment.clone();
    };
    let mut out = ResponseWriter::default();
    out.i16(0).list(consumer.assigned(), |out, topic| {
        out.text(topic.name)
            .list(topic.indexes, ResponseWriter::i32)
    });
    out.i32(-1);
    out.bytes.into()
}

/// On its error, a client asks again with `DescribeGroups`.
fn describe_consumers(
    group: &Group,
    name: &str,
    _: bool,
    out: &mut ResponseWriter,
) -> KafkaResult<()> {
    const CONSUMER_MEMBER: i8 = 1;
    if !group.has_consumer_protocol() {
        return not_found("no group of that name has members with group.protocol=consumer");
    }
    let put_partitions = |out: &mut ResponseWriter, topics: Vec<NamedPartitions<'_>>| {
        out.structs(topics, |out, topic| {
            out.uuid(Uuid::of(topic.id))
                .text(topic.name)
                .list(topic.indexes, ResponseWriter::i32)
        });
        out.tags();
    };
    let epoch = group.reconciler.epoch();
    out.i16(0)
        .nullable_text(None)
        .text(name)
        .text(group.state());
    out.i32(epoch).i32(epoch).text(&group.protocol);
    out.structs(&group.members, |out, member| {
        let consumer = member
            .consumer
            .as_ref()
            .expect("the group has the consumer protocol");
        let subscription = consumer.subscription();
        out.text(&member.id)
            .nullable_text(member.instance.as_deref())
            .nullable_text(None);
        out.i32(consumer.epoch())
            .text(&member.client_id)
            .text(&member.host);
        out.list(&subscription.names, |out, name| out.text(name));
        out.nullable_text(subscription.pattern.as_deref());
        put_partitions(out, consumer.assigned());
        put_partitions(out, consumer.target());
        out.since(1, |out| out.i8(CONSUMER_MEMBER))
    });
    out.i32(RIGHTS_OMITTED);
    Ok(())
}
