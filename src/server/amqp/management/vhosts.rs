//! Virtual hosts. One is a namespace, which exists while there is something in it.

use serde_json::{Value, json};

use super::listing::{self, Listing, joined};
use super::rates::{self, Counts};
use super::reply::{ApiError, ApiResult, Reply};
use super::request::ApiRequest;
use super::{NODE, queues};
use crate::model::rights::Right;
use crate::server::admin::definitions::{Definitions, Plan};
use crate::server::amqp::topology::VirtualHost;

/// For each of `vhosts`, how many queues it has, and the sum of their counts.
pub async fn totals(
    request: &ApiRequest<'_>,
    vhosts: &[VirtualHost],
) -> ApiResult<Vec<(usize, Counts)>> {
    let mut all = Vec::new();
    let mut sizes = Vec::new();
    for vhost in vhosts {
        let queues = queues::all(vhost).await;
        sizes.push(queues.len());
        all.extend(queues);
    }
    let mut counts = rates::read(request, &all).await?.into_iter();
    let sum_of = |size| {
        let mut sum = Counts::default();
        counts.by_ref().take(size).for_each(|it| sum += it);
        (size, sum)
    };
    Ok(sizes.into_iter().map(sum_of).collect())
}

/// What an export has of it.
pub fn definition(vhost: &VirtualHost) -> Value {
    let metadata = json!({"description": "", "tags": [], "default_queue_type": "classic"});
    joined(
        json!({"name": vhost.name(), "metadata": metadata}),
        metadata.clone(),
    )
}

fn describe(vhost: &VirtualHost, counts: &Counts) -> Value {
    let state = json!({"tracing": false, "cluster_state": {NODE: "running"}, "message_stats": counts.message_stats()});
    joined(joined(definition(vhost), state), counts.depths())
}

pub async fn list(request: &ApiRequest<'_>) -> ApiResult<Reply> {
    let mut listing = Listing::new(request)?;
    let vhosts = request.vhosts(None).await?;
    for (vhost, (_, counts)) in vhosts.iter().zip(totals(request, &vhosts).await?) {
        listing.offer(describe(vhost, &counts)).await?;
    }
    listing.finish()
}

async fn exists(vhost: &VirtualHost) -> bool {
    let broker = &vhost.broker;
    broker
        .namespaces()
        .await
        .contains(broker.access().namespace())
}

async fn open(request: &ApiRequest<'_>, name: &str) -> ApiResult<VirtualHost> {
    let vhost = request.vhost(name)?;
    match exists(&vhost).await {
        true => Ok(vhost),
        false => Err(ApiError::not_found(format!("there is no vhost {name:?}"))),
    }
}

pub async fn get(request: &ApiRequest<'_>, name: &str) -> ApiResult<Reply> {
    let vhost = [open(request, name).await?];
    let (_, counts) = totals(request, &vhost).await?[0];
    Ok(listing::one(request, describe(&vhost[0], &counts)))
}

pub async fn put(request: &ApiRequest<'_>, name: &str) -> ApiResult<Reply> {
    let vhost = request.vhost(name)?;
    let has_existed = exists(&vhost).await;
    if !has_existed {
        vhost.broker.access().require_for_all(Right::Admin)?;
        vhost.open_exchange("amq.direct").await?;
    }
    Ok(Reply::put(has_existed))
}

/// The default one stays, since it also has what other protocols have made.
pub async fn delete(request: &ApiRequest<'_>, name: &str) -> ApiResult<Reply> {
    let vhost = open(request, name).await?;
    let broker = &vhost.broker;
    broker.access().require_for_all(Right::Admin)?;
    if broker.access().namespace().is_empty() {
        return Err(ApiError::bad_request(
            "the vhost '/' is Tolva's default namespace, which cannot be deleted",
        ));
    }
    super::connections::close_all(request, name).await?;
    Plan::new(broker, &Definitions::default(), true)
        .await?
        .steps
        .run()
        .await?;
    // Those spare what is not durable.
    for queue in queues::all(&vhost).await {
        vhost.delete_opened(&queue, false, false).await?;
    }
    for exchange in broker.exchanges("", usize::MAX) {
        crate::server::amqp::fault::unless_missing(exchange.delete_async().await)?;
    }
    Ok(Reply::Done)
}
