//! What can be asked about all of a topic's subscribers: who they are, and whether the topic is
//! still in use.

use futures_channel::oneshot;

use crate::broker::Topic;
use crate::model::error::Result;
use crate::model::time::Time;
use crate::shard::subscribers::{Subscriber, SubscriberCommand};
use crate::shard::{PartitionHandle, ShardRef};

pub struct TopicUsage {
    home: ShardRef<PartitionHandle>,
}

impl TopicUsage {
    pub fn of(topic: &Topic) -> Self {
        Self { home: topic.home() }
    }

    /// Oldest first.
    pub async fn subscribers(&self) -> Result<Vec<Subscriber>> {
        self.ask(SubscriberCommand::List).await
    }

    /// Counts as a use of the topic, whether or not the future is awaited. That gives the number of
    /// subscribers with rules, or `None` if the topic is being deleted.
    pub fn note_use(&self) -> impl Future<Output = Option<usize>> + use<> {
        let (reply, consumers) = oneshot::channel();
        self.home
            .tell_subscribers(SubscriberCommand::NoteUse(reply));
        async { consumers.await.ok() }
    }

    /// Starts to track the topic's uses. The future ends when the topic is deleted, or when
    /// another caller takes over.
    pub fn watch(&self) -> impl Future + Unpin + use<> {
        let (watcher, ended) = oneshot::channel();
        self.home
            .tell_subscribers(SubscriberCommand::WatchUse(watcher));
        ended
    }

    /// The earliest time at which a watched topic can have been unused for `idle_ms`. `None` means
    /// that it has been. It then takes no subscriber, and the caller must delete it.
    pub async fn check_unused(&self, idle_ms: u64) -> Result<Option<Time>> {
        self.ask(|reply| SubscriberCommand::CheckUnused { idle_ms, reply })
            .await
    }

    /// For a caller that was told to delete the topic, and could not.
    pub fn cancel_deletion(&self) {
        self.home
            .tell_subscribers(SubscriberCommand::CancelDeletion);
    }

    async fn ask<T>(
        &self,
        command: impl FnOnce(oneshot::Sender<T>) -> SubscriberCommand,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.home.tell_subscribers(command(reply));
        answer.await.map_err(|_| self.home.admission().end_reason())
    }
}
