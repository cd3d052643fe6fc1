//! `x-consumer-timeout`: closes a channel that has kept a delivery unacked for too long.
//!
//! Invariant: no channel is closed while the connection is in the middle of a method or a publish.
//! The ack may be waiting unread behind that.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::select;

use super::Connection;
use super::channel::Channel;
use super::session::put_close;
use crate::broker::subscription::Disconnect;
use crate::model::time::Time;
use crate::server::amqp::fault::Code;
use crate::server::amqp::wire::method::id;

/// Each check may look at every unacked delivery, so there is at least this long between two.
const CHECK_GAP: Duration = Duration::from_millis(100);

impl Channel {
    /// When deliveries that are made now must have been acked.
    pub fn deadline_after(&self, timeout_ms: Option<u64>) -> Time {
        let Some(timeout_ms) = timeout_ms else {
            return Time::NEVER;
        };
        let deadline = self.session.broker.shared().now().plus_ms(timeout_ms);
        self.note_deadline(deadline);
        deadline
    }

    pub fn note_deadline(&self, deadline: Time) {
        if deadline < self.ack_deadline.get() {
            self.ack_deadline.set(deadline);
            self.session.ack_deadline_set.raise();
        }
    }

    fn is_overdue(&self, now: Time) -> bool {
        if self.ack_deadline.get() <= now {
            self.ack_deadline
                .set(self.unacked.borrow().first_deadline());
        }
        self.ack_deadline.get() <= now
    }
}

impl Connection {
    /// Never returns.
    pub async fn enforce_ack_deadlines(&self) {
        let session = &self.session;
        let host = &session.context.host;
        let now = || session.broker.shared().now();
        loop {
            let deadlines = self
                .open_channels()
                .into_iter()
                .map(|it| it.ack_deadline.get());
            match deadlines.min().filter(|first| *first != Time::NEVER) {
                Some(first) => {
                    let sleep = pin!(host.sleep(first - now()));
                    select(sleep, session.ack_deadline_set.raised()).await;
                }
                None => session.ack_deadline_set.raised().await,
            }
            host.sleep(CHECK_GAP).await;
            let is_overdue = |it: &Rc<Channel>| !self.is_busy.get() && it.is_overdue(now());
            while let Some(channel) = self.open_channels().into_iter().find(is_overdue) {
                self.close_overdue(&channel).await;
            }
        }
    }

    async fn close_overdue(&self, channel: &Channel) {
        let number = channel.number;
        let fault = Code::PreconditionFailed.because(format!(
            "delivery acknowledgement on channel {number} timed out; ack sooner, or raise x-consumer-timeout"
        ));
        let user = self.session.broker.access().user();
        tracing::warn!(user, connection = %self.session.owner.id, "{}", fault.cause);
        self.channels.borrow_mut().insert(number, None);
        (self.session).send(number, id::CHANNEL_CLOSE, |out| put_close(&fault, out));
        channel.close(Disconnect::Lost).await;
    }
}
