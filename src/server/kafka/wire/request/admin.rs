//! The requests that manage topics and describe the cluster.

use crate::model::codec::{Decoded, Malformed};
use crate::server::kafka::wire::fields::{ByPartition, FieldReader, TopicRef};

pub enum AdminRequest<'a> {
    CreateTopics {
        topics: Vec<NewTopic<'a>>,
        is_dry_run: bool,
    },
    DeleteTopics(Vec<TopicRef<'a>>),
    CreatePartitions {
        counts: Vec<(&'a str, i32)>,
        is_dry_run: bool,
    },
    DeleteRecords(ByPartition<&'a str, i64>),
    DescribeConfigs(Vec<(Resource<'a>, Option<Vec<&'a str>>)>),
    AlterConfigs(AlterConfigs<'a>),
    /// `None` asks for all.
    DescribeLogDirs(Option<ByPartition<&'a str, ()>>),
    DescribeCluster {
        endpoint_type: i8,
    },
}

pub struct NewTopic<'a> {
    pub name: &'a str,
    pub partitions: i32,
    pub replicas: i16,
    /// The brokers of each partition, if it names them.
    pub placements: Vec<Vec<i32>>,
    pub settings: Vec<Setting>,
}

/// It owns its text, since the catalog's writer applies it.
#[derive(Clone)]
pub struct Setting {
    pub name: String,
    pub change: ConfigChange,
}

#[derive(Clone)]
pub enum ConfigChange {
    Set(String),
    Reset,
    /// These two are for settings that are lists.
    Append(String),
    Subtract(String),
}

/// What a config request is about: a topic or a broker.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resource<'a> {
    pub kind: i8,
    pub name: &'a str,
}

pub struct AlterConfigs<'a> {
    pub changes: Vec<(Resource<'a>, Vec<Setting>)>,
    /// Whether the settings that the request does not name keep their values.
    pub is_incremental: bool,
    pub is_dry_run: bool,
}

pub fn create_topics<'a>(it: &mut FieldReader<'a>) -> Decoded<AdminRequest<'a>> {
    let topics = it.structs(|it| {
        Ok(NewTopic {
            name: it.text()?,
            partitions: it.i32()?,
            replicas: it.i16()?,
            placements: it.structs(|it| it.i32().and_then(|_| it.list(FieldReader::i32)))?,
            settings: it.structs(|it| setting(it, false))?,
        })
    })?;
    let _timeout_ms = it.i32()?;
    let is_dry_run = it.since(1, FieldReader::bool)?.unwrap_or(false);
    Ok(AdminRequest::CreateTopics { topics, is_dry_run })
}

pub fn delete_topics<'a>(it: &mut FieldReader<'a>) -> Decoded<AdminRequest<'a>> {
    Ok(AdminRequest::DeleteTopics(match it.version {
        ..6 => it.list(|it| it.text().map(TopicRef::Name))?,
        _ => it.structs(|it| {
            let name = it.nullable_text()?;
            let id = it.uuid()?;
            Ok(name.map_or(TopicRef::Id(id), TopicRef::Name))
        })?,
    }))
}

pub fn create_partitions<'a>(it: &mut FieldReader<'a>) -> Decoded<AdminRequest<'a>> {
    let counts = it.structs(|it| {
        let count = (it.text()?, it.i32()?);
        let _assignments = it.structs(|it| it.list(FieldReader::i32))?;
        Ok(count)
    })?;
    let _timeout_ms = it.i32()?;
    let is_dry_run = it.bool()?;
    Ok(AdminRequest::CreatePartitions { counts, is_dry_run })
}

fn resource<'a>(it: &mut FieldReader<'a>) -> Decoded<Resource<'a>> {
    Ok(Resource {
        kind: it.i8()?,
        name: it.text()?,
    })
}

pub fn describe_configs<'a>(it: &mut FieldReader<'a>) -> Decoded<AdminRequest<'a>> {
    let wanted = it.structs(|it| Ok((resource(it)?, it.nullable_list(FieldReader::text)?)))?;
    Ok(AdminRequest::DescribeConfigs(wanted))
}

pub fn alter_configs<'a>(
    it: &mut FieldReader<'a>,
    is_incremental: bool,
) -> Decoded<AdminRequest<'a>> {
    let changes =
        it.structs(|it| Ok((resource(it)?, it.structs(|it| setting(it, is_incremental))?)))?;
    Ok(AdminRequest::AlterConfigs(AlterConfigs {
        changes,
        is_incremental,
        is_dry_run: it.bool()?,
    }))
}

fn setting(it: &mut FieldReader<'_>, has_operation: bool) -> Decoded<Setting> {
    let name = it.text()?.to_owned();
    let operation = if has_operation { it.i8()? } else { 0 };
    let change = match (operation, it.nullable_text()?.map(str::to_owned)) {
        (0, Some(value)) => ConfigChange::Set(value),
        (0 | 1, _) => ConfigChange::Reset,
        (2, value) => ConfigChange::Append(value.unwrap_or_default()),
        (3, value) => ConfigChange::Subtract(value.unwrap_or_default()),
        _ => return Err(Malformed("a config change has an unknown operation type")),
    };
    Ok(Setting { name, change })
}

pub fn describe_cluster<'a>(it: &mut FieldReader<'a>) -> Decoded<AdminRequest<'a>> {
    let _wants_rights = it.bool()?;
    let endpoint_type = it.since(1, FieldReader::i8)?.unwrap_or(1);
    Ok(AdminRequest::DescribeCluster { endpoint_type })
}
