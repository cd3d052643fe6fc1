//! Committed offsets. The offsets of Kafka group `g` are stored as the positions of an engine group
//! `kafka:g` in each topic. So they are as durable as the topic, and the group's lag shows in
//! stats.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use super::coordinator;
use super::error::{ErrorCode, KafkaError, KafkaResult};
use super::session::{CONCURRENT_PARTITIONS, Session};
use super::wire::fields::{ByPartition, ResponseWriter};
use super::wire::request::{MemberIdentity, OffsetAndMetadata};
use crate::broker::{Group, Topic};
use crate::model::limits;
use crate::model::rights::Right;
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
    let is_fit = !group.is_empty() && limits::check_name("group", &name).is_ok();
    is_fit
        .then_some(name)
        .ok_or(ErrorCode::InvalidGroupId.into())
}

/// Converts a retriable error to a coordinator error, the only kind that clients retry here.
fn as_coordinator(error: KafkaError) -> KafkaError {
    match error.code {
        ErrorCode::NotLeader | ErrorCode::StorageError => ErrorCode::CoordinatorNotAvailable.into(),
        _ => error,
    }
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
            Ok(name) => self.may_commit(member, &offsets).await.map(|()| name),
            invalid => invalid,
        };
        let commit = async |topic: Topic, index, commit: OffsetAndMetadata<'_>| {
            let offset_group = offset_group.as_ref().map_err(KafkaError::clone)?;
            if commit.metadata.len() > MAX_METADATA_BYTES {
                return Err(ErrorCode::OffsetMetadataTooLarge.into());
            }
            topic
                .set_position(offset_group, index, commit.offset, commit.metadata)
                .await
                .inspect(|_| self.note_offset_use(&topic, offset_group))
                .map_err(|error| as_coordinator(error.into()))
        };
        let committed = self
            .for_partitions(&offsets, CONCURRENT_PARTITIONS, commit)
            .await;
        out.throttle_since(3)
            .by_partition(committed, |out, outcome| out.code(&outcome));
    }

    pub async fn committed(
        &self,
        group: &str,
        topics: Option<Vec<(&str, Vec<i32>)>>,
        out: &mut ResponseWriter,
    ) {
        let offset_group = engine_group_name(group);
        let is_all = topics.is_none();
        let offset_groups = if is_all {
            self.offset_groups().await.remove(group).unwrap_or_default()
        } else {
            Vec::new()
        };
        let mut wanted = BTreeMap::<_, BTreeSet<_>>::new();
        for topic in offset_groups
            .iter()
            .map(Group::topic)
            .filter(|topic| topic.require(Right::Consume).is_ok())
        {
            wanted.insert(topic.name(), (0..topic.layout().0 as i32).collect());
        }
        topics
            .into_iter()
            .flatten()
            .for_each(|(name, indexes)| wanted.entry(name).or_default().extend(indexes));
        let wanted = wanted
            .into_iter()
            .map(|(name, indexes)| (name, indexes.into_iter().map(|it| (it, ())).collect()));
        let look_up = async |topic: Topic, index, ()| {
            let offset_group = offset_group.as_ref().map_err(KafkaError::clone)?;
            topic
                .position(offset_group, index)
                .await
                .inspect(|_| self.note_offset_use(&topic, offset_group))
                .map_err(|error| as_coordinator(error.into()))
        };
        let mut found = self
            .for_partitions(&wanted.collect(), CONCURRENT_PARTITIONS, look_up)
            .await;
        for (_, partitions) in &mut found {
            partitions.retain(|(_, position)| !is_all || *position != Ok(None));
        }
        out.throttle_since(3).by_partition(found, |out, position| {
            let is_unknown = position
                .as_ref()
                .is_err_and(|error| error.code == ErrorCode::UnknownTopicOrPartition);
            let position = if is_unknown { Ok(None) } else { position };
            let (offset, metadata) = position
                .iter()
                .flatten()
                .next()
                .map_or((-1, ""), |it| (it.offset, &it.metadata));
            out.i64(offset)
                .since(5, |out| out.i32(-1))
                .text(metadata)
                .code(&position)
        });
        out.since(2, |out| out.code(&offset_group));
    }
}
