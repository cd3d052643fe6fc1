//! An operation between its call and its reply.

use futures_channel::oneshot;

use super::{Operation, Reply, Request};
use crate::model::error::{Error, Result};
use crate::shard::promise::unanswered;

/// An operation on its way to a partition, or stalled there.
pub struct PendingOperation {
    pub operation: Operation,
    reply: oneshot::Sender<Result<Reply>>,
    /// It has stalled on an offer. Offers are made again while it waits, so each try recalls them.
    pub has_met_offer: bool,
}

/// An operation that has run, and whose reply may have to wait for the journal.
pub struct FinishedOperation {
    reply: oneshot::Sender<Result<Reply>>,
    outcome: Result<Reply>,
}

impl PendingOperation {
    pub fn new<R: Request>(
        request: R,
    ) -> (Self, impl Future<Output = Result<R::Reply>> + Send + use<R>) {
        let (reply, replied) = oneshot::channel();
        let pending = Self {
            operation: request.into(),
            reply,
            has_met_offer: false,
        };
        let replied = async move {
            replied
                .await
                .map_err(|_| unanswered())?
                .map(R::unwrap_reply)
        };
        (pending, replied)
    }

    pub fn is_cancelled(&self) -> bool {
        self.reply.is_canceled()
    }

    pub fn finish(self, outcome: Result<Reply>) -> FinishedOperation {
        FinishedOperation {
            reply: self.reply,
            outcome,
        }
    }

    pub fn refuse(self, reason: Error) {
        self.finish(Err(reason)).send();
    }
}

impl FinishedOperation {
    pub fn send(self) {
        self.reply.send(self.outcome).ok();
    }

    pub fn fail(self, reason: Error) {
        self.reply.send(Err(reason)).ok();
    }
}
