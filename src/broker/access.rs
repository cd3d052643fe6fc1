//! The one place where rights are checked.
//!
//! A front end acts through a broker handle whose [`Access`] is restricted to its user. Every
//! topic, group, exchange and transaction that comes from that handle asks it. So no front end can
//! forget a check, and none has one of its own.

use std::sync::Arc;

use crate::model::config::{DEFAULT_GROUP, GroupConfig};
use crate::model::error::Result;
use crate::model::limits;
use crate::model::rights::{Right, Rights};
use crate::shard::ShardRef;

/// Who is calling, and in which namespace. The default may do anything in the default namespace.
#[derive(Clone, Default)]
pub struct Access {
    namespace: Arc<str>,
    /// `None` for the program that embeds the broker, and for the broker's own tasks.
    rights: Option<ShardRef<Rights>>,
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

    /// The names that the caller may publish to. `None` stands for all.
    pub fn publish_patterns(&self) -> Option<&[String]> {
        let rights = self
            .rights
            .as_deref()
            .filter(|rights| !rights.has_for_all(Right::Publish))?;
        Some(rights.patterns(Right::Publish))
    }

    fn check(&self, check: impl FnOnce(&Rights) -> Result<()>) -> Result<()> {
        self.rights.as_deref().map_or(Ok(()), |rights| {
            rights
                .check_entry(&self.namespace)
                .and_then(|()| check(rights))
        })
    }

    pub fn require_entry(&self) -> Result<()> {
        self.check(|_| Ok(()))
    }

    #[inline]
    pub fn require(&self, right: Right, name: &str) -> Result<()> {
        self.check(|rights| require(rights, right, name))
    }

    /// Any right on a name lets its holder see that it exists, with its settings and stats.
    pub fn can_see(&self, name: &str) -> bool {
        self.rights.as_deref().is_none_or(|it| {
            it.may_enter(&self.namespace) && Right::ALL.iter().any(|right| it.has(*right, name))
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
        self.rights
            .as_deref()
            .is_none_or(|rights| rights.may_enter(&self.namespace) && rights.has_for_all(right))
    }

    /// For what holds every message of every namespace.
    pub(crate) fn require_everything(&self) -> Result<()> {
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

    /// Whoever chooses where a group's dead letters go is publishing there, and must not come to
    /// read them that way. A queue's own default is exempt. A group's is not, since its name could
    /// be made to spell another queue's.
    pub fn check_dead_letter(&self, topic: &str, group: &str, config: &GroupConfig) -> Result<()> {
        let named = config.clone().named(topic, group);
        let is_own = group == DEFAULT_GROUP && config.dead_letter_queue().is_none();
        let (Some(rights), Some(target)) = (
            self.rights.as_deref(),
            named.dead_letter_queue().filter(|_| !is_own),
        ) else {
            return Ok(());
        };
        if !rights.has(Right::Publish, target) && !rights.has(Right::Admin, target) {
            return Err(rights.refusal(format_args!(
                "has no publish right on {target:?}, where dead letters would go"
            )));
        }
        require_no_new_reader(rights, topic, target)
    }

    /// The same for an exchange, which may lead to any reader. The one with no name leads wherever
    /// the key says.
    pub fn check_dead_letter_exchange(&self, topic: &str, config: &GroupConfig) -> Result<()> {
        let (Some(rights), Some(exchange)) = (self.rights.as_deref(), &config.dead_letter_exchange)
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
    pub fn check_eviction(&self, topic: &str, group: &str, config: &GroupConfig) -> Result<()> {
        self.check_dead_letter_exchange(topic, config)?;
        match (
            self.rights.as_deref(),
            config.clone().named(topic, group).dead_letter_queue(),
        ) {
            (Some(rights), Some(target)) => require_no_new_reader(rights, topic, target),
            _ => Ok(()),
        }
    }
}

/// Whoever may read `target` must already be able to read the topic whose messages it would get.
fn require_no_new_reader(rights: &Rights, topic: &str, target: &str) -> Result<()> {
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
