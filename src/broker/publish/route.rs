//! Publishing through an exchange, in two steps: finding its topics, and giving each a copy.
//!
//! The first takes no lock and changes nothing, so a caller can check the topics, or publish to
//! them in its own way.
//!
//! Invariant: the caller's rights are checked on the exchange alone. The handles of its topics have
//! the broker's authority, so they are used only to publish this message, and their names are shown
//! only to a caller that may see them.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all, select};

use crate::blocking::{block_on, block_on_for};
use crate::broker::access::Access;
use crate::broker::directory::Directory;
use crate::broker::{Broker, Confirm, Topic, missing};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::exchange::Routed;
use crate::model::header::Header;
use crate::model::limits::{self, MAX_NAME_BYTES};
use crate::model::message::{Message, Via};
use crate::model::outcome::no_confirm;
use crate::model::stored::Published;
use crate::router::RouteSearch;
use crate::shard::yield_if_due;

/// How many steps of a search are taken at once. One takes under 100 ns.
const SEARCH_STEPS: usize = 512;

/// Where a message is to go.
pub struct Route {
    /// Each once, in order of name. There are none if the message is unroutable.
    pub topics: Vec<Topic>,
    /// What each of them is to store. It names its exchange and its routing key.
    pub message: Message,
    caller: Access,
}

impl Route {
    /// The topics that `exchange` leads such a message to, by one snapshot of the catalog.
    pub async fn targets(
        broker: &Broker,
        exchange: &str,
        routing_key: &str,
        headers: &[Header],
    ) -> Result<Vec<Topic>> {
        if let Some(topics) = Self::targets_if_quick(broker, exchange, routing_key, headers)? {
            return Ok(topics);
        }
        Self::targets_by_keys(broker, exchange, routing_key, &[], headers).await
    }

    /// The same for a message that has more than one routing key.
    pub async fn targets_by_keys(
        broker: &Broker,
        exchange: &str,
        routing_key: &str,
        other_keys: &[String],
        headers: &[Header],
    ) -> Result<Vec<Topic>> {
        for key in other_keys {
            check_key(broker, exchange, key)?;
            yield_if_due().await;
        }
        let directory = broker.catalog().snapshot_owned();
        let search = start_search(broker, &directory, exchange, routing_key, headers)?;
        let mut search = search.also_by(other_keys);
        while !search.advance(SEARCH_STEPS) {
            yield_if_due().await;
        }
        let mut topics = Vec::new();
        for name in search.into_topics() {
            topics.extend(open_target(broker, &directory, name));
            yield_if_due().await;
        }
        Ok(topics)
    }

    /// As [`Self::targets`], unless the search is too long to do without yielding. It writes no
    /// shared count.
    pub fn targets_if_quick(
        broker: &Broker,
        exchange: &str,
        routing_key: &str,
        headers: &[Header],
    ) -> Result<Option<Vec<Topic>>> {
        let directory = broker.catalog().snapshot();
        let mut search = start_search(broker, &directory, exchange, routing_key, headers)?;
        if !search.advance(SEARCH_STEPS) {
            return Ok(None);
        }
        let names = search.into_topics().into_iter();
        let topics = names.filter_map(|name| open_target(broker, &directory, name));
        Ok(Some(topics.collect()))
    }

    /// Routes a message, and publishes nothing.
    pub async fn resolve(
        broker: &Broker,
        exchange: &str,
        routing_key: &str,
        mut message: Message,
    ) -> Result<Self> {
        let topics = Self::targets(broker, exchange, routing_key, message.headers()).await?;
        let via = Via {
            exchange: exchange.to_owned(),
            routing_key: routing_key.to_owned(),
        };
        message.options.get_or_insert_default().via = Some(via);
        Ok(Self {
            topics,
            message,
            caller: broker.access().clone(),
        })
    }

    /// Whether every topic would accept the message if it had room.
    pub async fn check(&self) -> Result<()> {
        for topic in &self.topics {
            topic.producer().check(&self.message).map_err(|error| {
                let named = Error::new(error.kind(), format!("for {:?}: {error}", topic.name()));
                self.caller.hide_name(topic.name(), named)
            })?;
            yield_if_due().await;
        }
        Ok(())
    }

    /// Whether the message has anywhere to go.
    pub fn check_routable(&self) -> Result<()> {
        let Some(Via {
            exchange,
            routing_key,
        }) = self.via().filter(|_| self.topics.is_empty())
        else {
            return Ok(());
        };
        let cause = format!(
            "exchange {exchange:?} has no route for this message, whose routing key is \
             {routing_key:?}"
        );
        Err(Error::new(
            ErrorKind::Unroutable,
            format!("{cause}; add a binding, or set an alternate exchange"),
        ))
    }

    /// Admits every copy that there is room for, and only then waits for the other topics, until
    /// `timeout` ends.
    pub async fn send(self, timeout: impl Future) -> Result<RoutedConfirm> {
        self.check_routable()?;
        let Self {
            topics,
            message,
            caller,
        } = self;
        let mut copies = Vec::new();
        for topic in topics {
            let admitted = topic.producer().try_send_async(&message).await;
            copies.push((topic, admitted));
            yield_if_due().await;
        }
        let lacks_room =
            |error: &Error| matches!(error.kind(), ErrorKind::Full | ErrorKind::RateLimited);
        let mut retries = Vec::new();
        for (topic, admitted) in copies
            .iter_mut()
            .filter(|(_, admitted)| admitted.as_ref().is_err_and(lacks_room))
        {
            retries.push(async { *admitted = topic.producer().send_async(&message).await });
        }
        select(pin!(join_all(retries)), pin!(timeout)).await;
        for (topic, admitted) in &mut copies {
            if let Err(error) = admitted {
                *error = caller.hide_name(topic.name(), error.clone());
            }
        }
        Ok(RoutedConfirm { copies, caller })
    }

    fn via(&self) -> Option<&Via> {
        self.message.options.as_ref()?.via.as_ref()
    }
}

fn check_key(broker: &Broker, exchange: &str, routing_key: &str) -> Result<()> {
    broker.access().require_to_route(exchange, routing_key)?;
    limits::check_size("the routing key", routing_key.len(), MAX_NAME_BYTES)
}

fn start_search<'a, 'm>(
    broker: &Broker,
    directory: &'a Directory,
    exchange: &'m str,
    routing_key: &'m str,
    headers: &'m [Header],
) -> Result<RouteSearch<'a, 'm>> {
    check_key(broker, exchange, routing_key)?;
    let namespace = broker.access().namespace();
    let search = (directory.router).search(namespace, exchange, routing_key, headers);
    let search = search.ok_or_else(|| missing("exchange", exchange))?;
    Ok(search.under(directory.policies.of(namespace)))
}

fn open_target(broker: &Broker, directory: &Directory, name: &str) -> Option<Topic> {
    let cell = directory.get(broker.access().namespace(), name)?;
    Some(Topic::new(broker.unrestricted(), cell))
}

/// The confirms of all the copies of a message. [`wait`](Self::wait) for it, `.await` it, or drop
/// it.
///
/// It fails if any copy does, once the others are as safe as their topics promise.
#[derive(Clone, Debug)]
pub struct RoutedConfirm {
    copies: Vec<(Topic, Result<Confirm<Published>>)>,
    caller: Access,
}

impl RoutedConfirm {
    /// Blocks until the result comes.
    pub fn wait(&self) -> Result<Vec<Routed>> {
        block_on(self.outcome())
    }

    /// Blocks for at most `timeout`. After [`ErrorKind::Timeout`], the result can be waited for
    /// again.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<Vec<Routed>> {
        block_on_for(timeout, self.outcome()).unwrap_or_else(|| Err(no_confirm(timeout)))
    }

    /// Why a topic that still exists did not admit its copy.
    #[cfg(feature = "server")]
    pub(crate) fn refusal(&self) -> Option<&Error> {
        let mut errors = self
            .copies
            .iter()
            .filter_map(|(_, admitted)| admitted.as_ref().err());
        errors.find(|error| error.kind() != ErrorKind::NotFound)
    }

    pub(crate) async fn outcome(&self) -> Result<Vec<Routed>> {
        let mut stored = Vec::new();
        let mut failure = None;
        let mut deleted = None;
        for (topic, admitted) in &self.copies {
            yield_if_due().await;
            let confirmed = async { admitted.clone()?.await }.await;
            match confirmed.map_err(|error| self.caller.hide_name(topic.name(), error)) {
                Ok(published) => stored.push(Routed {
                    topic: topic.name().to_owned(),
                    published,
                }),
                // The topic was deleted meanwhile and took its binding with it, so it needs no
                // copy.
                Err(error) if error.kind() == ErrorKind::NotFound => deleted = Some(error),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        match (failure, deleted) {
            (Some(error), _) if stored.is_empty() => Err(error),
            (Some(error), _) => {
                let rest = format!(
                    "{} of the {} target topics stored the message",
                    stored.len(),
                    self.copies.len()
                );
                Err(Error::new(error.kind(), format!("{error} ({rest})")))
            }
            (None, Some(error)) if stored.is_empty() => {
                Err(Error::new(ErrorKind::Unroutable, error.to_string()))
            }
            (None, _) => {
                stored.retain(|copy| self.caller.can_see(&copy.topic));
                Ok(stored)
            }
        }
    }
}

impl IntoFuture for RoutedConfirm {
    type Output = Result<Vec<Routed>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.outcome().await })
    }
}
