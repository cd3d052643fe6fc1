//! Queues. Every topic shows as one, and those that are not queues as streams.

use serde_json::{Value, json};

use super::NODE;
use super::connections::{self, View};
use super::listing::{self, Listing, joined};
use super::rates::{self, Counts};
use super::reply::{ApiError, ApiResult, Reply};
use super::request::ApiRequest;
use crate::broker::{Queue, Topic};
use crate::server::amqp::topology::arguments::QueueAttributes;
use crate::server::amqp::topology::json::{Declaration, queue_json, queue_type};
use crate::server::amqp::topology::queues::as_queue;
use crate::server::amqp::topology::{VirtualHost, vhost_name};
use crate::shard::yield_if_due;

pub async fn all(vhost: &VirtualHost) -> Vec<Topic> {
    vhost.broker.list("", usize::MAX, Some).await
}

pub async fn list(request: &ApiRequest<'_>, vhost: Option<&str>) -> ApiResult<Reply> {
    let mut listing = Listing::new(request)?;
    let mut queues = Vec::new();
    for vhost in request.vhosts(vhost).await? {
        for queue in all(&vhost).await {
            queues.extend(listing.wants(queue.name()).then_some(queue));
            yield_if_due().await;
        }
    }
    for (queue, counts) in queues.iter().zip(rates::read(request, &queues).await?) {
        listing.add(describe(queue, &counts)).await?;
    }
    listing.finish()
}

pub async fn get(request: &ApiRequest<'_>, vhost: &str, name: &str) -> ApiResult<Reply> {
    let queue = [request.vhost(vhost)?.broker.open_topic(name)?];
    let counts = rates::read(request, &queue).await?;
    let consumers =
        connections::collect(request, View::ConsumersOf(name.to_owned()), Some(vhost)).await?;
    let consumers = Value::from_iter(consumers.iter().map(connections::Item::json));
    let item = joined(
        describe(&queue[0], &counts[0]),
        json!({"consumer_details": consumers}),
    );
    Ok(listing::one(request, item))
}

fn describe(topic: &Topic, counts: &Counts) -> Value {
    let vhost = vhost_name(topic.broker().access().namespace());
    let kind = queue_type(topic);
    let policy = topic.policy();
    let definition = (policy.as_ref().map(|(_, it)| it.spec())).filter(|it| it.rabbitmq.is_some());
    let mut state = json!({
        "type": kind,
        "exclusive": QueueAttributes::of(topic).owner().is_some(),
        "node": NODE,
        "state": "running",
        "policy": policy.as_ref().map(|(name, _)| name),
        "effective_policy_definition": definition.map_or(json!({}), |it| json!(it.settings)),
        "consumers": counts.consumers,
        "memory": counts.memory_bytes,
        "message_bytes": counts.bytes,
        "message_stats": counts.message_stats(),
    });
    if let Some(queue) = Queue::of(topic.clone()).ok().filter(|_| kind == "quorum") {
        let attempts = (*queue).config().max_attempts;
        state["delivery_limit"] = attempts.map_or(json!("unlimited"), |it| json!(it - 1));
    }
    joined(joined(queue_json(vhost, topic), state), counts.depths())
}

pub async fn put(request: &ApiRequest<'_>, vhost: &str, name: &str) -> ApiResult<Reply> {
    let vhost = request.vhost(vhost)?;
    let declaration: Declaration = request.json().await?;
    if name.is_empty() {
        return Err(ApiError::bad_request("the queue has no name"));
    }
    let has_existed = vhost.broker.open_topic(name).is_ok();
    vhost.declare_queue(declaration.named(name), false).await?;
    Ok(Reply::put(has_existed))
}

pub async fn delete(request: &ApiRequest<'_>, vhost: &str, name: &str) -> ApiResult<Reply> {
    let vhost = request.vhost(vhost)?;
    let queue = vhost.broker.open_topic(name)?;
    let query = &request.query;
    (vhost.delete_opened(&queue, query.is_set("if-unused"), query.is_set("if-empty"))).await?;
    Ok(Reply::Done)
}

pub async fn purge(request: &ApiRequest<'_>, vhost: &str, name: &str) -> ApiResult<Reply> {
    let queue = request.vhost(vhost)?.open_queue(name)?;
    as_queue(&queue, "purge")?.purge_waiting().await?;
    Ok(Reply::Done)
}
