//! Exporting and importing definitions in RabbitMQ's form. An export has no users.

use serde_json::{Value, json};

use super::listing::Listing;
use super::reply::{ApiError, ApiResult, Reply};
use super::request::ApiRequest;
use super::{bindings, policies, queues, vhosts};
use crate::model::exchange::BindingTarget;
use crate::model::rights::Right;
use crate::server::admin::definitions::Definitions;
use crate::server::amqp::connection::handshake::RABBITMQ_VERSION;
use crate::server::amqp::topology::arguments::QueueAttributes;
use crate::server::amqp::topology::json::{binding_json, exchange_json, queue_json};
use crate::server::amqp::topology::{VirtualHost, lifetimes};
use crate::server::memory::Pool;
use crate::server::offload;

struct Export<'a> {
    is_for_one_vhost: bool,
    queues: Listing<'a>,
    exchanges: Listing<'a>,
    bindings: Listing<'a>,
    policies: Listing<'a>,
}

/// A queue that the server has named, or that is exclusive, belongs to its client.
fn is_exported(vhost: &VirtualHost, queue: &str) -> bool {
    let is_shared = |queue| QueueAttributes::of(&queue).owner().is_none();
    !queue.starts_with("amq.") && vhost.broker.open_topic(queue).is_ok_and(is_shared)
}

impl Export<'_> {
    async fn add(&mut self, vhost: &VirtualHost) -> ApiResult<()> {
        let is_for_one_vhost = self.is_for_one_vhost;
        let entry = |mut item: Value| {
            if let Some(fields) = item.as_object_mut().filter(|_| is_for_one_vhost) {
                fields.remove("vhost");
            }
            item
        };
        for queue in queues::all(vhost).await {
            if is_exported(vhost, queue.name()) {
                self.queues
                    .add(entry(queue_json(vhost.name(), &queue)))
                    .await?;
            }
        }
        for exchange in vhost.broker.exchanges("", usize::MAX) {
            let name = exchange.name();
            if let Some(config) = exchange.config().ok().filter(|_| !name.starts_with("amq.")) {
                self.exchanges
                    .add(entry(exchange_json(vhost.name(), name, &config)))
                    .await?;
            }
            bindings::for_each(&exchange, async |binding| match &binding.target {
                BindingTarget::Topic(queue) if !is_exported(vhost, queue) => Ok(()),
                _ => {
                    self.bindings
                        .add(entry(binding_json(vhost.name(), name, binding)))
                        .await
                }
            })
            .await?;
        }
        for policy in policies::all(vhost) {
            self.policies.add(entry(policy)).await?;
        }
        Ok(())
    }
}

pub async fn export(request: &ApiRequest<'_>, vhost: Option<&str>) -> ApiResult<Reply> {
    let mut export = Export {
        is_for_one_vhost: vhost.is_some(),
        queues: Listing::new(request)?,
        exchanges: Listing::new(request)?,
        bindings: Listing::new(request)?,
        policies: Listing::new(request)?,
    };
    let all = request.vhosts(vhost).await?;
    for vhost in &all {
        export.add(vhost).await?;
    }
    let mut head = json!({
        "rabbit_version": RABBITMQ_VERSION,
        "rabbitmq_version": RABBITMQ_VERSION,
        "product_name": "Tolva",
        "product_version": env!("CARGO_PKG_VERSION"),
        "parameters": [],
    });
    if vhost.is_none() {
        head["vhosts"] = all.iter().map(vhosts::definition).collect();
        for section in [
            "users",
            "permissions",
            "topic_permissions",
            "global_parameters",
        ] {
            head[section] = json!([]);
        }
    }
    let mut text = head.to_string();
    text.pop();
    for (section, listing) in [
        ("policies", export.policies),
        ("queues", export.queues),
        ("exchanges", export.exchanges),
        ("bindings", export.bindings),
    ] {
        text += &format!(",\"{section}\":{}", listing.into_list());
    }
    Ok(Reply::Encoded((text + "}").into()))
}

/// The reply lists what could not be carried over, if there is any such thing.
pub async fn import(request: &ApiRequest<'_>, vhost: Option<&str>) -> ApiResult<Reply> {
    let broker = match vhost {
        Some(name) => request.vhost(name)?.broker,
        None => request.broker.clone(),
    };
    if broker
        .access()
        .require_for_all_somewhere(&[Right::Admin])
        .is_err()
    {
        broker.access().require_somewhere(Right::Admin)?;
    }
    let mut charge = request.supervisor.account.charge(Pool::Work);
    let bytes = Definitions::parsed_bytes(request.body.len());
    charge.grow(request.context(), bytes).await?;
    let is_for_one_vhost = vhost.is_some();
    let parse = move |body: &bytes::Bytes| {
        let text = crate::text::read(&body[..])
            .map_err(|error| ApiError::bad_request(format!("the body is not text: {error}")))?;
        Ok::<_, ApiError>(Definitions::parse_rabbitmq(&text, is_for_one_vhost)?)
    };
    let skipped = offload::read(&request.body, parse)
        .await?
        .apply(&broker)
        .await?;
    lifetimes::watch_expiring_queues(request.context());
    Ok(match skipped[..] {
        [] => Reply::Done,
        _ => Reply::Json(json!({"not_carried_over": skipped})),
    })
}
