//! `Metadata` and `FindCoordinator`, which describe a cluster with this broker as its only node.

use std::collections::BTreeSet;

use super::error::{ErrorCode, KafkaResult, invalid_as, no_transactions};
use super::session::Session;
use super::topics::check_name;
use super::wire::fields::ResponseWriter;
use crate::broker::Topic;
use crate::model::config::TopicConfig;
use crate::model::error::{Error, ErrorKind, Result};
use crate::shard::{join_in_steps, yield_if_due};

pub const NODE: i32 = 1;
/// Kafka's value for "authorized operations were not requested".
pub const RIGHTS_OMITTED: i32 = i32::MIN;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The advertised host and port. The default is the address that the client connected to.
    pub advertised: Option<String>,
    pub creates_topics: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            advertised: None,
            creates_topics: true,
        }
    }
}

impl Settings {
    pub fn address(&self) -> Result<Option<(&str, u16)>> {
        let Some(address) = self.advertised.as_deref() else {
            return Ok(None);
        };
        let parsed = address
            .rsplit_once(':')
            .and_then(|(host, port)| Some((host.trim_matches(['[', ']']), port.parse().ok()?)));
        let is_usable = |(host, port): &(&str, u16)| {
            !host.is_empty() && !host.contains(['/', ' ', ',']) && *port != 0
        };
        parsed.filter(is_usable).map(Some).ok_or_else(|| {
            Error::invalid(format!(
                "Kafka's advertised address is {address:?}; give a host and a port, as in broker:9092"
            ))
        })
    }
}

impl Session {
    fn put_node<'a>(&self, out: &'a mut ResponseWriter) -> &'a mut ResponseWriter {
        let (host, port) = match (
            self.context.connection_policy.kafka.address(),
            self.supervisor.peer.addresses(),
        ) {
            (Ok(Some((host, port))), _) => (host.to_owned(), port),
            (_, Some((own, _))) => (own.ip().to_canonical().to_string(), own.port()),
            (_, None) => Default::default(),
        };
        out.i32(NODE).text(&host).i32(port.into())
    }

    pub async fn metadata(
        &self,
        names: Option<Vec<&str>>,
        may_create: bool,
        out: &mut ResponseWriter,
    ) {
        let look_up = async |name: &str| {
            (
                name.to_owned(),
                self.count_partitions(name, may_create).await,
            )
        };
        let topics = match names {
            Some(names) => join_in_steps(BTreeSet::from_iter(names).into_iter().map(look_up)).await,
            None => {
                let counted = |topic: Topic| Some((topic.name().to_owned(), Ok(topic.layout().0)));
                self.broker.list("", usize::MAX, counted).await
            }
        };
        out.throttle_since(3).list([()], |out, ()| {
            self.put_node(out).since(1, |out| out.nullable_text(None))
        });
        out.since(2, |out| out.text("tolva"))
            .since(1, |out| out.i32(NODE));
        out.i32(topics.len() as i32);
        for (name, count) in topics {
            out.code(&count).text(&name).since(1, |out| out.bool(false));
            out.list(0..count.unwrap_or(0) as i32, |out, index| {
                // With a leader epoch of -1, clients do not check for log truncation.
                out.i16(0).i32(index).i32(NODE).since(7, |out| out.i32(-1));
                out.list([NODE], ResponseWriter::i32)
                    .list([NODE], ResponseWriter::i32)
                    .since(5, ResponseWriter::empty_list)
            });
            out.since(8, |out| out.i32(RIGHTS_OMITTED));
            yield_if_due().await;
        }
        out.since(8, |out| out.i32(RIGHTS_OMITTED));
    }

    async fn count_partitions(&self, name: &str, may_create: bool) -> KafkaResult<u32> {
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
        Ok(topic.layout().0)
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
            self.put_node(out)
        } else {
            out.i32(-1).text("").i32(-1)
        };
    }
}
