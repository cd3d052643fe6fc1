//! The server as a whole: its totals, its one node, and its health.

use serde_json::{Value, json};

use super::connections::{self, View};
use super::listing::{self, Listing};
use super::rates::Counts;
use super::reply::{ApiError, ApiResult, Reply};
use super::request::ApiRequest;
use super::{NODE, exchanges, vhosts};
use crate::model::rights::Right;
use crate::server::admin;
use crate::server::amqp::connection::handshake::RABBITMQ_VERSION;
use crate::server::amqp::topology::exchanges::{DELAYED, KINDS};
use crate::server::listener::{FrontEnd, TcpAddress};

const CLUSTER_NAME: &str = "tolva";
/// Those that clients look for before they use what Tolva has.
const FEATURE_FLAGS: [&str; 3] = ["quorum_queue", "stream_filtering", "stream_queue"];

fn protocol(listener: &TcpAddress) -> &'static str {
    match (listener.front_end, listener.has_tls) {
        (FrontEnd::Amqp, true) => "amqp/ssl",
        (FrontEnd::RabbitMqApi, false) => "http",
        (FrontEnd::RabbitMqApi, true) => "https",
        (FrontEnd::Http, _) => "http/tolva",
        (front_end, _) => front_end.name(),
    }
}

pub async fn overview(request: &ApiRequest<'_>) -> ApiResult<Reply> {
    let all = request.vhosts(None).await?;
    let mut queues = 0;
    let mut counts = Counts::default();
    for (size, sum) in vhosts::totals(request, &all).await? {
        queues += size;
        counts += sum;
    }
    let connections = connections::collect(request, View::ChannelCounts, None).await?;
    let channels: u64 = connections.iter().filter_map(|it| it.json().as_u64()).sum();
    let exchanges: usize = all.iter().map(|it| exchanges::names(it).len()).sum();
    let listeners = request.context().listeners.tcp.iter().map(|it| {
        json!({
            "node": NODE,
            "protocol": protocol(it),
            "ip_address": it.address.ip(),
            "port": it.address.port(),
            "tls": it.has_tls,
        })
    });
    let kinds = KINDS.iter().map(|(name, _)| *name).chain([DELAYED]);
    let kinds = kinds.map(|name| json!({"name": name, "description": name, "enabled": true}));
    let overview = json!({
        "product_name": "Tolva",
        "product_version": env!("CARGO_PKG_VERSION"),
        "rabbitmq_version": RABBITMQ_VERSION,
        "management_version": RABBITMQ_VERSION,
        "erlang_version": "",
        "erlang_full_version": "",
        "cluster_name": CLUSTER_NAME,
        "node": NODE,
        "rates_mode": "basic",
        "disable_stats": false,
        "default_queue_type": "classic",
        "statistics_db_event_queue": 0,
        "exchange_types": Value::from_iter(kinds),
        "listeners": Value::from_iter(listeners),
        "message_stats": counts.message_stats(),
        "queue_totals": counts.depths(),
        "object_totals": {
            "connections": connections.len(),
            "channels": channels,
            "consumers": counts.consumers,
            "exchanges": exchanges,
            "queues": queues,
        },
    });
    Ok(listing::one(request, overview))
}

pub fn version() -> Reply {
    Reply::Json(json!(RABBITMQ_VERSION))
}

pub fn cluster_name() -> Reply {
    Reply::Json(json!({"name": CLUSTER_NAME}))
}

/// The tag says what the caller's rights come closest to.
pub fn whoami(request: &ApiRequest<'_>) -> Reply {
    let access = request.broker.access();
    let tag = if access.require_everything().is_ok() {
        "administrator"
    } else if access.require_for_all_somewhere(&[Right::Monitor]).is_ok() {
        "monitoring"
    } else {
        "management"
    };
    Reply::Json(json!({"name": access.user().unwrap_or("guest"), "tags": [tag]}))
}

pub fn feature_flags() -> Reply {
    let flags = FEATURE_FLAGS.map(|name| {
        json!({
            "name": name,
            "desc": name,
            "doc_url": "",
            "state": "enabled",
            "stability": "required",
            "provided_by": "tolva",
        })
    });
    Reply::Json(json!(flags))
}

async fn describe_node(request: &ApiRequest<'_>) -> ApiResult<Value> {
    let stats = request.broker.stats_async().await?;
    Ok(json!({
        "name": NODE,
        "type": "disc",
        "running": true,
        "uptime": stats.uptime_ms,
        "processors": stats.shards.len(),
        "mem_used": stats.memory.used_bytes,
        "mem_limit": stats.memory.budget_bytes,
        // A queue that is short of memory blocks only its own publishers.
        "mem_alarm": false,
        "disk_free_alarm": stats.disk_full,
        "partitions": [],
    }))
}

pub async fn nodes(request: &ApiRequest<'_>) -> ApiResult<Reply> {
    let mut listing = Listing::new(request)?;
    listing.offer(describe_node(request).await?).await?;
    listing.finish()
}

pub async fn node(request: &ApiRequest<'_>, name: &str) -> ApiResult<Reply> {
    if name != NODE {
        return Err(ApiError::not_found(format!("the only node is {NODE}")));
    }
    Ok(listing::one(request, describe_node(request).await?))
}

/// `None` if there is no such check.
pub async fn health(request: &ApiRequest<'_>, check: &[&str]) -> Option<ApiResult<Reply>> {
    let context = request.context();
    let mut listeners = context.listeners.tcp.iter();
    let (passes, reason) = match *check {
        ["alarms" | "local-alarms"] => {
            (!context.broker.shared().is_disk_full(), "the disk is full")
        }
        ["port-listener", port] => (
            listeners.any(|it| it.address.port().to_string() == port),
            "no listener has that port",
        ),
        ["protocol-listener", names] => {
            let is_spoken = |name: &str| {
                let name = match name {
                    "amqp091" => "amqp",
                    "amqps" => "amqp/ssl",
                    name => name,
                };
                listeners.clone().any(|it| protocol(it) == name)
            };
            (
                names.split(',').all(is_spoken),
                "no listener has that protocol",
            )
        }
        ["virtual-hosts" | "is-in-service" | "ready-to-serve-clients"] => (true, ""),
        _ => return None,
    };
    Some(Ok(match admin::check_ready(context).await {
        Err(error) => Reply::Unhealthy(error.to_string()),
        Ok(()) if passes => Reply::Json(json!({"status": "ok"})),
        Ok(()) => Reply::Unhealthy(reason.to_owned()),
    }))
}
