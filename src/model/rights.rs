//! What a user may do, by patterns of names.

use std::collections::BTreeMap;
use std::fmt;

use super::error::{Error, ErrorKind, Result};
use super::limits::canonical_namespace;
use super::permission::Permission;

/// A grant names the first four, and none of those implies another. The rest follow from them, and
/// are told apart because a [`Permission`] gives them differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Publish,
    /// Leasing and settling, and every other way to see a message.
    Consume,
    /// Creating, changing, emptying and deleting.
    Admin,
    /// Seeing settings, stats and connections, and no message.
    Monitor,
    /// Publishing through an exchange, to whatever is bound to it.
    PublishToExchange,
    /// Having an exchange's messages go somewhere.
    BindFrom,
    /// Having an exchange's messages come here.
    BindTo,
    /// Dropping a queue's waiting messages, as AMQP does.
    Purge,
    /// An AMQP declare or delete that may change nothing.
    Declare,
}

/// In a namespace, a user has the rights of every grant that names it, and of its permission there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rights {
    pub user: String,
    pub grants: Vec<Grant>,
    /// By namespace.
    pub permissions: BTreeMap<String, Permission>,
}

/// In a pattern, `*` stands for any run of characters.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Grant {
    pub publish: Vec<String>,
    pub consume: Vec<String>,
    pub admin: Vec<String>,
    pub monitor: Vec<String>,
    /// The namespaces in which the patterns hold.
    pub namespaces: Vec<String>,
}

/// A user's rights in one namespace.
#[derive(Clone, Copy)]
pub struct NamespaceRights<'a> {
    rights: &'a Rights,
    namespace: &'a str,
}

impl Right {
    pub const ALL: [Self; 4] = [Self::Publish, Self::Consume, Self::Admin, Self::Monitor];

    /// The rights of a grant, any one of which gives this one.
    #[inline]
    fn granted_by(self) -> &'static [Self] {
        match self {
            Self::Publish | Self::PublishToExchange => &[Self::Publish],
            Self::Consume => &[Self::Consume],
            Self::Admin | Self::Purge => &[Self::Admin],
            Self::Monitor => &[Self::Monitor],
            Self::BindFrom => &[Self::Consume, Self::Admin],
            Self::BindTo => &[Self::Publish, Self::Admin],
            Self::Declare => &Self::ALL,
        }
    }

    /// What a permission calls it.
    fn permission_name(self) -> Option<&'static str> {
        match self {
            Self::Publish | Self::PublishToExchange | Self::BindTo => Some("write"),
            Self::Consume | Self::BindFrom | Self::Purge => Some("read"),
            Self::Admin | Self::Declare => Some("configure"),
            Self::Monitor => None,
        }
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Publish | Self::PublishToExchange => "publish",
            Self::Consume => "consume",
            Self::Admin | Self::Purge | Self::Declare => "admin",
            Self::Monitor => "monitor",
            Self::BindFrom => "consume or admin",
            Self::BindTo => "publish or admin",
        })
    }
}

impl Grant {
    #[inline]
    fn patterns(&self, right: Right) -> impl Iterator<Item = &str> {
        let lists = right.granted_by().iter().map(|right| match right {
            Right::Publish => &self.publish,
            Right::Consume => &self.consume,
            Right::Admin => &self.admin,
            _ => &self.monitor,
        });
        lists.flatten().map(String::as_str)
    }

    fn has_for_all(&self, right: Right) -> bool {
        self.patterns(right).any(matches_all)
    }

    fn covers(&self, namespace: &str) -> bool {
        let mut patterns = self.namespaces.iter();
        patterns.any(|pattern| matches(canonical_namespace(pattern), namespace))
    }
}

impl Rights {
    #[inline]
    pub fn within<'a>(&'a self, namespace: &'a str) -> NamespaceRights<'a> {
        NamespaceRights {
            rights: self,
            namespace,
        }
    }

    /// Whether the right holds for every name in every namespace.
    pub fn has_without_limit(&self, right: Right) -> bool {
        let is_global = |grant: &&Grant| grant.namespaces.iter().any(|it| matches_all(it));
        (self.grants.iter().filter(is_global)).any(|grant| grant.has_for_all(right))
    }

    /// Whether the right holds for every name in some namespace.
    pub fn has_for_all_somewhere(&self, right: Right) -> bool {
        self.grants.iter().any(|grant| grant.has_for_all(right))
    }

    /// `lack` says what the user does not have, as in "has no publish right on X".
    pub fn refusal(&self, lack: impl fmt::Display) -> Error {
        Error::new(
            ErrorKind::Forbidden,
            format!(
                "user {:?} {lack}; an operator can grant it in the users file",
                self.user
            ),
        )
    }
}

impl<'a> NamespaceRights<'a> {
    fn grants(self) -> impl Iterator<Item = &'a Grant> {
        (self.rights.grants.iter()).filter(move |grant| grant.covers(self.namespace))
    }

    pub fn permission(self) -> Option<&'a Permission> {
        self.rights.permissions.get(self.namespace)
    }

    /// A permission's expression comes between slashes.
    pub fn patterns(self, right: Right) -> Vec<String> {
        let granted = self.grants().flat_map(move |grant| grant.patterns(right));
        let expression = self.permission().and_then(|it| it.expression(right));
        (granted.map(str::to_owned))
            .chain(expression.map(|it| format!("/{it}/")))
            .collect()
    }

    #[inline]
    pub fn has(self, right: Right, name: &str) -> bool {
        self.has_by_grant(right, name) || self.permission().is_some_and(|it| it.allows(right, name))
    }

    #[inline]
    pub fn has_by_grant(self, right: Right, name: &str) -> bool {
        (self.grants()).any(|grant| grant.patterns(right).any(|it| matches(it, name)))
    }

    /// As in RabbitMQ, a permission shows every name of its namespace.
    pub fn can_see(self, name: &str) -> bool {
        self.permission().is_some() || self.has_by_grant(Right::Declare, name)
    }

    /// Whether the right holds for every name that there could be.
    pub fn has_for_all(self, right: Right) -> bool {
        self.grants().any(|grant| grant.has_for_all(right))
            || self.permission().is_some_and(|it| it.allows_for_all(right))
    }

    #[inline]
    pub fn require(self, right: Right, name: &str) -> Result<()> {
        if self.has(right, name) {
            return Ok(());
        }
        Err(match self.permission().and(right.permission_name()) {
            Some(_) if right == Right::Publish => {
                self.refusal("has no write permission on \"amq.default\"")
            }
            Some(lacking) => self.refusal(format_args!("has no {lacking} permission on {name:?}")),
            None => self.refusal(format_args!("has no {right} right on {name:?}")),
        })
    }

    pub fn refusal(self, lack: impl fmt::Display) -> Error {
        self.rights.refusal(lack)
    }

    pub fn check_entry(self) -> Result<()> {
        let namespace = self.namespace;
        if self.grants().next().is_some() || self.permission().is_some() {
            return Ok(());
        }
        Err(self.refusal(format_args!("has no right to the namespace {namespace:?}")))
    }
}

fn matches_all(pattern: &str) -> bool {
    !pattern.is_empty() && pattern.bytes().all(|byte| byte == b'*')
}

/// Matches each part greedily at its earliest position, which never needs backtracking.
pub fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name
        .strip_prefix(first)
        .and_then(|name| name.strip_suffix(last));
    between
        .and_then(|name| {
            middle
                .split('*')
                .try_fold(name, |name, part| Some(name.split_once(part)?.1))
        })
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn star_stands_for_any_run_and_nothing_else_is_special() {
        for (pattern, yes, no) in [
            ("jobs", "jobs", "jobs2"),
            ("", "", "a"),
            ("jobs*", "jobs", "job"),
            ("*.dlq", "a.b.dlq", "a.dlq.b"),
            ("a*a", "aa", "a"),
            ("a*b*c", "abbc", "acb"),
            ("*b*b*", "bb", "ab"),
            ("a.?", "a.?", "ab?"),
            ("é**", "éé", "e"),
        ] {
            assert!(matches(pattern, yes) && !matches(pattern, no), "{pattern}");
        }
    }
}
