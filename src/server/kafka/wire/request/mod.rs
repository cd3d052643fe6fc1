//! The requests that are served, in the versions that are offered.
//!
//! A parser stops after the last field that is used. Kafka ignores any bytes after a request too.

mod admin;
mod groups;
mod log;
mod transactions;

use std::ops::RangeInclusive;

pub use self::admin::{AdminRequest, AlterConfigs, ConfigChange, NewTopic, Resource, Setting};
pub use self::groups::{
    ConsumerHeartbeat, GroupRequest, Join, MemberIdentity, OffsetAndMetadata, OffsetQuery,
    subscribed_topics,
};
pub use self::log::{Fetch, FetchRange, Produce};
pub use self::transactions::{TransactionRequest, Transactional};
use super::fields::{ByPartition, FieldReader, ResponseWriter, TopicRef};
use crate::model::codec::Decoded;
use crate::partition::Isolation;

pub struct Offer {
    pub api: Api,
    pub versions: RangeInclusive<i16>,
    flexible_since: i16,
}

macro_rules! apis {
    ($($api:ident = $key:literal, $versions:expr, $flexible_since:expr;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[expect(clippy::enum_variant_names, reason = "they are Kafka's names")]
        pub enum Api {
            $($api = $key,)+
        }

        pub const APIS: &[Offer] = &[
            $(Offer { api: Api::$api, versions: $versions, flexible_since: $flexible_since }),+
        ];
    };
}

const NEVER: i16 = i16::MAX;

// Each has its key, its versions, and the first of those that is flexible. Produce starts at 0
// because older librdkafka compresses only if that version is listed. Later versions of Produce and
// of the transactional requests are for a scheme that raises the epoch at every commit.
apis! {
    Produce = 0, 0..=11, 9;
    Fetch = 1, 4..=18, 12;
    ListOffsets = 2, 1..=10, 6;
    Metadata = 3, 0..=13, 9;
    OffsetCommit = 8, 2..=9, 8;
    OffsetFetch = 9, 1..=9, 6;
    FindCoordinator = 10, 0..=6, 3;
    JoinGroup = 11, 0..=9, 6;
    Heartbeat = 12, 0..=4, 4;
    LeaveGroup = 13, 0..=5, 4;
    SyncGroup = 14, 0..=5, 4;
    DescribeGroups = 15, 0..=6, 5;
    ListGroups = 16, 0..=5, 3;
    SaslHandshake = 17, 0..=1, NEVER;
    ApiVersions = 18, 0..=4, 3;
    CreateTopics = 19, 0..=7, 5;
    DeleteTopics = 20, 0..=6, 4;
    DeleteRecords = 21, 0..=2, 2;
    InitProducerId = 22, 0..=5, 2;
    AddPartitionsToTxn = 24, 0..=3, 3;
    AddOffsetsToTxn = 25, 0..=4, 3;
    EndTxn = 26, 0..=4, 3;
    TxnOffsetCommit = 28, 0..=4, 3;
    DescribeConfigs = 32, 0..=4, 4;
    AlterConfigs = 33, 0..=2, 2;
    DescribeLogDirs = 35, 0..=4, 2;
    SaslAuthenticate = 36, 0..=2, 2;
    CreatePartitions = 37, 0..=3, 2;
    DeleteGroups = 42, 0..=2, 2;
    IncrementalAlterConfigs = 44, 0..=1, 1;
    OffsetDelete = 47, 0..=0, NEVER;
    DescribeCluster = 60, 0..=2, 0;
    ConsumerGroupHeartbeat = 68, 0..=1, 0;
    ConsumerGroupDescribe = 69, 0..=1, 0;
}

pub struct RequestHeader<'a> {
    pub key: i16,
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: &'a str,
    /// `None` if it is not offered in this version.
    pub api: Option<Api>,
    is_flexible: bool,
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
        topics: Option<Vec<TopicRef<'a>>>,
        may_create: bool,
    },
    FindCoordinator {
        kind: i8,
        keys: Vec<&'a str>,
    },
    Produce(Produce<'a>),
    Fetch(Fetch<'a>),
    ListOffsets {
        isolation: Isolation,
        wanted: ByPartition<&'a str, i64>,
    },
    Group(GroupRequest<'a>),
    Transaction(TransactionRequest<'a>),
    Admin(AdminRequest<'a>),
}

impl<'a> RequestHeader<'a> {
    pub fn parse(frame: &'a [u8]) -> Decoded<Self> {
        let mut it = FieldReader::new(frame, 0);
        let key = it.i16()?;
        let version = it.i16()?;
        let correlation_id = it.i32()?;
        let client_id = it.nullable_text()?;
        let is_it = |it: &&Offer| it.api as i16 == key && it.versions.contains(&version);
        let offer = APIS.iter().find(is_it);
        Ok(Self {
            key,
            version,
            correlation_id,
            client_id: client_id.unwrap_or_default(),
            api: offer.map(|it| it.api),
            is_flexible: offer.is_some_and(|it| version >= it.flexible_since),
            body: it.rest(),
        })
    }

    /// A client reads the header of `ApiVersions` before it knows the version, so that has no tags.
    pub fn response(&self) -> ResponseWriter {
        let has_tags = self.is_flexible && self.api != Some(Api::ApiVersions);
        ResponseWriter {
            is_flexible: self.is_flexible,
            ..ResponseWriter::new(self.correlation_id, self.version, has_tags)
        }
    }

    pub fn request(&self, api: Api) -> Decoded<Request<'a>> {
        let it = &mut FieldReader::new(self.body, self.version).flexible(self.is_flexible);
        it.skip_tags()?;
        Ok(match api {
            Api::ApiVersions => Request::ApiVersions,
            Api::SaslHandshake => Request::SaslHandshake {
                mechanism: it.text()?,
            },
            Api::SaslAuthenticate => Request::SaslAuthenticate { token: it.bytes()? },
            Api::Metadata => metadata(it)?,
            Api::FindCoordinator => find_coordinator(it)?,
            Api::Produce => Request::Produce(log::produce(it)?),
            Api::Fetch => Request::Fetch(log::fetch(it)?),
            Api::ListOffsets => log::list_offsets(it)?,

            Api::JoinGroup => Request::Group(groups::join(it)?),
            Api::SyncGroup => Request::Group(groups::sync(it)?),
            Api::Heartbeat => Request::Group(GroupRequest::Heartbeat(groups::identity(it, 3)?)),
            Api::LeaveGroup => Request::Group(groups::leave(it)?),
            Api::ConsumerGroupHeartbeat => Request::Group(groups::consumer_heartbeat(it)?),
            Api::OffsetCommit => Request::Group(groups::offset_commit(it)?),
            Api::OffsetFetch => Request::Group(groups::offset_fetch(it)?),
            Api::OffsetDelete => Request::Group(groups::offset_delete(it)?),
            Api::ListGroups => Request::Group(groups::list(it)?),
            Api::DescribeGroups => Request::Group(GroupRequest::Describe(names(it)?)),
            Api::ConsumerGroupDescribe => {
                Request::Group(GroupRequest::DescribeConsumers(names(it)?))
            }
            Api::DeleteGroups => Request::Group(GroupRequest::Delete(names(it)?)),

            Api::InitProducerId => Request::Transaction(transactions::init(it)?),
            Api::AddPartitionsToTxn => Request::Transaction(transactions::add_partitions(it)?),
            Api::AddOffsetsToTxn => Request::Transaction(transactions::add_offsets(it)?),
            Api::TxnOffsetCommit => Request::Transaction(transactions::offset_commit(it)?),
            Api::EndTxn => Request::Transaction(transactions::end(it)?),

            Api::CreateTopics => Request::Admin(admin::create_topics(it)?),
            Api::DeleteTopics => Request::Admin(admin::delete_topics(it)?),
            Api::CreatePartitions => Request::Admin(admin::create_partitions(it)?),
            Api::DeleteRecords => Request::Admin(AdminRequest::DeleteRecords(
                it.by_partition(FieldReader::i64)?,
            )),
            Api::DescribeConfigs => Request::Admin(admin::describe_configs(it)?),
            Api::AlterConfigs => Request::Admin(admin::alter_configs(it, false)?),
            Api::IncrementalAlterConfigs => Request::Admin(admin::alter_configs(it, true)?),
            Api::DescribeLogDirs => Request::Admin(AdminRequest::DescribeLogDirs(it.partitions()?)),
            Api::DescribeCluster => Request::Admin(admin::describe_cluster(it)?),
        })
    }
}

fn names<'a>(it: &mut FieldReader<'a>) -> Decoded<Vec<&'a str>> {
    it.list(FieldReader::text)
}

fn metadata<'a>(it: &mut FieldReader<'a>) -> Decoded<Request<'a>> {
    let topics = it.nullable_structs(|it| {
        let id = it.since(10, FieldReader::uuid)?.unwrap_or_default();
        // Java asks by id with an empty name.
        let name = it
            .nullable_text()?
            .filter(|name| !name.is_empty() || id == Default::default());
        Ok(name.map_or(TopicRef::Id(id), TopicRef::Name))
    })?;
    Ok(Request::Metadata {
        topics: topics.filter(|topics| it.version > 0 || !topics.is_empty()),
        may_create: it.since(4, FieldReader::bool)?.unwrap_or(true),
    })
}

fn find_coordinator<'a>(it: &mut FieldReader<'a>) -> Decoded<Request<'a>> {
    let only = (it.version < 4).then(|| it.text()).transpose()?;
    let kind = it.since(1, FieldReader::i8)?.unwrap_or(0);
    let keys = only.map_or_else(|| names(it), |key| Ok(vec![key]))?;
    Ok(Request::FindCoordinator { kind, keys })
}
