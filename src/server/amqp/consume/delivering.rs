//! Writes deliveries to a client, and gives each its delivery tag.
//!
//! A delivery is a lease that never runs out. It ends with its settlement, its channel, or the
//! broker. If it has a deadline, that ends its channel.

use std::convert::Infallible;
use std::rc::Rc;

use bytes::BufMut;

use super::unacked::TaggedDelivery;
use crate::broker::Delivery;
use crate::broker::subscription::{LeaseKind, Subscription};
use crate::model::error::Result;
use crate::model::gather::Gather;
use crate::server::amqp::connection::channel::Channel;
use crate::server::amqp::content::Outgoing;
use crate::server::amqp::topology::arguments::QueueAttributes;
use crate::server::amqp::wire::fields::Put;
use crate::server::amqp::wire::method::id;

/// About what a delivery's frames take beyond its message.
const FRAMING_BYTES: usize = 96;

/// The method that carries a delivery.
pub enum DeliveryMethod {
    Deliver { consumer_tag: Rc<[u8]> },
    GetOk { messages_left: u32 },
}

pub struct DeliveryWriter {
    pub channel: Rc<Channel>,
    pub method: DeliveryMethod,
    /// The consumer's own `x-consumer-timeout`, which takes the place of its queue's.
    pub timeout_ms: Option<u64>,
}

impl DeliveryWriter {
    /// Sends a queue's messages as they come. It ends only on an error.
    pub async fn push(&self, subscription: &Rc<Subscription>) -> Result<Infallible> {
        let session = &self.channel.session;
        loop {
            let deliveries = session
                .supervisor
                .next_push(subscription, &session.output)
                .await?;
            self.send(subscription, deliveries);
        }
    }

    pub fn send(&self, subscription: &Rc<Subscription>, deliveries: Vec<Delivery>) {
        let session = &self.channel.session;
        let queue = subscription.topic();
        let is_durable = queue.shared_config().is_durable();
        let attributes = QueueAttributes::of(queue);
        let is_quorum = attributes.is_quorum();
        let needs_ack = subscription.lease_kind() != LeaseKind::AutoAck;
        let timeout_ms = self.timeout_ms.or_else(|| attributes.consumer_timeout_ms());
        let deadline = self
            .channel
            .deadline_after(timeout_ms.filter(|_| needs_ack));
        let started_at = session.broker.shared().clock.started_at();
        let mut unacked = self.channel.unacked.borrow_mut();
        session.output.push_gathered(|out| {
            let sizes = deliveries.iter().map(|it| it.bytes.len() + FRAMING_BYTES);
            out.reserve(sizes.sum());
            subscription.push(deliveries, |delivery| {
                let returns = u64::from(delivery.attempt() - 1);
                let message = Outgoing {
                    is_durable,
                    count: (is_quorum && returns > 0).then_some(("x-delivery-count", returns)),
                    ..Outgoing::of(&delivery.bytes)
                };
                // A crash may have forgotten a lease, so any older message may have been seen.
                let is_redelivered = delivery.is_redelivery() || delivery.stored_at < started_at;
                let tag = self.put(out, &message, queue.name(), is_redelivered);
                if needs_ack {
                    unacked.add(TaggedDelivery {
                        tag,
                        subscription: subscription.clone(),
                        receipt: (!delivery.is_settled()).then(|| delivery.receipt()),
                        deadline,
                    });
                }
            });
        });
    }

    /// Writes one delivery, and returns its tag. `queue` stands in for a missing routing key.
    #[inline]
    pub fn put(
        &self,
        out: &mut Gather,
        message: &Outgoing<'_>,
        queue: &str,
        is_redelivered: bool,
    ) -> u64 {
        let framer = self.channel.framer();
        let tag = self.channel.delivered.get() + 1;
        self.channel.delivered.set(tag);
        let put_origin = |out: &mut Vec<u8>| {
            out.put_u64(tag);
            out.push(is_redelivered.into());
            out.put_short(message.attributes.exchange.unwrap_or_default());
            out.put_short(message.attributes.routing_key.unwrap_or(queue));
        };
        match &self.method {
            DeliveryMethod::Deliver { consumer_tag } => {
                framer.method(out.own(), id::DELIVER, |out| {
                    out.put_short(consumer_tag);
                    put_origin(out);
                })
            }
            DeliveryMethod::GetOk { messages_left } => {
                framer.method(out.own(), id::GET_OK, |out| {
                    put_origin(out);
                    out.put_u32(*messages_left);
                })
            }
        }
        message.put_content(framer, out);
        tag
    }
}
