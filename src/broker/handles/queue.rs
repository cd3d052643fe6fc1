//! A queue: a topic and its one group, as one handle.

use std::ops::Deref;

use crate::blocking::blocking_forms;
use crate::broker::{Group, Producer, Topic};
use crate::model::config::QueueConfig;
use crate::model::error::{Error, ErrorKind, Result};

/// A work queue. A queue is a topic that keeps each message until it is settled, together with a
/// single group named `default`.
///
/// A `Queue` dereferences to that [`Group`], so you can call [`consumer`](Group::consumer),
/// [`stats`](Group::stats), [`purge`](Group::purge), [`replay`](Group::replay) and the other group
/// methods on it.
#[derive(Clone, Debug)]
pub struct Queue {
    group: Group,
}

impl Queue {
    pub(crate) fn of(topic: Topic) -> Result<Self> {
        let state = topic.state_owned();
        let group = state
            .queue_group()
            .ok_or_else(|| not_a_queue(topic.name()))?;
        Ok(Self {
            group: Group::new(topic, group),
        })
    }

    /// The queue's name.
    pub fn name(&self) -> &str {
        self.topic().name()
    }

    /// The queue's current settings.
    pub fn config(&self) -> QueueConfig {
        QueueConfig {
            topic: self.topic().config(),
            group: self.group.config(),
        }
    }

    /// Creates a producer that publishes to this queue.
    pub fn producer(&self) -> Producer {
        self.topic().producer()
    }

    /// Replaces all of the queue's settings while it is in use. To change only some settings, start
    /// from the value that [`config`](Self::config) returns.
    pub async fn configure_async(&self, config: QueueConfig) -> Result<()> {
        self.topic()
            .broker()
            .declare_queue(self.name(), Some(self.topic()), |_| Ok(config))
            .await
            .map(drop)
    }

    /// Deletes the queue and its messages. Its dead-letter queue is not deleted.
    pub async fn delete_async(&self) -> Result<()> {
        self.topic().delete_async().await
    }
}

blocking_forms!(Queue {
    configure = configure_async(config: QueueConfig) -> Result<()>;
    delete = delete_async() -> Result<()>;
});

impl Deref for Queue {
    type Target = Group;

    fn deref(&self) -> &Group {
        &self.group
    }
}

pub(in crate::broker) fn not_a_queue(name: &str) -> Error {
    Error::new(
        ErrorKind::Conflict,
        format!("{name:?} is a topic, not a queue; use it as a topic, or choose another name"),
    )
}
