//! Getting a group's messages to its consumers, and their settlements back.
//!
//! A consumer gets messages in one of two ways:
//!
//! - It sends a **request**, and a partition answers with leases. Every front end does this.
//! - A library thread can also claim an **offer**, which a partition has put in its
//!   [`DeliveryQueue`](queue::DeliveryQueue) ahead of demand. An offer is not a lease: the
//!   partition can take it back at any time before it is claimed.
//!
//! Every request goes to the topic's first partition. If the group has several partitions or a
//! limit, a [`Scheduler`](scheduler::Scheduler) there decides which partition answers, and with how
//! many messages. In each partition, a [`Dispatcher`](dispatcher::Dispatcher) does the work.

mod claim;
pub(super) mod dispatcher;
pub(super) mod dispatchers;
mod group;
#[cfg(test)]
mod models;
mod queue;
mod requests;
mod scheduler;

pub use self::claim::Claim;
pub use self::group::{ConsumerGuard, GroupHandle, Leased, ReadyGuard};
pub(super) use self::requests::PendingAnswer;
pub use self::requests::RequestWait;
use self::requests::{Answer, Request};
use self::scheduler::Report;
use super::promise::{BatchEntry, Resolver};
use crate::model::error::Error;
use crate::partition::Settlement;

/// The places in a batch of the settlements whose leases had ended.
pub type Stale = Vec<u32>;

/// What is sent to a group's dispatcher in one partition.
pub enum GroupCommand {
    /// Something waits in the group's delivery queue.
    Poll,
    /// From a consumer, to the first partition.
    Request(Request),
    /// From the scheduler.
    Assign(Request),
    /// To the scheduler.
    Report(Box<Report>),
    Settle(SettlementBatch),
    /// The consumer that asked for these messages has left.
    GiveBack(Answer),
}

/// Settlements for one partition, which share one promise.
#[derive(Default)]
pub struct SettlementBatch {
    settlements: Vec<Settlement>,
    resolver: Resolver<Stale>,
    sync: SyncTiming,
}

/// When a settlement is made durable. It takes effect at once either way.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum SyncTiming {
    /// With the next sync, or within a few milliseconds.
    #[default]
    Deferred,
    AtOnce,
}

/// Whether a partition has more for a group.
#[derive(Clone, Debug, PartialEq)]
enum Availability {
    /// Nothing can go out until something changes.
    Empty,
    /// There may be more to give.
    Ready,
    /// The partition is reading or indexing, and will report again.
    Working,
    /// The next message cannot be read.
    Failed(Error),
}

impl GroupCommand {
    pub fn refuse(self, reason: Error) {
        match self {
            Self::Request(request) | Self::Assign(request) => request.fail(reason),
            Self::Report(report) => {
                for request in report.unanswered {
                    request.fail(reason.clone());
                }
            }
            Self::Settle(batch) => batch.resolver.resolve(Err(reason)),
            Self::Poll | Self::GiveBack(_) => {}
        }
    }
}

impl SettlementBatch {
    /// Returns the place of the first.
    #[inline]
    pub fn add(
        &mut self,
        settlements: impl IntoIterator<Item = Settlement>,
        sync: SyncTiming,
    ) -> BatchEntry<Stale> {
        self.sync = self.sync.max(sync);
        let place = self.settlements.len() as u32;
        self.settlements.extend(settlements);
        BatchEntry {
            batch: self.resolver.promise(),
            place,
        }
    }
}
