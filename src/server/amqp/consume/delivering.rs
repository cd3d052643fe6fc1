//! Getting messages from a queue to a client.
//!
//! A delivery is a lease that never runs out. It ends with its settlement, its channel, or the
//! broker.

use std::rc::Rc;
use std::time::Duration;

use bytes::BufMut;

use super::unacked::{DeliverySource, Held};
use crate::broker::{Delivery, Topic};
use crate::model::error::Result;
use crate::model::limits::MAX_BATCH_MESSAGES;
use crate::model::receipt::{LeaseOptions, Receipt, Verdict};
use crate::server::amqp::connection::channel::Channel;
use crate::server::amqp::content::Outgoing;
use crate::server::amqp::topology::arguments::Traits;
use crate::server::amqp::topology::registry::Place;
use crate::server::amqp::wire::fields::Put;
use crate::server::amqp::wire::method::id;
use crate::server::output::PUSH_BYTES;

/// A burst has ended once a consumer has waited this long for more.
const LULL: Duration = Duration::from_millis(5);
/// Among rivals, a consumer asks for one message, and for this share of what it has had of the
/// burst. So they split a burst of any size evenly, and a long one still moves in batches.
const BURST_SHARE: usize = 16;

pub enum Route {
    Consumer(Rc<[u8]>),
    Get { left: u32 },
}

pub struct ConsumerTask {
    pub channel: Rc<Channel>,
    pub source: Rc<DeliverySource>,
    pub topic: Option<Topic>,
    pub needs_ack: bool,
    route: Route,
}

impl ConsumerTask {
    pub fn new(
        channel: Rc<Channel>,
        route: Route,
        source: DeliverySource,
        topic: Option<Topic>,
        needs_ack: bool,
    ) -> Self {
        Self {
            channel,
            source: Rc::new(source),
            topic,
            needs_ack,
            route,
        }
    }

    pub fn credit(&self) -> usize {
        if self.needs_ack {
            self.channel.credit_of(&self.source)
        } else {
            MAX_BATCH_MESSAGES
        }
    }

    /// Waits until the client can take more. Returns how many.
    pub async fn await_credit(&self) -> usize {
        loop {
            self.channel.link.output.room_for_bulk().await;
            match self.credit() {
                0 => self.source.credited.raised().await,
                credit => return credit,
            }
        }
    }

    pub async fn push(&self, place: &Place) -> Result<()> {
        let (link, mut burst) = (&self.channel.link, 0);
        let consumer = self
            .source
            .consumer
            .as_ref()
            .expect("a queue's feed has a consumer");
        loop {
            let share = if place.is_alone() {
                usize::MAX
            } else {
                1 + burst / BURST_SHARE
            };
            let options = LeaseOptions::new(self.await_credit().await.min(share));
            let asked_at = link.now();
            let leased = consumer
                .lease_async(LeaseOptions {
                    is_endless: true,
                    enough_bytes: PUSH_BYTES,
                    ..options
                })
                .await?;
            if let Some(leased) = link.context.keep_deliverable(leased, self.credit()).await {
                burst = leased.len()
                    + if link.now() - asked_at < LULL {
                        burst
                    } else {
                        0
                    };
                self.deliver(leased);
            }
        }
    }

    pub fn deliver(&self, leased: Vec<Delivery>) {
        let (link, topic) = (
            &self.channel.link,
            self.topic.as_ref().expect("leases come from a queue"),
        );
        let (is_durable, is_counted) = (
            topic.shared_config().is_durable(),
            Traits::of(topic).is_quorum(),
        );
        let (started_at, mut acked) = (link.broker.shared().clock.started_at(), Vec::new());
        link.output.push(|out| {
            out.reserve(
                leased
                    .iter()
                    .map(|delivery| delivery.bytes.len() + 96)
                    .sum(),
            );
            for delivery in leased {
                let returns = u64::from(delivery.attempt() - 1);
                let count = (is_counted && returns > 0).then_some(("x-delivery-count", returns));
                // A crash may have forgotten a lease, so what was there before it may have been
                // seen.
                let is_redelivered = delivery.is_redelivery() || delivery.stored_at < started_at;
                let receipt = (!delivery.is_settled()).then(|| delivery.receipt());
                self.put(
                    out,
                    &Outgoing {
                        is_durable,
                        count,
                        ..Outgoing::of(delivery.packed())
                    },
                    is_redelivered,
                    receipt,
                );
                acked.extend(receipt.filter(|_| !self.needs_ack));
                delivery.into_receipt();
            }
        });
        if let Some(consumer) = &self.source.consumer {
            consumer.settle_all(&acked, &Verdict::Ack).ok();
        }
    }

    /// Writes one delivery, and keeps it until it is settled.
    #[inline]
    pub fn put(
        &self,
        out: &mut Vec<u8>,
        message: &Outgoing<'_>,
        is_redelivered: bool,
        receipt: Option<Receipt>,
    ) {
        let (channel, tag) = (&self.channel, self.channel.delivered.get() + 1);
        channel.delivered.set(tag);
        let put_origin = |out: &mut Vec<u8>| {
            out.put_u64(tag);
            out.push(is_redelivered.into());
            out.put_short(message.attributes.exchange.unwrap_or_default());
            out.put_short(
                message
                    .attributes
                    .routing_key
                    .or(self.topic.as_ref().map(Topic::name))
                    .unwrap_or_default(),
            );
        };
        match &self.route {
            Route::Consumer(consumer) => channel.framer().method(out, id::DELIVER, |out| {
                out.put_short(consumer);
                put_origin(out);
            }),
            Route::Get { left } => channel.framer().method(out, id::GET_OK, |out| {
                put_origin(out);
                out.put_u32(*left);
            }),
        }
        message.put_content(channel.framer(), out);
        if self.needs_ack {
            channel.unacked.borrow_mut().add(Held {
                tag,
                source: self.source.clone(),
                receipt,
            });
            self.source.unacked.update(|unacked| unacked + 1);
            channel
                .prefetch
                .unacked
                .update(|unacked| unacked + usize::from(self.source.is_consumer));
        }
    }
}
