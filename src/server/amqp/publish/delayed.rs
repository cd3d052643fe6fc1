//! Exchanges of the type `x-delayed-message`, which route a message when it is due and not when it
//! is published.
//!
//! Until then the publish is held, as its client sent it, in a [durable queue](super::holding) that
//! no client can name. It leaves that queue only once each of its targets has it, so a crash in
//! between can deliver it twice and never loses it. A panic restarts the task that routes them.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use super::routing::Address;
use crate::blocking::lock;
use crate::broker::{Broker, Confirm, Delivery, Producer, Queue, Route, Topic};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::TopicId;
use crate::model::limits::MAX_BATCH_MESSAGES;
use crate::model::message::{Message, Via};
use crate::model::receipt::{LeaseOptions, Nack};
use crate::model::stored::{Published, StoredMessage};
use crate::server::amqp::connection::session::Session;
use crate::server::amqp::content;
use crate::server::amqp::fault::Outcome;
use crate::server::amqp::wire::properties::Properties;
use crate::server::context::ShardContext;
use crate::server::supervisor::contained;
use crate::shard::yield_if_due;
use crate::storage::SegmentFault;

/// Marks such an exchange.
pub const LABEL: &str = "amqp:x-delayed-message";

/// The header of a held publish that has its namespace.
const NAMESPACE: &str = "namespace";
/// The headers of one that has been routed already, which have the name and id of the queue that
/// has yet to take it.
const QUEUE: &str = "queue";
const QUEUE_ID: &str = "queue-id";
/// How long a batch waits for room in a queue.
const ROOM_TIMEOUT: Duration = Duration::from_millis(100);
/// A message that a queue did not take waits this long, and twice as long after each further try.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// Starts the task that routes the messages of a holding queue, unless a shard has done so.
pub fn start_routing(context: &Rc<ShardContext>, holding: &Queue) {
    if !lock(&context.amqp.routed_queues).insert(holding.topic().id()) {
        return;
    }
    let holding = holding.clone();
    let router = DueRouter {
        context: context.clone(),
        holding: holding.producer(),
    };
    context.host.spawn(Box::pin(async move {
        let routing = async {
            loop {
                if let Some(outcome) = contained(&router.context, router.run(&holding)).await {
                    return outcome;
                }
                router.context.host.sleep(FIRST_RETRY).await;
            }
        };
        if let Some(Err(error)) = router.context.until_stopped(routing).await
            && !router.context.broker.shared().is_stopping()
        {
            tracing::error!(%error, "the messages of x-delayed-message exchanges are no longer being routed");
        }
    }));
}

/// Whether `exchange` is of this type.
pub fn holds_messages(broker: &Broker, exchange: &str) -> bool {
    let config = broker.open_exchange(exchange).and_then(|it| it.config());
    config.is_ok_and(|config| config.labels.contains_key(LABEL))
}

/// The message that holds a publish. `message` is what the publish would be if it were routed now.
pub fn hold(
    message: Message,
    properties: &Properties<'_>,
    address: &Address,
    session: &Session,
) -> Message {
    let due = message.options.and_then(|options| options.due);
    let mut held = Message {
        body: message.body,
        ..Message::null()
    }
    .header(NAMESPACE, &*session.negotiated.namespace);
    let mut list = Vec::new();
    properties.put(&mut list);
    let options = held.options.get_or_insert_default();
    options.due = due;
    options.via = Some(Via {
        exchange: address.exchange.clone(),
        routing_key: address.routing_key.clone(),
    });
    options.envelope = list.into();
    held
}

struct DueRouter {
    context: Rc<ShardContext>,
    holding: Producer,
}

impl DueRouter {
    async fn run(&self, holding: &Queue) -> Result<Infallible> {
        let consumer = holding.consumer()?;
        let options = LeaseOptions {
            is_endless: true,
            enough_bytes: 1 << 20,
            ..LeaseOptions::new(MAX_BATCH_MESSAGES)
        };
        loop {
            match consumer.lease_async(options).await {
                // The holding queue is fenced off, which its shard has logged.
                Err(error) if SegmentFault::is_about_file(&error) => {
                    self.context.host.sleep(FIRST_RETRY).await;
                }
                due => self.route_all(due?).await,
            }
        }
    }

    async fn route_all(&self, due: Vec<Delivery>) {
        let mut full = BTreeSet::new();
        let mut sent = Vec::new();
        for held in due {
            // A message that causes a panic is put off, so that it holds up no other.
            let routed = contained(&self.context, self.route(&held, &mut full)).await;
            match routed.unwrap_or(Ok(None)) {
                Ok(Some(confirms)) => sent.push((held, confirms)),
                Ok(None) => {
                    let delay = FIRST_RETRY
                        .saturating_mul(2_u32.saturating_pow(held.attempt()))
                        .min(LONGEST_RETRY);
                    held.nack_with(Nack::retry().delay(delay)).ok();
                }
                // Dropping the delivery has it tried again.
                Err(fault) => tracing::warn!(
                    cause = fault.cause,
                    "cannot route a delayed message; retrying"
                ),
            }
        }
        for (held, confirms) in sent {
            let mut is_stored = true;
            for confirm in confirms {
                is_stored &= confirm
                    .await
                    .err()
                    .is_none_or(|error| error.kind() == ErrorKind::NotFound);
            }
            if is_stored {
                held.ack().ok();
            }
        }
    }

    /// `full` has the queues that this batch has already timed out on. Returns `None` if the
    /// message is held for one queue, which still does not take it.
    async fn route(
        &self,
        held: &StoredMessage,
        full: &mut BTreeSet<TopicId>,
    ) -> Outcome<Option<Vec<Confirm<Published>>>> {
        let attributes = held.attributes();
        let list = attributes.envelope.unwrap_or_default();
        let body = held.body_bytes().unwrap_or_default();
        #[cfg(all(test, feature = "cli", feature = "schemas"))]
        crate::server::tests::faults::panic_if_asked(&body);
        let (mut message, copy_keys) =
            content::to_due_message(&Properties::parse(list)?, list, body)?;
        let via = via_of(held);
        let targets = self.targets(held, &via, &copy_keys, &message).await;
        message.options.get_or_insert_default().via = Some(via);

        let mut confirms = Vec::new();
        for target in targets {
            yield_if_due().await;
            let confirm = match self.send(&target, &message, full).await {
                Ok(confirm) => confirm,
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Err(_) if held.header(QUEUE).is_some() => return Ok(None),
                Err(error) => self.hold_for(&target, held, &error).await?,
            };
            confirms.push(confirm);
        }
        Ok(Some(confirms))
    }

    async fn targets(
        &self,
        held: &StoredMessage,
        via: &Via,
        copy_keys: &[String],
        message: &Message,
    ) -> Vec<Topic> {
        let text = |name| {
            held.header(name)
                .and_then(|value| value.as_str().map(str::to_owned))
        };
        let broker = self
            .context
            .broker
            .within(&text(NAMESPACE).unwrap_or_default());
        if let Some(queue) = text(QUEUE) {
            let is_same = |topic: &Topic| Some(topic.id().0.to_string()) == text(QUEUE_ID);
            return Vec::from_iter(broker.open_topic(&queue).ok().filter(is_same));
        }
        let headers = message.headers();
        Route::targets_by_keys(&broker, &via.exchange, &via.routing_key, copy_keys, headers)
            .await
            .unwrap_or_default()
    }

    async fn send(
        &self,
        target: &Topic,
        message: &Message,
        full: &mut BTreeSet<TopicId>,
    ) -> Result<Confirm<Published>> {
        let producer = target.producer();
        // With the least delay, messages that fall due together reach a waiting consumer before
        // they can overflow.
        let delayed = target
            .shared_config()
            .drops_for_room()
            .then(|| message.clone().delay(Duration::from_millis(1)));
        let message = delayed.as_ref().unwrap_or(message);
        if full.contains(&target.id()) {
            return Err(Error::new(ErrorKind::Full, "the queue is full"));
        }
        let sending = producer.send_async(message);
        if let Some(outcome) = self.context.timeout(ROOM_TIMEOUT, sending).await {
            return outcome;
        }
        // On a busy shard, the time may have gone into copying a large message.
        let outcome = producer.try_send_async(message).await;
        outcome.inspect_err(|_| _ = full.insert(target.id()))
    }

    /// Holds a publish again for one queue that did not take it, so that it delays no other queue's
    /// messages.
    async fn hold_for(
        &self,
        target: &Topic,
        held: &StoredMessage,
        error: &Error,
    ) -> Result<Confirm<Published>> {
        let is_full = matches!(
            error.kind(),
            ErrorKind::Full | ErrorKind::RateLimited | ErrorKind::DiskFull
        );
        if !is_full {
            tracing::warn!(
                %error,
                queue = target.name(),
                "a queue rejected a delayed message; the message is kept and will be retried"
            );
        }
        let again = held.to_message().delay(FIRST_RETRY);
        let mut again = again
            .header(QUEUE, target.name())
            .header(QUEUE_ID, target.id().0.to_string());
        let options = again.options.get_or_insert_default();
        options.via = Some(via_of(held));
        options.envelope = held.attributes().envelope.unwrap_or_default().into();
        self.holding.try_send_async(again).await
    }
}

fn via_of(held: &StoredMessage) -> Via {
    let exchange = held.exchange().unwrap_or_default().to_owned();
    Via {
        exchange,
        routing_key: held.routing_key().unwrap_or_default().to_owned(),
    }
}
