//! `CreateTopics`, `DeleteTopics`, `CreatePartitions`, `DeleteRecords` and `DescribeLogDirs`.

use std::sync::Arc;

use super::brokers::Brokers;
use super::configs;
use super::error::{ErrorCode, KafkaResult, invalid_as};
use super::session::{CONCURRENT_PARTITIONS, Session};
use super::wire::fields::{ByPartition, ResponseWriter, TopicRef, Uuid};
use super::wire::request::NewTopic;
use crate::broker::Topic;
use crate::model::config::{Position, TopicConfig};
use crate::model::error::{Error, ErrorKind};
use crate::model::limits::MAX_PARTITIONS;
use crate::model::rights::Right;
use crate::shard::{join_in_steps, yield_if_due};

/// Kafka's rule for topic names. It applies only to topics that are created through this protocol.
pub fn check_name(name: &str) -> KafkaResult<()> {
    let is_plain = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    match is_plain && (1..=249).contains(&name.len()) && !matches!(name, "." | "..") {
        true => Ok(()),
        false => Err(ErrorCode::InvalidTopic.with_message(
            "a topic name must be 1 to 249 letters, digits, dots, dashes and underscores",
        )),
    }
}

fn check_count(count: i32, least: u32) -> KafkaResult<u32> {
    let count = u32::try_from(count)
        .ok()
        .filter(|count| (least..=MAX_PARTITIONS).contains(count));
    count.ok_or_else(|| {
        ErrorCode::InvalidPartitions.with_message(format!(
            "the number of partitions must be from {least} to {MAX_PARTITIONS}"
        ))
    })
}

/// Whatever it asks for, every node gets a replica.
fn check_replicas(new: &NewTopic<'_>, brokers: &Brokers) -> KafkaResult<()> {
    let nodes = brokers.all().len();
    if new.replicas != -1
        && !usize::try_from(new.replicas).is_ok_and(|it| (1..=nodes).contains(&it))
    {
        return Err(ErrorCode::InvalidReplicationFactor.with_message(format!(
            "the replication factor must be from 1 to the number of brokers, which is {nodes}"
        )));
    }
    let is_valid = |ids: &Vec<i32>| {
        let named = brokers.all().iter().filter(|it| ids.contains(&it.id));
        !ids.is_empty() && named.count() == ids.len()
    };
    match new.placements.iter().all(is_valid) {
        true => Ok(()),
        false => Err(ErrorCode::InvalidReplicaAssignment.with_message(format!(
            "a partition's replicas must be different brokers, whose ids are from 1 to {nodes}"
        ))),
    }
}

impl Session {
    pub async fn create_topics(
        &self,
        topics: Vec<NewTopic<'_>>,
        is_dry_run: bool,
        out: &mut ResponseWriter,
    ) {
        let made = join_in_steps(
            topics
                .iter()
                .map(async |topic| (topic.name, self.create(topic, is_dry_run).await)),
        )
        .await;
        let brokers = Brokers::of(&self.context);
        out.throttle_since(2).count(made.len());
        for (name, made) in made {
            let id = made.as_ref().map_or(Uuid::default(), |(id, _)| *id);
            out.text(name)
                .since(7, |out| out.uuid(id))
                .code(&made)
                .since(1, |out| out.message(&made));
            match &made {
                _ if out.version < 5 => {}
                Ok((_, config)) => {
                    out.i32(config.partitions.cast_signed())
                        .i16(brokers.replicas_of(config).len() as i16);
                    configs::put_created(config, out);
                }
                Err(_) => _ = out.i32(-1).i16(-1).empty_list(),
            }
            out.tags();
            yield_if_due().await;
        }
    }

    async fn create(
        &self,
        new: &NewTopic<'_>,
        is_dry_run: bool,
    ) -> KafkaResult<(Uuid, Arc<TopicConfig>)> {
        self.broker.access().require(Right::Admin, new.name)?;
        check_name(new.name)?;
        let brokers = Brokers::of(&self.context);
        check_replicas(new, &brokers)?;
        let count = match (new.partitions, new.placements.len()) {
            (-1, 0) => self
                .context
                .connection_policy
                .kafka
                .partitions
                .cast_signed(),
            (-1, placed) => placed as i32,
            (count, _) => count,
        };
        let mut config = TopicConfig::stream().partitions(check_count(count, 1)?);
        configs::apply(&mut config, &new.settings, brokers.all().len())
            .map_err(invalid_as(ErrorCode::InvalidConfig))?;
        let exists = Error::new(
            ErrorKind::Conflict,
            format!("the topic {:?} already exists", new.name),
        );
        let made = match is_dry_run {
            true if self.broker.open_topic(new.name).is_ok() => Err(exists),
            true => config.check().map(|()| (Uuid::default(), Arc::new(config))),
            false => self
                .broker
                .declare_topic(new.name, None, |it| it.map_or(Ok(config), |_| Err(exists)))
                .await
                .map(|topic| (Uuid::of(topic.id()), Arc::new(topic.config()))),
        };
        made.map_err(|error| {
            invalid_as(if error.kind() == ErrorKind::Conflict {
                ErrorCode::TopicAlreadyExists
            } else {
                ErrorCode::InvalidConfig
            })(error)
        })
    }

    pub async fn delete_topics(&self, topics: Vec<TopicRef<'_>>, out: &mut ResponseWriter) {
        let delete = async |asked| -> KafkaResult<Topic> {
            let topic = self.topic(asked)?;
            topic.delete_async().await?;
            Ok(topic)
        };
        let deleted =
            join_in_steps(topics.into_iter().map(async |it| (it, delete(it).await))).await;
        out.throttle_since(1)
            .structs(deleted, |out, (asked, deleted)| {
                let (name, id) = match (&deleted, asked) {
                    (Ok(topic), _) => (Some(topic.name()), Uuid::of(topic.id())),
                    (_, TopicRef::Name(name)) => (Some(name), Uuid::default()),
                    (_, TopicRef::Id(id)) => (None, id),
                };
                out.nullable_text(name).since(6, |out| out.uuid(id));
                out.code(&deleted).since(5, |out| out.message(&deleted))
            });
    }

    pub async fn create_partitions(
        &self,
        counts: Vec<(&str, i32)>,
        is_dry_run: bool,
        out: &mut ResponseWriter,
    ) {
        let grow = async |name, count| -> KafkaResult<()> {
            let topic = self.broker.open_topic(name)?;
            let count = check_count(count, topic.layout().0 + 1)?;
            self.edit(&topic, is_dry_run, move |config| {
                Ok(configs::repartitioned(config, count))
            })
            .await
            .map_err(invalid_as(ErrorCode::InvalidPartitions))
        };
        let grown = join_in_steps(
            counts
                .into_iter()
                .map(async |(name, count)| (name, grow(name, count).await)),
        )
        .await;
        out.throttle_since(0).structs(grown, |out, (name, grown)| {
            out.text(name).code(&grown).message(&grown)
        });
    }

    pub async fn edit(
        &self,
        topic: &Topic,
        is_dry_run: bool,
        edit: impl FnOnce(TopicConfig) -> crate::Result<TopicConfig> + Send + 'static,
    ) -> crate::Result<()> {
        topic.require(Right::Admin)?;
        if is_dry_run {
            return edit(topic.config())?.check();
        }
        self.broker
            .declare_topic(topic.name(), Some(topic), |config| {
                edit(config.unwrap_or_default())
            })
            .await
            .map(drop)
    }

    pub async fn delete_records(&self, ends: ByPartition<&str, i64>, out: &mut ResponseWriter) {
        let trim = async |topic: Topic, index, wanted: i64| {
            let end = topic.locate(index, Position::Latest).await?;
            let wanted = if wanted == -1 {
                Some(end.0)
            } else {
                u64::try_from(wanted).ok().filter(|it| *it <= end.0)
            };
            Ok(topic
                .trim(index, wanted.ok_or(ErrorCode::OffsetOutOfRange)?)
                .await?
                .0
                .cast_signed())
        };
        let starts = self
            .for_partitions(&ends, CONCURRENT_PARTITIONS, trim)
            .await;
        out.throttle_since(0).by_partition(starts, |out, start| {
            out.i64(*start.as_ref().unwrap_or(&-1)).code(&start)
        });
    }

    /// There is one directory. A partition's size is that of its messages when they are expanded.
    pub async fn describe_log_dirs(
        &self,
        wanted: Option<ByPartition<&str, ()>>,
        out: &mut ResponseWriter,
    ) {
        let all = match wanted {
            Some(_) => Vec::new(),
            None => self.broker.list("", usize::MAX, Some).await,
        };
        let wanted = wanted.unwrap_or_else(|| all.iter().map(every_partition).collect());
        let measure = async |topic: Topic, index, ()| Ok(topic.partition_bytes(index).await?);
        let mut sizes = self
            .for_partitions(&wanted, CONCURRENT_PARTITIONS, measure)
            .await;
        sizes.retain_mut(|(_, partitions)| {
            partitions.retain(|(_, size)| size.is_ok());
            !partitions.is_empty()
        });
        out.throttle_since(0).since(3, |out| out.i16(0));
        out.structs([sizes], |out, sizes| {
            out.i16(0).text("tolva").by_partition(sizes, |out, size| {
                out.i64(size.unwrap_or(0).cast_signed()).i64(0).bool(false)
            });
            out.since(4, |out| out.i64(-1).i64(-1))
        });
    }
}

pub fn every_partition(topic: &Topic) -> (&str, Vec<(i32, ())>) {
    let indexes = 0..topic.layout().0.cast_signed();
    (topic.name(), indexes.map(|it| (it, ())).collect())
}
