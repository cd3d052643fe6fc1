//! `basic.get`: one message, on request.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::delivering::{DeliveryMethod, DeliveryWriter};
use crate::broker::Queue;
use crate::broker::subscription::{LeaseKind, Subscription, TopicUsage};
use crate::model::ids::TopicId;
use crate::server::amqp::connection::channel::Channel;
use crate::server::amqp::fault::Outcome;
use crate::server::amqp::topology::arguments::QueueAttributes;
use crate::server::amqp::topology::queues::as_queue;
use crate::server::amqp::wire::fields::Put;
use crate::server::amqp::wire::method::id;
use crate::server::memory::MemoryWait;

/// The subscriptions that a channel's gets go through, one for each queue.
#[derive(Default)]
pub struct Getters {
    /// Those that have unacked deliveries.
    holding: BTreeMap<TopicId, Rc<Subscription>>,
    /// The next get is likely to need it again.
    last: Option<Rc<Subscription>>,
}

impl Getters {
    fn find(&self, queue: TopicId, lease_kind: LeaseKind) -> Option<Rc<Subscription>> {
        let mut known = self.holding.get(&queue).into_iter().chain(&self.last);
        let found = known.find(|it| it.topic().id() == queue && it.lease_kind() == lease_kind);
        found.cloned()
    }

    pub fn hold_messages_of(&self, queue: TopicId) -> bool {
        self.holding.contains_key(&queue)
    }

    fn remember(&mut self, subscription: Rc<Subscription>) {
        if subscription.has_leases() {
            let queue = subscription.topic().id();
            self.holding.insert(queue, subscription.clone());
        }
        self.last = Some(subscription);
    }

    /// To be called when any of the channel's subscriptions has had deliveries settled.
    pub fn note_settled(&mut self, subscription: &Rc<Subscription>) {
        if !self.holding.is_empty() && !subscription.has_leases() {
            let queue = subscription.topic().id();
            if (self.holding.get(&queue)).is_some_and(|held| Rc::ptr_eq(held, subscription)) {
                self.holding.remove(&queue);
            }
        }
    }
}

impl Channel {
    pub async fn get(self: &Rc<Self>, name: &str, needs_ack: bool) -> Outcome<()> {
        let topic = self.session.vhost.open_queue(name)?;
        let queue = as_queue(&topic, "basic.get")?;
        let subscription = self.getter_for(&queue, needs_ack)?;
        if QueueAttributes::of(&topic).expires_after_ms().is_some() {
            drop(TopicUsage::of(&topic).note_use());
        }
        self.session.output.await_writable().await;
        let options = subscription.lease_options(1);
        let supervisor = &self.session.supervisor;
        let consumer = subscription.consumer();
        let (leased, messages_left) = loop {
            supervisor
                .before_lease(consumer, MemoryWait::Unbounded)
                .await?;
            let leased = consumer.try_lease_async(options).await?;
            if leased.is_empty() {
                break (leased, 0);
            }
            let left = queue.count_visible().await?.try_into().unwrap_or(u32::MAX);
            if let Some(kept) = supervisor
                .keep_deliverable(leased, MemoryWait::Unbounded)
                .await?
            {
                break (kept, left);
            }
        };
        if leased.is_empty() {
            self.session
                .send(self.number, id::GET_EMPTY, |out| out.put_short(""));
        } else {
            let writer = DeliveryWriter {
                channel: self.clone(),
                method: DeliveryMethod::GetOk { messages_left },
                timeout_ms: None,
            };
            writer.send(&subscription, leased);
        }
        self.getters.borrow_mut().remember(subscription);
        Ok(())
    }

    /// A get is held to no prefetch, and does not count as a consumer.
    fn getter_for(&self, queue: &Queue, needs_ack: bool) -> Outcome<Rc<Subscription>> {
        let options = self.subscription_options(queue.topic(), needs_ack);
        let queue_id = queue.topic().id();
        match self.getters.borrow().find(queue_id, options.lease_kind) {
            Some(known) => Ok(known),
            None => Ok(Rc::new(Subscription::to_group(queue, options)?)),
        }
    }
}
