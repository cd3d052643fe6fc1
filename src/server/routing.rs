//! Publishing a request's messages through an exchange, which every front end does in the same way.

use std::future::pending;
use std::time::Duration;

use futures_util::FutureExt;

use super::context::ShardContext;
use super::memory::{Charge, Pool};
use super::supervisor::{Refusable, Supervisor};
use crate::broker::{Broker, Route};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::exchange::Routed;
use crate::model::limits::MAX_BATCH_BYTES;
use crate::model::message::Message;
use crate::shard::yield_if_due;

/// What a copy takes while it is under way and then in the reply, beside its topic's name.
const COPY_BYTES: usize = 256;

/// Takes each message with its routing key. If one is invalid, none is sent.
///
/// It waits for room for `wait` in all. Nothing is sent after a message that is refused, so that
/// sending the failures again keeps the order. One that is unroutable holds nothing back.
pub async fn publish(
    supervisor: &Supervisor,
    broker: &Broker,
    exchange: &str,
    messages: Vec<(String, Message)>,
    wait: Duration,
) -> Result<Vec<Result<Vec<Routed>>>> {
    let context = &*supervisor.context;
    let mut charge = supervisor.account.charge(Pool::Work);
    supervisor.activity.count_published(messages.len());
    let is_batch = messages.len() > 1;
    let mut routes = Vec::with_capacity(messages.len());
    for (index, (routing_key, message)) in messages.into_iter().enumerate() {
        let route = checked_route(broker, exchange, &routing_key, message).await;
        let placed = |error: Error| Error::new(error.kind(), format!("messages[{index}]: {error}"));
        let route = if is_batch {
            route.map_err(placed)
        } else {
            route
        }?;
        charge_copies(context, &mut charge, &route).await?;
        routes.push(route);
    }

    let blocked = supervisor.await_topic(Refusable::AtOnce, pending::<()>());
    let timeout = context.wait(wait, blocked).shared();
    let mut admitted = Vec::with_capacity(routes.len());
    let mut refusal = None;
    for route in routes {
        let confirm = match &refusal {
            None => route.send(timeout.clone()).await,
            Some(refusal) => Err(Error::clone(refusal)),
        };
        refusal = refusal.or_else(|| confirm.as_ref().ok()?.refusal().cloned());
        admitted.push(confirm);
    }
    drop(timeout);
    let mut results = Vec::with_capacity(admitted.len());
    for confirm in admitted {
        results.push(async { confirm?.outcome().await }.await);
    }
    Ok(results)
}

async fn checked_route(
    broker: &Broker,
    exchange: &str,
    routing_key: &str,
    message: Message,
) -> Result<Route> {
    yield_if_due().await;
    let route = Route::resolve(broker, exchange, routing_key, message).await?;
    route.check().await.map(|()| route)
}

async fn charge_copies(context: &ShardContext, charge: &mut Charge, route: &Route) -> Result<()> {
    // JSON may need two bytes for each of a name's.
    let bytes: usize = route
        .topics
        .iter()
        .map(|topic| COPY_BYTES + 2 * topic.name().len())
        .sum();
    if charge.bytes() + bytes > MAX_BATCH_BYTES {
        let message = "the messages are routed to more topics than a reply of 32 MiB can list; \
                       send fewer messages at once";
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    charge.grow(context, bytes).await
}
