//! An exchange on a server: its settings, its bindings, and publishing through it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Client, path, read, read_config, unexpected};
use crate::blocking::{block_on, block_on_for, blocking_forms};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::exchange::{Binding, ExchangeConfig, Routed};
use crate::model::ids::MessageId;
use crate::model::limits::{
    self, MAX_BATCH_BYTES, MAX_BATCH_MESSAGES, MAX_NAME_BYTES, MAX_WAIT_MS,
};
use crate::model::message::Message;
use crate::model::outcome::no_confirm;
use crate::model::stored::Published;
use crate::wire::{self, Request};

/// An exchange routes messages to topics. It sends a copy of each message to every topic that its
/// bindings select, and stores no messages itself.
///
/// Each publish takes one round trip to the server, so use [batches](Self::publish_batch) for
/// higher throughput.
///
/// If the connection is lost during a publish, the client sends the publish again, provided that
/// each of its messages has a [`dedupe_key`](Message::dedupe_key) or a
/// [`sequence`](Message::sequence). Otherwise, the publish fails with [`ErrorKind::Unreachable`],
/// and any of the copies may have been stored.
#[derive(Clone, Debug)]
pub struct Exchange {
    client: Client,
    name: Arc<str>,
}

impl Client {
    /// Creates an exchange with `config`. If the exchange already exists, opens it without changing
    /// its settings.
    pub async fn exchange_async(&self, name: &str, config: ExchangeConfig) -> Result<Exchange> {
        self.get_or_create(&path("exchanges", name), &config)
            .await
            .map(|_| Exchange::new(self, name))
    }

    /// Opens an existing exchange.
    pub async fn open_exchange_async(&self, name: &str) -> Result<Exchange> {
        self.get(&path("exchanges", name))
            .await
            .map(|_| Exchange::new(self, name))
    }

    /// Lists up to `limit` exchanges in name order, starting after the name `after`. Pass `""` to
    /// get the first page.
    pub async fn exchanges_async(&self, after: &str, limit: usize) -> Result<Vec<Exchange>> {
        self.list("/v1/exchanges", after, limit, |client, name, _| {
            Ok(Exchange::new(client, name))
        })
        .await
    }
}

blocking_forms!(Client {
    exchange = exchange_async(name: &str, config: ExchangeConfig) -> Result<Exchange>;
    open_exchange = open_exchange_async(name: &str) -> Result<Exchange>;
    exchanges = exchanges_async(after: &str, limit: usize) -> Result<Vec<Exchange>>;
});

impl Exchange {
    fn new(client: &Client, name: &str) -> Self {
        Self {
            client: client.clone(),
            name: name.into(),
        }
    }

    /// The exchange's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The exchange's current settings.
    pub async fn config_async(&self) -> Result<ExchangeConfig> {
        read_config(&self.client.get(&self.path("")).await?)
    }

    /// Replaces the exchange's settings while it is in use. You cannot change the kind of the
    /// exchange.
    pub async fn configure_async(&self, config: ExchangeConfig) -> Result<()> {
        self.client.reconfigure(&self.path(""), &config).await
    }

    /// Deletes the exchange, its bindings, and all bindings that have this exchange as their
    /// target.
    pub async fn delete_async(&self) -> Result<()> {
        self.client
            .call_async("DELETE", &self.path(""), &Value::Null)
            .await
            .map(drop)
    }

    /// Adds a binding, which lasts until it is removed or its target is deleted. Returns `true` if
    /// the binding did not already exist.
    pub async fn bind_async(&self, binding: Binding) -> Result<bool> {
        read(
            &self
                .client
                .call_async("POST", &self.path("/bindings"), &json!(binding))
                .await?["created"],
        )
    }

    /// Removes the binding that is equal to `binding`. Returns `true` if such a binding existed.
    pub async fn unbind_async(&self, binding: Binding) -> Result<bool> {
        read(
            &self
                .client
                .call_async("DELETE", &self.path("/bindings"), &json!(binding))
                .await?["deleted"],
        )
    }

    /// Lists up to `limit` bindings, ordered by target, starting after the binding `after`. Pass
    /// `None` to get the first page.
    pub async fn bindings_async(
        &self,
        after: Option<&Binding>,
        limit: usize,
    ) -> Result<Vec<Binding>> {
        self.client
            .page_through(
                &self.path("/bindings"),
                &after.map(Binding::cursor).unwrap_or_default(),
                limit,
            )
            .await
    }

    /// Publishes a message, and waits until every copy is stored with the durability that its topic
    /// is configured for. If the message is routed to no topic, the call fails with
    /// [`ErrorKind::Unroutable`].
    ///
    /// If a topic is full and is configured to block publishers, the call waits up to 60 s for
    /// space. If one topic stays full, the other topics still receive their copies.
    pub async fn publish_async(&self, routing_key: &str, message: Message) -> Result<Vec<Routed>> {
        self.publish_one(routing_key, message, MAX_WAIT_MS).await
    }

    /// Publishes a message without waiting for space in a full topic. The call still waits for the
    /// confirm.
    pub fn try_publish(&self, routing_key: &str, message: Message) -> Result<Vec<Routed>> {
        block_on(self.publish_one(routing_key, message, 0))
    }

    /// Publishes a message, and waits for at most `timeout`. If the call fails with
    /// [`ErrorKind::Timeout`], any of the copies may have been stored.
    pub fn publish_timeout(
        &self,
        routing_key: &str,
        message: Message,
        timeout: Duration,
    ) -> Result<Vec<Routed>> {
        block_on_for(timeout, self.publish_async(routing_key, message))
            .unwrap_or_else(|| Err(no_confirm(timeout)))
    }

    /// Publishes up to 1,000 messages in order, each with its own routing key. Returns one result
    /// for each message.
    ///
    /// If any message is invalid, no message is sent. If a message fails because a topic is full,
    /// the messages after it also fail and are not sent.
    pub async fn publish_batch_async(
        &self,
        messages: &[(&str, Message)],
    ) -> Result<Vec<Result<Vec<Routed>>>> {
        self.publish_within(messages, MAX_WAIT_MS).await
    }

    async fn publish_one(
        &self,
        routing_key: &str,
        message: Message,
        wait_ms: u64,
    ) -> Result<Vec<Routed>> {
        let result = self
            .publish_within(&[(routing_key, message)], wait_ms)
            .await?
            .pop();
        result.ok_or_else(|| unexpected("it contains no result"))?
    }

    async fn publish_within(
        &self,
        messages: &[(&str, Message)],
        wait_ms: u64,
    ) -> Result<Vec<Result<Vec<Routed>>>> {
        limits::check_range(
            "the number of messages",
            messages.len() as u64,
            0,
            MAX_BATCH_MESSAGES as u64,
        )?;
        let mut routing_keys = Vec::new();
        let mut rest = Vec::new();
        for (routing_key, message) in messages {
            limits::check_size("the routing key", routing_key.len(), MAX_NAME_BYTES)?;
            routing_keys.push((*routing_key).to_owned());
            wire::put_message(message, &mut rest)?;
            limits::check_size("the request", rest.len(), MAX_BATCH_BYTES)?;
        }
        let is_repeatable = messages.iter().all(|(_, message)| {
            message
                .options
                .as_ref()
                .is_some_and(|options| options.dedupe_key.is_some() || options.sequence.is_some())
        });
        let request = Request::Route {
            exchange: self.name.to_string(),
            routing_keys,
            wait_ms,
        };
        let (_, json) = self
            .client
            .link()
            .call(&request, &rest, is_repeatable)
            .await?;
        let reply: Results = serde_json::from_slice(&json).map_err(unexpected)?;
        Ok(reply
            .results
            .into_iter()
            .map(RouteResult::into_result)
            .collect())
    }

    fn path(&self, route: &str) -> String {
        path("exchanges", &self.name) + route
    }
}

blocking_forms!(Exchange {
    config = config_async() -> Result<ExchangeConfig>;
    configure = configure_async(config: ExchangeConfig) -> Result<()>;
    delete = delete_async() -> Result<()>;
    bind = bind_async(binding: Binding) -> Result<bool>;
    unbind = unbind_async(binding: Binding) -> Result<bool>;
    bindings = bindings_async(after: Option<&Binding>, limit: usize) -> Result<Vec<Binding>>;
    publish = publish_async(routing_key: &str, message: Message) -> Result<Vec<Routed>>;
    publish_batch = publish_batch_async(messages: &[(&str, Message)]) -> Result<Vec<Result<Vec<Routed>>>>;
});

#[derive(serde::Deserialize)]
struct Results {
    results: Vec<RouteResult>,
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
enum RouteResult {
    Routed(Vec<Stored>),
    Error { code: String, message: String },
}

#[derive(serde::Deserialize)]
struct Stored {
    topic: String,
    id: String,
    duplicate: bool,
}

impl RouteResult {
    fn into_result(self) -> Result<Vec<Routed>> {
        let routed = |Stored {
                          topic,
                          id,
                          duplicate,
                      }| {
            let MessageId { partition, offset } = id.parse()?;
            Ok(Routed {
                topic,
                published: Published::new(partition, offset, duplicate),
            })
        };
        match self {
            Self::Routed(copies) => copies.into_iter().map(routed).collect(),
            Self::Error { code, message } => Err(Error::new(ErrorKind::from_code(&code), message)),
        }
    }
}
