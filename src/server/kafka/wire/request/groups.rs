//! The requests about consumer groups and their offsets.

use crate::model::codec::Decoded;
use crate::server::kafka::wire::fields::{ByPartition, FieldReader, Uuid};

pub enum GroupRequest<'a> {
    Join(Join<'a>),
    Sync {
        member: MemberIdentity<'a>,
        assignments: Vec<(&'a str, &'a [u8])>,
    },
    Heartbeat(MemberIdentity<'a>),
    Leave {
        group: &'a str,
        members: Vec<(&'a str, Option<&'a str>)>,
    },
    ConsumerHeartbeat(ConsumerHeartbeat<'a>),
    CommitOffsets {
        member: MemberIdentity<'a>,
        offsets: ByPartition<&'a str, OffsetAndMetadata<'a>>,
    },
    FetchOffsets {
        queries: Vec<OffsetQuery<'a>>,
        needs_stable: bool,
    },
    DeleteOffsets {
        group: &'a str,
        partitions: ByPartition<&'a str, ()>,
    },
    /// An empty filter lets all through.
    List {
        states: Vec<&'a str>,
        types: Vec<&'a str>,
    },
    Describe(Vec<&'a str>),
    DescribeConsumers(Vec<&'a str>),
    Delete(Vec<&'a str>),
}

#[derive(Clone, Copy)]
pub struct OffsetAndMetadata<'a> {
    pub offset: i64,
    pub leader_epoch: Option<u32>,
    pub metadata: &'a str,
}

pub struct OffsetQuery<'a> {
    pub group: &'a str,
    /// `None` asks for all.
    pub partitions: Option<ByPartition<&'a str, ()>>,
}

/// The member that a group request claims to come from.
#[derive(Clone, Copy)]
pub struct MemberIdentity<'a> {
    pub group: &'a str,
    /// Under the consumer protocol, the member's epoch.
    pub generation: i32,
    pub id: &'a str,
    pub instance: Option<&'a str>,
}

pub struct Join<'a> {
    pub member: MemberIdentity<'a>,
    pub session_ms: i32,
    pub rebalance_ms: i32,
    pub protocol_type: &'a str,
    /// Each protocol's name and its metadata for the leader, in the member's order of preference.
    pub protocols: Vec<(&'a str, &'a [u8])>,
}

/// A field that is `None` has not changed since the member's last heartbeat.
pub struct ConsumerHeartbeat<'a> {
    pub member: MemberIdentity<'a>,
    pub rebalance_ms: Option<u32>,
    pub topics: Option<Vec<&'a str>>,
    pub pattern: Option<&'a str>,
    pub assignor: Option<&'a str>,
    pub owned: Option<Vec<(Uuid, Vec<i32>)>>,
}

pub fn identity<'a>(it: &mut FieldReader<'a>, instances_since: i16) -> Decoded<MemberIdentity<'a>> {
    Ok(MemberIdentity {
        group: it.text()?,
        generation: it.i32()?,
        id: it.text()?,
        instance: it
            .since(instances_since, FieldReader::nullable_text)?
            .flatten(),
    })
}

fn named_bytes<'a>(it: &mut FieldReader<'a>) -> Decoded<(&'a str, &'a [u8])> {
    Ok((it.text()?, it.bytes()?))
}

pub fn join<'a>(it: &mut FieldReader<'a>) -> Decoded<GroupRequest<'a>> {
    let group = it.text()?;
    let session_ms = it.i32()?;
    let rebalance_ms = it.since(1, FieldReader::i32)?;
    Ok(GroupRequest::Join(Join {
        member: MemberIdentity {
            group,
            generation: -1,
            id: it.text()?,
            instance: it.since(5, FieldReader::nullable_text)?.flatten(),
        },
        session_ms,
        rebalance_ms: rebalance_ms.unwrap_or(session_ms),
        protocol_type: it.text()?,
        protocols: it.structs(named_bytes)?,
    }))
}

pub fn sync<'a>(it: &mut FieldReader<'a>) -> Decoded<GroupRequest<'a>> {
    let member = identity(it, 3)?;
    let _protocol_type = it.since(5, FieldReader::nullable_text)?;
    let _protocol = it.since(5, FieldReader::nullable_text)?;
    let assignments = it.structs(named_bytes)?;
    Ok(GroupRequest::Sync {
        member,
        assignments,
    })
}

pub fn leave<'a>(it: &mut FieldReader<'a>) -> Decoded<GroupRequest<'a>> {
    let group = it.text()?;
    let members = match it.version {
        ..3 => vec![(it.text()?, None)],
        _ => it.structs(|it| {
            let member = (it.text()?, it.nullable_text()?);
            let _reason = it.since(5, FieldReader::nullable_text)?;
            Ok(member)
        })?,
    };
    Ok(GroupRequest::Leave { group, members })
}

pub fn consumer_heartbeat<'a>(it: &mut FieldReader<'a>) -> Decoded<GroupRequest<'a>> {
    let member = MemberIdentity {
        group: it.text()?,
        id: it.text()?,
        generation: it.i32()?,
        instance: it.nullable_text()?,
    };
    let _rack = it.nullable_text()?;
    Ok(GroupRequest::ConsumerHeartbeat(ConsumerHeartbeat {
        member,
        rebalance_ms: it.i32()?.try_into().ok(),
        topics: it.nullable_list(FieldReader::text)?,
        pattern: it.since(1, FieldReader::nullable_text)?.flatten(),
        assignor: it.nullable_text()?,
        owned: it.nullable_structs(|it| Ok((it.uuid()?, it.list(FieldReader::i32)?)))?,
    }))
}

pub fn offsets<'a>(
    it: &mut FieldReader<'a>,
    epochs_since: i16,
) -> Decoded<ByPartition<&'a str, OffsetAndMetadata<'a>>> {
    it.by_partition(|it| {
        Ok(OffsetAndMetadata {
            offset: it.i64()?,
            leader_epoch: (it.since(epochs_since, FieldReader::i32)?)
                .and_then(|it| it.try_into().ok()),
            metadata: it.nullable_text()?.unwrap_or_default(),
        })
    })
}

pub fn offset_commit<'a>(it: &mut FieldReader<'a>) -> Decoded<GroupRequest<'a>> {
    let member = identity(it, 7)?;
    let _retention_ms = (it.version <= 4).then(|| it.i64()).transpose()?;
    let offsets = offsets(it, 6)?;
    Ok(GroupRequest::CommitOffsets { member, offsets })
}

pub fn offset_fetch<'a>(it: &mut FieldReader<'a>) -> Decoded<GroupRequest<'a>> {
    let query = |it: &mut FieldReader<'a>| {
        let group = it.text()?;
        let _member = it.since(9, |it| Ok((it.nullable_text()?, it.i32()?)))?;
        let partitions = it.partitions()?;
        Ok(OffsetQuery { group, partitions })
    };
    Ok(GroupRequest::FetchOffsets {
        queries: match it.version {
            ..8 => vec![query(it)?],
            _ => it.structs(query)?,
        },
        needs_stable: it.since(7, FieldReader::bool)?.unwrap_or(false),
    })
}

pub fn offset_delete<'a>(it: &mut FieldReader<'a>) -> Decoded<GroupRequest<'a>> {
    Ok(GroupRequest::DeleteOffsets {
        group: it.text()?,
        partitions: it.by_partition(|_| Ok(()))?,
    })
}

pub fn list<'a>(it: &mut FieldReader<'a>) -> Decoded<GroupRequest<'a>> {
    Ok(GroupRequest::List {
        states: it.since(4, super::names)?.unwrap_or_default(),
        types: it.since(5, super::names)?.unwrap_or_default(),
    })
}

/// Reads the topics from a consumer's subscription metadata.
pub fn subscribed_topics(metadata: &[u8]) -> Decoded<Vec<&str>> {
    let mut it = FieldReader::new(metadata, 0);
    it.i16().and_then(|_version| it.list(FieldReader::text))
}
