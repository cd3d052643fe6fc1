//! Declaring, finding, purging and deleting queues. A stream is a topic that is not a queue.

use std::time::Duration;

use super::arguments::{QueueAttributes, queue_config};
use super::{VirtualHost, lifetimes};
use crate::broker::subscription::TopicUsage;
use crate::broker::{Queue, Topic};
use crate::model::config::{QueueConfig, Retention, amqp};
use crate::model::rights::Right;
use crate::server::amqp::fault::{Code, Outcome, refused, unless_missing};
use crate::server::amqp::generated_name;
use crate::server::amqp::wire::method::Declared;

/// How soon a declare looks again at a queue that is being deleted.
const DELETION_RETRY: Duration = Duration::from_millis(1);

pub struct QueueCounts {
    pub name: String,
    pub messages: u32,
    pub consumers: u32,
}

/// RabbitMQ takes line ends out of names, since they are there by mistake.
pub fn strip_line_ends(name: &str) -> String {
    name.replace(['\r', '\n'], "")
}

pub fn check_unreserved(what: &str, name: &str) -> Outcome<()> {
    match name.starts_with("amq.") {
        true => Err(Code::AccessRefused.because(format!(
            "{what} name '{name}' has the reserved prefix 'amq.'"
        ))),
        false => Ok(()),
    }
}

pub fn as_queue(topic: &Topic, action: &str) -> Outcome<Queue> {
    let unfit = |_| {
        Code::NotImplemented.because(format!(
            "'{}' is a stream, which does not support {action}",
            topic.name()
        ))
    };
    Queue::of(topic.clone()).map_err(unfit)
}

pub async fn count_messages(topic: &Topic) -> Outcome<u32> {
    let count = match Queue::of(topic.clone()) {
        Ok(queue) => queue.count_visible().await?,
        Err(_) => topic.stats_async().await?.messages,
    };
    Ok(count.try_into().unwrap_or(u32::MAX))
}

fn locked(name: &str) -> crate::server::amqp::Fault {
    Code::ResourceLocked.because(format!(
        "cannot obtain exclusive access to locked queue '{name}'"
    ))
}

impl VirtualHost {
    /// Opens a queue that is not another connection's.
    pub fn open_queue(&self, name: &str) -> Outcome<Topic> {
        let Some(topic) = unless_missing(self.broker.open_topic(name))? else {
            return Err(
                Code::NotFound.because(format!("no queue '{name}' in vhost '{}'", self.name()))
            );
        };
        if QueueAttributes::of(&topic)
            .owner()
            .is_some_and(|owner| owner != self.client_id)
        {
            Err(locked(name))
        } else {
            Ok(topic)
        }
    }

    pub async fn declare_queue(
        &self,
        mut declared: Declared<'_>,
        is_exclusive: bool,
    ) -> Outcome<QueueCounts> {
        let name = match strip_line_ends(declared.name) {
            name if declared.is_passive => name,
            name if name.is_empty() => generated_name("amq.gen-"),
            name => check_unreserved("queue", &name).map(|()| name)?,
        };
        if !declared.is_passive {
            self.broker.access().require(Right::Declare, &name)?;
            if let Ok(topic) = self.broker.open_topic(&name) {
                QueueAttributes::of(&topic).imply_type(&mut declared.arguments);
            }
        }
        let config = || {
            queue_config(
                &declared,
                is_exclusive.then_some(&self.client_id),
                self.broker.epoch().0,
            )
        };
        loop {
            let topic = match self.open_queue(&name) {
                Err(fault) if fault.code == Code::NotFound && !declared.is_passive => {
                    let mut config = config()?;
                    if let Some(user) = self.broker.access().user().filter(|_| is_exclusive) {
                        let label = amqp::EXCLUSIVE_USER_LABEL.to_owned();
                        config.topic.labels.insert(label, user.to_owned());
                    }
                    self.create(&name, config).await?
                }
                opened => opened?,
            };
            if let Some(consumers) = TopicUsage::of(&topic).note_use().await {
                let traits = QueueAttributes::of(&topic);
                if !declared.is_passive && traits.owner() != is_exclusive.then_some(&self.client_id)
                {
                    return Err(locked(&name));
                }
                if !declared.is_passive {
                    let group = Queue::of(topic.clone()).ok().map(|it| it.config().group);
                    traits.check_fit(&name, &config()?, group.as_ref())?;
                }
                if let Some(messages) = unless_missing(count_messages(&topic).await)? {
                    return Ok(QueueCounts {
                        name,
                        messages,
                        consumers: consumers as u32,
                    });
                }
            }
            if self.broker.shared().is_stopping() {
                return Err(self.broker.shared().stop_reason().into());
            }
            self.context.host.sleep(DELETION_RETRY).await;
        }
    }

    /// Another connection may have made it first, and not as `config` says.
    async fn create(&self, name: &str, config: QueueConfig) -> Outcome<Topic> {
        let topic = match config.topic.retention {
            Retention::Acked => self.broker.queue_async(name, config).await?.topic().clone(),
            Retention::Limits | Retention::Compacted => {
                self.broker.topic_async(name, config.topic).await?
            }
        };
        if QueueAttributes::of(&topic).owner() == Some(&self.client_id) {
            self.exclusive
                .borrow_mut()
                .insert(name.to_owned(), topic.clone());
        }
        lifetimes::expire_when_unused(&self.context, &topic);
        Ok(topic)
    }

    pub async fn purge_queue(&self, name: &str) -> Outcome<u32> {
        let purged = as_queue(&self.open_queue(name)?, "purge")?
            .purge_waiting()
            .await?;
        Ok(purged.try_into().unwrap_or(u32::MAX))
    }

    /// Returns how many messages it had.
    pub async fn delete_queue(&self, name: &str, if_unused: bool, if_empty: bool) -> Outcome<u32> {
        self.broker.access().require(Right::Declare, name)?;
        match unless_missing(self.open_queue(name))? {
            Some(topic) => self.delete_opened(&topic, if_unused, if_empty).await,
            None => Ok(0),
        }
    }

    /// The same, also for a queue that is exclusive to another client.
    pub async fn delete_opened(
        &self,
        topic: &Topic,
        if_unused: bool,
        if_empty: bool,
    ) -> Outcome<u32> {
        let name = topic.name();
        let messages = unless_missing(count_messages(topic).await)?.unwrap_or(0);
        if if_empty && messages > 0 {
            return refused(format!("queue '{name}' is not empty"));
        }
        if if_unused && TopicUsage::of(topic).note_use().await > Some(0) {
            return refused(format!("queue '{name}' is in use"));
        }
        unless_missing(topic.delete_async().await)?;
        self.exclusive.borrow_mut().remove(name);
        Ok(messages)
    }
}
