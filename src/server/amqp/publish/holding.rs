//! The queues in which delayed exchanges hold their messages: one for each user, up to a limit.
//!
//! The limit is not the queue's `maxBytes`, because a due message that its target refuses goes back
//! into the queue, and that must not fail. A connection looks at the queue's size instead, each
//! time that it has published [`CREDIT_BYTES`].

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use super::delayed;
use crate::broker::{Broker, Producer, Queue};
use crate::model::config::{DeadLetterTarget, QueueConfig};
use crate::model::error::{ErrorKind, Result};
use crate::server::amqp::connection::session::Session;
use crate::server::context::ShardContext;

/// The queue of a server with no users. A user's has a digest of its name after this.
const NAME_PREFIX: &str = "delayed";
const CREDIT_BYTES: u64 = 256 << 10;
const RETRY: Duration = Duration::from_millis(100);

/// One connection's way to its user's queue.
#[derive(Default)]
pub struct HoldingQueue {
    producer: RefCell<Option<Producer>>,
    /// How much it may publish before it looks at the queue's size again.
    credit_bytes: Cell<u64>,
}

/// What is held, over all users and namespaces.
#[derive(Default)]
pub struct HeldTotals {
    pub messages: u64,
    /// The size of the largest user's messages.
    pub largest_bytes: u64,
}

impl HoldingQueue {
    /// Waits until the user is below the limit, and returns where to send a message of `bytes`.
    pub async fn admit(&self, session: &Session, bytes: u64) -> Result<Producer> {
        let known = self.producer.borrow().clone();
        let producer = match known {
            Some(producer) if self.credit_bytes.get() > 0 => producer,
            _ => {
                let reason = "the user's delayed messages have reached --amqp-delayed-size";
                session.await_room(reason, self.renew(session)).await?
            }
        };
        self.credit_bytes
            .update(|credit| credit.saturating_sub(bytes));
        Ok(producer)
    }

    async fn renew(&self, session: &Session) -> Result<Producer> {
        let context = &session.context;
        let user = session.broker.access().user();
        let limit_bytes = context.connection_policy.amqp_delayed_bytes;
        let queue = open(context, user).await?;
        let mut has_warned = false;
        loop {
            let held_bytes = queue.topic().stats_async().await?.bytes;
            if held_bytes < limit_bytes {
                self.credit_bytes
                    .set(CREDIT_BYTES.min(limit_bytes - held_bytes));
                self.producer.replace(Some(queue.producer()));
                return Ok(queue.producer());
            }
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(
                    user,
                    held_bytes,
                    "a publisher is blocked because its user has reached the size limit for \
                     delayed messages; it resumes when some of them are due, or raise \
                     --amqp-delayed-size"
                );
            }
            context.host.sleep(RETRY).await;
        }
    }
}

/// Creates the queue if it is missing, and makes sure that its messages are routed.
async fn open(context: &Rc<ShardContext>, user: Option<&str>) -> Result<Queue> {
    let name = user.map_or(NAME_PREFIX.to_owned(), |user| {
        let digest = ring::digest::digest(&ring::digest::SHA256, user.as_bytes());
        format!("{NAME_PREFIX}-{}", hex::encode(&digest.as_ref()[..16]))
    });
    let internal = context.broker.internal();
    let mut opened = internal.open_queue(&name);
    while let Err(error) = opened {
        match error.kind() {
            ErrorKind::NotFound => {}
            ErrorKind::DiskFull => context.host.sleep(RETRY).await,
            _ => return Err(error),
        }
        let config = QueueConfig::default()
            .max_attempts(None)
            .dead_letter(DeadLetterTarget::Drop);
        opened = internal.queue_async(&name, config).await;
    }
    opened.inspect(|queue| delayed::start_routing(context, queue))
}

/// Starts to route the messages that were held before the server started.
pub fn resume(context: &Rc<ShardContext>) {
    let queues = context.broker.internal().queues("", usize::MAX);
    for queue in queues.into_iter().filter(is_holding) {
        delayed::start_routing(context, &queue);
    }
}

pub async fn totals(broker: &Broker) -> Result<HeldTotals> {
    let mut totals = HeldTotals::default();
    let queues = broker.internal().list_queues("", usize::MAX).await;
    for queue in queues.into_iter().filter(is_holding) {
        let stats = queue.topic().stats_async().await?;
        totals.messages += stats.messages;
        totals.largest_bytes = totals.largest_bytes.max(stats.bytes);
    }
    Ok(totals)
}

fn is_holding(queue: &Queue) -> bool {
    queue.name().starts_with(NAME_PREFIX)
}
