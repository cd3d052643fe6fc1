//! `Metadata`, `FindCoordinator` and `DescribeCluster`, which tell a client where to connect.

use std::collections::BTreeSet;

use super::brokers::{Brokers, ReplicaState, ids_in};
use super::error::{ErrorCode, KafkaResult, invalid_as};
use super::session::Session;
use super::topics::check_name;
use super::wire::fields::{ResponseWriter, TopicRef, Uuid};
use crate::broker::Topic;
use crate::model::config::TopicConfig;
use crate::model::error::ErrorKind;
use crate::shard::{join_in_steps, yield_if_due};

/// Kafka's value for "authorized operations were not requested".
pub const RIGHTS_OMITTED: i32 = i32::MIN;
const CLUSTER_ID: &str = "tolva";

impl Session {
    pub async fn metadata(
        &self,
        wanted: Option<Vec<TopicRef<'_>>>,
        may_create: bool,
        out: &mut ResponseWriter,
    ) {
        let look_up = async |asked| match asked {
            TopicRef::Name(name) => self
                .find_topic(name, may_create)
                .await
                .map_err(|it| (asked, it)),
            TopicRef::Id(_) => self.topic(asked).map_err(|it| (asked, it)),
        };
        let topics = match wanted {
            Some(wanted) => {
                join_in_steps(BTreeSet::from_iter(wanted).into_iter().map(look_up)).await
            }
            None => self.broker.list("", usize::MAX, |it| Some(Ok(it))).await,
        };
        let brokers = Brokers::seen_by(&self.supervisor);
        out.throttle_since(3)
            .structs(brokers.listed(), |out, node| {
                node.put(out).since(1, |out| out.nullable_text(None))
            });
        out.since(2, |out| out.text(CLUSTER_ID))
            .since(1, |out| out.i32(brokers.leader().id));
        out.count(topics.len());
        for topic in topics {
            let (name, id) = match &topic {
                Ok(topic) => (Some(topic.name()), Uuid::of(topic.id())),
                Err((TopicRef::Name(name), _)) => (Some(*name), Uuid::default()),
                Err((TopicRef::Id(id), _)) => ((out.version < 12).then_some(""), *id),
            };
            out.i16(
                topic
                    .as_ref()
                    .map_or_else(|(_, error)| error.code as i16, |_| 0),
            )
            .nullable_text(name)
            .since(10, |out| out.uuid(id))
            .since(1, |out| out.bool(false));
            match &topic {
                Ok(topic) => put_partitions(topic, &brokers, out),
                Err(_) => out.empty_list(),
            };
            out.since(8, |out| out.i32(RIGHTS_OMITTED)).tags();
            yield_if_due().await;
        }
        if (8..=10).contains(&out.version) {
            out.i32(RIGHTS_OMITTED);
        }
        out.since(13, |out| out.i16(0));
    }

    async fn find_topic(&self, name: &str, may_create: bool) -> KafkaResult<Topic> {
        let topic = match self.broker.open_topic(name) {
            Err(missing)
                if missing.kind() == ErrorKind::NotFound
                    && may_create
                    && self.context.connection_policy.kafka.creates_topics =>
            {
                check_name(name)?;
                let partitions = self.context.connection_policy.kafka.partitions;
                let config = TopicConfig::stream().partitions(partitions);
                match self.broker.topic_async(name, config).await {
                    // A consumer that may not create the topic waits for someone else to create it.
                    Err(error) if error.kind() == ErrorKind::Forbidden => {
                        return Err(missing.into());
                    }
                    made => made.map_err(invalid_as(ErrorCode::InvalidTopic))?,
                }
            }
            opened => opened?,
        };
        Ok(topic)
    }

    /// The kinds are 0 for a group and 1 for a transactional id.
    pub fn find_coordinator(&self, kind: i8, keys: Vec<&str>, out: &mut ResponseWriter) {
        let found = match kind {
            0 | 1 => Ok(()),
            _ => Err(ErrorCode::InvalidRequest.with_message("Tolva does not support share groups")),
        };
        let brokers = Brokers::seen_by(&self.supervisor);
        if out.throttle_since(1).version < 4 {
            brokers
                .leader()
                .put(out.code(&found).since(1, |out| out.message(&found)));
            return;
        }
        out.structs(keys, |out, key| {
            brokers
                .leader()
                .put(out.text(key))
                .code(&found)
                .message(&found)
        });
    }

    pub fn describe_cluster(&self, endpoint_type: i8, out: &mut ResponseWriter) {
        const BROKERS: i8 = 1;
        let found = match endpoint_type {
            BROKERS => Ok(()),
            _ => Err(ErrorCode::MismatchedEndpointType
                .with_message("Tolva supports only the broker endpoint type")),
        };
        let brokers = Brokers::seen_by(&self.supervisor);
        out.throttle_since(0)
            .code(&found)
            .message(&found)
            .since(1, |out| out.i8(BROKERS));
        out.text(CLUSTER_ID).i32(brokers.leader().id);
        out.structs(brokers.listed(), |out, node| {
            node.put(out)
                .nullable_text(None)
                .since(2, |out| out.bool(false))
        });
        out.i32(RIGHTS_OMITTED);
    }
}

fn put_partitions<'a>(
    topic: &Topic,
    brokers: &Brokers,
    out: &'a mut ResponseWriter,
) -> &'a mut ResponseWriter {
    let replicas = brokers.replicas_of(&topic.shared_config());
    let in_sync = ids_in(ReplicaState::InSync, replicas);
    let offline = ids_in(ReplicaState::Offline, replicas);
    out.structs(0..topic.layout().0 as i32, |out, index| {
        out.i16(0)
            .i32(index)
            .i32(brokers.leader().id)
            .since(7, |out| out.i32(brokers.leader_epoch))
            .list(replicas, |out, node| out.i32(node.id))
            .list(&in_sync, |out, id| out.i32(*id))
            .since(5, |out| out.list(&offline, |out, id| out.i32(*id)))
    })
}
