//! What a user may do, by patterns of names.

use std::fmt;

use super::error::{Error, ErrorKind, Result};
use super::limits::canonical_namespace;

/// None of them implies another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Publish,
    /// Leasing and settling, and every other way to see a message.
    Consume,
    /// Creating, changing, emptying and deleting.
    Admin,
    /// Seeing settings, stats and connections, and no message.
    Monitor,
}

/// In a namespace, a user has the rights of every grant that names it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rights {
    pub user: String,
    pub grants: Vec<Grant>,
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
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Publish => "publish",
            Self::Consume => "consume",
            Self::Admin => "admin",
            Self::Monitor => "monitor",
        })
    }
}

impl Grant {
    fn patterns(&self, right: Right) -> &[String] {
        match right {
            Right::Publish => &self.publish,
            Right::Consume => &self.consume,
            Right::Admin => &self.admin,
            Right::Monitor => &self.monitor,
        }
    }

    fn has_for_all(&self, right: Right) -> bool {
        self.patterns(right).iter().any(|it| matches_all(it))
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

    pub fn patterns(self, right: Right) -> impl Iterator<Item = &'a str> {
        let patterns = self.grants().flat_map(move |grant| grant.patterns(right));
        patterns.map(String::as_str)
    }

    pub fn has(self, right: Right, name: &str) -> bool {
        self.patterns(right).any(|pattern| matches(pattern, name))
    }

    /// Whether the right holds for every name that there could be.
    pub fn has_for_all(self, right: Right) -> bool {
        self.grants().any(|grant| grant.has_for_all(right))
    }

    pub fn refusal(self, lack: impl fmt::Display) -> Error {
        self.rights.refusal(lack)
    }

    pub fn check_entry(self) -> Result<()> {
        let namespace = self.namespace;
        match self.grants().next() {
            Some(_) => Ok(()),
            None => Err(self.refusal(format_args!("has no right to the namespace {namespace:?}"))),
        }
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
