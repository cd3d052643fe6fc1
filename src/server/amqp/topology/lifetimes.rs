//! The queues and exchanges that end by themselves: with their last consumer, their connection,
//! disuse or the broker.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;

use super::arguments::{EXPIRES, Labels, TRANSIENT, Traits};
use crate::broker::{Broker, Topic};
use crate::model::error::{ErrorKind, Result};
use crate::server::context::ShardContext;

/// A queue that may lie unused for longer is looked at this often, in case another front end has
/// deleted it.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// Deletes a queue on the broker's authority, since whoever declared it asked for that.
pub async fn retire(context: &ShardContext, queue: &Topic) {
    if let Err(error) = queue.unrestricted().delete_async().await
        && !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Closed)
    {
        tracing::warn!(%error, queue = queue.name(), "a queue that has ended cannot be deleted");
    }
    context.amqp.forget(queue);
}

pub fn expire_when_unused(context: &Rc<ShardContext>, queue: &Topic) {
    let Some(idle_ms) = Traits::of(queue).expires_after_ms() else {
        return;
    };
    let Some(place) = context.amqp.watch(queue, context.broker.shared().now()) else {
        return;
    };
    let (host, context, queue) = (context.host.clone(), context.clone(), queue.clone());
    host.spawn(Box::pin(async move {
        let watch = async {
            while let now = context.broker.shared().now()
                && let Some(expiry) = context
                    .amqp
                    .expiry(&queue, idle_ms, now)
                    .filter(|expiry| *expiry > now)
                && queue.exists()
            {
                context
                    .timeout((expiry - now).min(LONGEST_SLEEP), place.queue_deleted())
                    .await;
            }
        };
        if context.until_stopped(watch).await.is_some() {
            retire(&context, &queue).await;
        }
    }));
}

/// Deletes what was declared not to outlive an earlier start of the broker.
pub async fn sweep(broker: &Broker) -> Result<()> {
    let start = broker.epoch().0.to_string();
    let is_left_over = |labels: &Labels| labels.get(TRANSIENT).is_some_and(|it| *it != start);
    let (queues, exchanges) = (
        broker.topics_anywhere(is_left_over),
        broker.exchanges_anywhere(is_left_over),
    );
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
    crate::server::amqp::publish::delayed::resume(context);
    let queues = context
        .broker
        .topics_anywhere(|labels| labels.contains_key(EXPIRES));
    queues
        .iter()
        .for_each(|queue| expire_when_unused(context, queue));
}
