//! An exchange: its settings, its bindings, and publishing through it.

use std::fmt;
use std::future::{pending, ready};
use std::ops::Bound;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::blocking::{block_on, blocking_forms};
use crate::broker::catalog::ExchangeDeclaration;
use crate::broker::publish::route::{Route, RoutedConfirm};
use crate::broker::{Broker, Topic, missing};
#[cfg(doc)]
use crate::model::error::ErrorKind;
use crate::model::error::Result;
use crate::model::exchange::{Binding, ExchangeConfig, Routed};
use crate::model::message::Message;
use crate::router::ExchangeState;
use crate::shard::run_at_once;

/// An exchange routes messages to topics. It sends a copy of each message to every topic that its
/// bindings select, and stores no messages itself.
///
/// ```
/// use tolva::{Binding, Broker, ExchangeConfig, ExchangeKind, Message, QueueConfig};
///
/// let broker = Broker::builder().open()?;
/// let shipping = broker.queue("shipping", QueueConfig::default())?;
/// let orders = broker.exchange("orders", ExchangeConfig::new(ExchangeKind::Topic))?;
/// orders.bind(Binding::topic("shipping").key("*.paid"))?;
///
/// orders.publish("eu.paid", Message::new("order 7"))?;
/// assert_eq!(shipping.consumer()?.recv()?.routing_key(), Some("eu.paid"));
/// # Ok::<(), tolva::Error>(())
/// ```
///
/// If a message is routed to no topic, the publish fails with [`ErrorKind::Unroutable`]. If a
/// message is invalid for any of its target topics, no topic receives it. In all other cases the
/// copies are independent: if one topic is full, the other topics still receive their copies, and
/// the confirm fails. Give a message a [`dedupe_key`](Message::dedupe_key) so that you can publish
/// it again without creating duplicates.
///
/// A handle refers to the exchange by name, so it keeps working if the exchange is deleted and
/// created again.
#[derive(Clone)]
pub struct Exchange {
    broker: Broker,
    name: Arc<str>,
}

impl Exchange {
    fn new(broker: &Broker, name: impl Into<Arc<str>>) -> Self {
        Self {
            broker: broker.clone(),
            name: name.into(),
        }
    }

    pub(super) fn open(broker: &Broker, name: &str) -> Result<Self> {
        broker.access().require_any_right(name)?;
        let exchange = Self::new(broker, name);
        exchange.look(|_| ()).map(|()| exchange)
    }

    pub(super) fn list(broker: &Broker, after: &str, limit: usize) -> Vec<Self> {
        let access = broker.access();
        let router = &broker.catalog().snapshot().router;
        let names = router.names(access.namespace(), after, limit, |it| access.can_see(it));
        names.into_iter().map(|it| Self::new(broker, it)).collect()
    }

    /// The exchanges of every namespace whose labels `keep` accepts.
    #[cfg(feature = "server")]
    pub(crate) fn list_anywhere(
        broker: &Broker,
        keep: impl Fn(&std::collections::BTreeMap<String, String>) -> bool,
    ) -> Vec<Self> {
        let directory = broker.catalog().snapshot_owned();
        let all = directory.router.all();
        all.filter(|(.., exchange)| keep(&exchange.config.labels))
            .map(|(namespace, name, _)| Self::new(&broker.within(namespace), name.clone()))
            .collect()
    }

    /// Creates an exchange, or changes one, with the settings that `edit` makes of the current
    /// ones.
    pub(crate) async fn declare(
        broker: &Broker,
        name: &str,
        edit: impl FnOnce(Option<ExchangeConfig>) -> Result<ExchangeConfig> + Send + 'static,
    ) -> Result<Self> {
        let access = broker.access().clone();
        let own_name = name.to_owned();
        let checked_edit = move |current: Option<ExchangeConfig>| {
            let config = edit(current.clone())?;
            access.check_alternate(&own_name, current.as_ref(), &config)?;
            Ok(config)
        };
        let exchange = Self::new(broker, name);
        let declaration = ExchangeDeclaration::Exchange(Box::new(checked_edit));
        exchange.change(declaration).await?;
        Ok(exchange)
    }

    /// Returns whether anything changed.
    async fn change(&self, declaration: ExchangeDeclaration) -> Result<bool> {
        let access = self.broker.access();
        let catalog = self.broker.catalog();
        catalog
            .declare_exchange(access, &self.name, declaration)
            .await
    }

    /// The exchange's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The exchange's current settings.
    pub fn config(&self) -> Result<ExchangeConfig> {
        self.look(|exchange| exchange.config.clone())
    }

    /// Replaces the exchange's settings while it is in use. You cannot change the kind of the
    /// exchange.
    pub async fn configure_async(&self, config: ExchangeConfig) -> Result<()> {
        let gone = missing("exchange", &self.name);
        Self::declare(&self.broker, &self.name, |current| {
            current.map(|_| config).ok_or(gone)
        })
        .await
        .map(drop)
    }

    /// Deletes the exchange, its bindings, and all bindings that have this exchange as their
    /// target.
    pub async fn delete_async(&self) -> Result<()> {
        self.change(ExchangeDeclaration::NoExchange).await?;
        self.audit("delete");
        Ok(())
    }

    fn audit(&self, action: &str) {
        let namespace =
            Some(&**self.broker.access().namespace()).filter(|namespace| !namespace.is_empty());
        tracing::info!(target: "tolva::audit", action, user = self.broker.access().user(), namespace, exchange = &*self.name);
    }

    /// Adds a binding, which lasts until it is removed or its target is deleted. Returns `true` if
    /// the binding did not already exist.
    pub async fn bind_async(&self, binding: Binding) -> Result<bool> {
        self.change(ExchangeDeclaration::Binding(binding)).await
    }

    /// Removes the binding that is equal to `binding`. Returns `true` if such a binding existed.
    pub async fn unbind_async(&self, binding: Binding) -> Result<bool> {
        let was_bound = self.change(ExchangeDeclaration::NoBinding(binding)).await?;
        if was_bound {
            self.audit("unbind");
        }
        Ok(was_bound)
    }

    /// Lists up to `limit` bindings, ordered by target, starting after the binding `after`. Pass
    /// `None` to get the first page.
    pub fn bindings(&self, after: Option<&Binding>, limit: usize) -> Result<Vec<Binding>> {
        let rest = (
            after.map_or(Bound::Unbounded, Bound::Excluded),
            Bound::Unbounded,
        );
        let is_seen = |it: &Binding| self.broker.access().can_see(it.target.name());
        self.look(|it| {
            it.bindings
                .range::<Binding, _>(rest)
                .filter(|it| is_seen(it))
                .take(limit)
                .map(|it| Binding::clone(it))
                .collect()
        })
    }

    /// The bindings that lead to `target`, each with its exchange, as far as the caller may see.
    #[cfg(feature = "server")]
    pub(crate) fn bindings_to(
        broker: &Broker,
        target: &crate::BindingTarget,
    ) -> Vec<(Arc<Binding>, Arc<str>)> {
        let access = broker.access();
        let directory = broker.catalog().snapshot();
        let mut bindings = directory.router.leading_to(access.namespace(), target);
        bindings.retain(|(_, exchange)| access.can_see(exchange));
        bindings
    }

    pub(crate) fn binding_count(&self) -> Result<usize> {
        self.look(|exchange| exchange.bindings.size())
    }

    /// Returns the topics that the message would currently be routed to, in name order. Nothing is
    /// published.
    pub fn route(&self, routing_key: &str, message: &Message) -> Result<Vec<Topic>> {
        run_at_once(self.route_async(routing_key, message))
    }

    /// It leaves out the topics that the caller may not see.
    pub(crate) async fn route_async(&self, key: &str, message: &Message) -> Result<Vec<Topic>> {
        let mut topics = Route::targets(&self.broker, &self.name, key, message.headers()).await?;
        topics.retain(|topic| self.broker.access().can_see(topic.name()));
        Ok(topics)
    }

    /// Sends a copy of the message to each target topic. If a topic is full and its `overflow`
    /// setting blocks publishers, the call waits for space.
    pub fn send(&self, routing_key: &str, message: Message) -> Result<RoutedConfirm> {
        block_on(self.send_async(routing_key, message))
    }

    /// Sends a copy of the message to each target topic that has space now. If any target topic is
    /// full, the confirm fails.
    pub fn try_send(&self, routing_key: &str, message: Message) -> Result<RoutedConfirm> {
        block_on(self.admit(routing_key, message, ready(())))
    }

    /// Sends a copy of the message to each target topic that has space within `timeout`. If any
    /// target topic is still full, the confirm fails.
    pub fn send_timeout(
        &self,
        routing_key: &str,
        message: Message,
        timeout: Duration,
    ) -> Result<RoutedConfirm> {
        block_on(self.admit(routing_key, message, async {
            self.broker.shared().sleep(timeout).await
        }))
    }

    /// The async form of [`send`](Self::send). If the call is cancelled, the topics that had space
    /// keep their copies.
    pub async fn send_async(&self, routing_key: &str, message: Message) -> Result<RoutedConfirm> {
        self.admit(routing_key, message, pending::<()>()).await
    }

    /// Publishes a message, and waits until every copy is stored with the durability that its topic
    /// is configured for.
    pub async fn publish_async(&self, routing_key: &str, message: Message) -> Result<Vec<Routed>> {
        self.send_async(routing_key, message).await?.outcome().await
    }

    /// Publishes a message without waiting for space in a full topic. The call still waits for the
    /// confirm.
    pub fn try_publish(&self, routing_key: &str, message: Message) -> Result<Vec<Routed>> {
        self.try_send(routing_key, message)?.wait()
    }

    /// Publishes a message, and waits for at most `timeout`. If the call fails with
    /// [`ErrorKind::Timeout`], the copies that were already accepted may still be stored.
    pub fn publish_timeout(
        &self,
        routing_key: &str,
        message: Message,
        timeout: Duration,
    ) -> Result<Vec<Routed>> {
        let started = Instant::now();
        self.send_timeout(routing_key, message, timeout)?
            .wait_timeout(timeout.saturating_sub(started.elapsed()))
    }

    async fn admit(
        &self,
        key: &str,
        message: Message,
        timeout: impl Future,
    ) -> Result<RoutedConfirm> {
        let route = Route::resolve(&self.broker, &self.name, key, message).await?;
        route.check().await?;
        route.send(timeout).await
    }

    #[cfg(feature = "server")]
    pub(in crate::broker) fn broker(&self) -> &Broker {
        &self.broker
    }

    fn look<T>(&self, look: impl FnOnce(&ExchangeState) -> T) -> Result<T> {
        let directory = self.broker.catalog().snapshot();
        directory
            .router
            .get(self.broker.access().namespace(), &self.name)
            .map(look)
            .ok_or_else(|| missing("exchange", &self.name))
    }
}

blocking_forms!(Exchange {
    configure = configure_async(config: ExchangeConfig) -> Result<()>;
    delete = delete_async() -> Result<()>;
    bind = bind_async(binding: Binding) -> Result<bool>;
    unbind = unbind_async(binding: Binding) -> Result<bool>;
    publish = publish_async(routing_key: &str, message: Message) -> Result<Vec<Routed>>;
});

impl fmt::Debug for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Exchange").field(&self.name).finish()
    }
}
