//! Exchanges, with the default one and those that every virtual host has.

use std::collections::BTreeSet;

use super::listing::{self, Listing};
use super::reply::{ApiResult, Reply};
use super::request::ApiRequest;
use crate::model::exchange::ExchangeConfig;
use crate::server::amqp::topology::VirtualHost;
use crate::server::amqp::topology::exchanges::PREDECLARED;
use crate::server::amqp::topology::json::{Declaration, exchange_json, predeclared_exchange};

/// A path has `amq.default` for the default exchange, whose name is empty.
pub fn from_path(name: &str) -> &str {
    match name {
        "amq.default" => "",
        _ => name,
    }
}

/// It creates nothing.
pub fn config_of(vhost: &VirtualHost, name: &str) -> ApiResult<ExchangeConfig> {
    if name.is_empty() {
        return Ok(ExchangeConfig::default());
    }
    let stored = vhost.broker.open_exchange(name).and_then(|it| it.config());
    Ok(stored.or_else(|error| predeclared_exchange(name).ok_or(error))?)
}

pub fn names(vhost: &VirtualHost) -> BTreeSet<String> {
    let stored = vhost.broker.exchanges("", usize::MAX);
    let names = stored
        .iter()
        .map(|it| it.name())
        .chain(PREDECLARED)
        .chain([""]);
    names.map(str::to_owned).collect()
}

pub async fn list(request: &ApiRequest<'_>, vhost: Option<&str>) -> ApiResult<Reply> {
    let mut listing = Listing::new(request)?;
    for vhost in request.vhosts(vhost).await? {
        for name in names(&vhost) {
            if let Ok(config) = config_of(&vhost, &name) {
                listing.offer(describe(&vhost, &name, &config)).await?;
            }
        }
    }
    listing.finish()
}

fn describe(vhost: &VirtualHost, name: &str, config: &ExchangeConfig) -> serde_json::Value {
    let mut item = exchange_json(vhost.name(), name, config);
    if let Some(policy) = vhost
        .broker
        .policy_of_exchange(name)
        .filter(|_| !name.is_empty())
    {
        item["policy"] = (*policy).into();
    }
    item
}

pub fn get(request: &ApiRequest<'_>, vhost: &str, name: &str) -> ApiResult<Reply> {
    let vhost = request.vhost(vhost)?;
    let name = from_path(name);
    Ok(listing::one(
        request,
        describe(&vhost, name, &config_of(&vhost, name)?),
    ))
}

pub async fn put(request: &ApiRequest<'_>, vhost: &str, name: &str) -> ApiResult<Reply> {
    let vhost = request.vhost(vhost)?;
    let name = from_path(name);
    let declaration: Declaration = request.json().await?;
    let has_existed = config_of(&vhost, name).is_ok();
    let kind = declaration.exchange_type();
    (vhost.declare_exchange(declaration.named(name), kind, declaration.internal)).await?;
    Ok(Reply::put(has_existed))
}

pub async fn delete(request: &ApiRequest<'_>, vhost: &str, name: &str) -> ApiResult<Reply> {
    let vhost = request.vhost(vhost)?;
    let name = from_path(name);
    _ = config_of(&vhost, name)?;
    vhost
        .delete_exchange(name, request.query.is_set("if-unused"))
        .await?;
    Ok(Reply::Done)
}
