//! A transactional channel, which holds its publishes and settlements back until a commit.
//!
//! As in RabbitMQ, the commit is not atomic. It does not use `broker::transactions`.

use futures_util::future::join_all;

use super::{Admission, Publish};
use crate::server::amqp::connection::channel::{Channel, Mode};
use crate::server::amqp::fault::{Outcome, refused, unless_missing};
use crate::shard::yield_if_due;

impl Channel {
    pub fn hold_for_commit(&self, publish: Publish, bytes: usize) -> Outcome<()> {
        let hold = self.session.hold(publish.memory_bytes(bytes))?;
        self.uncommitted.borrow_mut().push((publish, hold));
        Ok(())
    }

    /// The publishes are safe before any ack takes effect, so a crash in between repeats work and
    /// loses none.
    pub async fn commit(&self) -> Outcome<()> {
        self.check_transactional()?;
        let settled = self.settled.borrow().len();
        let mut is_refused = false;
        for (publish, _hold) in self.uncommitted.take() {
            is_refused = is_refused || self.send(publish).await? == Admission::Refused;
            yield_if_due().await;
        }
        self.session.confirms.drain().await;
        if is_refused {
            return refused("partial tx completion: a queue was full, and refused a message");
        }
        // Those that were read while a publish was blocked belong to the next transaction.
        let later = self.settled.borrow_mut().split_off(settled);
        let settling = self.apply_settlements();
        self.settled.replace(later);
        join_all(settling)
            .await
            .into_iter()
            .try_for_each(|outcome| unless_missing(outcome).map(drop))
    }

    /// The deliveries whose settlements it undoes stay with the client.
    pub fn roll_back(&self) {
        self.uncommitted.take();
        let deadlines = self
            .settled
            .borrow()
            .iter()
            .map(|(it, _)| it.deadline)
            .min();
        deadlines.inspect(|first| self.note_deadline(*first));
        self.unacked.borrow_mut().restore(
            self.settled
                .take()
                .into_iter()
                .map(|(delivery, _)| delivery),
        );
    }

    pub fn check_transactional(&self) -> Outcome<()> {
        if self.mode.get() == Mode::Transactions {
            Ok(())
        } else {
            refused("the channel is not transactional")
        }
    }
}
