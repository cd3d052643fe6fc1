//! Committed offsets. The offsets of Kafka group `g` are stored as the positions of an engine group
//! `kafka:g` in each topic. So they are as durable as the topic, and the group's lag shows in
//! stats.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use super::coordinator;
use super::error::{ErrorCode, KafkaError, KafkaResult, as_coordinator};
use super::session::{CONCURRENT_PARTITIONS, Session};
use super::topics::every_partition;
use super::wire::fields::{ByPartition, ResponseWriter};
use super::wire::request::{MemberIdentity, OffsetAndMetadata, OffsetQuery};
use crate::broker::{Group, Topic};
use crate::model::limits;
use crate::model::message::ProducerEpoch;
use crate::model::rights::Right;
use crate::partition::StoredPosition;
use crate::server::context::ShardContext;
use crate::shard::yield_if_due;

const PREFIX: &str = "kafka:";
const MAX_METADATA_BYTES: usize = 4096;
/// An empty group's offset is forgotten once it is this old and outside the log.
const RETENTION_MS: u64 = 7 * 86_400_000;
const SWEEP_INTERVAL: Duration = Duration::from_secs(600);

/// The name of the engine groups that store a Kafka group's offsets.
pub fn engine_group_name(group: &str) -> KafkaResult<String> {
    let name = format!("{PREFIX}{group}");
    let is_fit = !group.is_empty() && limits::check_printable("group", &name).is_ok();
    is_fit
        .then_some(name)
        .ok_or(ErrorCode::InvalidGroupId.into())
}

/// Periodically removes old offsets that are outside the log, until the server stops.
pub async fn expire_offsets(context: Rc<ShardContext>) {
    loop {
        let mut after = String::new();
        while let Some(topic) = context.broker.list(&after, 1, Some).await.pop() {
            for group in topic.groups().iter().filter(|group| group.is_position()) {
                if let Some(name) = group.name().strip_prefix(PREFIX)
                    && coordinator::is_empty(&context, name).await
                {
                    // It fails if the topic has just gone or the disk is full. The next sweep tries
                    // again.
                    group.forget_stale_positions(RETENTION_MS).await.ok();
                }
            }
            topic.name().clone_into(&mut after);
            context.host.yield_now().await;
        }
        if context
            .until_stopped(context.host.sleep(SWEEP_INTERVAL))
            .await
            .is_none()
        {
            return;
        }
    }
}

impl Session {
    /// The engine groups that store committed offsets, by Kafka group name. It covers the topics
    /// that the client may see.
    pub async fn offset_groups(&self) -> BTreeMap<String, Vec<Group>> {
        let mut offset_groups = BTreeMap::<_, Vec<_>>::new();
        for topic in self.broker.list("", usize::MAX, Some).await {
            for group in topic.groups() {
                if let Some(name) = group.name().strip_prefix(PREFIX) {
                    let groups = offset_groups.entry(name.to_owned()).or_default();
                    groups.push(group);
                }
            }
            yield_if_due().await;
        }
        offset_groups
    }

    pub async fn commit(
        &self,
        member: MemberIdentity<'_>,
        offsets: ByPartition<&str, OffsetAndMetadata<'_>>,
        out: &mut ResponseWriter,
    ) {
        let offset_group = match engine_group_name(member.group) {
            Ok(name) => self
                .may_commit(member, false, &offsets)
                .await
                .map(|()| name),
            invalid => invalid,
        };
        let committed = self.store_offsets(&offset_group, &offsets, None).await;
        out.throttle_since(3)
            .by_partition(committed, |out, outcome| out.code(&outcome));
    }

    /// With a `producer`, they take effect when its transaction commits.
    pub async fn store_offsets<'a>(
        &self,
        offset_group: &KafkaResult<String>,
        offsets: &ByPartition<&'a str, OffsetAndMetadata<'_>>,
        producer: Option<ProducerEpoch>,
    ) -> ByPartition<&'a str, KafkaResult<()>> {
        let store = async |topic: Topic, index, commit: OffsetAndMetadata<'_>| {
            let offset_group = offset_group.as_ref().map_err(KafkaError::clone)?;
            if commit.metadata.len() > MAX_METADATA_BYTES {
                return Err(ErrorCode::OffsetMetadataTooLarge.into());
            }
            let position = StoredPosition {
                leader_epoch: commit.leader_epoch,
                ..StoredPosition::new(commit.offset, commit.metadata)
            };
            let storing = topic.set_position(offset_group, index, position, producer);
            storing.await.map_err(as_coordinator)?;
            self.note_offset_use(&topic, offset_group);
            Ok(())
        };
        self.for_partitions(offsets, CONCURRENT_PARTITIONS, store)
            .await
    }

    /// With `needs_stable`, a position that an open transaction would change is an error, after which
    /// the client asks again.
    pub async fn committed(
        &self,
        mut queries: Vec<OffsetQuery<'_>>,
        needs_stable: bool,
        out: &mut ResponseWriter,
    ) {
        // Repeats would let a small request make a huge response.
        let mut seen = BTreeSet::new();
        queries.retain(|it| seen.insert(it.group));
        let mut offset_groups = match queries.iter().any(|it| it.partitions.is_none()) {
            true => self.offset_groups().await,
            false => BTreeMap::new(),
        };
        let is_batched = out.throttle_since(3).version >= 8;
        if is_batched {
            out.count(queries.len());
        }
        for OffsetQuery { group, partitions } in queries {
            let offset_group = engine_group_name(group);
            let is_all = partitions.is_none();
            let own = offset_groups.remove(group).unwrap_or_default();
            let topics = own.iter().map(Group::topic);
            let readable = topics.filter(|topic| topic.require(Right::Consume).is_ok());
            let wanted = without_repeats(
                partitions.unwrap_or_else(|| readable.map(every_partition).collect()),
            );
            let look_up = async |topic: Topic, index, ()| {
                let offset_group = offset_group.as_ref().map_err(KafkaError::clone)?;
                let found = topic
                    .position(offset_group, index)
                    .await
                    .map_err(as_coordinator)?;
                self.note_offset_use(&topic, offset_group);
                match needs_stable && found.is_staged {
                    true => Err(ErrorCode::UnstableOffsetCommit.into()),
                    false => Ok(found.stored),
                }
            };
            let mut found = self
                .for_partitions(&wanted, CONCURRENT_PARTITIONS, look_up)
                .await;
            for (_, partitions) in &mut found {
                partitions.retain(|(_, position)| !is_all || *position != Ok(None));
            }
            if is_batched {
                out.text(group);
            }
            out.by_partition(found, put_position)
                .since(2, |out| out.code(&offset_group));
            if is_batched {
                out.tags();
            }
        }
    }

    pub async fn delete_offsets(
        &self,
        group: &str,
        partitions: ByPartition<&str, ()>,
        out: &mut ResponseWriter,
    ) {
        let exists = self.offset_groups().await.contains_key(group);
        let subscribed = self
            .subscribed_by(group)
            .await
            .and_then(|topics| match topics {
                None if !exists => Err(ErrorCode::GroupIdNotFound.into()),
                topics => Ok(topics.unwrap_or_default()),
            });
        let forget = async |topic: Topic, index, ()| {
            if subscribed
                .as_ref()
                .map_err(KafkaError::clone)?
                .contains(topic.name())
            {
                return Err(ErrorCode::GroupSubscribedToTopic.into());
            }
            let name = engine_group_name(group)?;
            topic
                .forget_position(&name, index)
                .await
                .map_err(as_coordinator)
        };
        let forgotten = self
            .for_partitions(&partitions, CONCURRENT_PARTITIONS, forget)
            .await;
        out.code(&subscribed).throttle_since(0);
        out.by_partition(forgotten, |out, outcome| out.code(&outcome));
    }
}

fn without_repeats(partitions: ByPartition<&str, ()>) -> ByPartition<&str, ()> {
    let mut by_topic = BTreeMap::<_, BTreeSet<_>>::new();
    for (name, indexes) in partitions {
        by_topic.entry(name).or_default().extend(indexes);
    }
    let topics = by_topic.into_iter();
    topics
        .map(|(name, indexes)| (name, Vec::from_iter(indexes)))
        .collect()
}

/// A partition that does not exist has no position, which is not an error.
fn put_position(
    out: &mut ResponseWriter,
    found: KafkaResult<Option<StoredPosition>>,
) -> &mut ResponseWriter {
    let found = found.or_else(|error| match error.code {
        ErrorCode::UnknownTopicOrPartition => Ok(None),
        _ => Err(error),
    });
    let none = StoredPosition::new(-1, "");
    let position = found.iter().flatten().next().unwrap_or(&none);
    out.i64(position.offset)
        .since(5, |out| {
            out.i32(position.leader_epoch.map_or(-1, u32::cast_signed))
        })
        .text(&position.metadata)
        .code(&found)
}
