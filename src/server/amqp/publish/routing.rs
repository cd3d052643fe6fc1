//! Where a publish goes, which a channel remembers for the next one.
//!
//! The empty exchange leads to the queue that the routing key names.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::replies;
use crate::broker::{Producer, Route, Topic};
use crate::model::header::Header;
use crate::server::amqp::connection::session::Session;
use crate::server::amqp::fault::{Code, Outcome, unless_missing};
use crate::server::amqp::topology::exchanges::{INTERNAL, predeclared};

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
    #[inline]
    pub fn targets(
        &self,
        session: &Session,
        copies: &[String],
        headers: &[Header],
    ) -> Outcome<Targets> {
        let is_plain = copies.is_empty() && (headers.is_empty() || self.exchange.is_empty());
        let version = session.broker.catalog_version();
        let mut known = self.known.borrow_mut();
        if let Some((_, targets)) = known
            .as_ref()
            .filter(|(known, _)| is_plain && *known == version)
        {
            return Ok(targets.clone());
        }
        let targets = self.route(session, copies, headers)?;
        if is_plain && !self.routing_key.starts_with(replies::QUEUE) {
            *known = Some((version, targets.clone()));
        }
        Ok(targets)
    }

    fn route(&self, session: &Session, copies: &[String], headers: &[Header]) -> Outcome<Targets> {
        let mut topics = BTreeMap::new();
        let mut targets = Vec::new();
        let by_id = |topic: Topic| (topic.id(), topic);
        let keys = [&self.routing_key].into_iter().chain(copies);
        if self.exchange.is_empty() {
            for key in keys {
                match key.starts_with(replies::QUEUE) {
                    true => targets.extend(session.find_reply_address(key).map(Target::Reply)),
                    false => {
                        topics.extend(unless_missing(session.broker.open_topic(key))?.map(by_id))
                    }
                }
            }
        } else if self.is_open_to_clients(session)? {
            for key in keys {
                topics.extend(
                    Route::targets(&session.broker, &self.exchange, key, headers)?
                        .into_iter()
                        .map(by_id),
                );
            }
        }
        Ok(targets
            .into_iter()
            .chain(topics.values().map(|topic| Target::Queue(topic.producer())))
            .collect())
    }

    /// False for one that every virtual host has, and that nothing has been bound to yet.
    fn is_open_to_clients(&self, session: &Session) -> Outcome<bool> {
        let name = &self.exchange;
        match unless_missing(
            session
                .broker
                .open_exchange(name)
                .and_then(|exchange| exchange.config()),
        )? {
            Some(config) if config.labels.contains_key(INTERNAL) => Err(Code::AccessRefused
                .because(format!("cannot publish to internal exchange '{name}'"))),
            None if predeclared(name).is_none() => Err(session.no_exchange(name)),
            found => Ok(found.is_some()),
        }
    }
}
