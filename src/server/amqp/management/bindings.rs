//! Bindings, with the one that each queue has from the default exchange.

use percent_encoding::utf8_percent_encode;
use serde_json::{Value, json};

use super::listing::{self, Listing, joined};
use super::reply::{ApiError, ApiResult, Reply};
use super::request::ApiRequest;
use super::{exchanges, queues};
use crate::broker::Exchange;
use crate::model::exchange::{Binding, BindingTarget};
use crate::model::limits::MAX_PAGE_ITEMS;
use crate::server::amqp::topology::VirtualHost;
use crate::server::amqp::topology::exchanges::binding_arguments;
use crate::server::amqp::topology::json::{BindingFields, binding_json, table_json};
use crate::server::amqp::wire::method::Bind;
use crate::server::users::digest_of;
use crate::server::web::RESERVED;

/// What a path says of a binding.
pub struct Ends<'a> {
    vhost: &'a str,
    source: &'a str,
    target: BindingTarget,
}

impl<'a> Ends<'a> {
    pub fn new(vhost: &'a str, source: &'a str, kind: &str, destination: &str) -> Option<Self> {
        let target = match kind {
            "q" => BindingTarget::Topic(destination.to_owned()),
            "e" => BindingTarget::Exchange(exchanges::from_path(destination).to_owned()),
            _ => return None,
        };
        let source = exchanges::from_path(source);
        Some(Self {
            vhost,
            source,
            target,
        })
    }

    fn find_all(&self, vhost: &VirtualHost) -> ApiResult<Vec<Binding>> {
        _ = exchanges::config_of(vhost, self.source)?;
        let mut bindings = leading_to(vhost, &self.target)?;
        bindings.retain(|(source, _)| source == self.source);
        Ok(bindings.into_iter().map(|(_, binding)| binding).collect())
    }

    fn find(&self, vhost: &VirtualHost, key: &str) -> ApiResult<Binding> {
        let mut bindings = self.find_all(vhost)?.into_iter();
        let found = bindings.find(|it| {
            properties_key(it) == key || (key != "~" && it.key == key && it.headers.is_empty())
        });
        found.ok_or_else(|| {
            ApiError::not_found(format!("there is no binding with the key {key:.300}"))
        })
    }

    fn to_bind<'b>(&'b self, fields: &'b BindingFields) -> Bind<'b> {
        Bind {
            source: self.source,
            destination: self.target.name(),
            routing_key: &fields.routing_key,
            arguments: fields.arguments.clone(),
            is_to_queue: matches!(self.target, BindingTarget::Topic(_)),
            is_undone: false,
        }
    }
}

/// Tells a binding from the others between the same ends.
fn properties_key(binding: &Binding) -> String {
    let key = String::from_iter(form_urlencoded::byte_serialize(binding.key.as_bytes()));
    match binding_arguments(binding)[..] {
        [] if key.is_empty() => "~".to_owned(),
        [] => key,
        ref arguments => {
            let digest = digest_of(table_json(arguments).to_string().as_bytes());
            format!("{key}~{}", hex::encode(&digest[..8]))
        }
    }
}

fn describe(vhost: &VirtualHost, source: &str, binding: &Binding) -> Value {
    let key = json!({"properties_key": properties_key(binding)});
    joined(binding_json(vhost.name(), source, binding), key)
}

fn from_default_exchange(queue: &str) -> Binding {
    Binding::topic(queue).key(queue)
}

/// Each with the name of its exchange. It fails if there is no such target.
fn leading_to(vhost: &VirtualHost, target: &BindingTarget) -> ApiResult<Vec<(String, Binding)>> {
    let mut bindings = Vec::new();
    match target {
        BindingTarget::Topic(name) => {
            vhost.broker.open_topic(name)?;
            bindings.push((String::new(), from_default_exchange(name)));
        }
        BindingTarget::Exchange(name) => _ = exchanges::config_of(vhost, name)?,
    }
    let stored = Exchange::bindings_to(&vhost.broker, target).into_iter();
    bindings.extend(stored.map(|(binding, source)| (source.to_string(), Binding::clone(&binding))));
    Ok(bindings)
}

/// Calls `visit` with each binding of a stored exchange.
pub async fn for_each(
    exchange: &Exchange,
    mut visit: impl AsyncFnMut(&Binding) -> ApiResult<()>,
) -> ApiResult<()> {
    let mut last = None;
    // If it has just been deleted, it has none.
    while let Ok(mut page) = exchange.bindings(last.as_ref(), MAX_PAGE_ITEMS)
        && !page.is_empty()
    {
        for binding in &page {
            visit(binding).await?;
        }
        last = page.pop();
    }
    Ok(())
}

async fn offer_from(listing: &mut Listing<'_>, vhost: &VirtualHost, source: &str) -> ApiResult<()> {
    if source.is_empty() {
        for queue in queues::all(vhost).await {
            listing
                .offer(describe(vhost, "", &from_default_exchange(queue.name())))
                .await?;
        }
    } else if let Ok(exchange) = vhost.broker.open_exchange(source) {
        for_each(&exchange, async |it| {
            listing.offer(describe(vhost, source, it)).await
        })
        .await?;
    }
    Ok(())
}

pub async fn list(request: &ApiRequest<'_>, vhost: Option<&str>) -> ApiResult<Reply> {
    let mut listing = Listing::new(request)?;
    for vhost in request.vhosts(vhost).await? {
        for source in exchanges::names(&vhost) {
            offer_from(&mut listing, &vhost, &source).await?;
        }
    }
    listing.finish()
}

pub async fn from_exchange(request: &ApiRequest<'_>, vhost: &str, name: &str) -> ApiResult<Reply> {
    let vhost = request.vhost(vhost)?;
    let name = exchanges::from_path(name);
    _ = exchanges::config_of(&vhost, name)?;
    let mut listing = Listing::new(request)?;
    offer_from(&mut listing, &vhost, name).await?;
    listing.finish()
}

async fn list_leading_to(
    request: &ApiRequest<'_>,
    vhost: &str,
    target: BindingTarget,
) -> ApiResult<Reply> {
    let vhost = request.vhost(vhost)?;
    let mut listing = Listing::new(request)?;
    for (source, binding) in leading_to(&vhost, &target)? {
        listing.offer(describe(&vhost, &source, &binding)).await?;
    }
    listing.finish()
}

pub async fn of_queue(request: &ApiRequest<'_>, vhost: &str, name: &str) -> ApiResult<Reply> {
    list_leading_to(request, vhost, BindingTarget::Topic(name.to_owned())).await
}

pub async fn to_exchange(request: &ApiRequest<'_>, vhost: &str, name: &str) -> ApiResult<Reply> {
    let target = BindingTarget::Exchange(exchanges::from_path(name).to_owned());
    list_leading_to(request, vhost, target).await
}

pub async fn between(request: &ApiRequest<'_>, ends: Ends<'_>) -> ApiResult<Reply> {
    let vhost = request.vhost(ends.vhost)?;
    let mut listing = Listing::new(request)?;
    for binding in ends.find_all(&vhost)? {
        listing
            .offer(describe(&vhost, ends.source, &binding))
            .await?;
    }
    listing.finish()
}

pub async fn get(request: &ApiRequest<'_>, ends: Ends<'_>, key: &str) -> ApiResult<Reply> {
    let vhost = request.vhost(ends.vhost)?;
    Ok(listing::one(
        request,
        describe(&vhost, ends.source, &ends.find(&vhost, key)?),
    ))
}

pub async fn post(request: &ApiRequest<'_>, ends: Ends<'_>) -> ApiResult<Reply> {
    let vhost = request.vhost(ends.vhost)?;
    let fields: BindingFields = request.json().await?;
    vhost.bind(ends.to_bind(&fields)).await?;
    let kind = exchanges::config_of(&vhost, ends.source)?.kind;
    let key = properties_key(&fields.to_binding(kind, ends.target.clone())?);
    let [target, key] = [ends.target.name(), &key].map(|it| utf8_percent_encode(it, RESERVED));
    Ok(Reply::CreatedAt(format!("{target}/{key}")))
}

pub async fn delete(request: &ApiRequest<'_>, ends: Ends<'_>, key: &str) -> ApiResult<Reply> {
    let vhost = request.vhost(ends.vhost)?;
    let binding = ends.find(&vhost, key)?;
    let fields = BindingFields {
        arguments: binding_arguments(&binding),
        routing_key: binding.key,
    };
    vhost
        .bind(Bind {
            is_undone: true,
            ..ends.to_bind(&fields)
        })
        .await?;
    Ok(Reply::Done)
}
