//! Refuses publishes that wait for a full topic, when others need the memory that they hold.
//!
//! Otherwise they could fill their pool. A consumer that publishes before it acks would then wait
//! for that pool, and never make the room that they wait for.
//!
//! Invariant: a publish is refused only by cancelling its admission, so it has not been stored.

use std::cell::Cell;
use std::cmp::Reverse;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use event_listener::Event;
use futures_util::future::{Either, select};

use super::Supervisor;
use crate::broker::Topic;
use crate::server::context::ShardContext;
use crate::server::memory::Pool;

/// A publish that has waited this long for room is blocked. Shorter waits are normal on a busy
/// broker.
pub const BLOCKED_AFTER: Duration = Duration::from_millis(100);

/// When a blocked publish may be refused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refusable {
    /// Once another request waits for its pool. Its client will send it again.
    AtOnce,
    /// Only once no request has had memory from that pool for a long time.
    AsLastResort,
}

impl Refusable {
    /// For a client that sends a refused publish again. A durable topic with no limit makes room
    /// without any consumer, so it is worth waiting for.
    pub fn on(topic: &Topic) -> Self {
        let config = topic.shared_config();
        let has_limit = config.max_messages.is_some()
            || config.max_bytes.is_some()
            || config.publish_rate_per_sec.is_some();
        match has_limit || !config.is_durable() {
            true => Self::AtOnce,
            false => Self::AsLastResort,
        }
    }
}

/// Tells one connection's blocked publishes that they are refused.
#[derive(Default)]
pub(super) struct BlockedPublishes {
    /// Each is made when a publish first blocks, since most connections never need it.
    at_once: Cell<Option<Box<Event>>>,
    as_last_resort: Cell<Option<Box<Event>>>,
}

impl BlockedPublishes {
    fn refusal(&self, refusable: Refusable) -> &Cell<Option<Box<Event>>> {
        match refusable {
            Refusable::AtOnce => &self.at_once,
            Refusable::AsLastResort => &self.as_last_resort,
        }
    }

    fn refused(&self, refusable: Refusable) -> impl Future<Output = ()> + Unpin + use<> {
        let event = self.refusal(refusable).take().unwrap_or_default();
        let listener = event.listen();
        self.refusal(refusable).set(Some(event));
        listener
    }

    /// Returns whether there were any.
    fn refuse(&self, refusable: Refusable) -> bool {
        let event = self.refusal(refusable).take();
        event.is_some_and(|event| event.notify(usize::MAX) > 0)
    }
}

impl Supervisor {
    /// Runs a publish's `admission` to its topic. Returns `None` if that is cancelled, because it
    /// has blocked and others need the connection's memory.
    pub async fn await_topic<T>(
        &self,
        refusable: Refusable,
        admission: impl Future<Output = T>,
    ) -> Option<T> {
        let refusal = async {
            self.context.host.sleep(BLOCKED_AFTER).await;
            let _blocked = self.account.blocked();
            self.blocked.refused(refusable).await;
            self.account.back_off();
        };
        match select(pin!(admission), pin!(refusal)).await {
            Either::Left((outcome, _)) => Some(outcome),
            Either::Right(_) => None,
        }
    }
}

/// Refuses all that may be refused at once and hold much of `pool`. If it freed only what one
/// waiter wants, another publish for the same full topic would most likely take that.
pub(super) fn refuse_retried(connections: &[Rc<Supervisor>], pool: Pool) {
    for connection in connections {
        if connection.account.holds_much(pool) && connection.blocked.refuse(Refusable::AtOnce) {
            tracing::debug!(
                peer = connection.peer.address().map(tracing::field::display),
                "asking a client to resend a blocked publish, because other clients need its memory"
            );
        }
    }
}

/// Refuses the largest of the others, until `wanted` bytes are free.
pub(super) fn refuse_largest(
    context: &ShardContext,
    connections: &[Rc<Supervisor>],
    pool: Pool,
    wanted: usize,
) {
    // What has been set aside still leaves less of the budget for every pool.
    let pools = &context.pools;
    let counts_set_aside = pools.is_much_for_blocked(pools.total_of(Pool::Blocked));
    let held_by = |Supervisor { account, .. }: &Supervisor| {
        usize::from(account.holds_much(pool)) * account.held(pool)
            + usize::from(counts_set_aside) * account.held(Pool::Blocked)
    };
    let mut holders = Vec::from_iter(connections.iter().filter(|it| held_by(it) > 0));
    holders.sort_by_key(|it| Reverse(held_by(it)));
    let mut freed = 0;
    for connection in holders {
        if freed < wanted && connection.blocked.refuse(Refusable::AsLastResort) {
            let held_bytes = held_by(connection);
            tracing::warn!(
                peer = connection.peer.address().map(tracing::field::display),
                held_bytes,
                "refusing a publish that is blocked by a full topic, because other clients need \
                 its memory; drain the full topics, or raise --memory"
            );
            freed += held_bytes;
        }
    }
}
