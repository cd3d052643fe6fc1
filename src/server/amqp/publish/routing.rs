//! Where a publish goes, which a channel remembers for the next one.
//!
//! The empty exchange leads to the queue that the routing key names.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::replies;
use crate::broker::{Producer, Route, Topic};
use crate::model::header::Header;
use crate::model::message::Message;
use crate::model::rights::Right;
use crate::server::amqp::fault::{Code, Outcome, unless_missing};
use crate::server::amqp::topology::VirtualHost;
use crate::server::amqp::topology::exchanges::{INTERNAL, predeclared};
use crate::shard::yield_if_due;

pub struct Address {
    pub exchange: String,
    pub routing_key: String,
    pub is_mandatory: bool,
    /// Where it led under one version of the catalog, for a message whose headers did not affect
    /// that.
    known: RefCell<Option<(u64, Targets)>>,
}

pub type Targets = Rc<[Target]>;

pub enum Target {
    Queue(Producer),
    Reply(replies::Sender),
    /// The queue that holds the user's delayed messages.
    Holding,
}

impl Target {
    fn of(topic: &Topic) -> Self {
        Self::Queue(topic.producer())
    }

    #[inline]
    pub fn has_schema(&self) -> bool {
        matches!(self, Self::Queue(producer) if producer.topic().has_schema())
    }

    pub fn check_schema(&self, vhost: &VirtualHost, message: &Message) -> Outcome<()> {
        match self {
            Self::Queue(producer) if self.has_schema() => {
                producer.check(message).map_err(|error| {
                    let access = vhost.broker.access();
                    access.hide_name(producer.topic().name(), error).into()
                })
            }
            _ => Ok(()),
        }
    }
}

impl Address {
    pub fn new(exchange: &str, routing_key: &str, is_mandatory: bool) -> Self {
        let exchange = exchange.to_owned();
        let routing_key = routing_key.to_owned();
        Self {
            exchange,
            routing_key,
            is_mandatory,
            known: RefCell::default(),
        }
    }

    #[inline]
    pub fn is(&self, exchange: &str, routing_key: &str, is_mandatory: bool) -> bool {
        // An empty string points at no memory, which sends libc's vector compare down a slow path.
        let same =
            |one: &str, other: &str| one.len() == other.len() && (one.is_empty() || one == other);
        same(&self.routing_key, routing_key)
            && same(&self.exchange, exchange)
            && self.is_mandatory == is_mandatory
    }

    /// `copies` are more routing keys. A queue that several of them lead to gets the message once.
    ///
    /// `None` if finding the targets would take long, so that [`Self::search`] must do it.
    #[inline]
    pub fn targets(
        &self,
        vhost: &VirtualHost,
        copies: &[String],
        headers: &[Header],
    ) -> Outcome<Option<Targets>> {
        let version = vhost.broker.catalog_version();
        if let Some(targets) = self.recall(version, copies, headers) {
            return Ok(Some(targets));
        }
        let targets = if self.exchange.is_empty() {
            self.find_by_name(vhost, copies)?
        } else if !self.is_open_to_clients(vhost)? {
            Targets::default()
        } else {
            let key = &self.routing_key;
            match Route::targets_if_quick(&vhost.broker, &self.exchange, key, headers)? {
                Some(topics) if copies.is_empty() => topics.iter().map(Target::of).collect(),
                _ => return Ok(None),
            }
        };
        self.remember(version, copies, headers, &targets);
        Ok(Some(targets))
    }

    /// Finds the targets however long that takes, and lets the shard do other work meanwhile.
    pub async fn search(
        &self,
        vhost: &VirtualHost,
        copies: &[String],
        headers: &[Header],
    ) -> Outcome<Targets> {
        let version = vhost.broker.catalog_version();
        if let Some(targets) = self.targets(vhost, copies, headers)? {
            return Ok(targets);
        }
        let key = &self.routing_key;
        let mut targets = Vec::new();
        for topic in
            Route::targets_by_keys(&vhost.broker, &self.exchange, key, copies, headers).await?
        {
            targets.push(Target::of(&topic));
            yield_if_due().await;
        }
        let targets = targets.into();
        self.remember(version, copies, headers, &targets);
        Ok(targets)
    }

    /// Whether the address alone decides where a message goes.
    #[inline]
    fn is_enough(&self, copies: &[String], headers: &[Header]) -> bool {
        copies.is_empty() && (headers.is_empty() || self.exchange.is_empty())
    }

    #[inline]
    fn recall(&self, version: u64, copies: &[String], headers: &[Header]) -> Option<Targets> {
        let known = self.known.borrow();
        let (known_at, targets) = known.as_ref()?;
        (*known_at == version && self.is_enough(copies, headers)).then(|| targets.clone())
    }

    fn remember(&self, version: u64, copies: &[String], headers: &[Header], targets: &Targets) {
        if self.is_enough(copies, headers) && !self.routing_key.starts_with(replies::QUEUE) {
            self.known.replace(Some((version, targets.clone())));
        }
    }

    fn find_by_name(&self, vhost: &VirtualHost, copies: &[String]) -> Outcome<Targets> {
        let mut topics = BTreeMap::new();
        let mut targets = Vec::new();
        for key in [&self.routing_key].into_iter().chain(copies) {
            if key.starts_with(replies::QUEUE) {
                targets.extend(vhost.find_reply_address(key).map(Target::Reply));
                continue;
            }
            vhost.broker.access().require(Right::Publish, key)?;
            if let Some(topic) = unless_missing(vhost.broker.open_topic(key))? {
                topics.insert(topic.id(), Target::of(&topic));
            }
        }
        Ok(targets.into_iter().chain(topics.into_values()).collect())
    }

    /// False for one that every virtual host has, and that nothing has been bound to yet.
    fn is_open_to_clients(&self, vhost: &VirtualHost) -> Outcome<bool> {
        let name = &self.exchange;
        vhost
            .broker
            .access()
            .require_to_route(name, &self.routing_key)?;
        match unless_missing(
            vhost
                .broker
                .open_exchange(name)
                .and_then(|exchange| exchange.config()),
        )? {
            Some(config) if config.labels.contains_key(INTERNAL) => Err(Code::AccessRefused
                .because(format!("cannot publish to internal exchange '{name}'"))),
            None if predeclared(name).is_none() => Err(vhost.no_exchange(name)),
            found => Ok(found.is_some()),
        }
    }
}
