//! The requests that are served, in the versions that are offered.

use std::ops::RangeInclusive;

use super::fields::{ByPartition, FieldReader};
use crate::model::codec::{Decoded, Malformed};

macro_rules! apis {
    ($($api:ident = $key:literal, $versions:expr;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[expect(clippy::enum_variant_names, reason = "they are Kafka's names")]
        pub enum Api {
            $($api = $key,)+
        }

        pub const APIS: &[(Api, RangeInclusive<i16>)] = &[$((Api::$api, $versions)),+];
    };
}

// Each range ends before the first version with tagged fields. Produce starts at 0 because older
// librdkafka compresses only if that version is listed.
apis! {
    Produce = 0, 0..=8;
    Fetch = 1, 4..=11;
    ListOffsets = 2, 1..=5;
    Metadata = 3, 0..=8;
    OffsetCommit = 8, 2..=7;
    OffsetFetch = 9, 1..=5;
    FindCoordinator = 10, 0..=2;
    JoinGroup = 11, 0..=5;
    Heartbeat = 12, 0..=3;
    LeaveGroup = 13, 0..=3;
    SyncGroup = 14, 0..=3;
    DescribeGroups = 15, 0..=4;
    ListGroups = 16, 0..=2;
    SaslHandshake = 17, 0..=1;
    ApiVersions = 18, 0..=3;
    CreateTopics = 19, 0..=4;
    DeleteTopics = 20, 0..=3;
    DeleteRecords = 21, 0..=1;
    InitProducerId = 22, 0..=1;
    DescribeConfigs = 32, 0..=2;
    AlterConfigs = 33, 0..=1;
    SaslAuthenticate = 36, 0..=1;
    CreatePartitions = 37, 0..=1;
    DeleteGroups = 42, 0..=1;
    IncrementalAlterConfigs = 44, 0..=0;
}

pub struct RequestHeader<'a> {
    pub key: i16,
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: &'a str,
    body: &'a [u8],
}

pub enum Request<'a> {
    ApiVersions,
    SaslHandshake {
        mechanism: &'a str,
    },
    SaslAuthenticate {
        token: &'a [u8],
    },
    Metadata {
        topics: Option<Vec<&'a str>>,
        may_create: bool,
    },
    InitProducerId {
        is_transactional: bool,
    },
    Produce(Produce<'a>),
    Fetch(Fetch<'a>),
    ListOffsets(ByPartition<&'a str, i64>),
    FindCoordinator {
        is_for_group: bool,
    },
    JoinGroup(Join<'a>),
    SyncGroup {
        member: MemberIdentity<'a>,
        assignments: Vec<(&'a str, &'a [u8])>,
    },
    Heartbeat(MemberIdentity<'a>),
    LeaveGroup {
        group: &'a str,
        members: Vec<(&'a str, Option<&'a str>)>,
    },
    OffsetCommit {
        member: MemberIdentity<'a>,
        offsets: ByPartition<&'a str, OffsetAndMetadata<'a>>,
    },
    OffsetFetch {
        group: &'a str,
        topics: Option<Vec<(&'a str, Vec<i32>)>>,
    },
    ListGroups,
    DescribeGroups(Vec<&'a str>),
    DeleteGroups(Vec<&'a str>),
    CreateTopics {
        topics: Vec<NewTopic<'a>>,
        is_dry_run: bool,
    },
    DeleteTopics(Vec<&'a str>),
    CreatePartitions {
        counts: Vec<(&'a str, i32)>,
        is_dry_run: bool,
    },
    DeleteRecords(ByPartition<&'a str, i64>),
    DescribeConfigs(Vec<(Resource<'a>, Option<Vec<&'a str>>)>),
    AlterConfigs(AlterConfigs<'a>),
}

pub struct Produce<'a> {
    pub is_transactional: bool,
    pub acks: i16,
    pub timeout_ms: i32,
    pub batches: ByPartition<&'a str, &'a [u8]>,
}

pub struct Fetch<'a> {
    pub max_wait_ms: i32,
    pub min_bytes: i32,
    pub max_bytes: i32,
    pub has_session: bool,
    pub wanted: ByPartition<&'a str, FetchRange>,
}

#[derive(Clone, Copy)]
pub struct FetchRange {
    pub offset: i64,
    pub max_bytes: i32,
}

#[derive(Clone, Copy)]
pub struct OffsetAndMetadata<'a> {
    pub offset: i64,
    pub metadata: &'a str,
}

/// The member that a group request claims to come from.
#[derive(Clone, Copy)]
pub struct MemberIdentity<'a> {
    pub group: &'a str,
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

pub struct NewTopic<'a> {
    pub name: &'a str,
    pub partitions: i32,
    pub replicas: i16,
    /// The brokers of each partition, if it names them.
    pub placements: Vec<Vec<i32>>,
    pub settings: Vec<Setting<'a>>,
}

/// A name and a value. With no value, the setting goes back to its default.
pub type Setting<'a> = (&'a str, Option<&'a str>);

/// What a config request is about: a topic or a broker.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resource<'a> {
    pub kind: i8,
    pub name: &'a str,
}

pub struct AlterConfigs<'a> {
    pub changes: Vec<(Resource<'a>, Vec<Setting<'a>>)>,
    /// Whether the settings that the request does not name keep their values.
    pub is_incremental: bool,
    pub is_dry_run: bool,
}

impl<'a> RequestHeader<'a> {
    pub fn parse(frame: &'a [u8]) -> Decoded<Self> {
        let mut it = FieldReader::new(frame, 0);
        let key = it.i16()?;
        let version = it.i16()?;
        let correlation_id = it.i32()?;
        let client_id = it.nullable_text()?;
        Ok(Self {
            key,
            version,
            correlation_id,
            client_id: client_id.unwrap_or_default(),
            body: it.rest(),
        })
    }

    /// `None` if it is not offered in this version.
    pub fn api(&self) -> Option<Api> {
        APIS.iter()
            .find(|(api, versions)| *api as i16 == self.key && versions.contains(&self.version))
            .map(|it| it.0)
    }

    pub fn request(&self, api: Api) -> Decoded<Request<'a>> {
        let it = &mut FieldReader::new(self.body, self.version);
        let request = match api {
            Api::ApiVersions => return Ok(Request::ApiVersions),
            Api::SaslHandshake => Request::SaslHandshake {
                mechanism: it.text()?,
            },
            Api::SaslAuthenticate => Request::SaslAuthenticate { token: it.bytes()? },
            Api::Metadata => metadata(it)?,
            Api::InitProducerId => {
                let is_transactional = it.nullable_text()?.is_some();
                let _timeout_ms = it.i32()?;
                Request::InitProducerId { is_transactional }
            }
            Api::Produce => Request::Produce(Produce {
                is_transactional: it.since(3, FieldReader::nullable_text)?.flatten().is_some(),
                acks: it.i16()?,
                timeout_ms: it.i32()?,
                batches: it.by_partition(FieldReader::bytes)?,
            }),
            Api::Fetch => Request::Fetch(fetch(it)?),
            Api::ListOffsets => {
                let _replica = it.i32()?;
                let _isolation = it.since(2, FieldReader::i8)?;
                Request::ListOffsets(
                    it.by_partition(|it| it.since(4, FieldReader::i32).and_then(|_| it.i64()))?,
                )
            }
            Api::FindCoordinator => {
                let _key = it.text()?;
                let kind = it.since(1, FieldReader::i8)?;
                Request::FindCoordinator {
                    is_for_group: kind.unwrap_or(0) == 0,
                }
            }
            Api::JoinGroup => Request::JoinGroup(join(it)?),
            Api::SyncGroup => Request::SyncGroup {
                member: identity(it, 3)?,
                assignments: it.list(named_bytes)?,
            },
            Api::Heartbeat => Request::Heartbeat(identity(it, 3)?),
            Api::LeaveGroup => {
                let group = it.text()?;
                let members =
                    it.since(3, |it| it.list(|it| Ok((it.text()?, it.nullable_text()?))))?;
                Request::LeaveGroup {
                    group,
                    members: members.map_or_else(|| it.text().map(|id| vec![(id, None)]), Ok)?,
                }
            }
            Api::OffsetCommit => offset_commit(it)?,
            Api::OffsetFetch => Request::OffsetFetch {
                group: it.text()?,
                topics: it.nullable_list(|it| Ok((it.text()?, it.list(FieldReader::i32)?)))?,
            },
            Api::ListGroups => Request::ListGroups,
            Api::DescribeGroups => {
                let groups = it.list(FieldReader::text)?;
                let _wants_rights = it.since(3, FieldReader::bool)?;
                Request::DescribeGroups(groups)
            }
            Api::DeleteGroups => Request::DeleteGroups(it.list(FieldReader::text)?),
            Api::CreateTopics => {
                let topics = it.list(new_topic)?;
                let _timeout_ms = it.i32()?;
                let is_dry_run = it.since(1, FieldReader::bool)?;
                Request::CreateTopics {
                    topics,
                    is_dry_run: is_dry_run.unwrap_or(false),
                }
            }
            Api::DeleteTopics => {
                let topics = it.list(FieldReader::text)?;
                let _timeout_ms = it.i32()?;
                Request::DeleteTopics(topics)
            }
            Api::CreatePartitions => {
                let count = |it: &mut FieldReader<'a>| {
                    let topic = it.text()?;
                    let count = it.i32()?;
                    let _assignments = it.list(|it| it.list(FieldReader::i32))?;
                    Ok((topic, count))
                };
                let counts = it.list(count)?;
                let _timeout_ms = it.i32()?;
                let is_dry_run = it.bool()?;
                Request::CreatePartitions { counts, is_dry_run }
            }
            Api::DeleteRecords => {
                let offsets = it.by_partition(FieldReader::i64)?;
                let _timeout_ms = it.i32()?;
                Request::DeleteRecords(offsets)
            }
            Api::DescribeConfigs => {
                let wanted =
                    it.list(|it| Ok((resource(it)?, it.nullable_list(FieldReader::text)?)))?;
                it.since(1, FieldReader::bool)
                    .map(|_| Request::DescribeConfigs(wanted))?
            }
            Api::AlterConfigs | Api::IncrementalAlterConfigs => {
                let is_incremental = api == Api::IncrementalAlterConfigs;
                let setting = if is_incremental { operation } else { setting };
                let changes = it.list(|it| Ok((resource(it)?, it.list(setting)?)))?;
                Request::AlterConfigs(AlterConfigs {
                    changes,
                    is_incremental,
                    is_dry_run: it.bool()?,
                })
            }
        };
        // Kafka ignores any bytes after a request, and some clients may rely on that.
        Ok(request)
    }
}

fn metadata<'a>(it: &mut FieldReader<'a>) -> Decoded<Request<'a>> {
    let topics = it
        .nullable_list(FieldReader::text)?
        .filter(|topics| it.version > 0 || !topics.is_empty());
    Ok(Request::Metadata {
        topics,
        may_create: it.since(4, FieldReader::bool)?.unwrap_or(true),
    })
}

fn fetch<'a>(it: &mut FieldReader<'a>) -> Decoded<Fetch<'a>> {
    let _replica = it.i32()?;
    let max_wait_ms = it.i32()?;
    let min_bytes = it.i32()?;
    let max_bytes = it.i32()?;
    let _isolation = it.i8()?;
    let session = it.since(7, |it| Ok((it.i32()?, it.i32()?)))?;
    let wanted = it.by_partition(|it| {
        let _leader_epoch = it.since(9, FieldReader::i32)?;
        let offset = it.i64()?;
        let _log_start = it.since(5, FieldReader::i64)?;
        Ok(FetchRange {
            offset,
            max_bytes: it.i32()?,
        })
    })?;
    Ok(Fetch {
        max_wait_ms,
        min_bytes,
        max_bytes,
        has_session: session.is_some_and(|(id, epoch)| id != 0 && epoch > 0),
        wanted,
    })
}

fn identity<'a>(it: &mut FieldReader<'a>, instances_since: i16) -> Decoded<MemberIdentity<'a>> {
    let group = it.text()?;
    let generation = it.i32()?;
    let id = it.text()?;
    Ok(MemberIdentity {
        group,
        generation,
        id,
        instance: it
            .since(instances_since, FieldReader::nullable_text)?
            .flatten(),
    })
}

fn named_bytes<'a>(it: &mut FieldReader<'a>) -> Decoded<(&'a str, &'a [u8])> {
    Ok((it.text()?, it.bytes()?))
}

fn join<'a>(it: &mut FieldReader<'a>) -> Decoded<Join<'a>> {
    let group = it.text()?;
    let session_ms = it.i32()?;
    let rebalance_ms = it.since(1, FieldReader::i32)?;
    let id = it.text()?;
    let member = MemberIdentity {
        group,
        generation: -1,
        id,
        instance: it.since(5, FieldReader::nullable_text)?.flatten(),
    };
    let rebalance_ms = rebalance_ms.unwrap_or(session_ms);
    Ok(Join {
        member,
        session_ms,
        rebalance_ms,
        protocol_type: it.text()?,
        protocols: it.list(named_bytes)?,
    })
}

fn offset_commit<'a>(it: &mut FieldReader<'a>) -> Decoded<Request<'a>> {
    let member = identity(it, 7)?;
    let _retention_ms = (it.version <= 4).then(|| it.i64()).transpose()?;
    let offsets = it.by_partition(|it| {
        let offset = it.i64()?;
        let _leader_epoch = it.since(6, FieldReader::i32)?;
        let metadata = it.nullable_text()?.unwrap_or_default();
        Ok(OffsetAndMetadata { offset, metadata })
    })?;
    Ok(Request::OffsetCommit { member, offsets })
}

fn new_topic<'a>(it: &mut FieldReader<'a>) -> Decoded<NewTopic<'a>> {
    let name = it.text()?;
    let partitions = it.i32()?;
    let replicas = it.i16()?;
    let placements = it.list(|it| it.i32().and_then(|_| it.list(FieldReader::i32)))?;
    Ok(NewTopic {
        name,
        partitions,
        replicas,
        placements,
        settings: it.list(setting)?,
    })
}

fn resource<'a>(it: &mut FieldReader<'a>) -> Decoded<Resource<'a>> {
    Ok(Resource {
        kind: it.i8()?,
        name: it.text()?,
    })
}

fn setting<'a>(it: &mut FieldReader<'a>) -> Decoded<Setting<'a>> {
    Ok((it.text()?, it.nullable_text()?))
}

/// Reads one incremental change. The only list setting can hold only its default, so append is
/// treated as set, and subtract as delete.
fn operation<'a>(it: &mut FieldReader<'a>) -> Decoded<Setting<'a>> {
    match (it.text()?, it.i8()?, it.nullable_text()?) {
        (name, 0 | 2, value) => Ok((name, value)),
        (name, 1 | 3, _) => Ok((name, None)),
        _ => Err(Malformed("a change of a config is of an unknown kind")),
    }
}

/// Reads the topics from a consumer's subscription metadata.
pub fn subscribed_topics(metadata: &[u8]) -> Decoded<Vec<&str>> {
    let mut it = FieldReader::new(metadata, 0);
    it.i16().and_then(|_version| it.list(FieldReader::text))
}
