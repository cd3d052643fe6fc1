//! Consumers' requests for leases, and their answers.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_channel::oneshot;

use super::queue::DeliveryQueue;
use crate::model::error::{Error, Result};
use crate::model::receipt::LeaseOptions;
use crate::model::time::Time;
use crate::partition::Offer;

/// A queue is searched for cancelled requests whenever it has doubled, from this length on.
const FIRST_PURGE_LENGTH: usize = 16;

/// Whether a request waits for a message to arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestWait {
    None,
    /// It does not wait, and its caller is likely to be back, so it is worth making offers ahead.
    Polling,
    /// It does not wait for a message to arrive, and waits for one that is being read from disk
    /// only until this time.
    Until(Time),
    Unlimited,
}

/// Dropping a request tells its caller that there is nothing. A caller cancels it by dropping the
/// other end of `reply`.
pub struct Request {
    pub options: LeaseOptions,
    pub wait: RequestWait,
    /// How many messages it may get, which a group's limits can make fewer than it asked for.
    pub credit: usize,
    /// Whether partitions other than the one it is assigned to may have messages.
    pub has_other_sources: bool,
    reply: oneshot::Sender<Result<Answer>>,
}

/// Leases from one partition.
#[derive(Default)]
pub struct Answer {
    pub offers: Vec<Offer>,
    /// True in a group that delivers at most once.
    pub are_settled: bool,
    /// False if another request now would find nothing.
    pub may_have_more: bool,
}

/// An answer that the shard has yet to send.
pub struct PendingAnswer {
    pub(super) request: Request,
    pub(super) answer: Answer,
    pub(super) queue: Arc<DeliveryQueue>,
}

/// Requests in the order that they came.
#[derive(Default)]
pub struct RequestQueue {
    requests: VecDeque<Request>,
    /// How many of them do not wait.
    non_waiting: u32,
    length_after_purge: u32,
}

impl Request {
    pub fn new(
        options: LeaseOptions,
        wait: RequestWait,
    ) -> (Self, oneshot::Receiver<Result<Answer>>) {
        let (reply, answer) = oneshot::channel();
        let request = Self {
            options,
            wait,
            credit: options.max_messages,
            has_other_sources: false,
            reply,
        };
        (request, answer)
    }

    pub fn waits(&self) -> bool {
        self.wait == RequestWait::Unlimited
    }

    fn deadline(&self) -> Time {
        match self.wait {
            RequestWait::Until(deadline) => deadline,
            _ => Time::NEVER,
        }
    }

    pub fn fail(self, reason: Error) {
        self.reply.send(Err(reason)).ok();
    }
}

impl PendingAnswer {
    pub fn send(self) {
        if let Err(Ok(unwanted)) = self.request.reply.send(Ok(self.answer)) {
            self.queue.give_back(unwanted);
        }
    }

    pub fn fail(self, reason: Error) {
        self.request.fail(reason);
    }
}

impl RequestQueue {
    pub fn push_back(&mut self, request: Request) {
        let purge_length = FIRST_PURGE_LENGTH.max(2 * self.length_after_purge as usize);
        if self.requests.len() >= purge_length {
            self.retain(|request| !request.reply.is_canceled());
            self.length_after_purge = self.requests.len() as u32;
        }
        self.non_waiting += u32::from(!request.waits());
        self.requests.push_back(request);
    }

    pub fn push_front(&mut self, request: Request) {
        self.non_waiting += u32::from(!request.waits());
        self.requests.push_front(request);
    }

    /// The oldest request that has not been cancelled.
    pub fn pop_front(&mut self) -> Option<Request> {
        loop {
            let request = self.requests.pop_front()?;
            self.non_waiting -= u32::from(!request.waits());
            if !request.reply.is_canceled() {
                return Some(request);
            }
        }
    }

    /// Whether any request has not been cancelled.
    pub fn has_live(&mut self) -> bool {
        self.pop_front().map(|it| self.push_front(it)).is_some()
    }

    pub fn has_non_waiting(&self) -> bool {
        self.non_waiting > 0
    }

    /// Tells those that do not wait that there is nothing.
    pub fn end_non_waiting(&mut self) {
        if self.has_non_waiting() {
            self.retain(Request::waits);
        }
    }

    /// Ends those whose time is up. Returns when the next one's will be.
    pub fn end_overdue(&mut self, now: Time) -> Time {
        if !self.has_non_waiting() {
            return Time::NEVER;
        }
        self.retain(|request| now < request.deadline());
        let deadlines = self.requests.iter().map(Request::deadline);
        deadlines.min().unwrap_or(Time::NEVER)
    }

    pub fn fail_all(&mut self, reason: &Error) {
        self.take_all().for_each(|it| it.fail(reason.clone()));
    }

    pub fn fail_non_waiting(&mut self, reason: &Error) {
        if self.has_non_waiting() {
            for request in self.take_all() {
                match request.waits() {
                    true => self.push_back(request),
                    false => request.fail(reason.clone()),
                }
            }
        }
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Request> + use<> {
        std::mem::take(self).requests.into_iter()
    }

    pub fn shrink(&mut self) {
        self.has_live();
        self.requests.shrink_to_fit();
    }

    fn retain(&mut self, keep: impl Fn(&Request) -> bool) {
        self.requests.retain(keep);
        self.non_waiting = self.requests.iter().filter(|it| !it.waits()).count() as u32;
    }
}

impl Extend<Request> for RequestQueue {
    fn extend<T: IntoIterator<Item = Request>>(&mut self, requests: T) {
        requests.into_iter().for_each(|it| self.push_back(it));
    }
}
