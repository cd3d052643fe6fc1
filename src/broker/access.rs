//! The one place where rights are checked.
//!
//! A front end acts through a broker handle whose [`Access`] is restricted to its user. Every
//! topic, group, exchange and transaction that comes from that handle asks it. So no front end can
//! forget a check, and none has one of its own.

use std::fmt;
use std::sync::Arc;

use crate::model::config::{DEFAULT_GROUP, GroupConfig};
use crate::model::error::{Error, Result};
use crate::model::exchange::{Binding, ExchangeConfig};
use crate::model::limits;
use crate::model::permission::KeyPermission;
use crate::model::regex::Regex;
use crate::model::rights::{NamespaceRights, Right, Rights};
use crate::shard::ShardRef;

/// Who is calling, and in which namespace. The default may do anything in the default namespace.
#[derive(Clone, Default)]
pub struct Access {
    namespace: Arc<str>,
    /// `None` for the program that embeds the broker, and for the broker's own tasks.
    rights: Option<ShardRef<Rights>>,
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Access").field(&self.user()).finish()
    }
}

impl Access {
    pub(super) fn within(&self, namespace: &str) -> Self {
        Self {
            namespace: limits::canonical_namespace(namespace).into(),
            rights: self.rights.clone(),
        }
    }

    pub(super) fn with_rights(&self, rights: Option<&Arc<Rights>>) -> Self {
        Self {
            namespace: self.namespace.clone(),
            rights: rights.map(ShardRef::new),
        }
    }

    /// A copy whose reference counts belong to the calling shard.
    pub(super) fn for_this_shard(&self) -> Self {
        Self {
            namespace: Arc::from(&*self.namespace),
            rights: self.rights.as_ref().map(|it| ShardRef::new(it.as_arc())),
        }
    }

    pub fn namespace(&self) -> &Arc<str> {
        &self.namespace
    }

    pub fn user(&self) -> Option<&str> {
        self.rights.as_deref().map(|rights| &*rights.user)
    }

    #[inline]
    fn rights(&self) -> Option<NamespaceRights<'_>> {
        Some(self.rights.as_deref()?.within(&self.namespace))
    }

    /// The names on which the caller has a right. `None` stands for all.
    pub fn patterns(&self, right: Right) -> Option<Vec<String>> {
        let rights = self.rights().filter(|it| !it.has_for_all(right))?;
        Some(rights.patterns(right))
    }

    #[inline(always)]
    fn check(&self, check: impl FnOnce(NamespaceRights<'_>) -> Result<()>) -> Result<()> {
        let Some(rights) = self.rights() else {
            return Ok(());
        };
        rights.check_entry()?;
        check(rights)
    }

    pub fn require_entry(&self) -> Result<()> {
        self.check(|_| Ok(()))
    }

    #[inline]
    pub fn require(&self, right: Right, name: &str) -> Result<()> {
        self.check(|rights| rights.require(right, name))
    }

    /// A permission does not reach another user's exclusive queue, through any front end.
    #[inline]
    pub(super) fn require_unless_exclusive(
        &self,
        right: Right,
        name: &str,
        owner: impl FnOnce() -> Option<String>,
    ) -> Result<()> {
        self.check(|rights| {
            rights.require(right, name)?;
            if right == Right::Publish
                || rights.permission().is_none()
                || rights.has_by_grant(right, name)
            {
                return Ok(());
            }
            match owner().filter(|owner| Some(owner.as_str()) != self.user()) {
                Some(_) => Err(rights.refusal(format_args!(
                    "may not use {name:?}, which is another user's exclusive queue"
                ))),
                None => Ok(()),
            }
        })
    }

    /// Any right on a name lets its holder see that it exists, with its settings and stats.
    pub fn can_see(&self, name: &str) -> bool {
        self.can_see_in(&self.namespace, name)
    }

    pub fn can_see_in(&self, namespace: &str, name: &str) -> bool {
        (self.rights.as_deref()).is_none_or(|rights| rights.within(namespace).can_see(name))
    }

    /// For seeing who uses a topic.
    pub fn require_to_watch(&self, name: &str) -> Result<()> {
        (self.require(Right::Monitor, name)).or_else(|_| self.require(Right::Admin, name))
    }

    /// Whether the caller may see all that goes on in a namespace.
    pub fn may_watch_all_of(&self, namespace: &str) -> bool {
        self.rights.as_deref().is_none_or(|rights| {
            let rights = rights.within(namespace);
            rights.has_for_all(Right::Monitor) || rights.has_for_all(Right::Admin)
        })
    }

    /// Fails unless there is a namespace in which the caller has one of `wanted` on every name.
    pub fn require_for_all_somewhere(&self, wanted: &[Right]) -> Result<()> {
        match self.rights.as_deref() {
            Some(rights) if !wanted.iter().any(|it| rights.has_for_all_somewhere(*it)) => {
                let names = Vec::from_iter(wanted.iter().map(Right::to_string));
                Err(rights.refusal(format_args!(
                    "needs \"*\" in {} for this operation",
                    names.join(" or ")
                )))
            }
            _ => Ok(()),
        }
    }

    pub fn require_for_all(&self, right: Right) -> Result<()> {
        self.check(|rights| match rights.has_for_all(right) {
            true => Ok(()),
            false => Err(rights.refusal(format_args!("needs \"*\" in {right} for this operation"))),
        })
    }

    /// The answer is the same whether or not the name exists.
    pub(super) fn require_any_right(&self, name: &str) -> Result<()> {
        self.check(|rights| {
            if self.can_see(name) {
                Ok(())
            } else {
                Err(rights.refusal(format_args!("has no right on {name:?}")))
            }
        })
    }

    /// Nothing is asked of the topics that the message reaches, since their bindings were checked
    /// when they were made.
    pub fn require_to_route(&self, exchange: &str, routing_key: &str) -> Result<()> {
        self.check(|rights| {
            rights.require(Right::PublishToExchange, exchange)?;
            require_key(rights, exchange, routing_key, |it| &it.write)
        })
    }

    /// A binding reads from its exchange and writes to its target, for as long as it lasts.
    pub fn require_to_bind(&self, exchange: &str, binding: &Binding) -> Result<()> {
        self.check(|rights| {
            rights.require(Right::BindFrom, exchange)?;
            rights.require(Right::BindTo, binding.target.name())?;
            require_key(rights, exchange, &binding.key, |it| &it.read)
        })
    }

    /// An exchange's admin may remove any of its bindings.
    pub fn require_to_unbind(&self, exchange: &str, binding: &Binding) -> Result<()> {
        match self.rights() {
            Some(rights) if rights.has_by_grant(Right::Admin, exchange) => Ok(()),
            _ => self.require_to_bind(exchange, binding),
        }
    }

    /// A new alternate is checked as a binding to it would be.
    pub fn check_alternate(
        &self,
        exchange: &str,
        old: Option<&ExchangeConfig>,
        new: &ExchangeConfig,
    ) -> Result<()> {
        match &new.alternate {
            Some(alternate) if old.is_none_or(|old| old.alternate != new.alternate) => {
                self.require(Right::BindFrom, exchange)?;
                self.require(Right::BindTo, alternate)
            }
            _ => Ok(()),
        }
    }

    /// Takes the name of a topic that an exchange has led to out of its error, unless the caller
    /// may see that topic.
    pub fn hide_name(&self, topic: &str, error: Error) -> Error {
        if self.can_see(topic) {
            return error;
        }
        let message = (error.to_string()).replace(&format!("{topic:?}"), "a bound topic");
        Error::new(error.kind(), message)
    }

    /// Whether it may make any of RabbitMQ's policies in this namespace, whatever its other rights.
    pub(super) fn is_policymaker(&self) -> bool {
        let permission = self.rights().and_then(NamespaceRights::permission);
        permission.is_some_and(|it| it.makes_policies)
    }

    /// For a step that names nothing.
    pub fn require_somewhere(&self, right: Right) -> Result<()> {
        self.check(|rights| {
            if rights.patterns(right).is_empty() {
                Err(rights.refusal(format_args!("has no {right} right")))
            } else {
                Ok(())
            }
        })
    }

    pub(super) fn has_everywhere(&self, right: Right) -> bool {
        self.rights().is_none_or(|rights| rights.has_for_all(right))
    }

    /// For what holds every message of every namespace.
    pub(crate) fn require_everything(&self) -> Result<()> {
        match self.rights.as_deref() {
            Some(it)
                if !(it.has_without_limit(Right::Consume)
                    && it.has_without_limit(Right::Admin)) =>
            {
                Err(it.refusal(
                    "needs \"*\" in each of consume, admin and namespaces for this operation",
                ))
            }
            _ => Ok(()),
        }
    }

    /// Whoever chooses where a group's dead letters go is publishing there, and must not come to
    /// read them that way. A queue's own default is exempt. A group's is not, since its name could
    /// be made to spell another queue's.
    pub fn check_dead_letter(&self, topic: &str, group: &str, config: &GroupConfig) -> Result<()> {
        let named = config.clone().named(topic, group);
        let is_admin = |it: NamespaceRights<'_>| it.has_by_grant(Right::Admin, topic);
        let is_own = group == DEFAULT_GROUP
            && config.dead_letter_queue().is_none()
            && self.rights().is_none_or(is_admin);
        let (Some(rights), Some(target)) =
            (self.rights(), named.dead_letter_queue().filter(|_| !is_own))
        else {
            return Ok(());
        };
        if !rights.has(Right::Publish, target) && !rights.has(Right::BindTo, target) {
            return Err(rights.refusal(format_args!(
                "has no publish right on {target:?}, which would receive the dead letters"
            )));
        }
        require_no_new_reader(rights, topic, target)
    }

    /// The same for an exchange, which may lead to any reader. The one with no name leads wherever
    /// the key says.
    pub fn check_dead_letter_exchange(&self, topic: &str, config: &GroupConfig) -> Result<()> {
        let (Some(rights), Some(exchange)) = (self.rights(), &config.dead_letter_exchange) else {
            return Ok(());
        };
        rights.require(Right::Consume, topic)?;
        match (&*exchange.name, exchange.routing_key.as_deref()) {
            ("", None) if rights.has_for_all(Right::Publish) => Ok(()),
            ("", None) => Err(rights
                .refusal("needs \"*\" in publish to route dead letters by their own routing keys")),
            ("", Some(name)) => rights.require(Right::Publish, name),
            (name, _) => rights.require(Right::PublishToExchange, name),
        }
    }

    /// Expiry or overflow can turn every message into a dead letter, so here a queue's own default
    /// is not exempt.
    pub fn check_eviction(&self, topic: &str, group: &str, config: &GroupConfig) -> Result<()> {
        self.check_dead_letter_exchange(topic, config)?;
        match (
            self.rights(),
            config.clone().named(topic, group).dead_letter_queue(),
        ) {
            (Some(rights), Some(target)) => require_no_new_reader(rights, topic, target),
            _ => Ok(()),
        }
    }
}

/// Whoever may read `target` must already be able to read the topic whose messages it would get.
fn require_no_new_reader(rights: NamespaceRights<'_>, topic: &str, target: &str) -> Result<()> {
    if rights.has(Right::Consume, target) {
        rights.require(Right::Consume, topic)
    } else {
        Ok(())
    }
}

/// `allowed` picks the keys that a permission allows, if it limits those of `exchange`.
fn require_key(
    rights: NamespaceRights<'_>,
    exchange: &str,
    key: &str,
    allowed: fn(&KeyPermission) -> &Regex,
) -> Result<()> {
    let limit = (rights.permission()).and_then(|it| it.routing_keys.get(exchange));
    match limit {
        Some(limit) if !allowed(limit).matches(key) => Err(rights.refusal(format_args!(
            "may not use the routing key {key:?} on {exchange:?}"
        ))),
        _ => Ok(()),
    }
}
