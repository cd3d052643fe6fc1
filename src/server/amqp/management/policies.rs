//! RabbitMQ's policies. Tolva's own are not shown, and none is replaced or deleted from here.

use super::listing::{self, Listing};
use super::reply::{ApiError, ApiResult, Reply};
use super::request::ApiRequest;
use crate::server::admin;
use crate::server::amqp::topology::VirtualHost;
use crate::server::amqp::topology::json::{PolicyFields, policy_json};

/// It has none if the caller may not see them.
pub fn all(vhost: &VirtualHost) -> Vec<serde_json::Value> {
    let policies = vhost.broker.policies().unwrap_or_default();
    let shown = policies
        .iter()
        .filter_map(|(name, it)| policy_json(vhost.name(), name, it.spec()));
    shown.collect()
}

pub async fn list(request: &ApiRequest<'_>, vhost: Option<&str>) -> ApiResult<Reply> {
    let mut listing = Listing::new(request)?;
    for vhost in request.vhosts(vhost).await? {
        for policy in all(&vhost) {
            listing.offer(policy).await?;
        }
    }
    listing.finish()
}

pub fn get(request: &ApiRequest<'_>, vhost: &str, name: &str) -> ApiResult<Reply> {
    let vhost = request.vhost(vhost)?;
    let shown = policy_json(vhost.name(), name, vhost.broker.policy(name)?.spec());
    Ok(listing::one(
        request,
        shown.ok_or_else(|| not_rabbitmq(name))?,
    ))
}

pub async fn put(request: &ApiRequest<'_>, vhost: &str, name: &str) -> ApiResult<Reply> {
    let vhost = vhost_for_change(request, vhost, name)?;
    let fields: PolicyFields = request.json().await?;
    let policy = admin::parse_policy(fields.into_spec())?;
    let has_existed = admin::change_policy(request.context(), &vhost.broker, name, Some(policy));
    Ok(Reply::put(has_existed.await?))
}

pub async fn delete(request: &ApiRequest<'_>, vhost: &str, name: &str) -> ApiResult<Reply> {
    let vhost = vhost_for_change(request, vhost, name)?;
    admin::change_policy(request.context(), &vhost.broker, name, None).await?;
    Ok(Reply::Done)
}

fn vhost_for_change(request: &ApiRequest<'_>, vhost: &str, policy: &str) -> ApiResult<VirtualHost> {
    let vhost = request.vhost(vhost)?;
    match vhost.broker.policy(policy) {
        Ok(current) if current.spec().rabbitmq.is_none() => Err(not_rabbitmq(policy)),
        _ => Ok(vhost),
    }
}

fn not_rabbitmq(name: &str) -> ApiError {
    ApiError::bad_request(format!(
        "policy {name:?} is a Tolva policy, not a RabbitMQ policy; manage it with `tolva policy`"
    ))
}
