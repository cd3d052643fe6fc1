//! Acks, rejections and requeues.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use super::unacked::{DeliverySource, Held};
use crate::broker::Disconnect;
use crate::model::error::Result;
use crate::model::receipt::{Nack, Receipt, Verdict};
use crate::server::amqp::connection::channel::{Channel, Mode};
use crate::server::amqp::fault::Outcome;
use crate::server::amqp::topology::arguments::Traits;
use crate::server::amqp::wire::method::{Fate, Settle};

impl Channel {
    /// Outside a transaction, settlements gather until the connection has nothing more to read.
    #[inline]
    pub fn settle(self: &Rc<Self>, settle: Settle) -> Outcome<()> {
        let is_noted = self
            .link
            .unflushed
            .borrow()
            .as_ref()
            .is_some_and(|noted| Rc::ptr_eq(noted, self));
        if !is_noted && self.mode.get() != Mode::Transactions {
            self.link.flush_settlements();
            self.link.unflushed.replace(Some(self.clone()));
        }
        let mut settled = self.settled.borrow_mut();
        self.unacked
            .borrow_mut()
            .take(settle, |held| settled.push((held, settle.fate)))
    }

    /// The futures end once the settlements are durable. They take effect whether or not those are
    /// awaited.
    pub fn apply_settlements(&self) -> Vec<impl Future<Output = Result<Vec<u32>>> + use<>> {
        let verdict = |fate| match fate {
            Fate::Ack => Verdict::Ack,
            Fate::Requeue => Verdict::Nack(Nack::retry().reason("its consumer requeued it").into()),
            Fate::Reject => {
                Verdict::Nack(Nack::permanent().reason("its consumer rejected it").into())
            }
        };
        self.pass_on(self.settled.take(), verdict)
    }

    /// Gives back every delivery that has not been settled.
    pub fn requeue_all(&self, disconnect: Disconnect) {
        // By consumer, and by queue for what was got without one.
        let mut positions = HashMap::new();
        let mut by_source: Vec<(Rc<DeliverySource>, Vec<Receipt>)> = Vec::new();
        let unacked = self.unacked.borrow_mut().take_all();
        for Held {
            source, receipt, ..
        } in unacked
        {
            self.credit(&source, 1);
            let Some(receipt) = receipt else { continue };
            let key = (
                receipt.group,
                source.is_consumer.then_some(Rc::as_ptr(&source)),
            );
            let position = *positions.entry(key).or_insert(by_source.len());
            if position == by_source.len() {
                by_source.push((source, Vec::new()));
            }
            by_source[position].1.push(receipt);
        }
        for (source, receipts) in by_source {
            let Some(consumer) = &source.consumer else {
                continue;
            };
            if Traits::of(consumer.group().topic()).is_quorum() {
                // RabbitMQ defines such a queue's `x-delivery-count` and `x-delivery-limit` to
                // count every return.
                let nack = Nack::retry()
                    .delay(Duration::ZERO)
                    .reason("its consumer's channel gave it up");
                consumer
                    .settle_all(&receipts, &Verdict::Nack(nack.into()))
                    .ok();
            } else {
                consumer.return_unsettled(&receipts, disconnect);
            }
        }
    }

    fn pass_on<V: Fn(Fate) -> Verdict>(
        &self,
        settled: Vec<(Held, Fate)>,
        verdict: V,
    ) -> Vec<impl Future<Output = Result<Vec<u32>>> + use<V>> {
        let runs = settled.chunk_by(|(one, fate), (next, its)| {
            fate == its && Rc::ptr_eq(&one.source, &next.source)
        });
        let pass_on = |run: &[(Held, Fate)]| {
            let (Held { source, .. }, fate) = &run[0];
            self.credit(source, run.len());
            let receipts = Vec::from_iter(run.iter().filter_map(|(held, _)| held.receipt));
            // It fails only if the queue or the broker has gone, and the leases with it.
            source
                .consumer
                .as_ref()?
                .settle_all(&receipts, &verdict(*fate))
                .ok()
        };
        runs.filter_map(pass_on).collect()
    }
}
