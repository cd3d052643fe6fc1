//! A topic's settings under Kafka's names.

use super::brokers::Brokers;
use super::error::{ErrorCode, KafkaResult, invalid_as};
use super::produce::MAX_RECORDS_BYTES;
use super::session::Session;
use super::wire::fields::ResponseWriter;
use super::wire::request::{AlterConfigs, Resource, Setting};
use crate::broker::Topic;
use crate::model::config::TopicConfig;
use crate::model::error::{Error, Result};
use crate::shard::join_in_steps;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const AGE: &str = "retention.ms";
/// Kafka's limit is per partition, while Tolva's `maxBytes` is for the whole topic.
const BYTES: &str = "retention.bytes";
const MIN_IN_SYNC: &str = "min.insync.replicas";
const LABEL_PREFIX: &str = crate::server::labels::KAFKA;

/// Settings that support only the value shown.
const FIXED_SETTINGS: [(&str, &str); 2] = [
    ("cleanup.policy", "delete"),
    ("message.timestamp.type", "CreateTime"),
];
/// Settings that tune Kafka's files, replicas and limits. They have no effect, but are stored in
/// labels so that DescribeConfigs can return them.
const IGNORED_SETTINGS: [&str; 14] = [
    "compression.type",
    "delete.retention.ms",
    "file.delete.delay.ms",
    "flush.messages",
    "flush.ms",
    "index.interval.bytes",
    "max.message.bytes",
    "message.format.version",
    "preallocate",
    "segment.bytes",
    "segment.index.bytes",
    "segment.jitter.ms",
    "segment.ms",
    "unclean.leader.election.enable",
];

pub fn min_in_sync(config: &TopicConfig) -> usize {
    let mut labels = config.labels.iter();
    let label = labels.find(|(name, _)| name.strip_prefix(LABEL_PREFIX) == Some(MIN_IN_SYNC));
    label.and_then(|(_, value)| value.parse().ok()).unwrap_or(1)
}

fn check_min_in_sync(value: &str, brokers: usize) -> Result<()> {
    match value.parse().is_ok_and(|it| (1..=brokers).contains(&it)) {
        true => Ok(()),
        false => Err(Error::invalid(format!(
            "{MIN_IN_SYNC} is {value:?}; it must be from 1 to the number of brokers, which is \
             {brokers}"
        ))),
    }
}

pub fn apply(
    config: &mut TopicConfig,
    settings: &[(impl AsRef<str>, Option<impl AsRef<str>>)],
    brokers: usize,
) -> Result<()> {
    for (name, value) in settings {
        let name = name.as_ref();
        let value = value.as_ref().map(|value| value.as_ref().trim());
        let limit = |value: &str| match value.parse::<i64>() {
            Ok(limit @ -1..) => Ok(u64::try_from(limit).ok().map(|limit| limit.max(1))),
            _ => Err(Error::invalid(format!(
                "{name} is {value:?}; it must be a whole number, or -1 for no limit"
            ))),
        };
        match (
            name,
            FIXED_SETTINGS.iter().find(|(fixed, _)| *fixed == name),
        ) {
            (AGE, _) => {
                config.max_age_ms = value.map_or(Ok(TopicConfig::stream().max_age_ms), limit)?
            }
            (BYTES, _) => {
                let each = value.map_or(Ok(None), limit)?;
                config.max_bytes = each.map(|each| each.saturating_mul(config.partitions.into()));
            }
            (_, Some((_, only))) if value.is_none_or(|value| value == *only) => {}
            (_, Some((_, only))) => {
                let value = value.unwrap_or_default();
                return Err(Error::invalid(format!(
                    "Tolva does not support {name}={value}; it can only be {only}"
                )));
            }
            _ if name != MIN_IN_SYNC && !IGNORED_SETTINGS.contains(&name) => {
                return Err(Error::invalid(format!(
                    "Tolva does not support the config {name}"
                )));
            }
            _ => {
                if let (MIN_IN_SYNC, Some(value)) = (name, value) {
                    check_min_in_sync(value, brokers)?;
                }
                let label = format!("{LABEL_PREFIX}{name}");
                _ = if let Some(value) = value {
                    config.labels.insert(label, value.to_owned())
                } else {
                    config.labels.remove(&label)
                };
            }
        }
    }
    Ok(())
}

/// Each partition keeps its share of `maxBytes`.
pub fn repartitioned(config: TopicConfig, count: u32) -> TopicConfig {
    let each = config
        .max_bytes
        .map(|bytes| bytes.div_ceil(config.partitions.into()));
    config
        .max_bytes(each.map(|each| each.saturating_mul(count.into())))
        .partitions(count)
}

/// Each name and value, and whether that is the default.
fn describe(config: &TopicConfig) -> Vec<(&'static str, String, bool)> {
    let limit = |limit: Option<u64>| {
        limit.map_or("-1".to_owned(), |limit| {
            limit.min(i64::MAX as u64).to_string()
        })
    };
    let bytes = config
        .max_bytes
        .map(|bytes| bytes / u64::from(config.partitions));
    let limits = [
        (
            AGE,
            limit(config.max_age_ms),
            config.max_age_ms == TopicConfig::stream().max_age_ms,
        ),
        (BYTES, limit(bytes), bytes.is_none()),
    ];
    let kept = [MIN_IN_SYNC]
        .into_iter()
        .chain(IGNORED_SETTINGS)
        .filter_map(
            |name| match (config.labels.get(&format!("{LABEL_PREFIX}{name}")), name) {
                (Some(value), _) => Some((name, value.clone(), false)),
                (None, "max.message.bytes") => Some((name, MAX_RECORDS_BYTES.to_string(), true)),
                (None, MIN_IN_SYNC) => Some((name, "1".to_owned(), true)),
                (None, _) => None,
            },
        );
    limits
        .into_iter()
        .chain(FIXED_SETTINGS.map(|(name, value)| (name, value.to_owned(), true)))
        .chain(kept)
        .collect()
}

impl Session {
    fn topic_in(&self, resource: Resource<'_>) -> KafkaResult<Topic> {
        match resource.kind {
            TOPIC => Ok(self.broker.open_topic(resource.name)?),
            _ => Err(ErrorCode::InvalidRequest.with_message(
                "only a topic has configs here; the server's are flags of `tolva serve`",
            )),
        }
    }

    pub fn describe_configs(
        &self,
        mut wanted: Vec<(Resource<'_>, Option<Vec<&str>>)>,
        out: &mut ResponseWriter,
    ) {
        const SET_ON_TOPIC: i8 = 1;
        const DEFAULT: i8 = 5;
        wanted.sort_by_key(|(resource, _)| *resource);
        wanted.dedup_by_key(|(resource, _)| *resource);
        out.throttle_since(0)
            .list(wanted, |out, (resource, names)| {
                let mut settings = match resource.kind {
                    BROKER => Ok(vec![(
                        "auto.create.topics.enable",
                        self.context
                            .connection_policy
                            .kafka
                            .creates_topics
                            .to_string(),
                        true,
                    )]),
                    _ => self
                        .topic_in(resource)
                        .map(|topic| describe(&topic.shared_config())),
                };
                if let (Ok(settings), Some(names @ [_, ..])) = (&mut settings, names.as_deref()) {
                    settings.retain(|(name, ..)| names.contains(name));
                }
                out.code(&settings)
                    .message(&settings)
                    .i8(resource.kind)
                    .text(resource.name);
                out.list(
                    settings.unwrap_or_default(),
                    |out, (name, value, is_default)| {
                        out.text(name).text(&value).bool(resource.kind == BROKER);
                        if out.version == 0 {
                            out.bool(is_default)
                        } else {
                            out.i8(if is_default { DEFAULT } else { SET_ON_TOPIC })
                        };
                        out.bool(false).since(1, ResponseWriter::empty_list)
                    },
                )
            });
    }

    pub async fn alter_configs(&self, request: AlterConfigs<'_>, out: &mut ResponseWriter) {
        let AlterConfigs {
            changes,
            is_incremental,
            is_dry_run,
        } = request;
        let brokers = Brokers::of(&self.context).all().len();
        let alter = async |resource, settings: Vec<Setting<'_>>| -> KafkaResult<()> {
            let resets = [AGE, BYTES, MIN_IN_SYNC]
                .into_iter()
                .chain(IGNORED_SETTINGS)
                .filter(|_| !is_incremental)
                .map(|name| (name, None));
            let owned = Vec::from_iter(
                resets
                    .chain(settings)
                    .map(|(name, it)| (name.to_owned(), it.map(str::to_owned))),
            );
            let edit = move |mut config| apply(&mut config, &owned, brokers).map(|()| config);
            self.edit(&self.topic_in(resource)?, is_dry_run, edit)
                .await
                .map_err(invalid_as(ErrorCode::InvalidConfig))
        };
        let altered = join_in_steps(
            changes
                .into_iter()
                .map(async |(resource, it)| (resource, alter(resource, it).await)),
        )
        .await;
        out.throttle_since(0).list(altered, |out, (resource, it)| {
            out.code(&it)
                .message(&it)
                .i8(resource.kind)
                .text(resource.name)
        });
    }
}
