//! The one place where rights are checked.
//!
//! A front end acts through a handle that is restricted to its user, and every topic, group,
//! exchange and transaction that comes from that handle asks here. So no front end can forget a
//! check, and none has one of its own.

use std::sync::Arc;

use super::Broker;
use crate::model::config::{DEFAULT_GROUP, GroupConfig};
use crate::model::error::Result;
use crate::model::rights::{Right, Rights};
use crate::shard::ShardRef;

/// Whose handle it is. The program that embeds the broker may do anything, and so may the broker's
/// own tasks.
#[derive(Clone, Default)]
pub struct Access(Option<ShardRef<Rights>>);

impl Broker {
    pub(crate) fn restricted(&self, rights: &Arc<Rights>) -> Self {
        Self {
            access: Access(Some(ShardRef::new(rights))),
            ..self.clone()
        }
    }

    /// For the part of an operation that the broker does on its own authority, once the caller has
    /// been checked.
    pub(super) fn unrestricted(&self) -> Self {
        Self {
            access: Access::default(),
            ..self.clone()
        }
    }

    pub(crate) fn user(&self) -> Option<&str> {
        self.access.0.as_deref().map(|rights| &*rights.user)
    }

    /// The names that the caller may publish to. `None` stands for all.
    pub(crate) fn publish_patterns(&self) -> Option<&[String]> {
        let rights = self
            .access
            .0
            .as_deref()
            .filter(|rights| !rights.has_for_all(Right::Publish))?;
        Some(rights.patterns(Right::Publish))
    }

    fn check(&self, check: impl FnOnce(&Rights) -> Result<()>) -> Result<()> {
        self.access.0.as_deref().map_or(Ok(()), |rights| {
            rights
                .check_entry(&self.namespace)
                .and_then(|()| check(rights))
        })
    }

    pub(crate) fn require_entry(&self) -> Result<()> {
        self.check(|_| Ok(()))
    }

    #[inline]
    pub(crate) fn require(&self, right: Right, name: &str) -> Result<()> {
        self.check(|rights| require(rights, right, name))
    }

    /// Any right on a name lets its holder see that it exists, with its settings and stats.
    pub(crate) fn can_see(&self, name: &str) -> bool {
        self.access.0.as_deref().is_none_or(|it| {
            it.may_enter(&self.namespace) && Right::ALL.iter().any(|right| it.has(*right, name))
        })
    }

    /// The answer is the same whether or not the name exists.
    pub(super) fn require_sight(&self, name: &str) -> Result<()> {
        self.check(|rights| {
            if self.can_see(name) {
                Ok(())
            } else {
                Err(rights.refusal(format_args!("has no right on {name:?}")))
            }
        })
    }

    /// For a topic that an exchange leads to. The refusal does not name it.
    pub(super) fn require_to_route(&self, exchange: &str, topic: &str) -> Result<()> {
        self.check(|rights| match self.can_see(topic) {
            true => require(rights, Right::Publish, topic),
            false => Err(rights.refusal(format_args!(
                "has no publish right on a topic that {exchange:?} leads this message to"
            ))),
        })
    }

    /// For a step that names nothing.
    pub(crate) fn require_somewhere(&self, right: Right) -> Result<()> {
        self.check(|rights| {
            if rights.patterns(right).is_empty() {
                Err(rights.refusal(format_args!("has no {right} right")))
            } else {
                Ok(())
            }
        })
    }

    pub(super) fn has_everywhere(&self, right: Right) -> bool {
        self.access
            .0
            .as_deref()
            .is_none_or(|rights| rights.may_enter(&self.namespace) && rights.has_for_all(right))
    }

    /// For what holds every message of every namespace.
    pub(super) fn require_everything(&self) -> Result<()> {
        self.check(|rights| {
            match rights.may_enter_all()
                && rights.has_for_all(Right::Consume)
                && rights.has_for_all(Right::Admin)
            {
                true => Ok(()),
                false => {
                    Err(rights
                        .refusal("needs \"*\" in each of consume, admin and namespaces for this"))
                }
            }
        })
    }
}

impl Access {
    pub fn for_this_shard(&self) -> Self {
        Self(self.0.as_ref().map(|rights| ShardRef::new(rights.as_arc())))
    }

    /// Whoever chooses where a group's dead letters go is publishing there, and must not come to
    /// read them that way. A queue's own default is exempt. A group's is not, since its name could
    /// be made to spell another queue's.
    pub fn check_dead_letter(
        &self,
        (topic, group): (&str, &str),
        config: &GroupConfig,
    ) -> Result<()> {
        let named = config.clone().named(topic, group);
        let is_own = group == DEFAULT_GROUP && config.dead_letter_queue().is_none();
        let (Some(rights), Some(target)) = (
            self.0.as_deref(),
            named.dead_letter_queue().filter(|_| !is_own),
        ) else {
            return Ok(());
        };
        if !rights.has(Right::Publish, target) && !rights.has(Right::Admin, target) {
            return Err(rights.refusal(format_args!(
                "has no publish right on {target:?}, where dead letters would go"
            )));
        }
        require_no_tap(rights, topic, target)
    }

    /// The same for an exchange, which may lead to any reader. The one with no name leads wherever
    /// the key says.
    pub fn check_dead_letter_exchange(&self, topic: &str, config: &GroupConfig) -> Result<()> {
        let (Some(rights), Some(exchange)) = (self.0.as_deref(), &config.dead_letter_exchange)
        else {
            return Ok(());
        };
        require(rights, Right::Consume, topic)?;
        match (&*exchange.name, exchange.routing_key.as_deref()) {
            ("", None) if rights.has_for_all(Right::Publish) => Ok(()),
            ("", None) => Err(rights
                .refusal("needs \"*\" in publish to send dead letters wherever their keys say")),
            ("", Some(name)) | (name, _) => require(rights, Right::Publish, name),
        }
    }

    /// Expiry or overflow can turn every message into a dead letter, so here a queue's own default
    /// is not exempt.
    pub fn check_eviction(&self, (topic, group): (&str, &str), config: &GroupConfig) -> Result<()> {
        self.check_dead_letter_exchange(topic, config)?;
        match (
            self.0.as_deref(),
            config.clone().named(topic, group).dead_letter_queue(),
        ) {
            (Some(rights), Some(target)) => require_no_tap(rights, topic, target),
            _ => Ok(()),
        }
    }
}

/// Whoever may read `target` must already be able to read the topic whose messages it would get.
fn require_no_tap(rights: &Rights, topic: &str, target: &str) -> Result<()> {
    if rights.has(Right::Consume, target) {
        require(rights, Right::Consume, topic)
    } else {
        Ok(())
    }
}

fn require(rights: &Rights, right: Right, name: &str) -> Result<()> {
    if rights.has(right, name) {
        Ok(())
    } else {
        Err(rights.refusal(format_args!("has no {right} right on {name:?}")))
    }
}
