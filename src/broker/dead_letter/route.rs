//! Routes a message through a dead-letter exchange, and adds an entry to its history of deaths.

use crate::broker::{Group, Route, Topic};
use crate::model::config::DeadLetterExchange;
use crate::model::death::{Death, DeathCause, Deaths};
use crate::model::header::Header;
use crate::model::message::Via;
use crate::model::time::WallTime;

/// The routing inputs of a message that is being dead-lettered.
pub struct FailedMessage<'a> {
    pub via: Option<Via>,
    pub headers: &'a [Header],
    pub deaths: Deaths,
    pub cause: DeathCause,
    pub at: WallTime,
}

pub struct DeadLetterRoute {
    /// Sorted by name. If there are none, the message is dropped.
    pub topics: Vec<Topic>,
    pub via: Via,
    pub deaths: Deaths,
}

impl Group {
    /// Routes without checking rights. They were checked when the exchange was configured.
    pub(in crate::broker) async fn dead_letter_route(
        &self,
        exchange: &DeadLetterExchange,
        failed: FailedMessage<'_>,
    ) -> DeadLetterRoute {
        let broker = self.topic().broker().unrestricted();
        let queue = self.topic().name().to_owned();
        let FailedMessage {
            via,
            headers,
            mut deaths,
            cause,
            at,
        } = failed;
        let original = via.unwrap_or_else(|| Via {
            exchange: String::new(),
            routing_key: queue.clone(),
        });
        let routing_key = exchange
            .routing_key
            .clone()
            .unwrap_or_else(|| original.routing_key.clone());
        let latest_exchange = original.exchange.clone();
        deaths.add(Death {
            queue,
            cause,
            count: 1,
            latest_exchange,
            at,
            exchange: original.exchange,
            routing_key: original.routing_key,
        });
        let mut topics = match &*exchange.name {
            "" => Vec::from_iter(broker.open_topic(&routing_key)),
            name => Route::targets(&broker, name, &routing_key, headers)
                .await
                .unwrap_or_default(),
        };
        topics.retain(|topic| !deaths.would_loop(topic.name()));
        DeadLetterRoute {
            topics,
            via: Via {
                exchange: exchange.name.clone(),
                routing_key,
            },
            deaths,
        }
    }

    /// Dead-letters a message that this queue rejected because it was full. Target topics that are
    /// also full are skipped.
    #[cfg(feature = "server")]
    pub(crate) async fn dead_letter_refused(
        &self,
        mut message: crate::Message,
    ) -> Vec<crate::broker::Confirm<crate::Published>> {
        let Some(exchange) = self.config().dead_letter_exchange else {
            return Vec::new();
        };
        let options = message.options.get_or_insert_default();
        let at = self.topic().broker().shared().clock.wall_time();
        let via = options.via.take();
        let deaths = Deaths::default();
        let cause = DeathCause::Overflow;
        let DeadLetterRoute {
            topics,
            via,
            deaths,
        } = self
            .dead_letter_route(
                &exchange,
                FailedMessage {
                    via,
                    headers: &options.headers,
                    deaths,
                    cause,
                    at,
                },
            )
            .await;
        options.via = Some(via);
        options.deaths = deaths;
        options.due = None;
        options.ttl_ms = None;
        let mut confirms = Vec::new();
        for topic in topics {
            confirms.extend(topic.producer().try_send_async(&message).await);
        }
        confirms
    }
}
