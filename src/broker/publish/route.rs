//! Publishing through an exchange, in two steps: finding its topics, and giving each a copy.
//!
//! The first takes no lock and changes nothing, so a caller can check the topics, or publish to
//! them in its own way.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all, select};

use crate::blocking::{block_on, block_on_for};
use crate::broker::directory::Directory;
use crate::broker::{Broker, Confirm, Topic, missing};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::exchange::Routed;
use crate::model::header::Header;
use crate::model::limits::{self, MAX_NAME_BYTES};
use crate::model::message::{Message, Via};
use crate::model::outcome::no_confirm;
use crate::model::rights::Right;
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
        let directory = broker.catalog().snapshot_owned();
        let mut search = start_search(broker, &directory, exchange, routing_key, headers)?;
        while !search.advance(SEARCH_STEPS) {
            yield_if_due().await;
        }
        let mut topics = Vec::new();
        for name in search.into_topics() {
            topics.extend(open_target(broker, &directory, exchange, name)?);
            yield_if_due().await;
        }
        Ok(topics)
    }

    /// The same, unless the search is too long to do without yielding. It writes no shared count.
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
        let topics =
            names.filter_map(|name| open_target(broker, &directory, exchange, name).transpose());
        topics.collect::<Result<_>>().map(Some)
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
        Ok(Self { topics, message })
    }

    /// Whether every topic would accept the message if it had room.
    pub async fn check(&self) -> Result<()> {
        for topic in &self.topics {
            let named =
                |error: Error| Error::new(error.kind(), format!("for {:?}: {error}", topic.name()));
            topic.producer().check(&self.message).map_err(named)?;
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
            "exchange {exchange:?} leads this message, with routing key {routing_key:?}, to no topic"
        );
        Err(Error::new(
            ErrorKind::Unroutable,
            format!("{cause}; add a binding, or give the exchange an alternate"),
        ))
    }

    /// Admits every copy that there is room for, and only then waits for the other topics, until
    /// `timeout` ends.
    pub async fn send(self, timeout: impl Future) -> Result<RoutedConfirm> {
        self.check_routable()?;
        let Self { topics, message } = self;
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
        Ok(RoutedConfirm { copies })
    }

    fn via(&self) -> Option<&Via> {
        self.message.options.as_ref()?.via.as_ref()
    }
}

fn start_search<'a, 'm>(
    broker: &Broker,
    directory: &'a Directory,
    exchange: &'m str,
    routing_key: &'m str,
    headers: &'m [Header],
) -> Result<RouteSearch<'a, 'm>> {
    let access = broker.access();
    access.require(Right::Publish, exchange)?;
    limits::check_size("the routing key", routing_key.len(), MAX_NAME_BYTES)?;
    let search = (directory.router).search(access.namespace(), exchange, routing_key, headers);
    search.ok_or_else(|| missing("exchange", exchange))
}

fn open_target(
    broker: &Broker,
    directory: &Directory,
    exchange: &str,
    name: &str,
) -> Result<Option<Topic>> {
    broker.access().require_to_route(exchange, name)?;
    let cell = directory.get(broker.access().namespace(), name);
    Ok(cell.map(|cell| Topic::new(broker.clone(), cell)))
}

/// The confirms of all the copies of a message. [`wait`](Self::wait) for it, `.await` it, or drop
/// it.
///
/// It fails if any copy does, once the others are as safe as their topics promise.
#[derive(Clone, Debug)]
pub struct RoutedConfirm {
    copies: Vec<(Topic, Result<Confirm<Published>>)>,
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
            match async { admitted.clone()?.await }.await {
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
                    "{} of the message's {} topics stored it",
                    stored.len(),
                    self.copies.len()
                );
                Err(Error::new(error.kind(), format!("{error} ({rest})")))
            }
            (None, Some(error)) if stored.is_empty() => {
                Err(Error::new(ErrorKind::Unroutable, error.to_string()))
            }
            (None, _) => Ok(stored),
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
