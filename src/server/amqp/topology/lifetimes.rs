//! The queues and exchanges that end by themselves: with their last consumer, their connection,
//! disuse or the broker.

use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{Either, join_all, select};

use super::arguments::{Labels, QueueAttributes, TRANSIENT};
use crate::broker::subscription::TopicUsage;
use crate::broker::{Broker, Exchange, Topic};
use crate::model::config::amqp::EXPIRES;
use crate::model::error::{Error, ErrorKind, Result};
use crate::server::context::ShardContext;
use crate::server::supervisor::contained;

/// Deletes a queue on the broker's authority, since whoever declared it asked for that.
pub async fn delete_unused(queue: &Topic) {
    if let Err(error) = queue.unrestricted().delete_async().await
        && !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Closed)
    {
        tracing::warn!(
            %error,
            queue = queue.name(),
            "cannot delete an expired or auto-delete queue"
        );
        TopicUsage::of(queue).cancel_deletion();
    }
}

/// Starts the task that deletes a queue with `x-expires`, in place of any that it has.
pub fn expire_when_unused(context: &Rc<ShardContext>, queue: &Topic) {
    if QueueAttributes::of(queue).expires_after_ms().is_none() {
        return;
    }
    let replaced_or_deleted = TopicUsage::of(queue).watch();
    let host = context.host.clone();
    let context = context.clone();
    let queue = queue.clone();
    host.spawn(Box::pin(async move {
        let usage = TopicUsage::of(&queue);
        let expired = pin!(async {
            // A policy may change the time, or take it away.
            while let Some(idle_ms) = QueueAttributes::of(&queue).expires_after_ms() {
                let Some(expiry) = usage.check_unused(idle_ms).await? else {
                    return Ok(true);
                };
                let now = context.broker.shared().now();
                context.host.sleep(expiry - now).await;
            }
            Ok::<_, Error>(false)
        });
        let watching = context.until_stopped(select(expired, replaced_or_deleted));
        match contained(&context, watching).await.flatten() {
            Some(Either::Left((Ok(true), _))) => {
                _ = contained(&context, delete_unused(&queue)).await
            }
            // The last check may have been answered, and not read.
            _ => usage.cancel_deletion(),
        }
    }));
}

/// Whether it was declared not to outlive this start of the broker.
pub fn is_transient(labels: &Labels) -> bool {
    labels.contains_key(TRANSIENT)
}

/// Deletes what was declared not to outlive an earlier start of the broker.
pub async fn delete_transient(broker: &Broker) -> Result<()> {
    let start = broker.epoch().0.to_string();
    let is_left_over = |labels: &Labels| labels.get(TRANSIENT).is_some_and(|it| *it != start);
    let queues = broker.topics_anywhere(is_left_over);
    let exchanges = Exchange::list_anywhere(broker, is_left_over);
    let mut outcomes = join_all(queues.iter().map(Topic::delete_async)).await;
    outcomes.extend(join_all(exchanges.iter().map(|exchange| exchange.delete_async())).await);
    outcomes
        .into_iter()
        .filter(|it| {
            !it.as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::NotFound)
        })
        .collect()
}

/// Starts the timed work on what was there before the server started. An unused queue's time runs
/// from now.
pub fn resume(context: &Rc<ShardContext>) {
    crate::server::amqp::publish::holding::resume(context);
    watch_expiring_queues(context);
}

/// To be called when queues may have got an `x-expires` other than by a declare. Their time runs from
/// now.
pub fn watch_expiring_queues(context: &Rc<ShardContext>) {
    let expires = |labels: &Labels| labels.keys().any(|it| it.ends_with(EXPIRES));
    for queue in context.broker.topics_anywhere(expires) {
        expire_when_unused(context, &queue);
    }
}
