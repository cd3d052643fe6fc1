//! Kafka's topic configs, with their types and defaults.

use crate::model::error::{Error, Result};

pub const CLEANUP_POLICY: &str = "cleanup.policy";
pub const COMPRESSION: &str = "compression.type";
pub const TOMBSTONE_AGE: &str = "delete.retention.ms";
pub const MAX_COMPACTION_LAG: &str = "max.compaction.lag.ms";
pub const MAX_BATCH_BYTES: &str = "max.message.bytes";
pub const TIMESTAMP_AFTER: &str = "message.timestamp.after.max.ms";
pub const TIMESTAMP_BEFORE: &str = "message.timestamp.before.max.ms";
pub const TIMESTAMP_DIFFERENCE: &str = "message.timestamp.difference.max.ms";
pub const TIMESTAMP_TYPE: &str = "message.timestamp.type";
pub const DIRTY_RATIO: &str = "min.cleanable.dirty.ratio";
pub const MIN_COMPACTION_LAG: &str = "min.compaction.lag.ms";
pub const MIN_IN_SYNC: &str = "min.insync.replicas";
pub const RETENTION_BYTES: &str = "retention.bytes";
pub const RETENTION_AGE: &str = "retention.ms";
pub const SEGMENT_AGE: &str = "segment.ms";

pub const LOG_APPEND_TIME: &str = "LogAppendTime";
const NO_LIMIT: &str = "9223372036854775807";
const BY_TOPIC: &str = "io.confluent.kafka.serializers.subject.TopicNameStrategy";
const CODECS: &[&str] = &["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"];

#[derive(Clone, Copy)]
pub enum Kind {
    Bool,
    /// The lowest and the highest value.
    Int(i32, i32),
    /// The lowest value.
    Long(i64),
    Ratio,
    /// With no choices, it may be any text.
    Text(&'static [&'static str]),
    List(&'static [&'static str]),
}

pub struct Definition {
    pub name: &'static str,
    pub kind: Kind,
    pub default: &'static str,
}

const fn config(name: &'static str, kind: Kind, default: &'static str) -> Definition {
    Definition {
        name,
        kind,
        default,
    }
}

#[rustfmt::skip]
pub const TOPIC_CONFIGS: &[Definition] = &[
    config(CLEANUP_POLICY, Kind::List(&["compact", "delete"]), "delete"),
    config("compression.gzip.level", Kind::Int(-1, 9), "-1"),
    config("compression.lz4.level", Kind::Int(1, 17), "9"),
    config(COMPRESSION, Kind::Text(CODECS), "producer"),
    config("compression.zstd.level", Kind::Int(-131_072, 22), "3"),
    config("confluent.key.schema.validation", Kind::Bool, "false"),
    config("confluent.key.subject.name.strategy", Kind::Text(&[]), BY_TOPIC),
    config("confluent.value.schema.validation", Kind::Bool, "false"),
    config("confluent.value.subject.name.strategy", Kind::Text(&[]), BY_TOPIC),
    config(TOMBSTONE_AGE, Kind::Long(0), "86400000"),
    config("file.delete.delay.ms", Kind::Long(0), "60000"),
    config("flush.messages", Kind::Long(1), NO_LIMIT),
    config("flush.ms", Kind::Long(0), NO_LIMIT),
    config("follower.replication.throttled.replicas", Kind::List(&[]), ""),
    config("index.interval.bytes", Kind::Int(0, i32::MAX), "4096"),
    config("leader.replication.throttled.replicas", Kind::List(&[]), ""),
    config("local.retention.bytes", Kind::Long(-2), "-2"),
    config("local.retention.ms", Kind::Long(-2), "-2"),
    config(MAX_COMPACTION_LAG, Kind::Long(1), NO_LIMIT),
    config(MAX_BATCH_BYTES, Kind::Int(0, i32::MAX), "17039360"),
    config("message.downconversion.enable", Kind::Bool, "true"),
    config("message.format.version", Kind::Text(&[]), "3.0-IV1"),
    config(TIMESTAMP_AFTER, Kind::Long(0), NO_LIMIT),
    config(TIMESTAMP_BEFORE, Kind::Long(0), NO_LIMIT),
    config(TIMESTAMP_DIFFERENCE, Kind::Long(0), NO_LIMIT),
    config(TIMESTAMP_TYPE, Kind::Text(&["CreateTime", LOG_APPEND_TIME]), "CreateTime"),
    config(DIRTY_RATIO, Kind::Ratio, "0.5"),
    config(MIN_COMPACTION_LAG, Kind::Long(0), "0"),
    config(MIN_IN_SYNC, Kind::Int(1, i32::MAX), "1"),
    config("preallocate", Kind::Bool, "false"),
    config("remote.log.copy.disable", Kind::Bool, "false"),
    config("remote.log.delete.on.disable", Kind::Bool, "false"),
    config("remote.storage.enable", Kind::Bool, "false"),
    config(RETENTION_BYTES, Kind::Long(i64::MIN), "-1"),
    config(RETENTION_AGE, Kind::Long(-1), "604800000"),
    config("segment.bytes", Kind::Int(14, i32::MAX), "1073741824"),
    config("segment.index.bytes", Kind::Int(4, i32::MAX), "10485760"),
    config("segment.jitter.ms", Kind::Long(0), "0"),
    config(SEGMENT_AGE, Kind::Long(1), "604800000"),
    config("unclean.leader.election.enable", Kind::Bool, "false"),
];

pub fn find(name: &str) -> Option<&'static Definition> {
    TOPIC_CONFIGS.iter().find(|it| it.name == name)
}

pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|it| !it.is_empty())
}

impl Kind {
    /// The number by which DescribeConfigs names it.
    pub fn code(self) -> i8 {
        match self {
            Self::Bool => 1,
            Self::Text(_) => 2,
            Self::Int(..) => 3,
            Self::Long(_) => 5,
            Self::Ratio => 6,
            Self::List(_) => 7,
        }
    }
}

impl Definition {
    /// Returns the value as it is to be stored.
    pub fn check(&self, value: &str) -> Result<String> {
        let value = value.trim();
        let is_among = |choices: &[&str], it| choices.is_empty() || choices.contains(&it);
        let rule = match self.kind {
            Kind::Bool => match value.to_ascii_lowercase() {
                lower if lower.parse::<bool>().is_ok() => return Ok(lower),
                _ => "true or false".to_owned(),
            },
            Kind::Int(least, most)
                if !value.parse().is_ok_and(|it| (least..=most).contains(&it)) =>
            {
                format!("a whole number from {least} to {most}")
            }
            Kind::Long(least) if !value.parse().is_ok_and(|it: i64| it >= least) => {
                format!("a whole number of at least {}", least.max(-2))
            }
            Kind::Ratio if !value.parse().is_ok_and(|it: f64| (0.0..=1.0).contains(&it)) => {
                "a number from 0 to 1".to_owned()
            }
            Kind::Text(choices) if !is_among(choices, value) => {
                format!("one of {}", choices.join(", "))
            }
            Kind::List(choices) if !items(value).all(|it| is_among(choices, it)) => {
                format!("a list of {}", choices.join(" and "))
            }
            _ => return Ok(value.to_owned()),
        };
        Err(Error::invalid(format!(
            "{} is {value:?}; it must be {rule}",
            self.name
        )))
    }
}
