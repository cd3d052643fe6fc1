//! Acks, rejections and requeues.

use std::collections::HashMap;
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::join_all;

use super::unacked::TaggedDelivery;
use crate::broker::subscription::{Disconnect, Subscription};
use crate::model::error::Result;
use crate::model::receipt::{Nack, Receipt, Verdict};
use crate::server::amqp::connection::channel::{Channel, Mode};
use crate::server::amqp::fault::Outcome;
use crate::server::amqp::wire::method::{Settle, SettleAction};

impl Channel {
    /// Outside a transaction, settlements gather until the connection has nothing more to read.
    #[inline]
    pub fn settle(self: &Rc<Self>, settle: Settle) -> Outcome<()> {
        let is_noted = self
            .session
            .unflushed
            .borrow()
            .as_ref()
            .is_some_and(|noted| Rc::ptr_eq(noted, self));
        if !is_noted && self.mode.get() != Mode::Transactions {
            self.session.flush_settlements();
            self.session.unflushed.replace(Some(self.clone()));
        }
        let mut settled = self.settled.borrow_mut();
        self.unacked
            .borrow_mut()
            .take(settle, |delivery| settled.push((delivery, settle.action)))
    }

    /// Passes on the settlements that have gathered. Other settlements are bounded by the messages
    /// in memory, but a message can be requeued again and again before the first time is durable.
    pub fn flush_settlements(&self) {
        let is_requeue = |(_, action): &&(_, SettleAction)| *action == SettleAction::Requeue;
        let requeues = self.settled.borrow().iter().filter(is_requeue).count();
        let settling = self.apply_settlements();
        if requeues > 0 {
            self.session
                .requeues
                .spawn(requeues, join_all(settling).map(drop));
        }
    }

    /// The futures end once the settlements are durable. They take effect whether or not those are
    /// awaited.
    pub fn apply_settlements(&self) -> Vec<impl Future<Output = Result<Vec<u32>>> + use<>> {
        let settled = self.settled.take();
        let alike = settled.chunk_by(|(one, action), (next, next_action)| {
            action == next_action && Rc::ptr_eq(&one.subscription, &next.subscription)
        });
        let mut settling = Vec::new();
        for deliveries in alike {
            let (TaggedDelivery { subscription, .. }, action) = &deliveries[0];
            let receipts = take_receipts(subscription, deliveries.iter().map(|(it, _)| it));
            if !receipts.is_empty() {
                // It fails only if the queue or the broker has gone, and the leases with it.
                settling.extend(subscription.settle(&receipts, &verdict(*action)));
                self.getters.borrow_mut().note_settled(subscription);
                if *action != SettleAction::Ack {
                    self.note_failures(subscription, *action == SettleAction::Reject);
                }
            }
        }
        settling
    }

    fn note_failures(&self, subscription: &Subscription, are_permanent: bool) {
        let queue = subscription.consumer().group();
        if queue.may_dead_letter(are_permanent) {
            let mut queues = self.session.failed_in.borrow_mut();
            queues.entry(queue.id()).or_insert_with(|| queue.clone());
        }
    }

    /// Gives back every delivery that has not been settled.
    pub fn requeue_all(&self, disconnect: Disconnect) {
        // By subscription, in the order of their oldest deliveries.
        let mut places = HashMap::new();
        let mut lists: Vec<Vec<TaggedDelivery>> = Vec::new();
        for delivery in self.unacked.borrow_mut().take_all() {
            let key = Rc::as_ptr(&delivery.subscription);
            let place = *places.entry(key).or_insert(lists.len());
            match lists.get_mut(place) {
                Some(list) => list.push(delivery),
                None => lists.push(vec![delivery]),
            }
        }
        for deliveries in lists {
            let subscription = &deliveries[0].subscription;
            let receipts = take_receipts(subscription, deliveries.iter());
            if !receipts.is_empty() {
                subscription.requeue(&receipts, disconnect);
                self.note_failures(subscription, false);
                self.getters.borrow_mut().note_settled(subscription);
            }
        }
    }
}

/// The receipts of `deliveries`. For those that have none, it restores the credit.
fn take_receipts<'a>(
    subscription: &Subscription,
    deliveries: impl ExactSizeIterator<Item = &'a TaggedDelivery>,
) -> Vec<Receipt> {
    let count = deliveries.len();
    let mut receipts = Vec::with_capacity(count);
    receipts.extend(deliveries.filter_map(|delivery| delivery.receipt));
    subscription.restore_credit(count - receipts.len());
    receipts
}

fn verdict(action: SettleAction) -> Verdict {
    match action {
        SettleAction::Ack => Verdict::Ack,
        SettleAction::Requeue => {
            Verdict::Nack(Nack::retry().reason("its consumer requeued it").into())
        }
        SettleAction::Reject => {
            Verdict::Nack(Nack::permanent().reason("its consumer rejected it").into())
        }
    }
}
