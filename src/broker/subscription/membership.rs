//! A subscription's entry among its topic's subscribers, which the topic's home shard keeps.

use std::cell::Cell;

use futures_channel::oneshot;

use crate::model::error::Result;
use crate::shard::subscribers::{Subscriber, SubscriberCommand, SubscriberStatus, SubscriptionId};
use crate::shard::{PartitionHandle, ShardRef};

/// Dropping it removes the entry.
pub struct Membership {
    id: SubscriptionId,
    home: ShardRef<PartitionHandle>,
    /// Only a subscriber with rules is told anything.
    statuses: Option<flume::Receiver<Result<SubscriberStatus>>>,
    status: Cell<SubscriberStatus>,
    /// What the home shard was told since the last status.
    is_blocked: Cell<Option<bool>>,
}

impl Membership {
    pub fn join(home: ShardRef<PartitionHandle>, subscriber: Subscriber) -> Self {
        let (sender, statuses) = subscriber.rules.map(|_| flume::unbounded()).unzip();
        let membership = Self {
            id: subscriber.id,
            home,
            status: Cell::new(SubscriberStatus {
                is_active: statuses.is_none(),
                ..SubscriberStatus::default()
            }),
            statuses,
            is_blocked: Cell::new(None),
        };
        membership.home.tell_subscribers(SubscriberCommand::Join {
            subscriber,
            statuses: sender,
        });
        membership
    }

    pub fn status(&self) -> SubscriberStatus {
        self.status.get()
    }

    /// Waits for the next status. It fails if the subscriber is refused, or the topic has ended.
    pub async fn next_status(&self) -> Result<SubscriberStatus> {
        let Some(statuses) = &self.statuses else {
            return std::future::pending().await;
        };
        let received = statuses.recv_async().await;
        let status = received.map_err(|_| self.home.admission().end_reason())??;
        self.status.set(status);
        self.is_blocked.set(None);
        Ok(status)
    }

    /// It costs a command only while a subscriber with a lower priority needs to know.
    #[inline]
    pub fn report_blocked(&self, is_blocked: bool) {
        if self.status().outranks_others
            && self.is_blocked.replace(Some(is_blocked)) != Some(is_blocked)
        {
            let id = self.id;
            self.home
                .tell_subscribers(SubscriberCommand::SetBlocked { id, is_blocked });
        }
    }

    /// Returns whether the caller must now delete the topic.
    pub async fn cancel(&self, deletes_if_last: bool) -> bool {
        let (reply, must_delete) = oneshot::channel();
        self.home.tell_subscribers(SubscriberCommand::Cancel {
            id: self.id,
            deletes_if_last,
            reply,
        });
        must_delete.await.unwrap_or(false)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.home
            .tell_subscribers(SubscriberCommand::Leave(self.id));
    }
}
