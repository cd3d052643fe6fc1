//! AMQP connections, their channels and their consumers. Each shard describes its own.
//!
//! A caller sees its own connections, and those of the namespaces in which it has `monitor` or `admin`
//! on every name.

use std::net::SocketAddr;
use std::rc::Rc;

use serde_json::{Value, json};

use super::NODE;
use super::listing::{self, Listing, joined};
use super::reply::{ApiError, ApiResult, Reply};
use super::request::ApiRequest;
use crate::broker::Broker;
use crate::broker::subscription::{LeaseKind, Sharing};
use crate::model::ids::ConnectionId;
use crate::model::rights::Right;
use crate::server::admin;
use crate::server::amqp::connection::Connection;
use crate::server::amqp::connection::channel::{Channel, Mode};
use crate::server::amqp::connection::session::Session;
use crate::server::amqp::topology::arguments::QueueAttributes;
use crate::server::context::ShardContext;
use crate::shard::yield_if_due;

#[derive(Clone)]
pub enum View {
    Connections,
    Channels,
    Consumers,
    /// Those of the queue with this name.
    ConsumersOf(String),
    /// For each connection, how many channels it has.
    ChannelCounts,
}

pub struct Item {
    connection: ConnectionId,
    /// It is kept as text, which takes a fraction of the memory.
    text: Box<str>,
}

impl Item {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).expect("it was written as JSON")
    }
}

pub async fn collect(
    request: &ApiRequest<'_>,
    view: View,
    vhost: Option<&str>,
) -> ApiResult<Vec<Item>> {
    let caller = match vhost {
        Some(name) => request.vhost(name)?.broker,
        None => request.broker.clone(),
    };
    let is_for_one_vhost = vhost.is_some();
    let collecting = request.context().ask_all(async move |context| {
        collect_here(&context, &caller, &view, is_for_one_vhost).await
    });
    let mut all = Vec::from_iter(collecting.await?.into_iter().flatten());
    all.sort_by_key(|item| item.connection);
    Ok(all)
}

async fn collect_here(
    context: &ShardContext,
    caller: &Broker,
    view: &View,
    is_for_one_vhost: bool,
) -> Vec<Item> {
    let access = caller.access();
    let is_shown = |it: &Rc<Connection>| {
        let theirs = it.session.broker.access();
        (!is_for_one_vhost || theirs.namespace() == access.namespace())
            && (theirs.user() == access.user() || access.may_watch_all_of(theirs.namespace()))
    };
    let all = context.amqp_connections.0.borrow().clone();
    let mut items = Vec::new();
    for (id, connection) in all {
        // Holding a connection across a yield would keep its socket open.
        if let Some(connection) = connection.upgrade().filter(is_shown) {
            items.extend(view.describe(&connection).into_iter().map(|json| Item {
                connection: id,
                text: json.to_string().into(),
            }));
        }
        yield_if_due().await;
    }
    items
}

impl View {
    fn describe(&self, connection: &Connection) -> Vec<Value> {
        let mut channels = connection.open_channels();
        channels.sort_by_key(|it| it.number);
        let consumers =
            |queue| Vec::from_iter(channels.iter().flat_map(|it| describe_consumers(it, queue)));
        match self {
            Self::Connections => vec![describe_connection(&connection.session, channels.len())],
            Self::Channels => channels.iter().map(|it| describe_channel(it)).collect(),
            Self::Consumers => consumers(None),
            Self::ConsumersOf(queue) => consumers(Some(queue)),
            Self::ChannelCounts => vec![channels.len().into()],
        }
    }
}

/// The server's address, and the client's.
fn addresses(session: &Session) -> (SocketAddr, SocketAddr) {
    let unknown = SocketAddr::from(([0; 4], 0));
    (session.supervisor.peer.addresses()).unwrap_or((unknown, unknown))
}

fn connection_name(session: &Session) -> String {
    let (server, client) = addresses(session);
    format!("{client} -> {server}")
}

fn connection_details(session: &Session) -> Value {
    let (_, client) = addresses(session);
    json!({"name": connection_name(session), "peer_host": client.ip(), "peer_port": client.port()})
}

fn describe_connection(session: &Session, channels: usize) -> Value {
    let supervisor = &session.supervisor;
    let negotiated = &session.negotiated;
    let shared = session.broker.shared();
    let now = shared.now();
    let ([.., received, sent], [.., receive_rate, send_rate]) = supervisor.traffic(now);
    let age = now - supervisor.activity.identity.connected_at;
    let (server, _) = addresses(session);
    let properties = Value::from_iter(negotiated.client_properties.iter().cloned());
    let fields = json!({
        "node": NODE,
        "vhost": session.vhost.name(),
        "user": negotiated.user,
        "user_provided_name": properties.get("connection_name"),
        "client_properties": properties,
        "protocol": "AMQP 0-9-1",
        "type": "network",
        "state": if session.is_blocked() { "blocked" } else { "running" },
        "host": server.ip(),
        "port": server.port(),
        "ssl": supervisor.peer.has_tls(),
        "channels": channels,
        "channel_max": negotiated.max_channel,
        "frame_max": negotiated.max_frame_bytes,
        "timeout": negotiated.heartbeat.unwrap_or_default().as_secs(),
        "connected_at": shared.clock.wall_time().as_ms().saturating_sub(age.as_millis() as u64),
        "recv_oct": received,
        "recv_oct_details": {"rate": receive_rate.round()},
        "send_oct": sent,
        "send_oct_details": {"rate": send_rate.round()},
    });
    joined(connection_details(session), fields)
}

fn channel_name(channel: &Channel) -> String {
    format!("{} ({})", connection_name(&channel.session), channel.number)
}

fn describe_channel(channel: &Channel) -> Value {
    let session = &channel.session;
    json!({
        "name": channel_name(channel),
        "number": channel.number,
        "node": NODE,
        "vhost": session.vhost.name(),
        "user": session.negotiated.user,
        "connection_details": connection_details(session),
        "state": if session.is_blocked() { "flow" } else { "running" },
        "confirm": matches!(channel.mode.get(), Mode::Confirms { .. }),
        "transactional": channel.mode.get() == Mode::Transactions,
        "consumer_count": channel.consumers.borrow().len(),
        "prefetch_count": channel.prefetch.get(),
        "messages_unacknowledged": channel.unacked.borrow().len(),
        "messages_unconfirmed": session.confirms.count_of(channel.number),
        "messages_uncommitted": channel.uncommitted.borrow().len(),
    })
}

/// With `queue`, only those of that queue.
fn describe_consumers(channel: &Channel, queue: Option<&String>) -> Vec<Value> {
    let session = &channel.session;
    let consumers = channel.consumers.borrow();
    let described = consumers.iter().filter_map(|(tag, consumer)| {
        let subscription = consumer.subscription.as_ref()?;
        let topic =
            Some(subscription.topic()).filter(|it| queue.is_none_or(|name| name == it.name()))?;
        let rules = subscription.rules()?;
        let (is_active, activity) = match (rules.sharing, subscription.is_active()) {
            (Sharing::SingleActive, true) => (true, "single_active"),
            (Sharing::SingleActive, false) => (false, "waiting"),
            _ => (true, "up"),
        };
        let timeout_ms = consumer
            .timeout_ms
            .or(QueueAttributes::of(topic).consumer_timeout_ms());
        let details = json!({
            "name": channel_name(channel),
            "number": channel.number,
            "connection_name": connection_name(session),
            "node": NODE,
            "user": session.negotiated.user,
        });
        Some(json!({
            "consumer_tag": String::from_utf8_lossy(tag),
            "queue": {"name": topic.name(), "vhost": session.vhost.name()},
            "channel_details": joined(connection_details(session), details),
            "ack_required": subscription.lease_kind() != LeaseKind::AutoAck,
            "exclusive": rules.sharing == Sharing::Exclusive,
            "active": is_active,
            "activity_status": activity,
            "prefetch_count": consumer.prefetch,
            "consumer_timeout": timeout_ms.unwrap_or(0),
            "arguments": match rules.priority {
                0 => json!({}),
                priority => json!({"x-priority": priority}),
            },
        }))
    });
    described.collect()
}

async fn listing_of(request: &ApiRequest<'_>, items: Vec<Item>) -> ApiResult<Reply> {
    let mut listing = Listing::new(request)?;
    for item in items {
        listing.offer(item.json()).await?;
    }
    listing.finish()
}

pub async fn list(request: &ApiRequest<'_>, view: View, vhost: Option<&str>) -> ApiResult<Reply> {
    listing_of(request, collect(request, view, vhost).await?).await
}

async fn find(request: &ApiRequest<'_>, view: View, name: &str) -> ApiResult<Item> {
    for item in collect(request, view, None).await? {
        if item.text.contains(name) && item.json()["name"] == name {
            return Ok(item);
        }
        yield_if_due().await;
    }
    Err(ApiError::not_found(format!(
        "there is no open connection or channel named \"{name:.200}\""
    )))
}

pub async fn get(request: &ApiRequest<'_>, view: View, name: &str) -> ApiResult<Reply> {
    Ok(listing::one(
        request,
        find(request, view, name).await?.json(),
    ))
}

pub async fn channels_of(request: &ApiRequest<'_>, name: &str) -> ApiResult<Reply> {
    let connection = find(request, View::Connections, name).await?.connection;
    let mut channels = collect(request, View::Channels, None).await?;
    channels.retain(|it| it.connection == connection);
    listing_of(request, channels).await
}

pub async fn close(request: &ApiRequest<'_>, name: &str) -> ApiResult<Reply> {
    let found = find(request, View::Connections, name).await?;
    let vhost = request.vhost(found.json()["vhost"].as_str().unwrap_or_default())?;
    vhost.broker.access().require_for_all(Right::Admin)?;
    admin::close_connection(request.context(), &request.broker, found.connection.0.get()).await?;
    Ok(Reply::Done)
}

/// For a virtual host that is being deleted.
pub async fn close_all(request: &ApiRequest<'_>, vhost: &str) -> ApiResult<()> {
    for item in collect(request, View::ChannelCounts, Some(vhost)).await? {
        let closing =
            admin::close_connection(request.context(), &request.broker, item.connection.0.get());
        // It fails only if the client has just left.
        closing.await.ok();
    }
    Ok(())
}
