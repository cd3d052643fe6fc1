//! A user's permission in one namespace, with the meaning that RabbitMQ gives it.
//!
//! It is not the same as a [`Grant`](super::rights::Grant) of the same names: `write` on a queue
//! allows binding it and not publishing to it, and `configure` allows no binding at all.

use std::collections::BTreeMap;

use super::error::Result;
use super::regex::Regex;
use super::rights::Right;

/// The name under which the default exchange is checked. It leads to every queue.
const DEFAULT_EXCHANGE: &str = "amq.default";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permission {
    configure: Regex,
    write: Regex,
    read: Regex,
    /// It is asked for at every publish, so it is worked out once.
    writes_default_exchange: bool,
    /// RabbitMQ's tag `policymaker`.
    pub makes_policies: bool,
    /// The exchanges on which only some routing keys are allowed.
    pub routing_keys: BTreeMap<String, KeyPermission>,
}

/// RabbitMQ's topic permission.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyPermission {
    /// The routing keys that it may publish with.
    pub write: Regex,
    /// The keys that it may bind with.
    pub read: Regex,
}

/// In a permission, the empty expression matches only the empty name.
pub fn parse_names(text: &str) -> Result<Regex> {
    Regex::new(if text.is_empty() { "^$" } else { text })
}

impl Permission {
    pub fn new(configure: Regex, write: Regex, read: Regex) -> Self {
        Self {
            writes_default_exchange: write.matches(DEFAULT_EXCHANGE),
            configure,
            write,
            read,
            makes_policies: false,
            routing_keys: BTreeMap::new(),
        }
    }

    #[inline]
    pub fn allows(&self, right: Right, name: &str) -> bool {
        match right {
            Right::Publish => self.writes_default_exchange,
            Right::PublishToExchange | Right::BindTo => self.write.matches(name),
            Right::Consume | Right::BindFrom | Right::Purge => self.read.matches(name),
            Right::Admin | Right::Declare => self.configure.matches(name),
            Right::Monitor => false,
        }
    }

    /// Whether the right holds for every name. RabbitMQ gives power over a whole namespace by a
    /// user's tags, so no expression does.
    pub fn allows_for_all(&self, right: Right) -> bool {
        right == Right::Publish && self.writes_default_exchange
    }

    /// The names on which it gives one of the four rights that a grant has.
    pub fn expression(&self, right: Right) -> Option<&str> {
        let expression = match right {
            Right::Publish if self.writes_default_exchange => return Some(".*"),
            Right::Consume => &self.read,
            Right::Admin => &self.configure,
            _ => return None,
        };
        Some(expression.as_str()).filter(|it| *it != "^$")
    }

    /// Its `configure`, `write` and `read`.
    pub fn expressions(&self) -> [&str; 3] {
        [&self.configure, &self.write, &self.read].map(Regex::as_str)
    }
}
