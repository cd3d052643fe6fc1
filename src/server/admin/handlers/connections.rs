//! Lists the connections of every front end, and closes them.
//!
//! Each shard ranks its own connections and describes the best, and this merges those. A caller sees
//! the connections of the namespaces in which it has `monitor` or `admin` on every name.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::broker::Broker;
use crate::broker::subscription::Subscribed;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::ConnectionId;
use crate::model::limits::{self, MAX_PAGE_ITEMS};
use crate::model::rights::Right;
use crate::model::time::{Time, to_ms};
use crate::server::admin::call::Call;
use crate::server::admin::input::NoInput;
use crate::server::context::ShardContext;
use crate::server::supervisor::{Client, Supervisor};
use crate::shard::{join_in_steps, yield_if_due};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ConnectionSearch {
    /// The `next` value of the previous page.
    after: String,
    #[schemars(range(min = 1, max = MAX_PAGE_ITEMS), extend("default" = MAX_PAGE_ITEMS))]
    limit: Option<usize>,
    /// Lists only the connections whose id, protocol, address, user or client name contains this
    /// text.
    search: String,
    /// Lists only the connections that consume from this queue or topic.
    topic: Option<String>,
    /// The sort order. The oldest or busiest connections come first.
    sort: Sort,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "ConnectionSort")]
enum Sort {
    #[default]
    Age,
    PublishRate,
    DeliveryRate,
    Memory,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ConnectionList")]
pub struct Connections {
    connections: Vec<Connection>,
    /// The number of connections that match the search, over all pages.
    total: usize,
    next: Option<String>,
}

/// A client connection. Its rates are measured since the previous listing, over at least one
/// second.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Connection {
    id: String,
    protocol: &'static str,
    /// The client's address, or `null` for a Unix socket.
    address: Option<String>,
    user: Option<String>,
    client_name: Option<String>,
    namespace: String,
    tls: bool,
    age_ms: u64,
    /// The part of the memory budget that the connection's requests and replies use.
    memory_bytes: usize,
    published: u64,
    delivered: u64,
    received_bytes: u64,
    sent_bytes: u64,
    published_per_sec: f64,
    delivered_per_sec: f64,
    received_bytes_per_sec: f64,
    sent_bytes_per_sec: f64,
    /// The number of messages that the connection has leased and not yet settled.
    held: u64,
    consumes: Vec<Consumed>,
    #[serde(skip)]
    sources: Vec<Subscribed>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ConnectionSubscription")]
struct Consumed {
    topic: String,
    /// The consumer group, or `null` if the connection reads the topic without a group.
    group: Option<String>,
    held: u64,
}

type Rank = (Reverse<u64>, ConnectionId);

/// One shard's part of a page.
#[derive(Default)]
struct Found {
    best: BTreeMap<Rank, Connection>,
    total: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct Closed {
    closed: bool,
}

pub async fn list(call: &Call<'_>, mut search: ConnectionSearch) -> Result<Connections> {
    (call.broker.access()).require_for_all_somewhere(&[Right::Monitor, Right::Admin])?;
    let limit = search.limit.unwrap_or(MAX_PAGE_ITEMS);
    limits::check_range("limit", limit as u64, 1, MAX_PAGE_ITEMS as u64)?;
    let after = parse_cursor(&search.after)?;
    search.search = search.search.to_lowercase();
    let search = Arc::new(search);
    let caller = call.broker.clone();
    let searching = call
        .context
        .ask_all(async move |context| search.run(&context, &caller, after, limit + 1).await);
    let mut all = Found::default();
    for found in searching.await? {
        all.best.extend(found.best);
        all.total += found.total;
    }
    let last = all
        .best
        .keys()
        .nth(limit - 1)
        .filter(|_| all.best.len() > limit);
    let next = last.map(|(value, id)| format!("{}.{}", value.0, id.0));
    let page = Vec::from_iter(all.best.into_iter().take(limit));
    Ok(Connections {
        connections: add_leases(call.broker, page).await,
        total: all.total,
        next,
    })
}

fn parse_cursor(cursor: &str) -> Result<Option<Rank>> {
    let parse = |(value, id): (&str, &str)| {
        Some((Reverse(value.parse().ok()?), ConnectionId(id.parse().ok()?)))
    };
    match cursor.split_once('.').and_then(parse) {
        None if !cursor.is_empty() => Err(Error::invalid(
            "after is not a cursor; use the `next` value from the previous page",
        )),
        rank => Ok(rank),
    }
}

impl ConnectionSearch {
    async fn run(
        &self,
        context: &ShardContext,
        caller: &Broker,
        after: Option<Rank>,
        most: usize,
    ) -> Found {
        let mut ranked = Vec::new();
        let mut found = Found::default();
        // Holding a supervisor would keep its socket open.
        for connection in Vec::from_iter(context.connections.all().iter().map(Rc::downgrade)) {
            if let Some(it) = connection.upgrade().filter(|it| self.accepts(it, caller)) {
                found.total += 1;
                let rank = self.rank_of(&it, context.broker.shared().now());
                ranked.extend((Some(rank) > after).then_some((rank, connection)));
            }
            yield_if_due().await;
        }
        ranked.sort_unstable_by_key(|(rank, _)| *rank);
        for (rank, connection) in ranked.into_iter().take(most) {
            let now = context.broker.shared().now();
            found
                .best
                .extend(connection.upgrade().map(|it| (rank, describe(&it, now))));
            yield_if_due().await;
        }
        found
    }

    fn accepts(&self, connection: &Supervisor, caller: &Broker) -> bool {
        let activity = &connection.activity;
        let client = activity.client();
        let has_text = || {
            let identity = activity.identity;
            let texts = [
                Some(identity.id.to_string()),
                Some(identity.front_end.to_string()),
                identity.address.map(|it| it.to_string()),
                client.user.clone(),
                client.name.clone(),
            ];
            (texts.iter().flatten()).any(|it| it.to_lowercase().contains(&self.search))
        };
        let receives_from = |topic: &String| {
            let namespace = caller.access().namespace();
            (activity.sources().iter()).any(|it| *it.topic == **topic && it.namespace == *namespace)
        };
        caller.access().may_watch_all_of(&client.namespace)
            && (self.search.is_empty() || has_text())
            && self.topic.as_ref().is_none_or(receives_from)
    }

    fn rank_of(&self, connection: &Supervisor, now: Time) -> Rank {
        let identity = connection.activity.identity;
        let rate = |index: usize| (connection.traffic(now).1[index] * 1e3) as u64;
        let value = match self.sort {
            Sort::Age => u64::MAX - identity.connected_at.0,
            Sort::PublishRate => rate(0),
            Sort::DeliveryRate => rate(1),
            Sort::Memory => connection.account.held_in_all() as u64,
        };
        (Reverse(value), identity.id)
    }
}

fn describe(connection: &Supervisor, now: Time) -> Connection {
    let activity = &connection.activity;
    let identity = activity.identity;
    let Client {
        user,
        namespace,
        name,
    } = activity.client().clone();
    let (totals, rates) = connection.traffic(now);
    let [published, delivered, received_bytes, sent_bytes] = totals;
    let [
        published_per_sec,
        delivered_per_sec,
        received_bytes_per_sec,
        sent_bytes_per_sec,
    ] = rates.map(|rate| (rate * 10.0).round() / 10.0);
    let mut sources = activity.sources();
    sources.retain(|it| *it.namespace == *namespace);
    Connection {
        id: identity.id.to_string(),
        protocol: identity.front_end.name(),
        address: identity.address.map(|it| it.to_string()),
        user,
        client_name: name,
        namespace,
        tls: connection.peer.has_tls(),
        age_ms: to_ms(now - identity.connected_at),
        memory_bytes: connection.account.held_in_all(),
        published,
        delivered,
        received_bytes,
        sent_bytes,
        published_per_sec,
        delivered_per_sec,
        received_bytes_per_sec,
        sent_bytes_per_sec,
        held: 0,
        consumes: Vec::new(),
        sources,
    }
}

/// Asks each group that the page has once. One that has been deleted is left out.
async fn add_leases(caller: &Broker, page: Vec<(Rank, Connection)>) -> Vec<Connection> {
    let sources = BTreeSet::from_iter(page.iter().flat_map(|(_, it)| it.sources.clone()));
    let count = async |source: Subscribed| {
        let topic = caller
            .within(&source.namespace)
            .open_topic(&source.topic)
            .ok()?;
        let leases = match &source.group {
            Some(group) => topic.open_group(group).ok()?.count_leases().await.ok()?,
            None => Default::default(),
        };
        Some((source, leases))
    };
    let counted = join_in_steps(sources.into_iter().map(count)).await;
    let counted = BTreeMap::from_iter(counted.into_iter().flatten());
    let fill_in = |((_, id), mut connection): (Rank, Connection)| {
        for source in std::mem::take(&mut connection.sources) {
            if let Some(leases) = counted.get(&source) {
                let held = leases.get(&id).copied().unwrap_or(0);
                connection.held += held;
                connection.consumes.push(Consumed {
                    topic: source.topic.to_string(),
                    group: source.group.as_deref().map(str::to_owned),
                    held,
                });
            }
        }
        connection
    };
    page.into_iter().map(fill_in).collect()
}

pub async fn close(call: &Call<'_>, _: NoInput) -> Result<Closed> {
    (call.broker.access()).require_for_all_somewhere(&[Right::Admin])?;
    let text = &call.names.item;
    let id = u64::from_str_radix(text, 16).unwrap_or(0);
    if id == call.supervisor.activity.identity.id.0.get() {
        let message =
            "a request cannot close its own connection; send the request over another connection";
        return Err(Error::new(ErrorKind::Conflict, message));
    }
    match close_by_id(call.context, call.broker, id).await? {
        true => Ok(Closed { closed: true }),
        false => Err(Error::new(
            ErrorKind::NotFound,
            format!("there is no connection \"{text:.80}\""),
        )),
    }
}

/// Returns whether there is such a connection that the caller may see.
pub async fn close_by_id(context: &Rc<ShardContext>, caller: &Broker, id: u64) -> Result<bool> {
    let ask = |shard| {
        let caller = caller.clone();
        context.ask(shard, move |context| close_here(context, &caller, id))
    };
    let outcomes = join_all((0..context.shard_count()).map(ask)).await;
    let outcome = outcomes.into_iter().flatten().flatten().next();
    outcome.transpose().map(|closed| closed.is_some())
}

/// `None` if this shard has no such connection that the caller may see.
fn close_here(context: &ShardContext, caller: &Broker, id: u64) -> Option<Result<()>> {
    let mut connections = context.connections.all().into_iter();
    let connection = connections.find(|it| it.activity.identity.id.0.get() == id)?;
    let client = connection.activity.client().clone();
    if !caller.access().may_watch_all_of(&client.namespace) {
        return None;
    }
    let is_allowed = caller
        .within(&client.namespace)
        .access()
        .require_for_all(Right::Admin);
    Some(is_allowed.map(|()| {
        let identity = connection.activity.identity;
        tracing::info!(
            target: "tolva::audit",
            action = "close connection",
            user = caller.access().user(),
            connection = %identity.id,
            of_user = client.user,
            address = identity.address.map(tracing::field::display),
        );
        connection.close();
    }))
}
