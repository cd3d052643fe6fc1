//! `DescribeConfigs` and the two requests that alter configs.

mod rules;
mod table;
mod values;

pub use self::rules::{ProduceRules, TargetCompression, is_append_time};
use self::table::{Kind, TOPIC_CONFIGS};
use self::values::Values;
pub use self::values::{apply, repartitioned};
use super::brokers::Brokers;
use super::error::{ErrorCode, KafkaResult, invalid_as};
use super::session::Session;
use super::wire::fields::ResponseWriter;
use super::wire::request::{AlterConfigs, ConfigChange, Resource, Setting};
use crate::broker::Topic;
use crate::model::config::TopicConfig;
use crate::model::limits::MAX_TRANSACTION_TIMEOUT_MS;
use crate::shard::{join_in_steps, yield_if_due};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

/// The broker's name for each default of a topic's config that tools ask for.
const BROKER_DEFAULTS: [(&str, &str); 8] = [
    ("compression.type", table::COMPRESSION),
    ("log.cleaner.delete.retention.ms", table::TOMBSTONE_AGE),
    ("log.cleanup.policy", table::CLEANUP_POLICY),
    ("log.message.timestamp.type", table::TIMESTAMP_TYPE),
    ("log.retention.bytes", table::RETENTION_BYTES),
    ("log.retention.ms", table::RETENTION_AGE),
    ("message.max.bytes", table::MAX_BATCH_BYTES),
    ("min.insync.replicas", table::MIN_IN_SYNC),
];

struct Described {
    name: &'static str,
    kind: Kind,
    value: String,
    is_set: bool,
}

impl Described {
    fn source(&self) -> i8 {
        const SET_ON_TOPIC: i8 = 1;
        const DEFAULT: i8 = 5;
        if self.is_set { SET_ON_TOPIC } else { DEFAULT }
    }
}

fn describe_topic(config: &TopicConfig) -> Vec<Described> {
    let values = Values::of(config);
    let describe = |it: &table::Definition| Described {
        name: it.name,
        kind: it.kind,
        value: values.get(it.name).to_owned(),
        is_set: values.is_set(it.name),
    };
    TOPIC_CONFIGS.iter().map(describe).collect()
}

/// The configs in a response to `CreateTopics`.
pub fn put_created(config: &TopicConfig, out: &mut ResponseWriter) {
    out.structs(describe_topic(config), |out, it| {
        out.text(it.name)
            .text(&it.value)
            .bool(false)
            .i8(it.source())
            .bool(false)
    });
}

impl Session {
    fn topic_in(&self, resource: Resource<'_>) -> KafkaResult<Topic> {
        match resource.kind {
            TOPIC => Ok(self.broker.open_topic(resource.name)?),
            _ => Err(ErrorCode::InvalidRequest.with_message(
                "only topics have configs in Tolva; configure the server with the flags of `tolva \
                 serve`",
            )),
        }
    }

    fn describe_broker(&self) -> Vec<Described> {
        let settings = &self.context.connection_policy.kafka;
        let brokers = Brokers::of(&self.context).all().len();
        let int = Kind::Int(1, i32::MAX);
        let own = [
            (
                "auto.create.topics.enable",
                Kind::Bool,
                settings.creates_topics.to_string(),
            ),
            ("default.replication.factor", int, brokers.to_string()),
            ("delete.topic.enable", Kind::Bool, true.to_string()),
            ("num.partitions", int, settings.partitions.to_string()),
            (
                "transaction.max.timeout.ms",
                int,
                MAX_TRANSACTION_TIMEOUT_MS.to_string(),
            ),
        ];
        let defaults = BROKER_DEFAULTS.into_iter().filter_map(|(name, of_topic)| {
            table::find(of_topic).map(|it| (name, it.kind, it.default.to_owned()))
        });
        let all = own.into_iter().chain(defaults);
        all.map(|(name, kind, value)| Described {
            name,
            kind,
            value,
            is_set: false,
        })
        .collect()
    }

    pub async fn describe_configs(
        &self,
        mut wanted: Vec<(Resource<'_>, Option<Vec<&str>>)>,
        out: &mut ResponseWriter,
    ) {
        wanted.sort_by_key(|(resource, _)| *resource);
        wanted.dedup_by_key(|(resource, _)| *resource);
        let own_ids = Vec::from_iter(
            Brokers::of(&self.context)
                .all()
                .iter()
                .map(|it| it.id.to_string()),
        );
        out.throttle_since(0).count(wanted.len());
        for (resource, names) in wanted {
            let mut described = match resource.kind {
                BROKER
                    if own_ids.iter().any(|it| it == resource.name) || resource.name.is_empty() =>
                {
                    Ok(self.describe_broker())
                }
                BROKER => Err(ErrorCode::InvalidRequest.with_message("there is no such broker")),
                _ => self
                    .topic_in(resource)
                    .map(|topic| describe_topic(&topic.shared_config())),
            };
            if let (Ok(described), Some(names @ [_, ..])) = (&mut described, names.as_deref()) {
                described.retain(|it| names.contains(&it.name));
            }
            out.code(&described)
                .message(&described)
                .i8(resource.kind)
                .text(resource.name);
            out.structs(described.unwrap_or_default(), |out, it| {
                out.text(it.name)
                    .text(&it.value)
                    .bool(resource.kind == BROKER);
                match out.version {
                    0 => out.bool(!it.is_set),
                    _ => out.i8(it.source()),
                };
                out.bool(false)
                    .since(1, ResponseWriter::empty_list)
                    .since(3, |out| out.i8(it.kind.code()).nullable_text(None))
            });
            out.tags();
            yield_if_due().await;
        }
    }

    pub async fn alter_configs(&self, request: AlterConfigs<'_>, out: &mut ResponseWriter) {
        let AlterConfigs {
            changes,
            is_incremental,
            is_dry_run,
        } = request;
        let brokers = Brokers::of(&self.context).all().len();
        let alter = async |resource, settings: Vec<Setting>| -> KafkaResult<()> {
            let topic = self.topic_in(resource)?;
            let reset = |it: &table::Definition| Setting {
                name: it.name.to_owned(),
                change: ConfigChange::Reset,
            };
            let resets = TOPIC_CONFIGS.iter().filter(|_| !is_incremental).map(reset);
            let settings = Vec::from_iter(resets.chain(settings));
            let edit = move |mut config| apply(&mut config, &settings, brokers).map(|()| config);
            self.edit(&topic, is_dry_run, edit)
                .await
                .map_err(invalid_as(ErrorCode::InvalidConfig))
        };
        let altered = join_in_steps(
            changes
                .into_iter()
                .map(async |(resource, it)| (resource, alter(resource, it).await)),
        )
        .await;
        out.throttle_since(0)
            .structs(altered, |out, (resource, it)| {
                out.code(&it)
                    .message(&it)
                    .i8(resource.kind)
                    .text(resource.name)
            });
    }
}
