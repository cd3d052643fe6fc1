//! `Metadata` and `FindCoordinator`, which tell a client where to connect.

use std::collections::BTreeSet;

use super::brokers::{Brokers, ReplicaState, ids_in};
use super::error::{ErrorCode, KafkaResult, invalid_as, no_transactions};
use super::session::Session;
use super::topics::check_name;
use super::wire::fields::ResponseWriter;
use crate::broker::Topic;
use crate::model::config::TopicConfig;
use crate::model::error::ErrorKind;
use crate::shard::{join_in_steps, yield_if_due};

/// Kafka's value for "authorized operations were not requested".
pub const RIGHTS_OMITTED: i32 = i32::MIN;

impl Session {
    pub async fn metadata(
        &self,
        names: Option<Vec<&str>>,
        may_create: bool,
        out: &mut ResponseWriter,
    ) {
        let look_up = async |name: &str| (name.to_owned(), self.find_topic(name, may_create).await);
        let topics = match names {
            Some(names) => join_in_steps(BTreeSet::from_iter(names).into_iter().map(look_up)).await,
            None => {
                let named = |topic: Topic| Some((topic.name().to_owned(), Ok(topic)));
                self.broker.list("", usize::MAX, named).await
            }
        };
        let brokers = Brokers::seen_by(&self.supervisor);
        out.throttle_since(3).list(brokers.listed(), |out, node| {
            node.put(out).since(1, |out| out.nullable_text(None))
        });
        out.since(2, |out| out.text("tolva"))
            .since(1, |out| out.i32(brokers.leader().id));
        out.i32(topics.len() as i32);
        for (name, topic) in topics {
            out.code(&topic).text(&name).since(1, |out| out.bool(false));
            match topic {
                Ok(topic) => put_partitions(&topic, &brokers, out),
                Err(_) => out.empty_list(),
            };
            out.since(8, |out| out.i32(RIGHTS_OMITTED));
            yield_if_due().await;
        }
        out.since(8, |out| out.i32(RIGHTS_OMITTED));
    }

    async fn find_topic(&self, name: &str, may_create: bool) -> KafkaResult<Topic> {
        let topic = match self.broker.open_topic(name) {
            Err(missing)
                if missing.kind() == ErrorKind::NotFound
                    && may_create
                    && self.context.connection_policy.kafka.creates_topics =>
            {
                check_name(name)?;
                match self.broker.topic_async(name, TopicConfig::stream()).await {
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

    pub fn find_coordinator(&self, is_for_group: bool, out: &mut ResponseWriter) {
        let found = if is_for_group {
            Ok(())
        } else {
            Err(no_transactions())
        };
        out.throttle_since(1)
            .code(&found)
            .since(1, |out| out.message(&found));
        if is_for_group {
            Brokers::seen_by(&self.supervisor).leader().put(out)
        } else {
            out.i32(-1).text("").i32(-1)
        };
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
    out.list(0..topic.layout().0 as i32, |out, index| {
        out.i16(0)
            .i32(index)
            .i32(brokers.leader().id)
            .since(7, |out| out.i32(brokers.leader_epoch))
            .list(replicas, |out, node| out.i32(node.id))
            .list(&in_sync, |out, id| out.i32(*id))
            .since(5, |out| out.list(&offline, |out, id| out.i32(*id)))
    })
}
