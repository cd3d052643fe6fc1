//! What can be asked about all of a topic's subscribers: who they are, and whether the topic is
//! still in use.

use futures_channel::oneshot;

use crate::broker::Topic;
use crate::model::error::Result;
use crate::model::rights::Right;
use crate::model::time::Time;
use crate::shard::subscribers::{Subscriber, SubscriberCommand};

pub struct TopicUsage<'a>(&'a Topic);

impl<'a> TopicUsage<'a> {
    pub fn of(topic: &'a Topic) -> Self {
        Self(topic)
    }

    /// Oldest first.
    pub async fn subscribers(&self) -> Result<Vec<Subscriber>> {
        self.0.broker().access().require_to_watch(self.0.name())?;
        self.ask(SubscriberCommand::List).await
    }

    /// Closes the connection with this id, if it has a subscription to the topic. Returns whether
    /// it has.
    pub async fn disconnect(&self, owner_id: &str) -> Result<bool> {
        self.0.require(Right::Admin)?;
        let subscribers = self.subscribers().await?;
        let Some(found) = subscribers
            .iter()
            .find(|it| it.owner.id.to_string() == owner_id)
        else {
            return Ok(false);
        };
        found.owner.close();
        self.0.audit("disconnect", found.group.as_deref(), 0);
        Ok(true)
    }

    /// Counts as a use of the topic, whether or not the future is awaited. That gives the number of
    /// subscribers with rules, or `None` if the topic is being deleted.
    pub fn note_use(&self) -> impl Future<Output = Option<usize>> + use<> {
        let (reply, consumers) = oneshot::channel();
        self.0
            .home()
            .tell_subscribers(SubscriberCommand::NoteUse(reply));
        async { consumers.await.ok() }
    }

    /// Starts to track the topic's uses. The future ends when the topic is deleted, or when
    /// another caller takes over.
    pub fn watch(&self) -> impl Future + Unpin + use<> {
        let (watcher, ended) = oneshot::channel();
        self.0
            .home()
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
        self.0
            .home()
            .tell_subscribers(SubscriberCommand::CancelDeletion);
    }

    async fn ask<T>(
        &self,
        command: impl FnOnce(oneshot::Sender<T>) -> SubscriberCommand,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.0.home().tell_subscribers(command(reply));
        let ended = |_| self.0.state().admission().end_reason();
        answer.await.map_err(ended)
    }
}
