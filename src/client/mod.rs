//! A client that connects to a Tolva server over the native protocol. Its API mirrors the embedded
//! API.
//!
//! ```no_run
//! use tolva::client::Client;
//! use tolva::{Message, QueueConfig};
//!
//! let client = Client::connect("tolva://127.0.0.1:7681")?;
//! let jobs = client.queue("jobs", QueueConfig::default())?;
//! jobs.producer().publish(Message::new("hello"))?;
//!
//! let delivery = jobs.consumer()?.recv()?;
//! delivery.ack()?.wait()?;
//! # Ok::<(), tolva::Error>(())
//! ```
//!
//! Each client has one connection and runs two threads of its own, so its async calls work on any
//! executor. The client batches calls automatically. If the connection is lost, the client
//! reconnects and resends everything that was not confirmed. Resending does not create duplicates.

mod address;
mod confirm;
mod consumer;
mod exchange;
mod group;
mod link;
mod producer;
mod schemas;
mod server_url;
mod topic;
mod transactions;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use confirm::Confirm;
pub use consumer::{Consumer, Delivery};
pub use exchange::Exchange;
pub use group::{Group, Queue};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
pub use producer::Producer;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
pub(crate) use server_url::{Credentials, ServerUrl};
pub use topic::Topic;

use self::address::Address;
use self::link::{ClientSettings, Link, LinkOwner};
use crate::blocking::{block_on, blocking_forms};
use crate::model::config::{QueueConfig, TopicConfig};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::limits::{self, MAX_BATCH_BYTES, MAX_PAGE_ITEMS, RESEND_WINDOW_MS};
use crate::model::time::to_ms;
use crate::wire::Request;

/// The default address of a server.
pub(crate) const DEFAULT_URL: &str = "tolva://127.0.0.1:7681";

/// A connection to a server.
///
/// All clones of a client share the same connection, as do all handles created from it. The
/// connection closes when you call [`close`](Self::close), or when the last of these handles is
/// dropped. Dropping the last handle waits up to 5 s for outstanding confirms.
#[derive(Clone)]
pub struct Client(Arc<LinkOwner>);

/// The settings of a client that has not connected yet.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientBuilder {
    /// `connect` reports an invalid URL.
    addresses: Result<Vec<Address>>,
    settings: ClientSettings,
}

impl ClientBuilder {
    pub(crate) fn new(url: &ServerUrl) -> Self {
        Self {
            addresses: Address::all_of(url),
            settings: ClientSettings {
                credentials: url.credentials().cloned(),
                ..ClientSettings::default()
            },
        }
    }

    /// Connects as this user. If the name is empty, the secret alone identifies the user.
    pub fn credentials(mut self, user: impl Into<String>, secret: impl Into<String>) -> Self {
        self.settings.credentials = Some(Credentials {
            user: Some(user.into()),
            secret: secret.into(),
        });
        self
    }

    /// Verifies a `tolvas://` server against the certificate authorities (CAs) in this PEM file,
    /// instead of the system's CAs.
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.ca_file = Some(path.into());
        self
    }

    /// Presents this client certificate to a `tolvas://` server. If you set no credentials, the
    /// client logs in as the user that the certificate belongs to. Both files must be in PEM
    /// format.
    pub fn certificate(mut self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.settings.certificate = Some((chain.into(), key.into()));
        self
    }

    /// The name that operators see in the server's list of connections.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.settings.name = name.into();
        self
    }

    /// Uses this namespace instead of the default namespace.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.settings.namespace = namespace.into();
        self
    }

    /// The heartbeat interval. Three missed heartbeats end the connection. The default is 5 s.
    pub fn heartbeat(mut self, interval: Duration) -> Self {
        self.settings.heartbeat = interval;
        self
    }

    /// Sets how long calls wait for the client to reconnect before they fail with
    /// [`ErrorKind::Unreachable`]. The client keeps trying to reconnect after this time. The
    /// default is 60 s, and the maximum is 10 minutes.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.settings.patience = patience;
        self
    }

    /// Sets the maximum number of messages to prefetch for a group's `recv` calls. The default is
    /// 1,000.
    ///
    /// Within this limit, the client prefetches as many messages as its consumers would receive in
    /// about 50 ms, and releases any surplus.
    pub fn prefetch(mut self, messages: usize) -> Self {
        self.settings.prefetch = messages;
        self
    }

    /// Pins the connection to this shard. By default, the connection moves to the shard of the
    /// first queue that it uses.
    pub fn shard(mut self, shard: u32) -> Self {
        self.settings.shard = Some(shard);
        self
    }

    /// Connects to the server. The first attempt is not retried, so a wrong address fails
    /// immediately.
    pub async fn connect_async(self) -> Result<Client> {
        let patience_ms = to_ms(self.settings.patience);
        limits::check_range(
            "the patience in milliseconds",
            patience_ms,
            0,
            RESEND_WINDOW_MS / 3 * 2,
        )?;
        Ok(Client(Arc::new(
            Link::open(self.addresses?, self.settings).await?,
        )))
    }

    /// The blocking form of [`connect_async`](Self::connect_async).
    pub fn connect(self) -> Result<Client> {
        block_on(self.connect_async())
    }
}

impl Client {
    /// Returns a builder for a client that connects to `url`. The URL has the form
    /// `tolva://host:port`, `host:port`, `host` or `unix:/path`.
    ///
    /// Use `tolvas://` to connect with TLS. To include credentials, put a percent-encoded
    /// `user:secret@` before the host.
    ///
    /// For a cluster, list its nodes: `tolva://a:7681,b:7681,c:7681`. The client finds the primary,
    /// and finds the new primary after a failover.
    pub fn builder(url: &str) -> ClientBuilder {
        match url.parse() {
            Ok(url) => ClientBuilder::new(&url),
            Err(error) => ClientBuilder {
                addresses: Err(error),
                settings: ClientSettings::default(),
            },
        }
    }

    /// Connects with the default settings.
    pub fn connect(url: &str) -> Result<Self> {
        Self::builder(url).connect()
    }

    /// The async form of [`connect`](Self::connect).
    pub async fn connect_async(url: &str) -> Result<Self> {
        Self::builder(url).connect_async().await
    }

    /// Creates a queue with `config`. If the queue already exists, opens it without changing its
    /// settings.
    pub async fn queue_async(&self, name: &str, config: QueueConfig) -> Result<Queue> {
        Queue::described(
            self,
            name,
            &self.get_or_create(&path("queues", name), &config).await?,
        )
    }

    /// Creates a topic with `config`. If the topic already exists, opens it without changing its
    /// settings.
    pub async fn topic_async(&self, name: &str, config: TopicConfig) -> Result<Topic> {
        Topic::described(
            self,
            name,
            &self.get_or_create(&path("topics", name), &config).await?,
        )
    }

    /// Opens an existing queue.
    pub async fn open_queue_async(&self, name: &str) -> Result<Queue> {
        Queue::described(self, name, &self.get(&path("queues", name)).await?)
    }

    /// Opens an existing topic. Every queue is also a topic, so `name` can be the name of a queue.
    pub async fn open_topic_async(&self, name: &str) -> Result<Topic> {
        Topic::described(self, name, &self.get(&path("topics", name)).await?)
    }

    /// Lists up to `limit` queues in name order, starting after the name `after`. Pass `""` to get
    /// the first page.
    pub async fn queues_async(&self, after: &str, limit: usize) -> Result<Vec<Queue>> {
        self.list("/v1/queues", after, limit, Queue::described)
            .await
    }

    /// Lists up to `limit` topics in name order, starting after the name `after`. Pass `""` to get
    /// the first page.
    pub async fn topics_async(&self, after: &str, limit: usize) -> Result<Vec<Topic>> {
        self.list("/v1/topics", after, limit, Topic::described)
            .await
    }

    /// Calls any route of the HTTP API over this connection, for example
    /// `call("GET", "/v1/queues", &Value::Null)`.
    ///
    /// If the connection is lost, the client sends a `GET`, `PUT` or `PATCH` request again.
    /// Requests with other methods fail with [`ErrorKind::Unreachable`].
    pub async fn call_async(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        self.call_with_text(
            method,
            path,
            &if body.is_null() {
                String::new()
            } else {
                body.to_string()
            },
        )
        .await
    }

    pub(crate) async fn call_with_text(
        &self,
        method: &str,
        path: &str,
        body: &str,
    ) -> Result<Value> {
        let is_idempotent = matches!(method, "GET" | "PUT" | "PATCH");
        self.request(method, path, body, is_idempotent).await
    }

    async fn request(
        &self,
        method: &str,
        path: &str,
        body: &str,
        is_idempotent: bool,
    ) -> Result<Value> {
        limits::check_size("the request", path.len() + body.len(), MAX_BATCH_BYTES)?;
        let request = Request::Call {
            method: method.to_owned(),
            path: path.to_owned(),
        };
        let (_, json) = self
            .link()
            .call(&request, body.as_bytes(), is_idempotent)
            .await?;
        serde_json::from_slice(&json).map_err(unexpected)
    }

    /// Releases prefetched messages, waits until everything that was sent is confirmed, and
    /// disconnects. Messages that are still leased return to their group, and those deliveries do
    /// not count as attempts.
    ///
    /// The call fails if the server could not be reached. In that case, some operations may be
    /// unconfirmed.
    pub fn close(&self) -> Result<()> {
        self.link()
            .close(self.link().settings.patience.max(Duration::from_secs(1)))
    }

    fn link(&self) -> &Arc<Link> {
        &self.0.0
    }

    async fn get(&self, path: &str) -> Result<Value> {
        check_named(path)?;
        self.call_async("GET", path, &Value::Null).await
    }

    /// Looks first, because opening needs fewer rights than creating. The `POST` leaves alone what
    /// another client has created in between.
    async fn get_or_create(&self, path: &str, config: &impl Config) -> Result<Value> {
        match self.get(path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let body = config.to_json()?.to_string();
                match self.request("POST", path, &body, true).await {
                    Err(error) if error.kind() == ErrorKind::Conflict => {
                        self.get(path).await.map_err(|_| error)
                    }
                    created => created,
                }
            }
            found => found,
        }
    }

    /// A `PATCH` cannot bring back what has been deleted. It merges the settings that are objects,
    /// so the fields that `config` lacks are removed by name.
    async fn reconfigure(&self, path: &str, config: &impl Config) -> Result<()> {
        let mut patch = config.to_json()?;
        let current = self.get(path).await?;
        // A value that is in effect may be a policy's, and must not become the resource's own.
        if let Value::Object(settings) = &mut patch {
            settings.retain(|name, value| current.get(name) != Some(value));
        }
        patch
            .get_mut("backoff")
            .into_iter()
            .for_each(replace_backoff);
        if let Some(Value::Object(labels)) = patch.get_mut("labels") {
            for name in current["labels"]
                .as_object()
                .into_iter()
                .flat_map(|it| it.keys())
            {
                labels.entry(name).or_insert(Value::Null);
            }
        }
        self.call_async("PATCH", path, &patch).await.map(drop)
    }

    /// Fetches up to `limit` items of the list at `path`, page by page.
    async fn page_through<T: DeserializeOwned>(
        &self,
        path: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<T>> {
        let field = path.rsplit('/').next().unwrap_or(path);
        let mut items = Vec::new();
        let mut next = Some(after.to_owned());
        while let Some(after) = next.filter(|_| items.len() < limit) {
            let wanted = (limit - items.len()).min(MAX_PAGE_ITEMS);
            let page = self
                .get(&format!("{path}?after={}&limit={wanted}", escape(&after)))
                .await?;
            items.extend(read::<Vec<T>>(&page[field])?);
            next = read(&page["next"])?;
        }
        Ok(items)
    }

    async fn list<T>(
        &self,
        path: &str,
        after: &str,
        limit: usize,
        open: impl Fn(&Self, &str, &Value) -> Result<T>,
    ) -> Result<Vec<T>> {
        let items: Vec<Value> = self.page_through(path, after, limit).await?;
        items
            .iter()
            .map(|item| open(self, &read::<String>(&item["name"])?, item))
            .collect()
    }
}

trait Config: PartialEq + Serialize + Sized {
    fn from_json(json: &Value) -> Result<Self>;

    /// Rejects a value that JSON cannot carry, such as NaN. It would arrive as "no limit" or as the
    /// default.
    fn to_json(&self) -> Result<Value> {
        let is_faithful = |json: &Value| Self::from_json(json).is_ok_and(|sent| sent == *self);
        let json = serde_json::to_value(self).ok().filter(is_faithful);
        json.ok_or_else(|| {
            Error::invalid(
                "the settings are invalid: a rate, factor or jitter is not finite, or the \
                 deadLetter queue's name is empty",
            )
        })
    }
}

impl<T: PartialEq + Serialize + DeserializeOwned> Config for T {
    fn from_json(json: &Value) -> Result<Self> {
        read(json)
    }
}

impl Config for QueueConfig {
    fn from_json(json: &Value) -> Result<Self> {
        Ok(Self {
            topic: read_config(json)?,
            group: read_config(json)?,
        })
    }
}

blocking_forms!(Client {
    queue = queue_async(name: &str, config: QueueConfig) -> Result<Queue>;
    topic = topic_async(name: &str, config: TopicConfig) -> Result<Topic>;
    open_queue = open_queue_async(name: &str) -> Result<Queue>;
    open_topic = open_topic_async(name: &str) -> Result<Topic>;
    queues = queues_async(after: &str, limit: usize) -> Result<Vec<Queue>>;
    topics = topics_async(after: &str, limit: usize) -> Result<Vec<Topic>>;
    call = call_async(method: &str, path: &str, body: &Value) -> Result<Value>;
});

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client")
            .field(&self.link().addresses)
            .finish()
    }
}

/// Percent-encodes a name for a path or a query. A URL library would not do for paths, because it
/// removes the segments `.` and `..`, which are valid names.
pub(crate) fn escape(name: &str) -> impl fmt::Display {
    utf8_percent_encode(name, NON_ALPHANUMERIC)
}

/// Has a backoff in a `PATCH` replace the current one, which may be of the other kind.
pub(crate) fn replace_backoff(backoff: &mut Value) {
    if let Value::Object(fields) = backoff {
        for name in ["initialMs", "factor", "maxMs", "jitter", "stepsMs"] {
            fields.entry(name).or_insert(Value::Null);
        }
    }
}

fn path(kind: &str, name: &str) -> String {
    format!("/v1/{kind}/{}", escape(name))
}

/// Rejects a path that ends in an empty name, which would match the route of a list.
pub(crate) fn check_named(path: &str) -> Result<()> {
    if path.ends_with('/') {
        Err(Error::invalid("the name is empty"))
    } else {
        Ok(())
    }
}

fn unexpected(what: impl fmt::Display) -> Error {
    Error::new(
        ErrorKind::Unsupported,
        format!(
            "the server's reply cannot be read: {what}; check that the client and server versions \
             are compatible"
        ),
    )
}

fn read<T: DeserializeOwned>(json: &Value) -> Result<T> {
    T::deserialize(json).map_err(unexpected)
}

/// Reads the settings that this version knows from a description, and ignores its other fields.
fn read_config<T: Default + Serialize + DeserializeOwned>(described: &Value) -> Result<T> {
    let mut known = serde_json::to_value(T::default()).map_err(unexpected)?;
    for (name, value) in known.as_object_mut().into_iter().flatten() {
        described.get(name).inspect(|given| value.clone_from(given));
    }
    read(&known)
}
